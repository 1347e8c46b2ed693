//! The health checks that ask whether a cluster and its queues have their majorities. A broker that is alone passes.

use std::collections::HashMap;

use axum::Router;
use axum::extract::Path;
use axum::routing::get;
use leveret_core::topology::Pattern;
use serde_json::{Value, json};

use super::{failed, responsive};
use crate::api::view::Group;
use crate::api::{Caller, Result};

const LEADERLESS: &str = "/health/checks/quorum-queues-without-elected-leaders";

pub fn routes() -> Router {
    Router::new()
        .route("/health/checks/node-is-quorum-critical", get(quorum_critical))
        .route("/health/checks/reached-target-cluster-size", get(cluster_size))
        .route(&format!("{LEADERLESS}/all-vhosts"), get(leaderless))
        .route(&format!("{LEADERLESS}/all-vhosts/pattern/{{pattern}}"), get(leaderless))
        .route(&format!("{LEADERLESS}/vhost/{{vhost}}"), get(leaderless))
        .route(&format!("{LEADERLESS}/vhost/{{vhost}}/pattern/{{pattern}}"), get(leaderless))
}

async fn quorum_critical(caller: Caller) -> Result {
    let members = caller.engine().control().cluster_status().await.map(|it| it.members).unwrap_or_default();
    let (local, mut groups) = (caller.view.local(), caller.view.all_groups().await?);
    groups.retain(|group| members.len() > 1 && group.needs(local));
    if !groups.is_empty() {
        let reason = "There are quorum queues that would lose their quorum if the target node is shut down";
        return failed(reason, list(&caller, &groups));
    }
    let voters: Vec<_> = members.iter().filter(|member| member.voter).collect();
    let others = voters.iter().filter(|voter| voter.running && voter.id != local).count();
    if members.len() > 1 && 2 * others <= voters.len() {
        return failed(
            "The cluster would lose its majority if the target node is shut down",
            json!({"queues": []}),
        );
    }
    responsive(&caller.node).await
}

/// The target is the number of members.
async fn cluster_size(caller: Caller) -> Result {
    let members = caller.engine().control().cluster_status().await.map(|it| it.members).unwrap_or_default();
    let (running, target) = (members.iter().filter(|member| member.running).count(), members.len());
    if running < target {
        let reason = format!("target cluster size not reached: {running} of {target} nodes are online");
        return failed(&reason, Value::Null);
    }
    responsive(&caller.node).await
}

async fn leaderless(caller: Caller, Path(path): Path<HashMap<String, String>>) -> Result {
    let pattern = Pattern::new(path.get("pattern").map_or(".*", String::as_str))?;
    let mut groups = caller.view.all_groups().await?;
    groups.retain(|Group { queue, report }| {
        report.leader.is_none()
            && path.get("vhost").is_none_or(|vhost| *vhost == *queue.vhost)
            && pattern.matches(queue.name.as_bytes())
    });
    if !groups.is_empty() {
        return failed("Detected quorum queues without an elected leader", list(&caller, &groups));
    }
    responsive(&caller.node).await
}

/// Every queue counts towards a verdict, but only those that the caller may see are named.
fn list(caller: &Caller, groups: &[Group]) -> Value {
    let visible =
        groups.iter().map(|group| &group.queue).filter(|queue| caller.visible_vhost(&queue.vhost).is_ok());
    let queues = visible.map(|queue| {
        json!({
            "name": queue.name,
            "readable_name": queue.to_string(),
            "virtual_host": queue.vhost,
            "type": queue.kind.name(),
        })
    });
    json!({"queues": Value::from_iter(queues)})
}
