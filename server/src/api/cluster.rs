//! `/api/leveret/cluster`

use std::collections::HashSet;
use std::time::Duration;

use axum::Router;
use axum::extract::Path;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use axum::routing::{delete, get, post, put};
use leveret_core::control::{ClusterStatus, MemberStatus, Operation};
use leveret_core::topology::{Change, ReplicaChange};
use leveret_core::types::NodeId;
use serde_json::{Value, json};

use super::caller::Administrator;
use super::listing::reply;
use super::view::{Group, Stalled};
use super::{ApiError, Body, Caller, Result};
use crate::audit::audit;

/// How long one request to remove a running node waits for its replicas to move.
const VACATE_POLLS: usize = 25;
const VACATE_PAUSE: Duration = Duration::from_millis(200);

pub fn routes() -> Router {
    Router::new()
        .route("/leveret/cluster", get(status))
        .route("/leveret/cluster/force", post(force))
        .route("/leveret/cluster/members/{name}", delete(remove))
        .route("/leveret/cluster/members/{name}/drain", put(drain).delete(revive))
        .route("/leveret/cluster/stalled-queues", get(stalled))
        .route("/leveret/cluster/stalled-queues/force", post(force_stalled))
}

/// Answers from what this node knows, so it needs no majority.
async fn status(caller: Caller) -> Result {
    caller.require_monitor()?;
    let (engine, status) = (caller.engine(), caller.engine().control().cluster_status().await);
    let groups = caller.view.all_groups().await?;
    let mut members: Vec<_> = status.iter().flat_map(|status| &status.members).collect();
    members.sort_by_key(|member| &member.name);
    let leader = members.iter().find(|member| status.as_ref().is_some_and(|it| it.leader == Some(member.id)));
    reply(&json!({
        "node": engine.node_name(),
        "clustered": status.is_some(),
        "id": status.as_ref().and_then(|status| status.cluster).map(|id| format!("{:032x}", id.0)),
        "serving": engine.is_serving(),
        "rejoining": status.as_ref().is_some_and(|status| status.is_rejoining),
        "force_refusal": status.as_ref().and_then(|status| status.force_refusal.as_ref()),
        "leader": leader.map(|leader| &leader.name),
        "members": Value::from_iter(members.iter().map(|member| describe(member, &groups, &caller))),
        "queues_without_leader": groups.iter().filter(|group| group.report.leader.is_none()).count(),
        "queues_short_of_replicas": groups.iter().filter(|group| group.is_short()).count(),
    }))
}

fn describe(member: &MemberStatus, groups: &[Group], caller: &Caller) -> Value {
    let count = |is_counted: &dyn Fn(&Group) -> bool| groups.iter().filter(|group| is_counted(group)).count();
    json!({
        "name": member.name,
        "address": member.address,
        "running": member.running,
        "voter": member.voter,
        "draining": member.is_draining,
        "queues": unreplicated_on(member.id, caller),
        "leaders": count(&|group| group.report.leader == Some(member.id)),
        "replicas": count(&|group| group.members().contains(&member.id)),
        "sole_replicas": count(&|group| group.voters() == [member.id]),
    })
}

fn unreplicated_on(node: NodeId, caller: &Caller) -> usize {
    caller.topology.queues_on(node).filter(|queue| queue.replicas.is_none()).count()
}

async fn cluster_status(caller: &Caller) -> Result<ClusterStatus> {
    let status = caller.engine().control().cluster_status().await;
    status.ok_or_else(|| ApiError::bad_request("this broker is not in a cluster"))
}

async fn find(caller: &Caller, name: &str) -> Result<MemberStatus> {
    let member = cluster_status(caller).await?.members.into_iter().find(|member| &*member.name == name);
    member.ok_or_else(|| ApiError::not_found(format!("the cluster has no member '{name}'")))
}

/// A running node is removed only once no queue has a replica on it. Until then the answer is 202.
async fn remove(caller: Administrator, Path(name): Path<String>) -> Result {
    let (control, member) = (caller.engine().control(), find(&caller, &name).await?);
    if member.running {
        let replicas = vacate(&caller, &member).await?;
        if replicas > 0 {
            audit!(caller.actor(), "replicas moving", node = name, replicas);
            return Ok((StatusCode::ACCEPTED, reply(&json!({"replicas": replicas}))?).into_response());
        }
    }
    control.operate(Operation::Remove(member.name)).await?;
    audit!(caller.actor(), "node removed", node = name, queues = unreplicated_on(member.id, &caller));
    Ok(StatusCode::NO_CONTENT.into_response())
}

