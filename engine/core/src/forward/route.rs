//! Rewriting a letter for its targets, finding them, and sending it.

use std::sync::Arc;

use leveret_wire::{Properties, Value};

use super::death;
use super::letter::Letter;
use crate::context::Context;
use crate::link::{Destinations, Outbox, Receipt};
use crate::routing::{RoutingInput, delay_of};
use crate::topology::{QueueAddress, QueueDef, Topology};
use crate::types::headers::{headers_where, with_headers};
use crate::types::{Body, DeathReason, ForwardCause, Message, MessageFlags, QueueId, RecordBuf};

pub(super) enum Sent {
    To {
        targets: Vec<QueueId>,
        answers: u32,
        bytes: usize,
    },
    /// Its route leads to no queue, other than those that have it already or would make it circle.
    Nowhere,
}

pub(super) fn send(
    source: &QueueDef,
    letter: &Letter,
    message: &Message,
    receipt: Receipt,
    shard: &mut Context,
) -> Sent {
    match letter.cause() {
        ForwardCause::Died(reason) => send_dead(source, message, reason, Some(letter), Some(receipt), shard),
        ForwardCause::DelayEnded => send_delayed(source, message, letter.taken_by(), receipt, shard),
    }
}

/// Whether every dead letter of `source` would be held back, whatever its key, because their exchange does not exist.
pub(super) fn waits_for_exchange(source: &QueueDef, topology: &Topology) -> bool {
    let exists =
        |name: &str| topology.vhost(&source.vhost).is_some_and(|vhost| vhost.exchange(name).is_some());
    source.settings.is_at_least_once()
        && source.settings.dead_letter.as_ref().is_some_and(|target| !exists(&target.exchange))
}

/// For `reject-publish-dlx`. The publisher gets a nack, so nothing waits for the outcome. Returns whether it had a route.
pub(crate) fn dead_letter_unstored(source: &QueueDef, message: &Message, shard: &mut Context) -> bool {
    matches!(send_dead(source, message, DeathReason::Maxlen, None, None, shard), Sent::To { .. })
}

fn send_dead(
    source: &QueueDef,
    message: &Message,
    reason: DeathReason,
    letter: Option<&Letter>,
    receipt: Option<Receipt>,
    shard: &mut Context,
) -> Sent {
    let Some(target) = &source.settings.dead_letter else { return Sent::Nowhere };
    let encoded = death::record(message, &source.name, reason, shard.now.system_time());
    // A quorum queue keeps a transient message as persistent, but its targets go by the publisher's word.
    let is_persistent = message.decoded_properties().delivery_mode == Some(Properties::PERSISTENT);
    let dead = Message {
        flags: message.flags.with(MessageFlags::PERSISTENT, is_persistent) | MessageFlags::DEAD_LETTERED,
        published: shard.now.wall,
        expires: None,
        exchange: target.exchange.as_bytes(),
        routing_key: target.routing_key.as_deref().unwrap_or(message.routing_key),
        properties: &encoded,
        ..*message
    };
    let properties = dead.decoded_properties();
    // A dead-letter routing key replaces the CC and BCC keys too, though their headers stay.
    let uncopied =
        target.routing_key.as_ref().map(|_| headers_where(&properties, |key| !matches!(key, b"CC" | b"BCC")));
    let headers = uncopied.as_ref().map(|headers| headers.as_table()).or(properties.headers);
    let routed_by = Properties { headers, ..properties };
    let Context { route, topology, outbox, .. } = shard;
    route.resolve_forwarded(topology, &source.vhost, dead.exchange, dead.routing_key, &routed_by, false);

    let named = |name| topology.queue_named(&source.vhost, name).map(|queue| queue.address);
    let cycle: Vec<_> = death::cycle(&properties).filter_map(named).collect();
    let taken_by = letter.map_or(&[][..], Letter::taken_by);
    let is_wanted = |queue: &QueueAddress| !cycle.contains(queue) && !taken_by.contains(&queue.id);
    let queues: Vec<_> = route.queues().iter().copied().filter(is_wanted).collect();
    let mut destinations = Destinations::default();
    destinations.set(&queues, topology);
    // A requester never refuses a reply, so it has had this one if there was an earlier try.
    if dead.exchange.is_empty() && !letter.is_some_and(Letter::is_retry) {
        destinations.add_replies(&RoutingInput::new(dead.routing_key, &routed_by), None, topology, outbox);
    }
    // With no receipt, nothing else would bound what waits for a node that has fallen behind.
    if receipt.is_none() && destinations.paused(outbox).is_some_and(|target| target.queue.is_none()) {
        return Sent::Nowhere;
    }
    publish(&dead, &destinations, receipt, outbox)
}

/// As with RabbitMQ's plugin, the message's `x-delay` turns negative.
fn send_delayed(
    source: &QueueDef,
    message: &Message,
    taken_by: &[QueueId],
    receipt: Receipt,
    shard: &mut Context,
) -> Sent {
    let properties = message.decoded_properties();
    let negated = Value::I64(-(delay_of(&properties).unwrap_or_default().as_millis() as i64));
    let headers = properties.headers.unwrap_or_default();
    let headers = headers.iter().map(|(key, value)| (key, if key == b"x-delay" { negated } else { value }));
    let encoded = with_headers(&properties, &headers.collect());
    let released = Message { properties: &encoded, ..message.republished(shard.now.wall) };
    let (exchange, properties) = (source.name.as_bytes(), released.decoded_properties());
    shard.route.resolve_forwarded(
        &shard.topology,
        &source.vhost,
        exchange,
        message.routing_key,
        &properties,
        true,
    );
    let queues: Vec<_> =
        shard.route.queues().iter().copied().filter(|queue| !taken_by.contains(&queue.id)).collect();
    let mut destinations = Destinations::default();
    destinations.set(&queues, &shard.topology);
    publish(&released, &destinations, Some(receipt), &mut shard.outbox)
}

fn publish(
    message: &Message,
    destinations: &Destinations,
    receipt: Option<Receipt>,
    outbox: &mut Outbox,
) -> Sent {
    if destinations.copies() == 0 {
        return Sent::Nowhere;
    }
    let shared = match message.body {
        Body::Inline(body) if destinations.shares(body.len()) => Some(Arc::new(body.to_vec())),
        _ => None,
    };
    let buffer =
        RecordBuf::from(Message { body: shared.as_ref().map_or(message.body, Body::Shared), ..*message });
    destinations.send(buffer.record().into(), receipt, outbox);
    Sent::To {
        targets: destinations.queues().collect(),
        answers: destinations.answers(),
        bytes: buffer.record().size() * destinations.copies(),
    }
}
