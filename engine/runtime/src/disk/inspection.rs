//! Verifies or repairs the data directory of a broker that is not running.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::Path;

use leveret_core::control;
use leveret_core::store::{self, Findings};
use leveret_core::topology::{Topology, TopologyDefaults};
use leveret_core::types::{QueueId, QueueStatus, ShardId};

use super::{DataDir, DataDirError, DirectoryFiles, LOCK, MESSAGES, has_lost_topology};
use crate::control::{TopologyError, TopologyFile, is_members_directory};

pub struct Inspection {
    /// The messages are inspected even if the topology cannot be read.
    pub topology: Result<Topology, TopologyError>,
    /// Whether the topology's file was missing, although the store shows that there was one.
    pub lost_topology: bool,
    /// Whether this is the directory of a cluster's member, which gets what it has lost from the other nodes.
    pub is_member: bool,
    pub messages: Findings,
}

/// Reads everything and writes nothing, so it works on a read-only copy.
pub fn verify(path: &Path) -> Result<Inspection, DataDirError> {
    check_exists(path)?;
    let _lock = lock_shared(path)?;
    let files = DirectoryFiles::new(&path.join(MESSAGES));
    let (topology, lost_topology) =
        (TopologyFile::read(path, &TopologyDefaults::default()), has_lost_topology(path, &files)?);
    let messages = store::verify(&files, &|id| queue_status(topology.as_ref().ok(), id))?;
    Ok(Inspection { topology, lost_topology, is_member: is_members_directory(path), messages })
}

/// Sets aside the messages that are damaged or have no queue. A lost topology is replaced by a new one, of `defaults`.
///
/// A member first gives up its id, since it must not vote on what the repair drops. It does without a new topology,
/// which would leave its messages with no queues.
pub fn repair(path: &Path, defaults: &TopologyDefaults) -> Result<Inspection, DataDirError> {
    check_exists(path)?;
    let dir = DataDir::lock_unchecked(path)?;
    let (topology, lost_topology) =
        (TopologyFile::read(path, defaults), has_lost_topology(path, &dir.files)?);
    if let Err(newer @ TopologyError::Newer { .. }) = topology {
        return Err(newer.into());
    }
    let is_member = is_members_directory(path);
    let known = topology.as_ref().ok().filter(|_| !(is_member && lost_topology));
    let status = |id| queue_status(known, id);
    if let Some(cluster) = known.and_then(Topology::cluster_id) {
        let findings = store::verify(&dir.files, &status)?;
        if findings.is_empty() {
            return Ok(Inspection { topology, lost_topology, is_member, messages: findings });
        }
        TopologyFile::load(path, 1, defaults)?.0.save(&[control::give_up_id(cluster)])?;
    }
    // A member's topology may be older than its messages, and rejoining brings the queues that it lacks.
    let status = |id| match status(id) {
        QueueStatus::Unknown if is_member => QueueStatus::Live(ShardId(0)),
        status => status,
    };
    let messages = store::repair(&dir.files, &status, fastrand::u64(..))?;
    if lost_topology && !is_member {
        let (mut file, _) = TopologyFile::load(path, 1, defaults)?;
        file.commit()?;
    }
    Ok(Inspection { topology, lost_topology, is_member, messages })
}

/// While the topology cannot be read, any queue may exist, so all messages stay where they are.
fn queue_status(topology: Option<&Topology>, id: QueueId) -> QueueStatus {
    topology.map_or(QueueStatus::Live(ShardId(0)), |topology| topology.queue_status(id))
}

/// A mistyped path must not be created and pronounced healthy.
fn check_exists(path: &Path) -> Result<(), DataDirError> {
    fs::read_dir(path.join(MESSAGES))
        .map(drop)
        .map_err(|cause| DataDirError::Unusable { path: path.into(), cause })
}

/// Keeps a broker or a repair out until the file is dropped. A copy that lacks the lock file is not in use.
fn lock_shared(path: &Path) -> Result<Option<File>, DataDirError> {
    let unusable = |cause| DataDirError::Unusable { path: path.into(), cause };
    let lock = match File::open(path.join(LOCK)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        result => result.map_err(unusable)?,
    };
    match lock.try_lock_shared() {
        Ok(()) => Ok(Some(lock)),
        Err(TryLockError::WouldBlock) => Err(DataDirError::Locked(path.into())),
        Err(TryLockError::Error(cause)) => Err(unusable(cause)),
    }
}
