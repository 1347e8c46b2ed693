//! One lane whose messages are in the order in which their waits end.

use std::collections::VecDeque;
use std::ops::Range;

use super::wait::Wait;
use crate::forward::{Loading, StoredMessage};
use crate::store::{LaneId, LaneSummary, Seq, Store};
use crate::types::{Message, RecordBuf, WallTime};

/// Of how many waiting messages a run remembers the times, once it has read them. The store may not have room for a
/// block of every run, and counting would then fetch a block for each message.
const LOOKAHEAD: usize = 128;
/// The most that a run takes up, apart from its blocks.
pub(crate) const BYTES_PER_RUN: usize = size_of::<Run>() + LOOKAHEAD * size_of::<WallTime>();

/// A run has two parts, and messages leave from the front of either.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Part {
    /// Those that have been counted as due.
    Due,
    /// All the later ones.
    Waiting,
}

#[derive(Debug, Default)]
struct Span {
    len: u64,
    /// The number of its first message.
    next: Seq,
    /// That message's wait if it `is_read`, and otherwise one that is no later.
    bound: Wait,
    is_read: bool,
    /// The messages that have been taken and are not yet settled, and the size of their persistent bodies.
    taken: Range<Seq>,
    taken_bytes: u64,
}

impl Span {
    fn push(&mut self, seq: Seq, bound: Wait, is_read: bool) {
        if self.len == 0 {
            (self.next, self.bound, self.is_read) = (seq, bound, is_read);
        }
        self.len += 1;
    }

    fn pop(&mut self, lane: LaneId, store: &Store) -> Seq {
        let seq = self.next;
        (self.len, self.is_read) = (self.len - 1, false);
        self.next = store.next_live(lane, seq + 1).unwrap_or(Seq::MAX);
        seq
    }
}

#[derive(Debug)]
pub(super) struct Run {
    lane: LaneId,
    priority: u8,
    due: Span,
    waiting: Span,
    /// When the first few messages of the waiting part are due.
    upcoming: VecDeque<WallTime>,
    /// The wait of the last message, unless a restart found the run.
    last: Option<Wait>,
}

impl Run {
    /// `lane` is empty, unless a restart found it.
    pub fn new(priority: u8, lane: LaneId, summary: LaneSummary) -> Self {
        let waiting = Span { len: summary.live, next: summary.first, ..Span::default() };
        Self { lane, priority, due: Span::default(), waiting, upcoming: VecDeque::new(), last: None }
    }

    pub fn lane(&self) -> LaneId {
        self.lane
    }

    pub fn priority(&self) -> u8 {
        self.priority
    }

    pub fn len(&self, part: Part) -> u64 {
        self.span(part).len
    }

    pub fn is_empty(&self) -> bool {
        self.due.len + self.waiting.len == 0
    }

    /// No message of the waiting part is due before this.
    pub fn next_due(&self) -> Option<WallTime> {
        self.upcoming.front().copied().or_else(|| Some(self.bound(Part::Waiting)?.due))
    }

    /// No message of the part has an earlier wait. `None` if it is empty.
    pub fn bound(&self, part: Part) -> Option<Wait> {
        Some(self.span(part)).filter(|span| span.len > 0).map(|span| span.bound)
    }

    pub fn last(&self) -> Option<Wait> {
        self.last
    }

    fn span(&self, part: Part) -> &Span {
        match part {
            Part::Due => &self.due,
            Part::Waiting => &self.waiting,
        }
    }

    fn span_mut(&mut self, part: Part) -> &mut Span {
        match part {
            Part::Due => &mut self.due,
            Part::Waiting => &mut self.waiting,
        }
    }

    /// Adds a record that has `wait` attached, which must not end before the last one does.
    pub fn push(&mut self, part: Part, wait: Wait, record: &RecordBuf, store: &mut Store) {
        debug_assert!(part == Part::Waiting || self.waiting.len == 0, "the due part comes first");
        let seq = store.append(self.lane, record.record());
        self.span_mut(part).push(seq, wait, true);
        self.last = self.last.max(Some(wait));
    }

    /// The wait of the first message of a part, which must have one.
    pub fn first(&mut self, part: Part, store: &mut Store) -> Result<Wait, Loading> {
        let (lane, span) = (self.lane, self.span_mut(part));
        if !span.is_read {
            (span.bound, _) = Wait::detach(store.read(lane, span.next).ok_or(Loading)?);
            span.is_read = true;
        }
        Ok(span.bound)
    }

    /// Has the first message of a part fetched, unless that takes more than `most` bytes. Returns how many it takes.
    pub fn prefetch(&self, part: Part, most: usize, store: &mut Store) -> usize {
        let next = self.span(part).next;
        let bytes =
            store.bytes_to_fetch(self.lane, next).filter(|&bytes| self.len(part) > 0 && bytes <= most);
        bytes.inspect(|_| store.prefetch(self.lane, next)).unwrap_or(0)
    }

    /// Counts the first waiting message as due, if there is one and its time has come.
    pub fn count_if_due(&mut self, now: WallTime, store: &mut Store) -> Result<bool, Loading> {
        if self.next_due().is_none_or(|due| due > now) {
            return Ok(false);
        }
        if self.upcoming.is_empty() {
            self.look_ahead(store)?;
        }
        let Some(due) = self.upcoming.pop_front_if(|due| *due <= now) else { return Ok(false) };
        self.waiting.bound = self.waiting.bound.max(Wait::earliest_at(due));
        let Span { bound, is_read, .. } = self.waiting;
        self.due.push(self.waiting.pop(self.lane, store), bound, is_read);
        Ok(true)
    }

    /// Notes the times of the first waiting message, and of those after it that are in memory.
    fn look_ahead(&mut self, store: &mut Store) -> Result<(), Loading> {
        store.read(self.lane, self.waiting.next).ok_or(Loading)?;
        let seqs = std::iter::successors(Some(self.waiting.next), |seq| store.next_live(self.lane, seq + 1));
        let records = seqs.take(LOOKAHEAD).map_while(|seq| store.read_if_in_memory(self.lane, seq));
        self.upcoming.extend(records.map(|record| Wait::detach(record).0.due));
        Ok(())
    }

    /// Takes the first message of a part, as whatever record `copy` makes of it. The caller must store that, and
    /// call [`Self::settle_taken`] before the turn ends, so that no crash finds both copies or neither.
    pub fn take(
        &mut self,
        part: Part,
        copy: impl FnOnce(Wait, Message) -> RecordBuf,
        store: &mut Store,
    ) -> Result<(Wait, RecordBuf), Loading> {
        let (lane, span) = (self.lane, self.span_mut(part));
        let is_in_doubt = store.may_have_lost_mark(lane, span.next);
        let record = store.read(lane, span.next).ok_or(Loading)?;
        span.taken_bytes += StoredMessage::of(lane, span.next, record).persistent_bytes();
        let (wait, message) = Wait::detach(record);
        let copy = copy(wait, message.repeated_if(is_in_doubt));
        let seq = span.pop(lane, store);
        span.taken = if span.taken.is_empty() { seq } else { span.taken.start }..seq + 1;
        span.bound = wait;
        if part == Part::Waiting {
            self.upcoming.pop_front();
        }
        Ok((wait, copy))
    }

    /// Settling them together makes one entry in the journal, rather than one for each.
    pub fn settle_taken(&mut self, store: &mut Store) {
        for span in [&mut self.due, &mut self.waiting] {
            if !span.taken.is_empty() {
                store.settle(
                    self.lane,
                    std::mem::take(&mut span.taken),
                    std::mem::take(&mut span.taken_bytes),
                );
            }
        }
    }
}
