//! Queues that are replicated with Raft. `docs/architecture.md` follows a message through them.
//!
//! ```text
//!        any node                          the leader                     a follower
//! channel <--> stand-in <== packets ==> session <--> queue
//!                                                      | store <== entries ==> store
//! ```
//!
//! | Module | Its job |
//! |---|---|
//! | `queue` | All that one node has of one queue |
//! | `stand_in` | Takes the commands of this node's channels, and hides a change of leader from them |
//! | `member` | Drives `raft`, and decides when to campaign |
//! | `leader` | Runs the queue, proposes its changes, and looks after the followers |
//! | `mending` | Fetches damaged blocks from other members |
//! | `env`, `links` | What the queues of a shard share; which nodes are within reach |
//! | `packet`, `summary` | What nodes send; what a group stores beside its lanes |

#[cfg(feature = "checks")]
mod checks;
mod env;
mod leader;
mod links;
mod member;
mod mending;
mod packet;
mod proxied;
mod queue;
mod stand_in;
mod summary;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

#[cfg(feature = "checks")]
pub use self::checks::{Promise, ReplicaContents, ReplicaState};
use self::env::{Env, Shared};
use self::leader::MAX_TRANSFERS;
use self::links::{Epoch, Status};
pub(crate) use self::packet::Received;
use self::queue::ReplicatedQueue;
pub(crate) use self::stand_in::StandIn;
use super::codec::{FrameTag, Violation};
use super::peer::{LinkId, Peers};
use crate::context::{Alarm, Context, Intake};
use crate::hosted::Hosted;
use crate::link::Command;
use crate::queue::QueueContext;
use crate::registry::Registry;
use crate::report::ReplicaReport;
use crate::store::{DamagedBlock, Store};
use crate::topology::QueueDef;
use crate::types::{ConnectionId, NodeId, QueueId, Time};

/// How long a node that is stopping waits for its queues to be handed over and its clients' last acks to be committed.
const STOP_GRACE: Duration = Duration::from_secs(2);
/// How much may wait for a topology that this node has yet to get. Whatever is dropped past that is sent again.
const MAX_EARLY_BYTES: usize = 4 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    /// The node has had no lease in this run. It may have lost data, so its replicas must not vote yet.
    Unproven,
    Running,
    Stopping {
        gives_up_at: Time,
    },
    GivenUp,
    /// The store takes no more changes.
    Stopped,
}

/// The replicated queues of one shard.
pub(crate) struct Replicated {
    phase: Phase,
    queues: Registry<QueueId, ReplicatedQueue>,
    shared: Shared,
    /// That of the links, when the queues were last woken.
    epoch: Epoch,
    early: VecDeque<Received>,
    early_bytes: usize,
}

/// What the topology and the node's life mean for them.
impl Replicated {
    pub fn new() -> Self {
        Self {
            phase: Phase::Unproven,
            queues: Registry::default(),
            shared: Shared::new(),
            epoch: Epoch::default(),
            early: VecDeque::new(),
            early_bytes: 0,
        }
    }

    /// Returns whether the queue is new here.
    pub fn configure(&mut self, def: &Arc<QueueDef>) -> bool {
        let known = self.queues.wake(def.address.id).map(|queue| queue.configure(Arc::clone(def)));
        if known.is_none() {
            self.queues.insert(def.address.id, ReplicatedQueue::new(Arc::clone(def)));
        }
        known.is_none()
    }

    pub fn remove(&mut self, id: QueueId, cx: &mut QueueContext) {
        if let Some(queue) = self.queues.remove(id) {
            queue.close(&mut self.shared, &mut cx.shard.outbox);
            cx.store.remove_replica(id);
        }
    }

    /// The node holds a lease. Roles change only under one, so every leader looks again.
    pub fn handle_lease(&mut self) {
        if self.phase == Phase::Unproven {
            self.phase = Phase::Running;
        }
        self.wake_all();
    }

    pub fn wake(&mut self, id: QueueId) {
        self.queues.wake(id);
    }

    pub fn wake_all(&mut self) {
        self.queues.wake_all().for_each(drop);
    }

