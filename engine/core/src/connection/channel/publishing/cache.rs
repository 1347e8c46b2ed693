//! Checking and routing a publish, and remembering the result for the next.
//!
//! A publisher mostly repeats itself, so the last method and properties are kept with all that was worked out from
//! them, and a comparison of bytes replaces decoding, checking and routing. Three things are kept:
//!
//! | What | Serves until |
//! |---|---|
//! | The parsed properties | The properties change |
//! | The destinations | The method or the topology changes |
//! | The record, less its body | Either of those is lost, or the clock is read again |
//!
//! So of a thousand like messages in one read, the first builds a record and the others only put their bodies in it.

use leveret_wire::method::BasicPublish;
use leveret_wire::{ContentHeader, Properties};

use super::properties::ParsedProperties;
use crate::access::{self, Session};
use crate::connection::channel::endpoint::Endpoint;
use crate::connection::client::ChannelContext;
use crate::connection::fault::{Fault, undecodable};
use crate::context::Context;
use crate::link::{Destinations, ReplyAddress};
use crate::refusal;
use crate::routing::RoutingInput;
use crate::types::{
    AmqpError, Body, ExchangeId, Message, NodeId, OriginalAddress, RecordHead, SplitRecord, WallTime,
    same_bytes,
};

/// A message that is ready to be sent.
pub(super) struct Routed<'a> {
    pub record: SplitRecord<'a>,
    pub destinations: &'a Destinations,
    pub mandatory: bool,
}

#[derive(Debug, Default)]
pub(super) struct PublishCache {
    /// The payload of the last `basic.publish`.
    method: Vec<u8>,
    mandatory: bool,
    properties: Vec<u8>,
    /// `None` if the next message must be checked even if it has the same properties.
    parsed: Option<ParsedProperties>,
    exchange: ExchangeId,
    destinations: Destinations,
    /// The topology version under which `destinations` serves the next message too, if there is one.
    routed_at: Option<u64>,
    record: RecordHead,
    /// The time of publishing and the topology version at which `record` serves the next message too.
    prepared_at: Option<(WallTime, u64)>,
}

impl PublishCache {
    #[inline]
    pub fn set_method(&mut self, payload: &[u8]) -> Result<(), Fault> {
        if same_bytes(payload, &self.method) {
            return Ok(());
        }
        let publish = BasicPublish::decode(payload).map_err(|error| undecodable(payload, error))?;
        if publish.immediate {
            return Err(refusal!(NotImplemented, "immediate=true").at(BasicPublish::ID));
        }
        payload.clone_into(&mut self.method);
        self.mandatory = publish.mandatory;
        self.routed_at = None;
        self.prepared_at = None;
        Ok(())
    }

    #[inline]
    pub fn set_properties(&mut self, properties: &[u8]) {
        if !same_bytes(properties, &self.properties) {
            properties.clone_into(&mut self.properties);
            self.parsed = None;
            self.prepared_at = None;
        }
    }

    #[inline(always)]
    pub fn is_prepared(&self, shard: &Context) -> bool {
        self.prepared_at == Some((shard.now.wall, shard.topology.version()))
    }

    #[inline(always)]
    pub fn exchange(&self) -> ExchangeId {
        self.exchange
    }

    #[inline(always)]
    pub fn should_share(&self, body_len: usize) -> bool {
        self.destinations.shares(body_len)
    }

    /// Completes the prepared message.
    #[inline(always)]
    pub fn with_body<'a>(&'a mut self, body: Body<'a>) -> Routed<'a> {
        Routed {
            record: self.record.with_body(body),
            destinations: &self.destinations,
            mandatory: self.mandatory,
        }
    }

    /// Makes the record and the destinations.
    #[inline(never)]
    pub fn prepare(
        &mut self,
        endpoint: &mut Endpoint,
        reply_address: Option<ReplyAddress>,
        cx: &mut ChannelContext,
    ) -> Result<(), AmqpError> {
        let (published, version) = (cx.shard.now.wall, cx.shard.topology.version());
        let parsed = match self.parsed {
            Some(parsed) if !parsed.has_copy_keys && self.routed_at == Some(version) => parsed,
            _ => self.check_and_route(endpoint, reply_address, cx)?,
        };
        let publish = decoded(&self.method);
        let message = Message {
            flags: parsed.flags,
            priority: parsed.priority,
            published,
            expires: parsed.ttl.map(|ttl| published + ttl),
            exchange: publish.exchange,
            routing_key: publish.routing_key,
            properties: &self.properties,
            body: Body::Inline(&[]),
        };
        self.record.set(|buffer| {
            if cx.client.terms().capabilities.original_addresses {
                OriginalAddress::apply(&message, buffer);
            } else {
                buffer.set(&message);
            }
        });
        let serves_again = self.parsed.is_some() && self.routed_at.is_some();
        self.prepared_at = serves_again.then_some((published, version));
        Ok(())
    }

