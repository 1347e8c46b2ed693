//! What a seed switches on.
//!
//! Most features give the broker a fair reason to drop or repeat a message, which weakens the oracle. So each
//! run leaves many of them out.

mod cluster;
mod queue;

use std::time::Duration;

use fastrand::Rng;
use leveret_core::store::StoreSettings;

use self::cluster::ClusterPlan;
pub use self::queue::{Lifetime, QueueIndex, QueuePlan, QueueSet};
use crate::pick;

/// A [`QueueSet`] has room for these and a few more.
const CROWD_OF_QUEUES: usize = 12;
/// How long a replicated queue lets acks wait for other changes before it proposes them.
const ACKS_WAIT: Duration = Duration::from_millis(20);
/// How long a client's socket may stall.
pub const LONGEST_STALL: Duration = Duration::from_secs(3);

macro_rules! features {
    ($($feature:ident)*; $($of_cluster:ident)*; $($never_drawn:ident)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Feature { $($feature,)* $($of_cluster,)* $($never_drawn,)* }
        const FEATURES: &[Feature] = &[$(Feature::$feature,)*];
        const CLUSTER_FEATURES: &[Feature] = &[$(Feature::$of_cluster,)*];
    };
}

features! {
    // What clients do.
    Transactions Unconfirmed Unroutable Fanout CarbonCopies Delays Expirations Priorities Transients
    LargeBodies Floods AutoAck Gets Requeues Rejects Recovers Forgetting Cancels GlobalPrefetch
    ExclusiveConsumers ConsumerPriorities NoWait Mistakes Closes Purges Heartbeats Rogues Reports
    NonDurableExchange Backlogs
    // What queues are like.
    Quorum ShortLived DeadLetters Ttl LengthLimits DeliveryLimits Retries AckDeadlines PoisonIsolation
    MaxUnacked SingleActive ConsumerTimeouts
    // What goes wrong.
    ShortIo Stalls Disconnects Evictions Alarms FullDisk Kills PowerLoss FailedSyncs BitFlips CleanStops;
    // What only a cluster has.
    NewKeys ClockSkew ClockSteps Partitions OneWayPartitions PartialPartitions BrokenLinks SlowLinks Pauses HungDisks
    NodeCrashes Blackouts Wipes Damage Rollbacks FounderWithMessages Joins Removals Drains Handovers;
    // What a plan switches on by other means than chance.
    OnlyQuorum
}

/// A group of features that some promise needs all at once, and that chance would seldom draw together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Focus {
    AtLeastOnce,
    QuorumRestarts,
    FullQueues,
}

impl Focus {
    fn features(self) -> &'static [Feature] {
        use Feature::*;
        match self {
            Self::AtLeastOnce => &[Quorum, DeadLetters, Rejects, Gets, ShortLived, CleanStops],
            Self::QuorumRestarts => &[Quorum, Transients, Fanout, Requeues, Backlogs, Kills, CleanStops],
            Self::FullQueues => &[LengthLimits, Transactions, Gets, Delays],
        }
    }
}

#[derive(Debug)]
pub struct SeedPlan {
    focus: Option<Focus>,
    features: Vec<Feature>,
    /// How many there are at first.
    pub nodes: usize,
    pub cluster: ClusterPlan,
    pub queues: Vec<QueuePlan>,
    /// Routing keys that clients bind during the run.
    pub new_keys: Vec<String>,
    pub clients: usize,
    /// How many things the clients do between them.
    pub actions: u32,
    /// The bytes that they may yet publish, counting each copy. The disk has room for that.
    pub volume: usize,
    /// One action in so many is followed by a fault.
    pub fault_odds: u32,
    /// The longest that a link, a socket or a shard's next turn takes.
    pub hop: Duration,
    /// The longest that the disk takes to start a request.
    pub disk_delay: Duration,
    /// The unit of TTLs, deadlines and delays.
    pub tick: Duration,
    pub disk_capacity: u64,
    pub store: StoreSettings,
    /// Per shard. A small one leaves room for only a few unacked messages.
    pub memory_limit: u64,
}

