//! A remote consumer or getter, as its session knows it.
//!
//! A queue trusts its channels to settle only what it has delivered, and to lend only what it borrows. So the session
//! keeps enough of each holder to check that on the queue's behalf.

use std::ops::Range;

use crate::cluster::codec::{Violation, require};
use crate::link::{Command, HolderCommand, HolderKey, Outbox};
use crate::topology::QueueAddress;
use crate::types::Ring;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Consumer { borrows: bool },
    Getter { auto_ack: bool },
}

#[derive(Debug)]
pub(super) struct Holder {
    pub queue: QueueAddress,
    pub key: HolderKey,
    role: Role,
    /// By delivery number.
    unsettled: Ring<()>,
    queue_is_deleted: bool,
}

impl Holder {
    pub fn new(queue: QueueAddress, key: HolderKey, role: Role) -> Self {
        Self { queue, key, role, unsettled: Ring::starting_at(0), queue_is_deleted: false }
    }

    pub fn role(&self) -> Role {
        self.role
    }

    pub fn queue_is_deleted(&self) -> bool {
        self.queue_is_deleted
    }

    pub fn note_queue_deleted(&mut self) {
        self.queue_is_deleted = true;
    }

    #[inline]
    pub fn note_delivered(&mut self, count: u32) {
        for _ in 0..count {
            self.unsettled.push(());
        }
    }

    #[inline]
    pub fn note_settled(&mut self, mut numbers: Range<u64>) -> Result<(), Violation> {
        let were_held = numbers.all(|number| self.unsettled.take(number).is_some());
        require(were_held, "it settled a delivery that it does not hold")
    }

    pub fn borrow(&mut self, borrows: bool, outbox: &mut Outbox) -> Result<(), Violation> {
        require(matches!(self.role, Role::Consumer { .. }), "it had a getter borrow slots")?;
        self.role = Role::Consumer { borrows };
        self.tell(HolderCommand::Borrow(borrows), outbox);
        Ok(())
    }

    pub fn lend(&self, slots: u16, keep: bool, outbox: &mut Outbox) -> Result<(), Violation> {
        require(
            self.role == Role::Consumer { borrows: true },
            "it lent slots to a holder that borrows none",
        )?;
        self.tell(HolderCommand::Lend { slots: slots.into(), keep }, outbox);
        Ok(())
    }

    pub fn tell(&self, command: HolderCommand, outbox: &mut Outbox) {
        outbox.send(self.queue.shard, Command::Holder { queue: self.queue.id, holder: self.key, command });
    }
}
