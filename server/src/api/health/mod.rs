//! Health checks. One that fails answers 503.

mod quorum;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::extract::Path;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Extension, Router};
use leveret_engine::descriptors;
use serde_json::{Value, json};

use super::figures::merged;
use super::listing::reply;
use super::view::{Alarms, Placed};
use super::{ApiError, Caller, Node, Result};
use crate::tls::Expiry;

pub fn routes() -> Router {
    let logged_in = || get(async |caller: Caller| responsive(&caller.node).await);
    quorum::routes()
        .route("/aliveness-test/{vhost}", get(aliveness))
        .route("/healthchecks/node", logged_in())
        .route("/healthchecks/node/{node}", logged_in())
        .route("/health/checks/virtual-hosts", logged_in())
        .route("/health/checks/metadata-store/initialized", logged_in())
        .route("/health/checks/metadata-store/initialized/with-data", logged_in())
        // Load balancers ask these three, with no login.
        .route("/health/checks/is-in-service", get(in_service))
        .route("/health/checks/ready-to-serve-clients", get(ready))
        .route("/health/checks/below-node-connection-limit", get(has_room))
        .route("/health/checks/alarms", get(alarms))
        .route("/health/checks/local-alarms", get(local_alarms))
        .route("/health/checks/certificate-expiration/{count}/{unit}", get(certificate_expiration))
        .route("/health/checks/port-listener/{port}", get(port_listener))
        .route("/health/checks/protocol-listener/{protocols}", get(protocol_listener))
}

fn passed(details: Value) -> Result {
    reply(&merged(json!({"status": "ok"}), details))
}

fn failed(reason: &str, details: Value) -> Result {
    let body = reply(&merged(json!({"status": "failed", "reason": reason}), details))?;
    Ok((StatusCode::SERVICE_UNAVAILABLE, body).into_response())
}

/// Passes once every shard has taken a turn, unless this is a node that may not serve clients.
async fn responsive(node: &Node) -> Result {
    if !node.engine.is_serving() {
        return failed("this node is not in touch with a majority of its cluster", Value::Null);
    }
    let questions: Vec<_> = node.engine.shards().map(|shard| node.engine.ask(shard, |_, _| ())).collect();
    for answer in questions {
        if answer.await.is_none() {
            return failed("the broker is stopping", Value::Null);
        }
    }
    passed(Value::Null)
}

async fn in_service(Extension(node): Extension<Arc<Node>>) -> Result {
    if node.engine.control().topology().is_draining() {
        return failed("this node has been drained", Value::Null);
    }
    responsive(&node).await
}

async fn ready(node: Extension<Arc<Node>>) -> Result {
    if descriptors::are_exhausted() { has_room(node).await } else { in_service(node).await }
}

async fn has_room(Extension(node): Extension<Arc<Node>>) -> Result {
    if descriptors::are_exhausted() {
        return failed("node connection limit is reached", Value::Null);
    }
    responsive(&node).await
}

async fn aliveness(caller: Caller, Path(vhost): Path<String>) -> Result {
    caller.vhost(&vhost)?;
    caller.session(&vhost)?;
    responsive(&caller.node).await
}

async fn alarms(caller: Caller) -> Result {
    judge_alarms(&caller, &caller.view.ask_all(Alarms).await?)
}

async fn local_alarms(caller: Caller) -> Result {
    let node = caller.view.local();
    judge_alarms(&caller, &[Placed { node, item: caller.view.ask(node, Alarms).await? }])
}

fn judge_alarms(caller: &Caller, by_node: &[Placed<Vec<String>>]) -> Result {
    let describe = |node, resource| json!({"node": caller.view.name_of(node), "resource": resource});
    let alarms =
        Vec::from_iter(by_node.iter().flat_map(|it| it.iter().map(|resource| describe(it.node, resource))));
    if alarms.is_empty() {
        passed(Value::Null)
    } else {
        failed("There are alarms in effect", json!({"alarms": alarms}))
    }
}

/// Fails if a TLS listener's certificate, or an authority that it trusts, expires within that time.
async fn certificate_expiration(caller: Caller, Path((count, unit)): Path<(String, String)>) -> Result {
    let count: u32 = count.parse().map_err(|_| ApiError::bad_request("Invalid expiration value."))?;
    let days = match &*unit {
        "days" => 1,
        "weeks" => 7,
        "months" => 30,
        "years" => 365,
        _ => {
            return Err(ApiError::bad_request(
                "Time unit not recognised. Supported units: days, weeks, months, years.",
            ));
        }
    };
    let horizon = SystemTime::now() + Duration::from_hours(24 * days) * count;
    let mut expiries = caller.node.tls.as_ref().map(|tls| tls.expiries()).unwrap_or_default();
    expiries.retain(|expiry| expiry.time < horizon);
    let listeners =
        caller.node.listeners.iter().filter(|(protocol, _)| Node::has_tls(protocol) && !expiries.is_empty());
    let expired: Vec<_> = listeners
        .map(|(protocol, address)| {
            let listener =
                json!({"node": caller.node.name, "protocol": protocol, "interface": address.ip(), "port": address.port()});
            merged(listener, describe_expiries(&expiries))
        })
        .collect();
    if expired.is_empty() {
        passed(Value::Null)
    } else {
        failed("Certificates expiring", json!({"expired": expired}))
    }
}

fn describe_expiries(expiries: &[Expiry]) -> Value {
    let mut files = json!({});
    for (key, is_authority) in [("certfile", false), ("cacertfile", true)] {
        let in_file = || expiries.iter().filter(move |expiry| expiry.is_authority == is_authority);
        files[key] = json!(in_file().next().map(|expiry| expiry.file.display().to_string()));
        files[format!("{key}_expires_on")] =
            in_file().map(|expiry| humantime::format_rfc3339_seconds(expiry.time).to_string()).collect();
    }
    files
}

async fn port_listener(caller: Caller, Path(port): Path<u16>) -> Result {
    let ports: Vec<_> = caller.node.listeners.iter().map(|(_, address)| address.port()).collect();
    if ports.contains(&port) {
        return passed(json!({"port": port}));
    }
    failed("No active listener", json!({"missing": port, "ports": ports}))
}

async fn protocol_listener(caller: Caller, Path(wanted): Path<String>) -> Result {
    let protocols: Vec<_> = caller.node.listeners.iter().map(|&(protocol, _)| protocol).collect();
    let wanted = wanted.to_lowercase();
    let usual_name = |name| match name {
        "amqp091" | "amqp0-9-1" | "amqp0_9_1" => "amqp",
        "amqps" | "amqp+tls" | "amqp+ssl" | "amqp/tls" => "amqp/ssl",
        "prometheus" => "http/prometheus",
        "management" | "http_api" | "http-api" => "http",
        name => name,
    };
    let missing: Vec<_> =
        wanted.split(',').map(usual_name).filter(|name| !protocols.contains(name)).collect();
    if missing.is_empty() {
        return passed(json!({"protocols": protocols}));
    }
    failed("No active listener", json!({"missing": missing, "protocols": protocols}))
}
