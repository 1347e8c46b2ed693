//! What becomes of delivered messages: acked, rejected, or given back with a count and perhaps a wait.

use std::ops::Range;
use std::time::Duration;

use super::backlog::SettledRun;
use super::position::MessageRef;
use super::returns::ReturnCause;
use super::step::{Interrupt, Step};
use super::{Queue, QueueContext};
use crate::link::{HolderKey, Outcome};
use crate::store::{Mark, MarkState};
use crate::topology::{Retry, RetryType};
use crate::types::{DeathReason, RequeueCause, Tally, Time};

impl Queue {
    /// Handles acks, nacks or rejects, given as ranges of the holder's delivery numbers.
    pub fn settle(
        &mut self,
        key: HolderKey,
        outcome: Outcome,
        numbers: &[Range<u64>],
        cx: &mut QueueContext,
    ) {
        let count = match outcome {
            Outcome::Ack => self.ack(key, numbers, cx),
            Outcome::Requeue(cause) => {
                let count = self.consumers.settle(key, numbers, &mut cx.throttle, |held| {
                    self.returns.push(held.message, cause);
                });
                self.stats.requeued[cause as usize] += count;
                let failures = if cause == RequeueCause::Recover { 1 } else { count };
                self.note_returned(key, count, failures, cx.shard.now.time);
                count
            }
            Outcome::Reject => {
                let mut rejected = Vec::new();
                let count =
                    self.consumers.settle(key, numbers, &mut cx.throttle, |held| rejected.push(held.message));
                rejected.into_iter().for_each(|message| self.dead_letter(message, DeathReason::Rejected, cx));
                self.stats.outcomes_mut().note_failure(count, count, cx.shard.now.time);
                count
            }
        };
        self.deadlines.note_settled(cx.shard.now.time);
        self.note_no_longer_held(count, cx.shard.now.time);
    }

    #[inline]
    fn ack(&mut self, key: HolderKey, numbers: &[Range<u64>], cx: &mut QueueContext) -> u64 {
        let now = cx.shard.now.time;
        // An auto-ack delivery is settled here too, once it is written, but that is no ack to time or count.
        let is_timed = !self.consumers[key].auto_ack();
        let (mut settled, mut delivered_at) = (SettledRun::default(), Tally::default());
        let count = self.consumers.settle(key, numbers, &mut cx.throttle, |held| {
            settled.push(held.message, &self.backlog, &mut cx.store);
            if is_timed && let Some((since, run)) = delivered_at.add(held.since) {
                cx.shard.stats.record_ack(&mut self.stats, since, run, now);
            }
        });
        settled.finish(&self.backlog, &mut cx.store);
        if let Some((since, run)) = delivered_at.finish() {
            cx.shard.stats.record_ack(&mut self.stats, since, run, now);
            self.stats.acked += count;
        } else if !is_timed {
            self.stats.outcomes_mut().note_success(count, None, now);
        }
        if self.consumers[key].is_getter() {
            self.stats.outcomes_mut().note_poll(now);
        }
        count
    }

    /// To get a message and give it back is how people and tools look at one, so that is no failure.
    pub(super) fn note_returned(&mut self, key: HolderKey, count: u64, failures: u64, now: Time) {
        if count > 0 && !self.consumers[key].is_getter() {
            self.stats.outcomes_mut().note_failure(count, failures, now);
        }
    }

    /// Ends a holder, and requeues what it held.
    ///
    /// The flags tell poison isolation whether a message may have caused the close. `crowded` says that the
    /// channel held more than one message, and `blameless` that it closed because it could not frame a delivery.
    pub(super) fn release(&mut self, key: HolderKey, crowded: bool, blameless: bool, cx: &mut QueueContext) {
        self.unsubscribe(key, cx);
        let holder = &self.consumers[key];
        let (auto_ack, had_only_suspect) =
            (holder.auto_ack(), holder.holds_suspect() && !holder.has_overdue());
        if !blameless {
            self.note_returned(key, holder.unacked_count(), 1, cx.shard.now.time);
        }
        let held = self.consumers.release(key, &mut cx.throttle);
        let count = held.len() as u64;
        let cause = if blameless || auto_ack || cx.shard.stopping {
            ReturnCause::Blameless
        } else if had_only_suspect || count == 1 && !crowded {
            ReturnCause::LostAlone
        } else {
            ReturnCause::LostWithOthers
        };
        self.returns.push_all(held, cause);
        self.stats.requeued[RequeueCause::ChannelClosed as usize] += count;
        self.note_no_longer_held(count, cx.shard.now.time);
    }

