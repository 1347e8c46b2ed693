//! How much memory the topology takes, with the state that shards keep for each queue.
//!
//! The figures are estimates, from the growth of resident memory over tens of thousands of each.

use super::{Binding, Exchange, ExchangeSpec, QueueDef};

const QUEUE: usize = 1400;
/// A Raft replica and a stand-in.
const REPLICA: usize = 3000;
const EXCHANGE: usize = 450;
/// The first nodes of an exchange's set of bindings and of its index.
const BINDING_TABLES: usize = 1700;
const BINDING: usize = 400;
/// A node of a topic exchange's trie.
const TOPIC_WORD: usize = 130;

pub(super) fn of_queue(queue: &QueueDef) -> i64 {
    let replica = if queue.replicas.is_some() { REPLICA } else { 0 };
    (QUEUE + replica + queue.name.len() + queue.arguments.as_table().as_bytes().len()) as i64
}

/// Built-in exchanges come with their vhost, and are not counted.
pub(super) fn of_exchange(spec: &ExchangeSpec) -> i64 {
    if spec.is_built_in() {
        return 0;
    }
    (EXCHANGE + spec.name.len() + spec.arguments.as_table().as_bytes().len()) as i64
}

/// `source` must be as it is without the binding.
pub(super) fn of_binding(binding: &Binding, source: &Exchange) -> i64 {
    let tables = if source.bindings.is_empty() { BINDING_TABLES } else { 0 };
    let words = if source.index.is_topic() { binding.key.split('.').count() } else { 0 };
    let text = binding.destination.name().len() + binding.key.len() + binding.arguments().as_bytes().len();
    (BINDING + tables + words * TOPIC_WORD + text) as i64
}
