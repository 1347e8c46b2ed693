//! Quorum queues, which every node has a replica of. They are declared on node 0, which therefore leads them at first.

use std::io::IoSlice;

use leveret_core::report::ReplicaReport;
use leveret_core::store::{File, FileSystem};
use leveret_core::{Alarm, Event, MemoryUse};

use super::*;

const LEADER: usize = 0;
const LARGE: usize = 16 << 10;

fn quorum() -> TableBuf {
    TableBuf::new().with("x-queue-type", "quorum")
}

fn replicated(arguments: &TableBuf) -> ClusterRig {
    let mut rig = three_nodes();
    declare(LEADER, QUEUE, arguments, &mut rig);
    rig
}

fn report(node: usize, rig: &ClusterRig) -> ReplicaReport {
    let address = rig.nodes[node].control.topology().queue_named("/", QUEUE).unwrap().address;
    rig.nodes[node].shards[address.shard.index()].replica_report(address.id).unwrap()
}

/// The leader as `node` knows it.
fn leader(node: usize, rig: &ClusterRig) -> Option<usize> {
    let id = report(node, rig).leader?;
    rig.nodes.iter().position(|node| node.control.topology().local_node() == id)
}

fn cut_off(node: usize, reach: Reach, rig: &mut ClusterRig) {
    rig.set_reach(node, reach);
    rig.wait(SECOND);
}

fn hand_over(from: usize, to: usize, rig: &mut ClusterRig) {
    let address = rig.nodes[from].control.topology().queue_named("/", QUEUE).unwrap().address;
    let id = rig.nodes[to].control.topology().local_node();
    assert!(rig.nodes[from].shards[address.shard.index()].hand_over(address.id, id));
    rig.run();
    assert_eq!(leader(from, rig), Some(to));
}

impl Client {
    fn publish_numbered(self, numbers: std::ops::Range<u32>, size: usize, rig: &mut ClusterRig) {
        for number in numbers {
            self.send_bytes(&publish(QUEUE, Properties::NONE, &number.to_be_bytes().repeat(size / 4)), rig);
        }
    }

    /// The number of each delivery since it last looked, and whether it was flagged.
    fn numbers(self, rig: &mut ClusterRig) -> Vec<(u32, bool)> {
        let deliveries = rig.nodes[self.node].deliveries(self.id).into_iter();
        deliveries.map(|it| (u32::from_be_bytes(*it.body.first_chunk().unwrap()), it.redelivered)).collect()
    }

    fn with_prefetch(node: usize, prefetch_count: u16, rig: &mut ClusterRig) -> Self {
        let client = Self::on(node, rig);
        client.ask(BasicQos { prefetch_count, ..Default::default() }, rig);
        client.send(BasicConsume { queue: QUEUE, nowait: true, ..Default::default() }, rig);
        client
    }
}

/// Consumes the whole queue.
fn drain(node: usize, rig: &mut ClusterRig) -> Vec<u32> {
    let client = Client::on(node, rig);
    client.send(BasicConsume { queue: QUEUE, no_ack: true, nowait: true, ..Default::default() }, rig);
    rig.wait(SECOND);
    let numbers = client.numbers(rig).into_iter().map(|(number, _)| number).collect();
    client.hang_up(rig);
    numbers
}

#[test]
fn nothing_is_confirmed_or_delivered_until_a_majority_has_synced_it() {
    let mut rig = replicated(&quorum());
    let (publisher, consumer) =
        (Client::confirming(LEADER, &mut rig), Client::consuming(LEADER, QUEUE, &mut rig));
    rig.nodes[1..].iter_mut().for_each(|node| node.hold_disk(true));
    publisher.publish(QUEUE, 1, &mut rig);
    rig.wait(SECOND);
    assert_eq!((publisher.methods(&mut rig), consumer.flags(&mut rig)), (vec![], vec![]));
    rig.nodes[2].hold_disk(false);
    rig.run();
    assert_eq!((publisher.methods(&mut rig), consumer.flags(&mut rig)), (vec!["ack 1".into()], vec![false]));
}

