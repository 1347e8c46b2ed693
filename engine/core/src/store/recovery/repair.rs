//! A recovery that reads everything and goes on past damage, for `leveret repair` and `leveret verify`.

use std::ops::Range;

use super::manifest::{Manifest, needs_repair};
use super::read_only::ReadOnly;
use super::{Orphans, Recovery};
use crate::store::damage::{Damage, Loss};
use crate::store::disk::{Directory, ExpectedBlock, FileSystem, StoreError};
use crate::store::format::FileName;
use crate::store::lanes::BlockRef;
use crate::store::values::{LaneChange, LaneId, MarkState, Page, Seq, StoreSettings};
use crate::types::{QueueId, QueueStatus, ShardId};

const SETTINGS: StoreSettings = StoreSettings { sync: true, memory_budget: 64 << 20 };

/// What is wrong in a directory.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Findings {
    pub damage: Vec<Damage>,
    pub orphans: Vec<Orphans>,
}

impl Findings {
    pub fn is_empty(&self) -> bool {
        self.damage.is_empty() && self.orphans.is_empty()
    }

    /// Whether a repair leaves the broker with less than it had.
    pub fn has_loss(&self) -> bool {
        !self.orphans.is_empty() || self.damage.iter().any(|damage| damage.loss != Loss::Nothing)
    }
}

/// Sets aside what is damaged and what has no queue, and keeps the rest. If all is well, nothing is changed.
pub fn repair(
    files: &impl FileSystem,
    status: &dyn Fn(QueueId) -> QueueStatus,
    salt: u64,
) -> Result<Findings, StoreError> {
    with_faults_set_aside(files, status, salt, |mut recovery, findings| {
        if findings.damage.iter().any(|damage| damage.loss.may_include_marks()) {
            recovery.stores[0].lanes.note_lost_marks();
        }
        if findings.is_empty() {
            return recovery.keep_only(|file| recovery.files.contains_key(&file)).map(drop);
        }
        // The count would otherwise vouch for batches whose contents may be gone.
        recovery.next.batches = 0;
        recovery.commit().map(drop)
    })
}

/// A repair for a store that may also be an old copy, so that any of its messages may have been delivered or forwarded.
pub fn salvage(
    files: &impl FileSystem,
    status: &dyn Fn(QueueId) -> QueueStatus,
    salt: u64,
) -> Result<Findings, StoreError> {
    with_faults_set_aside(files, status, salt, |mut recovery, _| {
        let lanes = &mut recovery.stores[0].lanes;
        lanes.note_lost_marks();
        for lane in recovery.lanes_by_name.values() {
            lanes.apply(lane.id, LaneChange::DeliveryBound(Seq::MAX));
        }
        recovery.commit().map(drop)
    })
}

/// Reads all that is sound, and leaves it to `finish` to commit that.
fn with_faults_set_aside<F: FileSystem>(
    files: &F,
    status: &dyn Fn(QueueId) -> QueueStatus,
    salt: u64,
    finish: impl FnOnce(Recovery<F>, &Findings) -> Result<(), StoreError>,
) -> Result<Findings, StoreError> {
    let status = on_one_shard(status);
    let mut recovery = Recovery::read_past_damage(Directory(files), &status, salt)?;
    let findings = recovery.set_aside_faults()?;
    finish(recovery, &findings).map(|()| findings)
}

/// Finds what [`repair`] would, and writes nothing.
pub fn verify(
    files: &impl FileSystem,
    status: &dyn Fn(QueueId) -> QueueStatus,
) -> Result<Findings, StoreError> {
    let (files, status) = (ReadOnly(files), on_one_shard(status));
    let mut recovery = Recovery::read_past_damage(Directory(&files), &status, 0)?;
    // A start takes an empty directory for a new one, but a copy of a used one has at least a manifest.
    if recovery.files.is_empty() {
        return Err(recovery.directory.missing(FileName::Manifest));
    }
    // The segments that this recovery spilled to were discarded. Their blocks were checked on the way in.
    let own = recovery.next.writers().next();
    recovery.check_blocks(|segment| segment.writer() != own)?;
    let mut damage = recovery.damage.take().unwrap_or_default();
    damage.iter_mut().for_each(|part| part.set_aside = None);
    let mut orphans = recovery.find_orphans();
    orphans.retain(|orphans| orphans.count > 0);
    Ok(Findings { damage, orphans })
}

fn on_one_shard(status: &dyn Fn(QueueId) -> QueueStatus) -> impl Fn(QueueId) -> QueueStatus {
    move |queue| match status(queue) {
        QueueStatus::Live(_) => QueueStatus::Live(ShardId(0)),
        absent => absent,
    }
}

