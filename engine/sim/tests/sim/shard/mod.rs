//! Scripted cases, for what random clients would rarely meet or could not tell.

mod allocations;
mod budget;
mod crowds;
mod disk;
mod held_back;
mod lease;
mod stalls;
mod waiting;

use std::time::Duration;

use leveret_core::topology::{ApplyTo, Change, Pattern, Policy, PolicyKind, VhostInfo};
use leveret_core::types::{ConnectionId, ShardId};
use leveret_core::{Alarm, Event};
use leveret_sim::rig::shards::{self, Delivery, QUEUE, ShardRig};
use leveret_wire::method::*;
use leveret_wire::{Frame, Properties, TableBuf, frame};

fn plain() -> TableBuf {
    TableBuf::new()
}

/// The arguments of a queue that never loses a dead letter.
fn at_least_once(exchange: &str) -> TableBuf {
    (plain().with("x-queue-type", "quorum").with("x-overflow", "reject-publish"))
        .with("x-dead-letter-strategy", "at-least-once")
        .with("x-dead-letter-exchange", exchange)
}

/// Declares a durable queue, and binds it by its name.
fn declare_bound(rig: &mut ShardRig, id: ConnectionId, queue: &str, exchange: &str, arguments: &TableBuf) {
    let arguments = arguments.as_table();
    rig.send(id, QueueDeclare { queue, durable: true, arguments, ..Default::default() });
    rig.send(id, QueueBind { queue, exchange, routing_key: queue, ..Default::default() });
    assert_eq!(rig.count(id, QueueBindOk::ID), 1);
}

/// The frames of a persistent publish, whose body is `number` in `len` bytes.
fn numbered(exchange: &str, key: &str, number: usize, len: usize, properties: Properties) -> Vec<u8> {
    let mut bytes = Vec::new();
    let publish =
        BasicPublish { exchange: exchange.as_bytes(), routing_key: key.as_bytes(), ..Default::default() };
    frame::write_method(&mut bytes, 1, &publish);
    let properties = Properties { delivery_mode: Some(Properties::PERSISTENT), ..properties }.to_bytes();
    let digits = number.to_string();
    let body = " ".repeat(len - digits.len()) + &digits;
    frame::write_content(&mut bytes, 1, &properties, body.as_bytes(), shards::FRAME_MAX);
    bytes
}

fn number_of(delivery: &Delivery) -> usize {
    str::from_utf8(&delivery.body).unwrap().trim().parse().unwrap()
}

#[test]
fn a_busy_consumer_is_served_again_once_the_suspects_are_out() {
    let mut rig = ShardRig::new(1);
    let [busy, crashing, idle] = [(); 3].map(|()| rig.connect());
    rig.declare(busy, &plain().with("x-poison-isolation", true));
    rig.consume(busy, 10, &plain());
    rig.consume(crashing, 10, &plain());
    rig.publish(busy, 2);
    rig.send(crashing, ChannelClose::default());
    rig.consume(idle, 10, &plain());
    assert_eq!([busy, idle].map(|id| rig.count(id, BasicDeliver::ID)), [1, 1]);
    rig.publish(busy, 3);
    assert_eq!([busy, idle].map(|id| rig.count(id, BasicDeliver::ID)), [3, 0]);
}

#[test]
fn an_outranked_consumer_that_misses_its_deadline_gives_way() {
    let mut rig = ShardRig::new(1);
    let [stuck, successor] = [(); 2].map(|()| rig.connect());
    let quorum = plain().with("x-queue-type", "quorum");
    rig.declare(stuck, &quorum.with("x-single-active-consumer", true).with("x-ack-deadline", 100));
    rig.consume(stuck, 1, &plain());
    rig.publish(stuck, 1);
    rig.consume(successor, 1, &plain().with("x-priority", 1));
    assert_eq!(rig.count(successor, BasicDeliver::ID), 0);
    rig.wait(Duration::from_millis(100));
    assert_eq!(rig.count(successor, BasicDeliver::ID), 1);
}

