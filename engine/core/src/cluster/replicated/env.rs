//! What a shard lends to whichever replicated queue is at work.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::links::Links;
use super::packet::{Address, ClientKey, Packet, Received};
use crate::cluster::codec::put;
use crate::cluster::peer::Peers;
use crate::context::Intake;
use crate::hosted::Hosted;
use crate::queue::QueueContext;
use crate::registry::Registry;
use crate::topology::{QueueDef, Replicas};
use crate::types::{ConnectionId, NodeId, QueueId, RecordHead, RecordList, ShardId, Time, WaitList};

/// What one queue takes of the things that all of a shard's share, or the sum of that.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Usage {
    /// Bytes of log entries.
    pub tails: usize,
    /// Bytes of operations that stand-ins may have to send again.
    pub unanswered: usize,
    pub holders: usize,
    pub transfers: usize,
}

impl Usage {
    /// Changes a sum, of which `part` is now `new`.
    pub fn update(&mut self, part: &mut Self, new: Self) {
        let old = std::mem::replace(part, new);
        self.tails = self.tails - old.tails + new.tails;
        self.unanswered = self.unanswered - old.unanswered + new.unanswered;
        self.holders = self.holders - old.holders + new.holders;
        self.transfers = self.transfers - old.transfers + new.transfers;
    }
}

/// The client of a stand-in that a queue knows by some proxy.
#[derive(Clone, Copy, Debug)]
pub(super) struct Proxied {
    pub queue: QueueId,
    pub node: NodeId,
    pub client: ClientKey,
}

/// The ids under which the stand-ins' clients appear to the queues that are led here. An id is dropped with its client,
/// so whatever the queue has yet to say to that finds nobody.
#[derive(Debug, Default)]
pub(super) struct Proxies {
    by_id: FxHashMap<ConnectionId, Proxied>,
    issued: u64,
}

impl Proxies {
    /// Above the ids of sockets, and below those of the proxies for queues that are not replicated.
    const FIRST: u64 = 1 << 46;

    pub fn insert(&mut self, shard: ShardId, proxied: Proxied) -> ConnectionId {
        self.issued += 1;
        let id = ConnectionId::new(shard, Self::FIRST + self.issued);
        self.by_id.insert(id, proxied);
        id
    }

    pub fn remove(&mut self, id: ConnectionId) {
        self.by_id.remove(&id);
    }

    pub fn get(&self, id: ConnectionId) -> Option<Proxied> {
        self.by_id.get(&id).copied()
    }

    /// Whether `id` is one of these, or has been.
    pub fn has_issued(&self, id: ConnectionId) -> bool {
        (Self::FIRST..=Self::FIRST + self.issued).contains(&id.serial())
    }

    #[cfg(any(test, feature = "checks"))]
    pub fn len(&self) -> usize {
        self.by_id.len()
    }
}

/// What a shard's replicated queues have in common.
#[derive(Debug)]
pub(super) struct Shared {
    pub links: Links,
    pub proxies: Proxies,
    pub usage: Usage,
    pub intake: Intake,
    /// The leaders that wait for the shard to have room for publishes, and those that need room only for letters.
    pub awaiting_room: WaitList<QueueId>,
    pub awaiting_letter_room: WaitList<QueueId>,
    /// The followers that wait for the store's congestion to end.
    pub awaiting_store: WaitList<QueueId>,
    pub awaiting_transfer: WaitList<QueueId>,
    /// The stand-ins that wait for a connection to write its deliveries.
    pub awaiting_window: FxHashMap<ConnectionId, BTreeSet<QueueId>>,
    /// The leaders that are to run again once their queues have.
    pub deferred: Vec<QueueId>,
    /// No transfer may send more before this.
    pub next_chunk: Time,
    /// The packets that the queue at work has sent to this node.
    pub loopback: VecDeque<Received>,
    /// Scratch space.
    pub head: RecordHead,
    pub records: RecordList,
    #[cfg(feature = "checks")]
    pub last_promise: Option<super::Promise>,
}

impl Shared {
    pub fn new() -> Self {
        Self {
            links: Links::default(),
            proxies: Proxies::default(),
            usage: Usage::default(),
            intake: Intake::Everything,
            awaiting_room: WaitList::new(),
            awaiting_letter_room: WaitList::new(),
            awaiting_store: WaitList::new(),
            awaiting_transfer: WaitList::new(),
            awaiting_window: FxHashMap::default(),
            deferred: Vec::new(),
            next_chunk: Time::default(),
            loopback: VecDeque::new(),
            head: RecordHead::default(),
            records: RecordList::default(),
            #[cfg(feature = "checks")]
            last_promise: None,
        }
    }
}

pub(super) struct Env<'a> {
    pub def: &'a Arc<QueueDef>,
    pub replicas: &'a Replicas,
    pub shared: &'a mut Shared,
    pub peers: &'a mut Peers,
    pub cx: &'a mut QueueContext,
    /// The queue is here while this node leads it.
    pub hosted: &'a mut Registry<QueueId, Hosted>,
}

impl Env<'_> {
    pub fn queue(&self) -> QueueId {
        self.def.address.id
    }

    pub fn now(&self) -> Time {
        self.cx.shard.now.time
    }

    pub fn local(&self) -> NodeId {
        self.shared.links.local()
    }

    pub fn is_sound(&self, node: NodeId) -> bool {
        self.shared.links.is_sound(node)
    }

    pub fn is_draining(&self, node: NodeId) -> bool {
        self.cx.shard.topology.member(node).is_some_and(|member| member.is_draining)
    }

    /// Sends a packet and the `parts` that go with it, unless there is no link to the node.
    pub fn send<'p>(&mut self, to: NodeId, packet: &Packet, parts: impl IntoIterator<Item = &'p [u8]>) {
        let (version, generation) = (self.cx.shard.topology.version(), self.replicas.generation);
        let address = Address { version, queue: self.queue(), generation };
        let write = |frame: &mut Vec<u8>| {
            address.write(frame);
            put(packet, frame);
            parts.into_iter().for_each(|part| frame.extend_from_slice(part));
        };
        if to == self.local() {
            let mut frame = Vec::new();
            write(&mut frame);
            self.shared.loopback.push_back(Received { from: to, address, frame });
        } else if let Some(link) = self.shared.links.link_to(to) {
            self.peers.send_with(link, write);
        }
    }
}
