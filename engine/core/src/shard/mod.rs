//! One core's connections, queues and store: the only way into the core.
//!
//! Feed it with the `handle_*` methods, call [`Shard::turn`], then drain [`Shard::poll_effect`]. Do the
//! same again at once if the turn says so, and otherwise by [`Shard::next_deadline`].

#[cfg(any(test, feature = "checks"))]
mod checks;
mod commands;
mod fanout;
mod lease;
mod receipts;
mod reclaim;
mod remote;
mod removal;
mod report;
mod sockets;
#[cfg(test)]
mod tests;
mod updates;

use std::collections::VecDeque;
use std::sync::Arc;

use rustc_hash::FxHashMap;

#[cfg(feature = "checks")]
pub use self::checks::LeakCheck;
use self::receipts::Receipts;
use self::reclaim::ReclaimTimer;
pub use self::sockets::Socket;
use crate::budget::{Budget, MemoryUse};
use crate::cluster::remote::Remote;
use crate::connection::Connection;
use crate::context::{Alarm, Context, Intake};
use crate::control::{Call, Notice};
use crate::hosted::Hosted;
use crate::link::{Batch, Outbox, RemoteTarget};
use crate::queue::{Queue, QueueContext, Throttle, Waiter};
use crate::registry::Registry;
use crate::settings::ClientSettings;
use crate::stats::{SeriesQuota, ShardStats};
use crate::store::{Damage, DiskCompletion, DiskRequest, Loss, Store};
use crate::topology::Topology;
use crate::types::{ConnectionId, Now, QueueId, Random, ShardId, Time, WallTime};
use crate::{refusal, waiting};

/// How many times a turn runs the connections and queues that have work, before the shard reads sockets again.
/// A publish is delivered in the second round, and a method with several steps needs a few more.
const ROUNDS: usize = 4;
/// A round ends once this many queues have used up their step, so that mass expiry cannot make a turn long.
const LONG_JOBS_PER_ROUND: usize = 2;
const WOKEN_FOR_ROOM_PER_ROUND: usize = 8;

#[derive(Clone, Debug)]
pub struct ShardConfig {
    pub id: ShardId,
    pub shards: usize,
    /// This shard's part of the broker's memory limit.
    pub memory_limit: u64,
    pub settings: ClientSettings,
    pub series_quota: SeriesQuota,
    /// Keys all of the shard's randomness, which includes secrets. A real broker takes it from the operating system.
    pub seed: [u8; 32],
}

#[derive(Debug)]
pub enum Event {
    Batch(Box<Batch>),
    Control(Notice),
    Disk(DiskCompletion),
    Alarm(Option<Alarm>),
}

#[derive(Debug)]
pub enum Effect {
    Send(ShardId, Box<Batch>),
    Call(Call),
    Disk(DiskRequest),
    /// [`Shard::socket`] may have something new to say about this connection.
    Socket(ConnectionId),
}

pub struct Shard {
    id: ShardId,
    cx: QueueContext,
    connections: Registry<ConnectionId, Connection>,
    hosted: Registry<QueueId, Hosted>,
    /// Removed, but still sending dead letters.
    closed_queues: Registry<QueueId, Queue>,
    receipts: Receipts,
    /// Batches routed on a topology that has yet to arrive here, and those behind them.
    early: VecDeque<Box<Batch>>,
    /// For each shard, the connections that wait for its credit.
    stalled: Vec<Vec<ConnectionId>>,
    /// The same for targets on other nodes.
    paused: FxHashMap<RemoteTarget, Vec<ConnectionId>>,
    /// `None` outside a cluster.
    remote: Option<Box<Remote>>,
    /// Connections for which the engine has yet to get an [`Effect::Socket`].
    changed_sockets: VecDeque<ConnectionId>,
    reclaim_timer: ReclaimTimer,
    resource_alarm: Option<Alarm>,
    /// `None` outside a cluster.
    lease_until: Option<WallTime>,
    /// How many synced batches control was last told of, and when.
    reported_synced: (u64, Time),
    next_serial: u64,
    last_turn: Now,
}

