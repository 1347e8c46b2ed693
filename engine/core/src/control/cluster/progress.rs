//! Catches a node that has been restored from an old copy, before it votes.
//!
//! Each node tells the others its [`Progress`], which only ever rises, and they remember it. A node that starts says
//! what progress it found on its disk, and takes no part in the cluster until the others have *vouched* that they know
//! of nothing later. For example, node 2 is copied at batch 40 of run 7, goes on to batch 90, and is then restored. It
//! starts run 8 and reports that this follows batch 40 of run 7. Node 1 remembers batch 90, and tells it to rejoin.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::topology::{Progress, ReplicaRecord, Topology};
use crate::types::{NodeId, ShardId, Time};

/// How long a node for which a majority has vouched waits for the rest, any of whom may know more.
const WAIT_FOR_THE_REST: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct ProgressReport {
    /// What the sender found on its disk at the start.
    pub follows: Progress,
    /// `None` while it waits to be vouched for.
    pub current: Option<Progress>,
}

struct Vouchers {
    nodes: BTreeSet<NodeId>,
    /// The fewest voters that any of them knows the cluster to have. This node's own count may be out of date.
    voters: usize,
    majority_since: Option<Time>,
}

pub(super) struct OwnProgress {
    follows: Progress,
    /// Its batches are those of earlier runs.
    current: Progress,
    batches_by_shard: BTreeMap<ShardId, u64>,
    /// `None` once enough nodes have vouched.
    vouchers: Option<Vouchers>,
    /// This run's progress in the commit that began last, and in the one that ended last.
    saving: Option<Progress>,
    saved: Option<Progress>,
}

impl OwnProgress {
    /// An id that is new has no past to vouch for.
    pub fn of_new_id(start: u64, batches: u64) -> Self {
        let current = Progress { start, log_syncs: 0, batches };
        let batches_by_shard = BTreeMap::new();
        Self { follows: current, current, batches_by_shard, vouchers: None, saving: None, saved: None }
    }

    /// `batches` is what the store has now.
    pub fn restore(records: &[ReplicaRecord], start: u64, batches: u64) -> Self {
        let (last, has_ended) = ReplicaRecord::progress(records).unwrap_or_default();
        Self {
            // What a run has journaled without being vouched for must not make up for what the copy lacks.
            follows: if has_ended { last } else { Progress { batches, ..last } },
            current: Progress { start, log_syncs: last.log_syncs, batches },
            vouchers: Some(Vouchers { nodes: BTreeSet::new(), voters: usize::MAX, majority_since: None }),
            ..Self::of_new_id(start, batches)
        }
    }

    /// Whether the node may vote: it has been vouched for, and its disk says that this run has begun.
    pub fn takes_part(&self) -> bool {
        self.saved.is_some()
    }

    pub fn batches_at_start(&self) -> u64 {
        self.current.batches
    }

    pub fn note_synced(&mut self, shard: ShardId, batches: u64) {
        self.batches_by_shard.insert(shard, batches);
    }

    pub fn note_voucher(&mut self, node: NodeId, voters: usize) {
        if let Some(vouchers) = &mut self.vouchers {
            vouchers.nodes.insert(node);
            // A node that has yet to be sent the topology knows of no voters.
            vouchers.voters = if voters > 0 { vouchers.voters.min(voters) } else { vouchers.voters };
        }
    }

    /// Returns true, once, when enough nodes have vouched. A commit must follow.
    pub fn poll_vouched(&mut self, topology: &Topology, voters: usize, now: Time) -> bool {
        let Some(vouchers) = &mut self.vouchers else { return false };
        let needed = if voters == 0 { 1 } else { voters.min(vouchers.voters) / 2 };
        if vouchers.nodes.len() < needed {
            return false;
        }
        let has_answered = |id| id == topology.local_node() || vouchers.nodes.contains(&id);
        let have_all = topology.members().all(|member| has_answered(member.id));
        let has_waited = now.since(*vouchers.majority_since.get_or_insert(now)) >= WAIT_FOR_THE_REST;
        self.vouchers.take_if(|_| have_all || has_waited).is_some()
    }

    /// For a node that is told to go on by itself.
    pub fn waive_vouchers(&mut self) {
        self.vouchers = None;
    }

    /// The record for a commit that begins now. `syncs_log` is whether Raft waits for that commit.
    pub fn begin_commit(&mut self, syncs_log: bool) -> ReplicaRecord {
        if self.vouchers.is_some() {
            return ReplicaRecord::Progress { progress: self.follows, has_ended: true };
        }
        self.current.log_syncs += u64::from(syncs_log);
        let progress = *self.saving.insert(Progress { batches: self.batches(), ..self.current });
        ReplicaRecord::Progress { progress, has_ended: false }
    }

    pub fn end_commit(&mut self) {
        self.saved = self.saving;
    }

    pub fn report(&self) -> ProgressReport {
        let current = self.saved.map(|saved| Progress { batches: self.batches(), ..saved });
        ProgressReport { follows: self.follows, current }
    }

    fn batches(&self) -> u64 {
        self.current.batches + self.batches_by_shard.values().sum::<u64>()
    }
}

/// The last progress that each other member has reported.
#[derive(Default)]
pub(super) struct PeerProgress {
    last: BTreeMap<NodeId, Progress>,
    is_unsaved: bool,
}

impl PeerProgress {
    pub fn restore(records: &[ReplicaRecord]) -> Self {
        let last = records.iter().find_map(|record| match record {
            ReplicaRecord::PeerProgress(last) => Some(last.iter().copied().collect()),
            _ => None,
        });
        Self { last: last.unwrap_or_default(), is_unsaved: false }
    }

    /// Takes note of a report from the run `start` of a node. Returns false if that node has lost data.
    pub fn check(&mut self, node: NodeId, start: u64, report: ProgressReport, topology: &Topology) -> bool {
        // The topology knows of a run even if this node was away all through it.
        let announced = topology.member(node).map(|it| Progress { start: it.start, ..Progress::default() });
        let mut known = self.last.get(&node).copied().into_iter().chain(announced);
        if known.any(|known| known.start != start && !report.follows.covers(known)) {
            return false;
        }
        if let Some(current) = report.current {
            // Reports may overtake each other, since two links lead to each node.
            let last = self.last.entry(node).or_default();
            if current != *last && current.covers(*last) {
                (*last, self.is_unsaved) = (current, true);
            }
        }
        true
    }

    pub fn is_unsaved(&self) -> bool {
        self.is_unsaved
    }

    pub fn take_record(&mut self, topology: &Topology) -> Option<ReplicaRecord> {
        self.last.retain(|&node, _| !topology.is_former_member(node));
        let last = || self.last.iter().map(|(&node, &progress)| (node, progress)).collect();
        std::mem::take(&mut self.is_unsaved).then(|| ReplicaRecord::PeerProgress(last()))
    }
}
