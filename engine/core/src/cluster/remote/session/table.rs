//! A shard's sessions, found by their links or by their proxies.

use super::Session;
use super::proxies::ProxyIds;
use crate::cluster::codec::Violation;
use crate::cluster::peer::{LinkId, Peers};
use crate::cluster::remote::protocol::ToStandIn;
use crate::context::Context;
use crate::link::{Answer, HolderEvent, Recipient};
use crate::types::{ChannelId, ConnectionId, NodeId, Record, RecordIter, ShardId, Time};

#[derive(Debug)]
pub(crate) struct Sessions {
    /// There is about one for each other node, so a search is quick.
    all: Vec<Session>,
    ids: ProxyIds,
}

/// The commands of this node's shards. Each does nothing unless it names a proxy.
impl Sessions {
    pub fn get(&mut self, id: ConnectionId) -> Option<&mut Session> {
        self.all.iter_mut().find(|session| session.id == id)
    }

    /// The session that has this proxy, and the connection's id on its own node.
    #[inline]
    fn behind(&mut self, proxy: ConnectionId) -> Option<(&mut Session, ConnectionId)> {
        self.all.iter_mut().find_map(|session| {
            let connection = session.proxies.connection_of(proxy)?;
            Some((session, connection))
        })
    }

    /// Takes `count` messages, unless it returns false.
    pub fn deliver(
        &mut self,
        mut to: Recipient,
        (count, redelivered): (u32, bool),
        from: ShardId,
        messages: &mut RecordIter,
        shard: &Context,
    ) -> bool {
        let Some((session, connection)) = self.behind(to.channel.connection) else { return false };
        to.channel.connection = connection;
        session.deliver(to, (count, redelivered), from, messages, shard)
    }

    /// Returns whether `to` is a proxy.
    pub fn answer(
        &mut self,
        to: ChannelId,
        answer: &Answer,
        message: Option<Record>,
        from: ShardId,
        shard: &mut Context,
    ) -> bool {
        let Some((session, connection)) = self.behind(to.connection) else { return false };
        session.handle_answer(ChannelId { connection, ..to }, answer, message, from, shard);
        true
    }

    pub fn notify(&mut self, mut to: Recipient, event: HolderEvent, from: ShardId) {
        if let Some((session, connection)) = self.behind(to.channel.connection) {
            to.channel.connection = connection;
            session.notify(to, event, from);
        }
    }

    pub fn reclaim(&mut self, proxy: ConnectionId) {
        if let Some((session, connection)) = self.behind(proxy) {
            session.outgoing.push(&ToStandIn::Reclaim(connection));
        }
    }

    pub fn return_credit(&mut self, shard: &Context) {
        self.all.iter_mut().for_each(|session| session.return_credit(shard));
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }
}

/// The links that other nodes have dialled.
impl Sessions {
    pub fn new(shard: ShardId) -> Self {
        Self { all: Vec::new(), ids: ProxyIds::new(shard) }
    }

    fn on(&mut self, link: LinkId) -> Option<&mut Session> {
        self.all.iter_mut().find(|session| session.link == Some(link))
    }

    pub fn open(&mut self, link: LinkId, node: NodeId) {
        self.all.push(Session::new(self.ids.next(), node, link));
    }

    pub fn handle_down(&mut self, link: LinkId, shard: &mut Context) {
        if let Some(session) = self.on(link) {
            session.end(&mut shard.outbox);
        }
    }

    /// Hands back a frame that is for none of them.
    pub fn push_frame(&mut self, link: LinkId, frame: Vec<u8>, now: Time) -> Option<Vec<u8>> {
        let Some(session) = self.on(link) else { return Some(frame) };
        session.inbox.push(frame, now);
        None
    }

    pub fn receive(&mut self, peers: &mut Peers, shard: &mut Context) {
        for session in &mut self.all {
            if let Some(link) = session.link
                && let Err(Violation(reason)) = session.receive(&mut self.ids, peers, shard)
            {
                peers.refuse(link, reason);
                session.end(&mut shard.outbox);
            }
        }
    }

    pub fn flush(&mut self, peers: &mut Peers, shard: &mut Context) {
        self.all.retain_mut(|session| session.flush(peers, shard));
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.all.iter().filter_map(Session::next_deadline).min()
    }

    pub fn held_bytes(&self) -> usize {
        self.all.iter().map(|session| session.inbox.held_bytes() + session.outgoing.held_bytes()).sum()
    }

    #[cfg(any(test, feature = "checks"))]
    pub fn waiting(&self) -> usize {
        self.all
            .iter()
            .map(|session| session.proxies.len() + usize::from(!session.publishes.are_answered()))
            .sum()
    }
}
