//! A set of positions within one block.

use std::ops::Range;

/// The most messages that a block holds.
pub(in crate::store) const BLOCK_CAPACITY: u16 = 1024;
pub(in crate::store) type Words = [u64; BLOCK_CAPACITY as usize / 64];

/// The set is a range for as long as it can be, which is always when messages are settled in order. Only one
/// with a hole in it needs a bitmap.
#[derive(Clone, Debug)]
pub(in crate::store) enum Bits {
    Run(Range<u16>),
    Map(Box<Words>),
}

impl Default for Bits {
    fn default() -> Self {
        Self::Run(0..0)
    }
}

impl Bits {
    #[inline]
    pub fn contains(&self, at: u16) -> bool {
        match self {
            Self::Run(run) => run.contains(&at),
            Self::Map(words) => words[usize::from(at / 64)] >> (at % 64) & 1 != 0,
        }
    }

    #[inline]
    pub fn insert(&mut self, at: u16) {
        match self {
            Self::Run(run) if run.end == at => run.end += 1,
            Self::Run(run) if run.start == run.end => *run = at..at + 1,
            _ => self.map()[usize::from(at / 64)] |= 1 << (at % 64),
        }
    }

    /// Returns how many of `range` were members.
    #[inline]
    pub fn remove(&mut self, range: Range<u16>) -> u16 {
        if let Self::Run(run) = self {
            let hit = range.start.max(run.start)..range.end.min(run.end);
            if hit.is_empty() {
                return 0;
            } else if hit.start == run.start {
                run.start = hit.end;
                return hit.end - hit.start;
            } else if hit.end == run.end {
                run.end = hit.start;
                return hit.end - hit.start;
            }
        }
        let words = self.map();
        let mut removed = 0;
        for (word, mask) in masks(range) {
            removed += (words[word] & mask).count_ones() as u16;
            words[word] &= !mask;
        }
        removed
    }

    /// The first member at or after `from`.
    #[inline]
    pub fn next(&self, from: u16) -> Option<u16> {
        match self {
            Self::Run(run) => (from.max(run.start)..run.end).next(),
            Self::Map(words) => masks(from..BLOCK_CAPACITY).find_map(|(word, mask)| {
                let found = words[word] & mask;
                (found != 0).then(|| word as u16 * 64 + found.trailing_zeros() as u16)
            }),
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.next(0).is_none()
    }

    pub fn len(&self) -> u16 {
        match self {
            Self::Run(run) => run.end - run.start,
            Self::Map(words) => words.iter().map(|word| word.count_ones() as u16).sum(),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = u16> {
        std::iter::successors(self.next(0), |at| self.next(at + 1))
    }

    /// Its members in order, as ranges that may touch.
    pub fn runs(&self) -> impl Iterator<Item = Range<u16>> {
        let run_from = move |from| match self {
            Self::Run(run) => self.next(from).map(|start| start..run.end),
            Self::Map(_) => self.next(from).map(|at| at..at + 1),
        };
        std::iter::successors(run_from(0), move |run| run_from(run.end))
    }

    #[cold]
    fn spread(run: Range<u16>) -> Self {
        let mut words = Box::<Words>::default();
        masks(run).for_each(|(word, mask)| words[word] = mask);
        Self::Map(words)
    }

    #[inline]
    fn map(&mut self) -> &mut Words {
        if let Self::Run(run) = self {
            *self = Self::spread(run.clone());
        }
        let Self::Map(words) = self else { unreachable!("a run has just been spread") };
        words
    }
}

/// Each word that `range` touches, with the bits that it covers there.
#[inline]
fn masks(range: Range<u16>) -> impl Iterator<Item = (usize, u64)> {
    let (start, end) = (usize::from(range.start), usize::from(range.end));
    (start / 64..end.div_ceil(64)).map(move |word| {
        let below = start.saturating_sub(word * 64);
        let above = (word * 64 + 64).saturating_sub(end);
        (word, u64::MAX << below & u64::MAX >> above)
    })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn behaves_as_a_set() {
        for seed in 0..50 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut bits, mut model) = (Bits::default(), BTreeSet::new());
            for at in (0..BLOCK_CAPACITY).filter(|_| seed % 2 == 0 || random.bool()) {
                bits.insert(at);
                model.insert(at);
            }
            while let Some(&first) = model.first() {
                let start = if random.bool() { first } else { random.u16(..BLOCK_CAPACITY) };
                let range = start..BLOCK_CAPACITY.min(start + random.u16(..150));
                let removed = range.clone().filter(|at| model.remove(at)).count();
                assert_eq!(usize::from(bits.remove(range)), removed);
                assert_eq!(usize::from(bits.len()), model.len());
                assert!(bits.iter().eq(model.iter().copied()));
            }
            assert!(bits.is_empty());
        }
    }
}
