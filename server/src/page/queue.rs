//! One queue: who holds its messages and since when, and what is next in line.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use axum::Json;
use leveret_core::report::{ChannelReport, ConsumerState, HeldMessage, Window};
use leveret_core::topology::{QueueDef, Right};
use leveret_core::types::{ChannelId, NodeId};
use serde::Serialize;
use serde_json::{Value, json};

use super::message;
use crate::api::view::{Alarms, Placed};
use crate::api::{ApiError, Caller, ListQuery, message_stats};

const PEEK_MESSAGES: usize = 10;

/// The lists can have 25,000 entries, so they are written straight out, with no [`Value`] for each.
#[derive(Serialize)]
pub struct Detail {
    #[serde(flatten)]
    queue: Value,
    holders: Vec<HolderRow>,
    oldest_unacked: Vec<UnackedRow>,
}

#[derive(Serialize)]
struct HolderRow {
    id: String,
    consumer_tag: String,
    state: &'static str,
    ack_required: bool,
    prefetch_count: u16,
    unacked: u64,
    held: Vec<HeldRow>,
    channel: u16,
    /// A window that all consumers of the channel share, on whichever queues. 0 is none.
    global_prefetch_count: u16,
    channel_unacked: u64,
    connection: Option<Value>,
}

#[derive(Serialize)]
struct HeldRow {
    id: u64,
    age_seconds: f32,
    redelivered: bool,
    past_deadline: bool,
}

#[derive(Serialize)]
struct UnackedRow {
    #[serde(flatten)]
    held: HeldRow,
    holder: String,
    message: Option<Value>,
}

pub async fn detail(caller: Caller, query: ListQuery) -> Result<Json<Detail>, ApiError> {
    let queue = find(&caller, &query)?;
    let detail = caller.view.queue_detail(queue).await?.ok_or_else(ApiError::missing)?;
    let channels = channels_of(&caller, detail.node, &detail.windows).await?;
    let holders: Vec<_> = (detail.windows.iter())
        .map(|window| {
            let place = place_of(window, detail.node);
            HolderRow::new(window, place, channels.get(&place).map(|report| &report.item), &caller)
        })
        .collect();
    let may_read = authorize_reading(&caller, queue).is_ok();
    let oldest_unacked = (detail.oldest_unacked.iter())
        .map(|unacked| UnackedRow {
            held: HeldRow::new(&unacked.held),
            holder: holders[unacked.holder].id.clone(),
            message: unacked.preview.as_ref().filter(|_| may_read).map(message::describe),
        })
        .collect();

    let alarms = caller.view.ask(detail.node, Alarms).await?;
    let report = &detail.queue;
    let queue = json!({
        "vhost": queue.vhost,
        "name": queue.name,
        "type": queue.kind.name(),
        "durable": queue.durable,
        "exclusive": queue.owner.is_some(),
        "messages_lost": report.lost,
        "alarms": alarms,
        "node": caller.view.name_of(detail.node),
        "shard": report.shard,
        "messages_ready": report.ready,
        "messages_unacknowledged": report.unacked,
        "messages_waiting": report.waiting,
        "consumers": report.consumers,
        "message_stats": message_stats(&report.counters, &report.rates),
        "bottleneck": report.bottleneck().name(),
        "diagnosis": report.diagnosis.name(),
        "remedy": report.diagnosis.remedy(),
        "allowed_age_seconds": report.allowed_age.map(|age| age.as_secs_f64()),
        "oldest_ready_age_seconds": report.oldest_ready.map(|age| age.as_secs_f64()),
        "oldest_unacked_age_seconds": report.oldest_unacked.map(|age| age.as_secs_f64()),
        "seconds_to_drain": report.time_to_drain().map(|time| time.as_secs_f64()),
    });
    Ok(Json(Detail { queue, holders, oldest_unacked }))
}

