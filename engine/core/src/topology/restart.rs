//! Rebuilds a topology from its records when the broker starts.

use std::ops::Range;

use super::apply::DelayQueue;
use super::{Change, ChangeEffects, RecordWrite, ReplicaRecord, Topology, TopologyRecord};
use crate::types::{AmqpError, NodeId, QueueId, QueueStatus, WallTime};

impl Topology {
    /// Rebuilds a topology from its records, in order of key, and deals its queues to `shards` shards.
    pub fn restore(
        records: impl IntoIterator<Item = TopologyRecord>,
        shards: usize,
    ) -> Result<Self, AmqpError> {
        Self::empty(shards).with_records(records)
    }

    pub(super) fn with_records(
        self,
        records: impl IntoIterator<Item = TopologyRecord>,
    ) -> Result<Self, AmqpError> {
        let (mut topology, mut replica) = (self, Vec::new());
        for record in records {
            if let TopologyRecord::Replica(record) = &record {
                replica.push(record.clone());
            }
            let mut effects = ChangeEffects::default();
            topology.restore_one(record, &mut effects)?;
            topology.count_growth(&mut effects);
        }
        topology.check_consistency(&replica)?;
        // The built-in exchanges were there before the policies were.
        for vhost in topology.vhosts.clone().keys() {
            topology.match_policies(vhost, &mut ChangeEffects::default());
        }
        Ok(topology)
    }

    /// Adds the records that a restored topology of format 1 lacks, and returns their writes.
    pub fn upgrade_from_format_1(&mut self) -> Vec<RecordWrite> {
        let mut effects = ChangeEffects::default();
        let newest_queue = self.queues.get_max().map(|&(id, _)| id);
        self.queue_ids.infer_range(newest_queue, &mut effects);
        effects.writes
    }

    /// Readies a restored topology for a new run of the broker.
    ///
    /// The writes must be committed after the store has recovered, and ahead of any others. They need no
    /// commit of their own, since the next start would come to the same ones. A member of a cluster has none,
    /// because only the cluster's log may change its topology.
    pub fn begin_run(&mut self, now: WallTime) -> Vec<RecordWrite> {
        if self.cluster_id().is_some() {
            return Vec::new();
        }
        let mut effects = ChangeEffects::default();
        self.delete_abandoned_exchanges(&mut effects);
        self.count_growth(&mut effects);
        self.queue_ids.skip_to_time(now);
        let has_queue =
            |ids: &Range<u64>| self.queues.range(QueueId(ids.start)..QueueId(ids.end)).next().is_some();
        self.queue_ids.prune(has_queue, &mut effects);
        effects.writes
    }

    /// Tells recovery what to do with stored messages of the queue `id`.
    pub fn queue_status(&self, id: QueueId) -> QueueStatus {
        match self.queue(id) {
            Some(queue) => QueueStatus::Live(queue.address.shard),
            None => self.queue_ids.status_of_absent(id),
        }
    }

    /// Deletes the auto-delete exchanges whose last bindings went with the transient queues of the last run.
    fn delete_abandoned_exchanges(&mut self, effects: &mut ChangeEffects) {
        for (name, vhost) in &self.vhosts.clone() {
            let abandoned =
                vhost.exchanges().filter(|found| found.had_transient_binding && found.bindings.is_empty());
            let names = abandoned.map(|exchange| exchange.spec.name.clone()).collect();
            self.delete_exchanges(name, names, effects).expect("the vhost exists");
        }
    }

    /// Queues are not checked again: one that was valid when declared stays, whatever limits came later.
    fn restore_one(&mut self, record: TopologyRecord, effects: &mut ChangeEffects) -> Result<(), AmqpError> {
        let change = match record {
            TopologyRecord::QueueIdsReservedBelow(end) => {
                self.queue_ids.skip_to(end);
                return Ok(());
            }
            TopologyRecord::DurableQueueIds(ids) => {
                self.queue_ids.restore_range(ids);
                return Ok(());
            }
            TopologyRecord::Replica(record) => {
                match record {
                    ReplicaRecord::Identity { cluster, node } => {
                        (self.members.cluster, self.members.local) = (Some(cluster), node);
                        self.default_cluster_name = format!("leveret-{:08x}", cluster.0 >> 96).into();
                    }
                    ReplicaRecord::Applied(applied) => self.version = applied.version,
                    _ => {}
                }
                return Ok(());
            }
            TopologyRecord::LastNodeId(id) => {
                self.members.last_id = id;
                return Ok(());
            }
            TopologyRecord::Member(member) => {
                self.members.by_id.insert(member.id, member.into());
                return Ok(());
            }
            TopologyRecord::User(user) => {
                self.users.insert(user.name.clone(), user.into());
                return Ok(());
            }
            TopologyRecord::Vhost { info, limits } => {
                let name = info.name.clone();
                self.put_vhost(info, effects)?;
                self.vhost_mut(&name)?.limits = limits.into();
                return Ok(());
            }
            TopologyRecord::Exchange {
                vhost,
                exchange,
                delay_queue,
                delay_home,
                delay_replicas,
                had_transient_binding,
            } => {
                let name = exchange.name.clone();
                let delay_queue = delay_queue.map(|id| DelayQueue {
                    id: QueueId(id),
                    home: delay_home.unwrap_or(NodeId::FIRST),
                    replicas: delay_replicas,
                });
                self.add_exchange(&vhost, exchange, delay_queue, effects)?;
                self.vhost_mut(&vhost)?.exchange_mut(&name).had_transient_binding = had_transient_binding;
                return Ok(());
            }
            TopologyRecord::Queue { vhost, id, kind, queue, replicas } => {
                return self.add_queue(&vhost, QueueId(id), kind, queue, replicas, effects).map(drop);
            }
            TopologyRecord::GlobalParameter { name, value } => {
                Change::SetGlobalParameter { name, value: Some(value) }
            }
            TopologyRecord::Permission { vhost, user, permission } => {
                Change::SetPermission { vhost, user, permission: Some(permission) }
            }
            TopologyRecord::TopicPermission { vhost, user, exchange, permission } => {
                Change::SetTopicPermission { vhost, user, exchange, permission: Some(permission) }
            }
            TopologyRecord::Parameter { vhost, parameter } => Change::PutParameter { vhost, parameter },
            TopologyRecord::Policy { vhost, policy } => Change::PutPolicy { vhost, policy },
            TopologyRecord::Binding { vhost, binding } => Change::Bind { vhost, binding },
        };
        self.apply(change, self.local_node().into(), effects)
    }
}
