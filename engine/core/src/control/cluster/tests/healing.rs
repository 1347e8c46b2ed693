//! Nodes that have lost data, and clusters that have lost their majority.

use std::collections::BTreeMap;

use super::{TestCluster, durable, voters};
use crate::cluster::peer::Identity;
use crate::control::Operation;
use crate::control::cluster::forming::Applicant;
use crate::topology::TopologyRecord;
use crate::types::NodeId;

type Backup = (BTreeMap<Vec<u8>, TopologyRecord>, u64);

impl TestCluster {
    fn id(&self, node: usize) -> NodeId {
        self.topology(node).local_node()
    }

    fn back_up(&self, node: usize) -> Backup {
        (self.nodes[node].records.clone(), self.nodes[node].batches)
    }

    fn restore(&mut self, node: usize, backup: Backup) {
        self.crash(node);
        (self.nodes[node].records, self.nodes[node].batches) = backup;
        self.start(node);
    }

    fn restart(&mut self, node: usize) {
        self.crash(node);
        self.start(node);
    }

    /// Fails if the node votes or serves under `former` before it has another id.
    fn await_new_id(&mut self, node: usize, former: NodeId) {
        self.run_until("a new id", |cluster| {
            let takes_part =
                cluster.nodes[node].control.as_ref().unwrap().node.as_ref().unwrap().progress.takes_part();
            assert!(!takes_part || cluster.stored_id(node) != Some(former));
            cluster.serves(node)
        });
        assert_ne!(self.id(node), former);
        self.await_all_serving();
        assert_eq!(self.members(node), voters(&["n0", "n1", "n2"]));
    }

    fn force(&mut self, node: usize) -> Result<(), String> {
        self.operate(node, Operation::Force).map_err(|error| error.detail.to_string())
    }
}

#[test]
fn an_old_copy_is_caught_before_it_votes_whatever_has_happened_since() {
    let events: [fn(&mut TestCluster, usize); 3] = [
        |cluster, node| cluster.change(node, durable("later")).unwrap(),
        TestCluster::sync_batch,
        |cluster, node| {
            cluster.restart(node);
            cluster.await_all_serving();
        },
    ];
    for (seed, (event, all_crash)) in (0..).zip(events.into_iter().flat_map(|it| [(it, false), (it, true)])) {
        let (mut cluster, node) = (TestCluster::formed(3, seed), seed as usize % 3);
        cluster.change(node, durable("jobs")).unwrap();
        cluster.run_for(3);
        let (backup, id, queue) =
            (cluster.back_up(node), cluster.id(node), cluster.queue(node, "jobs").unwrap().address.id);
        event(&mut cluster, node);
        cluster.run_for(if all_crash { 3 } else { 1 });
        (0..3).filter(|_| all_crash).for_each(|node| cluster.restart(node));
        cluster.restore(node, backup);
        cluster.await_new_id(node, id);
        assert_eq!(cluster.queue(node, "jobs").map(|it| (it.address.id, it.is_local)), Some((queue, true)));
    }
}

#[test]
fn starts_that_nobody_saw_do_not_hide_an_old_copy() {
    let mut cluster = TestCluster::formed(3, 20);
    let (backup, id) = (cluster.back_up(1), cluster.id(1));
    cluster.sync_batch(1);
    cluster.run_for(1);
    cluster.isolate(1);
    cluster.restore(1, backup);
    cluster.run_for(3);
    (0..5).for_each(|_| cluster.sync_batch(1));
    cluster.restart(1);
    cluster.cuts.clear();
    cluster.await_new_id(1, id);
}

#[test]
fn a_copy_from_under_an_earlier_id_rejoins_too() {
    let mut cluster = TestCluster::formed(3, 21);
    let (backup, id) = (cluster.back_up(2), cluster.id(2));
    cluster.wipe(2);
    cluster.start(2);
    cluster.await_new_id(2, id);
    let second_id = cluster.id(2);
    cluster.restore(2, backup);
    cluster.await_new_id(2, id);
    assert!(cluster.id(2) > second_id);
}

#[test]
fn a_sound_majority_starts_again_under_its_ids() {
    let mut cluster = TestCluster::formed(3, 22);
    let ids = [0, 1].map(|node| cluster.id(node));
    (0..3).for_each(|node| cluster.sync_batch(node));
    cluster.run_for(3);
    (0..3).for_each(|node| cluster.crash(node));
    (0..2).for_each(|node| cluster.start(node));
    cluster.await_all_serving();
    assert_eq!([0, 1].map(|node| cluster.id(node)), ids);
}

#[test]
fn a_damaged_node_changes_nothing_until_a_majority_can_rebuild_it() {
    let mut cluster = TestCluster::formed(3, 23);
    let id = cluster.id(0);
    [0, 1].into_iter().for_each(|node| cluster.crash(node));
    cluster.nodes[0].is_damaged = true;
    let stored = |cluster: &TestCluster| {
        serde_json::to_string(&Vec::from_iter(cluster.nodes[0].records.values())).unwrap()
    };
    let before = stored(&cluster);
    cluster.start(0);
    cluster.run_for(20);
    assert_eq!(stored(&cluster), before);
    assert!(!cluster.serves(2), "the damaged node made up a majority");

    cluster.start(1);
    cluster.await_new_id(0, id);
}

