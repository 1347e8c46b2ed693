//! Members that come back damaged, repaired or restored from an old copy.

use std::fs;
use std::path::Path;
use std::process::Command;

use super::{drain_when_back, quorum, wait_for_replicas};
use crate::support::{Cluster, Leveret, Signal, assert_contains, leveret, offset_of, overwrite, run};

const REJOINED: &str = "rejoined its cluster under a new id";

fn copy(from: &Path, to: &Path) {
    _ = fs::remove_dir_all(to);
    run(Command::new("cp").arg("-a").args([from, to])).success();
}

/// Node `a` has one shard, and so one journal.
fn with_messages_on_a() -> Cluster {
    let cluster = Cluster::start();
    let mut client = cluster[0].amqp();
    client.declare_with("replicated", &quorum());
    client.publish("replicated", "kept");
    client.declare("jobs");
    ["<first>", "<second>", "<third>"].into_iter().for_each(|body| client.publish("jobs", body));
    cluster
}

fn damage_journal(node: &Leveret) {
    let journal = &node.files("journal")[0].0;
    overwrite(journal, offset_of(journal, "<second>"), b"?");
}

#[test]
fn a_member_with_a_damaged_file_rejoins_by_itself_and_keeps_its_sound_messages() {
    let mut cluster = with_messages_on_a();
    let node = &mut cluster[0];
    node.kill();
    damage_journal(node);
    node.restart();
    assert_contains(&node.log(), REJOINED);
    assert_eq!(node.files("damaged-journal").len(), 1);

    let (topology, manifest) =
        (node.data_dir().join("topology.redb"), node.data_dir().join("messages/manifest"));
    let harms: [&dyn Fn(); 3] = [
        &|| overwrite(&topology, 0, b"garbage"),
        &|| fs::remove_file(&topology).unwrap(),
        // This is where the format's version is.
        &|| overwrite(&manifest, 4, &[9]),
    ];
    for harm in harms {
        node.stop();
        harm();
        node.restart();
        assert_contains(&node.log(), REJOINED);
    }
    assert!(node.data_dir().join("damaged-topology.redb-1").exists());
    node.restart();
    assert!(!node.log().contains(REJOINED));
    cluster[1].wait_for_members("a b c");
    assert_eq!(drain_when_back(&cluster[1], "jobs"), ["<first>", "<third>"]);
    wait_for_replicas(&cluster, 1);
    cluster[1].stop();
    assert_eq!(drain_when_back(&cluster[0], "replicated"), ["kept"]);
}

#[test]
fn a_damaged_member_touches_nothing_without_a_majority_and_a_repair_costs_it_its_id() {
    let mut cluster = with_messages_on_a();
    cluster[..2].iter_mut().for_each(Leveret::kill);
    damage_journal(&cluster[0]);
    let before = cluster[0].files("");
    cluster[0].spawn();
    cluster[0].wait_for_log("leaves its files as they are");
    assert!(!cluster[0].is_ready());
    cluster[0].api().get("/api/queues").expect(200);
    cluster[0].stop();
    assert_eq!(cluster[0].files(""), before);

    let repair = run(leveret().arg("repair").arg("--data-dir").arg(cluster[0].data_dir()));
    assert_contains(&repair.stdout, "under a new id");
    cluster[1].restart();
    cluster[0].restart();
    assert_contains(&cluster[0].log(), REJOINED);
    assert_eq!(drain_when_back(&cluster[2], "jobs"), ["<first>", "<third>"]);
}

#[test]
fn a_copy_that_was_taken_while_the_node_ran_is_caught_by_its_peers() {
    let mut cluster = with_messages_on_a();
    let (data, backup) = (cluster[0].data_dir(), cluster[0].path("backup"));
    cluster[0].signal(Signal::STOP);
    copy(&data, &backup);
    cluster[0].signal(Signal::CONT);
    let mut client = cluster[0].amqp();
    assert_eq!(client.drain("jobs").len(), 3);
    // Enough for the node to have told the others of some.
    (0..300).for_each(|_| client.publish("jobs", "later"));
    cluster[0].stop();

    copy(&backup, &data);
    cluster[0].restart();
    assert_contains(&cluster[0].log(), REJOINED);
    let mut consumer = cluster[0].amqp();
    consumer.consume("jobs", 1);
    let repeated = consumer.delivery();
    assert_eq!((repeated.text(), repeated.redelivered), ("<first>", true));
}
