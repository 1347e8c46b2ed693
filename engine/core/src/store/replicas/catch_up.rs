//! Bringing a replica up to date from another's lanes, when the log no longer reaches back to it.
//!
//! A committed lane and number name the same message on every replica, for ever. So the follower says where its lanes
//! end, and the leader sends the live messages beyond that, while its queue goes on. The follower *stages* them in its
//! lanes, as provisional changes that are not journaled. Once none is left to send, the leader takes an [`Outline`] in
//! that same turn. The follower *installs* it, which settles what has gone meanwhile, and a checkpoint makes that safe.

use std::collections::BTreeMap;
use std::ops::Range;

use super::replica::{Provisional, Replica};
use crate::store::Store;
use crate::store::format::{DiskField, JournalEncoder, LaneOutline, Outline, are_lane_changes};
use crate::store::lanes::{Lane, Lanes};
use crate::store::values::{LaneChange, LaneId, LaneName, LogPosition, Mark, Seq, Undo};
use crate::types::{Coalesce, QueueId};

/// No entry commits a staged message.
const STAGED: u64 = u64::MAX;

/// For each lane, the number from which on a follower lacks its messages.
#[derive(Debug)]
pub(crate) struct LaneEnds(BTreeMap<LaneName, Seq>);

impl LaneEnds {
    pub fn encode(&self, out: &mut Vec<u8>) {
        Vec::from_iter(self.0.iter().map(|(&name, &end)| (name, end))).put(out);
    }

