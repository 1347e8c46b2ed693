//! The shell's part: moving things between shards, control and the disk.
//!
//! A shard is turned only after an input, when it says that it has more to do, or at its deadline, so a
//! wake-up that the core forgets is lost here as it would be in production.

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};
use std::sync::Arc;
use std::time::Duration;

use leveret_core::cluster::peer::Peers;
use leveret_core::control::Control;
use leveret_core::stats::SeriesQuota;
use leveret_core::store::{DiskRequest, Store, Track};
use leveret_core::topology::Topology;
use leveret_core::types::{ConnectionId, Now, ShardId, Time};
use leveret_core::{Alarm, ClientSettings, Effect, Event, Shard, ShardConfig};

use super::World;
use super::network::LinkOwner;
use super::outages::Pause;
use super::schedule::{LinkEnd, ProcessStep};
use super::socket::SimSocket;
use super::stop::Stopping;
use crate::history::NodeIndex;

const IDLE_AFTER: Duration = Duration::from_millis(100);

/// The process of each node that has one. Indexing is for a node that is known to be running.
pub struct Brokers(Vec<Option<SimBroker>>);

impl Brokers {
    pub fn new(nodes: usize) -> Self {
        Self((0..nodes).map(|_| None).collect())
    }

    pub fn put(&mut self, node: NodeIndex, broker: SimBroker) {
        self.0[node] = Some(broker);
    }

    pub fn take(&mut self, node: NodeIndex) -> SimBroker {
        self.0[node].take().expect("the node is running")
    }

    pub fn iter(&self) -> impl Iterator<Item = &SimBroker> {
        self.0.iter().flatten()
    }

    pub fn is_running(&self, node: NodeIndex) -> bool {
        self.0[node].is_some()
    }

    pub fn is_awake(&self, node: NodeIndex) -> bool {
        self.is_running(node) && self[node].pause.is_none()
    }

    pub fn takes_clients(&self, node: NodeIndex) -> bool {
        self.is_awake(node) && self[node].has_served && self[node].stop.is_none()
    }
}

impl Index<NodeIndex> for Brokers {
    type Output = SimBroker;

    fn index(&self, node: NodeIndex) -> &SimBroker {
        self.0[node].as_ref().expect("the node is running")
    }
}

impl IndexMut<NodeIndex> for Brokers {
    fn index_mut(&mut self, node: NodeIndex) -> &mut SimBroker {
        self.0[node].as_mut().expect("the node is running")
    }
}

/// One process, from its start to its end.
pub struct SimBroker {
    pub cores: Vec<SimShard>,
    pub control: Control,
    pub control_timer: ThreadTimer,
    /// It has been ready to serve, and so listens for clients.
    pub has_served: bool,
    pub sockets: BTreeMap<ConnectionId, SimSocket>,
    pub stop: Option<Stopping>,
    pub pause: Option<Pause>,
    pub low_on_memory: bool,
    alarm: Option<Alarm>,
}

pub struct SimShard {
    pub shard: Shard,
    timer: ThreadTimer,
    disk_full: bool,
}

/// What will next wake a thread.
#[derive(Default)]
pub struct ThreadTimer {
    pub turn_due: bool,
    deadline: Option<Time>,
}

impl ThreadTimer {
    /// Returns the deadline if it is earlier than the one that was set.
    pub fn bring_forward(&mut self, deadline: Option<Time>) -> Option<Time> {
        let sooner = deadline.filter(|&deadline| self.deadline.is_none_or(|set| deadline < set))?;
        Some(*self.deadline.insert(sooner))
    }

    /// Returns whether the deadline has come.
    pub fn expire(&mut self, now: Time) -> bool {
        self.deadline.take_if(|deadline| *deadline <= now).is_some()
    }
}

