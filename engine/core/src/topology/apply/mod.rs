//! Applying changes to a topology, and noting what the disk and the shards must hear of.

mod administration;
mod resources;

use std::collections::BTreeSet;
use std::sync::Arc;

pub(super) use self::resources::DelayQueue;
use super::{Change, QueueAddress, RecordWrite, Rejection, Topology, TopologyRecord, Vhost};
use crate::refusal;
use crate::types::{AmqpError, ExchangeId, NodeId, QueueId};

/// The node that asked for some changes. New queues live there.
#[derive(Clone, Copy)]
pub(crate) struct Origin<'a> {
    pub node: NodeId,
    /// The members that it could not reach, which are the last to be given a new queue's replicas.
    pub absent: &'a [NodeId],
}

impl From<NodeId> for Origin<'_> {
    fn from(node: NodeId) -> Self {
        Self { node, absent: &[] }
    }
}

/// What applying some changes leaves for the disk and the shards to do.
#[derive(Default)]
pub(crate) struct ChangeEffects {
    pub changed: bool,
    pub writes: Vec<RecordWrite>,
    /// Queues that are new or have new policies, a new home or other replicas. Some may since have been removed.
    pub configured: Vec<QueueId>,
    pub removed: Vec<QueueAddress>,
    pub removed_exchanges: Vec<ExchangeId>,
    /// Whether a user or a vhost was deleted.
    pub revoked: bool,
    /// What the topology's footprint has yet to take in.
    growth: i64,
    /// The vhosts whose policies changed. They are matched once, after the last change of a list.
    stale_policies: BTreeSet<super::Name>,
}

impl ChangeEffects {
    pub fn merge(&mut self, later: Self) {
        self.changed |= later.changed;
        self.writes.extend(later.writes);
        self.configured.extend(later.configured);
        self.removed.extend(later.removed);
        self.removed_exchanges.extend(later.removed_exchanges);
        self.revoked |= later.revoked;
    }

    /// Marks the topology as changed. `write` is `None` if what changed is not stored.
    fn note(&mut self, write: Option<RecordWrite>) {
        self.changed = true;
        self.writes.extend(write);
    }

    pub(super) fn put(&mut self, record: TopologyRecord) {
        self.note(Some(RecordWrite::Put(record)));
    }

    pub(super) fn remove(&mut self, record: TopologyRecord) {
        self.note(Some(RecordWrite::Remove(record)));
    }
}

impl Topology {
    /// Returns the topology that `changes` would lead to, and leaves this one as it is.
    pub fn preview(&self, changes: Vec<Change>) -> Result<Self, Rejection> {
        self.with_changes(changes, u64::MAX).map(|(topology, _)| topology)
    }

    /// A change is refused if it adds to the footprint and leaves that above `max_footprint`.
    pub(crate) fn with_changes(
        &self,
        changes: impl IntoIterator<Item = Change>,
        max_footprint: u64,
    ) -> Result<(Self, ChangeEffects), Rejection> {
        self.with_changes_from(self.local_node().into(), changes, max_footprint)
    }

    /// The outcome is the same on every node.
    pub(crate) fn with_changes_from(
        &self,
        origin: Origin,
        changes: impl IntoIterator<Item = Change>,
        max_footprint: u64,
    ) -> Result<(Self, ChangeEffects), Rejection> {
        let (mut topology, mut effects) = (self.clone(), ChangeEffects::default());
        for (index, change) in changes.into_iter().enumerate() {
            topology.apply(change, origin, &mut effects).map_err(|error| Rejection { index, error })?;
            let grows = effects.growth > 0;
            topology.count_growth(&mut effects);
            if grows && topology.footprint > max_footprint {
                return Err(Rejection { index, error: out_of_memory(max_footprint) });
            }
        }
        for vhost in std::mem::take(&mut effects.stale_policies) {
            topology.match_policies(&vhost, &mut effects);
        }
        Ok((topology, effects))
    }

