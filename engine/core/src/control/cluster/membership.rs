//! How a node comes by its id, and how it finds out that it can no longer use it.

use std::time::Duration;

use super::entry::last_proposal;
use super::forming::Applicant;
use super::message::{Announcement, Message};
use super::progress::{OwnProgress, ProgressReport};
use super::replica::Replica;
use super::{Exit, Node, Stage};
use crate::cluster::consensus::Group;
use crate::cluster::peer::{Identity, LinkId};
use crate::control::sequencer::Sequencer;
use crate::control::{Notice, give_up_id};
use crate::topology::{RejoinStep, ReplicaRecord, Topology};
use crate::types::{ClusterId, NodeId};

const REMOVED: &str =
    "this node has been removed from its cluster. To have it join again, give it an empty data directory";
/// How long the progress of other nodes may be in memory alone. Each save costs a sync.
const SAVE_PEER_PROGRESS_WITHIN: Duration = Duration::from_secs(2);

/// Joining.
impl Node {
    pub(super) fn answer_applicant(
        &mut self,
        joiner: &Identity,
        applicant: Applicant,
        topology: &Topology,
    ) -> Option<Message> {
        let Stage::Member(replica) = &mut self.stage else { return None };
        self.mesh.identity().cluster?;
        let namesake = topology.member_named(&joiner.name);
        if let Some(member) =
            namesake.filter(|member| member.start == joiner.start && member.address == joiner.address)
        {
            return Some(Message::Admitted { cluster: replica.cluster, node: member.id });
        }
        let is_running =
            |id| self.mesh.link_to(id).is_some_and(|link| !self.mesh.peers.is_suspect(link, self.now.time));
        let admitted = if applicant == Applicant::HoldsData {
            Err("it holds data of its own, which joining would discard; give it an empty data directory"
                .into())
        } else if let Some(member) = namesake.filter(|member| is_running(member.id)) {
            // This may be a late request from an earlier run of the member. One that is wiped will ask again.
            if member.address == joiner.address {
                return None;
            }
            Err(format!(
                "the member at {} has the same name; give each node its own --node-name",
                member.address
            ))
        } else if let Some(leader) = &mut self.leader {
            leader.admit(joiner, applicant, &mut replica.group, topology, self.now.time)
        } else {
            let leader = topology.member(replica.group.leader()?)?;
            return Some(Message::AskLeader { address: leader.address.clone() });
        };
        let reason = admitted.err()?;
        tracing::warn!(target: crate::log::PEERS, node = &*joiner.name, address = &*joiner.address, reason, "refusing to admit a node");
        Some(Message::Excluded(format!("this node cannot join the cluster: {reason}")))
    }

    pub(super) fn handle_admitted(&mut self, cluster: ClusterId, node: NodeId) {
        self.become_member(Replica::new(cluster, Group::restore(node, Vec::new()), 0));
    }

    /// Takes on a new id. Whatever was stored under an earlier one goes in the same commit.
    pub(super) fn become_member(&mut self, mut replica: Replica) {
        let Stage::Forming(forming) = &mut self.stage else { unreachable!("a member has an id") };
        forming.take_former_records().into_iter().for_each(|record| replica.remove(record));
        let start = self.mesh.identity().start;
        replica.begin_run(start);
        if self.is_rejoining {
            replica.put(ReplicaRecord::Rejoin(RejoinStep::Admitted));
        }
        self.progress = OwnProgress::of_new_id(start, self.progress.batches_at_start());
        self.stage = Stage::Member(Box::new(replica));
    }

    /// Called when a commit first makes [`OwnProgress::takes_part`] true.
    pub(super) fn begin_to_take_part(&mut self, cluster: ClusterId, node: NodeId, sequencer: &mut Sequencer) {
        let identity = Identity { cluster: Some(cluster), node: Some(node), ..self.mesh.identity().clone() };
        self.mesh.peers.set_identity(identity.clone());
        sequencer.broadcast(&Notice::Identity(identity));
    }
}

/// Being vouched for, and vouching.
impl Node {
    /// Tells each member this node's progress, if it has not heard it.
    pub(super) fn report_progress(&mut self, topology: &Topology) {
        let Stage::Member(replica) = &mut self.stage else { return };
        if self.progress.poll_vouched(topology, replica.group.applied().voters.len(), self.now.time) {
            replica.save_at_once();
        }
        if self.mesh.identity().node.is_some() {
            self.mesh.announce(Announcement { report: self.progress.report(), log_end: replica.log_end() });
        }
    }

