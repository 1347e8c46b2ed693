//! Keeping a queue's work short, so that no queue stalls its shard.

/// How many more messages one call of [`Queue::advance`](super::Queue::advance) may move.
pub(super) struct Step(u64);

impl Default for Step {
    fn default() -> Self {
        Self(4096)
    }
}

impl Step {
    /// Fails if there is no room for one more message.
    #[inline]
    pub fn left(&self) -> Result<u64, Interrupt> {
        if self.0 == 0 { Err(Interrupt::StepUsedUp) } else { Ok(self.0) }
    }

    #[inline]
    pub fn spend(&mut self, messages: u64) {
        self.0 -= messages;
    }

    #[inline]
    pub fn spend_one(&mut self) -> Result<(), Interrupt> {
        self.left().map(|_| self.spend(1))
    }
}

/// Why a piece of work stopped short. Unless the step is used up, the queue is woken when it can go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Interrupt {
    StepUsedUp,
    /// The store is fetching a message from disk.
    AwaitsLoad,
    /// Deliveries that sockets have yet to take leave no room for another.
    AwaitsRoom,
    /// The store must first record that the next messages may have been delivered.
    AwaitsSync,
    /// Too many dead letters have yet to be sent.
    AwaitsForwarder,
    /// Too many waiting messages have yet to move to disk.
    AwaitsRuns,
    /// Other queues have the turns at dead-lettering what has expired on disk.
    AwaitsTurn,
}
