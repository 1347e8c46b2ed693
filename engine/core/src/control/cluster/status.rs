//! What an operator sees of the cluster.

use super::Node;
use crate::topology::{Name, Topology};
use crate::types::{ClusterId, NodeId};

/// The cluster as one node sees it.
#[derive(Clone, Debug)]
pub struct ClusterStatus {
    /// `None` until the node has joined.
    pub cluster: Option<ClusterId>,
    pub leader: Option<NodeId>,
    /// Whether the node holds its lease.
    pub serving: bool,
    /// Whether it has lost data, and waits for a new id.
    pub is_rejoining: bool,
    /// Why it would refuse to go on without a majority.
    pub force_refusal: Option<String>,
    pub members: Vec<MemberStatus>,
}

#[derive(Clone, Debug)]
pub struct MemberStatus {
    pub id: NodeId,
    pub name: Name,
    pub address: Name,
    /// Whether this node has a link to it, or is it.
    pub running: bool,
    pub voter: bool,
    pub is_draining: bool,
    /// How many queues have it as their home, and how many want a replica on it.
    pub queues: usize,
    pub replicas: usize,
}

impl Node {
    pub fn status(&self, topology: &Topology) -> ClusterStatus {
        let group = self.replica().map(|replica| &replica.group);
        let members = topology.members().map(|member| MemberStatus {
            id: member.id,
            name: member.name.clone(),
            address: member.address.clone(),
            running: self.mesh.reaches(member.id),
            voter: group.is_some_and(|group| group.is_voter(member.id)),
            is_draining: member.is_draining,
            queues: topology.queue_count_on(member.id),
            replicas: topology.replica_count_on(member.id),
        });
        let members: Vec<_> = members.collect();
        ClusterStatus {
            cluster: self.mesh.identity().cluster,
            leader: group.and_then(|group| group.leader()),
            serving: self.is_serving(),
            is_rejoining: self.is_rejoining,
            force_refusal: self.check_force(&members, topology).err().map(|error| error.detail.to_string()),
            members,
        }
    }
}
