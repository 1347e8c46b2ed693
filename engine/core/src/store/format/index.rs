//! The first frame of a checkpoint: each durable lane, followed by its blocks.

use super::{DiskField, DiskFrame, DiskFrameKind, FileName, MAX_NUMBER, ShardEpoch, take, take_number};
use crate::store::values::{BLOCK_CAPACITY, Bits, LaneName, Mark, Seq};

/// What an index says about the journal that goes with it.
#[derive(Clone, Copy, Debug)]
pub(in crate::store) struct IndexLabel {
    pub salt: u64,
    /// The first batch that the checkpoint does not cover.
    pub next_batch: u64,
    /// The shard was stopping, so its delivery bounds are exact and it may have removed its journal files.
    /// Every index of format version 1 reads this way.
    pub is_stopping: bool,
    /// A frame of replicas follows the checkpoint's blocks.
    pub has_replicas: bool,
}

const WENT_ON: u64 = 1;
const HAS_REPLICAS: u64 = 2;

impl IndexLabel {
    pub fn empty_frame(self) -> DiskFrame {
        let flags = u64::from(!self.is_stopping) * WENT_ON + u64::from(self.has_replicas) * HAS_REPLICAS;
        DiskFrame::empty(DiskFrameKind::Index, [self.salt, self.next_batch, flags])
    }

    pub fn decode([salt, next_batch, flags]: [u64; 3]) -> Option<Self> {
        let (is_stopping, has_replicas) = (flags & WENT_ON == 0, flags & HAS_REPLICAS != 0);
        (next_batch < MAX_NUMBER).then_some(Self { salt, next_batch, is_stopping, has_replicas })
    }
}

/// The frames of a checkpoint. Its index is long, and is kept in parts so that the disk's thread is the one to copy it.
#[derive(Debug, Default)]
pub(in crate::store) struct CheckpointFile {
    /// The first is the index, without its content.
    frames: Vec<DiskFrame>,
    index_parts: Vec<Vec<u8>>,
}

impl CheckpointFile {
    pub fn new(frames: Vec<DiskFrame>, index_parts: Vec<Vec<u8>>) -> Self {
        Self { frames, index_parts }
    }

    pub fn len(&self) -> u64 {
        self.frames.iter().map(DiskFrame::len).chain(self.index_parts.iter().map(Vec::len)).sum::<usize>()
            as u64
    }

    /// Leaves it empty.
    pub fn take_frames(&mut self) -> Vec<DiskFrame> {
        let Self { mut frames, index_parts } = std::mem::take(self);
        let index = &mut frames[0].payload.bytes;
        index.reserve_exact(index_parts.iter().map(Vec::len).sum());
        index_parts.into_iter().for_each(|part| index.extend_from_slice(&part));
        frames
    }
}

#[derive(Debug)]
pub(in crate::store) struct IndexedLane {
    pub name: LaneName,
    pub end: Seq,
    pub delivered_below: Seq,
    pub body_bytes: u64,
    pub blocks: u32,
    /// A repair may have lost the marks of the messages below this number. It is written only if it is not 0.
    pub repaired_below: Seq,
}

/// This bit of a lane's count of blocks says that `repaired_below` follows.
const REPAIRED: u32 = 1 << 31;

#[derive(Debug)]
pub(in crate::store) struct IndexedBlock {
    pub first: Seq,
    pub span: u16,
    pub live: Bits,
    pub len: u32,
    pub location: BlockLocation,
    pub marks: Vec<(u16, Mark)>,
}

#[derive(Clone, Copy, Debug)]
pub(in crate::store) enum BlockLocation {
    /// The next frame of the checkpoint itself.
    Inline,
    Segment {
        file: FileName,
        offset: u32,
        weight: u32,
    },
}

/// The lanes of an index, if all of it is well formed. Checking first keeps a bad one from being half restored.
pub(in crate::store) fn lanes_in(mut index: &[u8]) -> Option<Vec<LaneName>> {
    let mut names = Vec::new();
    while !index.is_empty() {
        let lane: IndexedLane = take(&mut index)?;
        let mut reached = 0;
        for _ in 0..lane.blocks {
            let block: IndexedBlock = take(&mut index)?;
            if block.first < reached || !block.is_sound() {
                return None;
            }
            reached = block.first + Seq::from(block.span);
        }
        if reached > lane.end {
            return None;
        }
        names.push(lane.name);
    }
    names.sort_unstable();
    let has_repeats = names.windows(2).any(|pair| pair[0] == pair[1]);
    if has_repeats { None } else { Some(names) }
}

impl IndexedBlock {
    fn is_sound(&self) -> bool {
        let has_weight = !matches!(self.location, BlockLocation::Segment { weight: 0, .. });
        !self.live.is_empty()
            && self.live.next(self.span).is_none()
            && self.marks.iter().all(|&(at, _)| at < self.span)
            && has_weight
    }
}

impl DiskField for IndexedLane {
    fn put(&self, out: &mut Vec<u8>) {
        self.name.put(out);
        [self.end, self.delivered_below, self.body_bytes].iter().for_each(|word| word.put(out));
        if self.repaired_below == 0 {
            self.blocks.put(out);
        } else {
            (self.blocks | REPAIRED).put(out);
            self.repaired_below.put(out);
        }
    }

    fn take(bytes: &mut &[u8]) -> Option<Self> {
        let (name, end) = (take(bytes)?, take_number(bytes)?);
        let (delivered_below, body_bytes) = (take(bytes)?, take(bytes)?);
        let blocks: u32 = take(bytes)?;
        let repaired_below = if blocks & REPAIRED == 0 { 0 } else { take(bytes)? };
        Some(Self { name, end, delivered_below, body_bytes, blocks: blocks & !REPAIRED, repaired_below })
    }
}

impl DiskField for IndexedBlock {
    fn put(&self, out: &mut Vec<u8>) {
        self.first.put(out);
        self.span.put(out);
        self.live.put(out);
        self.len.put(out);
        self.location.put(out);
        (self.marks.len() as u16).put(out);
        for (at, mark) in &self.marks {
            at.put(out);
            mark.put(out);
        }
    }

    fn take(bytes: &mut &[u8]) -> Option<Self> {
        Some(Self {
            first: take_number(bytes)?,
            span: take(bytes).filter(|&span| span <= BLOCK_CAPACITY)?,
            live: take(bytes)?,
            len: take(bytes)?,
            location: take(bytes)?,
            marks: (0..take::<u16>(bytes)?)
                .map(|_| Some((take(bytes)?, take(bytes)?)))
                .collect::<Option<_>>()?,
        })
    }
}

/// No segment has epoch 0, so that stands for [`BlockLocation::Inline`].
impl DiskField for BlockLocation {
    fn put(&self, out: &mut Vec<u8>) {
        let Self::Segment { file: FileName::Segment(writer, serial), offset, weight } = self else {
            0_u64.put(out);
            return;
        };
        writer.epoch.put(out);
        writer.shard.put(out);
        serial.put(out);
        offset.put(out);
        weight.put(out);
    }

    fn take(bytes: &mut &[u8]) -> Option<Self> {
        Some(match take(bytes)? {
            0 => Self::Inline,
            epoch => Self::Segment {
                file: FileName::Segment(ShardEpoch { epoch, shard: take(bytes)? }, take(bytes)?),
                offset: take(bytes)?,
                weight: take(bytes)?,
            },
        })
    }
}
