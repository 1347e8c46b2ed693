//! So many queues at work on their backlogs that the store has no room for a block of each of their lanes.

use std::time::Duration;

use leveret_core::MemoryUse;
use leveret_core::types::ConnectionId;
use leveret_sim::rig::shards::ShardRig;
use leveret_wire::method::*;
use leveret_wire::{Properties, TableBuf, Value};

use super::{at_least_once, declare_bound, number_of, numbered, plain};

/// The store has room for 32 blocks, of about 260 messages each.
const LIMIT: u64 = 2 << 20;
const QUEUES: usize = 16;
const EACH: usize = 2000;
/// About what a message takes in a block.
const RECORD: usize = 60;
const WAIT: Duration = Duration::from_secs(100);

fn names() -> impl Iterator<Item = String> {
    (0..QUEUES).map(|number| format!("q{number}"))
}

fn filled(arguments: &TableBuf) -> (ShardRig, ConnectionId) {
    let mut rig = ShardRig::tight(LIMIT);
    let id = rig.connect();
    names().for_each(|name| declare_bound(&mut rig, id, &name, "amq.fanout", arguments));
    let publish = |number| numbered("amq.fanout", "", number, 4, Properties::default());
    for first in (0..EACH).step_by(100) {
        rig.send_bytes(id, &Vec::from_iter((first..first + 100).flat_map(publish)));
    }
    (rig, id)
}

fn ready(rig: &mut ShardRig, name: &str) -> usize {
    let id = rig.control.topology().queue_named("/", name).unwrap().address.id;
    rig.shards[0].queue_report(id, rig.now).unwrap().ready as usize
}

/// Consumes from every queue until nothing more comes, and returns the numbers that came.
fn consume_all(rig: &mut ShardRig, prefetch_count: u16, requeue: bool) -> Vec<usize> {
    let (id, mut numbers) = (rig.connect(), Vec::new());
    rig.send(id, BasicQos { prefetch_count, ..BasicQos::default() });
    names().for_each(|name| rig.send(id, BasicConsume { queue: &name, ..Default::default() }));
    while let deliveries @ [.., last] = &rig.deliveries(id)[..] {
        numbers.extend(deliveries.iter().map(number_of));
        rig.send(id, BasicNack { delivery_tag: last.tag, multiple: true, requeue });
    }
    rig.send(id, ChannelClose::default());
    numbers
}

/// Fails if `work` reads more than so many times the size of all messages, or leaves them in tiny blocks.
fn assert_reads_at_most(times: usize, rig: &mut ShardRig, work: impl FnOnce(&mut ShardRig)) {
    let before = rig.disk.bytes_read();
    work(rig);
    let read = (rig.disk.bytes_read() - before) as usize / (QUEUES * EACH * RECORD);
    let index = rig.shards[0].begin_report(rig.now).memory.of(MemoryUse::Index);
    assert!(read <= times, "it read everything {read} times");
    assert!(index < LIMIT / 3, "the index takes {index} bytes");
}

#[test]
fn many_queues_of_jittered_retries_are_not_read_over_and_over() {
    let retry = plain().with("x-delayed-retry-min", WAIT.as_millis() as i64);
    let (mut rig, _) = filled(&retry.with("x-delayed-retry-jitter", Value::F64(0.5)));
    assert_reads_at_most(13, &mut rig, |rig| _ = consume_all(rig, 100, true));
    assert!(names().all(|name| ready(&mut rig, &name) == 0));
    assert_reads_at_most(7, &mut rig, |rig| (0..100).for_each(|_| rig.wait(WAIT / 100)));
    assert!(names().all(|name| ready(&mut rig, &name) == EACH));
    assert!(rig.shards[0].begin_report(rig.now).memory.of(MemoryUse::Index) > 0);
    assert_reads_at_most(9, &mut rig, |rig| {
        let mut numbers = consume_all(rig, 100, false);
        numbers.sort_unstable();
        assert!(numbers.into_iter().eq((0..EACH).flat_map(|number| [number; QUEUES])));
    });
}

#[test]
fn many_queues_of_dead_letters_that_wait_for_a_route_are_not_read_over_and_over() {
    let (mut rig, id) = filled(&at_least_once("missing").with("x-message-ttl", WAIT.as_millis() as i64));
    assert_reads_at_most(4, &mut rig, |rig| rig.wait(2 * WAIT));
    assert!(names().all(|name| ready(&mut rig, &name) == 0));
    assert_reads_at_most(0, &mut rig, |rig| {
        declare_bound(rig, id, "unrelated", "amq.direct", &plain());
        rig.wait(WAIT);
    });
    assert_reads_at_most(5, &mut rig, |rig| {
        rig.send(id, ExchangeDeclare { exchange: "missing", kind: "fanout", ..Default::default() });
        declare_bound(rig, id, "dead", "missing", &plain());
        rig.wait(WAIT);
    });
    assert_eq!(ready(&mut rig, "dead"), QUEUES * EACH);
}
