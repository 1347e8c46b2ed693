//! `leveret cluster`, the metrics of links, and the demo.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use rustix::process::{Pid, kill_process};
use serde_json::{Value, json};

use super::ready_in;
use crate::support::{
    Cluster, Finished, Http, KillOnDrop, Leveret, Signal, assert_contains, leveret, run, wait_for, wait_until,
};

pub(super) fn command(node: &Leveret, words: &str) -> Finished {
    let url = format!("http://{}", node.address("http"));
    run(leveret().arg("cluster").args(words.split(' ')).args(["--url", &url]))
}

#[test]
fn status_says_who_is_there_and_remove_forgets_a_node_that_has_gone() {
    let mut cluster = Cluster::start();
    cluster[2].amqp().declare("lost");
    cluster[0].wait_for_members("a b c");
    assert_contains(&command(&cluster[0], "remove c --yes").failure(), "running");
    assert_contains(&command(&cluster[0], "remove z").failure(), "no member");

    cluster[2].kill();
    cluster[0].wait_for_members("a b c?");
    let status = command(&cluster[0], "status").success();
    let row = status.lines().find(|line| line.starts_with("c ")).unwrap();
    let address = cluster.addresses[2].to_string();
    assert_eq!(row.split_whitespace().collect::<Vec<_>>(), ["c", &address, "down", "voter", "1", "0", "0"]);

    assert_contains(&command(&cluster[0], "remove c").failure(), "--yes");
    cluster[0].api().put("/api/users/viewer", json!({"password": "p", "tags": "monitoring"})).expect(201);
    cluster[0].api().login("viewer", "p").delete("/api/leveret/cluster/members/c").expect(401);
    command(&cluster[0], "remove c --yes").success();
    cluster[0].wait_for_log(r#"audit: node removed"#);
    cluster[1].wait_for_members("a b");
    assert_eq!(ready_in(&cluster[1], "lost"), Err(404));
    assert_eq!(cluster[1].amqp().declare("lost"), 0);

    assert_contains(&cluster[2].try_restart().unwrap_err(), "removed");
    let status: Value = serde_json::from_str(&command(&cluster[1], "status --json").success()).unwrap();
    assert_eq!((&status["node"], status["members"].as_array().unwrap().len()), (&json!("b"), 2));
}

#[test]
fn a_lone_broker_says_that_it_is_in_no_cluster() {
    let broker = Leveret::start_with(&["--node-name", "solo"]);
    assert_contains(&command(&broker, "status").success(), "solo is not in a cluster");
    assert_contains(&command(&broker, "remove solo --yes").failure(), "not in a cluster");
}

#[test]
fn each_node_counts_its_own_links() {
    let mut cluster = Cluster::start();
    cluster[1].amqp().declare("jobs");
    cluster[0].amqp().publish("jobs", vec![7; 1 << 20]);
    let bytes = |node: usize, name, peer| cluster[node].metrics().sum(name, &[("peer", peer)]);
    assert!(bytes(0, "leveret_cluster_sent_bytes_total", "b") > f64::from(1 << 20));
    assert!(bytes(1, "leveret_cluster_received_bytes_total", "a") > f64::from(1 << 20));
    assert!(bytes(0, "leveret_cluster_sent_bytes_total", "c") < f64::from(1 << 20));

    cluster[0].wait_for_metric("leveret_cluster_member_up", &[("member", "b")], 1.0);
    cluster[1].kill();
    cluster[0].wait_for_metric("leveret_cluster_member_up", &[("member", "b")], 0.0);
    cluster[0].wait_for_metric("leveret_cluster_links", &[("peer", "b")], 0.0);
    cluster[0].wait_for_metric("leveret_cluster_serving", &[], 1.0);
}

#[test]
fn the_demo_spreads_its_traffic_over_three_nodes_and_leaves_nothing() {
    let scratch = tempfile::tempdir().unwrap();
    let mut command = leveret();
    command.args(["demo", "--nodes", "3", "--amqp", "0", "--http", "0", "--metrics", "off"]);
    command.env("TMPDIR", scratch.path()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut demo = KillOnDrop(command.spawn().unwrap());
    let mut lines = BufReader::new(demo.0.stdout.take().unwrap()).lines().map(Result::unwrap);
    let address = lines.find_map(|line| line.strip_prefix("Open http://")?.split('/').next()?.parse().ok());
    let api = Http::new(address.expect("the page's address is printed")).login("guest", "guest");

    let nodes_of = |list: &str| -> BTreeSet<String> {
        api.get(list).json().as_array().unwrap().iter().map(|item| item["node"].to_string()).collect()
    };
    wait_until("clients on every node", || nodes_of("/api/connections").len() == 3);
    wait_until("queues on every node", || nodes_of("/api/queues").len() == 3);
    let orders = || api.get("/api/queues/%2F/orders").json();
    wait_until("acks", || orders()["message_stats"]["ack"].as_u64() > Some(100));
    assert_eq!(orders()["members"].as_array().map(Vec::len), Some(3));

    kill_process(Pid::from_child(&demo.0), Signal::INT).unwrap();
    assert!(wait_for("the demo to stop", || demo.0.try_wait().unwrap()).success());
    assert_eq!(std::fs::read_dir(scratch.path()).unwrap().count(), 0);
}
