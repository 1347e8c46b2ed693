//! The start and the end of a node's process.

use std::sync::Arc;
use std::time::Duration;

use leveret_core::control::{self, ClusterSettings, Control, Recovered};
use leveret_core::store::{self, StoreError};
use leveret_core::topology::{Topology, TopologyRecord};

use super::broker::SimBroker;
use super::machine::{Machine, NodeClock};
use super::network::address_of;
use super::schedule::{ProcessStep, WorldStep};
use super::{MAX_NODES, World, operator};
use crate::disk::SimDisk;
use crate::history::{NodeIndex, NodeStop, Restart, RestartCause, Victims};
use crate::pick;
use crate::plan::Feature::*;

pub fn name_of(node: NodeIndex) -> Arc<str> {
    format!("node{node}").into()
}

impl World {
    pub(super) fn start_alone(&mut self) {
        let machine = self.new_machine(true);
        self.machines.push(machine);
        self.members.push(0);
        self.start_afresh(0);
    }

    pub(super) fn start_afresh(&mut self, node: NodeIndex) {
        let (topology, recovered) = self.recover(node).expect("an empty disk is in order");
        self.launch(node, topology, recovered);
    }

    pub(super) fn new_machine(&mut self, holds_data: bool) -> Machine {
        let disk = SimDisk::new(self.env.rng.u64(..), self.env.plan.disk_capacity);
        let more = operator::rogue_records().into_iter().filter(|_| holds_data);
        let mut machine = Machine::new(disk, TopologyRecord::initial([0; 4]).into_iter().chain(more));
        machine.holds_data = holds_data;
        if self.env.plan.has(ClockSkew) {
            machine.clock = NodeClock::ahead_by(self.env.some_of(self.env.plan.clock_error()));
        }
        machine
    }

    pub(super) fn restart(&mut self, node: NodeIndex, cause: RestartCause) {
        if !self.members.contains(&node) {
            return self.retire(node);
        }
        self.env.trace(format_args!("node {node} restarts after a {cause:?}"));
        let (broker, ended) = (&self.brokers[node], self.env.now);
        let at = broker.stop.as_ref().map_or(ended, |stop| stop.since);
        let disk_full =
            self.machines[node].disk.is_filled() || broker.shards().any(|it| it.store().is_disk_full());
        let clients = self.end_process(node);
        if self.env.plan.is_cluster() {
            return self.restart_member(NodeStop { node, at, ended, cause }, clients);
        }
        self.schedule = Default::default();
        self.env.now = self.env.now + self.env.plan.tick * self.env.rng.u32(1..10);
        let cause = self.start(node, cause);
        self.env.history.restarts.push(Restart { at, ended, cause, disk_full });
        self.start_clients();
    }

    /// Returns how many clients were connected.
    pub(super) fn end_process(&mut self, node: NodeIndex) -> usize {
        let broker = self.brokers.take(node);
        self.replicas.forget_run(node);
        if broker.control.cluster_status().is_none() {
            self.env.history.alone_until = self.env.now;
        }
        let held = broker.pause.into_iter().flat_map(|pause| pause.held);
        for step in held.chain(self.schedule.take_steps_of(node)) {
            match step {
                // A commit that was under way is made whole or not at all.
                ProcessStep::Commit(writes) if self.env.rng.bool() => self.machines[node].save(writes),
                ProcessStep::Accept(stream) => self.refuse(stream),
                _ => {}
            }
        }
        let clients = broker.sockets.values().filter(|socket| !socket.broken).count();
        broker.sockets.into_values().for_each(|socket| socket.client.end(&mut self.env));
        clients
    }

    /// The other nodes go on meanwhile, and take the clients.
    fn restart_member(&mut self, stop: NodeStop, clients: usize) {
        let NodeStop { node, cause, .. } = stop;
        let silently = cause == RestartCause::PowerCut
            || !matches!(cause, RestartCause::CleanStop | RestartCause::Damage)
                && self.env.tries(PowerLoss, 2);
        self.drop_streams(node, None, silently);
        if cause == RestartCause::Wipe {
            self.machines[node] = self.new_machine(false);
        }
        let away = if stop.cause == RestartCause::Damage && self.env.rng.bool() {
            Duration::ZERO
        } else {
            self.draw_length()
        };
        if silently {
            self.cut(&[node], &Vec::from_iter(0..MAX_NODES), away);
        }
        let next = if cause == RestartCause::Removal {
            WorldStep::Remove(node)
        } else {
            WorldStep::Start(node, cause)
        };
        self.schedule.add(self.env.now + away, next);
        self.note_fault(away, Victims::One(node));
        self.env.history.outages.stops.push(stop);
        (0..clients).for_each(|_| self.after(self.env.plan.tick, WorldStep::Connect));
    }