pub async fn peek(caller: Caller, query: ListQuery) -> Result<Json<Vec<Value>>, ApiError> {
    let queue = find(&caller, &query)?;
    authorize_reading(&caller, queue)?;
    let peek = caller.view.peek(queue, PEEK_MESSAGES, message::BODY_BYTES).await?;
    let messages = peek.ok_or_else(ApiError::missing)?.messages.into_iter().map(|peeked| {
        let mut message = message::describe(&peeked.preview);
        message["redelivered"] = peeked.redelivered.into();
        message["age_seconds"] = peeked.age.as_secs_f64().into();
        message
    });
    Ok(Json(messages.collect()))
}

pub fn find<'a>(caller: &'a Caller, query: &ListQuery) -> Result<&'a Arc<QueueDef>, ApiError> {
    let name =
        query.get("name").ok_or_else(|| ApiError::bad_request("the query must have a queue's name"))?;
    caller.vhost(query.get("vhost").unwrap_or("/"))?.queue(name).ok_or_else(ApiError::missing)
}

/// Only those who could get a message may look at it.
pub fn authorize_reading(caller: &Caller, queue: &QueueDef) -> Result<(), ApiError> {
    let found = caller.session(&queue.vhost)?.find_queue(&caller.topology, &queue.name, Right::Read);
    found.map(drop).map_err(|error| ApiError::refused(error.detail))
}

/// Where a holder's channel is.
fn place_of(window: &Window, home: NodeId) -> (NodeId, ChannelId) {
    (window.consumer.node.unwrap_or(home), window.consumer.channel)
}

async fn channels_of(
    caller: &Caller,
    home: NodeId,
    windows: &[Window],
) -> Result<HashMap<(NodeId, ChannelId), Placed<ChannelReport>>, ApiError> {
    let places = windows.iter().map(|window| place_of(window, home));
    let clients: HashSet<_> = places.map(|(node, channel)| (node, channel.connection)).collect();
    let reports = caller.view.channels_of(clients.into_iter().collect()).await?;
    Ok(reports.into_iter().map(|report| ((report.node, report.id), report)).collect())
}

impl HolderRow {
    fn new(
        Window { consumer, messages }: &Window,
        (node, channel): (NodeId, ChannelId),
        report: Option<&ChannelReport>,
        caller: &Caller,
    ) -> Self {
        let connection =
            report.map(|report| &report.connection).filter(|connection| caller.may_see(connection));
        let (serial, shard) = (channel.connection.serial(), channel.shard());
        Self {
            id: format!(
                "{}.{serial}.{shard}.{}.{}.{}",
                node.0, channel.number, channel.generation, consumer.tag
            ),
            consumer_tag: consumer.tag.clone(),
            state: match consumer.state {
                ConsumerState::Active => "active",
                ConsumerState::Waiting => "standby",
                ConsumerState::Cancelled => "cancelled",
                ConsumerState::Getter => "getter",
            },
            ack_required: !consumer.auto_ack,
            prefetch_count: consumer.prefetch,
            unacked: consumer.held,
            held: messages.iter().map(HeldRow::new).collect(),
            channel: channel.number,
            global_prefetch_count: report.map_or(0, |report| report.global_prefetch),
            channel_unacked: report.map_or(0, |report| report.unacked),
            connection: connection.map(|connection| {
                let label = connection.client_properties.as_table().get("connection_name");
                json!({
                    "name": connection.name(),
                    "node": caller.view.name_of(node),
                    "user": connection.user,
                    "label": label.and_then(|label| label.as_str()),
                })
            }),
        }
    }
}

impl HeldRow {
    fn new(message: &HeldMessage) -> Self {
        Self {
            // JavaScript's integers have 53 bits, and the id has only to tell apart messages held at one time.
            id: (message.seq % (1 << 45)) << 8 | u64::from(message.priority),
            age_seconds: message.age.as_secs_f32(),
            redelivered: message.redelivered,
            past_deadline: message.overdue,
        }
    }
}
