//! The load generator, against the real broker.

mod accounting;
mod capture;
mod command;
mod consumers;
mod flows;
mod instances;
mod monitoring;
mod nodes;
mod perftest;
mod proxy;
mod storage;
mod studies;
mod verdicts;

use std::sync::atomic::AtomicBool;

use leveret_loadgen::{Endpoint, Report, Sample, Scenario};

fn load(uri: &str, scenario: &str) -> Report {
    load_and_watch(uri, scenario, |_| {})
}

fn load_and_watch(uri: &str, scenario: &str, observer: impl FnMut(&Sample)) -> Report {
    let (scenario, endpoint) = (Scenario::from_toml(scenario).unwrap(), Endpoint::parse(uri).unwrap());
    leveret_loadgen::run(&scenario, &[endpoint], &AtomicBool::new(false), observer).unwrap()
}

/// Lost, unaccounted, duplicated without the flag, out of order and damaged.
fn faults(report: &Report) -> [u64; 5] {
    let counts = &report.counts;
    [report.lost, report.unaccounted, counts.duplicated_unflagged, counts.out_of_order, counts.damaged]
}
