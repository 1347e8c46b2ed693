//! What a shard hosts under a queue id.
//!
//! Every command that names a queue of this node reaches it through [`Hosted`], and so do timers and removal. A new kind, such
//! as a stream, is a new variant here, and the compiler then asks what it does with each. A new type of ordinary queue is no new variant, but has rules of its own in `queue/rules.rs`.

use std::ops::Range;
use std::sync::Arc;

use crate::context::Context;
use crate::delay::DelayedExchange;
use crate::forward::Refusal;
use crate::link::{Answer, HolderCommand, HolderKey, Outbox, Outcome, PublisherKind, QueueRequest};
use crate::queue::{Queue, QueueContext};
use crate::store::Store;
use crate::topology::{QueueDef, QueueKind};
use crate::types::{ChannelId, QueueId, Record, Time};

#[expect(clippy::large_enum_variant, reason = "nearly all are queues, and the registry boxes each")]
pub(crate) enum Hosted {
    Queue(Queue),
    Delay(DelayedExchange),
}

impl Hosted {
    pub fn open(def: Arc<QueueDef>, cx: &mut QueueContext) -> Self {
        match def.kind {
            QueueKind::Classic | QueueKind::Quorum => Self::Queue(Queue::open(def, cx)),
            QueueKind::Delay => Self::Delay(DelayedExchange::open(def, &mut cx.store)),
        }
    }

    /// For what only a queue on this shard has: its settings, its reports and its throttled consumers.
    #[inline]
    pub fn as_queue(&self) -> Option<&Queue> {
        match self {
            Self::Queue(queue) => Some(queue),
            Self::Delay(_) => None,
        }
    }

    #[inline]
    pub fn as_queue_mut(&mut self) -> Option<&mut Queue> {
        match self {
            Self::Queue(queue) => Some(queue),
            Self::Delay(_) => None,
        }
    }

    pub fn would_journal(&self, message: Record) -> bool {
        match self {
            Self::Queue(queue) => queue.would_journal(message),
            Self::Delay(_) => message.is_persistent(),
        }
    }

    /// Offers it messages from a `publisher`, if that wants an answer. `refused` is given the offset of each that is not
    /// stored. Returns whether any is safe only once the journal is synced.
    #[inline]
    pub fn publish<'a>(
        &mut self,
        messages: impl Iterator<Item = Record<'a>>,
        publisher: Option<PublisherKind>,
        cx: &mut QueueContext,
        mut refused: impl FnMut(u64, &mut Outbox),
    ) -> bool {
        let mut journaled = false;
        match self {
            Self::Queue(queue) => {
                for (offset, message) in (0..).zip(messages) {
                    match offer(queue, message, cx) {
                        Some(needs_sync) => journaled |= needs_sync,
                        None => {
                            refuse(queue, message, publisher, cx);
                            refused(offset, &mut cx.shard.outbox);
                        }
                    }
                }
            }
            Self::Delay(exchange) => {
                for message in messages {
                    journaled |= exchange.store(message, cx.shard.now, &mut cx.store);
                }
            }
        }
        journaled
    }

    pub fn handle_request(&mut self, from: ChannelId, request: QueueRequest, outbox: &mut Outbox) {
        match self {
            Self::Queue(queue) => queue.handle_request(from, request),
            Self::Delay(_) => outbox.answer(from, Answer::Gone),
        }
    }

    #[inline]
    pub fn settle(
        &mut self,
        holder: HolderKey,
        outcome: Outcome,
        numbers: &[Range<u64>],
        cx: &mut QueueContext,
    ) {
        match self {
            Self::Queue(queue) => queue.settle(holder, outcome, numbers, cx),
            Self::Delay(_) => unreachable!("a delayed exchange has no holders"),
        }
    }

    pub fn handle_command(&mut self, holder: HolderKey, command: HolderCommand, cx: &mut QueueContext) {
        match self {
            Self::Queue(queue) => queue.handle_command(holder, command, cx),
            Self::Delay(_) => unreachable!("a delayed exchange has no holders"),
        }
    }

    /// Does what can be done now, and returns whether there is more.
    pub fn advance(&mut self, cx: &mut QueueContext) -> bool {
        match self {
            Self::Queue(queue) => queue.advance(cx),
            Self::Delay(exchange) => exchange.advance(&mut cx.shard, &mut cx.store),
        }
    }

    pub fn next_deadline(&self, shard: &Context) -> Option<Time> {
        match self {
            Self::Queue(queue) => queue.next_deadline(shard),
            Self::Delay(exchange) => exchange.next_deadline(shard),
        }
    }

    pub fn handle_refused(&mut self, number: u64, by: QueueId, refusal: Refusal) {
        match self {
            Self::Queue(queue) => queue.handle_refused(number, by, refusal),
            Self::Delay(exchange) => exchange.handle_refused(number, by, refusal),
        }
    }

    pub fn handle_stored(&mut self, numbers: Range<u64>, now: Time, store: &mut Store) {
        match self {
            Self::Queue(queue) => queue.handle_stored(numbers, now, store),
            Self::Delay(exchange) => exchange.handle_stored(numbers, now, store),
        }
    }

    /// For one that is to go on elsewhere, or as a replica, with the messages that it has.
    pub fn discard(self, cx: &mut QueueContext) {
        match self {
            Self::Queue(mut queue) => {
                queue.close(cx);
                queue.discard(cx);
            }
            Self::Delay(exchange) => exchange.discard(&mut cx.shard.budget, &mut cx.store),
        }
    }

    pub fn is_at_rest(&self) -> bool {
        match self {
            Self::Queue(queue) => queue.is_at_rest(),
            Self::Delay(exchange) => exchange.is_at_rest(),
        }
    }
}

/// Takes one message through both steps of storing. Returns `None` if the queue refuses it, and otherwise whether
/// it must be synced.
#[inline]
fn offer(queue: &mut Queue, message: Record, cx: &mut QueueContext) -> Option<bool> {
    if queue.should_advance_before(message) {
        queue.advance(cx);
    }
    let now = queue.now(&cx.shard).wall;
    let admitted = queue.admit(message, now)?;
    let needs_sync = queue.make_ready(admitted, cx);
    if admitted.expires_on_arrival(now) {
        queue.advance(cx);
    }
    Some(needs_sync)
}

#[cold]
fn refuse(queue: &mut Queue, message: Record, publisher: Option<PublisherKind>, cx: &mut QueueContext) {
    // A message that will be offered again is not dead, and would otherwise be dead-lettered at every try.
    if publisher != Some(PublisherKind::Forwarder { retries: true }) {
        queue.dead_letter_refused(message, publisher.is_some(), cx);
    }
}
