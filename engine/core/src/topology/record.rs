//! The part of a topology that survives a restart, as it is stored.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{
    Binding, ExchangeSpec, Member, Name, Parameter, Permission, Policy, QueueKind, QueueSpec, Quotas,
    ReplicaRecord, Replicas, TopicPermission, User, VhostInfo,
};
use crate::types::NodeId;

/// No queue id starts with this byte, so the records of a cluster can share their rank.
const AFTER_QUEUE_IDS: u8 = 0xff;

/// The serialized form is the file format, so renaming a variant or a field breaks stored data.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum TopologyRecord {
    QueueIdsReservedBelow(u64),
    /// From the first id that one run of the broker gave a durable queue, to the last.
    DurableQueueIds(Range<u64>),
    /// Belongs to this node alone. Every other record is the same on all members of a cluster.
    Replica(ReplicaRecord),
    LastNodeId(NodeId),
    Member(Member),
    GlobalParameter {
        name: Name,
        value: serde_json::Value,
    },
    User(User),
    Vhost {
        info: VhostInfo,
        limits: Quotas,
    },
    Permission {
        vhost: Name,
        user: Name,
        permission: Permission,
    },
    TopicPermission {
        vhost: Name,
        user: Name,
        exchange: Name,
        permission: TopicPermission,
    },
    Parameter {
        vhost: Name,
        parameter: Parameter,
    },
    Policy {
        vhost: Name,
        policy: Policy,
    },
    Exchange {
        vhost: Name,
        exchange: ExchangeSpec,
        delay_queue: Option<u64>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        delay_home: Option<NodeId>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        delay_replicas: Option<Arc<Replicas>>,
        /// Whether it is auto-delete and has been bound to a queue that no restart keeps.
        #[serde(default)]
        had_transient_binding: bool,
    },
    Queue {
        vhost: Name,
        id: u64,
        kind: QueueKind,
        queue: QueueSpec,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        replicas: Option<Arc<Replicas>>,
    },
    Binding {
        vhost: Name,
        binding: Binding,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum RecordWrite {
    /// Replaces any record with the same key.
    Put(TopologyRecord),
    Remove(TopologyRecord),
}

impl RecordWrite {
    /// Whether the change may be answered only once it would survive a power cut.
    ///
    /// No confirmed message depends on the record of a non-durable exchange alone: without the exchange a
    /// publish is refused, and a stored binding is synced together with every write before it.
    pub fn needs_sync(&self) -> bool {
        let (Self::Put(record) | Self::Remove(record)) = self;
        match record {
            TopologyRecord::Exchange { exchange, delay_queue, .. } => {
                exchange.durable || delay_queue.is_some()
            }
            _ => true,
        }
    }
}

impl TopologyRecord {
    /// Keys start with a rank, so that in order of key each record follows those that it refers to.
    pub fn key(&self) -> Vec<u8> {
        fn key(rank: u8, names: &[&str]) -> Vec<u8> {
            let parts = names.iter().flat_map(|name| [name.len() as u8].into_iter().chain(name.bytes()));
            [rank].into_iter().chain(parts).collect()
        }
        match self {
            Self::QueueIdsReservedBelow(_) => key(0, &[]),
            Self::DurableQueueIds(ids) => [&key(0, &[])[..], &ids.start.to_be_bytes()].concat(),
            Self::Replica(record) => [&[0, AFTER_QUEUE_IDS, 0][..], &record.key()].concat(),
            Self::LastNodeId(_) => vec![0, AFTER_QUEUE_IDS, 1],
            Self::Member(member) => [&[0, AFTER_QUEUE_IDS, 2][..], &member.id.0.to_be_bytes()].concat(),
            Self::GlobalParameter { name, .. } => key(1, &[name]),
            Self::User(user) => key(2, &[&user.name]),
            Self::Vhost { info, .. } => key(3, &[&info.name]),
            Self::Permission { vhost, user, .. } => key(4, &[vhost, user]),
            Self::TopicPermission { vhost, user, exchange, .. } => key(5, &[vhost, user, exchange]),
            Self::Parameter { vhost, parameter } => key(6, &[vhost, &parameter.component, &parameter.name]),
            Self::Policy { vhost, policy } => {
                [key(7, &[vhost, &policy.name]), vec![policy.kind as u8]].concat()
            }
            Self::Exchange { vhost, exchange, .. } => key(8, &[vhost, &exchange.name]),
            Self::Queue { id, .. } => [&key(9, &[])[..], &id.to_be_bytes()].concat(),
            Self::Binding { vhost, binding } => {
                let Binding { source, destination, .. } = binding;
                let ends = key(10, &[vhost, source, destination.kind(), destination.name(), &binding.key]);
                [&ends, binding.arguments().as_bytes()].concat()
            }
        }
    }
}
