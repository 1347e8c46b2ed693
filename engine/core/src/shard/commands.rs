//! Carrying out a batch. A command for a queue or channel that is gone is dropped, but its sender still gets the
//! answer, receipt or credit that it waits for.

use std::ops::Range;

use super::Shard;
use crate::connection::ChannelEvent;
use crate::forward::Refusal;
use crate::link::{
    Answer, Batch, Command, HolderKey, Publisher, QueueRequest, Receipt, Recipient, Relay, ReplyAddress,
    Targets, delivery_cost,
};
use crate::types::{ChannelId, QueueId, Record, RecordIter, ShardId};

impl Shard {
    pub(super) fn run_batch(&mut self, mut batch: Box<Batch>) {
        let Batch { from, commands, messages, ranges, .. } = &mut *batch;
        let (from, messages, mut ranges) = (*from, &mut messages.iter(), ranges.as_slice());
        let mut carried = 0;
        for command in commands.drain(..) {
            match command {
                Command::Publish { targets, count, receipt } => {
                    carried += count;
                    self.publish(&targets, count, receipt, messages);
                }
                Command::Stored { publisher: Publisher::Channel(to), numbers } => {
                    self.tell(to, ChannelEvent::Stored(numbers));
                }
                Command::Stored { publisher: Publisher::Forwarder { source, .. }, numbers } => {
                    self.handle_letters_stored(source.id, numbers);
                }
                Command::Stored { publisher: Publisher::Session { session, targets, .. }, numbers } => {
                    if let Some(session) = self.session(session) {
                        session.handle_stored(numbers, targets);
                    }
                }
                Command::Refused { publisher, number, by } => {
                    self.refuse(publisher, number, by, Refusal::ByQueue)
                }
                Command::Unreachable { publisher, numbers, queues, may_have_arrived } => {
                    let refusal = Refusal::Unreachable { may_have_arrived };
                    for number in numbers {
                        queues.iter().for_each(|&queue| self.refuse(publisher, number, queue, refusal));
                    }
                }
                Command::Credit(bytes) => self.credit(from, bytes),
                Command::Pause(target, pause) => self.handle_pause(target, pause),

                Command::Deliver { to, count, redelivered } => {
                    carried += count;
                    self.deliver(to, count, redelivered, from, messages);
                }
                Command::Settle { queue, holder, outcome, ranges: count } => {
                    let settled = ranges.split_off(..count as usize).expect("the ranges are in the batch");
                    if holder.is_remote() {
                        self.stand_ins().0.settle(holder, outcome, settled);
                    } else if let Some((stand_in, _)) = self.stand_in_for(queue) {
                        stand_in.settle(holder, outcome, settled);
                    } else if let Some(hosted) = self.hosted.wake(queue) {
                        hosted.settle(holder, outcome, settled, &mut self.cx);
                    }
                }
                Command::Refill { connection, bytes } => {
                    let waiters = self.cx.throttle.refill(connection, bytes);
                    if let Some(remote) = &mut self.remote {
                        remote.stand_ins.handle_refill(connection, &mut self.cx);
                        remote.replicated.handle_refill(connection);
                    }
                    self.serve_line();
                    self.unthrottle(waiters);
                }
                Command::Reclaim(id) => {
                    if let Some(connection) = self.connections.wake(id) {
                        connection.reclaim_deliveries(from, &mut self.cx.shard);
                    } else if let Some(remote) = &mut self.remote {
                        remote.sessions.reclaim(id);
                        remote.replicated.reclaim(id);
                    }
                }
                Command::SmallWindows => {
                    self.cx.shard.outbox.note_small_windows(from);
                    self.connections
                        .wake_all()
                        .for_each(|connection| connection.send_refills(&mut self.cx.shard));
                }

                Command::Request { queue, from, request } => self.request(queue, from, request),
                Command::Fence(channel, relay) => self.fence(channel, relay),
                Command::Holder { queue, holder, command } => {
                    if holder.is_remote() {
                        let (stand_ins, cx) = self.stand_ins();
                        stand_ins.handle_command(holder, command, &cx.shard);
                    } else if let Some((stand_in, shard)) = self.stand_in_for(queue) {
                        stand_in.handle_command(holder, command, shard);
                    } else if let Some(hosted) = self.hosted.wake(queue) {
                        hosted.handle_command(holder, command, &mut self.cx);
                    }
                }
                Command::Probe { node: Some(node), address, from } => {
                    self.stand_ins().0.probe(node, address, from)
                }
                Command::Probe { node: None, address, from } => {
                    let is_live = self.awaits_reply_at(address);
                    self.cx.shard.outbox.answer(from, Answer::Probed { is_live });
                }

                Command::Answer(to, answer) => {
                    let message = matches!(answer, Answer::Got { .. }).then(|| next(messages));
                    let Self { remote, hosted, cx, .. } = self;
                    let is_remote = remote.as_mut().is_some_and(|remote| {
                        remote.sessions.answer(to, &answer, message, from, &mut cx.shard)
                            || remote.replicated.answer(to, (&answer, message), hosted, cx)
                    });
                    if !is_remote {
                        self.tell(to, ChannelEvent::Answer(answer, message));
                    }
                }
                Command::Notify(to, event) => {
                    if !self.tell(to.channel, ChannelEvent::Holder(to.subscriber, event))
                        && let Some(remote) = &mut self.remote
                    {
                        remote.sessions.notify(to, event, from);
                        remote.replicated.notify(to, event);
                    }
                }
                Command::Bounce { to, number } => {
                    if !self.tell(to, ChannelEvent::Bounce(&next(messages).message(), number))
                        && let Some((session, number)) = self.session(to.connection).zip(number)
                    {
                        session.handle_bounce(number);
                    }
                }
                Command::Packet(packet) => self.cluster().replicated.handle_packet(*packet),
            }
        }
        if from != self.id {
            self.cx.shard.stats.cross_shard_messages += u64::from(carried);
        }
        self.cx.shard.outbox.recycle(batch);
    }

