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
mod membership;
mod mesh;
mod message;
mod operations;
mod progress;
mod proposals;
mod replica;
mod status;
#[cfg(test)]
mod tests;
mod turn;

use std::collections::BTreeMap;

use self::admissions::Admissions;
use self::entry::Request;
use self::forming::{Applicant, Forming};
use self::leader::Leader;
use self::lease::Lease;
use self::mesh::Mesh;
pub use self::operations::Operation;
use self::progress::{OwnProgress, PeerProgress};
use self::proposals::{Proposals, Route};
use self::replica::{LogEnd, Replica};
pub use self::status::{ClusterStatus, MemberStatus};
use super::counts::Opening;
use super::sequencer::{Requester, Sequencer};
use super::{LeaseState, Notice};
use crate::cluster::consensus::Group;
use crate::cluster::peer::{Identity, Peers};
use crate::topology::{
    Change, Member, MemberChange, Name, RecordWrite, Rejection, RejoinStep, ReplicaRecord, Topology,
    TopologyRecord,
};
use crate::types::{ConnectionId, NodeId, Now, QueueId, Random, ShardId, Time};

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
    /// As [`open_store`](super::open_store) gave it, or 0 for a node that is rejoining.
    pub batches: u64,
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

enum Exit {
    /// Once what is unsaved has been saved.
    Restart,
    Failure(String),
}

pub(super) struct Node {
    now: Now,
    next_tick: Time,
    random: Random,
    peers: Vec<Name>,
    mesh: Mesh,
    stage: Stage,
    /// Whether this run has no shards, and serves only to get a new id and the topology.
    is_rejoining: bool,
    /// Whether this run began with no data and no peer, and founded a cluster.
    has_founded_alone: bool,
    progress: OwnProgress,
    /// Whether a shard has synced more, which the others should hear of without waiting for a tick.
    has_news: bool,
    peer_progress: PeerProgress,
    /// How much of the log each other node last said that it has.
    log_ends: BTreeMap<NodeId, LogEnd>,
    has_disk_room: bool,
    leader: Option<Leader>,
    /// The way to the leader, and the version that was last reported along it.
    reported: Option<(Route, u64)>,
    proposals: Proposals,
    admissions: Admissions,
    lease: Lease,
    /// The shards started with this version, and assume that every node has it.
    first_version: u64,
    stop: Stop,
    /// Once this is set, the node says nothing more.
    exit: Option<Exit>,
}

impl Node {
    pub fn new(
        settings: ClusterSettings,
        records: Vec<ReplicaRecord>,
        is_rejoining: bool,
        sequencer: &mut Sequencer,
        now: Now,
    ) -> Self {
        let ClusterSettings { name, address, peers, holds_data, batches, seed } = settings;
        let (topology, step) = (sequencer.newest(), ReplicaRecord::rejoin_step(&records));
        let start = ReplicaRecord::last_start(&records).map_or(0, |last| last + 1).max(now.wall.0 / 1000);
        let cluster =
            if let Some(RejoinStep::Due(cluster)) = step { Some(cluster) } else { topology.cluster_id() };
        let id = topology.local_node();
        // A node that was admitted again, and then stopped before the topology came, goes on with that id.
        let awaits_topology = step == Some(RejoinStep::Admitted) && topology.member(id).is_none();
        let node = cluster.and(Some(id)).filter(|_| !is_rejoining || awaits_topology);
        let progress = OwnProgress::restore(&records, start, batches);
        let peer_progress = node.map(|_| PeerProgress::restore(&records)).unwrap_or_default();
        let mut proposals = Proposals::default();
        let stage = match cluster.zip(node) {
            Some((cluster, id)) => {
                let era = ReplicaRecord::era(&records);
                let mut replica = Replica::new(cluster, Group::restore(id, records), era);
                replica.begin_run(start);
                if !is_rejoining {
                    step.into_iter().for_each(|step| replica.remove(ReplicaRecord::Rejoin(step)));
                    let started = MemberChange::Start(Member::new(id, name.clone(), address.clone(), start));
                    proposals.push_owed(&Request::unlimited(Change::Members(started)), None);
                }
                Stage::Member(Box::new(replica))
            }
            None if is_rejoining => Stage::Forming(Forming::new(Applicant::FormerMember, records, now.time)),
            None if holds_data => Stage::Forming(Forming::new(Applicant::HoldsData, records, now.time)),
            None => Stage::Forming(Forming::new(Applicant::Empty, records, now.time)),
        };
        let first_version = topology.version();
        sequencer.broadcast(&Notice::Lease(now.wall));
        Self {
            now,
            next_tick: now.time,
            random: Random::new(seed),
            peers,
            mesh: Mesh::new(Identity { cluster, node, name, address, start }),
            stage,
            is_rejoining,
            has_founded_alone: false,
            progress,
            has_news: false,
            peer_progress,
            log_ends: BTreeMap::new(),
            has_disk_room: true,
            leader: None,
            reported: None,
            proposals,
            admissions: Admissions::default(),
            lease: Lease::lapsed_at(now.wall),
            first_version,
            stop: Stop::NotBegun,
            exit: None,
        }
    }