#[test]
fn a_publish_that_was_stored_but_not_confirmed_is_not_stored_again_by_the_next_leader() {
    for reach in [Reach::Refused, Reach::Silent] {
        let mut rig = replicated(&quorum().with("x-max-length", 2).with("x-overflow", "reject-publish"));
        let publisher = Client::confirming(1, &mut rig);
        publisher.publish_numbered(0..1, 4, &mut rig);
        assert_eq!(publisher.methods(&mut rig), ["ack 1"]);
        // The followers store the entries, and the leader never gets to apply them.
        rig.nodes[LEADER].hold_disk(true);
        publisher.publish_numbered(1..3, 4, &mut rig);
        assert!(publisher.methods(&mut rig).is_empty());
        cut_off(LEADER, reach, &mut rig);
        assert_eq!(publisher.methods(&mut rig), ["ack 2", "basic.nack"]);
        assert_eq!(drain(2, &mut rig), [0, 1]);
    }
}

#[test]
fn a_deposed_leader_takes_back_what_it_could_not_commit() {
    let mut rig = replicated(&quorum());
    let (stranded, publisher) = (Client::confirming(LEADER, &mut rig), Client::confirming(1, &mut rig));
    stranded.publish_numbered(0..1, 4, &mut rig);
    rig.set_reach(LEADER, Reach::Silent);
    stranded.publish_numbered(2..4, 4, &mut rig);
    rig.wait(SECOND);
    publisher.publish_numbered(1..2, 4, &mut rig);
    assert_eq!(
        (stranded.methods(&mut rig), publisher.methods(&mut rig)),
        (vec!["ack 1".into()], vec!["ack 1".into()])
    );

    rig.set_reach(LEADER, Reach::Sound);
    rig.wait(SECOND);
    assert_eq!(stranded.methods(&mut rig), ["ack up to 3"]);
    hand_over(leader(1, &rig).unwrap(), LEADER, &mut rig);
    assert_eq!(drain(2, &mut rig), [0, 1, 2, 3]);
    assert_nothing_leaks(&[stranded, publisher], &mut rig);
}

#[test]
fn consumers_keep_their_messages_and_their_prefetch_and_only_unclaimed_ones_are_delivered_again() {
    let mut rig = replicated(&quorum());
    let publisher = Client::on(2, &mut rig);
    let lost = Client::with_prefetch(LEADER, 2, &mut rig);
    publisher.publish_numbered(0..2, 4, &mut rig);
    let survivor = Client::with_prefetch(1, 2, &mut rig);
    publisher.publish_numbered(2..6, 4, &mut rig);
    rig.wait(SECOND);
    assert_eq!((lost.flags(&mut rig).len(), survivor.numbers(&mut rig)), (2, vec![(2, false), (3, false)]));

    rig.set_reach(LEADER, Reach::Silent);
    survivor.send(BasicAck { delivery_tag: 2, multiple: false }, &mut rig);
    rig.wait(SECOND);
    assert_eq!(survivor.numbers(&mut rig), [(0, true)]);
    survivor.send(BasicAck { delivery_tag: 3, multiple: true }, &mut rig);
    assert_eq!(survivor.numbers(&mut rig), [(1, true), (4, false)]);
    survivor.hang_up(&mut rig);
    assert_eq!(drain(2, &mut rig), [1, 4, 5]);
}

#[test]
fn the_single_active_consumer_stays_active_under_the_next_leader() {
    for (first, second) in [(1, 2), (2, 1)] {
        let mut rig = replicated(&quorum().with("x-single-active-consumer", true));
        let (active, standby) =
            (Client::consuming(first, QUEUE, &mut rig), Client::consuming(second, QUEUE, &mut rig));
        cut_off(LEADER, Reach::Refused, &mut rig);
        standby.publish(QUEUE, 3, &mut rig);
        assert_eq!((active.flags(&mut rig).len(), standby.flags(&mut rig).len()), (3, 0));
    }
}

