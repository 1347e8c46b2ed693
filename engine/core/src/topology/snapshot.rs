//! A whole topology as records, for a node that joins a cluster or has fallen far behind it.

use super::{Member, ReplicaRecord, Topology, TopologyRecord, Vhost};
use crate::types::{AmqpError, ClusterId, NodeId};

impl Topology {
    /// All that is stored of it and is the same on every node, in order of key.
    pub fn records(&self) -> Vec<TopologyRecord> {
        let mut records: Vec<_> = self.queue_ids.records().collect();
        if self.members().next().is_some() {
            records.push(TopologyRecord::LastNodeId(self.members.last_id));
        }
        records.extend(self.members().cloned().map(TopologyRecord::Member));
        records.extend(self.global_parameters().map(|(name, value)| TopologyRecord::GlobalParameter {
            name: name.clone(),
            value: value.clone(),
        }));
        records.extend(self.users().cloned().map(TopologyRecord::User));
        records.extend(self.queues().filter_map(|queue| queue.record()));
        self.vhosts().for_each(|vhost| vhost.add_records(&mut records));
        records.sort_by_cached_key(TopologyRecord::key);
        records
    }

    /// The records with which a broker that was alone becomes the first member of a cluster.
    pub(crate) fn founding_records(&self, founder: Member) -> Vec<TopologyRecord> {
        let mut founded = self.clone();
        founded.queue_ids.open_shared_range();
        founded.found_replicas(founder.id);
        founded.members.by_id.insert(founder.id, founder.into());
        founded.records()
    }

    /// The topology of `records`, as `node` sees it. Queues that this one has stay on their shards, and the
    /// node's own settings carry over.
    pub(crate) fn replaced_by(
        &self,
        records: Vec<TopologyRecord>,
        cluster: ClusterId,
        node: NodeId,
    ) -> Result<Self, AmqpError> {
        let empty = Self {
            default_queue_type: self.default_queue_type,
            last_exchange: self.last_exchange,
            placement: self.placement.keeping(self.queues().map(|queue| queue.address)),
            ..Self::empty(1)
        };
        let identity = TopologyRecord::Replica(ReplicaRecord::Identity { cluster, node });
        let mut topology = empty.with_records([identity].into_iter().chain(records))?;
        topology.placement.forget_kept();
        Ok(topology)
    }
}

impl Vhost {
    fn add_records(&self, records: &mut Vec<TopologyRecord>) {
        let vhost = || self.name().clone();
        records.push(self.record());
        records.extend(self.permissions().map(|(user, permission)| TopologyRecord::Permission {
            vhost: vhost(),
            user: user.clone(),
            permission: permission.clone(),
        }));
        records.extend(self.topic_permissions().map(|(user, exchange, permission)| {
            let (user, exchange, permission) = (user.clone(), exchange.clone(), permission.clone());
            TopologyRecord::TopicPermission { vhost: vhost(), user, exchange, permission }
        }));
        let parameters = self.parameters().cloned();
        records.extend(parameters.map(|parameter| TopologyRecord::Parameter { vhost: vhost(), parameter }));
        let policies = self.policies.values().map(|policy| (**policy).clone());
        records.extend(policies.map(|policy| TopologyRecord::Policy { vhost: vhost(), policy }));
        records.extend(self.exchanges().filter_map(|exchange| self.exchange_record(exchange)));
        records.extend(self.bindings().filter_map(|binding| self.binding_record(binding)));
    }
}
