//! The end of a queue's Raft log, which is all that `raft` reads. It is never read from the disk.

use bytes::Bytes;
use raft::eraftpb::{Entry, EntryType, HardState, Snapshot};
use raft::{GetEntriesContext, RaftState, Storage, StorageError};

use crate::cluster::consensus::Entries;
use crate::cluster::replicated::summary::{Roles, Summary};
use crate::store::{EntryParts, Replica};
use crate::topology::RoleChange;

pub(super) struct Tail {
    pub entries: Entries,
    /// `raft` asks for this only at the start.
    initial: Option<Box<RaftState>>,
}

impl Tail {
    pub fn of(replica: &Replica, roles: &Roles) -> Self {
        let (applied, saved) = (replica.applied(), replica.hard_state());
        let mut entries = Entries::after(applied.index, applied.term);
        for (index, entry) in (applied.index + 1..).zip(replica.unapplied()) {
            entries.push(to_entry(index, entry.term, entry.data.clone()));
        }
        // A repair can leave the two out of step.
        let commit = saved.commit.clamp(applied.index, entries.last_index());
        let hard_state = HardState { term: saved.term, vote: saved.vote, commit, ..HardState::default() };
        Self { entries, initial: Some(Box::new(RaftState::new(hard_state, roles.conf_state()))) }
    }

    pub fn forget_initial_state(&mut self) {
        self.initial = None;
    }
}

pub(super) fn summary_of(data: &[u8]) -> Option<Summary> {
    Summary::decode(EntryParts::of(data)?.summary)
}

pub(super) fn role_change_of(data: &[u8]) -> Option<RoleChange> {
    summary_of(data)?.change
}

/// Once an entry that changes roles is in the log, `raft` looks only at its type, so its data need not be `protobuf`.
pub(super) fn to_entry(index: u64, term: u64, data: Bytes) -> Entry {
    let entry_type =
        if role_change_of(&data).is_some() { EntryType::EntryConfChange } else { EntryType::EntryNormal };
    Entry { index, term, data, entry_type, ..Entry::default() }
}

impl Storage for Tail {
    fn initial_state(&self) -> raft::Result<RaftState> {
        Ok(self.initial.as_deref().cloned().ok_or(StorageError::Unavailable)?)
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

    /// A follower that needs one gets a transfer, which begins when the leader is ready for it.
    fn snapshot(&self, _at_least: u64, _to: u64) -> raft::Result<Snapshot> {
        Err(StorageError::SnapshotTemporarilyUnavailable.into())
    }
}
