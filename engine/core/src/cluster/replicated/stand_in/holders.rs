//! The consumers and getters that a stand-in serves, and which message each of their deliveries was.
//!
//! A delivery is remembered until its settle is committed, and a holder until its release is. So whatever a new leader
//! has yet to be told can be told to it in the same words.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use crate::cluster::codec::{Messages, Violation, put, require};
use crate::cluster::replicated::env::Env;
use crate::cluster::replicated::packet::{ClientKey, Order, Resumed};
use crate::link::{
    Claim, Command, DELIVERY_OVERHEAD, HolderEvent, HolderRole, Holding, MIN_DELIVERY_WINDOW, Outbox,
    Recipient,
};
use crate::types::{Message, Ring, Time};

/// Refills wait for a packet that is sent anyway, until they come to this much or have waited this long. The amount is
/// less than any window.
const WORTH_A_PACKET: u64 = MIN_DELIVERY_WINDOW / 2;
const LONGEST_WAIT: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug)]
struct Delivery {
    name: u64,
    body_size: u32,
    since: Time,
}

#[derive(Debug)]
struct Holder {
    recipient: Recipient,
    role: HolderRole,
    /// By delivery number.
    deliveries: Ring<Delivery>,
    /// What it has been passed of its window at the leader, and has not given back.
    unrefilled: u64,
    is_released: bool,
}

#[derive(Debug, Default)]
pub(super) struct Holders {
    by_key: BTreeMap<ClientKey, Holder>,
    /// Those that have something to give back.
    unrefilled: Vec<ClientKey>,
    /// What has been passed on since refills were last sent, and when the next are due.
    passed: u64,
    refills_due: Option<Time>,
}

impl Holders {
    pub fn len(&self) -> usize {
        self.by_key.len()
    }

    pub fn contains(&self, key: ClientKey) -> bool {
        self.by_key.contains_key(&key)
    }

    /// Does nothing for a getter that is known already.
    pub fn insert(&mut self, key: ClientKey, recipient: Recipient, role: HolderRole) {
        let new = || Holder {
            recipient,
            role,
            deliveries: Ring::starting_at(0),
            unrefilled: 0,
            is_released: false,
        };
        self.by_key.entry(key).or_insert_with(new);
    }

    pub fn unsubscribe(&mut self, key: ClientKey) {
        if let Some(Holder { role: HolderRole::Consumer { is_subscribed, .. }, .. }) =
            self.by_key.get_mut(&key)
        {
            *is_subscribed = false;
        }
    }

    /// Its channel wants no more to do with it.
    pub fn note_released(&mut self, key: ClientKey) {
        self.unsubscribe(key);
        self.by_key.get_mut(&key).into_iter().for_each(|holder| holder.is_released = true);
    }

    pub fn remove(&mut self, key: ClientKey) {
        self.by_key.remove(&key);
    }

    pub fn forget_deliveries(&mut self, key: ClientKey, numbers: &[Range<u64>]) {
        if let Some(holder) = self.by_key.get_mut(&key) {
            numbers.iter().cloned().flatten().for_each(|number| _ = holder.deliveries.take(number));
        }
    }

    /// For a group that was founded anew, in which the old names may be given to other messages.
    pub fn void_names(&mut self) {
        for holder in self.by_key.values_mut() {
            for number in Vec::from_iter(holder.deliveries.iter().map(|(number, _)| number)) {
                holder.deliveries.get_mut(number).into_iter().for_each(|it| it.name = Claim::NO_MESSAGE);
            }
        }
    }

    /// Describes them all for a leader, whose windows for them are new.
    pub fn resume(&mut self, now: Time) -> Vec<Resumed> {
        (self.unrefilled, self.passed, self.refills_due) = Default::default();
        let resume = |(&client, holder): (&ClientKey, &mut Holder)| {
            holder.unrefilled = 0;
            let claim = |(number, &Delivery { name, body_size, since })| Claim {
                number,
                name,
                body_size,
                held_for: now.since(since),
            };
            let (role, claims) = (holder.role.clone(), holder.deliveries.iter().map(claim).collect());
            let holding = Holding { role, next_number: holder.deliveries.next_number(), claims };
            Resumed { client, channel: holder.recipient.channel, holding }
        };
        self.by_key.iter_mut().map(resume).collect()
    }

