//! What a node does with each message.

use super::entry::Command;
use super::message::Message;
use super::replica::Replica;
use super::{Node, Stage, Stop};
use crate::cluster::consensus::{Group, StepError};
use crate::cluster::peer::{Identity, LinkId};
use crate::control::sequencer::Sequencer;
use crate::topology::Topology;
use crate::types::NodeId;

const LOST_DATA: &str = "this node's data directory is older than what it has told its cluster, as after a restore from a \
    backup, so its votes would be unsafe. Empty the directory and start the node again to have it join as a new member";

impl Node {
    pub fn note_lost_data(&mut self) {
        self.fail(LOST_DATA.into());
    }

    pub(super) fn handle_message(
        &mut self,
        link: Option<LinkId>,
        from: &Identity,
        message: Message,
        sequencer: &mut Sequencer,
    ) {
        match (&mut self.stage, message, link, from.node) {
            (_, Message::Excluded(reason), _, Some(_)) => self.fail(reason),
            (Stage::Forming(forming), Message::Join { holds_data }, Some(link), _) => {
                forming.note_answer(link, holds_data)
            }
            (Stage::Forming(forming), Message::AskLeader { address }, ..) => forming.note_leader(address),
            (Stage::Forming(_), Message::Admitted { cluster, node }, ..)
                if from.cluster == Some(cluster) && node > NodeId::FIRST =>
            {
                let replica =
                    Replica::new(cluster, Group::restore(node, Vec::new()), self.mesh.identity().start);
                self.stage = Stage::Member(Box::new(replica));
            }
            (Stage::Member(_), Message::Join { holds_data }, Some(link), None) => {
                if let Some(answer) = self.answer_joiner(from, holds_data, sequencer.newest()) {
                    self.mesh.send_on(link, &answer);
                }
            }
            (Stage::Member(replica), message, _, Some(node)) if from.cluster == Some(replica.cluster) => {
                let is_valid = self.handle_from_member(link, node, message, sequencer);
                link.filter(|_| !is_valid).into_iter().for_each(|link| self.mesh.refuse_as_malformed(link));
            }
            // Either end has become a member since this was sent.
            _ => {}
        }
    }

    fn answer_joiner(&mut self, joiner: &Identity, holds_data: bool, topology: &Topology) -> Option<Message> {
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
        let admitted = if holds_data {
            Err("it holds data of its own, which joining would discard; give it an empty data directory"
                .into())
        } else if let Some(member) =
            namesake.filter(|member| member.address != joiner.address && is_running(member.id))
        {
            Err(format!(
                "the member at {} has the same name; give each node its own --node-name",
                member.address
            ))
        } else if let Some(leader) = &mut self.leader {
            leader.admit(joiner, &mut replica.group, topology, self.now.time)
        } else {
            let leader = topology.member(replica.group.leader()?)?;
            return Some(Message::AskLeader { address: leader.address.clone() });
        };
        let reason = admitted.err()?;
        tracing::warn!(target: crate::log::PEERS, node = &*joiner.name, address = &*joiner.address, reason, "refusing to admit a node");
        Some(Message::Excluded(format!("this node cannot join the cluster: {reason}")))
    }

    /// Returns false if no sound node would have sent it.
    fn handle_from_member(
        &mut self,
        link: Option<LinkId>,
        from: NodeId,
        message: Message,
        sequencer: &mut Sequencer,
    ) -> bool {
        let Stage::Member(replica) = &mut self.stage else { return true };
        let grants = self.leader.as_mut().map(|leader| &mut leader.grants);
        match (message, grants, link) {
            (Message::Raft(message), ..) => match replica.group.step(from, message) {
                Ok(()) => self.follow_leadership(),
                Err(StepError::LostEntries) => self.note_lost_data(),
                Err(StepError::Malformed) => return false,
            },
            (Message::Propose(data), ..) => match Command::decode(&data) {
                Ok(Command::Proposal { id, .. }) if id.node == from => replica.group.propose(data),
                _ => return false,
            },
            (Message::Renew(renewal), Some(grants), _) => grants.ask(from, renewal, self.now.time),
            (Message::Applied(version), Some(grants), _) => grants.note_applied(from, version),
            (Message::Release, Some(grants), _) => {
                grants.release(from);
                self.mesh.send(from, Message::Released);
            }
            (Message::Lease { renewal, version }, ..)
                if renewal.start == self.mesh.identity().start && self.stop < Stop::Releasing =>
            {
                self.lease.note_granted(renewal, version, self.now.wall);
            }
            (Message::AppliedEverywhere(version), ..) => sequencer.note_applied_elsewhere(version),
            (Message::Released, ..) if self.stop == Stop::Releasing => self.stop = Stop::Done,
            (Message::Count { stamp, names }, _, Some(link)) => {
                self.admissions.note_question(link, from, stamp, names)
            }
            (Message::Counted { stamp, usage }, _, Some(link)) => {
                self.admissions.note_answer(link, stamp, usage)
            }
            // It was meant for a leader, or for an earlier run of this node.
            _ => {}
        }
        true
    }
}
