//! Figures of which every node has a part.

use std::collections::HashMap;

use leveret_core::report::{QueueReport, QueueTotals};
use leveret_core::stats::{ExchangeCounts, Figure, ShardCounters, ShardRates, VhostFigures};
use leveret_core::topology::Name;
use leveret_engine::Stopped;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Placed, Question, Queues, View};

/// A vhost's name and an exchange's. Its id means nothing on another node.
type ExchangeKey = (Name, Name);

#[derive(Default, Serialize, Deserialize)]
pub struct NodeFigures {
    pub queues: QueueTotals,
    pub counters: ShardCounters,
    pub rates: ShardRates,
    pub connections: u64,
    pub channels: u64,
    pub shards: Vec<ShardLoad>,
    pub listeners: Vec<Value>,
    pub contexts: Vec<Value>,
}

#[derive(Serialize, Deserialize)]
pub struct ShardLoad {
    node: String,
    shard: u16,
    busy_share: f64,
    queues: u64,
    connections: u64,
}

impl NodeFigures {
    fn plus(mut self, other: Self) -> Self {
        self.queues.add(&other.queues);
        self.counters.add(&other.counters);
        self.rates.add(&other.rates);
        self.connections += other.connections;
        self.channels += other.channels;
        self.shards.extend(other.shards);
        self.listeners.extend(other.listeners);
        self.contexts.extend(other.contexts);
        self
    }
}

impl View {
    /// The sum over all nodes.
    pub async fn figures(&self) -> Result<NodeFigures, Stopped> {
        let mut sum =
            self.ask_all(Totals).await?.into_iter().fold(NodeFigures::default(), |sum, it| sum.plus(it.item));
        // A queue counts even if its node is silent or it has no leader, though its messages cannot.
        sum.queues.queues = self.topology.vhosts().map(|vhost| vhost.queues().len() as u64).sum();
        Ok(sum)
    }

    pub async fn totals_by_vhost(&self) -> Result<HashMap<Name, QueueTotals>, Stopped> {
        let mut totals = sum(self.ask_all(TotalsByVhost).await?, QueueTotals::add);
        for vhost in self.topology.vhosts().filter(|vhost| vhost.queues().len() > 0) {
            totals.entry(vhost.name().clone()).or_default().queues = vhost.queues().len() as u64;
        }
        Ok(totals)
    }

    /// Leaves out the vhosts that no client has used.
    pub async fn vhost_figures(&self, names: Vec<Name>) -> Result<HashMap<Name, VhostFigures>, Stopped> {
        Ok(sum(self.ask_all(OfVhosts(names)).await?, VhostFigures::add))
    }

    /// By place in `keys`. It leaves out the exchanges that nothing has been published to.
    pub async fn exchange_figures(
        &self,
        keys: Vec<ExchangeKey>,
    ) -> Result<HashMap<usize, ExchangeCounts<Figure>>, Stopped> {
        Ok(sum(self.ask_all(OfExchanges(keys)).await?, ExchangeCounts::add))
    }
}

fn sum<K: Eq + std::hash::Hash, T: Default>(
    parts: Vec<Placed<HashMap<K, T>>>,
    add: fn(&mut T, &T),
) -> HashMap<K, T> {
    let mut sums = HashMap::new();
    for (key, part) in parts.into_iter().flat_map(|answer| answer.item) {
        add(sums.entry(key).or_default(), &part);
    }
    sums
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Totals;

impl Question for Totals {
    const NAME: &str = "totals";
    type Answer = NodeFigures;

    async fn answer(self, here: &View) -> Result<NodeFigures, Stopped> {
        let node = &here.node;
        let fixed = NodeFigures {
            listeners: node.describe_listeners(),
            contexts: node.contexts(),
            ..Default::default()
        };
        let parts = node.shard_reports().await?.into_iter().map(|report| {
            let (queues, connections) = (report.queues(), report.connections);
            let (shard, busy_share) = (report.shard.0, report.busy());
            NodeFigures {
                shards: vec![ShardLoad {
                    node: node.name.clone(),
                    shard,
                    busy_share,
                    queues: queues.queues,
                    connections,
                }],
                queues,
                counters: report.counters,
                rates: report.rates,
                connections,
                channels: report.channels,
                ..NodeFigures::default()
            }
        });
        Ok(parts.fold(fixed, NodeFigures::plus))
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct TotalsByVhost;

impl Question for TotalsByVhost {
    const NAME: &str = "totals_by_vhost";
    type Answer = HashMap<Name, QueueTotals>;

    async fn answer(self, here: &View) -> Result<Self::Answer, Stopped> {
        let mut totals = Self::Answer::new();
        let add = |queue: Placed<QueueReport>| {
            totals.entry(queue.vhost.clone()).or_default().add(&(&*queue).into())
        };
        here.survey_on(vec![here.local()], Queues, add).await?;
        Ok(totals)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct OfVhosts(Vec<Name>);

impl Question for OfVhosts {
    const NAME: &str = "vhost_figures";
    type Answer = HashMap<Name, VhostFigures>;

    async fn answer(self, here: &View) -> Result<Self::Answer, Stopped> {
        here.node.engine.vhost_figures(&self.0).await
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct OfExchanges(Vec<ExchangeKey>);

impl Question for OfExchanges {
    const NAME: &str = "exchange_figures";
    type Answer = HashMap<usize, ExchangeCounts<Figure>>;

    async fn answer(self, here: &View) -> Result<Self::Answer, Stopped> {
        let find = |(place, (vhost, name)): (usize, &ExchangeKey)| {
            Some((place, here.topology.vhost(vhost)?.exchange(name)?.id))
        };
        let (places, ids): (Vec<_>, Vec<_>) = self.0.iter().enumerate().filter_map(find).unzip();
        let figures = here.node.engine.exchange_figures(&ids).await?;
        Ok(places.into_iter().zip(ids).filter_map(|(place, id)| Some((place, *figures.get(&id)?))).collect())
    }
}

/// The resources that a node is short of.
#[derive(Clone, Serialize, Deserialize)]
pub struct Alarms;

impl Question for Alarms {
    const NAME: &str = "alarms";
    type Answer = Vec<String>;

    async fn answer(self, here: &View) -> Result<Self::Answer, Stopped> {
        Ok(here.node.alarms().into_iter().map(String::from).collect())
    }
}
