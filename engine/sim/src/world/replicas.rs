//! What the replicas of a queue must agree on, checked after each turn of a shard.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use leveret_core::report::ReplicaReport;
use leveret_core::topology::QueueDef;
use leveret_core::types::{NodeId, QueueId, ShardId};
use leveret_core::{ReplicaContents, ReplicaState, Shard};

use super::World;
use super::schedule::WorldStep;
use crate::history::{NodeIndex, Victims};

/// A queue, in one of its generations.
type Group = (QueueId, u32);

#[derive(Default)]
pub struct Replicas {
    /// By term.
    leaders: BTreeMap<(Group, u64), NodeId>,
    /// By applied index, what the first replica to get there held.
    contents: BTreeMap<(Group, u64), ReplicaContents>,
    /// The groups whose first entry only this node has had. A crash may lose that, and the node then founds them anew.
    unshared: BTreeMap<Group, NodeIndex>,
    /// How far each replica had got when it was last seen, in this run of its node.
    applied: BTreeMap<(NodeIndex, ShardId), Vec<ReplicaState>>,
    /// The node that has won the last election.
    pub newest_leader: Option<NodeIndex>,
}

impl Replicas {
    pub fn forget_run(&mut self, node: NodeIndex) {
        self.applied.retain(|&(other, _), _| other != node);
        for (group, _) in self.unshared.extract_if(.., |_, &mut founder| founder == node) {
            self.contents.remove(&(group, 1));
        }
    }
}

impl World {
    pub(super) fn check_replicas(&mut self, node: NodeIndex, id: ShardId) {
        let shard = &self.brokers[node].cores[id.index()].shard;
        let before = self.replicas.applied.entry((node, id)).or_default();
        if shard.replica_states().eq(before.iter().copied()) {
            return;
        }
        let before = std::mem::replace(before, shard.replica_states().collect());
        let after = self.replicas.applied[&(node, id)].clone();
        for old in &before {
            let new = after.iter().find(|new| new.queue == old.queue);
            check_kept(old, new, shard);
        }
        for state in after.into_iter().filter(|state| !before.contains(state)) {
            self.env.trace(format_args!("node {node} has {state:?}"));
            assert!(!self.losses.has_forfeited(state.node), "{state:?} takes part after losing data");
            self.check_contents(node, id, state);
            if state.is_leader {
                self.note_leader(node, state);
            }
        }
    }

    fn check_contents(&mut self, node: NodeIndex, id: ShardId, state: ReplicaState) {
        if state.applied == 0 {
            return;
        }
        let contents = self.brokers[node].cores[id.index()].shard.replica_contents(state.queue);
        self.env.trace(format_args!("  which holds {contents:?}"));
        let group = (state.queue, state.generation);
        if self.replicas.unshared.get(&group).is_some_and(|&founder| founder != node) {
            self.replicas.unshared.remove(&group);
        }
        match self.replicas.contents.entry((group, state.applied)) {
            Entry::Vacant(first) => {
                first.insert(contents);
                self.replicas.unshared.extend((state.applied == 1).then_some((group, node)));
            }
            Entry::Occupied(agreed) => {
                assert_eq!(&contents, agreed.get(), "{state:?} differs from another replica")
            }
        }
    }

    fn note_leader(&mut self, node: NodeIndex, state: ReplicaState) {
        if let Some(other) =
            self.replicas.leaders.insert(((state.queue, state.generation), state.term), state.node)
        {
            return assert_eq!(other, state.node, "a term has two leaders: {state:?}");
        }
        self.env.count("elections");
        self.replicas.newest_leader = Some(node);
        // The first steps of a new leader are the most delicate, and chance would seldom hit them.
        if self.actions_left > 0 && self.env.one_in(self.env.plan.cluster.fault_odds / 6) {
            self.after(self.env.plan.time_for_round_trip() * 3, WorldStep::ClusterFault);
            self.actions_left -= 1;
        }
    }

