//! What a replicated queue needs so that its holders can outlast a leader.

use super::consumers::Held;
use super::position::{MessageRef, Position};
use super::step::Step;
use super::{Queue, QueueContext};
use crate::link::{Claim, HolderKey, Holding};
use crate::store::Store;
use crate::types::{ChannelId, Time};

impl Queue {
    /// What a [`Claim`] calls the message of this delivery.
    #[inline]
    pub fn name_of_held(&self, key: HolderKey, number: u64) -> u64 {
        self.consumers[key].delivery(number).map_or(Claim::NO_MESSAGE, |held| held.message.position.name())
    }

    /// The entry that must be committed before the message of this name is first delivered. `None` if there is no such
    /// message.
    pub fn barrier_for(&self, name: u64, store: &Store) -> Option<u64> {
        let stored = (name != Claim::NO_MESSAGE)
            .then(|| self.backlog.locate(MessageRef::persistent(Position::named(name), 0)))?;
        Some(store.barrier_for(stored.lane, stored.seq))
    }

    pub fn serial_of(&self, key: HolderKey) -> u64 {
        self.consumers[key].serial()
    }

    pub fn is_getter(&self, key: HolderKey, auto_ack: bool) -> bool {
        self.consumers[key].is_getter() && self.consumers[key].auto_ack() == auto_ack
    }

    /// Forgets what the channel has asked. Returns its holder, if it has one.
    pub fn withdraw(&mut self, channel: ChannelId) -> Option<HolderKey> {
        self.requests.withdraw(channel);
        self.consumers.holder_of(channel)
    }

    /// Takes on a holder, and gives it back those of its messages that are still ready. Any other delivery of its fares
    /// as one that was taken back at its deadline.
    pub fn resume(&mut self, channel: ChannelId, holding: Holding, cx: &mut QueueContext) -> HolderKey {
        // The same holder may just have been released, for an attachment that broke.
        while self.finish_returns(&mut Step::default(), cx).is_err() {}
        let (now, deadline) = (self.now(&cx.shard), self.def.settings.ack_deadline);
        let claim = |&Claim { number, name, body_size, held_for }: &Claim| {
            let message = MessageRef::persistent(Position::named(name), body_size);
            let since = Time(now.time.0.saturating_sub(held_for.as_nanos().try_into().unwrap_or(u64::MAX)));
            let is_in_time = deadline.is_none_or(|deadline| held_for < deadline);
            let mark = is_in_time.then(|| self.backlog.claim(message, now.wall, &cx.store)).flatten();
            (
                number,
                mark.map(|mark| (Held { message: message.delivered(mark.returns > 0), since }, mark.suspect)),
            )
        };
        let deliveries: Vec<_> = holding.claims.iter().map(claim).collect();
        let single_active = self.def.settings.single_active_consumer;
        let key = self.consumers.resume(
            channel,
            holding,
            deliveries,
            (single_active, &self.rules),
            &mut cx.throttle,
        );
        self.schedule_ack_check(key, &cx.shard);
        key
    }
}