#[test]
fn a_consumer_with_no_prefetch_gets_no_more_once_65536_deliveries_are_overdue() {
    let mut rig = ShardRig::new(1);
    let id = rig.connect();
    rig.declare(id, &plain().with("x-ack-deadline", 100));
    rig.consume(id, 0, &plain());
    rig.publish(id, 16_384);
    (0..6).for_each(|_| rig.wait(Duration::from_millis(100)));
    assert_eq!(rig.count(id, BasicDeliver::ID), 65_536);
    rig.send(id, BasicAck { delivery_tag: 1, multiple: false });
    assert_eq!(rig.count(id, BasicDeliver::ID), 16_384);
}

#[test]
fn dead_letters_with_no_route_fill_their_queue_until_it_is_purged() {
    for limit in [("x-max-length", 2), ("x-max-length-bytes", 6)] {
        let mut rig = ShardRig::new(1);
        let id = rig.connect();
        let arguments = at_least_once("missing").with("x-message-ttl", 0);
        rig.declare(id, &arguments.with(limit.0, limit.1));
        rig.send(id, ConfirmSelect::default());
        for _ in 0..2 {
            rig.publish(id, 2);
            assert_eq!(rig.count(id, BasicNack::ID), 0);
            rig.publish(id, 1);
            assert_eq!(rig.count(id, BasicNack::ID), 1);
            rig.send(id, QueuePurge { queue: QUEUE, nowait: false });
        }
    }
}

#[test]
fn a_stop_that_reaches_the_consumer_first_spares_its_auto_delete_queue() {
    let mut rig = ShardRig::new(2);
    let id = rig.connect();
    rig.send(id, QueueDeclare { queue: QUEUE, durable: true, auto_delete: true, ..QueueDeclare::default() });
    rig.consume(id, 1, &plain());
    rig.shards[1].begin_shutdown(rig.now);
    rig.run();
    let home = rig.control.topology().queue_named("/", QUEUE).map(|queue| queue.address.shard);
    assert_eq!(home, Some(ShardId(0)));
}

#[test]
fn a_client_is_still_read_while_a_huge_delivery_is_half_written() {
    let mut rig = ShardRig::new(1);
    let id = rig.connect();
    rig.declare(id, &plain());
    rig.consume(id, 1, &plain());
    rig.stop_reading(id);
    rig.send_bytes(id, &shards::publish(&vec![0; 12 << 20], false));
    rig.shards[0].handle_written(id, 1000, rig.now);
    let socket = rig.shards[0].socket(id).unwrap();
    assert!(rig.shards[0].output(id).unwrap().len() > 11 << 20 && socket.wants_input);
}

#[test]
fn a_redeclare_outlasts_a_dying_queue_while_the_topology_is_changing() {
    let mut rig = ShardRig::new(1);
    let id = rig.connect();
    let declare = QueueDeclare { queue: QUEUE, auto_delete: true, ..QueueDeclare::default() };
    rig.send(id, declare);
    rig.send(id, BasicConsume { queue: QUEUE, consumer_tag: "only", ..BasicConsume::default() });
    rig.control.submit(vec![Change::PutVhost(VhostInfo::new("other"))], 0);
    rig.turn(0);
    let mut bytes = Vec::new();
    frame::write_method(&mut bytes, 1, &BasicCancel { consumer_tag: "only", nowait: false });
    frame::write_method(&mut bytes, 1, &declare);
    rig.send_bytes(id, &bytes);
    assert!(rig.control.topology().queue_named("/", QUEUE).is_some());
}

#[test]
fn a_publisher_goes_on_after_an_alarm_that_cleared_for_less_than_a_turn() {
    let mut rig = ShardRig::new(1);
    let id = rig.connect();
    rig.send(id, ConfirmSelect::default());
    rig.shards[0].handle(Event::Alarm(Some(Alarm::Disk)), rig.now);
    rig.publish(id, 1);
    for (alarms, confirms) in [(&[None, Some(Alarm::Disk)][..], 0), (&[None], 1)] {
        alarms.iter().for_each(|&alarm| rig.shards[0].handle(Event::Alarm(alarm), rig.now));
        rig.run();
        assert_eq!(rig.count(id, BasicAck::ID), confirms);
    }
}

