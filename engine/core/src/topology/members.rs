//! The nodes of a cluster, and what becomes of their queues when they restart, leave or are replaced.

use std::collections::BTreeMap;
use std::sync::Arc;

use imbl::OrdMap;
use serde::{Deserialize, Serialize};

use super::{
    Change, ChangeEffects, Name, QueueDef, QueueSpec, Topology, TopologyRecord, Vhost, are_in_range,
};
use crate::refusal;
use crate::types::{AmqpError, ClusterId, NodeId, QueueId};

/// Every node keeps a link to every other, and the leader hears from each several times a second.
const MAX_MEMBERS: usize = 32;
const SKIPPED_NODE_IDS: u64 = 1000;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub id: NodeId,
    pub name: Name,
    /// Where the other nodes reach it.
    pub address: Name,
    /// Tells one run of the node from the next.
    pub start: u64,
    /// Its replicas hand over the lead and campaign last, and it takes no clients. A restart ends this.
    #[serde(default)]
    pub is_draining: bool,
}

impl Member {
    pub fn new(id: NodeId, name: Name, address: Name, start: u64) -> Self {
        Self { id, name, address, start, is_draining: false }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum MemberChange {
    /// Gives a node a new id. It takes over the durable queues and the replicas of `replaces`. Nothing happens unless
    /// that is still the member of this name.
    Admit { name: Name, address: Name, start: u64, replaces: Option<NodeId> },
    /// The member has begun a new run, so the transient queues of its last one are gone.
    Start(Member),
    /// Deletes the transient queues of a member that has stopped or cannot be reached.
    Leave { node: NodeId, start: u64 },
    /// Begins or ends a drain, unless the member has restarted since.
    Drain { node: NodeId, start: u64, is_draining: bool },
    /// Forgets a member, and deletes its queues, except those that are replicated.
    Remove(NodeId),
    /// Has the replicas on a member wanted elsewhere, as far as there are other members.
    Vacate(NodeId),
    /// Leaves out the ids of queues and nodes that an absent majority may have given out. Queue ids go on from this one.
    SkipIds(u64),
}

#[derive(Clone)]
pub(super) struct Members {
    pub cluster: Option<ClusterId>,
    pub local: NodeId,
    pub by_id: OrdMap<NodeId, Arc<Member>>,
    pub last_id: NodeId,
}

impl Members {
    pub fn alone() -> Self {
        Self { cluster: None, local: NodeId::FIRST, by_id: OrdMap::new(), last_id: NodeId::FIRST }
    }
}

impl Topology {
    /// `None` for a broker that is alone, and for a node that has yet to join.
    pub fn cluster_id(&self) -> Option<ClusterId> {
        self.members.cluster
    }

    /// The node whose shards this copy of the topology names.
    pub fn local_node(&self) -> NodeId {
        self.members.local
    }

    /// In order of id. A broker that is alone has none.
    pub fn members(&self) -> impl Iterator<Item = &Member> {
        self.members.by_id.values().map(Arc::as_ref)
    }

    pub fn member(&self, id: NodeId) -> Option<&Member> {
        self.members.by_id.get(&id).map(Arc::as_ref)
    }

    pub fn member_named(&self, name: &str) -> Option<&Member> {
        self.members().find(|member| &*member.name == name)
    }

    /// Whether `id` was a member once, and no longer is.
    pub fn is_former_member(&self, id: NodeId) -> bool {
        !self.members.by_id.is_empty() && id <= self.members.last_id && self.member(id).is_none()
    }

    /// Whether no node has ever joined the founder.
    pub(crate) fn has_had_one_member(&self) -> bool {
        self.members.last_id == NodeId::FIRST
    }

    /// Whether this node is being drained.
    pub fn is_draining(&self) -> bool {
        self.member(self.local_node()).is_some_and(|member| member.is_draining)
    }

    /// The node that a queue lives on, if the queue exists and that is another node.
    #[inline]
    pub fn remote_home(&self, queue: QueueId) -> Option<NodeId> {
        self.members.cluster?;
        self.queue(queue)?.remote_home()
    }

    pub fn queues_on(&self, home: NodeId) -> impl Iterator<Item = &Arc<QueueDef>> {
        self.queues().filter(move |queue| queue.home == home)
    }

    /// How many queues live on a node, without a walk over them.
    pub fn queue_count_on(&self, home: NodeId) -> usize {
        self.placement.queues_on(home)
    }

    /// Sends each new queue that asks to be balanced to the running node with the fewest.
    pub(crate) fn choose_homes(&self, changes: &mut [Change], is_running: impl Fn(NodeId) -> bool) {
        let running = self.members().filter(|it| is_running(it.id) && !it.is_draining).map(|it| it.id);
        let mut counts: BTreeMap<_, _> = running.map(|id| (id, self.queue_count_on(id))).collect();
        for change in changes {
            if let Change::DeclareQueue { vhost, queue } = change
                && queue.home.is_none()
                && self.vhost(vhost).is_some_and(|vhost| vhost.balances(queue))
                && let Some((&home, count)) = counts.iter_mut().min_by_key(|(_, count)| **count)
            {
                queue.home = Some(home);
                *count += 1;
            }
        }
    }

    pub(super) fn change_members(
        &mut self,
        change: MemberChange,
        effects: &mut ChangeEffects,
    ) -> Result<(), AmqpError> {
        match change {
            MemberChange::Admit { name, address, start, replaces } => {
                if self.member_named(&name).map(|member| member.id) != replaces {
                    return Ok(());
                }
                self.admit(
                    Member::new(NodeId(self.members.last_id.0 + 1), name, address, start),
                    replaces,
                    effects,
                )
            }
            MemberChange::Start(member) => self.restart_member(member, effects),
            MemberChange::Leave { node, start } => match self.member(node) {
                Some(member) if member.start == start => self.delete_transient_queues(node, effects),
                _ => Ok(()),
            },
            MemberChange::Drain { node, start, is_draining } => {
                if let Some(member) = self.member(node).filter(|member| member.start == start) {
                    self.put_member(Member { is_draining, ..member.clone() }, effects);
                }
                Ok(())
            }
            MemberChange::Remove(node) => self.remove_member(node, effects),
            MemberChange::Vacate(node) => {
                self.vacate(node, effects);
                Ok(())
            }
            MemberChange::SkipIds(next_queue) if !are_in_range([next_queue.saturating_mul(2)]) => {
                Err(refusal!(PreconditionFailed, "the ids of queues cannot skip so far"))
            }
            MemberChange::SkipIds(next_queue) => {
                self.queue_ids.skip_shared(next_queue, effects);
                self.members.last_id.0 += SKIPPED_NODE_IDS;
                effects.put(TopologyRecord::LastNodeId(self.members.last_id));
                Ok(())
            }
        }
    }

    fn admit(
        &mut self,
        member: Member,
        replaces: Option<NodeId>,
        effects: &mut ChangeEffects,
    ) -> Result<(), AmqpError> {
        if replaces.is_none() && self.members.by_id.len() >= MAX_MEMBERS {
            return Err(refusal!(PreconditionFailed, "a cluster may have at most {MAX_MEMBERS} nodes"));
        }
        let id = member.id;
        self.members.last_id = id;
        effects.put(TopologyRecord::LastNodeId(id));
        self.put_member(member, effects);
        if let Some(former) = replaces {
            self.delete_transient_queues(former, effects)?;
            for queue in self.queues_on(former).cloned().collect::<Vec<_>>() {
                self.move_queue(&queue, id, queue.replicas.clone(), effects);
            }
            self.forget_member(former, effects);
        }
        self.match_replicas(replaces.map(|former| (former, id)), effects);
        Ok(())
    }

    fn restart_member(&mut self, member: Member, effects: &mut ChangeEffects) -> Result<(), AmqpError> {
        let Some(before) = self.member(member.id).cloned() else { return Ok(()) };
        if self.member_named(&member.name).is_some_and(|named| named.id != member.id) {
            return Err(refusal!(PreconditionFailed, "another member is named '{}'", member.name));
        }
        if before.start != member.start {
            self.delete_transient_queues(member.id, effects)?;
        }
        if before != member {
            self.put_member(member, effects);
        }
        Ok(())
    }

    fn remove_member(&mut self, node: NodeId, effects: &mut ChangeEffects) -> Result<(), AmqpError> {
        if self.members().all(|member| member.id == node) {
            return Err(refusal!(PreconditionFailed, "the last node of a cluster cannot be removed"));
        }
        self.delete_queues_on(node, |queue| queue.replicas.is_none(), effects)?;
        self.forget_member(node, effects);
        self.match_replicas(None, effects);
        Ok(())
    }

    fn put_member(&mut self, member: Member, effects: &mut ChangeEffects) {
        effects.put(TopologyRecord::Member(member.clone()));
        self.members.by_id.insert(member.id, Arc::new(member));
    }

    fn forget_member(&mut self, node: NodeId, effects: &mut ChangeEffects) {
        if let Some(member) = self.members.by_id.remove(&node) {
            effects.remove(TopologyRecord::Member(Arc::unwrap_or_clone(member)));
        }
    }

    fn delete_transient_queues(
        &mut self,
        node: NodeId,
        effects: &mut ChangeEffects,
    ) -> Result<(), AmqpError> {
        self.delete_queues_on(node, |queue| !queue.durable, effects)
    }

    fn delete_queues_on(
        &mut self,
        node: NodeId,
        chosen: impl Fn(&QueueDef) -> bool,
        effects: &mut ChangeEffects,
    ) -> Result<(), AmqpError> {
        let ids: Vec<_> =
            self.queues_on(node).filter(|queue| chosen(queue)).map(|it| it.address.id).collect();
        ids.into_iter().try_for_each(|id| self.delete_queue(id, effects))
    }
}

impl Vhost {
    /// An exclusive queue always lives with its connection.
    fn balances(&self, queue: &QueueSpec) -> bool {
        let Ok(kind) = self.check_new_queue(queue) else { return false };
        let policy = self.policies_for(&queue.name, Some(kind)).definition();
        let locator = ["queue-leader-locator", "queue-master-locator"].into_iter().find_map(|key| {
            queue.arguments.as_table().get(format!("x-{key}")).or_else(|| policy.as_table().get(key))
        });
        // RabbitMQ takes the locators that it has retired for `balanced`.
        let is_balanced = |name| matches!(name, "balanced" | "random" | "least-leaders" | "min-masters");
        queue.owner.is_none() && locator.and_then(|locator| locator.as_str()).is_some_and(is_balanced)
    }
}
