//! The Raft groups of replicated queues. Leaders announce themselves to every node, so this node's own shards know
//! where each queue is, and who votes in it.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use leveret_core::cluster::balance::Handover;
use leveret_core::report::ReplicaReport;
use leveret_core::topology::{QueueDef, Replicas};
use leveret_core::types::{NodeId, QueueId};
use leveret_engine::Stopped;
use serde::{Deserialize, Serialize};

use super::{Placed, Question, Unanswered, View};
use crate::http::time;

/// How long one request waits, in all, for elections that are about to end.
const ELECTION_WAIT: Duration = Duration::from_secs(1);
const ELECTION_POLL: Duration = Duration::from_millis(20);

/// A replicated queue, as one node sees it.
pub struct Group {
    pub queue: Arc<QueueDef>,
    pub report: ReplicaReport,
}

impl Group {
    pub fn replicas(&self) -> &Replicas {
        self.queue.replicas.as_ref().expect("only a replicated queue has a group")
    }

    /// The founders, until a leader has said otherwise.
    pub fn voters(&self) -> &[NodeId] {
        if self.report.voters.is_empty() { &self.replicas().founders } else { &self.report.voters }
    }

    pub fn online_voters(&self) -> impl Iterator<Item = NodeId> {
        self.report.voters.iter().copied().filter(|node| self.report.online.contains(node))
    }

    /// Those that have a replica or are to get one. Some may be former members of the cluster.
    pub fn members(&self) -> BTreeSet<NodeId> {
        self.report
            .voters
            .iter()
            .chain(&self.report.learners)
            .chain(&self.replicas().wanted)
            .copied()
            .collect()
    }

    /// Whether it would have no majority without the vote that `node` now gives.
    pub fn needs(&self, node: NodeId) -> bool {
        self.online_voters().any(|voter| voter == node) && !self.is_majority(self.online_voters().count() - 1)
    }

    /// Whether a replica that it should have is away, or has yet to catch up.
    pub fn is_short(&self) -> bool {
        self.replicas().wanted.iter().any(|&node| self.online_voters().all(|voter| voter != node))
    }

    pub fn is_majority(&self, voters: usize) -> bool {
        2 * voters > self.voters().len()
    }

    fn is_electing(&self) -> bool {
        self.report.leader.is_none()
            && (self.report.voters.is_empty() || self.is_majority(self.online_voters().count()))
    }
}

/// A queue that cannot elect a leader with the nodes that are running.
pub struct Stalled {
    pub group: Group,
    /// The running node with the most of its log, if any has some.
    pub fullest: Option<NodeId>,
}

impl View {
    /// Leaves out the queues that are not replicated, and those that have gone.
    pub async fn groups_of(&self, queues: &[Arc<QueueDef>]) -> Result<HashMap<QueueId, Group>, Stopped> {
        let replicated = || queues.iter().filter(|queue| queue.replicas.is_some());
        let mut groups = HashMap::new();
        let mut unsettled: Vec<_> = replicated().map(|queue| queue.address.id).collect();
        while !unsettled.is_empty() {
            groups.extend(self.join_up(ReplicaReports(unsettled).answer(self).await?));
            unsettled = groups.iter().filter(|(_, group)| group.is_electing()).map(|(&id, _)| id).collect();
            if unsettled.is_empty()
                || time::now().since(*self.silence.first_wait.get_or_init(time::now)) >= ELECTION_WAIT
            {
                break;
            }
            tokio::time::sleep(ELECTION_POLL).await;
        }
        Ok(groups)
    }

    /// Those of all vhosts and of delayed exchanges, in order of vhost and name.
    pub async fn all_groups(&self) -> Result<Vec<Group>, Stopped> {
        let queues: Vec<_> =
            self.topology.queues().filter(|queue| queue.replicas.is_some()).cloned().collect();
        let mut groups: Vec<_> = self.groups_of(&queues).await?.into_values().collect();
        groups.sort_by(|a, b| (&a.queue.vhost, &a.queue.name).cmp(&(&b.queue.vhost, &b.queue.name)));
        Ok(groups)
    }