    /// Returns whether the channel took notice.
    #[inline]
    pub(super) fn tell(&mut self, to: ChannelId, event: ChannelEvent) -> bool {
        let connection = self.connections.wake(to.connection);
        connection.is_some_and(|connection| connection.handle_event(to, event, &mut self.cx.shard))
    }

    fn publish(
        &mut self,
        targets: &Targets,
        count: u32,
        receipt: Option<Receipt>,
        messages: &mut RecordIter,
    ) {
        let journaled = match targets {
            Targets::Queue(queue) => self.enqueue(*queue, count, receipt, messages),
            Targets::Queues { queues, copies } => self.fan_out(queues, *copies, count, receipt, messages),
            &Targets::Reply { address, bounce_to } => {
                self.pass_reply(address, bounce_to, receipt, next(messages));
                false
            }
            &Targets::Replicated(queue) => match self.stand_in_for(queue) {
                Some((stand_in, shard)) => return stand_in.publish(count, receipt, messages, shard),
                None => self.enqueue(queue, count, receipt, messages),
            },
            Targets::Remote { .. } | Targets::RemoteReply(_) => {
                let (stand_ins, cx) = self.stand_ins();
                return stand_ins.publish(targets, count, receipt, messages, &mut cx.shard);
            }
        };
        if let Some(Receipt { publisher, number }) = receipt {
            let numbers = number..number + u64::from(count);
            self.receipts.add(publisher, numbers, journaled, &mut self.cx.store, &mut self.cx.shard.outbox);
        }
    }

    /// Takes `count` messages, and returns whether any was journaled.
    pub(super) fn enqueue(
        &mut self,
        id: QueueId,
        count: u32,
        receipt: Option<Receipt>,
        messages: &mut RecordIter,
    ) -> bool {
        let run = messages.take(count as usize);
        if let Some(hosted) = self.hosted.wake(id) {
            return hosted.publish(
                run,
                receipt.map(|first| first.publisher.kind()),
                &mut self.cx,
                |offset, outbox| {
                    receipt.into_iter().for_each(|first| outbox.refused(first.plus(offset), id));
                },
            );
        }
        // The queue has been deleted. A client's publish is confirmed, as if it had come a moment sooner.
        // A forwarder must hear that this target did not take its letter, or it would let go of the last copy.
        run.for_each(drop);
        if let Some(first) = receipt.filter(|receipt| receipt.publisher.is_forwarder()) {
            (0..count.into()).for_each(|offset| self.cx.shard.outbox.refused(first.plus(offset), id));
        }
        false
    }

