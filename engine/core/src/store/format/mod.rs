//! The files' names and bytes, as `docs/storage.md` specifies them. Numbers are little-endian.

mod block;
mod file_name;
mod frame;
mod index;
mod journal;
mod replica;
mod seal;

use std::ops::Range;

pub(super) use self::block::StoredBlock;
pub(super) use self::file_name::{DRAFT_SUFFIX, FileName, JournalFile, ShardEpoch};
pub(super) use self::frame::{DiskFrame, DiskFrameKind, DiskHeader, Splice};
pub(super) use self::index::{
    BlockLocation, CheckpointFile, IndexLabel, IndexedBlock, IndexedLane, lanes_in,
};
pub(super) use self::journal::{JournalEncoder, JournalEntry};
pub(crate) use self::replica::{EntryParts, Outline};
pub(super) use self::replica::{LaneOutline, ReplicaRecord, are_lane_changes};
pub(super) use self::seal::Seal;
use super::values::{BLOCK_CAPACITY, Bits, LaneName, Mark, PackedMark, Words};
use crate::types::QueueId;

/// Version 2 only adds to version 1, so one reader serves both.
pub(super) const VERSION: u16 = 2;
/// Journal batches start on multiples of this, so that a torn write cannot harm the batch before.
pub(super) const SECTOR: u64 = 512;

/// No epoch, batch or message is ever numbered this high. Refusing one that is keeps sums from overflowing.
pub(super) const MAX_NUMBER: u64 = 1 << 55;

/// A value with a fixed encoding.
pub(super) trait DiskField: Sized {
    fn put(&self, out: &mut Vec<u8>);
    fn take(bytes: &mut &[u8]) -> Option<Self>;
}

fn take<T: DiskField>(bytes: &mut &[u8]) -> Option<T> {
    T::take(bytes)
}

fn take_number(bytes: &mut &[u8]) -> Option<u64> {
    take(bytes).filter(|&number| number < MAX_NUMBER)
}

macro_rules! integer_fields {
    ($($integer:ty)*) => {$(
        impl DiskField for $integer {
            #[inline]
            fn put(&self, out: &mut Vec<u8>) {
                out.extend_from_slice(&self.to_le_bytes());
            }

            #[inline]
            fn take(bytes: &mut &[u8]) -> Option<Self> {
                Some(Self::from_le_bytes(bytes.split_off(..size_of::<Self>())?.try_into().ok()?))
            }
        }
    )*};
}
integer_fields!(u8 u16 u32 u64);

impl<A: DiskField, B: DiskField> DiskField for (A, B) {
    fn put(&self, out: &mut Vec<u8>) {
        self.0.put(out);
        self.1.put(out);
    }

    fn take(bytes: &mut &[u8]) -> Option<Self> {
        Some((take(bytes)?, take(bytes)?))
    }
}

impl DiskField for Range<u64> {
    fn put(&self, out: &mut Vec<u8>) {
        (self.start, self.end).put(out);
    }

    fn take(bytes: &mut &[u8]) -> Option<Self> {
        Some(take(bytes)?..take(bytes)?)
    }
}

/// A count, and then the items.
impl<T: DiskField> DiskField for Vec<T> {
    fn put(&self, out: &mut Vec<u8>) {
        (self.len() as u32).put(out);
        self.iter().for_each(|item| item.put(out));
    }

    fn take(bytes: &mut &[u8]) -> Option<Self> {
        (0..take::<u32>(bytes)?).map(|_| take(bytes)).collect()
    }
}

/// Set in the queue's id if the lane's whole number follows, rather than just its priority.
const HAS_SERIAL: u64 = 1 << 63;

impl LaneName {
    /// Its serial and priority in one word.
    fn number(self) -> u64 {
        self.serial << u8::BITS | u64::from(self.priority)
    }

    fn numbered(queue: u64, number: u64) -> Self {
        Self { queue: QueueId(queue), priority: number as u8, serial: number >> u8::BITS }
    }
}

impl DiskField for LaneName {
    fn put(&self, out: &mut Vec<u8>) {
        if self.serial == Self::MAIN {
            self.queue.0.put(out);
            self.priority.put(out);
        } else {
            (self.queue.0 | HAS_SERIAL).put(out);
            self.number().put(out);
        }
    }

    fn take(bytes: &mut &[u8]) -> Option<Self> {
        let queue: u64 = take(bytes)?;
        let number = if queue & HAS_SERIAL == 0 { take::<u8>(bytes)?.into() } else { take(bytes)? };
        Some(Self::numbered(queue & !HAS_SERIAL, number))
    }
}

impl DiskField for Mark {
    fn put(&self, out: &mut Vec<u8>) {
        let PackedMark { flags, returns, value } = (*self).into();
        flags.put(out);
        returns.put(out);
        if PackedMark::has_value(flags) {
            value.put(out);
        }
    }

    fn take(bytes: &mut &[u8]) -> Option<Self> {
        let (flags, returns) = (take(bytes)?, take(bytes)?);
        let value = if PackedMark::has_value(flags) { take(bytes)? } else { 0 };
        PackedMark { flags, returns, value }.unpack()
    }
}

const RUN: u8 = 0;
const MAP: u8 = 1;

impl DiskField for Bits {
    fn put(&self, out: &mut Vec<u8>) {
        match self {
            Self::Run(run) => {
                RUN.put(out);
                run.start.put(out);
                run.end.put(out);
            }
            Self::Map(words) => {
                MAP.put(out);
                words.iter().for_each(|word| word.put(out));
            }
        }
    }

    fn take(bytes: &mut &[u8]) -> Option<Self> {
        match take(bytes)? {
            RUN => {
                let (start, end) = (take(bytes)?, take(bytes)?);
                (start <= end && end <= BLOCK_CAPACITY).then_some(Self::Run(start..end))
            }
            MAP => {
                let mut words = Box::<Words>::default();
                for word in words.iter_mut() {
                    *word = take(bytes)?;
                }
                Some(Self::Map(words))
            }
            _ => None,
        }
    }
}
