//! What a queue is, and which declarations are valid.

use std::fmt;
use std::sync::Arc;

use leveret_wire::{TableBuf, Value};
use serde::{Deserialize, Serialize};

use super::arguments::{self, QUEUE_TYPE};
use super::{Name, Policies, QueueSettings, Quotas, Replicas, Resource, TopologyRecord, Vhost, json};
use crate::refusal;
use crate::types::{AmqpError, ConnectionId, NodeId, QueueId, ShardId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct QueueAddress {
    pub shard: ShardId,
    pub id: QueueId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum QueueKind {
    Classic,
    Quorum,
    /// The hidden queue of an `x-delayed-message` exchange, whose name it has.
    Delay,
}

/// Which of the methods' options a type of queue supports. A channel refuses the others.
#[derive(Clone, Copy, Debug)]
pub(crate) struct QueueCapabilities {
    /// Its consumers can share their channel's prefetch.
    pub global_prefetch: bool,
    /// `queue.delete` takes `if-unused` and `if-empty`.
    pub conditional_delete: bool,
    /// `basic.get` works even with a single active consumer.
    pub get_beside_single_active: bool,
}

impl QueueKind {
    pub(crate) fn capabilities(self) -> QueueCapabilities {
        match self {
            Self::Classic | Self::Delay => QueueCapabilities {
                global_prefetch: true,
                conditional_delete: true,
                get_beside_single_active: true,
            },
            Self::Quorum => QueueCapabilities {
                global_prefetch: false,
                conditional_delete: false,
                get_beside_single_active: false,
            },
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Classic => "classic",
            Self::Quorum => "quorum",
            Self::Delay => "delay",
        }
    }

    /// Fails with the reason.
    pub(super) fn parse(name: &str) -> Result<Self, String> {
        match name {
            "classic" | "rabbit_classic_queue" => Ok(Self::Classic),
            "quorum" | "rabbit_quorum_queue" => Ok(Self::Quorum),
            "stream" | "rabbit_stream_queue" => {
                Err("streams are not supported by Leveret; use a classic or a quorum queue".into())
            }
            _ => Err(format!("unsupported queue type '{name}'")),
        }
    }
}

impl fmt::Display for QueueKind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// A queue as a declaration describes it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct QueueSpec {
    pub name: Name,
    pub durable: bool,
    pub auto_delete: bool,
    /// A connection of the node that it lives on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<ConnectionId>,
    /// The node that it is to live on, if not the one that declares it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub home: Option<NodeId>,
    #[serde(with = "json::exact")]
    pub arguments: TableBuf,
}

/// A queue that exists: its declaration, its place, and the settings that its arguments and policies give it.
#[derive(Clone, Debug)]
pub struct QueueDef {
    /// For a queue of another node, this is the shard of its stand-in.
    pub address: QueueAddress,
    /// The node that it lives on, whose id changes if it rejoins the cluster. For a replicated queue this is one of
    /// the wanted members, which campaigns first when the queue is new.
    pub home: NodeId,
    pub is_local: bool,
    /// In a cluster, quorum queues and those of delayed exchanges are replicated.
    pub replicas: Option<Arc<Replicas>>,
    /// Whether it and its bindings have records. A cluster stores every queue, since one node's restart must
    /// not forget the transient queues of the others.
    pub(crate) is_stored: bool,
    pub vhost: Name,
    pub name: Name,
    pub kind: QueueKind,
    /// Whether it survives a restart, which an exclusive queue never does.
    pub durable: bool,
    pub auto_delete: bool,
    /// A connection of its home node. See [`Self::local_owner`].
    pub owner: Option<ConnectionId>,
    pub arguments: TableBuf,
    pub policies: Policies,
    pub settings: Arc<QueueSettings>,
}

/// Names the queue as error texts do.
impl fmt::Display for QueueDef {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.resource().fmt(f)
    }
}

