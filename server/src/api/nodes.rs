//! `/api/nodes`, and the logins of a node.

use std::fs;

use axum::Router;
use axum::extract::Path;
use axum::http::HeaderMap;
use axum::http::header::HOST;
use axum::http::uri::Authority;
use axum::routing::get;
use futures_util::future::try_join_all;
use leveret_core::report::ShardReport;
use leveret_core::types::NodeId;
use leveret_engine::Stopped;
use leveret_engine::metrics::{self, MemoryBreakdown};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::figures::merged;
use super::listing::{ListQuery, reply};
use super::overview::{churn, common, sum};
use super::view::{Question, View};
use super::{ApiError, Caller, Node, Result};

/// Kinds of memory that only RabbitMQ has. Typed clients expect their keys.
const NO_MEMORY: [&str; 20] = [
    "allocated_unused",
    "atom",
    "connection_readers",
    "connection_writers",
    "metadata_store_ets",
    "metrics",
    "mgmt_db",
    "mnesia",
    "msg_index",
    "other_ets",
    "other_proc",
    "plugins",
    "queue_procs",
    "quorum_ets",
    "quorum_queue_dlx_procs",
    "quorum_queue_procs",
    "reserved_unallocated",
    "stream_queue_coordinator_procs",
    "stream_queue_procs",
    "stream_queue_replica_reader_procs",
];

pub fn routes() -> Router {
    Router::new()
        .route("/nodes", get(all))
        .route("/nodes/{node}", get(one))
        .route("/nodes/{node}/memory", get(memory))
        .route("/nodes/{node}/memory/relative", get(relative_memory))
        .route("/auth/attempts/{node}", get(logins))
        .route("/auth/attempts/{node}/source", get(logins_by_source))
}

/// What a node can say of itself.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Describe {
    Row { with_memory: bool },
    Memory,
    RelativeMemory,
    Logins,
}

impl Question for Describe {
    const NAME: &str = "describe_node";
    type Answer = Value;

    async fn answer(self, here: &View) -> std::result::Result<Value, Stopped> {
        let (node, shards) = (&*here.node, &here.node.shard_reports().await?);
        Ok(match self {
            Self::Row { with_memory: false } => describe(node, shards),
            Self::Row { with_memory: true } => merged(describe(node, shards), memory_in_bytes(node, shards)),
            Self::Memory => memory_in_bytes(node, shards),
            Self::RelativeMemory => memory_in_percent(node, shards),
            Self::Logins => describe_logins(node, shards),
        })
    }
}

/// The node with this name, if the caller is a monitor.
fn find(caller: &Caller, name: &str, headers: &HeaderMap) -> Result<NodeId> {
    caller.require_monitor()?;
    let named = caller.view.node_named(name);
    let alias = || is_alias(name, &caller.node.name, headers).then(|| caller.view.local());
    named.or_else(alias).ok_or_else(ApiError::missing)
}

/// Whether `name` is what RabbitMQ would be called on this host. Nagios checks make that name from the first
/// label of the host that they connect to.
fn is_alias(name: &str, own_name: &str, headers: &HeaderMap) -> bool {
    let Some(asked) = name.strip_prefix("rabbit@") else { return false };
    let reached_as = headers.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let machine = metrics::host_name();
    let hosts = [Some(&*machine), own_name.rsplit('@').next(), reached_as.as_ref().map(Authority::host)];
    let mut spellings = hosts.into_iter().flatten().flat_map(|host| host.split('.').take(1).chain([host]));
    spellings.any(|host| host.eq_ignore_ascii_case(asked))
}

fn describe(node: &Node, shards: &[ShardReport]) -> Value {
    let (resources, (counters, rates)) = (node.engine.resources(), sum(shards));
    let descriptors = rlimit::Resource::NOFILE.get_soft().unwrap_or_default();
    let real = json!({
        "name": node.name,
        "type": "disc",
        "running": true,
        "os_pid": std::process::id().to_string(),
        "uptime": node.started.elapsed().as_millis() as u64,
        "processors": shards.len(),
        "db_dir": node.data_dir.display().to_string(),
        "contexts": node.contexts(),
        "mem_used": resources.resident,
        "mem_limit": resources.memory_watermark(),
        "mem_alarm": resources.memory_alarm,
        "mem_calculation_strategy": "rss",
        "disk_free": resources.disk_free,
        "disk_free_limit": resources.disk_free_limit,
        "disk_free_alarm": resources.disk_alarm,
        "fd_used": fs::read_dir("/proc/self/fd").map_or(0, Iterator::count),
        "fd_total": descriptors,
        "sockets_used": shards.iter().map(|shard| shard.connections).sum::<u64>() + node.listeners.len() as u64,
        "sockets_total": descriptors,
        "proc_used": fs::read_dir("/proc/self/task").map_or(0, Iterator::count),
        "proc_total": max_threads(),
    });
    let neutral = json!({
        "being_drained": node.engine.control().topology().is_draining(),
        "partitions": [],
        "cluster_links": [],
        "applications": [],
        "enabled_plugins": [],
        "config_files": [],
        "log_files": [],
        "net_ticktime": 0,
        "run_queue": 0,
    });
    [neutral, common(), json!(churn(&counters, &rates))].into_iter().fold(real, merged)
}

