//! Held-back letters that have moved to disk, where any number of them costs no memory.
//!
//! Each is copied to a lane of its own source, with what is known about it in front of its properties. It
//! has no mark there, except while it is checked out for another try.

use std::ops::Range;

use super::letter::{Letter, Stored, StoredMessage};
use crate::store::{LaneId, LaneSummary, Mark, Seq, Store};
use crate::topology::{QueueDef, QueueKind, Topology};
use crate::types::{ForwardCause, Message, MessageFlags, RecordBuf};

pub(crate) const OVERFLOW_PRIORITY: u8 = u8::MAX;

/// Whether `source` may have an overflow lane, having no other use for [`OVERFLOW_PRIORITY`]. Outside a cluster a classic
/// queue needs none, since it holds back only the letters that a restart found, and those get just one try.
pub(super) fn is_allowed_for(source: &QueueDef, topology: &Topology) -> bool {
    match source.kind {
        QueueKind::Quorum | QueueKind::Delay => true,
        QueueKind::Classic => {
            topology.cluster_id().is_some() && source.settings.max_priority < OVERFLOW_PRIORITY
        }
    }
}

#[derive(Debug)]
pub(super) struct OverflowLane {
    lane: LaneId,
    end: Seq,
    /// The part of the lane that the current round of retries has yet to check out.
    round: Range<Seq>,
    /// These three leave out the letters that are checked out.
    len: u64,
    body_bytes: u64,
    persistent_bytes: u64,
}

/// The store is fetching a message, and will wake the source when it has.
pub(crate) struct Loading;

impl OverflowLane {
    pub fn open(source: &QueueDef, store: &mut Store) -> Self {
        let lane = store.open_lane(source.address.id, OVERFLOW_PRIORITY, source.durable);
        Self { lane, end: 0, round: 0..0, len: 0, body_bytes: 0, persistent_bytes: 0 }
    }

    /// The caller must [`Self::count_out`] the letters that were checked out, which are those with a mark.
    pub fn recovered(lane: LaneId, LaneSummary { end, live, body_bytes, .. }: LaneSummary) -> Self {
        Self { lane, end, round: 0..end, len: live, body_bytes, persistent_bytes: body_bytes }
    }

    pub fn lane(&self) -> LaneId {
        self.lane
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn body_bytes(&self) -> u64 {
        self.body_bytes
    }

    /// Copies a letter here, unless it is lost. The caller settles the original. If it `is_due`, the current round
    /// will come to the copy.
    pub fn push(&mut self, letter: &Letter, is_due: bool, store: &mut Store) -> Result<(), Loading> {
        let message = letter.read(store).ok_or(Loading)?;
        if message.flags.has(MessageFlags::LOST) {
            return Ok(());
        }
        let properties = &[&letter.prefix(), message.properties].concat();
        let copy = RecordBuf::from(Message { properties, ..message });
        let seq = store.append(self.lane, copy.record());
        self.end = seq + 1;
        if is_due {
            self.round = if self.is_in_round() { self.round.start } else { seq }..self.end;
        }
        self.count_in(letter.message());
        Ok(())
    }

    pub fn start_round(&mut self) {
        self.round = 0..self.end;
    }

    pub fn end_round(&mut self) {
        self.round = 0..0;
    }

    pub fn is_in_round(&self) -> bool {
        !self.round.is_empty()
    }

    /// The next letter of the round, which stays in the lane. The caller marks it.
    pub fn check_out(&mut self, store: &mut Store) -> Result<Option<Letter>, Loading> {
        let live = std::iter::successors(store.next_live(self.lane, self.round.start), |seq| {
            store.next_live(self.lane, seq + 1)
        });
        let mut in_round = live.take_while(|&seq| seq < self.round.end);
        let Some(seq) = in_round.find(|&seq| store.mark(self.lane, seq) == Mark::default()) else {
            self.end_round();
            return Ok(None);
        };
        let record = store.read(self.lane, seq).ok_or(Loading)?;
        let message = StoredMessage::of(self.lane, seq, record);
        self.round.start = seq + 1;
        self.count_out(message);
        let letter = if record.is_lost() {
            // Its cause is lost too, and does not matter, since it is dropped when it is read to be sent.
            Letter::recovered(message, Stored::InOverflow { current: false }, ForwardCause::DelayEnded, false)
        } else {
            Letter::checked_out(message, record.message().properties)
        };
        if self.len == 0 && self.body_bytes > 0 {
            // These are the bytes of lost letters, whose sizes were lost with them.
            store.settle(self.lane, self.end..self.end, std::mem::take(&mut self.persistent_bytes));
            self.body_bytes = 0;
        }
        Ok(Some(letter))
    }

    /// Takes back a letter whose copy here still says all that is known about it.
    pub fn check_in(&mut self, letter: &Letter, store: &mut Store) {
        store.set_mark(self.lane, letter.message().seq, Mark::default());
        self.count_in(letter.message());
    }

    /// Settles all but the letters that are checked out.
    pub fn purge(&mut self, store: &mut Store) {
        let checked_out: Vec<_> = store.marks(self.lane).map(|(seq, _)| seq).collect();
        let mut start = 0;
        for end in checked_out.into_iter().chain([self.end]) {
            store.settle(self.lane, start..end, std::mem::take(&mut self.persistent_bytes));
            start = end + 1;
        }
        (self.len, self.body_bytes, self.round) = (0, 0, 0..0);
    }

    fn count_in(&mut self, message: StoredMessage) {
        self.len += 1;
        self.body_bytes += u64::from(message.body_size);
        self.persistent_bytes += message.persistent_bytes();
    }

    pub fn count_out(&mut self, message: StoredMessage) {
        self.len -= 1;
        self.body_bytes -= u64::from(message.body_size);
        self.persistent_bytes -= message.persistent_bytes();
    }
}
