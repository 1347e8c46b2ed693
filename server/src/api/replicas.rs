//! `/api/queues/quorum` and `/api/rebalance`. A change says only where replicas are wanted, and each queue's leader then
//! works towards that.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::Path;
use axum::http::StatusCode;
use axum::routing::{delete, get, post};
use leveret_core::cluster::balance::plan_handovers;
use leveret_core::topology::{Change, Pattern, QueueDef, QueueKind, ReplicaChange};
use leveret_core::types::NodeId;
use serde_json::{Value, json};

use super::caller::Administrator;
use super::listing::reply;
use super::view::ReplicaReports;
use super::{ApiError, Body, Caller, Result};
use crate::audit::audit;
use crate::definitions::Fields;

/// A leader passes over a request while the node that is to take over lags, so a few rounds may be needed.
const REBALANCE_ROUNDS: usize = 10;
const REBALANCE_PAUSE: Duration = Duration::from_millis(300);

pub fn routes() -> Router {
    Router::new()
        .route("/queues/quorum/{vhost}/{queue}/status", get(status))
        .route("/queues/quorum/{vhost}/{queue}/replicas/add", post(add))
        .route("/queues/quorum/{vhost}/{queue}/replicas/delete", delete(remove))
        .route("/queues/quorum/replicas/on/{node}/grow", post(grow))
        .route("/queues/quorum/replicas/on/{node}/shrink", delete(shrink))
        .route("/rebalance/queues", post(rebalance))
}

fn find<'a>(caller: &'a Caller, (vhost, name): &(String, String)) -> Result<&'a Arc<QueueDef>> {
    let queue = caller.vhost(vhost)?.queue(name).ok_or_else(ApiError::missing)?;
    if queue.kind != QueueKind::Quorum {
        return Err(ApiError::bad_request(format!("{queue} is not a quorum queue")));
    }
    Ok(queue)
}

async fn status(caller: Caller, Path(path): Path<(String, String)>) -> Result {
    let (queue, view) = (find(&caller, &path)?, &caller.view);
    let id = queue.address.id;
    let Some(group) = view.groups_of(std::slice::from_ref(queue)).await?.remove(&id) else {
        return reply(
            &json!([{"Node Name": caller.node.name, "Raft State": "leader", "Membership": "voter"}]),
        );
    };
    let (answers, members) = (view.ask_all(ReplicaReports(vec![id])).await?, group.members());
    let row = |node| {
        let own = answers.iter().find(|answer| answer.node == node).and_then(|answer| answer.get(&id));
        let state = own.map_or("noproc", |own| if own.leader == Some(node) { "leader" } else { "follower" });
        json!({
            "Node Name": view.name_of(node),
            "Raft State": state,
            "Membership": if group.voters().contains(&node) { "voter" } else { "promotable" },
            "Last Log Index": own.and_then(|own| own.log_end).map(|end| end.index),
            "Last Applied": own.map(|own| own.applied),
            "Term": own.map(|own| own.term),
        })
    };
    reply(&Value::from_iter(view.nodes().into_iter().filter(|node| members.contains(node)).map(row)))
}

async fn add(
    caller: Administrator,
    Path(path): Path<(String, String)>,
    Body(body): Body,
) -> Result<StatusCode> {
    let (queue, name) = (find(&caller, &path)?, body.require("node", Fields::text)?);
    body.allow("membership", "promotable");
    change(&caller, [queue], ReplicaChange::Add(caller.running_node(name).await?)).await?;
    audit!(caller.actor(), "replica added", vhost = path.0, queue = path.1, node = name);
    Ok(StatusCode::NO_CONTENT)
}

async fn remove(
    caller: Administrator,
    Path(path): Path<(String, String)>,
    Body(body): Body,
) -> Result<StatusCode> {
    let (queue, name) = (find(&caller, &path)?, body.require("node", Fields::text)?);
    let node = caller.view.node_named(name).ok_or_else(|| no_such_node(name))?;
    if queue.replicas.is_none() {
        return Err(ApiError::bad_request(format!("the last replica of {queue} cannot be removed")));
    }
    change(&caller, [queue], ReplicaChange::Remove(node)).await?;
    audit!(caller.actor(), "replica removed", vhost = path.0, queue = path.1, node = name);
    Ok(StatusCode::ACCEPTED)
}

