//! The lanes of replicated queues, and their Raft logs.
//!
//! The journal is the log: it records each entry once, and later that the entry is committed, on which a restart applies
//! it. An entry holds the changes that the journal would otherwise have recorded. The store keeps an entry only until it
//! is applied, and takes no part in deciding what is committed.
//!
//! | A replica's lanes change | Through |
//! |---|---|
//! | On a follower | [`Store::apply_entries`] |
//! | On the leader | The queue's usual calls, which also fill the next entry. See `proposal` |
//! | On a follower that the log cannot bring up to date | A copy of the leader's lanes. See `catch_up` |

mod catch_up;
mod mending;
mod proposal;
mod replay;
mod replica;

use std::collections::BTreeMap;

use bytes::Bytes;

pub(crate) use self::catch_up::{CopyProgress, LaneEnds};
pub(crate) use self::mending::DamagedBlock;
pub(crate) use self::proposal::Proposal;
pub(crate) use self::replica::Replica;
use super::Store;
use super::format::{JournalEncoder, ReplicaRecord};
use super::lanes::{Applied, Lanes};
use super::values::{
    HardState, LaneChange, LaneId, LaneName, LogEntry, LogPosition, Payload, SafePoint, Seq, Ticket,
};
use super::wakeups::Wakeups;
use crate::types::{ClockOffset, QueueId};

#[derive(Debug, Default)]
pub(super) struct Replicas {
    by_queue: BTreeMap<QueueId, Replica>,
    /// The queues whose next entry has gained its first change, or the first that somebody waits for.
    proposing: Vec<QueueId>,
    /// Those that are to be woken when a checkpoint is safe.
    awaiting_checkpoint: Vec<QueueId>,
}

impl Replicas {
    fn get_mut(&mut self, queue: QueueId) -> &mut Replica {
        self.by_queue.get_mut(&queue).expect("the queue has a replica here")
    }

    pub fn len(&self) -> usize {
        self.by_queue.len()
    }

    /// The records that go with a checkpoint of `lanes`.
    pub fn describe(&self, lanes: &Lanes) -> Payload {
        let mut records = JournalEncoder::default();
        self.by_queue.values().for_each(|replica| replica.describe(lanes, &mut records));
        records.finish()
    }

    /// `checkpoints` have been made safe since the start.
    pub fn wake_after_checkpoint(&mut self, checkpoints: u64, wakeups: &mut Wakeups) {
        let is_met = |queue: &mut QueueId| {
            self.by_queue.get(queue).is_none_or(|it| it.needs_checkpoint <= checkpoints)
        };
        self.awaiting_checkpoint.extract_if(.., is_met).for_each(|queue| wakeups.wake(queue));
    }
}

/// What every member does.
impl Store {
    pub(crate) fn replica(&self, queue: QueueId) -> Option<&Replica> {
        self.replicas.by_queue.get(&queue)
    }

    /// That of the times in the queue's messages and marks.
    pub(crate) fn clock_of(&self, queue: QueueId) -> ClockOffset {
        self.replica(queue).map(|replica| replica.hard_state.clock).unwrap_or_default()
    }

    /// Has the lanes that a queue drops from now on kept for [`Self::found_replica`], as if a restart had found them.
    pub(crate) fn keep_lanes(&mut self, queue: QueueId) {
        self.recovered.entry(queue).or_default();
    }

    /// Begins a log whose first entry stands for all the messages that the store has of the queue.
    pub(crate) fn found_replica(&mut self, queue: QueueId, hard_state: HardState, summary: &[u8]) {
        self.begin_replica(queue, hard_state, |replica, lanes| {
            replica.apply_through(u64::MAX, lanes);
            let next_runs = replica.lanes.iter().map(|&id| lanes[id].name().serial + 1);
            let next_run = next_runs.chain([LaneName::FIRST_RUN, replica.applied.next_run]).max();
            replica.applied = LogPosition {
                index: 1,
                term: 1,
                next_run: next_run.unwrap_or_default(),
                summary: summary.into(),
            };
        });
    }

    /// Drops whatever the store has of the queue, and leaves a replica that has only this `hard_state`.
    pub(crate) fn empty_replica(&mut self, queue: QueueId, hard_state: HardState) {
        self.begin_replica(queue, hard_state, |replica, lanes| {
            replica.lanes.drain(..).for_each(|id| _ = lanes.close(id));
            (replica.applied, replica.unapplied) = Default::default();
        });
    }

    /// Whether the store has a log or any lanes of a queue that is not open.
    pub(crate) fn has_any_of(&self, queue: QueueId) -> bool {
        self.replica(queue).is_some() || self.recovered.contains_key(&queue)
    }

