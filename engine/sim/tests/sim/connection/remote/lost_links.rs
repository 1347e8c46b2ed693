//! What clients see while a queue's node cannot be reached, and afterwards.

use super::*;

#[test]
fn while_its_node_is_away_a_queue_refuses_publishes_and_requests_and_then_has_its_messages() {
    for (reach, noticed_after) in [(Reach::Refused, SECOND), (Reach::Silent, 7 * SECOND)] {
        let mut rig = with_a_queue();
        let publisher = Client::confirming(1, &mut rig);
        let (consumer, getter) = (Client::consuming(2, QUEUE, &mut rig), Client::on(2, &mut rig));
        publisher.publish(QUEUE, 2, &mut rig);
        assert_eq!(publisher.methods(&mut rig), ["ack up to 2"]);
        assert_eq!(consumer.flags(&mut rig), [false; 2]);

        rig.set_reach(HOME, reach);
        publisher.publish(QUEUE, 1, &mut rig);
        getter.send(BasicGet { queue: QUEUE, no_ack: true }, &mut rig);
        rig.wait(noticed_after);
        assert_eq!(publisher.methods(&mut rig), ["basic.nack"]);
        assert_eq!(consumer.methods(&mut rig), ["basic.cancel"]);
        let refusal = getter.heard(&mut rig);
        assert_eq!(refusal.methods(), ["channel error 404"]);
        let text = "home node 'node0' of durable queue 'jobs' in vhost '/' is down or inaccessible";
        assert!(String::from_utf8_lossy(&refusal.0).contains(text));

        // A late ack is no error, and settles nothing.
        rig.set_reach(HOME, Reach::Sound);
        consumer.send(BasicAck { delivery_tag: 1, multiple: false }, &mut rig);
        consumer.send(BasicConsume { queue: QUEUE, nowait: true, ..Default::default() }, &mut rig);
        rig.wait(SECOND);
        assert_eq!(consumer.flags(&mut rig), [true; 2]);
        assert_nothing_leaks(&[publisher, consumer, getter], &mut rig);
        assert_eq!(ready_on(1, QUEUE, &mut rig), 2);
    }
}

#[test]
fn a_publish_waits_long_for_a_link_unless_its_node_has_failed_lately() {
    for (since_failure, nacked_after) in [(SECOND, 2), (20 * SECOND, 6)] {
        let mut rig = with_a_queue();
        let publisher = Client::confirming(1, &mut rig);
        publisher.publish(QUEUE, 1, &mut rig);
        rig.set_reach(HOME, Reach::Refused);
        rig.wait(since_failure);
        rig.set_reach(HOME, Reach::Silent);
        publisher.publish(QUEUE, 1, &mut rig);
        rig.wait((nacked_after - 2) * SECOND + SECOND / 2);
        assert_eq!(publisher.methods(&mut rig), ["ack 1"]);
        rig.wait(SECOND);
        assert_eq!(publisher.methods(&mut rig), ["basic.nack"]);
    }
}

#[test]
fn a_node_that_stops_confirms_what_it_has_stored_and_stores_nothing_that_is_nacked() {
    let mut rig = with_a_queue();
    let (publisher, consumer) = (Client::confirming(1, &mut rig), Client::consuming(2, QUEUE, &mut rig));
    publisher.publish(QUEUE, 1, &mut rig);
    rig.nodes[HOME].hold_disk(true);
    publisher.publish(QUEUE, 1, &mut rig);
    let now = rig.nodes[HOME].now;
    rig.nodes[HOME].shards.iter_mut().for_each(|shard| shard.begin_shutdown(now));
    publisher.publish(QUEUE, 1, &mut rig);
    assert_eq!(publisher.methods(&mut rig), ["ack 1"]);

    rig.nodes[HOME].hold_disk(false);
    rig.wait(SECOND / 4);
    assert_eq!(publisher.methods(&mut rig), ["ack 2", "basic.nack"]);
    assert_eq!(consumer.methods(&mut rig).last().unwrap(), "basic.cancel");
    let mut queues = Vec::new();
    for shard in &mut rig.nodes[HOME].shards {
        assert!(shard.is_at_rest());
        shard.list_queues(0, &mut queues, now);
    }
    assert_eq!(queues[0].ready, 2);
}

#[test]
fn an_ack_of_a_get_from_before_a_lost_link_does_not_settle_a_later_get() {
    let mut rig = with_a_queue();
    let client = Client::on(1, &mut rig);
    client.publish(QUEUE, 2, &mut rig);
    let get = BasicGet { queue: QUEUE, no_ack: false };
    client.send(get, &mut rig);
    for reach in [Reach::Refused, Reach::Sound] {
        rig.set_reach(1, reach);
        rig.wait(SECOND);
    }
    client.send_bytes(&encoded(get).repeat(2), &mut rig);
    assert_eq!(client.methods(&mut rig), ["basic.get-ok"; 3]);
    client.send(BasicAck { delivery_tag: 1, multiple: false }, &mut rig);
    client.send(BasicAck { delivery_tag: 3, multiple: false }, &mut rig);
    assert_nothing_leaks(&[client], &mut rig);
    assert_eq!(ready_on(HOME, QUEUE, &mut rig), 1);
}

#[test]
fn the_messages_of_a_consumer_whose_node_is_lost_go_to_the_standby_with_no_return_counted() {
    let mut rig = three_nodes();
    let arguments = TableBuf::new()
        .with("x-queue-type", "quorum")
        .with("x-single-active-consumer", true)
        .with("x-delivery-limit", 0);
    declare(HOME, QUEUE, &arguments, &mut rig);
    let (active, standby) = (Client::consuming(1, QUEUE, &mut rig), Client::consuming(2, QUEUE, &mut rig));
    standby.publish(QUEUE, 3, &mut rig);
    assert_eq!((active.flags(&mut rig).len(), standby.flags(&mut rig).len()), (3, 0));
    rig.set_reach(1, Reach::Silent);
    rig.wait(6 * SECOND);
    assert_eq!(standby.flags(&mut rig), [true; 3]);
}

