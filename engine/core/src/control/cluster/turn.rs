//! One turn of a node: it reads its links, ticks, talks to the leader, advances the Raft group and keeps its lease.

use std::time::Duration;

use super::forming::Applicant;
use super::leader::{Leader, MAX_VOTERS};
use super::mesh::MeshEvent;
use super::message::Message;
use super::proposals::Route;
use super::replica::Replica;
use super::{Node, Stage, Stop};
use crate::control::counts::ConnectionCounts;
use crate::control::sequencer::Sequencer;
use crate::control::{LeaseState, Notice, no_majority};
use crate::topology::{Member, Rejection};
use crate::types::{ClusterId, NodeId, Now};

const TICK: Duration = Duration::from_millis(100);

impl Node {
    pub fn turn(&mut self, now: Now, sequencer: &mut Sequencer, counts: &mut ConnectionCounts) {
        self.now = now;
        self.mesh.peers.handle_timeout(now.time);
        // Before anything is sent, so that what is refused here has no effect.
        self.keep_lease(sequencer);
        self.read_links(sequencer);
        let is_tick_due = now.time >= self.next_tick;
        if is_tick_due {
            self.next_tick = now.time + TICK;
        }
        if self.exit.is_some() {
            return;
        }
        if std::mem::take(&mut self.has_news) || is_tick_due {
            self.report_progress(sequencer.newest());
        }
        if is_tick_due {
            self.tick(sequencer);
        }
        while self.exit.is_none() {
            self.read_links(sequencer);
            self.talk_to_leader(sequencer);
            if !self.advance_group(sequencer) && !self.mesh.has_events() {
                break;
            }
        }
        self.keep_lease(sequencer);
        self.admissions.turn(self.is_serving(), &mut self.mesh, counts, sequencer, now.time);
    }

    fn read_links(&mut self, sequencer: &mut Sequencer) {
        while self.exit.is_none()
            && let Some(event) = self.mesh.poll_event()
        {
            match event {
                MeshEvent::Message { link, from, message } => {
                    self.handle_message(link, &from, message, sequencer)
                }
                MeshEvent::Down { link, node } => {
                    self.admissions.note_down(link);
                    let is_cut_off = node.is_some_and(|node| !self.mesh.reaches(node));
                    match &mut self.stage {
                        Stage::Forming(forming) => forming.forget(link),
                        Stage::Member(replica) if is_cut_off && replica.group.leader() == node => {
                            replica.group.suspect_leader();
                        }
                        Stage::Member(_) => {}
                    }
                }
            }
        }
    }

    fn tick(&mut self, sequencer: &mut Sequencer) {
        let (now, own) = (self.now, self.mesh.identity().clone());
        let others = sequencer.newest().members().filter(|member| Some(member.id) != own.node);
        // The members may all have new addresses, which a node learns only once it is back in touch.
        let peers = self.peers.iter().filter(|_| self.lease.state() != LeaseState::Held);
        others.for_each(|member| self.mesh.keep_linked(&member.address, Some(member.id), now.time));
        peers.for_each(|address| self.mesh.keep_linked(address, None, now.time));
        match &mut self.stage {
            Stage::Forming(forming) => {
                let Some(founders) = forming.tick(&self.peers, &mut self.mesh, now.time) else { return };
                self.has_founded_alone = founders == 1 && forming.applicant() == Applicant::Empty;
                tracing::info!(nodes = founders, "founding a cluster");
                let cluster = ClusterId(u128::from_le_bytes(self.random.secret()));
                let founder = Member::new(NodeId::FIRST, own.name, own.address, own.start);
                let replica = Replica::found(cluster, founder, founders.min(MAX_VOTERS), sequencer);
                self.become_member(replica);
            }
            Stage::Member(_) if !self.progress.takes_part() => {}
            Stage::Member(replica) => {
                replica.group.tick(&mut self.random);
                self.leader
                    .iter_mut()
                    .for_each(|leader| leader.tick(&mut replica.group, sequencer.newest(), now.time));
                self.follow_leadership();
                self.check_membership(sequencer);
                self.renew();
            }
        }
    }

    /// Begins or ends this node's work as the leader, after anything that may have changed its role.
    pub(super) fn follow_leadership(&mut self) {
        let Stage::Member(replica) = &self.stage else { return };
        let led = replica.group.is_leader().then(|| replica.group.term());
        if led != self.leader.as_ref().map(|leader| leader.term) {
            self.leader = led.map(|term| Leader::new(term, self.now.time));
        }
    }

