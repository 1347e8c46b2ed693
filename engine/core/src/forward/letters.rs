//! One source's letters, from their marks to the answers of their targets.

use std::collections::VecDeque;
use std::ops::Range;

use super::held_back::HeldBack;
use super::letter::{Letter, Stored, StoredMessage};
use super::overflow::{self, Loading};
use super::rounds::Setback;
use super::route::{self, Sent};
use crate::budget::{Budget, MemoryUse};
use crate::context::Context;
use crate::control::LeaseState;
use crate::link::{Publisher, Receipt};
use crate::store::{LaneId, LaneSummary, SafePoint, Store};
use crate::topology::{QueueDef, Topology};
use crate::types::{DeathReason, ForwardCause, MessageFlags, QueueId, Ring, Time};

/// The most that one source has in flight, however much room the shard has.
const MAX_BYTES_IN_FLIGHT: usize = 1 << 20;
/// What a letter takes up in a list and as a mark, with room for both to grow.
const BYTES_PER_LETTER: usize = 160;
/// A source may have the first number of letters waiting however many its shard has, and never more than the second.
const UNSENT: Range<usize> = 32..65_536;
/// How many letters one step sends or moves to disk, and how many retries wait for one sync.
const LETTERS_PER_STEP: usize = 512;
const RETRIES_PER_SYNC: usize = 4096;

/// What one step came to.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Forwarded {
    pub has_more: bool,
    pub losses: Losses,
}

/// Letters that are gone without having reached all their targets.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Losses {
    /// Those that had nowhere to go, or that some target refused.
    pub dropped: u64,
    /// Of those, the dead letters that reached no queue at all, by [`DeathReason`].
    pub discarded: [u64; DeathReason::ALL.len()],
}

impl Losses {
    fn count(&mut self, letter: &Letter, has_arrived_anywhere: bool) {
        self.dropped += 1;
        if let (ForwardCause::Died(reason), false) = (letter.cause(), has_arrived_anywhere) {
            self.discarded[reason as usize] += 1;
        }
    }
}

/// Why a target does not have a letter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Refusal {
    ByQueue,
    /// The target has had no say, so even a letter that gets only one try is held back.
    Unreachable {
        may_have_arrived: bool,
    },
}

#[derive(Debug)]
struct Flight {
    letter: Letter,
    /// Those that have not refused it.
    targets: Vec<QueueId>,
    refused_by: Vec<QueueId>,
    /// As in a [`Setback`].
    routed_on: u64,
    is_outsized: bool,
    was_cut_off: bool,
    answers_due: u32,
    bytes: usize,
}

#[derive(Debug)]
pub(super) struct Letters {
    /// Each may go once its mark is safe.
    unsent: VecDeque<(SafePoint, Letter)>,
    /// How many of those are not retries.
    first_tries: usize,
    flights: Ring<Flight>,
    bytes_in_flight: usize,
    /// The size of the first unsent letter, while the store fetches it.
    bytes_loading: Option<usize>,
    /// Of the letters that are unsent or in flight.
    body_bytes: u64,
    /// Retries that were in flight at a purge have numbers below this, and are not held back again.
    purged_below: u64,
    held_back: HeldBack,
    /// What it has reserved of the shard's budget, for its lists and for its flights.
    reserved: [usize; 2],
}

impl Letters {
    pub fn new() -> Box<Self> {
        Box::new(Self {
            unsent: VecDeque::new(),
            first_tries: 0,
            flights: Ring::starting_at(0),
            bytes_in_flight: 0,
            bytes_loading: None,
            body_bytes: 0,
            purged_below: 0,
            held_back: HeldBack::default(),
            reserved: [0; 2],
        })
    }

    pub fn push(&mut self, message: StoredMessage, cause: ForwardCause, store: &mut Store) {
        self.prepare(Letter::new(message, cause), store);
    }

    pub fn recover(&mut self, message: StoredMessage, cause: ForwardCause, maybe_sent: bool) {
        self.held_back.recover(Letter::recovered(message, Stored::AsPublished, cause, maybe_sent));
    }

    pub fn recover_overflow(&mut self, lane: LaneId, summary: LaneSummary, store: &Store) {
        self.held_back.recover_overflow(lane, summary, store);
    }