#[test]
fn rejoining_survives_a_crash_at_any_step() {
    for steps in (0..60).step_by(4) {
        let mut cluster = TestCluster::formed(3, steps);
        let id = cluster.id(1);
        cluster.crash(1);
        cluster.run_for(4);
        cluster.nodes[1].is_damaged = true;
        cluster.start(1);
        (0..steps).for_each(|_| cluster.step());
        cluster.restart(1);
        cluster.await_new_id(1, id);
    }
}

#[test]
fn wiped_nodes_found_nothing_beside_one_that_is_damaged() {
    let mut cluster = TestCluster::formed(3, 24);
    (0..3).for_each(|node| cluster.wipe(node));
    cluster.nodes[2].is_damaged = true;
    (0..3).for_each(|node| cluster.start(node));
    cluster.run_for(10);
    assert!(cluster.nodes.iter().all(|node| node.records.is_empty()));
    assert!(cluster.force(2).unwrap_err().contains("no copy"));
}

#[test]
fn a_wiped_seed_node_gives_up_a_cluster_of_its_own_unless_that_would_lose_messages() {
    let mut cluster = TestCluster::new(3, 1, 25);
    (0..3).for_each(|node| cluster.start(node));
    cluster.await_all_serving();
    let id = cluster.topology(0).cluster_id();
    cluster.wipe(0);
    cluster.isolate(0);
    cluster.start(0);
    cluster.await_all_serving();
    cluster.change(0, durable("meanwhile")).unwrap();
    cluster.cuts.clear();
    cluster.run_for(10);
    let queue = cluster.queue(0, "meanwhile").expect("its messages were given up").address.id;

    cluster.submit(0, vec![crate::topology::Change::DeleteQueue(queue)]);
    cluster.run_until("one cluster", |cluster| cluster.topology(0).cluster_id() == id && cluster.serves(0));
    assert_eq!(cluster.members(0), voters(&["n0", "n1", "n2"]));
}

#[test]
fn a_forced_survivor_serves_and_admits_the_nodes_that_were_wiped() {
    for is_damaged in [false, true] {
        let mut cluster = TestCluster::formed(3, 26);
        cluster.change(2, durable("jobs")).unwrap();
        assert!(cluster.force(2).unwrap_err().contains("no need"));
        let id = cluster.id(2);
        [0, 1].into_iter().for_each(|node| cluster.wipe(node));
        cluster.nodes[2].is_damaged = is_damaged;
        cluster.crash(2);
        (0..3).for_each(|node| cluster.start(node));
        cluster.run_for(15);
        assert!((0..3).all(|node| !cluster.serves(node)));

        cluster.force(2).unwrap();
        cluster.await_all_serving();
        assert_eq!(cluster.id(2) != id, is_damaged);
        assert!(cluster.queue(2, "jobs").unwrap().is_local && cluster.queue(0, "jobs").is_some());
        assert_eq!(cluster.members(0), voters(&["n0", "n1", "n2"]));
    }
}

#[test]
fn only_the_survivor_that_knows_the_most_can_be_forced() {
    let mut cluster = TestCluster::formed(5, 27);
    cluster.isolate(0);
    cluster.change(1, durable("jobs")).unwrap();
    (2..5).for_each(|node| cluster.crash(node));
    cluster.restart(1);
    cluster.cuts.clear();
    cluster.run_for(8);
    assert!(cluster.force(0).unwrap_err().contains("'n1' knows more"));
    cluster.force(1).unwrap();
    cluster.await_all_serving();
    assert!(cluster.queue(0, "jobs").is_some());
}

#[test]
fn a_majority_that_was_alive_after_all_follows_the_forced_node() {
    let mut cluster = TestCluster::formed(3, 28);
    cluster.isolate(0);
    cluster.change(1, durable("theirs")).unwrap();
    let theirs = cluster.queue(1, "theirs").unwrap().address.id;
    cluster.run_for(8);
    cluster.force(0).unwrap();
    cluster.await_all_serving();
    cluster.change(0, durable("ours")).unwrap();
    assert_ne!(cluster.queue(0, "ours").unwrap().address.id, theirs);

    cluster.cuts.clear();
    cluster.run_for(10);
    cluster.change(2, durable("last")).unwrap();
    cluster.restart(1);
    cluster.await_all_serving();
    assert!((1..3).all(|node| cluster.state(node) == cluster.state(0)));
    assert_eq!(cluster.members(1), voters(&["n0", "n1", "n2"]));
}

#[test]
fn a_late_request_to_join_does_not_cost_a_running_member_its_id() {
    let mut cluster = TestCluster::new(4, 3, 9);
    (0..3).for_each(|node| cluster.start(node));
    cluster.await_all_serving();
    cluster.run_for(5);
    let leader = cluster.leader();
    cluster.start(3);
    let link_to_joiner = |cluster: &TestCluster| {
        let mut links = cluster.nodes[leader].control.as_ref()?.node.as_ref()?.mesh.links();
        links.find(|(_, peer)| &*peer.name == "n3" && peer.node.is_some()).map(|(_, peer)| peer.clone())
    };
    cluster.run_until("a link to the new member", |cluster| link_to_joiner(cluster).is_some());

    let joiner = link_to_joiner(&cluster).unwrap();
    let earlier_run = Identity { node: None, cluster: None, start: joiner.start - 1, ..joiner.clone() };
    let control = cluster.control(leader);
    let topology = control.topology().clone();
    control.node.as_mut().unwrap().answer_applicant(&earlier_run, Applicant::Empty, &topology);
    cluster.await_all_serving();
    assert_eq!(Some(cluster.id(3)), joiner.node);
}
