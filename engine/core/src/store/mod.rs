//! Where messages are kept. `docs/storage.md` specifies the files.
//!
//! A queue names a message by its *lane* and number, and never learns where the bytes are. A lane is a list of
//! *blocks*, each of which knows which of its messages are *live*, that is, not yet settled. A block's bytes are
//! in a *page* in memory, in a *segment* file, or both. A queue that keeps up only ever has pages.
//!
//! A message is *durable* if it is persistent and its lane is durable. Changes to durable messages go in the
//! *journal*, one batch and one sync at a time. Now and then a *checkpoint* records every block, which frees the
//! journal and the segments that have emptied.
//!
//! The store does no I/O. At the end of each turn its shard drains [`Store::poll_request`]. Some other
//! thread calls [`DiskRequest::run`] on a [`FileSystem`], and the result comes back through
//! [`Store::handle_completion`]. Outstanding requests may run in any order.
//!
//! Each module stands only on those in the rows below it.
//!
//! | Module | Its job |
//! |---|---|
//! | `recovery` | Builds stores from the files, and repairs those |
//! | `messages`, `requests` | The two sides of [`Store`]: what queues call, and what it asks of the disk |
//! | `checkpoint`, `permits` | When to take a checkpoint; how far deliveries may go |
//! | `replicas` | The lanes and logs of replicated queues |
//! | `journal`, `paging` | Group commit; moving blocks between memory and segments |
//! | `lanes`, `space`, `wakeups` | The messages; whether the disk has room; the queues that wait for the disk |
//! | `disk`, `damage` | Carries out requests; what stands in for a block that cannot be read |
//! | `format` | The files' names and bytes |
//! | `values` | Ids, changes, marks, pages and sizes |

mod checkpoint;
mod damage;
mod disk;
mod format;
mod journal;
mod lanes;
mod messages;
mod paging;
mod permits;
mod recovery;
mod replicas;
mod requests;
mod space;
mod values;
mod wakeups;

use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use self::checkpoint::Checkpoints;
use self::damage::DamageLog;
pub use self::damage::{Damage, Loss};
use self::disk::Ledger;
pub use self::disk::{DiskCompletion, DiskRequest, File, FileSystem, Space, StoreError, Track};
use self::format::ShardEpoch;
pub(crate) use self::format::{EntryParts, Outline};
use self::journal::Journal;
pub use self::lanes::LaneSummary;
use self::lanes::{IndexSize, Lanes};
use self::paging::{Loader, Spiller};
use self::permits::Permits;
pub(crate) use self::recovery::needs_repair;
pub use self::recovery::{
    Findings, Orphans, check_version, has_lanes, lifetime_batches, recover, repair, salvage, verify,
};
use self::replicas::Replicas;
pub(crate) use self::replicas::{CopyProgress, DamagedBlock, LaneEnds, Proposal, Replica};
use self::space::DiskSpace;
pub use self::values::{DIRECT_ALIGNMENT, LaneId, Mark, MarkState, Seq, StoreSettings, Ticket};
pub(crate) use self::values::{HardState, LaneRole, LogEntry, SafePoint};
use self::values::{LaneName, Sizes};
use self::wakeups::Wakeups;
use crate::types::{QueueId, Time};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct StoreUsage {
    pub memory_bytes: u64,
    pub disk_bytes: u64,
    /// How often the journal has been synced, and how long that took in all.
    pub syncs: u64,
    pub sync_time: Duration,
    /// How many blocks have been found damaged since the start.
    pub damaged_blocks: u64,
}

