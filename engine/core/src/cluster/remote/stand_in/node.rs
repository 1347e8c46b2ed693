//! One shard's stand-in for the queues of one other node.

use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::credit::Credit;
use super::flights::Flights;
use super::holders::Holders;
use super::requests::Asked;
use crate::cluster::codec::{Messages, Reader, Reply, Violation, require};
use crate::cluster::peer::{LinkId, Peers};
use crate::cluster::remote::protocol::{Inbox, Outgoing, Request, Response, ToSession, ToStandIn};
use crate::context::Context;
use crate::link::{Command, DELIVERY_OVERHEAD, HolderEvent, Receipt, Recipient, RemoteReply};
use crate::log::PEERS;
use crate::queue::QueueContext;
use crate::types::{ChannelId, ConnectionId, Message, NodeId, QueueId, Record, RecordHead, RecordIter, Time};

/// How long commands wait for a link to a node that has failed lately. For any other they wait until the dial ends,
/// since a slow handshake must not cost a message.
const PATIENCE: Duration = Duration::from_secs(1);
const LATELY: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Link {
    /// It is dialled when there is something to send, so a node that has come back is found at once.
    None,
    Dialled(LinkId),
    Up(LinkId),
}

#[derive(Debug)]
pub(super) struct StandIn {
    node: NodeId,
    link: Link,
    /// When the node was last given up on, unless a link has come up since.
    failed_at: Option<Time>,
    give_up_at: Option<Time>,
    pub inbox: Inbox,
    pub outgoing: Outgoing,
    flights: Flights,
    /// How many of the messages that wait for a link want no answer, so that nobody would hear of their loss.
    unanswerable: u64,
    credit: Credit,
    asked: FxHashMap<ChannelId, Asked>,
    /// What connections have been passed of their windows on the other node, while their windows here are full.
    unrefilled: FxHashMap<ConnectionId, u64>,
    head: RecordHead,
}

impl StandIn {
    pub fn new(node: NodeId) -> Self {
        Self {
            node,
            link: Link::None,
            failed_at: None,
            give_up_at: None,
            inbox: Inbox::default(),
            outgoing: Outgoing::default(),
            flights: Flights::default(),
            unanswerable: 0,
            credit: Credit::new(node),
            asked: FxHashMap::default(),
            unrefilled: FxHashMap::default(),
            head: RecordHead::default(),
        }
    }

    pub fn link(&self) -> Option<LinkId> {
        match self.link {
            Link::None => None,
            Link::Dialled(link) | Link::Up(link) => Some(link),
        }
    }

    fn is_up(&self) -> bool {
        matches!(self.link, Link::Up(_))
    }

    pub fn handle_up(&mut self, link: LinkId) {
        (self.link, self.failed_at, self.give_up_at, self.unanswerable) = (Link::Up(link), None, None, 0);
    }

    pub fn handle_down(&mut self, holders: &mut Holders, shard: &mut Context) {
        self.give_up(holders, shard);
        self.link = Link::None;
    }

    /// Answers all that waits for the node, as its queues cannot.
    fn give_up(&mut self, holders: &mut Holders, shard: &mut Context) {
        if let messages @ 1.. = std::mem::take(&mut self.unanswerable) {
            shard.stats.unreachable_dropped += messages;
            let node = shard.topology.member(self.node).map(|member| &*member.name);
            tracing::warn!(target: PEERS, node, messages, "dropping publishes for a node that cannot be reached");
        }
        std::mem::take(&mut self.flights).fail(self.is_up(), &mut shard.outbox);
        for (channel, asked) in self.asked.drain() {
            let answer = asked.fail(channel, Some(self.node), holders, shard);
            shard.outbox.answer(channel, answer);
        }
        holders.detach_all(self.node, &mut shard.outbox);
        self.credit.reset(shard);
        self.unrefilled.clear();
        (self.inbox, self.outgoing) = (Inbox::default(), Outgoing::default());
        (self.failed_at, self.give_up_at) = (Some(shard.now.time), None);
    }

