//! Questions that a shard answers between turns.
//!
//! Those about all its queues or connections go a page at a time, so that no answer holds up messages:
//! each takes the index to start from, 0 at first, and returns the next one until there is none.

use std::time::Duration;

use super::Shard;
use crate::connection::Connection;
use crate::context::Context;
use crate::hosted::Hosted;
use crate::queue::{Queue, QueueContext};
use crate::report::{
    Browse, BrowseStep, ChannelReport, ConnectionReport, ConsumerReport, MessageHandle, Peek, QueueDetail,
    QueueReport, QueueTotals, ReplicaReport, ReplicationTotals, ShardReport,
};
use crate::stats::{ExchangeCounts, Figure, VhostFigures};
use crate::types::{ConnectionId, ExchangeId, Now, QueueId};

/// How many queues, consumers, connections or channels make a page.
const PAGE: usize = 1024;

impl Shard {
    /// Notes how long the shard's thread has worked in all, and how long it has waited for a core. Call it several
    /// times a second while it has work.
    pub fn set_busy_time(&mut self, worked: Duration, starved: Duration, now: Now) {
        self.cx.shard.stats.busy_micros = worked.as_micros() as u64;
        self.cx.shard.stats.starved_micros = starved.as_micros() as u64;
        self.cx.shard.stats.observe(now.time);
    }

    /// The start of a report, to which [`Shard::sum_queues`] and [`Shard::sum_connections`] add.
    pub fn begin_report(&self, now: Now) -> ShardReport {
        let stats = &self.cx.shard.stats;
        // These are read first: a queue that goes meanwhile is then missed this once, not counted twice.
        let departed = |counters| QueueTotals { counters, ..QueueTotals::default() };
        ShardReport {
            shard: self.id,
            connections: stats.connections_opened - stats.connections_closed,
            channels: stats.channels_opened - stats.channels_closed,
            memory: self.cx.shard.budget.all_held(),
            store: self.cx.store.usage(),
            counters: **stats,
            rates: stats.rates(now.time),
            classic: departed(stats.departed.classic),
            quorum: departed(stats.departed.quorum),
            other: departed(stats.departed.other),
            other_latencies: stats.other.clone(),
            delivery_latency: stats.delivery_latency.buckets(),
            ack_latency: stats.ack_latency.buckets(),
            confirm_latency: stats.confirm_latency.buckets(),
            replication: ReplicationTotals::new(&stats.replication),
            recent_confirms: stats.recent_confirms(now.time),
            sizes: stats.sizes.clone(),
            ack_batches: stats.ack_batches.clone(),
            ..ShardReport::default()
        }
    }

    pub fn sum_queues(&mut self, from: usize, report: &mut ShardReport, now: Now) -> Option<usize> {
        self.page_of_hosted(from, now, |hosted, cx| match hosted {
            Hosted::Queue(queue) => queue.report_into(report, cx),
            Hosted::Delay(exchange) => report.delayed += exchange.len(),
        })
    }

    pub fn sum_connections(&mut self, from: usize, report: &mut ShardReport, now: Now) -> Option<usize> {
        self.page_of_connections(from, now, |connection, _| connection.report_into(report))
    }

    pub fn list_queues(&mut self, from: usize, list: &mut Vec<QueueReport>, now: Now) -> Option<usize> {
        self.page_of_queues(from, now, |queue, cx| list.push(queue.report(cx)))
    }

    /// Every node has a report of each replicated queue.
    pub fn list_replicas(&mut self, from: usize, list: &mut Vec<ReplicaReport>, _: Now) -> Option<usize> {
        self.remote.as_mut()?.replicated.list(from, PAGE, list, &self.cx.store)
    }

    pub fn replica_report(&self, id: QueueId) -> Option<ReplicaReport> {
        self.remote.as_ref()?.replicated.report(id, &self.cx.store)
    }

    pub fn list_consumers(&mut self, from: usize, list: &mut Vec<ConsumerReport>, now: Now) -> Option<usize> {
        self.page_of_queues(from, now, |queue, _| list.extend(queue.consumer_reports(now.time)))
    }

    pub fn list_holders(&mut self, from: usize, list: &mut Vec<ConsumerReport>, now: Now) -> Option<usize> {
        self.page_of_queues(from, now, |queue, _| list.extend(queue.holder_reports(now.time)))
    }

    pub fn list_connections(
        &mut self,
        from: usize,
        list: &mut Vec<ConnectionReport>,
        now: Now,
    ) -> Option<usize> {
        self.page_of_connections(from, now, |connection, shard| list.extend(connection.report(shard)))
    }

