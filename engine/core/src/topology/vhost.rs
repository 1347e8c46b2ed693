//! One virtual host and everything in it.

use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use leveret_wire::Table;
use serde::{Deserialize, Serialize};

use super::index::BindingTarget;
use super::permission::TopicGrant;
use super::{
    Binding, Destination, Exchange, ExchangeSpec, HashMap, Name, Permission, Policy, PolicyKind, QueueDef,
    QueueKind, Quotas, Resource, TopicPermission,
};
use crate::types::{AmqpError, ExchangeId};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct VhostInfo {
    pub name: Name,
    pub description: String,
    pub tags: Vec<String>,
    pub default_queue_type: String,
    /// Absent from records of format version 1.
    #[serde(default)]
    pub protected_from_deletion: bool,
    /// Nothing is traced. Tools that set this compare it with what they read back.
    #[serde(default)]
    pub tracing: bool,
}

impl VhostInfo {
    pub fn new(name: &str) -> Self {
        let default_queue_type = QueueKind::Classic.name().into();
        Self {
            name: name.into(),
            description: String::new(),
            tags: Vec::new(),
            default_queue_type,
            protected_from_deletion: false,
            tracing: false,
        }
    }
}

/// A value that the broker stores for tools and for a later export, and does not act on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Parameter {
    pub component: Name,
    pub name: Name,
    pub value: serde_json::Value,
}

#[derive(Clone)]
pub struct Vhost {
    pub(super) info: Arc<VhostInfo>,
    pub(super) limits: Arc<Quotas>,
    pub(super) permissions: HashMap<Name, Arc<Permission>>,
    /// By user, then by exchange.
    pub(super) topic_grants: OrdMap<Name, OrdMap<Name, Arc<TopicGrant>>>,
    pub(super) policies: OrdMap<(PolicyKind, Name), Arc<Policy>>,
    /// By component and name.
    pub(super) parameters: OrdMap<(Name, Name), Arc<Parameter>>,
    pub(super) queues: HashMap<Name, Arc<QueueDef>>,
    pub(super) exchanges: HashMap<Name, Arc<Exchange>>,
    pub(super) bindings: OrdSet<Arc<Binding>>,
}

impl Vhost {
    pub(super) fn new(info: VhostInfo, last_exchange: &mut ExchangeId) -> Self {
        let built_in = ExchangeSpec::built_in().map(|spec| {
            let index = spec.new_index(&info.name).expect("the built-in exchanges are valid");
            (spec.name.clone(), Arc::new(Exchange::new(last_exchange.advance(), spec, index)))
        });
        Self {
            exchanges: built_in.collect(),
            info: Arc::new(info),
            limits: Arc::default(),
            permissions: HashMap::default(),
            topic_grants: OrdMap::new(),
            policies: OrdMap::new(),
            parameters: OrdMap::new(),
            queues: HashMap::default(),
            bindings: OrdSet::new(),
        }
    }

    pub fn name(&self) -> &Name {
        &self.info.name
    }

    pub fn info(&self) -> &VhostInfo {
        &self.info
    }

    pub fn limits(&self) -> &Quotas {
        &self.limits
    }

    #[inline]
    pub fn permission(&self, user: &str) -> Option<&Permission> {
        self.permissions.get(user).map(Arc::as_ref)
    }

    /// Each user's name and permission, in no order.
    pub fn permissions(&self) -> impl Iterator<Item = (&Name, &Permission)> {
        self.permissions.iter().map(|(user, permission)| (user, &**permission))
    }

    /// Each topic permission with its user and its exchange, in that order.
    pub fn topic_permissions(&self) -> impl Iterator<Item = (&Name, &Name, &TopicPermission)> {
        let by_user = self.topic_grants.iter();
        by_user.flat_map(|(user, grants)| {
            grants.iter().map(move |(exchange, grant)| (user, exchange, &grant.written))
        })
    }

    pub(crate) fn has_topic_permissions(&self) -> bool {
        !self.topic_grants.is_empty()
    }

    #[inline]
    pub(crate) fn topic_grant(&self, user: &str, exchange: &str) -> Option<&TopicGrant> {
        self.topic_grants.get(user)?.get(exchange).map(Arc::as_ref)
    }

    /// In order of name.
    pub fn policies(&self, kind: PolicyKind) -> impl Iterator<Item = &Arc<Policy>> {
        self.policies.values().filter(move |policy| policy.kind == kind)
    }

    pub fn parameters(&self) -> impl Iterator<Item = &Parameter> {
        self.parameters.values().map(Arc::as_ref)
    }

    #[inline]
    pub fn queue(&self, name: &str) -> Option<&Arc<QueueDef>> {
        self.queues.get(name)
    }

    /// The queues that clients can see, in no order.
    pub fn queues(&self) -> impl ExactSizeIterator<Item = &Arc<QueueDef>> {
        self.queues.values()
    }

    #[inline]
    pub fn exchange(&self, name: &str) -> Option<&Exchange> {
        self.shared_exchange(name).map(Arc::as_ref)
    }

    #[inline]
    pub(crate) fn shared_exchange(&self, name: &str) -> Option<&Arc<Exchange>> {
        self.exchanges.get(name)
    }

    /// Every exchange, including the built-in ones, in no order.
    pub fn exchanges(&self) -> impl ExactSizeIterator<Item = &Exchange> {
        self.exchanges.values().map(Arc::as_ref)
    }

    /// Every binding but those that the default exchange implies.
    pub fn bindings(&self) -> impl Iterator<Item = &Arc<Binding>> {
        self.bindings.iter()
    }

    pub fn bindings_to(&self, destination: &Destination) -> impl Iterator<Item = &Arc<Binding>> {
        let first = Arc::new(Binding::new("", destination.clone(), "", Table::EMPTY));
        self.bindings.range(first..).take_while(move |binding| binding.destination == *destination)
    }

    /// Every exchange survives a restart, so a binding does unless it leads to a queue that does not.
    pub(super) fn survives_restart(&self, binding: &Binding) -> bool {
        match &binding.destination {
            Destination::Queue(name) => self.queue(name).is_some_and(|queue| queue.is_stored),
            Destination::Exchange(_) => true,
        }
    }

    pub(crate) fn has_binding(&self, binding: &Binding) -> bool {
        self.bindings.contains(binding)
    }

    /// Checks that both ends of a binding exist and can be bound, and returns where it leads.
    pub(crate) fn check_ends(&self, binding: &Binding) -> Result<BindingTarget, AmqpError> {
        let source = Resource::exchange(self.name(), &binding.source);
        let destination = binding.destination.resource(self.name());
        destination.check_not_default()?;
        source.check_not_default()?;
        self.exchange(&binding.source).ok_or_else(|| source.not_found())?;
        self.target(&binding.destination).ok_or_else(|| destination.not_found())
    }

    pub(super) fn target(&self, destination: &Destination) -> Option<BindingTarget> {
        match destination {
            Destination::Queue(name) => Some(BindingTarget::Queue(self.queue(name)?.address)),
            Destination::Exchange(name) => {
                Some(BindingTarget::Exchange(self.exchange(name)?.spec.name.clone()))
            }
        }
    }

    /// Panics if there is no such exchange.
    pub(super) fn exchange_mut(&mut self, name: &str) -> &mut Exchange {
        Arc::make_mut(&mut self.exchanges[name])
    }
}
