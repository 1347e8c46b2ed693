//! The requests that channels wait on, between their form on this node and their form on the link.

use std::borrow::Cow;

use super::holders::Holders;
use crate::cluster::codec::{Reply, Violation, require};
use crate::cluster::remote::protocol::{Request, Response};
use crate::context::Context;
use crate::link::{Answer, QueueRequest, Recipient, SubscriberId};
use crate::refusal;
use crate::types::{AmqpError, ChannelId, NodeId, QueueId};

const MISFIT: Violation = Violation("its answer does not fit the request");

/// What a channel has asked, as far as its answer depends on that.
#[derive(Clone, Copy, Debug)]
pub(super) enum Asked {
    Fence,
    Probe,
    Cancel(SubscriberId),
    Of(QueueId, Verb),
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Verb {
    Count,
    Consume(SubscriberId),
    Get(SubscriberId),
    Purge,
    Delete,
}

pub(super) fn encode<'a>(
    queue: QueueId,
    request: &'a QueueRequest,
    holders: &Holders,
) -> (Asked, Request<'a>) {
    let (verb, request) = match *request {
        QueueRequest::Cancel(key) => {
            let subscriber = holders[key].recipient().subscriber;
            return (Asked::Cancel(subscriber), Request::Cancel(subscriber));
        }
        QueueRequest::Count => (Verb::Count, Request::Count(queue)),
        QueueRequest::Consume(ref subscription) => {
            (Verb::Consume(subscription.subscriber), Request::Consume(queue, Cow::Borrowed(subscription)))
        }
        QueueRequest::Get { subscriber, auto_ack, .. } => {
            (Verb::Get(subscriber), Request::Get { queue, subscriber, auto_ack })
        }
        QueueRequest::Purge => (Verb::Purge, Request::Purge(queue)),
        QueueRequest::Delete { if_unused, if_empty } => {
            (Verb::Delete, Request::Delete { queue, if_unused, if_empty })
        }
    };
    (Asked::Of(queue, verb), request)
}

impl Asked {
    /// What to tell `channel` when `home` has responded.
    pub fn answer(
        self,
        response: &Response,
        channel: ChannelId,
        home: NodeId,
        holders: &mut Holders,
        shard: &Context,
    ) -> Result<Answer, Violation> {
        Ok(match (self, response) {
            (Self::Fence, Response::Fenced) => Answer::Fenced,
            (Self::Probe, &Response::Probed { is_live }) => Answer::Probed { is_live },
            (Self::Cancel(subscriber), Response::Queue(Reply::Cancelled)) => {
                holders.unsubscribe(Recipient { channel, subscriber });
                Answer::Cancelled
            }
            (Self::Of(queue, _), Response::Gone) => {
                // The channel would ask again for ever.
                require(shard.topology.queue(queue).is_none(), "it lacks a queue that lives on it")?;
                Answer::Gone
            }
            (Self::Of(queue, verb), Response::Queue(reply)) => match (verb, reply) {
                (Verb::Count, &Reply::Counts { messages, consumers }) => {
                    Answer::Counts { messages, consumers }
                }
                (Verb::Consume(subscriber), Reply::Subscribed(())) => {
                    Answer::Subscribed(holders.attach(Recipient { channel, subscriber }, home, true))
                }
                (Verb::Get(subscriber), &Reply::Got { redelivered, remaining, .. }) => {
                    let holder = holders.attach(Recipient { channel, subscriber }, home, false);
                    holders[holder].receive(1);
                    Answer::Got { holder, redelivered, remaining }
                }
                (Verb::Get(_), Reply::Empty) => Answer::Empty,
                (Verb::Purge, &Reply::Purged(count)) => Answer::Purged(count),
                (Verb::Delete, &Reply::Deleting { messages }) => Answer::Deleting { queue, messages },
                (_, &Reply::Error(refusal, detail)) => Answer::Error(AmqpError::new(refusal.code(), detail)),
                _ => return Err(MISFIT),
            },
            _ => return Err(MISFIT),
        })
    }

    /// What to tell `channel` when `home` cannot be reached.
    pub fn fail(
        self,
        channel: ChannelId,
        home: Option<NodeId>,
        holders: &mut Holders,
        shard: &Context,
    ) -> Answer {
        match self {
            Self::Fence => Answer::Fenced,
            Self::Probe => Answer::Probed { is_live: false },
            Self::Cancel(subscriber) => {
                holders.unsubscribe(Recipient { channel, subscriber });
                Answer::Cancelled
            }
            Self::Of(queue, _) => shard.topology.queue(queue).map_or(Answer::Gone, |queue| {
                let member = home.and_then(|home| shard.topology.member(home));
                let node = member.map_or("", |member| &*member.name);
                let kind = if queue.durable { "durable " } else { "" };
                Answer::Error(refusal!(
                    NotFound,
                    "home node '{node}' of {kind}{queue} is down or inaccessible"
                ))
            }),
        }
    }
}
