//! A queue's holders: who holds which message, and whose turn it is to get the next.
//!
//! Messages enter by [`Consumers::check_out`], and leave by [`Consumers::settle`],
//! [`Consumers::take_overdue`] or [`Consumers::release`]. Those four keep the counts of unacked messages,
//! the queue's and the shard's, in step with the holders' own tables.

mod held;
mod holder;
mod lines;
mod loads;
mod loans;
mod report;
mod rotation;
mod single_active;
mod throttle;

use std::ops::{Index, Range};

use slab::Slab;

pub(super) use self::held::Held;
use self::held::HeldMessages;
use self::holder::{Holder, Role};
use self::rotation::Rotation;
use self::single_active::ActiveConsumer;
pub(crate) use self::throttle::{Throttle, Waiter};
use super::position::{MessageRef, RunSize};
use super::rules::Rules;
use crate::link::{
    HolderEvent, HolderKey, HolderRole, Holding, Outbox, Recipient, SubscriberId, Subscription,
};
use crate::types::{ChannelId, QueueId, Ring, Time};

#[derive(Debug, Default)]
pub(super) struct Consumers {
    holders: Slab<Holder>,
    rotation: Rotation,
    active: ActiveConsumer,
    exclusive: Option<HolderKey>,
    /// Consumers with slots of global prefetch to use or hand back.
    borrowers: Vec<HolderKey>,
    subscribed: u32,
    unacked: u64,
    /// Poison suspects are waiting, so only consumers that hold nothing get a turn.
    isolating: bool,
    next_serial: u64,
    has_had_consumer: bool,
}

/// Messages being added to one holder's deliveries.
#[must_use]
pub(super) struct Checkout<'a> {
    holder: &'a mut Holder,
    unacked: &'a mut u64,
    now: Time,
    size: RunSize,
}

impl Checkout<'_> {
    #[inline]
    pub fn len(&self) -> u64 {
        self.size.count
    }

    #[inline]
    pub fn push(&mut self, message: MessageRef) {
        self.holder.held.push(Held { message, since: self.now });
        self.size = self.size.with(message);
    }

    #[inline]
    pub fn finish(self, is_suspect: bool, throttle: &mut Throttle) -> RunSize {
        let Self { holder, unacked, now, size } = self;
        (holder.last_served, holder.holds_suspect) = (now, is_suspect);
        holder.spend_loan(size.count);
        if !holder.auto_ack() {
            *unacked += size.count;
        }
        throttle.hold(size.count);
        size
    }
}

impl Consumers {
    pub fn numbered_from(serial: u64) -> Self {
        Self { next_serial: serial, ..Self::default() }
    }

    /// Standby consumers too.
    pub fn subscribed(&self) -> u32 {
        self.subscribed
    }

    /// Deliveries that await an ack; auto-ack ones do not count.
    #[inline]
    pub fn unacked(&self) -> u64 {
        self.unacked
    }

    pub fn holders(&self) -> usize {
        self.holders.len()
    }

    fn iter(&self) -> impl Iterator<Item = (HolderKey, &Holder)> {
        self.holders.iter().map(|(key, holder)| (HolderKey(key as u32), holder))
    }

    #[inline]
    fn holder_mut(&mut self, key: HolderKey) -> &mut Holder {
        &mut self.holders[key.0 as usize]
    }

    fn insert(&mut self, holder: Holder, throttle: &mut Throttle) -> HolderKey {
        throttle.add_holder();
        // Most queues have one holder, and the slab would otherwise make room for four.
        if self.holders.is_empty() {
            self.holders.reserve_exact(1);
        }
        HolderKey(self.holders.insert(holder) as u32)
    }

    /// `None` if the queue is in exclusive use, or the newcomer wants that and cannot have it.
    pub fn subscribe(
        &mut self,
        channel: ChannelId,
        subscription: Subscription,
        single_active: bool,
        rules: &Rules,
        throttle: &mut Throttle,
    ) -> Option<HolderKey> {
        let exclusive = subscription.exclusive && rules.has_exclusive_consumers;
        if self.exclusive.is_some() || exclusive && (single_active || self.subscribed > 0) {
            return None;
        }
        let role = if single_active { Role::Standby } else { Role::Consumer };
        self.next_serial += 1;
        self.has_had_consumer = true;
        let key =
            self.insert(Holder::consumer(channel, subscription, role, self.next_serial, rules), throttle);
        self.subscribed += 1;
        self.exclusive = exclusive.then_some(key);
        if single_active {
            self.activate_if_first(key, rules);
        }
        self.add_to_rotation(key);
        Some(key)
    }

