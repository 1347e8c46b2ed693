//! Nodes that lose data: wiped, damaged, or restored from an old copy.
//!
//! A cluster survives such a loss on a minority. So each comes only once the last has been made up for, and since damage
//! may lie unnoticed, a run that has any keeps all its losses to one node.

use std::collections::BTreeSet;
use std::time::Duration;

use leveret_core::types::{NodeId, Time};

use super::World;
use super::machine::Machine;
use crate::history::{NodeIndex, RestartCause};
use crate::plan::Feature::*;

/// A shard's first two reports after a backup may be of batches that the backup has, and a node has up to three shards.
const SYNCS_IN_DOUBT: u32 = 6;
/// By then the other nodes have saved what they have heard of a node's progress.
const HEARD_WITHIN: Duration = Duration::from_millis(2500);

pub struct Losses {
    pub fewest_members: usize,
    /// The nodes that have lost something.
    victims: BTreeSet<NodeIndex>,
    /// The ids that those had.
    forfeited: BTreeSet<NodeId>,
    backup: Option<Backup>,
}

struct Backup {
    node: NodeIndex,
    files: Machine,
    syncs_since: u32,
    /// When the node had surely moved on from it, and when every other node surely knew that.
    outdated_at: Option<Time>,
    is_exposed: bool,
}

impl Losses {
    pub fn new(founders: usize) -> Self {
        Self { fewest_members: founders, victims: BTreeSet::new(), forfeited: BTreeSet::new(), backup: None }
    }

    pub fn has_hit(&self, node: NodeIndex) -> bool {
        self.victims.contains(&node)
    }

    pub fn has_forfeited(&self, id: NodeId) -> bool {
        self.forfeited.contains(&id)
    }

    pub fn note_sync(&mut self, node: NodeIndex, now: Time) {
        if let Some(backup) = self.backup.as_mut().filter(|backup| backup.node == node) {
            backup.syncs_since += 1;
            if backup.syncs_since > SYNCS_IN_DOUBT {
                backup.outdated_at.get_or_insert(now);
            }
        }
    }

    pub fn note_start(&mut self, node: NodeIndex, now: Time) {
        if let Some(backup) = self.backup.as_mut().filter(|backup| backup.node == node) {
            backup.outdated_at.get_or_insert(now);
        }
    }
}

impl World {
    pub(super) fn can_lose(&self, node: NodeIndex) -> bool {
        let is_weak = !self.env.plan.has(Damage) || self.losses.victims.iter().all(|&victim| victim == node);
        self.members.len() > 2
            && self.members.contains(&node)
            && self.recovery.all_copies_since.is_some()
            && self.brokers.is_running(node)
            && is_weak
    }

    pub(super) fn may_be_damaged(&self, node: NodeIndex) -> bool {
        self.env.plan.has(BitFlips) || self.env.plan.has(Damage) && self.losses.has_hit(node)
    }

    /// Ends the node's process, and returns the id that it had, unless it had yet to join.
    pub(super) fn lose(&mut self, node: NodeIndex, cause: RestartCause) -> Option<NodeId> {
        let topology = self.brokers[node].control.topology();
        let id = topology.cluster_id().map(|_| topology.local_node());
        self.restart(node, cause);
        self.losses.victims.insert(node);
        self.recovery.all_copies_since = None;
        id
    }

    pub(super) fn wipe(&mut self, node: NodeIndex) {
        if self.can_lose(node) {
            self.env.count("wipes");
            let id = self.lose(node, RestartCause::Wipe);
            self.losses.forfeited.extend(id);
        }
    }

    /// A flipped bit may be in a part that nothing needs, so the node may keep its id.
    pub(super) fn damage(&mut self, node: NodeIndex) {
        if !self.can_lose(node) {
            return;
        }
        let id = self.lose(node, RestartCause::Damage);
        // Without its topology, a node that has yet to join looks like a stranger with data, and is rightly refused.
        if self.env.one_in(5) && id.is_some() {
            self.env.count("lost topology files");
            self.machines[node].lose_topology();
            self.losses.forfeited.extend(id);
            return;
        }
        self.env.count("damaged disks");
        for _ in 0..self.env.rng.u8(1..8) {
            let file = self.machines[node].disk.flip_bit();
            self.env.trace(format_args!("a bit flips in {file:?}"));
        }
    }

    pub(super) fn take_backup(&mut self, node: NodeIndex) {
        if self.env.plan.has(Rollbacks) && self.losses.backup.is_none() && self.brokers.takes_clients(node) {
            let files = self.machines[node].copy();
            self.losses.backup =
                Some(Backup { node, files, syncs_since: 0, outdated_at: None, is_exposed: false });
        }
    }

    pub(super) fn roll_back(&mut self) {
        if let Some(Backup { node, is_exposed: true, .. }) = self.losses.backup
            && self.can_lose(node)
            && self.sole_victim().is_none_or(|victim| victim == node)
        {
            self.env.count("rollbacks");
            let backup = self.losses.backup.take().expect("it has just been found");
            let id = self.lose(node, RestartCause::Damage);
            self.machines[node].restore(backup.files);
            self.losses.forfeited.extend(id);
        }
    }

    /// For a cluster that has been whole `since` then. Returns false if it has to stay so for longer, before the other
    /// nodes can tell that the backup is out of date.
    pub(super) fn expose_backup(&mut self, since: Time) -> bool {
        let Some(Backup { outdated_at: Some(outdated_at), is_exposed, .. }) = &mut self.losses.backup else {
            return true;
        };
        *is_exposed |= since.max(*outdated_at) + HEARD_WITHIN <= self.env.now;
        *is_exposed
    }

    pub(super) fn note_rejoining(&mut self, node: NodeIndex) {
        assert!(self.losses.has_hit(node), "node {node} has lost nothing, and gives up its id");
        self.env.count("rejoins");
        self.recovery.all_copies_since = None;
    }

    pub(super) fn restart_to_rejoin(&mut self, node: NodeIndex) {
        self.restart(node, RestartCause::Damage);
        self.note_rejoining(node);
    }

    pub(super) fn check_id(&self, node: NodeIndex) {
        let control = &self.brokers[node].control;
        let id = control.topology().local_node();
        assert!(!control.is_serving() || !self.losses.has_forfeited(id), "{id:?} serves after losing data");
    }
}
