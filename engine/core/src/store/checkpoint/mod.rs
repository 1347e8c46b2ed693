//! When to take a checkpoint, and the stages of taking one.
//!
//! A checkpoint records every durable lane as it is in one turn, together with the number of the next journal
//! batch, so a restart never applies a change twice. It names the blocks that are in segments, and carries
//! the others itself. If those are many, the largest are flushed to segments first.
//!
//! A long backlog has too many blocks to visit in that one turn. So their entries are *drafted* beforehand, a step at a
//! time, and the turn encodes only those that have changed since.

mod contents;

use super::disk::DiskJob;
use super::format::{FileName, IndexLabel, ShardEpoch};
use super::journal::Journal;
use super::lanes::{Lanes, Walk};
use super::paging::{SpillPoint, Spiller};
use super::replicas::Replicas;
use super::space::DiskSpace;
use super::values::Sizes;

#[derive(Debug)]
pub(super) struct Checkpoints {
    writer: ShardEpoch,
    sizes: Sizes,
    stage: CheckpointStage,
    /// The size of the checkpoint on disk.
    file_bytes: u64,
    /// The checkpoint on disk holds something that has gone without the journal saying so.
    is_outdated: bool,
    /// How many journal batches there were when the checkpoint of a clean stop was taken.
    final_checkpoint_at: Option<u64>,
    /// Checkpoints are numbered from 1. These are the last that was taken, the last that is safe, and the last that
    /// somebody waits for.
    taken: u64,
    safe: u64,
    demanded: u64,
}

/// Why a checkpoint is taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum CheckpointGoal {
    /// To let the journal's files be overwritten, and dead segments be removed.
    Reuse,
    /// To give back the space of the journal's files as well.
    Shrink,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum CheckpointStage {
    #[default]
    Idle,
    /// It encodes the entries of the blocks that are in segments.
    Drafting { goal: CheckpointGoal, walk: Walk },
    /// It waits for blocks to be written to segments.
    Flushing { goal: CheckpointGoal, until: SpillPoint },
    /// It makes the journal batches below `covers` unnecessary.
    Writing { goal: CheckpointGoal, covers: u64, len: u64 },
}

impl Checkpoints {
    pub fn new(writer: ShardEpoch, sizes: Sizes) -> Self {
        Self {
            writer,
            sizes,
            stage: CheckpointStage::Idle,
            file_bytes: 0,
            is_outdated: false,
            final_checkpoint_at: None,
            taken: 0,
            safe: 0,
            demanded: 0,
        }
    }

    #[inline]
    pub fn is_idle(&self) -> bool {
        matches!(self.stage, CheckpointStage::Idle)
    }

    pub fn file(&self) -> FileName {
        FileName::Checkpoint(self.writer)
    }

    pub fn file_bytes(&self) -> u64 {
        self.file_bytes
    }

    pub fn note_outdated(&mut self) {
        self.is_outdated = true;
    }

    /// Has one taken soon, and returns the least number that it will have.
    pub fn demand(&mut self) -> u64 {
        self.demanded = self.taken + 1;
        self.demanded
    }

    pub fn last_safe(&self) -> u64 {
        self.safe
    }

    /// Whether the checkpoint of a clean stop has been tried, and nothing has been journaled since.
    pub fn final_one_is_taken(&self, journal: &Journal) -> bool {
        self.final_checkpoint_at == Some(journal.batch_count())
    }

    /// How long the journal may grow. A large checkpoint is written less often, so that checkpoints stay a
    /// small share of all writes.
    #[inline]
    fn journal_allowance(&self) -> u64 {
        self.sizes.journal.max(4 * self.file_bytes)
    }

    #[inline]
    pub fn is_due(&self, journal: &Journal, space: &DiskSpace) -> bool {
        (journal.len_since_checkpoint() > self.journal_allowance() || self.demanded > self.safe)
            && self.is_idle()
            && !space.checkpoints_are_paused()
    }

    /// Whether a checkpoint should be taken early, to release the room that is claimed for replaying the journal.
    pub fn would_ease_claims(&self, journal: &Journal, space: &DiskSpace) -> bool {
        journal.replay_bytes() > self.sizes.segment
            && self.is_idle()
            && !space.checkpoints_are_paused()
            && space.is_tight()
    }

    /// Whether a checkpoint is so overdue that publishers should wait.
    #[inline]
    pub fn is_behind(&self, journal: &Journal) -> bool {
        journal.len_since_checkpoint() > 2 * self.journal_allowance()
    }

