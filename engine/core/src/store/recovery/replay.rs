//! Reading a journal, and telling an unfinished write from damage.
//!
//! Each batch says how many batches had been synced when it was written, and so does the seal. A batch that
//! cannot be read is damage if any of them shows that it was synced. Otherwise nobody was told that it was safe,
//! and the journal ends there. The store's `journal` module walks through an example.

use std::ops::Range;

use super::{LaneAddress, Loss, Recovery};
use crate::store::disk::{FileSystem, StoreError};
use crate::store::format::{
    DiskFrame, DiskFrameKind, DiskHeader, FileName, JournalEntry, JournalFile, MAX_NUMBER, SECTOR, Seal,
    ShardEpoch,
};
use crate::store::values::{LaneChange, Seq};

/// How much of a journal file is searched for headers at a time.
const CHUNK: usize = 1 << 20;

#[derive(Clone, Copy, Debug)]
pub(super) struct ReplayStart {
    pub salt: u64,
    pub batch: u64,
    /// Whether the checkpoint was written while both journal files existed.
    pub expects_files: bool,
}

/// The header of a batch, or a seal. A seal has the number and the place that the next batch would have.
#[derive(Clone, Copy, Debug)]
struct FoundHeader {
    salt: u64,
    number: u64,
    is_batch: bool,
    /// How many batches had been synced when it was written.
    synced: u64,
    file: JournalFile,
    offset: u64,
    len: usize,
}

impl FoundHeader {
    fn bytes(&self) -> Range<u64> {
        self.offset..self.offset + self.len as u64
    }
}

