//! Hands out queue ids, and remembers which ones durable queues have had.
//!
//! The store names messages by their queue's id, which leads to two rules.
//!
//! **No id names two queues.** Ids are reserved on disk in leases, and a restart skips the rest of the
//! last lease. A restored backup forgets the leases that came after it, so each run of the broker also
//! starts no lower than the wall clock in microseconds.
//!
//! **A deleted queue can be told from one that this topology never had.** Each run stores one range, from
//! the first id that it gave a durable queue to the last, in the same commit as the queue. An id that is in
//! a range and has no queue was deleted. For example, a run declares queues 10, 11 and 12 and deletes 11:
//!
//! | The store is opened with | Range | Queue 11 | Queue 12 |
//! |---|---|---|---|
//! | the topology as the run left it | `10..13` | deleted | live |
//! | a copy made after the first declare | `10..11` | unknown | unknown |
//!
//! In a cluster every node must come to the same ids, whenever it restarted. So the cluster has one range, which
//! each new queue extends, and no leases.

use std::ops::Range;
use std::sync::Arc;

use super::{ChangeEffects, TopologyRecord};
use crate::types::{QueueId, QueueStatus, WallTime};

/// How many ids one commit reserves.
const LEASE: u64 = 1 << 16;

/// How many ranges are kept after their last queue has gone. A start has no more need of such a range, but a
/// repair that rebuilds an index can still come across those queues' blocks in old segments.
const EMPTY_RANGES_KEPT: usize = 64;

#[derive(Clone)]
pub(super) struct QueueIds {
    next: u64,
    reserved_below: u64,
    /// The ranges of earlier runs, in order.
    earlier: Arc<Vec<Range<u64>>>,
    /// Where this run's range starts, once it has declared a durable queue.
    first_durable: Option<u64>,
    /// Ids that a topology of format 1 had reserved, and may or may not have used.
    perhaps_used: Range<u64>,
}

impl QueueIds {
    pub fn new() -> Self {
        Self { next: 1, reserved_below: 1, earlier: Arc::default(), first_durable: None, perhaps_used: 0..0 }
    }

    pub fn allocate(&mut self, durable: bool, effects: &mut ChangeEffects) -> QueueId {
        let id = self.next;
        self.next += 1;
        if id == self.reserved_below {
            self.reserved_below += LEASE;
            effects.put(TopologyRecord::QueueIdsReservedBelow(self.reserved_below));
        }
        if durable {
            let first = *self.first_durable.get_or_insert(id);
            effects.put(TopologyRecord::DurableQueueIds(first..self.next));
        }
        QueueId(id)
    }

    /// Starts the range of a new cluster.
    pub fn open_shared_range(&mut self) {
        self.restore_range(self.next..self.next);
    }

    /// Starts another range, at `id` or beyond.
    pub fn skip_shared(&mut self, id: u64, effects: &mut ChangeEffects) {
        let first = self.earlier.last().map_or(id, |ids| ids.end.max(id));
        self.restore_range(first..first);
        effects.put(TopologyRecord::DurableQueueIds(first..first));
    }

    pub fn allocate_shared(&mut self, effects: &mut ChangeEffects) -> QueueId {
        let ids = Arc::make_mut(&mut self.earlier).last_mut().expect("a cluster is founded with a range");
        ids.end += 1;
        effects.put(TopologyRecord::DurableQueueIds(ids.clone()));
        QueueId(ids.end - 1)
    }

    /// The id that [`Self::allocate_shared`] would give.
    pub fn next_shared(&self) -> Option<u64> {
        self.earlier.last().map(|ids| ids.end)
    }

    pub fn records(&self) -> impl Iterator<Item = TopologyRecord> {
        let ranges = self.earlier.iter().cloned().chain(self.first_durable.map(|first| first..self.next));
        let reserved = TopologyRecord::QueueIdsReservedBelow(self.reserved_below);
        ranges.map(TopologyRecord::DurableQueueIds).chain([reserved])
    }

    /// Goes on from `id`, with nothing reserved.
    pub fn skip_to(&mut self, id: u64) {
        self.next = self.reserved_below.max(id);
        self.reserved_below = self.next;
    }

    pub fn skip_to_time(&mut self, now: WallTime) {
        self.skip_to(now.0 / 1000);
    }

    /// Ranges must be restored in order.
    pub fn restore_range(&mut self, ids: Range<u64>) {
        Arc::make_mut(&mut self.earlier).push(ids);
    }

    /// Works out the range that format 1 does not store. Ids are handed out in order, so all were used that
    /// come before the last lease or before the newest queue. Nothing is known of the rest of that lease.
    pub fn infer_range(&mut self, newest_queue: Option<QueueId>, effects: &mut ChangeEffects) {
        let last_lease = self.reserved_below.saturating_sub(LEASE);
        let used_below = last_lease.max(newest_queue.map_or(0, |id| id.0 + 1));
        self.perhaps_used = used_below..self.reserved_below;
        self.restore_range(0..used_below);
        effects.put(TopologyRecord::DurableQueueIds(0..used_below));
    }

    /// Removes the records of old ranges that hold no queue, so there are never many more ranges than queues.
    pub fn prune(&self, has_queue: impl Fn(&Range<u64>) -> bool, effects: &mut ChangeEffects) {
        let newest_first = self.earlier.iter().rev();
        for ids in newest_first.filter(|ids| !has_queue(ids)).skip(EMPTY_RANGES_KEPT) {
            effects.remove(TopologyRecord::DurableQueueIds(ids.clone()));
        }
    }

    /// What became of a queue of an earlier run that the topology does not have.
    pub fn status_of_absent(&self, QueueId(id): QueueId) -> QueueStatus {
        let candidate = self.earlier.partition_point(|ids| ids.end <= id);
        if self.earlier.get(candidate).is_some_and(|ids| ids.contains(&id)) {
            QueueStatus::Deleted
        } else if self.perhaps_used.contains(&id) {
            QueueStatus::ProbablyDeleted
        } else {
            QueueStatus::Unknown
        }
    }
}
