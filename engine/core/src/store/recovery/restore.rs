//! Reading a checkpoint.

use super::replay::ReplayStart;
use super::{LaneAddress, Loss, Recovery};
use crate::store::disk::{ExpectedBlock, FileSystem, StoreError};
use crate::store::format::{
    BlockLocation, DiskField, DiskFrame, DiskFrameKind, DiskHeader, FileName, IndexLabel, IndexedBlock,
    IndexedLane, JournalEntry, ShardEpoch, lanes_in,
};
use crate::store::lanes::Block;
use crate::store::values::{Extent, LaneChange, LaneName, Page, Seq};

/// Where a restored block's bytes are.
pub(super) enum BlockSource {
    Page(Page),
    Segment { file: FileName, offset: u32, len: u32, weight: u32 },
}

impl<F: FileSystem> Recovery<'_, F> {
    /// Returns where the journal takes over.
    pub(super) fn restore(&mut self, writer: ShardEpoch) -> Result<ReplayStart, StoreError> {
        let file = FileName::Checkpoint(writer);
        let (label, index) = self.read_index(file)?;
        let believes_bounds = label.is_stopping || self.believes_bounds_of(writer);
        // The blocks that the checkpoint carries follow its index, in the index's order.
        let mut next_inline = index.len() as u64;
        let (mut rest, mut restored) = (&index.payload.bytes[..], Vec::new());
        while !rest.is_empty() {
            let lane = IndexedLane::take(&mut rest).expect("the index has been checked");
            let address = self.lane_for(lane.name);
            if let Some(LaneAddress { shard, id }) = address {
                let lanes = &mut self.stores[shard].lanes;
                lanes.restore(id, &lane);
                lanes.apply(id, LaneChange::DeliveryBound(lane.delivered_below));
                restored.push(LaneAddress { shard, id });
            }
            for _ in 0..lane.blocks {
                let block = IndexedBlock::take(&mut rest).expect("the index has been checked");
                let inline_offset = next_inline;
                if let BlockLocation::Inline = block.location {
                    next_inline += u64::from(block.len);
                }
                if let Some(address) = address
                    && let Some(source) = self.source_of(lane.name, &block, file, inline_offset)?
                {
                    self.add_block(
                        address,
                        Block::restored(block.first, block.span, block.live, &block.marks),
                        source,
                    )?;
                }
            }
        }
        if label.has_replicas {
            self.restore_replicas(file, next_inline)?;
        }
        // A replicated lane's bound is never voided, since its deliveries wait for the commit even on a full disk.
        for LaneAddress { shard, id } in restored.into_iter().filter(|_| !believes_bounds) {
            let lanes = &mut self.stores[shard].lanes;
            if lanes.get(id).is_some_and(|lane| !lane.is_replicated()) {
                lanes.apply(id, LaneChange::DeliveryBound(Seq::MAX));
            }
        }
        Ok(ReplayStart { salt: label.salt, batch: label.next_batch, expects_files: !label.is_stopping })
    }

    fn restore_replicas(&mut self, file: FileName, offset: u64) -> Result<(), StoreError> {
        let bytes = offset..self.len_of(file).max(offset);
        let frame =
            self.directory.read_frame(file, offset, (bytes.end - offset) as usize, DiskFrameKind::Replicas);
        let entries = frame.as_ref().ok().and_then(|frame| JournalEntry::decode_all(&frame.payload));
        let Some(entries) = entries else {
            let error = frame.err().unwrap_or_else(|| self.directory.damaged(file, offset));
            return self.note_damage(error, file, bytes, Loss::Batches(1));
        };
        for entry in entries {
            if let JournalEntry::Replica(queue, record) = entry {
                self.replay_replica(queue, record);
            }
        }
        Ok(())
    }

    /// Reads a checkpoint's first frame, and checks that all of it is well formed.
    fn read_index(&self, file: FileName) -> Result<(IndexLabel, DiskFrame), StoreError> {
        let damaged = || self.directory.damaged(file, 0);
        let header =
            DiskHeader::decode(&self.directory.read(file, 0, DiskHeader::LEN)?).ok_or_else(damaged)?;
        let index =
            self.directory.read_frame(file, 0, self.clamp_to_file(file, header.len), DiskFrameKind::Index)?;
        let label = IndexLabel::decode(index.label).ok_or_else(damaged)?;
        let lanes = lanes_in(&index.payload.bytes).ok_or_else(damaged)?;
        // A lane is on one shard, so no two checkpoints of an epoch list the same one.
        if lanes.iter().any(|lane| self.lanes_by_name.contains_key(lane)) {
            return Err(damaged());
        }
        Ok((label, index))
    }

    /// Reads the block if the checkpoint carries it. Returns `None` if a repair has found it damaged.
    fn source_of(
        &mut self,
        lane: LaneName,
        block: &IndexedBlock,
        checkpoint: FileName,
        inline_offset: u64,
    ) -> Result<Option<BlockSource>, StoreError> {
        if let BlockLocation::Segment { file, offset, weight } = block.location {
            return Ok(Some(BlockSource::Segment { file, offset, len: block.len, weight }));
        }
        let len = self.clamp_to_file(checkpoint, block.len as usize) as u32;
        let expected = ExpectedBlock { lane, first: block.first, live: &block.live };
        match self.directory.read_block(checkpoint, inline_offset, len, expected) {
            Ok(page) => Ok(Some(BlockSource::Page(page))),
            Err(error) => {
                let loss = Loss::Messages { queue: lane.queue, count: block.live.len().into() };
                self.note_damage(
                    error,
                    checkpoint,
                    inline_offset..inline_offset + u64::from(block.len),
                    loss,
                )?;
                Ok(None)
            }
        }
    }

    /// Adds a block at the back of its lane.
    pub(super) fn add_block(
        &mut self,
        address: LaneAddress,
        block: Block,
        source: BlockSource,
    ) -> Result<(), StoreError> {
        let LaneAddress { shard, id } = address;
        match source {
            BlockSource::Page(page) => self.stores[shard].lanes.restore_block_in_memory(id, block, page),
            BlockSource::Segment { file, offset, len, weight } => {
                let extent = Extent { segment: self.segment_key(shard, file), offset, len, weight };
                self.stores[shard].lanes.restore_block_in_segment(id, block, extent);
            }
        }
        if self.stores[shard].needs_eviction() { self.run_requests() } else { Ok(()) }
    }
}