#[test]
fn a_queue_without_a_majority_holds_its_publishers_fails_requests_and_stalls_no_other() {
    let mut rig = ClusterRig::new(&[1, 1, 1], 32 << 20);
    declare(LEADER, QUEUE, &quorum(), &mut rig);
    declare(LEADER, "single", &quorum().with("x-quorum-initial-group-size", 1), &mut rig);
    cut_off(LEADER, Reach::Refused, &mut rig);
    let [flooder, bystander, asker] = [(); 3].map(|()| Client::confirming(LEADER, &mut rig));
    let mut count = 0;
    while flooder.is_read(&rig) {
        flooder.publish_numbered(count..count + 1, LARGE, &mut rig);
        count += 1;
        assert!(count < 200, "the publisher is not held back");
    }
    bystander.publish("single", 1, &mut rig);
    assert_eq!((flooder.methods(&mut rig), bystander.methods(&mut rig)), (vec![], vec!["ack 1".into()]));
    asker.send(BasicGet { queue: QUEUE, no_ack: true }, &mut rig);
    rig.wait(11 * SECOND);
    assert_eq!(asker.methods(&mut rig), ["channel error 404"]);

    cut_off(LEADER, Reach::Sound, &mut rig);
    assert_eq!(flooder.methods(&mut rig).last(), Some(&format!("ack up to {count}")));
    assert_eq!(drain(1, &mut rig), Vec::from_iter(0..count));
    assert_nothing_leaks(&[flooder, bystander, asker], &mut rig);
}

#[test]
fn a_follower_that_was_away_costs_no_memory_and_catches_up_from_the_backlog() {
    let mut rig = replicated(&quorum());
    let publisher = Client::on(1, &mut rig);
    publisher.publish_numbered(0..10, LARGE, &mut rig);
    cut_off(2, Reach::Refused, &mut rig);
    publisher.publish_numbered(10..800, LARGE, &mut rig);
    let worker = Client::with_prefetch(1, 20, &mut rig);
    worker.send(BasicAck { delivery_tag: 15, multiple: true }, &mut rig);
    worker.hang_up(&mut rig);
    rig.wait(SECOND);
    let node = &rig.nodes[LEADER];
    let links: u64 =
        node.shards.iter().map(|shard| shard.begin_report(node.now).memory.of(MemoryUse::Links)).sum();
    assert!(links < 1 << 20, "{links} bytes");

    cut_off(2, Reach::Sound, &mut rig);
    rig.wait(2 * SECOND);
    hand_over(LEADER, 2, &mut rig);
    cut_off(LEADER, Reach::Refused, &mut rig);
    assert_eq!(drain(2, &mut rig), Vec::from_iter(15..800));
}

#[test]
fn a_damaged_block_is_fetched_from_another_replica() {
    let mut rig = replicated(&quorum());
    Client::on(1, &mut rig).publish_numbered(0..800, LARGE, &mut rig);
    let disk = &rig.nodes[LEADER].disk;
    let (segment, _) =
        disk.list().unwrap().into_iter().find(|(name, _)| name.starts_with("segment")).unwrap();
    disk.open(&segment, false).unwrap().write(1000, &mut [IoSlice::new(b"damage")]).unwrap();
    assert_eq!(drain(1, &mut rig), Vec::from_iter(0..800));
    assert!(rig.nodes[LEADER].disk.list().unwrap().iter().any(|(name, _)| name.starts_with("damaged")));
}

#[test]
fn a_leader_whose_disk_hangs_passes_the_lead_on() {
    let mut rig = replicated(&quorum());
    let publisher = Client::confirming(1, &mut rig);
    rig.nodes[LEADER].hold_disk(true);
    publisher.publish(QUEUE, 1, &mut rig);
    rig.wait(6 * SECOND);
    assert_eq!(publisher.methods(&mut rig), ["ack 1"]);
}

#[test]
fn in_a_partial_partition_the_lead_moves_to_the_node_that_reaches_both_sides() {
    let mut rig = replicated(&quorum());
    let publishers = [0, 1, 2].map(|node| Client::confirming(node, &mut rig));
    rig.apart = Some([LEADER, 1]);
    publishers.iter().for_each(|publisher| publisher.publish(QUEUE, 1, &mut rig));
    rig.wait(2 * SECOND);
    assert_eq!(publishers.map(|publisher| publisher.methods(&mut rig)), [["ack 1"]; 3]);
    assert_eq!(leader(1, &rig), Some(2));
}

#[test]
fn a_ttl_keeps_its_length_under_a_leader_whose_clock_is_an_hour_ahead() {
    let mut rig = three_nodes();
    rig.nodes[1].now.wall = rig.nodes[1].now.wall + 3600 * SECOND;
    rig.wait(SECOND);
    declare(LEADER, QUEUE, &quorum().with("x-message-ttl", 5000), &mut rig);
    Client::on(2, &mut rig).publish(QUEUE, 1, &mut rig);
    hand_over(LEADER, 1, &mut rig);
    rig.wait(4 * SECOND);
    assert_eq!(ready_on(2, QUEUE, &mut rig), 1);
    rig.wait(SECOND);
    assert_eq!(ready_on(2, QUEUE, &mut rig), 0);
}

