//! What a queue's group knows beside its lanes. Each entry has all of it, so it needs no replay and no snapshot of its own.
//!
//! It is stored in `postcard` form, so the order of fields is part of the file format.

use std::ops::Range;

use raft::eraftpb::ConfState;
use serde::{Deserialize, Serialize};

use super::packet::Purge;
use crate::cluster::codec::put;
use crate::topology::{RoleChange, are_distinct_nodes};
use crate::types::{Coalesce, NodeId};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Summary {
    pub roles: Roles,
    /// How `roles` differ from those of the entry before.
    pub change: Option<RoleChange>,
    pub sessions: Vec<SessionRecord>,
}

impl Summary {
    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        put(self, &mut bytes);
        bytes
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        postcard::from_bytes(bytes).ok().filter(|summary: &Self| summary.roles.are_well_formed())
    }

    pub fn session_mut(&mut self, node: NodeId) -> Option<&mut SessionRecord> {
        self.sessions.iter_mut().find(|session| session.node == node)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Roles {
    pub voters: Vec<NodeId>,
    pub learners: Vec<NodeId>,
}

impl Roles {
    pub fn members(&self) -> impl Iterator<Item = NodeId> + Clone {
        self.voters.iter().chain(&self.learners).copied()
    }

    pub fn has(&self, node: NodeId) -> bool {
        self.members().any(|member| member == node)
    }

    /// Whether the voters that are `chosen` make a majority.
    pub fn has_majority(&self, chosen: impl Fn(NodeId) -> bool) -> bool {
        2 * self.voters.iter().filter(|&&voter| chosen(voter)).count() > self.voters.len()
    }

    pub fn apply(&mut self, change: RoleChange) {
        let (RoleChange::AddLearner(node) | RoleChange::Promote(node) | RoleChange::Remove(node)) = change;
        self.voters.retain(|&voter| voter != node);
        self.learners.retain(|&learner| learner != node);
        match change {
            RoleChange::AddLearner(_) => self.learners.push(node),
            RoleChange::Promote(_) => self.voters.push(node),
            RoleChange::Remove(_) => {}
        }
    }

    pub fn conf_state(&self) -> ConfState {
        let ids = |nodes: &[NodeId]| nodes.iter().map(|node| node.0).collect();
        ConfState { voters: ids(&self.voters), learners: ids(&self.learners), ..ConfState::default() }
    }

    /// `raft` panics at any others.
    fn are_well_formed(&self) -> bool {
        !self.voters.is_empty() && are_distinct_nodes(self.members().map(|node| node.0))
    }
}

/// How far the operations of one node's stand-in have been carried out. Any leader goes on from here, so an operation
/// that is sent again is neither repeated nor wrongly confirmed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct SessionRecord {
    pub node: NodeId,
    /// A node numbers its operations anew in each run.
    pub start: u64,
    pub next: u64,
    /// The messages that the queue has refused, until the stand-in is known to have heard.
    refused: Vec<Range<u64>>,
    /// The stand-in waits for no purge below this number.
    oldest_purge: u64,
    /// The number of each later one that has run, and how many messages it took.
    purged: Vec<(u64, u64)>,
}

impl SessionRecord {
    pub fn new(node: NodeId, start: u64) -> Self {
        Self { node, start, next: 0, refused: Vec::new(), oldest_purge: 0, purged: Vec::new() }
    }

    /// Returns how many messages the purge took. It is `run` only if it has not been before.
    pub fn purge_once(&mut self, purge: Purge, run: impl FnOnce() -> u64) -> u64 {
        self.oldest_purge = self.oldest_purge.max(purge.oldest);
        self.purged.retain(|&(number, _)| number >= self.oldest_purge);
        match self.purged.iter().find(|&&(number, _)| number == purge.number) {
            Some(&(_, count)) => count,
            None if purge.number < self.oldest_purge => 0,
            None => self.purged.push_mut((purge.number, run())).1,
        }
    }

    pub fn note_refused(&mut self, number: u64) {
        if !self.refused.last_mut().is_some_and(|last| last.coalesce(&(number..number + 1))) {
            self.refused.push(number..number + 1);
        }
    }

    pub fn note_heard(&mut self, heard: u64) {
        self.refused.retain(|numbers| numbers.end > heard);
    }

    pub fn refused_among(&self, numbers: &Range<u64>) -> Vec<Range<u64>> {
        let overlaps = self.refused.iter().map(|it| it.start.max(numbers.start)..it.end.min(numbers.end));
        overlaps.filter(|overlap| !overlap.is_empty()).collect()
    }
}
