//! What a node's channels and forwarders talk to in place of a replicated queue, even on the node that leads it.
//!
//! Their commands arrive once and in order, as at any queue, and it alone knows that leaders change and links break. It
//! keeps all that it has sent until that is committed, and *attaches* to each new leader as `leader/session` describes.
//! Meanwhile publishers wait. None is nacked, and no consumer is cancelled.

mod holders;
mod operations;
mod requests;

use std::ops::Range;
use std::time::Duration;

use self::holders::Holders;
use self::operations::Operations;
use self::requests::Requests;
use super::env::Env;
use super::packet::{Attachment, ClientKey, Event, LeaderPacket, Order, Packet};
use crate::budget::portion_of;
use crate::cluster::codec::{Reader, Violation, put, require};
use crate::cluster::peer::LinkId;
use crate::context::Context;
use crate::link::{
    Answer, Command, HolderCommand, HolderEvent, HolderKey, Outbox, Outcome, Pause, QueueRequest, Receipt,
    RemoteTarget,
};
use crate::types::{ChannelId, NodeId, QueueId, RecordIter, Time};

/// How often it asks again for a leader, or for an attachment.
const RETRY: Duration = Duration::from_millis(250);
/// In the budget's parts. A queue's window is a portion of what its shard's other stand-ins leave of this.
pub(super) const ALLOWANCE: usize = 4;
const MIN_WINDOW: usize = 4 << 10;
const MAX_WINDOW: usize = 4 << 20;

/// A leader, in one of its terms.
pub(super) type Leadership = (NodeId, u64);

#[derive(Debug)]
struct Exchange {
    attachment: Attachment,
    leader: Leadership,
    link: LinkId,
    /// Packets of orders and of events. The stand-in is attached once it has had the first of the events.
    sent: u64,
    received: u64,
}

#[derive(Debug, Default)]
pub(crate) struct StandIn {
    exchange: Option<Exchange>,
    attachments: u64,
    retry_at: Option<Time>,
    /// Since when it has had operations and no attachment.
    stalled_since: Option<Time>,
    operations: Operations,
    holders: Holders,
    requests: Requests,
    has_published: bool,
    pause: Option<Pause>,
}

/// The commands of this node's shards.
impl StandIn {
    /// Takes `count` messages.
    pub fn publish(
        &mut self,
        count: u32,
        receipt: Option<Receipt>,
        messages: &mut RecordIter,
        shard: &Context,
    ) {
        self.operations.publish(count, receipt, messages, shard.now.wall);
        self.has_published = true;
    }

    pub fn request(&mut self, from: ChannelId, request: QueueRequest, now: Time) {
        self.requests.ask(from, request, &self.holders, now);
    }

    pub fn fence(&mut self, from: ChannelId, shard: &mut Context) {
        match self.operations.numbers() {
            numbers if numbers.is_empty() => shard.outbox.answer(from, Answer::Fenced),
            numbers => self.requests.fence(from, numbers.end, self.stalled_since.unwrap_or(shard.now.time)),
        }
    }

    pub fn settle(&mut self, holder: HolderKey, outcome: Outcome, numbers: &[Range<u64>]) {
        self.operations.order(Order::Settle(ClientKey(holder.0), outcome, numbers.into()));
    }

    /// A replicated queue takes no part in global prefetch, so only a release concerns it.
    pub fn handle_command(&mut self, holder: HolderKey, command: HolderCommand, shard: &Context) {
        if let HolderCommand::Release { crowded, blameless } = command {
            let client = ClientKey(holder.0);
            self.holders.note_released(client);
            self.operations.order(Order::Release { client, crowded, blameless: blameless || shard.stopping });
        }
    }

    pub(super) fn holders(&self) -> usize {
        self.holders.len()
    }

    pub(super) fn unanswered_bytes(&self) -> usize {
        self.operations.bytes()
    }

    #[cfg(feature = "checks")]
    pub(super) fn unanswered_operations(&self) -> Range<u64> {
        self.operations.numbers()
    }