impl QueueDef {
    pub(super) fn resource(&self) -> Resource<'_> {
        Resource::queue(&self.vhost, &self.name)
    }

    pub(super) fn spec(&self) -> QueueSpec {
        let Self { name, durable, auto_delete, owner, arguments, .. } = self.clone();
        QueueSpec { name, durable, auto_delete, owner, home: Some(self.home), arguments }
    }

    /// The hidden queue of a delayed exchange has no record, because the exchange's record holds its id.
    pub(super) fn record(&self) -> Option<TopologyRecord> {
        (self.is_stored && self.kind != QueueKind::Delay).then(|| TopologyRecord::Queue {
            vhost: self.vhost.clone(),
            id: self.address.id.0,
            kind: self.kind,
            queue: self.spec(),
            replicas: self.replicas.clone(),
        })
    }

    /// Its home, if that is another node.
    pub fn remote_home(&self) -> Option<NodeId> {
        (!self.is_local).then_some(self.home)
    }

    /// The connection that it is exclusive to, if that is one of this node's.
    pub fn local_owner(&self) -> Option<ConnectionId> {
        self.owner.filter(|_| self.is_local)
    }

    fn check_access(&self, connection: ConnectionId) -> Result<(), AmqpError> {
        if self.owner.is_none() || self.local_owner() == Some(connection) {
            Ok(())
        } else {
            Err(self.locked())
        }
    }

    fn locked(&self) -> AmqpError {
        refusal!(
            ResourceLocked,
            "cannot obtain exclusive access to locked {}. It could be originally declared on another \
             connection or the exclusive property value does not match that of the original declaration.",
            self.resource()
        )
    }
}

impl Vhost {
    /// Finds a queue, unless it is exclusive to another connection.
    pub(crate) fn queue_for(
        &self,
        connection: ConnectionId,
        name: &str,
    ) -> Result<&Arc<QueueDef>, AmqpError> {
        let queue = self.queue(name).ok_or_else(|| Resource::queue(self.name(), name).not_found())?;
        queue.check_access(connection)?;
        Ok(queue)
    }

    /// The type that a declaration asks for. The vhost's default type is used only for a durable queue that is not
    /// auto-delete, since any other has to be classic.
    fn requested_type<'a>(&'a self, spec: &'a QueueSpec) -> Value<'a> {
        match spec.arguments.as_table().get(QUEUE_TYPE) {
            Some(given) if given != "undefined".into() => given,
            _ if spec.durable && !spec.auto_delete => self.info().default_queue_type.as_str().into(),
            _ => QueueKind::Classic.name().into(),
        }
    }

    /// Returns the existing queue of this name, if any. Fails if `spec` differs from it.
    pub fn equivalent_queue(&self, spec: &QueueSpec) -> Result<Option<&Arc<QueueDef>>, AmqpError> {
        let Some(queue) = self.queue(&spec.name) else { return Ok(None) };
        let is_at_home = spec.home.map_or(queue.is_local, |home| home == queue.home);
        if spec.owner != queue.owner || spec.owner.is_some() && !is_at_home {
            return Err(queue.locked());
        }
        arguments::check_same_flag("durable", queue.resource(), spec.durable, queue.durable)?;
        arguments::check_same_flag("auto_delete", queue.resource(), spec.auto_delete, queue.auto_delete)?;
        for (name, _) in arguments::of_queue(queue.kind) {
            let (received, current) = if name == QUEUE_TYPE {
                let requested = self.requested_type(spec);
                let known = requested.as_str().and_then(|name| QueueKind::parse(name).ok());
                (Some(known.map_or(requested, |kind| kind.name().into())), Some(queue.kind.name().into()))
            } else {
                (spec.arguments.as_table().get(name), queue.arguments.as_table().get(name))
            };
            arguments::check_same(name, queue.resource(), received, current)?;
        }
        Ok(Some(queue))
    }

    /// Checks the declaration of a new queue, and returns its kind.
    pub(crate) fn check_new_queue(&self, spec: &QueueSpec) -> Result<QueueKind, AmqpError> {
        let queue = Resource::queue(self.name(), &spec.name);
        let requested = self.requested_type(spec);
        let kind = match requested.as_str() {
            Some(name) => QueueKind::parse(name).map_err(|reason| format!("\"{reason}\"")),
            None => Err(format!("{{unacceptable_type,{}}}", requested.type_name())),
        };
        let kind = kind.map_err(|reason| arguments::invalid(QUEUE_TYPE, queue, reason))?;
        arguments::check_queue_arguments(spec.arguments.as_table(), kind, queue)?;
        let classic_only = [
            ("auto-delete", spec.auto_delete),
            ("exclusive-owner", spec.owner.is_some()),
            ("non-durable", !spec.durable),
        ];
        match classic_only.into_iter().find(|&(_, set)| set && kind == QueueKind::Quorum) {
            Some((property, _)) => {
                Err(refusal!(PreconditionFailed, "invalid property '{property}' for {queue}"))
            }
            None => Ok(kind),
        }
    }

    pub(crate) fn check_room_for_queue(&self, name: &str) -> Result<(), AmqpError> {
        match self.limits().get(Quotas::QUEUES) {
            Some(limit) if self.queues.len() >= limit => Err(refusal!(
                PreconditionFailed,
                "cannot declare queue '{name}': queue limit in vhost '{}' ({limit}) is reached",
                self.name()
            )),
            _ => Ok(()),
        }
    }
}