    fn handle_letters_stored(&mut self, source: QueueId, numbers: Range<u64>) {
        let (now, store) = (self.cx.shard.now.time, &mut self.cx.store);
        if let Some(hosted) = self.hosted.wake(source) {
            hosted.handle_stored(numbers, now, store);
        } else if let Some(closed) = self.closed_queues.wake(source) {
            closed.handle_stored(numbers, now, store);
        }
    }

    fn refuse(&mut self, publisher: Publisher, number: u64, by: QueueId, refusal: Refusal) {
        match publisher {
            Publisher::Channel(to) => {
                self.tell(to, ChannelEvent::Refused(number));
            }
            Publisher::Forwarder { source, .. } => {
                if let Some(hosted) = self.hosted.wake(source.id) {
                    hosted.handle_refused(number, by, refusal);
                } else if let Some(closed) = self.closed_queues.wake(source.id) {
                    closed.handle_refused(number, by, refusal);
                }
            }
            Publisher::Session { session, .. } => {
                if let Some(session) = self.session(session) {
                    session.handle_refused(number, by);
                }
            }
        }
    }

    fn fence(&mut self, from: ChannelId, relay: Option<Relay>) {
        if let Some(Relay::Node(node)) = relay {
            let (stand_ins, cx) = self.stand_ins();
            stand_ins.fence(node, from, &mut cx.shard);
        } else if let Some(Relay::Leader(queue)) = relay
            && let Some((stand_in, shard)) = self.stand_in_for(queue)
        {
            stand_in.fence(from, shard);
        } else {
            self.cx.shard.outbox.answer(from, Answer::Fenced);
        }
    }

    fn request(&mut self, queue: QueueId, from: ChannelId, request: QueueRequest) {
        if let Some((stand_in, shard)) = self.stand_in_for(queue) {
            stand_in.request(from, request, shard.now.time);
        } else if let Some(hosted) = self.hosted.wake(queue) {
            hosted.handle_request(from, request, &mut self.cx.shard.outbox);
        } else if request
            .holder()
            .map_or(self.cx.shard.topology.remote_home(queue).is_some(), HolderKey::is_remote)
        {
            let (stand_ins, cx) = self.stand_ins();
            stand_ins.request(queue, from, &request, &mut cx.shard);
        } else {
            self.cx.shard.outbox.answer(from, Answer::Gone);
        }
    }

    fn awaits_reply_at(&self, address: ReplyAddress) -> bool {
        self.connections
            .get(address.channel.connection)
            .is_some_and(|connection| connection.awaits_reply_at(address))
    }

    fn pass_reply(
        &mut self,
        address: ReplyAddress,
        bounce_to: Option<ChannelId>,
        receipt: Option<Receipt>,
        message: Record,
    ) {
        if self.awaits_reply_at(address) {
            self.tell(address.channel, ChannelEvent::Reply(&message.message()));
        } else if let Some(channel) = bounce_to {
            self.cx.shard.outbox.messages(channel.shard()).push(message);
            let number = receipt.map(|receipt| receipt.number);
            self.cx.shard.outbox.send(channel.shard(), Command::Bounce { to: channel, number });
        }
    }

    fn deliver(
        &mut self,
        to: Recipient,
        count: u32,
        redelivered: bool,
        from: ShardId,
        messages: &mut RecordIter,
    ) {
        let event = ChannelEvent::Deliver { subscriber: to.subscriber, count, redelivered, messages };
        let is_taken = self.tell(to.channel, event)
            || self.remote.as_mut().is_some_and(|remote| {
                remote.sessions.deliver(to, (count, redelivered), from, messages, &self.cx.shard)
                    || remote.replicated.deliver(to, (count, redelivered), messages, &self.hosted, &self.cx)
            });
        if !is_taken {
            // The channel has released its holders, so the queue takes these back by itself.
            let bytes = messages.take(count as usize).map(delivery_cost).sum();
            self.cx.shard.outbox.send(from, Command::Refill { connection: to.channel.connection, bytes });
        }
    }

    fn credit(&mut self, from: ShardId, bytes: u64) {
        self.cx.shard.outbox.add_credit(from, bytes);
        self.cx.shard.partial_bodies.handle_relief();
        self.pass_turn();
        if self.cx.shard.outbox.has_credit(from) {
            for id in self.stalled[from.index()].drain(..) {
                if let Some(connection) = self.connections.wake(id) {
                    connection.handle_credit();
                }
            }
        }
    }
}

fn next<'a>(messages: &mut RecordIter<'a>) -> Record<'a> {
    messages.next().expect("the message is in the batch")
}
