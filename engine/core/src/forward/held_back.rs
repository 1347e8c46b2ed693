//! The letters that could not arrive. [`Rounds`] says when they are tried again.
//!
//! They wait in memory while the shard has few, and otherwise move to their source's overflow lane.

use std::collections::VecDeque;

use super::letter::{Letter, Stored, StoredMessage};
use super::overflow::{Loading, OverflowLane};
use super::rounds::{Rounds, Setback};
use super::route;
use crate::context::Context;
use crate::store::{LaneId, LaneSummary, MarkState, Store};
use crate::topology::QueueDef;
use crate::types::Time;

/// A round needs no turn for so many letters, so finding out that a target is still full never waits in line.
const TRIES_WITHOUT_TURN: usize = 32;

#[derive(Debug, Default)]
pub(super) struct HeldBack {
    /// Oldest first, and younger than those in `overflow`.
    in_memory: VecDeque<Letter>,
    /// How many at the front of `in_memory` the current round has yet to try.
    due: usize,
    /// Those that it has tried in vain, which go back to the front when it ends.
    tried: VecDeque<Letter>,
    /// Of those in memory.
    body_bytes: u64,
    overflow: Option<OverflowLane>,
    rounds: Rounds,
}

impl HeldBack {
    pub fn len(&self) -> u64 {
        self.len_in_memory() as u64 + self.overflow.as_ref().map_or(0, OverflowLane::len)
    }

    pub fn len_in_memory(&self) -> usize {
        self.in_memory.len() + self.tried.len()
    }

    pub fn body_bytes(&self) -> u64 {
        self.body_bytes + self.overflow.as_ref().map_or(0, OverflowLane::body_bytes)
    }

    pub fn overflow_lane(&self) -> Option<LaneId> {
        self.overflow.as_ref().map(OverflowLane::lane)
    }

    /// Adds a letter that a restart found. It is tried at once.
    pub fn recover(&mut self, letter: Letter) {
        self.body_bytes += u64::from(letter.message().body_size);
        self.in_memory.push_back(letter);
        self.due = self.in_memory.len();
        self.rounds.start_afresh();
    }

    pub fn recover_overflow(&mut self, lane: LaneId, summary: LaneSummary, store: &Store) {
        let mut overflow = OverflowLane::recovered(lane, summary);
        for (seq, mark) in store.marks(lane) {
            let MarkState::Forwarding { cause, maybe_sent, body_size } = mark.state else { continue };
            let message = StoredMessage { lane, seq, body_size, is_persistent: true };
            overflow.count_out(message);
            self.recover(Letter::recovered(
                message,
                Stored::InOverflow { current: false },
                cause,
                maybe_sent,
            ));
        }
        self.overflow = Some(overflow);
        self.rounds.start_afresh();
    }

    pub fn push(&mut self, letter: Letter, setback: Setback, now: Time, store: &mut Store) {
        self.rounds.note_setback(setback, letter.is_retry(), now);
        self.end_try(&letter);
        if let (Some(overflow), Stored::InOverflow { current: true }) = (&mut self.overflow, letter.stored())
        {
            return overflow.check_in(&letter, store);
        }
        self.body_bytes += u64::from(letter.message().body_size);
        let list = if letter.is_retry() { &mut self.tried } else { &mut self.in_memory };
        list.push_back(letter.held_back(store));
    }

    /// Notes that a letter is no longer on its way.
    pub fn end_try(&mut self, letter: &Letter) {
        if letter.is_retry() {
            self.rounds.end_try();
        }
    }

    /// Takes the oldest letter in memory.
    fn pop_oldest(&mut self) -> Option<Letter> {
        let Some(letter) = self.tried.pop_front() else { return self.pop_untried() };
        Some(self.count_out(letter))
    }

    fn pop_untried(&mut self) -> Option<Letter> {
        let letter = self.in_memory.pop_front()?;
        self.due = self.due.saturating_sub(1);
        if self.in_memory.capacity() > 4 * self.in_memory.len() {
            self.in_memory.shrink_to(2 * self.in_memory.len());
        }
        Some(self.count_out(letter))
    }

    fn count_out(&mut self, letter: Letter) -> Letter {
        self.body_bytes -= u64::from(letter.message().body_size);
        letter
    }

    /// Moves the oldest letter in memory to disk. Returns whether there was any.
    pub fn move_to_disk(&mut self, source: &QueueDef, store: &mut Store) -> Result<bool, Loading> {
        let Some(oldest) = self.tried.front().or(self.in_memory.front()) else { return Ok(false) };
        let is_due = self.tried.is_empty() && self.due > 0;
        self.overflow.get_or_insert_with(|| OverflowLane::open(source, store)).push(oldest, is_due, store)?;
        oldest.message().settle(store);
        self.pop_oldest();
        Ok(true)
    }

    pub fn next_round(&self) -> Option<Time> {
        self.rounds.next()
    }

    pub fn start_round_if_due(&mut self, source: &QueueDef, shard: &Context) {
        let may_have_routes = || !route::waits_for_exchange(source, &shard.topology);
        if self.rounds.start_if_due(shard.now.time, shard.topology.version(), may_have_routes) {
            self.due = self.in_memory.len();
            self.overflow.iter_mut().for_each(OverflowLane::start_round);
        }
    }

    pub fn end_round_if_over(&mut self, source: &QueueDef, shard: &mut Context) {
        if self.rounds.end_if_over(self.has_untried(), shard.now.time) {
            std::mem::take(&mut self.tried).into_iter().rev().for_each(|it| self.in_memory.push_front(it));
            self.due = 0;
            self.overflow.iter_mut().for_each(OverflowLane::end_round);
            shard.disk_turns.retries.end(source.address.id);
        }
        if self.len() == 0 {
            self.rounds.forget();
        }
    }

    fn has_untried(&self) -> bool {
        self.due > 0 || self.overflow.as_ref().is_some_and(OverflowLane::is_in_round)
    }

    /// Whether the current round has a letter to try now.
    pub fn has_due(&self) -> bool {
        self.has_untried() && self.rounds.wants_try().is_some()
    }

    /// The next letter of the current round. It fails while the source waits for the store or for its turn.
    pub fn pop_due(
        &mut self,
        source: &QueueDef,
        shard: &mut Context,
        store: &mut Store,
    ) -> Result<Option<Letter>, Loading> {
        let Some(tries) = self.rounds.wants_try() else { return Ok(None) };
        let mut letter = None;
        if let Some(overflow) = self.overflow.as_mut().filter(|overflow| overflow.is_in_round()) {
            if tries >= TRIES_WITHOUT_TURN
                && !shard.disk_turns.retries.take(source.address.id, shard.now.time)
            {
                return Err(Loading);
            }
            letter = overflow.check_out(store)?;
        }
        if letter.is_none() && self.due > 0 {
            letter = self.pop_untried();
        }
        Ok(letter.inspect(|_| self.rounds.begin_try()))
    }

    pub fn purge(&mut self, store: &mut Store) {
        while let Some(letter) = self.pop_oldest() {
            letter.message().settle(store);
        }
        self.overflow.iter_mut().for_each(|overflow| overflow.purge(store));
        self.rounds.forget();
    }

    #[cfg(any(test, feature = "checks"))]
    pub fn check_invariants(&self) {
        let sizes =
            self.in_memory.iter().chain(&self.tried).map(|letter| u64::from(letter.message().body_size));
        assert_eq!(self.body_bytes, sizes.sum::<u64>());
        assert!(
            self.len() == 0 || self.rounds.next().is_some() || self.rounds.is_under_way(),
            "a letter has another try coming"
        );
    }
}