impl<F: FileSystem> Recovery<'_, F> {
    /// Applies the batches from `start` on.
    pub(super) fn replay(&mut self, writer: ShardEpoch, start: ReplayStart) -> Result<(), StoreError> {
        let missing_files = if start.expects_files { self.note_missing_files(writer)? } else { Vec::new() };
        let mut headers = self.find_headers(writer)?;
        headers.retain(|header| header.salt == start.salt && header.number >= start.batch);
        let synced = headers.iter().map(|header| header.synced).max().unwrap_or(0);
        let mut expected = start.batch;
        let mut previous = None;
        for header in headers {
            if header.number > expected {
                if expected >= synced {
                    break;
                }
                let (file, bytes) = self.gap_between(writer, previous, header);
                if !missing_files.contains(&file) {
                    self.note_lost_batches(file, bytes, header.number - expected)?;
                }
                expected = header.number;
            }
            if !header.is_batch {
                continue;
            }
            let file = FileName::Journal(writer, header.file);
            match self.directory.read_frame(file, header.offset, header.len, DiskFrameKind::JournalBatch) {
                Ok(batch) => self.apply_batch(writer, header, &batch)?,
                Err(StoreError::Damaged { path, offset }) if expected >= synced => {
                    tracing::warn!("{path} ends in an unfinished write at byte {offset}, which is left out");
                    break;
                }
                Err(error) => self.note_damage(error, file, header.bytes(), Loss::Batches(1))?,
            }
            self.run_requests()?;
            expected += 1;
            previous = Some(header);
        }
        self.next.batches += expected;
        Ok(())
    }

    /// With no index to say where to start, replays the last unbroken run of batches.
    pub(super) fn replay_last_run(&mut self, writer: ShardEpoch) -> Result<(), StoreError> {
        let headers = self.find_headers(writer)?;
        // A message's body can hold what looks like a header. The first header in a file is always real,
        // so its salt tells the real ones apart.
        let Some(&FoundHeader { salt, .. }) = headers.iter().min_by_key(|header| header.offset) else {
            return Ok(());
        };
        let batches = headers.iter().filter(|header| header.is_batch && header.salt == salt);
        let mut newest_first = batches.map(|header| header.number).rev();
        let Some(mut batch) = newest_first.next() else { return Ok(()) };
        while newest_first.next().is_some_and(|earlier| earlier + 1 == batch) {
            batch -= 1;
        }
        self.replay(writer, ReplayStart { salt, batch, expects_files: false })
    }

    /// Either file may hold confirmed messages, since the journal switches files before a checkpoint is safe.
    fn note_missing_files(&mut self, writer: ShardEpoch) -> Result<Vec<FileName>, StoreError> {
        let mut missing = JournalFile::BOTH.map(|file| FileName::Journal(writer, file)).to_vec();
        missing.retain(|file| !self.files.contains_key(file));
        for &file in &missing {
            self.note_damage(self.directory.missing(file), file, 0..0, Loss::JournalFile)?;
        }
        Ok(missing)
    }

    fn note_lost_batches(&mut self, file: FileName, bytes: Range<u64>, count: u64) -> Result<(), StoreError> {
        let error = if self.files.contains_key(&file) {
            self.directory.damaged(file, bytes.start)
        } else {
            self.directory.missing(file)
        };
        self.note_damage(error, file, bytes, Loss::Batches(count))
    }

    /// The seal and every intact header in the two files, by number. Some are left from the files' earlier use.
    fn find_headers(&self, writer: ShardEpoch) -> Result<Vec<FoundHeader>, StoreError> {
        let mut headers = Vec::new();
        for file in JournalFile::BOTH {
            self.search_file(writer, file, &mut headers)?;
        }
        if let Some(Seal { salt, synced, file, end }) = self.read_seal(writer)? {
            headers.push(FoundHeader {
                salt,
                number: synced,
                is_batch: false,
                synced,
                file,
                offset: end,
                len: 0,
            });
        }
        headers.sort_by_key(|header| (header.number, header.is_batch));
        Ok(headers)
    }

    /// Tries every sector rather than following the batches' lengths, so that damage hides nothing behind it.
    fn search_file(
        &self,
        writer: ShardEpoch,
        file: JournalFile,
        found: &mut Vec<FoundHeader>,
    ) -> Result<(), StoreError> {
        let name = FileName::Journal(writer, file);
        for start in (0..self.len_of(name)).step_by(CHUNK) {
            let chunk = self.directory.read(name, start, CHUNK)?;
            for (index, sector) in chunk.chunks(SECTOR as usize).enumerate() {
                let Some(DiskHeader { kind, label: [salt, number, synced], len, .. }) =
                    DiskHeader::decode(sector)
                else {
                    continue;
                };
                let is_batch = kind == DiskFrameKind::JournalBatch;
                // Format version 1 has its seals here, among the batches.
                if (is_batch || kind == DiskFrameKind::Seal) && number < MAX_NUMBER {
                    let offset = start + index as u64 * SECTOR;
                    let len = self.clamp_to_file(name, len);
                    found.push(FoundHeader { salt, number, is_batch, synced, file, offset, len });
                }
            }
        }
        Ok(())
    }

    /// A seal is never synced, so a power cut may leave its file missing or unreadable. That is not damage.
    fn read_seal(&self, writer: ShardEpoch) -> Result<Option<Seal>, StoreError> {
        match self.directory.read_frame(FileName::Seal(writer), 0, SECTOR as usize, DiskFrameKind::Seal) {
            Ok(frame) => Ok(Seal::decode(frame)),
            Err(error) if error.is_damage() => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Where the batches must have been that came after `previous` and before `next`.
    fn gap_between(
        &self,
        writer: ShardEpoch,
        previous: Option<FoundHeader>,
        next: FoundHeader,
    ) -> (FileName, Range<u64>) {
        // What comes before the start of one file is at the end of the other.
        let file = if next.offset == 0 { next.file.other() } else { next.file };
        let name = FileName::Journal(writer, file);
        let end = if next.offset == 0 { self.len_of(name) } else { next.offset };
        let start = match previous {
            Some(previous) if previous.file == file => previous.bytes().end.next_multiple_of(SECTOR),
            _ => 0,
        };
        (name, start.min(end)..end)
    }

    fn apply_batch(
        &mut self,
        writer: ShardEpoch,
        header: FoundHeader,
        batch: &DiskFrame,
    ) -> Result<(), StoreError> {
        let Some(entries) = JournalEntry::decode_all(&batch.payload) else {
            let file = FileName::Journal(writer, header.file);
            return self.note_damage(
                self.directory.damaged(file, header.offset),
                file,
                header.bytes(),
                Loss::Batches(1),
            );
        };
        let believes_bounds = self.believes_bounds_of(writer);
        let mut lane = None;
        for entry in entries {
            match (entry, lane) {
                (JournalEntry::Lane(name), _) => lane = self.lane_for(name),
                (JournalEntry::Change(change), Some(lane)) => {
                    self.apply_change(lane, change, believes_bounds)
                }
                // The lane's queue has been deleted.
                (JournalEntry::Change(_), None) | (JournalEntry::Closed, _) => {}
                (JournalEntry::Replica(queue, record), _) => self.replay_replica(queue, record),
            }
        }
        Ok(())
    }

    fn apply_change(
        &mut self,
        LaneAddress { shard, id }: LaneAddress,
        change: LaneChange,
        believes_bounds: bool,
    ) {
        let lanes = &mut self.stores[shard].lanes;
        if let LaneChange::Message(seq, _) = change {
            // A repair that rebuilt the lane from its blocks may have this message and later ones already.
            lanes.truncate(id, seq);
        }
        lanes.apply(id, change);
        if !believes_bounds {
            lanes.apply(id, LaneChange::DeliveryBound(Seq::MAX));
        }
    }
}
