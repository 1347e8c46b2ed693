//! One view of the whole cluster.
//!
//! Each node knows the topology, but only its own queues' figures and its own clients. A handler therefore puts a
//! [`Question`] to the node that knows, or to all of them. The node that the user has logged in to checks their
//! rights, and sorts and pages the answers. A broker outside a cluster puts every question to itself.
//!
//! A node that does not answer is *silent* for the rest of the request. Lists and sums go on without it, and the
//! response names it in a warning.

mod clients;
mod figures;
mod groups;
mod question;
mod queues;
mod survey;

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use axum::extract::Request;
use axum::middleware::Next;
use axum::response::Response;
use futures_util::future::join_all;
use leveret_core::topology::{Name, Topology};
use leveret_core::types::{NodeId, Time};
use leveret_engine::Stopped;
use tokio::sync::OnceCell;

pub use self::clients::ClientKey;
pub use self::figures::{Alarms, NodeFigures};
pub use self::groups::{Group, ReplicaReports, Stalled, host};
pub use self::question::{Question, answer_other_nodes};
pub use self::survey::{Channels, Connections, Consumers, Holders, Queues};
use super::{Node, warnings};

/// Something of which only one node knows, with that node.
#[derive(Clone, Debug)]
pub struct Placed<T> {
    pub node: NodeId,
    pub item: T,
}

impl<T> Deref for Placed<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.item
    }
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum Unanswered {
    #[error(transparent)]
    Stopped(#[from] Stopped),
    #[error("node '{node}' did not answer: {reason}")]
    Silent { node: Name, reason: String },
    #[error("{0} has no leader")]
    Leaderless(String),
}

/// The nodes that have not answered in the course of one request.
#[derive(Clone, Default)]
pub struct Silence {
    nodes: Arc<Mutex<BTreeMap<NodeId, Unanswered>>>,
    has_absent: Arc<OnceCell<()>>,
    /// When the request first waited for a queue to elect a leader.
    first_wait: Arc<OnceLock<Time>>,
}

impl Silence {
    fn nodes(&self) -> MutexGuard<'_, BTreeMap<NodeId, Unanswered>> {
        self.nodes.lock().expect("nothing panics while holding it")
    }
}

/// Wraps every route, so that no answer that lacks a node's part passes for the whole.
pub async fn name_silent_nodes(mut request: Request, next: Next) -> Response {
    let silence = Silence::default();
    request.extensions_mut().insert(silence.clone());
    let mut response = next.run(request).await;
    warnings::attach(&mut response, &Vec::from_iter(silence.nodes().values().map(ToString::to_string)));
    response
}

/// The cluster, for the course of one request.
#[derive(Clone)]
pub struct View {
    pub node: Arc<Node>,
    pub topology: Arc<Topology>,
    silence: Silence,
}

impl View {
    pub fn new(node: Arc<Node>, topology: Arc<Topology>, silence: Silence) -> Self {
        Self { node, topology, silence }
    }

    /// With the topology as it is now, for a request that has changed it.
    pub fn refreshed(&self) -> Self {
        Self { topology: self.node.engine.control().topology(), ..self.clone() }
    }

    pub fn local(&self) -> NodeId {
        self.topology.local_node()
    }

    /// In order of name.
    pub fn nodes(&self) -> Vec<NodeId> {
        let others = self.topology.members().map(|member| member.id).filter(|&id| id != self.local());
        let mut nodes = Vec::from_iter(others.chain([self.local()]));
        nodes.sort_by_key(|&node| self.name_of(node));
        nodes
    }

    pub fn name_of(&self, node: NodeId) -> &str {
        match self.topology.member(node) {
            _ if node == self.local() => &self.node.name,
            Some(member) => &member.name,
            None => "a former member",
        }
    }

    pub fn node_named(&self, name: &str) -> Option<NodeId> {
        self.nodes().into_iter().find(|&node| self.name_of(node) == name)
    }

    pub fn is_silent(&self, node: NodeId) -> bool {
        self.silence.nodes().contains_key(&node)
    }

    pub fn silent_names(&self) -> Vec<&str> {
        self.nodes().into_iter().filter(|&node| self.is_silent(node)).map(|node| self.name_of(node)).collect()
    }

    /// Counts as silent the nodes that are known to be away, so that no request waits for one to time out.
    pub async fn note_absent_nodes(&self) {
        let note = async || {
            let Some(status) = self.node.engine.control().cluster_status().await else { return };
            for member in status.members.iter().filter(|member| !member.running && member.id != self.local())
            {
                self.note_silent(member.id, "it is down or cannot be reached".into());
            }
        };
        if self.topology.members().nth(1).is_some() {
            self.silence.has_absent.get_or_init(note).await;
        }
    }

    fn note_silent(&self, node: NodeId, reason: String) -> Unanswered {
        let cause = Unanswered::Silent { node: self.name_of(node).into(), reason };
        self.silence.nodes().entry(node).or_insert(cause).clone()
    }

    pub async fn ask<Q: Question>(&self, node: NodeId, question: Q) -> Result<Q::Answer, Unanswered> {
        if node == self.local() {
            return Ok(question.answer(self).await?);
        }
        self.note_absent_nodes().await;
        if let Some(cause) = self.silence.nodes().get(&node) {
            return Err(cause.clone());
        }
        self.call(node, &question).await.map_err(|reason| self.note_silent(node, reason))
    }

    /// As [`Self::ask`], with `None` from a silent node.
    pub async fn try_ask<Q: Question>(
        &self,
        node: NodeId,
        question: Q,
    ) -> Result<Option<Q::Answer>, Stopped> {
        match self.ask(node, question).await {
            Ok(answer) => Ok(Some(answer)),
            Err(Unanswered::Silent { .. } | Unanswered::Leaderless(_)) => Ok(None),
            Err(Unanswered::Stopped(stopped)) => Err(stopped),
        }
    }

    /// Asks all nodes at once, and leaves out the silent ones.
    pub async fn ask_all<Q: Question + Clone>(&self, question: Q) -> Result<Vec<Placed<Q::Answer>>, Stopped> {
        self.ask_each(self.nodes().into_iter().map(|node| (node, question.clone())).collect()).await
    }

    /// Asks each node once, about all of its own keys.
    async fn ask_about<K, Q: Question>(
        &self,
        keys: Vec<(NodeId, K)>,
        question: fn(Vec<K>) -> Q,
    ) -> Result<Vec<Placed<Q::Answer>>, Stopped> {
        let mut by_node = BTreeMap::<_, Vec<K>>::new();
        keys.into_iter().for_each(|(node, key)| by_node.entry(node).or_default().push(key));
        let questions = by_node.into_iter().map(|(node, keys)| (node, question(keys))).collect();
        self.ask_each(questions).await
    }

    async fn ask_each<Q: Question>(
        &self,
        questions: Vec<(NodeId, Q)>,
    ) -> Result<Vec<Placed<Q::Answer>>, Stopped> {
        let mut asked = Vec::new();
        for (node, question) in questions {
            asked.push(
                async move { Ok(self.try_ask(node, question).await?.map(|item| Placed { node, item })) },
            );
        }
        join_all(asked).await.into_iter().filter_map(Result::transpose).collect()
    }
}
