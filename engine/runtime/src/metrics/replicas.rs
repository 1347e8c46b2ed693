//! The `leveret_cluster_*` families about replicated queues. No series is for one queue, so their number is bounded.

use std::collections::BTreeMap;
use std::sync::Arc;

use leveret_core::Shard;
use leveret_core::report::{ReplicaReport, ReplicationTotals, ShardReport};
use leveret_core::topology::Topology;
use leveret_core::types::NodeId;

use super::cluster::PREFIX;
use super::families::{FamilyWriter, labels};
use crate::{Handle, Stopped};

#[derive(Default)]
pub struct ReplicaFigures {
    held: u64,
    led: u64,
    without_leader: u64,
    short_of_replicas: u64,
    /// By each other member: its name, and its greatest lag in the queues that this node leads.
    lag: BTreeMap<NodeId, (Arc<str>, u64)>,
    totals: ReplicationTotals,
}

impl ReplicaFigures {
    pub async fn gather(handle: &Handle, shards: &[ShardReport]) -> Result<Self, Stopped> {
        let topology = handle.control().topology();
        let mut figures = Self::default();
        let mut local = None;
        for member in topology.members() {
            if member.name == *handle.node_name() {
                local = Some(member.id);
            } else {
                figures.lag.insert(member.id, (Arc::clone(&member.name), 0));
            }
        }
        shards.iter().for_each(|shard| figures.totals.add(&shard.replication));
        let mut scan = handle.scan(Shard::list_replicas);
        while let Some(local) = local
            && let Some(batch) = scan.next_batch().await?
        {
            batch.iter().for_each(|report| figures.count(report, local, &topology));
        }
        Ok(figures)
    }

    fn count(&mut self, report: &ReplicaReport, local: NodeId, topology: &Topology) {
        let Some(replicas) = topology.queue(report.queue).and_then(|queue| queue.replicas.as_ref()) else {
            return;
        };
        self.held += u64::from(report.voters.contains(&local) || report.learners.contains(&local));
        self.without_leader += u64::from(report.leader.is_none());
        if report.leader == Some(local) {
            self.led += 1;
            let is_working = |node| report.voters.contains(node) && report.online.contains(node);
            self.short_of_replicas += u64::from(!replicas.wanted.iter().all(is_working));
            for (node, lag) in &report.lag {
                self.lag.entry(*node).and_modify(|(_, greatest)| *greatest = (*greatest).max(*lag));
            }
        }
    }

    pub fn write(&self, text: &mut String) {
        FamilyWriter::single(text, PREFIX, self)
            .gauge("replicas", "Queues of which this node has a replica.", |all| all.held)
            .gauge("queues_led", "Replicated queues that this node leads.", |all| all.led)
            .gauge(
                "queues_without_leader",
                "Replicated queues with no leader that this node can reach.",
                |all| all.without_leader,
            )
            .gauge(
                "queues_short_of_replicas",
                "Queues that this node leads, of which a member is out of reach or does not vote yet.",
                |all| all.short_of_replicas,
            );
        FamilyWriter::single(text, PREFIX, &self.totals)
            .counter("elections_total", "Elections of a queue's leader that this node has won.", |all| {
                all.elections
            })
            .latency("commit_latency_seconds", "From proposing an entry to its commit.", |all| {
                &all.commit_latency
            })
            .counter("catch_up_bytes_total", "Stored messages sent to replicas that were behind.", |all| {
                all.caught_up_bytes
            })
            .counter("mended_blocks_total", "Damaged blocks that were fetched again from a peer.", |all| {
                all.mended_blocks
            });
        let members = self.lag.values().map(|(name, lag)| (labels([("member", name)]), *lag));
        FamilyWriter::new(text, PREFIX, members).gauge(
            "replica_lag_entries",
            "The most committed entries that the member lacks of any queue that this node leads.",
            |&lag| lag,
        );
    }
}
