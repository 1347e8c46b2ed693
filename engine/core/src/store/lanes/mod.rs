//! What a store holds: its lanes, their blocks, and the pages and segments that have the blocks' bytes.
//!
//! [`Lanes`] owns all of these, and so keeps their totals right: the bytes in memory, for each lane and in
//! all, and the bytes in use in each segment. Which messages a lane has changes through [`Lanes::apply`].
//! The other methods only move bytes between memory and disk, or set a lane up during recovery.

mod block;
mod cache;
#[cfg(any(test, feature = "checks"))]
mod checks;
mod delivery_bound;
mod excerpts;
mod lane;
mod segments;
mod steps;

use std::iter::Take;
use std::ops::Index;

use slab::Slab;

pub(super) use self::block::{Activity, Block};
use self::cache::{Cache, CachedPage};
use self::delivery_bound::DeliveryBound;
pub(super) use self::excerpts::{Excerpt, Excerpts};
pub use self::lane::LaneSummary;
pub(super) use self::lane::{Applied, Lane, ReadablePage};
use self::segments::Segments;
use self::steps::DeadBlocks;
pub(super) use self::steps::Walk;
use super::format::IndexedLane;
use super::format::ShardEpoch;
use super::values::{BlockId, Extent, LaneChange, LaneId, LaneName, LaneRole, Page, Seq, Sizes, Undo};
use crate::turns;
use crate::types::{QueueId, Record, RecordIter};

#[derive(Debug)]
pub(super) struct Lanes {
    table: Slab<Lane>,
    cache: Cache,
    segments: Segments,
    excerpts: Excerpts,
    dead: DeadBlocks,
    sizes: Sizes,
    index: IndexSize,
    /// The last queues to have had turns at merging their runs, latest first.
    merging: [Option<QueueId>; turns::AT_ONCE],
    /// Since the last eviction, a lane or the whole shard has grown past its share of memory.
    is_over_share: bool,
    /// It changes whenever a lane's numbers may come to be used again.
    edition: u16,
}

/// What stays in memory however many messages move to disk.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct IndexSize {
    /// Of the lists of blocks, and of the lanes that are runs.
    pub bytes: usize,
    pub runs: usize,
}

/// Where a block is in its lane. It holds only until a message is next removed; a [`BlockId`] lasts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct BlockRef {
    pub lane: LaneId,
    pub index: usize,
}

impl Index<LaneId> for Lanes {
    type Output = Lane;

    #[inline]
    fn index(&self, id: LaneId) -> &Lane {
        &self.table[id.index()]
    }
}

impl Index<BlockRef> for Lanes {
    type Output = Block;

    fn index(&self, at: BlockRef) -> &Block {
        &self[at.lane].blocks()[at.index]
    }
}

/// Lanes and their messages.
impl Lanes {
    pub fn new(writer: ShardEpoch, sizes: Sizes) -> Self {
        let segments = Segments::new(writer, sizes);
        Self {
            table: Slab::new(),
            cache: Cache::default(),
            segments,
            excerpts: Excerpts::default(),
            dead: DeadBlocks::default(),
            sizes,
            index: IndexSize::default(),
            merging: Default::default(),
            is_over_share: false,
            edition: 0,
        }
    }

    pub fn open(&mut self, name: LaneName, is_durable: bool) -> LaneId {
        LaneId(self.table.insert(Lane::new(name, is_durable, self.edition)) as u32)
    }

    /// Drops a lane with all of its messages.
    pub fn close(&mut self, id: LaneId) -> Applied {
        let applied = self.remove_with_care(id, 0..Seq::MAX);
        self.table.remove(id.index());
        self.edition = self.edition.wrapping_add(1);
        applied
    }