    /// Whether it waits for nothing.
    pub(super) fn is_at_rest(&self) -> bool {
        self.operations.numbers().is_empty() && self.requests.len() == 0
    }

    /// Whether it has any need of a leader.
    pub(super) fn is_in_use(&self) -> bool {
        !self.is_at_rest() || self.holders.len() > 0 || self.requests.may_have_stray_holder()
    }

    /// For a queue that has been deleted.
    pub(super) fn close(mut self, queue: QueueId, outbox: &mut Outbox) {
        self.set_pause(None, queue, outbox);
        self.operations.discard(queue, outbox);
        self.holders.close(outbox);
        self.requests.close(outbox);
    }
}

/// Its dealings with leaders.
impl StandIn {
    fn is_attached(&self) -> bool {
        self.exchange.as_ref().is_some_and(|exchange| exchange.received > 0)
    }

    fn detach(&mut self) {
        (self.exchange, self.retry_at) = (None, None);
    }

    /// The leader has said which attachment of this node it serves.
    pub(super) fn check_attachment(&mut self, served: Option<Attachment>) {
        if self.exchange.as_ref().is_some_and(|exchange| Some(exchange.attachment) != served) {
            // A hello may have crossed the leader's word, and is only sent again.
            if self.is_attached() { self.detach() } else { self.retry_at = None }
        }
    }

    pub(super) fn handle_new_generation(&mut self) {
        self.detach();
        self.holders.void_names();
    }

    pub(super) fn handle_events(
        &mut self,
        (attachment, number): (Attachment, u64),
        events: Reader,
        env: &mut Env,
    ) -> Result<(), Violation> {
        let Some(exchange) = self.exchange.as_mut().filter(|it| it.attachment == attachment) else {
            return Ok(());
        };
        if number != exchange.received {
            self.detach();
            return Ok(());
        }
        exchange.received += 1;
        self.carry_out(events, number == 0, env).inspect_err(|_| self.detach())?;
        if number == 0 {
            let mut holders = Vec::new();
            put(&self.holders.resume(env.now()), &mut holders);
            self.operations.send_again();
            self.requests.send_again();
            self.retry_at = None;
            let heard = self.operations.numbers().start;
            self.exchange.iter_mut().for_each(|exchange| exchange.send(heard, [&holders[..]], env));
        }
        Ok(())
    }

    fn carry_out(&mut self, mut events: Reader, is_first: bool, env: &mut Env) -> Result<(), Violation> {
        while !events.is_empty() {
            let (event, outbox) = (events.read()?, &mut env.cx.shard.outbox);
            require(
                !is_first || matches!(event, Event::Done { .. }),
                "it spoke to holders that were not attached",
            )?;
            match event {
                Event::Done { next, refused } => {
                    self.operations.finish(
                        (next, &refused),
                        env.def.address.id,
                        &mut self.holders,
                        outbox,
                    )?;
                    self.requests.answer_fences(next, outbox);
                }
                Event::Deliver { client, redelivered, names } => {
                    self.holders.deliver(client, (&names, redelivered), events.messages()?, env)?;
                }
                Event::Answer(client, reply) => {
                    self.requests.answer(client, &reply, &mut events, &mut self.holders, env)?
                }
                Event::TimedOut(client, after) => {
                    self.holders.tell(client, HolderEvent::TimedOut(after), outbox)
                }
                Event::Reclaim(client) => self.holders.reclaim(client, outbox),
            }
        }
        Ok(())
    }

    /// `gives_up` says that the node is stopping, and can wait no longer.
    pub(super) fn advance(&mut self, leader: Option<Leadership>, gives_up: bool, env: &mut Env) {
        let reach = leader.and_then(|leader| Some((leader, env.shared.links.link_to(leader.0)?)));
        if gives_up || self.exchange.as_ref().is_some_and(|it| Some((it.leader, it.link)) != reach) {
            self.detach();
        }
        if self.is_attached() {
            self.send_orders(env);
        } else {
            self.requests.give_up(gives_up, &mut self.holders, env);
            if gives_up {
                self.operations.abandon(env.def.address.id, &mut env.cx.shard.outbox);
            } else {
                self.seek_attachment(reach, env);
            }
        }
        if !self.is_in_use() {
            // An emptied map keeps its last node, which is more than all else that an idle queue takes here.
            self.holders = Holders::default();
            self.requests.shrink();
        }
        let is_stalled = !self.is_attached() && !self.operations.numbers().is_empty();
        self.stalled_since = is_stalled.then(|| self.stalled_since.unwrap_or(env.now()));
        self.pace_publishers(env);
    }