#[test]
fn an_alarm_on_a_follower_blocks_the_queues_publishers() {
    let mut rig = replicated(&quorum());
    let publisher = Client::confirming(1, &mut rig);
    publisher.publish(QUEUE, 1, &mut rig);
    assert_eq!(publisher.methods(&mut rig), ["ack 1"]);
    for (alarm, confirms) in [(Some(Alarm::Disk), 1), (None, 3)] {
        let now = rig.nodes[2].now;
        rig.nodes[2].shards[0].handle(Event::Alarm(alarm), now);
        rig.run();
        (0..2).for_each(|_| publisher.publish(QUEUE, 1, &mut rig));
        assert_eq!(publisher.methods(&mut rig).iter().filter(|it| it.starts_with("ack")).count(), confirms);
    }
}

#[test]
fn idle_queues_send_nothing_but_the_beats_of_their_links() {
    let bytes_when_idle = |queues: usize| {
        let mut rig = ClusterRig::new(&[1, 1, 1], 1 << 30);
        for name in (0..queues).map(|number| number.to_string()) {
            declare(LEADER, &name, &quorum(), &mut rig);
            Client::on(1, &mut rig).publish(&name, 1, &mut rig);
        }
        rig.wait(SECOND);
        let sent = std::rc::Rc::new(std::cell::Cell::new(0));
        let counter = sent.clone();
        rig.tamper = Some(Box::new(move |bytes| counter.set(counter.get() + bytes.len())));
        rig.wait(10 * SECOND);
        sent.get()
    };
    assert_eq!(bytes_when_idle(5), bytes_when_idle(1));
}

#[test]
fn a_crash_on_a_full_disk_leaves_a_replica_the_bound_that_its_group_committed() {
    let mut rig = replicated(&quorum());
    Client::confirming(LEADER, &mut rig).publish_numbered(0..3, 4, &mut rig);
    assert_eq!(Client::with_prefetch(LEADER, 1, &mut rig).numbers(&mut rig), [(0, false)]);
    rig.wait(SECOND);
    let node = &mut rig.nodes[1];
    let address = node.control.topology().queue_named("/", QUEUE).unwrap().address;
    let committed = node.shards[address.shard.index()].replica_contents(address.id);

    // The first restart puts the lane in a checkpoint. A shard whose disk is full then removes its `bounds` file.
    node.crash();
    for (name, _) in node.disk.list().unwrap().into_iter().filter(|(name, _)| name.starts_with("bounds")) {
        node.disk.remove(&name).unwrap();
    }
    node.disk.sync_directory().unwrap();
    node.crash();
    assert_eq!(node.shards[address.shard.index()].replica_contents(address.id), committed);
}

#[test]
fn dead_letters_arrive_from_a_queue_that_holds_back_the_publishers_of_the_leaders_shard() {
    let mut rig = ClusterRig::new(&[1, 1, 1], 1 << 20);
    declare(LEADER, QUEUE, &quorum(), &mut rig);
    let short = TableBuf::new().with("x-max-length", 1).with("x-dead-letter-exchange", "");
    declare(LEADER, "short", &short.with("x-dead-letter-routing-key", QUEUE), &mut rig);
    Client::on(LEADER, &mut rig).publish("short", 5_000, &mut rig);
    rig.wait(SECOND);
    assert_eq!((ready_on(1, "short", &mut rig), ready_on(1, QUEUE, &mut rig)), (1, 4_999));
}

#[test]
fn a_purge_that_is_sent_again_to_the_next_leader_takes_no_later_message() {
    let mut rig = replicated(&quorum());
    let (purger, publisher) = (Client::on(1, &mut rig), Client::confirming(1, &mut rig));
    publisher.publish_numbered(0..3, 4, &mut rig);

    // The followers store the purge and the next publish, and the leader never gets to answer.
    rig.nodes[LEADER].hold_disk(true);
    purger.send(QueuePurge { queue: QUEUE, nowait: false }, &mut rig);
    publisher.publish_numbered(3..4, 4, &mut rig);
    cut_off(LEADER, Reach::Refused, &mut rig);
    let purged =
        |heard: Heard| QueuePurgeOk::decode(heard.frames().next().unwrap().payload).unwrap().message_count;
    assert_eq!(purged(purger.heard(&mut rig)), 3);
    assert_eq!(ready_on(2, QUEUE, &mut rig), 1);
    assert_eq!(purged(purger.ask(QueuePurge { queue: QUEUE, nowait: false }, &mut rig)), 1);
}