impl SimBroker {
    pub fn start(
        topology: Arc<Topology>,
        control: Control,
        stores: Vec<Store>,
        memory_limit: u64,
        seed: u64,
        now: Now,
    ) -> Self {
        let (shards, series_quota) = (stores.len(), SeriesQuota::new(2));
        let cores = (0..).zip(stores).map(|(id, store)| {
            let mut key = [0; 32];
            fastrand::Rng::with_seed(seed ^ u64::from(id)).fill(&mut key);
            let config = ShardConfig {
                id: ShardId(id),
                shards,
                memory_limit,
                settings: ClientSettings {
                    consumer_timeout: Duration::from_secs(86_400),
                    ..Default::default()
                },
                series_quota: series_quota.clone(),
                seed: key,
            };
            let shard = Shard::new(config, Arc::clone(&topology), store, now);
            SimShard { shard, timer: ThreadTimer::default(), disk_full: false }
        });
        Self {
            cores: cores.collect(),
            has_served: control.is_serving(),
            control,
            control_timer: ThreadTimer::default(),
            sockets: BTreeMap::new(),
            stop: None,
            pause: None,
            low_on_memory: false,
            alarm: None,
        }
    }

    pub fn ids(&self) -> impl Iterator<Item = ShardId> + use<> {
        (0..self.cores.len() as u16).map(ShardId)
    }

    pub fn shards(&self) -> impl Iterator<Item = &Shard> {
        self.cores.iter().map(|core| &core.shard)
    }

    pub fn has_control_ended(&self) -> bool {
        self.stop.as_ref().is_some_and(|stop| stop.control_ended)
    }

    /// `None` if the owner has no links yet, or its thread has ended.
    pub fn peers(&mut self, owner: LinkOwner) -> Option<&mut Peers> {
        match owner {
            LinkOwner::Control if self.has_control_ended() => None,
            LinkOwner::Control => self.control.peers(),
            LinkOwner::Shard(id) => {
                Some(&mut self.cores[id.index()].shard).filter(|it| !it.store().is_stopped())?.peers()
            }
        }
    }
}

impl World {
    /// Returns a shard to give an input to, and schedules its turn. More inputs may come before that turn.
    pub(super) fn feed(&mut self, node: NodeIndex, id: ShardId) -> &mut Shard {
        if !std::mem::replace(&mut self.brokers[node].cores[id.index()].timer.turn_due, true) {
            self.soon(node, ProcessStep::Turn(id));
        }
        &mut self.brokers[node].cores[id.index()].shard
    }

    /// As [`Self::feed`], for an input to the owner's links.
    pub(super) fn feed_links(&mut self, node: NodeIndex, owner: LinkOwner) -> Option<&mut Peers> {
        match owner {
            LinkOwner::Control => self.feed_control(node),
            LinkOwner::Shard(id) => _ = self.feed(node, id),
        }
        self.brokers[node].peers(owner)
    }

    pub(super) fn any_shard(&mut self, node: NodeIndex) -> ShardId {
        ShardId(self.env.rng.u16(..self.brokers[node].cores.len() as u16))
    }

    /// Turns every thread, so that each sets its timer by the node's clock as that now is.
    pub(super) fn reset_timers(&mut self, node: NodeIndex) {
        for id in self.brokers[node].ids() {
            self.brokers[node].cores[id.index()].timer.deadline = None;
            self.feed(node, id);
        }
        if self.env.plan.is_cluster() {
            self.brokers[node].control_timer.deadline = None;
            self.feed_control(node);
        }
    }

    pub(super) fn wake_at(&mut self, node: NodeIndex, deadline: Time, step: ProcessStep) {
        self.at(node, self.machines[node].clock.world_time(deadline).max(self.env.now), step);
    }

