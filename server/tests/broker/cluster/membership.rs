//! Placing replicas, draining, rebalancing, removing, and going on without a majority.

use std::fs;

use serde_json::{Value, json};

use super::commands::command;
use super::{drain_when_back, leader_of, quorum, wait_for_replicas};
use crate::support::{Amqp, Cluster, Leveret, assert_contains, wait_until};

const QUORUM_CRITICAL: &str = "/api/health/checks/node-is-quorum-critical";
const LEADERLESS: &str = "/api/health/checks/quorum-queues-without-elected-leaders/vhost/%2F";

fn declare_with_message(node: &Leveret, queue: &str) {
    let mut client = node.amqp();
    client.declare_with(queue, &quorum());
    client.publish(queue, "kept");
}

#[track_caller]
fn wait_for_voters(node: &Leveret, queue: &str, expected: &[&str]) {
    wait_until(&format!("{queue} to be on {expected:?}"), || {
        let row = node.api().get(&format!("/api/queues/%2F/{queue}")).json();
        row["members"] == json!(expected) && row["online"] == row["members"] && row["messages"].is_number()
    });
}

fn column(node: &Leveret, key: &str) -> Value {
    node.cluster_status()["members"].as_array().unwrap().iter().map(|member| member[key].clone()).collect()
}