    fn join_up(&self, reports: HashMap<QueueId, ReplicaReport>) -> impl Iterator<Item = (QueueId, Group)> {
        let group = |id, report| Some((id, Group { queue: self.topology.queue(id)?.clone(), report }));
        reports.into_iter().filter_map(move |(id, report)| group(id, report))
    }

    /// The node that has a queue's figures and serves its messages: its leader if it is replicated, and else its home.
    pub async fn host_of(&self, queue: &Arc<QueueDef>) -> Result<NodeId, Unanswered> {
        let groups = self.groups_of(std::slice::from_ref(queue)).await?;
        host(queue, groups.get(&queue.address.id)).ok_or_else(|| Unanswered::Leaderless(queue.to_string()))
    }

    /// Asks every node, since only a queue's members know who votes in it while it has no leader.
    pub async fn stalled_queues(&self) -> Result<Vec<Stalled>, Stopped> {
        let mut groups = self.all_groups().await?;
        groups.retain(|group| group.report.leader.is_none());
        let ids: Vec<_> = groups.iter().map(|group| group.queue.address.id).collect();
        let answers = if ids.is_empty() { Vec::new() } else { self.ask_all(ReplicaReports(ids)).await? };
        let judge = |Group { queue, .. }| {
            let reports = answers
                .iter()
                .filter_map(|it| Some(Placed { node: it.node, item: it.get(&queue.address.id)? }));
            let reports: Vec<_> = reports.collect();
            let fullest = reports.iter().filter(|it| it.log_end.is_some()).max_by_key(|it| it.log_end);
            let fullest = fullest.map(|it| it.node);
            let report =
                reports.iter().max_by_key(|it| (!it.voters.is_empty(), it.term, it.log_end))?.item.clone();
            let group = Group { queue, report };
            let running = reports.iter().filter(|it| group.voters().contains(&it.node)).count();
            let is_led = reports.iter().any(|it| it.leader == Some(it.node));
            (!is_led && !group.is_majority(running)).then_some(Stalled { group, fullest })
        };
        Ok(groups.into_iter().filter_map(judge).collect())
    }

    /// Asks each leader to begin. Nothing shows whether it has succeeded but the queue's next leader.
    pub async fn hand_over(&self, handovers: &[Handover]) -> Result<(), Stopped> {
        let by_leader = handovers.iter().map(|handover| (handover.from, (handover.queue, handover.to)));
        self.ask_about(by_leader.collect(), HandOver).await.map(drop)
    }

    /// The names of those of `nodes` that are still members, in order.
    pub fn names_of(&self, nodes: impl IntoIterator<Item = NodeId>) -> Vec<&str> {
        let members = nodes.into_iter().filter(|&node| self.topology.member(node).is_some());
        let mut names: Vec<_> = members.map(|node| self.name_of(node)).collect();
        names.sort_unstable();
        names
    }
}

/// `None` for a replicated queue that has no leader.
pub fn host(queue: &QueueDef, group: Option<&Group>) -> Option<NodeId> {
    if queue.replicas.is_some() { group?.report.leader } else { Some(queue.home) }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ReplicaReports(pub Vec<QueueId>);

impl Question for ReplicaReports {
    const NAME: &str = "replica_reports";
    type Answer = HashMap<QueueId, ReplicaReport>;

    async fn answer(self, here: &View) -> Result<Self::Answer, Stopped> {
        here.node
            .engine
            .replica_reports(self.0.into_iter().filter_map(|id| here.address_of(id)).collect())
            .await
    }
}

#[derive(Serialize, Deserialize)]
pub struct HandOver(Vec<(QueueId, NodeId)>);

impl Question for HandOver {
    const NAME: &str = "hand_over";
    type Answer = ();

    async fn answer(self, here: &View) -> Result<(), Stopped> {
        for (queue, to) in self.0.into_iter().filter_map(|(id, to)| Some((here.address_of(id)?, to))) {
            here.node
                .engine
                .ask(queue.shard, move |shard, _| shard.hand_over(queue.id, to))
                .await
                .ok_or(Stopped)?;
        }
        Ok(())
    }
}
