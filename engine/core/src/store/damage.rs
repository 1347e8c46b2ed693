//! Damage, and the record of what a running store has met.
//!
//! A block that cannot be read is copied aside, and each of its messages is replaced by a *stand-in*: an empty record
//! that is flagged [`MessageFlags::LOST`]. Its number stays live, so whichever part of a queue has the message still
//! finds it, and drops it when its turn comes. A stand-in has also expired, so that deliveries need no check of their own.

use std::collections::VecDeque;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::values::{Bits, Page};
use crate::types::{Body, Message, MessageFlags, QueueId, RecordBuf, WallTime};

/// One damaged part of a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Damage {
    pub path: String,
    pub bytes: Range<u64>,
    /// Where a copy of those bytes is, if there were any to copy.
    pub set_aside: Option<String>,
    pub loss: Loss,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    /// Only the manifest was damaged, and it can be worked out from the other files' names.
    Nothing,
    Messages {
        queue: QueueId,
        count: u64,
    },
    /// Journal batches, with whatever publishes and settles they held.
    Batches(u64),
    /// A journal file, with however many batches it held. That may have been none.
    JournalFile,
    /// A checkpoint's index. Its lanes are rebuilt from the intact blocks and the journal, without their
    /// marks, and with some settled messages live again.
    Index,
}

impl Loss {
    /// `name_of` names a queue, if the topology has it.
    pub fn describe(self, name_of: impl Fn(QueueId) -> Option<String>) -> String {
        match self {
        Self::Nothing => "nothing".into(),
        Self::Messages { queue, count } => match name_of(queue) {
            Some(name) => format!("{count} message(s) of {name}"),
            None => format!("{count} message(s) of the queue with id {}", queue.0),
        },
        Self::Batches(count) => {
            format!(
                "{count} journal write(s): messages published in them are gone, and those acked in them are back"
            )
        }
        Self::JournalFile => {
            "any journal writes in that file: messages published in them are gone, and those acked in them are back"
                .into()
        }
        Self::Index => {
            "one shard's index, with its delivery counts and delays, and any messages in the damaged part; \
                        its queues were rebuilt, so acked messages may be back"
                .into()
        }
    }
    }

    pub(super) fn may_include_marks(self) -> bool {
        matches!(self, Self::Batches(_) | Self::JournalFile | Self::Index)
    }
}

#[derive(Debug, Default)]
pub(super) struct DamageLog {
    unreported: VecDeque<Damage>,
    blocks: u64,
    lost_messages: FxHashMap<QueueId, u64>,
}

impl DamageLog {
    pub fn push(&mut self, damage: Damage) {
        self.blocks += 1;
        if let Loss::Messages { queue, count } = damage.loss {
            *self.lost_messages.entry(queue).or_default() += count;
        }
        self.unreported.push_back(damage);
    }

    pub fn pop_unreported(&mut self) -> Option<Damage> {
        self.unreported.pop_front()
    }

    pub fn blocks(&self) -> u64 {
        self.blocks
    }

    pub fn lost_by(&self, queue: QueueId) -> u64 {
        self.lost_messages.get(&queue).copied().unwrap_or(0)
    }

    pub fn forget(&mut self, queue: QueueId) {
        self.lost_messages.remove(&queue);
    }
}

/// A page with a stand-in at each of `positions`.
pub(super) fn stand_ins(positions: &Bits) -> Page {
    let record = RecordBuf::from(Message {
        flags: MessageFlags::LOST,
        priority: 0,
        published: Message::LOST_PUBLISH_TIME,
        expires: Some(WallTime(0)),
        exchange: b"",
        routing_key: b"",
        // These are the property flags, with none set.
        properties: &[0, 0],
        body: Body::Inline(b""),
    });
    let mut page = Page::default();
    positions.iter().for_each(|at| page.push(at, record.record()));
    page
}
