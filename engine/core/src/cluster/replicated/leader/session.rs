//! A leader's dealings with the stand-in of one node.
//!
//! 1. The stand-in says hello, and hears how far its operations have got, once that is committed.
//! 2. It sends its holders with what they hold, and they take the place of any from its last attachment.
//! 3. It sends the rest of its operations again, and goes on.
//!
//! Any packet that may have been lost ends the attachment, and the stand-in begins another.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use super::client::Client;
use super::proposer::{Proposer, proposal};
use crate::cluster::codec::{self, Messages, Reader, Refusal, Violation, put, require};
use crate::cluster::peer::LinkId;
use crate::cluster::replicated::env::{Env, Proxies};
use crate::cluster::replicated::member::Group;
use crate::cluster::replicated::packet::{Attachment, ClientKey, Event, Order, Packet, Reply, Resumed};
use crate::hosted::Hosted;
use crate::link::{Answer, DELIVERY_OVERHEAD, HolderCommand, Outbox, PublisherKind, delivery_cost};
use crate::queue::{Queue, QueueContext};
use crate::registry::Registry;
use crate::types::{Message, NodeId, QueueId, Record, RecordIter, Time};

/// How long holders keep their messages once their attachment has ended, and once another has begun.
const AFTER_END: Duration = Duration::from_secs(1);
const AFTER_HELLO: Duration = Duration::from_secs(5);
const KEPT_BYTES: usize = 256 << 10;
const NO_CLIENT: Violation = Violation("it named a client that it does not have");
/// No consumer is known to be at fault.
const GIVE_UP: HolderCommand = HolderCommand::Release { crowded: false, blameless: true };

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    /// The clients are still those of an earlier attachment, which are told nothing.
    Greeted,
    Attached,
    Ended,
}

/// What must be committed before an event is sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Awaited {
    /// The entries up to this one. A backlog is thus delivered with no wait for the publishes that are going on.
    Entry(u64),
    /// All that the queue has done so far.
    Changes,
    /// A later entry, which shows that this node still led.
    NextEntry,
}

#[derive(Debug)]
pub(in crate::cluster::replicated) struct Session {
    node: NodeId,
    attachment: Attachment,
    stage: Stage,
    link: Option<LinkId>,
    /// When the clients lose their messages, unless the node has attached again.
    gives_up_at: Option<Time>,
    received: u64,
    sent: u64,
    /// Packets that came before the queue was open.
    kept: VecDeque<Vec<u8>>,
    clients: BTreeMap<ClientKey, Client>,
    /// Encoded since the last seal, and what the most demanding of them waits for.
    events: Vec<u8>,
    awaited: Awaited,
    /// Events, each run of which waits for the entry with this index.
    held: VecDeque<(u64, Vec<u8>)>,
    /// The entry with this index commits the operations below this number.
    progress: VecDeque<(u64, u64)>,
    told: u64,
}

/// Attaching.
impl Session {
    pub(super) fn new(node: NodeId) -> Self {
        Self {
            node,
            attachment: Attachment { start: 0, serial: 0 },
            stage: Stage::Ended,
            link: None,
            gives_up_at: None,
            received: 0,
            sent: 0,
            kept: VecDeque::new(),
            clients: BTreeMap::new(),
            events: Vec::new(),
            awaited: Awaited::Entry(0),
            held: VecDeque::new(),
            progress: VecDeque::new(),
            told: 0,
        }
    }

    pub(super) fn node(&self) -> NodeId {
        self.node
    }

    pub(super) fn attachment(&self) -> Option<Attachment> {
        (self.stage != Stage::Ended).then_some(self.attachment)
    }

    pub(super) fn is_attaching(&self) -> bool {
        self.stage == Stage::Greeted && self.gives_up_at.is_some()
    }

    pub(super) fn next_deadline(&self) -> Option<Time> {
        self.gives_up_at
    }