/// One shard's messages. [`recover`] makes one for each shard.
#[derive(Debug)]
pub struct Store {
    sizes: Sizes,
    lanes: Lanes,
    /// The lanes that a restart found, until their queues claim them.
    recovered: FxHashMap<QueueId, Vec<LaneId>>,
    /// No lane has had this serial, or any higher.
    next_run: u64,
    replicas: Replicas,
    /// Those of replicated lanes, until their queues have been told.
    damaged_blocks: Vec<DamagedBlock>,
    journal: Journal,
    checkpoints: Checkpoints,
    permits: Permits,
    loader: Loader,
    spiller: Spiller,
    space: DiskSpace,
    wakeups: Wakeups,
    damage: DamageLog,
    /// Whether a request is out on [`Track::Write`], which takes one at a time.
    is_writing: bool,
    /// Something has happened that may let a tick give back memory or disk space.
    needs_tick: bool,
    next_tick: Option<Time>,
    is_stopping: bool,
    failure: Option<StoreError>,
}

impl Store {
    /// An empty store, for a test that never restarts it.
    #[cfg(any(test, feature = "checks"))]
    pub fn new(settings: StoreSettings) -> Self {
        let ledger = Arc::new(Ledger::new(u64::MAX));
        Self::empty(ShardEpoch { epoch: 1, shard: 0 }, Sizes::new(settings, u64::MAX, 1), 0, &ledger)
    }

    fn empty(writer: ShardEpoch, sizes: Sizes, salt: u64, ledger: &Arc<Ledger>) -> Self {
        Self {
            sizes,
            lanes: Lanes::new(writer, sizes),
            recovered: FxHashMap::default(),
            next_run: LaneName::FIRST_RUN,
            replicas: Replicas::default(),
            damaged_blocks: Vec::new(),
            journal: Journal::new(writer, salt, sizes),
            checkpoints: Checkpoints::new(writer, sizes),
            permits: Permits::new(writer),
            loader: Loader::new(sizes),
            spiller: Spiller::new(sizes),
            space: DiskSpace::new(sizes, Arc::clone(ledger)),
            wakeups: Wakeups::default(),
            damage: DamageLog::default(),
            is_writing: false,
            needs_tick: false,
            next_tick: None,
            is_stopping: false,
            failure: None,
        }
    }

    /// Covers everything journaled so far, and has it synced promptly.
    #[inline]
    pub fn ticket(&mut self) -> Ticket {
        self.journal.ticket()
    }

    /// Every ticket up to this one is safe.
    #[inline]
    pub fn synced(&self) -> Ticket {
        self.journal.synced()
    }

    /// Covers every change so far to a durable lane, and has it made safe promptly.
    pub(crate) fn safe_point(&mut self, id: LaneId) -> SafePoint {
        match self.proposal(self.lanes[id].name().queue) {
            Some(proposal) => SafePoint::Committed(proposal.barrier()),
            None => SafePoint::Synced(self.ticket()),
        }
    }

    /// Whether no crash can undo what `point` covers. If one can, [`Self::poll_woken`] will name `queue`.
    pub(crate) fn has_reached(&mut self, queue: QueueId, point: SafePoint) -> bool {
        match point {
            SafePoint::Synced(ticket) if ticket > self.synced() => {
                self.wakeups.after_sync(queue, ticket);
                false
            }
            SafePoint::Committed(index) => self.has_committed(queue, index),
            SafePoint::Now | SafePoint::Synced(_) => true,
        }
    }

    /// A queue that had to wait for the disk, and should try again. A block that it was waiting to
    /// [`Self::read`] stays in memory until it has.
    #[inline]
    pub fn poll_woken(&mut self) -> Option<QueueId> {
        self.wakeups.next(self.journal.synced())
    }

    /// Whether [`Self::poll_woken`] has a queue to name.
    #[inline]
    pub fn has_woken(&self) -> bool {
        self.wakeups.has_any(self.journal.synced())
    }

    /// Lets messages take only this `fraction` of the memory budget, since something else needs the rest.
    pub(crate) fn scale_memory(&mut self, fraction: f64) {
        self.sizes.scale_memory(fraction);
        self.lanes.scale_memory(fraction);
    }

    /// As of the last tick.
    #[inline]
    pub(crate) fn index_size(&self) -> IndexSize {
        self.lanes.index_size()
    }