/// Monitoring tools divide by this, so it is never 0.
fn max_threads() -> u64 {
    let of_user = rlimit::Resource::NPROC.get_soft().ok();
    let of_system =
        fs::read_to_string("/proc/sys/kernel/threads-max").ok().and_then(|text| text.trim().parse().ok());
    of_user.into_iter().chain(of_system).fold(u64::from(u32::MAX), u64::min).max(1)
}

/// Resident memory under the nearest of RabbitMQ's names, each amount as `scale` gives it.
fn memory_by_kind(node: &Node, shards: &[ShardReport], scale: impl Fn(u64) -> u64) -> Value {
    let memory = MemoryBreakdown::new(&node.engine, shards);
    let kinds = [
        ("binary", memory.messages + memory.letters),
        ("code", memory.program),
        ("connection_channels", memory.unacked),
        ("connection_other", memory.connections + memory.partial_bodies),
        ("metadata_store", memory.topology),
        ("other_system", memory.other),
    ];
    let all = kinds.into_iter().chain(NO_MEMORY.map(|kind| (kind, 0)));
    all.map(|(kind, bytes)| (kind.into(), scale(bytes).into())).collect::<Map<_, _>>().into()
}

fn memory_in_bytes(node: &Node, shards: &[ShardReport]) -> Value {
    let resident = node.engine.resources().resident;
    let total =
        json!({"strategy": "rss", "total": {"rss": resident, "allocated": resident, "erlang": resident}});
    json!({"memory": merged(memory_by_kind(node, shards, |bytes| bytes), total)})
}

fn memory_in_percent(node: &Node, shards: &[ShardReport]) -> Value {
    let resident = node.engine.resources().resident.max(1);
    let percentages = memory_by_kind(node, shards, |bytes| (bytes * 100).div_ceil(resident));
    json!({"memory": merged(percentages, json!({"total": 100}))})
}

fn describe_logins(node: &Node, shards: &[ShardReport]) -> Value {
    Value::from_iter(node.engine.logins(shards).map(|logins| {
        json!({
            "protocol": logins.protocol,
            "auth_attempts": logins.attempts(),
            "auth_attempts_succeeded": logins.succeeded,
            "auth_attempts_failed": logins.failed,
        })
    }))
}

/// A silent node has the few fields that RabbitMQ gives one that is down.
async fn row(caller: &Caller, query: &ListQuery, node: NodeId) -> Result<Value> {
    let row = caller.view.try_ask(node, Describe::Row { with_memory: query.flag("memory") }).await?;
    let name = caller.view.name_of(node);
    Ok(row.unwrap_or_else(|| json!({"name": name, "type": "disc", "running": false, "being_drained": false})))
}

async fn all(caller: Caller, query: ListQuery) -> Result {
    caller.require_monitor()?;
    let rows = Vec::from_iter(caller.view.nodes().into_iter().map(|node| row(&caller, &query, node)));
    query.list(try_join_all(rows).await?)
}

async fn one(caller: Caller, query: ListQuery, headers: HeaderMap, Path(name): Path<String>) -> Result {
    query.one(&row(&caller, &query, find(&caller, &name, &headers)?).await?)
}

async fn memory(caller: Caller, headers: HeaderMap, Path(name): Path<String>) -> Result {
    reply(&caller.view.ask(find(&caller, &name, &headers)?, Describe::Memory).await?)
}

async fn relative_memory(caller: Caller, headers: HeaderMap, Path(name): Path<String>) -> Result {
    reply(&caller.view.ask(find(&caller, &name, &headers)?, Describe::RelativeMemory).await?)
}

async fn logins(caller: Caller, query: ListQuery, headers: HeaderMap, Path(name): Path<String>) -> Result {
    let logins = caller.view.ask(find(&caller, &name, &headers)?, Describe::Logins).await?;
    query.list(logins.as_array().into_iter().flatten().cloned())
}

/// Logins are not counted by address, and by default RabbitMQ does not count them so either.
async fn logins_by_source(caller: Caller, headers: HeaderMap, Path(name): Path<String>) -> Result {
    find(&caller, &name, &headers)?;
    reply(&json!([]))
}
