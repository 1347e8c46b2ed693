//! What a publisher can be made to wait for.

use crate::context::Alarm;
use crate::topology::QueueDef;
use crate::types::{NodeId, QueueId, ShardId};

/// What a shard passes commands on to, when they are not for a queue that it hosts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Relay {
    /// The home of queues that are not replicated.
    Node(NodeId),
    /// The leader of a replicated queue.
    Leader(QueueId),
}

impl Relay {
    pub fn to(queue: &QueueDef) -> Option<Self> {
        if queue.replicas.is_some() {
            Some(Self::Leader(queue.address.id))
        } else {
            queue.remote_home().map(Self::Node)
        }
    }
}

/// A queue that the stand-in on the shard `via` serves. With no `node` it is replicated, and with no `queue` this is all
/// that goes to that node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct RemoteTarget {
    pub via: ShardId,
    pub node: Option<NodeId>,
    pub queue: Option<QueueId>,
}

/// Why nothing more should be published to a [`RemoteTarget`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pause {
    Credit,
    /// It stands on the other node.
    Alarm(Alarm),
}

/// Whose credit a publisher has used up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Creditor {
    Shard(ShardId),
    Remote(RemoteTarget),
}
