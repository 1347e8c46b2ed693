//! The queue's end: a session acts on this node for the channels and forwarders behind one stand-in.
//!
//! It checks each command against what it has sent before, so that queues can trust it as they trust a channel. When its
//! link ends it releases every holder, which returns their messages with no return counted, since no consumer is known
//! to be at fault.

mod holder;
mod proxies;
mod publishes;
mod requests;
mod table;

use std::ops::Range;
use std::time::Duration;

use rustc_hash::FxHashMap;

use self::holder::Holder;
use self::proxies::{Proxies, ProxyIds};
use self::publishes::Publishes;
use self::requests::Pending;
pub(crate) use self::table::Sessions;
use super::protocol::{Inbox, Outgoing, ToSession, ToStandIn};
use crate::cluster::codec::{Reader, Violation, require};
use crate::cluster::peer::{LinkId, Peers};
use crate::context::Context;
use crate::link::{DELIVERY_OVERHEAD, HolderCommand, HolderEvent, Outbox, Outcome, Recipient, ShardSet};
use crate::types::{ChannelId, ConnectionId, NodeId, RecordIter, ShardId, Time};

/// How long a node that is stopping keeps a link for the confirms that it owes.
const STOP_GRACE: Duration = Duration::from_secs(2);

/// Channels and holders are named here by their ids on their own node.
#[derive(Debug)]
pub(crate) struct Session {
    /// What its publishes' receipts name.
    id: ConnectionId,
    node: NodeId,
    /// `None` once that has ended. The session then only awaits the answers to its requests.
    link: Option<LinkId>,
    close_by: Option<Time>,
    inbox: Inbox,
    outgoing: Outgoing,
    proxies: Proxies,
    holders: FxHashMap<Recipient, Holder>,
    pending: FxHashMap<ChannelId, Pending>,
    publishes: Publishes,
    /// The shards that have heard from it, and so must be fenced.
    used: ShardSet,
    ranges: Vec<Range<u64>>,
}

impl Session {
    fn new(id: ConnectionId, node: NodeId, link: LinkId) -> Self {
        Self {
            id,
            node,
            link: Some(link),
            close_by: None,
            inbox: Inbox::default(),
            outgoing: Outgoing::default(),
            proxies: Proxies::default(),
            holders: FxHashMap::default(),
            pending: FxHashMap::default(),
            publishes: Publishes::default(),
            used: ShardSet::default(),
            ranges: Vec::new(),
        }
    }

    /// Handles the frames that need not wait.
    fn receive(
        &mut self,
        ids: &mut ProxyIds,
        peers: &mut Peers,
        shard: &mut Context,
    ) -> Result<(), Violation> {
        while let Some(frame) = self.inbox.pop(shard)? {
            require(shard.topology.member(self.node).is_some(), "it is not a member of the cluster")?;
            self.handle_frame(Inbox::commands_of(&frame), ids, shard)?;
            peers.recycle(frame);
        }
        Ok(())
    }

    /// A node that is stopping still takes acks, but no publishes or requests. The stand-in answers those when the link
    /// closes.
    fn handle_frame(
        &mut self,
        mut frame: Reader,
        ids: &mut ProxyIds,
        shard: &mut Context,
    ) -> Result<(), Violation> {
        while !frame.is_empty() {
            let outbox = &mut shard.outbox;
            match frame.read()? {
                ToSession::Publish { queues, copies, receipt } => {
                    self.publish((queues, copies), receipt, &mut frame, shard)?;
                }
                ToSession::Reply { address, number } => {
                    self.reply(address, number, frame.one_message()?, shard)?
                }
                ToSession::Settle { holder, outcome, ranges } => {
                    self.settle(holder, outcome, ranges, &mut frame, outbox)?;
                }
                ToSession::Refill { connection, bytes } => self.proxies.refill(connection, bytes, outbox)?,
                ToSession::Request(channel, request) => self.request(channel, request, ids, shard)?,
                ToSession::Release { holder, crowded, blameless } => {
                    self.release(holder, HolderCommand::Release { crowded, blameless }, outbox)?;
                }
                ToSession::Borrow(holder, borrows) => self.holder(holder)?.borrow(borrows, outbox)?,
                ToSession::Lend { holder, slots, keep } => self.holder(holder)?.lend(slots, keep, outbox)?,
            }
        }
        Ok(())
    }

    fn holder(&mut self, recipient: Recipient) -> Result<&mut Holder, Violation> {
        self.holders.get_mut(&recipient).ok_or(UNKNOWN_HOLDER)
    }

