//! The requests, and how each is carried out. Checksums are worked out here, off the shard's thread.

use std::io::IoSlice;
use std::ops::Range;
use std::sync::Arc;

use super::{Claim, Directory, ExpectedBlock, FileSystem, Ledger, StoreError};
use crate::store::format::{
    CheckpointFile, DiskFrame, DiskFrameKind, FileName, JournalFile, Seal, ShardEpoch, Splice,
};
use crate::store::values::{Bits, BlockId, Extent, Page, Payload};

/// Requests on one track should not have to wait for those on another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Track {
    Journal,
    Write,
    Read,
}

#[derive(Debug)]
pub struct DiskRequest {
    pub(in crate::store) job: Box<DiskJob>,
    pub(in crate::store) ledger: Arc<Ledger>,
}

#[derive(Debug)]
pub struct DiskCompletion {
    pub(in crate::store) job: Box<DiskJob>,
    pub(in crate::store) result: Result<(), StoreError>,
}

/// A job comes back in its completion, with whatever it has read filled in.
#[derive(Debug)]
pub(in crate::store) enum DiskJob {
    WriteJournal(JournalWrite),
    TruncateJournal(FileName),
    RemoveJournal(FileName),
    /// Removes the `bounds` file, and syncs its removal.
    VoidBounds(FileName),
    ReadBlock(BlockRead),
    WriteSegment(SegmentWrite),
    WriteCheckpoint {
        file: FileName,
        contents: CheckpointFile,
        claim: Claim,
    },
    RemoveSegments(Vec<FileName>),
    /// Finds out how many bytes are free.
    Probe {
        free: u64,
    },
}

/// One batch of the journal.
#[derive(Debug)]
pub(in crate::store) struct JournalWrite {
    pub writer: ShardEpoch,
    pub file: JournalFile,
    pub offset: u64,
    frame: DiskFrame,
    /// Where the next batch goes.
    end: u64,
    /// Zeros follow the batch up to here.
    pub padded_end: u64,
    pub sync: bool,
    /// The file may be new, so its name needs syncing too.
    pub creates_file: bool,
    /// Where the batch is among all that a restart may have to write again, counted in bytes from the first.
    pub replay: Range<u64>,
    pub has_messages: bool,
    pub claim: Claim,
}

#[derive(Debug)]
pub(in crate::store) struct BlockRead {
    pub block: BlockId,
    pub file: FileName,
    pub extent: Extent,
    pub live: Bits,
    /// How many times the device has failed to read it.
    pub failures: u8,
    /// The result.
    pub page: Page,
    /// Where a copy of the block is, if it was damaged and the copy found room.
    pub set_aside: Option<String>,
}

/// Blocks to append to a segment.
#[derive(Debug)]
pub(in crate::store) struct SegmentWrite {
    pub file: FileName,
    pub offset: u64,
    pub frames: Vec<DiskFrame>,
    pub blocks: Vec<(BlockId, Extent)>,
    pub sync: bool,
    /// The write is refused unless this many bytes are free.
    pub space_needed: u64,
    pub claim: Claim,
}

impl DiskRequest {
    pub fn track(&self) -> Track {
        self.job.track()
    }

    /// Blocks until the request is done.
    pub fn run(self, files: &impl FileSystem) -> DiskCompletion {
        let Self { mut job, ledger } = self;
        let result = job.run(&Directory(files), &ledger);
        DiskCompletion { job, result }
    }
}

impl DiskJob {
    pub fn track(&self) -> Track {
        match self {
            Self::WriteJournal(_)
            | Self::TruncateJournal(_)
            | Self::RemoveJournal(_)
            | Self::VoidBounds(_) => Track::Journal,
            Self::ReadBlock(_) => Track::Read,
            Self::WriteSegment(_)
            | Self::WriteCheckpoint { .. }
            | Self::RemoveSegments(_)
            | Self::Probe { .. } => Track::Write,
        }
    }

    /// What stays claimed in the ledger if the job succeeds.
    pub fn kept(&self) -> u64 {
        match self {
            Self::WriteJournal(JournalWrite { claim, .. }) | Self::WriteCheckpoint { claim, .. } => {
                claim.kept
            }
            _ => 0,
        }
    }

    fn run(&mut self, directory: &Directory<impl FileSystem>, ledger: &Ledger) -> Result<(), StoreError> {
        self.carry_out(directory, ledger)?;
        if matches!(self, Self::TruncateJournal(_) | Self::WriteCheckpoint { .. } | Self::RemoveSegments(_)) {
            ledger.measure(directory)?;
        }
        Ok(())
    }

