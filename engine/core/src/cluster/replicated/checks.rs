//! What only tests look at.

use super::Replicated;
use super::leader::tail_allowance;
use super::member::Member;
use super::stand_in::ALLOWANCE;
use crate::budget::Budget;
use crate::store::{Outline, Store};
use crate::types::{NodeId, QueueId};

/// One member of a queue's group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReplicaState {
    pub queue: QueueId,
    pub generation: u32,
    pub node: NodeId,
    pub term: u64,
    pub is_leader: bool,
    pub applied: u64,
}

/// All that a replica's applied entries have led to, but for the bytes of its messages.
#[derive(Debug, PartialEq, Eq)]
pub struct ReplicaContents {
    term: u64,
    summary: Vec<u8>,
    lanes: Outline,
}

impl ReplicaContents {
    pub(crate) fn of(queue: QueueId, store: &Store) -> Self {
        let applied = store.replica(queue).expect("the queue has a replica here").applied();
        Self { term: applied.term, summary: applied.summary.to_vec(), lanes: store.outline(queue) }
    }
}

impl Replicated {
    pub fn states<'a>(&'a self, store: &'a Store) -> impl Iterator<Item = ReplicaState> + 'a {
        self.queues.values().filter_map(|queue| {
            let (group, id) = (queue.member().map(Member::group)?, queue.def().address.id);
            let hard_state = store.replica(id)?.hard_state();
            Some(ReplicaState {
                queue: id,
                generation: hard_state.generation,
                node: NodeId(hard_state.node),
                term: group.term(),
                is_leader: group.is_leader(),
                applied: group.applied(),
            })
        })
    }

    /// Panics if the tails or the stand-ins hold more than they may. `on_its_way` is what can still reach a stand-in
    /// that has paused its publishers, and each of so many `nodes` can have that much in a tail.
    pub fn check_budget(&self, budget: &Budget, nodes: usize, on_its_way: usize) {
        let (usage, unanswered) = (self.shared.usage, budget.ceiling(ALLOWANCE) + on_its_way);
        assert!(usage.unanswered <= unanswered, "stand-ins may hold {unanswered} bytes: {usage:?}");
        let tails = tail_allowance(budget) + nodes * unanswered;
        assert!(usage.tails <= tails, "tails may hold {tails} bytes: {usage:?}");
    }
}
