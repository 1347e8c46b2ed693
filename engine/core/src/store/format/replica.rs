//! What the journal and checkpoints hold of a replicated queue beside its lanes, and the layout of its log's entries.

use std::ops::Range;

use super::{DiskField, JournalEntry, MAX_NUMBER, take, take_number};
use crate::store::values::{HardState, LaneChange, LaneName, LogPosition, Mark, Seq, Undo};
use crate::types::ClockOffset;

const FOUNDED: u8 = 1;
const HARD_STATE: u8 = 2;
const ENTRY: u8 = 3;
const UNDO: u8 = 4;
const SUPERSEDED: u8 = 5;

#[derive(Debug)]
pub(in crate::store) enum ReplicaRecord<'a> {
    /// The queue's lanes, as they stand, are the outcome of the log up to here.
    Founded(LogPosition),
    HardState(HardState),
    /// It replaces any entries from `index` on.
    Entry {
        index: u64,
        term: u64,
        data: &'a [u8],
    },
    /// Only in a checkpoint, whose lanes may have changes that were not committed. The newest comes first.
    Undo(LaneName, Undo),
    /// The replica was replaced by one that only a later checkpoint holds, so the records after this one do not apply.
    Superseded,
}

impl<'a> ReplicaRecord<'a> {
    pub(super) fn put(&self, out: &mut Vec<u8>) {
        match self {
            Self::Founded(LogPosition { index, term, next_run, summary }) => {
                FOUNDED.put(out);
                [index, term, next_run].iter().for_each(|word| word.put(out));
                put_bytes(summary, out);
            }
            Self::HardState(HardState { node, generation, term, vote, commit, clock }) => {
                HARD_STATE.put(out);
                generation.put(out);
                [node, term, vote, commit, &clock.0.cast_unsigned()].iter().for_each(|word| word.put(out));
            }
            Self::Entry { index, term, data } => {
                Self::put_entry_head(*index, *term, data.len(), out);
                out.extend_from_slice(data);
            }
            Self::Undo(lane, undo) => {
                UNDO.put(out);
                lane.put(out);
                undo.put(out);
            }
            Self::Superseded => SUPERSEDED.put(out),
        }
    }

    /// All of an entry's record but its data, which has `len` bytes.
    pub(super) fn put_entry_head(index: u64, term: u64, len: usize, out: &mut Vec<u8>) {
        (ENTRY, (index, (term, len as u32))).put(out);
    }

    pub(super) fn take(bytes: &mut &'a [u8]) -> Option<Self> {
        Some(match take(bytes)? {
            FOUNDED => Self::Founded(LogPosition {
                index: take_number(bytes)?,
                term: take_number(bytes)?,
                next_run: take_number(bytes)?,
                summary: take_bytes(bytes)?.into(),
            }),
            HARD_STATE => Self::HardState(HardState {
                generation: take(bytes)?,
                node: take(bytes)?,
                term: take_number(bytes)?,
                vote: take(bytes)?,
                commit: take_number(bytes)?,
                clock: ClockOffset(take::<u64>(bytes)?.cast_signed()),
            }),
            ENTRY => Self::Entry {
                index: take_number(bytes)?,
                term: take_number(bytes)?,
                data: take_bytes(bytes).filter(|data| EntryParts::is_well_formed(data))?,
            },
            UNDO => Self::Undo(take(bytes)?, take(bytes)?),
            SUPERSEDED => Self::Superseded,
            _ => return None,
        })
    }
}

fn put_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    (bytes.len() as u32).put(out);
    out.extend_from_slice(bytes);
}

fn take_bytes<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len: u32 = take(bytes)?;
    bytes.split_off(..len as usize)
}

impl DiskField for Undo {
    fn put(&self, out: &mut Vec<u8>) {
        match *self {
            Self::Append { end, body_bytes } => (1_u8, (end, body_bytes)).put(out),
            Self::Mark(seq, mark) => (2_u8, (seq, mark)).put(out),
            Self::DeliveryBound(bound) => (3_u8, bound).put(out),
        }
    }

    fn take(bytes: &mut &[u8]) -> Option<Self> {
        match take::<u8>(bytes)? {
            1 => Some(Self::Append { end: take_number(bytes)?, body_bytes: take(bytes)? }),
            2 => Some(Self::Mark(take(bytes)?, take(bytes)?)),
            3 => Some(Self::DeliveryBound(take(bytes)?)),
            _ => None,
        }
    }
}

