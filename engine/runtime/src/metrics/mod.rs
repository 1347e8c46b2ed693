//! Turns the shards' reports into Prometheus's text format.

mod cluster;
mod families;
mod leveret;
mod logins;
mod memory;
mod monotonic;
mod per_exchange;
mod per_queue;
mod process;
mod rabbitmq;
mod replicas;
mod series_quota;

use std::sync::Arc;
use std::time::Duration;

use leveret_core::Shard;
use leveret_core::report::{QueueReport, QueueTotals, ShardReport};
use leveret_core::stats::ShardCounters;
use leveret_core::types::{Now, Time};

use self::cluster::ClusterFigures;
pub(crate) use self::logins::HttpLogins;
pub use self::logins::Logins;
pub use self::memory::MemoryBreakdown;
use self::monotonic::MonotonicCounters;
use self::per_queue::QueueFigures;
use self::process::Process;
pub(crate) use self::process::default_cluster_name;
pub use self::process::host_name;
pub use self::rabbitmq::{RABBITMQ_VERSION, default_node_name};
use self::replicas::ReplicaFigures;
use crate::shared::ResourceUsage;
use crate::{Handle, Stopped};

pub const CONTENT_TYPE: &str = prometheus::TEXT_FORMAT;

/// The three forms of RabbitMQ's Prometheus plugin.
#[derive(Debug)]
pub enum MetricsEndpoint {
    /// `rabbitmq_queue_*` is summed over all queues.
    Aggregated,
    /// `rabbitmq_queue_*` has a series for every queue.
    PerObject,
    Detailed(Selection),
}

impl MetricsEndpoint {
    fn name(&self) -> &'static str {
        match self {
            Self::Aggregated => "aggregated",
            Self::PerObject => "per-object",
            Self::Detailed(_) => "detailed",
        }
    }

    fn prefix(&self) -> &'static str {
        if let Self::Detailed(_) = self { "rabbitmq_detailed_" } else { rabbitmq::PREFIX }
    }

    /// Whether it has every family, or was asked for one that passes `test`.
    fn wants(&self, test: impl Fn(&str) -> bool) -> bool {
        let Self::Detailed(selection) = self else { return true };
        selection.families.iter().any(|name| test(name))
    }
}

/// What `/metrics/detailed` is asked for. An empty list of vhosts means all of them.
#[derive(Debug, Default)]
pub struct Selection {
    pub families: Vec<String>,
    pub vhosts: Vec<String>,
    pub queues: Option<regex::Regex>,
}

impl Selection {
    fn includes_vhost(&self, name: &str) -> bool {
        self.vhosts.is_empty() || self.vhosts.iter().any(|vhost| vhost == name)
    }

    fn includes(&self, queue: &QueueReport) -> bool {
        self.includes_vhost(&queue.vhost)
            && self.queues.as_ref().is_none_or(|pattern| pattern.is_match(&queue.name))
    }
}

/// Everything that one scrape knows about the broker as a whole.
struct BrokerFigures {
    node_name: Arc<str>,
    cluster_name: Arc<str>,
    memory: MemoryBreakdown,
    logins: [Logins; 2],
    process: Process,
    resources: ResourceUsage,
    shards: Vec<ShardReport>,
    /// Sorted by vhost and name.
    itemized: Vec<QueueReport>,
}

impl BrokerFigures {
    fn sum(&self, figure: impl Fn(&ShardReport) -> u64) -> u64 {
        self.shards.iter().map(figure).sum()
    }

    fn count(&self, counter: impl Fn(&ShardCounters) -> u64) -> u64 {
        self.sum(|shard| counter(&shard.counters))
    }

    fn totals(&self, part: impl Fn(&ShardReport) -> QueueTotals) -> QueueTotals {
        let mut totals = QueueTotals::default();
        self.shards.iter().for_each(|shard| totals.add(&part(shard)));
        totals
    }
}

pub struct Collector {
    handle: Handle,
    monotonic: MonotonicCounters,
    /// Since the Unix epoch. It is worked out once, so that only a restart changes it.
    started: Duration,
}

impl Collector {
    pub fn new(handle: Handle) -> Self {
        let now = handle.shared.clock.now();
        let started = Duration::from_nanos(now.system_time().0).saturating_sub(uptime(now));
        Self { handle, monotonic: MonotonicCounters::default(), started }
    }

    /// The text comes in parts, and those that grow with the number of queues are made as they are read.
    pub async fn scrape(
        &mut self,
        endpoint: &MetricsEndpoint,
    ) -> Result<impl Iterator<Item = String> + use<>, Stopped> {
        let scrape = self.gather().await?;
        let selection = match endpoint {
            MetricsEndpoint::Aggregated => None,
            MetricsEndpoint::PerObject => Some(&Selection::default()),
            MetricsEndpoint::Detailed(selection) => Some(selection),
        };
        let (mut queues, mut exchanges) = (Vec::new(), Vec::new());
        if let Some(selection) = selection {
            queues = self.gather_queues(selection).await?;
            if endpoint.wants(|name| name == per_exchange::GROUP) {
                exchanges = per_exchange::gather(&self.handle, selection).await?;
            }
        }
        let mut text = String::new();
        rabbitmq::write(&mut text, endpoint, &scrape);
        if !matches!(endpoint, MetricsEndpoint::Detailed(_)) {
            leveret::write(&mut text, &scrape);
            if let Some(cluster) = ClusterFigures::gather(&self.handle).await {
                cluster.write(&mut text);
                ReplicaFigures::gather(&self.handle, &scrape.shards).await?.write(&mut text);
            }
            scrape.process.write(&mut text, &scrape.resources);
        }
        Ok(std::iter::once(text)
            .chain(per_queue::parts(endpoint, queues))
            .chain(per_exchange::parts(endpoint, exchanges)))
    }

    async fn gather_queues(&self, selection: &Selection) -> Result<Vec<QueueFigures>, Stopped> {
        let (mut scan, mut queues) = (self.handle.scan(Shard::list_queues), Vec::new());
        while let Some(batch) = scan.next_batch().await? {
            queues.extend(batch.into_iter().filter(|queue| selection.includes(queue)).map(QueueFigures::new));
        }
        Ok(queues)
    }

    async fn gather(&mut self) -> Result<BrokerFigures, Stopped> {
        let mut shards = self.handle.shard_reports().await?;
        if series_quota::favour_best_claims(&self.handle, &shards).await? {
            shards = self.handle.shard_reports().await?;
        }
        let mut itemized = distinct(shards.iter_mut().flat_map(|shard| shard.itemized.drain(..)).collect());
        self.monotonic.adjust(&mut shards, &mut itemized);
        let now = self.handle.shared.clock.now();
        let topology = self.handle.control().topology();
        Ok(BrokerFigures {
            node_name: Arc::clone(self.handle.node_name()),
            cluster_name: topology.cluster_name().into(),
            memory: MemoryBreakdown::new(&self.handle, &shards),
            logins: self.handle.logins(&shards),
            process: Process::read(self.started, uptime(now)),
            resources: self.handle.resources(),
            shards,
            itemized,
        })
    }
}

fn uptime(now: Now) -> Duration {
    now.time.since(Time(0)) + now.paused
}

/// Sorts by name, and keeps only the newer of a queue that was replaced while the shards answered.
fn distinct(mut queues: Vec<QueueReport>) -> Vec<QueueReport> {
    queues.sort_unstable_by(|a, b| (&a.vhost, &a.name, b.id).cmp(&(&b.vhost, &b.name, a.id)));
    queues.dedup_by(|a, b| a.name == b.name && a.vhost == b.vhost);
    queues
}
