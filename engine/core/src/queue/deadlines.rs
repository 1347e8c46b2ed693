//! Whatever a queue does because time has passed.

use std::time::Duration;

use super::{Queue, QueueContext};
use crate::context::Context;
use crate::link::{HolderEvent, HolderKey};
use crate::types::{RequeueCause, Time};

/// A check of ack times visits every holder, so two are never closer than this.
const ACK_CHECK_GAP: Duration = Duration::from_millis(5);
/// A check takes back at most this many overdue messages, and leaves the rest to the next turn.
const OVERDUE_PER_CHECK: u64 = 4096;

#[derive(Debug)]
pub(super) struct Deadlines {
    /// No delivery is overdue before this.
    next_ack_check: Option<Time>,
    /// `x-expires` counts from here.
    last_used: Time,
    last_settled: Time,
}

impl Deadlines {
    pub fn new(now: Time) -> Self {
        Self { next_ack_check: None, last_used: now, last_settled: Time::default() }
    }

    /// For when the queue's settings change. As in RabbitMQ, the time to `x-expires` starts again.
    pub fn restart(&mut self, now: Time) {
        (self.next_ack_check, self.last_used) = (Some(now), now);
    }

    pub fn note_used(&mut self, now: Time) {
        self.last_used = now;
    }

    pub fn note_settled(&mut self, now: Time) {
        self.last_settled = now;
    }

    pub fn last_settled(&self) -> Time {
        self.last_settled
    }

    fn check_acks_by(&mut self, due: Time) {
        self.next_ack_check = Some(self.next_ack_check.map_or(due, |planned| planned.min(due)));
    }
}

impl Queue {
    /// When [`Queue::advance`] should next be called, if nothing else happens.
    pub fn next_deadline(&self, shard: &Context) -> Option<Time> {
        if self.deleting || shard.stopping {
            return None;
        }
        let now = self.now(shard);
        // A message that has expired already waits for something else, which will wake the queue.
        let expiry = self.backlog.head_expiry().filter(|&expires| expires > now.wall);
        let due = [expiry, self.backlog.next_due(now.wall)]
            .into_iter()
            .flatten()
            .min()
            .map(|wall| now.time_of(wall));
        let others = [
            self.forwarder.next_deadline(),
            self.deadlines.next_ack_check,
            self.expires_at(),
            self.overrun.next_deadline(),
        ];
        others.into_iter().chain([due]).flatten().min()
    }

    /// When `x-expires` deletes the queue, unless it is used first.
    fn expires_at(&self) -> Option<Time> {
        let expires = self.def.settings.expires?;
        let is_in_use =
            self.consumers.subscribed() > 0 || self.rules.holding_is_use && self.consumers.unacked() > 0;
        (!is_in_use).then(|| self.deadlines.last_used + expires)
    }

    #[inline]
    pub(super) fn note_no_longer_held(&mut self, count: u64, now: Time) {
        if self.rules.holding_is_use && count > 0 {
            self.deadlines.note_used(now);
        }
    }

    #[inline]
    pub(super) fn check_deadlines(&mut self, cx: &mut QueueContext) {
        let now = cx.shard.now.time;
        if self.deadlines.next_ack_check.take_if(|due| *due <= now).is_some() {
            self.check_ack_times(cx);
        }
        if self.expires_at().is_some_and(|expires| expires <= now) && !cx.shard.stopping {
            self.request_deletion(cx);
        }
    }

    /// Makes sure of a check by the time that this holder's oldest delivery is overdue.
    pub(super) fn schedule_ack_check(&mut self, key: HolderKey, shard: &Context) {
        let Some(since) = self.consumers[key].oldest_unacked() else { return };
        let timeout = self.consumer_timeout(key, shard);
        let allowed = self.def.settings.ack_deadline.map_or(timeout, |deadline| deadline.min(timeout));
        self.deadlines.check_acks_by((since + allowed).max(shard.now.time + ACK_CHECK_GAP));
    }

    fn consumer_timeout(&self, key: HolderKey, shard: &Context) -> Duration {
        self.consumers[key]
            .timeout()
            .or(self.def.settings.consumer_timeout)
            .unwrap_or(shard.settings.consumer_timeout)
    }

    /// Applies the ack deadline, which takes back one message, and the consumer timeout, which closes a channel.
    #[cold]
    fn check_ack_times(&mut self, cx: &mut QueueContext) {
        let (now, mut left) = (cx.shard.now.time, OVERDUE_PER_CHECK);
        for key in self.consumers.awaiting_acks() {
            if let Some(deadline) = self.def.settings.ack_deadline {
                let is_overdue = |since: Time| since + deadline <= now;
                let count = self.consumers.take_overdue(key, left, is_overdue, &mut cx.throttle, |message| {
                    self.returns.push(message, RequeueCause::Deadline);
                });
                self.stats.requeued[RequeueCause::Deadline as usize] += count;
                self.note_returned(key, count, 1, now);
                self.note_no_longer_held(count, now);
                left -= count;
                if left == 0 {
                    return self.deadlines.check_acks_by(now);
                }
            }
            let (holder, timeout) = (&self.consumers[key], self.consumer_timeout(key, &cx.shard));
            if holder.oldest_unacked().is_some_and(|since| since + timeout <= now) {
                // The channel closes, which releases the holder.
                holder.tell(HolderEvent::TimedOut(timeout), &mut cx.shard.outbox);
            } else {
                self.schedule_ack_check(key, &cx.shard);
            }
        }
    }
}
