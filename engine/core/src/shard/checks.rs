//! Checks that only tests run, since they visit everything that a shard has.

use std::iter::Sum;

use super::Shard;
use crate::budget::{Budget, MemoryUse};
use crate::connection::{self, Connection};
use crate::hosted::Hosted;
use crate::partial_bodies;
use crate::queue::{Queue, Throttle};
#[cfg(feature = "checks")]
use crate::{Promise, ReplicaContents, ReplicaState, types::QueueId};

/// What a shard still holds on behalf of connections. With none left, any of it is a leak.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LeakCheck {
    /// Publishing credit spent, less that owed to others. Over all shards it comes to nothing.
    credit: i64,
    windows: usize,
    held: u64,
    holders: usize,
    /// Bytes of the budget, over all its uses but the buffers of links and the index.
    reserved: usize,
    receipts: usize,
    /// Batches and connections that wait for something.
    waiting: usize,
}

impl Shard {
    /// Panics unless every stored message is in exactly one place, and every count agrees with what it counts.
    pub fn check_invariants(&self) {
        self.cx.store.check_invariants();
        let mut held = 0;
        for hosted in self.hosted.values() {
            match hosted {
                Hosted::Queue(queue) => held += queue.check_invariants(&self.cx.store),
                Hosted::Delay(exchange) => exchange.check_invariants(&self.cx.store),
            }
        }
        assert_eq!(held, self.cx.throttle.held(), "the throttle counts every held message");
        assert_eq!(self.holders(), self.cx.throttle.holders(), "the throttle counts every holder");
        connection::check_invariants(self.connections.values(), &self.cx.shard);
    }

    /// Panics if a use has passed its share or its ceiling by more than its users are allowed in order to make progress.
    /// That allowance depends on the largest frame that any client sends, and the largest message or block.
    pub fn check_budget(&self, largest_frame: usize, largest_message: usize) {
        let (budget, connections) = (&self.cx.shard.budget, self.connections.len());
        // What is held may date from before the shares last shrank.
        let whole = Budget::new(budget.limit() as u64);
        let over_share = |purpose, allowance| (purpose, whole.share(purpose) + allowance);
        let most_of_one = self.connections.values().map(Connection::partial_bytes).max().unwrap_or(0);
        // A connection learns that it must wait only after a read, or after the frames that it had parked.
        let unchecked = whole.share(MemoryUse::ParkedFrames) + connections * 2 * largest_frame;
        let partial_bodies = whole.ceiling(partial_bodies::CEILING) + most_of_one + unchecked;
        // Whatever is on its way when the ceiling is reached may still become a reply.
        let on_its_way = self.cx.shard.outbox.shards()
            * (2 * self.cx.shard.outbox.credit_window()
                + whole.share(MemoryUse::PartialBodies)
                + 2 * largest_message);
        let bounds = [
            over_share(MemoryUse::Input, connections * (connection::MIN_READ + largest_frame)),
            over_share(MemoryUse::ParkedFrames, connections * (connection::MIN_PARKED + 2 * largest_frame)),
            over_share(MemoryUse::Loads, largest_message),
            (MemoryUse::Deliveries, Throttle::bound(&whole) + 2 * largest_message),
            (MemoryUse::PartialBodies, partial_bodies),
            (MemoryUse::Replies, whole.ceiling(connection::REPLIES_CEILING) + on_its_way + unchecked),
        ];
        for (purpose, bound) in bounds {
            let held = budget.held(purpose);
            assert!(held <= bound, "{} hold {held} bytes, and may hold {bound}", purpose.name());
        }
        #[cfg(feature = "checks")]
        if let Some(remote) = &self.remote {
            let nodes = self.cx.shard.topology.members().count();
            remote.replicated.check_budget(&whole, nodes, on_its_way);
            // A store's steps are the longer the fewer shards its node has, and the leader may have only one.
            remote.replicated.check_transfers(
                nodes,
                self.cx.shard.outbox.shards() * self.cx.store.bytes_per_step(),
                largest_message,
            );
        }
    }

    /// The replicas that take part in their groups.
    #[cfg(feature = "checks")]
    pub fn replica_states(&self) -> impl Iterator<Item = ReplicaState> {
        self.remote.iter().flat_map(|remote| remote.replicated.states(&self.cx.store))
    }

    #[cfg(feature = "checks")]
    pub fn replica_contents(&self, queue: QueueId) -> ReplicaContents {
        ReplicaContents::of(queue, &self.cx.store)
    }

    /// The last vote or acknowledgement of entries that a replica has sent since the last call.
    #[cfg(feature = "checks")]
    pub fn take_promise(&mut self) -> Option<Promise> {
        self.remote.as_mut()?.replicated.take_promise()
    }

    /// The numbers of the operations that wait for a replicated queue to commit them.
    #[cfg(feature = "checks")]
    pub fn unanswered_operations(&self, queue: QueueId) -> Option<std::ops::Range<u64>> {
        self.remote.as_ref()?.replicated.unanswered_operations(queue)
    }

    fn holders(&self) -> usize {
        self.hosted.values().filter_map(Hosted::as_queue).map(Queue::holders).sum()
    }

    pub fn leak_check(&self) -> LeakCheck {
        LeakCheck {
            credit: self.cx.shard.outbox.balance(),
            windows: self.cx.throttle.open_windows(),
            held: self.cx.throttle.held_memory(),
            holders: self.holders(),
            reserved: MemoryUse::ALL
                .into_iter()
                .filter(|&purpose| !matches!(purpose, MemoryUse::Links | MemoryUse::Index))
                .map(|purpose| self.cx.shard.budget.held(purpose))
                .sum(),
            receipts: self.receipts.len(),
            waiting: self.early.len()
                + self.cx.shard.overrun_queues
                + self.cx.shard.partial_bodies.waiting()
                + self.paused.len()
                + self.remote.as_ref().map_or(0, |remote| remote.waiting())
                + self.stalled.iter().map(Vec::len).sum::<usize>(),
        }
    }
}

impl Sum for LeakCheck {
    fn sum<I: Iterator<Item = Self>>(checks: I) -> Self {
        checks.fold(Self::default(), |total, next| Self {
            credit: total.credit + next.credit,
            windows: total.windows + next.windows,
            held: total.held + next.held,
            holders: total.holders + next.holders,
            reserved: total.reserved + next.reserved,
            receipts: total.receipts + next.receipts,
            waiting: total.waiting + next.waiting,
        })
    }
}
