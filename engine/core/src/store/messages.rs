//! What queues call, message by message.

use std::iter::Take;
use std::ops::Range;

use super::Store;
use super::lanes::{Applied, BlockRef, LaneSummary, ReadablePage};
use super::values::{LaneChange, LaneId, LaneName, LaneRole, Mark, Seq};
use crate::types::{QueueId, Record, RecordIter};

impl Store {
    pub fn open_lane(&mut self, queue: QueueId, priority: u8, durable: bool) -> LaneId {
        self.open(queue, priority, Some(LaneName::MAIN), durable)
    }

    /// Opens another lane for the queue and priority of the lane `id`.
    pub(crate) fn open_beside(&mut self, id: LaneId, role: LaneRole) -> LaneId {
        let serial = match role {
            LaneRole::Main => Some(LaneName::MAIN),
            LaneRole::Recalls => Some(LaneName::RECALLS),
            LaneRole::Run => None,
        };
        let LaneName { queue, priority, .. } = self.lanes[id].name();
        self.open(queue, priority, serial, self.lanes[id].is_durable())
    }

    /// A lane without a `serial` is a new run.
    fn open(&mut self, queue: QueueId, priority: u8, serial: Option<u64>, durable: bool) -> LaneId {
        self.open_replicated(queue, priority, serial).unwrap_or_else(|| {
            self.open_named(LaneName { queue, priority, serial: serial.unwrap_or(self.next_run) }, durable)
        })
    }

    pub(super) fn open_named(&mut self, name: LaneName, durable: bool) -> LaneId {
        self.next_run = self.next_run.max(name.serial + 1);
        self.lanes.open(name, durable)
    }

    pub(crate) fn role_of(&self, id: LaneId) -> LaneRole {
        self.lanes[id].name().role()
    }

    /// The lanes that a restart or a new leader finds for `queue`, by priority. Some may be empty.
    pub fn take_recovered(&mut self, queue: QueueId) -> Vec<(u8, LaneId, LaneSummary)> {
        let ids = self.take_replicated(queue).or_else(|| self.recovered.remove(&queue)).unwrap_or_default();
        if self.recovered.is_empty() {
            self.recovered.shrink_to_fit();
        }
        let describe = |id: LaneId| (self.lanes[id].name().priority, id, self.lanes[id].summary());
        let mut lanes: Vec<_> = ids.into_iter().map(describe).collect();
        lanes.sort_by_key(|&(priority, ..)| priority);
        lanes
    }

    /// Nothing is journaled, because a restart keeps only the lanes of queues that the topology still has.
    /// So a queue that goes on must first settle the lane's messages.
    pub fn drop_lane(&mut self, id: LaneId) {
        if self.lanes[id].is_replicated() {
            return self.propose_drop(id);
        }
        if let Some(kept) = self.recovered.get_mut(&self.lanes[id].name().queue) {
            return kept.push(id);
        }
        if self.role_of(id) == LaneRole::Main {
            self.damage.forget(self.lanes[id].name().queue);
        }
        let applied = self.lanes.close(id);
        self.needs_tick |= applied.frees_disk || applied.is_durable;
        if applied.is_durable {
            self.checkpoints.note_outdated();
        }
    }

    #[inline(always)]
    fn change(&mut self, id: LaneId, change: LaneChange) -> Applied {
        if self.lanes[id].is_replicated() {
            self.propose(id, change);
            return Applied { is_durable: true, ..Applied::default() };
        }
        self.journal.apply_and_record(&mut self.lanes, id, change)
    }

    #[inline]
    pub(super) fn note_applied(&mut self, queue: QueueId, applied: Applied) {
        self.needs_tick |= applied.frees_disk;
        if applied.wakes_reader {
            self.wakeups.wake(queue);
        }
    }

    /// Journals the message if it is persistent and the lane is durable.
    #[inline]
    pub fn append(&mut self, id: LaneId, message: Record) -> Seq {
        let seq = self.lanes[id].end();
        let applied = self.change(id, LaneChange::Message(seq, message));
        if applied.is_durable {
            self.lanes.bound_mut(id).note_journaled(seq, self.journal.forming_number());
        }
        seq
    }

