mod healing;
mod replicas;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use leveret_wire::{ReplyCode, Table, TableBuf, Value};

use super::harness::TestCluster;
use crate::access::Session;
use crate::control::{Call, Caller, ControlRequest};
use crate::topology::{
    Binding, Change, Destination, ExchangeSpec, QueueDef, QueueSpec, Quotas, ReplicaRecord, Topology,
    TopologyRecord,
};
use crate::types::{ConnectionId, ShardId};

fn declare(name: &str, edit: impl FnOnce(&mut QueueSpec)) -> Change {
    let mut queue = QueueSpec { name: name.into(), durable: true, ..QueueSpec::default() };
    edit(&mut queue);
    Change::DeclareQueue { vhost: "/".into(), queue }
}

fn durable(name: &str) -> Change {
    declare(name, |_| {})
}

fn exclusive(name: &str) -> Change {
    declare(name, |queue| (queue.durable, queue.owner) = (false, Some(connection(1))))
}

fn bind(queue: &str) -> Change {
    let binding = Binding::new("amq.direct", Destination::Queue(queue.into()), "key", Table::EMPTY);
    Change::Bind { vhost: "/".into(), binding }
}

fn connection(serial: u64) -> ConnectionId {
    ConnectionId::new(ShardId(0), serial)
}

impl TestCluster {
    fn queue(&self, node: usize, name: &str) -> Option<&QueueDef> {
        self.topology(node).queue_named("/", name).map(|queue| &**queue)
    }

    fn state(&self, node: usize) -> String {
        serde_json::to_string(&self.topology(node).records()).unwrap()
    }

    fn members(&mut self, node: usize) -> Vec<(String, bool)> {
        let members = self.control(node).cluster_status().unwrap().members.into_iter();
        let mut members: Vec<_> = members.map(|member| (member.name.to_string(), member.voter)).collect();
        members.sort();
        members
    }

    fn failure(&mut self, node: usize) -> String {
        self.run_until("a failure", |cluster| cluster.nodes[node].failure.is_some());
        self.nodes[node].failure.clone().unwrap()
    }

    fn give_data(&mut self, node: usize, queue: &str) {
        self.start_as(node, false);
        self.change(node, durable(queue)).unwrap();
        self.crash(node);
    }
}

fn voters(names: &[&str]) -> Vec<(String, bool)> {
    names.iter().map(|&name| (name.into(), true)).collect()
}

#[test]
fn nodes_form_one_cluster_in_any_order_and_only_once_all_have_answered() {
    for order in [[0, 1, 2], [2, 1, 0], [1, 2, 0]] {
        let mut cluster = TestCluster::new(3, 3, 1);
        for node in order {
            cluster.run_for(4);
            assert!(cluster.nodes.iter().all(|node| node.records.is_empty()));
            cluster.start(node);
        }
        cluster.await_all_serving();
        cluster.change(1, durable("jobs")).unwrap();
        for node in 0..3 {
            assert_eq!(cluster.members(node), voters(&["n0", "n1", "n2"]));
            assert_eq!(cluster.state(node), cluster.state(0));
            assert_eq!(cluster.queue(node, "jobs").unwrap().is_local, node == 1);
        }
    }
}

#[test]
fn the_node_with_data_founds_and_keeps_its_queues_where_they_are() {
    let mut cluster = TestCluster::new(3, 3, 2);
    cluster.give_data(2, "old");
    (0..3).for_each(|node| cluster.start(node));
    let address = cluster.queue(2, "old").unwrap().address;
    cluster.await_all_serving();
    assert_eq!(cluster.queue(2, "old").map(|queue| (queue.address, queue.is_local)), Some((address, true)));
    assert_eq!(
        cluster.queue(0, "old").map(|queue| (queue.address.id, queue.is_local)),
        Some((address.id, false))
    );
}

