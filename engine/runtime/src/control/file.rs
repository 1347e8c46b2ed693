//! Loads and saves the topology: `topology.redb` holds its records, and `topology.log` any later writes
//! that need no sync.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use leveret_core::topology::{RecordWrite, ReplicaRecord, Topology, TopologyDefaults, TopologyRecord};
use leveret_core::types::WallTime;
use rustix::io::Errno;

use super::database::{Cause, FORMAT, RecordDatabase, sync_name};
use super::log::WriteLog;
use super::reserve::DiskReserve;

pub(crate) const FILE_NAME: &str = "topology.redb";
pub(super) const LOG_NAME: &str = "topology.log";
/// An empty file that shows a directory to be a member's, even once its topology is lost.
const MEMBER_NAME: &str = "member";

pub(crate) fn is_members_directory(data_dir: &Path) -> bool {
    data_dir.join(MEMBER_NAME).exists()
}

#[derive(Debug, thiserror::Error)]
pub enum TopologyError {
    #[error("cannot read {path}: {cause}. Check its permissions, or restore it from a backup")]
    Read { path: PathBuf, cause: Cause },
    #[error("{path} has format {found}, and this Leveret reads none above {FORMAT}. Run a newer Leveret")]
    Newer { path: PathBuf, found: u32 },
    #[error("cannot write {path}: {cause}. Check the disk and its free space, then start Leveret again")]
    Write { path: PathBuf, cause: Cause },
    #[error(
        "{path} belongs to a node of a cluster, and changes made alone would corrupt it. Start it with --cluster"
    )]
    Member { path: PathBuf },
    /// The commit can be tried again.
    #[error("cannot write {path}: {cause}. Free some space on its disk")]
    Full { path: PathBuf, cause: Cause },
}

pub(crate) struct TopologyFile {
    path: PathBuf,
    /// The first commit makes the file, so that a new broker starts without waiting for the disk.
    database: Option<RecordDatabase>,
    /// Whether the file exists and `database` was closed after a failed commit, as redb requires.
    must_reopen: bool,
    /// The writes that the database lacks, which go into its next commit.
    uncommitted: Vec<RecordWrite>,
    /// `None` until this run's first commit, since the last run's log may end in a torn line.
    log: Option<WriteLog>,
    reserve: DiskReserve,
    /// What a member of a cluster has stored beside the topology, until control takes it.
    replica: Vec<ReplicaRecord>,
}

impl TopologyFile {
    /// Loads the topology in `data_dir`, or makes a new one of `defaults`, and deals its queues to the shards.
    pub fn load(
        data_dir: &Path,
        shards: usize,
        defaults: &TopologyDefaults,
    ) -> Result<(Self, Topology), TopologyError> {
        Self::load_with(RecordDatabase::open, data_dir, shards, defaults)
    }

    /// Starts from `defaults` although there may be a file, which the first commit sets aside.
    pub fn in_place_of_lost(
        data_dir: &Path,
        defaults: &TopologyDefaults,
    ) -> Result<(Self, Topology), TopologyError> {
        Self::new(data_dir, None).restored(FORMAT, 1, defaults)
    }

    /// Whether the fault is in what the file holds, rather than in the way to it.
    pub fn is_damaged(data_dir: &Path) -> bool {
        let is_readable = fs::read(data_dir.join(FILE_NAME))
            .map_or_else(|error| error.raw_os_error() == Some(Errno::IO.raw_os_error()), |_| true);
        is_readable
            && matches!(Self::read(data_dir, &TopologyDefaults::default()), Err(TopologyError::Read { .. }))
    }

    /// Returns the topology that a start on one shard would find, and writes nothing.
    pub fn read(data_dir: &Path, defaults: &TopologyDefaults) -> Result<Topology, TopologyError> {
        Self::load_with(RecordDatabase::open_copy, data_dir, 1, defaults).map(|(_, topology)| topology)
    }

    fn load_with(
        open: fn(&Path) -> Result<RecordDatabase, Cause>,
        data_dir: &Path,
        shards: usize,
        defaults: &TopologyDefaults,
    ) -> Result<(Self, Topology), TopologyError> {
        let path = data_dir.join(FILE_NAME);
        let unreadable = |cause| TopologyError::Read { path: path.clone(), cause };
        let exists = path.try_exists().map_err(|error| unreadable(error.into()))?;
        let database = exists.then(|| open(&path)).transpose().map_err(unreadable)?;
        let format = database.as_ref().map_or(Ok(FORMAT), RecordDatabase::format).map_err(unreadable)?;
        if format > FORMAT {
            return Err(TopologyError::Newer { path, found: format });
        }
        Self::new(data_dir, database).restored(format, shards, defaults)
    }

    fn new(data_dir: &Path, database: Option<RecordDatabase>) -> Self {
        Self {
            path: data_dir.join(FILE_NAME),
            database,
            must_reopen: false,
            uncommitted: Vec::new(),
            log: None,
            reserve: DiskReserve::new(data_dir),
            replica: Vec::new(),
        }
    }

    fn restored(
        mut self,
        format: u32,
        shards: usize,
        defaults: &TopologyDefaults,
    ) -> Result<(Self, Topology), TopologyError> {
        let topology = self
            .restore(format, shards, defaults)
            .map_err(|cause| TopologyError::Read { path: self.path.clone(), cause })?;
        Ok((self, topology.with_default_queue_type(defaults.queue_type)))
    }

