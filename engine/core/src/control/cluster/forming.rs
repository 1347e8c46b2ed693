//! A node that is no member yet: it joins any cluster that it finds, and otherwise may found one.
//!
//! A cluster is founded only when every node of `--peers` has answered that it is no member either. The founder is the
//! one that holds data, or else the first by name, and the others then join it. A wiped node hears from a member, or
//! lacks an answer, and so never founds a second cluster.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::mesh::Mesh;
use super::message::Message;
use crate::cluster::peer::LinkId;
use crate::topology::{Name, ReplicaRecord};
use crate::types::Time;

/// How long an empty node that is its own only peer listens for a cluster that still knows its address.
const LISTEN_BEFORE_FOUNDING_ALONE: Duration = Duration::from_secs(2);
const FIRST_REMINDER: Duration = Duration::from_secs(3);
const REMIND_EVERY: Duration = Duration::from_secs(30);

/// What the data directory of a node that asks to join holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Applicant {
    Empty,
    /// That of a broker that was alone. Such a node may found a cluster, but not join one.
    HoldsData,
    /// That of a member that has lost data. Such a node may only take its own place again.
    FormerMember,
}

/// Why no cluster is founded here, for now.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
enum Obstacle {
    #[error("a cluster exists, and a majority of it has yet to admit this node")]
    ClusterExists,
    #[error(
        "this node has lost data, and leaves its files as they are until a majority of its cluster admits it again. If \
         none can, see `leveret cluster force`"
    )]
    LostData,
    #[error("{0} has not answered, and a new cluster needs every node of --peers")]
    Unanswered(Name),
    #[error("no node of --peers is a member of a cluster, and this node is not among them")]
    NotAPeer,
    #[error("two nodes of --peers have the name {0}; give each its own --node-name")]
    SameName(Name),
    #[error(
        "both {0} and {1} hold data, and a cluster can start from only one; empty the other's data directory"
    )]
    TwoHoldData(Name, Name),
    #[error("{0} is to found the cluster")]
    OtherFounder(Name),
    #[error("a cluster may still know this node's address")]
    Listening,
}

pub(super) struct Forming {
    applicant: Applicant,
    /// What a former member has stored under its old id.
    former_records: Vec<ReplicaRecord>,
    /// Whether the node on each link holds data, once it has said that it is no member.
    answers: BTreeMap<LinkId, bool>,
    has_seen_cluster: bool,
    /// Where a member last said that its leader is.
    leader: Option<Name>,
    since: Time,
    remind_at: Time,
}

impl Forming {
    pub fn new(applicant: Applicant, former_records: Vec<ReplicaRecord>, now: Time) -> Self {
        let remind_at = now + FIRST_REMINDER;
        Self {
            applicant,
            former_records,
            answers: BTreeMap::new(),
            has_seen_cluster: false,
            leader: None,
            since: now,
            remind_at,
        }
    }

    pub fn applicant(&self) -> Applicant {
        self.applicant
    }

    pub fn former_records(&self) -> &[ReplicaRecord] {
        &self.former_records
    }

    pub fn take_former_records(&mut self) -> Vec<ReplicaRecord> {
        std::mem::take(&mut self.former_records)
    }

    pub fn note_answer(&mut self, link: LinkId, applicant: Applicant) {
        self.has_seen_cluster |= applicant == Applicant::FormerMember;
        self.answers.insert(link, applicant == Applicant::HoldsData);
    }

    pub fn note_leader(&mut self, address: Name) {
        self.leader = Some(address);
    }

    pub fn forget(&mut self, link: LinkId) {
        self.answers.remove(&link);
    }

    /// Asks to join. If this node is to found a cluster instead, returns how many nodes that starts with.
    pub fn tick(&mut self, peers: &[Name], mesh: &mut Mesh, now: Time) -> Option<usize> {
        self.leader.iter().for_each(|address| mesh.keep_linked(address, None, now));
        self.has_seen_cluster |= mesh.links().any(|(_, peer)| peer.cluster.is_some());
        for link in mesh.links().map(|(link, _)| link).collect::<Vec<_>>() {
            mesh.send_on(link, &Message::Join(self.applicant));
        }
        let founders = self.founders(peers, mesh, now);
        if let Err(obstacle) = &founders
            && now >= self.remind_at
        {
            self.remind_at = now + REMIND_EVERY;
            tracing::warn!(reason = &*obstacle.to_string(), "waiting to join or found a cluster");
        }
        founders.ok()
    }

    fn founders(&self, peers: &[Name], mesh: &Mesh, now: Time) -> Result<usize, Obstacle> {
        if self.applicant == Applicant::FormerMember {
            return Err(Obstacle::LostData);
        }
        if self.has_seen_cluster {
            return Err(Obstacle::ClusterExists);
        }
        let own = mesh.identity();
        // Two addresses may lead to one node, which its start number shows.
        let mut founders = BTreeMap::from([(&own.name, (own.start, self.applicant == Applicant::HoldsData))]);
        for address in peers.iter().filter(|address| !mesh.is_own(address)) {
            let answer =
                mesh.dialled_at(address).and_then(|(link, peer)| Some((peer, *self.answers.get(&link)?)));
            let (peer, holds_data) = answer.ok_or_else(|| Obstacle::Unanswered(address.clone()))?;
            if founders
                .insert(&peer.name, (peer.start, holds_data))
                .is_some_and(|(start, _)| start != peer.start)
            {
                return Err(Obstacle::SameName(peer.name.clone()));
            }
        }
        if !peers.is_empty() && !peers.iter().any(|address| mesh.is_own(address)) {
            return Err(Obstacle::NotAPeer);
        }
        let mut with_data = founders.iter().filter(|(_, (_, holds_data))| *holds_data).map(|(&name, _)| name);
        let founder = match (with_data.next(), with_data.next()) {
            (Some(one), Some(other)) => return Err(Obstacle::TwoHoldData(one.clone(), other.clone())),
            (Some(one), None) => one,
            (None, _) if founders.len() == 1 && now.since(self.since) < LISTEN_BEFORE_FOUNDING_ALONE => {
                return Err(Obstacle::Listening);
            }
            (None, _) => founders.keys().next().expect("this node is among them"),
        };
        if *founder == own.name { Ok(founders.len()) } else { Err(Obstacle::OtherFounder(founder.clone())) }
    }
}
