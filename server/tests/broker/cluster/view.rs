//! The management API on any node answers for the whole cluster.

use serde_json::{Value, json};

use crate::admin::admin;
use crate::replay::{ROUTE, let_die};
use crate::support::{Amqp, Cluster, Http, Signal, assert_contains, wait_for, wait_until};

fn name_of(api: &Http) -> String {
    api.get("/api/overview").json()["node"].as_str().unwrap().into()
}

fn column(api: &Http, path: &str, pointer: &str) -> Vec<Value> {
    let list = api.get(path).expect(200).json();
    let rows = list.get("items").unwrap_or(&list).as_array().unwrap();
    rows.iter().map(|row| row.pointer(pointer).cloned().unwrap_or_default()).collect()
}

fn in_path(name: &Value) -> String {
    name.as_str().unwrap().replace(' ', "%20").replace('>', "%3E")
}

/// Node N gets the queue `qN`, with N + 1 messages.
fn fill_a_queue_on_each(cluster: &Cluster) {
    for (index, node) in cluster.iter().enumerate() {
        let (mut client, queue) = (node.amqp(), format!("q{index}"));
        client.declare(&queue);
        client.publish_all(&queue, vec!["body"; index + 1]);
        client.close();
    }
}

#[test]
fn every_node_lists_sorts_and_sums_what_all_nodes_have() {
    let cluster = Cluster::start();
    let names = Vec::from_iter(cluster.iter().map(|node| name_of(&node.api())));
    fill_a_queue_on_each(&cluster);
    let mut worker = Amqp::named(cluster[1].address("amqp"), "worker");
    worker.consume("q2", 2);
    (0..2).for_each(|_| drop(worker.delivery()));

    for api in cluster.iter().map(|node| node.api()) {
        assert_eq!(column(&api, "/api/nodes", "/name"), names);
        assert_eq!(column(&api, "/api/nodes", "/running"), [true; 3]);
        assert_eq!(column(&api, "/api/queues", "/node"), names);
        assert_eq!(column(&api, "/api/queues", "/messages_ready"), [1, 2, 1]);
        assert_eq!(
            column(&api, "/api/queues?sort=messages&sort_reverse=true&page=2&page_size=2", "/name"),
            ["q0"]
        );
        assert_eq!(column(&api, "/api/connections", "/node"), names[1..2]);
        assert_eq!(column(&api, "/api/channels", "/messages_unacknowledged"), [2]);
        assert_eq!(column(&api, "/api/consumers", "/channel_details/node"), names[1..2]);
        assert_eq!(column(&api, "/api/vhosts", "/messages"), [6]);
        assert_eq!(api.get("/api/exchanges/%2F/amq.default").json()["message_stats"]["publish_in"], 6);

        let overview = api.get("/api/overview");
        assert_eq!((overview.warnings(), &overview.json()["silent_nodes"]), (vec![], &json!([])));
        let totals = &overview.json()["object_totals"];
        assert_eq!([&totals["queues"], &totals["connections"], &totals["consumers"]], [3, 1, 1]);
        let holder = &api.get("/api/leveret/queue?name=q2").json()["holders"][0];
        assert_eq!((&holder["unacked"], &holder["connection"]["label"]), (&json!(2), &json!("worker")));
        assert_eq!(column(&api, "/api/leveret/peek?name=q1", "/redelivered"), [false; 2]);
        assert_eq!(api.get("/api/leveret/messages?name=q1").json()["read"], 2);
    }

    // The user's rights hold for what other nodes report.
    let api = cluster[0].api();
    api.put("/api/users/clerk", json!({"password": "secret", "tags": "management"})).expect(201);
    for path in ["/api/connections", "/api/channels", "/api/consumers", "/api/queues"] {
        assert_eq!(api.login("clerk", "secret").get(path).json(), json!([]), "{path}");
    }
    assert_contains(&admin(&cluster[2], &["status"]).success(), &format!("{}, Leveret", names[2]));
}

#[test]
fn any_node_acts_on_the_clients_and_queues_of_another() {
    let cluster = Cluster::start();
    let (api, mut client) = (cluster[0].api(), cluster[2].amqp());
    client.declare("dead");
    client.close();
    let mut client = cluster[1].amqp();
    let_die(&mut client, "orders", &["first", "second", "third"]);

    let letters = api.get("/api/leveret/messages?name=dead").json();
    assert_eq!(
        api.post(ROUTE, json!({"ids": [letters["messages"][1]["id"]]})).expect(200).json()["moved"],
        1
    );
    assert_eq!(api.post(ROUTE, json!({})).expect(200).json()["moved"], 2);
    let get = json!({"count": 1, "ackmode": "ack_requeue_false", "encoding": "auto"});
    assert_eq!(api.post("/api/queues/%2F/orders/get", get).json()[0]["payload"], "second");

    client.consume("orders", 0);
    (0..2).for_each(|_| drop(client.delivery()));
    let connection = wait_for("the API's own connections to end", || {
        <[_; 1]>::try_from(column(&api, "/api/connections", "/name")).ok()
    });
    let crash = api.post(&format!("/api/leveret/connections/{}/crash", in_path(&connection[0])), json!({}));
    assert_eq!(crash.expect(200).json()["requeued"], 2);
    assert_contains(&client.closed().text, "Crashed from the live page");

    api.delete("/api/queues/%2F/orders/contents").expect(204);
    assert_eq!(column(&api, "/api/queues", "/messages"), [0, 0]);
}

#[test]
fn a_node_that_does_not_answer_is_named_and_the_rest_is_still_shown() {
    let cluster = Cluster::start();
    fill_a_queue_on_each(&cluster);
    let (api, frozen) = (cluster[0].api(), name_of(&cluster[2].api()));
    cluster[2].signal(Signal::STOP);

    let overview = api.get("/api/overview").expect(200);
    assert_contains(&overview.warnings().concat(), &format!("node '{frozen}' did not answer"));
    let overview = overview.json();
    assert_eq!(overview["silent_nodes"], json!([frozen]));
    assert_eq!([&overview["object_totals"]["queues"], &overview["queue_totals"]["messages"]], [3, 3]);
    assert_eq!(column(&api, "/api/nodes", "/running"), [true, true, false]);
    assert_eq!(column(&api, "/api/queues", "/state"), ["running", "running", "down"]);
    assert_eq!(column(&api, "/api/queues?sort=messages", "/name"), ["q2", "q0", "q1"]);
    assert_eq!(api.get("/api/vhosts/%2F").json()["cluster_state"][&frozen], "nodedown");
    api.get("/api/leveret/queue?name=q2").expect(503);

    cluster[2].signal(Signal::CONT);
    wait_until("the node to answer again", || column(&api, "/api/queues", "/messages") == [1, 2, 3]);
}

#[test]
fn a_replicated_queue_passes_for_a_delay_queue_only_until_it_has_had_a_consumer() {
    let cluster = Cluster::start();
    let (mut client, api) = (cluster[0].amqp(), cluster[1].api());
    let expect = |diagnosis| {
        wait_until(diagnosis, || api.get("/api/queues/%2F/delay").json()["diagnosis"] == diagnosis);
    };
    let arguments = super::quorum().with("x-message-ttl", 86_400_000).with("x-dead-letter-exchange", "");
    client.declare_with("delay", &arguments);
    client.publish_all("delay", vec!["body"]);
    expect("delaying");
    client.consume("delay", 1);
    client.close();
    expect("no_consumers");
}
