//! What is always in memory about a run of consecutive messages, wherever their bytes are.

use std::ops::Range;

use super::cache::PageKey;
use crate::store::values::{Bits, Extent, Mark, PackedMark, Seq};

/// A block has a page in memory, an extent in a segment, or both.
#[derive(Debug, Default)]
pub(in crate::store) struct Block {
    first: Seq,
    /// How many numbers it spans, settled ones included.
    span: u16,
    live_count: u16,
    edition: u16,
    live: Bits,
    /// The live messages that outlast a restart.
    durable: Bits,
    page: Option<PageKey>,
    extent: Option<Extent>,
    activity: Activity,
    /// A read missed the block and has not been tried again, so its page must not be evicted.
    awaited: bool,
    /// Sorted by position. The marks of settled messages are removed late and in bulk, to keep acks cheap.
    marks: Vec<MarkAt>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(in crate::store) enum Activity {
    #[default]
    Idle,
    /// Takes appends. Only a lane's last block does, and only until it is first written.
    Filling,
    /// Being written, after which its page goes.
    Spilling,
    /// Being written for a checkpoint, after which its page stays.
    Flushing,
    Loading,
    /// Being loaded, to be written again elsewhere.
    Moving,
}

/// A [`Mark`] and its position, in 16 bytes.
#[derive(Clone, Copy, Debug)]
struct MarkAt {
    at: u16,
    flags: u8,
    returns: u32,
    value: u64,
}

impl MarkAt {
    fn mark(self) -> Mark {
        let Self { flags, returns, value, .. } = self;
        PackedMark { flags, returns, value }.unpack().expect("it was packed from a mark")
    }
}

impl Block {
    /// A block that a restart found. It is given its page or extent when it joins a lane.
    pub fn restored(first: Seq, span: u16, live: Bits, marks: &[(u16, Mark)]) -> Self {
        let mut block =
            Self { first, span, live_count: live.len(), durable: live.clone(), live, ..Self::default() };
        marks.iter().for_each(|&(at, mark)| block.set_mark(at, mark));
        block
    }

    #[inline]
    pub fn first(&self) -> Seq {
        self.first
    }

    /// See [`BlockId`](crate::store::values::BlockId).
    pub fn edition(&self) -> u16 {
        self.edition
    }

    #[inline]
    pub fn span(&self) -> u16 {
        self.span
    }

    #[inline]
    pub fn end(&self) -> Seq {
        self.first + Seq::from(self.span)
    }

    #[inline]
    pub fn covers(&self, seq: Seq) -> bool {
        // A number below `first` wraps round to a huge one, so one comparison checks both ends.
        seq.wrapping_sub(self.first) < self.span.into()
    }

    /// The position of `seq`, or the nearer edge if it is outside.
    #[inline]
    pub fn position(&self, seq: Seq) -> u16 {
        seq.saturating_sub(self.first).min(self.span.into()) as u16
    }

    #[inline]
    pub fn live(&self) -> &Bits {
        &self.live
    }

    #[inline]
    pub fn live_count(&self) -> u16 {
        self.live_count
    }

    #[inline]
    pub fn durable(&self) -> &Bits {
        &self.durable
    }

    #[inline]
    pub fn page(&self) -> Option<PageKey> {
        self.page
    }

    #[inline]
    pub fn extent(&self) -> Option<Extent> {
        self.extent
    }

    #[inline]
    pub fn activity(&self) -> Activity {
        self.activity
    }

    #[inline]
    pub fn is_awaited(&self) -> bool {
        self.awaited
    }

    pub fn mark(&self, at: u16) -> Mark {
        match self.marks.binary_search_by_key(&at, |marked| marked.at) {
            Ok(index) if self.live.contains(at) => self.marks[index].mark(),
            _ => Mark::default(),
        }
    }

    /// This may count some marks of settled messages.
    pub fn mark_count(&self) -> usize {
        self.marks.len()
    }

    /// The marks of live messages, in order, leaving out default marks.
    pub fn marks(&self) -> impl Iterator<Item = (u16, Mark)> {
        let marks = self.marks.iter().map(|marked| (marked.at, marked.mark()));
        marks.filter(|&(at, mark)| self.live.contains(at) && mark != Mark::default())
    }
}

/// Changes to a block alter the totals of its lane, the cache and its segment, so only this module makes them.
impl Block {
    pub(super) fn filling(first: Seq, edition: u16, page: PageKey) -> Self {
        Self { first, edition, page: Some(page), activity: Activity::Filling, ..Self::default() }
    }

    /// The page that takes appends, if the block does.
    #[inline]
    pub(super) fn filling_page(&self) -> Option<PageKey> {
        self.page.filter(|_| self.activity == Activity::Filling)
    }

    #[inline]
    pub(super) fn push(&mut self, at: u16, is_durable: bool) {
        self.span = at + 1;
        self.live_count += 1;
        self.live.insert(at);
        if is_durable {
            self.durable.insert(at);
        }
    }

    /// Returns how many messages went, and whether any of them was durable.
    #[inline]
    pub(super) fn remove(&mut self, positions: Range<u16>) -> (u16, bool) {
        let removed = self.live.remove(positions.clone());
        self.live_count -= removed;
        if self.marks.len() > 4 * usize::from(self.live_count) {
            self.prune_marks();
        }
        (removed, self.durable.remove(positions) > 0)
    }

    #[cold]
    fn prune_marks(&mut self) {
        self.marks.retain(|marked| self.live.contains(marked.at));
        self.marks.shrink_to_fit();
    }

    /// Gives up the numbers from `end` on, none of which may be live.
    pub(super) fn truncate(&mut self, end: Seq) {
        self.span = self.position(end);
    }

    pub(super) fn set_mark(&mut self, at: u16, mark: Mark) {
        if mark == Mark::default() {
            self.clear_mark(at);
            return;
        }
        let PackedMark { flags, returns, value } = mark.into();
        let marked = MarkAt { at, flags, returns, value };
        if self.marks.last().is_none_or(|last| last.at < at) {
            self.marks.push(marked);
            return;
        }
        match self.marks.binary_search_by_key(&at, |marked| marked.at) {
            Ok(index) => self.marks[index] = marked,
            Err(index) => self.marks.insert(index, marked),
        }
    }

    fn clear_mark(&mut self, at: u16) {
        if let Ok(index) = self.marks.binary_search_by_key(&at, |marked| marked.at) {
            self.marks.remove(index);
        }
        if self.marks.is_empty() {
            self.marks.shrink_to_fit();
        }
    }

    pub(super) fn set_page(&mut self, page: PageKey) {
        debug_assert!(self.page.is_none());
        self.page = Some(page);
    }

    pub(super) fn take_page(&mut self) -> Option<PageKey> {
        debug_assert!(self.extent.is_some(), "the only copy of a block was dropped");
        self.page.take()
    }

    pub(super) fn set_extent(&mut self, extent: Extent) {
        debug_assert!(self.extent.is_none());
        self.extent = Some(extent);
    }

    pub(super) fn take_extent(&mut self) -> Option<Extent> {
        debug_assert!(self.page.is_some(), "the only copy of a block was dropped");
        self.extent.take()
    }

    pub(super) fn set_activity(&mut self, activity: Activity) {
        self.activity = activity;
    }

    pub(super) fn set_awaited(&mut self, awaited: bool) {
        self.awaited = awaited;
    }
}
