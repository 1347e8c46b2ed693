//! What one node knows of a replicated queue's group.

use serde::{Deserialize, Serialize};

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
    /// On the leader, how many committed entries each other member lacks.
    pub lag: Vec<(NodeId, u64)>,
}
