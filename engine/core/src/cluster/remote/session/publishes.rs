//! Passing on a stand-in's publishes, and giving back its credit.

use std::ops::Range;

use super::Session;
use crate::cluster::codec::{Messages, Reader, Violation, require};
use crate::cluster::remote::protocol::ToStandIn;
use crate::context::{Alarm, Context};
use crate::link::{Destinations, Publisher, PublisherKind, Receipt, ReplyAddress, Targets};
use crate::topology::QueueAddress;
use crate::types::{ChannelId, Message, QueueId, RecordHead, ShardId};

#[derive(Debug, Default)]
pub(super) struct Publishes {
    /// By shard, the credit that is owed for a queue there, or else for direct replies.
    owed: Vec<Vec<(Option<QueueId>, u64)>>,
    /// One for each message and target.
    answers_due: u64,
    /// The last that the stand-in was told of.
    alarm: Option<Alarm>,
    queues: Vec<QueueAddress>,
    destinations: Destinations,
    head: RecordHead,
}

impl Publishes {
    pub fn are_answered(&self) -> bool {
        self.answers_due == 0
    }

    fn owe(&mut self, shard: ShardId, queue: Option<QueueId>, bytes: u64) {
        if self.owed.len() <= shard.index() {
            self.owed.resize_with(shard.index() + 1, Vec::new);
        }
        let owed = &mut self.owed[shard.index()];
        match owed.last_mut() {
            Some((last, earlier)) if *last == queue => *earlier += bytes,
            _ => owed.push((queue, bytes)),
        }
    }
}

impl Session {
    /// Reads the queues and the messages that follow the command.
    pub(super) fn publish(
        &mut self,
        (queues, copies): (u32, u32),
        receipt: Option<(PublisherKind, u64)>,
        frame: &mut Reader,
        shard: &mut Context,
    ) -> Result<(), Violation> {
        require((1..=copies).contains(&queues), "it miscounted the queues of a publish")?;
        self.publishes.queues.clear();
        for _ in 0..queues {
            self.publishes.queues.push(address_of(frame.read()?, shard)?);
        }
        let messages = frame.messages()?;
        let first = receipt.map_or(0, |(_, number)| number);
        require(first.checked_add(messages.len().into()).is_some(), "it misnumbered a publish")?;
        if shard.stopping {
            return Ok(());
        }

        let Publishes { queues, destinations, head, .. } = &mut self.publishes;
        queues.sort_unstable();
        destinations.set_part(queues, copies);
        let (session, now, mut number) = (self.id, shard.now.wall, first);
        let size = messages.for_each(
            now,
            head,
            |len| destinations.shares(len),
            |message| {
                for (to, targets) in destinations.groups() {
                    let publisher =
                        |kind| Publisher::Session { session, kind, targets: targets.len() as u32 };
                    let receipt = receipt.map(|(kind, _)| Receipt { publisher: publisher(kind), number });
                    shard.outbox.publish(*to, targets, message, receipt);
                }
                number += 1;
            },
        );
        for index in 0..self.publishes.queues.len() {
            let queue = self.publishes.queues[index];
            self.used.insert(queue.shard);
            self.publishes.owe(queue.shard, Some(queue.id), size);
            self.publishes.answers_due += if receipt.is_some() { messages.len().into() } else { 0 };
        }
        Ok(())
    }

    pub(super) fn reply(
        &mut self,
        address: ReplyAddress,
        number: u64,
        message: Messages,
        shard: &mut Context,
    ) -> Result<(), Violation> {
        require(number < u64::MAX, "it misnumbered a publish")?;
        if shard.stopping {
            return Ok(());
        }
        let to = self.shard_for(address, shard);
        let bounce_to = Some(ChannelId { connection: self.id, number: 0, generation: 0 });
        let publisher = Publisher::Session { session: self.id, kind: PublisherKind::Channel, targets: 1 };
        let (targets, receipt) = (Targets::Reply { address, bounce_to }, Receipt { publisher, number });
        let shares = |len| len >= Message::SHARE_FROM;
        let size = message.for_each(shard.now.wall, &mut self.publishes.head, shares, |message| {
            shard.outbox.publish(to, &targets, message, Some(receipt));
        });
        self.publishes.owe(to, None, size);
        self.publishes.answers_due += 1;
        Ok(())
    }

    /// A client can make an address up. If that names no shard, this one finds that nobody waits there.
    pub(super) fn shard_for(&mut self, address: ReplyAddress, shard: &Context) -> ShardId {
        let named = Some(address.channel.shard()).filter(|named| named.index() < shard.outbox.shards());
        let to = named.unwrap_or(self.id.shard());
        self.used.insert(to);
        to
    }

    pub fn handle_stored(&mut self, numbers: Range<u64>, targets: u32) {
        self.publishes.answers_due -= (numbers.end - numbers.start) * u64::from(targets);
        self.outgoing.push(&ToStandIn::Stored { numbers, targets });
    }

    pub fn handle_refused(&mut self, number: u64, by: QueueId) {
        self.outgoing.push(&ToStandIn::Refused { number, by });
    }

    pub fn handle_bounce(&mut self, number: u64) {
        self.outgoing.push(&ToStandIn::Unclaimed(number));
    }

    /// Credit goes back once the session could itself publish more to the queue's shard, and this node has the
    /// memory and the disk for it. A lease is not needed, since the publisher's node has done the routing.
    pub(super) fn return_credit(&mut self, shard: &Context) {
        let alarm = shard.alarm.filter(|alarm| matches!(alarm, Alarm::Memory | Alarm::Disk));
        if std::mem::replace(&mut self.publishes.alarm, alarm) != alarm {
            self.outgoing.push(&ToStandIn::Alarm(alarm));
        }
        for (with, owed) in (0..).map(ShardId).zip(&mut self.publishes.owed) {
            if alarm.is_none() && shard.outbox.has_credit(with) {
                for (queue, bytes) in owed.drain(..) {
                    self.outgoing.give_back(bytes, &ToStandIn::Credit { queue, bytes }, shard.now.time);
                }
            }
        }
    }
}

/// A queue that has been deleted is given this shard, which answers for it as for any that it lacks.
pub(super) fn address_of(id: QueueId, shard: &Context) -> Result<QueueAddress, Violation> {
    require(shard.topology.remote_home(id).is_none(), "it named a queue that lives on another node")?;
    Ok(shard
        .topology
        .queue(id)
        .map_or(QueueAddress { shard: shard.outbox.home(), id }, |queue| queue.address))
}
