//! RabbitMQ's management HTTP API.
//!
//! What exists is read from a topology snapshot, and live figures from each node's reports. A change
//! passes the checks that its AMQP method would. Whatever moves messages uses a real AMQP connection.

mod bindings;
mod body;
mod caller;
mod channels;
mod cluster;
mod connections;
mod consumers;
mod definitions;
mod error;
mod exchanges;
mod figures;
mod form;
mod got;
mod health;
mod listing;
mod log_level;
mod messages;
mod node;
mod nodes;
mod origin;
mod overview;
mod parameters;
mod permissions;
mod policies;
mod queues;
mod replicas;
mod trail;
mod users;
mod vhosts;
pub mod view;
mod warnings;

use std::sync::Arc;

use axum::extract::Request;
use axum::http::StatusCode;
use axum::{Extension, Router, middleware};
use tower::ServiceExt;

pub use self::body::Body;
pub use self::caller::{Caller, session_of};
pub use self::connections::{close as close_connection, find as find_connection};
pub use self::error::ApiError;
pub use self::figures::message_stats;
pub use self::listing::ListQuery;
pub use self::messages::write_properties;
pub use self::node::Node;
pub use self::origin::refuse_rebound_pages;

type Result<T = axum::response::Response> = std::result::Result<T, ApiError>;

/// Everything under `/api`, and `more`, whose handlers may then take a [`Caller`] too.
pub fn routes(node: Arc<Node>, more: Router) -> Router {
    more.nest_service("/api", management_routes().map_request(normalize))
        .layer(Extension(node))
        .layer(middleware::from_fn(view::name_silent_nodes))
        .layer(middleware::from_fn(warnings::name_ignored_fields))
        .layer(middleware::from_fn(trail::watch))
        .layer(middleware::map_request(origin::refuse_foreign_changes))
}

fn management_routes() -> Router {
    bindings::routes()
        .merge(channels::routes())
        .merge(cluster::routes())
        .merge(connections::routes())
        .merge(consumers::routes())
        .merge(definitions::routes())
        .merge(exchanges::routes())
        .merge(health::routes())
        .merge(log_level::routes())
        .merge(messages::routes())
        .merge(nodes::routes())
        .merge(overview::routes())
        .merge(parameters::routes())
        .merge(permissions::routes())
        .merge(policies::routes())
        .merge(queues::routes())
        .merge(replicas::routes())
        .merge(users::routes())
        .merge(vhosts::routes())
        .fallback(async || ApiError::missing())
}

/// RabbitMQ ignores a trailing slash, and takes an empty name for the default exchange's.
fn normalize(mut request: Request) -> Request {
    let uri = request.uri();
    if uri.path().ends_with('/') || uri.path().contains("//") {
        let path = uri.path().trim_end_matches('/').replace("//", "/amq.default/");
        if let Ok(uri) = format!("{path}?{}", uri.query().unwrap_or_default()).parse() {
            *request.uri_mut() = uri;
        }
    }
    request
}

/// The status of a PUT.
fn created_unless(existed: bool) -> StatusCode {
    if existed { StatusCode::NO_CONTENT } else { StatusCode::CREATED }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{page, replay};

    /// A router tells its paths only in its debug output.
    fn paths(router: &Router) -> Vec<String> {
        let dump = format!("{router:?}");
        let quoted = dump.split('"').skip(1).step_by(2);
        quoted
            .filter(|path| path.len() > 1 && path.starts_with('/') && !path.contains('*'))
            .map(String::from)
            .collect()
    }

    fn fits(pattern: &str, path: &str) -> bool {
        let (wanted, given) = (pattern.split('/'), path.split('/'));
        wanted.clone().count() == given.clone().count()
            && wanted.zip(given).all(|(wanted, given)| wanted == given || wanted.starts_with('{'))
    }

    /// The tests of logins and of the audit trail go by the snapshot, so a route that it lacks would escape both.
    #[test]
    fn the_snapshot_has_every_route() {
        let snapshot = include_str!("../../tests/broker/snapshots/routes.txt");
        let known: Vec<_> = snapshot.lines().filter_map(|line| line.split_whitespace().nth(1)).collect();
        let mut routes: Vec<_> =
            paths(&management_routes()).iter().map(|path| format!("/api{path}")).collect();
        routes.extend(paths(&page::routes().merge(replay::routes())));
        routes.retain(|route| route.starts_with("/api/"));
        assert!(routes.len() > 80, "axum's debug output has changed: {routes:?}");
        routes.retain(|route| !known.iter().any(|path| fits(route, path)));
        assert!(routes.is_empty(), "add to routes.txt: {routes:?}");
    }
}