#[test]
fn a_leader_that_is_heard_but_hears_nobody_is_replaced() {
    let mut rig = replicated(&quorum());
    let publisher = Client::confirming(1, &mut rig);
    rig.set_reach(LEADER, Reach::Deaf);
    publisher.publish(QUEUE, 1, &mut rig);
    rig.wait(SECOND);
    assert!(matches!(leader(1, &rig), Some(1 | 2)));
    rig.wait(SECOND / 2);
    assert_eq!(publisher.methods(&mut rig), ["ack 1"]);
}

#[test]
fn a_leader_that_was_cut_off_waits_for_the_consumers_of_a_node_whose_link_returns_later() {
    let mut rig = replicated(&quorum());
    let holder = Client::consuming(2, QUEUE, &mut rig);
    holder.publish(QUEUE, 1, &mut rig);
    let rival = Client::consuming(1, QUEUE, &mut rig);

    // The leader has an entry that the others lack, so it wins the election once it reaches one of them.
    (0..3).for_each(|node| rig.set_reach(node, Reach::Refused));
    Client::on(LEADER, &mut rig).publish(QUEUE, 1, &mut rig);
    rig.wait(2 * SECOND);
    (0..2).for_each(|node| rig.set_reach(node, Reach::Sound));
    rig.wait(SECOND / 2);
    assert!(leader(1, &rig).is_some());
    cut_off(2, Reach::Sound, &mut rig);
    let flags = [holder.flags(&mut rig), rival.flags(&mut rig)].concat();
    assert_eq!(flags, [false, false]);
}

#[test]
fn a_consume_that_failed_for_want_of_a_leader_leaves_no_consumer_there() {
    let mut rig = replicated(&quorum().with("x-quorum-initial-group-size", 1));
    let client = Client::confirming(1, &mut rig);
    client.publish(QUEUE, 1, &mut rig);

    // The leader takes the consume, and answers only when the client's node has lost its link.
    rig.nodes[LEADER].hold_disk(true);
    client.send(BasicConsume { queue: QUEUE, ..Default::default() }, &mut rig);
    cut_off(LEADER, Reach::Undialable, &mut rig);
    rig.nodes[LEADER].hold_disk(false);
    rig.wait(10 * SECOND);
    assert_eq!(client.methods(&mut rig), ["ack 1", "channel error 404"]);

    cut_off(LEADER, Reach::Sound, &mut rig);
    assert_eq!(ready_on(2, QUEUE, &mut rig), 1);
    assert_nothing_leaks(&[client], &mut rig);
}

#[test]
fn a_follower_whose_disk_hangs_while_it_catches_up_stages_no_more_than_it_has_room_for() {
    const LIMIT: u64 = 1 << 20;
    let mut rig = ClusterRig::new(&[1, 1, 1], LIMIT);
    declare(LEADER, QUEUE, &quorum(), &mut rig);
    cut_off(2, Reach::Refused, &mut rig);
    Client::on(1, &mut rig).publish_numbered(0..200, LARGE, &mut rig);
    rig.nodes[2].hold_disk(true);
    cut_off(2, Reach::Sound, &mut rig);
    let [staged, later] = [(); 2].map(|()| {
        rig.wait(4 * SECOND);
        rig.nodes[2].shards[0].store().usage().memory_bytes
    });
    assert!((1..LIMIT).contains(&staged) && later == staged, "{staged} bytes, and then {later}");

    rig.nodes[2].hold_disk(false);
    rig.wait(5 * SECOND);
    hand_over(LEADER, 2, &mut rig);
    assert_eq!(drain(2, &mut rig), Vec::from_iter(0..200));
}

