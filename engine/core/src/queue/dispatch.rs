//! The one place that hands messages out, whatever made that possible.

use leveret_wire::Value;

use super::backlog::{Head, HeadSummary};
use super::position::MessageRef;
use super::step::{Interrupt, Step};
use super::{Queue, QueueContext};
use crate::context::Context;
use crate::link::{Answer, HolderKey, delivery_cost};
use crate::types::headers::{visible_headers_where, with_headers};
use crate::types::{DeathReason, Message, MessageFlags, Record, RecordBuf, WallTime};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum HandOut {
    /// Up to this many messages.
    Deliver(u64),
    Get,
}

impl Queue {
    /// Hands out ready messages while consumers take them, then drops those that may not stay.
    ///
    /// It stops while the forwarder is backed up, because a delivery or a drop may add another dead letter.
    pub(super) fn dispatch(&mut self, step: &mut Step, cx: &mut QueueContext) -> Result<(), Interrupt> {
        if self.deleting || cx.shard.stopping {
            return Ok(());
        }
        self.backlog.release_due(self.now(&cx.shard).wall, step, &mut cx.shard, &cx.store)?;
        while !self.backlog.is_empty() {
            let head = self.backlog.head(true, &mut cx.store)?;
            let room = step.left()?;
            if self.forwarder.is_backed_up(&cx.shard, &cx.store) {
                return Err(Interrupt::AwaitsForwarder);
            }
            if let Some(head) = head
                && let Some(key) = self.find_taker(head, cx)?
            {
                let delivered = self.deliver(head, key, room, cx)?;
                // If none was delivered then the head had expired, and dropping it was work too.
                step.spend(delivered.max(1));
            } else if self.enforce_limits(head, cx)? {
                step.spend(1);
            } else {
                break;
            }
        }
        Ok(())
    }

    #[inline]
    fn find_taker(&mut self, head: Head, cx: &mut QueueContext) -> Result<Option<HolderKey>, Interrupt> {
        if self.unacked_room() == 0 {
            return Ok(None);
        }
        let size = if cx.throttle.is_crowded() {
            Some(self.backlog.summary_of(head, &mut cx.store)?.size)
        } else {
            None
        };
        // While there are suspects nothing else goes out, or no consumer would ever come to hold nothing.
        self.consumers.set_isolating(self.backlog.has_suspects());
        let (queue, ready) = (self.def.address.id, self.backlog.ready());
        Ok(self.consumers.next_taker(queue, ready, size, &mut cx.throttle, &mut cx.shard.outbox))
    }

    /// Gives a consumer its turn: one message, or up to `room` if no other is waiting for a turn.
    #[inline]
    fn deliver(
        &mut self,
        head: Head,
        key: HolderKey,
        room: u64,
        cx: &mut QueueContext,
    ) -> Result<u64, Interrupt> {
        let (queue, seq) = (self.def.address.id, head.position.seq());
        if !cx.throttle.loads.allows(queue, head.lane, seq, &cx.store, &mut cx.shard.budget) {
            return Err(Interrupt::AwaitsLoad);
        }
        // A crowded throttle has to see the size of each message.
        let gets_run = self.consumers.is_only_taker() && !cx.throttle.is_crowded();
        let wanted = if gets_run { self.run_for(head, key, cx).min(room) } else { 1 };
        let most = self.permit(head, wanted, cx)?;
        let delivered = self.hand_out(head, key, HandOut::Deliver(most), cx)?;
        if delivered > 0 {
            self.consumers.rotate();
        }
        Ok(delivered)
    }

    /// How many messages in a row a consumer may be sent, starting with `head`.
    #[inline]
    fn run_for(&self, head: Head, key: HolderKey, cx: &QueueContext) -> u64 {
        let holder = &self.consumers[key];
        let shared =
            if holder.auto_ack() { u64::MAX } else { self.unacked_room().min(cx.throttle.allowance()) };
        self.backlog.run_from(head).min(holder.allowance()).min(shared)
    }

    /// How many of the `wanted` messages from `head` on may go out now. A durable message may go only once a
    /// crash would flag it as `redelivered`, which `store/permits.rs` explains.
    #[inline]
    pub(super) fn permit(&self, head: Head, wanted: u64, cx: &mut QueueContext) -> Result<u64, Interrupt> {
        let seq = head.position.seq();
        if !head.is_fresh() || !cx.store.needs_permit(head.lane, seq) {
            return Ok(wanted);
        }
        // An expired message is about to be dropped rather than delivered, which needs no sync.
        if has_expired(cx.store.read(head.lane, seq).ok_or(Interrupt::AwaitsLoad)?, self.now(&cx.shard).wall)
        {
            return Ok(1);
        }
        match cx.store.permit_delivery(head.lane, seq..seq + wanted) {
            0 => Err(Interrupt::AwaitsSync),
            permitted => Ok(permitted),
        }
    }

