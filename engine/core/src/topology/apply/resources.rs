//! Changes to queues, exchanges and bindings.

use std::sync::Arc;

use super::{ChangeEffects, Origin, check_length, check_name};
use crate::refusal;
use crate::topology::{
    Binding, Destination, Exchange, ExchangeSpec, Name, Policies, QueueAddress, QueueDef, QueueKind,
    QueueSettings, QueueSpec, RecordWrite, Replicas, Resource, Topology, TopologyRecord, Vhost, footprint,
};
use crate::types::{AmqpError, NodeId, QueueId, ShardId};

/// The hidden queue of a delayed exchange, as the exchange's record describes it.
pub(in crate::topology) struct DelayQueue {
    pub id: QueueId,
    pub home: NodeId,
    pub replicas: Option<Arc<Replicas>>,
}

impl Topology {
    pub(super) fn declare_queue(
        &mut self,
        vhost: &str,
        mut spec: QueueSpec,
        origin: Origin,
        effects: &mut ChangeEffects,
    ) -> Result<(), AmqpError> {
        check_name(&spec.name)?;
        spec.home = spec.home.filter(|&home| self.member(home).is_some()).or(Some(origin.node));
        let host = self.vhost_mut(vhost)?;
        if host.equivalent_queue(&spec)?.is_some() {
            return Ok(());
        }
        host.check_room_for_queue(&spec.name)?;
        let kind = host.check_new_queue(&spec)?;
        let id = self.new_queue_id(spec.durable, effects);
        let replicas = self.place_replicas(kind, &spec, origin);
        self.add_queue(vhost, id, kind, spec, replicas, effects).map(drop)
    }

    fn new_queue_id(&mut self, durable: bool, effects: &mut ChangeEffects) -> QueueId {
        match self.cluster_id() {
            Some(_) => self.queue_ids.allocate_shared(effects),
            None => self.queue_ids.allocate(durable, effects),
        }
    }

    pub(in crate::topology) fn add_queue(
        &mut self,
        vhost: &str,
        id: QueueId,
        kind: QueueKind,
        QueueSpec { name, durable, auto_delete, owner, home, arguments }: QueueSpec,
        replicas: Option<Arc<Replicas>>,
        effects: &mut ChangeEffects,
    ) -> Result<QueueAddress, AmqpError> {
        let home = home.unwrap_or(NodeId::FIRST);
        let (is_local, is_stored) = (home == self.local_node(), durable || self.cluster_id().is_some());
        let host = self.vhost_mut(vhost)?;
        let visible = kind != QueueKind::Delay;
        let policies = if visible { host.policies_for(&name, Some(kind)) } else { Policies::default() };
        let settings = QueueSettings::resolve(kind, arguments.as_table(), policies.definition().as_table());
        let vhost = host.name().clone();
        let mut queue = QueueDef {
            address: QueueAddress { shard: ShardId(0), id },
            home,
            is_local,
            replicas,
            is_stored,
            vhost,
            name,
            kind,
            durable,
            auto_delete,
            owner,
            arguments,
            policies,
            settings,
        };
        queue.address.shard = self.placement.choose_shard(&queue);
        self.placement.add(&queue);
        let (address, queue) = (queue.address, Arc::new(queue));
        if visible {
            self.vhost_mut(&queue.vhost)?.queues.insert(queue.name.clone(), queue.clone());
        }
        effects.note(queue.record().map(RecordWrite::Put));
        effects.configured.push(id);
        effects.growth += footprint::of_queue(&queue);
        self.exclusive_queues.extend(owner.map(|owner| (home, owner, id)));
        self.queues.insert(id, queue);
        Ok(address)
    }

    /// The hidden queue of a delayed exchange is left alone, since it is deleted only with that exchange.
    pub(in crate::topology) fn delete_queue(
        &mut self,
        id: QueueId,
        effects: &mut ChangeEffects,
    ) -> Result<(), AmqpError> {
        if let Some(queue) = self.queue(id).filter(|queue| queue.kind != QueueKind::Delay).cloned() {
            let destination = Destination::Queue(queue.name.clone());
            let bindings = self.vhost_mut(&queue.vhost)?.bindings_to(&destination).cloned().collect();
            self.unbind(&queue.vhost, bindings, effects)?;
            self.vhost_mut(&queue.vhost)?.queues.remove(&queue.name);
            self.forget_queue(id, effects);
        }
        Ok(())
    }