    pub fn len(&self) -> u64 {
        (self.unsent.len() + self.flights.len()) as u64 + self.held_back.len()
    }

    pub fn holds_any_back(&self) -> bool {
        self.held_back.len() > 0
    }

    pub fn body_bytes(&self) -> u64 {
        self.body_bytes + self.held_back.body_bytes()
    }

    pub fn overflow_lane(&self) -> Option<LaneId> {
        self.held_back.overflow_lane()
    }

    pub fn next_round(&self) -> Option<Time> {
        self.held_back.next_round()
    }

    pub fn is_at_rest(&self) -> bool {
        self.unsent.is_empty() && self.flights.is_empty()
    }

    pub fn is_backed_up(&self, budget: &Budget, store: &Store) -> bool {
        // Retries do not count, or a round of them would stop the source's consumers for as long as it lasted.
        let passing = self.first_tries + self.held_back.len_in_memory();
        // On a full disk letters cannot move on, and waiting for them would stop the consumers whose acks make room.
        let is_short = !budget.has_room(MemoryUse::Letters) && !store.is_disk_full();
        self.first_tries >= UNSENT.end || passing >= UNSENT.start && is_short
    }

    pub fn advance(&mut self, source: &QueueDef, shard: &mut Context, store: &mut Store) -> Forwarded {
        self.reserve(&mut shard.budget);
        if self.flights.next_number() == 0 {
            self.flights = Ring::starting_at(shard.next_flight);
        }
        let mut forwarded = Forwarded::default();
        if !shard.stopping {
            self.held_back.start_round_if_due(source, shard);
        }
        let is_loading = self.prepare_retries(source, shard, store).is_err();
        forwarded.has_more = self.send_step(source, &mut forwarded.losses, shard, store);
        self.reserve(&mut shard.budget);
        forwarded.has_more |= self.move_to_disk_step(source, shard, store);
        self.held_back.end_round_if_over(source, shard);
        if self.is_at_rest() {
            // A ring keeps its slots, which are in no budget, and held-back letters may keep this one for days.
            self.flights = Ring::starting_at(self.flights.next_number());
        }
        forwarded.has_more |= !is_loading && self.wants_retries(shard);
        self.reserve(&mut shard.budget);
        forwarded
    }

    /// Brings its part of the shard's budget up to date.
    fn reserve(&mut self, budget: &mut Budget) {
        let listed = self.unsent.len() + self.held_back.len_in_memory();
        let moving = self.bytes_in_flight + self.bytes_loading.unwrap_or(0);
        let [lists, flights] = std::mem::replace(&mut self.reserved, [listed * BYTES_PER_LETTER, moving]);
        budget.adjust(MemoryUse::Letters, lists, self.reserved[0]);
        budget.adjust(MemoryUse::LettersInFlight, flights, self.reserved[1]);
    }

    fn prepare(&mut self, letter: Letter, store: &mut Store) {
        self.body_bytes += u64::from(letter.message().body_size);
        self.first_tries += usize::from(!letter.is_retry());
        self.unsent.push_back((letter.mark_as_sent(store), letter));
    }

    fn wants_retries(&self, shard: &Context) -> bool {
        let most = (shard.budget.portion(MemoryUse::Letters) / BYTES_PER_LETTER)
            .clamp(UNSENT.start, RETRIES_PER_SYNC);
        self.held_back.has_due() && self.unsent.len() < most && !shard.stopping
    }

    fn prepare_retries(
        &mut self,
        source: &QueueDef,
        shard: &mut Context,
        store: &mut Store,
    ) -> Result<(), Loading> {
        while self.wants_retries(shard)
            && let Some(letter) = self.held_back.pop_due(source, shard, store)?
        {
            self.prepare(letter, store);
        }
        Ok(())
    }

