//! Finding and removing ready messages that are not at the front.

use std::ops::Range;

use super::Backlog;
use super::cursors::Cursor;
use crate::queue::position::{LaneKey, MessageRef, Position};
use crate::report::{Browse, MessageHandle, Span};
use crate::store::{LaneId, Mark, Seq, Store};
use crate::types::WallTime;

impl Backlog {
    /// The numbers that each main lane has given out so far. Retries that have waited on disk are left out.
    pub fn spans(&self) -> impl Iterator<Item = Span> {
        let main = self.cursors.iter().filter(|cursor| cursor.key.is_main());
        main.map(|cursor| Span { priority: cursor.key.priority(), seqs: 0..cursor.end })
    }

    /// The ready messages at one end of `seqs`. If there are more than a step reads, there is one more here.
    pub fn ready_in(
        &self,
        priority: u8,
        seqs: Range<Seq>,
        newest_first: bool,
        store: &Store,
    ) -> Vec<(LaneId, Seq)> {
        let Some(cursor) = self.cursors.of(priority) else { return Vec::new() };
        let singles =
            self.behind.iter().map(|requeued| requeued.position).chain(self.suspects.iter().copied());
        let listed = self.returned.runs().chain(singles.map(|position| (position, 1)));
        let mut runs: Vec<_> = listed
            .filter(|(first, _)| first.lane() == cursor.key)
            .map(|(first, len)| first.seq()..first.seq() + len)
            .chain(std::iter::once(cursor.next..cursor.end))
            .map(|run| run.start.max(seqs.start)..run.end.min(seqs.end))
            .filter(|run| !run.is_empty())
            .collect();
        runs.sort_unstable_by_key(|run| if newest_first { Seq::MAX - run.start } else { run.start });

        let lane = cursor.lane;
        let live = runs.into_iter().flat_map(|mut run| {
            std::iter::from_fn(move || {
                if newest_first {
                    last_live(store, lane, run.clone()).inspect(|&seq| run.end = seq)
                } else {
                    first_live(store, lane, run.clone()).inspect(|&seq| run.start = seq + 1)
                }
            })
        });
        live.take(Browse::STEP_MESSAGES + 1).map(|seq| (lane, seq)).collect()
    }

    /// Settles a message if it is ready, and returns whether it was. A fresh one leaves a gap in its lane, like
    /// those that a restart finds where acks came out of order.
    pub fn remove(&mut self, message: MessageHandle, store: &mut Store) -> bool {
        let (position, seq) = (Position::new(LaneKey::main(message.priority), message.seq), message.seq);
        let cursor = self.cursors.at_mut(position);
        let is_fresh = seq >= cursor.next && first_live(store, cursor.lane, seq..seq + 1).is_some();
        if !is_fresh && !self.unlist(position) {
            return false;
        }
        let cursor = self.cursors.at_mut(position);
        let persistent_bytes = if message.is_persistent { message.body_size.into() } else { 0 };
        store.settle(cursor.lane, seq..seq + 1, persistent_bytes);
        if seq == cursor.next {
            cursor.next = store.next_live(cursor.lane, seq).unwrap_or(cursor.end);
        }
        cursor.persistent_bytes -= persistent_bytes;
        self.bytes -= u64::from(message.body_size);
        self.ready -= 1;
        self.first = None;
        true
    }

    /// Takes out a message that an earlier leader handed out, if it is ready. Returns its mark.
    pub fn claim(&mut self, message: MessageRef, now: WallTime, store: &Store) -> Option<Mark> {
        let (position, seq, size) = (message.position, message.position.seq(), u64::from(message.body_size));
        let index = self.cursors.index_of(position.lane())?;
        let Cursor { lane, next, delivered_below, persistent_bytes, .. } = self.cursors[index];
        first_live(store, lane, seq..seq + 1).filter(|_| size <= persistent_bytes)?;
        if (next..delivered_below).contains(&seq) {
            // A lane is handed out in order, so those before it were handed out too.
            let mut passed = Some(next);
            while let Some(earlier) = passed.filter(|&earlier| earlier <= seq) {
                self.returned.insert_by_position(Position::new(position.lane(), earlier));
                passed = store.next_live(lane, earlier + 1);
            }
            self.cursors[index].next = passed.unwrap_or(self.cursors[index].end);
        }
        // A retry keeps the mark of its wait while it is held.
        while self.release_first_due(now, store) {}
        self.unlist(position).then_some(())?;
        self.cursors[index].persistent_bytes -= size;
        (self.bytes, self.ready, self.first) = (self.bytes - size, self.ready - 1, None);
        Some(store.mark(lane, seq))
    }

    fn unlist(&mut self, position: Position) -> bool {
        if self.returned.remove(position) || self.suspects.remove(&position) {
            return true;
        }
        let index = self.behind.iter().position(|requeued| requeued.position == position);
        index.and_then(|index| self.behind.remove(index)).is_some()
    }
}

fn first_live(store: &Store, lane: LaneId, seqs: Range<Seq>) -> Option<Seq> {
    store.next_live(lane, seqs.start).filter(|&seq| seq < seqs.end)
}

/// The store searches only forwards, and a gap may have any length, so this halves the range.
fn last_live(store: &Store, lane: LaneId, seqs: Range<Seq>) -> Option<Seq> {
    let (mut found, mut end) = (first_live(store, lane, seqs.clone())?, seqs.end);
    while found + 1 < end {
        let middle = found.midpoint(end);
        match first_live(store, lane, middle..end) {
            Some(later) => found = later,
            None => end = middle,
        }
    }
    Some(found)
}