    /// Sends what has built up, or else dials.
    pub fn flush(&mut self, peers: &mut Peers, holders: &mut Holders, shard: &mut Context) {
        if let Link::Up(link) = self.link {
            return self.outgoing.send_if_due(link, peers, shard);
        }
        if self.outgoing.is_empty() {
            return;
        }
        let now = shard.now.time;
        if self.link == Link::None {
            let Some(member) = shard.topology.member(self.node) else { return self.give_up(holders, shard) };
            self.link = Link::Dialled(peers.dial(&member.address, Some(self.node), now));
        }
        let since_failure = self.failed_at.map_or(Duration::MAX, |failed_at| now.since(failed_at));
        if since_failure < LATELY {
            self.give_up_at.get_or_insert(now + PATIENCE);
        }
        // Publishers may have other targets, so a node that has only just failed is not worth pausing them for.
        let is_in_the_way = self.credit.has_paused_any() && since_failure < PATIENCE;
        if is_in_the_way || self.give_up_at.is_some_and(|due| due <= now) {
            self.give_up(holders, shard);
        }
    }

    pub fn next_deadline(&self) -> Option<Time> {
        let due = self.outgoing.due().filter(|_| !matches!(self.link, Link::Dialled(_)));
        [due, self.give_up_at, self.inbox.next_deadline()].into_iter().flatten().min()
    }

    /// How many publishes, requests and refills are under way.
    #[cfg(any(test, feature = "checks"))]
    pub fn waiting(&self) -> usize {
        self.flights.len()
            + self.asked.len()
            + self.unrefilled.len()
            + usize::from(self.credit.has_paused_any())
    }
}

/// What this node's channels and forwarders send.
impl StandIn {
    /// Takes `count` messages.
    pub fn publish(
        &mut self,
        (queues, copies): (&Arc<[QueueId]>, u32),
        mut count: u32,
        mut receipt: Option<Receipt>,
        messages: &mut RecordIter,
        shard: &mut Context,
    ) {
        if receipt.is_none() && !self.is_up() {
            self.unanswerable += u64::from(count);
        }
        while count > 0 {
            self.outgoing.push(&ToSession::Publish {
                queues: queues.len() as u32,
                copies,
                receipt: receipt.map(|receipt| (receipt.publisher.kind(), self.flights.next_number())),
            });
            queues.iter().for_each(|queue| self.outgoing.attach(queue));
            let (sent, size) = self.outgoing.attach_messages(messages.take(count as usize), shard.now.wall);
            queues.iter().for_each(|&queue| self.credit.spend(Some(queue), size, shard));
            if let Some(first) = &mut receipt {
                self.flights.add_messages(*first, sent, queues);
                *first = first.plus(sent.into());
            }
            count -= sent;
        }
    }

    pub fn reply(
        &mut self,
        to: &RemoteReply,
        receipt: Option<Receipt>,
        message: Record,
        shard: &mut Context,
    ) {
        self.outgoing.push(&ToSession::Reply { address: to.address, number: self.flights.next_number() });
        let (_, size) = self.outgoing.attach_messages(std::iter::once(message), shard.now.wall);
        self.credit.spend(None, size, shard);
        self.flights.add_reply(receipt, to.bounce_to.map(|channel| (channel, message.message().into())));
    }

    pub fn ask(&mut self, from: ChannelId, asked: Asked, request: Request) {
        self.outgoing.push(&ToSession::Request(from, request));
        self.asked.insert(from, asked);
    }

    /// Whether anything that a channel has sent may still be on its way.
    pub fn needs_fence(&self) -> bool {
        self.is_up() || !self.outgoing.is_empty()
    }

    /// Lets the other node send `connection` more, if its window on this shard has room.
    pub fn refill(&mut self, connection: ConnectionId, cx: &mut QueueContext) {
        if self.unrefilled.contains_key(&connection)
            && cx.throttle.has_window_for(connection)
            && let Some(bytes) = self.unrefilled.remove(&connection)
        {
            self.outgoing.give_back(bytes, &ToSession::Refill { connection, bytes }, cx.shard.now.time);
        }
    }
}

