//! The model: virtual hosts, users, policies, exchanges, queues and bindings.
//!
//! A [`Topology`] is an immutable value that all shards share. [`crate::access`], [`crate::planning`] and
//! [`crate::routing`] read it. Only [`crate::control`] changes it, by applying a [`Change`] to a clone.
//! Clones share structure, so a change costs O(log n).

mod apply;
mod arguments;
mod binding;
mod change;
mod consistency;
mod defaults;
mod exchange;
mod footprint;
mod index;
pub mod json;
mod members;
mod password;
mod pattern;
mod permission;
mod placement;
mod policy;
mod queue;
mod queue_ids;
mod record;
mod replica;
mod replication;
mod resource;
mod restart;
mod settings;
mod snapshot;
#[cfg(test)]
mod tests;
mod user;
mod vhost;

use std::fmt;
use std::sync::Arc;

use imbl::{OrdMap, OrdSet};

pub(crate) use apply::{ChangeEffects, Origin};
pub(crate) use arguments::{check_consumer_arguments, exchange_argument};
pub use binding::{Binding, Destination};
pub use change::{Change, Rejection};
pub(crate) use consistency::{are_distinct_nodes, are_in_range};
pub use defaults::{DefaultLogin, TopologyDefaults};
pub(crate) use exchange::ALTERNATE_EXCHANGE;
pub use exchange::{Exchange, ExchangeSpec};
pub(crate) use index::{BindingTarget, MatchScratch};
pub use members::{Member, MemberChange};
pub use password::{HashAlgorithm, PasswordHash};
pub use pattern::Pattern;
pub use permission::{Permission, Right, TopicPermission};
pub use policy::{ApplyTo, Policies, Policy, PolicyKind};
pub use queue::{QueueAddress, QueueDef, QueueKind, QueueSpec};
pub use record::{RecordWrite, TopologyRecord};
pub use replica::{
    AppliedState, EntryContent, LogEntry, Progress, ProposalId, RejoinStep, ReplicaRecord, RoleChange,
};
pub use replication::{ReplicaChange, Replicas};
pub(crate) use resource::Resource;
pub use settings::{DeadLetterTarget, Overflow, QueueSettings, Retry, RetryType};
pub(crate) use user::GUEST;
pub use user::{Quotas, User};
pub use vhost::{Parameter, Vhost, VhostInfo};

use self::members::Members;
use self::placement::Placement;
use self::queue_ids::QueueIds;
use crate::types::{ConnectionId, ExchangeId, NodeId, QueueId};

pub type Name = Arc<str>;

/// The map for whatever routing looks up. Its hasher has no random seed, so that a simulation repeats exactly.
type HashMap<K, V> =
    imbl::GenericHashMap<K, V, rustc_hash::FxBuildHasher, imbl::shared_ptr::DefaultSharedPtr>;

#[derive(Clone)]
pub struct Topology {
    version: u64,
    vhosts: HashMap<Name, Arc<Vhost>>,
    users: OrdMap<Name, Arc<User>>,
    global_parameters: OrdMap<Name, Arc<serde_json::Value>>,
    /// Serves while there is no global parameter `cluster_name`. It is not stored.
    default_cluster_name: Name,
    queues: OrdMap<QueueId, Arc<QueueDef>>,
    exclusive_queues: OrdSet<(NodeId, ConnectionId, QueueId)>,
    members: Members,
    placement: Placement,
    queue_ids: QueueIds,
    last_exchange: ExchangeId,
    footprint: u64,
    default_queue_type: QueueKind,
}

impl Topology {
    /// Makes a topology with no vhost and no user.
    fn empty(shards: usize) -> Self {
        Self {
            version: 0,
            vhosts: HashMap::default(),
            users: OrdMap::new(),
            global_parameters: OrdMap::new(),
            default_cluster_name: "leveret".into(),
            queues: OrdMap::new(),
            exclusive_queues: OrdSet::new(),
            members: Members::alone(),
            placement: Placement::new(shards),
            queue_ids: QueueIds::new(),
            last_exchange: ExchangeId::default(),
            footprint: 0,
            default_queue_type: QueueKind::Classic,
        }
    }

    pub fn version(&self) -> u64 {
        self.version
    }

    pub(crate) fn set_version(&mut self, version: u64) {
        self.version = version;
    }

    /// An estimate of the bytes of memory that its queues, exchanges and bindings take.
    pub fn footprint(&self) -> u64 {
        self.footprint
    }

    pub fn cluster_name(&self) -> &str {
        let chosen = self.global_parameters.get("cluster_name").and_then(|name| name.as_str());
        chosen.unwrap_or(&self.default_cluster_name)
    }

    /// The nodes of a cluster keep the name that its id gives them, so that they all have the same.
    pub fn set_default_cluster_name(&mut self, name: Name) {
        if self.cluster_id().is_none() {
            self.default_cluster_name = name;
        }
    }

    pub fn global_parameters(&self) -> impl Iterator<Item = (&Name, &serde_json::Value)> {
        self.global_parameters.iter().map(|(name, value)| (name, &**value))
    }

    pub fn vhost(&self, name: &str) -> Option<&Vhost> {
        self.shared_vhost(name).map(Arc::as_ref)
    }

    #[inline]
    pub(crate) fn shared_vhost(&self, name: &str) -> Option<&Arc<Vhost>> {
        self.vhosts.get(name)
    }

    /// In order of name.
    pub fn vhosts(&self) -> impl Iterator<Item = &Vhost> {
        let mut vhosts: Vec<&Vhost> = self.vhosts.values().map(Arc::as_ref).collect();
        vhosts.sort_unstable_by_key(|vhost| vhost.name());
        vhosts.into_iter()
    }

    pub fn user(&self, name: &str) -> Option<&User> {
        self.users.get(name).map(Arc::as_ref)
    }

    /// In order of name.
    pub fn users(&self) -> impl Iterator<Item = &User> {
        self.users.values().map(Arc::as_ref)
    }

    /// The queues of all vhosts, oldest first. These include the hidden queues of delayed exchanges.
    pub fn queues(&self) -> impl Iterator<Item = &Arc<QueueDef>> {
        self.queues.values()
    }

    pub fn queue_count(&self) -> usize {
        self.queues.len()
    }

    pub fn queue(&self, id: QueueId) -> Option<&Arc<QueueDef>> {
        self.queues.get(&id)
    }

    pub fn queue_named(&self, vhost: &str, name: &str) -> Option<&Arc<QueueDef>> {
        self.vhost(vhost)?.queue(name)
    }

    pub(crate) fn queues_owned_by(&self, node: NodeId, owner: ConnectionId) -> impl Iterator<Item = QueueId> {
        let all = (node, owner, QueueId(0))..=(node, owner, QueueId(u64::MAX));
        self.exclusive_queues.range(all).map(|&(.., id)| id)
    }
}

impl fmt::Debug for Topology {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Topology").field("version", &self.version).finish_non_exhaustive()
    }
}