#[test]
fn a_disk_alarm_is_told_at_once_only_to_a_publisher_that_awaits_a_confirm() {
    let mut rig = ShardRig::new(2);
    let [confirmed, waiting] = [(); 2].map(|()| rig.connect());
    rig.declare(confirmed, &plain());
    [confirmed, waiting].into_iter().for_each(|id| rig.send(id, ConfirmSelect::default()));
    rig.send_bytes(confirmed, &shards::publish(b"job", true));
    rig.shards[1].handle_input(waiting, &shards::publish(b"job", true), rig.now);
    for (alarm, notice) in [(Some(Alarm::Disk), ConnectionBlocked::ID), (None, ConnectionUnblocked::ID)] {
        rig.shards[1].handle(Event::Alarm(alarm), rig.now);
        rig.run();
        assert_eq!([confirmed, waiting].map(|id| rig.count(id, notice)), [0, 1]);
    }
}

#[test]
fn a_trickle_goes_on_for_a_while_after_a_flood_has_used_up_the_credit() {
    let mut rig = ShardRig::new(2);
    let [flood, trickle] = [(); 2].map(|()| rig.connect());
    rig.declare(flood, &plain());
    // The queue's shard takes no turn, and so returns no credit.
    let (shard, message) = (&mut rig.shards[1], shards::publish(&[0; 1000], false));
    let mut reads_until_stalled = |id, bytes: &[u8]| {
        let stalls = |_: &usize| {
            shard.handle_input(id, bytes, rig.now);
            !shard.socket(id).unwrap().wants_input
        };
        (1..10_000).find(stalls).expect("it was never stalled")
    };
    assert_eq!(reads_until_stalled(flood, &message.repeat(100)), 11);
    assert!((900..1100).contains(&reads_until_stalled(trickle, &message)));
    rig.run();
    assert!([flood, trickle].iter().all(|&id| rig.shards[1].socket(id).unwrap().wants_input));
}

#[test]
fn a_publisher_to_several_shards_keeps_the_pace_of_the_slowest() {
    let mut message = Vec::new();
    frame::write_method(&mut message, 1, &BasicPublish { exchange: b"amq.fanout", ..Default::default() });
    frame::write_content(&mut message, 1, &[0, 0], &vec![0; 1 << 20], shards::FRAME_MAX);
    for quick in [0, 1] {
        let mut rig = ShardRig::new(3);
        let id = rig.connect();
        for queue in ["on shard 0", "on shard 1"] {
            rig.send(id, QueueDeclare { queue, durable: true, ..QueueDeclare::default() });
            rig.send(id, QueueBind { queue, exchange: "amq.fanout", ..QueueBind::default() });
        }
        // One message uses up the credit with both, and only one of them takes turns.
        let stalls = (0..2).any(|_| {
            rig.shards[2].handle_input(id, &message, rig.now);
            while rig.turn(2) | rig.turn(quick) {}
            !rig.shards[2].socket(id).unwrap().wants_input
        });
        assert!(stalls, "shard {quick} set the pace");
        rig.run();
        assert!(rig.shards[2].socket(id).unwrap().wants_input);
    }
}

#[test]
fn a_content_header_with_a_weight_is_an_unexpected_frame() {
    for body in [&b""[..], b"job"] {
        let mut rig = ShardRig::new(1);
        let (id, mut bytes) = (rig.connect(), shards::publish(body, false));
        let weight_at = Frame::wanted(&bytes) + frame::PREFIX + 2;
        bytes[weight_at] = 1;
        rig.send_bytes(id, &bytes);
        let heard = rig.take_heard(id);
        let answer = Method::decode(Frame::parse(&heard, shards::FRAME_MAX).unwrap().unwrap().payload);
        assert!(matches!(answer, Ok(Method::ConnectionClose(ConnectionClose { reply_code: 505, .. }))));
    }
}

