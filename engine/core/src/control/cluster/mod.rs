//! Control's part in a cluster. The topology is one Raft group's state, and every node applies the same changes to it.
//!
//! A channel on node 2 binds a queue, while node 1 leads:
//!
//! 1. Node 2 sends the change to the leader, in a [proposal](proposals).
//! 2. Once a majority has saved it, every node [applies](entry) it, as version 8, and gives that to its shards.
//! 3. Each node tells the leader when its shards have version 8. The leader announces when all have, or have
//!    [lost their leases](grants).
//! 4. Node 2 then answers the channel. A publish that follows uses the binding, on whichever node.

mod admissions;
mod entry;
mod forming;
mod grants;
#[cfg(test)]
mod harness;
mod inbound;
mod leader;
mod lease;
mod mesh;
mod message;
mod proposals;
mod replica;
mod status;
#[cfg(test)]
mod tests;

use std::time::Duration;

use self::admissions::Admissions;
use self::entry::{Request, last_proposal};
use self::forming::Forming;
use self::leader::{Leader, MAX_VOTERS};
use self::lease::Lease;
use self::mesh::{Mesh, MeshEvent};
use self::message::Message;
use self::proposals::{Proposals, Route};
use self::replica::Replica;
pub use self::status::{ClusterStatus, MemberStatus};
use super::counts::{ConnectionCounts, Opening};
use super::sequencer::{Requester, Sequencer};
use super::{LeaseState, Notice, no_majority};
use crate::cluster::consensus::Group;
use crate::cluster::peer::{Identity, Peers};
use crate::topology::{Change, Member, MemberChange, Name, RecordWrite, Rejection, ReplicaRecord, Topology};
use crate::types::{ClusterId, ConnectionId, NodeId, Now, QueueId, Random, Time};

const TICK: Duration = Duration::from_millis(100);

#[derive(Clone, Debug)]
pub struct ClusterSettings {
    pub name: Name,
    /// Where the other nodes reach this one.
    pub address: Name,
    /// The addresses of the founders, or of any members.
    pub peers: Vec<Name>,
    /// Whether the data directory has been used by a broker that was alone. Such a node may found a cluster, but not
    /// join one.
    pub holds_data: bool,
    /// Keys election timeouts and a new cluster's id.
    pub seed: [u8; 32],
}

enum Stage {
    Forming(Forming),
    Member(Box<Replica>),
}

/// The steps of a clean stop, in order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Stop {
    NotBegun,
    /// Its last proposals are under way, or it is passing on the lead.
    Leaving,
    Releasing,
    Done,
}

pub(super) struct Node {
    now: Now,
    next_tick: Time,
    random: Random,
    peers: Vec<Name>,
    mesh: Mesh,
    stage: Stage,
    /// Whether this run's first commit, which holds its ids and its start number, is done.
    has_saved_identity: bool,
    leader: Option<Leader>,
    /// The way to the leader, and the version that was last reported along it.
    reported: Option<(Route, u64)>,
    proposals: Proposals,
    admissions: Admissions,
    lease: Lease,
    /// The shards started with this version, and assume that every node has it.
    first_version: u64,
    stop: Stop,
    failure: Option<String>,
}

impl Node {
    pub fn new(
        settings: ClusterSettings,
        records: Vec<ReplicaRecord>,
        sequencer: &mut Sequencer,
        now: Now,
    ) -> Self {
        let ClusterSettings { name, address, peers, holds_data, seed } = settings;
        let topology = sequencer.newest();
        let after_last = records.iter().find_map(|record| match record {
            ReplicaRecord::Start(start) => Some(start + 1),
            _ => None,
        });
        let start = after_last.unwrap_or(0).max(now.wall.0 / 1000);
        let (cluster, node) = topology.cluster_id().map(|cluster| (cluster, topology.local_node())).unzip();
        let stage = match cluster.zip(node) {
            Some((cluster, node)) => {
                Stage::Member(Box::new(Replica::new(cluster, Group::restore(node, records), start)))
            }
            None => Stage::Forming(Forming::new(holds_data, now.time)),
        };
        let mut proposals = Proposals::default();
        if let Some(id) = node {
            let member =
                Member { id, name: name.clone(), address: address.clone(), start, is_draining: false };
            proposals.push_owed(&Request::unlimited(Change::Members(MemberChange::Start(member))), None);
        }
        let first_version = topology.version();
        sequencer.broadcast(&Notice::Lease(now.wall));
        Self {
            now,
            next_tick: now.time,
            random: Random::new(seed),
            peers,
            mesh: Mesh::new(Identity { cluster, node, name, address, start }),
            stage,
            has_saved_identity: false,
            leader: None,
            reported: None,
            proposals,
            admissions: Admissions::default(),
            lease: Lease::lapsed_at(now.wall),
            first_version,
            stop: Stop::NotBegun,
            failure: None,
        }
    }