impl<'a, F: FileSystem> Recovery<'a, F> {
    /// Reads the manifest, checkpoints and journals into one store, noting any damage.
    fn read_past_damage(
        directory: Directory<'a, F>,
        status: &'a dyn Fn(QueueId) -> QueueStatus,
        salt: u64,
    ) -> Result<Self, StoreError> {
        let (manifest, fault) = match Manifest::read(&directory) {
            Ok(manifest) => (manifest, None),
            Err(error) if needs_repair(directory.0, &error) => {
                let fault = if error.is_damage() { error } else { directory.damaged(FileName::Manifest, 0) };
                (Manifest::infer(&directory)?, Some(fault))
            }
            Err(error) => return Err(error),
        };
        let mut recovery = Self::begin(directory, manifest, status, 1, SETTINGS, salt)?;
        recovery.damage = Some(Vec::new());
        if let Some(error) = fault {
            recovery.note_damaged_file(error, FileName::Manifest, Loss::Nothing)?;
        }
        let mut unindexed = Vec::new();
        for writer in manifest.writers() {
            match recovery.restore(writer) {
                Ok(start) => recovery.replay(writer, start)?,
                Err(error) => {
                    recovery.note_damaged_file(error, FileName::Checkpoint(writer), Loss::Index)?;
                    unindexed.push(writer);
                }
            }
        }
        if !unindexed.is_empty() {
            recovery.finish_replay();
            recovery.rebuild(&unindexed)?;
        }
        recovery.finish_replay();
        Ok(recovery)
    }

    fn set_aside_faults(&mut self) -> Result<Findings, StoreError> {
        self.check_blocks(|_| true)?;
        let orphans = self.set_aside_orphans()?;
        Ok(Findings { damage: self.damage.take().unwrap_or_default(), orphans })
    }

    /// In a repair, copies the damaged `bytes` aside and notes the loss. Otherwise returns the error.
    pub(super) fn note_damage(
        &mut self,
        error: StoreError,
        file: FileName,
        bytes: Range<u64>,
        loss: Loss,
    ) -> Result<(), StoreError> {
        let present = bytes.end.min(self.len_of(file)).saturating_sub(bytes.start);
        let Some(damage) = self.damage.as_mut().filter(|_| error.is_damage()) else { return Err(error) };
        let mut set_aside = None;
        if present > 0 {
            let copy = self.directory.read(file, bytes.start, present as usize)?;
            set_aside = Some(self.directory.set_aside(file, bytes.start, &copy)?);
        }
        damage.push(Damage { path: self.directory.path(file), bytes, set_aside, loss });
        Ok(())
    }

    fn note_damaged_file(&mut self, error: StoreError, file: FileName, loss: Loss) -> Result<(), StoreError> {
        self.note_damage(error, file, 0..self.len_of(file), loss)
    }

    /// Reads every live block of the `wanted` segments, drops those that are damaged, and adds up the bodies.
    fn check_blocks(&mut self, wanted: impl Fn(FileName) -> bool) -> Result<(), StoreError> {
        let mut lanes: Vec<_> =
            self.lanes_by_name.iter().map(|(&name, address)| (name, address.id)).collect();
        lanes.sort_unstable();
        lanes.into_iter().try_for_each(|(_, id)| self.check_lane(id, &wanted))
    }

    fn check_lane(&mut self, id: LaneId, wanted: &impl Fn(FileName) -> bool) -> Result<(), StoreError> {
        let mut at = BlockRef { lane: id, index: 0 };
        let mut body_bytes = 0;
        while at.index < self.stores[0].lanes[id].blocks().len() {
            // A block that is dropped leaves its index to the next.
            if let Some(bytes) = self.check_block(at, wanted)? {
                body_bytes += bytes;
                at.index += 1;
            }
        }
        self.stores[0].lanes.correct_body_bytes(id, body_bytes);
        Ok(())
    }

    /// Returns the size of the block's live bodies, or `None` if the block was damaged and has been dropped.
    fn check_block(
        &mut self,
        at: BlockRef,
        wanted: &impl Fn(FileName) -> bool,
    ) -> Result<Option<u64>, StoreError> {
        let lanes = &self.stores[0].lanes;
        let (lane, block) = (lanes[at.lane].name(), &lanes[at]);
        // A queue counts a letter by its mark, which differs from its record if that is a stand-in.
        let body_len = |page: &Page, at| match block.mark(at).state {
            MarkState::Forwarding { body_size, .. } if page.get(at).is_lost() => body_size.into(),
            _ => page.get(at).body_len() as u64,
        };
        let body_bytes = |page: &Page| block.live().iter().map(|at| body_len(page, at)).sum();
        let Some(extent) = block.extent() else {
            return Ok(Some(lanes.page_of(block).map_or(0, body_bytes)));
        };
        let file = lanes.segments().file(extent.segment);
        if !wanted(file) {
            return Ok(Some(0));
        }
        let bytes = u64::from(extent.offset)..u64::from(extent.offset) + u64::from(extent.len);
        let expected = ExpectedBlock { lane, first: block.first(), live: block.live() };
        let page = match self.files.get(&file) {
            Some(&len) if len < bytes.end => Err(self.directory.damaged(file, len)),
            _ => self.directory.read_block(file, bytes.start, extent.len, expected),
        };
        match page {
            Ok(page) => Ok(Some(body_bytes(&page))),
            Err(error) => {
                let removal = LaneChange::Settle { seqs: block.first()..block.end(), body_bytes: 0 };
                let loss = Loss::Messages { queue: lane.queue, count: block.live_count().into() };
                self.note_damage(error, file, bytes, loss)?;
                self.stores[0].lanes.apply(at.lane, removal);
                Ok(None)
            }
        }
    }
}
