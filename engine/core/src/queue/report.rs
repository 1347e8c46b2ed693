//! What a queue says about itself. Nothing here moves a message.

use std::time::Duration;

use super::position::MessageRef;
use super::{Queue, QueueContext};
use crate::report::{
    ConsumerReport, MessagePreview, Peek, PeekedMessage, QueueDetail, QueueReport, QueueTotals, ShardReport,
    UnackedMessage,
};
use crate::stats::{Claim, ShardStats};
use crate::topology::QueueKind;
use crate::types::{MessageFlags, Time};

impl Queue {
    /// What a report costs, in the units that pages are measured in.
    pub fn weight(&self) -> usize {
        1 + self.consumers.holders()
    }

    /// Totals and metric labels name the type, as RabbitMQ's do.
    pub(super) fn is_reported_as_quorum(&self) -> bool {
        self.def.kind == QueueKind::Quorum
    }

    /// Adds the queue to its shard's report, and gives it series of its own if the quota has room again.
    pub fn report_into(&mut self, shard: &mut ShardReport, cx: &mut QueueContext) {
        let shared_counters = self.stats.shared_counters();
        cx.shard.stats.grant_series(&mut self.stats);
        let queue = self.report(cx);
        let totals = (&queue).into();
        let of_its_type = if queue.quorum { &mut shard.quorum } else { &mut shard.classic };
        of_its_type.add(&totals);
        let claim = if self.def.settings.pin_metrics { Claim::Pinned } else { queue.claim() };
        match self.stats.series_report(claim, cx.shard.now.time) {
            Some(series) => {
                // These are zero unless it got its series just now, after the departed counts were read.
                shard.other.counters.add(&shared_counters);
                shard.itemized.push(QueueReport { series: Some(Box::new(series)), ..queue });
            }
            None => {
                shard.other.add(&QueueTotals { counters: shared_counters, ..totals });
                shard.other_in_trouble += u64::from(queue.is_in_trouble());
                shard.over_quota.extend((claim > Claim::Unused).then_some((claim, queue.id)));
            }
        }
    }

    /// Takes or gives up metric series of its own, if it can.
    pub fn set_own_series(&mut self, own: bool, stats: &mut ShardStats) {
        if own {
            stats.grant_series(&mut self.stats);
        } else {
            stats.revoke_series(&mut self.stats);
        }
    }

    pub fn report(&mut self, cx: &mut QueueContext) -> QueueReport {
        let now = self.now(&cx.shard);
        let oldest_ready =
            self.backlog.oldest_publish_time(&mut cx.store).map(|published| now.wall.since(published));
        let oldest_unacked = self.consumers.oldest_unacked();
        let consumers = self.consumers.subscribed();
        self.read_head(&mut cx.store);
        let diagnosis = self.diagnose(oldest_ready, oldest_unacked, cx);
        QueueReport {
            id: self.def.address.id,
            shard: self.def.address.shard,
            vhost: self.def.vhost.clone(),
            name: self.def.name.clone(),
            quorum: self.is_reported_as_quorum(),
            ready: self.backlog.ready() + self.returns.len(),
            unacked: self.consumers.unacked(),
            waiting: self.backlog.waiting() + self.forwarder.len(),
            lost: cx.store.lost_by(self.def.address.id),
            ready_bytes: self.backlog.bytes(),
            unacked_bytes: self.consumers.unacked_bytes(),
            consumers,
            prefetch: self.consumers.total_prefetch(),
            oldest_ready,
            oldest_unacked: oldest_unacked.map(|since| now.time.since(since)),
            diagnosis,
            allowed_age: self.allowed_age(diagnosis),
            longest_ack: self.stats.longest_ack(),
            consumer_capacity: if consumers > 0 { self.stats.consumer_capacity(now.time) } else { 0.0 },
            idle_since: self.stats.idle_since(now),
            head_timestamp: self.head_timestamp(&cx.store),
            counters: *self.stats,
            rates: self.stats.rates(now.time),
            series: None,
        }
    }

    /// Its subscribed consumers.
    pub fn consumer_reports(&self, now: Time) -> impl Iterator<Item = ConsumerReport> {
        self.consumers.subscribed_keys().map(move |key| self.consumers.report(key, &self.def, now))
    }

    /// Its subscribed consumers, and the cancelled ones and getters that still hold messages.
    pub fn holder_reports(&self, now: Time) -> impl Iterator<Item = ConsumerReport> {
        self.consumers.shown_keys().map(move |key| self.consumers.report(key, &self.def, now))
    }

    pub fn detail(&mut self, cx: &mut QueueContext) -> QueueDetail {
        let now = cx.shard.now.time;
        let mut shown: Vec<_> = self.consumers.shown_keys().collect();
        shown.sort_by_key(|&key| self.consumers[key].oldest_unacked().unwrap_or(Time(u64::MAX)));
        shown.truncate(QueueDetail::MAX_WINDOWS);

        let mut oldest = Vec::new();
        for (index, &key) in shown.iter().enumerate().take(QueueDetail::MAX_OLDEST) {
            let unacked = self.consumers[key].unacked().take(QueueDetail::MAX_OLDEST);
            oldest.extend(unacked.map(|held| (index, held)));
        }
        oldest.sort_by_key(|(_, held)| held.since);
        let oldest_unacked = oldest.into_iter().take(QueueDetail::MAX_OLDEST).map(|(holder, held)| {
            let stored = self.backlog.locate(held.message);
            let message = cx.store.read(stored.lane, stored.seq).filter(|record| !record.is_lost());
            let preview =
                message.map(|message| MessagePreview::new(&message.message(), QueueDetail::BODY_BYTES));
            UnackedMessage { holder, held: held.report(now), preview }
        });
        let oldest_unacked = oldest_unacked.collect();
        let deadline = self.def.settings.ack_deadline.unwrap_or(Duration::ZERO);
        let windows =
            shown.into_iter().map(|key| self.consumers.window(key, &self.def, deadline, now)).collect();
        QueueDetail { queue: self.report(cx), windows, oldest_unacked }
    }

    /// Takes from a copy of the front of the backlog, so that the order is the one that consumers would see.
    pub fn peek(&self, count: usize, body_bytes: usize, cx: &mut QueueContext) -> Peek {
        let (count, body_bytes) = (count.min(Peek::MAX_MESSAGES), body_bytes.min(Peek::MAX_BODY_BYTES));
        let mut front = self.backlog.front(count);
        let mut messages = Vec::new();
        while messages.len() < count {
            let Ok(head) = front.head(true, &mut cx.store) else { return Peek { messages, loading: true } };
            let Some(head) = head else { break };
            let Some(record) = cx.store.read(head.lane, head.position.seq()) else {
                return Peek { messages, loading: true };
            };
            if record.is_lost() {
                // The queue drops it when its turn comes, and what follows may be a great many more.
                break;
            }
            messages.push(PeekedMessage {
                seq: head.position.reported_seq(),
                priority: head.position.priority(),
                age: self.now(&cx.shard).wall.since(record.published()),
                redelivered: head.redelivered || record.flags().has(MessageFlags::REPEATED),
                preview: MessagePreview::new(&record.message(), body_bytes),
            });
            let message = MessageRef::of(head.position, record);
            front.take(head, message.into(), &cx.store);
        }
        Peek { messages, loading: false }
    }
}
