//! A leader's dealings with the stand-in of one node.
//!
//! 1. The stand-in says hello, and hears how far its operations have got, once that is committed.
//! 2. It sends its holders with what they hold, and they take the place of any from its last attachment.
//! 3. It sends the rest of its operations again, and goes on.
//!
//! Any packet that may have been lost ends the attachment, and the stand-in begins another.

mod events;
mod orders;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use self::events::Awaited;
use super::client::Client;
use super::proposer::Proposer;
use crate::cluster::codec::put;
use crate::cluster::peer::LinkId;
use crate::cluster::replicated::env::{Env, Proxies};
use crate::cluster::replicated::packet::{Attachment, ClientKey, Event};
use crate::link::{HolderCommand, Outbox};
use crate::types::{NodeId, Time};

/// How long holders keep their messages once their attachment has ended, and once another has begun.
const AFTER_END: Duration = Duration::from_secs(1);
const AFTER_HELLO: Duration = Duration::from_secs(5);
/// No consumer is known to be at fault.
const GIVE_UP: HolderCommand = HolderCommand::Release { crowded: false, blameless: true };

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    /// The clients are still those of an earlier attachment, which are told nothing.
    Greeted,
    Attached,
    Ended,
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
    /// The number after that of the last letter. The stand-in has a forwarder waiting until it is told of that.
    letters_end: u64,
}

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
            letters_end: 0,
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
