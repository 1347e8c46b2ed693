//! The demo's clients: a load generator scenario for each thing worth seeing.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::Result;
use leveret_loadgen::{Endpoint, Error, Scenario};
use tracing::warn;

const SCENARIOS: [&str; 5] = [
    include_str!("traffic/dead-letters.toml"),
    include_str!("traffic/invoices.toml"),
    include_str!("traffic/orders.toml"),
    include_str!("traffic/payments.toml"),
    include_str!("traffic/thumbnails.toml"),
];
/// The scenario whose queue is a quorum queue in a cluster.
const REPLICATED: &str = "orders";

/// Runs until it is dropped.
#[derive(Default)]
pub struct SampleClients {
    stop: Arc<AtomicBool>,
    threads: Vec<JoinHandle<()>>,
}

impl SampleClients {
    pub fn start(nodes: &[SocketAddr]) -> Result<Self> {
        let mut traffic = Self::default();
        let endpoints = nodes.iter().map(|node| Endpoint::parse(&format!("amqp://guest:guest@{node}")));
        let mut endpoints: Vec<_> = endpoints.collect::<Result<_, _>>()?;
        for text in SCENARIOS {
            let mut scenario = Scenario::from_toml(text)?;
            // The queues go with the broker, so stopping need neither drain nor delete them.
            scenario.drain_time = Duration::ZERO;
            scenario.queues.keep = true;
            if nodes.len() > 1 && scenario.name == REPLICATED {
                scenario.queues.durable = true;
                scenario.queues.arguments.insert("x-queue-type".into(), "quorum".into());
            }
            // A scenario declares its queues on the first node, which is then their home.
            endpoints.rotate_left(1);
            let (endpoints, stop) = (endpoints.clone(), traffic.stop.clone());
            traffic.threads.push(thread::Builder::new().name("demo".into()).spawn(move || {
                match leveret_loadgen::run(&scenario, &endpoints, &stop, |_| {}) {
                    Ok(_) | Err(Error::Stopped) => {}
                    Err(error) => warn!("the demo's {} traffic has ended: {error}", scenario.name),
                }
            })?);
        }
        Ok(traffic)
    }
}

impl Drop for SampleClients {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
        for thread in self.threads.drain(..) {
            _ = thread.join();
        }
    }
}