    /// Always inlined, so that a caller with one kind of change pays for no match.
    #[inline(always)]
    pub fn apply(&mut self, id: LaneId, change: LaneChange) -> Applied {
        let lane = &mut self.table[id.index()];
        match change {
            LaneChange::Message(seq, message) => {
                let is_durable = lane.is_durable() && message.is_persistent();
                if is_durable {
                    lane.set_body_bytes(lane.body_bytes().wrapping_add(message.body_len() as u64));
                }
                if !lane.try_push(seq, message, is_durable, &mut self.cache) {
                    self.grow_and_push(id, seq, message, is_durable);
                }
                Applied { is_durable, ..Applied::default() }
            }
            LaneChange::Settle { seqs, body_bytes } => {
                let is_few = seqs.end.wrapping_sub(seqs.start) <= self.sizes.blocks_per_step as Seq;
                let mut applied = if is_few && self.excerpts.is_empty() {
                    lane.remove(seqs, &mut self.cache, &mut self.segments)
                } else {
                    self.remove_with_care(id, seqs)
                };
                let lane = &mut self.table[id.index()];
                // A queue may report the bytes of one range with another, which has no durable message.
                if body_bytes > 0 && lane.is_durable() {
                    lane.set_body_bytes(lane.body_bytes().wrapping_sub(body_bytes));
                    applied.is_durable = true;
                }
                applied
            }
            LaneChange::Mark(seq, mark) => {
                self.excerpts.forget(id, seq..seq + 1);
                Applied { is_durable: lane.set_mark(seq, mark), ..Applied::default() }
            }
            LaneChange::DeliveryBound(bound) => {
                lane.bound_mut().set(bound);
                Applied { is_durable: lane.is_durable(), ..Applied::default() }
            }
        }
    }

    fn grow_and_push(&mut self, id: LaneId, seq: Seq, message: Record, is_durable: bool) {
        let lane = &mut self.table[id.index()];
        lane.make_room(id, seq, message, self.sizes.block, &mut self.cache);
        lane.push(seq, message, is_durable, &mut self.cache);
        self.note_growth(id);
    }

    /// `None` if the lane has been dropped.
    pub fn get(&self, id: LaneId) -> Option<&Lane> {
        self.table.get(id.index())
    }

    pub fn iter(&self) -> impl Iterator<Item = (LaneId, &Lane)> {
        self.table.iter().map(|(key, lane)| (LaneId(key as u32), lane))
    }

    /// For the bookkeeping around a bound. The bound itself changes through [`Self::apply`].
    #[inline]
    pub fn bound_mut(&mut self, id: LaneId) -> &mut DeliveryBound {
        self.table[id.index()].bound_mut()
    }

    /// The record of `seq`, and then those of the next numbers that are live and in the same page.
    #[inline]
    pub fn records_from(&self, id: LaneId, page: ReadablePage, seq: Seq) -> Take<RecordIter<'_>> {
        let count = if self[id].is_all_live_from(seq) { usize::MAX } else { 1 };
        self.cache.page(page.key).records_from((seq - page.first) as u16).take(count)
    }

    /// Moves the lane's reader to the block of `seq`. Also returns whether it is going through the lane in order.
    pub fn move_reader(&mut self, id: LaneId, seq: Seq) -> (BlockRef, bool) {
        let lane = &mut self.table[id.index()];
        let index = lane.find(seq).expect("only a live message is read");
        (BlockRef { lane: id, index }, lane.move_reader(index, seq))
    }
}

/// Blocks, and where their bytes are.
impl Lanes {
    pub fn blocks(&self) -> impl Iterator<Item = &Block> {
        self.iter().flat_map(|(_, lane)| lane.blocks())
    }

    pub fn id_of(&self, at: BlockRef) -> BlockId {
        let block = &self[at];
        BlockId { lane: at.lane, name: self[at.lane].name(), first: block.first(), edition: block.edition() }
    }

    /// `None` if the block has died.
    pub fn find(&self, id: BlockId) -> Option<BlockRef> {
        let lane = self.get(id.lane).filter(|lane| lane.name() == id.name)?;
        Some(BlockRef { lane: id.lane, index: lane.find(id.first)? })
            .filter(|&at| self[at].edition() == id.edition)
    }

    pub fn page_of(&self, block: &Block) -> Option<&Page> {
        block.page().map(|key| self.cache.page(key))
    }

    /// Every page in memory, with its block.
    pub fn pages(&self) -> impl Iterator<Item = (BlockRef, &CachedPage)> {
        self.cache.iter().map(|cached| {
            let index = self[cached.lane].find(cached.first).expect("a page goes when its block dies");
            (BlockRef { lane: cached.lane, index }, cached)
        })
    }

    fn block_mut(&mut self, at: BlockRef) -> &mut Block {
        self.table[at.lane.index()].block_mut(at.index)
    }