/// Returns how many replicas have yet to move.
async fn vacate(caller: &Caller, member: &MemberStatus) -> Result<usize> {
    let stalled = caller.view.stalled_queues().await?;
    if let Some(Stalled { group, .. }) = stalled.iter().find(|it| it.group.voters().contains(&member.id)) {
        let reason =
            format!("{} has no majority, so its replica cannot move off '{}'", group.queue, member.name);
        return Err(ApiError::bad_request(reason));
    }
    caller.engine().control().operate(Operation::Vacate(member.name.clone())).await?;
    let mut left = 0;
    for _ in 0..VACATE_POLLS {
        let groups = caller.view.refreshed().all_groups().await?;
        left = groups.iter().filter(|group| group.members().contains(&member.id)).count();
        if left == 0 {
            break;
        }
        tokio::time::sleep(VACATE_PAUSE).await;
    }
    Ok(left)
}

async fn drain(caller: Administrator, Path(name): Path<String>) -> Result<StatusCode> {
    set_draining(&caller, &name, true).await?;
    audit!(caller.actor(), "node drained", node = name);
    Ok(StatusCode::NO_CONTENT)
}

async fn revive(caller: Administrator, Path(name): Path<String>) -> Result<StatusCode> {
    set_draining(&caller, &name, false).await?;
    audit!(caller.actor(), "node revived", node = name);
    Ok(StatusCode::NO_CONTENT)
}

async fn set_draining(caller: &Caller, name: &str, is_draining: bool) -> Result<()> {
    let name = find(caller, name).await?.name;
    Ok(caller.engine().control().operate(Operation::Drain { name, is_draining }).await?)
}

async fn force(caller: Administrator) -> Result<StatusCode> {
    let members = cluster_status(&caller).await?.members;
    let absent = members.iter().filter(|member| !member.running && *member.name != caller.node.name);
    let absent = absent.map(|member| &*member.name).collect::<Vec<_>>().join(", ");
    caller.engine().control().operate(Operation::Force).await?;
    audit!(caller.actor(), "cluster forced", absent);
    Ok(StatusCode::NO_CONTENT)
}

async fn stalled(caller: Caller) -> Result {
    caller.require_monitor()?;
    reply(&Value::from_iter(
        caller.view.stalled_queues().await?.iter().map(|it| describe_stalled(it, &caller)),
    ))
}

fn describe_stalled(Stalled { group, fullest }: &Stalled, caller: &Caller) -> Value {
    json!({
        "vhost": group.queue.vhost,
        "name": group.queue.name,
        "type": group.queue.kind.name(),
        "members": caller.view.names_of(group.members()),
        "fullest_copy": fullest.map(|node| caller.view.name_of(node)),
    })
}

/// The body repeats rows of the list, so that nothing is forced on other terms than those that were agreed to.
async fn force_stalled(caller: Administrator, Body(body): Body) -> Result {
    let agreed = body.any("queues")?.and_then(Value::as_array);
    let agreed =
        agreed.ok_or_else(|| ApiError::bad_request("`queues` must list some of the stalled queues"))?;
    let key = |row: &Value| ["vhost", "name", "type", "fullest_copy"].map(|key| row[key].to_string());
    let agreed: HashSet<_> = agreed.iter().map(key).collect();
    let mut stalled = caller.view.stalled_queues().await?;
    stalled.retain(|stalled| agreed.contains(&key(&describe_stalled(stalled, &caller))));
    let founder = |Stalled { group, fullest }: &Stalled| {
        let running = group.replicas().wanted.iter().copied().find(|&node| !caller.view.is_silent(node));
        fullest.or(running).unwrap_or(caller.view.local())
    };
    let changes = stalled.iter().map(|it| Change::Replicas {
        queue: it.group.queue.address.id,
        change: ReplicaChange::Force { founder: founder(it), generation: it.group.replicas().generation },
    });
    caller.engine().control().submit(changes.collect()).await?;
    for it in &stalled {
        let (queue, node) = (&it.group.queue, caller.view.name_of(founder(it)));
        audit!(caller.actor(), "queue forced", vhost = &*queue.vhost, queue = &*queue.name, node);
    }
    reply(&Value::from_iter(stalled.iter().map(|it| describe_stalled(it, &caller))))
}