    fn seek_attachment(&mut self, reach: Option<(Leadership, LinkId)>, env: &mut Env) {
        if !self.is_in_use() {
            return self.detach();
        }
        if let Some((leader, link)) = reach.filter(|_| self.exchange.is_none()) {
            self.attachments += 1;
            let attachment = Attachment { start: env.peers.identity().start, serial: self.attachments };
            (self.exchange, self.retry_at) =
                (Some(Exchange { attachment, leader, link, sent: 0, received: 0 }), None);
        }
        if self.retry_at.is_some_and(|due| due > env.now()) {
            return;
        }
        self.retry_at = Some(env.now() + RETRY);
        if let Some(Exchange { attachment, leader: (node, _), .. }) = self.exchange {
            let hello = LeaderPacket::Hello { attachment, heard: self.operations.numbers().start };
            env.send(node, &Packet::Leader(hello), []);
        } else {
            for node in env.shared.links.sound_nodes() {
                env.send(node, &Packet::Leader(LeaderPacket::WhoLeads), []);
            }
        }
    }

    /// Requests go last, so that none overtakes an operation of its channel.
    fn send_orders(&mut self, env: &mut Env) {
        let (Some(exchange), heard) = (&mut self.exchange, self.operations.numbers().start) else { return };
        let mut rest = Vec::new();
        self.requests.write_unsent(&mut rest);
        self.holders.write_refills(self.operations.has_unsent() || !rest.is_empty(), &mut rest, env);
        while self.operations.has_unsent() || !rest.is_empty() {
            let (orders, is_last) = self.operations.take_unsent();
            let last = if is_last { std::mem::take(&mut rest) } else { Vec::new() };
            exchange.send(heard, orders.into_iter().chain([&last[..]]), env);
        }
    }

    /// It takes whatever reaches it, and has the node's shards pause those who publish here once its window is spent. That
    /// word travels ahead of the shard's own credit, so no more than that credit can follow it.
    fn pace_publishers(&mut self, env: &mut Env) {
        let allowance = env.cx.shard.budget.ceiling(ALLOWANCE);
        let window =
            portion_of(allowance.saturating_sub(env.shared.usage.unanswered)).clamp(MIN_WINDOW, MAX_WINDOW);
        let alarm = env.replicas.wanted.iter().find_map(|&node| env.shared.links.status_of(node).alarm);
        let is_spent = self.operations.bytes() >= window;
        let pause =
            alarm.map(Pause::Alarm).or(is_spent.then_some(Pause::Credit)).filter(|_| self.has_published);
        self.set_pause(pause, env.def.address.id, &mut env.cx.shard.outbox);
    }

    fn set_pause(&mut self, pause: Option<Pause>, queue: QueueId, outbox: &mut Outbox) {
        if std::mem::replace(&mut self.pause, pause) != pause {
            let target = RemoteTarget { via: outbox.home(), node: None, queue: Some(queue) };
            outbox.broadcast(|| Command::Pause(target, pause));
        }
    }

    pub(super) fn next_deadline(&self) -> Option<Time> {
        if self.is_attached() {
            self.holders.next_deadline()
        } else {
            self.retry_at.into_iter().chain(self.requests.next_deadline()).min()
        }
    }
}

impl Exchange {
    fn send<'a>(&mut self, heard: u64, orders: impl IntoIterator<Item = &'a [u8]>, env: &mut Env) {
        let packet = LeaderPacket::Orders { attachment: self.attachment, number: self.sent, heard };
        env.send(self.leader.0, &Packet::Leader(packet), orders);
        self.sent += 1;
    }
}
