//! What only the leader does: it grants leases, admits nodes, keeps the Raft group's roles in line with the members,
//! and clears away the transient queues of a node that has gone.

use std::time::Duration;

use super::entry::Command;
use super::forming::Applicant;
use super::grants::Grants;
use super::lease::LEASE;
use super::mesh::Mesh;
use super::message::Message;
use crate::cluster::consensus::Group;
use crate::cluster::peer::Identity;
use crate::topology::{Change, MemberChange, RoleChange, Topology};
use crate::types::{NodeId, Time};

/// More voters would make every change wait for more disks. Further members are learners.
pub(super) const MAX_VOTERS: usize = 5;
/// By then the absent node has closed its clients, 10 s after its lease of 3 s ran out.
const ABSENT_AFTER: Duration = Duration::from_secs(15);
/// A member is never replaced while it may hold a lease. It gets longer if the applicant is at another address, since
/// that node may have been given the name by mistake, while the member only restarts.
const REPLACE_FROM_ELSEWHERE_AFTER: Duration = Duration::from_secs(10);
const ADMIT_AGAIN_AFTER: Duration = Duration::from_millis(250);

/// Lasts for one term.
pub(super) struct Leader {
    pub term: u64,
    pub grants: Grants,
    next_admission: Time,
    next_sweep: Time,
}

impl Leader {
    pub fn new(term: u64, now: Time) -> Self {
        Self { term, grants: Grants::new(now), next_admission: now, next_sweep: now }
    }

    /// Proposes to admit a node, if it may be yet. Fails with the reason if it never may.
    pub fn admit(
        &mut self,
        joiner: &Identity,
        applicant: Applicant,
        group: &mut Group,
        topology: &Topology,
        now: Time,
    ) -> Result<(), String> {
        let namesake = topology.member_named(&joiner.name);
        if applicant == Applicant::FormerMember && namesake.is_none() {
            return Err(
                "its data is that of a former member, and no member has its name; give it its former \
                --node-name, or an empty data directory"
                    .into(),
            );
        }
        let is_too_soon = namesake.is_some_and(|member| {
            let wait = if member.address == joiner.address { LEASE } else { REPLACE_FROM_ELSEWHERE_AFTER };
            self.grants.absence(member.id, now) < wait
        });
        if is_too_soon || now < self.next_admission {
            return Ok(());
        }
        let Identity { name, address, start, .. } = joiner.clone();
        let admission =
            MemberChange::Admit { name, address, start, replaces: namesake.map(|member| member.id) };
        topology
            .preview(vec![Change::Members(admission.clone())])
            .map_err(|it| it.error.detail.to_string())?;
        self.next_admission = now + ADMIT_AGAIN_AFTER;
        propose(admission, group);
        Ok(())
    }

    pub fn tick(&mut self, group: &mut Group, topology: &Topology, now: Time) {
        if now < self.next_sweep {
            return;
        }
        self.next_sweep = now + Duration::from_secs(1);
        for member in topology.members() {
            if self.grants.absence(member.id, now) >= ABSENT_AFTER
                && topology.queues_on(member.id).any(|queue| !queue.durable)
            {
                tracing::warn!(node = &*member.name, "deleting the transient queues of an absent node");
                propose(MemberChange::Leave { node: member.id, start: member.start }, group);
            }
        }
    }

    pub fn turn(&mut self, group: &mut Group, mesh: &mut Mesh, topology: &Topology, now: Time) {
        if topology.member(group.id()).is_none() {
            group.hand_over(topology.members().map(|member| member.id).filter(|&id| mesh.reaches(id)));
        } else if let Some(change) = next_role_change(group, topology) {
            group.propose_role(change);
        } else if topology.is_draining() {
            let others = topology.members().filter(|member| !member.is_draining).map(|member| member.id);
            let ready: Vec<_> = others.filter(|&id| mesh.reaches(id) && group.has_caught_up(id)).collect();
            group.hand_over(ready.into_iter());
        }
        if let Some(read) = self.grants.poll_read() {
            group.read(read);
        }
        let version = topology.version();
        while let Some((node, renewal)) = self.grants.poll_confirmed(group.applied().index) {
            // The queues of a node's last run must be gone before a new connection can be taken for their owner.
            let has_started = topology.member(node).is_some_and(|member| member.start == renewal.start);
            if has_started && group.applied().awaited_voters == 0 && !awaits_vote(node, group) {
                self.grants.grant(node, version, now);
                mesh.send(node, Message::Lease { renewal, version });
                mesh.send(node, Message::AppliedEverywhere(self.grants.announced()));
            }
        }
        if let Some(everywhere) = self.grants.advance(group.nodes(), version, now) {
            for node in group.nodes() {
                mesh.send(node, Message::AppliedEverywhere(everywhere));
            }
        }
    }
}

fn propose(change: MemberChange, group: &mut Group) {
    group.propose(<Command>::Members(change).encode());
}

/// A node that is to vote serves only once it does, so that whoever waits for it to be ready may then stop another.
fn awaits_vote(node: NodeId, group: &Group) -> bool {
    !group.is_voter(node) && group.applied().voters.len() < MAX_VOTERS
}

/// One step from the group's roles towards those that the members call for.
fn next_role_change(group: &Group, topology: &Topology) -> Option<RoleChange> {
    let members = || topology.members().map(|member| member.id);
    let former = group.nodes().find(|&node| topology.member(node).is_none());
    let new = || members().find(|&member| group.nodes().all(|node| node != member));
    let ready = || members().find(|&member| awaits_vote(member, group) && group.has_caught_up(member));
    (former.map(RoleChange::Remove))
        .or_else(|| new().map(RoleChange::AddLearner))
        .or_else(|| ready().map(RoleChange::Promote))
}
