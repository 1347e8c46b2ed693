//! How messages, lanes, blocks and points in the journal are named.

use crate::types::QueueId;

/// A message's number: consecutive within its lane.
pub type Seq = u64;

/// Names a lane in memory. Once the lane is dropped, another may be given the same id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LaneId(pub(in crate::store) u32);

impl LaneId {
    #[inline]
    pub(in crate::store) fn index(self) -> usize {
        self.0 as usize
    }
}

/// Names a lane on disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(in crate::store) struct LaneName {
    pub queue: QueueId,
    pub priority: u8,
    /// Tells apart the lanes of one priority, and gives each its [`LaneRole`].
    pub serial: u64,
}

impl LaneName {
    pub const MAIN: u64 = 0;
    pub const RECALLS: u64 = 1;
    /// A restart may still find a lane that has been dropped, so each run has a serial of its own from here on.
    pub const FIRST_RUN: u64 = 2;

    pub fn role(self) -> LaneRole {
        match self.serial {
            Self::MAIN => LaneRole::Main,
            Self::RECALLS => LaneRole::Recalls,
            _ => LaneRole::Run,
        }
    }
}

/// What a queue keeps in a lane. Each priority has at most one lane of the first two roles.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LaneRole {
    /// Messages as they were published.
    Main,
    /// Those that have come back from a run.
    Recalls,
    /// Those that wait, in the order in which they are due.
    Run,
}

/// A point in the journal: a count of batches. It is *safe* once a restart would find all of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(pub(in crate::store) u64);

impl Ticket {
    /// How many of this run's batches it covers.
    pub(crate) fn batches(self) -> u64 {
        self.0
    }
}

/// What a queue waits for before it acts on a change to one of its lanes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum SafePoint {
    /// No restart would find the change anyway.
    #[default]
    Now,
    Synced(Ticket),
    /// The index of an entry in a replicated queue's log.
    Committed(u64),
}

/// Names a block across turns, during which the block or its whole lane may go.
#[derive(Clone, Copy, Debug)]
pub(in crate::store) struct BlockId {
    pub lane: LaneId,
    /// Tells the lane from a later one that was given the same id.
    pub name: LaneName,
    pub first: Seq,
    /// Tells the block from a later one that was given the same numbers, after its own were taken back.
    pub edition: u16,
}

/// Names a segment within one store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::store) struct SegmentKey(pub u32);

/// Where a block is in a segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::store) struct Extent {
    pub segment: SegmentKey,
    pub offset: u32,
    pub len: u32,
    /// The share of `len` that each live message is taken to keep in use.
    pub weight: u32,
}

impl Extent {
    /// How many bytes of the segment so many of the block's messages keep in use.
    #[inline]
    pub fn weigh(self, messages: u16) -> u64 {
        u64::from(self.weight) * u64::from(messages)
    }
}
