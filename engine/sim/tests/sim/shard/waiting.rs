//! Far more retries and delayed messages than may wait in memory.

use std::time::Duration;

use fastrand::Rng;
use leveret_core::MemoryUse;
use leveret_core::types::ConnectionId;
use leveret_sim::rig::shards::{Delivery, QUEUE, ShardRig};
use leveret_wire::method::*;
use leveret_wire::{Properties, TableBuf, Value};

use super::{number_of, plain};

/// About twenty messages may wait in memory.
const LIMIT: u64 = 512 << 10;
const COUNT: usize = 6000;
const WAIT: Duration = Duration::from_secs(100);

fn numbered(exchange: &str, number: usize, len: usize, properties: Properties) -> Vec<u8> {
    super::numbered(exchange, QUEUE, number, len, properties)
}

/// The queue's ready messages, its waiting ones, and the bytes of both.
fn counts(rig: &mut ShardRig) -> [usize; 3] {
    let id = rig.control.topology().queue_named("/", QUEUE).unwrap().address.id;
    let report = rig.shards[0].queue_report(id, rig.now).unwrap();
    [report.ready, report.waiting, report.ready_bytes].map(|count| count as usize)
}

fn assert_within_share(rig: &ShardRig) {
    assert!(rig.shards[0].begin_report(rig.now).memory.of(MemoryUse::Waits) <= LIMIT / 64);
}

/// Gives back every ready message once, and leaves no consumer.
fn fail_all(rig: &mut ShardRig) {
    let id = rig.connect();
    rig.consume(id, 100, &plain());
    while let Some(last) = rig.deliveries(id).pop() {
        rig.send(id, BasicNack { delivery_tag: last.tag, multiple: true, requeue: true });
        assert_within_share(rig);
    }
    rig.send(id, ChannelClose::default());
}

fn drain(rig: &mut ShardRig) -> Vec<Delivery> {
    let id = rig.connect();
    rig.send(id, BasicConsume { queue: QUEUE, no_ack: true, ..Default::default() });
    rig.deliveries(id)
}

/// A queue whose messages all wait for their first retry. Odd ones have a priority of 9.
fn all_waiting(arguments: TableBuf) -> (ShardRig, ConnectionId) {
    let mut rig = ShardRig::tight(LIMIT);
    let id = rig.connect();
    rig.declare(id, &arguments.with("x-delayed-retry-min", WAIT.as_millis() as i64));
    for number in 0..COUNT {
        let properties = Properties { priority: Some(number as u8 % 2 * 9), ..Default::default() };
        rig.send_bytes(id, &numbered("", number, 10, properties));
    }
    fail_all(&mut rig);
    assert_eq!(counts(&mut rig), [0, COUNT, 10 * COUNT]);
    (rig, id)
}

#[test]
fn retries_on_disk_keep_their_counts_and_times_through_crashes() {
    let quorum = plain().with("x-queue-type", "quorum");
    for arguments in [quorum, plain().with("x-delivery-limit", 5)] {
        let (mut rig, _) = all_waiting(arguments.with("x-delayed-retry-jitter", Value::F64(0.5)));
        for _ in 0..2 {
            rig.wait(WAIT / 2 - Duration::from_secs(1));
            rig.crash();
            assert_eq!(counts(&mut rig), [0, COUNT, 10 * COUNT]);
            rig.wait(WAIT / 4);
            let [ready, waiting, _] = counts(&mut rig);
            assert!(ready + waiting == COUNT && ready.abs_diff(waiting) < COUNT / 10, "{ready} are ready");
            rig.wait(WAIT);
            rig.crash();
            assert_eq!(counts(&mut rig), [COUNT, 0, 10 * COUNT]);
            fail_all(&mut rig);
        }
        rig.wait(WAIT);
        let mut deliveries = drain(&mut rig);
        for delivery in &deliveries {
            let headers = Properties::decode(&delivery.properties).unwrap().headers.unwrap();
            assert_eq!((delivery.redelivered, headers.get("x-delivery-count")), (true, Some(Value::I64(3))));
        }
        deliveries.sort_by_key(number_of);
        assert!(deliveries.iter().map(number_of).eq(0..COUNT));
        assert_eq!(counts(&mut rig), [0; 3]);
    }
}

#[test]
fn retries_on_disk_go_by_priority_and_in_order_before_newer_messages() {
    let (mut rig, id) = all_waiting(plain().with("x-max-priority", 9));
    for (number, priority) in [(COUNT, 0), (COUNT + 1, 9)] {
        rig.send_bytes(
            id,
            &numbered("", number, 10, Properties { priority: Some(priority), ..Default::default() }),
        );
    }
    rig.wait(WAIT);
    let expected = (1..COUNT + 2).step_by(2).chain((0..COUNT + 2).step_by(2));
    assert!(drain(&mut rig).iter().map(number_of).eq(expected));
}

