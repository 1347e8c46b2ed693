//! One shard's counters and latencies, and what it remembers of queues that have gone.

use std::ops::{Deref, DerefMut};
use std::time::Duration;

use super::histogram::nanos;
use super::meter::{Meter, rates};
use super::quantiles::{Quantiles, RecentDurations};
use super::queue::Series;
use super::{
    ACK_BATCH_BOUNDS, Buckets, ExchangeStats, LATENCY_BOUNDS, Latency, QueueCounters, QueueLatencies,
    QueueStats, SIZE_BOUNDS, SeriesQuota, VhostStats,
};
use crate::types::Time;

macro_rules! counters {
    ($($(#[$doc:meta])* $field:ident,)*) => {
        /// Counts since the broker started.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
        pub struct ShardCounters {
            $($(#[$doc])* pub $field: u64,)*
        }

        impl ShardCounters {
            pub fn add(&mut self, other: &Self) {
                $(self.$field += other.$field;)*
            }
        }

        rates! {
            /// [`ShardCounters`] per second, over the last five seconds.
            ShardRates of ShardCounters as counters { $($field: counters.$field,)* }
        }
    };
}

counters! {
    connections_opened,
    connections_closed,
    channels_opened,
    channels_closed,
    queues_declared,
    queues_created,
    queues_deleted,
    /// Messages read from publishers.
    received,
    /// Those of them on a channel in confirm mode.
    received_confirm,
    /// One for each queue that a message was routed to.
    routed,
    confirmed,
    unroutable_dropped,
    unroutable_returned,
    /// Publishes that wanted no answer and were for a node that could not be reached.
    unreachable_dropped,
    /// Bytes of AMQP, before any encryption.
    bytes_received,
    bytes_sent,
    /// Over the network.
    logins_succeeded,
    logins_failed,
    /// Taken from other shards.
    cross_shard_batches,
    cross_shard_messages,
    /// Time spent working, as opposed to waiting for work.
    busy_micros,
    /// Time in which it had work, but no core to do it on.
    starved_micros,
}

/// Counts that no live queue will report again, kept so that sums over queues never fall.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Departed {
    pub classic: QueueCounters,
    pub quorum: QueueCounters,
    /// Of queues that had no series of their own, up to when they were deleted or got some.
    pub other: QueueCounters,
}

/// What a shard has done for its replicated queues.
#[derive(Debug, Default)]
pub struct ReplicationStats {
    /// Those that it has won.
    pub elections: u64,
    /// From proposing an entry to applying it.
    pub commit_latency: Latency,
    /// Sent to followers that the log could not bring up to date.
    pub caught_up_bytes: u64,
    /// Damaged blocks whose messages were fetched from another node.
    pub mended_blocks: u64,
}

/// Dereferences to its counters.
#[derive(Debug, Default)]
pub struct ShardStats {
    counters: ShardCounters,
    /// From reading a publish to writing its delivery.
    pub delivery_latency: Latency,
    /// From a delivery to its ack.
    pub ack_latency: Latency,
    /// From reading a publish to its confirm.
    pub confirm_latency: Latency,
    pub replication: ReplicationStats,
    recent_confirms: RecentDurations,
    pub(crate) sizes: Buckets<{ SIZE_BOUNDS.len() }>,
    pub(crate) ack_batches: Buckets<{ ACK_BATCH_BOUNDS.len() }>,
    /// Shared by the queues that have no series of their own.
    pub(crate) other: QueueLatencies,
    pub(crate) departed: Departed,
    pub(crate) exchanges: ExchangeStats,
    pub(crate) vhosts: VhostStats,
    meter: Meter<{ ShardRates::COUNT }>,
    series_quota: SeriesQuota,
}

impl ShardStats {
    pub fn new(series_quota: SeriesQuota) -> Self {
        Self { series_quota, ..Self::default() }
    }

    #[inline]
    pub fn record_size(&mut self, body_bytes: usize) {
        self.sizes.record(&SIZE_BOUNDS, body_bytes as u64, 1);
    }

    pub fn count_login(&mut self, succeeded: bool) {
        self.logins_succeeded += u64::from(succeeded);
        self.logins_failed += u64::from(!succeeded);
    }

    /// The acks that one socket read held.
    #[inline]
    pub fn record_ack_batch(&mut self, acks: u64) {
        self.ack_batches.record(&ACK_BATCH_BOUNDS, acks, 1);
    }

    /// `count` messages were delivered after being ready for `wait`.
    #[inline]
    pub fn record_wait(&mut self, queue: &mut QueueStats, wait: Duration, count: u64, now: Time) {
        match &mut queue.series {
            Series::Own(series) => series.record_wait(wait, count, now),
            _ => self.other.wait.record(&LATENCY_BOUNDS, nanos(wait), count),
        }
    }

    /// `count` messages that were delivered at `since` have been acked.
    #[inline]
    pub fn record_ack(&mut self, queue: &mut QueueStats, since: Time, count: u64, now: Time) {
        let held = now.since(since);
        self.ack_latency.record(held, count);
        queue.outcomes_mut().note_success(count, Some(held), now);
        match &mut queue.series {
            Series::Own(series) => series.record_ack(held, count, now),
            _ => self.other.ack.record(&LATENCY_BOUNDS, nanos(held), count),
        }
    }

    /// `count` publishes that were read at `since` have been confirmed.
    #[inline]
    pub fn record_confirm(&mut self, since: Time, count: u64, now: Time) {
        self.confirm_latency.record(now.since(since), count);
        self.recent_confirms.record(now.since(since), count, now);
    }

    pub fn recent_confirms(&self, now: Time) -> Option<Quantiles> {
        self.recent_confirms.quantiles(now)
    }

    /// Stats for a new queue, with series of its own if the quota has room.
    pub fn new_queue_stats(&mut self) -> QueueStats {
        let mut queue = QueueStats::default();
        self.grant_series(&mut queue);
        queue
    }

    /// Gives `queue` series of its own, if it has none and the quota has room. Returns whether it did.
    pub fn grant_series(&mut self, queue: &mut QueueStats) -> bool {
        let taken = !matches!(queue.series, Series::Own(_)) && self.series_quota.take();
        if taken {
            self.departed.other.add(&queue.shared_counters());
            queue.series = Series::Own(Box::default());
        }
        taken
    }

    /// Takes back the series of a queue. The shared ones get only what it counts from now on, so they do not jump.
    pub fn revoke_series(&mut self, queue: &mut QueueStats) {
        if let Series::Own(_) = queue.series {
            let is_unused = **queue == QueueCounters::default();
            queue.series = if is_unused { Series::Shared } else { Series::SharedSince(Box::new(**queue)) };
            self.series_quota.give_back();
        }
    }

    /// Takes over the counts of a deleted queue, and returns its share of the series quota.
    pub fn retire(&mut self, queue: QueueStats, quorum: bool) {
        if quorum { &mut self.departed.quorum } else { &mut self.departed.classic }.add(&queue);
        self.departed.other.add(&queue.shared_counters());
        if let Series::Own(_) = queue.series {
            self.series_quota.give_back();
        }
    }

    /// Feeds the rates. Call it at the end of each turn.
    #[inline]
    pub fn observe(&mut self, now: Time) {
        self.exchanges.end_run(now);
        self.meter.observe(ShardRates::sources(&self.counters), now);
    }

    pub fn rates(&self, now: Time) -> ShardRates {
        self.meter.rates(now).into()
    }
}

impl Deref for ShardStats {
    type Target = ShardCounters;

    #[inline]
    fn deref(&self) -> &ShardCounters {
        &self.counters
    }
}

impl DerefMut for ShardStats {
    #[inline]
    fn deref_mut(&mut self) -> &mut ShardCounters {
        &mut self.counters
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stats::Claim;

    #[test]
    fn the_quota_passes_between_shards_and_leaves_the_counts_behind() {
        let series_quota = SeriesQuota::new(1);
        let (mut left, mut right) = (ShardStats::new(series_quota.clone()), ShardStats::new(series_quota));
        let (first, mut second) = (left.new_queue_stats(), right.new_queue_stats());
        assert!(second.series_report(Claim::Used, Time(0)).is_none());

        second.acked = 3;
        right.record_ack(&mut second, Time(0), 3, Time(1000));
        left.retire(first, false);
        right.grant_series(&mut second);
        assert_eq!(second.series_report(Claim::Used, Time(0)).unwrap().latencies.ack.total, 0);
        assert_eq!((right.other.ack.total, right.departed.other.acked), (3, 3));

        second.acked = 10;
        right.revoke_series(&mut second);
        second.acked = 11;
        right.retire(second, false);
        assert_eq!((right.departed.other.acked, right.departed.classic.acked), (4, 11));
    }
}