    fn begin_replica(
        &mut self,
        queue: QueueId,
        hard_state: HardState,
        fill: impl FnOnce(&mut Replica, &mut Lanes),
    ) {
        let is_new = !self.has_any_of(queue);
        let mut replica = self
            .replicas
            .by_queue
            .remove(&queue)
            .unwrap_or_else(|| Replica::new(queue, LogPosition::default()));
        assert!(replica.proposal.is_none(), "a leader steps down before its replica is replaced");
        replica.undo_all(&mut self.lanes);
        self.recovered.remove(&queue).into_iter().flatten().for_each(|id| replica.adopt(id, &mut self.lanes));
        fill(&mut replica, &mut self.lanes);
        replica.hard_state = hard_state;
        if is_new {
            self.journal.record_replica(queue, &ReplicaRecord::Founded(replica.applied.clone()));
            self.journal.record_replica(queue, &ReplicaRecord::HardState(hard_state));
        }
        self.replicas.by_queue.insert(queue, replica);
        if !is_new {
            self.supersede(queue);
        }
    }

    /// For a change that the journal cannot record. Until a checkpoint has it, a restart finds the replica as it was.
    fn supersede(&mut self, queue: QueueId) {
        self.journal.record_replica(queue, &ReplicaRecord::Superseded);
        self.replicas.get_mut(queue).needs_checkpoint = self.checkpoints.demand();
        self.replicas.awaiting_checkpoint.push(queue);
        self.needs_tick = true;
    }

    /// For a queue that has been deleted. If it is open here, it keeps its lanes until it drops them.
    pub(crate) fn remove_replica(&mut self, queue: QueueId) {
        self.recovered.remove(&queue).into_iter().flatten().for_each(|id| self.drop_lane(id));
        let Some(mut replica) = self.replicas.by_queue.remove(&queue) else { return };
        let is_open = replica.proposal.as_ref().is_some_and(|proposal| proposal.is_open);
        if is_open {
            replica.remove_through(u64::MAX, &mut self.lanes);
        }
        for id in replica.lanes {
            self.lanes.set_replicated(id, false);
            if !is_open {
                self.drop_lane(id);
            }
        }
        self.checkpoints.note_outdated();
        self.needs_tick = true;
    }

    pub(crate) fn save_hard_state(&mut self, queue: QueueId, hard_state: HardState) {
        self.replicas.get_mut(queue).hard_state = hard_state;
        self.journal.record_replica(queue, &ReplicaRecord::HardState(hard_state));
    }

    /// Replaces any entries from `index` on. The entry must be [well formed](super::EntryParts::is_well_formed).
    pub(crate) fn append_entry(&mut self, queue: QueueId, index: u64, entry: LogEntry) {
        self.journal.record_entry(queue, index, &entry);
        self.replicas.get_mut(queue).append(index, entry);
    }

    /// Applies the entries up to `index`, which the saved hard state has as committed.
    pub(crate) fn apply_entries(&mut self, queue: QueueId, index: u64) {
        let replica = self.replicas.get_mut(queue);
        let outcome = replica.apply_through(index, &mut self.lanes);
        let awaited =
            replica.proposal.as_mut().and_then(|it| it.awaited.take_if(|awaited| *awaited <= index));
        self.note_applied(
            queue,
            Applied { wakes_reader: outcome.wakes_reader || awaited.is_some(), ..outcome },
        );
    }

    /// Whether a restart would find all that had been done to the replica when `ticket` was taken. If not,
    /// [`Self::poll_woken`] will name the queue.
    pub(crate) fn has_saved(&mut self, queue: QueueId, ticket: Ticket) -> bool {
        self.has_reached(queue, SafePoint::Synced(ticket))
            && self.replicas.get_mut(queue).needs_checkpoint <= self.checkpoints.last_safe()
    }
}

/// What the leader does.
impl Store {
    /// Lets a queue take the lanes. Every entry must have been applied.
    pub(crate) fn begin_leading(&mut self, queue: QueueId) {
        let replica = self.replicas.get_mut(queue);
        assert!(replica.unapplied.is_empty(), "a leader first applies its whole log");
        replica.undo_all(&mut self.lanes);
        replica.lanes.iter().for_each(|&id| self.lanes.resume(id));
        // A run that was taken back has left an empty lane, which the queue is about to drop.
        let next_runs = replica.lanes.iter().map(|&id| self.lanes[id].name().serial + 1);
        let next_run = next_runs.fold(replica.applied.next_run, u64::max);
        replica.proposal = Some(Proposal::new(replica.applied.index + 1, next_run));
    }

    /// Takes back all that is not applied. Lanes that the queue drops afterwards stay with the replica.
    pub(crate) fn stop_leading(&mut self, queue: QueueId) {
        let replica = self.replicas.get_mut(queue);
        replica.proposal = None;
        replica.undo_all(&mut self.lanes);
        replica.lanes.iter().for_each(|&id| self.lanes.resume(id));
        self.needs_tick = true;
    }

    /// `None` unless this node leads the queue.
    pub(crate) fn proposal(&self, queue: QueueId) -> Option<&Proposal> {
        self.replica(queue)?.proposal.as_deref()
    }