async fn grow(caller: Administrator, Path(name): Path<String>, Body(body): Body) -> Result<StatusCode> {
    let node = caller.running_node(&name).await.map_err(|_| ApiError::missing())?;
    let vhosts = Pattern::new(body.require("vhost_pattern", Fields::text)?)?;
    let names = Pattern::new(body.require("queue_pattern", Fields::text)?)?;
    let only_even = match body.require("strategy", Fields::text)? {
        "all" => false,
        "even" => true,
        _ => return Err(ApiError::bad_request("the strategy must be 'all' or 'even'")),
    };
    body.allow("membership", "promotable");
    let mut queues =
        replicated(&caller, |wanted| !wanted.contains(&node) && (!only_even || wanted.len() % 2 == 0));
    queues.retain(|queue| vhosts.matches(queue.vhost.as_bytes()) && names.matches(queue.name.as_bytes()));
    change(&caller, queues.iter().copied(), ReplicaChange::Add(node)).await?;
    audit!(caller.actor(), "replicas added", node = name, queues = queues.len());
    Ok(StatusCode::NO_CONTENT)
}

/// A queue keeps its last replica.
async fn shrink(caller: Administrator, Path(name): Path<String>) -> Result<StatusCode> {
    let node = caller.view.node_named(&name).ok_or_else(ApiError::missing)?;
    let queues = replicated(&caller, |wanted| wanted.contains(&node) && wanted.len() > 1);
    change(&caller, queues.iter().copied(), ReplicaChange::Remove(node)).await?;
    audit!(caller.actor(), "replicas removed", node = name, queues = queues.len());
    Ok(StatusCode::ACCEPTED)
}

async fn rebalance(caller: Administrator) -> Result<StatusCode> {
    let mut moved = HashSet::new();
    for _ in 0..REBALANCE_ROUNDS {
        let reports: Vec<_> = caller.view.all_groups().await?.into_iter().map(|group| group.report).collect();
        let handovers = plan_handovers(&reports, &caller.topology);
        if handovers.is_empty() && (moved.is_empty() || reports.iter().all(|report| report.leader.is_some()))
        {
            break;
        }
        moved.extend(handovers.iter().map(|handover| handover.queue));
        caller.view.hand_over(&handovers).await?;
        tokio::time::sleep(REBALANCE_PAUSE).await;
    }
    audit!(caller.actor(), "leaders rebalanced", queues = moved.len());
    Ok(StatusCode::NO_CONTENT)
}

/// The queues, those of delayed exchanges included, whose wanted members are `chosen`.
fn replicated(caller: &Caller, chosen: impl Fn(&[NodeId]) -> bool) -> Vec<&Arc<QueueDef>> {
    let is_chosen = |queue: &&Arc<QueueDef>| queue.replicas.as_ref().is_some_and(|it| chosen(&it.wanted));
    caller.topology.queues().filter(is_chosen).collect()
}

/// A broker that is alone has no replicas to change.
async fn change<'a>(
    caller: &Caller,
    queues: impl IntoIterator<Item = &'a Arc<QueueDef>>,
    change: ReplicaChange,
) -> Result<()> {
    let replicated = queues.into_iter().filter(|queue| queue.replicas.is_some());
    let changes: Vec<_> =
        replicated.map(|queue| Change::Replicas { queue: queue.address.id, change }).collect();
    Ok(caller.engine().control().submit(changes).await?)
}

fn no_such_node(name: &str) -> ApiError {
    ApiError::bad_request(format!("the cluster has no node '{name}'"))
}

impl Caller {
    /// The node that a request names for something new to be put on.
    pub(super) async fn running_node(&self, name: &str) -> Result<NodeId> {
        let node = self.view.node_named(name).ok_or_else(|| no_such_node(name))?;
        self.view.note_absent_nodes().await;
        if self.view.is_silent(node) {
            return Err(ApiError::bad_request(format!("node '{name}' is not running")));
        }
        Ok(node)
    }
}
