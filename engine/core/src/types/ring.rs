//! The structure behind both unacked tables.

use std::collections::BTreeMap;

/// A full ring that is this sparse sheds its older half rather than grow, unless it is still small.
const SPARSE: usize = 4;
const SMALL: usize = 64;
/// A ring with no more slots keeps them when it drains, since its consumer will soon fill them again.
const KEPT_SLOTS: usize = 16_384;

/// Entries under consecutive numbers, which may be taken in any order at about the same cost.
///
/// An entry's slot is its number, modulo their count. One that stays while later ones come and go would
/// force the ring to grow for ever, so such stragglers move to an ordered map.
#[derive(Debug)]
pub(crate) struct Ring<T> {
    /// The oldest number in a slot, or `next` if there is none. Stragglers are all below it.
    base: u64,
    next: u64,
    /// None, or a power of two.
    slots: Box<[Option<T>]>,
    filled: usize,
    stragglers: BTreeMap<u64, T>,
}

impl<T> Ring<T> {
    pub fn starting_at(first: u64) -> Self {
        Self { base: first, next: first, slots: Box::default(), filled: 0, stragglers: BTreeMap::new() }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.filled + self.stragglers.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn next_number(&self) -> u64 {
        self.next
    }

    #[inline]
    fn span(&self) -> usize {
        (self.next - self.base) as usize
    }

    #[inline]
    fn index(&self, number: u64) -> usize {
        number as usize & self.slots.len().wrapping_sub(1)
    }

    #[inline]
    fn slot(&mut self, number: u64) -> &mut Option<T> {
        &mut self.slots[self.index(number)]
    }

    /// Gives `entry` the next number; `None` spends a number on nothing.
    #[inline]
    pub fn push(&mut self, entry: impl Into<Option<T>>) -> u64 {
        let (number, entry) = (self.next, entry.into());
        if self.span() == self.slots.len() && (entry.is_some() || self.filled > 0) {
            self.make_room();
        }
        self.next += 1;
        if entry.is_some() {
            self.filled += 1;
            *self.slot(number) = entry;
        } else if self.filled == 0 {
            self.base = self.next;
        }
        number
    }

    #[inline]
    pub fn get(&self, number: u64) -> Option<&T> {
        if (self.base..self.next).contains(&number) {
            self.slots[self.index(number)].as_ref()
        } else {
            self.stragglers.get(&number)
        }
    }

    #[inline]
    pub fn get_mut(&mut self, number: u64) -> Option<&mut T> {
        if (self.base..self.next).contains(&number) {
            self.slot(number).as_mut()
        } else {
            self.stragglers.get_mut(&number)
        }
    }

    #[inline(always)]
    pub fn take(&mut self, number: u64) -> Option<T> {
        if !(self.base..self.next).contains(&number) {
            return self.take_straggler(number);
        }
        let entry = self.slot(number).take()?;
        self.filled -= 1;
        if number == self.base {
            self.skip_gaps();
            if self.slots.len() > KEPT_SLOTS && self.span() < self.slots.len() / 16 {
                self.resize(KEPT_SLOTS.max(self.slots.len() / 8));
            }
        }
        Some(entry)
    }

    #[inline(never)]
    fn take_straggler(&mut self, number: u64) -> Option<T> {
        self.stragglers.remove(&number)
    }

    /// Takes the oldest entry, if its number is at most `last`.
    #[inline]
    pub fn take_oldest(&mut self, last: u64) -> Option<(u64, T)> {
        let number = self.oldest().map(|(number, _)| number).filter(|&number| number <= last)?;
        Some((number, self.take(number)?))
    }

    /// Undoes the taking of `number`.
    pub fn restore(&mut self, number: u64, entry: T) {
        if number < self.base {
            self.stragglers.insert(number, entry);
        } else {
            *self.slot(number) = Some(entry);
            self.filled += 1;
        }
    }

    #[inline]
    pub fn oldest(&self) -> Option<(u64, &T)> {
        match self.stragglers.first_key_value() {
            Some((&number, entry)) => Some((number, entry)),
            None => Some((self.base, self.slots.get(self.index(self.base))?.as_ref()?)),
        }
    }

    /// Oldest first.
    pub fn iter(&self) -> impl Iterator<Item = (u64, &T)> {
        let slots = (self.base..self.next)
            .filter_map(|number| Some((number, self.slots[self.index(number)].as_ref()?)));
        self.stragglers.iter().map(|(&number, entry)| (number, entry)).chain(slots)
    }

    #[inline]
    fn skip_gaps(&mut self) {
        while self.base < self.next && self.slot(self.base).is_none() {
            self.base += 1;
        }
    }

    #[cold]
    fn make_room(&mut self) {
        let slots = self.slots.len();
        if slots < SMALL || self.filled * SPARSE > slots {
            return self.resize((slots * 2).max(1));
        }
        for number in self.base..self.base + slots as u64 / 2 {
            if let Some(entry) = self.slot(number).take() {
                self.filled -= 1;
                self.stragglers.insert(number, entry);
            }
        }
        self.skip_gaps();
    }

    #[cold]
    fn resize(&mut self, count: usize) {
        let mut slots: Box<[_]> = std::iter::repeat_with(|| None).take(count).collect();
        for number in self.base..self.next {
            slots[number as usize & (count - 1)] = self.slot(number).take();
        }
        self.slots = slots;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[derive(Clone, Debug)]
    enum Step {
        Push(u8),
        Skip(u8),
        TakeRecent(u8),
        TakeAny(u16),
        TakeThrough(u16),
        TakeAndRestore(u16),
    }

    fn step() -> impl Strategy<Value = Step> {
        prop_oneof![
            3 => (1..6u8).prop_map(Step::Push),
            1 => any::<u8>().prop_map(Step::Skip),
            8 => (0..8u8).prop_map(Step::TakeRecent),
            3 => any::<u16>().prop_map(Step::TakeAny),
            1 => any::<u16>().prop_map(Step::TakeThrough),
            1 => any::<u16>().prop_map(Step::TakeAndRestore),
        ]
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn behaves_as_a_plain_map(steps in prop::collection::vec(step(), 0..200)) {
            let (mut ring, mut map, mut next) = (Ring::starting_at(1), BTreeMap::new(), 1u64);
            for step in steps {
                let some = |pick: u16| u64::from(pick) % (next + 2);
                match step {
                    Step::Push(count) | Step::Skip(count) => for _ in 0..count {
                        let entry = matches!(step, Step::Push(_)).then_some(next * 7);
                        prop_assert_eq!(ring.push(entry), next);
                        map.extend(entry.map(|entry| (next, entry)));
                        next += 1;
                    },
                    Step::TakeRecent(back) => {
                        let number = next.saturating_sub(back.into());
                        prop_assert_eq!(ring.take(number), map.remove(&number));
                    }
                    Step::TakeAny(pick) => prop_assert_eq!(ring.take(some(pick)), map.remove(&some(pick))),
                    Step::TakeThrough(pick) => {
                        let taken: Vec<_> = std::iter::from_fn(|| ring.take_oldest(some(pick))).collect();
                        prop_assert_eq!(taken, map.extract_if(..=some(pick), |_, _| true).collect::<Vec<_>>());
                    }
                    Step::TakeAndRestore(pick) => {
                        if let Some(&number) = map.keys().nth(usize::from(pick) % (map.len() + 1)) {
                            let entry = ring.take(number).unwrap();
                            ring.restore(number, entry);
                        }
                    }
                }
                prop_assert_eq!(ring.len(), map.len());
                prop_assert!(ring.iter().eq(map.iter().map(|(&number, entry)| (number, entry))));
            }
        }
    }

    #[test]
    fn a_large_ring_shrinks_as_it_drains() {
        let mut ring: Ring<u64> = Ring::starting_at(0);
        (0..300_000).for_each(|number| assert_eq!(ring.push(number), number));
        (0..300_000).for_each(|number| assert_eq!(ring.take_oldest(u64::MAX), Some((number, number))));
        assert_eq!(ring.slots.len(), KEPT_SLOTS);
    }

    #[test]
    fn one_forgotten_entry_does_not_grow_it() {
        let mut ring: Ring<()> = Ring::starting_at(1);
        let forgotten = ring.push(());
        for _ in 0..100_000 {
            let number = ring.push(());
            assert_eq!(ring.take(number), Some(()));
        }
        assert_eq!(ring.slots.len(), SMALL);
        assert_eq!(ring.take(forgotten), Some(()));
    }
}
