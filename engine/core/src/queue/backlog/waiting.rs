//! Messages that wait for a retry: in memory while they are few, and otherwise in [`Runs`](crate::waiting::Runs).
//!
//! One whose wait ends in a run counts as ready, but stays there until its turn comes. It is then recalled, with a few
//! others, to a lane that is served just before the one that it came from.

use super::Backlog;
use super::cursors::Cursor;
use crate::budget::Budget;
use crate::context::Context;
use crate::forward::Loading;
use crate::queue::position::{LaneKey, Position};
use crate::queue::step::{Interrupt, Step};
use crate::store::{LaneId, LaneRole, Store};
use crate::types::{QueueId, WallTime};
use crate::waiting::{Excess, Part};

/// Each message that is recalled has a mark in memory, so few are recalled at a time.
const RECALLED_AT_ONCE: usize = 128;

impl Backlog {
    #[inline]
    pub fn waiting(&self) -> u64 {
        self.waiting.len() as u64 + self.runs.len(Part::Waiting)
    }

    /// When a wait next ends. One that has ended in a run is left out, since the store will wake the queue for it.
    pub fn next_due(&self, now: WallTime) -> Option<WallTime> {
        self.waiting.next_due().into_iter().chain(self.runs.next_due().filter(|&due| due > now)).min()
    }

    /// Makes ready the messages in memory whose time has come. Fails if the queue should start no more waits for now.
    #[inline]
    pub fn release_due(
        &mut self,
        now: WallTime,
        step: &mut Step,
        shard: &mut Context,
        store: &Store,
    ) -> Result<(), Interrupt> {
        while self.release_first_due(now, store) {
            step.spend_one()?;
        }
        self.runs.reserve(self.waiting.len(), &mut shard.budget);
        if self.runs.is_backed_up(&shard.budget, store) { Err(Interrupt::AwaitsRuns) } else { Ok(()) }
    }

    /// Returns whether one was due.
    #[inline]
    pub(super) fn release_first_due(&mut self, now: WallTime, store: &Store) -> bool {
        let Some(position) = self.waiting.first_due(now) else { return false };
        self.waiting.pop();
        self.list_as_due(position, store);
        self.ready += 1;
        true
    }

    fn list_as_due(&mut self, position: Position, store: &Store) {
        if store.mark(self.cursors.id_of(position), position.seq()).suspect {
            self.suspects.insert(position);
        } else {
            self.returned.insert_by_position(position);
        }
    }

    /// Counts as ready some of the messages in runs whose time has come. Returns whether there may be more.
    #[inline]
    pub fn count_due_in_runs(&mut self, now: WallTime, store: &mut Store) -> bool {
        if self.runs.is_empty() {
            return false;
        }
        let count = self.runs.count_due(now, store);
        self.ready += count;
        count > 0
    }

    /// Moves waiting messages to runs if they take too much memory. Returns whether there is more to do at once.
    #[inline]
    pub fn sort_into_runs(&mut self, queue: QueueId, shard: &mut Context, store: &mut Store) -> bool {
        self.runs.reserve(self.waiting.len(), &mut shard.budget);
        let is_over = self.runs.is_over_portion(&shard.budget);
        (is_over || !self.runs.is_empty()) && self.advance_runs(is_over, queue, shard, store)
    }

    fn advance_runs(
        &mut self,
        is_over: bool,
        queue: QueueId,
        shard: &mut Context,
        store: &mut Store,
    ) -> bool {
        let lowest = if is_over { self.waiting.lowest_key() } else { None };
        let excess = lowest.map(|lowest| Excess {
            priority: lowest.priority(),
            lane: self.cursors.id_of(lowest),
            seqs: self.waiting.keys().take_while(move |next| next.lane() == lowest.lane()).map(Position::seq),
        });
        let moved = self.runs.advance(queue, excess, shard, store);
        if let Some(lowest) = lowest {
            self.open_lane_for_recalls(lowest.priority(), self.cursors.id_of(lowest), store);
            for message in moved.messages {
                self.waiting.cancel(Position::new(lowest.lane(), message.seq));
                self.cursors.at_mut(lowest).persistent_bytes -= message.persistent_bytes();
            }
            self.runs.reserve(self.waiting.len(), &mut shard.budget);
        }
        moved.has_more
    }

