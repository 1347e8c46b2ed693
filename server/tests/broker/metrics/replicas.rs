//! What the metrics and the alerts say of a cluster that loses its nodes one by one.

use std::collections::BTreeSet;

use serde_json::json;

use super::prometheus::Prometheus;
use crate::cluster::quorum;
use crate::support::{Cluster, Leveret, wait_until};

/// Waits until the nodes' figures of `leveret_cluster_{name}` add up to `expected`.
#[track_caller]
fn wait_for_sum(nodes: &[Leveret], name: &str, labels: &[(&str, &str)], expected: impl Fn(f64) -> bool) {
    let family = format!("leveret_cluster_{name}");
    wait_until(&family, || expected(nodes.iter().map(|node| node.metrics().sum(&family, labels)).sum()));
}

#[test]
fn the_figures_follow_a_failover_and_the_nodes_return() {
    let mut cluster = Cluster::start();
    let mut client = cluster[0].amqp();
    cluster[2].amqp().declare_with("jobs", &quorum());
    cluster[2].amqp().declare_with("single", &quorum().with("x-quorum-initial-group-size", 1));
    client.declare("classic");
    client.publish("jobs", "first");
    wait_for_sum(&cluster, "replicas", &[], |replicas| replicas == 4.0);
    wait_for_sum(&cluster[2..], "queues_led", &[], |queues| queues == 2.0);
    wait_for_sum(&cluster[2..], "commit_latency_seconds_count", &[], |entries| entries >= 1.0);
    wait_for_sum(&cluster, "queues_short_of_replicas", &[], |queues| queues == 0.0);

    cluster[2].kill();
    (0..5).for_each(|_| client.publish("jobs", "meanwhile"));
    wait_for_sum(&cluster[..2], "elections_total", &[], |elections| elections >= 1.0);
    wait_for_sum(&cluster[..2], "queues_short_of_replicas", &[], |queues| queues == 1.0);
    wait_for_sum(&cluster[..1], "queues_without_leader", &[], |queues| queues == 1.0);
    wait_for_sum(&cluster[..2], "replica_lag_entries", &[("member", "c")], |entries| entries >= 5.0);

    cluster[2].restart();
    for name in ["replica_lag_entries", "queues_short_of_replicas", "queues_without_leader"] {
        wait_for_sum(&cluster, name, &[], |sum| sum == 0.0);
    }
}

#[test]
#[ignore = "needs Prometheus"]
fn each_loss_raises_its_alert_and_a_queues_own_alert_outlasts_its_leader() {
    let mut cluster = Cluster::start();
    let prometheus = Prometheus::scraping_all(&cluster);
    let policy = json!({"pattern": "^jobs$", "definition": {"allowed-age": 1000}});
    cluster[0].api().put("/api/policies/%2F/age", policy).expect(201);
    let mut client = cluster[2].amqp();
    client.declare_with("jobs", &quorum());
    client.declare_with("single", &quorum().with("x-quorum-initial-group-size", 1));
    client.publish("jobs", "unconsumed");
    let wait_for_alerts = |expected: &[&str]| {
        wait_until(&format!("just the alerts {expected:?}"), || {
            let alerts =
                prometheus.query(r#"ALERTS{alertstate="firing", alertname=~"Leveret(No|Queues).*"}"#);
            let names = alerts.iter().map(|(labels, _)| labels["alertname"].as_str().unwrap());
            names.collect::<BTreeSet<_>>() == expected.iter().copied().collect()
        });
    };
    wait_for_alerts(&["LeveretNoConsumers"]);

    cluster[2].kill();
    wait_for_alerts(&["LeveretNoConsumers", "LeveretNodeDown", "LeveretQueuesWithoutLeader"]);
    // Five scrapes are long enough for the new leader to raise an alert of its own, which it must not.
    wait_until("the new leader's series", || {
        prometheus
            .query(r#"count_over_time(leveret_queue_overdue_seconds{queue="jobs"}[1h]) > 5"#)
            .iter()
            .any(|(labels, _)| {
                cluster[..2].iter().any(|node| labels["instance"] == node.address("metrics").to_string())
            })
    });
    wait_for_alerts(&["LeveretNoConsumers", "LeveretNodeDown", "LeveretQueuesWithoutLeader"]);
    let ever = prometheus
        .query(r#"count_over_time(ALERTS{alertname="LeveretNoConsumers", alertstate="firing"}[1h])"#);
    assert_eq!(ever.len(), 1, "{ever:?}");

    cluster[1].kill();
    wait_for_alerts(&["LeveretNoMajority"]);
}
