//! The manifest, which names the current epoch and its number of shards, and so the files that a start reads.

use crate::store::disk::{Directory, FileSystem, StoreError};
use crate::store::format::{DiskFrame, DiskFrameKind, DiskHeader, FileName, MAX_NUMBER, ShardEpoch, VERSION};
use crate::types::MAX_SHARDS;

const MAX_BYTES: usize = 4096;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Manifest {
    pub epoch: u64,
    pub shards: u16,
    /// How many journal batches all earlier epochs had. A copy that lacks some has a lower count.
    pub batches: u64,
}

/// Refuses a directory that a newer Leveret has written, changing nothing.
pub fn check_version(files: &impl FileSystem) -> Result<(), StoreError> {
    match read_version(files)? {
        Some(version) if version > VERSION => {
            Err(StoreError::Newer { path: Directory(files).path(FileName::Manifest), version })
        }
        _ => Ok(()),
    }
}

/// The format version that the manifest claims, if there is one.
pub(super) fn read_version(files: &impl FileSystem) -> Result<Option<u16>, StoreError> {
    match Directory(files).read(FileName::Manifest, 0, DiskHeader::LEN) {
        Ok(header) => Ok(DiskHeader::version(&header)),
        Err(StoreError::Missing { .. }) => Ok(None),
        Err(error) => Err(error),
    }
}

/// Whether a repair gets past an error of a recovery.
pub fn needs_repair(files: &impl FileSystem, error: &StoreError) -> bool {
    // A version is believed only if the header's checksum matches.
    let is_garbled = |header: Vec<u8>| !DiskHeader::is_intact(&header);
    match error {
        StoreError::Newer { .. } => {
            Directory(files).read(FileName::Manifest, 0, DiskHeader::LEN).is_ok_and(is_garbled)
        }
        _ => error.is_damage(),
    }
}

/// How many journal batches the recoveries of this directory have found, in all.
pub fn lifetime_batches(files: &impl FileSystem) -> Result<u64, StoreError> {
    Manifest::read(&Directory(files)).map(|manifest| manifest.batches)
}

/// Whether the store has had a durable queue, as a journal or a checkpoint with any lane in it shows.
pub fn has_lanes(files: &impl FileSystem) -> Result<bool, StoreError> {
    let empty = DiskFrame::empty(DiskFrameKind::Index, [0; 3]).len() as u64;
    Ok(Directory(files).list()?.iter().any(|(name, len)| match FileName::parse(name) {
        Some(FileName::Journal(..)) => *len > 0,
        Some(FileName::Checkpoint(_)) => *len > empty,
        _ => false,
    }))
}

impl Manifest {
    /// An empty directory is given a manifest before any other file. So if there are other files and no manifest,
    /// it has been lost.
    pub fn read(directory: &Directory<impl FileSystem>) -> Result<Self, StoreError> {
        check_version(directory.0)?;
        match directory.read_frame(FileName::Manifest, 0, MAX_BYTES, DiskFrameKind::Manifest) {
            Ok(DiskFrame { label: [epoch @ ..MAX_NUMBER, shards, batches @ ..MAX_NUMBER], .. })
                if shards <= MAX_SHARDS as u64 =>
            {
                Ok(Self { epoch, shards: shards as u16, batches })
            }
            Ok(_) => Err(directory.damaged(FileName::Manifest, 0)),
            Err(StoreError::Missing { .. }) if writers(directory)?.is_empty() => {
                Self::default().write(directory).map(|()| Self::default())
            }
            Err(error) => Err(error),
        }
    }

    /// Works out what a lost manifest said from the names of the other files.
    pub fn infer(directory: &Directory<impl FileSystem>) -> Result<Self, StoreError> {
        let last = writers(directory)?.into_iter().max();
        Ok(last.map_or_else(Self::default, |ShardEpoch { epoch, shard }| Self {
            epoch,
            shards: shard + 1,
            batches: 0,
        }))
    }

    pub fn write(self, directory: &Directory<impl FileSystem>) -> Result<(), StoreError> {
        directory.replace(
            FileName::Manifest,
            &[DiskFrame::empty(DiskFrameKind::Manifest, [self.epoch, self.shards.into(), self.batches])],
        )
    }

    pub fn writers(self) -> impl Iterator<Item = ShardEpoch> {
        (0..self.shards).map(move |shard| ShardEpoch { epoch: self.epoch, shard })
    }
}

fn writers(directory: &Directory<impl FileSystem>) -> Result<Vec<ShardEpoch>, StoreError> {
    Ok(directory.list()?.iter().filter_map(|(name, _)| FileName::parse(name)?.writer()).collect())
}
