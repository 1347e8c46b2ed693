//! The requests and fences that channels wait on. Each is put to every new leader until one answers it.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use super::holders::Holders;
use crate::cluster::codec::{Reader, Violation, put};
use crate::cluster::replicated::env::Env;
use crate::cluster::replicated::packet::{ClientKey, Order, Purge, Reply, Request};
use crate::link::{Answer, HolderKey, HolderRole, Outbox, QueueRequest, Recipient, SubscriberId};
use crate::refusal;
use crate::types::{AmqpError, ChannelId, Time};

/// How long a channel waits for a queue that has no leader within reach.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Debug)]
struct Asked {
    recipient: Recipient,
    request: Request,
    since: Time,
}

#[derive(Debug)]
struct Fence {
    channel: ChannelId,
    /// It is answered once the operations below this number are committed.
    end: u64,
    since: Time,
}

#[derive(Debug, Default)]
pub(super) struct Requests {
    asked: BTreeMap<ClientKey, Asked>,
    unsent: Vec<ClientKey>,
    fences: VecDeque<Fence>,
    needs_flush: bool,
    last_key: u32,
    purges: u64,
    /// It has given up on a consume or a get, for which the leader may keep a holder until the next attachment.
    may_have_stray_holder: bool,
}

impl Requests {
    pub fn len(&self) -> usize {
        self.asked.len() + self.fences.len()
    }

    pub fn may_have_stray_holder(&self) -> bool {
        self.may_have_stray_holder
    }

    /// For when it has none.
    pub fn shrink(&mut self) {
        *self = Self { last_key: self.last_key, purges: self.purges, ..Self::default() };
    }

    pub fn ask(&mut self, channel: ChannelId, request: QueueRequest, holders: &Holders, now: Time) {
        let key = request.holder().map_or_else(|| self.new_key(holders), |holder| ClientKey(holder.0));
        let (subscriber, request) = match request {
            QueueRequest::Count => (SubscriberId(0), Request::Count),
            QueueRequest::Purge => (SubscriberId(0), Request::Purge(self.new_purge())),
            QueueRequest::Delete { .. } => (SubscriberId(0), Request::Delete),
            QueueRequest::Cancel(_) => (SubscriberId(0), Request::Cancel),
            QueueRequest::Consume(subscription) => (subscription.subscriber, Request::Consume(subscription)),
            QueueRequest::Get { subscriber, auto_ack, .. } => (subscriber, Request::Get { auto_ack }),
        };
        self.asked.insert(key, Asked { recipient: Recipient { channel, subscriber }, request, since: now });
        self.unsent.push(key);
    }

    fn new_purge(&mut self) -> Purge {
        self.purges += 1;
        let awaited = self.asked.values().filter_map(|asked| match asked.request {
            Request::Purge(purge) => Some(purge.number),
            _ => None,
        });
        Purge { number: self.purges, oldest: awaited.min().unwrap_or(self.purges) }
    }

    /// A key comes round again only after two thousand million others, by when no packet names its last use.
    fn new_key(&mut self, holders: &Holders) -> ClientKey {
        loop {
            self.last_key = if HolderKey(self.last_key + 1).is_remote() { 0 } else { self.last_key + 1 };
            let key = ClientKey(self.last_key);
            if !holders.contains(key) && !self.asked.contains_key(&key) {
                return key;
            }
        }
    }

    /// Its wait counts from `since`, and that of an earlier fence from no later.
    pub fn fence(&mut self, channel: ChannelId, end: u64, since: Time) {
        self.fences.push_back(Fence { channel, end, since });
        self.needs_flush = true;
    }

    /// The operations below `next` are committed.
    pub fn answer_fences(&mut self, next: u64, outbox: &mut Outbox) {
        while let Some(fence) = self.fences.pop_front_if(|fence| fence.end <= next) {
            outbox.answer(fence.channel, Answer::Fenced);
        }
    }

    /// For a new attachment, which has named all the holders.
    pub fn send_again(&mut self) {
        self.may_have_stray_holder = false;
        self.unsent = self.asked.keys().copied().collect();
        self.needs_flush = true;
    }

