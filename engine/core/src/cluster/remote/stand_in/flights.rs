//! The publishes that another node has yet to answer.
//!
//! A *flight* is the messages of one command. Its publisher expects one answer for it, but its queues may be on several
//! of the other node's shards, each of which answers for its own.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use crate::cluster::codec::{Violation, require};
use crate::link::{Command, Outbox, Receipt};
use crate::types::{ChannelId, QueueId, RecordBuf};

const UNKNOWN: Violation = Violation("it answered a publish that awaits no answer");

#[derive(Debug)]
enum Cargo {
    Messages(Arc<[QueueId]>),
    /// A mandatory one is kept, to be returned to its channel if nobody claims it.
    Reply(Option<Box<(ChannelId, RecordBuf)>>),
}

#[derive(Debug)]
struct Flight {
    /// That of its first message.
    receipt: Option<Receipt>,
    count: u64,
    /// One for each message and target.
    answers_due: u64,
    cargo: Cargo,
}

impl Flight {
    fn bounce(&mut self, outbox: &mut Outbox) {
        if let Cargo::Reply(kept) = &mut self.cargo
            && let Some((to, message)) = kept.take().as_deref()
        {
            let number = self.receipt.map(|receipt| receipt.number);
            outbox.messages(to.shard()).push(message.record());
            outbox.send(to.shard(), Command::Bounce { to: *to, number });
        }
    }

    fn finish(self, outbox: &mut Outbox) {
        if let Some(Receipt { publisher, number }) = self.receipt {
            outbox.stored(publisher, number..number + self.count);
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Flights {
    /// By the link's number for their first message.
    by_number: BTreeMap<u64, Flight>,
    next_number: u64,
}

impl Flights {
    #[cfg(any(test, feature = "checks"))]
    pub fn len(&self) -> usize {
        self.by_number.len()
    }

    pub fn next_number(&self) -> u64 {
        self.next_number
    }

    pub fn add_messages(&mut self, receipt: Receipt, count: u32, queues: &Arc<[QueueId]>) {
        let (count, cargo) = (u64::from(count), Cargo::Messages(Arc::clone(queues)));
        self.add(Flight { receipt: Some(receipt), count, answers_due: count * queues.len() as u64, cargo });
    }

    pub fn add_reply(&mut self, receipt: Option<Receipt>, to_bounce: Option<(ChannelId, RecordBuf)>) {
        self.add(Flight { receipt, count: 1, answers_due: 1, cargo: Cargo::Reply(to_bounce.map(Box::new)) });
    }

    fn add(&mut self, flight: Flight) {
        let number = self.next_number;
        self.next_number += flight.count;
        self.by_number.insert(number, flight);
    }

    /// The flight that has this message, and the number of its first.
    fn find(&mut self, number: u64) -> Result<(u64, &mut Flight), Violation> {
        let (&first, flight) = self.by_number.range_mut(..=number).next_back().ok_or(UNKNOWN)?;
        if number - first < flight.count { Ok((first, flight)) } else { Err(UNKNOWN) }
    }

    pub fn stored(
        &mut self,
        numbers: Range<u64>,
        targets: u32,
        outbox: &mut Outbox,
    ) -> Result<(), Violation> {
        let mut next = numbers.start;
        while next < numbers.end {
            let (first, flight) = self.find(next)?;
            let end = numbers.end.min(first + flight.count);
            let answers = (end - next) * u64::from(targets);
            flight.answers_due = flight.answers_due.checked_sub(answers).ok_or(UNKNOWN)?;
            if flight.answers_due == 0
                && let Some(flight) = self.by_number.remove(&first)
            {
                flight.finish(outbox);
            }
            next = end;
        }
        Ok(())
    }

    pub fn refused(&mut self, number: u64, by: QueueId, outbox: &mut Outbox) -> Result<(), Violation> {
        let (first, flight) = self.find(number)?;
        let (Cargo::Messages(queues), Some(receipt)) = (&flight.cargo, flight.receipt) else {
            return Err(Violation("it refused a direct reply"));
        };
        require(queues.binary_search(&by).is_ok(), "a queue refused a publish that it was not sent")?;
        outbox.refused(receipt.plus(number - first), by);
        Ok(())
    }

    pub fn unclaimed(&mut self, number: u64, outbox: &mut Outbox) -> Result<(), Violation> {
        self.find(number).map(|(_, flight)| flight.bounce(outbox))
    }

    /// Answers them all for a node that cannot be reached. A reply fares as if its requester had gone.
    pub fn fail(self, may_have_arrived: bool, outbox: &mut Outbox) {
        for mut flight in self.by_number.into_values() {
            if let (Cargo::Messages(queues), Some(first)) = (&flight.cargo, flight.receipt) {
                outbox.unreachable(first, flight.count, queues, may_have_arrived);
            }
            flight.bounce(outbox);
            flight.finish(outbox);
        }
    }
}
