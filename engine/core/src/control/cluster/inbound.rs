//! What a node does with each message.

use super::entry::Command;
use super::message::{Announcement, Message};
use super::{Node, Stage, Stop};
use crate::cluster::consensus::StepError;
use crate::cluster::peer::{Identity, LinkId};
use crate::control::sequencer::Sequencer;
use crate::topology::are_in_range;
use crate::types::NodeId;

impl Node {
    pub(super) fn handle_message(
        &mut self,
        link: Option<LinkId>,
        from: &Identity,
        message: Message,
        sequencer: &mut Sequencer,
    ) {
        match (&mut self.stage, message, link, from.node) {
            (_, Message::Excluded(reason), _, Some(_)) => self.fail(reason),
            (Stage::Forming(forming), Message::Join(applicant), Some(link), _) => {
                forming.note_answer(link, applicant)
            }
            (Stage::Forming(forming), Message::AskLeader { address }, ..) => forming.note_leader(address),
            (Stage::Forming(_), Message::Admitted { cluster, node }, ..)
                if from.cluster == Some(cluster) && node > NodeId::FIRST =>
            {
                self.handle_admitted(cluster, node);
            }
            (Stage::Member(_), Message::Join(applicant), Some(link), None) => {
                if let Some(answer) = self.answer_applicant(from, applicant, sequencer.newest()) {
                    self.mesh.send_on(link, &answer);
                }
            }
            (Stage::Member(replica), message, _, Some(node)) if from.cluster == Some(replica.cluster) => {
                let is_valid = self.handle_from_member(link, (node, from.start), message, sequencer);
                link.filter(|_| !is_valid).into_iter().for_each(|link| self.mesh.refuse_as_malformed(link));
            }
            // Either end has become a member since this was sent.
            _ => {}
        }
    }

    /// Returns false if no sound node would have sent it.
    fn handle_from_member(
        &mut self,
        link: Option<LinkId>,
        (from, start): (NodeId, u64),
        message: Message,
        sequencer: &mut Sequencer,
    ) -> bool {
        let Stage::Member(replica) = &mut self.stage else { return true };
        let grants = self.leader.as_mut().map(|leader| &mut leader.grants);
        match (message, grants, link) {
            (Message::Progress(Announcement { report, log_end }), _, Some(link)) => {
                self.log_ends.insert(from, log_end);
                self.handle_progress(link, (from, start), report, sequencer.newest());
            }
            (Message::Vouch { voters }, ..) => self.progress.note_voucher(from, voters),
            (Message::Outdated, ..) => self.note_lost_data(sequencer),
            (Message::Raft { era, message }, ..) if !are_in_range([era]) || !message.is_well_formed() => {
                return false;
            }
            (Message::Raft { era, message }, ..) if self.progress.takes_part() && era >= replica.era() => {
                if era > replica.era() {
                    tracing::warn!(
                        "another node has been forced to go on without a majority, and this one follows it"
                    );
                    replica.follow_era(era);
                    (self.leader, self.reported) = (None, None);
                }
                match replica.group.step(from, message) {
                    Ok(()) => self.follow_leadership(),
                    Err(StepError::LostEntries) => self.note_lost_data(sequencer),
                    Err(StepError::Malformed) => return false,
                }
            }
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
            // It was meant for a leader, an earlier era or an earlier run of this node.
            _ => {}
        }
        true
    }
}