    /// `None` if the message is on disk. It is then fetched, and [`Self::poll_woken`] will name its queue.
    ///
    /// If the message was damaged on disk, the record is a stand-in that [`Record::is_lost`], and has expired.
    ///
    /// # Panics
    /// May panic if `seq` is not live.
    #[inline]
    pub fn read(&mut self, id: LaneId, seq: Seq) -> Option<Record<'_>> {
        Some(self.read_on(id, seq)?.next().expect("a page holds whole records"))
    }

    /// As [`Self::read`], and then those of the next numbers that are live and in the same page.
    #[inline]
    pub fn read_on(&mut self, id: LaneId, seq: Seq) -> Option<Take<RecordIter<'_>>> {
        let page = match self.lanes[id].current_page(seq) {
            Some(page) => page,
            None => self.loader.move_reader(&mut self.lanes, id, seq)?,
        };
        Some(self.lanes.records_from(id, page, seq))
    }

    /// As [`Self::read`], but it fetches nothing and leaves the lane's reader where it is.
    pub(crate) fn read_if_in_memory(&self, id: LaneId, seq: Seq) -> Option<Record<'_>> {
        let block = &self.lanes[id].blocks()[self.lanes[id].find(seq)?];
        self.lanes.records_from(id, ReadablePage { first: block.first(), key: block.page()? }, seq).next()
    }

    /// Has the block of `seq` fetched, with no reader waiting for it.
    pub(crate) fn prefetch(&mut self, id: LaneId, seq: Seq) {
        if let Some(index) = self.lanes[id].find(seq) {
            self.loader.fetch(&mut self.lanes, BlockRef { lane: id, index });
        }
    }

    /// How much reading `seq` would fetch from disk, or `None` if it is in memory.
    #[inline]
    pub(crate) fn bytes_to_fetch(&self, id: LaneId, seq: Seq) -> Option<usize> {
        let lane = &self.lanes[id];
        if !lane.has_paged_out_from(seq) {
            return None;
        }
        let block = &lane.blocks()[lane.find(seq)?];
        block.extent().filter(|_| block.page().is_none()).map(|extent| extent.len as usize)
    }

    /// Whether any message from `seq` on has left memory.
    pub(crate) fn has_paged_out_from(&self, id: LaneId, seq: Seq) -> bool {
        self.lanes[id].has_paged_out_from(seq)
    }

    /// Lets the block that was fetched for a lane's reader leave memory unread. The lane may be gone.
    pub(crate) fn unpin(&mut self, id: LaneId) {
        self.lanes.unpin(id);
    }

    /// The first live message at or after `from`.
    #[inline]
    pub fn next_live(&self, id: LaneId, from: Seq) -> Option<Seq> {
        let seq = self.lanes[id].next_live(from)?;
        if self.lanes[id].may_be_settling(seq) { self.skip_settling(id, seq) } else { Some(seq) }
    }

    /// How many messages from `from` on are live.
    #[cfg(any(test, feature = "checks"))]
    pub fn count_live(&self, id: LaneId, from: Seq) -> u64 {
        self.lanes.count_live(id, from) - self.count_settling(id, from)
    }

    /// Removes for good whichever of `seqs` are live. `persistent_bytes` is the size of the persistent
    /// bodies among them; only its sum over a turn need be exact.
    #[inline]
    pub fn settle(&mut self, id: LaneId, seqs: Range<Seq>, persistent_bytes: u64) {
        let applied = self.change(id, LaneChange::Settle { seqs, body_bytes: persistent_bytes });
        self.note_applied(self.lanes[id].name().queue, applied);
    }

    /// The mark lasts until the message is settled. Returns whether it was journaled, as the message was.
    pub fn set_mark(&mut self, id: LaneId, seq: Seq, mark: Mark) -> bool {
        self.change(id, LaneChange::Mark(seq, mark)).is_durable
    }

    #[inline]
    pub fn mark(&self, id: LaneId, seq: Seq) -> Mark {
        self.lanes[id].mark(seq)
    }

    /// Whether a repair may have lost an earlier mark of the message, or the record that it was settled. The doubt
    /// belongs to its place in the lane, so whoever copies the message must flag the copy.
    pub fn may_have_lost_mark(&self, id: LaneId, seq: Seq) -> bool {
        seq < self.lanes[id].repaired_below()
    }

    /// The marks of a lane's live messages, in order, leaving out default marks.
    pub fn marks(&self, id: LaneId) -> impl Iterator<Item = (Seq, Mark)> {
        self.lanes[id].marks()
    }

    /// Whether handing out messages from `seq` on needs [`Self::permit_delivery`].
    #[inline]
    pub fn needs_permit(&self, id: LaneId, seq: Seq) -> bool {
        let lane = &self.lanes[id];
        lane.bound().has_durable_from(seq) && (self.permits.are_needed() || lane.is_replicated())
    }

    /// How many of the `wanted` messages, which were never handed out, may be handed out now. If none
    /// may, [`Self::poll_woken`] will name the lane's queue when it should ask again.
    pub fn permit_delivery(&mut self, id: LaneId, wanted: Range<Seq>) -> u64 {
        if self.lanes[id].is_replicated() {
            if let Some(bound) = self.lanes[id].bound().raised_for(&wanted) {
                self.propose(id, LaneChange::DeliveryBound(bound));
            }
            self.permits.note_active(id, &mut self.lanes);
            return wanted.end - wanted.start;
        }
        match self.permits.request(id, wanted, &mut self.lanes, &mut self.journal) {
            Ok(count) => count,
            Err(ticket) => {
                self.wakeups.after_sync(self.lanes[id].name().queue, ticket);
                0
            }
        }
    }

    /// Brings the bound back to the messages that have been handed out.
    pub(super) fn lower_bound(&mut self, id: LaneId) {
        let bound = self.lanes[id].bound();
        if bound.delivered() < bound.journaled() {
            self.change(id, LaneChange::DeliveryBound(bound.delivered()));
        }
    }

    /// Records that messages were handed out for the first time.
    #[inline]
    pub fn note_delivered(&mut self, id: LaneId, seqs: Range<Seq>) {
        self.lanes.bound_mut(id).note_delivered(seqs);
    }
}
