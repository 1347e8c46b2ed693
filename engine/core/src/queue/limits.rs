//! What a queue may keep: message TTLs, length limits, and the cap on unacked messages.

use std::time::Duration;

use super::backlog::{Head, HeadSummary};
use super::position::MessageRef;
use super::step::Interrupt;
use super::{Queue, QueueContext};
use crate::context::Context;
use crate::topology::Overflow;
use crate::types::{DeathReason, ForwardCause, Time, WallTime};

/// A queue needs a [turn](crate::turns) to dead-letter expired messages only if it is this far behind with them, and
/// has more than so many messages. One that keeps up, or has little to do, never waits behind the others.
const FAR_BEHIND: Duration = Duration::from_secs(1);
const EXPIRED_WITHOUT_TURN: u64 = 1024;
/// In a cluster, dead letters may wait for a node that is away, which must not stop the publishers to other queues. So a
/// queue that has dropped nothing for this long lets them go on, and stays over its limit meanwhile.
const LONGEST_HOLD: Duration = Duration::from_millis(200);

/// Slows a shard's publishers while a drop-head queue is behind with its drops, as it is when its dead letters wait.
#[derive(Debug, Default)]
pub(super) struct Overrun {
    /// How many messages the queue had taken in, and had dropped, when it was last within its limits.
    published: u64,
    dropped: u64,
    holds_publishers: bool,
    /// While it is behind in a cluster: how many it has dropped, and when it lets publishers go unless it drops more.
    patience: Option<(u64, Time)>,
}

impl Overrun {
    #[inline]
    pub fn next_deadline(&self) -> Option<Time> {
        self.patience.filter(|_| self.holds_publishers).map(|(_, ends)| ends)
    }

    /// For a queue that is behind, and has `dropped` so many in all.
    #[cold]
    fn is_stuck(&mut self, dropped: u64, shard: &Context) -> bool {
        self.patience.take_if(|(before, _)| *before != dropped);
        let now = shard.now.time;
        shard.topology.cluster_id().is_some()
            && self.patience.get_or_insert((dropped, now + LONGEST_HOLD)).1 <= now
    }

    #[inline]
    pub fn hold_publishers(&mut self, holds: bool, shard: &mut Context) {
        let held = std::mem::replace(&mut self.holds_publishers, holds);
        shard.overrun_queues = shard.overrun_queues + usize::from(holds) - usize::from(held);
    }
}

impl Queue {
    /// Whether it has messages that a length limit has yet to drop, and nothing lasting is in the way of that.
    pub(super) fn owes_drops(&self, cx: &QueueContext) -> bool {
        let can_drop = !self.deleting && !cx.shard.stopping && !cx.store.is_disk_full();
        self.def.settings.overflow == Overflow::DropHead
            && self.is_over_length(0, 0)
            && !self.backlog.is_empty()
            && can_drop
    }

    /// While the queue owes drops, publishers may add one message for each two that go, so that it catches up.
    #[inline]
    pub(super) fn pace_publishers(&mut self, was_interrupted: bool, cx: &mut QueueContext) {
        let (published, dropped) =
            (self.stats.published, self.stats.dead_lettered[DeathReason::Maxlen as usize]);
        let is_behind = was_interrupted && self.owes_drops(cx);
        self.overrun.patience.take_if(|_| !is_behind);
        if !is_behind || self.overrun.is_stuck(dropped, &cx.shard) {
            (self.overrun.published, self.overrun.dropped) = (published, dropped);
        }
        let is_ahead = 2 * (published - self.overrun.published) > dropped - self.overrun.dropped;
        self.overrun.hold_publishers(is_ahead, &mut cx.shard);
    }