    pub(super) fn greet(&mut self, attachment: Attachment, heard: u64, proposer: &mut Proposer, env: &Env) {
        if attachment < self.attachment || self.attachment() == Some(attachment) {
            return;
        }
        let record = proposer.record_mut(self.node);
        // The record is behind only if the group was founded anew, and so has lost operations that it had done.
        record.next = record.next.max(heard.min(u64::MAX / 2));
        let (next, refused) = (record.next, record.refused_among(&(heard..record.next)));
        *self = Self {
            attachment,
            stage: Stage::Greeted,
            link: env.shared.links.link_to(self.node),
            gives_up_at: self
                .gives_up_at
                .filter(|_| self.stage == Stage::Greeted)
                .or(Some(env.now() + AFTER_HELLO)),
            clients: std::mem::take(&mut self.clients),
            awaited: Awaited::NextEntry,
            told: next,
            ..Self::new(self.node)
        };
        put(&Event::Done { next, refused }, &mut self.events);
    }

    /// Counts a packet of orders, and returns whether it is the next of the present attachment.
    pub(super) fn accepts(
        &mut self,
        attachment: Attachment,
        number: u64,
        is_in_step: bool,
        now: Time,
    ) -> bool {
        if self.attachment() != Some(attachment) {
            return false;
        }
        if number != self.received || !is_in_step {
            self.end(now);
        }
        self.received += 1;
        self.stage != Stage::Ended
    }

    fn end(&mut self, now: Time) {
        let (attachment, clients) = (self.attachment, std::mem::take(&mut self.clients));
        *self = Self { attachment, clients, gives_up_at: Some(now + AFTER_END), ..Self::new(self.node) };
    }

    /// Returns whether the session is still needed.
    pub(super) fn check(&mut self, env: &mut Env) -> bool {
        let link = env.shared.links.link_to(self.node);
        if self.stage != Stage::Ended && (link.is_none() || link != self.link) {
            self.end(env.now());
        }
        if self.gives_up_at.take_if(|due| *due <= env.now()).is_some() {
            self.give_up_clients(env);
        }
        self.stage != Stage::Ended || self.gives_up_at.is_some()
    }

    fn give_up_clients(&mut self, env: &mut Env) {
        std::mem::take(&mut self.clients).into_values().for_each(|client| client.release(GIVE_UP, env));
    }

    pub(super) fn drop_clients(self, proxies: &mut Proxies, outbox: &mut Outbox) {
        self.clients.into_values().for_each(|client| client.discard(proxies, outbox));
    }
}

/// What the stand-in sends.
impl Session {
    pub(super) fn take_orders(
        &mut self,
        orders: Reader,
        is_open: bool,
        proposer: &mut Proposer,
        group: &mut Group,
        env: &mut Env,
    ) -> Result<(), Violation> {
        if !is_open {
            self.kept.push_back(orders.rest().into());
            return Ok(());
        }
        let outcome = match self.stage {
            Stage::Greeted => self.resume(orders, env),
            Stage::Attached | Stage::Ended => self.carry_out(orders, proposer, group, env),
        };
        outcome.inspect_err(|_| self.end(env.now()))
    }

    /// For a queue that has just been opened.
    pub(super) fn carry_out_kept(
        &mut self,
        count: usize,
        proposer: &mut Proposer,
        group: &mut Group,
        env: &mut Env,
    ) {
        for _ in 0..count {
            let Some(packet) = self.kept.pop_front() else { break };
            if let Err(violation) = self.take_orders(Reader::new(&packet), true, proposer, group, env) {
                violation.log(self.node, &env.cx.shard.topology);
            }
        }
    }

    fn resume(&mut self, mut packet: Reader, env: &mut Env) -> Result<(), Violation> {
        let holders: Vec<Resumed> = packet.read()?;
        self.give_up_clients(env);
        (self.stage, self.gives_up_at) = (Stage::Attached, None);
        for Resumed { client: key, channel, holding } in holders {
            require(
                holding.is_well_formed() && !self.clients.contains_key(&key),
                "it resumed a malformed holder",
            )?;
            let client = self.clients.entry(key).or_insert(Client::new(self.node, key, channel, env));
            client.resume(holding, queue_in(env.hosted, env.def.address.id)?, env.cx);
        }
        Ok(())
    }