    /// Returns whether it stopped only because the step was used up. Otherwise the source is woken by the store,
    /// by the answer to a flight, or by its shard.
    fn send_step(
        &mut self,
        source: &QueueDef,
        losses: &mut Losses,
        shard: &mut Context,
        store: &mut Store,
    ) -> bool {
        let portion = shard.budget.portion(MemoryUse::LettersInFlight).min(MAX_BYTES_IN_FLIGHT);
        for _ in 0..LETTERS_PER_STEP {
            let Some((marked, letter)) = self.unsent.front() else { return false };
            if !store.has_reached(source.address.id, *marked) {
                return false;
            }
            // A letter that is being loaded has its room already. It must be read when it arrives, or its block
            // would stay in memory, and so would one of every other source that is waiting for room.
            if self.bytes_loading.take().is_none() {
                // Without a lease, the topology may lack a binding that the letter should take.
                if self.bytes_in_flight > portion || shard.lease != LeaseState::Held {
                    return false;
                }
                if !shard.budget.has_room(MemoryUse::LettersInFlight) {
                    shard.waiting_forwarders.insert(source.address.id);
                    return false;
                }
            }
            let Some(message) = letter.read(store) else {
                self.bytes_loading = Some(letter.message().body_size as usize);
                return false;
            };
            if message.flags.has(MessageFlags::LOST) {
                let letter = self.pop_unsent();
                self.finish(&letter, store);
                continue;
            }
            let publisher =
                Publisher::Forwarder { source: source.address, retries: letter.outlasts_refusal(source) };
            let receipt = Receipt { publisher, number: self.flights.next_number() };
            shard.next_flight += 1;
            let sent = route::send(source, letter, &message, receipt, shard);
            self.note_sent(sent, source, losses, shard, store);
        }
        true
    }

    fn pop_unsent(&mut self) -> Letter {
        let (_, letter) = self.unsent.pop_front().expect("it has just been read");
        self.first_tries -= usize::from(!letter.is_retry());
        if self.unsent.is_empty() {
            self.unsent.shrink_to(UNSENT.start);
        }
        letter
    }

    /// Moves the first unsent letter on.
    fn note_sent(
        &mut self,
        sent: Sent,
        source: &QueueDef,
        losses: &mut Losses,
        shard: &Context,
        store: &mut Store,
    ) {
        let (letter, routed_on) = (self.pop_unsent(), shard.topology.version());
        match sent {
            Sent::To { targets, answers, bytes } => {
                let is_outsized = letter.is_retry()
                    && (bytes as u64 > store.room_for_copies()
                        || never_fits(&letter, &targets, &shard.topology));
                let bytes = bytes + BYTES_PER_LETTER;
                self.bytes_in_flight += bytes;
                self.flights.push(Flight {
                    letter,
                    targets,
                    refused_by: Vec::new(),
                    routed_on,
                    is_outsized,
                    was_cut_off: false,
                    answers_due: answers,
                    bytes,
                });
            }
            Sent::Nowhere if !letter.has_arrived() && letter.outlasts_no_route(source) => {
                let setback = Setback { routed_on, refused_by: &[], is_outsized: false };
                self.hold_back(letter, setback, shard.now.time, store);
            }
            Sent::Nowhere => {
                self.finish(&letter, store);
                if !letter.has_arrived() {
                    losses.count(&letter, false);
                }
            }
        }
    }

    /// Held-back letters leave memory once the shard's lists fill half their share, which leaves the other half
    /// for letters that are moving. Returns whether it stopped only because the step was used up.
    fn move_to_disk_step(&mut self, source: &QueueDef, shard: &mut Context, store: &mut Store) -> bool {
        let is_short = shard.budget.held(MemoryUse::Letters) > shard.budget.share(MemoryUse::Letters) / 2;
        if !is_short || self.held_back.len_in_memory() == 0 || store.is_disk_full() || shard.stopping {
            return false;
        }
        if !overflow::is_allowed_for(source, &shard.topology) {
            return false;
        }
        for _ in 0..LETTERS_PER_STEP {
            if !matches!(self.held_back.move_to_disk(source, store), Ok(true)) {
                return false;
            }
            // One letter always moves, since loading that very letter can be what congests the store.
            if store.is_congested() {
                shard.waiting_movers.insert(source.address.id);
                return false;
            }
        }
        true
    }

    pub fn handle_refused(&mut self, number: u64, by: QueueId, refusal: Refusal) {
        let Some(flight) = self.flights.get_mut(number) else { return };
        flight.targets.retain(|&target| target != by);
        flight.refused_by.push(by);
        if let Refusal::Unreachable { may_have_arrived } = refusal {
            flight.was_cut_off = true;
            flight.letter.note_repeated(may_have_arrived);
        }
    }