    fn carry_out(
        &mut self,
        directory: &Directory<impl FileSystem>,
        ledger: &Ledger,
    ) -> Result<(), StoreError> {
        match self {
            Self::WriteJournal(write) => ledger.spend(write.claim, directory, || write.run(directory)),
            // A copy-on-write file system may need room even for this. The file is then overwritten instead.
            Self::TruncateJournal(file) => ignore_full(directory.truncate(*file)),
            Self::RemoveJournal(file) => directory.remove(file),
            Self::VoidBounds(file) => {
                directory.remove(file)?;
                directory.sync()
            }
            Self::ReadBlock(read) => read.run(directory, ledger),
            Self::WriteSegment(write) => write.run(directory, ledger),
            Self::WriteCheckpoint { file, contents, claim } => {
                // The segments that it names must not vanish in a crash that spares the checkpoint.
                directory.sync()?;
                let frames = contents.take_frames();
                ledger.spend(*claim, directory, || directory.replace(*file, &frames))
            }
            Self::RemoveSegments(files) => files.iter().try_for_each(|file| directory.remove(file)),
            Self::Probe { free } => {
                *free = ledger.measure(directory)?;
                Ok(())
            }
        }
    }
}

impl JournalWrite {
    pub fn new(
        writer: ShardEpoch,
        file: JournalFile,
        offset: u64,
        alignment: u64,
        salt: u64,
        number: u64,
        (payload, splices): (Payload, Vec<Splice>),
    ) -> Self {
        let frame =
            DiskFrame { kind: DiskFrameKind::JournalBatch, label: [salt, number, 0], payload, splices };
        let end = (offset + frame.len() as u64).next_multiple_of(alignment);
        Self {
            writer,
            file,
            offset,
            frame,
            end,
            padded_end: end,
            sync: false,
            creates_file: false,
            replay: 0..0,
            has_messages: false,
            claim: Claim::default(),
        }
    }

    pub fn number(&self) -> u64 {
        let [_, number, _] = self.frame.label;
        number
    }

    pub fn len(&self) -> usize {
        self.frame.len()
    }

    pub fn end(&self) -> u64 {
        self.end
    }

    /// Has the batch state that so many batches were synced before it was written.
    pub fn set_synced_before(&mut self, batches: u64) {
        let [_, _, synced_before] = &mut self.frame.label;
        *synced_before = batches;
    }

    pub fn into_payload(self) -> Payload {
        self.frame.payload
    }

    fn run(&self, directory: &Directory<impl FileSystem>) -> Result<(), StoreError> {
        let (head, padding) =
            (self.frame.head(), vec![0; (self.padded_end - self.offset) as usize - self.len()]);
        let parts = [&head[..]].into_iter().chain(self.frame.tail()).chain([&padding[..]]);
        let mut parts: Vec<_> = parts.map(IoSlice::new).collect();
        directory.write(FileName::Journal(self.writer, self.file), self.offset, &mut parts, self.sync)?;
        if !self.sync {
            return Ok(());
        }
        if self.creates_file {
            directory.sync()?;
        }
        // The batch is safe already, so its seal need not be synced, nor even find room.
        let [salt, number, _] = self.frame.label;
        let seal = Seal { salt, synced: number + 1, file: self.file, end: self.end() };
        ignore_full(directory.write_frames(FileName::Seal(self.writer), 0, &[seal.encode()], false))
    }
}

impl BlockRead {
    fn run(&mut self, directory: &Directory<impl FileSystem>, ledger: &Ledger) -> Result<(), StoreError> {
        let expected = ExpectedBlock { lane: self.block.name, first: self.block.first, live: &self.live };
        let page = directory.read_block(self.file, self.extent.offset.into(), self.extent.len, expected);
        if let Err(StoreError::Damaged { .. }) = page {
            match self.copy_aside(directory, ledger) {
                Ok(()) | Err(StoreError::Full { .. } | StoreError::Unreadable { .. }) => {}
                Err(error) => return Err(error),
            }
        }
        self.page = page?;
        Ok(())
    }

    fn copy_aside(
        &mut self,
        directory: &Directory<impl FileSystem>,
        ledger: &Ledger,
    ) -> Result<(), StoreError> {
        let offset = self.extent.offset.into();
        let bytes = directory.read(self.file, offset, self.extent.len as usize)?;
        if bytes.is_empty() {
            return Ok(());
        }
        ledger.spend(Claim { written: bytes.len() as u64, kept: 0, margin: Some(0) }, directory, || {
            self.set_aside = Some(directory.set_aside(self.file, offset, &bytes)?);
            Ok(())
        })
    }
}

impl SegmentWrite {
    fn run(&mut self, directory: &Directory<impl FileSystem>, ledger: &Ledger) -> Result<(), StoreError> {
        if ledger.measure(directory)? < self.space_needed {
            return Err(StoreError::Full { path: directory.path("") });
        }
        // Taking the frames frees them on this thread, rather than on the shard's.
        let frames = std::mem::take(&mut self.frames);
        ledger.spend(self.claim, directory, || {
            directory.write_frames(self.file, self.offset, &frames, self.sync)
        })
    }
}

fn ignore_full(result: Result<(), StoreError>) -> Result<(), StoreError> {
    match result {
        Err(StoreError::Full { .. }) => Ok(()),
        result => result,
    }
}