    fn settle(
        &mut self,
        recipient: Recipient,
        outcome: Outcome,
        ranges: u32,
        frame: &mut Reader,
        outbox: &mut Outbox,
    ) -> Result<(), Violation> {
        let holder = self.holders.get_mut(&recipient).ok_or(UNKNOWN_HOLDER)?;
        self.ranges.clear();
        for _ in 0..ranges {
            let numbers: Range<u64> = frame.read()?;
            holder.note_settled(numbers.clone())?;
            self.ranges.push(numbers);
        }
        outbox.settle(holder.queue, holder.key, outcome, &self.ranges);
        Ok(())
    }

    fn release(
        &mut self,
        recipient: Recipient,
        command: HolderCommand,
        outbox: &mut Outbox,
    ) -> Result<(), Violation> {
        let is_named = is_named(&self.pending, recipient);
        let holder = self.holder(recipient)?;
        require(!is_named || holder.queue_is_deleted(), "it released a holder that awaits an answer")?;
        holder.tell(command, outbox);
        self.holders.remove(&recipient);
        self.proxies.release(recipient.channel.connection);
        Ok(())
    }

    /// The holder that a command from the shard `from` is about. A released holder's name may have passed to one of a
    /// queue on another shard.
    #[inline]
    fn holder_at(&mut self, recipient: Recipient, from: ShardId) -> Option<&mut Holder> {
        self.holders.get_mut(&recipient).filter(|holder| holder.queue.shard == from)
    }

    /// Takes `count` messages, unless it returns false.
    fn deliver(
        &mut self,
        to: Recipient,
        (mut count, redelivered): (u32, bool),
        from: ShardId,
        messages: &mut RecordIter,
        shard: &Context,
    ) -> bool {
        let Some(holder) = self.holder_at(to, from) else { return false };
        holder.note_delivered(count);
        while count > 0 {
            self.outgoing.push(&ToStandIn::Deliver { to, redelivered });
            let (sent, size) = self.outgoing.attach_messages(messages.take(count as usize), shard.now.wall);
            self.proxies.spend(to.channel.connection, from, size + u64::from(sent) * DELIVERY_OVERHEAD);
            count -= sent;
        }
        true
    }

    fn notify(&mut self, to: Recipient, event: HolderEvent, from: ShardId) {
        let Some(holder) = self.holder_at(to, from) else { return };
        if matches!(event, HolderEvent::QueueDeleted) {
            holder.note_queue_deleted();
        }
        self.outgoing.push(&ToStandIn::Notify(to, event));
    }

    /// A holder that a request names is released once that is answered.
    fn end(&mut self, outbox: &mut Outbox) {
        (self.link, self.close_by, self.inbox) = (None, None, Inbox::default());
        for (recipient, holder) in
            self.holders.extract_if(|&recipient, _| !is_named(&self.pending, recipient))
        {
            give_up(&holder, recipient.channel, &mut self.proxies, outbox);
        }
    }

    /// Sends what has built up. Returns whether the session is still needed.
    fn flush(&mut self, peers: &mut Peers, shard: &mut Context) -> bool {
        if let Some(link) = self.link {
            self.outgoing.send_if_due(link, peers, shard);
            if shard.stopping && self.has_finished(shard.now.time) {
                peers.close(link);
                self.end(&mut shard.outbox);
            }
        }
        if self.link.is_none() {
            self.outgoing = Outgoing::default();
            self.proxies.refill_all(&mut shard.outbox);
        }
        self.link.is_some() || !self.proxies.is_empty()
    }

    fn has_finished(&mut self, now: Time) -> bool {
        self.publishes.are_answered() && self.pending.is_empty()
            || *self.close_by.get_or_insert(now + STOP_GRACE) <= now
    }

    fn next_deadline(&self) -> Option<Time> {
        [self.outgoing.due(), self.inbox.next_deadline(), self.close_by].into_iter().flatten().min()
    }
}

const UNKNOWN_HOLDER: Violation = Violation("it named a holder that it does not have");

fn is_named(pending: &FxHashMap<ChannelId, Pending>, holder: Recipient) -> bool {
    pending.get(&holder.channel).is_some_and(|pending| pending.names(holder.subscriber))
}

/// Releases a holder of `channel` whose link has ended.
fn give_up(holder: &Holder, channel: ChannelId, proxies: &mut Proxies, outbox: &mut Outbox) {
    holder.tell(HolderCommand::Release { crowded: false, blameless: true }, outbox);
    proxies.release(channel.connection);
}