    /// Whether it would pass a length limit with that many more messages and bytes.
    ///
    /// Messages that wait for a retry count, so that a limit bounds what the queue stores. Under
    /// at-least-once so do dead letters, so that a target that takes none holds back the publishers.
    pub(super) fn is_over_length(&self, more_messages: u64, more_bytes: u64) -> bool {
        let settings = &self.def.settings;
        let mut messages = self.backlog.ready() + self.backlog.waiting() + more_messages;
        let mut bytes = self.backlog.bytes() + more_bytes;
        if settings.is_at_least_once() {
            messages += self.forwarder.len();
            bytes += self.forwarder.body_bytes();
        }
        settings.max_length.is_some_and(|max| messages > max)
            || settings.max_length_bytes.is_some_and(|max| bytes > max)
    }

    /// Drops one message that may not stay, given that no consumer takes the `first` ready one. Returns
    /// whether there was any.
    #[inline]
    pub(super) fn enforce_limits(
        &mut self,
        first: Option<Head>,
        cx: &mut QueueContext,
    ) -> Result<bool, Interrupt> {
        if let Some(head) = first {
            let summary = self.backlog.summary_of(head, &mut cx.store)?;
            if let Some(expired) = summary.expires.filter(|&expires| expires <= self.now(&cx.shard).wall) {
                self.take_turn_if_behind(head, expired, cx)?;
                self.drop_head(head, summary, DeathReason::Expired, cx);
                return Ok(true);
            }
        }
        if self.def.settings.overflow == Overflow::DropHead && self.is_over_length(0, 0) {
            self.drop_oldest(cx)
        } else {
            Ok(false)
        }
    }

    fn take_turn_if_behind(
        &self,
        head: Head,
        expired: WallTime,
        cx: &mut QueueContext,
    ) -> Result<(), Interrupt> {
        let needs_turn = self.now(&cx.shard).wall.since(expired) > FAR_BEHIND
            && self.backlog.ready() > EXPIRED_WITHOUT_TURN
            && self.def.settings.dead_letter.is_some()
            && cx.store.has_paged_out_from(head.lane, head.position.seq());
        if needs_turn && !cx.shard.disk_turns.expiries.take(self.def.address.id, cx.shard.now.time) {
            return Err(Interrupt::AwaitsTurn);
        }
        Ok(())
    }

    fn drop_oldest(&mut self, cx: &mut QueueContext) -> Result<bool, Interrupt> {
        let Some(oldest) = self.backlog.oldest(&mut cx.store)? else { return Ok(false) };
        let summary = self.backlog.summary_of(oldest, &mut cx.store)?;
        self.drop_head(oldest, summary, DeathReason::Maxlen, cx);
        Ok(true)
    }

    /// Takes `head` out of the backlog and dead-letters it. A fresh message can leave only from the front of
    /// its lane, because a restart takes all that precede a marked message to have been handed out.
    pub(super) fn drop_head(
        &mut self,
        head: Head,
        HeadSummary { message, is_lost, .. }: HeadSummary,
        reason: DeathReason,
        cx: &mut QueueContext,
    ) {
        self.backlog.take(head, message.into(), &cx.store);
        if is_lost {
            self.backlog.locate(message).settle(&mut cx.store);
        } else {
            self.dead_letter(message, reason, cx);
        }
    }

    /// Passes on a message that is in none of the queue's parts, or drops it if there is no dead-letter exchange.
    pub(super) fn dead_letter(&mut self, message: MessageRef, reason: DeathReason, cx: &mut QueueContext) {
        self.stats.dead_lettered[reason as usize] += 1;
        let stored = self.backlog.locate(message);
        if self.def.settings.dead_letter.is_some() {
            self.forwarder.push(stored, ForwardCause::Died(reason), &mut cx.store);
        } else {
            stored.settle(&mut cx.store);
            self.stats.count_discarded(reason, 1, cx.shard.now.time);
        }
    }

    /// How many more deliveries may await an ack.
    #[inline]
    pub(super) fn unacked_room(&self) -> u64 {
        self.def.settings.max_unacked.map_or(u64::MAX, |max| max.saturating_sub(self.consumers.unacked()))
    }
}
