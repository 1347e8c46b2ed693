//! The journal, which makes changes to lanes durable by group commit: one *batch* of changes is written and
//! synced while the next one forms.
//!
//! Batches are numbered, and go to two files in turn. A checkpoint switches files, and once the checkpoint is
//! safe the other file may be overwritten, which syncs faster than appending does. Each batch states how many
//! batches had been synced before it was written. After each sync, the *seal* file states the same.
//!
//! A sync that lengthens its file takes two or three times as long. So a small batch that has to lengthen it is
//! followed by zeros, which the next batches overwrite.
//!
//! # A crash, worked through
//!
//! The checkpoint on disk covers batches 0 to 6.
//!
//! 1. Messages A and B are published, and form batch 7. Their confirms wait for ticket 8.
//! 2. Batch 7 is written and synced, the seal is set to 8, and the confirms go out.
//! 3. Meanwhile A was acked and C was published. That is batch 8, and the power fails while it is being written.
//! 4. The restart reads the checkpoint, and applies batch 7. It skips what is left of batches below 7.
//! 5. Batch 8 fails its checksum. Nothing states that more than 8 batches were synced, so it is an unfinished
//!    write and is left out. A is delivered again. C is gone, but it was never confirmed.
//!
//! Had batch 7 been unreadable instead, either the seal or the header of batch 8 would have shown that it was
//! once synced. That is damage, and the start would have been refused.

use std::collections::VecDeque;
use std::time::Duration;

use super::disk::{DiskJob, JournalWrite};
use super::format::{FileName, JournalEncoder, JournalFile, ReplicaRecord, SECTOR, ShardEpoch, Splice};
use super::lanes::{Applied, Lanes};
use super::space::DiskSpace;
use super::values::{DIRECT_ALIGNMENT, LaneChange, LaneId, LogEntry, Payload, Sizes, Ticket};
use crate::types::{QueueId, Time};

/// How long changes wait when no confirm depends on them.
const LINGER: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub(super) struct Journal {
    writer: ShardEpoch,
    sizes: Sizes,
    /// Labels each batch, so that no message body can be made to look like one.
    salt: u64,
    forming: FormingBatch,
    /// The number that the forming batch will have, and where it will go.
    number: u64,
    file: JournalFile,
    offset: u64,
    /// The batches below this number are safe.
    synced: u64,
    /// A restart would still need the other file, because no checkpoint has been committed since the switch.
    needs_other_file: bool,
    file_lens: [u64; 2],
    /// A clean stop has removed the files, so a late batch has to create its file again.
    files_removed: bool,
    /// One of these is carried out at a time, in order.
    queued: VecDeque<QueuedOperation>,
    in_flight_since: Option<Time>,
    /// The size of the batches that are queued or being written.
    pending_bytes: usize,
    /// The buffers of the last batch that was written, for a later one to use.
    spare: Payload,
    bytes_since_tick: u64,
    replay: ReplayTotals,
    syncs: u64,
    sync_time: Duration,
}

/// Running totals of what batches take up once their changes are in blocks.
#[derive(Debug, Default)]
struct ReplayTotals {
    closed: u64,
    written: u64,
    /// What the checkpoint on disk covers, and what the one that was begun last does.
    covered: u64,
    covered_next: u64,
}

#[derive(Debug, Default)]
struct FormingBatch {
    changes: JournalEncoder,
    /// Someone holds a ticket for the batch, so it must not linger.
    is_awaited: bool,
    lingers_until: Option<Time>,
}

#[derive(Debug)]
enum QueuedOperation {
    Write(JournalWrite),
    Truncate(JournalFile),
    Remove(JournalFile),
}

/// Recording changes.
impl Journal {
    pub fn new(writer: ShardEpoch, salt: u64, sizes: Sizes) -> Self {
        Self {
            writer,
            sizes,
            salt,
            forming: FormingBatch::default(),
            number: 0,
            // The checkpoint of a start switches files, so the first batch goes to the first file.
            file: JournalFile::Second,
            offset: 0,
            synced: 0,
            needs_other_file: false,
            file_lens: [0; 2],
            files_removed: false,
            queued: VecDeque::new(),
            in_flight_since: None,
            pending_bytes: 0,
            spare: Payload::default(),
            bytes_since_tick: 0,
            replay: ReplayTotals::default(),
            syncs: 0,
            sync_time: Duration::ZERO,
        }
    }

    /// Changes a lane, and records the change if a restart has to know of it.
    ///
    /// The change takes effect before it is safe, so whoever must not act on it until then waits for a ticket.
    #[inline(always)]
    pub fn apply_and_record(&mut self, lanes: &mut Lanes, id: LaneId, change: LaneChange) -> Applied {
        let applied = lanes.apply(id, change.clone());
        if applied.is_durable {
            self.forming.changes.push(lanes[id].name(), change);
        }
        applied
    }