    pub(super) fn handle_progress(
        &mut self,
        link: LinkId,
        (node, start): (NodeId, u64),
        report: ProgressReport,
        topology: &Topology,
    ) {
        let Stage::Member(replica) = &mut self.stage else { return };
        if topology.is_former_member(node) {
            return;
        }
        if !self.peer_progress.check(node, start, report, topology) {
            let name = topology.member(node).map(|member| &*member.name);
            tracing::warn!(target: crate::log::PEERS, node = name, "a node has come back with old data, and must rejoin");
            self.mesh.send_on(link, &Message::Outdated);
        } else if report.current.is_none() {
            self.mesh.send_on(link, &Message::Vouch { voters: replica.group.applied().voters.len() });
        }
        // On a full disk this commit would hold up all others, and with them the lease.
        if self.peer_progress.is_unsaved() && self.has_disk_room {
            replica.save_by(self.now.time + SAVE_PEER_PROGRESS_WITHIN);
        }
    }
}

/// Losing the id.
impl Node {
    /// The node falls silent, saves that it must rejoin, and restarts.
    pub fn note_lost_data(&mut self, sequencer: &mut Sequencer) {
        if let Some(cluster) = self.replica().map(|replica| replica.cluster).filter(|_| self.exit.is_none()) {
            tracing::error!(
                "this node's data is older than what it has told its cluster, as after a restore from a backup, so it will \
                 rejoin under a new id"
            );
            self.rejoin(cluster, sequencer);
        }
    }

    fn rejoin(&mut self, cluster: ClusterId, sequencer: &mut Sequencer) {
        let Stage::Member(replica) = &mut self.stage else { return };
        replica.write(give_up_id(cluster));
        replica.save_at_once();
        self.exit = Some(Exit::Restart);
        self.release_lease(sequencer);
    }

    pub(super) fn check_membership(&mut self, sequencer: &mut Sequencer) {
        let (Stage::Member(replica), topology) = (&self.stage, sequencer.newest()) else { return };
        // A node that has been removed or replaced may not have heard, since the leader no longer sends it the log.
        let is_out = |id| topology.is_former_member(id) && replica.group.nodes().all(|node| node != id);
        let is_replaced = |node: &Identity| topology.member_named(&node.name).is_some();
        let former = self.mesh.links().filter(|(_, peer)| peer.node.is_some_and(is_out));
        for (link, is_replaced) in former.map(|(link, peer)| (link, is_replaced(peer))).collect::<Vec<_>>() {
            self.mesh.send_on(
                link,
                &if is_replaced { Message::Outdated } else { Message::Excluded(REMOVED.into()) },
            );
            self.mesh.peers.close(link);
        }
        let (own, id) = (self.mesh.identity(), replica.id());
        let has_announced =
            last_proposal(replica.group.applied(), id).is_some_and(|last| last.start == own.start);
        if is_out(id) && is_replaced(own) {
            self.note_lost_data(sequencer);
        } else if is_out(id) {
            self.fail(REMOVED.into());
        } else if has_announced && topology.member(id).is_some_and(|member| member.start != own.start) {
            self.fail(format!(
                "another member is named {}; start this node with its own --node-name",
                own.name
            ));
        } else if self.is_rejoining && topology.member(id).is_some() {
            tracing::info!(id = id.0, "this node has rejoined its cluster under a new id");
            self.exit = Some(Exit::Restart);
            self.replica_mut().into_iter().for_each(Replica::save_at_once);
        } else if let Some(cluster) = self.mesh.peers.take_rival_cluster() {
            self.handle_rival_cluster(cluster, sequencer);
        }
    }

    /// Another cluster has a member at this node's address. If this node came up empty and has had no company, then it
    /// is that member: it was wiped, and founded a cluster before the others reached it.
    fn handle_rival_cluster(&mut self, cluster: ClusterId, sequencer: &mut Sequencer) {
        let topology = sequencer.newest();
        if !(self.has_founded_alone && topology.has_had_one_member()) {
            return;
        }
        if topology.queues().any(|queue| queue.durable) {
            tracing::error!(
                target: crate::log::PEERS,
                "this node is a cluster of its own, but another cluster counts it as a member. It will rejoin that one \
                 once its durable queues have been emptied and deleted"
            );
        } else {
            tracing::warn!(
                "another cluster counts this node as a member, so it gives up its own and rejoins that one"
            );
            self.rejoin(cluster, sequencer);
        }
    }
}