#[test]
fn data_is_never_discarded_to_form_or_join() {
    let mut cluster = TestCluster::new(3, 3, 3);
    [0, 1].into_iter().for_each(|node| cluster.give_data(node, "own"));
    (0..3).for_each(|node| cluster.start(node));
    cluster.run_for(10);
    assert!((0..3).all(|node| cluster.topology(node).cluster_id().is_none()));

    let mut cluster = TestCluster::new(2, 1, 3);
    cluster.start(0);
    cluster.await_all_serving();
    cluster.give_data(1, "own");
    cluster.start(1);
    assert!(cluster.failure(1).contains("holds data of its own"));
    assert_eq!(cluster.members(0), voters(&["n0"]));
}

#[test]
fn a_wiped_node_never_founds_and_takes_its_own_place_under_a_new_id() {
    let mut cluster = TestCluster::formed(3, 4);
    [durable("jobs"), bind("jobs")].into_iter().for_each(|change| cluster.change(0, change).unwrap());
    let (before, id) = (cluster.queue(0, "jobs").unwrap().clone(), cluster.topology(0).cluster_id());
    cluster.wipe(0);
    cluster.isolate(0);
    cluster.start(0);
    cluster.run_for(20);
    assert!(cluster.nodes[0].records.is_empty());

    cluster.cuts.clear();
    cluster.await_all_serving();
    let after = cluster.queue(0, "jobs").unwrap();
    assert!(after.is_local && after.home != before.home && after.address.id == before.address.id);
    assert_eq!(cluster.topology(0).cluster_id(), id);
    assert_eq!(cluster.topology(0).vhost("/").unwrap().bindings().count(), 1);
    assert_eq!(cluster.members(0), voters(&["n0", "n1", "n2"]));
}

#[test]
fn a_second_node_of_a_members_name_is_turned_away() {
    let mut cluster = TestCluster::new(4, 3, 5);
    (0..3).for_each(|node| cluster.start(node));
    cluster.await_all_serving();
    let before = cluster.state(0);
    for namesake in 0..3 {
        cluster.nodes[3].name = cluster.nodes[namesake].name.clone();
        cluster.start(3);
        assert!(cluster.failure(3).contains("has the same name"));
    }
    assert_eq!(cluster.state(0), before);
}

#[test]
fn members_beyond_five_learn_and_step_in_for_a_voter_that_is_removed() {
    let mut cluster = TestCluster::new(6, 1, 6);
    for node in 0..6 {
        cluster.start(node);
        cluster.await_all_serving();
    }
    assert_eq!(cluster.members(0).pop(), Some(("n5".into(), false)));
    cluster.remove(1, "n0").unwrap();
    assert!(cluster.failure(0).contains("has been removed"));
    cluster.run_for(5);
    assert_eq!(cluster.members(1), voters(&["n1", "n2", "n3", "n4", "n5"]));
}

#[test]
fn removal_takes_a_stopped_nodes_queues_and_keeps_it_out() {
    let mut cluster = TestCluster::formed(3, 7);
    cluster.change(2, durable("jobs")).unwrap();
    assert!(cluster.remove(0, "n2").unwrap_err().detail.contains("stop it first"));
    assert_eq!(cluster.remove(0, "n9").unwrap_err().code, ReplyCode::NotFound);
    cluster.crash(2);
    cluster.step();
    cluster.run_for(1);
    assert!(cluster.remove(0, "n1").unwrap_err().detail.contains("would not be a majority"));
    cluster.remove(0, "n2").unwrap();
    assert!(cluster.queue(1, "jobs").is_none());
    cluster.start(2);
    assert!(cluster.failure(2).contains("has been removed"));
}

#[test]
fn a_node_without_a_majority_changes_nothing() {
    for is_leader in [true, false] {
        let mut cluster = TestCluster::formed(3, 8);
        let alone = (cluster.leader() + usize::from(!is_leader)) % 3;
        cluster.isolate(alone);
        let refused = cluster.submit(alone, vec![durable("minority")]);
        cluster.change((alone + 1) % 3, durable("majority")).unwrap();
        assert!(!cluster.serves(alone), "it would route without a queue that has been confirmed");
        assert_eq!(cluster.answer(refused).unwrap_err().code, ReplyCode::ConnectionForced);

        cluster.cuts.clear();
        cluster.await_all_serving();
        cluster.change(alone, durable("later")).unwrap();
        assert!((0..3).all(
            |node| cluster.queue(node, "minority").is_none() && cluster.queue(node, "majority").is_some()
        ));
    }
}