impl Shard {
    /// `store` holds what recovery found of the queues that `topology` places here.
    pub fn new(config: ShardConfig, topology: Arc<Topology>, store: Store, now: Now) -> Self {
        let context = Context::new(
            now,
            Arc::clone(&topology),
            Outbox::new(config.id, config.shards),
            ShardStats::new(config.series_quota),
            Random::new(config.seed),
            Budget::new(config.memory_limit),
            config.settings,
        );
        let mut shard = Self {
            id: config.id,
            cx: QueueContext { throttle: Throttle::new(&context.budget), shard: context, store },
            connections: Registry::default(),
            hosted: Registry::default(),
            closed_queues: Registry::default(),
            receipts: Receipts::default(),
            early: VecDeque::new(),
            stalled: vec![Vec::new(); config.shards],
            paused: FxHashMap::default(),
            remote: None,
            changed_sockets: VecDeque::new(),
            reclaim_timer: ReclaimTimer::default(),
            resource_alarm: None,
            lease_until: None,
            reported_synced: (0, Time(0)),
            next_serial: 0,
            last_turn: now,
        };
        for def in topology.queues() {
            shard.configure_queue(def);
        }
        shard
    }

    pub fn handle(&mut self, event: Event, now: Now) {
        self.cx.shard.now = now;
        match event {
            Event::Batch(batch) => {
                self.cx.shard.stopping |= batch.stopping;
                self.early.push_back(batch);
                self.catch_up();
            }
            Event::Control(notice) => self.handle_notice(notice),
            Event::Disk(completion) => self.handle_completion(completion),
            Event::Alarm(alarm) => {
                self.resource_alarm = alarm;
                self.reclaim_timer.handle_alarm(alarm, now.time);
                self.update_alarm();
                reclaim::size_store(&mut self.cx.store, &self.cx.shard);
            }
        }
    }

    #[inline]
    fn handle_damage(&mut self) {
        while let Some(damage) = self.cx.store.poll_damage() {
            self.log_damage(&damage);
        }
        while let Some(block) = self.cx.store.poll_damaged_block() {
            let now = self.cx.shard.now.time;
            self.cluster().replicated.mend(block, now);
        }
    }

    #[cold]
    fn log_damage(&self, Damage { path, bytes, set_aside, loss }: &Damage) {
        let &Loss::Messages { queue, count } = loss else { return };
        let owner =
            self.cx.shard.topology.queue(queue).map_or("a deleted queue".into(), |def| def.to_string());
        let copy =
            set_aside.as_ref().map_or("no copy could be kept".into(), |copy| format!("a copy is in {copy}"));
        tracing::error!(
            "{path} is damaged at byte {}, so {count} message(s) of {owner} are lost; {copy}",
            bytes.start
        );
    }

    fn handle_completion(&mut self, completion: DiskCompletion) {
        let was_full = self.cx.store.is_disk_full();
        self.cx.store.handle_completion(completion, self.cx.shard.now.time);
        self.report_synced();
        self.handle_damage();
        if self.cx.store.is_disk_full() != was_full {
            // On a full disk a queue delivers without waiting for its letters and retries to move, and moves none.
            self.hosted.wake_all().for_each(drop);
        }
    }

    fn catch_up(&mut self) {
        while let Some(batch) =
            self.early.pop_front_if(|batch| batch.version <= self.cx.shard.topology.version())
        {
            self.cx.shard.stats.cross_shard_batches += 1;
            self.run_batch(batch);
        }
    }

    /// Does a bounded amount of whatever has become possible. Returns whether there is more.
    pub fn turn(&mut self, now: Now) -> bool {
        self.cx.shard.now = now;
        if now.has_jumped_since(self.last_turn) {
            self.handle_clock_jump();
        }
        self.last_turn = now;
        self.check_lease();
        while let Some(connection) = self.connections.next_due(now.time) {
            connection.handle_timeout(&mut self.cx.shard);
        }
        // A queue checks its own deadlines when it advances, so waking it is enough.
        while self.hosted.next_due(now.time).is_some() {}
        if self.next_reclaim().is_some_and(|due| due <= now.time) {
            self.reclaim();
        }
        if let Some(remote) = &mut self.remote {
            remote.receive(&mut self.cx);
        }
        for _ in 0..ROUNDS {
            while let Some(queue) = self.cx.store.poll_woken() {
                self.cx.throttle.loads.finish(queue, &mut self.cx.shard.budget);
                self.hosted.wake(queue);
                self.closed_queues.wake(queue);
                self.remote.iter_mut().for_each(|remote| remote.replicated.wake(queue));
            }
            self.run_local();
            self.wake_waiting_for_room();
            let long_job = self.advance_queues();
            self.advance_closed_queues();
            self.answer_publishers();
            self.run_local();
            if self.remote.is_some() {
                self.advance_remote();
            }
            self.flush_connections();
            if long_job || !self.has_work() {
                break;
            }
        }
        if let Some(remote) = &mut self.remote {
            remote.flush(&mut self.cx.shard);
        }
        if self.cx.store.has_steps() {
            self.cx.store.step();
        }
        if self.cx.shard.alarm == Some(Alarm::Memory) {
            self.cx.shard.outbox.drop_spares();
        }
        self.rebalance();
        self.cx.shard.stats.observe(now.time);
        self.has_work()
    }