    fn restore(
        &mut self,
        format: u32,
        shards: usize,
        defaults: &TopologyDefaults,
    ) -> Result<Topology, Cause> {
        let mut records = BTreeMap::new();
        if let Some(database) = &self.database {
            records = database.records()?;
            if format > 1 {
                self.uncommitted = WriteLog::read(&self.log_path(), database.log_salt()?)?;
            }
        } else {
            let initial = defaults.records(fastrand::u32(..).to_be_bytes());
            self.uncommitted = initial.into_iter().map(RecordWrite::Put).collect();
        }
        for write in &self.uncommitted {
            match write {
                RecordWrite::Put(record) => records.insert(record.key(), record.clone()),
                RecordWrite::Remove(record) => records.remove(&record.key()),
            };
        }

        self.replica.extend(records.values().filter_map(|record| match record {
            TopologyRecord::Replica(record) => Some(record.clone()),
            _ => None,
        }));
        let mut topology =
            Topology::restore(records.into_values(), shards).map_err(|error| error.detail.to_string())?;
        if format == 1 {
            self.uncommitted.extend(topology.upgrade_from_format_1());
        }
        let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        self.uncommitted.extend(topology.begin_run(WallTime(since_epoch.as_nanos() as u64)));
        Ok(topology)
    }

    pub fn replica(&self) -> &[ReplicaRecord] {
        &self.replica
    }

    pub fn take_replica(&mut self) -> Vec<ReplicaRecord> {
        std::mem::take(&mut self.replica)
    }

    pub fn check_not_a_member(&self) -> Result<(), TopologyError> {
        if !self.replica.is_empty() {
            return Err(TopologyError::Member { path: self.path.clone() });
        }
        // It may be left from a member whose other files were removed.
        _ = fs::remove_file(self.path.with_file_name(MEMBER_NAME));
        Ok(())
    }

    /// Whether nothing has been saved yet.
    pub fn is_new(&self) -> bool {
        self.database.is_none() && !self.must_reopen
    }

    /// When this returns, the writes survive a kill. If any of them needs a sync, all survive a power cut.
    pub fn save(&mut self, writes: &[RecordWrite]) -> Result<(), TopologyError> {
        self.uncommitted.extend_from_slice(writes);
        let needs_sync = writes.iter().any(RecordWrite::needs_sync);
        if let Some(log) = self.log.as_mut().filter(|log| !needs_sync && !log.is_full()) {
            // If a full disk has no room for the log, the database may still have free pages of its own.
            if log.append(writes).is_ok() {
                return Ok(());
            }
        }
        self.commit()
    }

    /// Takes the log into the database, so that a stopped broker's topology is one file.
    pub fn close(mut self) -> Result<(), TopologyError> {
        if self.log_path().exists() { self.commit() } else { Ok(()) }
    }

    pub fn refill_reserve(&mut self) {
        self.reserve.refill();
    }

    /// How many bytes of the disk new records may take, once the reserve for deletions has been set aside.
    pub fn room(&mut self) -> u64 {
        self.reserve.refill();
        self.reserve.room()
    }

    /// After [`TopologyError::Full`], the same writes are kept for the next call.
    pub fn commit(&mut self) -> Result<(), TopologyError> {
        if self.reserve.room() == 0 {
            self.reserve.release();
        }
        let Err(cause) = self.try_commit() else {
            self.reserve.refill();
            return Ok(());
        };
        let path = self.path.clone();
        if self.reserve.room() > 0 {
            return Err(TopologyError::Write { path, cause });
        }
        (self.database, self.log, self.must_reopen) = (None, None, path.exists());
        Err(TopologyError::Full { path, cause })
    }

    fn try_commit(&mut self) -> Result<(), Cause> {
        if self.must_reopen {
            self.database = Some(RecordDatabase::open(&self.path)?);
            self.must_reopen = false;
        }
        let log_salt = fastrand::u32(..);
        match &self.database {
            Some(database) => database.commit(&self.uncommitted, log_salt)?,
            None => {
                self.set_aside_damaged()?;
                self.database = Some(RecordDatabase::create(&self.path, &self.uncommitted, log_salt)?);
            }
        }
        let is_identity = |write: &_| {
            matches!(write, RecordWrite::Put(TopologyRecord::Replica(ReplicaRecord::Identity { .. })))
        };
        if self.uncommitted.iter().any(is_identity) {
            File::create(self.path.with_file_name(MEMBER_NAME))?;
            sync_name(&self.path)?;
        }
        self.uncommitted = Vec::new();
        self.log = Some(WriteLog::start(self.log_path(), log_salt)?);
        Ok(())
    }

    fn set_aside_damaged(&self) -> io::Result<()> {
        if self.path.try_exists()? {
            let mut names =
                (1..).map(|serial| self.path.with_file_name(format!("damaged-{FILE_NAME}-{serial}")));
            let copy = names.find(|name| !name.exists()).expect("there is no end to the names");
            fs::rename(&self.path, &copy)?;
            tracing::warn!(copy = &*copy.to_string_lossy(), "set the damaged topology aside");
        }
        Ok(())
    }

    fn log_path(&self) -> PathBuf {
        self.path.with_file_name(LOG_NAME)
    }
}
