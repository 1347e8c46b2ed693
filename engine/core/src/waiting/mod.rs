//! Retries and delayed messages that wait on disk, where any number of them costs no memory.
//!
//! A message starts its wait in its own lane, with a mark and an entry in a [`Schedule`](crate::types::Schedule).
//! When those take too much memory, the messages are sorted by the end of their waits, a batch at a time, and moved
//! to *runs*: lanes that are in that order. The next to be due is then at the front of some run, so each block is
//! read once. When its time has come, a message is *recalled* to a lane that its owner serves from.
//!
//! A batch that follows on from a run is added to it, so messages with equal delays make one run. Otherwise runs of
//! about the same length are merged, eight into one, which keeps their number and the copies of each message down
//! to a logarithm of the count. A merge reads from all of its runs at once, so owners take [turns](crate::turns) at it.
//!
//! Messages are recalled a few at a time, from all runs in turn. If the store cannot keep a block of each run, that
//! would fetch many blocks for those few. So an owner that has many due messages then merges those too.
//!
//! A move adds the copy and settles the original in one batch of the journal, and leaves every run in order. So a
//! crash loses and repeats nothing, and a merge that it cuts short needs no record.

mod moves;
mod run;
mod wait;

pub(crate) use self::moves::Excess;
use self::moves::Merge;
use self::run::Run;
pub(crate) use self::run::{BYTES_PER_RUN, Part};
pub(crate) use self::wait::Wait;
use crate::budget::{Budget, MemoryUse};
use crate::forward::{Loading, StoredMessage};
use crate::store::{LaneId, LaneSummary, Seq, Store};
use crate::types::WallTime;

/// What a message that waits in memory takes up in a schedule and as a mark, with room for both to grow.
const BYTES_PER_WAIT: usize = 80;
/// So many of an owner's messages may always wait in memory, since a run would take up more. A tiny share allows fewer.
const FREE_WAITS: usize = 32;
const SHARE_PER_FREE_WAIT: usize = 4096;
/// How many messages one step counts as due, sorts, or moves in each merge.
const MESSAGES_PER_STEP: usize = 2048;

/// The runs of one queue or delayed exchange. Each has messages of one priority.
#[derive(Debug, Default)]
pub(crate) struct Runs {
    /// None of them is empty.
    runs: Vec<Run>,
    merges: Vec<Merge>,
    /// Its part of the shard's budget, for the owner's messages that wait in memory.
    reserved: usize,
    /// More messages may be due than have been counted, and the store is fetching the next of the run at this index.
    counting: Option<usize>,
    /// The store is fetching a message that is to move.
    is_loading: bool,
    /// The run that a due message was last recalled from.
    last_recalled: Option<LaneId>,
    /// A priority whose due messages have lately been recalled from more than one run.
    scattered: Option<u8>,
}

