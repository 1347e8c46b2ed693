//! The messages that wait in an `x-delayed-message` exchange.
//!
//! Routing sends them to a hidden queue id, which a shard hosts as this type. Each waits in the store until
//! its `x-delay` is over, and is then forwarded by the exchange's bindings of that moment.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use crate::budget::Budget;
use crate::context::Context;
use crate::forward::{Forwarder, Loading, OVERFLOW_PRIORITY, Refusal, StoredMessage};
use crate::routing::delay_of;
use crate::store::{LaneId, LaneRole, Mark, MarkState, Seq, Store};
use crate::topology::QueueDef;
use crate::types::{
    ClockOffset, ForwardCause, Message, MessageFlags, Now, QueueId, Record, RecordBuf, Schedule, Time,
    WallTime,
};
use crate::waiting::{Excess, Part, Runs, Wait};

/// How many messages one call of [`DelayedExchange::advance`] may release, so that it stalls nothing.
const RELEASED_PER_STEP: usize = 4096;
/// When a message is due if a repair has lost its mark. It is read at once, to find out its real time.
const UNKNOWN: WallTime = WallTime(0);
/// A message of this size is most of its block, so the order in which it is read makes little difference.
const LARGE_MESSAGE: usize = 64 << 10;

pub(crate) struct DelayedExchange {
    def: Arc<QueueDef>,
    clock: ClockOffset,
    lane: LaneId,
    waiting: Schedule<Seq>,
    /// When the latest message is due. From `in_order_from` on, none is due before the one that it follows.
    last_due: WallTime,
    in_order_from: Seq,
    runs: Runs,
    forwarder: Forwarder,
}

impl DelayedExchange {
    /// Takes over whatever a restart found of it.
    pub fn open(def: Arc<QueueDef>, store: &mut Store) -> Self {
        let (mut lanes, mut forwarder) = (store.take_recovered(def.address.id), Forwarder::default());
        if let Some((_, lane, summary)) = lanes.pop_if(|(priority, ..)| *priority == OVERFLOW_PRIORITY) {
            forwarder.recover_overflow(lane, summary, store);
        }
        let (in_runs, mut lanes): (Vec<_>, _) =
            lanes.into_iter().partition(|&(_, lane, _)| store.role_of(lane) == LaneRole::Run);
        let mut runs = Runs::default();
        for (priority, lane, summary) in in_runs {
            runs.recover(priority, lane, summary, store);
        }
        let lane =
            lanes.pop().map_or_else(|| store.open_lane(def.address.id, 0, def.durable), |(_, lane, _)| lane);
        let mut exchange = Self {
            clock: store.clock_of(def.address.id),
            def,
            lane,
            waiting: Schedule::default(),
            last_due: UNKNOWN,
            in_order_from: 0,
            runs,
            forwarder,
        };
        let seqs = std::iter::successors(store.next_live(lane, 0), |seq| store.next_live(lane, seq + 1));
        for seq in seqs {
            match store.mark(lane, seq).state {
                MarkState::Due(due) => {
                    exchange.note_order(seq, due);
                    exchange.waiting.insert(due, seq);
                }
                MarkState::Forwarding { cause, maybe_sent, body_size } => {
                    let message = StoredMessage { lane, seq, body_size, is_persistent: true };
                    exchange.forwarder.recover(message, cause, maybe_sent);
                }
                _ => exchange.waiting.insert(UNKNOWN, seq),
            }
        }
        exchange
    }

    /// Those that wait for their time, and those that wait for room in a queue.
    pub fn len(&self) -> u64 {
        self.waiting.len() as u64 + self.runs.len(Part::Waiting) + self.forwarder.len()
    }

    /// Returns whether the message is safe only once the journal is synced.
    pub fn store(&mut self, message: Record, now: Now, store: &mut Store) -> bool {
        if self.def.replicas.is_some() && !message.is_persistent() {
            // Every replica has every message, and so must a restart.
            let flags = message.flags().with(MessageFlags::PERSISTENT, true);
            return self.store(RecordBuf::from(Message { flags, ..message.message() }).record(), now, store);
        }
        let (seq, due) = (store.append(self.lane, message), self.clock.apply(now).wall + delay(message));
        if message.size() < LARGE_MESSAGE {
            self.note_order(seq, due);
        }
        self.schedule(seq, due, store)
    }

    fn note_order(&mut self, seq: Seq, due: WallTime) {
        if due < std::mem::replace(&mut self.last_due, due) {
            self.in_order_from = seq;
        }
    }

    /// Returns whether the mark was journaled.
    fn schedule(&mut self, seq: Seq, due: WallTime, store: &mut Store) -> bool {
        self.waiting.insert(due, seq);
        store.set_mark(self.lane, seq, Mark { state: MarkState::Due(due), ..Mark::default() })
    }

