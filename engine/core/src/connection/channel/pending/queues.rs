//! `queue.purge` and `queue.delete`.

use std::sync::Arc;

use leveret_wire::method::*;
use leveret_wire::{ReplyCode, wire_count};

use super::names::one_line;
use crate::connection::channel::endpoint::Endpoint;
use crate::connection::client::ChannelContext;
use crate::control::ControlRequest;
use crate::link::{Answer, QueueRequest};
use crate::refusal;
use crate::topology::{Name, QueueDef, Right};
use crate::types::AmqpError;

pub(crate) struct Purge {
    queue: Name,
    nowait: bool,
}

impl Purge {
    pub fn start(
        method: QueuePurge,
        endpoint: &mut Endpoint,
        cx: &mut ChannelContext,
    ) -> Result<Self, AmqpError> {
        let queue = endpoint.find_queue(method.queue, Right::Read, cx.shard)?;
        endpoint.ask_queue(&queue, QueueRequest::Purge, &mut cx.shard.outbox);
        Ok(Self { queue: queue.name.clone(), nowait: method.nowait })
    }

    pub fn resume(
        self,
        answer: Answer,
        endpoint: &mut Endpoint,
        cx: &mut ChannelContext,
    ) -> Result<Option<Self>, AmqpError> {
        match answer {
            Answer::Purged(count) => {
                cx.client.log.queue_purged(&self.queue, count);
                endpoint.reply(&QueuePurgeOk { message_count: wire_count(count) }, self.nowait, cx);
                Ok(None)
            }
            Answer::Gone => {
                Self::start(QueuePurge { queue: &self.queue, nowait: self.nowait }, endpoint, cx).map(Some)
            }
            other => unreachable!("{other:?} is no answer to a purge"),
        }
    }
}

/// Asks the queue, which checks the conditions and counts its messages, and then asks control to remove it.
pub(crate) struct Delete {
    queue: Name,
    if_unused: bool,
    if_empty: bool,
    nowait: bool,
    /// The queue that had the name when it was last looked up.
    found: Option<Arc<QueueDef>>,
    /// Whether the queue cannot be one that only other nodes have heard of yet.
    has_caught_up: bool,
    messages: u64,
    /// The tags of the channel's own consumers that were cancelled meanwhile.
    cancelled: Vec<String>,
}

impl Delete {
    pub fn start(
        method: QueueDelete,
        endpoint: &mut Endpoint,
        cx: &mut ChannelContext,
    ) -> Result<Option<Self>, AmqpError> {
        let QueueDelete { queue, if_unused, if_empty, nowait } = method;
        let queue = one_line(endpoint.queue_name(queue)?).into();
        let has_caught_up = cx.shard.topology.cluster_id().is_none();
        Self {
            queue,
            if_unused,
            if_empty,
            nowait,
            found: None,
            has_caught_up,
            messages: 0,
            cancelled: Vec::new(),
        }
        .ask(endpoint, cx)
    }

    pub fn queue(&self) -> &str {
        &self.queue
    }

    /// Deleting a queue that does not exist succeeds, once no shard has it.
    fn ask(mut self, endpoint: &mut Endpoint, cx: &mut ChannelContext) -> Result<Option<Self>, AmqpError> {
        self.found = None;
        match endpoint.find_queue(&self.queue, Right::Configure, cx.shard) {
            Ok(queue) => {
                self.check_conditions_are_supported(&queue)?;
                let request = QueueRequest::Delete { if_unused: self.if_unused, if_empty: self.if_empty };
                endpoint.ask_queue(&queue, request, &mut cx.shard.outbox);
                (self.found, self.has_caught_up) = (Some(queue), true);
            }
            Err(error) if error.code != ReplyCode::NotFound => return Err(error),
            // Other nodes may already be storing messages in a queue that this one has yet to hear of.
            Err(_) if !self.has_caught_up => {
                endpoint.ask_control(ControlRequest::SyncWithCluster, &mut cx.shard.outbox);
            }
            Err(_) if !cx.shard.all_shards_have_topology() => {
                endpoint.ask_control(ControlRequest::Sync, &mut cx.shard.outbox);
            }
            Err(_) => {
                self.finish(endpoint, cx);
                return Ok(None);
            }
        }
        Ok(Some(self))
    }

    fn check_conditions_are_supported(&self, queue: &QueueDef) -> Result<(), AmqpError> {
        if queue.kind.capabilities().conditional_delete || !(self.if_unused || self.if_empty) {
            return Ok(());
        }
        let flag = if self.if_unused { "if-unused" } else { "if-empty" };
        Err(refusal!(
            NotImplemented,
            "cannot delete {queue}. queue.delete operations with {flag} flag set are not supported by {} queues",
            queue.kind
        ))
    }

    pub fn resume(
        mut self,
        answer: Answer,
        endpoint: &mut Endpoint,
        cx: &mut ChannelContext,
    ) -> Result<Option<Self>, AmqpError> {
        match answer {
            Answer::Deleting { queue, messages } => {
                self.messages = messages;
                endpoint.ask_control(ControlRequest::DeleteQueue(queue), &mut cx.shard.outbox);
                Ok(Some(self))
            }
            Answer::Applied if !self.has_caught_up => Self { has_caught_up: true, ..self }.ask(endpoint, cx),
            Answer::Applied => {
                if let Some(queue) = &self.found {
                    cx.client.log.queue_deleted(queue, self.messages);
                }
                self.finish(endpoint, cx);
                Ok(None)
            }
            Answer::Gone => self.ask(endpoint, cx),
            other => unreachable!("{other:?} is no answer to a delete"),
        }
    }

    /// Keeps a consumer's `basic.cancel` until after `delete-ok`. If it came first, py-amqp's delete would raise it.
    pub fn announce_afterwards(&mut self, consumer_tag: &str) {
        self.cancelled.push(consumer_tag.into());
    }

    fn finish(self, endpoint: &Endpoint, cx: &mut ChannelContext) {
        endpoint.reply(&QueueDeleteOk { message_count: wire_count(self.messages) }, self.nowait, cx);
        for consumer_tag in &self.cancelled {
            endpoint.send(&BasicCancel { consumer_tag, nowait: true }, cx);
        }
    }
}
