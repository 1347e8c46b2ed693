//! Questions for the node on which a queue lives, or that leads it. Each finds nothing if the queue has gone.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use leveret_core::report::{Browse, BrowsedMessage, ConsumerReport, Peek, QueueDetail, QueueReport};
use leveret_core::topology::{QueueAddress, QueueDef};
use leveret_core::types::QueueId;
use leveret_engine::Stopped;
use serde::{Deserialize, Serialize};

use super::{Group, Placed, Question, Unanswered, View, host};
use crate::browse;

const PEEK_ATTEMPTS: usize = 100;
const PEEK_PAUSE: Duration = Duration::from_millis(10);

impl View {
    /// Leaves out the queues that have gone or have no leader, and those of silent nodes.
    pub async fn queue_reports(
        &self,
        queues: &[Arc<QueueDef>],
        groups: &HashMap<QueueId, Group>,
    ) -> Result<HashMap<QueueId, QueueReport>, Stopped> {
        let place =
            |queue: &Arc<QueueDef>| Some((host(queue, groups.get(&queue.address.id))?, queue.address.id));
        let answers = self.ask_about(queues.iter().filter_map(place).collect(), Reports).await?;
        Ok(answers.into_iter().flat_map(|answer| answer.item).collect())
    }

    pub async fn queue_report(&self, queue: &Arc<QueueDef>) -> Result<Option<QueueReport>, Unanswered> {
        Ok(self.ask(self.host_of(queue).await?, Reports(vec![queue.address.id])).await?.into_values().next())
    }

    pub async fn queue_detail(
        &self,
        queue: &Arc<QueueDef>,
    ) -> Result<Option<Placed<QueueDetail>>, Unanswered> {
        let node = self.host_of(queue).await?;
        Ok(self.ask(node, Detail(queue.address.id)).await?.map(|item| Placed { node, item }))
    }

    /// A queue on a silent node has none.
    pub async fn consumers_of(
        &self,
        queue: &QueueDef,
        group: Option<&Group>,
    ) -> Result<Vec<Placed<ConsumerReport>>, Stopped> {
        let Some(node) = host(queue, group) else { return Ok(Vec::new()) };
        let consumers = self.try_ask(node, ConsumersOf(queue.address.id)).await?;
        Ok(consumers.into_iter().flatten().map(|item| Placed { node, item }).collect())
    }

    /// The next ready messages. It waits a little for those that are being read from disk.
    pub async fn peek(
        &self,
        queue: &Arc<QueueDef>,
        count: usize,
        body_bytes: usize,
    ) -> Result<Option<Peek>, Unanswered> {
        self.ask(self.host_of(queue).await?, PeekAt { queue: queue.address.id, count, body_bytes }).await
    }

    /// See [`browse::read_on`].
    pub async fn browse(
        &self,
        queue: &Arc<QueueDef>,
        rest: &mut Browse,
        body_bytes: usize,
    ) -> Result<Vec<BrowsedMessage>, Unanswered> {
        let messages;
        (*rest, messages) = self
            .ask(
                self.host_of(queue).await?,
                BrowseOn { queue: queue.address.id, rest: rest.clone(), body_bytes },
            )
            .await?;
        Ok(messages)
    }

    pub(super) fn address_of(&self, id: QueueId) -> Option<QueueAddress> {
        self.topology
            .queue(id)
            .filter(|queue| {
                (queue.is_local || queue.replicas.is_some()) && self.has_shard(queue.address.shard)
            })
            .map(|queue| queue.address)
    }
}

#[derive(Serialize, Deserialize)]
pub struct Reports(Vec<QueueId>);

impl Question for Reports {
    const NAME: &str = "queue_reports";
    type Answer = HashMap<QueueId, QueueReport>;

    async fn answer(self, here: &View) -> Result<Self::Answer, Stopped> {
        let addresses = self.0.into_iter().filter_map(|id| here.address_of(id)).collect();
        here.node.engine.queue_reports(addresses).await
    }
}

#[derive(Serialize, Deserialize)]
pub struct Detail(QueueId);

impl Question for Detail {
    const NAME: &str = "queue_detail";
    type Answer = Option<QueueDetail>;

    async fn answer(self, here: &View) -> Result<Self::Answer, Stopped> {
        let Some(queue) = here.address_of(self.0) else { return Ok(None) };
        here.node.engine.queue_detail(queue).await
    }
}

#[derive(Serialize, Deserialize)]
pub struct ConsumersOf(QueueId);

impl Question for ConsumersOf {
    const NAME: &str = "queue_consumers";
    type Answer = Vec<ConsumerReport>;

    async fn answer(self, here: &View) -> Result<Self::Answer, Stopped> {
        let Some(queue) = here.address_of(self.0) else { return Ok(Vec::new()) };
        here.node.engine.consumer_reports(queue).await
    }
}

#[derive(Serialize, Deserialize)]
pub struct PeekAt {
    queue: QueueId,
    count: usize,
    body_bytes: usize,
}

impl Question for PeekAt {
    const NAME: &str = "peek";
    type Answer = Option<Peek>;

    async fn answer(self, here: &View) -> Result<Self::Answer, Stopped> {
        let Some(queue) = here.address_of(self.queue) else { return Ok(None) };
        let peek = || here.node.engine.peek(queue, self.count, self.body_bytes);
        for _ in 1..PEEK_ATTEMPTS {
            match peek().await? {
                Some(Peek { loading: true, .. }) => tokio::time::sleep(PEEK_PAUSE).await,
                peek => return Ok(peek),
            }
        }
        peek().await
    }
}

#[derive(Serialize, Deserialize)]
pub struct BrowseOn {
    queue: QueueId,
    rest: Browse,
    body_bytes: usize,
}

impl Question for BrowseOn {
    const NAME: &str = "browse";
    type Answer = (Browse, Vec<BrowsedMessage>);

    async fn answer(mut self, here: &View) -> Result<Self::Answer, Stopped> {
        let Some(queue) = here.address_of(self.queue) else { return Ok((Browse::only([]), Vec::new())) };
        let messages = browse::read_on(&here.node.engine, queue, &mut self.rest, self.body_bytes).await?;
        Ok((self.rest, messages))
    }
}
