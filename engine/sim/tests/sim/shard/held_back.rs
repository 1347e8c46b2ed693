//! Dead letters that wait for room in their targets.

use std::ops::Range;
use std::time::Duration;

use leveret_core::types::ConnectionId;
use leveret_sim::rig::shards::{QUEUE, ShardRig};
use leveret_wire::method::*;
use leveret_wire::{Properties, TableBuf};

use super::{at_least_once, declare_bound, number_of, numbered, plain};

/// Under the first, nearly all letters move to disk. Under the second, none does.
const LIMITS: [u64; 2] = [256 << 10, 256 << 20];
const LEN: usize = 100;
/// Longer than any pause between rounds.
const PAUSE: Duration = Duration::from_secs(1);

/// The queue dead-letters all that it gets through `amq.fanout`, to the target that its key names.
fn with_targets(memory_limit: u64, names: &[&str], limit: (&str, i64)) -> (ShardRig, ConnectionId) {
    let mut rig = ShardRig::tight(memory_limit);
    let id = rig.connect();
    declare_bound(&mut rig, id, QUEUE, "amq.fanout", &at_least_once("amq.direct").with("x-message-ttl", 0));
    let arguments: TableBuf = plain().with("x-overflow", "reject-publish").with(limit.0, limit.1);
    names.iter().for_each(|name| declare_bound(&mut rig, id, name, "amq.direct", &arguments));
    (rig, id)
}

fn send(rig: &mut ShardRig, id: ConnectionId, target: &str, numbers: Range<usize>, len: usize) {
    for number in numbers {
        rig.send_bytes(id, &numbered("amq.fanout", target, number, len, Properties::default()));
    }
}

/// Empties a target after each pause, until that brings nothing.
fn take_all(rig: &mut ShardRig, target: &str) -> Vec<usize> {
    let (id, mut numbers) = (rig.connect(), Vec::new());
    loop {
        rig.wait(PAUSE);
        rig.send(id, BasicConsume { queue: target, consumer_tag: "c", no_ack: true, ..Default::default() });
        rig.send(id, BasicCancel { consumer_tag: "c", nowait: false });
        let deliveries = rig.deliveries(id);
        if deliveries.is_empty() {
            return numbers;
        }
        numbers.extend(deliveries.iter().map(number_of));
    }
}

#[test]
fn a_target_that_stays_full_costs_the_same_however_many_letters_wait() {
    let costs = [10, 2000].map(|count| {
        let (mut rig, id) = with_targets(LIMITS[0], &["full"], ("x-max-length", 1));
        send(&mut rig, id, "full", 0..count, LEN);
        let syncs_before = rig.shards[0].store().usage().syncs;
        (0..20).for_each(|_| rig.wait(PAUSE));
        rig.shards[0].store().usage().syncs - syncs_before
    });
    assert!(costs[1] <= 2 * costs[0], "the journal was synced {costs:?} times");
}

#[test]
fn letters_reach_a_slow_target_in_order_without_being_read_for_each_that_gets_through() {
    const COUNT: usize = 2000;
    for limit in LIMITS {
        let (mut rig, id) = with_targets(limit, &["slow"], ("x-max-length", 10));
        send(&mut rig, id, "slow", 0..COUNT, LEN);
        assert_eq!(take_all(&mut rig, "slow"), Vec::from_iter(0..COUNT));
        assert!(rig.disk.bytes_read() < (25 * COUNT * LEN) as u64, "it read {} bytes", rig.disk.bytes_read());
    }
}

#[test]
fn letters_for_a_full_target_do_not_hold_up_those_for_another() {
    for limit in LIMITS {
        let (mut rig, id) = with_targets(limit, &["first", "second"], ("x-max-length", 20));
        send(&mut rig, id, "first", 0..200, LEN);
        send(&mut rig, id, "second", 200..300, LEN);
        send(&mut rig, id, "undeclared", 300..310, LEN);
        assert_eq!(take_all(&mut rig, "second"), Vec::from_iter(200..300));
        declare_bound(&mut rig, id, "undeclared", "amq.direct", &plain());
        assert_eq!(take_all(&mut rig, "undeclared"), Vec::from_iter(300..310));
        assert_eq!(take_all(&mut rig, "first"), Vec::from_iter(0..200));
    }
}

#[test]
fn a_letter_that_can_never_fit_does_not_hold_up_smaller_ones() {
    for limit in LIMITS {
        let (mut rig, id) = with_targets(limit, &["small"], ("x-max-length-bytes", 10 * LEN as i64));
        send(&mut rig, id, "small", 0..1, 11 * LEN);
        send(&mut rig, id, "small", 1..100, LEN);
        assert_eq!(take_all(&mut rig, "small"), Vec::from_iter(1..100));
    }
}
