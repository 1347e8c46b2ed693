//! The data directory, and the threads that carry out the stores' requests.

mod files;
mod inspection;
mod journal_files;
#[cfg(test)]
mod tests;
mod threads;

use std::fs::{self, File, TryLockError};
use std::os::unix::fs::DirBuilderExt;
use std::panic::resume_unwind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{io, thread};

use leveret_core::control::{self, Recovered};
use leveret_core::store::{self, DiskCompletion, Store, StoreError, StoreSettings};
use leveret_core::topology::{ReplicaRecord, Topology};
use leveret_core::types::{QueueId, QueueStatus, ShardId};

use self::files::DirectoryFiles;
pub(crate) use self::files::space;
pub use self::inspection::{Inspection, repair, verify};
pub use self::threads::DiskThreads;
use crate::control::{FILE_NAME as TOPOLOGY, TopologyError};

pub(crate) const THREAD_REMEDY: &str =
    "raise the limit on threads (ulimit -u, or the cgroup's pids.max), or lower --shards";
const LOCK: &str = "lock";
const MESSAGES: &str = "messages";

#[derive(Debug, thiserror::Error)]
pub enum DataDirError {
    #[error("the data directory {} is locked by another Leveret; stop it, or choose another --data-dir", .0.display())]
    Locked(PathBuf),
    #[error("cannot use {} as the data directory: {cause}; choose another --data-dir", path.display())]
    Unusable { path: PathBuf, cause: io::Error },
    #[error(
        "{} is missing, so the stored messages have no queues; restore it, or run `leveret repair` to set them aside and start afresh",
        .0.join(TOPOLOGY).display()
    )]
    NoTopology(PathBuf),
    #[error("cannot start a thread: {0}; {THREAD_REMEDY}")]
    Thread(io::Error),
    #[error(transparent)]
    Topology(#[from] TopologyError),
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// A data directory that no other process is using, until this is dropped.
#[derive(Debug)]
pub struct DataDir {
    path: PathBuf,
    files: DirectoryFiles,
    lock: File,
}

impl DataDir {
    /// Creates the directory if need be. One that a newer Leveret has written is refused untouched.
    pub fn lock(path: &Path) -> Result<Self, DataDirError> {
        let dir = Self::lock_unchecked(path)?;
        dir.check()?;
        Ok(dir)
    }

    pub(crate) fn check(&self) -> Result<(), DataDirError> {
        store::check_version(&self.files)?;
        if self.has_lost_topology()? { Err(DataDirError::NoTopology(self.path.clone())) } else { Ok(()) }
    }

    pub(crate) fn has_lost_topology(&self) -> Result<bool, DataDirError> {
        Ok(has_lost_topology(&self.path, &self.files)?)
    }

    pub(crate) fn lock_unchecked(path: &Path) -> Result<Self, DataDirError> {
        let unusable = |cause| DataDirError::Unusable { path: path.into(), cause };
        let messages = path.join(MESSAGES);
        create_durably(&messages).map_err(unusable)?;
        let lock = File::create(path.join(LOCK)).map_err(unusable)?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { path: path.into(), files: DirectoryFiles::new(&messages), lock }),
            Err(TryLockError::WouldBlock) => Err(DataDirError::Locked(path.into())),
            Err(TryLockError::Error(cause)) => Err(unusable(cause)),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Returns each shard's store, holding the messages of the queues that `status` places on it.
    pub fn recover(
        &self,
        status: impl Fn(QueueId) -> QueueStatus + Sync,
        shards: usize,
        settings: StoreSettings,
    ) -> Result<Vec<Store>, DataDirError> {
        on_own_thread(|| store::recover(&self.files, &status, shards, settings, fastrand::u64(..)))
    }

    /// As [`Self::recover`], for a node of a cluster. `None` if it must rejoin first.
    pub(crate) fn recover_in_cluster(
        &self,
        topology: &Topology,
        replica: &[ReplicaRecord],
        shards: usize,
        settings: StoreSettings,
    ) -> Result<Option<Recovered>, DataDirError> {
        on_own_thread(|| {
            control::open_store(&self.files, topology, replica, shards, settings, fastrand::u64(..))
        })
    }

    /// Starts the disk threads of one shard. They call `done` with each completion.
    pub fn spawn_threads(
        &self,
        shard: ShardId,
        done: impl Fn(DiskCompletion) + Send + Sync + 'static,
    ) -> io::Result<DiskThreads> {
        DiskThreads::spawn(shard, &self.files, Arc::new(done))
    }
}

/// The allocator gives a thread's freed memory back to the system only when that thread asks, or has ended.
fn on_own_thread<T: Send>(recover: impl FnOnce() -> Result<T, StoreError> + Send) -> Result<T, DataDirError> {
    thread::scope(|scope| {
        let recovery = thread::Builder::new().spawn_scoped(scope, recover).map_err(DataDirError::Thread)?;
        Ok(recovery.join().unwrap_or_else(|panic| resume_unwind(panic))?)
    })
}

/// A durable queue, even an empty one, shows that there was a topology file. Going on without it would lose
/// the users too, and let `guest` back in.
fn has_lost_topology(data_dir: &Path, messages: &DirectoryFiles) -> Result<bool, StoreError> {
    Ok(!data_dir.join(TOPOLOGY).exists() && store::has_lanes(messages)?)
}

/// Creates a directory and its missing parents, for the owner alone, so that a power cut leaves them.
fn create_durably(path: &Path) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let missing: Vec<_> = path.ancestors().take_while(|ancestor| !ancestor.exists()).collect();
    fs::DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
    missing.into_iter().filter_map(Path::parent).try_for_each(|parent| File::open(parent)?.sync_all())
}

impl Drop for DataDir {
    /// Closing is not enough: a child that the process has just forked shares the lock until it execs.
    fn drop(&mut self) {
        drop(self.lock.unlock());
    }
}
