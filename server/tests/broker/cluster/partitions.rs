//! What clients of classic queues see when nodes are cut off from each other.

use leveret_wire::method::QueueDeclare;
use serde_json::json;

use super::namespaces::{NODES, cut, reconnect, with_cluster};
use super::{NAMES, drain_when_back, is_confirmed, ready_in};
use crate::support::{Amqp, Cluster, persistent, wait_until};

fn heal(cluster: &Cluster) {
    reconnect();
    cluster.wait_until_all_serve();
}

fn leader(cluster: &Cluster) -> usize {
    let name = cluster[0].cluster_status()["leader"].take();
    NAMES.iter().position(|member| name == *member).unwrap()
}

/// `isolate(alone, other)` cuts the leader off from one other node.
fn check_isolated_leader(cluster: &Cluster, isolate: fn(usize, usize)) {
    let alone = leader(cluster);
    let [minority, first, second] = [0, 1, 2].map(|offset| &cluster[(alone + offset) % 3]);
    let (mut stranded, mut publisher) = (minority.amqp(), first.amqp());
    stranded.declare("minority");
    publisher.declare("majority");
    publisher.publish("minority", "before");
    publisher.publish("majority", "held");
    stranded.consume("majority", 1);
    assert!(!stranded.delivery().redelivered);
    let mut standby = second.amqp();
    standby.consume("majority", 1);

    NODES.into_iter().filter(|&node| node != alone).for_each(|other| isolate(alone, other));
    wait_until("the minority to fail its readiness check", || !minority.is_ready());
    stranded.try_publish("", "minority", &persistent(), b"blocked").unwrap();
    minority.api().put("/api/vhosts/minority", json!({})).expect(503);

    // The majority goes on, and a change that one of its nodes has confirmed holds on the other.
    publisher.declare_exchange("events", "fanout");
    publisher.bind("majority", "events", "");
    assert!(!is_confirmed(&mut publisher, "minority", "nacked"));
    let returned = standby.delivery();
    assert_eq!((returned.text(), returned.redelivered), ("held", true));
    standby.ack(returned.tag);
    standby.try_publish("events", "", &persistent(), b"routed").unwrap();
    assert_eq!(standby.delivery().text(), "routed");
    assert_eq!(ready_in(second, "minority"), Err(404));

    assert_eq!(stranded.closed().code, 320);
    assert!(stranded.blocked && stranded.unconfirmed().len() == 1);
    assert!(Amqp::try_connect(minority.address("amqp"), "guest", "guest", "/").is_err());

    heal(cluster);
    minority.api().get("/api/exchanges/%2F/events").expect(200);
    first.api().get("/api/vhosts/minority").expect(404);
    let mut kept = drain_when_back(second, "minority");
    // A nack does not promise that the message is absent, and its link may have carried it one way.
    kept.retain(|body| body != "nacked");
    assert_eq!(kept, ["before"]);
}

#[test]
#[ignore = "needs user namespaces, iproute2 and nftables"]
fn a_leader_that_is_cut_off_steps_aside_and_the_rest_go_on() {
    with_cluster(|cluster| {
        check_isolated_leader(cluster, |alone, other| {
            [(alone, other), (other, alone)].into_iter().for_each(|(from, to)| cut(from, to))
        });
    });
}

#[test]
#[ignore = "needs user namespaces, iproute2 and nftables"]
fn a_leader_that_can_send_but_not_receive_steps_aside_too() {
    with_cluster(|cluster| check_isolated_leader(cluster, |alone, other| cut(other, alone)));
}

#[test]
#[ignore = "needs user namespaces, iproute2 and nftables"]
fn two_nodes_that_lose_only_each_other_lose_only_each_others_queues() {
    with_cluster(|cluster| {
        let middle = leader(cluster);
        let [left, right] = [1, 2].map(|offset| (middle + offset) % 3);
        cluster[right].amqp().declare("far");
        cluster[middle].amqp().declare("near");
        let mut publisher = cluster[left].amqp();
        publisher.publish("far", "before");

        cut(left, right);
        cut(right, left);
        assert!(!is_confirmed(&mut publisher, "far", "nacked"));
        assert!(is_confirmed(&mut publisher, "near", "confirmed"));
        cluster[middle].amqp().publish("far", "through the middle");
        publisher.declare("new");
        cluster[right].api().get("/api/bindings/%2F/e/amq.default/q/new").expect(200);
        let mut owner = cluster[right].amqp();
        owner.call(&QueueDeclare { queue: "private", exclusive: true, ..Default::default() });
        assert!(cluster.iter().all(|node| node.is_ready()));

        heal(cluster);
        assert_eq!(drain_when_back(&cluster[left], "far"), ["before", "through the middle"]);
        assert_eq!(owner.ready("private"), 0);
    });
}
