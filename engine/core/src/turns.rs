//! Taking turns at work that reads through a queue's blocks on disk.
//!
//! Such work is cheap only while its blocks stay in memory from one step to the next. If hundreds of queues did it at
//! once, each would push out the others' blocks, and a block would be read again for every few messages.

use std::time::Duration;

use crate::types::{QueueId, Time, WaitList};

/// More than one queue has a turn, so that one can work while another waits for the disk.
pub(crate) const AT_ONCE: usize = 2;
/// A turn ends after this long if others wait, so that neither a long job nor a stuck one holds them up.
const LENGTH: Duration = Duration::from_millis(500);

/// A shard's turns at each kind of work.
#[derive(Debug)]
pub(crate) struct DiskTurns {
    /// Merging runs of waiting messages.
    pub merges: Turns,
    /// Trying the held-back letters that have moved to disk.
    pub retries: Turns,
    /// Dead-lettering a backlog that has expired.
    pub expiries: Turns,
}

impl DiskTurns {
    pub fn new() -> Self {
        Self { merges: Turns::new(), retries: Turns::new(), expiries: Turns::new() }
    }

    /// When [`Self::call_next`] will have a queue to name.
    #[inline]
    pub fn next_deadline(&self) -> Option<Time> {
        [&self.merges, &self.retries, &self.expiries].into_iter().filter_map(Turns::next_deadline).min()
    }

    /// The queues whose turns have come. They must advance at once, and take only the turns that they still want.
    #[inline]
    pub fn call_next(&mut self, now: Time) -> impl Iterator<Item = QueueId> + use<> {
        let kinds = [&mut self.merges, &mut self.retries, &mut self.expiries];
        kinds.map(|turns| turns.call_next(now)).into_iter().flatten()
    }
}

#[derive(Debug)]
pub(crate) struct Turns {
    /// Each with the time at which its turn may be ended.
    holders: Vec<(QueueId, Time)>,
    line: WaitList<QueueId>,
    /// The one that has just left the front of the line.
    called: Option<QueueId>,
}

impl Turns {
    fn new() -> Self {
        Self { holders: Vec::new(), line: WaitList::new(), called: None }
    }

    /// Whether `queue` has a turn. If not, it waits in line, and its shard advances it when its turn comes.
    pub fn take(&mut self, queue: QueueId, now: Time) -> bool {
        if self.holders.iter().any(|&(holder, _)| holder == queue) {
            return true;
        }
        let is_next = self.called.take_if(|called| *called == queue).is_some() || self.line.is_empty();
        let has_turn = is_next && self.holders.len() < AT_ONCE;
        if has_turn {
            self.holders.push((queue, now + LENGTH));
        } else {
            self.line.insert(queue);
        }
        has_turn
    }

    /// Does nothing unless `queue` has a turn.
    #[inline]
    pub fn end(&mut self, queue: QueueId) {
        self.holders.retain(|&(holder, _)| holder != queue);
    }

    #[inline]
    fn next_deadline(&self) -> Option<Time> {
        if self.line.is_empty() {
            return None;
        }
        let first_end = self.holders.iter().map(|&(_, end)| end).min();
        Some(first_end.filter(|_| self.holders.len() == AT_ONCE).unwrap_or_default())
    }

    #[inline]
    fn call_next(&mut self, now: Time) -> Option<QueueId> {
        if self.next_deadline()? > now {
            return None;
        }
        self.holders.retain(|&(_, end)| end > now);
        self.called = self.line.pop();
        self.called
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: Time = Time(1);

    /// Queues 0 and 1 have turns, and 2 and 3 wait.
    fn crowded() -> Turns {
        let mut turns = Turns::new();
        assert_eq!([0, 1, 2, 3].map(|queue| turns.take(QueueId(queue), START)), [true, true, false, false]);
        assert_eq!(turns.call_next(START), None);
        turns
    }

    #[test]
    fn a_free_turn_goes_to_the_first_in_line_that_still_wants_it() {
        let mut turns = crowded();
        turns.end(QueueId(0));
        assert!(!turns.take(QueueId(0), START));
        assert_eq!([(); 2].map(|()| turns.call_next(START)), [2, 3].map(|queue| Some(QueueId(queue))));
        assert!(turns.take(QueueId(3), START));
        assert_eq!(turns.call_next(START), None);
    }

    #[test]
    fn a_holder_that_never_ends_its_turn_loses_it() {
        let mut turns = crowded();
        assert_eq!(turns.next_deadline(), Some(START + LENGTH));
        assert_eq!(turns.call_next(START + LENGTH), Some(QueueId(2)));
        assert!(turns.take(QueueId(2), START + LENGTH));
        assert!(!turns.take(QueueId(0), START + LENGTH));
    }
}
