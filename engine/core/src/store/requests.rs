//! The store's side of the conversation with the disk: what to ask for next, and what an answer means.

use std::time::Duration;

use super::checkpoint::CheckpointGoal;
use super::disk::{DiskCompletion, DiskJob, DiskRequest, StoreError, Track};
use super::{DamagedBlock, Store, paging};
use crate::types::Time;

/// How often memory and space are given back, and a full disk is tried again. An idle store does not tick.
const TICK: Duration = Duration::from_millis(500);
/// How many sparse segments one tick sets about emptying.
const MOVES_PER_TICK: usize = 64;
const MOVES_PER_TICK_WHEN_SHORT: usize = 2;

impl Store {
    /// Call until it returns `None`, at the end of every turn and at [`Self::next_deadline`].
    pub fn poll_request(&mut self, now: Time) -> Option<DiskRequest> {
        if self.failure.is_some() {
            return None;
        }
        if self.next_tick.is_some_and(|due| due <= now) {
            self.tick();
        }
        if self.needs_eviction() {
            paging::evict(&mut self.lanes, &mut self.spiller, &self.space, &self.sizes);
        }
        if self.is_stopping {
            self.advance_stop();
        } else {
            for id in self.permits.review(now, &mut self.lanes, self.journal.synced()) {
                self.lower_bound(id);
            }
            if self.checkpoints.is_due(&self.journal, &self.space) {
                self.checkpoints.begin(CheckpointGoal::Reuse);
            }
        }
        let job = self
            .loader
            .poll(&mut self.lanes, &mut self.spiller)
            .or_else(|| self.poll_write_track())
            .or_else(|| self.permits.poll_void(&self.space))
            .or_else(|| self.journal.poll(now, &self.space));
        if self.next_tick.is_none() && !self.is_stopping && (self.needs_tick || self.lanes.spare_bytes() > 0)
        {
            self.next_tick = Some(now + TICK);
        }
        job.map(|job| DiskRequest { job: Box::new(job), ledger: self.space.ledger() })
    }

    pub fn next_deadline(&self) -> Option<Time> {
        if self.failure.is_some() {
            return None;
        }
        let review = self.permits.next_deadline().filter(|_| !self.is_stopping);
        [self.next_tick, self.journal.next_deadline(&self.space), review].into_iter().flatten().min()
    }

    #[inline]
    pub(super) fn needs_eviction(&self) -> bool {
        // Over the budget, publishers wait and so nothing grows. With no write under way either, only
        // another eviction can end their wait.
        let is_stuck = self.lanes.resident() > self.sizes.memory
            && !self.spiller.has_work()
            && !self.is_writing
            && !self.space.is_short();
        is_stuck || self.lanes.wants_eviction()
    }

    /// Whether [`Self::step`] has anything to do, so that another turn should follow at once.
    #[inline]
    pub fn has_steps(&self) -> bool {
        self.checkpoints.is_drafting() || self.loader.is_planning() || self.lanes.has_dead_blocks()
    }

    /// Goes on with any work that visits every block. Call it once a turn.
    pub fn step(&mut self) {
        self.needs_tick |= self.lanes.has_dead_blocks();
        self.lanes.release_dead_blocks();
        self.loader.plan_moves(&self.lanes);
        self.checkpoints.draft(&mut self.lanes, &mut self.spiller, &self.space);
    }

    #[inline]
    fn poll_write_track(&mut self) -> Option<DiskJob> {
        let has_work = self.lanes.segments().is_sweep_due()
            || self.space.is_probe_due()
            || self.spiller.has_work()
            || !self.checkpoints.is_idle();
        if self.is_writing || !has_work {
            return None;
        }
        let job = self.next_write();
        self.is_writing = job.is_some();
        job
    }

    fn next_write(&mut self) -> Option<DiskJob> {
        let unneeded = self.lanes.segments_mut().sweep();
        if !unneeded.is_empty() {
            return Some(DiskJob::RemoveSegments(unneeded));
        }
        if self.space.is_probe_due() {
            self.space.begin_probe();
            return Some(DiskJob::Probe { free: 0 });
        }
        // If all of the spiller's blocks have died, it empties its queue and writes nothing. A checkpoint that
        // was waiting for those blocks can then go ahead, so it is polled a second time.
        self.poll_checkpoint()
            .or_else(|| self.spiller.poll(&mut self.lanes, &self.space))
            .or_else(|| self.poll_checkpoint())
    }

    fn poll_checkpoint(&mut self) -> Option<DiskJob> {
        self.checkpoints.poll(
            self.is_stopping,
            (&mut self.lanes, &self.replicas),
            &mut self.journal,
            &self.spiller,
            &self.space,
        )
    }

    pub fn handle_completion(&mut self, completion: DiskCompletion, now: Time) {
        if self.failure.is_some() {
            return;
        }
        let DiskCompletion { job, result } = completion;
        self.needs_tick = true;
        if job.track() == Track::Write {
            self.is_writing = false;
        }
        let kept = if result.is_ok() { job.kept() } else { 0 };
        self.failure = self.finish_job(*job, result, now).err();
        self.space.update_claim(kept, self.checkpoints.file_bytes(), self.journal.replay_bytes());
        if !self.is_stopping && self.checkpoints.would_ease_claims(&self.journal, &self.space) {
            self.checkpoints.begin(CheckpointGoal::Shrink);
            self.space.set_easing_claims(true);
        }
        if self.checkpoints.is_idle() {
            self.space.set_easing_claims(false);
        }
    }