    fn live(&mut self, key: ClientKey) -> Option<&mut Holder> {
        self.by_key.get_mut(&key).filter(|holder| !holder.is_released)
    }

    pub fn deliver(
        &mut self,
        key: ClientKey,
        (names, redelivered): (&[(u64, u32)], bool),
        messages: Messages,
        env: &mut Env,
    ) -> Result<(), Violation> {
        // The leader takes back by itself what it has sent to a holder that is being released.
        let Some(holder) = self.live(key) else { return Ok(()) };
        let (to, named) = (holder.recipient, names.iter().map(|&(_, len)| u64::from(len)).sum::<u64>());
        require(named == u64::from(messages.len()), "it misnamed its deliveries")?;
        let is_subscribed = matches!(holder.role, HolderRole::Consumer { is_subscribed: true, .. });
        require(is_subscribed, "it delivered to a consumer that is cancelled")?;
        self.pass_on(key, names, messages, env);
        env.cx.shard.outbox.deliver(to, messages.len(), redelivered);
        Ok(())
    }

    /// Attaches messages to the next command for the holder's channel. They spend its connection's window as a local
    /// queue's would, which counts them in this node's memory.
    pub fn pass_on(&mut self, key: ClientKey, names: &[(u64, u32)], messages: Messages, env: &mut Env) {
        let holder = self.by_key.get_mut(&key).expect("the caller has found it");
        let (channel, now) = (holder.recipient.channel, env.cx.shard.now);
        let mut names =
            names.iter().flat_map(|&(first, len)| (0..len.into()).map(move |at| first.saturating_add(at)));
        let list = env.cx.shard.outbox.messages(channel.shard());
        let size = messages.for_each(
            now.wall,
            &mut env.shared.head,
            |len| len >= Message::SHARE_FROM,
            |message| {
                let (name, body_size) =
                    (names.next().unwrap_or(Claim::NO_MESSAGE), message.body_len() as u32);
                holder.deliveries.push(Delivery { name, body_size, since: now.time });
                list.push_split(message);
            },
        );
        let cost = size + u64::from(messages.len()) * DELIVERY_OVERHEAD;
        env.cx.throttle.spend(channel.connection, cost);
        if holder.unrefilled == 0 {
            self.unrefilled.push(key);
        }
        holder.unrefilled += cost;
        self.passed += cost;
        self.refills_due.get_or_insert(now.time + LONGEST_WAIT);
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.refills_due
    }

    /// Lets the leader send more to the holders whose connections have room. `is_sending` says that a packet goes anyway.
    pub fn write_refills(&mut self, is_sending: bool, orders: &mut Vec<u8>, env: &mut Env) {
        if !is_sending && self.passed < WORTH_A_PACKET && self.refills_due.is_some_and(|due| due > env.now())
        {
            return;
        }
        (self.passed, self.refills_due) = (0, None);
        self.unrefilled.retain(|&key| {
            let Some(holder) = self.by_key.get_mut(&key).filter(|holder| !holder.is_released) else {
                return false;
            };
            let connection = holder.recipient.channel.connection;
            let has_room = env.cx.throttle.has_window_for(connection);
            if has_room {
                put(&Order::Refill(key, std::mem::take(&mut holder.unrefilled)), orders);
            } else {
                env.shared.awaiting_window.entry(connection).or_default().insert(env.def.address.id);
            }
            !has_room
        });
    }

    pub fn reclaim(&mut self, key: ClientKey, outbox: &mut Outbox) {
        if let Some(holder) = self.live(key).filter(|holder| holder.unrefilled > 0) {
            let connection = holder.recipient.channel.connection;
            outbox.send(connection.shard(), Command::Reclaim(connection));
        }
    }

    pub fn tell(&mut self, key: ClientKey, event: HolderEvent, outbox: &mut Outbox) {
        if let Some(&mut Holder { recipient, .. }) = self.live(key) {
            outbox.send(recipient.channel.shard(), Command::Notify(recipient, event));
        }
    }

    /// Cancels the consumers of a queue that has been deleted.
    pub fn close(self, outbox: &mut Outbox) {
        for Holder { recipient, role, .. } in self.by_key.into_values() {
            if let HolderRole::Consumer { is_subscribed: true, .. } = role {
                outbox.send(recipient.channel.shard(), Command::Notify(recipient, HolderEvent::QueueDeleted));
            }
        }
    }
}
