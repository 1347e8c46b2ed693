//! The part of a connection that its channels share.

use std::collections::BTreeSet;

use leveret_wire::method::{ConnectionBlocked, ConnectionUnblocked};

use super::fault::Fault;
use super::flow::{self, Credit, ParkedBytes, ReadPause};
use super::log::ClientLog;
use super::peer::Peer;
use super::terms::Terms;
use super::unwritten::Unwritten;
use super::write_buffer::WriteBuffer;
use crate::context::{Alarm, Context};
use crate::partial_bodies::PartialBytes;
use crate::refusal;
use crate::types::{AmqpError, ConnectionId};

/// What a connection lends to the channel that is at work.
pub(super) struct ChannelContext<'a> {
    pub client: &'a mut Client,
    pub shard: &'a mut Context,
}

/// Each public field is a type that guards its own state.
#[derive(Debug)]
pub(super) struct Client {
    pub output: WriteBuffer,
    pub unwritten: Unwritten,
    pub credit: Credit,
    pub parked: ParkedBytes,
    pub partial: PartialBytes,
    pub openings: Openings,
    pub log: ClientLog,
    id: ConnectionId,
    terms: Terms,
    /// An error that ends the connection, raised by a channel.
    fault: Option<Fault>,
    /// An alarm holds one of its publishes, or may hold a confirm.
    blocked: bool,
    /// It has heard `connection.blocked`, and no `connection.unblocked` since.
    is_told_blocked: bool,
    owns_queues: bool,
    hung_up: bool,
}

impl Client {
    pub fn new(id: ConnectionId, peer: &Peer) -> Self {
        Self {
            output: WriteBuffer::default(),
            unwritten: Unwritten::default(),
            credit: Credit::default(),
            parked: ParkedBytes::default(),
            partial: PartialBytes::default(),
            openings: Openings::default(),
            log: ClientLog::new(peer),
            id,
            terms: Terms::default(),
            fault: None,
            blocked: false,
            is_told_blocked: false,
            owns_queues: false,
            hung_up: false,
        }
    }

    #[inline]
    pub fn id(&self) -> ConnectionId {
        self.id
    }

    #[inline]
    pub fn terms(&self) -> &Terms {
        &self.terms
    }

    pub fn agree(&mut self, terms: Terms) {
        self.terms = terms;
    }

    /// Why no more of its frames may be handled for now, whether they are parked or newly read.
    #[inline]
    pub fn why_stalled(&self, shard: &Context) -> Option<ReadPause> {
        if self.credit.is_awaited() {
            Some(ReadPause::Credit)
        } else if self.fault.is_some() {
            Some(ReadPause::Closing)
        } else if self.has_too_many_unread_replies(shard) {
            Some(ReadPause::UnreadReplies)
        } else {
            None
        }
    }

    /// Deliveries do not count: they have their own window, and must never keep acks out.
    #[inline]
    pub fn unread_replies(&self) -> usize {
        let deliveries = self.unwritten.bytes(self.output.written());
        self.output.len().saturating_sub(deliveries as usize)
    }

    #[inline]
    pub fn has_too_many_unread_replies(&self, shard: &Context) -> bool {
        flow::are_too_many_replies(self.unread_replies(), shard) && !self.hung_up
    }

    /// Has the connection closed. Of several faults, the client is told the first.
    pub fn raise(&mut self, fault: Fault) {
        self.fault.get_or_insert(fault);
    }

    pub fn take_fault(&mut self) -> Option<Fault> {
        self.fault.take()
    }

    /// The alarm that its publishes wait for: this node's, or that of another to which it has published.
    #[inline]
    pub fn alarm(&self, shard: &Context) -> Option<Alarm> {
        shard.alarm.or_else(|| self.credit.remote_alarm())
    }

    pub fn is_blocked(&self) -> bool {
        self.blocked
    }

    pub fn block(&mut self, alarm: Alarm) {
        if !self.is_told_blocked && self.terms.capabilities.blocked && !self.hung_up {
            let reason = match alarm {
                Alarm::Memory => "low on memory",
                Alarm::Disk => "low on disk",
                Alarm::NoMajority => "no majority of the cluster",
            };
            self.output.method(0, &ConnectionBlocked { reason });
            self.is_told_blocked = true;
        }
        self.blocked = true;
    }

    /// `announce` is false once the connection is closing.
    pub fn unblock(&mut self, announce: bool) {
        self.blocked = false;
        if announce && self.terms.capabilities.blocked {
            self.output.method(0, &ConnectionUnblocked {});
            self.is_told_blocked = false;
        }
    }

    /// Whether it has ever declared an exclusive queue.
    pub fn owns_queues(&self) -> bool {
        self.owns_queues
    }

    pub fn note_exclusive_queue(&mut self) {
        self.owns_queues = true;
    }

    /// Whether the socket has ended, so that nothing more can be written.
    #[inline]
    pub fn has_hung_up(&self) -> bool {
        self.hung_up
    }

    pub fn hang_up(&mut self) {
        self.hung_up = true;
    }
}

/// Counts the openings and closings of a connection's channels.
#[derive(Debug, Default)]
pub(super) struct Openings {
    open: u16,
    last_generation: u32,
    /// Channels whose `close-ok` the client cannot have seen yet. It may send `channel.close` again on those.
    unseen_closes: BTreeSet<u16>,
}

impl Openings {
    pub fn open_channels(&self) -> u16 {
        self.open
    }

    /// Returns the new channel's generation.
    pub fn open(&mut self, channel_max: u16) -> Result<u32, AmqpError> {
        if self.open >= channel_max {
            return Err(refusal!(
                NotAllowed,
                "number of channels opened ({}) has reached the negotiated channel_max ({channel_max})",
                self.open
            ));
        }
        self.open += 1;
        self.last_generation += 1;
        Ok(self.last_generation)
    }

    pub fn close(&mut self) {
        self.open -= 1;
    }

    pub fn note_close_ok(&mut self, number: u16) {
        self.unseen_closes.insert(number);
    }

    pub fn has_unseen_close_ok(&self, number: u16) -> bool {
        self.unseen_closes.contains(&number)
    }

    /// All that was read has been handled, and every answer has been written.
    #[inline]
    pub fn note_caught_up(&mut self) {
        if !self.unseen_closes.is_empty() {
            self.unseen_closes.clear();
        }
    }
}
