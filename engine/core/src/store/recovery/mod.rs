//! Starting again from what is on disk.
//!
//! Recovery reads the last epoch's checkpoints and journals into the new epoch's stores, has those write
//! checkpoints, and then switches the manifest. Until that moment it has changed nothing that the last
//! epoch needs, so it can be cut short at any step. It reads no segment.

mod manifest;
mod orphans;
mod read_only;
mod rebuild;
mod repair;
mod replay;
mod restore;

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use self::manifest::Manifest;
pub use self::manifest::{check_version, has_lanes, lifetime_batches, needs_repair};
pub use self::orphans::Orphans;
pub use self::repair::{Findings, repair, salvage, verify};
use super::Store;
use super::checkpoint::CheckpointGoal;
use super::damage::{Damage, Loss};
use super::disk::{Claim, Directory, DiskCompletion, DiskJob, FileSystem, Ledger, StoreError};
use super::format::{DRAFT_SUFFIX, FileName, JournalFile, ReplicaRecord, ShardEpoch};
use super::lanes::Block;
use super::values::{LaneId, LaneName, SegmentKey, Sizes, StoreSettings};
use crate::types::{QueueId, QueueStatus, Time};

/// Returns a store for each shard, holding the messages of the queues that `status` places on it.
/// `salt` should be random.
pub fn recover(
    files: &impl FileSystem,
    status: &dyn Fn(QueueId) -> QueueStatus,
    shards: usize,
    settings: StoreSettings,
    salt: u64,
) -> Result<Vec<Store>, StoreError> {
    let directory = Directory(files);
    let manifest = Manifest::read(&directory)?;
    // Format version 1 does not record how the broker stopped.
    let knows_of_stop = manifest::read_version(files)? != Some(1);
    let mut recovery = Recovery::begin(directory, manifest, status, shards, settings, salt)?;
    let mut stopped_cleanly = true;
    for writer in manifest.writers() {
        let start = recovery.restore(writer)?;
        // Only the checkpoint of a clean stop does without the journal's files.
        stopped_cleanly &= !start.expects_files;
        recovery.replay(writer, start)?;
    }
    recovery.finish_replay();
    recovery.refuse_unknown_queues()?;
    recovery.check_segment_lengths()?;
    recovery.set_aside_probably_deleted()?;
    let stores = recovery.commit()?;
    log_outcome(manifest, knows_of_stop.then_some(stopped_cleanly), &stores);
    Ok(stores)
}

fn log_outcome(last: Manifest, stopped_cleanly: Option<bool>, stores: &[Store]) {
    let blocks = stores.iter().flat_map(|store| store.lanes.blocks());
    let messages: u64 = blocks.map(|block| u64::from(block.live_count())).sum();
    match stopped_cleanly {
        _ if last.shards == 0 => tracing::info!("the data directory is new"),
        Some(true) => tracing::info!(messages, "the last stop was clean; recovered the messages"),
        Some(false) => {
            tracing::warn!(messages, "the last stop was not clean; recovered the messages from the journal");
        }
        None => tracing::info!(messages, "the data directory had format version 1; recovered the messages"),
    }
}

/// A lane in one of the new stores.
#[derive(Clone, Copy, Debug)]
struct LaneAddress {
    shard: usize,
    id: LaneId,
}

struct Recovery<'a, F> {
    directory: Directory<'a, F>,
    /// The length of each file of the last epoch or before.
    files: BTreeMap<FileName, u64>,
    next: Manifest,
    stores: Vec<Store>,
    status: &'a dyn Fn(QueueId) -> QueueStatus,
    lanes_by_name: FxHashMap<LaneName, LaneAddress>,
    /// A store removes a segment once it holds the last reference to its name. These references keep that from
    /// happening while the last epoch, which a crash would fall back on, still names the segment.
    segments: FxHashMap<FileName, Arc<FileName>>,
    segment_keys: FxHashMap<(usize, FileName), SegmentKey>,
    /// `None` unless this is a repair, which notes damage and goes on.
    damage: Option<Vec<Damage>>,
}