    /// Gives a durable queue another home or other replicas. It keeps its id, by which stores know its messages.
    pub(in crate::topology) fn move_queue(
        &mut self,
        before: &QueueDef,
        home: NodeId,
        replicas: Option<Arc<Replicas>>,
        effects: &mut ChangeEffects,
    ) {
        let queue =
            Arc::new(QueueDef { home, is_local: home == self.local_node(), replicas, ..before.clone() });
        self.placement.remove(before);
        self.placement.add(&queue);
        let host = self.vhost_mut(&queue.vhost).expect("a queue is deleted before its vhost is");
        let record = if queue.kind == QueueKind::Delay {
            let exchange = host.exchange_mut(&queue.name);
            (exchange.delay_home, exchange.delay_replicas) = (Some(home), queue.replicas.clone());
            host.exchange_record(&host.exchanges[&queue.name])
        } else {
            host.queues.insert(queue.name.clone(), queue.clone());
            queue.record()
        };
        effects.note(record.map(RecordWrite::Put));
        effects.configured.push(queue.address.id);
        self.queues.insert(queue.address.id, queue);
    }

    fn forget_queue(&mut self, id: QueueId, effects: &mut ChangeEffects) {
        let queue = self.queues.remove(&id).expect("the queue exists");
        if let Some(owner) = queue.owner {
            self.exclusive_queues.remove(&(queue.home, owner, id));
        }
        self.placement.remove(&queue);
        effects.note(queue.record().map(RecordWrite::Remove));
        effects.removed.push(queue.address);
        effects.growth -= footprint::of_queue(&queue);
    }

    pub(super) fn declare_exchange(
        &mut self,
        vhost: &str,
        spec: ExchangeSpec,
        origin: Origin,
        effects: &mut ChangeEffects,
    ) -> Result<(), AmqpError> {
        check_name(&spec.name)?;
        if self.vhost_mut(vhost)?.equivalent_exchange(&spec)?.is_some() {
            return Ok(());
        }
        let delay_queue = spec.is_delayed().then(|| DelayQueue {
            id: self.new_queue_id(true, effects),
            home: origin.node,
            replicas: self.place_replicas(QueueKind::Delay, &QueueSpec::default(), origin),
        });
        self.add_exchange(vhost, spec, delay_queue, effects)
    }

    pub(in crate::topology) fn add_exchange(
        &mut self,
        vhost: &str,
        spec: ExchangeSpec,
        delay_queue: Option<DelayQueue>,
        effects: &mut ChangeEffects,
    ) -> Result<(), AmqpError> {
        let index = spec.new_index(vhost)?;
        let mut exchange = Exchange::new(self.last_exchange.advance(), spec, index);
        if let Some(DelayQueue { id, home, replicas }) = delay_queue {
            (exchange.delay_home, exchange.delay_replicas) = (Some(home), replicas.clone());
            // Every exchange survives a restart, so the messages that wait in one do too.
            let name = exchange.spec.name.clone();
            let hidden = QueueSpec { name, durable: true, home: Some(home), ..QueueSpec::default() };
            exchange.delay_queue =
                Some(self.add_queue(vhost, id, QueueKind::Delay, hidden, replicas, effects)?);
        }
        let host = self.vhost_mut(vhost)?;
        exchange.set_policies(host.policies_for(&exchange.spec.name, None));
        effects.note(host.exchange_record(&exchange).map(RecordWrite::Put));
        effects.growth += footprint::of_exchange(&exchange.spec);
        host.exchanges.insert(exchange.spec.name.clone(), Arc::new(exchange));
        Ok(())
    }

    pub(super) fn delete_exchange(
        &mut self,
        vhost: &str,
        name: Name,
        if_unused: bool,
        effects: &mut ChangeEffects,
    ) -> Result<(), AmqpError> {
        if if_unused && self.vhost_mut(vhost)?.exchange(&name).is_some_and(|found| !found.bindings.is_empty())
        {
            return Err(refusal!(PreconditionFailed, "{} in use", Resource::exchange(vhost, &name)));
        }
        self.delete_exchanges(vhost, vec![name], effects)
    }

    /// Deletes the named exchanges, and then any auto-delete exchanges that lose their last binding to them.
    pub(in crate::topology) fn delete_exchanges(
        &mut self,
        vhost: &str,
        mut names: Vec<Name>,
        effects: &mut ChangeEffects,
    ) -> Result<(), AmqpError> {
        while let Some(name) = names.pop() {
            let host = self.vhost_mut(vhost)?;
            let Some(exchange) = host.exchange(&name) else { continue };
            let (record, delay_queue) = (host.exchange_record(exchange), exchange.delay_queue);
            effects.removed_exchanges.push(exchange.id);
            effects.growth -= footprint::of_exchange(&exchange.spec);
            let destination = Destination::Exchange(name.clone());
            let bindings = exchange.bindings().chain(host.bindings_to(&destination)).cloned().collect();
            names.extend(host.unbind(bindings, effects));
            host.exchanges.remove(&name);
            effects.note(record.map(RecordWrite::Remove));
            if let Some(queue) = delay_queue {
                self.forget_queue(queue.id, effects);
            }
        }
        Ok(())
    }