    /// Queues set their timers for expiry and delays anew, since those are due by the wall clock.
    #[cold]
    fn handle_clock_jump(&mut self) {
        self.hosted.wake_all().for_each(drop);
        self.connections.wake_all().for_each(Connection::handle_clock_jump);
    }

    pub fn has_work(&self) -> bool {
        self.cx.shard.outbox.has_local()
            || self.hosted.woken() + self.closed_queues.woken() + self.connections.woken() > 0
            || self.remote.as_ref().is_some_and(|remote| remote.has_work(self.intake(), &self.cx.store))
            || self.cx.store.has_woken()
            || self.cx.store.has_steps()
            || self.cx.throttle.has_relieved()
            || self.cx.throttle.can_serve_line()
            || self.can_wake_forwarders()
            || self.can_wake_movers()
            || self.cx.shard.disk_turns.next_deadline().is_some_and(|due| due <= self.cx.shard.now.time)
            || self.cx.throttle.loads.has_work()
            || self.receipts.can_answer(self.is_behind_with_waits(), &self.cx.store)
            || self.cx.shard.outbox.owes_credit() && self.intake() == Intake::Everything
    }

    #[inline]
    fn is_behind_with_waits(&self) -> bool {
        waiting::is_behind(&self.cx.shard.budget, &self.cx.store) && !self.cx.shard.stopping
    }

    #[inline]
    fn intake(&self) -> Intake {
        if self.cx.store.is_congested() || self.is_behind_with_waits() {
            Intake::Nothing
        } else if self.cx.shard.overrun_queues > 0 || self.cx.shard.replies_are_full {
            Intake::Letters
        } else {
            Intake::Everything
        }
    }

    #[inline]
    fn can_wake_forwarders(&self) -> bool {
        let Context { waiting_forwarders, budget, .. } = &self.cx.shard;
        !waiting_forwarders.is_empty()
            && budget.has_room(MemoryUse::LettersInFlight)
            && !self.cx.store.is_congested()
    }

    #[inline]
    fn can_wake_movers(&self) -> bool {
        !self.cx.shard.waiting_movers.is_empty() && !self.cx.store.is_congested()
    }

    /// Only a few are woken at a time, since the first may well use up the room.
    fn wake_waiting_for_room(&mut self) {
        let can_wake = [self.can_wake_forwarders(), self.can_wake_movers()];
        let lists = [&mut self.cx.shard.waiting_forwarders, &mut self.cx.shard.waiting_movers];
        for (list, _) in lists.into_iter().zip(can_wake).filter(|&(_, can_wake)| can_wake) {
            for id in std::iter::from_fn(|| list.pop()).take(WOKEN_FOR_ROOM_PER_ROUND) {
                self.hosted.wake(id);
                self.closed_queues.wake(id);
            }
        }
    }

    fn run_local(&mut self) {
        if let Some(batch) = self.cx.shard.outbox.take_local(self.cx.shard.topology.version()) {
            self.run_batch(batch);
        }
    }

    /// Returns whether any queue has more to do than one step allows.
    fn advance_queues(&mut self) -> bool {
        let relieved = self.cx.throttle.take_relieved();
        self.unthrottle(relieved);
        let mut long_jobs = 0;
        for _ in 0..self.hosted.woken() {
            let Some(id) = self.hosted.next_woken() else { break };
            long_jobs += usize::from(self.advance_queue(id));
            if long_jobs == LONG_JOBS_PER_ROUND {
                break;
            }
        }
        self.serve_line();
        for id in self.cx.shard.disk_turns.call_next(self.cx.shard.now.time) {
            self.advance_queue(id);
        }
        for queue in self.cx.throttle.loads.move_on(&mut self.cx.store, &self.cx.shard.budget) {
            self.hosted.wake(queue);
        }
        long_jobs > 0
    }

