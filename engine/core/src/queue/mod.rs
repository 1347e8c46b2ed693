//! A queue: the order of its messages, who holds which, and what becomes of each.
//!
//! A message is in exactly one of a queue's parts:
//!
//! | Part | Its messages are |
//! |---|---|
//! | [`Backlog`] | ready, or waiting for a retry |
//! | [`Consumers`] | delivered, and not yet settled |
//! | [`Returns`] | on their way back from a consumer |
//! | [`Forwarder`] | dead letters on their way out |
//!
//! A command adds a message, removes one or moves it between parts, but never hands one out. [`Queue::advance`]
//! then does whatever has become possible, a bounded amount at a time, and only the shard calls it. What differs
//! between queue types is in [`Rules`].

mod admission;
mod backlog;
mod browse;
mod consumers;
mod deadlines;
mod diagnosis;
mod dispatch;
mod head;
mod limits;
mod position;
mod removal;
mod report;
mod requests;
mod resumption;
mod returns;
mod rules;
mod settle;
mod step;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::sync::Arc;

use self::backlog::Backlog;
use self::consumers::Consumers;
pub(crate) use self::consumers::{Throttle, Waiter};
use self::deadlines::Deadlines;
use self::head::KnownHead;
use self::limits::Overrun;
use self::requests::Requests;
use self::returns::Returns;
use self::rules::Rules;
use self::step::{Interrupt, Step};
use crate::context::Context;
use crate::forward::{Forwarder, Losses, Refusal};
use crate::link::{HolderCommand, HolderKey};
use crate::stats::QueueStats;
use crate::store::Store;
use crate::topology::QueueDef;
use crate::types::{ClockOffset, DeathReason, Now, QueueId, Tally, Time, WallTime};

/// What a shard lends to whichever queue is at work.
pub(crate) struct QueueContext {
    pub shard: Context,
    pub store: Store,
    pub throttle: Throttle,
}

pub(crate) struct Queue {
    def: Arc<QueueDef>,
    rules: Rules,
    clock: ClockOffset,
    backlog: Backlog,
    consumers: Consumers,
    returns: Returns,
    forwarder: Forwarder,
    requests: Requests,
    deadlines: Deadlines,
    overrun: Overrun,
    /// Control has been asked to remove it. Until then it still stores publishes, since a crash could
    /// undo the removal but not their confirms.
    deleting: bool,
    stats: QueueStats,
    head: KnownHead,
    /// When the messages last handed out were published, until their wait is recorded in `stats`.
    waits: Tally<WallTime>,
}

impl Queue {
    /// Takes over whatever a restart found of it.
    pub fn open(def: Arc<QueueDef>, cx: &mut QueueContext) -> Self {
        warn_if_at_least_once_is_ignored(&def);
        let rules = Rules::of(&def);
        let mut forwarder = Forwarder::default();
        // Under a later leader, consumers must come after all those of an earlier one, each of which took an entry.
        let consumers =
            Consumers::numbered_from(cx.store.proposal(def.address.id).map_or(0, |it| it.index() << 16));
        Self {
            backlog: Backlog::open(def.address.id, &rules, &mut forwarder, &mut cx.store),
            clock: cx.store.clock_of(def.address.id),
            def,
            rules,
            consumers,
            returns: Returns::default(),
            forwarder,
            requests: Requests::default(),
            deadlines: Deadlines::new(cx.shard.now.time),
            overrun: Overrun::default(),
            deleting: false,
            stats: cx.shard.stats.new_queue_stats(),
            head: KnownHead::default(),
            waits: Tally::default(),
        }
    }

    /// The present, by the clock of its messages' times.
    #[inline]
    pub fn now(&self, shard: &Context) -> Now {
        self.clock.apply(shard.now)
    }

    /// Takes on settings that a policy changed.
    pub fn configure(&mut self, def: Arc<QueueDef>, now: Time) {
        if !self.def.settings.at_least_once_is_ignored {
            warn_if_at_least_once_is_ignored(&def);
        }
        self.rules = Rules::of(&def);
        self.def = def;
        self.deadlines.restart(now);
    }

    pub fn handle_command(&mut self, key: HolderKey, command: HolderCommand, cx: &mut QueueContext) {
        match command {
            HolderCommand::Release { crowded, blameless } => self.release(key, crowded, blameless, cx),
            HolderCommand::Borrow(borrows) => self.consumers.reset_loan(key, borrows, &mut cx.shard.outbox),
            HolderCommand::Lend { slots, keep } => self.consumers.accept_loan(key, slots, keep),
            HolderCommand::Attribute(client) => self.consumers.attribute(key, client),
        }
    }

    /// Lets a throttled consumer try again.
    pub fn unthrottle(&mut self, waiter: Waiter) {
        self.consumers.unthrottle(waiter);
    }

    /// Lets a consumer that waited for room for deliveries try again.
    pub fn call_from_line(&mut self, key: HolderKey) {
        self.consumers.call_from_line(key);
    }

