//! One first-in, first-out run of messages: a queue, or one priority of it.

use std::collections::VecDeque;
use std::ops::{BitOrAssign, Range};

use super::block::{Activity, Block};
use super::cache::{Cache, LaneMemory, PageKey};
use super::delivery_bound::DeliveryBound;
use super::segments::Segments;
use crate::store::format::IndexedLane;
use crate::store::values::{BLOCK_CAPACITY, LaneId, LaneName, Mark, PAGE_BYTES, Page, Seq};
use crate::types::Record;

#[derive(Debug)]
pub(in crate::store) struct Lane {
    name: LaneName,
    is_durable: bool,
    is_replicated: bool,
    /// That of the blocks that it starts from now on.
    edition: u16,
    /// No message from here on waits for its settle to be committed.
    settling_below: Seq,
    /// In order, and each with a live message. The numbers between them are settled.
    blocks: VecDeque<Block>,
    /// The number that the next message gets.
    end: Seq,
    /// Every number from here to `end` is live.
    all_live_from: Seq,
    /// The index of the block that was last read or, if that has died, of the next.
    read_index: usize,
    /// The first number of the block that was last read.
    last_read: Seq,
    /// No block from here on has been evicted.
    paged_out_to: Seq,
    bound: DeliveryBound,
    /// The size of the bodies of the live messages that outlast a restart. It wraps, because settles need
    /// only add up to the right figure by the end of a turn.
    body_bytes: u64,
    memory: LaneMemory,
    /// A repair may have lost the marks of the messages below this number.
    repaired_below: Seq,
    /// The sum of its blocks' counts.
    mark_count: usize,
}

/// What a restart found in a lane.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LaneSummary {
    pub first: Seq,
    pub end: Seq,
    pub live: u64,
    pub body_bytes: u64,
    /// Messages from here on were never delivered.
    pub delivered_below: Seq,
}

/// What follows from a change to a lane.
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::store) struct Applied {
    /// A restart has to know of the change.
    pub is_durable: bool,
    /// Messages in a segment were removed, so there may be disk space to take back.
    pub frees_disk: bool,
    /// A block has died while the queue waited for it to be loaded, so the queue must be woken.
    pub wakes_reader: bool,
}

impl BitOrAssign for Applied {
    fn bitor_assign(&mut self, other: Self) {
        self.is_durable |= other.is_durable;
        self.frees_disk |= other.frees_disk;
        self.wakes_reader |= other.wakes_reader;
    }
}

/// A block's page, with the number of the block's first message.
#[derive(Clone, Copy, Debug)]
pub(in crate::store) struct ReadablePage {
    pub first: Seq,
    pub key: PageKey,
}

impl Lane {
    #[inline]
    pub fn name(&self) -> LaneName {
        self.name
    }

    #[inline]
    pub fn is_durable(&self) -> bool {
        self.is_durable
    }

    #[inline]
    pub fn is_replicated(&self) -> bool {
        self.is_replicated
    }

    #[inline]
    pub fn may_be_settling(&self, seq: Seq) -> bool {
        seq < self.settling_below
    }

    #[inline]
    pub fn end(&self) -> Seq {
        self.end
    }

    pub fn blocks(&self) -> &VecDeque<Block> {
        &self.blocks
    }

    #[inline]
    pub fn bound(&self) -> &DeliveryBound {
        &self.bound
    }

    pub fn body_bytes(&self) -> u64 {
        self.body_bytes
    }

    #[inline]
    pub fn repaired_below(&self) -> Seq {
        self.repaired_below
    }

    /// This may count some marks of settled messages.
    pub fn mark_count(&self) -> usize {
        self.mark_count
    }

    /// The bytes of its pages.
    pub fn resident(&self) -> usize {
        self.memory.resident()
    }

    pub fn read_index(&self) -> usize {
        self.read_index
    }

    pub fn was_read_last(&self, index: usize) -> bool {
        index == self.read_index && self.blocks[index].first() == self.last_read
    }

    /// Whether any message from `seq` on has been evicted to disk.
    pub fn has_paged_out_from(&self, seq: Seq) -> bool {
        seq < self.paged_out_to
    }

    #[inline]
    pub fn is_all_live_from(&self, seq: Seq) -> bool {
        seq >= self.all_live_from
    }

