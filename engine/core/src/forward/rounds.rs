//! When held-back letters are tried again, and how many of them.
//!
//! A round goes through them from the oldest. Every try is read and synced, so a round ends as soon as more tries
//! could achieve nothing: when each queue that any letter waits for has refused one again. It starts with few letters,
//! and sends more as answers come. So a target that stays full costs one try a round, however many letters wait for it.
//!
//! Another topology may send any letter elsewhere, so the round after a change tries them all.

use std::time::Duration;

use rustc_hash::FxHashMap;

use crate::types::{QueueId, Time};

/// The pause after a round that passed a letter on. Each round that passes none on doubles it, up to the longest.
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// A round that tried many letters in vain is followed by a longer pause.
const PAUSE_PER_SETBACK: Duration = Duration::from_micros(50);
/// If the letters wait for more queues than this, every round tries them all.
const MAX_AWAITED: usize = 256;

/// How a try failed.
#[derive(Clone, Copy, Debug)]
pub(super) struct Setback<'a> {
    /// The version of the topology that it was routed on.
    pub routed_on: u64,
    /// Empty if it had no route.
    pub refused_by: &'a [QueueId],
    /// It may have been refused for its size, by queues that would take a smaller letter.
    pub is_outsized: bool,
}

/// What a queue that letters wait for has done since the last round began.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Target {
    HasNotRefused,
    HasRefused,
    /// It has refused a retry in a way that holds for the later ones too.
    IsFull,
}

#[derive(Debug, Default)]
struct Round {
    tries_all: bool,
    /// How many letters may be out at first. Each try that ends adds one.
    first_window: usize,
    begun: usize,
    ended: usize,
    setbacks: usize,
    /// How many of the awaited queues are [`Target::IsFull`].
    full_targets: usize,
}

#[derive(Debug, Default)]
pub(super) struct Rounds {
    /// Every queue that a letter waits for, unless `is_incomplete`.
    awaited: FxHashMap<QueueId, Target>,
    is_incomplete: bool,
    /// The oldest topology on which any letter had its last try.
    routed_on: Option<u64>,
    current: Option<Round>,
    next: Option<Time>,
    /// `None` stands for the longest.
    pause: Option<Duration>,
    passed_last_time: usize,
}

impl Rounds {
    /// Has every letter tried at once, for when nothing is known of what they wait for.
    pub fn start_afresh(&mut self) {
        self.current = Some(Round { tries_all: true, ..Round::default() });
    }

    #[cfg(any(test, feature = "checks"))]
    pub fn is_under_way(&self) -> bool {
        self.current.is_some()
    }

    /// `None` during a round, and while no letter is held back.
    pub fn next(&self) -> Option<Time> {
        self.next
    }

    /// Returns whether a round has started. It tries nothing that had no route unless `may_have_routes`.
    pub fn start_if_due(&mut self, now: Time, version: u64, may_have_routes: impl FnOnce() -> bool) -> bool {
        if self.next.is_none_or(|next| next > now) {
            return false;
        }
        let tries_all = self.is_incomplete || self.routed_on != Some(version) && may_have_routes();
        if !tries_all && self.awaited.is_empty() {
            self.next = Some(now + LONGEST_PAUSE);
            return false;
        }
        if tries_all {
            (self.routed_on, self.is_incomplete) = (None, false);
            self.awaited.clear();
        }
        self.awaited.values_mut().for_each(|target| *target = Target::HasNotRefused);
        let round = Round { tries_all, first_window: self.passed_last_time.max(1), ..Round::default() };
        (self.current, self.next) = (Some(round), None);
        true
    }

    /// How many tries the current round has begun, or `None` if it should begin no other for now.
    pub fn wants_try(&self) -> Option<usize> {
        let round = self.current.as_ref()?;
        let has_window = round.begun - round.ended < round.first_window + round.ended;
        (round.tries_all || has_window && !self.is_in_vain(round)).then_some(round.begun)
    }

    fn is_in_vain(&self, round: &Round) -> bool {
        !round.tries_all && !self.is_incomplete && round.full_targets == self.awaited.len()
    }

    pub fn begin_try(&mut self) {
        self.current.as_mut().expect("only a round has tries").begun += 1;
    }

    pub fn end_try(&mut self) {
        self.current.as_mut().expect("a round outlasts its tries").ended += 1;
    }

    /// Notes what a letter waits for, after its first try or a retry.
    pub fn note_setback(&mut self, setback: Setback, is_retry: bool, now: Time) {
        self.routed_on = Some(self.routed_on.map_or(setback.routed_on, |other| other.min(setback.routed_on)));
        let state = if is_retry && !setback.is_outsized { Target::IsFull } else { Target::HasRefused };
        let mut newly_full = 0;
        for &queue in setback.refused_by {
            if self.awaited.len() == MAX_AWAITED && !self.awaited.contains_key(&queue) {
                self.is_incomplete = true;
                continue;
            }
            let target = self.awaited.entry(queue).or_insert(Target::HasNotRefused);
            newly_full += usize::from(state == Target::IsFull && *target != Target::IsFull);
            *target = state.max(*target);
        }
        match &mut self.current {
            Some(round) => {
                round.full_targets += newly_full;
                round.setbacks += usize::from(is_retry);
            }
            None => _ = self.next.get_or_insert(now + LONGEST_PAUSE),
        }
    }

    /// Returns whether the round has ended. `has_untried` says whether it has letters that it has yet to come to.
    pub fn end_if_over(&mut self, has_untried: bool, now: Time) -> bool {
        let is_over = |round: &&Round| round.begun == round.ended && (!has_untried || self.is_in_vain(round));
        let Some(&Round { ended, setbacks, .. }) = self.current.as_ref().filter(is_over) else {
            return false;
        };
        // Either every letter has been tried or every target has refused, so no letter waits for the others.
        self.awaited.retain(|_, target| *target != Target::HasNotRefused);
        self.passed_last_time = ended - setbacks;
        let doubled = self.pause.map(|pause| 2 * pause).filter(|&pause| pause < LONGEST_PAUSE);
        self.pause = if self.passed_last_time > 0 { Some(SHORTEST_PAUSE) } else { doubled };
        let for_setbacks = PAUSE_PER_SETBACK * setbacks.try_into().unwrap_or(u32::MAX);
        (self.current, self.next) = (None, Some(now + self.pause.unwrap_or(LONGEST_PAUSE) + for_setbacks));
        true
    }

    /// For when no letter is held back any more. A round that is under way must first end.
    pub fn forget(&mut self) {
        if self.current.is_none() {
            *self = Self::default();
        }
    }
}