    pub fn set_activity(&mut self, at: BlockRef, activity: Activity) {
        self.block_mut(at).set_activity(activity);
    }

    pub fn page_in(&mut self, at: BlockRef, page: Page) {
        self.table[at.lane.index()].page_in(at.lane, at.index, page, &mut self.cache);
        self.note_growth(at.lane);
    }

    /// Drops the page of a block that is in a segment.
    pub fn page_out(&mut self, at: BlockRef) {
        self.table[at.lane.index()].page_out(at.index, &mut self.cache);
    }

    /// Records that a block has been written to a segment.
    pub fn set_extent(&mut self, at: BlockRef, extent: Extent) {
        self.block_mut(at).set_extent(extent);
        self.segments.claim(extent, self[at].live_count());
    }

    /// Gives up the copy on disk of a block that is in memory. Returns whether there was one.
    pub fn release_extent(&mut self, at: BlockRef) -> bool {
        let Some(extent) = self.block_mut(at).take_extent() else { return false };
        self.segments.release(extent, self[at].live_count());
        self.excerpts.forget(at.lane, self[at].first()..self[at].end());
        true
    }

    #[inline]
    pub fn segments(&self) -> &Segments {
        &self.segments
    }

    pub fn segments_mut(&mut self) -> &mut Segments {
        &mut self.segments
    }

    pub fn excerpts_mut(&mut self) -> &mut Excerpts {
        &mut self.excerpts
    }
}

/// Memory.
impl Lanes {
    /// The bytes of all pages.
    #[inline]
    pub fn resident(&self) -> usize {
        self.cache.resident()
    }

    #[inline]
    pub fn spare_bytes(&self) -> usize {
        self.cache.spare_bytes()
    }

    /// As [`Self::measure_index`] last found it.
    #[inline]
    pub fn index_size(&self) -> IndexSize {
        self.index
    }

    /// Whether a block of every run can stay in memory.
    pub fn has_room_for_runs(&self) -> bool {
        self.index.runs * self.sizes.block <= self.sizes.memory
    }

    pub fn note_merging(&mut self, queue: QueueId) {
        let last = self.merging.len() - 1;
        let place = self.merging.iter().position(|&other| other == Some(queue)).unwrap_or(last);
        self.merging[..=place].rotate_right(1);
        self.merging[0] = Some(queue);
    }

    /// Whether the lane is a run of a queue that is merging.
    pub fn is_merging(&self, id: LaneId) -> bool {
        let name = self[id].name();
        name.role() == LaneRole::Run && self.merging.contains(&Some(name.queue))
    }

    pub fn measure_index(&mut self) {
        let (mut blocks, mut runs) = (0, 0);
        for (_, lane) in self.iter() {
            // A lane's first block is part of what its queue is taken to cost.
            blocks += lane.blocks().capacity().saturating_sub(1);
            runs += usize::from(lane.name().role() == LaneRole::Run);
        }
        self.index = IndexSize { bytes: blocks * size_of::<Block>() + runs * size_of::<Lane>(), runs };
    }

    /// Its `memory` is the present one, where a copy's is that of the start.
    #[inline]
    pub fn sizes(&self) -> &Sizes {
        &self.sizes
    }

    pub fn scale_memory(&mut self, fraction: f64) {
        self.sizes.scale_memory(fraction);
    }

    /// How many bytes of pages a lane should keep. Once part of what it has yet to deliver is on disk,
    /// holding much of the rest gains nothing.
    pub fn share_of(&self, id: LaneId) -> usize {
        let lane = &self[id];
        let next_to_read = lane.blocks().get(lane.read_index());
        let is_backlogged = next_to_read.is_some_and(|block| lane.has_paged_out_from(block.first()));
        if is_backlogged { self.sizes.lane / 4 } else { self.sizes.lane }
    }

    fn note_growth(&mut self, id: LaneId) {
        if self[id].resident() > self.share_of(id) || self.resident() > self.sizes.evict_above() {
            self.is_over_share = true;
        }
    }

    /// An eviction looks at every page, so it waits until a fair part of them are new.
    #[inline]
    pub fn wants_eviction(&self) -> bool {
        self.is_over_share && self.cache.growth() > (self.sizes.lane / 16).max(self.resident() / 32)
    }