    pub fn peers(&mut self) -> &mut Peers {
        &mut self.mesh.peers
    }

    pub fn is_serving(&self) -> bool {
        self.lease.state() == LeaseState::Held
    }

    pub fn failure(&self) -> Option<&str> {
        if let Some(Exit::Failure(reason)) = &self.exit { Some(reason) } else { None }
    }

    pub fn must_restart(&self) -> bool {
        matches!(self.exit, Some(Exit::Restart)) && !self.replica().is_some_and(Replica::is_saving)
    }

    pub fn set_disk_room(&mut self, has_room: bool) {
        self.has_disk_room = has_room;
    }

    pub fn note_synced(&mut self, shard: ShardId, batches: u64) {
        self.progress.note_synced(shard, batches);
        self.has_news = true;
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
        if self.peer_progress.is_unsaved() && self.has_disk_room {
            self.replica_mut().into_iter().for_each(Replica::save_at_once);
        }
        if let Some(node) = node.filter(|_| self.is_serving()) {
            self.proposals
                .push_owed(&Request::unlimited(Change::Members(MemberChange::Leave { node, start })), None);
            self.stop = Stop::Leaving;
        }
    }

    pub fn has_stopped(&self) -> bool {
        self.stop == Stop::Done
    }

    /// Every commit carries this node's progress, and what it knows of the others'.
    pub fn take_writes(&mut self, sequencer: &mut Sequencer) -> Vec<RecordWrite> {
        let has_failed = self.failure().is_some();
        let mut writes = match &mut self.stage {
            Stage::Member(replica) if !has_failed => replica.take_writes(sequencer),
            _ => Vec::new(),
        };
        if let Some(syncs_log) = self.replica().filter(|_| !writes.is_empty()).map(|it| it.group.must_save())
        {
            let records = self.peer_progress.take_record(sequencer.newest()).into_iter();
            let records = records.chain([self.progress.begin_commit(syncs_log)]);
            writes.extend(records.map(|record| RecordWrite::Put(TopologyRecord::Replica(record))));
        }
        writes
    }

    pub fn saved(&mut self, sequencer: &mut Sequencer) {
        let Stage::Member(replica) = &mut self.stage else { unreachable!("only a member saves") };
        replica.saved();
        let (cluster, node, took_part) = (replica.cluster, replica.id(), self.progress.takes_part());
        self.progress.end_commit();
        if self.progress.takes_part() && !took_part {
            self.begin_to_take_part(cluster, node, sequencer);
        }
    }

    fn replica(&self) -> Option<&Replica> {
        match &self.stage {
            Stage::Member(replica) => Some(replica),
            Stage::Forming(_) => None,
        }
    }

    fn replica_mut(&mut self) -> Option<&mut Replica> {
        match &mut self.stage {
            Stage::Member(replica) => Some(replica),
            Stage::Forming(_) => None,
        }
    }

    fn fail(&mut self, reason: String) {
        self.exit.get_or_insert(Exit::Failure(reason));
    }
}