#[test]
fn messages_rejected_just_before_their_queue_goes_are_all_dead_lettered() {
    for shard_count in [1, 2] {
        let mut rig = ShardRig::new(shard_count);
        let id = rig.connect();
        rig.declare(
            id,
            &plain().with("x-dead-letter-exchange", "").with("x-dead-letter-routing-key", "dead"),
        );
        rig.send(id, QueueDeclare { queue: "dead", durable: true, ..QueueDeclare::default() });
        rig.consume(id, 0, &plain());
        rig.send_bytes(id, &shards::publish(&[0; 1000], true).repeat(5000));
        assert_eq!(rig.count(id, BasicDeliver::ID), 5000);
        let mut bytes = Vec::new();
        frame::write_method(&mut bytes, 1, &BasicNack { delivery_tag: 0, multiple: true, requeue: false });
        frame::write_method(&mut bytes, 1, &QueueDelete { queue: QUEUE, ..QueueDelete::default() });
        rig.send_bytes(id, &bytes);
        rig.send(id, BasicConsume { queue: "dead", ..BasicConsume::default() });
        assert_eq!(rig.count(id, BasicDeliver::ID), 5000);
    }
}

#[test]
fn a_repeated_connection_close_is_answered_once() {
    let mut rig = ShardRig::new(1);
    let (id, mut close) = (rig.connect(), Vec::new());
    frame::write_method(&mut close, 0, &ConnectionClose::default());
    for answers in [1, 0] {
        rig.send_bytes(id, &close);
        assert_eq!(rig.count(id, ConnectionCloseOk::ID), answers);
    }
}

#[test]
fn an_expiry_policy_gives_an_idle_queue_its_whole_time() {
    let mut rig = ShardRig::new(1);
    let id = rig.connect();
    rig.declare(id, &plain());
    rig.wait(Duration::from_secs(60));
    let policy = Policy {
        kind: PolicyKind::Regular,
        name: "tidy".into(),
        pattern: Pattern::new(".*").unwrap(),
        apply_to: ApplyTo::Queues,
        priority: 0.into(),
        definition: plain().with("expires", 1000),
    };
    rig.control.submit(vec![Change::PutPolicy { vhost: "/".into(), policy }], 0);
    for (millis, exists) in [(0, true), (999, true), (1, false)] {
        rig.wait(Duration::from_millis(millis));
        assert_eq!(rig.control.topology().queue_named("/", QUEUE).is_some(), exists);
    }
}

#[test]
fn a_quorum_queue_does_not_expire_while_a_message_is_unacked() {
    let mut rig = ShardRig::new(1);
    let id = rig.connect();
    rig.declare(id, &plain().with("x-queue-type", "quorum").with("x-expires", 1000));
    rig.publish(id, 1);
    rig.send(id, BasicGet { queue: QUEUE, no_ack: false });
    rig.wait(Duration::from_secs(60));
    rig.send(id, BasicNack { delivery_tag: 1, multiple: false, requeue: true });
    for (millis, exists) in [(999, true), (1, false)] {
        rig.wait(Duration::from_millis(millis));
        assert_eq!(rig.control.topology().queue_named("/", QUEUE).is_some(), exists);
    }
}

#[test]
fn a_removed_queue_frees_its_backlog_while_its_dead_letters_wait() {
    let mut rig = ShardRig::new(2);
    let id = rig.connect();
    rig.declare(id, &plain().with("x-dead-letter-exchange", "").with("x-dead-letter-routing-key", "dead"));
    rig.send(id, QueueDeclare { queue: "dead", durable: true, ..QueueDeclare::default() });
    let topology = rig.control.topology();
    let homes = [QUEUE, "dead"].map(|name| topology.queue_named("/", name).unwrap().address);
    assert_eq!(homes.map(|home| home.shard), [ShardId(0), ShardId(1)]);
    rig.consume(id, 0, &plain());
    rig.send_bytes(id, &shards::publish(&[0; 1000], true).repeat(20_000));

    // The target's shard takes no more turns, so no dead letter is answered.
    let mut bytes = Vec::new();
    frame::write_method(&mut bytes, 1, &BasicNack { delivery_tag: 2000, multiple: true, requeue: false });
    rig.shards[1].handle_input(id, &bytes, rig.now);
    rig.turn(1);
    rig.control.submit(vec![Change::DeleteQueue(homes[0].id)], 0);
    for _ in 0..100 {
        rig.now = rig.now + Duration::from_millis(500);
        rig.turn(0);
    }
    assert!(rig.shards[0].store().usage().disk_bytes < 12 << 20);
    rig.run();
    rig.take_heard(id);
    rig.send(id, BasicConsume { queue: "dead", ..BasicConsume::default() });
    assert_eq!(rig.count(id, BasicDeliver::ID), 2000);
}
