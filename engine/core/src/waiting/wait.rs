//! What a run stores in front of each message's properties, in place of a mark in memory.

use crate::store::{Mark, MarkState, Seq};
use crate::types::{Message, MessageFlags, Record, RecordBuf, WallTime};

/// Waits are ordered by their end, and those that end together by the order of their messages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Wait {
    pub due: WallTime,
    /// The number that the message had in the lane that it came from.
    pub seq: Seq,
    returns: u32,
    suspect: bool,
}

impl Wait {
    /// A mark with no time, as a repair leaves, gives a wait that ended long ago.
    pub(super) fn of(seq: Seq, Mark { returns, suspect, state }: Mark) -> Self {
        let due = if let MarkState::Due(due) = state { due } else { WallTime::default() };
        Self { due, seq, returns, suspect }
    }

    /// It is no later than any other wait that ends at `due`.
    pub(super) fn earliest_at(due: WallTime) -> Self {
        Self { due, ..Self::default() }
    }

    pub fn mark(self) -> Mark {
        Mark { returns: self.returns, suspect: self.suspect, state: MarkState::Due(self.due) }
    }

    /// The record that a run has for a message. The stand-in for a lost one has no room for a wait, and needs none.
    pub(super) fn attach(self, message: Message) -> RecordBuf {
        if message.flags.has(MessageFlags::LOST) {
            return message.into();
        }
        let (due, seq) = (self.due.0.to_le_bytes(), self.seq.to_le_bytes());
        let parts = [&due[..], &seq, &self.returns.to_le_bytes(), &[self.suspect.into()], message.properties];
        Message { properties: &parts.concat(), ..message }.into()
    }

    /// Undoes [`Self::attach`].
    pub(super) fn detach(record: Record<'_>) -> (Self, Message<'_>) {
        let mut message = record.message();
        if record.is_lost() {
            return (Self::default(), message);
        }
        let rest = &mut message.properties;
        let wait = Self {
            due: WallTime(u64::from_le_bytes(take(rest))),
            seq: u64::from_le_bytes(take(rest)),
            returns: u32::from_le_bytes(take(rest)),
            suspect: take(rest) != [0],
        };
        (wait, message)
    }
}

fn take<const N: usize>(bytes: &mut &[u8]) -> [u8; N] {
    let (field, rest) = bytes.split_first_chunk().expect("a wait was stored");
    *bytes = rest;
    *field
}
