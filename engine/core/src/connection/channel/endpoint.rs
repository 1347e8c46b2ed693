//! How a channel reaches queues and control, and who it is to them.

use std::collections::BTreeSet;
use std::sync::Arc;

use leveret_wire::method::Encode;

use crate::access::Session;
use crate::connection::client::ChannelContext;
use crate::context::Context;
use crate::control::{Caller, ControlRequest};
use crate::link::{Command, Outbox, QueueRequest, Relay, ShardSet};
use crate::refusal;
use crate::topology::{Name, QueueAddress, QueueDef, Right, Topology};
use crate::types::{AmqpError, ChannelId, ShardId};

pub(super) struct Endpoint {
    id: ChannelId,
    session: Session,
    /// The shards that may have heard from the channel, and so must be fenced.
    used: ShardSet,
    /// The same for other nodes and replicated queues, each with the shard of the stand-in that the channel used.
    relays: BTreeSet<(ShardId, Relay)>,
    /// What an empty queue name stands for.
    last_queue: Option<Name>,
}

impl Endpoint {
    pub fn new(id: ChannelId, session: Session) -> Self {
        Self { id, session, used: ShardSet::default(), relays: BTreeSet::new(), last_queue: None }
    }

    #[inline]
    pub fn id(&self) -> ChannelId {
        self.id
    }

    pub fn session(&self) -> &Session {
        &self.session
    }

    pub fn send(&self, method: &impl Encode, cx: &mut ChannelContext) {
        cx.client.output.method(self.id.number, method);
    }

    /// Sends `reply`, unless the client has said that it wants none.
    pub fn reply(&self, reply: &impl Encode, nowait: bool, cx: &mut ChannelContext) {
        if !nowait {
            self.send(reply, cx);
        }
    }

    pub fn note_declared(&mut self, queue: Name) {
        self.last_queue = Some(queue);
    }

    /// An empty name stands for the queue that the channel declared last.
    pub fn queue_name<'a>(&'a self, name: &'a str) -> Result<&'a str, AmqpError> {
        match (name, &self.last_queue) {
            ("", Some(last)) => Ok(last),
            ("", None) => Err(refusal!(NotFound, "no previously declared queue")),
            _ => Ok(name),
        }
    }

    pub fn find_queue(&self, name: &str, right: Right, shard: &Context) -> Result<Arc<QueueDef>, AmqpError> {
        self.session.find_queue(&shard.topology, self.queue_name(name)?, right).cloned()
    }

    #[inline]
    pub fn note_used(&mut self, shard: ShardId, relay: Option<Relay>) {
        match relay {
            None => self.used.insert(shard),
            Some(relay) => _ = self.relays.insert((shard, relay)),
        }
    }

    /// A channel may outlive any number of queues, and need not fence those.
    #[inline]
    pub fn forget_deleted_queues(&mut self, topology: &Topology) {
        if self.relays.len() > 2 * topology.queue_count() {
            self.relays
                .retain(|&(_, relay)| !matches!(relay, Relay::Leader(id) if topology.queue(id).is_none()));
        }
    }

    /// The request takes the same link as the channel's publishes to that queue, so it overtakes none of them.
    pub fn ask_queue(&mut self, queue: &QueueDef, request: QueueRequest, outbox: &mut Outbox) {
        self.note_used(queue.address.shard, Relay::to(queue));
        self.ask_again(queue.address, request, outbox);
    }

    /// For a queue that the channel has asked before.
    pub fn ask_again(&self, queue: QueueAddress, request: QueueRequest, outbox: &mut Outbox) {
        outbox.send(queue.shard, Command::Request { queue: queue.id, from: self.id, request });
    }

    /// Control answers once every shard has the topology that results.
    pub fn ask_control(&self, request: ControlRequest, outbox: &mut Outbox) {
        outbox.call(request, Some(Caller::Channel(self.id)));
    }

    /// Has every shard and node that the channel used answer once it has handled all that the channel sent it.
    pub fn fence(&self, outbox: &mut Outbox) -> Fences {
        let mut fences = Fences(0);
        let relays = self.relays.iter().map(|&(shard, relay)| (shard, Some(relay)));
        for (shard, relay) in self.used.iter().map(|shard| (shard, None)).chain(relays) {
            outbox.send(shard, Command::Fence(self.id, relay));
            fences.0 += 1;
        }
        fences
    }
}

/// How many shards and nodes have yet to answer a fence.
#[derive(Clone, Copy, Debug)]
pub(super) struct Fences(u32);

impl Fences {
    #[must_use]
    pub fn after_an_answer(self) -> Self {
        Self(self.0 - 1)
    }

    pub fn are_answered(self) -> bool {
        self.0 == 0
    }
}