    pub fn list_channels(&mut self, from: usize, list: &mut Vec<ChannelReport>, now: Now) -> Option<usize> {
        self.page_of_connections(from, now, |connection, shard| {
            list.extend(connection.channel_reports(shard))
        })
    }

    /// Has these queues take or give up metric series of their own, where they can.
    pub fn set_own_series(&mut self, queues: &[QueueId], own: bool) {
        for &id in queues {
            self.with_queue(id, |queue, cx| queue.set_own_series(own, &mut cx.shard.stats));
        }
    }

    pub fn queue_report(&mut self, id: QueueId, now: Now) -> Option<QueueReport> {
        self.cx.shard.now = now;
        self.with_queue(id, Queue::report)
    }

    pub fn queue_detail(&mut self, id: QueueId, now: Now) -> Option<QueueDetail> {
        self.cx.shard.now = now;
        self.with_queue(id, Queue::detail)
    }

    pub fn peek(&mut self, id: QueueId, count: usize, body_bytes: usize, now: Now) -> Option<Peek> {
        self.cx.shard.now = now;
        self.with_queue(id, |queue, cx| queue.peek(count, body_bytes, cx))
    }

    pub fn browse(
        &mut self,
        id: QueueId,
        browse: &mut Browse,
        body_bytes: usize,
        now: Now,
    ) -> Option<BrowseStep> {
        self.cx.shard.now = now;
        self.with_queue(id, |queue, cx| queue.browse(browse, body_bytes, cx))
    }

    /// Removes those of a browse's messages that are still ready. As with an ack, a crash may undo it.
    pub fn remove_ready(&mut self, id: QueueId, messages: &[MessageHandle], now: Now) {
        self.cx.shard.now = now;
        self.with_queue(id, |queue, cx| queue.remove_ready(messages, cx));
    }

    pub fn consumers_of(&self, id: QueueId, now: Now) -> Vec<ConsumerReport> {
        self.hosted
            .get(id)
            .and_then(Hosted::as_queue)
            .into_iter()
            .flat_map(|queue| queue.consumer_reports(now.time))
            .collect()
    }

    /// This shard's part of an exchange's figures. `None` if none of its clients has published to it.
    pub fn exchange_figures(&mut self, id: ExchangeId, now: Now) -> Option<ExchangeCounts<Figure>> {
        let exchanges = &mut self.cx.shard.stats.exchanges;
        exchanges.end_run(now.time);
        exchanges.figures(id, now.time)
    }

    /// This shard's part of a vhost's figures. `None` if none of its clients has used it.
    pub fn vhost_figures(&self, vhost: &str, now: Now) -> Option<VhostFigures> {
        self.cx.shard.stats.vhosts.figures(vhost, now.time)
    }

    pub fn connection_report(&mut self, id: ConnectionId, now: Now) -> Option<ConnectionReport> {
        self.cx.shard.now = now;
        self.connections.get(id)?.report(&self.cx.shard)
    }

    pub fn channels_of(&mut self, id: ConnectionId, now: Now) -> Vec<ChannelReport> {
        self.cx.shard.now = now;
        self.connections
            .get(id)
            .map(|connection| connection.channel_reports(&self.cx.shard))
            .unwrap_or_default()
    }

    fn page_of_queues(
        &mut self,
        from: usize,
        now: Now,
        mut visit: impl FnMut(&mut Queue, &mut QueueContext),
    ) -> Option<usize> {
        self.page_of_hosted(from, now, |hosted, cx| {
            if let Some(queue) = hosted.as_queue_mut() {
                visit(queue, cx);
            }
        })
    }

    fn page_of_hosted(
        &mut self,
        from: usize,
        now: Now,
        mut visit: impl FnMut(&mut Hosted, &mut QueueContext),
    ) -> Option<usize> {
        self.cx.shard.now = now;
        self.hosted.page(from, PAGE, |hosted| {
            visit(hosted, &mut self.cx);
            hosted.as_queue().map_or(1, Queue::weight)
        })
    }

    fn page_of_connections(
        &mut self,
        from: usize,
        now: Now,
        mut visit: impl FnMut(&Connection, &Context),
    ) -> Option<usize> {
        self.cx.shard.now = now;
        self.connections.page(from, PAGE, |connection| {
            visit(connection, &self.cx.shard);
            connection.weight()
        })
    }
}