    /// The page of `seq`, if the reader is on it already and so need not move.
    #[inline]
    pub fn current_page(&self, seq: Seq) -> Option<ReadablePage> {
        let block = self.blocks.get(self.read_index)?;
        if !block.covers(seq) || block.first() != self.last_read || block.is_awaited() {
            return None;
        }
        Some(ReadablePage { first: block.first(), key: block.page()? })
    }

    /// The index of the block that covers `seq`.
    #[inline]
    pub fn find(&self, seq: Seq) -> Option<usize> {
        let index = self.seek(seq, self.read_index);
        self.blocks.get(index)?.covers(seq).then_some(index)
    }

    /// The index of the first block that ends after `seq`, trying `guess` before a search.
    #[inline]
    fn seek(&self, seq: Seq, guess: usize) -> usize {
        match self.blocks.get(guess) {
            Some(block) if block.covers(seq) => guess,
            _ => self.blocks.partition_point(|block| block.end() <= seq),
        }
    }

    #[inline]
    pub fn next_live(&self, from: Seq) -> Option<Seq> {
        if self.is_all_live_from(from) {
            return (from < self.end).then_some(from);
        }
        self.blocks.range(self.seek(from, self.read_index)..).find_map(|block| {
            let at = block.live().next(block.position(from))?;
            Some(block.first() + Seq::from(at))
        })
    }

    #[inline]
    pub fn mark(&self, seq: Seq) -> Mark {
        if self.mark_count > 0 { self.find_mark(seq) } else { Mark::default() }
    }

    fn find_mark(&self, seq: Seq) -> Mark {
        let Some(index) = self.find(seq) else { return Mark::default() };
        let block = &self.blocks[index];
        block.mark(block.position(seq))
    }

    /// The marks of its live messages, in order, leaving out default marks.
    pub fn marks(&self) -> impl Iterator<Item = (Seq, Mark)> {
        self.blocks
            .iter()
            .flat_map(|block| block.marks().map(|(at, mark)| (block.first() + Seq::from(at), mark)))
    }

    pub fn summary(&self) -> LaneSummary {
        LaneSummary {
            first: self.next_live(0).unwrap_or(self.end),
            end: self.end,
            live: self.blocks.iter().map(|block| u64::from(block.live_count())).sum(),
            body_bytes: self.body_bytes,
            delivered_below: self.bound.delivered(),
        }
    }
}

/// The changes, which only [`super::Lanes`] makes, since it has the cache and the segments that they affect.
impl Lane {
    pub(super) fn new(name: LaneName, is_durable: bool, edition: u16) -> Self {
        Self {
            name,
            is_durable,
            is_replicated: false,
            edition,
            settling_below: 0,
            blocks: VecDeque::with_capacity(1),
            end: 0,
            all_live_from: 0,
            read_index: 0,
            last_read: Seq::MAX,
            paged_out_to: 0,
            bound: DeliveryBound::default(),
            body_bytes: 0,
            memory: LaneMemory::default(),
            repaired_below: 0,
            mark_count: 0,
        }
    }

    #[inline]
    pub(super) fn bound_mut(&mut self) -> &mut DeliveryBound {
        &mut self.bound
    }

    pub(super) fn block_mut(&mut self, index: usize) -> &mut Block {
        &mut self.blocks[index]
    }

    #[inline]
    pub(super) fn set_body_bytes(&mut self, body_bytes: u64) {
        self.body_bytes = body_bytes;
    }

    /// Adds a message if the last page has spare room for it, which is the usual case.
    #[inline]
    pub(super) fn try_push(
        &mut self,
        seq: Seq,
        message: Record,
        is_durable: bool,
        cache: &mut Cache,
    ) -> bool {
        if seq == self.end
            && let Some(block) = self.blocks.back_mut()
            && block.span() < BLOCK_CAPACITY
            && let Some(key) = block.filling_page()
            && let page = cache.page_mut(key)
            && page.has_spare_room(message)
        {
            page.push_small(message);
            block.push(block.span(), is_durable);
            self.end += 1;
            return true;
        }
        false
    }