#[test]
fn a_length_limit_drops_retries_on_disk_first() {
    let (mut rig, id) = all_waiting(plain().with("x-max-length", COUNT as i64));
    (COUNT..2 * COUNT - 1000)
        .for_each(|number| rig.send_bytes(id, &numbered("", number, 10, Properties::default())));
    assert_eq!(counts(&mut rig), [COUNT - 1000, 1000, 10 * COUNT]);
    rig.wait(WAIT);
    assert!(drain(&mut rig).iter().map(number_of).eq(COUNT - 1000..2 * COUNT - 1000));
}

#[test]
fn a_purge_removes_retries_on_disk_for_good() {
    let (mut rig, id) = all_waiting(plain().with("x-delayed-retry-jitter", Value::F64(1.0)));
    rig.wait(WAIT / 2);
    rig.send(id, QueuePurge { queue: QUEUE, nowait: false });
    assert_eq!(counts(&mut rig), [0; 3]);
    rig.wait(WAIT);
    rig.crash();
    assert_eq!(counts(&mut rig), [0; 3]);
}

/// Declares the exchange `later`, bound to the queue.
fn with_delayed_exchange(rig: &mut ShardRig) -> ConnectionId {
    let (id, arguments) = (rig.connect(), plain().with("x-delayed-type", "direct"));
    rig.declare(id, &plain());
    let (exchange, kind, arguments) = ("later", "x-delayed-message", arguments.as_table());
    rig.send(id, ExchangeDeclare { exchange, kind, durable: true, arguments, ..Default::default() });
    rig.send(id, QueueBind { queue: QUEUE, exchange, routing_key: QUEUE, ..Default::default() });
    id
}

/// Publishes messages of `len` bytes to a delayed exchange, and checks that each arrives at its time, in order.
fn delay_at_random(rig: &mut ShardRig, len: usize, midway: fn(&mut ShardRig)) {
    const SECONDS: u64 = 200;
    let id = with_delayed_exchange(rig);
    rig.send(id, ConfirmSelect::default());
    let mut random = Rng::with_seed(1);
    let delays: Vec<_> = (0..COUNT).map(|_| random.u64(1..=SECONDS)).collect();
    for (number, seconds) in delays.iter().enumerate() {
        let headers = plain().with("x-delay", 1000 * *seconds as i64);
        let properties = Properties { headers: Some(headers.as_table()), ..Default::default() };
        rig.send_bytes(id, &numbered("later", number, len, properties));
    }
    for half in [1..=SECONDS / 2, SECONDS / 2 + 1..=SECONDS] {
        midway(rig);
        let id = rig.connect();
        rig.send(id, BasicConsume { queue: QUEUE, no_ack: true, ..Default::default() });
        for second in half {
            assert!(rig.deliveries(id).is_empty());
            rig.wait(Duration::from_secs(1));
            let due = (0..COUNT).filter(|&number| delays[number] == second);
            assert_eq!(Vec::from_iter(rig.deliveries(id).iter().map(number_of)), Vec::from_iter(due));
        }
        rig.send(id, ChannelClose::default());
    }
}

#[test]
fn delayed_messages_on_disk_arrive_on_time_and_in_order_through_crashes() {
    delay_at_random(&mut ShardRig::tight(LIMIT), 10, |rig| {
        assert_within_share(rig);
        rig.crash();
    });
}

#[test]
fn random_delays_do_not_have_a_block_read_for_each_message() {
    const LEN: usize = 3000;
    let mut rig = ShardRig::new(1);
    delay_at_random(&mut rig, LEN, |_| {});
    assert!(rig.disk.bytes_read() < (4 * COUNT * LEN) as u64, "it read {} bytes", rig.disk.bytes_read());
}

#[test]
fn a_waiting_message_that_is_larger_than_the_store_moves_to_a_run_like_any_other() {
    let mut rig = ShardRig::tight(LIMIT);
    let id = with_delayed_exchange(&mut rig);
    let headers = TableBuf::default().with("x-delay", WAIT.as_millis() as i64);
    let properties = || Properties { headers: Some(headers.as_table()), ..Default::default() };
    rig.send_bytes(id, &numbered("later", 0, LIMIT as usize / 2, properties()));
    for number in 1..200 {
        rig.send_bytes(id, &numbered("later", number, 10, properties()));
        assert_within_share(&rig);
    }
    rig.wait(WAIT);
    assert!(drain(&mut rig).iter().map(number_of).eq(0..200));
}

#[test]
fn delayed_messages_that_a_repair_left_in_doubt_are_flagged_wherever_they_have_moved() {
    let mut rig = ShardRig::tight(LIMIT);
    let id = with_delayed_exchange(&mut rig);
    let headers = TableBuf::default().with("x-delay", WAIT.as_millis() as i64);
    for number in 0..200 {
        let properties = Properties { headers: Some(headers.as_table()), ..Default::default() };
        rig.send_bytes(id, &numbered("later", number, 10, properties));
    }
    rig.crash_and_salvage();
    rig.wait(WAIT);
    let flags = Vec::from_iter(drain(&mut rig).iter().map(|delivery| delivery.redelivered));
    assert_eq!(flags, [true; 200]);
}
