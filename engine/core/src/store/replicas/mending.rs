//! Replacing a damaged block of a replicated lane with another replica's copy of its messages.
//!
//! Until then the block counts as being loaded, so whoever needs it waits as for a slow disk.

use std::ops::Range;

use super::CopyProgress;
use crate::store::Store;
use crate::store::damage::{self, Damage};
use crate::store::format::{DiskField, JournalEncoder, JournalEntry, are_lane_changes};
use crate::store::lanes::BlockRef;
use crate::store::paging::finish_load;
use crate::store::values::{BLOCK_CAPACITY, BlockId, LaneChange, LaneName, Page, Seq};
use crate::types::QueueId;

#[derive(Debug)]
pub(crate) struct DamagedBlock {
    pub(in crate::store) id: BlockId,
    pub(in crate::store) damage: Damage,
}

impl DamagedBlock {
    pub fn queue(&self) -> QueueId {
        self.id.name.queue
    }

    pub fn damage(&self) -> &Damage {
        &self.damage
    }
}

/// The side of the replica that has the damage.
impl Store {
    pub(crate) fn poll_damaged_block(&mut self) -> Option<DamagedBlock> {
        self.damaged_blocks.pop()
    }

    /// What to pass to another replica's [`Self::copy_block`]. `None` if the block's messages have gone meanwhile.
    pub(crate) fn describe_block(&self, block: &DamagedBlock) -> Option<Vec<u8>> {
        let (found, mut request) = (&self.lanes[self.lanes.find(block.id)?], Vec::new());
        (block.id.name, found.first()..found.end()).put(&mut request);
        Some(request)
    }

    /// Returns whether `copy` had every message that is still live, so that the block is whole again.
    pub(crate) fn mend(&mut self, block: &DamagedBlock, mut copy: &[u8]) -> bool {
        let Some(at) = self.lanes.find(block.id) else { return true };
        let (damaged, mut page, mut count) = (&self.lanes[at], Page::default(), 0);
        let is_well_formed = are_lane_changes(copy, true);
        while let Some(entry) = JournalEntry::decode_change(&mut copy, &[]).filter(|_| is_well_formed) {
            if let JournalEntry::Change(LaneChange::Message(seq, record)) = entry
                && let position = damaged.position(seq)
                && damaged.covers(seq)
                && damaged.live().contains(position)
                && usize::from(position) >= page.span()
                && page.can_push(record)
                && !record.is_lost()
            {
                page.push(position, record);
                count += 1;
            }
        }
        let is_whole = count == damaged.live_count();
        if is_whole {
            self.replace_block(at, page);
        }
        is_whole
    }

    /// For a block of which no replica has a copy.
    pub(crate) fn give_up_on(&mut self, block: DamagedBlock) {
        if let Some(at) = self.lanes.find(block.id) {
            self.replace_block(at, damage::stand_ins(self.lanes[at].live()));
            self.damage.push(block.damage);
        }
    }

    fn replace_block(&mut self, at: BlockRef, page: Page) {
        finish_load(&mut self.lanes, at, page, &mut self.wakeups);
        self.lanes.release_extent(at);
        self.checkpoints.note_outdated();
        self.needs_tick = true;
    }
}

/// The side of the replica that is asked.
impl Store {
    /// The committed messages that `request` names and that are live here. `None` while the store fetches them, after
    /// which it wakes the queue.
    pub(crate) fn copy_block(&mut self, queue: QueueId, mut request: &[u8]) -> Option<Vec<u8>> {
        let mut copy = JournalEncoder::default();
        if let Some((name, mut seqs)) = <(LaneName, Range<Seq>)>::take(&mut request)
            && let Some(replica) = self.replica(queue)
            && let Some(id) = replica.find_lane(name, &self.lanes)
        {
            let end = replica
                .applied_end(id, &self.lanes)
                .min(seqs.end)
                .min(seqs.start.saturating_add(BLOCK_CAPACITY.into()));
            if self.copy_lane(id, &mut seqs.start, end, usize::MAX, &mut copy) == CopyProgress::Loading {
                return None;
            }
        }
        Some(copy.finish().bytes)
    }
}