impl SeedPlan {
    pub fn draw(rng: &mut Rng) -> Self {
        use Feature::*;
        let focuses = [Focus::AtLeastOnce, Focus::QuorumRestarts, Focus::FullQueues];
        let focus = (rng.u8(..3) == 0).then(|| pick(rng, &focuses));
        let density = pick(rng, if focus.is_some() { &[0.1, 0.3] } else { &[0.15, 0.3, 0.5, 0.8] });
        let mut features: Vec<_> = FEATURES.iter().copied().filter(|_| rng.f64() < density).collect();
        features.extend(focus.into_iter().flat_map(Focus::features));
        let sync = rng.u8(..10) > 0;
        // After a power cut or a failed sync, a flipped bit in the last batch passes for a torn write.
        let flips = features.contains(&BitFlips) && sync && rng.bool();
        features.retain(|feature| match feature {
            PowerLoss | FailedSyncs => sync && !flips,
            BitFlips => flips,
            _ => true,
        });
        let hop = Duration::from_micros(pick(rng, &[2, 50, 1000]));
        let tick = (hop * 50).max(Duration::from_millis(5));
        let disk_capacity =
            if features.contains(&LargeBodies) { 24 << 20 } else { pick(rng, &[1, 2, 8]) << 20 };
        let mut plan = Self {
            focus,
            features,
            nodes: 1,
            queues: Vec::new(),
            new_keys: Vec::new(),
            cluster: ClusterPlan::default(),
            clients: rng.usize(1..=5),
            actions: rng.u32(100..900),
            volume: disk_capacity as usize / 5,
            fault_odds: pick(rng, if focus.is_some() { &[8, 15, 50] } else { &[15, 50, 150] }),
            hop,
            disk_delay: pick(rng, &[hop, hop * 10, tick]),
            tick,
            disk_capacity,
            store: StoreSettings { sync, memory_budget: pick(rng, &[16 << 10, 128 << 10, 4 << 20]) },
            memory_limit: pick(rng, &[4 << 10, 64 << 20, 64 << 20]),
        };
        for _ in 0..rng.usize(1..=5) {
            plan.add_queue(rng);
        }
        plan
    }

    /// Makes it a plan with many clients and queues, which compete for little memory.
    pub fn crowd(&mut self, rng: &mut Rng) {
        self.clients = rng.usize(20..=40);
        self.actions *= 3;
        self.memory_limit = pick(rng, &[64 << 10, 1 << 20]);
        self.store.memory_budget = self.memory_limit / 4;
        self.features.extend([Feature::Floods, Feature::Stalls]);
        while self.queues.len() < CROWD_OF_QUEUES {
            self.add_queue(rng);
        }
    }

    /// No message, and no block of messages on disk, is larger. It allows for their headers.
    pub fn largest_message(&self) -> usize {
        let body =
            if self.has(Feature::LargeBodies) || self.has(Feature::Rogues) { 1 << 20 } else { 16 << 10 };
        body + self.store.memory_budget as usize / 16
    }

    pub fn largest_frame(&self) -> usize {
        self.largest_message().min(128 << 10)
    }

    pub fn has(&self, feature: Feature) -> bool {
        self.features.contains(&feature)
    }

    /// The longest from a queue's doing something to a socket's hearing of it, or the other way round.
    pub fn lag(&self) -> Duration {
        self.hop * if self.is_cluster() { 16 } else { 6 }
    }

    /// The longest from a socket's being read to a replicated queue's having committed what came, in a whole cluster.
    pub fn time_to_commit(&self) -> Duration {
        self.time_to_replicate() + ACKS_WAIT
    }

    /// The same for what somebody waits for, which is proposed at once.
    pub fn time_to_replicate(&self) -> Duration {
        let for_room = if self.has(Feature::FullDisk) { LONGEST_STALL } else { Duration::ZERO };
        (self.lag() + self.disk_delay * 4) * 3 + for_room
    }

    /// About how long a packet takes to be synced by another node and answered.
    pub fn time_for_round_trip(&self) -> Duration {
        self.hop * 4 + self.disk_delay
    }

    /// The longest that one dead letter can hold up the next. Short of memory, letters go one at a time, and each
    /// may wait for two loads and two syncs.
    pub fn time_for_each_letter(&self) -> Duration {
        if self.memory_limit <= 64 << 10 { self.lag() + self.disk_delay * 4 } else { Duration::ZERO }
    }

    pub fn queues_where(&self, wanted: impl Fn(&QueuePlan) -> bool) -> QueueSet {
        (0..self.queues.len()).filter(|&queue| wanted(&self.queues[queue])).collect()
    }
}
