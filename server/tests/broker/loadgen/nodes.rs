//! Several endpoints, of which some go away.

use std::sync::atomic::AtomicBool;

use leveret_loadgen::{Endpoint, Error, Report, Sample, Scenario};

use super::faults;
use crate::support::{Cluster, Leveret, free_addresses};

fn load(uris: &[String], scenario: &str, observer: impl FnMut(&Sample)) -> Result<Report, Error> {
    let endpoints: Vec<_> = uris.iter().map(|uri| Endpoint::parse(uri).unwrap()).collect();
    let scenario = Scenario::from_toml(scenario).unwrap();
    leveret_loadgen::run(&scenario, &endpoints, &AtomicBool::new(false), observer)
}

#[test]
fn connections_are_spread_and_leave_a_node_that_dies() {
    let mut cluster = Cluster::start();
    let uris: Vec<_> = cluster.iter().map(Leveret::uri).collect();
    let scenario = "interval = '100ms'
         producers = { count = 3, messages = 600, rate = 300, confirm = 10, persistent = true }
         consumers = [{ count = 3 }]";
    let mut is_killed = false;
    let report = load(&uris, scenario, |sample| {
        if sample.counts.confirmed > 0 && !std::mem::replace(&mut is_killed, true) {
            cluster[2].kill();
        }
    });

    let report = report.unwrap();
    assert_eq!((report.counts.sent, report.counts.disconnects), (1800, 2), "{:?}", report.warnings);
    assert_eq!([report.lost, report.unaccounted], [0, 0]);
    assert!(report.longest_stall_us.is_some());
}

#[test]
fn a_run_starts_if_any_node_is_there() {
    let broker = Leveret::start();
    let [first, second] = free_addresses().map(|address| format!("amqp://{address}"));
    let scenario = "producers = { count = 3, messages = 10 }";

    let report = load(&[first.clone(), second.clone(), broker.uri()], scenario, |_| {}).unwrap();
    assert_eq!((report.counts.received, report.counts.disconnects, faults(&report)), (30, 0, [0; 5]));
    assert_eq!(report.longest_stall_us, None);
    assert!(matches!(load(&[first, second], scenario, |_| {}), Err(Error::Unreachable { .. })));
}