    fn carry_out(
        &mut self,
        mut orders: Reader,
        proposer: &mut Proposer,
        group: &mut Group,
        env: &mut Env,
    ) -> Result<(), Violation> {
        let id = env.queue();
        while !orders.is_empty() {
            let numbers = match orders.read()? {
                Order::Publish(kind) => self.publish(kind, orders.messages()?, proposer, env),
                Order::Settle(key, outcome, ranges) => {
                    let client = self.clients.get_mut(&key).ok_or(NO_CLIENT)?;
                    client.settle(outcome, &ranges, queue_in(env.hosted, id)?, env.cx)?;
                    1
                }
                Order::Release { client, crowded, blameless } => {
                    let client = self.clients.remove(&client).ok_or(NO_CLIENT)?;
                    client.release(HolderCommand::Release { crowded, blameless }, env);
                    1
                }
                Order::Request(key, channel, request) => {
                    let client =
                        self.clients.entry(key).or_insert_with(|| Client::new(self.node, key, channel, env));
                    client.ask(request, queue_in(env.hosted, id)?)?;
                    continue;
                }
                Order::Refill(key, bytes) => {
                    self.clients
                        .get_mut(&key)
                        .into_iter()
                        .for_each(|it| it.refill(bytes, &mut env.cx.shard.outbox));
                    continue;
                }
                Order::Flush => {
                    proposer.demand(env);
                    continue;
                }
            };
            let (record, index) = (proposer.record_mut(self.node), proposal(env).index());
            record.next += numbers;
            self.progress.pop_back_if(|(last, _)| *last == index);
            self.progress.push_back((index, record.next));
            proposer.propose_if_full(group, env);
        }
        Ok(())
    }

    /// Returns how many messages there were.
    fn publish(
        &self,
        kind: Option<PublisherKind>,
        messages: Messages,
        proposer: &mut Proposer,
        env: &mut Env,
    ) -> u64 {
        proposer.demand(env);
        let (records, record) = (&mut env.shared.records, proposer.record_mut(self.node));
        let shares = |len| len >= Message::SHARE_FROM;
        let now = env.cx.store.clock_of(env.def.address.id).apply(env.cx.shard.now);
        messages.for_each(now.wall, &mut env.shared.head, shares, |message| records.push_split(message));
        let hosted = env.hosted.wake(env.def.address.id).expect("the queue is open");
        hosted.publish(records.iter(), kind, env.cx, |offset, _| record.note_refused(record.next + offset));
        records.reset(KEPT_BYTES);
        messages.len().into()
    }
}

fn queue_in(hosted: &mut Registry<QueueId, Hosted>, id: QueueId) -> Result<&mut Queue, Violation> {
    hosted
        .wake(id)
        .and_then(Hosted::as_queue_mut)
        .ok_or(Violation("it named the queue of a delayed exchange"))
}

/// What the queue says to the session's clients. Each has a proxy, or the queue could not have named it.
impl Session {
    pub fn deliver(
        &mut self,
        client: ClientKey,
        (count, redelivered): (u32, bool),
        messages: &mut RecordIter,
        queue: &Queue,
        cx: &QueueContext,
    ) {
        let (to, messages) =
            (self.clients.get_mut(&client).expect("it has a proxy"), messages.take(count as usize));
        let names = to.note_delivered(count, queue);
        if self.stage == Stage::Attached {
            // A redelivery also depends on its message's mark.
            let awaited = |&(first, len): &(u64, u32)| {
                let barrier =
                    queue.barrier_for(first + u64::from(len - 1), &cx.store).filter(|_| !redelivered);
                barrier.map_or(Awaited::Changes, Awaited::Entry)
            };
            self.awaited = names.iter().map(awaited).fold(self.awaited, Awaited::max);
            put(&Event::Deliver { client, redelivered, names }, &mut self.events);
            let (_, size) =
                codec::write_messages(messages, queue.now(&cx.shard).wall, usize::MAX, &mut self.events);
            to.spend(size + u64::from(count) * DELIVERY_OVERHEAD);
        } else {
            to.spend(messages.map(delivery_cost).sum());
        }
    }

