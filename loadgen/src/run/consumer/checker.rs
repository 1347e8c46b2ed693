//! Checks each body that a consumer receives, and records them in the ledgers a batch at a time.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::acker::Delivery;
use crate::ledger::stamp::{self, Stamp};
use crate::ledger::{DeliveryRange, MessageId, NotAcked};
use crate::run::context::{Context, Phase};

struct Subscription {
    queue: usize,
    route: usize,
    /// By source: one past the highest sequence number received.
    next: Vec<u64>,
}

/// Belongs to one channel. A subscription's number is its consumer tag.
#[derive(Default)]
pub(super) struct DeliveryChecker {
    subscriptions: Vec<Subscription>,
    arrived: Vec<(usize, DeliveryRange)>,
    not_acked: Vec<(u32, MessageId, NotAcked)>,
    /// What has yet to be added to the counters of the same names in `Shared`.
    received: u64,
    answered: u64,
}

impl DeliveryChecker {
    pub fn subscribe(&mut self, queue: usize, cx: &Context) -> usize {
        let route = cx.shared.layout.queues[queue].route;
        self.subscriptions.push(Subscription { queue, route, next: Vec::new() });
        self.subscriptions.len() - 1
    }

    pub fn subscriptions(&self) -> usize {
        self.subscriptions.len()
    }

    /// Returns nothing for a subscription that was never made.
    #[inline]
    pub fn receive(
        &mut self,
        subscription: usize,
        tag: u64,
        redelivered: bool,
        body: &[u8],
        cx: &mut Context,
    ) -> Option<Delivery> {
        let &Subscription { queue, route, .. } = self.subscriptions.get(subscription)?;
        let shared = cx.shared;
        let delivery = Delivery { tag, queue: queue as u32, id: None, due: None, is_first: false };
        self.received += 1;
        cx.measured.counts.received += 1;
        cx.measured.counts.redelivered += u64::from(redelivered);

        let Some(stamp) = Stamp::decode(body, cx.now) else {
            count_unreadable(queue, redelivered, cx);
            return Some(delivery);
        };
        let is_ours = stamp.run == shared.run && stamp.due >= shared.created;
        let is_intact = if shared.bodies.is_empty() {
            shared.filler.matches(stamp.sequence, &body[stamp::LEN..])
        } else {
            // Another run's bodies may be other ones.
            !is_ours || shared.body(stamp.sequence) == &body[stamp::LEN..]
        };
        cx.measured.counts.damaged += u64::from(!is_intact);
        let source = match shared.layout.streams.get(stamp.stream as usize) {
            Some(stream) if is_ours && stream.route == route => Some(stream.source),
            _ => self.foreign_source(subscription, stamp, cx),
        };
        let Some(source) = source else {
            return Some(Delivery { due: Some(stamp.due), is_first: !redelivered, ..delivery });
        };

        let id = MessageId { sequence: stamp.sequence, source };
        let is_first = if redelivered {
            self.is_fresh_redelivery(subscription, id, cx)
        } else {
            self.note(subscription, id);
            true
        };
        Some(Delivery { id: Some(id), due: Some(stamp.due), is_first, ..delivery })
    }

    /// Counts a message of another run. If that may be another instance, the ledger follows its stream too.
    #[cold]
    fn foreign_source(&self, subscription: usize, stamp: Stamp, cx: &mut Context) -> Option<u32> {
        cx.measured.counts.foreign += 1;
        cx.shared.last_arrival.store(cx.now, Relaxed);
        let ledger = &cx.shared.ledgers[self.subscriptions[subscription].queue];
        cx.shared.scenario.has_instances().then(|| ledger.lock().foreign_source((stamp.run, stamp.stream)))?
    }

    #[inline]
    fn note(&mut self, subscription: usize, id: MessageId) {
        match self.arrived.last_mut() {
            Some((last, DeliveryRange { first, count, .. }))
                if (*last, first.source, first.sequence.wrapping_add(*count))
                    == (subscription, id.source, id.sequence) =>
            {
                *count += 1;
            }
            _ => self.arrived.push((subscription, DeliveryRange { first: id, count: 1, redelivered: false })),
        }
    }

    /// A redelivery may be the first that any consumer sees of a message, which only the ledger knows.
    fn is_fresh_redelivery(&mut self, subscription: usize, first: MessageId, cx: &mut Context) -> bool {
        self.flush(cx);
        self.arrived.push((subscription, DeliveryRange { first, count: 1, redelivered: true }));
        self.flush(cx) > 0
    }

    /// Notes that the consumer is done with a delivery, whether or not it acked it.
    #[inline]
    pub fn answered(&mut self) {
        self.answered += 1;
    }

    pub fn not_acked(&mut self, delivery: &Delivery, why: NotAcked) {
        self.not_acked.extend(delivery.id.map(|id| (delivery.queue, id, why)));
    }

    /// Records what has gathered in the ledgers, and returns how many messages were fresh.
    pub fn flush(&mut self, cx: &mut Context) -> u64 {
        let (shared, counts) = (cx.shared, &mut cx.measured.counts);
        // `Shared::has_work_left` relies on this order: received, then the ledgers, then answered.
        if self.received > 0 {
            shared.received.fetch_add(std::mem::take(&mut self.received), SeqCst);
        }
        let mut fresh = 0;
        for batch in self.arrived.chunk_by(|(a, _), (b, _)| a == b) {
            let Subscription { queue, next, .. } = &mut self.subscriptions[batch[0].0];
            let mut ledger = shared.ledgers[*queue].lock();
            next.resize(ledger.sources(), 0);
            let fresh_before = fresh;
            for &(_, range) in batch {
                let found = ledger.record(range, &mut next[range.first.source as usize]);
                fresh += found.fresh;
                cx.measured.given_up -= found.retried as i64;
                counts.out_of_order += found.out_of_order;
                counts.duplicated += found.duplicated;
                counts.duplicated_unflagged += if range.redelivered { 0 } else { found.duplicated };
            }
            shared.delivered[*queue].fetch_add(fresh - fresh_before, Relaxed);
        }
        // Under load, a message that only loops is no progress.
        if fresh > 0 || (cx.phase >= Phase::Drain && !self.arrived.is_empty()) {
            let previous = shared.last_own_arrival.swap(cx.now, Relaxed);
            let gap = cx.now.checked_sub(previous).filter(|_| previous > 0 && fresh > 0);
            cx.measured.longest_delivery_gap = cx.measured.longest_delivery_gap.max(gap);
            shared.last_arrival.store(cx.now, Relaxed);
            cx.made_room = true;
        }
        self.arrived.clear();
        for (queue, id, why) in self.not_acked.drain(..) {
            shared.ledgers[queue as usize].lock().record_not_acked(id, why);
        }
        if self.answered > 0 {
            shared.answered.fetch_add(std::mem::take(&mut self.answered), SeqCst);
        }
        fresh
    }
}

#[cold]
fn count_unreadable(queue: usize, redelivered: bool, cx: &mut Context) {
    let mut ledger = cx.shared.ledgers[queue].lock();
    cx.shared.last_arrival.store(cx.now, Relaxed);
    if ledger.earlier_messages > 0 || (redelivered && cx.shared.topology.found[queue].is_some()) {
        ledger.earlier_messages = ledger.earlier_messages.saturating_sub(1);
        cx.measured.counts.foreign += 1;
    } else {
        ledger.unreadable += 1;
        cx.measured.counts.damaged += 1;
        cx.shared.delivered[queue].fetch_add(1, Relaxed);
        cx.made_room = true;
    }
}
