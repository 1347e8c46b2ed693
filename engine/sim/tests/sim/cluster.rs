//! Runs of several nodes.

use std::ops::Range;

use crate::sweep::{assert_met, assert_replays, sweep};

const USUAL_SEEDS: Range<u64> = 0..20;

/// Between them, the usual seeds must meet each of these. Any change to the broker gives a seed another course, so only
/// what most of them could meet is listed.
const USUAL_EVENTS: &[&str] = &[
    "clean stops",
    "crashes",
    "elections",
    "entries found on disk",
    "messages found on a majority of disks",
    "promises kept",
    "redeliveries",
    "votes found on disk",
];

/// A long range must meet these too.
const RARE_EVENTS: &[&str] = &[
    "blackouts",
    "broken links",
    "clock steps",
    "commits in an outage",
    "consumers cancelled by the broker",
    "damaged disks",
    "drains",
    "founders with messages",
    "handovers",
    "hung disks",
    "joins",
    "lost topology files",
    "messages routed by a new key",
    "messages that outlasted their node's stop",
    "nacks in an outage",
    "one-way partitions",
    "partial partitions",
    "partitions",
    "pauses",
    "rejected letters",
    "rejoins",
    "removals",
    "rollbacks",
    "slow links",
    "wipes",
];
const LONG_RANGE: usize = 500;

#[test]
fn several_nodes_act_as_one_broker() {
    let met = sweep(USUAL_SEEDS, leveret_sim::run_cluster, USUAL_EVENTS);
    if crate::seeds(USUAL_SEEDS).count() >= LONG_RANGE {
        assert_met(RARE_EVENTS, &met);
    }
}

#[test]
fn a_seed_of_several_nodes_replays_exactly() {
    assert_replays(1000..1001, leveret_sim::cluster_trace_hash);
}
