//! Which nodes hold the replicas of a queue. The topology says only where they are wanted: the queue's own Raft group
//! decides who votes and who leads.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{ChangeEffects, Origin, QueueDef, QueueKind, QueueSpec, Topology};
use crate::refusal;
use crate::types::{AmqpError, NodeId, QueueId};

const DEFAULT_GROUP_SIZE: usize = 3;

/// The serialized form is the file format, so renaming a field breaks stored data.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Replicas {
    /// Rises when the group is founded anew. Replicas of an older generation are emptied, except that a founder keeps
    /// its messages.
    pub generation: u32,
    /// The voters that this generation began with. There are several only if the queue was new, and so empty.
    pub founders: Vec<NodeId>,
    /// The members that the group's leader works towards, one step at a time.
    pub wanted: Vec<NodeId>,
    /// How many replicas the queue is to have. While it has fewer, each node that joins gets one.
    pub size: usize,
}

impl Replicas {
    pub fn new(founders: Vec<NodeId>, size: usize) -> Self {
        Self { generation: 0, wanted: founders.clone(), founders, size }
    }

    fn found_anew(&mut self, founder: NodeId) {
        self.generation += 1;
        self.founders = vec![founder];
        self.add(founder);
    }

    fn add(&mut self, node: NodeId) {
        if !self.wanted.contains(&node) {
            self.wanted.push(node);
        }
    }
}

/// What an operator can do to the replicas of one queue.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum ReplicaChange {
    Add(NodeId),
    Remove(NodeId),
    /// Founds the group anew from what `founder` has, and empties the other replicas. Nothing happens unless the group
    /// is still of this generation.
    Force {
        founder: NodeId,
        generation: u32,
    },
}

impl QueueKind {
    fn is_replicated(self) -> bool {
        matches!(self, Self::Quorum | Self::Delay)
    }
}

impl QueueSpec {
    fn group_size(&self) -> usize {
        let given = self.arguments.as_table().get("x-quorum-initial-group-size");
        given.and_then(|size| usize::try_from(size.as_integer()?).ok()).unwrap_or(DEFAULT_GROUP_SIZE)
    }
}

impl Topology {
    /// How many queues want a replica on a node, without a walk over them.
    pub fn replica_count_on(&self, node: NodeId) -> usize {
        self.placement.replicas_on(node)
    }

    /// The replicas of a new queue, if it is to have any. Its home is always among them.
    pub(super) fn place_replicas(
        &self,
        kind: QueueKind,
        spec: &QueueSpec,
        origin: Origin,
    ) -> Option<Arc<Replicas>> {
        (self.cluster_id().is_some() && kind.is_replicated()).then(|| {
            let (mut founders, size) = (vec![spec.home.unwrap_or(origin.node)], spec.group_size());
            self.fill(&mut founders, size, origin.absent);
            Arc::new(Replicas::new(founders, size))
        })
    }

    /// Adds the members with the fewest replicas, until there are `size` or no more.
    fn fill(&self, nodes: &mut Vec<NodeId>, size: usize, absent: &[NodeId]) {
        let mut others: Vec<_> = self.members().filter(|member| !nodes.contains(&member.id)).collect();
        others.sort_by_key(|it| (absent.contains(&it.id), it.is_draining, self.replica_count_on(it.id)));
        nodes.extend(others.iter().map(|member| member.id).take(size.saturating_sub(nodes.len())));
    }

    /// Makes a broker that was alone the one replica of its queues.
    pub(super) fn found_replicas(&mut self, founder: NodeId) {
        let replicated = self.queues().filter(|queue| queue.kind.is_replicated());
        for queue in replicated.cloned().collect::<Vec<_>>() {
            let replicas = Replicas::new(vec![founder], queue.spec().group_size());
            self.set_replicas(&queue, replicas, &mut ChangeEffects::default());
        }
    }

    pub(super) fn change_replicas(
        &mut self,
        id: QueueId,
        change: ReplicaChange,
        effects: &mut ChangeEffects,
    ) -> Result<(), AmqpError> {
        let Some(queue) = self.queue(id).cloned() else { return Ok(()) };
        let Some(mut replicas) = queue.replicas.as_deref().cloned() else {
            return Err(refusal!(PreconditionFailed, "{queue} is not replicated"));
        };
        match change {
            ReplicaChange::Add(node) | ReplicaChange::Force { founder: node, .. }
                if self.member(node).is_none() =>
            {
                return Err(refusal!(NotFound, "the node is no longer a member of the cluster"));
            }
            ReplicaChange::Add(node) => {
                replicas.add(node);
                replicas.size = replicas.size.max(replicas.wanted.len());
            }
            ReplicaChange::Remove(node) if replicas.wanted == [node] => {
                return Err(refusal!(PreconditionFailed, "the last replica of {queue} cannot be removed"));
            }
            ReplicaChange::Remove(node) if replicas.wanted.contains(&node) => {
                replicas.wanted.retain(|&other| other != node);
                replicas.size = replicas.wanted.len();
            }
            ReplicaChange::Force { founder, generation } if generation == replicas.generation => {
                replicas.found_anew(founder);
            }
            ReplicaChange::Remove(_) | ReplicaChange::Force { .. } => {}
        }
        self.set_replicas(&queue, replicas, effects);
        Ok(())
    }

    /// Brings every queue's replicas in line with the members, after one has come or gone. A `successor` is a former
    /// member and the one that has taken its place.
    pub(super) fn match_replicas(
        &mut self,
        successor: Option<(NodeId, NodeId)>,
        effects: &mut ChangeEffects,
    ) {
        for queue in self.queues.clone().values() {
            let Some(mut replicas) = queue.replicas.as_deref().cloned() else { continue };
            // A queue that has been told to move may still have its messages where it was, which only its group knows.
            let is_lost = replicas.founders == replicas.wanted
                && matches!(replicas.wanted[..], [only] if self.member(only).is_none());
            if let Some((former, heir)) = successor {
                replicas.wanted.iter_mut().filter(|node| **node == former).for_each(|node| *node = heir);
            }
            replicas.wanted.retain(|&node| self.member(node).is_some());
            self.fill(&mut replicas.wanted, replicas.size, &[]);
            if is_lost {
                replicas.found_anew(replicas.wanted[0]);
            }
            self.set_replicas(queue, replicas, effects);
        }
    }

    pub(super) fn vacate(&mut self, node: NodeId, effects: &mut ChangeEffects) {
        for queue in self.queues.clone().values() {
            let Some(replicas) = queue.replicas.as_deref().filter(|it| it.wanted.contains(&node)) else {
                continue;
            };
            let mut wanted = replicas.wanted.clone();
            self.fill(&mut wanted, replicas.wanted.len() + 1, &[]);
            wanted.retain(|&other| other != node);
            if !wanted.is_empty() {
                self.set_replicas(queue, Replicas { wanted, ..replicas.clone() }, effects);
            }
        }
    }

    fn set_replicas(&mut self, queue: &QueueDef, replicas: Replicas, effects: &mut ChangeEffects) {
        let home = if replicas.wanted.contains(&queue.home) { queue.home } else { replicas.wanted[0] };
        if queue.replicas.as_deref() != Some(&replicas) {
            self.move_queue(queue, home, Some(Arc::new(replicas)), effects);
        }
    }
}
