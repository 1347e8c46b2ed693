//! What an operator can ask of a cluster, and the checks that come first.

use super::replica::Replica;
use super::status::MemberStatus;
use super::{Node, Stage};
use crate::cluster::consensus::Group;
use crate::control::sequencer::Sequencer;
use crate::refusal;
use crate::topology::{Change, Member, MemberChange, Name, ReplicaRecord, Topology};
use crate::types::{AmqpError, NodeId};

#[derive(Clone, Debug)]
pub enum Operation {
    /// Forgets a member, and deletes its queues, except those that are replicated.
    Remove(Name),
    /// Moves a member's replicas to the others, so that no queue needs it for a majority.
    Vacate(Name),
    Drain {
        name: Name,
        is_draining: bool,
    },
    /// Makes this node the only voter on the topology, whatever the absent nodes may know. The others stay members, and
    /// vote again once they have caught up with it.
    Force,
}

impl Node {
    /// Returns the change that the cluster must make, unless the operation needs none.
    pub fn operate(
        &mut self,
        operation: Operation,
        sequencer: &mut Sequencer,
    ) -> Result<Option<Change>, AmqpError> {
        let topology = sequencer.newest();
        let members = self.status(topology).members;
        let find = |name: &str| {
            let member = members.iter().find(|member| &*member.name == name);
            member.ok_or_else(|| refusal!(NotFound, "the cluster has no node '{name}'"))
        };
        let change = match operation {
            Operation::Remove(name) => {
                check_removal(find(&name)?, &members, topology)?;
                MemberChange::Remove(find(&name)?.id)
            }
            Operation::Vacate(name) => {
                check_leaving(find(&name)?, &members, topology)?;
                MemberChange::Vacate(find(&name)?.id)
            }
            Operation::Drain { name, is_draining } => {
                let member = find(&name)?;
                is_draining.then(|| check_drain(member, &members)).transpose()?;
                let start = topology.member(member.id).expect("it has just been listed").start;
                MemberChange::Drain { node: member.id, start, is_draining }
            }
            Operation::Force => {
                self.check_force(&members, topology)?;
                return self.force(sequencer).map(|()| None);
            }
        };
        Ok(Some(Change::Members(change)))
    }

    pub(super) fn check_force(&self, members: &[MemberStatus], topology: &Topology) -> Result<(), AmqpError> {
        let refuse = |reason: &str| Err(refusal!(PreconditionFailed, "{reason}"));
        let (running, absent): (Vec<_>, Vec<_>) =
            members.iter().filter(|member| member.voter).partition(|voter| voter.running);
        if self.is_serving() || self.route().is_some() || running.len() > absent.len() {
            return refuse("a majority of the nodes is running, so there is no need to force anything");
        }
        if topology.cluster_id().is_none() || topology.member_named(&self.mesh.identity().name).is_none() {
            return refuse("this node has no copy of the cluster's topology; ask one that has");
        }
        // A node that must rejoin has no log that counts.
        let own = self.replica().map(Replica::log_end);
        let is_ahead = |member: &&MemberStatus| {
            member.running && (own.is_none() || self.log_ends.get(&member.id).copied() > own)
        };
        match members.iter().filter(is_ahead).max_by_key(|member| self.log_ends.get(&member.id)) {
            Some(other) => refuse(&format!("node '{}' knows more than this one; ask that node", other.name)),
            None => Ok(()),
        }
    }

    fn force(&mut self, sequencer: &mut Sequencer) -> Result<(), AmqpError> {
        tracing::warn!("going on without a majority, so changes that only the absent nodes know of are lost");
        let (own, now) = (self.mesh.identity().clone(), self.now.wall);
        let forced = match &mut self.stage {
            Stage::Member(replica) => {
                self.progress.waive_vouchers();
                replica.force(None, now, &mut self.proposals, sequencer)
            }
            Stage::Forming(forming) => {
                let (topology, records) = (sequencer.newest(), forming.former_records().to_vec());
                let (cluster, id) = (topology.cluster_id().expect("it was checked"), topology.local_node());
                let era = ReplicaRecord::era(&records);
                let mut replica = Replica::new(cluster, Group::restore(id, records), era);
                let member = Member::new(NodeId::FIRST, own.name, own.address, own.start);
                let forced = replica.force(Some(member), now, &mut self.proposals, sequencer);
                forced.map(|()| self.become_member(replica))
            }
        };
        (self.leader, self.reported) = (None, None);
        forced.map_err(|reason| {
            self.fail(reason.clone());
            refusal!(InternalError, "{reason}")
        })
    }
}

fn check_drain(member: &MemberStatus, members: &[MemberStatus]) -> Result<(), AmqpError> {
    let name = &member.name;
    if !member.running {
        return Err(refusal!(PreconditionFailed, "node '{name}' is not running"));
    }
    if !members.iter().any(|other| other.id != member.id && other.running && !other.is_draining) {
        return Err(refusal!(PreconditionFailed, "no other node could take the clients of node '{name}'"));
    }
    Ok(())
}

fn check_removal(
    member: &MemberStatus,
    members: &[MemberStatus],
    topology: &Topology,
) -> Result<(), AmqpError> {
    check_leaving(member, members, topology)?;
    let replicas = topology.queues().filter_map(|queue| queue.replicas.as_deref());
    let needing = replicas.filter(|it| it.wanted.len() <= 2 && it.wanted.contains(&member.id)).count();
    if member.running && needing > 0 {
        return Err(refusal!(
            PreconditionFailed,
            "{needing} queue(s) need their replica on node '{}' for a majority",
            member.name
        ));
    }
    Ok(())
}

fn check_leaving(
    member: &MemberStatus,
    members: &[MemberStatus],
    topology: &Topology,
) -> Result<(), AmqpError> {
    let name = &member.name;
    if member.id == topology.local_node() {
        return Err(refusal!(PreconditionFailed, "node '{name}' cannot remove itself; ask another node"));
    }
    let at_stake = topology.queues_on(member.id).filter(|it| it.durable && it.replicas.is_none()).count();
    if member.running && at_stake > 0 {
        return Err(refusal!(
            PreconditionFailed,
            "node '{name}' is running, and removing it would delete its {at_stake} durable queue(s); stop it first"
        ));
    }
    let voters = members.iter().filter(|other| other.voter && other.id != member.id);
    let (running, absent): (Vec<_>, Vec<_>) = voters.partition(|voter| voter.running);
    if running.len() <= absent.len() {
        return Err(refusal!(
            PreconditionFailed,
            "without node '{name}', the nodes that are running would not be a majority; start the others first"
        ));
    }
    Ok(())
}
