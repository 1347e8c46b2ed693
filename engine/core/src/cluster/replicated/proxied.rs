//! Passing what a queue says to a proxy on to the session of the client behind it.

use super::Replicated;
use super::env::Proxied;
use super::leader::{Service, Session};
use super::packet::Event;
use super::queue::ReplicatedQueue;
use crate::hosted::Hosted;
use crate::link::{Answer, Command, HolderEvent, Recipient, delivery_cost};
use crate::queue::QueueContext;
use crate::registry::Registry;
use crate::types::{ChannelId, ConnectionId, QueueId, Record, RecordIter};

const IS_OPEN: &str = "a proxy lasts only while its queue is open";

fn service_of(queues: &mut Registry<QueueId, ReplicatedQueue>, proxied: Proxied) -> &mut Service {
    queues.wake(proxied.queue).and_then(|queue| queue.leader_mut()?.service_mut()).expect(IS_OPEN)
}

fn session_of(queues: &mut Registry<QueueId, ReplicatedQueue>, proxied: Proxied) -> &mut Session {
    service_of(queues, proxied).session_mut(proxied.node).expect(IS_OPEN)
}

/// Each does nothing unless it names a proxy.
impl Replicated {
    /// Takes `count` messages, unless it returns false.
    pub fn deliver(
        &mut self,
        to: Recipient,
        (count, redelivered): (u32, bool),
        messages: &mut RecordIter,
        hosted: &Registry<QueueId, Hosted>,
        cx: &QueueContext,
    ) -> bool {
        let Some(proxied) = self.shared.proxies.get(to.channel.connection) else { return false };
        let queue = hosted.get(proxied.queue).and_then(Hosted::as_queue).expect(IS_OPEN);
        session_of(&mut self.queues, proxied).deliver(
            proxied.client,
            (count, redelivered),
            messages,
            queue,
            cx,
        );
        true
    }

    /// Returns whether `to` is a proxy, or has been.
    pub fn answer(
        &mut self,
        to: ChannelId,
        (answer, message): (&Answer, Option<Record>),
        hosted: &mut Registry<QueueId, Hosted>,
        cx: &mut QueueContext,
    ) -> bool {
        let (proxies, connection) = (&mut self.shared.proxies, to.connection);
        if let Some(proxied) = proxies.get(connection) {
            let queue = hosted.wake(proxied.queue).and_then(Hosted::as_queue_mut).expect(IS_OPEN);
            service_of(&mut self.queues, proxied).answer(proxied, (answer, message), queue, proxies, cx);
        } else if let Some(message) = message.filter(|_| proxies.has_issued(connection)) {
            cx.shard.outbox.send(to.shard(), Command::Refill { connection, bytes: delivery_cost(message) });
        }
        proxies.has_issued(connection)
    }

    pub fn notify(&mut self, to: Recipient, event: HolderEvent) {
        if let (Some(proxied), HolderEvent::TimedOut(after)) =
            (self.shared.proxies.get(to.channel.connection), event)
        {
            session_of(&mut self.queues, proxied).tell(&Event::TimedOut(proxied.client, after));
        }
    }

    pub fn reclaim(&mut self, proxy: ConnectionId) {
        if let Some(proxied) = self.shared.proxies.get(proxy) {
            session_of(&mut self.queues, proxied).tell(&Event::Reclaim(proxied.client));
        }
    }
}