    fn advance_queue(&mut self, id: QueueId) -> bool {
        let mut more = false;
        self.hosted.run(id, |hosted| {
            more = hosted.advance(&mut self.cx);
            hosted.next_deadline(&self.cx.shard)
        });
        if more {
            self.hosted.wake(id);
        }
        more
    }

    /// Each waiter's queue advances at once, so that the order of the waiters decides who gets the room.
    fn unthrottle(&mut self, waiters: Vec<Waiter>) {
        for waiter in waiters {
            self.with_queue(waiter.queue, |queue, cx| {
                queue.unthrottle(waiter);
                queue.advance(cx);
            });
        }
    }

    /// As [`Self::unthrottle`], for those who wait at the ceiling on deliveries.
    fn serve_line(&mut self) {
        while let Some((id, consumer)) = self.cx.throttle.next_in_line() {
            self.with_queue(id, |queue, cx| {
                consumer.into_iter().for_each(|key| queue.call_from_line(key));
                queue.advance(cx);
            });
        }
    }

    fn with_queue<T>(
        &mut self,
        id: QueueId,
        act: impl FnOnce(&mut Queue, &mut QueueContext) -> T,
    ) -> Option<T> {
        Some(act(self.hosted.wake(id)?.as_queue_mut()?, &mut self.cx))
    }

    /// Credit never depends on the consumers of a queue, so only a full disk can hold publishers for long.
    fn answer_publishers(&mut self) {
        self.receipts.answer(self.is_behind_with_waits(), &mut self.cx.store, &mut self.cx.shard.outbox);
        if self.intake() == Intake::Everything {
            self.cx.shard.outbox.return_credit();
        }
    }

    pub fn poll_effect(&mut self) -> Option<Effect> {
        let outbox = &mut self.cx.shard.outbox;
        // Control hears of a closed connection before its client does, which may then open another.
        (outbox.take_call().map(Effect::Call))
            .or_else(|| {
                let (to, mut batch) = outbox.take_remote(self.cx.shard.topology.version())?;
                batch.stopping = self.cx.shard.stopping;
                Some(Effect::Send(to, batch))
            })
            .or_else(|| self.cx.store.poll_request(self.cx.shard.now.time).map(Effect::Disk))
            .or_else(|| self.changed_sockets.pop_front().map(Effect::Socket))
    }

    pub fn next_deadline(&self) -> Option<Time> {
        let deadlines = [
            self.connections.next_deadline(),
            self.hosted.next_deadline(),
            self.cx.store.next_deadline(),
            self.cx.shard.disk_turns.next_deadline(),
            self.remote.as_ref().and_then(|remote| remote.next_deadline()),
        ];
        // Polling the store can end its congestion, after the turn has said that there is no more to do.
        let at_once = self.has_work().then_some(self.cx.shard.now.time);
        deadlines
            .into_iter()
            .chain([self.next_reclaim(), self.next_lease_check(self.cx.shard.now), at_once])
            .flatten()
            .min()
    }

    pub fn store(&self) -> &Store {
        &self.cx.store
    }

    /// The first step of a clean stop: closes every connection, and delivers nothing more.
    pub fn begin_shutdown(&mut self, now: Now) {
        (self.cx.shard.now, self.cx.shard.stopping) = (now, true);
        for connection in self.connections.wake_all() {
            let error = refusal!(ConnectionForced, "broker forced connection closure with reason 'shutdown'");
            connection.force_close(error, &mut self.cx.shard);
        }
    }

    /// Whether its connections and sessions are gone and its queues have nothing under way.
    pub fn is_at_rest(&self) -> bool {
        self.connections.len() + self.closed_queues.len() == 0
            && self
                .remote
                .as_ref()
                .is_none_or(|remote| remote.sessions.is_empty() && remote.replicated.is_at_rest())
            && !self.has_work()
            && self.hosted.values().all(Hosted::is_at_rest)
    }

    /// The last step of a clean stop, once every shard is at rest. It is over when the store is stopped.
    pub fn stop_store(&mut self) {
        self.remote.iter_mut().for_each(|remote| remote.replicated.stop());
        self.cx.store.stop();
    }
}