    /// Of several mistakes, the first in this order is reported: the exchange, the `user_id`, the `expiration`,
    /// the `reply_to`.
    fn check_and_route(
        &mut self,
        endpoint: &mut Endpoint,
        reply_address: Option<ReplyAddress>,
        cx: &mut ChannelContext,
    ) -> Result<ParsedProperties, AmqpError> {
        // They are large, so they are borrowed from the result rather than moved out of it.
        let decoding = Properties::decode(&self.properties);
        let properties = decoding
            .as_ref()
            .map_err(|error| refusal!(FrameError, "cannot decode the message's properties: {error}"))?;
        let publish = decoded(&self.method);
        let input = RoutingInput::new(publish.routing_key, properties);
        let has_copy_keys = input.has_copy_keys();
        let version = cx.shard.topology.version();
        let is_moved =
            cx.client.terms().capabilities.original_addresses && OriginalAddress::find(properties).is_some();
        if has_copy_keys || self.routed_at != Some(version) {
            // The copies that its `CC` header asks for were made when it was first published.
            let routed_by =
                if is_moved { &RoutingInput::new(publish.routing_key, &Properties::NONE) } else { &input };
            let is_repeatable = route(publish, routed_by, endpoint, &mut self.destinations, cx.shard)?;
            self.exchange = cx.shard.route.exchange();
            self.routed_at = (is_repeatable && !has_copy_keys).then_some(version);
        }

        let is_impersonating = check_user_id(properties, is_moved, endpoint.session(), cx.shard)?;
        let parsed = ParsedProperties::of(&input)?;
        let rewritten =
            rewrite(properties, reply_address, cx.shard.topology.local_node(), cx.client.terms().frame_max)?;
        // The right to impersonate may be taken away, and rewritten properties are not those that the client sends.
        self.parsed = (!is_impersonating && rewritten.is_none()).then_some(parsed);
        if let Some(rewritten) = rewritten {
            self.properties = rewritten;
        }
        Ok(parsed)
    }
}

#[inline]
fn decoded(method: &[u8]) -> BasicPublish<'_> {
    BasicPublish::decode(method).expect("it was decoded when it arrived")
}

/// Fills `destinations`, and returns whether the same exchange and key would lead there again.
fn route(
    publish: BasicPublish,
    input: &RoutingInput,
    endpoint: &mut Endpoint,
    destinations: &mut Destinations,
    shard: &mut Context,
) -> Result<bool, AmqpError> {
    shard.route.resolve_input(&shard.topology, endpoint.session(), publish.exchange, input)?;
    destinations.set(shard.route.queues(), &shard.topology);
    let return_to = publish.mandatory.then_some(endpoint.id());
    let has_replies = publish.exchange.is_empty()
        && destinations.add_replies(input, return_to, &shard.topology, &shard.outbox);
    destinations.groups().iter().for_each(|(shard, targets)| endpoint.note_used(*shard, targets.relay()));
    endpoint.forget_deleted_queues(&shard.topology);
    Ok(shard.route.is_cacheable() && !has_replies)
}

/// Returns whether the message names another user, as only an impersonator's may, or one that an administrator moves.
fn check_user_id(
    properties: &Properties,
    is_moved: bool,
    session: &Session,
    shard: &Context,
) -> Result<bool, AmqpError> {
    let user = &session.user;
    let Some(claimed) = properties.user_id.filter(|claimed| *claimed != user.as_bytes()) else {
        return Ok(false);
    };
    let keeps_publisher = is_moved && access::is_administrator(&shard.topology, user);
    if !keeps_publisher && !session.may_impersonate(&shard.topology) {
        let claimed = String::from_utf8_lossy(claimed);
        return Err(refusal!(
            PreconditionFailed,
            "user_id property set to '{claimed}' but authenticated user was '{user}'"
        ));
    }
    Ok(true)
}

/// The properties to store, if they are not those that the client sent. The name of the direct reply-to queue gives
/// way to the channel's address, and headers that are not in their canonical encoding are encoded anew.
fn rewrite(
    properties: &Properties,
    reply_address: Option<ReplyAddress>,
    node: NodeId,
    frame_max: usize,
) -> Result<Option<Vec<u8>>, AmqpError> {
    if properties.reply_to != Some(ReplyAddress::QUEUE.as_bytes()) {
        let is_canonical = properties.headers.is_none_or(|headers| headers.is_canonical());
        return Ok((!is_canonical).then(|| properties.to_bytes()));
    }
    let address =
        reply_address.ok_or_else(|| refusal!(PreconditionFailed, "fast reply consumer does not exist"))?;
    let rewritten = Properties { reply_to: Some(address.encode(node).as_bytes()), ..*properties }.to_bytes();
    if ContentHeader::frame_len(&rewritten) > frame_max {
        return Err(refusal!(
            PreconditionFailed,
            "with its direct reply-to address, the message's properties exceed frame_max {frame_max}"
        ));
    }
    Ok(Some(rewritten))
}