    /// Does nothing if there is one already. `beside` is any lane of that priority.
    pub(super) fn open_lane_for_recalls(&mut self, priority: u8, beside: LaneId, store: &mut Store) {
        let key = LaneKey::for_recalls(priority);
        if self.cursors.index_of(key).is_none() {
            self.cursors.insert(Cursor::new(key, store.open_beside(beside, LaneRole::Recalls)));
        }
    }

    /// Gives back its part of the budget, once the queue advances no more.
    pub fn release_budget(&mut self, budget: &mut Budget) {
        self.runs.reserve(0, budget);
    }

    /// Recalls some of the ready messages that are in runs, unless another returned message goes before them.
    pub(super) fn recall_due(&mut self, store: &mut Store) -> Result<(), Interrupt> {
        let Some(priority) = self.runs.highest_priority(Part::Due) else {
            return if self.runs.is_counting() { Err(Interrupt::AwaitsLoad) } else { Ok(()) };
        };
        if self.has_suspects()
            || self.returned.lowest().is_some_and(|first| goes_before_runs(first, priority))
        {
            return Ok(());
        }
        let mut recalled = Vec::new();
        let outcome = self.recall(priority, Part::Due, RECALLED_AT_ONCE, &mut recalled, store);
        recalled.iter().for_each(|&position| self.list_as_due(position, store));
        if recalled.is_empty() { outcome } else { Ok(()) }
    }

    /// Recalls the message whose wait would end first, if that is the one to drop. `oldest` is the one in memory.
    pub(super) fn recall_to_drop(
        &mut self,
        oldest: Option<Position>,
        store: &mut Store,
    ) -> Result<Option<Position>, Interrupt> {
        let Some(priority) = self.runs.highest_priority(Part::Waiting) else { return Ok(None) };
        if oldest.is_some_and(|oldest| goes_before_runs(oldest, priority)) {
            return Ok(None);
        }
        let mut recalled = Vec::new();
        self.recall(priority, Part::Waiting, 1, &mut recalled, store)?;
        Ok(recalled.pop().inspect(|&position| {
            self.list(position, store.mark(self.cursors.id_of(position), position.seq()));
        }))
    }

    /// Adds to `recalled` the new positions of up to `most` messages, which the caller must list.
    fn recall(
        &mut self,
        priority: u8,
        part: Part,
        most: usize,
        recalled: &mut Vec<Position>,
        store: &mut Store,
    ) -> Result<(), Interrupt> {
        let key = LaneKey::for_recalls(priority);
        let cursor = self.cursors.at_mut(Position::new(key, 0));
        if store.waits_for_journal(cursor.lane) {
            return Err(Interrupt::AwaitsSync);
        }
        let mut copy = || -> Result<(), Loading> {
            let mut bytes = 0;
            while recalled.len() < most
                && bytes < store.bytes_per_step()
                && let Some(next) = self.runs.first(priority, part, store)?
            {
                let message = self.runs.recall(next, cursor.lane, store)?;
                store.set_mark(cursor.lane, message.seq, next.wait.mark());
                (cursor.next, cursor.end) = (message.seq + 1, message.seq + 1);
                cursor.persistent_bytes += message.persistent_bytes();
                bytes += message.body_size as usize;
                recalled.push(Position::new(key, message.seq));
            }
            Ok(())
        };
        let outcome = copy().map_err(|Loading| Interrupt::AwaitsLoad);
        self.runs.settle_taken(store);
        outcome
    }
}

/// Whether a message goes before those of this priority that are in runs.
fn goes_before_runs(position: Position, priority: u8) -> bool {
    position.lane() >= LaneKey::for_recalls(priority)
}
