//! What clients did and saw, and when.
//!
//! A client cannot know just when the broker acted, so each time here is a bound, and the oracle
//! complains only when no order of events within the bounds would do. An id is a place in its list.

mod outages;

use std::collections::BTreeSet;
use std::time::Duration;

use leveret_core::types::Time;

pub use self::outages::{NodeIndex, NodeStop, Outages, Victims};
use crate::plan::{Feature, QueueIndex, QueueSet, SeedPlan};

pub type MessageIndex = usize;
pub type DeliveryId = usize;
pub type ChannelIndex = usize;
pub type ConsumerId = usize;
pub type WipeId = usize;
/// One run of the broker's process, numbered by how many restarts came before it. A cluster has only one, since the
/// stops of its nodes are [`Outages`].
pub type Boot = usize;

pub const NEVER: Time = Time(u64::MAX);
/// The manual says that a change is written within 100 ms even if no confirm waits for it, and then synced.
const WRITTEN_WITHIN: Duration = Duration::from_millis(100);
/// How long the manual says that a clean stop waits for dead letters.
const STOP_GRACE: Duration = Duration::from_secs(5);

#[derive(Debug, Default)]
pub struct History {
    pub messages: Vec<Publish>,
    /// In the order in which they were seen.
    pub deliveries: Vec<SeenDelivery>,
    pub channels: Vec<ChannelSpan>,
    pub consumers: Vec<SeenConsumer>,
    pub wipes: Vec<Wipe>,
    pub restarts: Vec<Restart>,
    pub outages: Outages,
    /// Each node on which a queue has lived.
    pub homes: BTreeSet<(QueueIndex, NodeIndex)>,
    /// When a running broker last reported that it had set a damaged block aside.
    pub last_damage: Option<Time>,

    /// When the non-durable exchange was known to have all its bindings.
    pub non_durable_bound: Option<(Time, Boot)>,
    /// How many of the plan's new keys have been handed to clients to bind.
    pub keys_taken: usize,
    /// Those whose binding some node has confirmed, each with its queue.
    pub keys_bound: Vec<(QueueIndex, usize)>,
    /// Messages that a client has just seen confirmed or delivered, each with a replicated queue that has it.
    pub just_committed: Vec<(MessageIndex, QueueIndex)>,
    /// When a cluster's founder last ran as a broker of its own, and so replicated nothing.
    pub alone_until: Time,
    pub drain_began: Option<Time>,
}

impl History {
    pub fn boot(&self) -> Boot {
        self.restarts.len()
    }

    /// Whether what the broker had done by `at` was surely on disk when that boot ended, or it has not ended.
    pub fn is_saved(&self, at: Time, boot: Boot, plan: &SeedPlan) -> bool {
        let synced = at + WRITTEN_WITHIN * 2 + (plan.lag() + plan.disk_delay) * 4;
        let may_hang = plan.has(Feature::HungDisks) && self.outages.overlap(at, synced);
        let disk_is_sound = !plan.has(Feature::FullDisk) && !plan.has(Feature::FailedSyncs) && !may_hang;
        let keeps = |cause, stopped| cause == RestartCause::CleanStop || disk_is_sound && synced < stopped;
        self.restarts.get(boot).is_none_or(|restart| keeps(restart.cause, restart.at))
            && self.outages.stops_since(at).all(|stop| keeps(stop.cause, stop.at))
    }

    /// Whether a client may count on the non-durable exchange and its bindings. A crash soon after they were
    /// declared may lose them, since the answer does not wait for a sync.
    pub fn has_non_durable_bindings(&self, plan: &SeedPlan) -> bool {
        self.non_durable_bound.is_some_and(|(at, boot)| self.is_saved(at, boot, plan))
    }

    /// The purges and deletes of `queue` that may have taken effect at `since` or later.
    pub fn wipes_since(
        &self,
        queue: QueueIndex,
        since: Time,
        plan: &SeedPlan,
    ) -> impl Iterator<Item = &Wipe> {
        let lag = plan.lag();
        self.wipes.iter().filter(move |wipe| {
            let abandoned = || self.outages.surely_done(self.channels[wipe.channel].ended, lag);
            wipe.queue == queue && since <= wipe.done.unwrap_or_else(abandoned)
        })
    }
}

#[derive(Clone, Debug)]
pub struct Publish {
    pub channel: ChannelIndex,
    pub sent: Time,
    /// The earliest time at which a queue can have had the message. In a transaction, that is when the commit
    /// was sent.
    pub released: Time,
    pub route: Addressing,
    pub mandatory: bool,
    pub size: usize,
    pub persistent: bool,
    pub priority: Option<u8>,
    pub expiration: Option<Duration>,
    /// The queues that the message may reach.
    pub targets: QueueSet,
    /// The queues that the message has surely reached, if it is confirmed and not returned.
    pub promised: QueueSet,
    pub returned: bool,
    pub status: PublishStatus,
}

