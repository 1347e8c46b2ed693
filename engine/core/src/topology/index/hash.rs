//! Matching for the consistent-hash and local-random exchanges, which pick one binding for each message.

use std::sync::Arc;

use leveret_wire::{Properties, Table, Value};

use super::{BindingTarget, MatchScratch, erlang_binary};
use crate::refusal;
use crate::topology::{Binding, Name, json};
use crate::types::AmqpError;

/// What is hashed to pick a binding.
#[derive(Clone)]
pub(crate) enum HashSource {
    RoutingKey,
    Header(Name),
    CorrelationId,
    MessageId,
    Timestamp,
    Random,
}

impl HashSource {
    pub(super) fn new(arguments: Table) -> Result<Self, AmqpError> {
        let text = |name| arguments.get(name).map(|value| value.as_str().unwrap_or_default());
        match (text("hash-header"), text("hash-property")) {
            (None, None) => Ok(Self::RoutingKey),
            (Some(header), None) => Ok(Self::Header(header.into())),
            (None, Some("correlation_id")) => Ok(Self::CorrelationId),
            (None, Some("message_id")) => Ok(Self::MessageId),
            (None, Some("timestamp")) => Ok(Self::Timestamp),
            (None, Some(other)) => Err(refusal!(PreconditionFailed, "Unsupported property: {other}")),
            (Some(_), Some(_)) => {
                Err(refusal!(PreconditionFailed, "hash-header and hash-property are mutually exclusive"))
            }
        }
    }

    /// Messages that lack what is hashed all go the same way.
    pub(super) fn hash(&self, key: &[u8], properties: &Properties, scratch: &mut MatchScratch) -> u64 {
        match self {
            Self::RoutingKey => hash(key),
            Self::Header(name) => match properties.headers.and_then(|headers| headers.get(&**name)) {
                None => 0,
                Some(Value::String(bytes) | Value::Bytes(bytes)) => hash(bytes),
                Some(other) => hash(json::from_value(other).to_string().as_bytes()),
            },
            Self::CorrelationId => properties.correlation_id.map_or(0, hash),
            Self::MessageId => properties.message_id.map_or(0, hash),
            Self::Timestamp => properties.timestamp.map_or(0, mix),
            Self::Random => {
                scratch.draws += 1;
                mix(scratch.draws)
            }
        }
    }
}

#[derive(Clone)]
pub(crate) struct WeightedTarget {
    seed: u64,
    weight: f64,
    target: BindingTarget,
}

impl WeightedTarget {
    pub(super) fn new(of: &HashSource, binding: &Binding, target: BindingTarget) -> Result<Self, AmqpError> {
        let weight = if matches!(of, HashSource::Random) { 1.0 } else { weight(&binding.key)? };
        Ok(Self { seed: hash(binding.destination.name().as_bytes()), weight, target })
    }
}

fn weight(key: &str) -> Result<f64, AmqpError> {
    match key.parse::<i64>() {
        Ok(weight) if weight > 0 => Ok(weight as f64),
        Ok(_) => Err(refusal!(PreconditionFailed, "The binding key must be greater than 0")),
        Err(_) => {
            Err(refusal!(PreconditionFailed, "The binding key must be an integer: {}", erlang_binary(key)))
        }
    }
}

/// Weighted rendezvous hashing: each target draws a waiting time from the hash, and the shortest wins.
///
/// Unlike a ring, this depends on nothing but names and weights. A key keeps its queue across restarts,
/// and a new or removed binding moves only the keys that it gains or had.
pub(super) fn pick<'a>(
    targets: impl Iterator<Item = (&'a Arc<Binding>, &'a WeightedTarget)>,
    hash: u64,
    is_eligible: impl Fn(&Binding) -> bool,
) -> Option<&'a BindingTarget> {
    let (mut shortest, mut winner) = (f64::INFINITY, None);
    for (binding, weighted) in targets {
        let uniform = (mix(hash ^ weighted.seed) >> 11) as f64 / (1u64 << 53) as f64;
        // The time is -ln(1 - u) / weight, which is at least u / weight: most targets need no logarithm.
        if uniform < shortest * weighted.weight {
            let time = -(-uniform).ln_1p() / weighted.weight;
            if time < shortest && is_eligible(binding) {
                (shortest, winner) = (time, Some(&weighted.target));
            }
        }
    }
    winner
}

/// FNV-1a. It is spelt out because keys would change queues if an upgrade changed the hash.
fn hash(bytes: &[u8]) -> u64 {
    let mut hash: u64 = 0xcbf2_9ce4_8422_2325;
    for &byte in bytes {
        hash = (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    }
    mix(hash)
}

/// The last step of SplitMix64.
fn mix(n: u64) -> u64 {
    let n = (n ^ n >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let n = (n ^ n >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    n ^ n >> 31
}