    pub fn write_unsent(&mut self, orders: &mut Vec<u8>) {
        for key in self.unsent.drain(..) {
            if let Some(Asked { recipient, request, .. }) = self.asked.get(&key) {
                put(&Order::Request(key, recipient.channel, request.clone()), orders);
            }
        }
        if std::mem::take(&mut self.needs_flush) && !self.fences.is_empty() {
            put(&Order::Flush, orders);
        }
    }

    /// A message follows the reply to a get in `packet`.
    pub fn answer(
        &mut self,
        key: ClientKey,
        reply: &Reply,
        packet: &mut Reader,
        holders: &mut Holders,
        env: &mut Env,
    ) -> Result<(), Violation> {
        let &Asked { recipient, ref request, .. } =
            self.asked.get(&key).ok_or(Violation("it answered a channel that has not asked"))?;
        let answer = match (request, reply) {
            (Request::Count, &Reply::Counts { messages, consumers }) => {
                Answer::Counts { messages, consumers }
            }
            (Request::Purge(_), &Reply::Purged(count)) => Answer::Purged(count),
            (Request::Delete, &Reply::Deleting { messages }) => {
                Answer::Deleting { queue: env.queue(), messages }
            }
            (Request::Consume(subscription), &Reply::Subscribed(serial)) => {
                let subscription = subscription.clone();
                holders.insert(
                    key,
                    recipient,
                    HolderRole::Consumer { subscription, serial, is_subscribed: true },
                );
                Answer::Subscribed(HolderKey(key.0))
            }
            (Request::Cancel, Reply::Cancelled) => {
                holders.unsubscribe(key);
                Answer::Cancelled
            }
            (&Request::Get { auto_ack }, &Reply::Got { name, redelivered, remaining }) => {
                let message = packet.one_message()?;
                holders.insert(key, recipient, HolderRole::Getter { auto_ack });
                holders.pass_on(key, &[(name, 1)], message, env);
                Answer::Got { holder: HolderKey(key.0), redelivered, remaining }
            }
            (Request::Get { .. }, Reply::Empty) => Answer::Empty,
            (Request::Consume(_) | Request::Get { .. }, &Reply::Error(refusal, detail)) => {
                Answer::Error(AmqpError::new(refusal.code(), detail))
            }
            _ => return Err(Violation("its answer does not fit the request")),
        };
        self.asked.remove(&key);
        env.cx.shard.outbox.answer(recipient.channel, answer);
        Ok(())
    }

    /// When the first of them has waited for too long.
    pub fn next_deadline(&self) -> Option<Time> {
        let asked = self.asked.values().map(|asked| asked.since);
        asked.chain(self.fences.front().map(|fence| fence.since)).min().map(|since| since + PATIENCE)
    }

    /// While there is no attachment, answers those that have waited for too long, or `all`. A cancel needs no leader.
    pub fn give_up(&mut self, all: bool, holders: &mut Holders, env: &mut Env) {
        let (now, def, outbox) = (env.now(), env.def, &mut env.cx.shard.outbox);
        let is_over = |since: Time| all || since + PATIENCE <= now;
        while let Some(fence) = self.fences.pop_front_if(|fence| is_over(fence.since)) {
            outbox.answer(fence.channel, Answer::Fenced);
        }
        for (key, asked) in
            self.asked.extract_if(.., |_, it| is_over(it.since) || matches!(it.request, Request::Cancel))
        {
            self.may_have_stray_holder |= matches!(asked.request, Request::Consume(_) | Request::Get { .. });
            let answer = match asked.request {
                Request::Cancel => {
                    holders.unsubscribe(key);
                    Answer::Cancelled
                }
                // It is the topology that deletes a queue, so one that has lost its majority can still go.
                Request::Delete => Answer::Deleting { queue: def.address.id, messages: 0 },
                _ => Answer::Error(refusal!(NotFound, "{def} has no leader that this node can reach")),
            };
            outbox.answer(asked.recipient.channel, answer);
        }
        self.unsent.clear();
    }

    /// Has each channel run its method again, to find that the queue is gone.
    pub fn close(mut self, outbox: &mut Outbox) {
        self.answer_fences(u64::MAX, outbox);
        self.asked.into_values().for_each(|asked| outbox.answer(asked.recipient.channel, Answer::Gone));
    }
}