    /// Makes sure that the last block can take `message`, by starting another if need be.
    pub(super) fn make_room(
        &mut self,
        id: LaneId,
        seq: Seq,
        message: Record,
        max_block: usize,
        cache: &mut Cache,
    ) {
        let record_len = Page::record_len(message);
        let mut expected_len = self.memory.last_page_len();
        if let Some(block) = self.blocks.back()
            && let Some(key) = block.filling_page()
        {
            let page = cache.page(key);
            let has_position = seq - block.first() < BLOCK_CAPACITY.into();
            let has_bytes = page.inline_len() + record_len <= PAGE_BYTES;
            if has_position && has_bytes && page.len().max(message.size()) <= max_block {
                return;
            }
            expected_len = page.inline_len();
            self.stop_filling();
        }
        let page = cache.blank_page(expected_len.max(record_len).min(PAGE_BYTES));
        let key = cache.insert(id, seq, page, &mut self.memory);
        self.blocks.push_back(Block::filling(seq, self.edition, key));
    }

    /// Adds a message that [`Self::make_room`] has been called for, growing its page if need be.
    pub(super) fn push(&mut self, seq: Seq, message: Record, is_durable: bool, cache: &mut Cache) {
        let block = self.blocks.back_mut().expect("room has been made");
        let key = block.filling_page().expect("room has been made");
        let at = (seq - block.first()) as u16;
        cache.page_mut(key).push(at, message);
        cache.recharge(key, &mut self.memory);
        block.push(at, is_durable);
        if seq > self.end {
            self.all_live_from = self.all_live_from.max(seq);
        }
        self.end = seq + 1;
    }

    fn stop_filling(&mut self) {
        if let Some(block) = self.blocks.back_mut()
            && block.activity() == Activity::Filling
        {
            block.set_activity(Activity::Idle);
        }
    }

    /// Removes whichever of `seqs` are live.
    #[inline]
    pub(super) fn remove(&mut self, seqs: Range<Seq>, cache: &mut Cache, segments: &mut Segments) -> Applied {
        let mut applied = Applied::default();
        if seqs.is_empty() {
            return applied;
        }
        self.all_live_from = self.all_live_from.max(seqs.end.min(self.end));
        let mut index = self.seek(seqs.start, 0);
        // Only the first and the last block of the range can survive, so the blocks that die are adjacent.
        let mut dead = index..index;
        while let Some(block) = self.blocks.get_mut(index)
            && block.first() < seqs.end
        {
            let positions = block.position(seqs.start)..block.position(seqs.end);
            let marks_before = block.mark_count();
            let (removed, was_durable) = block.remove(positions.clone());
            self.mark_count -= marks_before - block.mark_count();
            applied.is_durable |= was_durable;
            if let Some(extent) = block.extent() {
                segments.release(extent, removed);
                applied.frees_disk = true;
            }
            if block.live_count() == 0 {
                let first_dead = if dead.is_empty() { index } else { dead.start };
                dead = first_dead..index + 1;
                match block.page() {
                    Some(key) => cache.remove(key, &mut self.memory),
                    None => applied.wakes_reader |= block.is_awaited(),
                }
            } else if let Some(key) = block.page() {
                cache.release_bodies(key, positions, &mut self.memory);
            }
            if seqs.end <= block.end() {
                break;
            }
            index += 1;
        }
        if !dead.is_empty() {
            self.remove_blocks(dead);
        }
        applied
    }

    /// Takes out the blocks that lie within `seqs` without visiting them, if they are more than `least` and most of
    /// the lane. Their pages go, but not their room in segments.
    pub(super) fn detach(
        &mut self,
        id: LaneId,
        seqs: Range<Seq>,
        least: usize,
        cache: &mut Cache,
    ) -> Option<VecDeque<Block>> {
        let within = self.blocks.partition_point(|block| block.first() < seqs.start)
            ..self.blocks.partition_point(|block| block.end() <= seqs.end);
        if within.len() <= least.max(self.blocks.len() / 2) {
            return None;
        }
        cache.remove_all(id, seqs.start..self.blocks[within.end - 1].end(), &mut self.memory);
        self.move_reader_past(&within);
        let mut dead = std::mem::take(&mut self.blocks);
        let later = dead.split_off(within.end);
        self.blocks = dead.drain(..within.start).chain(later).collect();
        self.mark_count = self.blocks.iter().map(Block::mark_count).sum();
        Some(dead)
    }

    /// Keeps the reader on its block, or moves it to the next, when those at `indices` go.
    fn move_reader_past(&mut self, indices: &Range<usize>) {
        self.read_index -= self.read_index.clamp(indices.start, indices.end) - indices.start;
    }

