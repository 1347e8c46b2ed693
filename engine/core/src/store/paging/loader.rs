//! Reading blocks from segments: for a reader, ahead of a reader, and to move them out of sparse segments.

use std::collections::VecDeque;

use rustc_hash::FxHashSet;

use super::spiller::Spiller;
use crate::store::damage::{Damage, Loss};
use crate::store::disk::{BlockRead, DiskJob, StoreError};
use crate::store::lanes::{Activity, BlockRef, Lanes, ReadablePage, Walk};
use crate::store::values::{BlockId, LaneId, LaneRole, Page, SegmentKey, Seq, Sizes};
use crate::store::wakeups::Wakeups;

/// A device may fail a read only for a moment, so a block is tried at so many more ticks before it counts as damaged.
const RETRIES: u8 = 10;

#[derive(Debug)]
pub(in crate::store) struct Loader {
    sizes: Sizes,
    /// The blocks that readers need, or soon will, and how many times each has failed to be read.
    queued: VecDeque<(BlockId, u8)>,
    /// Those that wait for the next tick to be tried again.
    failed: Vec<(BlockId, u8)>,
    /// The blocks to move out of sparse segments, when no reader is waiting.
    to_move: VecDeque<BlockId>,
    /// The sparse segments, while their blocks are being looked for.
    planning: Option<(FxHashSet<SegmentKey>, Walk)>,
    bytes_in_flight: usize,
}

impl Loader {
    pub fn new(sizes: Sizes) -> Self {
        Self {
            sizes,
            queued: VecDeque::new(),
            failed: Vec::new(),
            to_move: VecDeque::new(),
            planning: None,
            bytes_in_flight: 0,
        }
    }

    /// Moves the lane's reader to the block of `seq`, and returns its page. If that is on disk, it is fetched.
    pub fn move_reader(&mut self, lanes: &mut Lanes, id: LaneId, seq: Seq) -> Option<ReadablePage> {
        let (at, is_in_order) = lanes.move_reader(id, seq);
        self.fetch(lanes, at);
        if is_in_order && lanes[id].has_paged_out_from(lanes[at].end()) {
            self.read_ahead(lanes, at);
        }
        Some(ReadablePage { first: lanes[at].first(), key: lanes[at].page()? })
    }

    /// Queues a block to be read, unless it is in memory or on its way there.
    pub fn fetch(&mut self, lanes: &mut Lanes, at: BlockRef) {
        if lanes[at].page().is_none() && lanes[at].activity() == Activity::Idle {
            lanes.set_activity(at, Activity::Loading);
            self.queued.push_back((lanes.id_of(at), 0));
        }
    }

    fn read_ahead(&mut self, lanes: &mut Lanes, reader: BlockRef) {
        if lanes.resident() + self.bytes_in_flight > lanes.sizes().evict_above() {
            return;
        }
        // The more reads are waiting for the disk, the less each lane adds to them.
        let mut window = self.sizes.read_ahead().saturating_sub(self.queued.len() * self.sizes.block / 16);
        if lanes[reader.lane].name().role() == LaneRole::Run {
            // A queue reads dozens of runs side by side. Without room for a block of each, it would all be evicted unread.
            let has_room = lanes.has_room_for_runs() || lanes.is_merging(reader.lane);
            window = window.min(if has_room { self.sizes.block / 2 } else { 0 });
        }
        // Even a tiny block takes some of the window, so that the loop stays short.
        let least_cost = (self.sizes.block / 8).max(1);
        for index in reader.index + 1..lanes[reader.lane].blocks().len() {
            let at = BlockRef { index, ..reader };
            let cost = lanes[at].extent().map_or(0, |extent| extent.len as usize).max(least_cost);
            if cost > window {
                break;
            }
            window -= cost;
            self.fetch(lanes, at);
        }
    }

    pub fn tick(&mut self) {
        self.queued.extend(self.failed.drain(..));
    }

    pub fn is_moving(&self) -> bool {
        !self.to_move.is_empty() || self.is_planning()
    }

    #[inline]
    pub fn is_planning(&self) -> bool {
        self.planning.is_some()
    }

    /// Sets about emptying `segments`.
    pub fn begin_moves(&mut self, segments: &[SegmentKey]) {
        self.planning = Some((segments.iter().copied().collect(), Walk::default()));
    }

