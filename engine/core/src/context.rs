//! What a shard lends to whichever connection or queue is at work.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::budget::Budget;
use crate::control::LeaseState;
use crate::link::Outbox;
use crate::partial_bodies::PartialBodies;
use crate::routing::Route;
use crate::settings::ClientSettings;
use crate::stats::{Gain, ShardStats};
use crate::topology::{Name, Topology};
use crate::turns::DiskTurns;
use crate::types::{Now, QueueId, Random, RecordBuf, WaitList};

/// A resource that has run low. While it is, no publish is accepted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Alarm {
    Memory,
    Disk,
    /// The node has no lease, so its topology may lack what the cluster has confirmed.
    NoMajority,
}

/// What a shard has room for at present.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Intake {
    Nothing,
    /// Letters, but no publishes. A queue that holds publishers back may itself be waiting for its letters to arrive.
    Letters,
    Everything,
}

pub(crate) struct Context {
    pub now: Now,
    pub topology: Arc<Topology>,
    pub outbox: Outbox,
    pub stats: ShardStats,
    pub rng: Random,
    /// Scratch space for routing, and for rewriting a message.
    pub route: Route,
    pub record: RecordBuf,
    pub alarm: Option<Alarm>,
    pub lease: LeaseState,
    pub budget: Budget,
    pub partial_bodies: PartialBodies,
    /// Unread replies are at their ceiling, so publishes, which could add to them, are held back.
    pub replies_are_full: bool,
    /// The sources of letters that wait for room in the budget.
    pub waiting_forwarders: WaitList<QueueId>,
    /// No letter's flight has had this number. A replicated queue can be opened again while the letters of its last
    /// opening are still in flight, and must not take their answers for its own.
    pub next_flight: u64,
    /// Those that have messages to copy from lane to lane, and wait for the store's congestion to end.
    pub waiting_movers: WaitList<QueueId>,
    pub disk_turns: DiskTurns,
    /// How many queues take in messages faster than their length limits can drop them.
    pub overrun_queues: usize,
    pub settings: ClientSettings,
    /// The broker is shutting down: nothing more is delivered, and no message is blamed for coming back.
    pub stopping: bool,
    /// The newest topology version that every shard is known to have.
    applied_everywhere: u64,
}

impl Context {
    /// Every shard starts with the same `topology`.
    pub fn new(
        now: Now,
        topology: Arc<Topology>,
        outbox: Outbox,
        stats: ShardStats,
        rng: Random,
        budget: Budget,
        settings: ClientSettings,
    ) -> Self {
        Self {
            now,
            applied_everywhere: topology.version(),
            topology,
            outbox,
            stats,
            rng,
            route: Route::default(),
            record: RecordBuf::default(),
            alarm: None,
            lease: LeaseState::Held,
            budget,
            partial_bodies: PartialBodies::default(),
            replies_are_full: false,
            waiting_forwarders: WaitList::new(),
            next_flight: 1,
            waiting_movers: WaitList::new(),
            disk_turns: DiskTurns::new(),
            overrun_queues: 0,
            settings,
            stopping: false,
        }
    }

    /// How many of the shard's connections have logged in.
    #[inline]
    pub fn connections(&self) -> usize {
        (self.stats.connections_opened - self.stats.connections_closed) as usize
    }

    #[inline]
    pub fn channels(&self) -> usize {
        (self.stats.channels_opened - self.stats.channels_closed) as usize
    }

    /// Adds what a channel or a connection has counted to its vhost's sums.
    #[inline]
    pub fn count_in(&mut self, vhost: &Name, gain: Gain) {
        self.stats.vhosts.add(vhost, gain, &self.topology, self.now.time);
    }

    pub fn note_applied_everywhere(&mut self, version: u64) {
        self.applied_everywhere = version;
    }

    /// Whether a client would find on any other shard all that this one's topology has.
    pub fn all_shards_have_topology(&self) -> bool {
        self.applied_everywhere >= self.topology.version() && self.lease == LeaseState::Held
    }
}