    pub fn stop(&mut self) {
        self.phase = Phase::Stopped;
    }

    fn is_active(&self) -> bool {
        !matches!(self.phase, Phase::Unproven | Phase::Stopped)
    }

    pub fn is_at_rest(&self) -> bool {
        match self.phase {
            Phase::Running => false,
            Phase::Stopping { .. } => self.queues.values().all(ReplicatedQueue::is_at_rest),
            Phase::Unproven | Phase::GivenUp | Phase::Stopped => true,
        }
    }

    /// `None` unless the queue is replicated.
    #[inline]
    pub fn stand_in(&mut self, id: QueueId) -> Option<&mut StandIn> {
        self.queues.wake(id).map(ReplicatedQueue::stand_in)
    }

    /// The connection's window on this shard has been refilled.
    #[inline]
    pub fn handle_refill(&mut self, connection: ConnectionId) {
        self.shared.awaiting_window.remove(&connection).into_iter().flatten().for_each(|id| self.wake(id));
    }

    pub fn mend(&mut self, block: DamagedBlock, now: Time) {
        if let Some(queue) = self.queues.wake(block.queue()) {
            queue.mend(block, now);
        }
    }

    /// Returns false if this node does not lead the queue.
    pub fn hand_over(&mut self, id: QueueId, to: NodeId) -> bool {
        self.queues
            .wake(id)
            .and_then(ReplicatedQueue::leader_mut)
            .map(|leader| leader.request_handover(to))
            .is_some()
    }

    pub fn report(&self, id: QueueId, store: &Store) -> Option<ReplicaReport> {
        Some(self.queues.get(id)?.report(&self.shared, store))
    }

    pub fn list(
        &mut self,
        from: usize,
        count: usize,
        list: &mut Vec<ReplicaReport>,
        store: &Store,
    ) -> Option<usize> {
        self.queues.page(from, count, |queue| {
            list.push(queue.report(&self.shared, store));
            1
        })
    }

    pub fn holders(&self) -> usize {
        self.shared.usage.holders
    }

    pub fn held_bytes(&self) -> usize {
        self.shared.usage.tails + self.shared.usage.unanswered + self.early_bytes
    }

    /// How much it still keeps on behalf of connections.
    #[cfg(any(test, feature = "checks"))]
    pub fn waiting(&self) -> usize {
        self.shared.proxies.len() + self.queues.values().filter(|queue| queue.is_in_use()).count()
    }
}

/// Packets and links.
impl Replicated {
    pub(super) fn handle_frame(
        &mut self,
        (link, from): (LinkId, NodeId),
        tag: FrameTag,
        frame: Vec<u8>,
        shard: &mut Context,
    ) -> Result<(), Violation> {
        if tag == FrameTag::Status {
            return self.shared.links.handle_status(link, &frame, shard.now.wall);
        }
        self.route(Received::new(from, frame)?, shard);
        Ok(())
    }

    fn route(&mut self, packet: Received, shard: &mut Context) {
        match shard.topology.queue(packet.queue()).map(|def| def.address.shard) {
            Some(to) if to == shard.outbox.home() => self.handle_packet(packet),
            Some(to) => shard.outbox.send(to, Command::Packet(Box::new(packet))),
            None if packet.address.version > shard.topology.version()
                && self.early_bytes < MAX_EARLY_BYTES =>
            {
                self.early_bytes += packet.frame.capacity();
                self.early.push_back(packet);
            }
            None => {}
        }
    }

    pub fn handle_packet(&mut self, packet: Received) {
        if let Some(queue) = self.queues.wake(packet.queue()).filter(|_| self.phase != Phase::Stopped) {
            queue.push(packet);
        }
    }

    /// The shard has a new topology.
    pub fn route_early(&mut self, shard: &mut Context) {
        self.early_bytes = 0;
        std::mem::take(&mut self.early).into_iter().for_each(|packet| self.route(packet, shard));
    }

    pub(super) fn handle_down(&mut self, link: LinkId) {
        self.shared.links.handle_down(link);
    }