    /// Sends a holder `head` and maybe more of its run, and returns how many. If none, `head` had expired.
    #[inline]
    pub(super) fn hand_out(
        &mut self,
        head: Head,
        key: HolderKey,
        how: HandOut,
        cx: &mut QueueContext,
    ) -> Result<u64, Interrupt> {
        let (now, seq) = (self.now(&cx.shard), head.position.seq());
        let is_counted = head.redelivered && self.rules.counts_deliveries;
        let returns = if is_counted { cx.store.mark(head.lane, seq).returns } else { 0 };
        let mut run = cx.store.read_on(head.lane, seq).ok_or(Interrupt::AwaitsLoad)?;
        let mut record = run.next().expect("a run starts with the message that was asked for");
        if has_expired(record, now.wall) {
            let summary = HeadSummary::of(head, record);
            self.drop_head(head, summary, DeathReason::Expired, cx);
            return Ok(0);
        }

        // One flag serves the whole run, so a repeated dead letter ends a run of first deliveries.
        let is_redelivery = |record: Record| head.redelivered || record.flags().has(MessageFlags::REPEATED);
        let redelivered = is_redelivery(record);
        let holder = &self.consumers[key];
        let (to, auto_ack, was_idle) = (holder.recipient(), holder.auto_ack(), holder.holds_nothing());
        // A run also ends when it has filled the connection's window. A single message needs no such check.
        let (most, window) = match how {
            HandOut::Deliver(most @ 2..) => (most, cx.throttle.room(to.channel.connection)),
            _ => (1, u64::MAX),
        };
        let Context { outbox, stats, .. } = &mut cx.shard;
        let outgoing = outbox.messages(to.channel.shard());
        let (mut checkout, mut cost) = (self.consumers.check_out(key, now.time), 0);
        loop {
            checkout.push(MessageRef::of(head.position.plus(checkout.len()), record).delivered(redelivered));
            if returns > 0 || record.flags().has(MessageFlags::BCC) {
                let rewritten = as_delivered(record, returns);
                outgoing.push(rewritten.record());
                cost += delivery_cost(rewritten.record());
            } else {
                outgoing.push(record);
                cost += delivery_cost(record);
            }
            if !head.redelivered
                && let Some((published, count)) = self.waits.add(record.published())
            {
                stats.record_wait(&mut self.stats, now.wall.since(published), count, now.time);
            }
            if checkout.len() == most || cost >= window {
                break;
            }
            match run.next() {
                Some(next) if is_redelivery(next) == redelivered && !has_expired(next, now.wall) => {
                    record = next
                }
                _ => break,
            }
        }

        let size = checkout.finish(head.is_suspect(), &mut cx.throttle);
        self.backlog.take(head, size, &cx.store);
        if head.is_fresh() {
            cx.store.note_delivered(head.lane, seq..seq + size.count);
        }
        if how == HandOut::Get {
            outbox.answer(
                to.channel,
                Answer::Got { holder: key, redelivered, remaining: self.backlog.ready() },
            );
        } else {
            outbox.deliver(to, size.count as u32, redelivered);
        }
        cx.throttle.spend(to.channel.connection, cost);
        self.count_deliveries(how, auto_ack, redelivered, size.count);
        if was_idle {
            self.schedule_ack_check(key, &cx.shard);
        }
        Ok(size.count)
    }

    #[inline]
    fn count_deliveries(&mut self, how: HandOut, auto_ack: bool, redelivered: bool, count: u64) {
        let counter = match (how, auto_ack) {
            (HandOut::Deliver(_), false) => &mut self.stats.delivered_manual,
            (HandOut::Deliver(_), true) => &mut self.stats.delivered_auto,
            (HandOut::Get, false) => &mut self.stats.got_manual,
            (HandOut::Get, true) => &mut self.stats.got_auto,
        };
        *counter += count;
        if redelivered {
            self.stats.redelivered += count;
        }
    }
}

/// A waiting consumer still gets a message in the instant at which it expires, which is what a TTL of 0 means.
#[inline]
fn has_expired(message: Record, now: WallTime) -> bool {
    message.expires().is_some_and(|expires| expires < now)
}

/// The message without `BCC`, and with the count of earlier deliveries if there were any.
#[cold]
fn as_delivered(message: Record, returns: u32) -> RecordBuf {
    const COUNT: &[u8] = b"x-delivery-count";
    let message = message.message();
    let properties = message.decoded_properties();
    let mut headers = visible_headers_where(&properties, |key| returns == 0 || key != COUNT);
    if returns > 0 {
        headers.push(COUNT, Value::I64(returns.into()));
    }
    Message { properties: &with_headers(&properties, &headers), ..message }.into()
}