/// What the other node sends.
impl StandIn {
    pub fn handle_frame(
        &mut self,
        mut frame: Reader,
        holders: &mut Holders,
        cx: &mut QueueContext,
    ) -> Result<(), Violation> {
        while !frame.is_empty() {
            let outbox = &mut cx.shard.outbox;
            match frame.read()? {
                ToStandIn::Stored { numbers, targets } => self.flights.stored(numbers, targets, outbox)?,
                ToStandIn::Refused { number, by } => self.flights.refused(number, by, outbox)?,
                ToStandIn::Unclaimed(number) => self.flights.unclaimed(number, outbox)?,
                ToStandIn::Credit { queue, bytes } => self.credit.add(queue, bytes)?,
                ToStandIn::Alarm(alarm) => self.credit.set_alarm(alarm, &mut cx.shard),
                ToStandIn::Deliver { to, redelivered } => {
                    self.deliver(to, redelivered, frame.messages()?, holders, cx)?;
                }
                ToStandIn::Notify(to, event) => {
                    if let Some(holder) = holders.find(to, self.node)
                        && (holder.is_subscribed() || matches!(event, HolderEvent::TimedOut(_)))
                    {
                        holder.tell(event, outbox);
                    }
                }
                ToStandIn::Reclaim(connection) => {
                    if self.unrefilled.contains_key(&connection) {
                        outbox.send(connection.shard(), Command::Reclaim(connection));
                    }
                }
                ToStandIn::Answer(to, response) => self.answer(to, &response, &mut frame, holders, cx)?,
            }
        }
        self.credit.resume(&mut cx.shard);
        Ok(())
    }

    fn deliver(
        &mut self,
        to: Recipient,
        redelivered: bool,
        messages: Messages,
        holders: &mut Holders,
        cx: &mut QueueContext,
    ) -> Result<(), Violation> {
        let Some(holder) = holders.find(to, self.node) else {
            // Its channel has closed, so the queue takes these back by itself.
            let (connection, now) = (to.channel.connection, cx.shard.now);
            let size = messages.for_each(now.wall, &mut self.head, |_| false, |_| {});
            let bytes = size + u64::from(messages.len()) * DELIVERY_OVERHEAD;
            self.outgoing.give_back(bytes, &ToSession::Refill { connection, bytes }, now.time);
            return Ok(());
        };
        require(holder.is_subscribed(), "it delivered to a consumer that is cancelled")?;
        holder.receive(messages.len());
        self.pass_on(messages, to.channel, cx);
        cx.shard.outbox.deliver(to, messages.len(), redelivered);
        Ok(())
    }

    /// Attaches messages to the next command for `channel`. They spend its window here as a queue's own would, which
    /// counts them in this node's memory.
    fn pass_on(&mut self, messages: Messages, channel: ChannelId, cx: &mut QueueContext) {
        let (now, list) = (cx.shard.now.wall, cx.shard.outbox.messages(channel.shard()));
        let shares = |len| len >= Message::SHARE_FROM;
        let size = messages.for_each(now, &mut self.head, shares, |message| list.push_split(message));
        let cost = size + u64::from(messages.len()) * DELIVERY_OVERHEAD;
        cx.throttle.spend(channel.connection, cost);
        *self.unrefilled.entry(channel.connection).or_default() += cost;
        self.refill(channel.connection, cx);
    }

    fn answer(
        &mut self,
        to: ChannelId,
        response: &Response,
        frame: &mut Reader,
        holders: &mut Holders,
        cx: &mut QueueContext,
    ) -> Result<(), Violation> {
        let asked = self.asked.get(&to).ok_or(Violation("it answered a channel that has not asked"))?;
        let message = matches!(response, Response::Queue(Reply::Got { .. }))
            .then(|| frame.one_message())
            .transpose()?;
        let answer = asked.answer(response, to, self.node, holders, &cx.shard)?;
        self.asked.remove(&to);
        if let Some(message) = message {
            self.pass_on(message, to, cx);
        }
        cx.shard.outbox.answer(to, answer);
        Ok(())
    }
}
