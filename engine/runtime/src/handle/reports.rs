//! Gathers the shards' reports.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::Hash;
use std::sync::Arc;

use leveret_core::Shard;
use leveret_core::report::{
    ChannelReport, ConnectionReport, ConsumerReport, Peek, QueueDetail, QueueReport, ReplicaReport,
    ShardReport,
};
use leveret_core::stats::{ExchangeCounts, Figure, VhostFigures};
use leveret_core::topology::{Name, QueueAddress};
use leveret_core::types::{ConnectionId, ExchangeId, Now, QueueId, ShardId};

use super::Handle;

#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("the broker is stopping")]
pub struct Stopped;

/// How many exchanges, vhosts or replicas a shard is asked about at once, so that no answer holds up messages.
const KEYS_PER_QUESTION: usize = 1024;

/// Adds one page to a `T`, and returns where the next one starts.
pub type Pager<T> = fn(&mut Shard, usize, &mut T, Now) -> Option<usize>;

/// A walk over all the shards' queues, consumers, connections or channels, which holds one batch at a time.
pub(crate) struct Scan<'a, T> {
    handle: &'a Handle,
    pager: Pager<Vec<T>>,
    /// The shards that have more to list, and where each goes on.
    unfinished: Vec<(ShardId, usize)>,
}

impl<T: Send + 'static> Scan<'_, T> {
    pub async fn next_batch(&mut self) -> Result<Option<Vec<T>>, Stopped> {
        let Some((id, from)) = self.unfinished.pop() else { return Ok(None) };
        let (pager, mut batch) = (self.pager, Vec::new());
        let question = move |shard: &mut Shard, now| (pager(shard, from, &mut batch, now), batch);
        let (next, batch) = self.handle.inquire(id, question).await?;
        self.unfinished.extend(next.map(|from| (id, from)));
        Ok(Some(batch))
    }
}

impl Handle {
    /// One report for each shard, in order of their ids.
    pub async fn shard_reports(&self) -> Result<Vec<ShardReport>, Stopped> {
        let asked: Vec<_> =
            self.shards().map(|id| self.inquire(id, |shard, now| shard.begin_report(now))).collect();
        let mut reports = Vec::new();
        for report in asked {
            reports.push(report.await?);
        }
        let reports = self.page_through(reports, Shard::sum_queues).await?;
        self.page_through(reports, Shard::sum_connections).await
    }

