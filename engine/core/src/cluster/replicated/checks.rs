//! What only tests look at.

use std::ops::Range;

use raft::eraftpb::{Message, MessageType};

use super::Replicated;
use super::env::Env;
use super::leader::{MAX_TRANSFERS, tail_allowance};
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

/// What a member has told another that it will still know after a crash.
#[derive(Clone, Copy, Debug)]
pub struct Promise {
    pub queue: QueueId,
    generation: u32,
    term: u64,
    /// The node that it has voted for in this term.
    pub vote: Option<NodeId>,
    /// The last of the entries that it has acknowledged.
    index: u64,
}

impl Promise {
    /// A later term ends both: its leader may replace entries, and the old vote no longer matters.
    pub fn is_kept_by(&self, recovered: &Store) -> bool {
        let Some(replica) = recovered.replica(self.queue) else { return false };
        let (saved, last_index) =
            (replica.hard_state(), replica.applied().index + replica.unapplied().count() as u64);
        let has_both = self.vote.is_none_or(|vote| vote.0 == saved.vote) && last_index >= self.index;
        saved.generation == self.generation && (saved.term > self.term || saved.term == self.term && has_both)
    }
}

impl Env<'_> {
    pub(super) fn note_promise(&mut self, sent: &Message) {
        let (vote, index) = match sent.msg_type {
            _ if sent.reject => return,
            MessageType::MsgRequestVote => (Some(self.local()), 0),
            MessageType::MsgRequestVoteResponse => (Some(NodeId(sent.to)), 0),
            MessageType::MsgAppendResponse => (None, sent.index),
            _ => return,
        };
        let (queue, generation) = (self.queue(), self.replicas.generation);
        self.shared.last_promise = Some(Promise { queue, generation, term: sent.term, vote, index });
    }
}

impl Replicated {
    pub fn take_promise(&mut self) -> Option<Promise> {
        self.shared.last_promise.take()
    }

    pub fn unanswered_operations(&self, queue: QueueId) -> Option<Range<u64>> {
        self.queues.get(queue)?.unanswered_operations()
    }

    /// Panics if too many transfers are under way, or a follower has been sent more than a `window` and one more chunk
    /// beyond what its store had room for.
    pub fn check_transfers(&self, nodes: usize, window: usize, largest_block: usize) {
        // One queue may begin a transfer to each of its followers at once.
        assert!(
            self.shared.usage.transfers < MAX_TRANSFERS + nodes,
            "too many transfers: {:?}",
            self.shared.usage
        );
        for member in self.queues.values().filter_map(|queue| queue.member()) {
            let (staged, most) = (member.staged_excess(), 2 * (window + largest_block) as u64);
            assert!(staged <= most, "{staged} bytes are staged without room, and {most} may be");
        }
    }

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