    pub(super) fn unbind(
        &mut self,
        vhost: &str,
        bindings: Vec<Arc<Binding>>,
        effects: &mut ChangeEffects,
    ) -> Result<(), AmqpError> {
        let unused = self.vhost_mut(vhost)?.unbind(bindings, effects);
        self.delete_exchanges(vhost, unused, effects)
    }

    /// Brings a vhost's queues and exchanges in line with its policies.
    pub(in crate::topology) fn match_policies(&mut self, vhost: &str, effects: &mut ChangeEffects) {
        let Some(host) = self.vhosts.get_mut(vhost).map(Arc::make_mut) else { return };
        for queue in host.queues.clone().values() {
            let policies = host.policies_for(&queue.name, Some(queue.kind));
            if !policies.is_same(&queue.policies) {
                let definition = policies.definition();
                let settings =
                    QueueSettings::resolve(queue.kind, queue.arguments.as_table(), definition.as_table());
                let queue = Arc::new(QueueDef { policies, settings, ..QueueDef::clone(queue) });
                effects.configured.push(queue.address.id);
                self.queues.insert(queue.address.id, queue.clone());
                host.queues.insert(queue.name.clone(), queue);
            }
        }
        for (name, exchange) in host.exchanges.clone().iter().filter(|(name, _)| !name.is_empty()) {
            let policies = host.policies_for(name, None);
            if !policies.is_same(&exchange.policies) {
                host.exchange_mut(name).set_policies(policies);
            }
        }
    }
}

impl Vhost {
    pub(super) fn bind(
        &mut self,
        mut binding: Binding,
        effects: &mut ChangeEffects,
    ) -> Result<(), AmqpError> {
        check_length("routing key", &binding.key)?;
        let target = self.check_ends(&binding)?;
        if self.bindings.contains(&binding) {
            return Ok(());
        }
        effects.note(self.binding_record(&binding).map(RecordWrite::Put));
        let source = self.exchange_mut(&binding.source);
        // One copy of the name serves all of the exchange's bindings.
        binding.source = source.spec.name.clone();
        let binding = Arc::new(binding);
        effects.growth += footprint::of_binding(&binding, source);
        source.index.insert(&binding, target)?;
        source.bindings.insert(binding.clone());
        if !self.survives_restart(&binding) {
            self.note_transient_binding(&binding.source, effects);
        }
        self.bindings.insert(binding);
        Ok(())
    }

    /// The binding itself is not stored, so a restart needs this note to tell an auto-delete exchange that
    /// has lost its last binding from one that never had any.
    fn note_transient_binding(&mut self, source: &str, effects: &mut ChangeEffects) {
        let exchange = self.exchange_mut(source);
        if exchange.spec.auto_delete && !exchange.had_transient_binding {
            exchange.had_transient_binding = true;
            effects.note(self.exchange_record(&self.exchanges[source]).map(RecordWrite::Put));
        }
    }

    /// Removes the bindings, and returns the auto-delete exchanges that have none left.
    fn unbind(&mut self, bindings: Vec<Arc<Binding>>, effects: &mut ChangeEffects) -> Vec<Name> {
        let mut unused = Vec::new();
        for binding in bindings {
            if self.bindings.remove(&binding).is_none() {
                continue;
            }
            effects.note(self.binding_record(&binding).map(RecordWrite::Remove));
            let target =
                self.target(&binding.destination).expect("a binding is removed before its destination is");
            let source = self.exchange_mut(&binding.source);
            source.index.remove(&binding, &target);
            source.bindings.remove(&binding);
            effects.growth -= footprint::of_binding(&binding, source);
            if source.spec.auto_delete && source.bindings.is_empty() {
                unused.push(binding.source.clone());
            }
        }
        unused
    }

    pub(in crate::topology) fn binding_record(&self, binding: &Binding) -> Option<TopologyRecord> {
        self.survives_restart(binding)
            .then(|| TopologyRecord::Binding { vhost: self.name().clone(), binding: binding.clone() })
    }

    /// As on RabbitMQ 4.2, an exchange is stored whether or not it was declared durable.
    pub(in crate::topology) fn exchange_record(&self, exchange: &Exchange) -> Option<TopologyRecord> {
        (!exchange.spec.is_built_in()).then(|| TopologyRecord::Exchange {
            vhost: self.name().clone(),
            exchange: ExchangeSpec::clone(&exchange.spec),
            delay_queue: exchange.delay_queue.map(|queue| queue.id.0),
            delay_home: exchange.delay_home,
            delay_replicas: exchange.delay_replicas.clone(),
            had_transient_binding: exchange.had_transient_binding,
        })
    }
}
