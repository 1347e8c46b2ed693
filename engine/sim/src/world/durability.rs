//! A replicated queue confirms or delivers only what a majority has synced, and a replica votes or acknowledges entries
//! only after its sync. Both are checked on the disks, and so rely on nothing that the broker says of its syncs.

use leveret_core::store;
use leveret_core::topology::Topology;
use leveret_core::types::{QueueStatus, ShardId};

use super::World;
use crate::history::{Disposition, MessageIndex, NodeIndex, Publish};
use crate::plan::QueueIndex;

/// A body's first bytes, which no other message has.
const SAMPLE_BYTES: usize = 16;
/// Searching the disks takes long, so outside an outage only one write to a socket in so many leads to it.
const ODDS: u32 = 4;
/// A recovery takes longer still, so only one vote in so many is checked, and one acknowledgement of entries.
const VOTE_ODDS: u64 = 4;
const APPEND_ODDS: u64 = 128;

impl World {
    /// Checks the last of the messages that a client has just seen, which is the least likely to have been synced.
    pub(super) fn check_durability(&mut self) {
        let seen = std::mem::take(&mut self.env.history.just_committed);
        if seen.is_empty() || self.env.history.outages.end() < self.env.now && !self.env.one_in(ODDS) {
            return;
        }
        let Some(&(id, queue)) = seen.iter().rfind(|&&(id, queue)| self.is_surely_stored(id, queue)) else {
            return;
        };
        let body = self.env.history.messages[id].body(id);
        let holders =
            self.members.iter().filter(|&&node| self.machines[node].disk.has_synced(&body[..SAMPLE_BYTES]));
        let majority = self.env.plan.queues[queue].replicas().min(self.losses.fewest_members) / 2 + 1;
        let holders = holders.take(majority).count();
        assert!(
            holders == majority,
            "message {id} of q{queue} is confirmed or delivered, and synced on {holders} node(s)"
        );
        self.env.count("messages found on a majority of disks");
    }

    /// Checks that what a replica has just promised would outlast a power cut at this moment.
    pub(super) fn check_promise(&mut self, node: NodeIndex, id: ShardId) {
        let Some(promise) = self.brokers[node].cores[id.index()].shard.take_promise() else { return };
        let odds = if promise.vote.is_some() { VOTE_ODDS } else { APPEND_ODDS };
        if !self.steps.is_multiple_of(odds) || self.may_be_damaged(node) {
            return;
        }
        let machine = &self.machines[node];
        let topology = Topology::restore(machine.records(), 1).expect("the records are in order");
        if topology.queue_status(promise.queue) == QueueStatus::Deleted {
            return;
        }
        let stores = store::recover(
            &machine.disk.synced_copy(),
            &|id| topology.queue_status(id),
            1,
            self.env.plan.store,
            0,
        );
        let stores = stores.unwrap_or_else(|error| panic!("node {node} would not recover: {error}"));
        assert!(promise.is_kept_by(&stores[0]), "node {node} has sent {promise:?} before its sync");
        self.env.count(if promise.vote.is_some() { "votes found on disk" } else { "entries found on disk" });
    }

    /// Whether the queue must still have the message, on all the nodes that had it at its commit.
    fn is_surely_stored(&self, id: MessageIndex, queue: QueueIndex) -> bool {
        let (history, plan) = (&self.env.history, &self.env.plan.queues[queue]);
        let publish: &Publish = &history.messages[id];
        let may_be_dropped = !plan.is_permanent()
            || plan.ttl_of(publish).is_some()
            || plan.is_limited() && !plan.refuses()
            || plan.delivery_limit.is_some()
            || history.wipes_since(queue, publish.sent, &self.env.plan).next().is_some()
            || history.channels.iter().any(|channel| channel.auto_acked_from.contains(queue));
        let is_settled = || {
            let settlements =
                history.deliveries.iter().filter(|it| it.message == id).filter_map(|it| it.settlement);
            settlements.into_iter().any(|it| it.outcome != Disposition::Requeue)
        };
        publish.size >= SAMPLE_BYTES
            && !publish.is_delayed()
            && self.recovery.all_copies_since.is_some_and(|since| since <= publish.sent)
            && !may_be_dropped
            && !is_settled()
    }
}
