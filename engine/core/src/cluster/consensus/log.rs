//! The Raft log in memory, which is all that `raft` reads, and the writes that keep the disk in step with it.

use raft::eraftpb::{ConfState, Entry, HardState, Snapshot};
use raft::{GetEntriesContext, RaftState, Storage};

use super::entries::Entries;
use super::message::{from_entry, to_entry};
use crate::topology::{AppliedState, EntryContent, LogEntry, RecordWrite, ReplicaRecord, TopologyRecord};

/// Applied entries are kept up to these sizes, so that a member that was briefly away needs no snapshot.
const KEPT_ENTRIES: u64 = 1024;
const KEPT_BYTES: usize = 1 << 20;

#[derive(Default)]
pub(super) struct Log {
    hard_state: HardState,
    pub applied: AppliedState,
    entries: Entries,
    writes: Vec<RecordWrite>,
}

impl Log {
    /// `records` are in order of key.
    pub fn restore(records: Vec<ReplicaRecord>) -> Self {
        let mut log = Self::default();
        for record in records {
            match record {
                ReplicaRecord::HardState { term, vote, commit } => {
                    log.hard_state = HardState { term, vote, commit, ..HardState::default() };
                }
                ReplicaRecord::Applied(applied) => log.applied = applied,
                ReplicaRecord::Compacted { index, term } => log.entries = Entries::after(index, term),
                ReplicaRecord::Entry(entry) => log.entries.push(to_entry(entry)),
                _ => {}
            }
        }
        log
    }

    pub fn hard_state(&self) -> &HardState {
        &self.hard_state
    }

    pub fn set_hard_state(&mut self, hard_state: HardState) {
        self.hard_state = hard_state;
    }

    /// Replaces any entries from the first of these on.
    pub fn append(&mut self, entries: Vec<Entry>) {
        let Some(first) = entries.first() else { return };
        while let Some(replaced) = self.entries.pop_newest_if(|entry| entry.index >= first.index) {
            self.note_dropped(&replaced);
        }
        for entry in entries {
            self.put(ReplicaRecord::Entry(from_entry(&entry)));
            self.entries.push(entry);
        }
    }

    /// Starts again from a snapshot, whose last entry had `term`.
    pub fn reset(&mut self, applied: AppliedState, term: u64) {
        while let Some(dropped) = self.entries.pop_newest_if(|_| true) {
            self.note_dropped(&dropped);
        }
        self.entries = Entries::after(applied.index, term);
        self.hard_state.commit = self.hard_state.commit.max(applied.index);
        self.hard_state.term = self.hard_state.term.max(term);
        self.applied = applied;
    }

    pub fn unapplied(&self) -> Vec<LogEntry> {
        let entries = self.entries.slice(self.applied.index + 1..self.entries.last_index() + 1, None);
        entries.expect("only applied entries are dropped").iter().map(from_entry).collect()
    }

    pub fn compact(&mut self) {
        while let bytes = self.entries.bytes()
            && let Some(oldest) = self.entries.pop_oldest_if(|oldest| {
                let applied = (self.applied.index + 1).saturating_sub(oldest.index);
                applied > KEPT_ENTRIES || applied > 0 && bytes > KEPT_BYTES
            })
        {
            self.note_dropped(&oldest);
        }
    }

    /// Brings the disk up to the log as it is now.
    pub fn take_writes(&mut self) -> Vec<RecordWrite> {
        let (HardState { term, vote, commit, .. }, (index, last_term)) =
            (self.hard_state.clone(), self.entries.compacted());
        self.put(ReplicaRecord::HardState { term, vote, commit });
        self.put(ReplicaRecord::Applied(self.applied.clone()));
        self.put(ReplicaRecord::Compacted { index, term: last_term });
        std::mem::take(&mut self.writes)
    }

    fn put(&mut self, record: ReplicaRecord) {
        self.writes.push(RecordWrite::Put(TopologyRecord::Replica(record)));
    }

    fn note_dropped(&mut self, entry: &Entry) {
        // A removal needs only the key.
        let entry =
            LogEntry { index: entry.index, term: entry.term, content: EntryContent::Data(String::new()) };
        self.writes.push(RecordWrite::Remove(TopologyRecord::Replica(ReplicaRecord::Entry(entry))));
    }
}

/// A snapshot as `raft` sees it. Its records travel beside it.
pub(super) fn describe_snapshot(applied: &AppliedState, term: u64) -> Snapshot {
    let mut snapshot = Snapshot::default();
    let metadata = snapshot.mut_metadata();
    (metadata.index, metadata.term) = (applied.index, term);
    metadata.set_conf_state(roles(applied));
    snapshot
}

fn roles(applied: &AppliedState) -> ConfState {
    ConfState { voters: applied.voters.clone(), learners: applied.learners.clone(), ..ConfState::default() }
}

impl Storage for Log {
    fn initial_state(&self) -> raft::Result<RaftState> {
        Ok(RaftState::new(self.hard_state.clone(), roles(&self.applied)))
    }

    fn entries(
        &self,
        low: u64,
        high: u64,
        max_size: impl Into<Option<u64>>,
        _: GetEntriesContext,
    ) -> raft::Result<Vec<Entry>> {
        self.entries.slice(low..high, max_size.into())
    }

    fn term(&self, index: u64) -> raft::Result<u64> {
        self.entries.term(index)
    }

    fn first_index(&self) -> raft::Result<u64> {
        Ok(self.entries.compacted().0 + 1)
    }

    fn last_index(&self) -> raft::Result<u64> {
        Ok(self.entries.last_index())
    }

    fn snapshot(&self, _at_least: u64, _to: u64) -> raft::Result<Snapshot> {
        Ok(describe_snapshot(&self.applied, self.term(self.applied.index)?))
    }
}