    pub fn note_eviction(&mut self) {
        self.is_over_share = false;
        self.cache.reset_growth();
    }

    /// Lets pages be evicted that were loaded a tick or more ago, for a reader who never came back.
    /// Returns whether some pages are newer than that, so that another tick is needed.
    pub fn age_pages(&mut self) -> bool {
        let is_abandoned = |at: BlockRef, cached: &CachedPage| !cached.is_new && self[at].is_awaited();
        let abandoned: Vec<_> =
            self.pages().filter(|&(at, cached)| is_abandoned(at, cached)).map(|(at, _)| at).collect();
        for at in abandoned {
            self.block_mut(at).set_awaited(false);
        }
        self.cache.age_pages()
    }

    /// Lets the page that was loaded for a lane's reader be evicted. The lane may be gone.
    pub fn unpin(&mut self, id: LaneId) {
        let Some(lane) = self.table.get_mut(id.index()) else { return };
        let index = lane.read_index();
        if lane.blocks().get(index).is_some_and(|block| block.page().is_some()) {
            lane.block_mut(index).set_awaited(false);
        }
    }

    pub fn drop_spare_pages(&mut self) {
        self.cache.drop_spares();
    }
}

/// Replicated lanes.
impl Lanes {
    pub fn set_replicated(&mut self, id: LaneId, is_replicated: bool) {
        self.table[id.index()].set_replicated(is_replicated);
    }

    /// Notes that messages below `end` have been settled, and stay until that is committed.
    pub fn note_settling(&mut self, id: LaneId, end: Seq) {
        self.table[id.index()].note_settling(end);
    }

    /// For a lane whose node has begun or ceased to lead.
    pub fn resume(&mut self, id: LaneId) {
        self.table[id.index()].resume();
    }

    pub fn skip_to(&mut self, id: LaneId, end: Seq) {
        self.table[id.index()].skip_to(end);
    }

    pub fn undo(&mut self, id: LaneId, undo: Undo) {
        match undo {
            Undo::Append { end, body_bytes } => {
                self.truncate(id, end);
                self.correct_body_bytes(id, self[id].body_bytes().wrapping_sub(body_bytes));
            }
            Undo::Mark(seq, mark) => _ = self.apply(id, LaneChange::Mark(seq, mark)),
            Undo::DeliveryBound(bound) => _ = self.apply(id, LaneChange::DeliveryBound(bound)),
        }
    }
}

/// Recovery, which starts each lane from a checkpoint and then applies the journal's changes.
impl Lanes {
    /// Takes on the figures that a checkpoint has for a lane, whose `blocks` follow.
    pub fn restore(&mut self, id: LaneId, indexed: &IndexedLane) {
        self.table[id.index()].restore(indexed);
    }

    pub fn restore_block_in_memory(&mut self, id: LaneId, block: Block, page: Page) {
        let index = self.table[id.index()].restore_block(block);
        self.page_in(BlockRef { lane: id, index }, page);
    }

    pub fn restore_block_in_segment(&mut self, id: LaneId, block: Block, extent: Extent) {
        let at = BlockRef { lane: id, index: self.table[id.index()].restore_block(block) };
        self.set_extent(at, extent);
        self.page_out(at);
        self.note_growth(id);
    }

    /// Takes back the numbers from `end` on, if the lane has got that far.
    pub fn truncate(&mut self, id: LaneId, end: Seq) {
        let lane = &mut self.table[id.index()];
        if end < lane.end() {
            self.edition = self.edition.wrapping_add(1);
            self.excerpts.forget(id, end..Seq::MAX);
            lane.truncate(end, self.edition, &mut self.cache, &mut self.segments);
        }
    }

    /// For a repair, which has counted the bodies again, and for a replica that has been told their size.
    pub fn correct_body_bytes(&mut self, id: LaneId, body_bytes: u64) {
        self.table[id.index()].set_body_bytes(body_bytes);
    }

    /// For a repair that has lost changes, and cannot tell to which lanes.
    pub fn note_lost_marks(&mut self) {
        self.table.iter_mut().for_each(|(_, lane)| lane.note_lost_marks());
    }

    pub fn finish_recovery(&mut self) {
        self.release_all_dead_blocks();
        self.table.iter_mut().for_each(|(_, lane)| lane.finish_recovery());
        self.measure_index();
    }
}
