//! Whether a cluster's records agree with each other. They come from a disk or from another node, and `raft` and the rules
//! for changes rely on them without checking.

use super::{AppliedState, ReplicaRecord, Topology};
use crate::refusal;
use crate::types::{AmqpError, NodeId};

/// Far beyond any real term, index, id or count, and far from overflowing.
const MAX_NUMBER: u64 = 1 << 56;

pub(crate) fn are_in_range(numbers: impl IntoIterator<Item = u64>) -> bool {
    numbers.into_iter().all(|number| number <= MAX_NUMBER)
}

/// Whether each could be a node's id, and none is repeated.
pub(crate) fn are_distinct_nodes(ids: impl IntoIterator<Item = u64>) -> bool {
    let mut ids = Vec::from_iter(ids.into_iter().chain([0, MAX_NUMBER]));
    ids.sort_unstable();
    ids.is_sorted_by(|a, b| a < b) && ids.last() == Some(&MAX_NUMBER)
}

impl AppliedState {
    /// Only a node that waits for its first snapshot knows of no voter.
    pub(crate) fn is_well_formed(&self) -> bool {
        are_in_range([self.index, self.version])
            && are_distinct_nodes(self.voters.iter().chain(&self.learners).copied())
            && self.voters.is_empty() == (self.index == 0)
            && (self.index > 0 || self.learners.is_empty())
    }
}

impl Topology {
    /// For one that has just been rebuilt. `replica` has the records that belong to this node alone, in order of key.
    pub(super) fn check_consistency(&self, replica: &[ReplicaRecord]) -> Result<(), AmqpError> {
        let fault = if !is_log_consistent(replica) {
            "the records of its Raft log"
        } else if !self.are_members_consistent() {
            "the records of its members"
        } else if !self.are_queues_consistent() {
            "the records of its queues"
        } else {
            return Ok(());
        };
        Err(refusal!(InternalError, "{fault} contradict each other"))
    }

    fn are_members_consistent(&self) -> bool {
        let NodeId(last) = self.members.last_id;
        are_in_range([last]) && self.members().all(|member| (1..=last).contains(&member.id.0))
    }

    fn are_queues_consistent(&self) -> bool {
        let ids = |nodes: &[NodeId]| !nodes.is_empty() && are_distinct_nodes(nodes.iter().map(|node| node.0));
        let mut replicas = self.queues().filter_map(|queue| queue.replicas.as_deref());
        if self.members().next().is_none() {
            return replicas.next().is_none();
        }
        let last_queue = self.queues.get_max().map_or(0, |(id, _)| id.0);
        self.queue_ids.next_shared().is_some_and(|next| last_queue < next && next <= MAX_NUMBER)
            && replicas.all(|it| ids(&it.founders) && ids(&it.wanted) && it.generation < u32::MAX / 2)
    }
}

fn is_log_consistent(records: &[ReplicaRecord]) -> bool {
    let (mut term, mut commit, mut applied, mut first, mut last) = (0, 0, 0, 0, 0);
    let is_each_sound = records.iter().all(|record| match *record {
        ReplicaRecord::Identity { node, .. } => are_distinct_nodes([node.0]),
        ReplicaRecord::Start(number) | ReplicaRecord::Era(number) => are_in_range([number]),
        ReplicaRecord::HardState { term: saved_term, commit: saved_commit, .. } => {
            (term, commit) = (saved_term, saved_commit);
            are_in_range([term, commit])
        }
        ReplicaRecord::Applied(ref state) => {
            applied = state.index;
            state.is_well_formed()
        }
        ReplicaRecord::Compacted { index, term: last_term } => {
            (first, last) = (index, index);
            are_in_range([index]) && last_term <= term && (last_term == 0) == (index == 0)
        }
        ReplicaRecord::Entry(ref entry) => {
            last += 1;
            entry.index == last && (1..=term).contains(&entry.term)
        }
        ReplicaRecord::Progress { progress, .. } => are_in_range([progress.log_syncs, progress.batches]),
        ReplicaRecord::PeerProgress(_) | ReplicaRecord::Rejoin(_) => true,
    });
    is_each_sound && [first, applied, commit, last].is_sorted()
}