impl Runs {
    /// Takes over a lane that a restart found.
    pub fn recover(&mut self, priority: u8, lane: LaneId, summary: LaneSummary, store: &mut Store) {
        if summary.live == 0 {
            store.drop_lane(lane);
        } else {
            self.runs.push(Run::new(priority, lane, summary));
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    #[inline]
    pub fn len(&self, part: Part) -> u64 {
        self.runs.iter().map(|run| run.len(part)).sum()
    }

    pub fn highest_priority(&self, part: Part) -> Option<u8> {
        self.runs.iter().filter(|run| run.len(part) > 0).map(Run::priority).max()
    }

    /// No waiting message is due before this.
    #[inline]
    pub fn next_due(&self) -> Option<WallTime> {
        self.runs.iter().filter_map(Run::next_due).min()
    }

    pub fn is_counting(&self) -> bool {
        self.counting.is_some()
    }

    /// Counts a step's worth of the messages whose time has come as [`Part::Due`], and returns how many.
    pub fn count_due(&mut self, now: WallTime, store: &mut Store) -> u64 {
        let mut count = 0;
        // It goes on where it stopped, so the block that was fetched is used before another is asked for.
        let first = self.counting.take().unwrap_or(0).min(self.runs.len());
        for index in (first..self.runs.len()).chain(0..first) {
            while count < MESSAGES_PER_STEP as u64 {
                match self.runs[index].count_if_due(now, store) {
                    Ok(true) => count += 1,
                    Ok(false) => break,
                    Err(Loading) => {
                        self.counting = Some(index);
                        return count;
                    }
                }
            }
        }
        count
    }

    fn indices_where(&self, wanted: impl Fn(&Run) -> bool) -> Vec<usize> {
        (0..self.runs.len()).filter(|&index| wanted(&self.runs[index])).collect()
    }

    /// Of the runs at `indices`, the one whose `part` has the earliest wait, and that wait. It reads only the runs
    /// that may be that one.
    fn earliest(
        &mut self,
        indices: &[usize],
        part: Part,
        store: &mut Store,
    ) -> Result<Option<(usize, Wait)>, Loading> {
        loop {
            let bounds = indices.iter().filter_map(|&index| Some((self.runs[index].bound(part)?, index)));
            let Some((bound, index)) = bounds.min() else { return Ok(None) };
            let wait = self.runs[index].first(part, store)?;
            // The stand-in for a lost message has the earliest wait of all.
            if wait <= bound {
                return Ok(Some((index, wait)));
            }
        }
    }

    /// The first of the waiting messages, if its time has come.
    pub fn first_due(&mut self, now: WallTime, store: &mut Store) -> Result<Option<Next>, Loading> {
        let may_be_due = |run: &Run| run.next_due().is_some_and(|due| due <= now);
        let first = self.earliest(&self.indices_where(may_be_due), Part::Waiting, store)?;
        Ok(first.filter(|(_, wait)| wait.due <= now).map(|(run, wait)| Next {
            run,
            part: Part::Waiting,
            wait,
        }))
    }

    pub fn first(&mut self, priority: u8, part: Part, store: &mut Store) -> Result<Option<Next>, Loading> {
        let first = self.earliest(&self.indices_where(|run| run.priority() == priority), part, store)?;
        Ok(first.map(|(run, wait)| Next { run, part, wait }))
    }

    /// Copies a message to the end of `lane`, with no mark. [`Self::settle_taken`] must follow in the same turn.
    pub fn recall(&mut self, next: Next, lane: LaneId, store: &mut Store) -> Result<StoredMessage, Loading> {
        let run = &mut self.runs[next.run];
        let (_, copy) = run.take(next.part, |_, message| message.into(), store)?;
        if next.part == Part::Due
            && self.last_recalled.replace(run.lane()).is_some_and(|last| last != run.lane())
        {
            self.scattered = Some(run.priority());
        }
        Ok(StoredMessage::of(lane, store.append(lane, copy.record()), copy.record()))
    }

    /// Settles the originals of the messages that have left the runs, and drops the runs that are then empty.
    pub fn settle_taken(&mut self, store: &mut Store) {
        self.runs.iter_mut().for_each(|run| run.settle_taken(store));
        for run in self.runs.extract_if(.., |run| run.is_empty()) {
            self.merges.iter_mut().for_each(|merge| merge.forget(run.lane()));
            store.drop_lane(run.lane());
        }
        if self.runs.is_empty() {
            // The message that is being fetched may be the first of a new run.
            *self = Self { reserved: self.reserved, is_loading: self.is_loading, ..Self::default() };
        }
    }

    /// Brings its part of the budget up to date, given how many of the owner's messages wait in memory.
    #[inline]
    pub fn reserve(&mut self, in_memory: usize, budget: &mut Budget) {
        if in_memory > 0 || self.reserved > 0 {
            let free = FREE_WAITS.min(budget.share(MemoryUse::Waits) / SHARE_PER_FREE_WAIT);
            let bytes = in_memory.saturating_sub(free) * BYTES_PER_WAIT;
            budget.adjust(MemoryUse::Waits, std::mem::replace(&mut self.reserved, bytes), bytes);
        }
    }

    /// Whether some of the messages that wait in memory should move here.
    #[inline]
    pub fn is_over_portion(&self, budget: &Budget) -> bool {
        self.reserved > 0 && self.reserved > budget.portion(MemoryUse::Waits)
    }

    /// Whether the owner should start no more waits for now. It is woken as those that it has move here.
    #[inline]
    pub fn is_backed_up(&self, budget: &Budget, store: &Store) -> bool {
        self.reserved > 0 && is_behind(budget, store)
    }

    pub fn purge(&mut self, store: &mut Store) {
        for run in &self.runs {
            store.settle(run.lane(), 0..Seq::MAX, 0);
            store.drop_lane(run.lane());
        }
        *self = Self { reserved: self.reserved, ..Self::default() };
    }

    /// For an owner that is gone.
    pub fn discard(mut self, budget: &mut Budget, store: &mut Store) {
        self.reserve(0, budget);
        self.runs.iter().for_each(|run| store.drop_lane(run.lane()));
    }

    /// Returns how many messages the store has in the runs.
    #[cfg(any(test, feature = "checks"))]
    pub fn check_invariants(&self, store: &Store) -> u64 {
        for run in &self.runs {
            assert!(!run.is_empty(), "an empty run is dropped");
            assert_eq!(store.count_live(run.lane(), 0), run.len(Part::Due) + run.len(Part::Waiting));
        }
        self.len(Part::Due) + self.len(Part::Waiting)
    }
}

/// The first message of one part of a run. It holds only until the runs next change.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Next {
    run: usize,
    part: Part,
    pub wait: Wait,
}

/// Whether waits have begun faster than they could move to disk, so that whatever starts them must slow down. On a
/// full disk they cannot move, and waiting for them would stop the consumers whose acks make room.
#[inline]
pub(crate) fn is_behind(budget: &Budget, store: &Store) -> bool {
    !budget.has_room(MemoryUse::Waits) && !store.is_disk_full()
}