    /// Says whether a checkpoint would give back enough space to be worth taking before it is due. On an idle
    /// shard, little is enough.
    pub fn consider(
        &self,
        is_idle: bool,
        (lanes, replicas): (&Lanes, &Replicas),
        journal: &Journal,
        space: &DiskSpace,
    ) -> Option<CheckpointGoal> {
        let dead = lanes.segments().dead_bytes();
        let freed = dead + journal.file_bytes();
        let would_help =
            self.is_outdated || freed > 0 || space.journal_is_full() || self.is_bloated(lanes, replicas);
        if !self.is_idle() || !would_help {
            return None;
        }
        if space.is_full() {
            Some(CheckpointGoal::Shrink)
        } else if is_idle {
            let replaced = (freed + self.file_bytes).saturating_sub(self.sizes.slack);
            let at_least_halves = replaced > 0 && replaced > 2 * contents::estimate_len(lanes, replicas);
            at_least_halves.then_some(CheckpointGoal::Shrink)
        } else {
            (dead > self.journal_allowance() / 4).then_some(CheckpointGoal::Reuse)
        }
    }

    /// Whether the checkpoint on disk carries many blocks that have since found room in segments.
    fn is_bloated(&self, lanes: &Lanes, replicas: &Replicas) -> bool {
        let least = 2 * self.sizes.segment;
        self.file_bytes > least && self.file_bytes > least + 4 * contents::estimate_len(lanes, replicas)
    }

    pub fn begin(&mut self, goal: CheckpointGoal) {
        self.stage = CheckpointStage::Drafting { goal, walk: Walk::default() };
    }

    #[inline]
    pub fn is_drafting(&self) -> bool {
        matches!(self.stage, CheckpointStage::Drafting { .. })
    }

    /// Takes any draft a step further.
    pub fn draft(&mut self, lanes: &mut Lanes, spiller: &mut Spiller, space: &DiskSpace) {
        if let CheckpointStage::Drafting { walk, .. } = &mut self.stage
            && contents::draft(lanes, walk)
        {
            self.end_draft(lanes, spiller, space);
        }
    }

    /// Goes on to the flushes. Whatever has not been drafted is encoded when the checkpoint is taken.
    pub fn end_draft(&mut self, lanes: &mut Lanes, spiller: &mut Spiller, space: &DiskSpace) {
        let CheckpointStage::Drafting { goal, .. } = self.stage else { return };
        if !space.is_short() {
            for block in contents::too_large_to_carry(lanes, self.sizes.lane) {
                spiller.flush(lanes, block);
            }
        }
        self.stage = CheckpointStage::Flushing { goal, until: spiller.end() };
    }

    /// Takes the checkpoint, once its flushes are done. No write to a segment may be in flight.
    pub fn poll(
        &mut self,
        is_stopping: bool,
        (lanes, replicas): (&mut Lanes, &Replicas),
        journal: &mut Journal,
        spiller: &Spiller,
        space: &DiskSpace,
    ) -> Option<DiskJob> {
        let CheckpointStage::Flushing { goal, until } = self.stage else { return None };
        if !spiller.has_reached(until) {
            return None;
        }
        let shrink = goal == CheckpointGoal::Shrink;
        let covers = journal.begin_checkpoint(shrink);
        let has_replicas = replicas.len() > 0;
        let label = IndexLabel { salt: journal.salt(), next_batch: covers, is_stopping, has_replicas };
        let contents = contents::encode(lanes, replicas, label);
        self.taken += 1;
        let len = contents.len();
        self.stage = CheckpointStage::Writing { goal, covers, len };
        self.is_outdated = false;
        self.final_checkpoint_at = (is_stopping && shrink).then_some(covers);
        let claim = space.claim_for_checkpoint(len, self.file_bytes + journal.replay_bytes());
        Some(DiskJob::WriteCheckpoint { file: self.file(), contents, claim })
    }

    pub fn handle_written(&mut self, lanes: &mut Lanes, journal: &mut Journal, space: &mut DiskSpace) {
        let CheckpointStage::Writing { goal, covers, len } = std::mem::take(&mut self.stage) else {
            unreachable!("a checkpoint finished that was not being written");
        };
        (self.file_bytes, self.safe) = (len, self.taken);
        lanes.segments_mut().finish_checkpoint(true);
        journal.commit_checkpoint(covers, goal == CheckpointGoal::Shrink, space);
        if self.final_checkpoint_at == Some(journal.forming_number()) {
            journal.remove_files();
        }
    }

    /// The checkpoint found no room, so the one before it still stands.
    pub fn handle_refused(&mut self, lanes: &mut Lanes) {
        self.stage = CheckpointStage::Idle;
        self.is_outdated = true;
        lanes.segments_mut().finish_checkpoint(false);
    }
}
