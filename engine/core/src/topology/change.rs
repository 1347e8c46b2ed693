//! The ways in which a topology can change.

use serde::{Deserialize, Serialize};

use super::{
    Binding, ExchangeSpec, MemberChange, Name, Parameter, PasswordHash, Permission, Policy, PolicyKind,
    QueueSpec, ReplicaChange, TopicPermission, VhostInfo,
};
use crate::types::{AmqpError, QueueId};

/// Permissions are checked by whoever makes a change. Everything else is checked again when control applies
/// it, because the topology may have moved on meanwhile.
///
/// It is no error to remove what does not exist, or to declare again what does. A `Set` with `None` removes.
///
/// A cluster stores changes in its log, so renaming a variant or a field breaks stored data.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Change {
    DeclareQueue {
        vhost: Name,
        queue: QueueSpec,
    },
    DeleteQueue(QueueId),
    DeclareExchange {
        vhost: Name,
        exchange: ExchangeSpec,
    },
    DeleteExchange {
        vhost: Name,
        name: Name,
        if_unused: bool,
    },
    Bind {
        vhost: Name,
        binding: Binding,
    },
    Unbind {
        vhost: Name,
        binding: Binding,
    },
    PutVhost(VhostInfo),
    DeleteVhost(Name),
    /// An existing user keeps their limits and permissions.
    PutUser {
        name: Name,
        password: PasswordHash,
        tags: Vec<String>,
    },
    DeleteUser(Name),
    SetVhostLimit {
        vhost: Name,
        limit: String,
        value: Option<i64>,
    },
    SetUserLimit {
        user: Name,
        limit: String,
        value: Option<i64>,
    },
    SetPermission {
        vhost: Name,
        user: Name,
        permission: Option<Permission>,
    },
    SetTopicPermission {
        vhost: Name,
        user: Name,
        exchange: Name,
        permission: Option<TopicPermission>,
    },
    PutPolicy {
        vhost: Name,
        policy: Policy,
    },
    DeletePolicy {
        vhost: Name,
        kind: PolicyKind,
        name: Name,
    },
    PutParameter {
        vhost: Name,
        parameter: Parameter,
    },
    DeleteParameter {
        vhost: Name,
        component: Name,
        name: Name,
    },
    SetGlobalParameter {
        name: Name,
        #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "even_if_null")]
        value: Option<serde_json::Value>,
    },
    Members(MemberChange),
    Replicas {
        queue: QueueId,
        change: ReplicaChange,
    },
}

/// Setting a parameter to `null` differs from removing it.
fn even_if_null<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Option<serde_json::Value>, D::Error> {
    serde_json::Value::deserialize(from).map(Some)
}

/// Why none of a list of changes was made.
#[derive(Clone, Debug)]
pub struct Rejection {
    /// The place in the list of the change at fault.
    pub index: usize,
    pub error: AmqpError,
}

/// For a refusal that concerns no one change of the list.
impl From<AmqpError> for Rejection {
    fn from(error: AmqpError) -> Self {
        Self { index: 0, error }
    }
}