    /// Notes that a target refused one of its dead letters.
    pub fn handle_refused(&mut self, number: u64, by: QueueId, refusal: Refusal) {
        self.forwarder.handle_refused(number, by, refusal);
    }

    /// Notes that a shard has answered for some of its dead letters.
    pub fn handle_stored(&mut self, numbers: Range<u64>, now: Time, store: &mut Store) {
        let losses = self.forwarder.handle_stored(numbers, &self.def, now, store);
        self.count_losses(&losses, now);
    }

    #[inline]
    fn count_losses(&mut self, losses: &Losses, now: Time) {
        if losses.dropped > 0 {
            self.stats.dropped += losses.dropped;
            for (reason, count) in DeathReason::ALL.into_iter().zip(losses.discarded) {
                self.stats.count_discarded(reason, count, now);
            }
        }
    }

    /// Does what can be done now, and returns whether there is more.
    pub fn advance(&mut self, cx: &mut QueueContext) -> bool {
        self.check_deadlines(cx);
        let has_more_due = self.backlog.count_due_in_runs(self.now(&cx.shard).wall, &mut cx.store);
        let served = self.serve(&mut Step::default(), cx);
        if served.is_ok() {
            self.consumers.repay_loans(&mut cx.shard.outbox);
            cx.shard.disk_turns.expiries.end(self.def.address.id);
        }
        self.pace_publishers(served.is_err(), cx);
        self.backlog.write_off_lost_bytes(&mut cx.store);
        let has_more_to_sort = self.backlog.sort_into_runs(self.def.address.id, &mut cx.shard, &mut cx.store);
        let was_backed_up = self.forwarder.is_backed_up(&cx.shard, &cx.store);
        let has_more_letters = self.forward_dead_letters(cx);
        let can_go_on = was_backed_up && !self.forwarder.is_backed_up(&cx.shard, &cx.store);

        if let Some((published, count)) = self.waits.finish() {
            let now = self.now(&cx.shard);
            cx.shard.stats.record_wait(&mut self.stats, now.wall.since(published), count, now.time);
        }
        let is_saturated = served.is_ok() && self.backlog.ready() > 0 && self.consumers.subscribed() > 0;
        self.stats.observe(is_saturated, cx.shard.now.time);
        served == Err(Interrupt::StepUsedUp)
            || has_more_due
            || has_more_to_sort
            || has_more_letters
            || can_go_on
    }

    /// Serves consumers and requests, in the order in which a client expects to see their effects.
    fn serve(&mut self, step: &mut Step, cx: &mut QueueContext) -> Result<(), Interrupt> {
        // Returned messages regain their places before anything else goes out.
        self.finish_returns(step, cx)?;
        // A get that has waited for the disk goes before the consumers, who would take all that was loaded.
        self.serve_retried_requests(cx)?;
        let delivered_before = self.stats.delivered();
        let dispatched = self.dispatch(step, cx);
        if dispatched == Err(Interrupt::AwaitsSync) && self.stats.delivered() == delivered_before {
            // A count or a cancel must not overtake the deliveries that its client has made possible. It waits
            // only while nothing goes out, so that a long backlog cannot put it off for ever.
            return dispatched;
        }
        if !self.serve_requests(cx)? {
            return dispatched;
        }
        let owed_drops = self.owes_drops(cx);
        let dispatched = self.dispatch(step, cx);
        // Requests that waited for those drops must not be left with nothing to wake them.
        if owed_drops && !self.owes_drops(cx) { Err(Interrupt::StepUsedUp) } else { dispatched }
    }

    /// Returns whether there is more to do at once. This is all that a closed queue still does.
    pub fn forward_dead_letters(&mut self, cx: &mut QueueContext) -> bool {
        let progress = self.forwarder.advance(&self.def, &mut cx.shard, &mut cx.store);
        self.count_losses(&progress.losses, cx.shard.now.time);
        progress.has_more
    }

    /// Whether a clean stop could now record everything that has happened to it.
    pub fn is_at_rest(&self) -> bool {
        self.returns.is_empty() && self.forwarder.is_at_rest()
    }

    /// Returns how many messages its holders have.
    #[cfg(any(test, feature = "checks"))]
    pub fn check_invariants(&self, store: &Store) -> u64 {
        let held = self.consumers.check_invariants();
        let stored = self.backlog.check_invariants(store) + self.forwarder.check_invariants(store);
        let listed =
            self.backlog.ready() + self.backlog.waiting() + self.returns.len() + self.forwarder.len();
        assert_eq!(stored, listed + held, "every stored message of {} is in exactly one place", self.def);
        held
    }

    #[cfg(any(test, feature = "checks"))]
    pub fn holders(&self) -> usize {
        self.consumers.holders()
    }
}

fn warn_if_at_least_once_is_ignored(def: &QueueDef) {
    if def.settings.at_least_once_is_ignored {
        tracing::warn!(
            vhost = ?def.vhost,
            queue = ?def.name,
            "dead letters are sent at most once, since at-least-once needs the overflow reject-publish"
        );
    }
}