    /// Starts a turn, by waking the queues for which time has passed or a node has come or gone.
    pub(super) fn check(&mut self, peers: &mut Peers, shard: &Context) {
        let (now, before) = (shard.now.time, self.phase);
        self.phase = match before {
            Phase::Running if shard.stopping => Phase::Stopping { gives_up_at: now + STOP_GRACE },
            Phase::Stopping { gives_up_at } if gives_up_at <= now => Phase::GivenUp,
            unchanged => unchanged,
        };
        let (is_ready, links) = (self.is_active(), &mut self.shared.links);
        if is_ready && (self.queues.len() > 0 || links.is_watched()) {
            links.check(peers, shard);
        }
        let alarm = shard.alarm.filter(|alarm| matches!(alarm, Alarm::Memory | Alarm::Disk));
        let status = Status { is_ready, is_stopping: shard.stopping, alarm, reaches: links.reach() };
        links.tell_status(status, shard.now.wall, peers);
        if std::mem::replace(&mut self.epoch, self.shared.links.epoch()) != self.epoch || self.phase != before
        {
            self.wake_all();
        }
        while self.queues.next_due(now).is_some() {}
    }

    pub fn next_deadline(&self) -> Option<Time> {
        let gives_up_at =
            if let Phase::Stopping { gives_up_at } = self.phase { Some(gives_up_at) } else { None };
        self.queues.next_deadline().filter(|_| self.is_active()).into_iter().chain(gives_up_at).min()
    }
}

/// Their share of a turn.
impl Replicated {
    pub fn has_work(&self, intake: Intake, store: &Store) -> bool {
        let Shared { awaiting_room, awaiting_letter_room, awaiting_store, awaiting_transfer, usage, .. } =
            &self.shared;
        self.is_active()
            && (self.queues.woken() > 0
                || store.has_proposing()
                || !awaiting_room.is_empty() && intake == Intake::Everything
                || !awaiting_letter_room.is_empty() && intake >= Intake::Letters
                || !awaiting_store.is_empty() && !store.is_congested()
                || !awaiting_transfer.is_empty() && usage.transfers < MAX_TRANSFERS)
    }

    pub(super) fn advance(
        &mut self,
        intake: Intake,
        peers: &mut Peers,
        hosted: &mut Registry<QueueId, Hosted>,
        cx: &mut QueueContext,
    ) {
        if !self.has_work(intake, &cx.store) {
            return;
        }
        // The queue may have been declared since the turn began.
        self.shared.links.check(peers, &cx.shard);
        self.shared.intake = intake;
        self.wake_waiting(&mut cx.store);
        let (shared, gives_up) = (&mut self.shared, self.phase == Phase::GivenUp);
        for _ in 0..self.queues.woken() {
            let Some(id) = self.queues.next_woken() else { break };
            self.queues.run(id, |queue| {
                let def = &Arc::clone(queue.def());
                let replicas = def.replicas.as_deref().expect("the queue is replicated");
                queue.advance(gives_up, &mut Env { def, replicas, shared, peers, cx, hosted });
                queue.next_deadline()
            });
        }
        shared.deferred.drain(..).for_each(|id| _ = self.queues.wake(id));
    }

    fn wake_waiting(&mut self, store: &mut Store) {
        let Shared {
            awaiting_room,
            awaiting_letter_room,
            awaiting_store,
            awaiting_transfer,
            usage,
            intake,
            ..
        } = &mut self.shared;
        let all_if = |is_relieved| if is_relieved { usize::MAX } else { 0 };
        let lists = [
            (awaiting_room, all_if(*intake == Intake::Everything)),
            (awaiting_letter_room, all_if(*intake >= Intake::Letters)),
            (awaiting_store, all_if(!store.is_congested())),
            (awaiting_transfer, MAX_TRANSFERS.saturating_sub(usage.transfers)),
        ];
        let relieved =
            lists.into_iter().flat_map(|(list, most)| std::iter::from_fn(|| list.pop()).take(most));
        relieved.chain(std::iter::from_fn(|| store.poll_proposing())).for_each(|id| _ = self.queues.wake(id));
    }
}
