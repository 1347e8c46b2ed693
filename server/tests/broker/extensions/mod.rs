//! What Leveret adds to RabbitMQ's queues, and the timers that the conformance scenarios cannot wait for.
//!
//! These tests check that nothing comes early. A crowded machine may make anything late.

mod arguments;
mod deadlines;
mod delayed_exchange;
mod delivery_limit;
mod max_unacked;
mod pause;
mod retry;

use std::time::Instant;

use leveret_wire::{TableBuf, Value};

use crate::support::{Amqp, Delivery, Leveret, wait_for, wait_until};

/// In milliseconds: a wait that outlasts any test.
pub const HOUR: i64 = 3_600_000;

/// Runs a test on a classic and on a quorum queue called `jobs`, which dead-letters into `dead`.
fn on_both_types(arguments: &[(&str, Value)], test: impl Fn(&mut Leveret)) {
    for kind in ["classic", "quorum"] {
        println!("on a {kind} queue");
        let mut broker = Leveret::start();
        let arguments = TableBuf::from_iter(arguments.iter().copied())
            .with("x-queue-type", kind)
            .with("x-dead-letter-exchange", "")
            .with("x-dead-letter-routing-key", "dead");
        let mut client = broker.amqp();
        client.declare("dead");
        client.declare_with("jobs", &arguments);
        test(&mut broker);
    }
}

fn worker(broker: &Leveret, prefetch: u16) -> Amqp {
    let mut client = broker.amqp();
    client.consume("jobs", prefetch);
    client
}

#[track_caller]
fn wait_for_ready(broker: &Leveret, queue: &str, count: u32) {
    let mut client = broker.amqp();
    wait_until(&format!("{count} ready in {queue}"), || client.ready(queue) == count);
}

/// The body of the next dead letter, and why it died.
#[track_caller]
fn dead_letter(broker: &Leveret) -> [String; 2] {
    let mut client = broker.amqp();
    let letter = wait_for("a dead letter", || client.get("dead"));
    client.ack(letter.tag);
    client.close();
    [letter.text(), header(&letter, "x-last-death-reason").unwrap().as_str().unwrap()].map(String::from)
}

pub fn header<'a>(delivery: &'a Delivery, name: &str) -> Option<Value<'a>> {
    delivery.properties().headers?.get(name)
}

pub fn delivery_count(delivery: &Delivery) -> i64 {
    header(delivery, "x-delivery-count").map_or(0, |count| count.as_integer().unwrap())
}

#[track_caller]
pub fn assert_waited(since: Instant, milliseconds: u128) {
    let waited = since.elapsed();
    // The broker keeps due times in whole milliseconds.
    assert!(waited.as_millis() + 1 >= milliseconds, "it took only {waited:?}, not {milliseconds} ms");
}