    pub fn record_replica(&mut self, queue: QueueId, record: &ReplicaRecord) {
        self.forming.changes.push_replica(queue, record);
    }

    pub fn record_entry(&mut self, queue: QueueId, index: u64, entry: &LogEntry) {
        self.forming.changes.push_entry(queue, index, entry);
    }

    /// Covers every change recorded so far, and has them written without lingering.
    #[inline]
    pub fn ticket(&mut self) -> Ticket {
        self.forming.is_awaited = !self.forming.changes.is_empty();
        Ticket(self.batch_count())
    }

    #[inline]
    pub fn synced(&self) -> Ticket {
        Ticket(self.synced)
    }

    /// The number of the batch that a change recorded now would be in.
    #[inline]
    pub fn forming_number(&self) -> u64 {
        self.number
    }

    /// How many batches there have been, counting the forming one unless it is empty.
    #[inline]
    pub fn batch_count(&self) -> u64 {
        self.number + u64::from(!self.forming.changes.is_empty())
    }

    /// The bytes that have been recorded and not yet written.
    #[inline]
    pub fn backlog(&self) -> usize {
        self.forming.changes.len() + self.pending_bytes
    }

    /// Whether the disk is so far behind that publishers should wait.
    #[inline]
    pub fn is_behind(&self) -> bool {
        self.backlog() > self.sizes.backlog || self.forming.changes.copied() > self.sizes.write()
    }

    pub fn is_idle(&self) -> bool {
        self.forming.changes.is_empty() && self.queued.is_empty() && self.in_flight_since.is_none()
    }

    pub fn file_bytes(&self) -> u64 {
        self.file_lens.iter().sum()
    }

    /// How many syncs there have been, and how long they took in all.
    pub fn syncs(&self) -> (u64, Duration) {
        (self.syncs, self.sync_time)
    }

    /// Lets go of idle buffers. Returns how many bytes were journaled since the last call.
    pub fn tick(&mut self) -> u64 {
        self.spare = Payload::default();
        if self.forming.changes.is_empty() {
            self.forming.changes = JournalEncoder::default();
        }
        std::mem::take(&mut self.bytes_since_tick)
    }
}

/// Writing batches.
impl Journal {
    pub fn next_deadline(&self, space: &DiskSpace) -> Option<Time> {
        self.forming.lingers_until.filter(|_| self.can_write(space))
    }

    fn can_write(&self, space: &DiskSpace) -> bool {
        self.in_flight_since.is_none() && !space.journal_is_paused() && !space.is_easing_claims()
    }

    #[inline]
    pub fn poll(&mut self, now: Time, space: &DiskSpace) -> Option<DiskJob> {
        if self.forming.changes.is_empty() && self.queued.is_empty() {
            None
        } else {
            self.next_job(now, space)
        }
    }

    fn next_job(&mut self, now: Time, space: &DiskSpace) -> Option<DiskJob> {
        let is_due = self.forming.poll_due(now, self.sizes.write());
        if !self.can_write(space) {
            return None;
        }
        if is_due && self.queued.is_empty() {
            self.close_batch();
        }
        let job = match self.queued.pop_front()? {
            QueuedOperation::Write(mut write) => {
                write.creates_file = self.files_removed && self.file_lens[write.file as usize] == 0;
                write.padded_end = self.padded_end(&write, space);
                let growth = write.padded_end.saturating_sub(self.file_lens[write.file as usize]);
                write.claim =
                    space.claim_for_batch(growth, write.replay.end - write.replay.start, write.has_messages);
                if self.sizes.sync {
                    write.sync = true;
                    write.set_synced_before(self.synced);
                }
                DiskJob::WriteJournal(write)
            }
            QueuedOperation::Truncate(file) => {
                self.file_lens[file as usize] = 0;
                DiskJob::TruncateJournal(FileName::Journal(self.writer, file))
            }
            QueuedOperation::Remove(file) => {
                self.file_lens[file as usize] = 0;
                DiskJob::RemoveJournal(FileName::Journal(self.writer, file))
            }
        };
        self.in_flight_since = Some(now);
        Some(job)
    }

    /// The zeros double the file, up to a limit. A large batch gets none, since writing twice would cost it more.
    fn padded_end(&self, write: &JournalWrite, space: &DiskSpace) -> u64 {
        let most = self.sizes.slack / DIRECT_ALIGNMENT * DIRECT_ALIGNMENT;
        let is_worth_it = self.sizes.has_padded_journal()
            && write.end() > self.file_lens[write.file as usize]
            && write.len() as u64 <= most / 4
            && !space.is_full()
            && !space.is_tight();
        write.end() + if is_worth_it { write.offset.min(most) } else { 0 }
    }

