//! The content of a journal batch: changes to lanes, with an entry between them whenever the lane differs.

use std::ops::Range;
use std::sync::Arc;

use super::{DiskField, EntryParts, ReplicaRecord, Splice, take, take_number};
use crate::store::values::{LaneChange, LaneName, LogEntry, Payload, Seq};
use crate::types::{Coalesce, QueueId, Record, SharedBody};

const LANE: u8 = 1;
const MESSAGE: u8 = 2;
const SETTLE: u8 = 3;
const MARK: u8 = 4;
const DELIVERY_BOUND: u8 = 5;
const CLOSED: u8 = 6;
const REPLICA: u8 = 7;

/// About what a change can add to a checkpoint besides its own bytes: a block's frame and index entry, or a bitmap.
const BLOCK_OVERHEAD: usize = 160;
/// A shorter log entry is quicker to copy than to write as a part of its own.
const SPLICE_FROM: usize = 4 << 10;

#[derive(Debug)]
pub(in crate::store) enum JournalEntry<'a> {
    /// The changes that follow are to this lane.
    Lane(LaneName),
    Change(LaneChange<'a>),
    /// The lane is gone. Only the entries of a replicated queue's log say so.
    Closed,
    Replica(QueueId, ReplicaRecord<'a>),
}

impl<'a> JournalEntry<'a> {
    /// `None` unless the batch holds whole entries and nothing else, so that a bad one is never half applied.
    pub fn decode_all(batch: &'a Payload) -> Option<Vec<Self>> {
        let mut entries = Vec::new();
        let mut rest = &batch.bytes[..];
        while !rest.is_empty() {
            entries.push(Self::decode(&mut rest, &batch.shared)?);
        }
        Some(entries)
    }

    fn decode(bytes: &mut &'a [u8], shared: &'a [SharedBody]) -> Option<Self> {
        let Some(record) = bytes.strip_prefix(&[REPLICA]) else { return Self::decode_change(bytes, shared) };
        *bytes = record;
        Some(Self::Replica(QueueId(take(bytes)?), ReplicaRecord::take(bytes)?))
    }

    /// Takes any entry but a replica's record.
    #[inline]
    pub fn decode_change(bytes: &mut &'a [u8], shared: &'a [SharedBody]) -> Option<Self> {
        let change = match take(bytes)? {
            CLOSED => return Some(Self::Closed),
            LANE => return Some(Self::Lane(take(bytes)?)),
            MESSAGE => {
                let seq = take_number(bytes)?;
                let record = Record::decode(bytes, shared).filter(|record| record.is_whole())?;
                LaneChange::Message(seq, record)
            }
            SETTLE => LaneChange::Settle { seqs: take(bytes)?..take(bytes)?, body_bytes: take(bytes)? },
            MARK => LaneChange::Mark(take(bytes)?, take(bytes)?),
            DELIVERY_BOUND => LaneChange::DeliveryBound(take(bytes)?),
            _ => return None,
        };
        Some(Self::Change(change))
    }
}

/// Builds the content of one batch.
#[derive(Debug, Default)]
pub(in crate::store) struct JournalEncoder {
    payload: Payload,
    shared_bytes: usize,
    splices: Vec<Splice>,
    spliced_bytes: usize,
    expansion: usize,
    has_messages: bool,
    /// The lane that the last change was to.
    lane: Option<LaneName>,
    /// The last change, if it is a settle. It is not encoded yet, so that the next settle can extend it.
    open_settle: Option<(Range<Seq>, u64)>,
}

impl JournalEncoder {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.payload.bytes.is_empty()
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.copied() + self.shared_bytes
    }

    /// The part of [`Self::len`] that is not shared with the queues.
    #[inline]
    pub fn copied(&self) -> usize {
        self.payload.bytes.len() + self.spliced_bytes
    }

    /// How much more room the changes take in blocks, where each queue has its own copy of a body.
    pub fn expansion(&self) -> usize {
        self.expansion
    }

    pub fn has_messages(&self) -> bool {
        self.has_messages
    }

    /// Always inlined, so that a caller with one kind of change pays for no match.
    #[inline(always)]
    pub fn push(&mut self, lane: LaneName, change: LaneChange) {
        match change {
            LaneChange::Message(seq, message) => self.push_message(lane, seq, message),
            LaneChange::Settle { seqs, body_bytes } => self.push_settle(lane, seqs, body_bytes),
            LaneChange::Mark(seq, mark) => {
                self.begin_entry(lane, MARK);
                seq.put(&mut self.payload.bytes);
                mark.put(&mut self.payload.bytes);
            }
            LaneChange::DeliveryBound(bound) => {
                self.begin_entry(lane, DELIVERY_BOUND);
                bound.put(&mut self.payload.bytes);
            }
        }
    }

    /// As [`Self::push`], for content that must be one run of bytes.
    #[inline]
    pub fn push_inline(&mut self, lane: LaneName, change: LaneChange) {
        let LaneChange::Message(seq, message) = change else { return self.push(lane, change) };
        self.begin_entry(lane, MESSAGE);
        self.has_messages = true;
        seq.put(&mut self.payload.bytes);
        message.encode_inline(&mut self.payload.bytes);
    }

    pub fn push_closed(&mut self, lane: LaneName) {
        self.begin_entry(lane, CLOSED);
        self.lane = None;
    }

    pub fn push_replica(&mut self, queue: QueueId, record: &ReplicaRecord) {
        self.begin_replica(queue);
        record.put(&mut self.payload.bytes);
    }

    /// Records a [`ReplicaRecord::Entry`] without copying its data. Only [`Self::finish_spliced`] may follow.
    pub fn push_entry(&mut self, queue: QueueId, index: u64, entry: &LogEntry) {
        self.begin_replica(queue);
        if let Some(parts) = EntryParts::of(&entry.data) {
            self.has_messages |= parts.has_messages;
            self.expansion += BLOCK_OVERHEAD;
        }
        let bytes = &mut self.payload.bytes;
        ReplicaRecord::put_entry_head(index, entry.term, entry.data.len(), bytes);
        if entry.data.len() < SPLICE_FROM {
            bytes.extend_from_slice(&entry.data);
        } else {
            self.splices.push(Splice { offset: bytes.len(), bytes: entry.data.clone() });
            self.spliced_bytes += entry.data.len();
        }
    }

    fn begin_replica(&mut self, queue: QueueId) {
        self.close_settle();
        (REPLICA, queue.0).put(&mut self.payload.bytes);
    }

    /// Returns what has been encoded, and starts again.
    pub fn finish(&mut self) -> Payload {
        let (payload, splices) = self.finish_spliced(Payload::default());
        assert!(splices.is_empty(), "only a journal batch has splices");
        payload
    }

    /// Returns what has been encoded, and starts again in `blank`.
    pub fn finish_spliced(&mut self, blank: Payload) -> (Payload, Vec<Splice>) {
        self.close_settle();
        let finished = std::mem::replace(self, Self { payload: blank, ..Self::default() });
        (finished.payload, finished.splices)
    }

    fn push_message(&mut self, lane: LaneName, seq: Seq, message: Record) {
        self.begin_entry(lane, MESSAGE);
        self.has_messages = true;
        let Payload { bytes, shared } = &mut self.payload;
        seq.put(bytes);
        if let Some(body) = message.shared_body() {
            // A message that fans out reaches its queues one after another, and its body should be written
            // only once. `encode` always adds the body to the end of the list. Removing the previous copy
            // first gives this record the same index as the previous one.
            let repeats_last_body = shared.last().is_some_and(|last| Arc::ptr_eq(last, body));
            if repeats_last_body {
                shared.pop();
                self.expansion += body.len();
            } else {
                self.shared_bytes += body.len();
            }
        }
        message.encode(bytes, shared);
    }

    fn push_settle(&mut self, lane: LaneName, seqs: Range<Seq>, body_bytes: u64) {
        if let Some((open_seqs, open_bytes)) = &mut self.open_settle
            && self.lane == Some(lane)
            && open_seqs.coalesce(&seqs)
        {
            *open_bytes += body_bytes;
            return;
        }
        self.close_settle();
        self.select_lane(lane);
        self.open_settle = Some((seqs, body_bytes));
    }

    #[inline]
    fn begin_entry(&mut self, lane: LaneName, tag: u8) {
        self.close_settle();
        self.select_lane(lane);
        tag.put(&mut self.payload.bytes);
    }

    #[inline]
    fn select_lane(&mut self, lane: LaneName) {
        if self.lane != Some(lane) {
            self.lane = Some(lane);
            self.expansion += BLOCK_OVERHEAD;
            LANE.put(&mut self.payload.bytes);
            lane.put(&mut self.payload.bytes);
        }
    }

    #[inline]
    fn close_settle(&mut self) {
        if let Some((seqs, body_bytes)) = self.open_settle.take() {
            let bytes = &mut self.payload.bytes;
            SETTLE.put(bytes);
            seqs.start.put(bytes);
            seqs.end.put(bytes);
            body_bytes.put(bytes);
        }
    }
}
