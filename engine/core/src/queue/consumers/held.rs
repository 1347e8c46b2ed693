//! The queue's unacked table for one holder.

use crate::queue::position::MessageRef;
use crate::types::{Ring, Time};

#[derive(Clone, Copy, Debug)]
pub(in crate::queue) struct Held {
    pub message: MessageRef,
    pub since: Time,
}

/// By delivery number. An auto-ack delivery stays here until it is written to the socket.
#[derive(Debug)]
pub(super) struct HeldMessages {
    ring: Ring<Held>,
    body_bytes: u64,
    /// Deliveries taken back at their deadline. Each keeps its prefetch slot until its late ack.
    overdue: u32,
}

impl HeldMessages {
    pub fn new() -> Self {
        Self { ring: Ring::starting_at(0), body_bytes: 0, overdue: 0 }
    }

    /// A delivery without a message counts as overdue. All the numbers are below `next`.
    pub fn resumed(next: u64, deliveries: impl Iterator<Item = (u64, Option<Held>)>) -> Self {
        let mut resumed = Self { ring: Ring::starting_at(next), ..Self::new() };
        for (number, held) in deliveries {
            let Some(held) = held else {
                resumed.overdue += 1;
                continue;
            };
            resumed.body_bytes += u64::from(held.message.body_size);
            resumed.ring.restore(number, held);
        }
        resumed
    }

    #[inline]
    pub fn get(&self, number: u64) -> Option<&Held> {
        self.ring.get(number)
    }

    #[inline]
    pub fn len(&self) -> u64 {
        self.ring.len() as u64
    }

    #[inline]
    pub fn overdue(&self) -> u32 {
        self.overdue
    }

    pub fn body_bytes(&self) -> u64 {
        self.body_bytes
    }

    /// How many there have been in all.
    pub fn total(&self) -> u64 {
        self.ring.next_number()
    }

    #[inline]
    pub fn oldest(&self) -> Option<&Held> {
        self.ring.oldest().map(|(_, held)| held)
    }

    /// Whether some delivery after the oldest has been settled.
    pub fn is_oldest_overtaken(&self) -> bool {
        self.ring.oldest().is_some_and(|(number, _)| self.total() - number > self.len())
    }

    /// Oldest first.
    pub fn iter(&self) -> impl Iterator<Item = &Held> {
        self.ring.iter().map(|(_, held)| held)
    }

    #[inline]
    pub fn push(&mut self, held: Held) {
        self.body_bytes += u64::from(held.message.body_size);
        self.ring.push(held);
    }

    /// `None` for an overdue delivery. The channel has made sure that the number is one or the other.
    #[inline]
    pub fn settle(&mut self, number: u64) -> Option<Held> {
        let held = self.ring.take(number);
        match held {
            Some(held) => self.body_bytes -= u64::from(held.message.body_size),
            None => self.overdue -= 1,
        }
        held
    }

    /// Takes back the oldest message if `is_overdue`, given when it was delivered.
    pub fn take_oldest_if(&mut self, is_overdue: impl Fn(Time) -> bool) -> Option<MessageRef> {
        let (number, _) = self.ring.oldest().filter(|(_, held)| is_overdue(held.since))?;
        self.overdue += 1;
        self.settle(number).map(|held| held.message)
    }

    pub fn into_ring(self) -> Ring<Held> {
        self.ring
    }

    #[cfg(any(test, feature = "checks"))]
    pub fn check_invariants(&self) {
        assert_eq!(self.body_bytes, self.iter().map(|held| u64::from(held.message.body_size)).sum::<u64>());
    }
}
