//! What closing a connection means for one queue.

use std::collections::BTreeMap;
use std::sync::Arc;

use leveret_core::report::{ConsumerReport, ConsumerState, QueueReport};
use leveret_core::stats::QueueCounters;
use leveret_core::topology::{Name, Overflow, QueueDef};
use leveret_core::types::{DeathReason, RequeueCause};
use serde::Serialize;

/// Why messages leave a queue without an ack.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
enum LossCause {
    /// The queue is deleted with its connection.
    Exclusive,
    /// The queue is deleted with its last consumer.
    AutoDelete,
    /// The queue is deleted if it stays without a consumer.
    Expires,
    /// Someone else deleted the queue meanwhile.
    Deleted,
    DeliveryLimit,
    Ttl,
    LengthLimit,
}

#[derive(Serialize)]
pub struct QueueForecast {
    name: Name,
    pub unacked: u64,
    /// How many messages each rule could remove, as things stand.
    risks: BTreeMap<LossCause, u64>,
    dead_letter_exchange: Option<Name>,
}

impl QueueForecast {
    pub fn most_at_risk(&self) -> Option<u64> {
        self.risks.values().copied().max()
    }
}

#[derive(PartialEq, Serialize)]
pub struct QueueOutcome {
    name: Name,
    /// The unacked messages that the queue took back and kept.
    pub requeued: u64,
    /// How many messages each rule removed. Each was either dead-lettered or discarded.
    removed: BTreeMap<LossCause, u64>,
    pub dead_lettered: u64,
    pub discarded: u64,
}

/// A queue that a connection uses, as it stood just before the connection closed.
pub struct AffectedQueue {
    queue: Arc<QueueDef>,
    before: QueueReport,
    unacked: u64,
    consumers: u32,
}

impl AffectedQueue {
    /// `holders` are the connection's own.
    pub fn new(queue: Arc<QueueDef>, before: QueueReport, holders: &[ConsumerReport]) -> Self {
        let subscribed = [ConsumerState::Active, ConsumerState::Waiting];
        let consumers = holders.iter().filter(|holder| subscribed.contains(&holder.state)).count() as u32;
        // A delivery that missed its ack deadline still counts as held, though the queue has it back already.
        let unacked = holders.iter().map(|holder| holder.held).sum::<u64>().min(before.unacked);
        Self { queue, before, unacked, consumers }
    }

    pub fn queue(&self) -> &Arc<QueueDef> {
        &self.queue
    }

    pub fn forecast(&self) -> QueueForecast {
        let settings = &self.queue.settings;
        let mut risks = BTreeMap::new();
        let has_other_consumers = self.before.consumers > self.consumers;
        if let Some(cause) = self.cause_of_deletion(has_other_consumers) {
            risks.insert(cause, self.messages());
        } else {
            if settings.expires.is_some() && !has_other_consumers {
                risks.insert(LossCause::Expires, self.messages());
            }
            if self.unacked > 0 {
                risks.extend(settings.delivery_limit.map(|_| (LossCause::DeliveryLimit, self.unacked)));
                risks.extend(settings.message_ttl.map(|_| (LossCause::Ttl, self.unacked)));
                risks.extend(self.overflow().map(|messages| (LossCause::LengthLimit, messages)));
            }
        }
        let dead_letter_exchange = settings.dead_letter.as_ref().map(|target| target.exchange.clone());
        QueueForecast { name: self.queue.name.clone(), unacked: self.unacked, risks, dead_letter_exchange }
    }

    /// Whether the queue has yet to be deleted, now that the connection has closed.
    pub fn awaits_deletion(&self, after: &QueueReport) -> bool {
        self.cause_of_deletion(after.consumers > 0).is_some()
    }

    /// `after` is `None` if the queue has gone.
    pub fn outcome(&self, after: Option<&QueueReport>) -> QueueOutcome {
        let name = self.queue.name.clone();
        let Some(after) = after else {
            let (cause, discarded) =
                (self.cause_of_deletion(false).unwrap_or(LossCause::Deleted), self.messages());
            return QueueOutcome {
                name,
                requeued: 0,
                removed: [(cause, discarded)].into(),
                dead_lettered: 0,
                discarded,
            };
        };
        let rise = |counter: &dyn Fn(&QueueCounters) -> u64| {
            counter(&after.counters).saturating_sub(counter(&self.before.counters))
        };
        let returned = rise(&|counters| counters.requeued[RequeueCause::ChannelClosed as usize]);
        let (mut requeued, mut removed) = (returned, BTreeMap::new());
        for (cause, reason) in [
            (LossCause::DeliveryLimit, DeathReason::DeliveryLimit),
            (LossCause::Ttl, DeathReason::Expired),
            (LossCause::LengthLimit, DeathReason::Maxlen),
        ] {
            // A busy queue may be removing messages anyway. The crash cannot have cost more than it returned.
            let count = rise(&|counters| counters.dead_lettered[reason as usize]).min(requeued);
            if count > 0 {
                removed.insert(cause, count);
                requeued -= count;
            }
        }
        let gone = returned - requeued;
        let discarded = match self.queue.settings.dead_letter {
            Some(_) => rise(&|counters| counters.dropped).min(gone),
            None => gone,
        };
        QueueOutcome { name, requeued, removed, dead_lettered: gone - discarded, discarded }
    }

    fn messages(&self) -> u64 {
        self.before.ready + self.before.unacked + self.before.waiting
    }

    fn cause_of_deletion(&self, has_other_consumers: bool) -> Option<LossCause> {
        if self.queue.owner.is_some() {
            Some(LossCause::Exclusive)
        } else if self.queue.auto_delete && self.consumers > 0 && !has_other_consumers {
            Some(LossCause::AutoDelete)
        } else {
            None
        }
    }

    /// How many messages a `drop-head` limit would remove if the unacked ones came back now. `None` if there is
    /// no such limit.
    fn overflow(&self) -> Option<u64> {
        let (settings, before) = (&self.queue.settings, &self.before);
        let by_count =
            settings.max_length.map(|max| (before.ready + before.waiting + self.unacked).saturating_sub(max));
        // Sizes are known for the whole queue only, so any excess puts all of these messages at risk.
        let by_size = settings
            .max_length_bytes
            .map(|max| if before.ready_bytes + before.unacked_bytes > max { self.unacked } else { 0 });
        by_count.max(by_size).filter(|_| settings.overflow == Overflow::DropHead)
    }
}