    /// Looks at a step's worth of blocks, for those that are to move.
    pub fn plan_moves(&mut self, lanes: &Lanes) {
        let Some((segments, walk)) = &mut self.planning else { return };
        let (found, is_last) = lanes.walk(walk);
        for (lane, indices) in found {
            let blocks = indices.map(|index| BlockRef { lane, index });
            let to_move =
                blocks.filter(|&at| lanes[at].extent().is_some_and(|it| segments.contains(&it.segment)));
            self.to_move.extend(to_move.map(|at| lanes.id_of(at)));
        }
        if is_last {
            self.planning = None;
        }
    }

    pub fn cancel_moves(&mut self) {
        (self.to_move, self.planning) = (VecDeque::new(), None);
    }

    #[inline]
    pub fn poll(&mut self, lanes: &mut Lanes, spiller: &mut Spiller) -> Option<DiskJob> {
        if self.queued.is_empty() && self.to_move.is_empty() { None } else { self.next_read(lanes, spiller) }
    }

    fn next_read(&mut self, lanes: &mut Lanes, spiller: &mut Spiller) -> Option<DiskJob> {
        while self.bytes_in_flight <= self.sizes.write() {
            let (id, failures) =
                self.queued.pop_front().or_else(|| Some((self.next_move(lanes, spiller)?, 0)))?;
            let Some(at) = lanes.find(id) else { continue };
            let extent = lanes[at].extent().expect("a block without a page is in a segment");
            self.bytes_in_flight += extent.len as usize;
            return Some(DiskJob::ReadBlock(BlockRead {
                block: id,
                file: lanes.segments().file(extent.segment),
                extent,
                live: lanes[at].live().clone(),
                failures,
                page: Page::default(),
                set_aside: None,
            }));
        }
        None
    }

    /// The next block that has to be read before it can move. Those that are in memory are moved on the way.
    fn next_move(&mut self, lanes: &mut Lanes, spiller: &mut Spiller) -> Option<BlockId> {
        while self.bytes_in_flight <= self.sizes.read_ahead() && spiller.backlog() <= self.sizes.write() {
            let id = self.to_move.pop_front()?;
            let Some(at) = lanes.find(id).filter(|&at| lanes[at].activity() == Activity::Idle) else {
                continue;
            };
            if lanes[at].page().is_none() {
                lanes.set_activity(at, Activity::Moving);
                return Some(id);
            }
            rewrite(lanes, spiller, at);
        }
        None
    }

    /// Returns the damage if the block was bad, in which case it is still being loaded.
    pub fn handle_read(
        &mut self,
        read: BlockRead,
        result: Result<(), StoreError>,
        lanes: &mut Lanes,
        spiller: &mut Spiller,
        wakeups: &mut Wakeups,
    ) -> Result<Option<Damage>, StoreError> {
        self.bytes_in_flight -= read.extent.len as usize;
        // If the block has died since, its segment may be gone, and an error means nothing.
        let Some(at) = lanes.find(read.block) else { return Ok(None) };
        match result {
            Ok(()) => {
                let is_moving = lanes[at].activity() == Activity::Moving;
                finish_load(lanes, at, read.page, wakeups);
                if is_moving {
                    rewrite(lanes, spiller, at);
                }
                Ok(None)
            }
            Err(error @ StoreError::Unreadable { .. }) if read.failures < RETRIES => {
                if read.failures == 0 {
                    tracing::warn!("{error}; the block will be tried again");
                }
                self.failed.push((read.block, read.failures + 1));
                Ok(None)
            }
            Err(
                StoreError::Damaged { path, .. }
                | StoreError::Missing { path }
                | StoreError::Unreadable { path, .. },
            ) => {
                let start = u64::from(read.extent.offset);
                let bytes = start..start + u64::from(read.extent.len);
                let loss =
                    Loss::Messages { queue: read.block.name.queue, count: lanes[at].live_count().into() };
                Ok(Some(Damage { path, bytes, set_aside: read.set_aside, loss }))
            }
            Err(error) => Err(error),
        }
    }
}

/// Gives a block that was being loaded its page.
pub(in crate::store) fn finish_load(lanes: &mut Lanes, at: BlockRef, page: Page, wakeups: &mut Wakeups) {
    lanes.page_in(at, page);
    lanes.set_activity(at, Activity::Idle);
    if lanes[at].is_awaited() {
        wakeups.wake(lanes[at.lane].name().queue);
    }
}

/// Has a block that is in memory written to the open segment. A crash meanwhile loses nothing, because the old
/// segment stays on disk for as long as a checkpoint names it.
fn rewrite(lanes: &mut Lanes, spiller: &mut Spiller, at: BlockRef) {
    if lanes.release_extent(at) {
        spiller.spill(lanes, at);
    }
}
