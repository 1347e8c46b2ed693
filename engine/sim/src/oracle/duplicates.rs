//! One consumer holds a message at a time, and a message comes again only with a cause and with its flag.

use std::time::Duration;

use super::QueueOracle;
use crate::history::{Boot, ChannelSpan, Disposition, NodeStop, RestartCause, SeenDelivery};
use crate::plan::Feature;

/// How many later deliveries of a message each one is compared with.
const REACH: usize = 8;
/// The manual says that this long after a queue's last delivery, its record of what it has delivered is exact.
const FLAGS_EXACT_AFTER: Duration = Duration::from_millis(500);

impl QueueOracle<'_> {
    pub(super) fn check_duplicates(&self) {
        for deliveries in self.by_message.values() {
            for (place, first) in deliveries.iter().enumerate() {
                for second in deliveries[place + 1..].iter().take(REACH) {
                    self.check_repeat_is_flagged(first, second);
                    if !self.may_be_copy(second) {
                        self.check_same_copy(first, second);
                    }
                }
            }
            if deliveries.iter().all(|delivery| delivery.redelivered) {
                self.check_first_flag(deliveries[0]);
            }
        }
    }

    fn check_repeat_is_flagged(&self, first: &SeenDelivery, second: &SeenDelivery) {
        let publish = self.publish(first);
        // If a delayed message was forwarded twice, each copy makes a dead letter of its own, in either order.
        if self.queue.source.is_some() && publish.is_delayed() && self.may_be_copy(second) {
            return;
        }
        // A source that has gone back to an earlier state may let the message die once more.
        let is_damage = |stop: &NodeStop| stop.cause == RestartCause::Damage;
        if self.queue.source.is_some_and(|source| !self.plan.queues[source].is_replicated)
            && self.history.outages.stops_since(publish.sent).any(is_damage)
        {
            return;
        }
        // The manual says that an old leader's copy of a letter, which has no flag, can arrive after its successor's.
        let has_two_senders =
            self.queue.source.map_or(publish.is_delayed() && self.plan.is_cluster(), |source| {
                self.plan.queues[source].is_replicated
            }) && self.had_outage(publish.sent, second.seen);
        let flagged =
            second.redelivered || first.redelivered && (has_two_senders || !self.precedes(first, second));
        let rule = match self.is_forwarded(publish) {
            true => "a repeated dead letter or delayed message was not flagged",
            false => "a duplicate was not flagged",
        };
        self.require(flagged, rule, &[first.message]);
    }

    /// Checks two deliveries of a message that the queue was given only once.
    fn check_same_copy(&self, first: &SeenDelivery, second: &SeenDelivery) {
        let id = &[first.message];
        let ordered = self.precedes(first, second) && !self.may_be_from_old_leader(second);
        let overlapped =
            second.seen < self.held_until(first) && (ordered || second.seen < self.held_until(second));
        self.require(!overlapped, "a message was held twice", id);

        let is_final = |delivery: &SeenDelivery, outcome| {
            let settled = self.settled_as(outcome, delivery);
            settled.is_some_and(|at| self.remembers(at, delivery.channel, second.channel))
        };
        let [acked, rejected] = [Disposition::Ack, Disposition::Reject].map(|it| is_final(first, it));
        self.require(!(ordered && acked), "an acked message came back", id);
        self.require(!(ordered && rejected), "a rejected message came back", id);
        // This needs no order, which an outage often hides.
        self.require(!(acked && is_final(second, Disposition::Ack)), "two acks of one message counted", id);
    }

    /// The first delivery that any client saw is flagged, so there must be room for an earlier one.
    fn check_first_flag(&self, first: &SeenDelivery) {
        let (publish, id) = (self.publish(first), &[first.message]);
        if self.may_be_copy(first)
            || self.may_be_last_letter(first)
            || self.may_have_unseen(publish.released, first.seen, None)
        {
            return;
        }

        let mut boots = self.boot(publish.channel)..self.boot(first.channel);
        let rule = match self.crashed(publish.channel, first.channel) {
            true => "a crash flagged a backlog that nobody was consuming",
            false => "a first delivery was flagged as redelivered",
        };
        self.require(boots.any(|boot| self.may_flag_too_many(boot)), rule, id);
    }

    /// Whether a replicated source may have been deleted before it could commit the message's death. Its leader then
    /// cannot rule out that a successor has sent the letter too.
    fn may_be_last_letter(&self, delivery: &SeenDelivery) -> bool {
        self.queue.source.filter(|&source| self.plan.queues[source].is_replicated).is_some_and(|source| {
            let mut wipes = self.history.wipes_since(source, self.publish(delivery).sent, self.plan);
            wipes.any(|wipe| wipe.deletes && wipe.sent <= delivery.seen)
        })
    }

    /// Whether the restart that ended `boot` may have flagged messages that were never delivered.
    fn may_flag_too_many(&self, boot: Boot) -> bool {
        let read_lately = |channel: &ChannelSpan| {
            channel.boot == boot
                && channel.took_from.contains(self.index)
                && !self.history.is_saved(channel.ended + FLAGS_EXACT_AFTER, boot, self.plan)
        };
        let keeps_no_record = !self.plan.store.sync || self.plan.has(Feature::FullDisk);
        !self.history.restarts[boot].recorded_deliveries()
            && (keeps_no_record || self.history.channels.iter().any(read_lately))
    }
}
