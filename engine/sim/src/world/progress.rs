//! A queue goes on while a fault lasts, for the nodes that are in touch with a majority of its voters. Neither the absent
//! nodes nor a queue that has lost its majority may hold it up.

use std::collections::BTreeMap;
use std::time::Duration;

use leveret_core::types::{NodeId, QueueId, Time};

use super::World;
use crate::history::NodeIndex;
use crate::plan::Feature::FullDisk;

/// Time to notice a silent leader, elect another and attach to it, and for the absent nodes to come back meanwhile.
const COMMITS_WITHIN: Duration = Duration::from_millis(2500);

#[derive(Default)]
pub struct Progress {
    /// For a node's stand-in, the end of the operations that it had, and when that was.
    awaited: BTreeMap<(NodeIndex, QueueId), (u64, Time)>,
}

impl Progress {
    /// Each fault gives the queues their time anew.
    pub fn note_fault(&mut self) {
        self.awaited.clear();
    }
}

impl World {
    pub(super) fn check_progress(&mut self) {
        if self.may_be_slow() {
            return self.progress.awaited.clear();
        }
        let (now, earlier) = (self.env.now, std::mem::take(&mut self.progress.awaited));
        for node in self.running() {
            let Some(side) = self.side_of(node) else { continue };
            let queues = self.replicated_queues(node).map(|(def, _)| def.address);
            let (able, unable): (Vec<_>, _) =
                queues.partition(|address| self.has_majority(address.id, &side));
            for address in able {
                let shard = &self.brokers[node].cores[address.shard.index()].shard;
                let numbers = shard.unanswered_operations(address.id).unwrap_or_default();
                let awaited = earlier.get(&(node, address.id)).copied();
                let (end, since) =
                    awaited.filter(|&(end, _)| numbers.start < end).unwrap_or((numbers.end, now));
                assert!(
                    now < since + COMMITS_WITHIN,
                    "node {node} has waited for {address:?} since {since:?}"
                );
                if !numbers.is_empty() {
                    self.progress.awaited.insert((node, address.id), (end, since));
                }
                if awaited.is_some() && since == now {
                    self.env.count(if unable.is_empty() {
                        "commits in an outage"
                    } else {
                        "commits beside a queue without a majority"
                    });
                }
            }
        }
    }

    /// A fault that is not a node's plain absence can hold up a queue that has its majority.
    fn may_be_slow(&self) -> bool {
        self.env.plan.has(FullDisk)
            || self.network.has_stalled_stream(self.env.now)
            || self.machines.iter().any(|machine| self.env.now < machine.hung_until)
            || self.brokers.iter().any(|broker| broker.stop.is_some())
    }

    /// The nodes that this one is in touch with, itself included. `None` unless they are in touch with just each other.
    fn side_of(&self, node: NodeIndex) -> Option<Vec<NodeIndex>> {
        let reached_by = |node| {
            let up = self.members.iter().copied().filter(|&other| self.brokers.takes_clients(other));
            Vec::from_iter(up.filter(|&other| self.network.connects(node, other, self.env.now)))
        };
        let side = reached_by(node);
        (side.contains(&node) && side.iter().all(|&other| reached_by(other) == side)).then_some(side)
    }

    /// Whether these nodes have the queue, and are a majority of its voters by the account of each node that has one.
    fn has_majority(&self, queue: QueueId, side: &[NodeIndex]) -> bool {
        let ids = Vec::from_iter(side.iter().map(|&node| self.brokers[node].control.topology().local_node()));
        let is_majority =
            |voters: &[NodeId]| 2 * voters.iter().filter(|id| ids.contains(id)).count() > voters.len();
        self.running().into_iter().filter(|&node| !self.brokers[node].cores.is_empty()).all(|node| {
            let report =
                self.replicated_queues(node).find(|(def, _)| def.address.id == queue).and_then(|(_, it)| it);
            match report.filter(|report| !report.voters.is_empty()) {
                Some(report) => is_majority(&report.voters),
                None => !side.contains(&node),
            }
        })
    }
}