    pub fn decode(mut bytes: &[u8]) -> Option<Self> {
        Vec::take(&mut bytes).map(|ends| Self(ends.into_iter().collect()))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CopyProgress {
    More,
    /// The queue is woken when the store has fetched the next message.
    Loading,
    /// The follower has been sent every live message that is committed.
    Done,
}

impl Replica {
    /// What `undo`s lead back to the applied entries, newest first.
    fn undos_of(&self, id: LaneId) -> impl Iterator<Item = Undo> {
        self.provisional.iter().rev().filter(move |change| change.lane == id).map(|change| change.undo)
    }

    pub(super) fn applied_end(&self, id: LaneId, lanes: &Lanes) -> Seq {
        let first_append = self.provisional.iter().find_map(|change| match *change {
            Provisional { lane, undo: Undo::Append { end, .. }, .. } if lane == id => Some(end),
            _ => None,
        });
        first_append.unwrap_or(lanes[id].end())
    }

    fn outline_lane(&self, id: LaneId, lanes: &Lanes) -> LaneOutline {
        let (lane, end) = (&lanes[id], self.applied_end(id, lanes));
        let (mut delivery_bound, mut body_bytes) = (lane.bound().journaled(), lane.body_bytes());
        let mut marks: BTreeMap<_, _> = lane.marks().collect();
        for undo in self.undos_of(id) {
            match undo {
                Undo::Append { body_bytes: added, .. } => body_bytes = body_bytes.wrapping_sub(added),
                Undo::Mark(seq, mark) => _ = marks.insert(seq, mark),
                Undo::DeliveryBound(bound) => delivery_bound = bound,
            }
        }
        marks.retain(|&seq, mark| seq < end && *mark != Mark::default() && lane.next_live(seq) == Some(seq));
        let (live, marks) = (live_runs(lane, end), marks.into_iter().collect());
        LaneOutline { name: lane.name(), end, delivery_bound, body_bytes, live, marks }
    }
}

fn live_runs(lane: &Lane, end: Seq) -> Vec<Range<Seq>> {
    let mut runs = Vec::<Range<Seq>>::new();
    for block in lane.blocks() {
        for at in block.live().runs() {
            let run = block.first() + Seq::from(at.start)..end.min(block.first() + Seq::from(at.end));
            if !run.is_empty() && !runs.last_mut().is_some_and(|last| last.coalesce(&run)) {
                runs.push(run);
            }
        }
    }
    runs
}

/// The leader's side.
impl Store {
    /// Encodes about `most` bytes of the committed messages beyond `ends`, and moves those on.
    pub(crate) fn copy_messages(
        &mut self,
        queue: QueueId,
        ends: &mut LaneEnds,
        most: usize,
    ) -> (Vec<u8>, CopyProgress) {
        let replica = self.replicas.get_mut(queue);
        let lanes: Vec<_> =
            replica.lanes.iter().map(|&id| (id, replica.applied_end(id, &self.lanes))).collect();
        let (mut chunk, mut progress) = (JournalEncoder::default(), CopyProgress::Done);
        for (id, end) in lanes {
            let next = ends.0.entry(self.lanes[id].name()).or_default();
            progress = self.copy_lane(id, next, end, most, &mut chunk);
            if progress != CopyProgress::Done {
                break;
            }
        }
        (chunk.finish().bytes, progress)
    }

    /// Adds the live messages from `next` up to `end`, until `chunk` has `most` bytes.
    pub(super) fn copy_lane(
        &mut self,
        id: LaneId,
        next: &mut Seq,
        end: Seq,
        most: usize,
        chunk: &mut JournalEncoder,
    ) -> CopyProgress {
        let name = self.lanes[id].name();
        while let Some(first) = self.lanes[id].next_live(*next).filter(|&seq| seq < end) {
            if chunk.len() >= most {
                return CopyProgress::More;
            }
            let Some(records) = self.read_on(id, first) else { return CopyProgress::Loading };
            for (seq, record) in (first..end).zip(records) {
                chunk.push_inline(name, LaneChange::Message(seq, record));
                *next = seq + 1;
            }
        }
        CopyProgress::Done
    }

    /// The lanes as the applied entries leave them. Those that have never had a message are left out.
    pub(crate) fn outline(&self, queue: QueueId) -> Outline {
        let replica = self.replica(queue).expect("the queue has a replica here");
        let mut lanes: Vec<_> =
            replica.lanes.iter().map(|&id| replica.outline_lane(id, &self.lanes)).collect();
        lanes.retain(|lane| lane.end > 0);
        lanes.sort_unstable_by_key(|lane| lane.name);
        Outline { next_run: replica.applied.next_run, lanes }
    }
}

/// The follower's side.
impl Store {
    /// Staged messages count, so that a transfer which was cut short goes on where it stopped.
    pub(crate) fn lane_ends(&self, queue: QueueId) -> LaneEnds {
        let ids = self.replica(queue).into_iter().flat_map(|replica| &replica.lanes);
        LaneEnds(ids.map(|&id| (self.lanes[id].name(), self.lanes[id].end())).collect())
    }

    /// Returns false, and stages nothing, if the `chunk` is malformed.
    pub(crate) fn stage(&mut self, queue: QueueId, chunk: &[u8]) -> bool {
        let is_well_formed = are_lane_changes(chunk, true);
        if is_well_formed {
            self.replicas.get_mut(queue).apply_changes(chunk, &mut self.lanes, |replica, lane, change| {
                if let LaneChange::Message(_, message) = change {
                    replica.note_append(STAGED, lane, message.body_len());
                }
            });
            self.needs_tick = true;
        }
        is_well_formed
    }

    pub(crate) fn discard_staged(&mut self, queue: QueueId) {
        self.replicas.get_mut(queue).undo_all(&mut self.lanes);
        self.needs_tick = true;
    }

    /// Whether the replica has every message that `outline` names.
    pub(crate) fn can_install(&self, queue: QueueId, outline: &Outline) -> bool {
        let replica = self.replica(queue).expect("the queue has a replica here");
        outline.lanes.iter().all(|wanted| {
            let Some(id) = replica.find_lane(wanted.name, &self.lanes) else { return wanted.live.is_empty() };
            let held = live_runs(&self.lanes[id], Seq::MAX);
            let has = |run: &Range<Seq>| {
                let around = held.get(held.partition_point(|held| held.end < run.end));
                around.is_some_and(|held| held.start <= run.start)
            };
            self.lanes[id].end() <= wanted.end && wanted.live.iter().all(has)
        })
    }

    /// Makes the replica that of a log which ends at this entry. [`Self::can_install`] must hold.
    pub(crate) fn install(
        &mut self,
        queue: QueueId,
        (index, term): (u64, u64),
        summary: &[u8],
        outline: &Outline,
    ) {
        let (replica, lanes) = (self.replicas.get_mut(queue), &mut self.lanes);
        (replica.provisional, replica.unapplied) = Default::default();
        replica.applied = LogPosition { index, term, next_run: outline.next_run, summary: summary.into() };
        let kept: Vec<_> = outline.lanes.iter().map(|wanted| replica.lane(wanted.name, lanes)).collect();
        for id in std::mem::replace(&mut replica.lanes, kept.clone()) {
            if !kept.contains(&id) {
                lanes.close(id);
            }
        }
        kept.into_iter().zip(&outline.lanes).for_each(|(id, wanted)| install_lane(id, wanted, lanes));
        self.supersede(queue);
    }
}

fn install_lane(id: LaneId, wanted: &LaneOutline, lanes: &mut Lanes) {
    let mut gap_start = 0;
    for run in wanted.live.iter().chain([&(wanted.end..wanted.end)]) {
        lanes.apply(id, LaneChange::Settle { seqs: gap_start..run.start, body_bytes: 0 });
        gap_start = run.end;
    }
    let outdated: Vec<_> = lanes[id].marks().map(|(seq, _)| (seq, Mark::default())).collect();
    // The outdated marks are cleared from the back, where that moves no others.
    for &(seq, mark) in outdated.iter().rev().chain(&wanted.marks) {
        lanes.apply(id, LaneChange::Mark(seq, mark));
    }
    lanes.apply(id, LaneChange::DeliveryBound(wanted.delivery_bound));
    lanes.correct_body_bytes(id, wanted.body_bytes);
    lanes.skip_to(id, wanted.end);
}