impl<'a, F: FileSystem> Recovery<'a, F> {
    fn begin(
        directory: Directory<'a, F>,
        last: Manifest,
        status: &'a dyn Fn(QueueId) -> QueueStatus,
        shards: usize,
        settings: StoreSettings,
        salt: u64,
    ) -> Result<Self, StoreError> {
        let next = Manifest { epoch: last.epoch + 1, shards: shards as u16, batches: last.batches };
        let space = directory.space()?;
        let (sizes, ledger) =
            (Sizes::new(settings, space.capacity, shards), Arc::new(Ledger::new(space.free)));
        let mut recovery = Self {
            directory,
            files: BTreeMap::new(),
            next,
            stores: next.writers().map(|writer| Store::empty(writer, sizes, salt, &ledger)).collect(),
            status,
            lanes_by_name: FxHashMap::default(),
            segments: FxHashMap::default(),
            segment_keys: FxHashMap::default(),
            damage: None,
        };
        // After a kill, the manifest that was just read may not have reached the disk yet.
        recovery.directory.sync()?;
        recovery.files =
            recovery.keep_only(|file| file.writer().is_none_or(|writer| writer.epoch <= last.epoch))?;
        Ok(recovery)
    }

    /// Removes drafts and those of the store's files that `keep` turns down, and lists the rest.
    fn keep_only(&self, keep: impl Fn(FileName) -> bool) -> Result<BTreeMap<FileName, u64>, StoreError> {
        let mut remaining = BTreeMap::new();
        for (name, len) in self.directory.list()? {
            let draft_of = name.strip_suffix(DRAFT_SUFFIX);
            match FileName::parse(draft_of.unwrap_or(&name)) {
                Some(file) if draft_of.is_none() && keep(file) => {
                    remaining.insert(file, len);
                }
                Some(_) => self.directory.remove(&name)?,
                None => {}
            }
        }
        Ok(remaining)
    }

    /// The length of a file of the last epoch or before, or 0 if it is missing.
    fn len_of(&self, file: FileName) -> u64 {
        self.files.get(&file).copied().unwrap_or(0)
    }

    /// Cuts a length that was read from `file` to the file's own. A read allocates its whole buffer first, so a
    /// damaged length could otherwise exhaust memory.
    fn clamp_to_file(&self, file: FileName, len: usize) -> usize {
        len.min(self.len_of(file) as usize)
    }

    /// A repair never believes the delivery bounds, since the batch that raised one may be among the damage.
    fn believes_bounds_of(&self, writer: ShardEpoch) -> bool {
        self.damage.is_none() && self.files.contains_key(&FileName::Bounds(writer))
    }

    /// `None` if the queue was deleted.
    fn shard_for(&self, queue: QueueId) -> Option<usize> {
        match (self.status)(queue) {
            QueueStatus::Live(shard) => Some(shard.index()),
            QueueStatus::Deleted => None,
            // Only the end of the journal shows whether such a queue has any messages left.
            QueueStatus::ProbablyDeleted | QueueStatus::Unknown => Some(0),
        }
    }

    fn replay_replica(&mut self, queue: QueueId, record: ReplicaRecord) {
        if let Some(shard) = self.shard_for(queue) {
            self.stores[shard].replay_replica(queue, record);
        }
    }

    /// The entries of replicas open and close lanes too, so the lanes are listed anew.
    fn finish_replay(&mut self) {
        self.lanes_by_name.clear();
        for (shard, store) in self.stores.iter_mut().enumerate() {
            store.finish_replicas(|queue| matches!((self.status)(queue), QueueStatus::Live(_)));
            self.lanes_by_name
                .extend(store.lanes.iter().map(|(id, lane)| (lane.name(), LaneAddress { shard, id })));
        }
    }

    /// Finds or opens the lane. Returns `None` if its queue was deleted, so that its contents are skipped.
    fn lane_for(&mut self, name: LaneName) -> Option<LaneAddress> {
        let shard = self.shard_for(name.queue)?;
        Some(*self.lanes_by_name.entry(name).or_insert_with(|| {
            let store = &mut self.stores[shard];
            let id = store.open_named(name, true);
            store.recovered.entry(name.queue).or_default().push(id);
            LaneAddress { shard, id }
        }))
    }

    fn segment_key(&mut self, shard: usize, file: FileName) -> SegmentKey {
        *self.segment_keys.entry((shard, file)).or_insert_with(|| {
            let shared = self.segments.entry(file).or_insert_with(|| Arc::new(file));
            self.stores[shard].lanes.segments_mut().restore(Arc::clone(shared))
        })
    }