    /// Does what can be done now, and returns whether there is more.
    pub fn advance(&mut self, shard: &mut Context, store: &mut Store) -> bool {
        let is_cut_short = !shard.stopping && matches!(self.release_due(shard, store), Ok(true));
        self.runs.settle_taken(store);
        let has_more_to_sort = self.sort_into_runs(shard, store);
        let was_backed_up = self.forwarder.is_backed_up(shard, store);
        let forwarded = self.forwarder.advance(&self.def, shard, store);
        shard.stats.unroutable_dropped += forwarded.losses.dropped;
        is_cut_short
            || has_more_to_sort
            || forwarded.has_more
            || was_backed_up && !self.forwarder.is_backed_up(shard, store)
    }

    /// Returns whether it stopped only because the step was used up.
    fn release_due(&mut self, shard: &mut Context, store: &mut Store) -> Result<bool, Loading> {
        let now = self.clock.apply(shard.now).wall;
        for _ in 0..RELEASED_PER_STEP {
            if self.forwarder.is_backed_up(shard, store) {
                return Ok(false);
            }
            let in_memory = self.waiting.next_due().zip(self.waiting.first_due(now));
            let in_run = self.runs.first_due(now, store)?;
            let is_first = |wait: Wait| in_memory.is_none_or(|other| (wait.due, wait.seq) < other);
            if let Some(next) = in_run.filter(|next| is_first(next.wait)) {
                let message = self.runs.recall(next, self.lane, store)?;
                self.release(next.wait.due, message.seq, store)?;
                // One message always moves, since loading that very message can be what congests the store.
                if store.is_congested() {
                    shard.waiting_movers.insert(self.def.address.id);
                    return Ok(false);
                }
            } else if let Some((due, seq)) = in_memory {
                store.read(self.lane, seq).ok_or(Loading)?;
                self.waiting.pop();
                self.release(due, seq, store)?;
            } else {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Forwards a message that is in no list, unless its time was unknown.
    fn release(&mut self, due: WallTime, seq: Seq, store: &mut Store) -> Result<(), Loading> {
        let record = store.read(self.lane, seq).ok_or(Loading)?;
        if due == UNKNOWN && !record.is_lost() {
            self.schedule(seq, record.published() + delay(record), store);
        } else {
            self.forwarder.push(StoredMessage::of(self.lane, seq, record), ForwardCause::DelayEnded, store);
        }
        Ok(())
    }

    /// Moves waiting messages to runs if they take too much memory, or if each would have its block read from disk
    /// for it alone. Returns whether there is more to do at once.
    fn sort_into_runs(&mut self, shard: &mut Context, store: &mut Store) -> bool {
        self.runs.reserve(self.waiting.len(), &mut shard.budget);
        let is_scattered =
            |lowest| lowest < self.in_order_from && store.has_paged_out_from(self.lane, lowest);
        let must_move = self.runs.is_over_portion(&shard.budget)
            || is_scattered(0) && self.waiting.lowest_key().is_some_and(is_scattered);
        let excess = must_move.then(|| Excess { priority: 0, lane: self.lane, seqs: self.waiting.keys() });
        let moved = self.runs.advance(self.def.address.id, excess, shard, store);
        moved.messages.iter().for_each(|message| self.waiting.cancel(message.seq));
        self.runs.reserve(self.waiting.len(), &mut shard.budget);
        moved.has_more
    }

    /// When [`Self::advance`] should next be called, if nothing else happens.
    pub fn next_deadline(&self, shard: &Context) -> Option<Time> {
        let now = self.clock.apply(shard.now);
        // A message that is due already waits for the store or the forwarder, which will ask for a turn.
        let due = [self.waiting.next_due(), self.runs.next_due()]
            .into_iter()
            .flatten()
            .filter(|&due| due > now.wall)
            .min();
        let deadlines = [due.map(|due| now.time_of(due)), self.forwarder.next_deadline()];
        deadlines.into_iter().flatten().min().filter(|_| !shard.stopping)
    }

    pub fn handle_refused(&mut self, number: u64, by: QueueId, refusal: Refusal) {
        self.forwarder.handle_refused(number, by, refusal);
    }

    pub fn handle_stored(&mut self, numbers: Range<u64>, now: Time, store: &mut Store) {
        self.forwarder.handle_stored(numbers, &self.def, now, store);
    }

    pub fn is_at_rest(&self) -> bool {
        self.forwarder.is_at_rest()
    }

    /// Drops the messages of an exchange that has been deleted.
    pub fn discard(self, budget: &mut Budget, store: &mut Store) {
        self.forwarder.discard(budget, store);
        self.runs.discard(budget, store);
        store.drop_lane(self.lane);
    }

    #[cfg(any(test, feature = "checks"))]
    pub fn check_invariants(&self, store: &Store) {
        let stored = store.count_live(self.lane, 0)
            + self.runs.check_invariants(store)
            + self.forwarder.check_invariants(store);
        assert_eq!(self.len(), stored, "every stored message waits or is being forwarded");
    }
}

fn delay(message: Record) -> Duration {
    delay_of(&message.message().decoded_properties()).unwrap_or_default()
}
