//! A whole shard, with sums over its queues.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Bottleneck, QueueReport, ReplicationTotals};
use crate::budget::MemoryHeld;
use crate::stats::{
    ACK_BATCH_BOUNDS, Buckets, Claim, LatencyBuckets, Quantiles, QueueCounters, QueueLatencies, QueueRates,
    SIZE_BOUNDS, ShardCounters, ShardRates,
};
use crate::store::StoreUsage;
use crate::types::{QueueId, ShardId};

/// Sums over some queues. The counters include queues that have since gone.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct QueueTotals {
    pub queues: u64,
    pub ready: u64,
    pub unacked: u64,
    pub waiting: u64,
    pub ready_bytes: u64,
    pub unacked_bytes: u64,
    pub consumers: u64,
    /// The sum of the prefetch windows, but for the `unlimited` queues that have a consumer without one.
    pub prefetch: u64,
    pub unlimited: u64,
    /// How many queues have consumers, and the sum of those queues' consumer capacities.
    pub consumed: u64,
    pub consumer_capacity: f64,
    pub oldest_ready: Option<Duration>,
    pub oldest_unacked: Option<Duration>,
    /// The furthest that a ready message is past its allowed age.
    pub overdue: Duration,
    /// How many queues have each [`Bottleneck`].
    pub bottlenecks: [u64; Bottleneck::ALL.len()],
    pub counters: QueueCounters,
    pub rates: QueueRates,
}

impl QueueTotals {
    /// How long until nothing is ready, at the present rates. `None` if the backlog is not shrinking.
    pub fn time_to_drain(&self) -> Option<Duration> {
        if self.ready == 0 {
            return Some(Duration::ZERO);
        }
        Duration::try_from_secs_f64(self.ready as f64 / (self.rates.settled() - self.rates.published)).ok()
    }

    pub fn add(&mut self, other: &Self) {
        self.queues += other.queues;
        self.ready += other.ready;
        self.unacked += other.unacked;
        self.waiting += other.waiting;
        self.ready_bytes += other.ready_bytes;
        self.unacked_bytes += other.unacked_bytes;
        self.consumers += other.consumers;
        self.prefetch += other.prefetch;
        self.unlimited += other.unlimited;
        self.consumed += other.consumed;
        self.consumer_capacity += other.consumer_capacity;
        self.oldest_ready = self.oldest_ready.max(other.oldest_ready);
        self.oldest_unacked = self.oldest_unacked.max(other.oldest_unacked);
        self.overdue = self.overdue.max(other.overdue);
        self.bottlenecks.iter_mut().zip(other.bottlenecks).for_each(|(ours, theirs)| *ours += theirs);
        self.counters.add(&other.counters);
        self.rates.add(&other.rates);
    }
}

impl From<&QueueReport> for QueueTotals {
    fn from(queue: &QueueReport) -> Self {
        Self {
            queues: 1,
            ready: queue.ready,
            unacked: queue.unacked,
            waiting: queue.waiting,
            ready_bytes: queue.ready_bytes,
            unacked_bytes: queue.unacked_bytes,
            consumers: queue.consumers.into(),
            prefetch: queue.prefetch.unwrap_or(0),
            unlimited: queue.prefetch.is_none().into(),
            consumed: (queue.consumers > 0).into(),
            consumer_capacity: queue.consumer_capacity,
            oldest_ready: queue.oldest_ready,
            oldest_unacked: queue.oldest_unacked,
            overdue: queue.overdue(),
            bottlenecks: Bottleneck::ALL.map(|cause| (cause == queue.bottleneck()).into()),
            counters: queue.counters,
            rates: queue.rates,
        }
    }
}

/// Sums over open channels.
#[derive(Clone, Copy, Debug, Default)]
pub struct ChannelTotals {
    /// How many of them have published.
    pub publishers: u64,
    pub consumers: u64,
    pub prefetch: u64,
    pub global_prefetch: u64,
    pub unacked: u64,
    pub unconfirmed: u64,
    pub uncommitted_messages: u64,
    pub uncommitted_acks: u64,
}

#[derive(Clone, Debug, Default)]
pub struct ShardReport {
    pub shard: ShardId,
    pub connections: u64,
    pub channels: u64,
    pub channel_totals: ChannelTotals,
    /// What each use holds of the shard's budget.
    pub memory: MemoryHeld,
    pub store: StoreUsage,
    pub counters: ShardCounters,
    pub rates: ShardRates,
    pub classic: QueueTotals,
    pub quorum: QueueTotals,
    /// Messages that delayed exchanges hold.
    pub delayed: u64,
    /// The queues that have metric series of their own.
    pub itemized: Vec<QueueReport>,
    /// All the others.
    pub other: QueueTotals,
    /// How many of them are [in trouble](QueueReport::is_in_trouble).
    pub other_in_trouble: u64,
    /// Those of them that have any claim to series of their own.
    pub over_quota: Vec<(Claim, QueueId)>,
    pub other_latencies: QueueLatencies,
    pub delivery_latency: LatencyBuckets,
    pub ack_latency: LatencyBuckets,
    pub confirm_latency: LatencyBuckets,
    pub replication: ReplicationTotals,
    pub recent_confirms: Option<Quantiles>,
    pub sizes: Buckets<{ SIZE_BOUNDS.len() }>,
    pub ack_batches: Buckets<{ ACK_BATCH_BOUNDS.len() }>,
}

impl ShardReport {
    /// Of both types.
    pub fn queues(&self) -> QueueTotals {
        let mut totals = self.classic.clone();
        totals.add(&self.quorum);
        totals
    }

    /// The share of the last five seconds that the shard spent working or waiting for a core, from 0 to 1.
    pub fn busy(&self) -> f64 {
        ((self.rates.busy_micros + self.rates.starved_micros) / 1e6).min(1.0)
    }
}