impl Publish {
    pub fn is_delayed(&self) -> bool {
        matches!(self.route, Addressing::Delayed(..))
    }

    /// Whether all that must take the message before its confirm is replicated.
    pub fn is_replicated(&self, plan: &SeedPlan) -> bool {
        let is_replicated = |queue: QueueIndex| plan.queues[queue].is_replicated;
        self.is_delayed() || self.targets.iter().all(is_replicated)
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Addressing {
    Queue(QueueIndex),
    Copied {
        to: QueueIndex,
        copy: QueueIndex,
        blind: bool,
    },
    Delayed(QueueIndex, Duration),
    /// Through the exchange that is not durable.
    NonDurable(QueueIndex),
    /// By one of the plan's new keys, whose binding may have been confirmed just now by another node.
    NewKey(QueueIndex, usize),
    Fanout,
    Nowhere,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PublishStatus {
    Uncommitted,
    Unknown,
    Confirmed(Time),
    Nacked,
}

#[derive(Clone, Debug)]
pub struct SeenDelivery {
    pub message: MessageIndex,
    pub queue: QueueIndex,
    pub channel: ChannelIndex,
    /// `None` for a get.
    pub consumer: Option<ConsumerId>,
    pub auto_ack: bool,
    /// The queue handed the message out between `earliest` and `seen`.
    pub earliest: Time,
    pub seen: Time,
    pub redelivered: bool,
    /// Its `x-delivery-count`.
    pub returns: u32,
    pub death: Option<Death>,
    /// How many other messages the consumer held when this one came.
    pub already_held: usize,
    pub settlement: Option<Settlement>,
    /// Its client settled it in a transaction that the broker refused, which leaves it unsettled.
    pub in_refused_commit: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Death {
    Rejected,
    Expired,
    Overflowed,
    OverDelivered,
}

impl Death {
    pub const ALL: [Self; 4] = [Self::Rejected, Self::Expired, Self::Overflowed, Self::OverDelivered];
}

#[derive(Clone, Copy, Debug)]
pub struct Settlement {
    pub outcome: Disposition,
    pub sent: Time,
    /// When a later reply showed that the channel had handled it.
    pub handled: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Disposition {
    Ack,
    Requeue,
    Reject,
}

#[derive(Debug)]
pub struct ChannelSpan {
    pub node: NodeIndex,
    pub boot: Boot,
    /// When the client sent the last request that was answered. The channel was surely still open then.
    pub open_at: Time,
    pub ended: Time,
    /// The queues that may have sent it deliveries that its client never saw.
    pub took_from: QueueSet,
    /// The queues whose auto-ack deliveries may have been lost with its socket.
    pub auto_acked_from: QueueSet,
    /// How many deliveries it was holding at its end, at least.
    pub left_holding: usize,
}

#[derive(Debug)]
pub struct SeenConsumer {
    pub priority: i64,
}

/// A purge or a delete.
#[derive(Debug)]
pub struct Wipe {
    pub queue: QueueIndex,
    pub deletes: bool,
    pub channel: ChannelIndex,
    pub sent: Time,
    pub done: Option<Time>,
}

#[derive(Debug)]
pub struct Restart {
    /// When the broker crashed, or was told to stop.
    pub at: Time,
    /// When its process was gone.
    pub ended: Time,
    pub cause: RestartCause,
    /// The disk had no room when the process ended.
    pub disk_full: bool,
}

impl Restart {
    /// Whether the broker surely waited for every dead letter and delayed message that was on its way.
    pub fn finished_forwarding(&self) -> bool {
        self.cause == RestartCause::CleanStop && self.ended < self.at + STOP_GRACE
    }

    /// Whether the broker surely recorded which messages it had delivered.
    pub fn recorded_deliveries(&self) -> bool {
        self.cause == RestartCause::CleanStop && !self.disk_full
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RestartCause {
    CleanStop,
    Crash,
    /// A crash, after which damage was reported and set aside.
    Repair,
    /// In a cluster, a crash of which the other nodes hear nothing.
    PowerCut,
    /// In a cluster, a crash after which the data directory is empty.
    Wipe,
    /// In a cluster, a crash after which the node is no longer a member.
    Removal,
    /// In a cluster, a crash after which some files are damaged or from an old copy.
    Damage,
}

impl RestartCause {
    /// Whether what only this node had is gone.
    pub fn loses_data(self) -> bool {
        matches!(self, Self::Wipe | Self::Removal | Self::Damage)
    }
}
