//! Where replicas are wanted, as queues and members come and go.

use leveret_wire::Value;

use super::{TestCluster, declare};
use crate::control::Operation;
use crate::topology::{Change, ReplicaChange};

fn quorum(name: &str, size: Option<i32>) -> Change {
    let size = size.map(|size| (&b"x-quorum-initial-group-size"[..], Value::I32(size)));
    let arguments = [(&b"x-queue-type"[..], Value::from("quorum"))].into_iter().chain(size).collect();
    declare(name, |queue| queue.arguments = arguments)
}

impl TestCluster {
    /// The generation, the founders and the wanted members, such as `0: n1 -> n0 n1`. A former member is `?`.
    fn replicas(&self, node: usize, queue: &str) -> String {
        let replicas = self.queue(node, queue).unwrap().replicas.as_ref().unwrap();
        let names = |ids: &[_]| {
            let name = |&id| self.topology(node).member(id).map_or("?", |member| &member.name);
            let mut names: Vec<_> = ids.iter().map(name).collect();
            names.sort_unstable();
            names.join(" ")
        };
        format!("{}: {} -> {}", replicas.generation, names(&replicas.founders), names(&replicas.wanted))
    }

    fn drain(&mut self, node: usize, is_draining: bool) -> bool {
        let name = self.nodes[node].name.clone();
        self.operate(node, Operation::Drain { name, is_draining }).is_ok()
    }
}

#[test]
fn new_replicas_are_spread_evenly_and_avoid_nodes_that_are_away() {
    let mut cluster = TestCluster::formed(5, 30);
    (0..10).for_each(|n| cluster.change(n % 5, quorum(&format!("q{n}"), None)).unwrap());
    let members = cluster.control(0).cluster_status().unwrap().members;
    assert!(members.iter().all(|member| (5..=7).contains(&member.replicas)), "{members:?}");

    cluster.crash(1);
    assert!(cluster.drain(2, true));
    cluster.change(4, quorum("usual", None)).unwrap();
    cluster.change(4, quorum("single", Some(1))).unwrap();
    cluster.change(4, quorum("wide", Some(9))).unwrap();
    assert_eq!(cluster.replicas(0, "usual"), "0: n0 n3 n4 -> n0 n3 n4");
    assert_eq!(cluster.replicas(0, "single"), "0: n4 -> n4");
    assert_eq!(cluster.replicas(0, "wide"), "0: n0 n1 n2 n3 n4 -> n0 n1 n2 n3 n4");
}

#[test]
fn a_lone_brokers_queue_gains_replicas_up_to_its_size() {
    let mut cluster = TestCluster::new(4, 1, 31);
    cluster.start_as(0, false);
    cluster.change(0, quorum("jobs", None)).unwrap();
    assert!(cluster.queue(0, "jobs").unwrap().replicas.is_none());
    cluster.crash(0);
    for (node, wanted) in ["n0", "n0 n1", "n0 n1 n2", "n0 n1 n2"].into_iter().enumerate() {
        cluster.start(node);
        cluster.await_all_serving();
        assert_eq!(cluster.replicas(node, "jobs"), format!("0: n0 -> {wanted}"));
    }
}

#[test]
fn a_group_is_founded_anew_only_if_its_one_member_is_lost() {
    let mut cluster = TestCluster::formed(4, 32);
    cluster.change(0, quorum("three", None)).unwrap();
    cluster.change(0, quorum("one", Some(1))).unwrap();
    let wanted = cluster.replicas(1, "three").split_once(" -> ").unwrap().1.to_owned();
    cluster.wipe(0);
    cluster.start(0);
    cluster.await_all_serving();
    assert_eq!(cluster.replicas(1, "three"), format!("0: {} -> {wanted}", wanted.replace("n0", "?")));
    assert_eq!(cluster.replicas(1, "one"), "1: n0 -> n0");

    assert!(cluster.remove(1, "n0").unwrap_err().detail.contains("1 queue(s) need"));
    cluster.operate(1, Operation::Vacate("n0".into())).unwrap();
    cluster.remove(1, "n0").unwrap();
    assert!(cluster.replicas(1, "three").ends_with("-> n1 n2 n3"));
    assert!(cluster.replicas(1, "one").starts_with("1: ? -> n"));
}

#[test]
fn a_size_that_an_operator_chose_holds_through_joins_and_restarts() {
    let mut cluster = TestCluster::new(4, 3, 33);
    (0..3).for_each(|node| cluster.start(node));
    cluster.await_all_serving();
    cluster.change(0, quorum("jobs", None)).unwrap();
    let queue = cluster.queue(0, "jobs").unwrap().address.id;
    let ids = [0, 1, 2].map(|node| cluster.topology(node).local_node());
    let mut change = |change| cluster.change(0, Change::Replicas { queue, change });
    [0, 1].into_iter().for_each(|node| change(ReplicaChange::Remove(ids[node])).unwrap());
    assert!(change(ReplicaChange::Remove(ids[2])).unwrap_err().detail.contains("last replica"));
    (0..2).for_each(|_| change(ReplicaChange::Force { founder: ids[1], generation: 0 }).unwrap());

    cluster.crash(0);
    [0, 3].into_iter().for_each(|node| cluster.start(node));
    cluster.await_all_serving();
    assert!([0, 3].iter().all(|&node| cluster.replicas(node, "jobs") == "1: n1 -> n1 n2"));
}

#[test]
fn a_drained_node_gives_up_the_lead_until_it_restarts() {
    let mut cluster = TestCluster::formed(3, 34);
    let first = cluster.leader();
    let [second, third] = [1, 2].map(|offset| (first + offset) % 3);
    assert!(cluster.drain(first, true) && cluster.drain(second, true));
    assert!(!cluster.drain(third, true), "no node would serve");
    cluster.run_for(2);
    assert_eq!(cluster.leader(), third);

    assert!(cluster.topology(first).is_draining() && cluster.drain(second, false));
    cluster.crash(first);
    cluster.start(first);
    cluster.await_all_serving();
    assert!((0..3).all(|node| !cluster.topology(node).is_draining()));
}
