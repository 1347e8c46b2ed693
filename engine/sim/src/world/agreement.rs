//! What the nodes of a cluster must agree on, checked from what each would tell an operator.

use std::collections::BTreeMap;

use leveret_core::topology::Topology;
use leveret_core::types::ClusterId;

use super::World;
use crate::history::NodeIndex;

#[derive(Default)]
pub struct Agreement {
    cluster: Option<ClusterId>,
    /// Each version of the topology, as the first node to have it described it.
    versions: BTreeMap<u64, Vec<String>>,
}

impl World {
    pub(super) fn check_topology(&mut self, node: NodeIndex, topology: &Topology) {
        self.note_homes(node, topology);
        let Some(cluster) = topology.cluster_id() else { return };
        let first = *self.agreement.cluster.get_or_insert(cluster);
        assert_eq!(cluster, first, "node {node} is in a second cluster");

        let (version, own) = (topology.version(), describe(topology));
        self.env.trace(format_args!("node {node} has version {version}"));
        let agreed = self.agreement.versions.entry(version).or_insert_with(|| own.clone());
        assert_eq!(&own, agreed, "node {node} has another topology at version {version}");
    }

    fn note_homes(&mut self, node: NodeIndex, topology: &Topology) {
        let Some(vhost) = topology.vhost("/") else { return };
        for (index, plan) in self.env.plan.queues.iter().enumerate() {
            if vhost.queue(&plan.name).is_some_and(|queue| queue.is_local) {
                self.env.history.homes.insert((index, node));
            }
        }
    }
}

/// Leaves out what is private to a node, such as its shards.
fn describe(topology: &Topology) -> Vec<String> {
    let members = topology.members().map(|it| format!("{:?} {}", it.id, it.name));
    let queues =
        topology.queues().map(|it| format!("{:?} {}/{} on {:?}", it.address.id, it.vhost, it.name, it.home));
    let mut lines = Vec::from_iter(members.chain(queues));
    for vhost in topology.vhosts() {
        for exchange in vhost.exchanges() {
            lines.push(format!(
                "{}/{} with {} bindings",
                vhost.name(),
                exchange.spec.name,
                exchange.bindings().count()
            ));
        }
    }
    lines.sort_unstable();
    lines
}
