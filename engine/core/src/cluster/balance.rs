//! Which leaders should move, so that the nodes lead about as many queues each.

use std::collections::BTreeMap;

use crate::report::ReplicaReport;
use crate::topology::Topology;
use crate::types::{NodeId, QueueId};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Handover {
    pub queue: QueueId,
    pub from: NodeId,
    pub to: NodeId,
}

/// Moves as few as it can. A queue goes only to a voter that is online, wanted and not being drained.
pub fn plan_handovers(groups: &[ReplicaReport], topology: &Topology) -> Vec<Handover> {
    balance(groups, |queue, node| {
        let replicas = topology.queue(queue).and_then(|queue| queue.replicas.as_ref());
        replicas.is_some_and(|replicas| replicas.wanted.contains(&node))
            && topology.member(node).is_some_and(|member| !member.is_draining)
    })
}

fn balance(groups: &[ReplicaReport], may_lead: impl Fn(QueueId, NodeId) -> bool) -> Vec<Handover> {
    let stay =
        |group: &ReplicaReport| group.leader.map(|from| Handover { queue: group.queue, from, to: from });
    let mut plan: Vec<_> = groups.iter().filter_map(|group| Some((group, stay(group)?))).collect();
    let mut counts = BTreeMap::<_, usize>::new();
    plan.iter().for_each(|(_, handover)| *counts.entry(handover.from).or_default() += 1);
    // Each move lowers the sum of the squares of the counts, so this ends.
    let mut has_moved = true;
    while std::mem::take(&mut has_moved) {
        for (group, Handover { queue, to: leader, .. }) in &mut plan {
            let count = |node: &NodeId| counts.get(node).copied().unwrap_or(0);
            let able =
                group.voters.iter().filter(|&&node| group.online.contains(&node) && may_lead(*queue, node));
            if let Some(next) = able.copied().min_by_key(count).filter(|next| count(next) + 1 < count(leader))
            {
                counts.entry(std::mem::replace(leader, next)).and_modify(|count| *count -= 1);
                *counts.entry(next).or_default() += 1;
                has_moved = true;
            }
        }
    }
    plan.into_iter().map(|(_, handover)| handover).filter(|handover| handover.from != handover.to).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many queues go to each of nodes 1 to 4, if node 1 leads them all and these are online.
    fn moved_to(queues: u64, online: &[u64], drained: u64) -> [usize; 4] {
        let nodes = |ids: &[u64]| ids.iter().copied().map(NodeId).collect();
        let group = |id| ReplicaReport {
            queue: QueueId(id),
            leader: Some(NodeId(1)),
            term: 1,
            voters: nodes(&[1, 2, 3]),
            learners: nodes(&[4]),
            online: nodes(online),
            applied: 1,
            log_end: None,
            lag: Vec::new(),
        };
        let plan = balance(&Vec::from_iter((0..queues).map(group)), |_, node| node.0 != drained);
        [1, 2, 3, 4].map(|node| plan.iter().filter(|handover| handover.to.0 == node).count())
    }

    #[test]
    fn leaders_are_spread_over_the_voters_that_can_take_them() {
        assert_eq!(moved_to(9, &[1, 2, 3, 4], 0), [0, 3, 3, 0]);
        assert_eq!(moved_to(9, &[1, 2, 4], 0), [0, 4, 0, 0]);
        assert_eq!(moved_to(9, &[1, 2, 3], 2), [0, 0, 4, 0]);
        assert_eq!(moved_to(1, &[1, 2, 3], 0), [0; 4]);
    }
}