#[test]
fn retries_go_to_disk_again_under_a_leader_that_has_taken_back_its_first_try() {
    let mut rig = ClusterRig::new(&[1, 1, 1], 512 << 10);
    declare(LEADER, QUEUE, &quorum().with("x-delayed-retry-min", 5000), &mut rig);
    let (worker, publisher) = (Client::consuming(LEADER, QUEUE, &mut rig), Client::on(LEADER, &mut rig));
    publisher.publish_numbered(0..100, 4, &mut rig);
    rig.wait(SECOND);
    assert_eq!(worker.flags(&mut rig).len(), 100);

    // With these entries in flight, the run that the nack makes is never proposed.
    (0..3).for_each(|node| rig.set_reach(node, Reach::Silent));
    publisher.publish_numbered(100..105, 4, &mut rig);
    worker.send(BasicNack { delivery_tag: 100, multiple: true, requeue: true }, &mut rig);
    rig.wait(SECOND);
    (0..2).for_each(|node| rig.set_reach(node, Reach::Sound));
    rig.wait(2 * SECOND);
    assert_eq!(leader(1, &rig), Some(LEADER));

    hand_over(LEADER, 1, &mut rig);
    worker.hang_up(&mut rig);
    rig.wait(10 * SECOND);
    let mut numbers = drain(1, &mut rig);
    numbers.sort_unstable();
    assert_eq!(numbers, Vec::from_iter(0..105));
}

fn dead_letters_to(target: &str) -> TableBuf {
    quorum().with("x-dead-letter-exchange", "").with("x-dead-letter-routing-key", target)
}

fn delete(node: usize, queue: &str, rig: &mut ClusterRig) {
    let client = Client::on(node, rig);
    assert_eq!(client.ask(QueueDelete { queue, ..Default::default() }, rig).methods(), ["queue.delete-ok"]);
}

#[test]
fn a_deposed_leader_flags_the_dead_letters_that_it_sends_when_its_queue_is_deleted() {
    let mut rig = replicated(&dead_letters_to("dead").with("x-message-ttl", 500));
    declare(1, "dead", &TableBuf::new(), &mut rig);
    let consumer = Client::consuming(1, "dead", &mut rig);
    consumer.publish(QUEUE, 1, &mut rig);

    // Nobody can tell the leader of its successor, so the message expires under both.
    cut_off(LEADER, Reach::Undialable, &mut rig);
    assert_eq!(consumer.flags(&mut rig), [false]);
    delete(1, QUEUE, &mut rig);
    assert_eq!(consumer.flags(&mut rig), [true]);
}

#[test]
fn a_dead_letter_is_flagged_when_it_is_sent_again_because_its_target_was_deleted_before_it_answered() {
    let mut rig = replicated(&quorum());
    let source = dead_letters_to(QUEUE).with("x-quorum-initial-group-size", 1).with("x-message-ttl", 0);
    let source = source.with("x-dead-letter-strategy", "at-least-once").with("x-overflow", "reject-publish");
    declare(1, "source", &source, &mut rig);
    let (publisher, consumer) = (Client::on(1, &mut rig), Client::consuming(2, QUEUE, &mut rig));
    publisher.publish("source", 1, &mut rig);
    rig.wait(SECOND);

    rig.set_reach(1, Reach::Deaf);
    publisher.publish("source", 1, &mut rig);
    rig.wait(SECOND / 4);
    assert_eq!(consumer.flags(&mut rig), [false, false]);
    delete(2, QUEUE, &mut rig);
    rig.set_reach(1, Reach::Sound);
    declare(LEADER, QUEUE, &quorum(), &mut rig);
    let consumer = Client::consuming(2, QUEUE, &mut rig);
    rig.wait(2 * SECOND);
    assert_eq!(consumer.flags(&mut rig), [true]);
}

#[test]
fn a_follower_whose_disk_hangs_is_sent_no_more_entries_than_the_leaders_tail_holds() {
    const LIMIT: u64 = 2 << 20;
    let mut rig = ClusterRig::new(&[1, 1, 1], LIMIT);
    declare(LEADER, QUEUE, &quorum(), &mut rig);
    let publisher = Client::confirming(1, &mut rig);
    rig.nodes[2].hold_disk(true);
    for number in 0..30 {
        publisher.publish_numbered(number..number + 1, 4 * LARGE, &mut rig);
        rig.wait(SECOND / 4);
    }
    assert!(publisher.methods(&mut rig).last().is_some_and(|last| last.ends_with("30")));
    let tail = rig.nodes[2].shards[0].begin_report(rig.nodes[2].now).memory.of(MemoryUse::Links);
    assert!(tail < LIMIT / 4, "{tail} bytes");

    rig.nodes[2].hold_disk(false);
    rig.wait(5 * SECOND);
    hand_over(LEADER, 2, &mut rig);
    assert_eq!(drain(2, &mut rig), Vec::from_iter(0..30));
}

