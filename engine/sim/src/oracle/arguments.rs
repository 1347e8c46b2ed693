//! What each queue argument promises.

use std::collections::BTreeMap;

use leveret_core::topology::Overflow;
use leveret_core::types::Time;

use super::QueueOracle;
use super::bounds::TIMER_SLACK;
use crate::history::{Addressing, Disposition, MessageIndex, SeenDelivery};

impl QueueOracle<'_> {
    pub(super) fn check_arguments(&self) {
        self.deliveries.iter().for_each(|delivery| self.check_timing(delivery));
        for deliveries in self.by_message.values() {
            let in_order = deliveries.windows(2).all(|pair| self.precedes(pair[0], pair[1]));
            for pair in deliveries.windows(2).filter(|pair| in_order && !self.may_be_copy(pair[1])) {
                if !self.crashed(pair[0].channel, pair[1].channel)
                    && !self.had_outage(pair[0].earliest, pair[1].seen)
                {
                    self.check_return(pair[0], pair[1]);
                } else if self.was_replicated(pair[0].seen) && !self.may_be_from_old_leader(pair[1]) {
                    self.check_return_in_outage(pair[0], pair[1]);
                }
            }
        }
        self.check_max_unacked();
        self.check_length();
        self.check_single_active();
    }

    fn check_timing(&self, delivery: &SeenDelivery) {
        let (publish, id) = (self.publish(delivery), &[delivery.message]);
        let ttl = self.queue.ttl_of(publish);
        let error = self.clock_error(publish, delivery.seen);
        let expired = ttl.is_some_and(|ttl| self.arrived(publish) + ttl + error < delivery.earliest);
        self.require(!expired, "an expired message was delivered", id);
        let early = matches!(publish.route, Addressing::Delayed(_, delay) if delivery.seen + error < publish.released + delay);
        self.require(!early, "a delayed message came early", id);
        let over = self.queue.delivery_limit.is_some_and(|limit| delivery.returns > limit);
        self.require(!over, "a message was delivered beyond its limit", id);
        if let Some(timeout) = self.queue.consumer_timeout.filter(|_| self.queue.is_stable()) {
            let due = delivery.seen + timeout + self.plan.lag() + TIMER_SLACK;
            let stopping =
                self.stop_time(delivery.channel).min(self.history.outages.next_start(delivery.earliest));
            self.require(
                self.held_until(delivery).min(stopping) <= due,
                "a consumer outlived its timeout",
                id,
            );
        }
    }

    /// Counting, retry delays and poison isolation, between one delivery of a message and the next.
    fn check_return(&self, before: &SeenDelivery, after: &SeenDelivery) {
        let (queue, id) = (self.queue, &[before.message]);
        let stopping = self.stop_time(before.channel);
        let channel = &self.history.channels[before.channel];
        let lost = before.settlement.is_none()
            && queue.ack_deadline.is_none()
            && channel.ended + self.plan.lag() < stopping;
        let refused = self.settled_as(Disposition::Requeue, before).is_some();
        let charged = refused || lost && !queue.poison_isolation;
        // `alone`: this was the only time that the message came back between the two deliveries.
        let alone = !self.may_have_unseen(before.earliest, after.seen, lost.then_some(before.channel));

        if queue.counts_deliveries() {
            self.require(
                after.returns >= before.returns + u32::from(charged),
                "a return was not counted",
                id,
            );
            self.require(!alone || after.returns <= before.returns + 1, "a return was counted twice", id);
        }
        if let Some(first) = queue.retry.filter(|_| charged) {
            let least = first * (1 << before.returns.min(2)) / 2;
            self.require(self.held_until(before) + least <= after.seen, "a retry came early", id);
        }
        if queue.poison_isolation && lost && alone {
            let innocent = channel.left_holding > 1 && !before.redelivered;
            self.require(!innocent || after.returns == before.returns, "a bystander was charged", id);
            let shared = |other: &&SeenDelivery| {
                other.consumer == after.consumer && (after.seen..self.held_until(after)).contains(&other.seen)
            };
            let joined =
                self.deliveries.iter().skip_while(|it| !std::ptr::eq(**it, after)).skip(1).any(shared);
            let isolated = after.already_held == 0 && !joined;
            self.require(isolated || after.consumer.is_none(), "a suspect was not isolated", id);
        }
    }

    /// A failover forgets no return that was committed, and no wait for a retry.
    fn check_return_in_outage(&self, before: &SeenDelivery, after: &SeenDelivery) {
        let (id, refused) = (&[before.message], self.settled_as(Disposition::Requeue, before).is_some());
        let counted = after.returns >= before.returns + u32::from(refused);
        self.require(counted, "a failover forgot a return", id);
        if let Some(first) = self.queue.retry.filter(|_| refused) {
            let least = first * (1 << before.returns.min(2)) / 2;
            let waited = self.held_until(before) + least <= after.seen + self.plan.clock_error();
            self.require(waited, "a failover cut a retry's wait short", id);
        }
    }

    fn check_max_unacked(&self) {
        // Unacked messages of a deleted queue do not count against its successor.
        let Some(limit) = self.queue.max_unacked.filter(|_| self.queue.is_stable()) else { return };
        let held = self.deliveries.iter().map(|it| (it.seen, self.held_until(it), 1, it.message));
        let together = overlap(held, limit);
        self.require(together.is_empty(), "more messages were unacked than the queue allows", &together);
    }

    fn check_length(&self) {
        // A queue may have to read its oldest message from the disk before it can drop it, and the manual lets it
        // wait for its earlier dead letters.
        let letters = if self.queue.dead_letters.is_some() { self.history.messages.len() as u32 } else { 0 };
        let to_drop =
            (self.plan.lag() + self.plan.disk_delay) * 200 + self.plan.time_for_each_letter() * letters;
        let grace = to_drop * u32::from(self.queue.overflow == Overflow::DropHead);
        for (limit, in_bytes) in [(self.queue.max_length, false), (self.queue.max_bytes, true)] {
            let Some(limit) = limit else { continue };
            let ready = self.deliveries.iter().filter(|it| !it.redelivered).map(|delivery| {
                let publish = self.publish(delivery);
                let weight = if in_bytes { publish.size as u64 } else { 1 };
                let counted = self.history.outages.surely_done(self.arrived(publish), grace);
                (counted, delivery.earliest, weight, delivery.message)
            });
            let together = overlap(ready, limit);
            self.require(together.is_empty(), "a queue outgrew its limit", &together);
        }
    }

    /// A consumer that is served before and after another was active all the while, unless outranked.
    fn check_single_active(&self) {
        if !self.queue.single_active {
            return;
        }
        let consumed = || self.deliveries.iter().filter_map(|&delivery| Some((delivery.consumer?, delivery)));
        let mut terms = BTreeMap::new();
        for (consumer, delivery) in consumed() {
            terms.entry(consumer).or_insert((delivery, delivery)).1 = delivery;
        }
        let priority = |consumer: usize| self.history.consumers[consumer].priority;
        for (consumer, delivery) in consumed() {
            let intrudes = terms.iter().any(|(&active, (first, last))| {
                active != consumer
                    && first.seen < delivery.earliest
                    && delivery.seen < last.earliest
                    && !(self.queue.quorum && priority(consumer) > priority(active))
            });
            self.require(!intrudes, "two consumers were active at once", &[delivery.message]);
        }
    }
}

/// Takes spans of time, each with a weight. Returns the messages of those that are open when the weights of the
/// open ones first add up to more than `limit`, or nothing if they never do.
fn overlap(spans: impl Iterator<Item = (Time, Time, u64, MessageIndex)>, limit: u64) -> Vec<MessageIndex> {
    let mut spans: Vec<_> = spans.filter(|(start, end, ..)| start < end).collect();
    spans.sort_unstable();
    let (mut open, mut total) = (BTreeMap::new(), 0);
    for (start, end, weight, id) in spans {
        let ended = open.extract_if(..=(start, MessageIndex::MAX), |_, _| true);
        total -= ended.map(|(_, weight)| weight).sum::<u64>();
        if open.insert((end, id), weight).is_none() {
            total += weight;
        }
        if total > limit {
            return open.into_keys().map(|(_, id)| id).collect();
        }
    }
    Vec::new()
}
