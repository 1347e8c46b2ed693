//! What an exchange is, and which declarations are valid.

use std::sync::Arc;

use imbl::OrdSet;
use leveret_wire::{TableBuf, Value};
use serde::{Deserialize, Serialize};

use super::index::BindingIndex;
use super::{Binding, Name, Policies, QueueAddress, Replicas, Resource, Vhost, arguments, json};
use crate::refusal;
use crate::types::{AmqpError, ExchangeId, NodeId};

pub(crate) const ALTERNATE_EXCHANGE: &str = "alternate-exchange";
const DELAYED: &str = "x-delayed-message";

/// The exchanges that every vhost has, with their types.
const BUILT_IN: [(&str, &str); 7] = [
    ("", "direct"),
    ("amq.direct", "direct"),
    ("amq.fanout", "fanout"),
    ("amq.headers", "headers"),
    ("amq.match", "headers"),
    ("amq.rabbitmq.trace", "topic"),
    ("amq.topic", "topic"),
];

/// An exchange as a declaration describes it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ExchangeSpec {
    pub name: Name,
    pub kind: Name,
    pub durable: bool,
    pub auto_delete: bool,
    pub internal: bool,
    #[serde(with = "json::exact")]
    pub arguments: TableBuf,
}

impl ExchangeSpec {
    pub(super) fn built_in() -> impl Iterator<Item = Self> {
        BUILT_IN.into_iter().map(|(name, kind)| Self {
            name: name.into(),
            kind: kind.into(),
            durable: true,
            internal: name == "amq.rabbitmq.trace",
            ..Self::default()
        })
    }

    pub fn is_built_in(&self) -> bool {
        BUILT_IN.iter().any(|&(name, _)| name == &*self.name)
    }

    pub fn types() -> impl Iterator<Item = &'static str> {
        BindingIndex::KINDS.into_iter().chain([DELAYED])
    }

    pub(super) fn is_delayed(&self) -> bool {
        &*self.kind == DELAYED
    }

    pub(crate) fn check_type(&self) -> Result<(), AmqpError> {
        match &*self.kind {
            "" => Err(refusal!(PreconditionFailed, "invalid exchange type ''")),
            kind if Self::types().any(|known| known == kind) => Ok(()),
            kind => Err(refusal!(PreconditionFailed, "unknown exchange type '{kind}'")),
        }
    }

    /// Checks the type and the arguments.
    pub(crate) fn check(&self, vhost: &str) -> Result<(), AmqpError> {
        self.new_index(vhost).map(drop)
    }

    /// Makes an empty index for this exchange's bindings, if the declaration is valid.
    pub(super) fn new_index(&self, vhost: &str) -> Result<BindingIndex, AmqpError> {
        let arguments = self.arguments.as_table();
        self.check_type()?;
        arguments::exchange_argument(arguments, ALTERNATE_EXCHANGE, Resource::exchange(vhost, &self.name))?;
        if !self.is_delayed() {
            return BindingIndex::new(&self.kind, arguments);
        }
        match arguments.get("x-delayed-type").and_then(Value::as_str) {
            Some(kind) if BindingIndex::KINDS.contains(&kind) => BindingIndex::new(kind, arguments),
            Some(DELAYED) => Err(refusal!(
                PreconditionFailed,
                "Invalid argument, '{DELAYED}' can't be used for 'x-delayed-type'"
            )),
            _ => Err(refusal!(
                PreconditionFailed,
                "Invalid argument, 'x-delayed-type' must be an existing exchange type"
            )),
        }
    }
}

#[derive(Clone)]
pub struct Exchange {
    pub id: ExchangeId,
    pub spec: Arc<ExchangeSpec>,
    pub policies: Policies,
    alternate: Option<Name>,
    pub(super) delay_queue: Option<QueueAddress>,
    /// Where its hidden queue is, which the exchange's record holds.
    pub(super) delay_home: Option<NodeId>,
    pub(super) delay_replicas: Option<Arc<Replicas>>,
    /// The bindings of which this is the source. `index` holds the same ones, arranged for matching.
    pub(super) bindings: OrdSet<Arc<Binding>>,
    pub(super) index: BindingIndex,
    /// Whether it is auto-delete and has been bound to a queue that no restart keeps.
    pub(super) had_transient_binding: bool,
}

impl Exchange {
    pub(super) fn new(id: ExchangeId, spec: ExchangeSpec, index: BindingIndex) -> Self {
        let (spec, policies) = (Arc::new(spec), Policies::default());
        Self {
            id,
            spec,
            policies,
            alternate: None,
            delay_queue: None,
            delay_home: None,
            delay_replicas: None,
            bindings: OrdSet::new(),
            index,
            had_transient_binding: false,
        }
    }

    pub(super) fn set_policies(&mut self, policies: Policies) {
        let definition = policies.definition();
        let alternate = self
            .spec
            .arguments
            .as_table()
            .get(ALTERNATE_EXCHANGE)
            .or(definition.as_table().get(ALTERNATE_EXCHANGE));
        self.alternate = alternate.and_then(Value::as_str).map(Name::from);
        self.policies = policies;
    }

    /// The bindings of which this is the source.
    pub fn bindings(&self) -> impl Iterator<Item = &Arc<Binding>> {
        self.bindings.iter()
    }

    #[inline]
    pub(crate) fn index(&self) -> &BindingIndex {
        &self.index
    }

    /// The exchange that gets what no binding matches.
    #[inline]
    pub(crate) fn alternate(&self) -> Option<&Name> {
        self.alternate.as_ref()
    }

    /// Where messages wait, if this is a delayed exchange.
    #[inline]
    pub(crate) fn delay_queue(&self) -> Option<QueueAddress> {
        self.delay_queue
    }

    #[inline]
    pub(crate) fn is_topic(&self) -> bool {
        matches!(self.index, BindingIndex::Topic(_))
    }
}

impl Vhost {
    /// Returns the existing exchange of this name, if any. Fails if `spec` differs from it.
    pub fn equivalent_exchange(&self, spec: &ExchangeSpec) -> Result<Option<&Exchange>, AmqpError> {
        let Some(exchange) = self.exchange(&spec.name) else { return Ok(None) };
        let (current, of) = (&exchange.spec, Resource::exchange(self.name(), &spec.name));
        arguments::check_same("type", of, Some((*spec.kind).into()), Some((*current.kind).into()))?;
        arguments::check_same_flag("durable", of, spec.durable, current.durable)?;
        arguments::check_same_flag("auto_delete", of, spec.auto_delete, current.auto_delete)?;
        arguments::check_same_flag("internal", of, spec.internal, current.internal)?;
        let [received, current] =
            [spec, current].map(|spec| spec.arguments.as_table().get(ALTERNATE_EXCHANGE));
        arguments::check_same(ALTERNATE_EXCHANGE, of, received, current)?;
        Ok(Some(exchange))
    }
}