    /// `pager` is one of the shard's `list_*` functions.
    pub(crate) fn scan<T>(&self, pager: Pager<Vec<T>>) -> Scan<'_, T> {
        Scan { handle: self, pager, unfinished: self.shards().map(|id| (id, 0)).collect() }
    }

    /// Leaves out the queues that have gone.
    pub async fn queue_reports(
        &self,
        queues: Vec<QueueAddress>,
    ) -> Result<HashMap<QueueId, QueueReport>, Stopped> {
        let queues = queues.into_iter().map(|queue| (queue.shard, queue.id)).collect();
        self.look_up(queues, Shard::queue_report).await
    }

    /// Leaves out the queues that have gone or are not replicated.
    pub async fn replica_reports(
        &self,
        queues: Vec<QueueAddress>,
    ) -> Result<HashMap<QueueId, ReplicaReport>, Stopped> {
        let mut reports = HashMap::new();
        for queues in queues.chunks(KEYS_PER_QUESTION) {
            let queues = queues.iter().map(|queue| (queue.shard, queue.id)).collect();
            reports.extend(self.look_up(queues, |shard, id, _| shard.replica_report(id)).await?);
        }
        Ok(reports)
    }

    pub async fn queue_detail(&self, queue: QueueAddress) -> Result<Option<QueueDetail>, Stopped> {
        self.inquire(queue.shard, move |shard, now| shard.queue_detail(queue.id, now)).await
    }

    /// The next `count` ready messages. Those that are on disk start to load, for a later call.
    pub async fn peek(
        &self,
        queue: QueueAddress,
        count: usize,
        body_bytes: usize,
    ) -> Result<Option<Peek>, Stopped> {
        self.inquire(queue.shard, move |shard, now| shard.peek(queue.id, count, body_bytes, now)).await
    }

    pub async fn consumer_reports(&self, queue: QueueAddress) -> Result<Vec<ConsumerReport>, Stopped> {
        self.inquire(queue.shard, move |shard, now| shard.consumers_of(queue.id, now)).await
    }

    /// Leaves out the connections that have gone.
    pub async fn connection_reports(
        &self,
        ids: Vec<ConnectionId>,
    ) -> Result<HashMap<ConnectionId, ConnectionReport>, Stopped> {
        let ids = ids.into_iter().map(|id| (id.shard(), id)).collect();
        self.look_up(ids, Shard::connection_report).await
    }

    pub async fn channel_reports(&self, id: ConnectionId) -> Result<Vec<ChannelReport>, Stopped> {
        self.inquire(id.shard(), move |shard, now| shard.channels_of(id, now)).await
    }

    /// Leaves out the exchanges that nothing has been published to.
    pub async fn exchange_figures(
        &self,
        ids: &[ExchangeId],
    ) -> Result<HashMap<ExchangeId, ExchangeCounts<Figure>>, Stopped> {
        self.sum_over_shards(ids, |shard, &id, now| shard.exchange_figures(id, now), ExchangeCounts::add)
            .await
    }

    /// Leaves out the vhosts that no client has used.
    pub async fn vhost_figures(&self, names: &[Name]) -> Result<HashMap<Name, VhostFigures>, Stopped> {
        self.sum_over_shards(names, |shard, name, now| shard.vhost_figures(name, now), VhostFigures::add)
            .await
    }

    /// Asks every shard about all of `keys`, and adds up the answers for each.
    async fn sum_over_shards<K: Clone + Eq + Hash + Send + Sync + 'static, T: Default + Send + 'static>(
        &self,
        keys: &[K],
        find: fn(&mut Shard, &K, Now) -> Option<T>,
        add: fn(&mut T, &T),
    ) -> Result<HashMap<K, T>, Stopped> {
        let mut sums = HashMap::new();
        for keys in keys.chunks(KEYS_PER_QUESTION).map(Arc::<[K]>::from) {
            let mut answers = Vec::new();
            for id in self.shards() {
                let keys = keys.clone();
                answers.push(self.inquire(id, move |shard, now| {
                    Vec::from_iter(keys.iter().filter_map(|key| Some((key.clone(), find(shard, key, now)?))))
                }));
            }
            for answer in answers {
                for (key, part) in answer.await? {
                    add(sums.entry(key).or_default(), &part);
                }
            }
        }
        Ok(sums)
    }

    /// [`Handle::ask`], with an error if the shard has stopped.
    fn inquire<T: Send + 'static>(
        &self,
        shard: ShardId,
        question: impl FnOnce(&mut Shard, Now) -> T + Send + 'static,
    ) -> impl Future<Output = Result<T, Stopped>> {
        let answer = self.ask(shard, question);
        async { answer.await.ok_or(Stopped) }
    }

    /// Asks each shard once about all of its own `keys`.
    async fn look_up<K: Copy + Ord + Hash + Send + 'static, T: Send + 'static>(
        &self,
        keys: Vec<(ShardId, K)>,
        find: fn(&mut Shard, K, Now) -> Option<T>,
    ) -> Result<HashMap<K, T>, Stopped> {
        let mut by_shard = BTreeMap::<_, BTreeSet<K>>::new();
        for (shard, key) in keys {
            by_shard.entry(shard).or_default().insert(key);
        }
        let mut answers = Vec::new();
        for (id, keys) in by_shard {
            answers.push(self.inquire(id, move |shard, now| {
                Vec::from_iter(keys.into_iter().filter_map(|key| Some((key, find(shard, key, now)?))))
            }));
        }
        let mut found = HashMap::new();
        for answer in answers {
            found.extend(answer.await?);
        }
        Ok(found)
    }

    /// Takes each shard's part through all its pages. The shards work at the same time.
    async fn page_through<T: Default + Send + 'static>(
        &self,
        mut parts: Vec<T>,
        pager: Pager<T>,
    ) -> Result<Vec<T>, Stopped> {
        let mut unfinished: Vec<(ShardId, usize)> = self.shards().map(|id| (id, 0)).collect();
        while !unfinished.is_empty() {
            let ask = |(id, from): (ShardId, usize)| {
                let mut part = std::mem::take(&mut parts[id.index()]);
                (id, self.inquire(id, move |shard, now| (pager(shard, from, &mut part, now), part)))
            };
            for (id, answer) in unfinished.drain(..).map(ask).collect::<Vec<_>>() {
                let next;
                (next, parts[id.index()]) = answer.await?;
                unfinished.extend(next.map(|from| (id, from)));
            }
        }
        Ok(parts)
    }
}