    /// Whether a block of every run can stay in memory.
    pub(crate) fn has_room_for_runs(&self) -> bool {
        self.lanes.has_room_for_runs()
    }

    /// Has the blocks that are fetched from the queue's runs stay in memory longer than any others.
    pub(crate) fn note_merging(&mut self, queue: QueueId) {
        self.lanes.note_merging(queue);
    }

    /// Whether publishers should wait. This clears with no help from consumers, unless the disk is full.
    #[inline]
    pub fn is_congested(&self) -> bool {
        self.lanes.resident() > self.sizes.memory
            || self.journal.is_behind()
            || self.spiller.is_behind()
            || self.space.is_easing_claims()
            || self.checkpoints.is_behind(&self.journal)
    }

    /// How many bytes a queue should copy from lane to lane in one step.
    pub(crate) fn bytes_per_step(&self) -> usize {
        self.sizes.write() / 2
    }

    /// Whether the journal is too far behind for copies to be added to a lane, whose queue is then woken when it
    /// has caught up. On a full disk nothing waits, since the copies may be what consumers need to make room.
    pub(crate) fn waits_for_journal(&mut self, id: LaneId) -> bool {
        let must_wait = self.journal.is_behind() && self.lanes[id].is_durable() && !self.is_disk_full();
        if must_wait {
            self.wakeups.after_sync(self.lanes[id].name().queue, self.journal.ticket());
        }
        must_wait
    }

    /// Whether queues may be told to send more dead letters. No alarm stops those, so on a full disk they
    /// come a round at a time, and never take the room that a checkpoint needs to free any space.
    #[inline]
    pub(crate) fn takes_dead_letters(&self) -> bool {
        self.space.has_room_for_dead_letters() && !self.is_congested()
    }

    /// Notes that more dead letters are on their way.
    pub(crate) fn expect_dead_letters(&mut self) {
        self.space.spend_margin();
    }

    /// The most that the copies of one message should take up, over all shards.
    #[inline]
    pub(crate) fn room_for_copies(&self) -> u64 {
        self.space.room_for_copies()
    }

    /// Notes that a message was refused because its copies need so many bytes.
    pub(crate) fn note_refused_copies(&mut self, needed: u64) {
        self.space.copies_refused(needed);
        self.needs_tick = true;
    }

    /// The size of the journal's files, which a store gives back once it falls quiet.
    #[inline]
    pub fn journal_bytes(&self) -> u64 {
        self.journal.file_bytes()
    }

    /// The size of its segments.
    #[inline]
    pub fn backlog_bytes(&self) -> u64 {
        self.lanes.segments().file_bytes()
    }

    pub fn is_disk_full(&self) -> bool {
        self.space.is_full()
    }

    /// A damaged block that [`Self::handle_completion`] has set aside.
    #[inline]
    pub fn poll_damage(&mut self) -> Option<Damage> {
        self.damage.pop_unreported()
    }

    /// How many of the queue's messages have been found damaged since the start.
    pub fn lost_by(&self, queue: QueueId) -> u64 {
        self.damage.lost_by(queue)
    }

    /// Once set, the store makes no more requests and no more tickets become safe.
    pub fn failure(&self) -> Option<&StoreError> {
        self.failure.as_ref()
    }

    pub fn usage(&self) -> StoreUsage {
        let memory_bytes = (self.lanes.resident() + self.lanes.spare_bytes() + self.journal.backlog()) as u64;
        let disk_bytes =
            self.journal.file_bytes() + self.lanes.segments().file_bytes() + self.checkpoints.file_bytes();
        let (syncs, sync_time) = self.journal.syncs();
        StoreUsage { memory_bytes, disk_bytes, syncs, sync_time, damaged_blocks: self.damage.blocks() }
    }

    /// Panics unless the counts of live messages, of bytes in memory and of bytes in segments are all right.
    #[cfg(any(test, feature = "checks"))]
    pub fn check_invariants(&self) {
        self.lanes.check_invariants();
    }
}
