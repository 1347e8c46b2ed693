//! No message is in a queue without a cause.

use super::QueueOracle;
use crate::history::{Disposition, PublishStatus, SeenDelivery};

impl QueueOracle<'_> {
    pub(super) fn check_origins(&self, source: Option<&Self>) {
        for &delivery in &self.deliveries {
            let (publish, id) = (self.publish(delivery), &[delivery.message]);
            let routed = publish.targets.contains(source.unwrap_or(self).index) && !publish.returned;
            self.require(routed, "a message reached a queue that it was not routed to", id);
            let committed = publish.status != PublishStatus::Uncommitted && publish.released <= delivery.seen;
            self.require(committed, "a message was delivered and not committed", id);

            let may_be_kept = self.queue.keeps(publish)
                || source.is_some_and(|source| source.queue.keeps(publish))
                || publish.is_delayed() && publish.persistent;
            let restarted = !self.restarts(publish.channel, delivery.channel).is_empty()
                || self.home_stopped_before(delivery);
            self.require(may_be_kept || !restarted, "a transient message outlived a restart", id);

            self.require(delivery.death.is_some() == source.is_some(), "a message has the wrong x-death", id);
            match source {
                Some(source) => source.check_letter(delivery),
                None => self.check_admission(delivery),
            }
        }
    }

    /// Whether the queue's one node stopped after it had the message, and before it handed it out.
    fn home_stopped_before(&self, delivery: &SeenDelivery) -> bool {
        let publish = self.publish(delivery);
        let homes = self.history.homes.iter().filter(|(queue, _)| *queue == self.index);
        homes.count() == 1
            && self
                .stops_of_home(publish)
                .any(|it| self.arrived(publish) < it.at && it.ended < delivery.seen.min(delivery.earliest))
    }

    /// Checks a delivery from this queue's dead-letter queue.
    fn check_letter(&self, letter: &SeenDelivery) {
        let (id, publish) = (letter.message, self.publish(letter));
        let has_cause = letter.death.is_none_or(|death| self.may_have_died_of(death, id, letter.seen));
        self.require(has_cause, "a message was dead-lettered without cause", &[id]);

        for delivery in self.deliveries_of(id).iter().filter(|it| !self.may_be_copy(it)) {
            let acked = self.settled_as(Disposition::Ack, delivery).is_some();
            let may_be_forgotten = self.crashed(publish.channel, letter.channel)
                || self.crashed(publish.channel, delivery.channel)
                || self.had_outage(publish.sent, letter.seen.max(delivery.seen));
            self.require(!acked || may_be_forgotten, "an acked message was dead-lettered", &[id]);

            // Once the target has the letter, not even a crash may undo the death.
            let came_back =
                letter.seen < delivery.earliest || self.boot(letter.channel) < self.boot(delivery.channel);
            self.require(!came_back, "a dead letter was ready again in its source", &[id]);
        }
    }

    fn check_admission(&self, delivery: &SeenDelivery) {
        let (publish, id) = (self.publish(delivery), &[delivery.message]);
        let refused = publish.status == PublishStatus::Nacked && publish.targets.iter().count() == 1;
        self.require(!refused, "a nacked message was kept", id);
        let wiped = self.history.wipes.iter().any(|wipe| {
            // A purge spares unacked messages, and a crash can undo it.
            let may_be_undone = || {
                self.crashed(wipe.channel, delivery.channel)
                    || !self.was_replicated(wipe.sent) && self.had_outage(wipe.sent, delivery.seen)
            };
            // A node may lack a queue that another already uses, for as long as its declare is unanswered.
            let is_known = !self.plan.is_cluster()
                || self.history.outages.surely_done(self.arrived(publish), self.plan.time_to_commit())
                    < wipe.sent;
            wipe.queue == self.index
                && (is_known || !wipe.deletes)
                && self.arrived(publish) < wipe.sent
                && wipe.done.is_some_and(|done| done < delivery.earliest)
                && (wipe.deletes || !delivery.redelivered && !may_be_undone())
        });
        self.require(!wiped, "a message outlived a purge or a delete", id);
    }
}