    /// Queues the forming batch to be written, and starts the next.
    fn close_batch(&mut self) {
        if self.forming.changes.is_empty() {
            return;
        }
        let (expansion, has_messages) =
            (self.forming.changes.expansion(), self.forming.changes.has_messages());
        let content = self.forming.finish(std::mem::take(&mut self.spare));
        let alignment = if self.sizes.has_padded_journal() { DIRECT_ALIGNMENT } else { SECTOR };
        let mut write = JournalWrite::new(
            self.writer,
            self.file,
            self.offset,
            alignment,
            self.salt,
            self.number,
            content,
        );
        write.has_messages = has_messages;
        write.replay = self.replay.closed..self.replay.closed + (write.len() + expansion) as u64;
        self.replay.closed = write.replay.end;
        self.pending_bytes += write.len();
        self.bytes_since_tick += write.end() - self.offset;
        self.offset = write.end();
        self.number += 1;
        self.queued.push_back(QueuedOperation::Write(write));
    }

    pub fn handle_written(&mut self, write: JournalWrite, now: Time, space: &mut DiskSpace) {
        if let Some(since) = self.in_flight_since.take()
            && write.sync
        {
            self.syncs += 1;
            self.sync_time += now.since(since);
        }
        space.journal_went_on();
        self.synced = self.synced.max(write.number() + 1);
        self.replay.written = write.replay.end;
        self.pending_bytes -= write.len();
        let file_len = &mut self.file_lens[write.file as usize];
        *file_len = write.padded_end.max(*file_len);
        self.spare = write.into_payload();
        self.spare.clear();
    }

    /// Keeps a batch that found no room, to try it again.
    pub fn handle_refused(&mut self, write: JournalWrite, space: &mut DiskSpace) {
        self.in_flight_since = None;
        space.journal_refused();
        self.queued.push_front(QueuedOperation::Write(write));
        self.drop_safe_batches(space);
    }

    pub fn handle_file_freed(&mut self) {
        self.in_flight_since = None;
    }

    /// A checkpoint can cover batches that have not been written, and then they need not be. That is how a
    /// journal that has no room gets going again.
    fn drop_safe_batches(&mut self, space: &mut DiskSpace) {
        self.queued.retain(|operation| match operation {
            QueuedOperation::Write(write) if write.number() < self.synced => {
                self.pending_bytes -= write.len();
                space.journal_went_on();
                false
            }
            _ => true,
        });
    }
}

/// Checkpoints.
impl Journal {
    pub fn salt(&self) -> u64 {
        self.salt
    }

    /// How many bytes have been journaled since a checkpoint last switched files.
    #[inline]
    pub fn len_since_checkpoint(&self) -> u64 {
        self.offset
    }

    /// The most that a restart would write for the batches that it replays.
    pub fn replay_bytes(&self) -> u64 {
        self.replay.written.saturating_sub(self.replay.covered)
    }

    /// Closes the forming batch, and returns the number of the first batch that a checkpoint taken now does not
    /// cover. With `shrink`, the files are emptied rather than kept for overwriting.
    pub fn begin_checkpoint(&mut self, shrink: bool) -> u64 {
        self.close_batch();
        self.replay.covered_next = self.replay.closed;
        // If the last checkpoint failed, both files are still needed, so the journal stays in the present one.
        if !self.needs_other_file {
            if shrink {
                self.empty_other_file();
            }
            self.file = self.file.other();
            self.offset = 0;
            self.needs_other_file = true;
        }
        self.number
    }

    /// Takes note that a checkpoint has made the batches below `covered` safe.
    pub fn commit_checkpoint(&mut self, covered: u64, shrink: bool, space: &mut DiskSpace) {
        self.needs_other_file = false;
        self.synced = self.synced.max(covered);
        self.replay.covered = self.replay.covered_next;
        self.drop_safe_batches(space);
        if shrink {
            self.empty_other_file();
        }
    }

    /// The file itself stays, so that a start can tell an empty file from a lost one.
    fn empty_other_file(&mut self) {
        if self.number > 0 {
            self.queued.push_back(QueuedOperation::Truncate(self.file.other()));
        }
    }

    /// Removes both files. The checkpoint of a clean stop must be safe, and must cover every closed batch.
    pub fn remove_files(&mut self) {
        self.queued.extend(JournalFile::BOTH.map(QueuedOperation::Remove));
        self.offset = 0;
        self.files_removed = true;
    }
}

impl FormingBatch {
    /// A batch is due once a ticket waits for it, it has `enough_bytes`, or it has lingered since the first poll.
    fn poll_due(&mut self, now: Time, enough_bytes: usize) -> bool {
        if self.changes.is_empty() {
            return false;
        }
        let lingers_until = *self.lingers_until.get_or_insert(now + LINGER);
        self.is_awaited || self.changes.len() >= enough_bytes || lingers_until <= now
    }

    fn finish(&mut self, blank: Payload) -> (Payload, Vec<Splice>) {
        self.is_awaited = false;
        self.lingers_until = None;
        self.changes.finish_spliced(blank)
    }
}