    pub(super) fn replicated_queues(
        &self,
        node: NodeIndex,
    ) -> impl Iterator<Item = (&QueueDef, Option<ReplicaReport>)> {
        let broker = &self.brokers[node];
        let queues = broker.control.topology().queues().filter(|def| def.replicas.is_some());
        queues
            .map(|def| (&**def, broker.cores[def.address.shard.index()].shard.replica_report(def.address.id)))
    }

    /// As `rebalance` does. No client should notice.
    pub(super) fn move_leaders(&mut self, from: NodeIndex) {
        if !self.brokers.takes_clients(from) {
            return;
        }
        self.note_fault(Default::default(), Victims::None);
        let queues =
            self.replicated_queues(from).filter_map(|(def, report)| Some((def.address, report?.voters)));
        let mut queues = Vec::from_iter(queues);
        queues.sort_unstable();
        for (address, voters) in queues {
            if let Some(to) = self.env.rng.choice(voters)
                && self.feed(from, address.shard).hand_over(address.id, to)
            {
                self.env.count("handovers");
            }
        }
    }

    /// A queue that the cluster has had for a while, and whose leader some node does not know.
    pub(super) fn find_leaderless(&self, is_new: impl Fn(QueueId) -> bool) -> Option<String> {
        self.find_queue(|def, report| !is_new(def.address.id) && report.leader.is_none())
    }

    /// In a whole cluster, each queue's voters are the members that it wants.
    pub(super) fn find_short_of_replicas(&self, is_new: impl Fn(QueueId) -> bool) -> Option<String> {
        self.find_queue(|def, report| {
            let replicas = def.replicas.as_deref().expect("it is replicated");
            let has_all = replicas.wanted.len() == self.members.len().min(replicas.size)
                && replicas
                    .wanted
                    .iter()
                    .all(|node| report.voters.contains(node) && report.online.contains(node));
            let has_no_other = report.voters.len() + report.learners.len() == replicas.wanted.len();
            let is_complete = has_all && has_no_other;
            !is_new(def.address.id) && !is_complete
        })
    }

    /// Once nothing more happens, every replica has applied the same entries.
    pub(super) fn assert_caught_up(&self) {
        let mut applied = BTreeMap::new();
        for node in self.running() {
            let local = self.brokers[node].control.topology().local_node();
            for (def, report) in self.replicated_queues(node) {
                let report = report.expect("every node knows every queue");
                if report.voters.contains(&local) {
                    let first = *applied.entry(def.address.id).or_insert(report.applied);
                    assert_eq!(first, report.applied, "node {node} is out of step on {def}: {report:?}");
                } else {
                    assert_eq!(report.applied, 0, "node {node} keeps a replica of {def}: {report:?}");
                }
            }
        }
    }

    pub(super) fn newest_queue(&self) -> Option<QueueId> {
        self.running()
            .into_iter()
            .flat_map(|node| self.replicated_queues(node))
            .map(|(def, _)| def.address.id)
            .max()
    }

    fn find_queue(&self, is_flawed: impl Fn(&QueueDef, &ReplicaReport) -> bool) -> Option<String> {
        self.members.iter().find_map(|&node| {
            let mut reports = self.replicated_queues(node).filter_map(|(def, report)| Some((def, report?)));
            let (def, report) = reports.find(|(def, report)| is_flawed(def, report))?;
            Some(format!("node {node} says of {def}, with {:?}: {report:?}", def.replicas))
        })
    }
}

/// A replica goes back only if its queue is deleted or founded anew, or its group has committed its removal.
fn check_kept(old: &ReplicaState, new: Option<&ReplicaState>, shard: &Shard) {
    if new.is_some_and(|new| {
        new.generation > old.generation || new.applied >= old.applied && new.term >= old.term
    }) {
        return;
    }
    let is_member =
        |report: ReplicaReport| report.voters.contains(&old.node) || report.learners.contains(&old.node);
    assert!(!shard.replica_report(old.queue).is_some_and(is_member), "{old:?} has become {new:?}");
}