/// The data of a log entry: changes as the journal encodes them, the summary, and then the lengths and flags, which are
/// known only once the changes have been encoded. The first entry of a leader has no data at all.
#[derive(Clone, Copy, Debug)]
pub(crate) struct EntryParts<'a> {
    pub(in crate::store) changes: &'a [u8],
    /// What the queue's group knows beside its lanes. It replaces the last entry's.
    pub summary: &'a [u8],
    pub(in crate::store) next_run: u64,
    pub(in crate::store) has_messages: bool,
}

impl<'a> EntryParts<'a> {
    const TRAILER: usize = size_of::<u32>() + size_of::<u64>() + size_of::<u8>();

    /// Completes an entry whose `data` has its changes.
    pub(in crate::store) fn finish(data: &mut Vec<u8>, summary: &[u8], next_run: u64, has_messages: bool) {
        data.reserve_exact(summary.len() + Self::TRAILER);
        data.extend_from_slice(summary);
        (summary.len() as u32, (next_run, u8::from(has_messages))).put(data);
    }

    pub fn of(data: &'a [u8]) -> Option<Self> {
        let (content, mut trailer) = data.split_at_checked(data.len().checked_sub(Self::TRAILER)?)?;
        let summary_len: u32 = take(&mut trailer)?;
        let (changes, summary) = content.split_at(content.len().checked_sub(summary_len as usize)?);
        let (next_run, has_messages) = (take_number(&mut trailer)?, take::<u8>(&mut trailer)? != 0);
        Some(Self { changes, summary, next_run, has_messages })
    }

    pub fn is_well_formed(data: &'a [u8]) -> bool {
        data.is_empty() || Self::of(data).is_some_and(|parts| are_lane_changes(parts.changes, false))
    }
}

/// Whether `bytes` are whole changes to lanes, and if need be `only_messages`. Every message must be persistent.
pub(in crate::store) fn are_lane_changes(mut bytes: &[u8], only_messages: bool) -> bool {
    while !bytes.is_empty() {
        let is_allowed = match JournalEntry::decode_change(&mut bytes, &[]) {
            Some(JournalEntry::Lane(name)) => name.serial < MAX_NUMBER,
            Some(JournalEntry::Change(LaneChange::Message(_, message))) => message.is_persistent(),
            Some(_) => !only_messages,
            None => false,
        };
        if !is_allowed {
            return false;
        }
    }
    true
}

/// All that a replica's lanes hold but the bytes of their messages.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Outline {
    pub(in crate::store) next_run: u64,
    /// In order of name.
    pub(in crate::store) lanes: Vec<LaneOutline>,
}

#[derive(Debug, PartialEq, Eq)]
pub(in crate::store) struct LaneOutline {
    pub name: LaneName,
    pub end: Seq,
    pub delivery_bound: Seq,
    pub body_bytes: u64,
    /// In order, and with gaps between them.
    pub live: Vec<Range<Seq>>,
    pub marks: Vec<(Seq, Mark)>,
}

impl Outline {
    pub fn encode(&self, out: &mut Vec<u8>) {
        self.next_run.put(out);
        self.lanes.put(out);
    }

    pub fn decode(mut bytes: &[u8]) -> Option<Self> {
        let outline = Self { next_run: take_number(&mut bytes)?, lanes: take(&mut bytes)? };
        (bytes.is_empty() && outline.lanes.is_sorted_by(|a, b| a.name < b.name)).then_some(outline)
    }
}

impl DiskField for LaneOutline {
    fn put(&self, out: &mut Vec<u8>) {
        self.name.put(out);
        [self.end, self.delivery_bound, self.body_bytes].iter().for_each(|word| word.put(out));
        self.live.put(out);
        self.marks.put(out);
    }

    fn take(bytes: &mut &[u8]) -> Option<Self> {
        let (name, end, delivery_bound, body_bytes) =
            (take(bytes)?, take_number(bytes)?, take(bytes)?, take(bytes)?);
        let (live, marks): (Vec<Range<Seq>>, _) = (take(bytes)?, take(bytes)?);
        let is_in_order = live.iter().flat_map(|run| [run.start, run.end]).chain([end]).is_sorted();
        is_in_order.then_some(Self { name, end, delivery_bound, body_bytes, live, marks })
    }
}
