//! What a store keeps of a replicated queue beside its lanes.

use bytes::Bytes;

use super::{Mark, Seq};
use crate::types::ClockOffset;

/// What a member of a Raft group must never forget, and which member of which group that is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct HardState {
    pub node: u64,
    pub generation: u32,
    pub term: u64,
    pub vote: u64,
    pub commit: u64,
    /// That of the times in the queue's messages and marks.
    pub clock: ClockOffset,
}

/// The last entry that a replica's lanes reflect. Index 0 is that of a replica which has nothing yet.
#[derive(Clone, Debug, Default)]
pub(crate) struct LogPosition {
    pub index: u64,
    pub term: u64,
    /// No lane of the queue has had this serial, or any higher. Every replica agrees on it, so a name always means the
    /// same lane.
    pub(in crate::store) next_run: u64,
    pub summary: Box<[u8]>,
}

#[derive(Clone, Debug)]
pub(crate) struct LogEntry {
    pub term: u64,
    pub data: Bytes,
}

/// How to take back a change that was made before it was committed.
#[derive(Clone, Copy, Debug)]
pub(in crate::store) enum Undo {
    /// The lane ended at `end`, and the messages since have bodies of this size.
    Append {
        end: Seq,
        body_bytes: u64,
    },
    Mark(Seq, Mark),
    DeliveryBound(Seq),
}
