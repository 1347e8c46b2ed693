//! A queue that has taken a message keeps it until a client settles it, or a rule of the queue removes it.
//!
//! A run ends by draining every queue. So each message that a queue surely took must have been settled there or
//! in its dead-letter queue, unless the manual names a reason for it to have gone.

use std::time::Duration;

use super::QueueOracle;
use crate::history::{
    Boot, Disposition, MessageIndex, NEVER, Publish, PublishStatus, Restart, RestartCause, SeenDelivery,
};
use crate::plan::Lifetime;

impl QueueOracle<'_> {
    /// Returns how many messages the queue had to account for.
    pub(super) fn check_losses(&self, source: Option<&Self>, target: Option<&Self>) -> u64 {
        let (mut owed, mut wiped_letters) = (0, Vec::new());
        for (id, publish) in self.history.messages.iter().enumerate() {
            let Some(boot) = self.surely_took(id, source) else { continue };
            if self.may_have_dropped(publish, boot) {
                continue;
            }
            owed += 1;
            if self.may_be_finished(id) {
                continue;
            }
            if !self.may_have_died(id, NEVER) {
                self.require(false, self.name_loss(id, boot), &[id]);
            } else if let Some(target) = target
                && !target.may_be_finished(id)
                && !target.may_have_dropped_letter(id, boot, self)
            {
                // A target with no binding has no letters for a purge or a delete to take.
                if target.may_have_wiped(publish) && !target.queue.bound_late {
                    wiped_letters.push(id);
                } else {
                    self.require(false, self.name_loss(id, boot), &[id]);
                }
            }
        }
        if let Some(target) = target {
            target.check_wiped_letters(&wiped_letters);
        }
        owed
    }

    /// The last boot in which the queue is known to have had the message, too firmly for a crash to undo it.
    fn surely_took(&self, id: MessageIndex, source: Option<&Self>) -> Option<Boot> {
        let (history, publish) = (self.history, &self.history.messages[id]);
        let published = self.boot(publish.channel);
        // A delayed exchange keeps only persistent messages over a restart, whichever queue they are for.
        let restarted =
            published < history.boot() || history.outages.stops_since(publish.sent).next().is_some();
        let may_be_lost_in_delay = publish.is_delayed() && !publish.persistent && restarted;
        let confirmed = matches!(publish.status, PublishStatus::Confirmed(_))
            && publish.promised.contains(self.index)
            && !publish.returned
            && !may_be_lost_in_delay;

        let is_saved = |it: &&&SeenDelivery| {
            let saved_at = |at| history.is_saved(at, self.boot(it.channel), self.plan);
            // In a cluster, the node that handed it out may have crashed before it was seen.
            saved_at(it.seen) && (!self.plan.is_cluster() || saved_at(it.earliest))
        };
        // A replicated queue delivers only what a majority has synced.
        let delivered =
            self.deliveries_of(id).iter().filter(|it| self.was_replicated(it.seen) || is_saved(it));
        let rejected = source.and_then(|source| source.surely_sent_letter(id, self));
        [confirmed.then_some(published), delivered.map(|it| self.boot(it.channel)).max(), rejected]
            .into_iter()
            .max()?
    }

    /// The boot in which a reject surely sent the message on to `target`. A clean stop waits for dead letters.
    fn surely_sent_letter(&self, id: MessageIndex, target: &Self) -> Option<Boot> {
        let is_open = target.queue.is_stable() && !target.queue.is_limited() && !target.queue.bound_late;
        if !is_open || !self.queue.is_stable() || self.may_have_wiped(&self.history.messages[id]) {
            return None;
        }
        let rejected =
            self.deliveries_of(id).iter().rfind(|it| self.settled_as(Disposition::Reject, it).is_some());
        let boot = self.boot(rejected.filter(|it| !self.had_outage(it.earliest, NEVER))?.channel);
        self.history.restarts.get(boot).is_none_or(Restart::finished_forwarding).then_some(boot)
    }

    /// Whether a client may have settled the message for good.
    fn may_be_finished(&self, id: MessageIndex) -> bool {
        self.deliveries_of(id).iter().any(|delivery| {
            self.may_be_settled_as(Disposition::Ack, delivery, NEVER)
                || self.queue.dead_letters.is_none()
                    && self.may_be_settled_as(Disposition::Reject, delivery, NEVER)
        })
    }

    /// Whether the manual lets a message that the queue had in `boot` go without a trace.
    fn may_have_dropped(&self, publish: &Publish, boot: Boot) -> bool {
        let restarts = &self.history.restarts[boot..];
        matches!(self.queue.lifetime, Lifetime::AutoDelete | Lifetime::Exclusive | Lifetime::Expires(_))
            || !restarts.is_empty() && !self.queue.keeps(publish)
            || restarts.iter().any(|restart| restart.cause == RestartCause::Repair)
            || self.history.last_damage.is_some_and(|at| publish.sent <= at) && !self.queue.is_replicated
            || self.may_have_gone_with_home(publish)
            || self.may_have_wiped(publish)
            || self.may_have_auto_acked_unseen(publish)
    }

    /// The same for a dead letter of `source`, wipes aside. A restart counts only if the letter may have left its
    /// source by then.
    fn may_have_dropped_letter(&self, id: MessageIndex, boot: Boot, source: &Self) -> bool {
        let publish = &self.history.messages[id];
        let may_have_arrived = |by| {
            source.may_have_died(id, by)
                && (!self.queue.bound_late || self.history.drain_began.is_some_and(|at| at <= by))
        };
        let restarted = self.history.restarts[boot..].iter().any(|it| may_have_arrived(it.ended));
        // A target that went with its node has no binding until a client makes one, and only some letters wait for that.
        let may_be_unbound = self.queue.goes_with_its_node
            && !source.queue.at_least_once
            && self.history.outages.stops.iter().any(|stop| stop.cause == RestartCause::Removal);
        restarted && !self.queue.keeps(publish)
            || may_be_unbound
            || self.history.last_damage.is_some() && self.plan.is_cluster() && !self.queue.is_replicated
            || self.may_have_gone_with_home(publish)
            || self.may_have_auto_acked_unseen(publish)
    }

    /// A queue that is not replicated has no more to rely on than one node's memory and disk.
    fn may_have_gone_with_home(&self, publish: &Publish) -> bool {
        self.stops_of_home(publish).any(|stop| !self.queue.keeps(publish) || stop.cause.loses_data())
            || self.queue.goes_with_its_node && self.had_outage(publish.sent, NEVER)
    }

    fn may_have_wiped(&self, publish: &Publish) -> bool {
        self.history.wipes_since(self.index, publish.sent, self.plan).next().is_some()
    }

    fn may_have_auto_acked_unseen(&self, publish: &Publish) -> bool {
        let mut channels = self.history.channels.iter();
        let released = |ended| self.history.outages.surely_done(ended, Duration::ZERO);
        channels.any(|it| it.auto_acked_from.contains(self.index) && publish.sent <= released(it.ended))
    }

    /// A queue with no consumers never holds more than its length limit, so each purge or delete takes at most
    /// that many. The other letters were still waiting in their source.
    fn check_wiped_letters(&self, missing: &[MessageIndex]) {
        let Some(limit) = self.queue.max_length.filter(|_| self.queue.unread) else { return };
        let wipes = self.history.wipes.iter().filter(|wipe| wipe.queue == self.index).count();
        let within_limit = missing.len() <= wipes * limit as usize;
        self.require(within_limit, "dead letters that waited for a full queue went with it", missing);
    }

    /// Says which promise the loss of this message most likely broke.
    fn name_loss(&self, id: MessageIndex, boot: Boot) -> &'static str {
        let publish = &self.history.messages[id];
        if self.deliveries_of(id).iter().any(|it| it.in_refused_commit) {
            "a refused commit settled a message"
        } else if self.queue.quorum && !publish.persistent && boot < self.history.boot() {
            "a quorum queue lost a message that was not marked persistent"
        } else if publish.is_delayed() && self.queue.refuses() {
            "a delayed message did not wait for room"
        } else if self.queue.source.is_some() || self.may_have_died(id, NEVER) {
            "a dead letter was lost"
        } else {
            "a message was lost"
        }
    }
}
