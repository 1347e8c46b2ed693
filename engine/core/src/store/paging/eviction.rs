//! Choosing the pages that leave memory.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::spiller::Spiller;
use crate::store::lanes::{Activity, BlockRef, Lanes};
use crate::store::space::DiskSpace;
use crate::store::values::{LaneId, Sizes};

/// How well a page can be done without. The greatest is evicted first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Coldness {
    /// It was fetched for a merge, which gets nowhere unless it has a block of each of its runs at once.
    Merging,
    /// Its lane's reader is on it.
    Reading,
    /// It takes appends, and has so many bytes. Writing out small pages would make many blocks, each of which
    /// costs memory for as long as it lives.
    Filling(usize),
    /// It is so many blocks ahead of the reader.
    Ahead(usize),
    /// It is so many blocks behind the reader, and so is needed again only if a message comes back.
    Behind(usize),
}

struct Candidate {
    coldness: Coldness,
    block: BlockRef,
    bytes: usize,
}

/// Evicts the coldest pages of each lane that is over its share, and of the whole shard if that is over its own.
/// Both are brought well below their limits, so that evictions are few.
pub(in crate::store) fn evict(lanes: &mut Lanes, spiller: &mut Spiller, space: &DiskSpace, sizes: &Sizes) {
    lanes.note_eviction();
    let (mut candidates, mut lane_bytes) = find_candidates(lanes, space, sizes);
    candidates.sort_unstable_by_key(|candidate| Reverse(candidate.coldness));
    let total: usize = lane_bytes.values().sum();
    let mut shard_excess = if total > sizes.evict_above() { total - sizes.evict_down_to() } else { 0 };
    lane_bytes.retain(|&id, bytes| *bytes > lanes.share_of(id));
    let is_filling = |candidate: &&Candidate| matches!(candidate.coldness, Coldness::Filling(_));
    let mut filling: usize = candidates.iter().filter(is_filling).map(|candidate| candidate.bytes).sum();

    for Candidate { coldness, block, bytes } in candidates {
        if let Coldness::Filling(_) = coldness {
            if filling <= sizes.kept_for_filling() {
                continue;
            }
            filling -= bytes;
        }
        let lane_target = lanes.share_of(block.lane) / 4 * 3;
        // The pages at a lane's two ends are in use, so they go only when the whole shard needs the room.
        let is_in_use = coldness <= Coldness::Ahead(0);
        match lane_bytes.get_mut(&block.lane) {
            Some(remaining) if *remaining > lane_target && !is_in_use => *remaining -= bytes,
            _ if shard_excess > 0 => {}
            _ => continue,
        }
        shard_excess = shard_excess.saturating_sub(bytes);
        if lanes[block].extent().is_some() {
            lanes.page_out(block);
        } else {
            spiller.spill(lanes, block);
        }
    }
}

/// The pages that could go, and the bytes that each lane would keep if none did.
fn find_candidates(
    lanes: &Lanes,
    space: &DiskSpace,
    sizes: &Sizes,
) -> (Vec<Candidate>, FxHashMap<LaneId, usize>) {
    let mut candidates = Vec::new();
    let mut lane_bytes = FxHashMap::default();
    for (at, cached) in lanes.pages() {
        let (lane, block) = (&lanes[at.lane], &lanes[at]);
        // On a full disk, pages that cannot be written are not counted. Otherwise they would push out the
        // pages that were loaded for consumers, who are the ones that can free some space.
        let is_unwritable = space.is_short() && block.extent().is_none();
        if block.activity() == Activity::Spilling || is_unwritable {
            continue;
        }
        *lane_bytes.entry(at.lane).or_default() += cached.charge;
        if block.is_awaited() || block.activity() == Activity::Flushing {
            continue;
        }
        let coldness = if block.activity() == Activity::Filling && cached.page.len() <= sizes.block {
            Coldness::Filling(cached.page.len())
        } else if block.extent().is_some() && lanes.is_merging(at.lane) {
            Coldness::Merging
        } else if lane.was_read_last(at.index) && cached.is_new {
            Coldness::Reading
        } else if at.index >= lane.read_index() {
            Coldness::Ahead(at.index - lane.read_index())
        } else {
            Coldness::Behind(lane.read_index() - at.index)
        };
        candidates.push(Candidate { coldness, block: at, bytes: cached.charge });
    }
    (candidates, lane_bytes)
}
