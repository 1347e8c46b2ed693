//! What a history makes certain about a queue, and what it leaves possible.
//!
//! A method whose name starts with `may` errs towards yes, and every other errs towards no. A rule combines
//! them so that doubt always favours the broker.

use std::time::Duration;

use leveret_core::topology::Overflow;
use leveret_core::types::Time;

use super::QueueOracle;
use crate::history::{
    Boot, ChannelIndex, Death, Disposition, MessageIndex, NEVER, NodeStop, Publish, PublishStatus, Restart,
    RestartCause, SeenDelivery,
};

/// How late a queue may notice that a consumer's time is up, beyond the lag.
pub const TIMER_SLACK: Duration = Duration::from_millis(5);

impl QueueOracle<'_> {
    pub(super) fn boot(&self, channel: ChannelIndex) -> Boot {
        self.history.channels[channel].boot
    }

    /// The restarts after channel `from` was open and before channel `to` was.
    pub(super) fn restarts(&self, from: ChannelIndex, to: ChannelIndex) -> &[Restart] {
        &self.history.restarts[self.boot(from)..self.boot(to)]
    }

    pub(super) fn crashed(&self, from: ChannelIndex, to: ChannelIndex) -> bool {
        self.restarts(from, to).iter().any(|it| it.cause != RestartCause::CleanStop)
    }

    /// Whether a cluster was not whole at some time between these two.
    pub(super) fn had_outage(&self, from: Time, to: Time) -> bool {
        self.history.outages.overlap(from, to)
    }

    pub(super) fn was_replicated(&self, at: Time) -> bool {
        self.queue.is_replicated && self.history.alone_until < at
    }

    /// The start of the first outage that may have parted the delivery's consumer from the queue.
    pub(super) fn cut_off_at(&self, delivery: &SeenDelivery) -> Time {
        let (outages, node) = (&self.history.outages, self.history.channels[delivery.channel].node);
        match self.queue.is_replicated {
            true => outages.next_to_hit(node, delivery.earliest),
            false => outages.next_start(delivery.earliest),
        }
    }

    /// Whether a leader may have handed this out that did not yet know that it had been replaced.
    pub(super) fn may_be_from_old_leader(&self, delivery: &SeenDelivery) -> bool {
        self.queue.is_replicated && self.cut_off_at(delivery) <= delivery.seen
    }

    /// How far the clock that judged the message by then may have been from the one that stamped it.
    pub(super) fn clock_error(&self, publish: &Publish, by: Time) -> Duration {
        if self.had_outage(publish.sent, by) { self.plan.clock_error() } else { Duration::ZERO }
    }

    /// The stops of nodes that may have had the only copy of the message for this queue.
    pub(super) fn stops_of_home(&self, publish: &Publish) -> impl Iterator<Item = &NodeStop> {
        let stops = self.history.outages.stops_since(publish.sent);
        stops
            .filter(|stop| !self.queue.is_replicated && self.history.homes.contains(&(self.index, stop.node)))
    }

    fn repaired(&self, from: ChannelIndex, to: ChannelIndex) -> bool {
        self.restarts(from, to).iter().any(|it| it.cause == RestartCause::Repair)
    }

    /// When the broker that served this channel crashed, or was told to stop.
    pub(super) fn stop_time(&self, channel: ChannelIndex) -> Time {
        self.history.restarts.get(self.boot(channel)).map_or(NEVER, |it| it.at)
    }

    /// Whether the broker still knew, when it served channel `later`, what it had done by `at` for `channel`.
    pub(super) fn remembers(&self, at: Time, channel: ChannelIndex, later: ChannelIndex) -> bool {
        self.boot(channel) == self.boot(later) && !self.plan.is_cluster()
            || self.was_replicated(at) && self.stays_in_touch(channel, at)
            || self.history.is_saved(at, self.boot(channel), self.plan)
    }

    /// Whether what the channel's node knew at `at` has surely been committed since.
    fn stays_in_touch(&self, channel: ChannelIndex, at: Time) -> bool {
        let (outages, node) = (&self.history.outages, self.history.channels[channel].node);
        outages.surely_done(at, self.plan.time_to_commit()) < outages.next_to_hit(node, at)
    }

    /// Whether the broker itself sent the message to this queue, as a dead letter or after a delay.
    pub(super) fn is_forwarded(&self, publish: &Publish) -> bool {
        self.queue.source.is_some() || publish.is_delayed()
    }

    /// When the queue surely had the message.
    pub(super) fn arrived(&self, publish: &Publish) -> Time {
        match publish.status {
            PublishStatus::Confirmed(at) if !self.is_forwarded(publish) => at,
            _ => NEVER,
        }
    }

    /// Whether the queue may have been given the message twice by the time of this delivery. A repair can undo
    /// any settlement. Forwarding is repeated if a restart, an outage or a delete loses the target's answer.
    pub(super) fn may_be_copy(&self, delivery: &SeenDelivery) -> bool {
        let publish = self.publish(delivery);
        let restarts = self.restarts(publish.channel, delivery.channel);
        let interrupted = || {
            restarts.iter().any(|it| !it.finished_forwarding())
                || self.had_outage(publish.sent, delivery.seen)
                || self
                    .history
                    .wipes_since(self.index, publish.sent, self.plan)
                    .any(|wipe| wipe.deletes && wipe.sent <= delivery.seen)
        };
        let restored = self.stops_of_home(publish).any(|stop| stop.cause == RestartCause::Damage);
        restored
            || self.repaired(publish.channel, delivery.channel)
            || self.is_forwarded(publish) && interrupted()
    }

    /// Whether `first`, which was seen first, was also handed out first.
    pub(super) fn precedes(&self, first: &SeenDelivery, second: &SeenDelivery) -> bool {
        first.channel == second.channel
            || first.seen < second.earliest
            || self.boot(first.channel) < self.boot(second.channel)
    }

    /// Until when the queue surely counted the delivery as unacked.
    pub(super) fn held_until(&self, delivery: &SeenDelivery) -> Time {
        let settled = delivery.settlement.map_or(NEVER, |settlement| settlement.sent);
        let overdue = self.queue.ack_deadline.map_or(NEVER, |deadline| delivery.earliest + deadline);
        self.history.channels[delivery.channel]
            .open_at
            .min(settled)
            .min(overdue)
            .min(self.cut_off_at(delivery))
    }

    /// When the delivery had surely been settled in this way, if it ever surely was.
    pub(super) fn settled_as(&self, outcome: Disposition, delivery: &SeenDelivery) -> Option<Time> {
        let settlement = delivery.settlement.filter(|it| it.outcome == outcome)?;
        let takes = if self.queue.is_replicated { self.plan.time_to_commit() } else { self.plan.lag() };
        let reached_queue = self.history.outages.surely_done(settlement.handled?, takes);
        if self.cut_off_at(delivery) <= reached_queue {
            return None;
        }
        let deadline = self.queue.ack_deadline.filter(|_| !delivery.auto_ack);
        deadline.is_none_or(|deadline| reached_queue < delivery.earliest + deadline).then_some(reached_queue)
    }

    /// Whether the delivery may have been settled in this way by then. An ack after the deadline changes nothing.
    pub(super) fn may_be_settled_as(&self, outcome: Disposition, delivery: &SeenDelivery, by: Time) -> bool {
        let Some(settlement) = delivery.settlement.filter(|it| it.outcome == outcome) else { return false };
        let taken_back = match self.queue.ack_deadline {
            Some(deadline) => {
                self.history.outages.surely_done(delivery.seen, deadline + self.plan.lag() + TIMER_SLACK)
            }
            None => NEVER,
        };
        settlement.sent <= by && settlement.sent.min(self.stop_time(delivery.channel)) <= taken_back
    }

    /// Whether, in this time, the queue may have handed out something that no client saw. That happens only
    /// to a channel that is ending, or in an outage.
    pub(super) fn may_have_unseen(&self, from: Time, to: Time, except: Option<ChannelIndex>) -> bool {
        let lag = self.plan.lag();
        self.had_outage(from, to + lag)
            || self.history.channels.iter().enumerate().any(|(id, channel)| {
                channel.took_from.contains(self.index)
                    && Some(id) != except
                    && channel.open_at <= to + lag
                    && from <= channel.ended + lag
            })
    }

    /// Whether the queue had this reason to give the message up by then.
    pub(super) fn may_have_died_of(&self, death: Death, id: MessageIndex, by: Time) -> bool {
        let (publish, deliveries) = (&self.history.messages[id], self.deliveries_of(id));
        match death {
            Death::Rejected => {
                deliveries.iter().any(|it| self.may_be_settled_as(Disposition::Reject, it, by))
            }
            Death::Expired => {
                let by = by + self.clock_error(publish, by);
                self.queue.ttl_of(publish).is_some_and(|ttl| publish.released + ttl <= by)
            }
            Death::Overflowed if !self.queue.is_limited() => false,
            Death::Overflowed => match self.queue.overflow {
                Overflow::DropHead => true,
                Overflow::RejectPublish => false,
                Overflow::RejectPublishDlx => {
                    self.queue.dead_letters.is_some() && self.arrived(publish) == NEVER
                }
            },
            Death::OverDelivered => self.queue.delivery_limit.is_some_and(|limit| {
                deliveries.len() > limit as usize || self.may_have_unseen(publish.released, by, None)
            }),
        }
    }

    pub(super) fn may_have_died(&self, id: MessageIndex, by: Time) -> bool {
        Death::ALL.into_iter().any(|death| self.may_have_died_of(death, id, by))
    }
}