    /// Returns an error unless the store can go on, which it can after a write that found no room.
    fn finish_job(
        &mut self,
        job: DiskJob,
        result: Result<(), StoreError>,
        now: Time,
    ) -> Result<(), StoreError> {
        let Self { lanes, journal, checkpoints, loader, spiller, space, wakeups, .. } = self;
        match (job, result) {
            (DiskJob::ReadBlock(read), result) => {
                let id = read.block;
                if let Some(damage) = loader.handle_read(read, result, lanes, spiller, wakeups)? {
                    let block = DamagedBlock { id, damage };
                    if lanes[id.lane].is_replicated() {
                        self.damaged_blocks.push(block);
                    } else {
                        self.give_up_on(block);
                    }
                }
            }
            (DiskJob::WriteJournal(write), Ok(())) => journal.handle_written(write, now, space),
            (DiskJob::TruncateJournal(_) | DiskJob::RemoveJournal(_), Ok(())) => journal.handle_file_freed(),
            (DiskJob::WriteSegment(write), Ok(())) => spiller.handle_written(write, lanes),
            (DiskJob::WriteCheckpoint { .. }, Ok(())) => {
                checkpoints.handle_written(lanes, journal, space);
                self.replicas.wake_after_checkpoint(checkpoints.last_safe(), wakeups);
            }
            (DiskJob::RemoveSegments(_), Ok(())) => {}
            (DiskJob::Probe { free }, Ok(())) => space.handle_probed(free, lanes.resident() as u64),
            (DiskJob::VoidBounds(_), Ok(())) => {
                self.permits.handle_voided();
                wakeups.wake_all();
            }
            (DiskJob::WriteJournal(write), Err(StoreError::Full { .. })) => {
                journal.handle_refused(write, space)
            }
            (DiskJob::WriteSegment(write), Err(StoreError::Full { .. })) => {
                space.segment_refused(write.claim.written);
                loader.cancel_moves();
                spiller.handle_refused(write, lanes);
            }
            (DiskJob::WriteCheckpoint { .. }, Err(StoreError::Full { .. })) => {
                space.checkpoint_refused();
                checkpoints.handle_refused(lanes);
            }
            (_, Err(error)) => return Err(error),
        }
        Ok(())
    }

    fn tick(&mut self) {
        self.next_tick = None;
        self.space.tick();
        self.loader.tick();
        let journaled = self.journal.tick();
        self.lanes.drop_spare_pages();
        self.lanes.measure_index();
        let has_new_pages = self.lanes.age_pages();
        let has_sparse_segments = self.compact();
        self.needs_tick = journaled > 0 || has_new_pages || has_sparse_segments || self.space.is_full();
        let is_idle = journaled <= self.sizes.slack;
        if let Some(goal) =
            self.checkpoints.consider(is_idle, (&self.lanes, &self.replicas), &self.journal, &self.space)
        {
            self.checkpoints.begin(goal);
        }
    }

    /// Sets about emptying the segments that are mostly dead. Returns whether there are any.
    fn compact(&mut self) -> bool {
        if !self.is_writing {
            self.lanes.segments_mut().close_if_sparse();
        }
        let mut sparse = self.lanes.segments_mut().survey();
        // A move takes space before it frees any. If the disk refuses the blocks, it takes memory as well.
        let most = if !self.space.is_short() {
            MOVES_PER_TICK
        } else if self.lanes.resident() < 2 * self.sizes.memory {
            MOVES_PER_TICK_WHEN_SHORT
        } else {
            0
        };
        sparse.due.truncate(most);
        if !sparse.due.is_empty() && !self.loader.is_moving() {
            self.loader.begin_moves(&sparse.due);
        }
        sparse.any
    }

    /// Begins a clean stop. Go on polling until [`Self::is_stopped`] or [`Self::failure`].
    pub fn stop(&mut self) {
        self.is_stopping = true;
        self.next_tick = None;
        self.loader.cancel_moves();
        self.space.let_journal_retry();
    }

    /// A stop writes both the journal and a final checkpoint. Either one has every message and settle, so the
    /// stop fails only if neither finds room.
    fn advance_stop(&mut self) {
        // Taking a ticket has the forming batch written without lingering.
        self.journal.ticket();
        if self.checkpoints.is_idle() {
            if !self.checkpoints.final_one_is_taken(&self.journal) {
                self.checkpoints.begin(CheckpointGoal::Shrink);
            } else if self.space.journal_is_paused() {
                self.failure = Some(StoreError::Full { path: self.checkpoints.file().to_string() });
            }
        }
        // No client is left to be delayed, so nothing is done in steps.
        self.lanes.release_all_dead_blocks();
        self.checkpoints.end_draft(&mut self.lanes, &mut self.spiller, &self.space);
    }

    pub fn is_stopped(&self) -> bool {
        self.checkpoints.final_one_is_taken(&self.journal)
            && self.checkpoints.is_idle()
            && self.journal.is_idle()
            && !self.is_writing
            && !self.lanes.segments().is_sweep_due()
            && self.failure.is_none()
    }
}