#[test]
fn the_others_keep_serving_through_the_loss_of_the_leader() {
    for seed in 0..5 {
        let mut cluster = TestCluster::formed(3, seed);
        cluster.run_for(1);
        let lost = cluster.leader();
        cluster.isolate(lost);
        for _ in 0..250 {
            cluster.step();
            assert!((0..3).all(|node| node == lost || cluster.serves(node)), "seed {seed}");
        }
    }
}

#[test]
fn no_change_waits_for_a_node_that_stopped_cleanly() {
    let mut cluster = TestCluster::formed(3, 9);
    let leader = cluster.leader();
    cluster.change(leader, declare("transient", |queue| queue.durable = false)).unwrap();
    cluster.control(leader).begin_stop();
    cluster.run_until("the stop", |cluster| cluster.nodes[leader].control.as_ref().unwrap().has_stopped());
    cluster.crash(leader);
    let (other, began) = ((leader + 1) % 3, cluster.now.time);
    cluster.change(other, durable("jobs")).unwrap();
    assert!(cluster.now.time.since(began) < Duration::from_secs(1));
    assert!(cluster.queue(other, "transient").is_none());
}

#[test]
fn an_exclusive_queue_belongs_to_one_connection_of_one_run_of_one_node() {
    let mut cluster = TestCluster::formed(3, 10);
    cluster.change(1, exclusive("own")).unwrap();
    assert_eq!(cluster.change(2, exclusive("own")).unwrap_err().code, ReplyCode::ResourceLocked);
    let close = || Call {
        request: ControlRequest::CloseConnection(connection(1)),
        reply_to: Some(Caller::ClosingConnection(connection(1))),
    };
    for (node, remains) in [(2, true), (1, false)] {
        cluster.control(node).handle(close());
        cluster.run_until("the close", |cluster| !cluster.nodes[node].replies.is_empty());
        assert_eq!(cluster.queue(0, "own").is_some(), remains);
    }

    [1, 2].into_iter().for_each(|node| cluster.change(node, exclusive(&format!("of{node}"))).unwrap());
    cluster.crash(1);
    cluster.start(1);
    cluster.await_all_serving();
    assert!(cluster.queue(1, "of1").is_none() && cluster.queue(1, "of2").is_some());
    cluster.isolate(2);
    let absence = cluster.run_until("the removal", |cluster| cluster.queue(0, "of2").is_none());
    assert!(absence > Duration::from_secs(13), "its owner may still have been connected");
}

#[test]
fn a_connection_limit_is_filled_exactly_by_clients_that_race_on_all_nodes() {
    let mut cluster = TestCluster::formed(3, 11);
    let limit =
        Change::SetVhostLimit { vhost: "/".into(), limit: Quotas::CONNECTIONS.into(), value: Some(7) };
    cluster.change(0, limit).unwrap();
    for (node, serial) in (0..3).flat_map(|node| (1..=5).map(move |serial| (node, serial))) {
        let session = Session { user: "guest".into(), vhost: "/".into(), connection: connection(serial) };
        let reply_to = Some(Caller::OpeningConnection(session.connection));
        cluster.control(node).handle(Call { request: ControlRequest::OpenConnection(session), reply_to });
    }
    cluster.run_until("the answers", |cluster| cluster.nodes.iter().all(|node| node.replies.len() == 5));
    let replies = cluster.nodes.iter().flat_map(|node| &node.replies);
    assert_eq!(replies.filter(|(_, result)| result.is_ok()).count(), 7);
}

#[test]
fn balanced_queues_go_to_the_nodes_with_the_fewest() {
    let mut cluster = TestCluster::formed(3, 12);
    let locator = [(&b"x-queue-leader-locator"[..], Value::from("balanced"))];
    let balanced = |n| declare(&format!("q{n}"), |queue| queue.arguments = locator.into_iter().collect());
    let submission = cluster.submit(0, (0..6).map(balanced).collect());
    cluster.answer(submission).unwrap();
    assert!(cluster.control(0).cluster_status().unwrap().members.iter().all(|member| member.queues == 2));
}