#[test]
fn a_commit_fails_and_keeps_its_acks_if_a_queue_cannot_be_reached() {
    let mut rig = with_a_queue();
    declare(1, "input", &TableBuf::new(), &mut rig);
    let worker = Client::consuming(1, "input", &mut rig);
    worker.publish("input", 1, &mut rig);
    worker.ask(TxSelect {}, &mut rig);
    worker.send(BasicAck { delivery_tag: 1, multiple: false }, &mut rig);
    worker.publish(QUEUE, 1, &mut rig);
    rig.set_reach(HOME, Reach::Refused);
    assert_eq!(worker.ask(TxCommit {}, &mut rig).methods(), ["channel error 406"]);
    assert_eq!(ready_on(1, "input", &mut rig), 1);
}

/// Whatever is published to `source`, on node 1, dies at once into a queue whose home is away.
fn declare_source_with_absent_target(rig: &mut ClusterRig) {
    declare(HOME, QUEUE, &TableBuf::new(), rig);
    let expiring = TableBuf::new()
        .with("x-message-ttl", 0)
        .with("x-dead-letter-exchange", "")
        .with("x-dead-letter-routing-key", QUEUE);
    declare(1, "source", &expiring, rig);
    rig.set_reach(HOME, Reach::Refused);
}

#[test]
fn dead_letters_wait_in_a_classic_queue_for_a_target_that_is_away() {
    let mut rig = ClusterRig::new(&[1, 1, 1], 4 << 20);
    declare_source_with_absent_target(&mut rig);
    // So many do not fit the memory for letters.
    let publisher = Client::on(1, &mut rig);
    for _ in 0..20 {
        publisher.publish("source", 100, &mut rig);
        rig.wait(SECOND / 4);
    }
    rig.set_reach(HOME, Reach::Sound);
    rig.wait(5 * SECOND);
    assert_eq!((ready_on(2, "source", &mut rig), ready_on(2, QUEUE, &mut rig)), (0, 2000));
}

#[test]
fn what_is_dropped_for_want_of_a_home_is_counted() {
    let mut rig = ClusterRig::new(&[1, 1, 1], 1 << 30);
    declare_source_with_absent_target(&mut rig);
    let publisher = Client::on(1, &mut rig);
    publisher.publish(QUEUE, 3, &mut rig);
    publisher.publish("source", 2, &mut rig);
    rig.wait(SECOND / 2);
    publisher.ask(QueueDelete { queue: "source", ..Default::default() }, &mut rig);
    let report = rig.nodes[1].shards[0].begin_report(rig.nodes[1].now);
    assert_eq!((report.counters.unreachable_dropped, report.classic.counters.dropped), (3, 2));
}

#[test]
fn a_dead_letter_that_is_sent_again_over_a_new_link_is_flagged() {
    let mut rig = with_a_queue();
    let expiring = TableBuf::new()
        .with("x-message-ttl", 0)
        .with("x-dead-letter-exchange", "")
        .with("x-dead-letter-routing-key", QUEUE);
    declare(1, "source", &expiring, &mut rig);
    let (publisher, consumer) = (Client::on(1, &mut rig), Client::consuming(HOME, QUEUE, &mut rig));
    for reach in [Reach::Sound, Reach::Silent] {
        rig.set_reach(HOME, reach);
        publisher.publish("source", 1, &mut rig);
        rig.wait(SECOND);
    }
    for reach in [Reach::Refused, Reach::Sound] {
        rig.set_reach(HOME, reach);
        rig.wait(2 * SECOND);
    }
    assert_eq!(consumer.flags(&mut rig), [false, true]);
    assert_nothing_leaks(&[publisher, consumer], &mut rig);
}

#[test]
fn no_damage_to_a_link_panics_a_node_or_leaves_anything_behind() {
    let mut rig = with_a_queue();
    for seed in crate::seeds(0..40) {
        let mut rng = fastrand::Rng::with_seed(seed);
        rig.tamper = Some(Box::new(move |bytes| {
            if rng.u8(..8) == 0 {
                let at = rng.usize(..bytes.len());
                bytes[at] ^= 1 << rng.u8(..3);
            }
        }));
        let clients = [1, 2].map(|node| Client::confirming(node, &mut rig));
        for client in clients {
            client.send(BasicQos { prefetch_count: 2, global: true, ..Default::default() }, &mut rig);
            client.publish(QUEUE, 3, &mut rig);
            client.send(BasicGet { queue: QUEUE, no_ack: false }, &mut rig);
            client.send(BasicConsume { queue: QUEUE, consumer_tag: "tag", ..Default::default() }, &mut rig);
            client.send(BasicNack { delivery_tag: 0, multiple: true, requeue: true }, &mut rig);
            client.send(BasicCancel { consumer_tag: "tag", nowait: false }, &mut rig);
            client.send(BasicAck { delivery_tag: 0, multiple: true }, &mut rig);
            client.send(QueuePurge { queue: QUEUE, nowait: false }, &mut rig);
        }
        // Damage can lose a command unnoticed, and only the end of its link then frees what waits for it.
        rig.tamper = None;
        rig.set_reach(HOME, Reach::Refused);
        assert_nothing_leaks(&clients, &mut rig);
        rig.set_reach(HOME, Reach::Sound);
    }
}
