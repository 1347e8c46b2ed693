//! Passing stored messages on to other queues: dead letters, and delayed messages whose time has come.
//!
//! Each is a *letter* until it has arrived, and takes these steps:
//!
//! 1. Its mark says that it is being forwarded, and that mark is synced. From then on no restart makes it
//!    ready again, and a restart that sends it again flags the copy as `redelivered`.
//! 2. It is routed, and published with a receipt.
//! 3. Once every target has answered, the source settles its own copy. A crash before that may duplicate
//!    the message, but never loses it.
//!
//! A letter that must arrive and could not is held back, and starts again at step 1 in a later [round](rounds)
//! of retries.

mod death;
mod held_back;
mod letter;
mod letters;
mod overflow;
mod rounds;
mod route;

use std::ops::Range;

pub(crate) use self::death::deaths_of;
pub(crate) use self::letter::StoredMessage;
use self::letters::Letters;
pub(crate) use self::letters::{Forwarded, Losses, Refusal};
pub(crate) use self::overflow::{Loading, OVERFLOW_PRIORITY};
pub(crate) use self::route::dead_letter_unstored;
use crate::budget::Budget;
use crate::context::Context;
use crate::store::{LaneId, LaneSummary, Store};
use crate::topology::QueueDef;
use crate::types::{ForwardCause, QueueId, Time};

/// The letters of one queue or delayed exchange. It takes up one word while there are none.
#[derive(Debug, Default)]
pub(crate) struct Forwarder(Option<Box<Letters>>);

impl Forwarder {
    /// Takes over a message that is in none of its source's own lists.
    pub fn push(&mut self, message: StoredMessage, cause: ForwardCause, store: &mut Store) {
        self.0.get_or_insert_with(Letters::new).push(message, cause, store);
    }

    /// Takes over a message that a restart found marked as being forwarded.
    pub fn recover(&mut self, message: StoredMessage, cause: ForwardCause, maybe_sent: bool) {
        self.0.get_or_insert_with(Letters::new).recover(message, cause, maybe_sent);
    }

    /// Takes over the source's lane of [`OVERFLOW_PRIORITY`], which a restart found.
    pub fn recover_overflow(&mut self, lane: LaneId, summary: LaneSummary, store: &Store) {
        self.0.get_or_insert_with(Letters::new).recover_overflow(lane, summary, store);
    }

    pub fn len(&self) -> u64 {
        self.0.as_ref().map_or(0, |letters| letters.len())
    }

    pub fn body_bytes(&self) -> u64 {
        self.0.as_ref().map_or(0, |letters| letters.body_bytes())
    }

    /// Whether the source should add no more letters for now. It is woken as those that it has move on.
    #[inline]
    pub fn is_backed_up(&self, shard: &Context, store: &Store) -> bool {
        self.0.as_ref().is_some_and(|letters| letters.is_backed_up(&shard.budget, store))
    }

    /// Whether all that is left is held back, which neither a clean stop nor a removal need wait for.
    pub fn is_at_rest(&self) -> bool {
        self.0.as_ref().is_none_or(|letters| letters.is_at_rest())
    }

    /// Whether no letter is held back for want of a route or of room.
    pub fn is_flowing(&self) -> bool {
        self.0.as_ref().is_none_or(|letters| !letters.holds_any_back())
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.0.as_ref()?.next_round()
    }

    #[inline]
    pub fn advance(&mut self, source: &QueueDef, shard: &mut Context, store: &mut Store) -> Forwarded {
        let Some(letters) = &mut self.0 else { return Forwarded::default() };
        let forwarded = letters.advance(source, shard, store);
        self.0.take_if(|letters| letters.len() == 0 && letters.overflow_lane().is_none());
        forwarded
    }

    pub fn handle_refused(&mut self, number: u64, by: QueueId, refusal: Refusal) {
        self.0.iter_mut().for_each(|letters| letters.handle_refused(number, by, refusal));
    }

    /// Counts one shard's answer to these flights. Returns what refusals have cost.
    pub fn handle_stored(
        &mut self,
        numbers: Range<u64>,
        source: &QueueDef,
        now: Time,
        store: &mut Store,
    ) -> Losses {
        self.0.as_mut().map(|letters| letters.handle_stored(numbers, source, now, store)).unwrap_or_default()
    }

    /// Flags as repeated the unsent letters whose marks `source` has not committed.
    pub fn doubt_uncommitted(&mut self, source: QueueId, store: &mut Store) {
        self.0.iter_mut().for_each(|letters| letters.doubt_uncommitted(source, store));
    }

    /// How many letters wait to be tried again.
    pub fn retries(&self) -> u64 {
        self.0.as_ref().map_or(0, |letters| letters.retries())
    }

    /// Drops the letters that have been held back. Those on their first try still get it.
    pub fn purge(&mut self, store: &mut Store) {
        self.0.iter_mut().for_each(|letters| letters.purge(store));
    }

    /// For a source that is gone, and drops its own lanes.
    pub fn discard(self, budget: &mut Budget, store: &mut Store) {
        self.0.into_iter().for_each(|letters| letters.discard(budget, store));
    }

    /// Returns how many messages the store has in its overflow lane.
    #[cfg(any(test, feature = "checks"))]
    pub fn check_invariants(&self, store: &Store) -> u64 {
        self.0.iter().for_each(|letters| letters.check_invariants());
        self.0
            .as_ref()
            .and_then(|letters| letters.overflow_lane())
            .map_or(0, |lane| store.count_live(lane, 0))
    }
}
