//! One queue's lanes on one node, with the part of its log that they do not reflect yet.

use std::collections::VecDeque;

use super::proposal::Proposal;
use crate::store::format::{EntryParts, JournalEncoder, JournalEntry, ReplicaRecord};
use crate::store::lanes::{Applied, Lanes};
use crate::store::values::{HardState, LaneChange, LaneId, LaneName, LogEntry, LogPosition, Seq, Undo};
use crate::types::QueueId;

/// A change that the lanes have before the entry with this index is committed.
#[derive(Clone, Copy, Debug)]
pub(super) struct Provisional {
    pub index: u64,
    pub lane: LaneId,
    pub undo: Undo,
}

#[derive(Debug)]
pub(crate) struct Replica {
    pub(super) queue: QueueId,
    pub(super) hard_state: HardState,
    pub(super) applied: LogPosition,
    pub(super) unapplied: VecDeque<LogEntry>,
    pub(super) lanes: Vec<LaneId>,
    /// Oldest first. A leader has these, and so does a follower that is catching up.
    pub(super) provisional: VecDeque<Provisional>,
    /// Present while this node leads.
    pub(super) proposal: Option<Box<Proposal>>,
    /// The journal cannot describe the replica until this many checkpoints have been taken.
    pub(super) needs_checkpoint: u64,
}

impl Replica {
    pub(super) fn new(queue: QueueId, applied: LogPosition) -> Self {
        Self {
            queue,
            hard_state: HardState::default(),
            applied,
            unapplied: VecDeque::new(),
            lanes: Vec::new(),
            provisional: VecDeque::new(),
            proposal: None,
            needs_checkpoint: 0,
        }
    }

    pub fn hard_state(&self) -> HardState {
        self.hard_state
    }

    pub fn applied(&self) -> &LogPosition {
        &self.applied
    }

    /// The entries that follow [`Self::applied`].
    pub fn unapplied(&self) -> impl Iterator<Item = &LogEntry> {
        self.unapplied.iter()
    }

    pub(super) fn last_index(&self) -> u64 {
        self.applied.index + self.unapplied.len() as u64
    }

    pub(super) fn adopt(&mut self, id: LaneId, lanes: &mut Lanes) {
        lanes.set_replicated(id, true);
        self.lanes.push(id);
    }

    pub(super) fn find_lane(&self, name: LaneName, lanes: &Lanes) -> Option<LaneId> {
        // A name comes from another node, which must not be able to reach any other queue's lanes.
        let name = LaneName { queue: self.queue, ..name };
        self.lanes.iter().copied().find(|&id| lanes[id].name() == name)
    }

    /// Finds or opens the lane.
    pub(super) fn lane(&mut self, name: LaneName, lanes: &mut Lanes) -> LaneId {
        self.find_lane(name, lanes).unwrap_or_else(|| {
            let id = lanes.open(LaneName { queue: self.queue, ..name }, true);
            self.adopt(id, lanes);
            id
        })
    }

    pub(super) fn close_lane(&mut self, id: LaneId, lanes: &mut Lanes) -> Applied {
        self.lanes.retain(|&other| other != id);
        lanes.close(id)
    }

    /// Replaces any entries from `index` on, which must follow the applied ones with no gap.
    pub(super) fn append(&mut self, index: u64, entry: LogEntry) {
        assert!((self.applied.index..=self.last_index()).contains(&(index - 1)), "the log has no gaps");
        self.unapplied.truncate((index - 1 - self.applied.index) as usize);
        self.unapplied.push_back(entry);
    }

    /// Applies the entries up to `index`.
    pub(super) fn apply_through(&mut self, index: u64, lanes: &mut Lanes) -> Applied {
        let mut outcome = Applied::default();
        while self.applied.index < index
            && let Some(LogEntry { term, data }) = self.unapplied.pop_front()
        {
            (self.applied.index, self.applied.term) = (self.applied.index + 1, term);
            let Some(parts) = EntryParts::of(&data) else { continue };
            (self.applied.next_run, self.applied.summary) = (parts.next_run, parts.summary.into());
            if self.proposal.is_some() {
                outcome |= self.finish_own_entry(lanes);
            } else {
                self.undo_all(lanes);
                outcome |= self.apply_changes(parts.changes, lanes, |_, _, _| {});
            }
        }
        if self.unapplied.is_empty() {
            self.unapplied.shrink_to_fit();
        }
        outcome
    }

    /// `bytes` have been checked. `before` sees each change before it is made.
    pub(super) fn apply_changes(
        &mut self,
        mut bytes: &[u8],
        lanes: &mut Lanes,
        mut before: impl FnMut(&mut Self, (LaneId, Seq), &LaneChange),
    ) -> Applied {
        let (mut lane, mut outcome) = (None, Applied::default());
        while let Some(entry) = JournalEntry::decode_change(&mut bytes, &[]) {
            match (entry, lane) {
                (JournalEntry::Lane(name), _) => lane = Some(self.lane(name, lanes)),
                // Only a repair, or a leader at fault, can lead to a number that the lane has passed.
                (JournalEntry::Change(LaneChange::Message(seq, _)), Some(id)) if seq < lanes[id].end() => {}
                (JournalEntry::Change(change), Some(id)) => {
                    before(self, (id, lanes[id].end()), &change);
                    outcome |= lanes.apply(id, change);
                }
                (JournalEntry::Closed, Some(id)) => {
                    outcome |= self.close_lane(id, lanes);
                    lane = None;
                }
                _ => {}
            }
        }
        outcome
    }

    /// Notes that a message with a body of this size is about to be added to a lane that has this `end`.
    pub(super) fn note_append(&mut self, index: u64, (lane, end): (LaneId, Seq), body_len: usize) {
        match self.provisional.back_mut() {
            Some(Provisional { index: last, lane: same, undo: Undo::Append { body_bytes, .. } })
                if (*last, *same) == (index, lane) =>
            {
                *body_bytes += body_len as u64;
            }
            _ => {
                let undo = Undo::Append { end, body_bytes: body_len as u64 };
                self.provisional.push_back(Provisional { index, lane, undo });
            }
        }
    }

    /// Leaves the lanes as the applied entries made them.
    pub(super) fn undo_all(&mut self, lanes: &mut Lanes) {
        for Provisional { lane, undo, .. } in std::mem::take(&mut self.provisional).into_iter().rev() {
            lanes.undo(lane, undo);
        }
    }

    /// Adds the records from which a restart rebuilds it, given its lanes as they are now.
    pub(super) fn describe(&self, lanes: &Lanes, records: &mut JournalEncoder) {
        records.push_replica(self.queue, &ReplicaRecord::Founded(self.applied.clone()));
        for &Provisional { lane, undo, .. } in self.provisional.iter().rev() {
            records.push_replica(self.queue, &ReplicaRecord::Undo(lanes[lane].name(), undo));
        }
        for (index, &LogEntry { term, ref data }) in (self.applied.index + 1..).zip(&self.unapplied) {
            records.push_replica(self.queue, &ReplicaRecord::Entry { index, term, data });
        }
        records.push_replica(self.queue, &ReplicaRecord::HardState(self.hard_state));
    }
}
