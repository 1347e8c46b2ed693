//! What a queue's holders add to its reports.

use std::time::Duration;

use super::holder::{Holder, Role};
use super::{Consumers, Held, Throttle};
use crate::link::{HolderKey, RemoteClient};
use crate::report::{ConsumerReport, ConsumerState, HeldMessage, Window};
use crate::topology::QueueDef;
use crate::types::{ChannelId, Time};

/// What is true of the consumers whose prefetch has room for another message.
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::queue) struct Room {
    pub any: bool,
    pub behind_slow_socket: bool,
    pub in_rotation: bool,
}

impl Consumers {
    fn all(&self) -> impl Iterator<Item = &Holder> {
        self.holders.iter().map(|(_, holder)| holder)
    }

    fn serving(&self) -> impl Iterator<Item = &Holder> {
        self.all().filter(|holder| holder.role == Role::Consumer)
    }

    pub fn attribute(&mut self, key: HolderKey, client: RemoteClient) {
        self.holder_mut(key).client = Some(Box::new(client));
    }

    pub fn subscribed_keys(&self) -> impl Iterator<Item = HolderKey> {
        self.iter().filter(|(_, holder)| holder.is_subscribed()).map(|(key, _)| key)
    }

    /// Those that are subscribed, or still have deliveries to settle.
    pub fn shown_keys(&self) -> impl Iterator<Item = HolderKey> {
        self.iter()
            .filter(|(_, holder)| holder.is_subscribed() || holder.outstanding() > 0)
            .map(|(key, _)| key)
    }

    pub fn oldest_unacked(&self) -> Option<Time> {
        self.all().filter_map(Holder::oldest_unacked).min()
    }

    pub fn oldest_held(&self) -> Option<&Held> {
        self.all().filter_map(|holder| holder.unacked().next()).min_by_key(|held| held.since)
    }

    /// Whether the holder of the oldest unacked message has settled a later one.
    pub fn is_oldest_overtaken(&self) -> bool {
        let holders = self.all().filter(|holder| holder.oldest_unacked().is_some());
        holders.min_by_key(|holder| holder.oldest_unacked()).is_some_and(|it| it.held.is_oldest_overtaken())
    }

    /// Whether any consumer has subscribed since the broker started, or since this node began to lead the queue.
    pub fn has_ever_had_one(&self) -> bool {
        self.has_had_consumer
    }

    /// How many consumers are being served, and their mean round trip.
    pub fn serving_and_round_trip(&self) -> Option<(u32, Duration)> {
        let count = self.serving().count() as u32;
        let sum: Duration = self.serving().map(|holder| holder.options().round_trip).sum();
        Some((count, sum.checked_div(count)?))
    }

    pub fn unacked_bytes(&self) -> u64 {
        self.all().filter(|holder| !holder.auto_ack()).map(|holder| holder.held.body_bytes()).sum()
    }

    /// `None` if any consumer has no limit.
    pub fn total_prefetch(&self) -> Option<u64> {
        self.serving().map(|holder| Some(u64::from(holder.options().limit)).filter(|&limit| limit > 0)).sum()
    }

    pub fn room(&self, throttle: &Throttle) -> Room {
        let mut room = Room::default();
        for holder in
            self.all().filter(|holder| holder.has_room() && !holder.loan.is_some_and(|loan| loan.asked))
        {
            room.any = true;
            room.behind_slow_socket |= throttle.is_spent(holder.recipient().channel.connection);
            room.in_rotation |= holder.in_rotation;
        }
        room
    }

    /// Whether every consumer has missed ack deadlines, and was last served long ago. That leaves a hung
    /// consumer with a full window, but nothing unacked to show for it.
    pub fn all_overdue(&self, is_long_ago: impl Fn(Time) -> bool) -> bool {
        let is_overdue = |holder: &Holder| holder.held.overdue() > 0;
        self.all().any(is_overdue)
            && self.serving().all(|holder| is_overdue(holder) && is_long_ago(holder.last_served))
    }

    pub fn report(&self, key: HolderKey, queue: &QueueDef, now: Time) -> ConsumerReport {
        let holder = &self[key];
        let options = holder.options();
        let (channel, client) = (options.recipient.channel, holder.client.as_deref());
        ConsumerReport {
            queue: queue.address.id,
            vhost: queue.vhost.clone(),
            queue_name: queue.name.clone(),
            node: client.map(|client| client.node),
            channel: client.map_or(channel, |client| ChannelId { connection: client.connection, ..channel }),
            tag: options.tag.as_deref().unwrap_or_default().into(),
            state: match holder.role {
                Role::Consumer => ConsumerState::Active,
                Role::Standby => ConsumerState::Waiting,
                Role::Cancelled => ConsumerState::Cancelled,
                Role::Getter => ConsumerState::Getter,
            },
            auto_ack: options.auto_ack,
            exclusive: self.exclusive == Some(key),
            priority: options.priority,
            prefetch: options.prefetch,
            held: if options.auto_ack { 0 } else { holder.outstanding() },
            oldest_held: holder.oldest_unacked().map(|since| now.since(since)),
            delivered: holder.held.total(),
            settled: holder.held.total() - holder.outstanding(),
        }
    }

    pub fn window(&self, key: HolderKey, queue: &QueueDef, ack_deadline: Duration, now: Time) -> Window {
        let holder = &self[key];
        // All that is left of an overdue delivery is a count, and that it is at least as old as the deadline.
        let overdue =
            HeldMessage { seq: 0, priority: 0, age: ack_deadline, redelivered: false, overdue: true };
        let messages = std::iter::repeat_n(overdue, holder.held.overdue() as usize)
            .chain(holder.unacked().map(|held| held.report(now)))
            .take(Window::MAX_MESSAGES);
        Window { consumer: self.report(key, queue, now), messages: messages.collect() }
    }
}

impl Held {
    pub fn report(&self, now: Time) -> HeldMessage {
        let (position, redelivered) = (self.message.position, self.message.was_redelivered());
        let age = now.since(self.since);
        HeldMessage {
            seq: position.reported_seq(),
            priority: position.priority(),
            age,
            redelivered,
            overdue: false,
        }
    }
}