    pub(super) fn count_growth(&mut self, effects: &mut ChangeEffects) {
        self.footprint = self.footprint.saturating_add_signed(std::mem::take(&mut effects.growth));
    }

    /// After an error, both `self` and `effects` must be thrown away.
    pub(super) fn apply(
        &mut self,
        change: Change,
        origin: Origin,
        effects: &mut ChangeEffects,
    ) -> Result<(), AmqpError> {
        match change {
            Change::DeclareQueue { vhost, queue } => self.declare_queue(&vhost, queue, origin, effects),
            Change::DeleteQueue(id) => self.delete_queue(id, effects),
            Change::DeclareExchange { vhost, exchange } => {
                self.declare_exchange(&vhost, exchange, origin, effects)
            }
            Change::DeleteExchange { vhost, name, if_unused } => {
                self.delete_exchange(&vhost, name, if_unused, effects)
            }
            Change::Bind { vhost, binding } => self.vhost_mut(&vhost)?.bind(binding, effects),
            Change::Unbind { vhost, binding } => self.unbind(&vhost, vec![Arc::new(binding)], effects),
            Change::PutVhost(info) => self.put_vhost(info, effects),
            Change::DeleteVhost(name) => self.delete_vhost(&name, effects),
            Change::PutUser { name, password, tags } => self.put_user(name, password, tags, effects),
            Change::DeleteUser(name) => self.delete_user(&name, effects),
            Change::SetVhostLimit { vhost, limit, value } => {
                self.vhost_mut(&vhost)?.set_limit(&limit, value, effects)
            }
            Change::SetUserLimit { user, limit, value } => self.set_user_limit(&user, &limit, value, effects),
            Change::SetPermission { vhost, user, permission } => {
                self.user_mut(&user)?;
                self.vhost_mut(&vhost)?.set_permission(user, permission, effects);
                Ok(())
            }
            Change::SetTopicPermission { vhost, user, exchange, permission } => {
                self.user_mut(&user)?;
                self.vhost_mut(&vhost)?.set_topic_permission(user, exchange, permission, effects)
            }
            Change::PutPolicy { vhost, policy } => self.vhost_mut(&vhost)?.put_policy(policy, effects),
            Change::DeletePolicy { vhost, kind, name } => {
                self.vhost_mut(&vhost).map(|vhost| vhost.delete_policy(kind, name, effects))
            }
            Change::PutParameter { vhost, parameter } => {
                self.vhost_mut(&vhost)?.put_parameter(parameter, effects)
            }
            Change::DeleteParameter { vhost, component, name } => {
                self.vhost_mut(&vhost).map(|vhost| vhost.delete_parameter(component, name, effects))
            }
            Change::SetGlobalParameter { name, value } => self.set_global_parameter(name, value, effects),
            Change::Members(change) => self.change_members(change, effects),
            Change::Replicas { queue, change } => self.change_replicas(queue, change, effects),
        }
    }

    pub(super) fn vhost_mut(&mut self, name: &str) -> Result<&mut Vhost, AmqpError> {
        self.vhosts.get_mut(name).map(Arc::make_mut).ok_or_else(|| refusal!(NotFound, "no vhost '{name}'"))
    }
}

fn out_of_memory(max_footprint: u64) -> AmqpError {
    refusal!(
        PreconditionFailed,
        "queues, exchanges and bindings have used the {} MiB of memory that they may take; delete some, or raise --memory-limit",
        max_footprint >> 20
    )
}

/// Names have to fit AMQP's short strings, though HTTP could carry longer ones.
pub(super) fn check_length(what: &str, name: &str) -> Result<(), AmqpError> {
    if name.len() > u8::MAX.into() {
        return Err(refusal!(
            PreconditionFailed,
            "the {what} has {} bytes, and may have at most 255",
            name.len()
        ));
    }
    Ok(())
}

fn check_name(name: &str) -> Result<(), AmqpError> {
    if name.is_empty() {
        return Err(refusal!(PreconditionFailed, "the name is empty"));
    }
    check_length("name", name)
}
