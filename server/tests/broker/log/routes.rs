//! Every route that changes something leaves a line in the audit trail.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::SocketAddr;

use leveret_wire::method::BasicConsume;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::{count, has, line_with, lines, start};
use crate::support::{Amqp, Http, wait_for};

/// It is every password, and the contents of every message and parameter.
const SECRET: &str = "hunter2";

/// A request as `routes.txt` writes it, its body, what the trail calls it, and the other fields of that line.
type Case = (&'static str, Value, &'static str, Value);

/// In an order in which each can succeed.
#[rustfmt::skip]
fn cases() -> Vec<Case> {
    let none = || Value::Null;
    let policy = || json!({"pattern": "^Q$", "definition": {"max-length": 5}});
    let policy_line = || json!({"vhost": "V", "policy": "P", "pattern": "^Q$", "definition": r#"{"max-length":5}"#});
    let topic = || json!({"exchange": "X", "write": "^w", "read": "^r"});
    let topic_line = || json!({"vhost": "V", "user": "U", "exchange": "X"});
    let key = || json!({"routing_key": "KEY"});
    let binding = |to| json!({"vhost": "V", "source": "X", "destination": to, "routing_key": "KEY"});
    let message = json!({"routing_key": "KEY", "payload": SECRET, "payload_encoding": "string", "properties": {}});
    let get = json!({"count": 1, "ackmode": "ack_requeue_true", "encoding": "auto"});
    let shovel = json!({"value": {"src-uri": format!("amqp://u:{SECRET}@host")}});
    let users = |name| json!({"users": [{"name": name, "password": SECRET, "tags": "monitoring"}]});
    let queues = || json!({"queues": [{"name": "imported"}]});
    let (vhost, queue) = (|| json!({"vhost": "V"}), || json!({"vhost": "V", "queue": "Q"}));
    vec![
        ("PUT /api/vhosts/V", none(), "vhost created", vhost()),
        ("POST /api/vhosts/V/deletion/protection", none(), "vhost changed", json!({"protected": true})),
        ("DELETE /api/vhosts/V/deletion/protection", none(), "vhost changed", json!({"protected": false})),
        ("PUT /api/vhost-limits/V/NAME", json!({"value": 9}), "vhost limit set", json!({"vhost": "V", "value": 9})),
        ("DELETE /api/vhost-limits/V/NAME", none(), "vhost limit cleared", json!({"limit": "max-connections"})),

        ("PUT /api/users/U", json!({"password": SECRET, "tags": ""}), "user created", json!({"user": "U", "credential": "set"})),
        ("PUT /api/users/U", json!({"tags": "administrator"}), "user changed", json!({"tags": "administrator", "credential": "none"})),
        ("PUT /api/user-limits/U/NAME", json!({"value": 9}), "user limit set", json!({"user": "U", "value": 9})),
        ("DELETE /api/user-limits/U/NAME", none(), "user limit cleared", json!({"user": "U"})),
        ("PUT /api/permissions/V/U", json!({"configure": "c", "write": "w", "read": "r"}), "permissions set", json!({"user": "U", "read": "r"})),
        ("PUT /api/topic-permissions/V/U", topic(), "topic permissions set", topic()),
        ("DELETE /api/topic-permissions/V/U/X", none(), "topic permissions cleared", topic_line()),
        ("PUT /api/topic-permissions/V/U", topic(), "topic permissions set", topic_line()),
        ("DELETE /api/topic-permissions/V/U", none(), "topic permissions cleared", topic_line()),
        ("DELETE /api/permissions/V/U", none(), "permissions cleared", json!({"vhost": "V", "user": "U"})),

        ("PUT /api/policies/V/P", policy(), "policy set", policy_line()),
        ("DELETE /api/policies/V/P", none(), "policy deleted", json!({"policy": "P"})),
        ("PUT /api/operator-policies/V/P", policy(), "operator policy set", policy_line()),
        ("DELETE /api/operator-policies/V/P", none(), "operator policy deleted", json!({"policy": "P"})),
        ("PUT /api/parameters/COMPONENT/V/P", shovel, "parameter set", json!({"component": "shovel", "name": "P"})),
        ("DELETE /api/parameters/COMPONENT/V/P", none(), "parameter deleted", json!({"name": "P"})),
        ("PUT /api/global-parameters/P", json!({"value": SECRET}), "global parameter set", json!({"name": "P"})),
        ("DELETE /api/global-parameters/P", none(), "global parameter deleted", json!({"name": "P"})),
        ("PUT /api/cluster-name", json!({"name": "east"}), "global parameter set", json!({"value": "east"})),

        ("PUT /api/queues/V/Q", none(), "queue declared", queue()),
        ("PUT /api/exchanges/V/X", none(), "exchange declared", json!({"exchange": "X"})),
        ("POST /api/bindings/V/e/X/e/X", key(), "binding added", binding("X")),
        ("DELETE /api/bindings/V/e/X/e/X/KEY", none(), "binding deleted", binding("X")),
        ("POST /api/bindings/V/e/X/q/Q", key(), "binding added", binding("Q")),
        ("POST /api/exchanges/V/X/publish", message, "message published", json!({"exchange": "X", "routed": true})),
        ("POST /api/queues/V/Q/get", get, "messages taken", json!({"queue": "Q", "messages": 1})),
        ("POST /api/leveret/queues/V/Q/replay", json!({}), "dead letters replayed", json!({"moved": 0, "kept": 1})),
        ("DELETE /api/queues/V/Q/contents", none(), "queue purged", json!({"queue": "Q", "messages": 1})),
        ("DELETE /api/bindings/V/e/X/q/Q/KEY", none(), "binding deleted", binding("Q")),
        ("DELETE /api/exchanges/V/X", none(), "exchange deleted", json!({"exchange": "X"})),
        ("DELETE /api/queues/V/Q", none(), "queue deleted", queue()),

        ("DELETE /api/leveret/channels/C/consumers/TAG", none(), "consumer closed", json!({"connection": "worker", "consumer": "TAG"})),
        ("DELETE /api/connections/C", none(), "connection closed", json!({"connection": "worker", "user": "guest"})),
        ("POST /api/leveret/connections/C/crash", none(), "connection closed", json!({"reason": "Crashed from the live page"})),
        ("DELETE /api/connections/username/U", none(), "connection closed", json!({"connection": "worker"})),

        ("POST /api/definitions", users("first"), "user created", json!({"user": "first", "tags": "monitoring"})),
        ("PUT /api/definitions", users("second"), "definitions imported", json!({})),
        ("POST /api/definitions/V", queues(), "definitions imported", json!({})),
        ("PUT /api/definitions/V", queues(), "definitions imported", json!({})),
        ("POST /api/users/bulk-delete", json!({"users": ["first", "second"]}), "user deleted", json!({"user": "second"})),
        ("DELETE /api/users/U", none(), "user deleted", json!({"user": "U"})),
        ("DELETE /api/vhosts/V", none(), "vhost deleted", json!({"vhost": "V", "queues": 1})),
        ("PUT /api/leveret/log-level", json!({"level": "error"}), "log level changed", json!({"from": "info", "to": "error"})),
    ]
}

#[test]
fn the_table_has_every_route_that_changes_something() {
    let mut routes = BTreeSet::new();
    for line in include_str!("../snapshots/routes.txt").lines() {
        let words: Vec<_> = line.split_whitespace().collect();
        let changing = words[3..].iter().filter(|method| **method != "GET");
        routes.extend(changing.map(|method| format!("{method} {}", words[1])));
    }
    // These have an effect only in a cluster, whose tests look for their lines.
    routes.retain(|route| {
        !["/leveret/cluster/", "/queues/quorum/", "/rebalance/"].iter().any(|it| route.contains(it))
    });
    assert_eq!(routes, cases().iter().map(|(request, ..)| request.to_string()).collect());
}

#[test]
fn each_change_is_logged_with_its_actor_and_address_and_no_secret() {
    let mut broker = start();
    broker.api().put("/api/users/ops", json!({"password": SECRET, "tags": "administrator"})).expect(201);
    let hash = broker.api().get("/api/users/ops").json()["password_hash"].take();
    let api = broker.api().login("ops", SECRET).header("x-forwarded-for", "claimed, 192.0.2.7");
    broker.amqp().declare("jobs");

    for (request, body, what, mut fields) in cases() {
        let (method, path) = request.split_once(' ').unwrap();
        let mut worker = Amqp::named(broker.address("amqp"), "worker");
        worker.call(&BasicConsume { queue: "jobs", consumer_tag: "TAG", ..Default::default() });
        let connection = format!("{} -> {}", worker.local_address(), broker.address("amqp"));
        let encode = |name: &str| utf8_percent_encode(name, NON_ALPHANUMERIC).to_string();
        let path = path
            .replace("/NAME", "/max-connections")
            .replace("/COMPONENT", "/shovel")
            .replace("/username/U", "/username/guest")
            .replace("/channels/C", &format!("/channels/{}", encode(&format!("{connection} (1)"))))
            .replace("/connections/C", &format!("/connections/{}", encode(&connection)));

        let earlier = lines(&broker).len();
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let response = api.request(method, &path, body.as_bytes());
        assert!(response.status < 300, "{request}: {response:?}");
        fields["message"] = format!("audit: {what}").into();
        let line = wait_for(&format!("{fields} for {request}"), || {
            lines(&broker).into_iter().skip(earlier).find(|line| has(line, &fields))
        });
        assert!(has(&line, &json!({"actor": "ops", "forwarded_for": "192.0.2.7"})), "{line}");
        assert!(line["client"].as_str().unwrap().parse::<SocketAddr>().unwrap().port() > 0, "{line}");
    }
    broker.stop();
    let log = broker.log();
    assert!(!log.contains(SECRET) && !log.contains(hash.as_str().unwrap()), "{log}");
    assert_eq!(count(&broker, json!({"message": "audit: queue purged"})), 1);
}

#[test]
fn a_request_whose_handler_logs_nothing_or_never_ends_is_in_the_trail_all_the_same() {
    let mut broker = start();
    let path = "/api/connections/username/nobody";
    broker.api().delete(path).expect(204);
    line_with(&broker, json!({"message": "audit: request carried out", "actor": "guest", "path": path}));

    // The broker asks for the body once it has checked the login.
    let mut socket = Amqp::socket(broker.address("http")).unwrap();
    let login = "Authorization: Basic Z3Vlc3Q6Z3Vlc3Q=";
    let body = "Content-Length: 2\r\nExpect: 100-continue";
    write!(socket, "PUT /api/vhosts/late HTTP/1.1\r\nHost: localhost\r\n{login}\r\n{body}\r\n\r\n").unwrap();
    socket.read_exact(&mut [0; 12]).unwrap();
    broker.stop();
    let message = "audit: request cut short, and it may have taken effect";
    line_with(&broker, json!({"message": message, "actor": "guest", "path": "/api/vhosts/late"}));
}

#[test]
fn a_refused_change_is_logged_as_refused_and_not_as_made() {
    let mut broker = start();
    broker.api().put("/api/users/viewer", json!({"password": SECRET, "tags": "monitoring"})).expect(201);
    broker.api().login("viewer", SECRET).delete("/api/users/guest").expect(401);
    broker.stop();
    let refusal =
        json!({"message": "request refused", "actor": "viewer", "path": "/api/users/guest", "status": 401});
    line_with(&broker, refusal);
    assert_eq!(count(&broker, json!({"actor": "viewer"})), 1);
}

#[test]
fn refused_logins_are_logged_at_a_bounded_rate_and_the_rest_are_counted() {
    const TRIES: u64 = 100;
    let mut broker = start();
    Http::new(broker.address("http")).get("/api/overview").expect(401);
    for _ in 0..TRIES {
        broker.api().login("guest", SECRET).get("/api/overview").expect(401);
    }
    assert!(Amqp::try_connect(broker.address("amqp"), "nobody", SECRET, "/").is_err());
    broker.stop();

    let refused = |user, protocol, reason| {
        count(
            &broker,
            json!({"message": "audit: login refused", "user": user, "protocol": protocol, "reason": reason}),
        )
    };
    assert_eq!(refused("nobody", "amqp", "there is no such user"), 1, "another's flood hides nothing");
    let written = refused("guest", "http", "the password is wrong");
    assert_eq!(count(&broker, json!({"protocol": "http"})), written, "a request with no login is no failure");
    let summaries = lines(&broker)
        .into_iter()
        .filter(|line| has(line, &json!({"kind": "refused logins", "user": "guest"})));
    let omitted: u64 = summaries.map(|line| line["lines"].as_u64().unwrap()).sum();
    assert!(written >= 10 && omitted > 0, "{written} written and {omitted} left out");
    assert_eq!(written as u64 + omitted, TRIES);
    assert!(!broker.log().contains(SECRET));
}
