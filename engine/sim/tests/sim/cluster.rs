//! Runs of several nodes.

use crate::sweep::{assert_replays, sweep};

/// Between them, the usual seeds must meet each of these.
const EVENTS: &[&str] = &[
    "blackouts",
    "broken links",
    "clean stops",
    "clock steps",
    "consumers cancelled by the broker",
    "crashes",
    "drains",
    "founders with messages",
    "hung disks",
    "joins",
    "messages routed by a new key",
    "messages that outlasted their node's stop",
    "nacks in an outage",
    "one-way partitions",
    "partial partitions",
    "partitions",
    "pauses",
    "promises kept",
    "redeliveries",
    "rejected letters",
    "rejoins",
    "removals",
    "slow links",
    "wipes",
];

#[test]
fn several_nodes_act_as_one_broker() {
    sweep(0..30, leveret_sim::run_cluster, EVENTS);
}

#[test]
fn a_seed_of_several_nodes_replays_exactly() {
    assert_replays(1000..1001, leveret_sim::cluster_trace_hash);
}