#[test]
fn a_queue_moves_with_its_messages_as_replicas_are_added_and_deleted() {
    let mut cluster = Cluster::start();
    let api = cluster[0].api();
    let arguments = json!({"x-queue-type": "quorum", "x-quorum-initial-group-size": 1});
    api.put("/api/queues/%2F/jobs", json!({"durable": true, "arguments": arguments, "node": "z"}))
        .expect(400);
    api.put("/api/queues/%2F/jobs", json!({"durable": true, "arguments": arguments, "node": "b"}))
        .expect(201);
    wait_for_voters(&cluster[0], "jobs", &["b"]);
    cluster[0].amqp().publish("jobs", "kept");
    assert_eq!(cluster[1].api().get(QUORUM_CRITICAL).expect(503).json()["queues"][0]["name"], "jobs");
    api.get(QUORUM_CRITICAL).expect(200);

    let route = "/api/queues/quorum/%2F/jobs";
    let delete = |body: &[u8]| api.request("DELETE", &format!("{route}/replicas/delete"), body);
    assert_contains(&delete(br#"{"node": "b"}"#).expect(400).body, "last replica");
    api.post(&format!("{route}/replicas/add"), json!({"node": "c"})).expect(204);
    delete(br#"{"node": "b"}"#).expect(202);
    wait_for_voters(&cluster[0], "jobs", &["c"]);
    let status = api.get(&format!("{route}/status")).json();
    assert_eq!((&status[0]["Node Name"], &status[0]["Raft State"]), (&json!("c"), &json!("leader")));

    for (node, strategy, expected) in
        [("a", "even", &["c"][..]), ("a", "all", &["a", "c"]), ("b", "even", &["a", "b", "c"])]
    {
        let choice = json!({"vhost_pattern": ".*", "queue_pattern": "^jo", "strategy": strategy});
        api.post(&format!("/api/queues/quorum/replicas/on/{node}/grow"), choice).expect(204);
        wait_for_voters(&cluster[0], "jobs", expected);
    }
    api.delete("/api/queues/quorum/replicas/on/c/shrink").expect(202);
    wait_for_voters(&cluster[0], "jobs", &["a", "b"]);
    cluster[2].stop();
    assert_eq!(drain_when_back(&cluster[0], "jobs"), ["kept"]);
    for what in ["replica added", "replica removed", "replicas added", "replicas removed"] {
        cluster[0].wait_for_log(&format!("audit: {what} "));
    }
}

#[test]
fn a_drained_node_leads_nothing_and_serves_nobody_until_it_is_revived_or_restarted() {
    let mut cluster = Cluster::start();
    (0..6).for_each(|number| declare_with_message(&cluster[0], &format!("q{number}")));
    let mut client = cluster[0].amqp();
    command(&cluster[0], "drain").success();
    assert_eq!(client.closed().code, 320);
    assert!(!cluster[0].is_ready());
    assert!(Amqp::try_connect(cluster[0].address("amqp"), "guest", "guest", "/").is_err());
    assert_eq!(column(&cluster[0], "leaders")[0], 0);
    assert_ne!(cluster[0].cluster_status()["leader"], "a");
    assert_eq!(cluster[1].api().get("/api/nodes/a").json()["being_drained"], true);
    // Its API goes on, and finds each queue where it is now led.
    let listed = cluster[0].api().get("/api/queues?sort=messages").json();
    let is_whole = |row: &Value| row["messages"] == 1 && row["node"] == row["leader"] && row["node"] != "a";
    assert_eq!(listed.as_array().unwrap().iter().filter(|row| is_whole(row)).count(), 6, "{listed}");
    let page = cluster[0].api().get("/api/leveret/queue?name=q0").expect(200).json();
    assert_eq!((&page["messages_ready"], page["node"] == "a"), (&json!(1), false));
    let replayed = cluster[0].api().post("/api/leveret/queues/%2F/q1/replay", json!({"to": "q2"}));
    assert_eq!(replayed.expect(200).json()["moved"], 1);

    command(&cluster[0], "drain b").success();
    assert_contains(&command(&cluster[0], "drain c").failure(), "no other node");
    command(&cluster[0], "revive b").success();
    assert!(cluster[1].is_ready());
    ["node drained", "node revived"]
        .iter()
        .for_each(|what| cluster[0].wait_for_log(&format!("audit: {what}")));
    cluster[0].restart();
    assert!(cluster[0].is_ready());
    wait_for_replicas(&cluster, 6);
    command(&cluster[2], "rebalance").success();
    wait_until("even leaders", || column(&cluster[2], "leaders") == json!([2, 2, 2]));
    cluster[2].wait_for_log("audit: leaders rebalanced");
    assert_eq!(cluster[0].amqp().drain("q0"), ["kept"]);
}

#[test]
fn a_running_node_is_removed_once_its_replicas_have_moved() {
    let mut cluster = Cluster::start();
    declare_with_message(&cluster[2], "three");
    let mut client = cluster[2].amqp();
    client.declare_with("one", &quorum().with("x-quorum-initial-group-size", 1));
    client.publish("one", "kept");
    cluster.add(&[]).restart();

    command(&cluster[0], "remove c").success();
    assert!(!cluster[2].wait().success());
    wait_for_voters(&cluster[0], "three", &["a", "b", "d"]);
    assert!(["three", "one"].iter().all(|queue| cluster[3].amqp().drain(queue) == ["kept"]));
}

#[test]
fn a_survivor_serves_its_messages_again_only_once_it_is_forced() {
    let mut cluster = Cluster::start();
    declare_with_message(&cluster[0], "jobs");
    assert_contains(&command(&cluster[0], "force --yes").failure(), "no need");
    assert_contains(&command(&cluster[0], "force --queue jobs --yes").failure(), "lacks a majority");
    cluster[0].api().get("/api/health/checks/reached-target-cluster-size").expect(200);
    let survivor = leader_of(&cluster[0], "jobs");
    let [first, second] = [1, 2].map(|offset| (survivor + offset) % 3);
    cluster[first].kill();
    wait_until("the node to be critical", || cluster[survivor].api().get(QUORUM_CRITICAL).status == 503);
    cluster[survivor].api().get("/api/health/checks/reached-target-cluster-size").expect(503);
    cluster[second].kill();
    for node in [first, second] {
        fs::remove_dir_all(cluster[node].data_dir()).unwrap();
        cluster[node].spawn();
    }
    wait_until("the lease to end", || !cluster[survivor].is_ready());

    let warning = command(&cluster[survivor], "force").failure();
    assert!(warning.contains("will be lost") && warning.contains("nothing was changed"), "{warning}");
    assert_contains(&command(&cluster[survivor], "force --yes").success(), "1 queue(s) still lack");
    cluster.iter_mut().for_each(Leveret::wait_until_ready);
    assert_eq!(cluster[first].api().get(LEADERLESS).expect(503).json()["queues"][0]["name"], "jobs");
    assert_eq!(cluster[first].api().get("/api/queues/%2F/jobs").json()["state"], "down");
    assert_contains(&command(&cluster[first], "force --all-queues").failure(), "will be lost");
    command(&cluster[first], "force --all-queues --yes").success();
    wait_for_voters(&cluster[second], "jobs", &["a", "b", "c"]);
    cluster[survivor].wait_for_log("audit: cluster forced");
    cluster[first].wait_for_log("audit: queue forced");
    cluster[survivor].stop();
    assert_eq!(drain_when_back(&cluster[second], "jobs"), ["kept"]);
}

#[test]
fn the_only_node_of_a_cluster_is_forced_past_its_own_damage() {
    let mut cluster = Cluster::prepare(&[]);
    let address = cluster.addresses[0].to_string();
    cluster.set_flags(0, &["--peers", &address]);
    let node = &mut cluster[0];
    node.restart();
    declare_with_message(node, "jobs");
    node.stop();
    fs::remove_file(node.data_dir().join("messages/manifest")).unwrap();
    node.spawn();
    node.wait_for_log("listener=http");
    assert_contains(&command(node, "status").success(), "has lost data");
    command(node, "force --yes").success();
    node.wait_until_ready();
    assert_eq!(drain_when_back(node, "jobs"), ["kept"]);
}
