//! An exchange's bindings, arranged so that those which match a message are quick to find.

mod hash;
mod headers;
mod targets;
mod topic;

use std::sync::Arc;

use imbl::OrdMap;
use leveret_wire::{Properties, Table};

use self::hash::{HashSource, WeightedTarget, pick};
use self::headers::HeaderMatch;
pub(crate) use self::targets::BindingTarget;
use self::targets::TargetSet;
use self::topic::{Frontier, TopicTrie};
use super::{Binding, Destination, HashMap, Vhost};
use crate::types::AmqpError;

#[derive(Clone)]
pub(crate) enum BindingIndex {
    Direct(HashMap<Arc<[u8]>, TargetSet>),
    Fanout(TargetSet),
    Topic(TopicTrie),
    Headers(OrdMap<Arc<Binding>, (HeaderMatch, BindingTarget)>),
    /// Picks one binding for each message.
    Hash(HashSource, OrdMap<Arc<Binding>, WeightedTarget>),
}

/// Working memory that is kept from one message to the next, so that matching allocates nothing.
#[derive(Default)]
pub(crate) struct MatchScratch {
    frontier: Frontier,
    draws: u64,
}

impl BindingIndex {
    pub(super) const KINDS: [&str; 6] =
        ["direct", "fanout", "topic", "headers", "x-consistent-hash", "x-local-random"];

    /// `kind` is one of [`Self::KINDS`].
    pub(super) fn new(kind: &str, arguments: Table) -> Result<Self, AmqpError> {
        Ok(match kind {
            "direct" => Self::Direct(HashMap::default()),
            "fanout" => Self::Fanout(TargetSet::default()),
            "topic" => Self::Topic(TopicTrie::default()),
            "headers" => Self::Headers(OrdMap::new()),
            "x-consistent-hash" => Self::Hash(HashSource::new(arguments)?, OrdMap::new()),
            "x-local-random" => Self::Hash(HashSource::Random, OrdMap::new()),
            _ => unreachable!("the exchange type '{kind}' was not checked"),
        })
    }

    pub(super) fn is_topic(&self) -> bool {
        matches!(self, Self::Topic(_))
    }

    /// Changes nothing if the binding makes no sense for this type.
    pub(super) fn insert(&mut self, binding: &Arc<Binding>, target: BindingTarget) -> Result<(), AmqpError> {
        match self {
            Self::Direct(keys) => keys.entry(binding.key.clone().into()).or_default().insert(target),
            Self::Fanout(targets) => targets.insert(target),
            Self::Topic(trie) => trie.insert(&binding.key, target),
            Self::Headers(bindings) => {
                bindings.insert(binding.clone(), (HeaderMatch::new(binding.arguments())?, target));
            }
            Self::Hash(of, targets) => {
                targets.insert(binding.clone(), WeightedTarget::new(of, binding, target)?);
            }
        }
        Ok(())
    }

    pub(super) fn remove(&mut self, binding: &Arc<Binding>, target: &BindingTarget) {
        match self {
            Self::Direct(keys) => {
                let targets = &mut keys[binding.key.as_bytes()];
                targets.remove(target);
                if targets.is_empty() {
                    keys.remove(binding.key.as_bytes());
                }
            }
            Self::Fanout(targets) => targets.remove(target),
            Self::Topic(trie) => trie.remove(&binding.key, target),
            Self::Headers(bindings) => drop(bindings.remove(binding)),
            Self::Hash(_, targets) => drop(targets.remove(binding)),
        }
    }

    /// Whether two messages with the same key always go the same way.
    pub fn depends_only_on_key(&self) -> bool {
        match self {
            Self::Headers(_) => false,
            Self::Hash(of, _) => matches!(of, HashSource::RoutingKey),
            _ => true,
        }
    }

    /// `copies` are the further keys of CC and BCC. A target may be visited more than once.
    #[inline]
    pub fn for_each_match<'a>(
        &self,
        key: &'a [u8],
        copies: impl Iterator<Item = &'a [u8]>,
        properties: &Properties,
        vhost: &Vhost,
        scratch: &mut MatchScratch,
        mut visit: impl FnMut(&BindingTarget),
    ) {
        let keys = std::iter::once(key).chain(copies);
        match self {
            Self::Direct(bound) => {
                keys.filter_map(|key| bound.get(key)).for_each(|targets| targets.for_each(&mut visit));
            }
            Self::Fanout(targets) => targets.for_each(visit),
            Self::Topic(trie) => {
                keys.for_each(|key| trie.for_each_match(key, &mut scratch.frontier, &mut visit))
            }
            Self::Headers(bindings) => {
                let headers = properties.headers.unwrap_or_default();
                let matching =
                    bindings.iter().filter(|(binding, (how, _))| how.holds(binding.arguments(), headers));
                matching.for_each(|(_, (_, target))| visit(target));
            }
            Self::Hash(of, targets) => {
                let is_eligible =
                    |binding: &Binding| !matches!(of, HashSource::Random) || is_local(binding, vhost);
                pick(targets.iter(), of.hash(key, properties, scratch), is_eligible)
                    .into_iter()
                    .for_each(visit);
            }
        }
    }
}

/// Only a classic queue belongs to one node. RabbitMQ binds nothing else to a local-random exchange.
fn is_local(binding: &Binding, vhost: &Vhost) -> bool {
    let Destination::Queue(name) = &binding.destination else { return true };
    vhost.queue(name).is_some_and(|queue| queue.is_local || queue.replicas.is_some())
}

/// Spells a string as the error texts of RabbitMQ do.
fn erlang_binary(text: &str) -> String {
    if text.is_empty() { "<<>>".into() } else { format!("<<\"{text}\">>") }
}
