//! What one node knows of a replicated queue's group.

use serde::{Deserialize, Serialize};

use crate::stats::{LatencyBuckets, ReplicationStats};
use crate::types::{NodeId, QueueId};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReplicaReport {
    pub queue: QueueId,
    /// `None` during an election, and while this node cannot reach the leader.
    pub leader: Option<NodeId>,
    pub term: u64,
    pub voters: Vec<NodeId>,
    pub learners: Vec<NodeId>,
    /// The members that this node can reach, itself included.
    pub online: Vec<NodeId>,
    /// The last entry that this node's replica has applied, even if that is a copy from an earlier id. 0 without one.
    pub applied: u64,
    /// How far that replica's log goes. `None` if it is empty.
    pub log_end: Option<LogEnd>,
    /// On the leader, how many committed entries each other member lacks.
    pub lag: Vec<(NodeId, u64)>,
}

/// Of two replicas of a queue, the one for which this is greater has more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LogEnd {
    pub generation: u32,
    pub term: u64,
    pub index: u64,
}

/// A reading of [`ReplicationStats`], or the sum of several.
#[derive(Clone, Debug, Default)]
pub struct ReplicationTotals {
    pub elections: u64,
    pub commit_latency: LatencyBuckets,
    pub caught_up_bytes: u64,
    pub mended_blocks: u64,
}

impl ReplicationTotals {
    pub(crate) fn new(stats: &ReplicationStats) -> Self {
        let ReplicationStats { elections, caught_up_bytes, mended_blocks, .. } = *stats;
        Self { elections, commit_latency: stats.commit_latency.buckets(), caught_up_bytes, mended_blocks }
    }

    pub fn add(&mut self, other: &Self) {
        self.elections += other.elections;
        self.commit_latency.add(&other.commit_latency);
        self.caught_up_bytes += other.caught_up_bytes;
        self.mended_blocks += other.mended_blocks;
    }
}