    pub fn handle_stored(
        &mut self,
        numbers: Range<u64>,
        source: &QueueDef,
        now: Time,
        store: &mut Store,
    ) -> Losses {
        let mut losses = Losses::default();
        for number in numbers {
            let Some(flight) = self.flights.get_mut(number) else { continue };
            flight.answers_due -= 1;
            if flight.answers_due == 0 {
                self.end_flight(number, source, now, &mut losses, store);
            }
        }
        losses
    }

    fn end_flight(
        &mut self,
        number: u64,
        source: &QueueDef,
        now: Time,
        losses: &mut Losses,
        store: &mut Store,
    ) {
        let Flight { mut letter, targets, refused_by, routed_on, is_outsized, was_cut_off, bytes, .. } =
            self.flights.take(number).expect("the caller has just counted its answer");
        self.bytes_in_flight -= bytes;
        let was_refused = !refused_by.is_empty();
        let is_purged = letter.is_retry() && number < self.purged_below;
        if (was_cut_off || was_refused && letter.outlasts_refusal(source)) && !is_purged {
            letter.note_taken_by(targets);
            let setback = Setback { routed_on, refused_by: &refused_by, is_outsized };
            return self.hold_back(letter, setback, now, store);
        }
        self.finish(&letter, store);
        if was_refused && !is_purged {
            losses.count(&letter, letter.has_arrived() || !targets.is_empty());
        }
    }

    fn hold_back(&mut self, letter: Letter, setback: Setback, now: Time, store: &mut Store) {
        self.body_bytes -= u64::from(letter.message().body_size);
        self.held_back.push(letter, setback, now, store);
    }

    fn finish(&mut self, letter: &Letter, store: &mut Store) {
        self.body_bytes -= u64::from(letter.message().body_size);
        self.held_back.end_try(letter);
        letter.message().settle(store);
    }

    pub fn doubt_uncommitted(&mut self, source: QueueId, store: &mut Store) {
        for (marked, letter) in &mut self.unsent {
            letter.note_repeated(
                matches!(marked, SafePoint::Committed(_)) && !store.has_reached(source, *marked),
            );
        }
    }

    /// How many a purge would drop.
    pub fn retries(&self) -> u64 {
        (self.unsent.len() - self.first_tries) as u64 + self.held_back.len()
    }

    pub fn purge(&mut self, store: &mut Store) {
        self.purged_below = self.flights.next_number();
        let (retries, first_tries): (VecDeque<_>, _) =
            std::mem::take(&mut self.unsent).into_iter().partition(|(_, letter)| letter.is_retry());
        (self.unsent, self.bytes_loading) = (first_tries, None);
        retries.iter().for_each(|(_, letter)| self.finish(letter, store));
        self.held_back.purge(store);
    }

    pub fn discard(self, budget: &mut Budget, store: &mut Store) {
        budget.release(MemoryUse::Letters, self.reserved[0]);
        budget.release(MemoryUse::LettersInFlight, self.reserved[1]);
        self.overflow_lane().into_iter().for_each(|lane| store.drop_lane(lane));
    }

    #[cfg(any(test, feature = "checks"))]
    pub fn check_invariants(&self) {
        let flights = || self.flights.iter().map(|(_, flight)| flight);
        let letters =
            self.unsent.iter().map(|(_, letter)| letter).chain(flights().map(|flight| &flight.letter));
        assert_eq!(self.body_bytes, letters.map(|letter| u64::from(letter.message().body_size)).sum::<u64>());
        assert_eq!(self.bytes_in_flight, flights().map(|flight| flight.bytes).sum::<usize>());
        assert_eq!(self.first_tries, self.unsent.iter().filter(|(_, letter)| !letter.is_retry()).count());
        self.held_back.check_invariants();
    }
}

/// Whether one of the `targets` would refuse the letter even if it were empty.
fn never_fits(letter: &Letter, targets: &[QueueId], topology: &Topology) -> bool {
    let mut limits = targets.iter().filter_map(|&id| topology.queue(id)?.settings.max_length_bytes);
    limits.any(|limit| u64::from(letter.message().body_size) > limit)
}