#[test]
fn a_node_behind_the_log_catches_up_from_a_snapshot() {
    let mut cluster = TestCluster::formed(3, 13);
    [durable("kept"), durable("gone")].into_iter().for_each(|change| cluster.change(2, change).unwrap());
    let (kept, gone) = (cluster.queue(2, "kept").unwrap().address, cluster.queue(2, "gone").unwrap().address);
    cluster.isolate(2);
    cluster.change(0, Change::DeleteQueue(gone.id)).unwrap();
    for filler in ["a", "b", "c"] {
        let value = Some(filler.repeat(600_000).into());
        cluster.change(0, Change::SetGlobalParameter { name: "large".into(), value }).unwrap();
    }
    cluster
        .change(0, Change::SetGlobalParameter { name: "large".into(), value: Some(serde_json::Value::Null) })
        .unwrap();
    cluster.run_for(6);
    let stored = serde_json::to_string(&cluster.nodes[0].records.values().collect::<Vec<_>>()).unwrap();
    assert!(stored.len() < 1 << 20, "the log was not compacted");

    cluster.cuts.clear();
    cluster.await_all_serving();
    assert_eq!(cluster.queue(2, "kept").unwrap().address, kept);
    assert_eq!(cluster.topology(2).global_parameters().count(), 1);
    cluster.crash(2);
    cluster.start(2);
    assert_eq!(cluster.state(2), cluster.state(0));
}

#[test]
fn a_change_too_deep_to_read_back_is_refused_before_it_reaches_the_log() {
    let mut cluster = TestCluster::formed(3, 15);
    let value = (0..126).fold(serde_json::Value::Null, |inner, _| vec![inner].into());
    let refusal = cluster.change(1, Change::SetGlobalParameter { name: "deep".into(), value: Some(value) });
    assert_eq!(refusal.unwrap_err().code, ReplyCode::PreconditionFailed);
    cluster.change(1, durable("jobs")).unwrap();
}

#[test]
fn a_node_with_a_full_disk_refuses_additions_and_still_deletes() {
    let mut cluster = TestCluster::formed(3, 16);
    cluster.change(1, durable("jobs")).unwrap();
    cluster.control(1).set_disk_room(0);
    assert!(cluster.change(1, durable("more")).unwrap_err().detail.contains("disk is full"));
    cluster.change(1, Change::DeleteQueue(cluster.queue(1, "jobs").unwrap().address.id)).unwrap();
    assert_eq!(cluster.topology(0).queues().count(), 0);
}

#[test]
fn a_delayed_exchange_outlives_the_node_that_held_its_messages() {
    let mut cluster = TestCluster::formed(3, 17);
    let arguments = [(&b"x-delayed-type"[..], Value::from("direct"))].into_iter().collect();
    let exchange = ExchangeSpec {
        name: "later".into(),
        kind: "x-delayed-message".into(),
        arguments,
        ..ExchangeSpec::default()
    };
    cluster.change(2, Change::DeclareExchange { vhost: "/".into(), exchange }).unwrap();
    assert!(cluster.topology(2).queues().all(|hidden| hidden.is_local));
    cluster.crash(2);
    cluster.run_for(1);
    cluster.remove(0, "n2").unwrap();
    cluster.crash(0);
    cluster.start(0);
    cluster.await_all_serving();
    assert_eq!(cluster.topology(0).queues().map(|hidden| hidden.is_local).collect::<Vec<_>>(), [true]);
    assert_eq!(cluster.state(0), cluster.state(1));
}

#[test]
fn through_faults_a_confirmed_change_holds_on_every_node_that_serves() {
    let seeds = std::env::var("LEVERET_CONTROL_SEEDS").map_or(4, |seeds| seeds.parse().unwrap());
    (0..seeds).for_each(run_with_faults);
}

