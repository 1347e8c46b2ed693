//! The client's end: what stands in on a shard for the queues of other nodes.
//!
//! Channels and forwarders talk to a stand-in as to a queue, and get exactly one answer for all that they wait on,
//! whatever becomes of the link. Without one, publishes are refused, consumers are cancelled and requests get 404.

mod credit;
mod flights;
mod holders;
mod node;
mod requests;

use std::collections::BTreeMap;
use std::ops::Range;

use self::holders::Holders;
use self::node::StandIn;
use self::requests::Asked;
use super::protocol::{Inbox, Request, ToSession};
use crate::cluster::codec::Violation;
use crate::cluster::peer::{LinkId, Peers};
use crate::context::Context;
use crate::link::{Answer, HolderCommand, HolderKey, Outcome, QueueRequest, Receipt, ReplyAddress, Targets};
use crate::queue::QueueContext;
use crate::types::{ChannelId, ConnectionId, NodeId, QueueId, RecordIter, Time};

#[derive(Debug, Default)]
pub(crate) struct StandIns {
    by_node: BTreeMap<NodeId, StandIn>,
    holders: Holders,
}

/// The commands of this node's shards.
impl StandIns {
    fn of(&mut self, node: NodeId) -> &mut StandIn {
        self.by_node.entry(node).or_insert_with(|| StandIn::new(node))
    }

    /// Takes `count` messages, for targets that are on another node.
    pub fn publish(
        &mut self,
        targets: &Targets,
        count: u32,
        receipt: Option<Receipt>,
        messages: &mut RecordIter,
        shard: &mut Context,
    ) {
        match targets {
            Targets::Remote { node, queues, copies } => {
                self.of(*node).publish((queues, *copies), count, receipt, messages, shard);
            }
            Targets::RemoteReply(to) => {
                let message = messages.next().expect("the message is in the batch");
                self.of(to.node).reply(to, receipt, message, shard);
            }
            Targets::Queue(_) | Targets::Queues { .. } | Targets::Reply { .. } | Targets::Replicated(_) => {
                unreachable!("the shard serves its own targets")
            }
        }
    }

    /// For a queue that does not live on this node, or no longer lives anywhere.
    pub fn request(&mut self, queue: QueueId, from: ChannelId, request: &QueueRequest, shard: &mut Context) {
        // A holder hears of its queue's deletion from the home, so that it follows the last delivery.
        let attached_to = request.holder().and_then(|key| self.holders[key].home());
        let home = match request {
            QueueRequest::Cancel(_) => attached_to,
            _ => attached_to.or_else(|| shard.topology.remote_home(queue)),
        };
        let (asked, request) = requests::encode(queue, request, &self.holders);
        if let Some(home) = home {
            self.of(home).ask(from, asked, request);
        } else {
            let answer = asked.fail(from, None, &mut self.holders, shard);
            shard.outbox.answer(from, answer);
        }
    }

    pub fn fence(&mut self, node: NodeId, from: ChannelId, shard: &mut Context) {
        match self.by_node.get_mut(&node).filter(|stand_in| stand_in.needs_fence()) {
            Some(stand_in) => stand_in.ask(from, Asked::Fence, Request::Fence),
            None => shard.outbox.answer(from, Answer::Fenced),
        }
    }

    pub fn probe(&mut self, node: NodeId, address: ReplyAddress, from: ChannelId) {
        self.of(node).ask(from, Asked::Probe, Request::Probe(address));
    }

    pub fn settle(&mut self, key: HolderKey, outcome: Outcome, numbers: &[Range<u64>]) {
        let holder = &self.holders[key];
        let Some(stand_in) = holder.home().and_then(|home| self.by_node.get_mut(&home)) else { return };
        let ranges = holder.numbers_at_home(numbers);
        let command =
            ToSession::Settle { holder: holder.recipient(), outcome, ranges: ranges.clone().count() as u32 };
        stand_in.outgoing.push(&command);
        ranges.for_each(|range| stand_in.outgoing.attach(&range));
    }