    /// Takes on a holder of an earlier leader. Each of its `deliveries` has its message, unless that has gone elsewhere,
    /// and says whether it is a suspect.
    pub fn resume(
        &mut self,
        channel: ChannelId,
        Holding { role, next_number, .. }: Holding,
        deliveries: Vec<(u64, Option<(Held, bool)>)>,
        (single_active, rules): (bool, &Rules),
        throttle: &mut Throttle,
    ) -> HolderKey {
        let mut holder = match role {
            HolderRole::Consumer { subscription, serial, is_subscribed } => {
                self.has_had_consumer = true;
                let subscribed = if single_active { Role::Standby } else { Role::Consumer };
                Holder::consumer(
                    channel,
                    *subscription,
                    if is_subscribed { subscribed } else { Role::Cancelled },
                    serial,
                    rules,
                )
            }
            HolderRole::Getter { auto_ack } => {
                Holder::getter(Recipient { channel, subscriber: SubscriberId(0) }, auto_ack)
            }
        };
        holder.holds_suspect =
            deliveries.iter().any(|(_, held)| held.is_some_and(|(_, is_suspect)| is_suspect));
        holder.held = HeldMessages::resumed(
            next_number,
            deliveries.iter().map(|&(number, it)| (number, it.map(|it| it.0))),
        );
        throttle.hold(holder.held.len());
        self.unacked += holder.unacked_count();
        self.subscribed += u32::from(holder.is_subscribed());
        let key = self.insert(holder, throttle);
        if self[key].role == Role::Standby {
            self.activate_if_first(key, rules);
        }
        self.add_to_rotation(key);
        key
    }

    pub fn holder_of(&self, channel: ChannelId) -> Option<HolderKey> {
        self.iter().find(|(_, holder)| holder.recipient().channel == channel).map(|(key, _)| key)
    }

    pub fn add_getter(&mut self, recipient: Recipient, auto_ack: bool, throttle: &mut Throttle) -> HolderKey {
        self.insert(Holder::getter(recipient, auto_ack), throttle)
    }

    /// Returns whether it was subscribed. It keeps what it holds.
    pub fn cancel(&mut self, key: HolderKey) -> bool {
        let holder = &mut self.holders[key.0 as usize];
        if !holder.is_subscribed() {
            return false;
        }
        holder.role = Role::Cancelled;
        self.rotation.remove(key, holder);
        self.subscribed -= 1;
        self.exclusive.take_if(|exclusive| *exclusive == key);
        self.replace_if_active(key);
        true
    }

    /// Forgets a holder that is not subscribed, and returns what it held.
    pub fn release(&mut self, key: HolderKey, throttle: &mut Throttle) -> Ring<Held> {
        self.check_in(key, self[key].held.len(), throttle);
        throttle.remove_holders(1);
        let holder = self.holders.remove(key.0 as usize);
        assert!(!holder.is_subscribed(), "a consumer is cancelled before it is released");
        if self.holders.is_empty() {
            self.holders.shrink_to_fit();
        }
        holder.held.into_ring()
    }

