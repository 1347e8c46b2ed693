//! What goes in a checkpoint.

use std::cmp::Reverse;
use std::ops::RangeInclusive;

use crate::store::format::{
    BlockLocation, CheckpointFile, DiskField, DiskFrame, DiskFrameKind, IndexLabel, IndexedBlock,
    IndexedLane, StoredBlock,
};
use crate::store::lanes::{Activity, Block, BlockRef, Excerpt, Excerpts, Lane, Lanes, Walk};
use crate::store::replicas::Replicas;
use crate::store::values::LaneId;

/// About what a block adds to a checkpoint, apart from its messages and marks.
const BLOCK_COST: usize = 64;
const MARK_COST: usize = 16;
const REPLICA_COST: usize = 128;
/// Fewer blocks are not worth an excerpt, and more would be too many to encode again when one of them changes.
const EXCERPT_BLOCKS: RangeInclusive<usize> = 2..=256;

fn has_durable_messages(block: &Block) -> bool {
    !block.durable().is_empty()
}

/// About how long a checkpoint would be, if it flushed nothing. It visits no block that is only on disk, and so takes
/// those of a durable lane to have durable messages.
pub(super) fn estimate_len(lanes: &Lanes, replicas: &Replicas) -> u64 {
    let durable = lanes.iter().map(|(_, lane)| lane).filter(|lane| lane.is_durable());
    let index: usize =
        durable.map(|lane| BLOCK_COST * lane.blocks().len() + MARK_COST * lane.mark_count()).sum();
    let unwritten =
        lanes.pages().map(|(at, cached)| (&lanes[at], cached)).filter(|(block, _)| block.extent().is_none());
    let carried = unwritten.map(|(block, cached)| {
        cached.page.len() * usize::from(block.durable().len()) / usize::from(block.span())
    });
    (index + REPLICA_COST * replicas.len() + carried.sum::<usize>()) as u64
}

/// The blocks to flush to segments first, so that the checkpoint carries no more than `limit` bytes itself.
pub(super) fn too_large_to_carry(lanes: &Lanes, limit: usize) -> Vec<BlockRef> {
    let mut unwritten = Vec::new();
    for (at, cached) in lanes.pages() {
        let block = &lanes[at];
        let is_queued = matches!(block.activity(), Activity::Spilling | Activity::Flushing);
        if block.extent().is_none() && !is_queued && has_durable_messages(block) {
            unwritten.push((at, cached.page.len()));
        }
    }
    // Sizes are compared only roughly, so that a lane's blocks of about one size are written in their order.
    unwritten.sort_unstable_by_key(|&(at, len)| (Reverse(len.ilog2()), at));
    let mut carried: usize = unwritten.iter().map(|&(_, len)| len).sum();
    let mut largest = Vec::new();
    for (at, len) in unwritten {
        if carried <= limit {
            break;
        }
        carried -= len;
        largest.push(at);
    }
    largest
}

/// Encodes ahead the entries of a step's worth of blocks. Returns whether those were the last.
pub(super) fn draft(lanes: &mut Lanes, walk: &mut Walk) -> bool {
    let (found, is_last) = lanes.walk(walk);
    for (id, indices) in found {
        let lane = &lanes[id];
        let blocks: Vec<_> = lane.blocks().range(indices).filter(|_| lane.is_durable()).collect();
        let in_segments = blocks.split(|block| block.extent().is_none());
        let groups = in_segments.flat_map(|blocks| blocks.chunks(*EXCERPT_BLOCKS.end()));
        let groups = groups.filter(|blocks| EXCERPT_BLOCKS.contains(&blocks.len()));
        let excerpts: Vec<_> =
            groups.map(|blocks| (blocks[0].first(), excerpt(lanes, lane, blocks))).collect();
        for (first, excerpt) in excerpts {
            lanes.excerpts_mut().insert(id, first, excerpt);
        }
    }
    is_last
}