    fn remove_blocks(&mut self, indices: Range<usize>) {
        self.move_reader_past(&indices);
        self.blocks.drain(indices);
        if self.blocks.capacity() > 4.max(4 * self.blocks.len()) {
            self.blocks.shrink_to(2 * self.blocks.len());
        }
    }

    /// Returns whether the message is durable.
    pub(super) fn set_mark(&mut self, seq: Seq, mark: Mark) -> bool {
        let Some(index) = self.find(seq) else { return false };
        let block = &mut self.blocks[index];
        let at = block.position(seq);
        self.mark_count -= block.mark_count();
        block.set_mark(at, mark);
        self.mark_count += block.mark_count();
        block.durable().contains(at)
    }

    /// Returns whether the reader is going through the lane in order.
    pub(super) fn move_reader(&mut self, index: usize, seq: Seq) -> bool {
        let is_in_order = index == 0 || (self.blocks[index - 1].first()..seq).contains(&self.last_read);
        let block = &mut self.blocks[index];
        block.set_awaited(block.page().is_none());
        self.read_index = index;
        self.last_read = block.first();
        is_in_order
    }

    pub(super) fn page_in(&mut self, id: LaneId, index: usize, page: Page, cache: &mut Cache) {
        let block = &mut self.blocks[index];
        block.set_page(cache.insert(id, block.first(), page, &mut self.memory));
    }

    pub(super) fn page_out(&mut self, index: usize, cache: &mut Cache) {
        let block = &mut self.blocks[index];
        self.paged_out_to = self.paged_out_to.max(block.end());
        if let Some(key) = block.take_page() {
            cache.remove(key, &mut self.memory);
        }
    }

    /// Takes on the figures from a checkpoint, whose blocks follow.
    pub(super) fn restore(&mut self, indexed: &IndexedLane) {
        self.end = indexed.end;
        self.body_bytes = indexed.body_bytes;
        self.repaired_below = indexed.repaired_below;
        self.blocks.reserve_exact(indexed.blocks as usize);
    }

    pub(super) fn note_lost_marks(&mut self) {
        self.repaired_below = self.end;
    }

    /// Adds a block at the back, and returns its index.
    pub(super) fn restore_block(&mut self, block: Block) -> usize {
        self.mark_count += block.mark_count();
        self.end = self.end.max(block.end());
        self.blocks.push_back(block);
        self.blocks.len() - 1
    }

    /// Removes the messages from `end` on, and takes back their numbers.
    pub(super) fn truncate(&mut self, end: Seq, edition: u16, cache: &mut Cache, segments: &mut Segments) {
        self.remove(end..Seq::MAX, cache, segments);
        self.stop_filling();
        // The last page may still have the records that were taken back, so nothing may read on to its end.
        (self.end, self.all_live_from, self.edition) = (end, end, edition);
        if let Some(block) = self.blocks.back_mut() {
            block.truncate(end);
        }
    }

    /// Passes over the numbers up to `end`, as if their messages had been settled.
    pub(super) fn skip_to(&mut self, end: Seq) {
        if end > self.end {
            self.stop_filling();
            (self.end, self.all_live_from) = (end, end);
        }
    }

    pub(super) fn set_replicated(&mut self, is_replicated: bool) {
        self.is_replicated = is_replicated;
    }

    pub(super) fn note_settling(&mut self, end: Seq) {
        self.settling_below = self.settling_below.max(end);
        self.all_live_from = self.all_live_from.max(end);
    }

    /// Forgets what only a queue that has the lane open needs to know.
    pub(super) fn resume(&mut self) {
        self.settling_below = 0;
        self.bound = DeliveryBound::resumed(self.bound.journaled(), self.end);
    }

    pub(super) fn finish_recovery(&mut self) {
        // Transient messages have left gaps anywhere below the end.
        self.all_live_from = self.end;
        // Another node may go on delivering up to a replicated bound, however far that is beyond the end.
        let bound = self.bound.journaled().min(if self.is_replicated { Seq::MAX } else { self.end });
        self.bound = DeliveryBound::resumed(bound, self.end);
        if self.blocks.is_empty() {
            self.body_bytes = 0;
        }
        self.stop_filling();
    }
}
