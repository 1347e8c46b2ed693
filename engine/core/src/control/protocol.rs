//! What shards and control say to each other. The parent module gives the order.

use std::sync::Arc;
use std::time::Duration;

use crate::access::Session;
use crate::cluster::peer::Identity;
use crate::refusal;
use crate::topology::{Change, QueueAddress, QueueDef, Topology};
use crate::types::{AmqpError, ChannelId, ConnectionId, ExchangeId, QueueId, ShardId, WallTime};

#[derive(Debug)]
pub enum ControlRequest {
    Change(Change),
    /// Any `if-unused` or `if-empty` condition has been checked by the queue itself.
    DeleteQueue(QueueId),
    /// Counts the connection. It is refused only if the caller waits for a reply.
    OpenConnection(Session),
    /// Deletes the connection's exclusive queues and stops counting it. A connection that never opened may
    /// send this too.
    CloseConnection(ConnectionId),
    /// Counts the channel. It is refused only if the caller waits for a reply.
    OpenChannel(ConnectionId),
    CloseChannel(ConnectionId),
    /// Changes nothing, and is answered once every shard has all the changes that came before it.
    Sync,
    /// As `Sync`, but for the changes that came before it on any node. It costs an entry in the cluster's log.
    SyncWithCluster,
    /// A leader has proved that this node has forgotten entries which it acknowledged, so it must rejoin under a new id.
    LostData,
    /// How many journal batches the shard has synced in this run. Only a node of a cluster says so.
    Synced {
        shard: ShardId,
        batches: u64,
    },
    /// The shard has taken on this version of the topology.
    Applied {
        shard: ShardId,
        version: u64,
    },
}

/// Who waits for control's reply.
#[derive(Clone, Copy, Debug)]
pub enum Caller {
    OpeningConnection(ConnectionId),
    Channel(ChannelId),
    ClosingConnection(ConnectionId),
}

impl Caller {
    pub fn shard(self) -> ShardId {
        match self {
            Self::OpeningConnection(connection) | Self::ClosingConnection(connection) => connection.shard(),
            Self::Channel(channel) => channel.shard(),
        }
    }
}

#[derive(Debug)]
pub struct Call {
    pub request: ControlRequest,
    pub reply_to: Option<Caller>,
}

#[derive(Clone, Debug)]
pub enum Notice {
    Update(Arc<Update>),
    /// Every shard has this version.
    AppliedEverywhere(u64),
    /// Who this node is to the others, once it is a member of a cluster.
    Identity(Identity),
    /// In a cluster, the shard may route by its topology until then.
    Lease(WallTime),
    Reply {
        to: Caller,
        result: Result<(), AmqpError>,
    },
}

#[derive(Debug)]
pub struct Update {
    pub topology: Arc<Topology>,
    /// Queues that are new, or whose policies, home or replicas changed.
    pub configured: Vec<Arc<QueueDef>>,
    pub removed: Vec<QueueAddress>,
    pub removed_exchanges: Vec<ExchangeId>,
    /// Whether a user or a vhost was deleted, in which case each shard checks its sessions.
    pub revoked: bool,
}

/// How long a node goes on without a lease before it sends its clients elsewhere.
const LEASE_GRACE: Duration = Duration::from_secs(10);

/// Where a node stands with its cluster. A broker that is alone always holds its lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LeaseState {
    Held,
    /// Publishes and changes wait, as they do through an election.
    Lapsed,
    /// Clients are closed and refused.
    Lost,
}

impl LeaseState {
    #[inline]
    pub fn at(now: WallTime, until: WallTime) -> Self {
        if now < until {
            Self::Held
        } else if now < until + LEASE_GRACE {
            Self::Lapsed
        } else {
            Self::Lost
        }
    }

    /// When it gives way to the next state, unless the lease is renewed.
    pub fn ends_at(self, until: WallTime) -> Option<WallTime> {
        match self {
            Self::Held => Some(until),
            Self::Lapsed => Some(until + LEASE_GRACE),
            Self::Lost => None,
        }
    }
}

pub(crate) fn no_majority() -> AmqpError {
    refusal!(ConnectionForced, "this node cannot reach a majority of its cluster; connect to another node")
}

pub(crate) fn draining() -> AmqpError {
    refusal!(ConnectionForced, "Node was put into maintenance mode")
}
