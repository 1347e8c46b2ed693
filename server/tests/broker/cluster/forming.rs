//! Founding a cluster, and joining one.

use std::fs;
use std::net::TcpStream;

use serde_json::json;

use super::{drain_when_back, quorum, wait_for_replicas};
use crate::support::{Amqp, Cluster, Leveret, SECRET, free_addresses};

#[test]
fn founders_wait_for_each_other_and_take_no_client_meanwhile() {
    let (mut cluster, [amqp]) = (Cluster::prepare(&[]), free_addresses());
    let secret_file = cluster[2].path("secret");
    fs::write(&secret_file, format!("{SECRET}\n")).unwrap();
    let [peers, address] = [
        cluster.addresses.iter().rev().map(ToString::to_string).collect::<Vec<_>>().join(","),
        cluster.addresses[2].to_string(),
    ];
    let (amqp_flag, secret_file) = (amqp.to_string(), secret_file.to_str().unwrap());
    let own = ["--node-name", "c", "--amqp", &amqp_flag, "--cluster-secret-file", secret_file];
    cluster[2].set_flags(&[&own[..], &["--cluster", &address, "--peers", &peers]].concat());
    for node in [2, 0] {
        cluster[node].spawn();
        cluster[node].wait_for_log("listener=http");
        cluster[node].wait_for_log("cannot reach a node");
        assert!(!cluster[node].is_ready());
    }
    assert!(TcpStream::connect(amqp).is_err());

    // A node that is still waiting stops when it is told to.
    cluster[0].stop();
    cluster[..2].iter_mut().for_each(Leveret::spawn);
    cluster.iter_mut().for_each(Leveret::wait_until_ready);
    for node in cluster.iter() {
        node.wait_for_members("a b c");
        assert!(node.is_ready());
        assert_eq!(node.cluster_status()["id"], cluster[0].cluster_status()["id"]);
    }
}

#[test]
fn a_lone_broker_becomes_a_founder_with_its_users_and_messages() {
    let mut cluster = Cluster::prepare(&[]);
    cluster[1].set_flags(&[]);
    cluster[1].restart();
    cluster[1].api().put("/api/vhosts/old", json!({})).expect(201);
    let mut client = cluster[1].amqp();
    client.declare("jobs");
    client.publish_all("jobs", ["one", "two"]);
    client.declare_with("replicated", &quorum());
    client.publish("replicated", "three");
    cluster[1].stop();

    cluster.set_flags(1, &[]);
    cluster.start_all();
    Amqp::try_connect(cluster[0].address("amqp"), "guest", "guest", "old").unwrap();
    assert_eq!(cluster[2].amqp().drain("jobs"), ["one", "two"]);
    wait_for_replicas(&cluster, 1);
    cluster[1].kill();
    assert_eq!(drain_when_back(&cluster[2], "replicated"), ["three"]);
}

#[test]
fn a_node_joins_later_through_any_member_and_learns_all_that_is_there() {
    let mut cluster = Cluster::start();
    let mut client = cluster[0].amqp();
    client.declare("jobs");
    client.publish("jobs", "early");
    let member = cluster.addresses[2].to_string();
    cluster.add(&["--peers", &member]).restart();
    assert_eq!(cluster[3].amqp().drain("jobs"), ["early"]);
    cluster[1].wait_for_members("a b c d");
}

#[test]
fn a_wiped_node_founds_nothing_and_takes_its_old_place() {
    let mut cluster = Cluster::start();
    let id = cluster[0].cluster_status()["id"].take();
    let mut client = cluster[1].amqp();
    client.declare("jobs");
    client.publish("jobs", "kept");
    cluster.iter_mut().for_each(Leveret::kill);

    fs::remove_dir_all(cluster[0].data_dir()).unwrap();
    cluster[0].spawn();
    cluster[0].wait_for_log("listener=http");
    cluster[0].wait_for_log("cannot reach a node");
    assert!(!cluster[0].is_ready());
    cluster[1..].iter_mut().for_each(Leveret::spawn);
    cluster.iter_mut().for_each(Leveret::wait_until_ready);
    cluster[2].wait_for_members("a b c");
    assert_eq!(cluster[0].cluster_status()["id"], id);
    assert_eq!(drain_when_back(&cluster[0], "jobs"), ["kept"]);
}

#[test]
fn every_founder_may_load_the_same_definitions() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let definitions = json!({
        "vhosts": [{"name": "/"}],
        "users": [{"name": "app", "password": "hush", "tags": ""}],
        "permissions": [{"user": "app", "vhost": "/", "configure": ".*", "write": ".*", "read": ".*"}],
        "queues": [{"name": "jobs", "vhost": "/", "durable": true}],
    });
    fs::write(&file, definitions.to_string()).unwrap();
    let mut cluster = Cluster::prepare(&["--definitions", file.path().to_str().unwrap()]);
    cluster.start_all();
    let connect =
        |node: &Leveret, user, password| Amqp::try_connect(node.address("amqp"), user, password, "/");
    for node in cluster.iter() {
        connect(node, "app", "hush").unwrap().publish("jobs", "one");
        assert!(connect(node, "guest", "guest").is_err());
    }
    assert_eq!(connect(&cluster[0], "app", "hush").unwrap().ready("jobs"), 3);
}