    pub(super) fn turn(&mut self, node: NodeIndex, id: ShardId) {
        let (now, core) = (self.now(node), &mut self.brokers[node].cores[id.index()]);
        core.timer.turn_due = false;
        // The engine ends the thread of a shard whose store has stopped.
        if core.shard.store().is_stopped() {
            return;
        }
        let more = core.shard.turn(now);
        // Most turns in a cluster only send a beat, and checking after each would take most of the run's time.
        let is_idle = self.env.plan.is_cluster()
            && self.last_traffic.max(self.last_disk_use) + IDLE_AFTER < self.env.now;
        if !is_idle || self.steps.is_multiple_of(16) {
            core.shard.check_invariants();
            core.shard.check_budget(self.env.plan.largest_frame(), self.env.plan.largest_message());
        }
        self.check_replicas(node, id);
        self.check_promise(node, id);
        if more {
            self.feed(node, id);
        }
        while let Some(effect) = self.brokers[node].cores[id.index()].shard.poll_effect() {
            let from = LinkEnd::Shard(id);
            match effect {
                Effect::Send(to, batch) => self.send(node, from, to, Event::Batch(batch)),
                Effect::Call(call) => {
                    let at = self.within(self.env.plan.hop);
                    self.schedule.send(node, (from, LinkEnd::Control), at, ProcessStep::Control(call));
                }
                Effect::Disk(request) => {
                    self.later(node, self.env.plan.disk_delay, ProcessStep::Disk(id, request))
                }
                Effect::Socket(connection) => self.look(node, connection),
            }
        }
        self.serve_links(node, LinkOwner::Shard(id));
        let core = &mut self.brokers[node].cores[id.index()];
        if let Some(deadline) = core.timer.bring_forward(core.shard.next_deadline()) {
            self.wake_at(node, deadline, ProcessStep::Deadline(id));
        }
        let core = &mut self.brokers[node].cores[id.index()];
        let disk_full = core.shard.store().is_disk_full();
        if let Some(failure) = core.shard.store().failure().cloned() {
            return self.fail(node, &failure);
        }
        if std::mem::replace(&mut core.disk_full, disk_full) != disk_full {
            self.later(node, self.env.plan.tick, ProcessStep::Watch);
        }
    }

    pub(super) fn reach_deadline(&mut self, node: NodeIndex, id: ShardId) {
        let now = self.now(node).time;
        if self.brokers[node].cores[id.index()].timer.expire(now) {
            self.feed(node, id);
        }
    }

    pub(super) fn send(&mut self, node: NodeIndex, from: LinkEnd, to: ShardId, event: Event) {
        let at = self.within(self.env.plan.hop);
        self.schedule.send(node, (from, LinkEnd::Shard(to)), at, ProcessStep::Arrive(to, event));
    }

    pub(super) fn arrive(&mut self, node: NodeIndex, id: ShardId, event: Event) {
        let now = self.now(node);
        let shard = self.feed(node, id);
        let damaged_blocks = shard.store().usage().damaged_blocks;
        shard.handle(event, now);
        if shard.store().usage().damaged_blocks > damaged_blocks {
            assert!(self.may_be_damaged(node), "a sound block was taken for damaged");
            self.env.count("blocks set aside");
            self.env.history.last_damage = Some(self.env.now);
        }
    }

    pub(super) fn use_disk(&mut self, node: NodeIndex, id: ShardId, request: DiskRequest) {
        self.env.count(match request.track() {
            Track::Journal => "journal writes",
            Track::Write => "spills and checkpoints",
            Track::Read => "loads",
        });
        self.last_disk_use = self.env.now;
        let completion = request.run(&self.machines[node].disk);
        if self.machines[node].disk.has_stopped() {
            return self.crash(node);
        }
        self.soon(node, ProcessStep::Arrive(id, Event::Disk(completion)));
    }

    pub(super) fn watch(&mut self, node: NodeIndex) {
        let disk = self.brokers[node].cores.iter().any(|core| core.disk_full).then_some(Alarm::Disk);
        let alarm = self.brokers[node].low_on_memory.then_some(Alarm::Memory).or(disk);
        if std::mem::replace(&mut self.brokers[node].alarm, alarm) != alarm {
            self.env.trace(format_args!("alarm: {alarm:?}"));
            self.env.count(if disk.is_some() { "disk alarms" } else { "alarm changes" });
            self.brokers[node]
                .ids()
                .for_each(|id| self.send(node, LinkEnd::Watchdog, id, Event::Alarm(alarm)));
        }
    }
}