    /// Carries out the stores' requests, which keeps a long replay within the memory budget.
    fn run_requests(&mut self) -> Result<(), StoreError> {
        for store in &mut self.stores {
            while let Some(mut request) = store.poll_request(Time::default()) {
                let completion = match &mut *request.job {
                    // No start reads this checkpoint until the manifest names its epoch, so it needs no draft.
                    DiskJob::WriteCheckpoint { file, contents, claim } => {
                        // This is the write that the room was claimed for, so the ledger has no say in it.
                        *claim = Claim::default();
                        self.directory.write_frames(*file, 0, &contents.take_frames(), true)?;
                        DiskCompletion { job: request.job, result: Ok(()) }
                    }
                    _ => request.run(self.directory.0),
                };
                store.handle_completion(completion, Time::default());
            }
            if let Some(error) = store.failure.take() {
                return Err(error);
            }
        }
        Ok(())
    }

    /// Finds missing and shortened segments by their lengths alone. Their contents are checked when they are read.
    fn check_segment_lengths(&self) -> Result<(), StoreError> {
        for store in &self.stores {
            for extent in store.lanes.blocks().filter_map(Block::extent) {
                let file = store.lanes.segments().file(extent.segment);
                // The segments that this recovery has spilled to are not among the files that it listed.
                if self.is_new(file) {
                    continue;
                }
                let Some(&len) = self.files.get(&file) else { return Err(self.directory.missing(file)) };
                if len < u64::from(extent.offset) + u64::from(extent.len) {
                    return Err(self.directory.damaged(file, len));
                }
            }
        }
        Ok(())
    }

    /// Whether this recovery wrote the file.
    fn is_new(&self, file: FileName) -> bool {
        file.writer().is_some_and(|writer| writer.epoch == self.next.epoch)
    }

    /// Writes the new checkpoints, switches the manifest to them, and removes the files that are left over.
    fn commit(mut self) -> Result<Vec<Store>, StoreError> {
        for (store, writer) in self.stores.iter_mut().zip(self.next.writers()) {
            store.lanes.finish_recovery();
            // Both files exist from the start, so that the next start can tell if one has gone missing.
            for file in JournalFile::BOTH {
                self.directory.create_empty(FileName::Journal(writer, file))?;
            }
            // Without syncs, a power cut could lose a bound and keep the messages above it.
            if store.sizes.sync {
                self.directory.create_empty(FileName::Bounds(writer))?;
                store.permits.enable();
            }
            store.checkpoints.begin(CheckpointGoal::Reuse);
            store.checkpoints.end_draft(&mut store.lanes, &mut store.spiller, &store.space);
        }
        self.run_requests()?;
        self.directory.sync()?;
        self.next.write(&self.directory)?;

        let used = self.segment_usage();
        self.keep_only(|file| file == FileName::Manifest || self.is_new(file) || used.contains_key(&file))?;
        self.share_out_segments(&used);
        for store in &mut self.stores {
            store.space.ledger().measure(&self.directory)?;
            store.lanes.drop_spare_pages();
            // The segments may be sparse, and a tick that is due at once finds out.
            store.needs_tick = !store.lanes.segments().is_empty() || store.space.is_short();
            store.next_tick = store.needs_tick.then(Time::default);
        }
        Ok(self.stores)
    }

    /// How many bytes of each segment are in use, over all of the stores.
    fn segment_usage(&self) -> FxHashMap<FileName, u64> {
        let mut totals = FxHashMap::default();
        for segments in self.stores.iter().map(|store| store.lanes.segments()) {
            for (key, used) in segments.usage() {
                *totals.entry(segments.file(key)).or_default() += used;
            }
        }
        totals
    }

    /// After a change of `--shards`, several stores can have blocks in one segment. Each is given a part of the
    /// file's length in proportion to what it has there, so that the dead space is counted once.
    fn share_out_segments(&mut self, total_used: &FxHashMap<FileName, u64>) {
        for segments in self.stores.iter_mut().map(|store| store.lanes.segments_mut()) {
            for (key, used) in Vec::from_iter(segments.usage()) {
                let file = segments.file(key);
                if let Some(&len) = self.files.get(&file) {
                    let share = u128::from(len) * u128::from(used) / u128::from(total_used[&file].max(1));
                    segments.set_len(key, share as u64);
                }
            }
        }
    }
}
