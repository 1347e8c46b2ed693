//! Whether a node may start from what its disk holds, or must first rejoin its cluster under a new id.
//!
//! Raft is safe only if no voter forgets what it has acknowledged. So a member whose files are damaged, or older than
//! they should be, goes through these steps:
//!
//! 1. It runs control alone, with no shards, and asks the cluster for a new id in the place of its old one. Its files
//!    stay as they are until a majority has granted that.
//! 2. It saves the id and the leader's topology, and starts again.
//! 3. That start salvages the store. Its classic queues keep the messages that are sound, and its replicas are rebuilt.

use crate::store::{self, FileSystem, Findings, Store, StoreError, StoreSettings};
use crate::topology::{RecordWrite, RejoinStep, ReplicaRecord, Topology, TopologyRecord};
use crate::types::ClusterId;

pub struct Recovered {
    pub stores: Vec<Store>,
    /// How many journal batches the stores have had in all their runs.
    pub batches: u64,
}

/// Recovers the store of a node that has been started with a cluster's settings. `None` if the node must rejoin.
pub fn open_store(
    files: &impl FileSystem,
    topology: &Topology,
    replica: &[ReplicaRecord],
    shards: usize,
    settings: StoreSettings,
    salt: u64,
) -> Result<Option<Recovered>, StoreError> {
    let status = |id| topology.queue_status(id);
    let step = ReplicaRecord::rejoin_step(replica);
    match step {
        None => {}
        Some(RejoinStep::Admitted) if topology.member(topology.local_node()).is_some() => {
            log_losses(&store::salvage(files, &status, salt)?, topology);
        }
        Some(_) => return Ok(None),
    }
    let stores = match store::recover(files, &status, shards, settings, salt.wrapping_add(1)) {
        // Damage right after a salvage is more than rejoining can cure.
        Err(error)
            if topology.cluster_id().is_some() && step.is_none() && store::needs_repair(files, &error) =>
        {
            tracing::error!(
                cause = &*error.fault(),
                "this node's data is damaged, so it will rejoin its cluster"
            );
            return Ok(None);
        }
        result => result?,
    };
    let batches = store::lifetime_batches(files)?;
    if ReplicaRecord::progress(replica).is_some_and(|(saved, _)| batches < saved.batches) {
        tracing::error!(
            "this node's messages are older than its topology.redb, so it will rejoin its cluster"
        );
        return Ok(None);
    }
    Ok(Some(Recovered { stores, batches }))
}

/// Once this is saved, the node rejoins `cluster` at its next start. A member must save it before it is repaired.
pub fn give_up_id(cluster: ClusterId) -> RecordWrite {
    RecordWrite::Put(TopologyRecord::Replica(ReplicaRecord::Rejoin(RejoinStep::Due(cluster))))
}

fn log_losses(findings: &Findings, topology: &Topology) {
    for damage in &findings.damage {
        let (file, copy) = (&*damage.path, damage.set_aside.as_deref());
        let loss = &*damage.loss.describe(|id| topology.queue(id).map(ToString::to_string));
        tracing::warn!(file, copy, loss, "set damage aside; replicated queues are rebuilt from other nodes");
    }
    for orphans in &findings.orphans {
        let (messages, copy) = (orphans.count, orphans.set_aside.as_deref());
        tracing::warn!(messages, copy, "set aside the messages of a queue that the cluster does not know");
    }
}