fn excerpt(lanes: &Lanes, lane: &Lane, blocks: &[&Block]) -> Excerpt {
    let mut excerpt = Excerpt { blocks: blocks.len(), ..Excerpt::default() };
    for block in blocks {
        excerpt.end = block.end();
        if has_durable_messages(block) {
            index_block(lanes, lane, block, &mut Vec::new()).put(&mut excerpt.bytes);
            excerpt.entries += 1;
            excerpt.segments.extend(block.extent().map(|extent| extent.segment));
        }
    }
    excerpt.bytes.shrink_to_fit();
    excerpt.segments.dedup();
    excerpt
}

enum Entries<'a> {
    Drafted(Excerpt),
    Block(&'a Block),
}

/// A lane's entries in order, from excerpts where there are any.
fn entries_of<'a>(id: LaneId, lane: &'a Lane, excerpts: &mut Excerpts) -> Vec<Entries<'a>> {
    let (mut entries, mut index) = (Vec::new(), 0);
    while let Some(block) = lane.blocks().get(index) {
        if let Some(excerpt) = excerpts.take(id, block.first()) {
            index += excerpt.blocks;
            entries.push(Entries::Drafted(excerpt));
        } else {
            index += 1;
            entries.extend(has_durable_messages(block).then_some(Entries::Block(block)));
        }
    }
    entries
}

/// Uses up the excerpts, and keeps every segment that the checkpoint names.
pub(super) fn encode(lanes: &mut Lanes, replicas: &Replicas, label: IndexLabel) -> CheckpointFile {
    let mut excerpts = std::mem::take(lanes.excerpts_mut());
    let (mut frames, mut index_parts) = (vec![label.empty_frame()], Vec::new());
    let (mut part, mut segments) = (Vec::new(), Vec::new());
    for (id, lane) in lanes.iter().filter(|(_, lane)| lane.is_durable()) {
        let entries = entries_of(id, lane, &mut excerpts);
        let count =
            |entries: &Entries| if let Entries::Drafted(excerpt) = entries { excerpt.entries } else { 1 };
        // A shard that is stopping delivers no more, so its bounds need not be ahead of its deliveries.
        let is_exact = label.is_stopping && !lane.is_replicated();
        let bound = if is_exact { lane.bound().delivered() } else { lane.bound().journaled() };
        let indexed = IndexedLane {
            name: lane.name(),
            end: lane.end(),
            delivered_below: bound,
            body_bytes: lane.body_bytes(),
            repaired_below: lane.repaired_below(),
            blocks: entries.iter().map(count).sum(),
        };
        indexed.put(&mut part);
        for entries in entries {
            match entries {
                Entries::Drafted(excerpt) => {
                    index_parts.extend([std::mem::take(&mut part), excerpt.bytes]);
                    segments.extend(excerpt.segments);
                }
                Entries::Block(block) => {
                    index_block(lanes, lane, block, &mut frames).put(&mut part);
                    segments.extend(block.extent().map(|extent| extent.segment));
                }
            }
        }
    }
    index_parts.push(part);
    if label.has_replicas {
        frames.push(DiskFrame::new(DiskFrameKind::Replicas, [0; 3], replicas.describe(lanes)));
    }
    segments.into_iter().for_each(|key| lanes.segments_mut().keep_for_next_checkpoint(key));
    CheckpointFile::new(frames, index_parts)
}

/// Describes a block for the index. If it is in no segment, it is added to `frames`.
fn index_block(lanes: &Lanes, lane: &Lane, block: &Block, frames: &mut Vec<DiskFrame>) -> IndexedBlock {
    let (len, location) = if let Some(extent) = block.extent() {
        let file = lanes.segments().file(extent.segment);
        (extent.len, BlockLocation::Segment { file, offset: extent.offset, weight: extent.weight })
    } else {
        let page = lanes.page_of(block).expect("a block is in a segment or in memory");
        let frame = StoredBlock::encode(lane.name(), block.first(), block.durable(), page);
        let len = frame.len() as u32;
        frames.push(frame);
        (len, BlockLocation::Inline)
    };
    let marks = block.marks().filter(|&(at, _)| block.durable().contains(at)).collect();
    IndexedBlock {
        first: block.first(),
        span: block.span(),
        live: block.durable().clone(),
        len,
        location,
        marks,
    }
}
