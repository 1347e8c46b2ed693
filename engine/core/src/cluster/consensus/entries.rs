//! The entries of a Raft log that are in memory.

use std::collections::VecDeque;
use std::ops::Range;

use raft::StorageError;
use raft::eraftpb::Entry;

#[derive(Default)]
pub(crate) struct Entries {
    /// The index and term of the entry before the first.
    compacted: (u64, u64),
    list: VecDeque<Entry>,
    bytes: usize,
}

impl Entries {
    pub fn after(index: u64, term: u64) -> Self {
        Self { compacted: (index, term), ..Self::default() }
    }

    pub fn compacted(&self) -> (u64, u64) {
        self.compacted
    }

    pub fn last_index(&self) -> u64 {
        self.compacted.0 + self.list.len() as u64
    }

    /// The size of their data.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The same for those up to `index`, which should be near the end.
    pub fn bytes_through(&self, index: u64) -> usize {
        let later = self.list.iter().rev().take_while(|entry| entry.index > index);
        self.bytes - later.map(|entry| entry.data.len()).sum::<usize>()
    }

    pub fn push(&mut self, entry: Entry) {
        self.bytes += entry.data.len();
        self.list.push_back(entry);
    }

    pub fn pop_newest_if(&mut self, chosen: impl FnOnce(&Entry) -> bool) -> Option<Entry> {
        self.list.pop_back_if(|entry| chosen(entry)).inspect(|entry| self.bytes -= entry.data.len())
    }

    pub fn pop_oldest_if(&mut self, chosen: impl FnOnce(&Entry) -> bool) -> Option<Entry> {
        let entry = self.list.pop_front_if(|entry| chosen(entry))?;
        (self.compacted, self.bytes) = ((entry.index, entry.term), self.bytes - entry.data.len());
        if self.list.is_empty() {
            self.list.shrink_to_fit();
        }
        Some(entry)
    }

    fn position(&self, index: u64) -> raft::Result<usize> {
        let position = index.checked_sub(self.compacted.0 + 1).ok_or(StorageError::Compacted)?;
        Ok(position as usize)
    }

    /// The entry that passes `max_size` is included, so there is always one.
    pub fn slice(&self, indices: Range<u64>, max_size: Option<u64>) -> raft::Result<Vec<Entry>> {
        let (max_size, mut size) = (max_size.unwrap_or(u64::MAX), 0);
        let wanted = self.list.range(self.position(indices.start)?..self.position(indices.end)?);
        let fits = |entry: &&Entry| {
            let before = size;
            size += entry.data.len() as u64;
            before <= max_size
        };
        Ok(wanted.take_while(fits).cloned().collect())
    }

    pub fn term(&self, index: u64) -> raft::Result<u64> {
        if index == self.compacted.0 {
            return Ok(self.compacted.1);
        }
        Ok(self.list.get(self.position(index)?).ok_or(StorageError::Unavailable)?.term)
    }
}