    pub fn peers(&mut self) -> &mut Peers {
        &mut self.mesh.peers
    }

    pub fn is_serving(&self) -> bool {
        self.lease.state() == LeaseState::Held
    }

    pub fn failure(&self) -> Option<&str> {
        self.failure.as_deref()
    }

    pub fn next_deadline(&self) -> Time {
        self.mesh.peers.next_deadline().map_or(self.next_tick, |deadline| deadline.min(self.next_tick))
    }

    pub fn change(
        &mut self,
        mut changes: Vec<Change>,
        max_footprint: u64,
        requester: Option<Requester>,
        topology: &Topology,
    ) -> Result<(), Rejection> {
        topology.choose_homes(&mut changes, |node| self.mesh.reaches(node));
        let absent = topology.members().map(|it| it.id).filter(|&id| !self.mesh.reaches(id)).collect();
        Ok(self.proposals.push(&Request::Changes { changes, max_footprint, absent }, requester)?)
    }

    /// The queue takes no requests until it has gone, so this is never given up.
    pub fn delete_queue(&mut self, id: QueueId, requester: Option<Requester>) {
        self.proposals.push_owed(&Request::unlimited(Change::DeleteQueue(id)), requester);
    }

    pub fn seek_admission(&mut self, opening: Opening, requester: Requester) {
        self.admissions.push(opening, requester);
    }

    /// Only a connection that has declared exclusive queues waits for an answer, so no other needs the log.
    pub fn close_connection(
        &mut self,
        connection: ConnectionId,
        requester: Option<Requester>,
        sequencer: &mut Sequencer,
    ) {
        for opener in self.admissions.withdraw_connection(connection) {
            sequencer.answer_at_once(opener, Ok(()));
        }
        if requester.is_some() {
            self.proposals.push_owed(&Request::CloseConnection(connection), requester);
        }
    }

    pub fn begin_stop(&mut self) {
        let Identity { node, start, .. } = *self.mesh.identity();
        self.stop = Stop::Done;
        if let Some(node) = node.filter(|_| self.is_serving()) {
            self.proposals
                .push_owed(&Request::unlimited(Change::Members(MemberChange::Leave { node, start })), None);
            self.stop = Stop::Leaving;
        }
    }

    pub fn has_stopped(&self) -> bool {
        self.stop == Stop::Done
    }

    pub fn take_writes(&mut self, sequencer: &mut Sequencer) -> Vec<RecordWrite> {
        match &mut self.stage {
            Stage::Member(replica) if self.failure.is_none() => replica.take_writes(sequencer),
            _ => Vec::new(),
        }
    }

    pub fn saved(&mut self, sequencer: &mut Sequencer) {
        let Stage::Member(replica) = &mut self.stage else { unreachable!("only a member saves") };
        replica.saved();
        if !std::mem::replace(&mut self.has_saved_identity, true) {
            let (cluster, node) = (Some(replica.cluster), Some(replica.id()));
            self.mesh.peers.set_identity(Identity { cluster, node, ..self.mesh.identity().clone() });
            sequencer.broadcast(&Notice::Identity(self.mesh.identity().clone()));
        }
    }

    pub fn turn(&mut self, now: Now, sequencer: &mut Sequencer, counts: &mut ConnectionCounts) {
        self.now = now;
        self.mesh.peers.handle_timeout(now.time);
        // Before anything is sent, so that what is refused here has no effect.
        self.keep_lease(sequencer);
        self.read_links(sequencer);
        if now.time >= self.next_tick {
            self.next_tick = now.time + TICK;
            self.tick(sequencer);
        }
        while self.failure.is_none() {
            self.read_links(sequencer);
            self.talk_to_leader(sequencer);
            if !self.advance_group(sequencer) && !self.mesh.has_events() {
                break;
            }
        }
        self.keep_lease(sequencer);
        self.admissions.turn(self.is_serving(), &mut self.mesh, counts, sequencer, now.time);
    }

