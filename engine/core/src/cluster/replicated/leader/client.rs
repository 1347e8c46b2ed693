//! A stand-in's holder or request, as the leader knows it.
//!
//! A queue trusts its channels to settle only what it has delivered. So enough is kept here to check that on its behalf.

use std::ops::Range;

use crate::cluster::codec::{Violation, require};
use crate::cluster::replicated::env::{Env, Proxied, Proxies};
use crate::cluster::replicated::packet::{ClientKey, Purge, Request};
use crate::link::{
    Command, HolderCommand, HolderKey, Holding, Outbox, Outcome, QueueRequest, RemoteClient, SubscriberId,
};
use crate::queue::{Queue, QueueContext};
use crate::types::{ChannelId, NodeId, Ring};

#[derive(Debug)]
struct Holder {
    key: HolderKey,
    /// By delivery number.
    unsettled: Ring<()>,
}

#[derive(Debug)]
pub(super) struct Client {
    /// What the queue calls its channel.
    proxy: ChannelId,
    origin: RemoteClient,
    holder: Option<Holder>,
    is_asking: bool,
    purge: Option<Purge>,
    /// What its deliveries have spent of the proxy's window.
    spent: u64,
}

impl Client {
    pub fn new(node: NodeId, client: ClientKey, channel: ChannelId, env: &mut Env) -> Self {
        let proxied = Proxied { queue: env.queue(), node, client };
        let connection = env.shared.proxies.insert(env.def.address.shard, proxied);
        let origin = RemoteClient { node, connection: channel.connection };
        Self {
            proxy: ChannelId { connection, ..channel },
            origin,
            holder: None,
            is_asking: false,
            purge: None,
            spent: 0,
        }
    }

    pub fn has_holder(&self) -> bool {
        self.holder.is_some()
    }

    pub fn take_purge(&mut self) -> Option<Purge> {
        self.purge.take()
    }

    pub fn resume(&mut self, holding: Holding, queue: &mut Queue, cx: &mut QueueContext) {
        let mut unsettled = Ring::starting_at(holding.next_number);
        holding.claims.iter().for_each(|claim| unsettled.restore(claim.number, ()));
        let key = queue.resume(self.proxy, holding, cx);
        self.attach(Holder { key, unsettled }, queue, cx);
    }

    fn attach(&mut self, holder: Holder, queue: &mut Queue, cx: &mut QueueContext) {
        queue.handle_command(holder.key, HolderCommand::Attribute(self.origin), cx);
        self.holder = Some(holder);
    }

    pub fn ask(&mut self, request: Request, queue: &mut Queue) -> Result<(), Violation> {
        let request = match (request, self.holder.as_ref().map(|holder| holder.key)) {
            _ if self.is_asking => return Err(Violation("a channel of it asked before it had an answer")),
            (Request::Count, None) => QueueRequest::Count,
            (Request::Purge(purge), None) => {
                self.purge = Some(purge);
                QueueRequest::Purge
            }
            (Request::Delete, None) => QueueRequest::Delete { if_unused: false, if_empty: false },
            (Request::Consume(subscription), None) if subscription.is_well_formed() => {
                QueueRequest::Consume(subscription)
            }
            (Request::Cancel, Some(key)) => QueueRequest::Cancel(key),
            (Request::Get { auto_ack }, holder)
                if holder.is_none_or(|key| queue.is_getter(key, auto_ack)) =>
            {
                QueueRequest::Get { subscriber: SubscriberId(0), holder, auto_ack }
            }
            _ => return Err(Violation("its request does not fit its holder")),
        };
        self.is_asking = true;
        queue.handle_request(self.proxy, request);
        Ok(())
    }

    /// The answer to a consume or a get names a `holder`.
    pub fn note_answered(&mut self, holder: Option<HolderKey>, queue: &mut Queue, cx: &mut QueueContext) {
        self.is_asking = false;
        if let Some(key) = holder.filter(|_| self.holder.is_none()) {
            self.attach(Holder { key, unsettled: Ring::starting_at(0) }, queue, cx);
        }
    }

    /// Counts deliveries, and returns the queue's names for their messages, as runs.
    pub fn note_delivered(&mut self, count: u32, queue: &Queue) -> Vec<(u64, u32)> {
        let holder = self.holder.as_mut().expect("a queue answers before it delivers");
        let mut runs = Vec::<(u64, u32)>::new();
        for _ in 0..count {
            let name = queue.name_of_held(holder.key, holder.unsettled.push(()));
            match runs.last_mut() {
                Some((first, len)) if first.checked_add((*len).into()) == Some(name) => *len += 1,
                _ => runs.push((name, 1)),
            }
        }
        runs
    }

    pub fn settle(
        &mut self,
        outcome: Outcome,
        ranges: &[Range<u64>],
        queue: &mut Queue,
        cx: &mut QueueContext,
    ) -> Result<(), Violation> {
        let holder = self.holder.as_mut().ok_or(Violation("it settled for a client that holds nothing"))?;
        let were_held =
            ranges.iter().cloned().flatten().all(|number| holder.unsettled.take(number).is_some());
        require(were_held, "it settled a delivery that it does not hold")?;
        queue.settle(holder.key, outcome, ranges, cx);
        Ok(())
    }

    pub fn spend(&mut self, bytes: u64) {
        self.spent += bytes;
    }

    pub fn refill(&mut self, bytes: u64, outbox: &mut Outbox) {
        let bytes = bytes.min(self.spent);
        self.spent -= bytes;
        if bytes > 0 {
            outbox.send(self.proxy.shard(), Command::Refill { connection: self.proxy.connection, bytes });
        }
    }

    /// Has the queue take back what the client holds and forget what it has asked.
    pub fn release(self, command: HolderCommand, env: &mut Env) {
        if let Some(queue) = env.hosted.wake(env.def.address.id).and_then(|hosted| hosted.as_queue_mut()) {
            // The answer that names a new holder may still be on its way here.
            let unheard = self.is_asking.then(|| queue.withdraw(self.proxy)).flatten();
            if let Some(key) = self.holder.as_ref().map(|holder| holder.key).or(unheard) {
                queue.handle_command(key, command, env.cx);
            }
        }
        self.discard(&mut env.shared.proxies, &mut env.cx.shard.outbox);
    }

    pub fn discard(mut self, proxies: &mut Proxies, outbox: &mut Outbox) {
        self.refill(u64::MAX, outbox);
        proxies.remove(self.proxy.connection);
    }
}