    /// Returns what the last stop has come to, since a recovery may crash or find damage.
    pub(super) fn start(&mut self, node: NodeIndex, mut cause: RestartCause) -> RestartCause {
        let disk = self.machines[node].disk.clone();
        self.env.trace.data(&disk);
        let (topology, recovered) = loop {
            if cause == RestartCause::PowerCut || self.env.tries(PowerLoss, 2) {
                disk.lose_power()
            } else {
                disk.restart()
            }
            if cause == RestartCause::Repair {
                self.repair(node);
            }
            if self.actions_left > 0 && self.env.tries(Kills, 3) {
                disk.stop_after(self.env.rng.u64(..40));
            }
            match self.recover(node) {
                _ if disk.has_stopped() => {
                    self.env.count("crashes in recovery");
                    cause = if cause == RestartCause::CleanStop { RestartCause::Crash } else { cause };
                }
                Ok(recovered) => break recovered,
                Err(StoreError::Full { .. }) if disk.is_filled() => disk.make_room(),
                Err(StoreError::Damaged { .. } | StoreError::Missing { .. } | StoreError::Newer { .. })
                    if self.needs_operator_for_damage(node) && cause != RestartCause::Repair =>
                {
                    cause = RestartCause::Repair;
                }
                Err(error) => panic!("recovery failed: {error}"),
            }
        };
        self.env.count(if cause == RestartCause::CleanStop { "clean stops" } else { "unclean stops" });
        if recovered.is_none() {
            self.note_rejoining(node);
            cause = RestartCause::Damage;
        }
        self.losses.note_start(node, self.env.now);
        if let Some(stop) = self.env.history.outages.stops.iter_mut().rfind(|stop| stop.node == node) {
            stop.cause = cause;
        }
        self.launch(node, topology, recovered);
        self.after(Duration::from_secs(1), WorldStep::MakeRoom(node));
        cause
    }

    fn repair(&mut self, node: NodeIndex) {
        let machine = &self.machines[node];
        machine.disk.make_room();
        let topology = Topology::restore(machine.records(), 1).expect("the records are in order");
        let findings = store::repair(&machine.disk, &|id| topology.queue_status(id), self.env.rng.u64(..))
            .expect("a repair goes on past any damage");
        self.env.trace(format_args!("the repair finds {findings:?}"));
        self.env.count("repairs");
    }

    /// Starts from what the disk holds, with a new number of shards each time. A node that must rejoin its cluster gets no
    /// stores.
    fn recover(&mut self, node: NodeIndex) -> Result<(Topology, Option<Recovered>), StoreError> {
        let is_clustered = self.is_clustered();
        let (machine, env) = (&self.machines[node], &mut self.env);
        let shards =
            if env.plan.is_cluster() { pick(&mut env.rng, &[1, 1, 2, 2, 3]) } else { env.rng.usize(1..=4) };
        let topology = Topology::restore(machine.records(), shards).expect("the records are in order");
        let mut queues: Vec<_> =
            topology.queues().map(|queue| (queue.address.id, queue.address.shard)).collect();
        queues.sort_unstable();
        env.trace(format_args!("node {node} starts {shards} shards, with {queues:?}"));
        let (disk, settings, salt) = (&machine.disk, env.plan.store, env.rng.u64(..));
        let recovered = if !is_clustered {
            let stores = store::recover(disk, &|id| topology.queue_status(id), shards, settings, salt)?;
            Some(Recovered { stores, batches: 0 })
        } else if machine.has_lost_topology {
            None
        } else {
            control::open_store(disk, &topology, &machine.replica_records(), shards, settings, salt)?
        };
        Ok((topology, recovered))
    }

    /// Only a member of a cluster heals by itself.
    fn needs_operator_for_damage(&self, node: NodeIndex) -> bool {
        self.env.plan.has(BitFlips) || self.env.plan.has(Damage) && !self.has_joined(node)
    }

    /// By what its disk says.
    pub(super) fn has_joined(&self, node: NodeIndex) -> bool {
        let topology = Topology::restore(self.machines[node].records(), 1).expect("the records are in order");
        topology.cluster_id().is_some()
    }

    fn launch(&mut self, node: NodeIndex, topology: Topology, recovered: Option<Recovered>) {
        let (topology, seed) = (Arc::new(topology), self.env.rng.u64(..));
        let Recovered { stores, batches } = recovered.unwrap_or(Recovered { stores: Vec::new(), batches: 0 });
        let control = if self.is_clustered() {
            self.machines[node].clock.restart(self.env.now);
            let settings = ClusterSettings {
                name: name_of(node),
                address: address_of(node),
                peers: self.members.iter().copied().map(address_of).collect(),
                holds_data: self.machines[node].holds_data,
                batches,
                seed: std::array::from_fn(|_| self.env.rng.u8(..)),
            };
            let (topology, records, now) =
                (Arc::clone(&topology), self.machines[node].replica_records(), self.now(node));
            match stores.len() {
                0 => Control::rejoining(topology, settings, records, now),
                shards => Control::in_cluster(topology, shards, settings, records, now),
            }
        } else {
            Control::new(Arc::clone(&topology), stores.len())
        };
        let broker =
            SimBroker::start(topology, control, stores, self.env.plan.memory_limit, seed, self.now(node));
        self.brokers.put(node, broker);
        self.reset_timers(node);
    }
}
