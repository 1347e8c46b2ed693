//! `/api/leveret/cluster`

use axum::Router;
use axum::extract::Path;
use axum::http::StatusCode;
use axum::routing::{delete, get};
use serde_json::{Value, json};

use super::caller::Administrator;
use super::listing::reply;
use super::{ApiError, Caller, Result};
use crate::audit::audit;

pub fn routes() -> Router {
    Router::new()
        .route("/leveret/cluster", get(status))
        .route("/leveret/cluster/members/{name}", delete(remove))
}

/// Answers from what this node knows, so it needs no majority.
async fn status(caller: Caller) -> Result {
    caller.require_monitor()?;
    let (engine, status) = (caller.engine(), caller.engine().control().cluster_status().await);
    let mut members: Vec<_> = status.iter().flat_map(|status| &status.members).collect();
    members.sort_by_key(|member| &member.name);
    let leader = members.iter().find(|member| status.as_ref().is_some_and(|it| it.leader == Some(member.id)));
    let members = members.iter().map(|member| {
        json!({
            "name": member.name,
            "address": member.address,
            "running": member.running,
            "voter": member.voter,
            "queues": member.queues,
        })
    });
    reply(&json!({
        "node": engine.node_name(),
        "clustered": status.is_some(),
        "id": status.as_ref().and_then(|status| status.cluster).map(|id| format!("{:032x}", id.0)),
        "serving": engine.is_serving(),
        "leader": leader.map(|leader| &leader.name),
        "members": Value::from_iter(members),
    }))
}

async fn remove(caller: Administrator, Path(name): Path<String>) -> Result<StatusCode> {
    let control = caller.engine().control();
    let status = control.cluster_status().await;
    let status = status.ok_or_else(|| ApiError::bad_request("this broker is not in a cluster"))?;
    let member = (status.members.iter().find(|member| *member.name == name))
        .ok_or_else(|| ApiError::not_found(format!("the cluster has no member '{name}'")))?;
    control.operate(leveret_core::control::Operation::Remove(name.as_str().into())).await?;
    audit!(caller.actor(), "node removed", node = name, queues = member.queues);
    Ok(StatusCode::NO_CONTENT)
}
