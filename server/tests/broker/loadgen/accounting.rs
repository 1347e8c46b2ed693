//! Stalls show in the latency, and each fault in its own count.

use std::thread;
use std::time::Duration;

use leveret_loadgen::Report;

use super::proxy::{self, Fault};
use super::{faults, load, load_and_watch};
use crate::support::{Leveret, Signal, own_address};

#[test]
fn a_broker_frozen_for_a_second_has_a_p99_near_that_second() {
    let broker = Leveret::start();
    let mut frozen = false;
    // The confirm window stops the producer, so only ten messages are sent into the stall.
    let report =
        load_and_watch(&broker.uri(), "time = '8s'\nproducers = { rate = 200, confirm = 10 }", |sample| {
            if sample.time >= 3.0 && !std::mem::replace(&mut frozen, true) {
                broker.signal(Signal::STOP);
                thread::sleep(Duration::from_secs(1));
                broker.signal(Signal::CONT);
            }
        });
    assert!((0.85e6..3e6).contains(&report.latency_us.p99), "{:?}", report.latency_us);
    assert!(report.longest_stall_us > Some(0.85e6) && report.longest_delivery_gap_us > Some(0.85e6));
    assert_eq!((report.counts.sent + report.counts.unsent, faults(&report)), (1600, [0; 5]));
}

#[test]
fn each_fault_of_a_proxy_is_counted_exactly() {
    use Fault::*;
    let broker = Leveret::start();
    let uri = proxy::start(
        broker.address("amqp"),
        &[
            (0, Drop),
            (10, Drop),
            (11, Drop),
            (999, Drop),
            (20, Duplicate),
            (21, Duplicate),
            (500, Duplicate),
            (30, Delay),
            (600, Delay),
            // The filler, the hash, the sequence number, the stream and the time.
            (40, Damage(1)),
            (50, Damage(49)),
            (60, Damage(53)),
            (70, Damage(57)),
            (80, Damage(64)),
        ],
    );
    let report = load(&uri, "producers = { messages = 1000, size = 64 }");
    assert_eq!(faults(&report), [4, 0, 3, 2, 5]);
    assert_eq!((report.counts.sent, report.counts.received, report.counts.duplicated), (1000, 999, 3));
}

/// Kills the broker with a backlog, messages held and publishes in flight.
fn across_a_kill(persistent: bool) -> Report {
    let mut broker = Leveret::start_with(&["--amqp", &format!("{}:0", own_address())]);
    broker.set_flags(&["--amqp", &broker.address("amqp").to_string()]);
    let scenario = format!(
        "interval = '100ms'
         producers = {{ messages = 2000, rate = 1000, confirm = 100, persistent = {persistent} }}
         consumers = [{{ prefetch = 10, handler = '20ms for 3s; 0ms for 1h' }}]"
    );
    let mut confirmed = 0;
    let report = load_and_watch(&broker.uri(), &scenario, |sample| {
        if confirmed < 300 && confirmed + sample.counts.confirmed >= 300 {
            broker.kill();
            broker.restart();
        }
        confirmed += sample.counts.confirmed;
    });
    assert_eq!((report.counts.sent, report.counts.disconnects), (2000, 2), "{:?}", report.warnings);
    report
}

#[test]
fn a_kill_loses_no_persistent_message() {
    let report = across_a_kill(true);
    assert_eq!(faults(&report), [0; 5]);
    assert!(report.counts.redelivered > 0);
}

#[test]
fn a_kill_loses_transient_messages() {
    assert!(across_a_kill(false).lost > 0);
}

#[test]
fn only_what_the_broker_accepted_can_be_lost() {
    let broker = Leveret::start();
    let overflow = |policy: &str| {
        let scenario = format!(
            "queues.arguments = {{ x-max-length = 10, x-overflow = '{policy}' }}
             producers = {{ messages = 50, confirm = 5 }}
             consumers = [{{ start_delay = '1h' }}]
             time = '2s'"
        );
        let report = load(&broker.uri(), &scenario);
        (report.counts.nacked, report.counts.received, report.lost)
    };
    assert_eq!(overflow("reject-publish"), (40, 10, 0));
    assert_eq!(overflow("drop-head"), (0, 10, 40));
}

#[test]
fn a_rate_beyond_the_generator_makes_the_run_invalid() {
    let broker = Leveret::start();
    let report = load(&broker.uri(), "time = '300ms'\nproducers.rate = 1e9\ndrain_time = '0s'");
    assert!(!report.valid && report.generator.was_the_limit, "{:?}", report.generator);
    assert!((report.counts.sent + report.counts.unsent).abs_diff(300_000_000) < 1000);
}

#[test]
fn it_removes_its_own_queues_and_no_other() {
    let broker = Leveret::start();
    let mut client = broker.amqp();
    client.declare("theirs");
    client.publish_all("theirs", ["a", "b"]);
    let both = "queues.names = ['theirs', 'ours']\nproducers.messages = 10\n";

    assert_eq!(load(&broker.uri(), &format!("{both}consumers = []")).unaccounted, 10);
    assert_eq!(client.ready("theirs"), 7);
    assert_eq!(client.declare("ours"), 0);

    let report = load(&broker.uri(), both);
    assert_eq!((report.counts.received, report.counts.foreign, faults(&report)), (17, 7, [0; 5]));
    assert_eq!((client.ready("theirs"), client.ready("ours")), (0, 0));
}