    #[inline]
    pub fn check_out(&mut self, key: HolderKey, now: Time) -> Checkout<'_> {
        let holder = &mut self.holders[key.0 as usize];
        Checkout { holder, unacked: &mut self.unacked, now, size: RunSize::default() }
    }

    /// Passes the deliveries with these numbers to `each`, and returns how many there were. One that was
    /// taken back at its deadline only frees its prefetch slot.
    #[inline]
    pub fn settle(
        &mut self,
        key: HolderKey,
        numbers: &[Range<u64>],
        throttle: &mut Throttle,
        mut each: impl FnMut(Held),
    ) -> u64 {
        let (holder, mut count) = (self.holder_mut(key), 0);
        for number in numbers.iter().cloned().flatten() {
            if let Some(held) = holder.held.settle(number) {
                count += 1;
                each(held);
            }
        }
        holder.holds_suspect &= !holder.holds_nothing();
        self.check_in(key, count, throttle);
        self.add_to_rotation(key);
        self.hand_over_if_idle(key);
        count
    }

    /// Passes up to `most` overdue messages to `each`, oldest first, and returns how many there were.
    pub fn take_overdue(
        &mut self,
        key: HolderKey,
        most: u64,
        is_overdue: impl Fn(Time) -> bool,
        throttle: &mut Throttle,
        mut each: impl FnMut(MessageRef),
    ) -> u64 {
        let (holder, mut count) = (self.holder_mut(key), 0);
        while count < most
            && let Some(message) = holder.held.take_oldest_if(&is_overdue)
        {
            count += 1;
            each(message);
        }
        // An overdue tag may never be acked, so isolation does not wait for it.
        holder.holds_suspect &= !holder.holds_nothing();
        self.check_in(key, count, throttle);
        self.add_to_rotation(key);
        self.hand_over_if_idle(key);
        count
    }

    #[inline]
    fn check_in(&mut self, key: HolderKey, count: u64, throttle: &mut Throttle) {
        throttle.let_go(count);
        if !self[key].auto_ack() {
            self.unacked -= count;
        }
    }

    /// The holders that have a delivery to ack.
    pub fn awaiting_acks(&self) -> Vec<HolderKey> {
        self.iter().filter(|(_, holder)| holder.oldest_unacked().is_some()).map(|(key, _)| key).collect()
    }

    pub fn held_messages(&self) -> impl Iterator<Item = MessageRef> {
        self.iter().flat_map(|(_, holder)| holder.held.iter()).map(|held| held.message)
    }

    /// For a queue that is gone: cancels its consumers, and takes what they hold out of the shard's count.
    pub fn close(&self, throttle: &mut Throttle, outbox: &mut Outbox) {
        throttle.remove_holders(self.holders.len());
        for (_, holder) in self.iter() {
            throttle.let_go(holder.held.len());
            if holder.is_subscribed() {
                holder.tell(HolderEvent::QueueDeleted, outbox);
            }
        }
    }

    /// The first consumer in turn that can take a message, of the `ready` that there are. The message's size is
    /// needed only while the throttle is crowded.
    #[inline]
    pub fn next_taker(
        &mut self,
        queue: QueueId,
        ready: u64,
        size: Option<u32>,
        throttle: &mut Throttle,
        outbox: &mut Outbox,
    ) -> Option<HolderKey> {
        self.rotation.first(&mut self.holders, |key, holder| {
            (!self.isolating || holder.holds_nothing())
                && throttle.allows(queue, key, holder)
                && size.is_none_or(|size| throttle.admits((queue, Some(key)), size, holder.holds_nothing()))
                && holder.has_slot_or_asks(ready, outbox)
        })
    }

    /// Whether the consumer that [`Self::next_taker`] chose would also be next after that.
    #[inline]
    pub fn is_only_taker(&self) -> bool {
        self.rotation.first_is_alone()
    }

    /// Ends the turn of the consumer that [`Self::next_taker`] chose.
    #[inline]
    pub fn rotate(&mut self) {
        self.rotation.rotate();
    }

    /// While suspects wait, consumers that hold something leave the rotation. Afterwards they rejoin it.
    #[inline]
    pub fn set_isolating(&mut self, isolating: bool) {
        if std::mem::replace(&mut self.isolating, isolating) && !isolating {
            for (key, holder) in &mut self.holders {
                self.rotation.add(HolderKey(key as u32), holder);
            }
        }
    }

    /// The key may have passed to another holder since, for which a needless turn does no harm.
    pub fn unthrottle(&mut self, waiter: Waiter) {
        if let Some(holder) = self.holders.get_mut(waiter.holder.0 as usize) {
            holder.throttled[waiter.shortage as usize] = false;
            self.rotation.add(waiter.holder, holder);
        }
    }

    /// As [`Self::unthrottle`], for one whose turn in a line has come.
    pub fn call_from_line(&mut self, key: HolderKey) {
        if self.holders.contains(key.0 as usize) {
            self.add_to_rotation(key);
        }
    }

    #[inline]
    fn add_to_rotation(&mut self, key: HolderKey) {
        self.rotation.add(key, &mut self.holders[key.0 as usize]);
    }

    /// Returns how many messages are held, auto-ack ones included.
    #[cfg(any(test, feature = "checks"))]
    pub fn check_invariants(&self) -> u64 {
        let holders = || self.iter().map(|(_, holder)| holder);
        holders().for_each(|holder| holder.held.check_invariants());
        let acking = holders().filter(|holder| !holder.auto_ack());
        assert_eq!(self.unacked, acking.map(|holder| holder.held.len()).sum::<u64>());
        assert_eq!(self.subscribed as usize, holders().filter(|holder| holder.is_subscribed()).count());
        assert_eq!(self.rotation.len(), holders().filter(|holder| holder.in_rotation).count());
        holders().map(|holder| holder.held.len()).sum()
    }
}

impl Index<HolderKey> for Consumers {
    type Output = Holder;

    #[inline]
    fn index(&self, key: HolderKey) -> &Holder {
        &self.holders[key.0 as usize]
    }
}
