//! How a leader's queue changes its lanes before the changes are committed.
//!
//! A queue reads what it has just written, so messages, marks and bounds take effect at once, and are undone if the node
//! is deposed first. A settle cannot be undone, so it waits for its commit, and meanwhile is only hidden from the queue.

use std::collections::VecDeque;
use std::ops::Range;

use bytes::Bytes;

use super::replica::{Provisional, Replica};
use crate::store::format::{EntryParts, JournalEncoder};
use crate::store::lanes::{Applied, Lanes};
use crate::store::values::{LaneChange, LaneId, Seq, Undo};
use crate::types::Coalesce;

#[derive(Debug)]
enum Removal {
    Settle { seqs: Range<Seq>, body_bytes: u64 },
    Close,
}

/// The entry that a leader is filling, and what it has left to do for the earlier ones.
#[derive(Debug)]
pub(crate) struct Proposal {
    index: u64,
    changes: JournalEncoder,
    barrier: u64,
    /// Each with the index of its entry, in order.
    removals: VecDeque<(u64, LaneId, Removal)>,
    pub(super) next_run: u64,
    /// The queue is to be woken once this entry is committed.
    pub(super) awaited: Option<u64>,
    /// A queue has taken the lanes, and will drop them when it is deleted.
    pub(super) is_open: bool,
}

impl Proposal {
    pub(super) fn new(index: u64, next_run: u64) -> Box<Self> {
        Box::new(Self {
            index,
            changes: JournalEncoder::default(),
            barrier: 0,
            removals: VecDeque::new(),
            next_run,
            awaited: None,
            is_open: false,
        })
    }

    /// The index that the entry will have.
    pub fn index(&self) -> u64 {
        self.index
    }

    pub fn len(&self) -> usize {
        self.changes.len()
    }

    pub fn is_empty(&self) -> bool {
        self.changes.is_empty()
    }

    /// The entry that must be committed before anybody may learn of the lanes as they are now. Settles do not move
    /// it, since nothing that is handed out depends on them.
    pub fn barrier(&self) -> u64 {
        self.barrier
    }

    /// Returns the entry's data, and starts the next.
    pub(super) fn finish(&mut self, summary: &[u8]) -> Bytes {
        let has_messages = self.changes.has_messages();
        let mut data = self.changes.finish().bytes;
        EntryParts::finish(&mut data, summary, self.next_run, has_messages);
        data.shrink_to_fit();
        self.index += 1;
        data.into()
    }

    /// The ranges of a lane that are settled but for their commit.
    pub(super) fn settling(&self, id: LaneId) -> impl Iterator<Item = Range<Seq>> {
        self.removals.iter().filter_map(move |(_, lane, removal)| match removal {
            Removal::Settle { seqs, .. } if *lane == id => Some(seqs.clone()),
            _ => None,
        })
    }

    fn settle(&mut self, id: LaneId, seqs: Range<Seq>, body_bytes: u64) {
        if let Some((index, lane, Removal::Settle { seqs: last, body_bytes: sum })) = self.removals.back_mut()
            && (*index, *lane) == (self.index, id)
            && last.coalesce(&seqs)
        {
            *sum += body_bytes;
        } else {
            self.removals.push_back((self.index, id, Removal::Settle { seqs, body_bytes }));
        }
    }
}

impl Replica {
    fn leading(&mut self) -> &mut Proposal {
        self.proposal.as_mut().expect("only a leader's queue changes lanes")
    }

    pub(super) fn propose(&mut self, id: LaneId, mut change: LaneChange, lanes: &mut Lanes) {
        let (index, lane) = (self.leading().index, &lanes[id]);
        let (name, end) = (lane.name(), lane.end());
        let mut note = |undo| self.provisional.push_back(Provisional { index, lane: id, undo });
        match &mut change {
            LaneChange::Settle { seqs, body_bytes } => {
                // By the time of its commit the lane may be longer.
                *seqs = seqs.start.min(end)..seqs.end.min(end);
                if seqs.is_empty() && *body_bytes == 0 {
                    return;
                }
                lanes.note_settling(id, seqs.end);
                self.leading().settle(id, seqs.clone(), *body_bytes);
                return self.leading().changes.push(name, change);
            }
            LaneChange::Mark(seq, _) => note(Undo::Mark(*seq, lane.mark(*seq))),
            LaneChange::DeliveryBound(_) => note(Undo::DeliveryBound(lane.bound().journaled())),
            LaneChange::Message(_, message) => self.note_append(index, (id, end), message.body_len()),
        }
        lanes.apply(id, change.clone());
        let proposal = self.leading();
        proposal.barrier = index;
        proposal.changes.push_inline(name, change);
    }

    /// The entry that must be committed before the first delivery of `seq`, and so of any message before it in its lane.
    pub(super) fn barrier_for(&self, id: LaneId, seq: Seq) -> u64 {
        // So many changes are mostly marks, and not worth a search for each delivery.
        const MOST_SEARCHED: usize = 64;
        let is_needed = |change: &&Provisional| {
            change.lane == id
                && matches!(change.undo, Undo::Append { end, .. } | Undo::DeliveryBound(end) if end <= seq)
        };
        let mut newest_first = self.provisional.iter().rev();
        let found = newest_first.by_ref().take(MOST_SEARCHED).find(is_needed).or_else(|| newest_first.next());
        found.map_or(0, |change| change.index)
    }

    pub(super) fn propose_close(&mut self, id: LaneId, lanes: &Lanes) {
        let proposal = self.leading();
        proposal.removals.push_back((proposal.index, id, Removal::Close));
        proposal.changes.push_closed(lanes[id].name());
    }

    /// Does what is left of the entry that has just been applied.
    pub(super) fn finish_own_entry(&mut self, lanes: &mut Lanes) -> Applied {
        let index = self.applied.index;
        while self.provisional.pop_front_if(|change| change.index <= index).is_some() {}
        if self.provisional.is_empty() {
            self.provisional.shrink_to_fit();
        }
        self.remove_through(index, lanes)
    }

    pub(super) fn remove_through(&mut self, last: u64, lanes: &mut Lanes) -> Applied {
        let mut outcome = Applied::default();
        while let Some((_, id, removal)) = self.leading().removals.pop_front_if(|(index, ..)| *index <= last)
        {
            outcome |= match removal {
                Removal::Settle { seqs, body_bytes } => {
                    lanes.apply(id, LaneChange::Settle { seqs, body_bytes })
                }
                Removal::Close => self.close_lane(id, lanes),
            };
        }
        if self.leading().removals.is_empty() {
            self.leading().removals.shrink_to_fit();
        }
        outcome
    }
}