    /// A `message` comes with the answer to a get.
    pub fn answer(
        &mut self,
        key: ClientKey,
        (answer, message): (&Answer, Option<Record>),
        queue: &mut Queue,
        proxies: &mut Proxies,
        cx: &mut QueueContext,
    ) {
        let client = self.clients.get_mut(&key).expect("it has a proxy");
        let holder = if let &(Answer::Subscribed(holder) | Answer::Got { holder, .. }) = answer {
            Some(holder)
        } else {
            None
        };
        client.note_answered(holder, queue, cx);
        client.spend(message.map_or(0, delivery_cost));
        let reply = match *answer {
            Answer::Counts { messages, consumers } => Reply::Counts { messages, consumers },
            Answer::Subscribed(holder) => Reply::Subscribed(queue.serial_of(holder)),
            Answer::Cancelled => Reply::Cancelled,
            Answer::Got { redelivered, remaining, .. } => {
                Reply::Got { name: client.note_delivered(1, queue)[0].0, redelivered, remaining }
            }
            Answer::Empty => Reply::Empty,
            Answer::Purged(count) => Reply::Purged(count),
            Answer::Deleting { messages, .. } => Reply::Deleting { messages },
            Answer::Error(ref error) => Reply::Error(Refusal::of(error.code), &error.detail),
            Answer::Fenced | Answer::Applied | Answer::Gone | Answer::Probed { .. } => {
                unreachable!("an open queue gives no such answer")
            }
        };
        if !client.has_holder()
            && let Some(client) = self.clients.remove(&key)
        {
            client.discard(proxies, &mut cx.shard.outbox);
        }
        if self.stage == Stage::Attached {
            // A message that is handed out needs no proof that this node still leads, any more than a delivery does.
            self.awaited =
                self.awaited.max(if message.is_some() { Awaited::Changes } else { Awaited::NextEntry });
            put(&Event::Answer(key, reply), &mut self.events);
            if message.is_some() {
                codec::write_messages(
                    message.into_iter(),
                    queue.now(&cx.shard).wall,
                    usize::MAX,
                    &mut self.events,
                );
            }
        }
    }

    pub fn tell(&mut self, event: &Event) {
        if self.stage == Stage::Attached {
            put(event, &mut self.events);
        }
    }
}

/// Holding back what is not committed.
impl Session {
    pub(super) fn seal(&mut self, proposer: &mut Proposer, env: &Env) {
        if !self.events.is_empty() {
            let index = match std::mem::replace(&mut self.awaited, Awaited::Entry(0)) {
                Awaited::Entry(index) => index,
                Awaited::Changes => proposal(env).barrier(),
                Awaited::NextEntry => proposer.demand(env),
            };
            self.held.push_back((index, std::mem::take(&mut self.events)));
        }
    }

    pub(super) fn release(
        &mut self,
        applied: u64,
        followers_keep_up: bool,
        proposer: &Proposer,
        env: &mut Env,
    ) {
        let mut parts = Vec::new();
        let is_committed = |&mut (index, _): &mut (u64, _)| index <= applied;
        if self.progress.front().is_some_and(|&(index, _)| index <= applied) && followers_keep_up {
            if env.shared.takes_publishes {
                let done =
                    std::iter::from_fn(|| self.progress.pop_front_if(|&mut (index, _)| index <= applied));
                let next = done.last().map_or(self.told, |(_, next)| next);
                let refused = proposer
                    .record(self.node)
                    .refused_among(&(std::mem::replace(&mut self.told, next)..next));
                let mut event = Vec::new();
                put(&Event::Done { next, refused }, &mut event);
                parts.push(event);
            } else {
                env.shared.awaiting_room.insert(env.def.address.id);
            }
        }
        parts.extend(std::iter::from_fn(|| self.held.pop_front_if(is_committed)).map(|(_, events)| events));
        if !parts.is_empty() {
            let packet = Packet::Events { attachment: self.attachment, number: self.sent };
            env.send(self.node, &packet, parts.iter().map(Vec::as_slice));
            self.sent += 1;
        }
        if self.clients.is_empty() && self.held.is_empty() && self.progress.is_empty() {
            (self.clients, self.held, self.progress) = Default::default();
        }
    }
}