fn run_with_faults(seed: u64) {
    println!("seed {seed}");
    let nodes = [3, 3, 4, 5][seed as usize % 4];
    let mut cluster = TestCluster::formed(nodes, seed);
    let (mut names, mut confirmed, mut states) = (BTreeMap::new(), Vec::new(), BTreeMap::new());
    let may_wipe = cluster.random.usize(..nodes);
    for step in 0..2500 {
        let (node, other) = (cluster.random.usize(..nodes), cluster.random.usize(..nodes));
        let is_running = cluster.nodes[node].control.is_some();
        match cluster.random.u32(..500) {
            0 => cluster.isolate(node),
            1 | 2 => _ = cluster.cuts.insert((node, other)),
            3..6 => cluster.cuts.clear(),
            6..9 => cluster.crash(node),
            9 if (0..nodes).all(|node| cluster.serves(node)) => cluster.wipe(may_wipe),
            10..30 if !is_running => cluster.start(node),
            30..50 if is_running => {
                let name = format!("q{step}");
                names.insert(
                    cluster.submit(node, vec![durable(&name), bind(&name), exclusive(&format!("x{step}"))]),
                    name,
                );
            }
            _ => {}
        }
        cluster.step();
        let answers = std::mem::take(&mut cluster.answers).into_iter();
        confirmed.extend(
            answers.filter(|(_, result)| result.is_ok()).map(|(submission, _)| names[&submission].clone()),
        );
        for node in (0..nodes).filter(|&node| cluster.serves(node)) {
            assert!(confirmed.iter().rev().take(4).all(|name| cluster.queue(node, name).is_some()));
            let topology = cluster.topology(node);
            let seen = states.entry(topology.version()).or_insert_with(BTreeMap::new);
            seen.entry(node).or_insert_with(|| cluster.state(node));
        }
        assert_eq!(cluster.nodes.iter().find_map(|node| node.failure.as_ref()), None);
    }
    assert!(states.values().all(|seen| seen.values().all(|state| Some(state) == seen.values().next())));

    cluster.cuts.clear();
    (0..nodes).for_each(|node| {
        if cluster.nodes[node].control.is_none() {
            cluster.start(node)
        }
    });
    cluster.await_all_serving();
    (0..nodes).for_each(|node| cluster.change(node, durable("last")).unwrap());
    cluster.run_for(3);
    for node in 0..nodes {
        assert!(confirmed.iter().all(|name| cluster.queue(node, name).is_some()));
        let stored =
            cluster.nodes[node].records.values().filter(|it| !matches!(it, TopologyRecord::Replica(_)));
        assert_eq!(serde_json::to_string(&stored.collect::<Vec<_>>()).unwrap(), cluster.state(0));
    }
}

#[test]
fn records_that_contradict_each_other_are_refused() {
    use {ReplicaRecord::*, TopologyRecord::Replica};

    let mut cluster = TestCluster::formed(3, 0);
    let quorum = TableBuf::new().with("x-queue-type", "quorum");
    cluster.change(0, declare("jobs", |queue| queue.arguments = quorum)).unwrap();
    let restores_after = |edit: fn(&mut TopologyRecord)| {
        let mut records = Vec::from_iter(cluster.nodes[0].records.values().cloned());
        records.iter_mut().for_each(edit);
        Topology::restore(records, 1).is_ok()
    };
    assert!(restores_after(|_| {}));
    macro_rules! assert_refused {
        ($($pattern:pat => $edit:expr,)*) => {$(
            assert!(!restores_after(|record| if let $pattern = record { $edit }), stringify!($edit));
        )*};
    }
    assert_refused! {
        Replica(Identity { node, .. }) => node.0 = 0,
        Replica(Start(start)) => *start = u64::MAX,
        Replica(HardState { commit, .. }) => *commit += 9,
        Replica(HardState { term, .. }) => *term = 1,
        Replica(Applied(applied)) => applied.index += 9,
        Replica(Applied(applied)) => applied.voters.push(1),
        Replica(Entry(entry)) => entry.index += 1,
        TopologyRecord::LastNodeId(last) => last.0 = 2,
        TopologyRecord::DurableQueueIds(ids) => ids.end -= 1,
        TopologyRecord::Queue { replicas: Some(replicas), .. } => Arc::make_mut(replicas).wanted.clear(),
    }
}