    /// `None` while no leader is known or within reach.
    pub(super) fn route(&self) -> Option<Route> {
        let group = &self.replica()?.group;
        let leader = group.leader().filter(|&leader| self.mesh.reaches(leader))?;
        Some(Route { term: group.term(), leader, link: self.mesh.link_to(leader) })
    }

    /// Asks the leader to renew the lease, or in a stop to take it back.
    fn renew(&mut self) {
        let Some(Route { leader, .. }) = self.route().filter(|_| !self.is_rejoining) else { return };
        if self.stop == Stop::Releasing {
            self.mesh.send(leader, Message::Release);
        } else if self.stop < Stop::Releasing
            && let Some(renewal) = self.lease.poll_renewal(self.mesh.identity().start, self.now.wall)
        {
            self.mesh.send(leader, Message::Renew(renewal));
        }
    }

    fn talk_to_leader(&mut self, sequencer: &mut Sequencer) {
        let (Some(route), Stage::Member(replica)) = (self.route(), &mut self.stage) else { return };
        let applied = sequencer.applied_here();
        let before = self.reported.replace((route, applied));
        if before != self.reported {
            self.mesh.send(route.leader, Message::Applied(applied));
        }
        if before.is_none_or(|(before, _)| before.term != route.term) {
            let leader = sequencer.newest().member(route.leader).map(|member| &*member.name);
            tracing::info!(node = leader, term = route.term, "the cluster has a leader");
        }
        if replica.is_saving() {
            return;
        }
        if let Some(entry) =
            self.proposals.poll(replica.id(), self.mesh.identity().start, route, self.now.time)
        {
            self.mesh.send(route.leader, Message::Propose(entry));
        }
        if self.stop == Stop::Leaving && self.proposals.is_idle() {
            let running =
                sequencer.newest().members().map(|member| member.id).filter(|&id| self.mesh.reaches(id));
            if !replica.group.hand_over(running) {
                self.stop = Stop::Releasing;
                self.release_lease(sequencer);
                self.renew();
            }
        }
    }

    /// Returns whether the group had anything to do.
    fn advance_group(&mut self, sequencer: &mut Sequencer) -> bool {
        let Stage::Member(replica) = &mut self.stage else { return false };
        if let Some(leader) = self.leader.as_mut().filter(|_| !replica.is_saving()) {
            leader.turn(&mut replica.group, &mut self.mesh, sequencer.newest(), self.now.time);
        }
        let reads = match replica.advance(&mut self.proposals, sequencer, self.now.time) {
            Ok(reads) => reads,
            Err(reason) => {
                self.fail(reason);
                return false;
            }
        };
        let era = replica.era();
        replica.group.send_messages(sequencer.newest(), |node, message| {
            self.mesh.send(node, Message::Raft { era, message })
        });
        if let Some(leader) = &mut self.leader {
            reads.iter().flatten().for_each(|&(read, index)| leader.grants.confirm(read, index));
        }
        reads.is_some()
    }

    pub(super) fn release_lease(&mut self, sequencer: &mut Sequencer) {
        self.lease.release(self.now.wall);
        sequencer.broadcast(&Notice::Lease(self.lease.until()));
    }

    fn keep_lease(&mut self, sequencer: &mut Sequencer) {
        if sequencer.applied_elsewhere() >= self.first_version && self.lease.extend(sequencer.applied_here())
        {
            sequencer.broadcast(&Notice::Lease(self.lease.until()));
        }
        match (self.lease.observe(self.now.wall), self.lease.state()) {
            _ if self.stop != Stop::NotBegun || self.exit.is_some() => {}
            (Some(_), LeaseState::Held) => {
                tracing::info!("this node is in touch with a majority of its cluster")
            }
            (Some(LeaseState::Held), LeaseState::Lapsed) => {
                tracing::warn!(
                    "publishers are blocked, because this node cannot reach a majority of its cluster"
                );
            }
            (Some(_), LeaseState::Lost) if self.replica().is_some() => {
                tracing::warn!(
                    "clients are turned away, because this node cannot reach a majority of its cluster"
                );
            }
            _ => {}
        }
        if self.lease.state() == LeaseState::Lost {
            let rejection = Rejection::from(no_majority());
            sequencer.refuse_held(&rejection);
            for requester in self.proposals.give_up().into_iter().chain(self.admissions.give_up()) {
                sequencer.answer_at_once(requester, Err(rejection.clone()));
            }
        }
    }
}
