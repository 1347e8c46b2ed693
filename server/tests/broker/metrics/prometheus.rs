//! A real Prometheus, with the shipped configuration and rules at a faster pace.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::thread;

use serde_json::Value;

use crate::support::{Http, Leveret, wait_for};

pub const DASHBOARDS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../dashboards");

pub struct Prometheus {
    child: Child,
    log: PathBuf,
    pub address: SocketAddr,
}

impl Prometheus {
    /// Each minute in the rules lasts a second.
    pub fn scraping(broker: &Leveret) -> Self {
        Self::scraping_all(std::slice::from_ref(broker))
    }

    pub fn scraping_all(nodes: &[Leveret]) -> Self {
        let broker = &nodes[0];
        let targets: Vec<_> = nodes.iter().map(|node| node.address("metrics").to_string()).collect();
        let read = |file| fs::read_to_string(format!("{DASHBOARDS}/prometheus/{file}")).unwrap();
        let config = read("prometheus.yml")
            .replace(r#"["127.0.0.1:15692"]"#, &format!("{targets:?}"))
            .replace("interval: 5s", "interval: 1s")
            .replace("interval: 15s", "interval: 500ms");
        fs::write(broker.path("prometheus.yml"), config).unwrap();
        let rules = (1..=60).fold(read("alerts.yml"), |rules, n| {
            rules
                .replace(&format!("[{n}m]"), &format!("[{n}s]"))
                .replace(&format!("for: {n}m"), &format!("for: {n}s"))
        });
        fs::write(broker.path("alerts.yml"), rules).unwrap();

        let log = broker.path("prometheus.log");
        let child = Command::new("prometheus")
            .args([
                "--config.file=prometheus.yml",
                "--storage.tsdb.path=series",
                "--web.listen-address=127.0.0.1:0",
            ])
            .arg(format!("--web.user-assets={DASHBOARDS}/../docs"))
            .current_dir(broker.path(""))
            .stderr(File::create(&log).unwrap())
            .spawn()
            .unwrap();
        let mut prometheus = Self { child, log: log.clone(), address: ([127, 0, 0, 1], 0).into() };
        prometheus.address = wait_for("Prometheus to be ready", || {
            let log = fs::read_to_string(&log).unwrap();
            let (_, rest) =
                log.contains("Server is ready").then_some(&log)?.split_once("\"Listening on\" address=")?;
            rest.split_whitespace().next()?.parse().ok()
        });
        prometheus
    }

    /// The labels and value of each series in the answer.
    pub fn query(&self, query: &str) -> Vec<(Value, f64)> {
        let form = Http::new(self.address).header("content-type", "application/x-www-form-urlencoded");
        let body = form_urlencoded::Serializer::new(String::new()).append_pair("query", query).finish();
        let response = form.request("POST", "/api/v1/query", body.as_bytes()).expect(200).json();
        let parse = |series: &Value| {
            (series["metric"].clone(), series["value"][1].as_str().unwrap().parse().unwrap())
        };
        response["data"]["result"].as_array().unwrap().iter().map(parse).collect()
    }
}

impl Drop for Prometheus {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
        if thread::panicking() {
            eprintln!("Prometheus's log:\n{}", fs::read_to_string(&self.log).unwrap_or_default());
        }
    }
}