    fn replica(&self) -> Option<&Replica> {
        match &self.stage {
            Stage::Member(replica) => Some(replica),
            Stage::Forming(_) => None,
        }
    }

    fn fail(&mut self, reason: String) {
        self.failure.get_or_insert(reason);
    }

    fn read_links(&mut self, sequencer: &mut Sequencer) {
        while self.failure.is_none()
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
        others.map(|member| &member.address).chain(peers).for_each(|it| self.mesh.keep_linked(it, now.time));
        match &mut self.stage {
            Stage::Forming(forming) => {
                let Some(founders) = forming.tick(&self.peers, &mut self.mesh, now.time) else { return };
                tracing::info!(nodes = founders, "founding a cluster");
                let cluster = ClusterId(u128::from_le_bytes(self.random.secret()));
                let founder = Member {
                    id: NodeId::FIRST,
                    name: own.name,
                    address: own.address,
                    start: own.start,
                    is_draining: false,
                };
                let replica = Replica::found(cluster, founder, founders.min(MAX_VOTERS), sequencer);
                self.stage = Stage::Member(Box::new(replica));
            }
            // Its ids are still being saved.
            Stage::Member(_) if !self.has_saved_identity => {}
            Stage::Member(replica) => {
                replica.group.tick(&mut self.random);
                self.leader
                    .iter_mut()
                    .for_each(|leader| leader.tick(&mut replica.group, sequencer.newest(), now.time));
                self.follow_leadership();
                self.check_membership(sequencer.newest());
                self.renew();
            }
        }
    }

    /// Begins or ends this node's work as the leader, after anything that may have changed its role.
    fn follow_leadership(&mut self) {
        let Stage::Member(replica) = &self.stage else { return };
        let led = replica.group.is_leader().then(|| replica.group.term());
        if led != self.leader.as_ref().map(|leader| leader.term) {
            self.leader = led.map(|term| Leader::new(term, self.now.time));
        }
    }

    /// A node that has been removed may not have heard, since the leader no longer sends it the log.
    fn check_membership(&mut self, topology: &Topology) {
        const REMOVED: &str = "this node has been removed from its cluster, or replaced by an empty node of its name. \
            To have it join again, give it an empty data directory";
        let Stage::Member(replica) = &self.stage else { return };
        let is_out = |id| topology.is_former_member(id) && replica.group.nodes().all(|node| node != id);
        let former: Vec<_> =
            self.mesh.links().filter(|(_, peer)| peer.node.is_some_and(is_out)).map(|it| it.0).collect();
        for link in former {
            self.mesh.send_on(link, &Message::Excluded(REMOVED.into()));
            self.mesh.peers.close(link);
        }
        let own = self.mesh.identity();
        let has_announced =
            last_proposal(replica.group.applied(), replica.id()).is_some_and(|last| last.start == own.start);
        if is_out(replica.id()) {
            self.fail(REMOVED.into());
        } else if has_announced
            && topology.member(replica.id()).is_some_and(|member| member.start != own.start)
        {
            self.fail(format!(
                "another member is named {}; start this node with its own --node-name",
                own.name
            ));
        }
    }

    /// `None` while no leader is known or within reach.
    fn route(&self) -> Option<Route> {
        let group = &self.replica()?.group;
        let leader = group.leader().filter(|&leader| self.mesh.reaches(leader))?;
        Some(Route { term: group.term(), leader, link: self.mesh.link_to(leader) })
    }

    /// Asks the leader to renew the lease, or in a stop to take it back.
    fn renew(&mut self) {
        let Some(Route { leader, .. }) = self.route() else { return };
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
                self.lease.release(self.now.wall);
                sequencer.broadcast(&Notice::Lease(self.lease.until()));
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
        replica
            .group
            .send_messages(sequencer.newest(), |node, message| self.mesh.send(node, Message::Raft(message)));
        if let Some(leader) = &mut self.leader {
            reads.iter().flatten().for_each(|&(read, index)| leader.grants.confirm(read, index));
        }
        reads.is_some()
    }

    fn keep_lease(&mut self, sequencer: &mut Sequencer) {
        if sequencer.applied_elsewhere() >= self.first_version && self.lease.extend(sequencer.applied_here())
        {
            sequencer.broadcast(&Notice::Lease(self.lease.until()));
        }
        match (self.lease.observe(self.now.wall), self.lease.state()) {
            _ if self.stop != Stop::NotBegun => {}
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