    pub(super) fn finish_returns(&mut self, step: &mut Step, cx: &mut QueueContext) -> Result<(), Interrupt> {
        let settings = &self.def.settings;
        let keeps_marks =
            self.rules.counts_deliveries || settings.retry.is_some() || settings.poison_isolation;
        while let Some((message, cause)) = self.returns.pop() {
            if keeps_marks {
                self.count_return(message, cause, cx);
            } else {
                self.backlog.put_back(message, Mark::default());
            }
            step.spend_one()?;
        }
        Ok(())
    }

    /// Applies the delivery limit, retry waits and poison isolation to a message that has come back.
    fn count_return(&mut self, message: MessageRef, cause: ReturnCause, cx: &mut QueueContext) {
        let settings = &self.def.settings;
        let stored = self.backlog.locate(message);
        let mut mark = cx.store.mark(stored.lane, stored.seq);
        let (counts, is_suspect) = match cause {
            ReturnCause::Blameless => (false, mark.suspect),
            ReturnCause::Requeued(_) => (true, false),
            ReturnCause::LostAlone => (true, settings.poison_isolation),
            ReturnCause::LostWithOthers => (!settings.poison_isolation, settings.poison_isolation),
        };
        mark.suspect = is_suspect;
        mark.returns = mark.returns.saturating_add(counts.into());
        if counts && settings.delivery_limit.is_some_and(|limit| mark.returns > limit) {
            return self.dead_letter(message, DeathReason::DeliveryLimit, cx);
        }
        let retry = settings.retry.as_ref().filter(|retry| counts && applies_to(retry, cause));
        let wait = retry.map_or(Duration::ZERO, |retry| backoff(retry, mark.returns, self.draw_jitter(cx)));
        mark.state = if !wait.is_zero() {
            MarkState::Due(self.now(&cx.shard).wall + wait)
        } else if self.rules.requeues_to_back && cause.is_by_consumer() {
            self.backlog.place_at_back()
        } else {
            self.backlog.place_at_front()
        };
        cx.store.set_mark(stored.lane, stored.seq, mark);
        self.backlog.put_back(message, mark);
    }

    /// A random number in `0.0..1.0`.
    ///
    /// A large backlog is on disk, where a message can be read only with its whole block. If each of a block's
    /// messages had a wait of its own, the block would be read once for each, so they share a few waits.
    fn draw_jitter(&self, cx: &mut QueueContext) -> f64 {
        const LARGE_BACKLOG_BYTES: u64 = 1 << 20;
        const SHARED_WAITS: f64 = 8.0;
        let chance = cx.shard.rng.f64();
        if self.backlog.bytes() < LARGE_BACKLOG_BYTES {
            chance
        } else {
            (chance * SHARED_WAITS).floor() / SHARED_WAITS
        }
    }
}

fn applies_to(retry: &Retry, cause: ReturnCause) -> bool {
    match retry.kind {
        RetryType::All => true,
        RetryType::Failed => cause.is_failure(),
        RetryType::Returned => !cause.is_failure(),
    }
}

/// The wait after the `returns`-th return. `chance` is in `0.0..1.0`.
fn backoff(retry: &Retry, returns: u32, chance: f64) -> Duration {
    let grown = retry.min.as_secs_f64() * retry.multiplier.powf(f64::from(returns - 1));
    let capped = Duration::try_from_secs_f64(grown).map_or(retry.max, |grown| grown.min(retry.max));
    capped.mul_f64(1.0 - retry.jitter * chance)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn backoff_grows_to_its_maximum_and_jitter_only_shortens_it() {
        let (min, max) = (Duration::from_secs(1), Duration::from_secs(10));
        let retry = Retry { kind: RetryType::All, min, max, multiplier: 3.0, jitter: 0.5 };
        let waits = [1, 2, 3, 4, u32::MAX].map(|returns| backoff(&retry, returns, 0.0).as_secs());
        assert_eq!(waits, [1, 3, 9, 10, 10]);
        assert_eq!(backoff(&retry, 4, 0.5), Duration::from_millis(7500));
    }
}
