//! How a question and its answer travel between nodes: as JSON, so that a later release can add a field.

use std::sync::Arc;
use std::time::Duration;

use leveret_core::log::{PEERS, clip};
use leveret_core::types::{ClusterId, NodeId};
use leveret_engine::{Calls, Stopped};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::survey::Page;
use super::{
    Channels, Connections, Consumers, Holders, Queues, Silence, View, clients, figures, groups, queues,
};
use crate::api::{Node, nodes};
use crate::replay;

/// Something to ask a node about its own share, or to have it do. Each is listed in [`dispatch`].
pub trait Question: Serialize + DeserializeOwned + Send + Sync {
    const NAME: &str;
    /// How long another node has for it. The live page gives up on a request after five seconds.
    const LIMIT: Duration = Duration::from_secs(4);

    type Answer: Serialize + DeserializeOwned + Send;

    /// `here` is the view of the node that answers.
    fn answer(self, here: &View) -> impl Future<Output = Result<Self::Answer, Stopped>> + Send;
}

#[derive(Serialize, Deserialize)]
struct Envelope<'a, Q> {
    /// An address may have passed to another node, or to another cluster with the same secret.
    to: (Option<ClusterId>, NodeId),
    name: &'a str,
    question: Q,
}

impl View {
    pub(super) async fn call<Q: Question>(&self, node: NodeId, question: &Q) -> Result<Q::Answer, String> {
        let (calls, member) =
            self.node.engine.calls().zip(self.topology.member(node)).ok_or("it is no member")?;
        let request = encode(&Envelope { to: (self.topology.cluster_id(), node), name: Q::NAME, question });
        let reply = calls.call(&member.address, request, Q::LIMIT).await?;
        serde_json::from_slice(&reply).map_err(|error| format!("its answer makes no sense: {error}"))?
    }
}

/// Runs for as long as the HTTP thread does.
pub async fn answer_other_nodes(node: Arc<Node>, calls: Calls) {
    loop {
        let call = calls.next_incoming().await;
        let here = View::new(Arc::clone(&node), node.engine.control().topology(), Silence::default());
        tokio::spawn(async move {
            let reply = dispatch(&call.request, &here).await.unwrap_or_else(|reason| {
                tracing::warn!(target: PEERS, reason = clip(&reason), "refusing another node's question");
                encode(&Err::<(), _>(reason))
            });
            call.reply(reply);
        });
    }
}

async fn dispatch(request: &[u8], here: &View) -> Result<Vec<u8>, String> {
    let Envelope::<&RawValue> { to, name, question } = serde_json::from_slice(request).map_err(malformed)?;
    if to != (here.topology.cluster_id(), here.local()) {
        return Err("the node at that address is not the one that was meant".into());
    }
    macro_rules! among {
        ($($kind:ty,)*) => {$(
            if name == <$kind>::NAME {
                return Box::pin(answer::<$kind>(question, here)).await;
            }
        )*};
    }
    among! {
        Page<Queues>, Page<Consumers>, Page<Holders>, Page<Connections>, Page<Channels>,
        queues::Reports, queues::Detail, queues::ConsumersOf, queues::PeekAt, queues::BrowseOn,
        groups::ReplicaReports, groups::HandOver,
        clients::Reports, clients::Named, clients::ChannelsOf, clients::CloseConnection, clients::CloseChannel,
        figures::Totals, figures::TotalsByVhost, figures::OfVhosts, figures::OfExchanges, figures::Alarms,
        nodes::Describe, replay::ReplayAtHome,
    }
    Err(format!("this release does not know the question '{name}'"))
}

async fn answer<Q: Question>(question: &RawValue, here: &View) -> Result<Vec<u8>, String> {
    let question: Q = serde_json::from_str(question.get()).map_err(malformed)?;
    Ok(encode(&question.answer(here).await.map_err(|stopped| stopped.to_string())))
}

fn encode(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("maps have only names and numbers for keys")
}

fn malformed(error: serde_json::Error) -> String {
    format!("the question is malformed: {error}")
}
