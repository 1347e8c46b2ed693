//! The ids under which another node's connections appear on this one.
//!
//! A proxy's id names the session's shard, so queues answer and deliver to it as to any connection there. It lasts while
//! it has holders, requests or a spent window.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use crate::cluster::codec::Violation;
use crate::link::{Command, Outbox};
use crate::types::{ChannelId, ConnectionId, ShardId};

/// Hands out ids that no socket has. Those count up from 1, and these down from the top.
#[derive(Debug)]
pub(super) struct ProxyIds {
    shard: ShardId,
    last: u64,
}

impl ProxyIds {
    pub fn new(shard: ShardId) -> Self {
        Self { shard, last: 1 << 48 }
    }

    pub fn next(&mut self) -> ConnectionId {
        self.last -= 1;
        ConnectionId::new(self.shard, self.last)
    }
}

#[derive(Debug)]
struct Proxy {
    id: ConnectionId,
    /// Its holders and requests.
    uses: usize,
    /// What its deliveries have spent of each shard's window, oldest first.
    spent: VecDeque<(ShardId, u64)>,
}

/// A connection or channel is named by its id on its own node, unless it is called a proxy.
#[derive(Debug, Default)]
pub(super) struct Proxies {
    by_connection: FxHashMap<ConnectionId, Proxy>,
    connections: FxHashMap<ConnectionId, ConnectionId>,
}

impl Proxies {
    pub fn is_empty(&self) -> bool {
        self.by_connection.is_empty()
    }

    #[cfg(any(test, feature = "checks"))]
    pub fn len(&self) -> usize {
        self.by_connection.len()
    }

    #[inline]
    pub fn connection_of(&self, proxy: ConnectionId) -> Option<ConnectionId> {
        self.connections.get(&proxy).copied()
    }

    /// Returns the channel's proxy, which lasts until a matching [`Self::release`].
    pub fn acquire(&mut self, channel: ChannelId, ids: &mut ProxyIds) -> ChannelId {
        let proxy = self.by_connection.entry(channel.connection).or_insert_with(|| {
            let id = ids.next();
            self.connections.insert(id, channel.connection);
            Proxy { id, uses: 0, spent: VecDeque::new() }
        });
        proxy.uses += 1;
        ChannelId { connection: proxy.id, ..channel }
    }

    fn used(&mut self, connection: ConnectionId) -> &mut Proxy {
        self.by_connection.get_mut(&connection).expect("a holder or a request keeps its proxy")
    }

    /// Adds a use to a proxy that has one.
    pub fn retain(&mut self, connection: ConnectionId) {
        self.used(connection).uses += 1;
    }

    pub fn release(&mut self, connection: ConnectionId) {
        self.used(connection).uses -= 1;
        self.remove_if_idle(connection);
    }

    pub fn spend(&mut self, connection: ConnectionId, shard: ShardId, bytes: u64) {
        let spent = &mut self.used(connection).spent;
        match spent.back_mut() {
            Some((last, earlier)) if *last == shard => *earlier += bytes,
            _ => spent.push_back((shard, bytes)),
        }
    }

    /// Gives back the oldest `bytes` of what the connection has spent.
    pub fn refill(
        &mut self,
        connection: ConnectionId,
        mut bytes: u64,
        outbox: &mut Outbox,
    ) -> Result<(), Violation> {
        const UNSPENT: Violation = Violation("it refilled a window that was not spent");
        let proxy = self.by_connection.get_mut(&connection).ok_or(UNSPENT)?;
        while bytes > 0 {
            let (shard, spent) = proxy.spent.front_mut().ok_or(UNSPENT)?;
            let part = bytes.min(*spent);
            outbox.send(*shard, Command::Refill { connection: proxy.id, bytes: part });
            (bytes, *spent) = (bytes - part, *spent - part);
            proxy.spent.pop_front_if(|(_, spent)| *spent == 0);
        }
        self.remove_if_idle(connection);
        Ok(())
    }

    /// Gives back every window, for a link that has ended.
    pub fn refill_all(&mut self, outbox: &mut Outbox) {
        self.by_connection.retain(|_, proxy| {
            for (shard, bytes) in proxy.spent.drain(..) {
                outbox.send(shard, Command::Refill { connection: proxy.id, bytes });
            }
            if proxy.uses == 0 {
                self.connections.remove(&proxy.id);
            }
            proxy.uses > 0
        });
    }

    fn remove_if_idle(&mut self, connection: ConnectionId) {
        let proxy = self.used(connection);
        if proxy.uses == 0 && proxy.spent.is_empty() {
            let id = proxy.id;
            self.connections.remove(&id);
            self.by_connection.remove(&connection);
        }
    }
}
