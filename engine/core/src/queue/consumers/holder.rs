//! Someone who holds a queue's messages: a consumer, or a channel that used `basic.get`.

use std::sync::Arc;
use std::time::Duration;

use super::held::{Held, HeldMessages};
use crate::link::{Command, HolderEvent, Outbox, Recipient, RemoteClient, Subscription};
use crate::queue::rules::Rules;
use crate::types::{ChannelId, Time};

/// With no prefetch, a consumer that never acks would be sent the same messages for ever, and its channel
/// would remember each tag.
const MAX_OVERDUE: u32 = 65_536;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Consumer,
    /// A consumer that waits for the single active one to go.
    Standby,
    /// Gets nothing more, but may still settle what it has.
    Cancelled,
    Getter,
}

/// Slots of a channel's global prefetch.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Loan {
    pub slots: u32,
    pub asked: bool,
    pub keep: bool,
}

/// What a client asked for when it subscribed, which never changes.
#[derive(Debug)]
pub(super) struct ConsumerOptions {
    pub recipient: Recipient,
    pub tag: Option<Arc<str>>,
    pub auto_ack: bool,
    /// 0 for none.
    pub prefetch: u16,
    /// Its prefetch, or else the queue's default; 0 for no limit.
    pub limit: u16,
    pub priority: i64,
    /// Its own consumer timeout, in place of the queue's.
    pub timeout: Option<Duration>,
    pub round_trip: Duration,
    /// Orders consumers by arrival.
    pub serial: u64,
}

/// The rest of the queue can only read it. Every change goes through [`super::Consumers`].
#[derive(Debug)]
pub(in crate::queue) struct Holder {
    options: ConsumerOptions,
    pub(super) role: Role,
    pub(super) held: HeldMessages,
    /// It holds a poison suspect, and gets nothing else meanwhile.
    pub(super) holds_suspect: bool,
    /// Present if each delivery needs a slot of global prefetch.
    pub(super) loan: Option<Loan>,
    pub(super) in_rotation: bool,
    /// Whether the throttle has listed it as waiting, for each kind of shortage.
    pub(super) throttled: [bool; 2],
    pub(super) last_served: Time,
    /// Present if its channel is a proxy for a client of another node.
    pub(super) client: Option<Box<RemoteClient>>,
}

impl Holder {
    fn new(options: ConsumerOptions, role: Role, loan: Option<Loan>) -> Self {
        Self {
            options,
            role,
            held: HeldMessages::new(),
            holds_suspect: false,
            loan,
            in_rotation: false,
            throttled: [false; 2],
            last_served: Time::default(),
            client: None,
        }
    }

    pub(super) fn getter(recipient: Recipient, auto_ack: bool) -> Self {
        let options = ConsumerOptions {
            recipient,
            tag: None,
            auto_ack,
            prefetch: 0,
            limit: 0,
            priority: 0,
            timeout: None,
            round_trip: Duration::ZERO,
            serial: 0,
        };
        Self::new(options, Role::Getter, None)
    }

    pub(super) fn consumer(
        channel: ChannelId,
        subscription: Subscription,
        role: Role,
        serial: u64,
        rules: &Rules,
    ) -> Self {
        let Subscription {
            subscriber,
            tag,
            auto_ack,
            prefetch,
            borrows,
            first_loan,
            priority,
            timeout,
            round_trip,
            exclusive: _,
        } = subscription;
        let (prefetch, limit) = match (auto_ack, prefetch) {
            (true, _) => (0, 0),
            (false, 0) => (0, rules.default_prefetch),
            (false, _) => (prefetch, prefetch),
        };
        let recipient = Recipient { channel, subscriber };
        let options = ConsumerOptions {
            recipient,
            tag: Some(tag),
            auto_ack,
            prefetch,
            limit,
            priority,
            timeout,
            round_trip,
            serial,
        };
        let loan = Loan { slots: first_loan.into(), asked: false, keep: first_loan > 0 };
        Self::new(options, role, borrows.then_some(loan))
    }

    #[inline]
    pub(super) fn options(&self) -> &ConsumerOptions {
        &self.options
    }

    #[inline]
    pub fn recipient(&self) -> Recipient {
        self.options.recipient
    }

    #[inline]
    pub fn auto_ack(&self) -> bool {
        self.options.auto_ack
    }

    pub fn serial(&self) -> u64 {
        self.options.serial
    }

    #[inline]
    pub fn delivery(&self, number: u64) -> Option<&Held> {
        self.held.get(number)
    }

    pub fn timeout(&self) -> Option<Duration> {
        self.options.timeout
    }

    #[inline]
    pub fn is_getter(&self) -> bool {
        self.role == Role::Getter
    }

    pub fn holds_suspect(&self) -> bool {
        self.holds_suspect
    }

    /// Its client may still be at work on messages that were taken back at their deadline.
    pub fn has_overdue(&self) -> bool {
        self.held.overdue() > 0
    }

    #[inline]
    pub fn holds_nothing(&self) -> bool {
        self.held.len() == 0
    }

    pub(super) fn is_subscribed(&self) -> bool {
        matches!(self.role, Role::Consumer | Role::Standby)
    }

    /// The deliveries that its client has yet to settle.
    #[inline]
    pub fn outstanding(&self) -> u64 {
        self.held.len() + u64::from(self.held.overdue())
    }

    /// Oldest first. An auto-ack delivery is held only until it is written, and awaits no ack.
    pub fn unacked(&self) -> impl Iterator<Item = &Held> {
        self.held.iter().take_while(|_| !self.auto_ack())
    }

    pub fn unacked_count(&self) -> u64 {
        if self.auto_ack() { 0 } else { self.held.len() }
    }

    /// When the first of [`Self::unacked`] was delivered.
    #[inline]
    pub fn oldest_unacked(&self) -> Option<Time> {
        self.held.oldest().filter(|_| !self.auto_ack()).map(|held| held.since)
    }

    /// How many more messages its prefetch, its own and its channel's, allows.
    #[inline]
    pub fn allowance(&self) -> u64 {
        let own = if self.options.limit == 0 {
            u64::MAX
        } else {
            u64::from(self.options.limit).saturating_sub(self.outstanding())
        };
        self.loan.map_or(own, |loan| own.min(loan.slots.into()))
    }

    #[inline]
    pub(super) fn has_room(&self) -> bool {
        self.role == Role::Consumer
            && !self.holds_suspect
            && self.held.overdue() < MAX_OVERDUE
            && (self.options.limit == 0 || self.outstanding() < self.options.limit.into())
    }

    pub fn tell(&self, event: HolderEvent, outbox: &mut Outbox) {
        outbox.send(self.recipient().channel.shard(), Command::Notify(self.recipient(), event));
    }
}