#[test]
fn a_failed_vote_is_soon_repeated_however_many_campaigns_went_unheard_before_it() {
    /// Of the packets from now on, all but beats are lost if their number is `lost`.
    fn lose(lost: impl Fn(u32) -> bool + 'static, rig: &mut ClusterRig) {
        let mut number = 0;
        rig.tamper = Some(Box::new(move |bytes| {
            if bytes.len() > frame::HEARTBEAT.len() {
                number += 1;
                bytes.retain(|_| !lost(number));
            }
        }));
    }
    let mut rig = replicated(&quorum());
    let address = rig.nodes[1].control.topology().queue_named("/", QUEUE).unwrap().address;
    let term =
        |rig: &ClusterRig| rig.nodes[1].shards[address.shard.index()].replica_states().next().unwrap().term;
    let first = term(&rig);
    lose(|_| true, &mut rig);
    cut_off(LEADER, Reach::Refused, &mut rig);
    rig.wait(3 * SECOND);

    // A candidate asks whether it would win, hears that it would, and asks for a vote, which is lost.
    lose(|number| number == 4, &mut rig);
    let limit = rig.nodes[1].now.time + 3 * SECOND;
    while term(&rig) == first && rig.nodes[1].now.time < limit {
        rig.wait(SECOND / 40);
    }
    assert_eq!((term(&rig), leader(1, &rig)), (first + 1, None));
    rig.wait(SECOND);
    assert!(leader(1, &rig).is_some());

    // Neither has heard that the other has lost the first node too, so they take turns to lead.
    rig.wait(3 * SECOND);
    assert!(term(&rig) <= first + 6, "{} terms", term(&rig) - first);
}

#[test]
fn a_follower_that_could_not_answer_when_it_came_back_catches_up_as_soon_as_it_can() {
    let mut rig = replicated(&quorum());
    cut_off(2, Reach::Refused, &mut rig);
    Client::on(1, &mut rig).publish_numbered(0..3, 4, &mut rig);
    rig.refused = Some([2, LEADER]);
    cut_off(2, Reach::Sound, &mut rig);
    assert!(report(2, &rig).applied < report(LEADER, &rig).applied);
    rig.refused = None;
    rig.wait(SECOND);
    assert_eq!(report(2, &rig).applied, report(LEADER, &rig).applied);
}

#[test]
fn a_follower_whose_last_entries_overtake_its_transfer_hears_that_they_are_committed() {
    let mut rig = replicated(&quorum());
    let publisher = Client::on(1, &mut rig);
    rig.set_reach(2, Reach::Silent);
    publisher.publish(QUEUE, 1, &mut rig);
    rig.wait(SECOND);
    cut_off(2, Reach::Deaf, &mut rig);
    cut_off(2, Reach::Sound, &mut rig);
    assert_eq!(report(2, &rig).applied, report(LEADER, &rig).applied);
}

#[test]
fn dead_letters_that_wait_for_a_queue_without_a_majority_stall_no_other_queue() {
    let mut rig = ClusterRig::new(&[1, 1, 1], 1 << 20);
    declare(LEADER, QUEUE, &quorum(), &mut rig);
    declare(1, "dead", &quorum().with("x-quorum-initial-group-size", 1), &mut rig);
    let short = TableBuf::new().with("x-max-length", 1).with("x-dead-letter-exchange", "");
    declare(LEADER, "short", &short.with("x-dead-letter-routing-key", "dead"), &mut rig);
    cut_off(1, Reach::Refused, &mut rig);
    let flooder = Client::on(LEADER, &mut rig);
    (0..10).for_each(|_| flooder.publish("short", 100, &mut rig));
    let bystander = Client::confirming(2, &mut rig);
    bystander.publish(QUEUE, 1, &mut rig);
    rig.wait(SECOND / 2);
    assert_eq!(bystander.methods(&mut rig), ["ack 1"]);

    cut_off(1, Reach::Sound, &mut rig);
    assert_eq!((ready_on(2, "short", &mut rig), ready_on(2, "dead", &mut rig)), (1, 999));
}
