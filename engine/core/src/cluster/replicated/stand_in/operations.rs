//! The publishes, settles and releases that a stand-in keeps until they are committed.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use super::holders::Holders;
use crate::cluster::codec::{self, Violation, put, require};
use crate::cluster::replicated::packet::{ClientKey, Order};
use crate::link::{Outbox, Receipt};
use crate::types::{QueueId, RecordIter, WallTime};

/// An operation ends with the message that takes it to this size, and so does a packet of them.
const FULL_BYTES: usize = 128 << 10;

#[derive(Debug)]
enum Effect {
    /// The receipt is that of the first message.
    Publish(Option<Receipt>),
    Settle(ClientKey, Vec<Range<u64>>),
    Release(ClientKey),
}

#[derive(Debug)]
struct Operation {
    /// How many numbers it takes.
    count: u64,
    order: Vec<u8>,
    effect: Effect,
}

impl Operation {
    fn size(&self) -> usize {
        size_of::<Self>() + self.order.capacity()
    }
}

#[derive(Debug, Default)]
pub(super) struct Operations {
    unanswered: VecDeque<Operation>,
    /// The number of the first, and that which the next will have.
    first: u64,
    end: u64,
    /// How many have been sent in this attachment.
    sent: usize,
    bytes: usize,
}

impl Operations {
    pub fn numbers(&self) -> Range<u64> {
        self.first..self.end
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Takes `count` messages.
    pub fn publish(
        &mut self,
        mut count: u32,
        mut receipt: Option<Receipt>,
        messages: &mut RecordIter,
        now: WallTime,
    ) {
        while count > 0 {
            let mut order = Vec::new();
            put(&Order::Publish(receipt.map(|receipt| receipt.publisher.kind())), &mut order);
            let (taken, _) =
                codec::write_messages(messages.take(count as usize), now, FULL_BYTES, &mut order);
            order.shrink_to_fit();
            self.push(Operation { count: taken.into(), order, effect: Effect::Publish(receipt) });
            (count, receipt) = (count - taken, receipt.map(|receipt| receipt.plus(taken.into())));
        }
    }

    /// For a settle or a release.
    pub fn order(&mut self, order: Order) {
        let mut bytes = Vec::new();
        put(&order, &mut bytes);
        let effect = match order {
            Order::Settle(client, _, ranges) => Effect::Settle(client, ranges),
            Order::Release { client, .. } => Effect::Release(client),
            _ => unreachable!("that is no operation on a holder"),
        };
        self.push(Operation { count: 1, order: bytes, effect });
    }

    fn push(&mut self, operation: Operation) {
        self.end += operation.count;
        self.bytes += operation.size();
        self.unanswered.push_back(operation);
    }

    pub fn has_unsent(&self) -> bool {
        self.sent < self.unanswered.len()
    }

    /// The orders of a packet's worth of those that have not been sent, and whether they are the last.
    pub fn take_unsent(&mut self) -> (Vec<&[u8]>, bool) {
        let (mut orders, mut bytes) = (Vec::new(), 0);
        while let Some(operation) = self.unanswered.get(self.sent).filter(|_| bytes < FULL_BYTES) {
            orders.push(&operation.order[..]);
            bytes += operation.order.len();
            self.sent += 1;
        }
        (orders, !self.has_unsent())
    }

    pub fn send_again(&mut self) {
        self.sent = 0;
    }

    fn pop_if(&mut self, is_done: impl FnOnce(u64) -> bool) -> Option<(Range<u64>, Effect)> {
        let operation = self.unanswered.pop_front_if(|operation| is_done(self.first + operation.count))?;
        (self.bytes, self.sent) = (self.bytes - operation.size(), self.sent.saturating_sub(1));
        self.first += operation.count;
        if self.unanswered.is_empty() {
            self.unanswered.shrink_to_fit();
        }
        Some((self.first - operation.count..self.first, operation.effect))
    }

    /// The operations below `next` are committed, and `queue` has `refused` some of their messages.
    pub fn finish(
        &mut self,
        (next, mut refused): (u64, &[Range<u64>]),
        queue: QueueId,
        holders: &mut Holders,
        outbox: &mut Outbox,
    ) -> Result<(), Violation> {
        require(refused.iter().flat_map(|it| [it.start, it.end]).is_sorted(), "it refused messages twice")?;
        while let Some((numbers, effect)) = self.pop_if(|end| end <= next) {
            match effect {
                Effect::Publish(None) => {}
                Effect::Publish(Some(first)) => {
                    refused = &refused[refused.partition_point(|it| it.end <= numbers.start)..];
                    let overlaps = refused.iter().take_while(|it| it.start < numbers.end);
                    for number in overlaps.flat_map(|it| it.start.max(numbers.start)..it.end.min(numbers.end))
                    {
                        outbox.refused(first.plus(number - numbers.start), queue);
                    }
                    outbox
                        .stored(first.publisher, first.number..first.number + (numbers.end - numbers.start));
                }
                Effect::Settle(client, ranges) => holders.forget_deliveries(client, &ranges),
                Effect::Release(client) => holders.remove(client),
            }
        }
        require(self.first == next, "it finished operations that it was not sent")
    }

    /// For a queue that has been deleted. A client's publish is confirmed, as if it had come a moment sooner. A forwarder
    /// must hear that this target did not take its letter, or it would let go of the last copy.
    pub fn discard(&mut self, queue: QueueId, outbox: &mut Outbox) {
        while let Some((numbers, effect)) = self.pop_if(|_| true) {
            let (Effect::Publish(Some(first)), count) = (effect, numbers.end - numbers.start) else {
                continue;
            };
            if first.publisher.retries() {
                // The queue may have delivered the letter before it went, so the next try must be flagged.
                outbox.unreachable(first, count, &Arc::from([queue]), true);
            } else if first.publisher.is_forwarder() {
                (0..count).for_each(|offset| outbox.refused(first.plus(offset), queue));
            }
            outbox.stored(first.publisher, first.number..first.number + count);
        }
    }

    /// For a node that is stopping and can wait no longer. Forwarders keep their letters, and clients hear nothing.
    pub fn abandon(&mut self, queue: QueueId, outbox: &mut Outbox) {
        for operation in &mut self.unanswered {
            if let Effect::Publish(receipt) = &mut operation.effect
                && let Some(first) = receipt.take().filter(|first| first.publisher.is_forwarder())
            {
                outbox.unreachable(first, operation.count, &Arc::from([queue]), true);
                outbox.stored(first.publisher, first.number..first.number + operation.count);
            }
        }
    }
}