    /// As [`Proposal::barrier`], but only for the first delivery of the lane's messages up to `seq`.
    pub(crate) fn barrier_for(&self, id: LaneId, seq: Seq) -> u64 {
        self.replica(self.lanes[id].name().queue).map_or(0, |replica| replica.barrier_for(id, seq))
    }

    /// Returns the data of the entry that the queue has filled, which must then be proposed.
    pub(crate) fn finish_proposal(&mut self, queue: QueueId, summary: &[u8]) -> Bytes {
        self.replicas.get_mut(queue).proposal.as_mut().expect("only a leader proposes").finish(summary)
    }

    /// A queue that has something new to propose.
    pub(crate) fn poll_proposing(&mut self) -> Option<QueueId> {
        self.replicas.proposing.pop()
    }

    pub(crate) fn has_proposing(&self) -> bool {
        !self.replicas.proposing.is_empty()
    }

    /// Spares the next leader from flagging messages that this one has not handed out.
    pub(crate) fn lower_bounds(&mut self, queue: QueueId) {
        for id in self.replicas.get_mut(queue).lanes.clone() {
            self.lower_bound(id);
        }
    }
}

/// The replicated side of what queues call.
impl Store {
    #[inline(never)]
    pub(super) fn propose(&mut self, id: LaneId, change: LaneChange) {
        self.amend_proposal(id, |replica, lanes| replica.propose(id, change, lanes));
    }

    /// A queue that closes because its node was deposed leaves its lanes to the replica.
    pub(super) fn propose_drop(&mut self, id: LaneId) {
        if self.proposal(self.lanes[id].name().queue).is_some() {
            self.amend_proposal(id, |replica, lanes| replica.propose_close(id, lanes));
        }
    }

    fn amend_proposal(&mut self, id: LaneId, amend: impl FnOnce(&mut Replica, &mut Lanes)) {
        let queue = self.lanes[id].name().queue;
        let replica = self.replicas.get_mut(queue);
        let state = |replica: &Replica| replica.proposal.as_ref().map(|it| (it.is_empty(), it.barrier()));
        let before = state(replica);
        amend(replica, &mut self.lanes);
        if state(replica) != before {
            self.replicas.proposing.push(queue);
        }
    }

    /// `None` unless the queue is replicated.
    pub(super) fn open_replicated(
        &mut self,
        queue: QueueId,
        priority: u8,
        serial: Option<u64>,
    ) -> Option<LaneId> {
        let replica = self.replicas.by_queue.get_mut(&queue)?;
        let proposal = replica.proposal.as_mut().expect("only a leader's queue opens lanes");
        let serial = serial.unwrap_or(proposal.next_run);
        proposal.next_run = proposal.next_run.max(serial + 1);
        Some(replica.lane(LaneName { queue, priority, serial }, &mut self.lanes))
    }

    /// `None` unless the queue is replicated.
    pub(super) fn take_replicated(&mut self, queue: QueueId) -> Option<Vec<LaneId>> {
        let replica = self.replicas.by_queue.get_mut(&queue)?;
        replica.proposal.as_mut().expect("only a leader opens its queue").is_open = true;
        Some(replica.lanes.clone())
    }

    /// Returns whether the entry has been committed. If not, [`Self::poll_woken`] will name the queue.
    pub(super) fn has_committed(&mut self, queue: QueueId, index: u64) -> bool {
        // A queue that has been deleted commits nothing more, and has no restart to fear.
        let Some(Replica { applied, proposal: Some(proposal), .. }) = self.replicas.by_queue.get_mut(&queue)
        else {
            return true;
        };
        if applied.index < index {
            proposal.awaited = Some(proposal.awaited.map_or(index, |earlier| earlier.min(index)));
        }
        applied.index >= index
    }

    /// The first live message from `seq`, which is live, that is not waiting for its settle to commit.
    #[cold]
    pub(super) fn skip_settling(&self, id: LaneId, mut seq: Seq) -> Option<Seq> {
        let Some(proposal) = self.proposal(self.lanes[id].name().queue) else { return Some(seq) };
        while let Some(settling) = proposal.settling(id).find(|seqs| seqs.contains(&seq)) {
            seq = self.lanes[id].next_live(settling.end)?;
        }
        Some(seq)
    }

    /// How many live messages from `from` on wait for their settles to commit.
    #[cfg(any(test, feature = "checks"))]
    pub(super) fn count_settling(&self, id: LaneId, mut from: Seq) -> u64 {
        let Some(proposal) = self.proposal(self.lanes[id].name().queue) else { return 0 };
        let mut ranges: Vec<_> = proposal.settling(id).collect();
        ranges.sort_unstable_by_key(|seqs| seqs.start);
        let count = |seqs: std::ops::Range<Seq>| {
            let start = from.max(seqs.start);
            from = start.max(seqs.end);
            self.lanes.count_live(id, start) - self.lanes.count_live(id, from)
        };
        ranges.into_iter().map(count).sum()
    }
}
