//! What a member of a cluster stores beside the topology: who it is, and its part in the Raft group that orders
//! changes. These records share the topology's commits, so the two can never be out of step.

use serde::{Deserialize, Serialize};

use crate::types::{ClusterId, NodeId};

/// The serialized form is the file format, so renaming a variant or a field breaks stored data.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ReplicaRecord {
    Identity {
        cluster: ClusterId,
        node: NodeId,
    },
    /// Tells this run of the node from earlier ones, even if the clock has been set back.
    Start(u64),
    HardState {
        term: u64,
        vote: u64,
        commit: u64,
    },
    Applied(AppliedState),
    /// The last entry that the log has dropped.
    Compacted {
        index: u64,
        term: u64,
    },
    Entry(LogEntry),
    /// Of the last run that took part in the cluster. Unless `has_ended`, the store may have got further.
    Progress {
        progress: Progress,
        has_ended: bool,
    },
    PeerProgress(Vec<(NodeId, Progress)>),
    /// Rises each time that the cluster is forced to go on without a majority. Each era is a Raft group of its own.
    Era(u64),
    Rejoin(RejoinStep),
}

/// How much a node has synced. No field ever falls while the node keeps its id.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    pub start: u64,
    /// Commits of votes and entries of the topology's log.
    pub log_syncs: u64,
    /// Journal batches, of all shards.
    pub batches: u64,
}

impl Progress {
    pub(crate) fn covers(self, other: Self) -> bool {
        self.start >= other.start && self.log_syncs >= other.log_syncs && self.batches >= other.batches
    }
}

/// How far a node that has lost data has got with rejoining.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RejoinStep {
    /// It must not use its id, and is to ask this cluster for another.
    Due(ClusterId),
    /// It has a new id, and its store has yet to be salvaged.
    Admitted,
}

/// What the log's entries have led to, other than the topology's own records. It is the same on every node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct AppliedState {
    pub index: u64,
    /// The topology's version, which is the index of the last entry that changed it.
    pub version: u64,
    pub voters: Vec<u64>,
    pub learners: Vec<u64>,
    /// A new cluster serves no client until it has this many voters. From then on it is 0.
    pub awaited_voters: usize,
    /// The last proposal of each member, by which one that is sent twice is applied once.
    pub last_proposals: Vec<ProposalId>,
}

/// Orders the proposals of one node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ProposalId {
    pub node: NodeId,
    pub start: u64,
    pub serial: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LogEntry {
    pub index: u64,
    pub term: u64,
    pub content: EntryContent,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum EntryContent {
    /// A proposal, or nothing in the first entry of a leader.
    Data(String),
    Role(RoleChange),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RoleChange {
    AddLearner(NodeId),
    Promote(NodeId),
    Remove(NodeId),
}

impl ReplicaRecord {
    pub(super) fn key(&self) -> Vec<u8> {
        match self {
            Self::Identity { .. } => vec![0],
            Self::Start(_) => vec![1],
            Self::HardState { .. } => vec![2],
            Self::Applied(_) => vec![3],
            Self::Compacted { .. } => vec![4],
            Self::Entry(entry) => [&[5][..], &entry.index.to_be_bytes()].concat(),
            Self::Progress { .. } => vec![6],
            Self::PeerProgress(_) => vec![7],
            Self::Era(_) => vec![8],
            Self::Rejoin(_) => vec![9],
        }
    }

    pub(crate) fn last_start(records: &[Self]) -> Option<u64> {
        records.iter().find_map(|record| if let Self::Start(start) = *record { Some(start) } else { None })
    }

    pub(crate) fn progress(records: &[Self]) -> Option<(Progress, bool)> {
        records.iter().find_map(|record| match *record {
            Self::Progress { progress, has_ended } => Some((progress, has_ended)),
            _ => None,
        })
    }

    pub(crate) fn era(records: &[Self]) -> u64 {
        records
            .iter()
            .find_map(|record| if let Self::Era(era) = *record { Some(era) } else { None })
            .unwrap_or(0)
    }

    pub(crate) fn rejoin_step(records: &[Self]) -> Option<RejoinStep> {
        records.iter().find_map(|record| if let Self::Rejoin(step) = *record { Some(step) } else { None })
    }
}