    pub fn handle_command(&mut self, key: HolderKey, command: HolderCommand, shard: &Context) {
        let (holder, home) = (self.holders[key].recipient(), self.holders[key].home());
        let command = match command {
            HolderCommand::Release { crowded, blameless } => {
                self.holders.remove(key);
                ToSession::Release { holder, crowded, blameless: blameless || shard.stopping }
            }
            HolderCommand::Borrow(borrows) => ToSession::Borrow(holder, borrows),
            HolderCommand::Lend { slots, keep } => {
                ToSession::Lend { holder, slots: slots.try_into().expect("a prefetch has 16 bits"), keep }
            }
            HolderCommand::Attribute(_) => unreachable!("only a session attributes a holder"),
        };
        if let Some(home) = home {
            self.of(home).outgoing.push(&command);
        }
    }

    /// The connection's window on this shard has been refilled.
    pub fn handle_refill(&mut self, connection: ConnectionId, cx: &mut QueueContext) {
        self.by_node.values_mut().for_each(|stand_in| stand_in.refill(connection, cx));
    }

    pub fn holders(&self) -> usize {
        self.holders.len()
    }
}

/// The links that this shard has dialled. Each method does nothing for any other link.
impl StandIns {
    fn on(by_node: &mut BTreeMap<NodeId, StandIn>, link: LinkId) -> Option<&mut StandIn> {
        by_node.values_mut().find(|stand_in| stand_in.link() == Some(link))
    }

    pub(super) fn handle_up(&mut self, link: LinkId) {
        if let Some(stand_in) = Self::on(&mut self.by_node, link) {
            stand_in.handle_up(link);
        }
    }

    pub(super) fn handle_down(&mut self, link: LinkId, shard: &mut Context) {
        if let Some(stand_in) = Self::on(&mut self.by_node, link) {
            stand_in.handle_down(&mut self.holders, shard);
        }
    }

    pub(super) fn push_frame(&mut self, link: LinkId, frame: Vec<u8>, now: Time) {
        if let Some(stand_in) = Self::on(&mut self.by_node, link) {
            stand_in.inbox.push(frame, now);
        }
    }

    /// Handles the frames that need not wait.
    pub(super) fn receive(&mut self, peers: &mut Peers, cx: &mut QueueContext) {
        for stand_in in self.by_node.values_mut() {
            let Some(link) = stand_in.link() else { continue };
            let mut receive = || {
                while let Some(frame) = stand_in.inbox.pop(&cx.shard)? {
                    stand_in.handle_frame(Inbox::commands_of(&frame), &mut self.holders, cx)?;
                    peers.recycle(frame);
                }
                Ok(())
            };
            if let Err(Violation(reason)) = receive() {
                peers.refuse(link, reason);
                stand_in.handle_down(&mut self.holders, &mut cx.shard);
            }
        }
    }

    pub(super) fn flush(&mut self, peers: &mut Peers, shard: &mut Context) {
        self.by_node.retain(|&node, stand_in| {
            stand_in.flush(peers, &mut self.holders, shard);
            let is_member = shard.topology.member(node).is_some();
            if !is_member && let Some(link) = stand_in.link() {
                peers.close(link);
                stand_in.handle_down(&mut self.holders, shard);
            }
            is_member
        });
    }

    pub(super) fn next_deadline(&self) -> Option<Time> {
        self.by_node.values().filter_map(StandIn::next_deadline).min()
    }

    pub(super) fn held_bytes(&self) -> usize {
        self.by_node
            .values()
            .map(|stand_in| stand_in.inbox.held_bytes() + stand_in.outgoing.held_bytes())
            .sum()
    }

    #[cfg(any(test, feature = "checks"))]
    pub(super) fn waiting(&self) -> usize {
        self.holders.len() + self.by_node.values().map(StandIn::waiting).sum::<usize>()
    }
}
