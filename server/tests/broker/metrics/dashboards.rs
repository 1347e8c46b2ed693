//! The shipped dashboards and alerts, against a real Prometheus that scrapes a cluster under load.

use std::fs::{self, File};
use std::process::Command;
use std::sync::mpsc::{self, TryRecvError};
use std::thread;

use serde_json::Value;

use super::prometheus::{DASHBOARDS, Prometheus};
use crate::cluster::quorum;
use crate::support::{Cluster, Leveret, wait_until};

/// The query of each panel and each drop-down.
fn queries(dashboard: &str) -> Vec<String> {
    let json =
        fs::read_to_string(format!("{DASHBOARDS}/grafana/dashboards/leveret-{dashboard}.json")).unwrap();
    let json: Value = serde_json::from_str(&json).unwrap();
    let targets = json["panels"].as_array().unwrap().iter().filter_map(|panel| panel["targets"].as_array());
    let panels = targets.flatten().map(|target| target["expr"].as_str().unwrap().to_owned());
    let variables = json["templating"]["list"].as_array().unwrap().iter().filter_map(|variable| {
        let arguments = variable["query"].as_str()?.strip_prefix("label_values(")?.strip_suffix(')')?;
        let (selector, label) = arguments.rsplit_once(", ").unwrap();
        Some(format!("{selector} unless on ({label}) vector(0)"))
    });
    panels.chain(variables).collect()
}

/// Work that is acked, retried and rejected, beside backlogs, until `running` is dropped.
fn load(broker: &Leveret, running: mpsc::Receiver<()>) {
    let (mut publisher, mut worker) = (broker.amqp(), broker.amqp());
    publisher.declare_with("jobs", &quorum());
    publisher.declare("abandoned");
    publisher.declare("behind");
    let mut slow = broker.amqp();
    slow.consume("behind", 1);
    worker.consume("jobs", 10);
    while running.try_recv() == Err(TryRecvError::Empty) {
        publisher.publish("abandoned", "job");
        publisher.publish_all("behind", ["job"; 2]);
        let tag = slow.delivery().tag;
        slow.ack(tag);
        publisher.publish_all("jobs", ["job"; 10]);
        for turn in 0..11 {
            let tag = worker.delivery().tag;
            if turn < 2 { worker.nack(tag, turn == 0) } else { worker.ack(tag) }
        }
        thread::sleep(std::time::Duration::from_millis(20));
    }
}

#[test]
#[ignore = "needs Prometheus"]
fn every_panel_and_alert_finds_its_data() {
    let cluster = Cluster::start();
    let (broker, prometheus) = (&cluster[1], Prometheus::scraping_all(&cluster));
    let instance = broker.address("metrics").to_string();
    let variables = [
        ("$instance", &*instance),
        ("$vhost", ".*"),
        ("$queue", ".*"),
        ("$rabbitmq_cluster", ".*"),
        ("$__rate_interval", "1m"),
        ("$__range", "30m"),
    ];
    let mut waiting: Vec<String> =
        ["brokers", "cluster", "overview", "acks", "capacity"].into_iter().flat_map(queries).collect();
    for query in &mut waiting {
        *query = variables.iter().fold(query.clone(), |query, (name, value)| query.replace(name, value));
    }
    let alerts = fs::read_to_string(format!("{DASHBOARDS}/prometheus/alerts.yml")).unwrap();
    // Every such word is a family, but for one label.
    let words = alerts.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    waiting.extend(
        words
            .filter(|word| ["leveret_", "rabbitmq_", "process_"].iter().any(|it| word.starts_with(it)))
            .filter(|&word| word != "rabbitmq_cluster")
            .map(Into::into),
    );

    thread::scope(|scope| {
        let (_running, receiver) = mpsc::channel();
        scope.spawn(|| load(broker, receiver));
        for query in waiting {
            let has_data = || prometheus.query(&query).iter().any(|(_, value)| !value.is_nan());
            wait_until(&format!("data from {query}"), has_data);
        }
    });
}

#[test]
#[ignore = "needs promtool"]
fn promtool_finds_fault_only_with_inherited_names_and_quantile_gauges() {
    let broker = &Cluster::start()[0];
    broker.amqp().declare("a \"quoted\\\" name");
    fs::write(broker.path("scrape"), broker.scrape()).unwrap();
    let scrape = File::open(broker.path("scrape")).unwrap();
    let findings =
        crate::support::run(Command::new("promtool").args(["check", "metrics"]).stdin(scrape)).stderr;
    // A summary would have to bring a second `_sum` and `_count`, beside those of the histogram.
    let is_known = |finding: &str| {
        finding.starts_with("rabbitmq_") || finding.contains("_recent_seconds non-summary metrics should not")
    };
    assert!(findings.lines().all(is_known), "{findings}");
}
