//! The broker's nodes, their clients and their disks, moved along one step at a time.
//!
//! A run has three phases. Clients act at random, amid faults. Then faults stop, and the same clients
//! must get every answer and every message that they are due. Then they leave, a last client drains every
//! queue, and the broker must come to rest with nothing left over.

mod agreement;
mod broker;
mod control;
mod durability;
mod faults;
mod losses;
mod machine;
mod members;
mod network;
mod operator;
mod outages;
mod progress;
mod recovery;
mod replicas;
mod restart;
mod schedule;
mod socket;
mod stop;

use std::time::Duration;

use leveret_core::types::{Now, Time};
use leveret_core::{LeakCheck, Shard};

use self::agreement::Agreement;
use self::broker::Brokers;
use self::losses::Losses;
use self::machine::Machine;
use self::network::Network;
use self::progress::Progress;
use self::recovery::Recovery;
use self::replicas::Replicas;
use self::schedule::{ProcessStep, StepQueue, WorldStep};
use crate::client::{Behaviour, SimClient};
use crate::history::{NEVER, NodeIndex};
use crate::plan::Feature;
use crate::{Coverage, Env, oracle};

/// Longer than any stall, delay or pause between retries.
const QUIET: Duration = Duration::from_secs(5);
/// Longer than a whole cluster takes to answer, with neither a socket nor a disk in use.
const BRIEFLY: Duration = Duration::from_millis(200);
/// A change to the topology may wait this far past an outage, for the lease of a node that has gone.
const LEASES_END_WITHIN: Duration = Duration::from_secs(1);
/// A run that takes more is going round in circles.
const MAX_STEPS: u64 = 3_000_000;
/// How many machines a run may come to have.
const MAX_NODES: usize = 6;

struct World {
    env: Env,
    schedule: StepQueue,
    machines: Vec<Machine>,
    /// The nodes that the operator means to run, in order.
    members: Vec<NodeIndex>,
    brokers: Brokers,
    network: Network,
    agreement: Agreement,
    recovery: Recovery,
    losses: Losses,
    replicas: Replicas,
    progress: Progress,
    /// How many more things the clients may do. Faults stop when this reaches zero.
    actions_left: u32,
    /// When a socket last carried more than heartbeats.
    last_traffic: Time,
    last_disk_use: Time,
    /// When the last stall of a client's socket ends.
    stalls_end: Time,
    steps: u64,
}

pub fn run(env: Env) -> Env {
    env.trace(format_args!("{:#?}", env.plan));
    let mut world = World {
        schedule: StepQueue::default(),
        machines: Vec::new(),
        members: Vec::new(),
        brokers: Brokers::new(MAX_NODES),
        network: Network::default(),
        agreement: Agreement::default(),
        recovery: Recovery::default(),
        losses: Losses::new(env.plan.nodes),
        replicas: Replicas::default(),
        progress: Progress::default(),
        actions_left: env.plan.actions,
        last_traffic: env.now,
        last_disk_use: env.now,
        stalls_end: env.now,
        steps: 0,
        env,
    };
    if world.env.plan.is_cluster() {
        world.form_cluster();
    } else {
        world.start_alone();
        world.start_clients();
    }
    world.run_with_faults();
    world.run_without_faults();
    world.drain();
    oracle::check(&world.env.history, &world.env.plan, &mut world.env.coverage);
    if world.env.plan.has(Feature::CleanStops) {
        // Nothing that the drain acked may come back.
        world.stop_cleanly();
        world.drain();
        oracle::check(&world.env.history, &world.env.plan, &mut Coverage::new());
    }
    world.check_for_leaks();
    world.env.coverage.insert("steps", world.steps);
    world.env.coverage.insert("seconds", world.env.now.since(Time(0)).as_secs());
    world.machines.iter().for_each(|machine| world.env.trace.data(&machine.disk));
    world.env
}

impl World {
    fn start_clients(&mut self) {
        self.last_traffic = self.env.now;
        (0..self.env.plan.clients).for_each(|_| self.after(self.env.plan.hop, WorldStep::Connect));
    }

    /// This phase also ends if every client is stuck, which the next phase then reports.
    fn run_with_faults(&mut self) {
        while self.actions_left > 0 && self.step_by(self.quiet_since() + QUIET * 4) {}
        self.actions_left = 0;
    }

    fn run_without_faults(&mut self) {
        self.env.trace(format_args!("faults stop"));
        for machine in &self.machines {
            machine.disk.restart();
            machine.disk.make_room();
        }
        self.each_client(|client, env| {
            client.behaviour = Behaviour::Acking;
            client.ack_all(env);
        });
        self.wait_for_recovery();
        self.delete_rogue_vhost();
        self.finish_clients();
        assert!(self.brokers.iter().all(|it| it.stop.is_none()), "the broker never stopped");
        if self.env.tries(Feature::CleanStops, 2) {
            self.stop_cleanly();
        }
    }

    fn stop_cleanly(&mut self) {
        self.running().into_iter().for_each(|node| self.begin_stop(node));
        self.wait_for_quiet();
        assert!(self.brokers.iter().all(|it| it.stop.is_none()), "the broker never stopped");
    }

    /// Damage may yet come to light and restart the broker, and then the drain starts again.
    fn drain(&mut self) {
        self.env.history.drain_began.get_or_insert(self.env.now);
        let mut boot = None;
        while boot.replace(self.env.history.boot()) != Some(self.env.history.boot()) {
            self.env.trace(format_args!("the drain starts"));
            self.delete_rogue_vhost();
            self.connect(Behaviour::Draining);
            self.finish_clients();
        }
        for broker in self.brokers.iter() {
            let short_lived =
                broker.control.topology().queues().find(|it| it.auto_delete || it.owner.is_some());
            assert!(short_lived.is_none(), "a queue has outlived its users: {short_lived:?}");
        }
    }

    fn finish_clients(&mut self) {
        self.wait_for_quiet();
        self.each_client(|client, env| {
            client.assert_answered();
            client.probe(env);
        });
        self.wait_for_answers();
        self.each_client(|client, env| {
            client.assert_answered();
            client.close_drained(env);
        });
        self.wait_for_answers();
        let sockets = self.brokers.iter().flat_map(|broker| broker.sockets.values());
        let open = sockets.filter(|socket| !socket.client.is_closed());
        let stuck: Vec<_> = open.map(|socket| socket.client.name()).collect();
        assert!(stuck.is_empty(), "the broker never said goodbye to {stuck:?}");
    }

    /// Runs until no timer is left, and looks for leaks. A cluster's timers never end.
    fn check_for_leaks(&mut self) {
        let has_sockets = |world: &Self| world.brokers.iter().any(|broker| !broker.sockets.is_empty());
        if self.env.plan.is_cluster() {
            let limit = self.env.now + QUIET * 20;
            while has_sockets(self) && self.step_by(limit) {}
            self.wait_for_quiet();
            self.assert_caught_up();
            let silence = self.env.now.since(self.network.last_packet());
            assert!(silence >= BRIEFLY * 2, "idle shards still send each other more than beats");
        } else {
            while self.step_by(NEVER) {}
        }
        assert!(!has_sockets(self), "the broker never let go of a client that did not hang up");
        for node in self.running() {
            self.assert_queues_are_empty(node);
            let broker = &self.brokers[node];
            // The shards of a cluster keep their sessions with other nodes until they stop.
            assert!(
                self.env.plan.is_cluster() || broker.shards().all(Shard::is_at_rest),
                "a shard is not at rest"
            );
            let leaks: LeakCheck = broker.shards().map(Shard::leak_check).sum();
            assert_eq!(leaks, LeakCheck::default(), "something has leaked on node {node}");
            let memory: u64 = broker.shards().map(|shard| shard.store().usage().memory_bytes).sum();
            assert_eq!(memory, 0, "the stores hold memory and no messages");
            if !self.env.plan.has(Feature::BitFlips) && !self.losses.has_hit(node) {
                let (used, most) = (self.machines[node].disk.used(), self.env.plan.disk_capacity / 16);
                assert!(used <= most, "{used} bytes of disk hold no messages");
            }
        }
    }

    fn each_client(&mut self, mut visit: impl FnMut(&mut SimClient, &mut Env)) {
        for node in self.running() {
            for id in Vec::from_iter(self.brokers[node].sockets.keys().copied()) {
                self.brokers[node].sockets.entry(id).and_modify(|socket| {
                    if !socket.broken {
                        visit(&mut socket.client, &mut self.env);
                    }
                });
                self.arm(node, id);
            }
        }
    }

    fn quiet_since(&self) -> Time {
        let outages_end = self.env.history.outages.end();
        let since = self.last_traffic.max(outages_end);
        match self.env.plan.cluster.is_brisk {
            true => since.max(self.stalls_end).max(outages_end + LEASES_END_WITHIN),
            false => since,
        }
    }

    fn wait_for_quiet(&mut self) {
        // The broker tries again within a second, and a queue's longest wait is a retry's.
        let needed = Duration::from_secs(1) + BRIEFLY + self.env.plan.tick * 40;
        self.wait_for_silence(if self.env.plan.cluster.is_brisk { needed } else { QUIET });
    }

    fn wait_for_answers(&mut self) {
        self.wait_for_silence(if self.env.plan.cluster.is_brisk { BRIEFLY } else { QUIET });
    }

    fn wait_for_silence(&mut self, silence: Duration) {
        // A slow disk can take long over messages that only expire. A cluster is slow to simulate while it idles, so
        // there the wait ends early once the disks are idle. Letters that wait for a full queue may never let them be.
        let (plan, messages) = (&self.env.plan, self.env.history.messages.len() as u32);
        let letters = if plan.has(Feature::DeadLetters) { messages } else { 0 };
        let for_disk = plan.disk_delay * 600 + plan.time_for_each_letter() * letters;
        let is_cluster = plan.is_cluster();
        let end = |world: &Self| {
            let (since, latest) = (world.quiet_since(), world.quiet_since() + for_disk);
            (if is_cluster { world.last_disk_use.clamp(since, latest) } else { latest }) + silence
        };
        self.last_traffic = self.env.now;
        while self.step_by(end(self)) {}
        self.env.now = end(self);
        self.assert_whole();
        let stores = self.brokers.iter().flat_map(|broker| broker.shards()).map(Shard::store);
        for store in stores.filter(|store| store.next_deadline().is_none()) {
            if store.is_congested() || store.is_disk_full() {
                self.env.trace(format_args!("{store:#?}"));
                panic!("an idle store still holds publishers back");
            }
        }
    }

    /// Returns false if nothing is to happen by `limit`.
    fn step_by(&mut self, limit: Time) -> bool {
        let Some((at, step)) = self.schedule.next_by(limit) else { return false };
        self.env.now = at;
        self.env.trace.data((at.0, std::mem::discriminant(&step)));
        self.steps += 1;
        assert!(self.steps < MAX_STEPS, "the run does not end");
        let faulty = self.actions_left > 0;
        match step {
            WorldStep::Process(node, step) => self.run_process(node, step),
            WorldStep::Connect if faulty => self.connect(Behaviour::Random),
            WorldStep::Policy if faulty => self.change_policy(),
            WorldStep::ClusterFault if faulty => self.inject_cluster_fault(),
            WorldStep::Connect | WorldStep::Policy | WorldStep::ClusterFault => {}
            WorldStep::LookForRecovery => self.look_for_recovery(),
            WorldStep::Remove(node) => self.ask_for_removal(node),
            WorldStep::Retire(node) => self.retire(node),
            WorldStep::MakeRoom(node) => self.machines[node].disk.make_room(),
            WorldStep::Start(node, cause) => _ = self.start(node, cause),
            WorldStep::Resume(node) => self.resume(node),
            WorldStep::Knock(stream) => self.knock(stream),
            WorldStep::Carry(end) => self.carry(end),
        }
        true
    }

    fn run_process(&mut self, node: NodeIndex, step: ProcessStep) {
        if !self.brokers.is_running(node) {
            return;
        }
        if let Some(pause) = &mut self.brokers[node].pause {
            return pause.held.push(step);
        }
        let hung_until = self.machines[node].hung_until;
        if self.env.now < hung_until && matches!(step, ProcessStep::Disk(..) | ProcessStep::Commit(_)) {
            return self.at(node, hung_until, step);
        }
        self.env.trace.data((node, std::mem::discriminant(&step)));
        match step {
            ProcessStep::Arrive(id, event) => self.arrive(node, id, event),
            ProcessStep::Turn(id) => self.turn(node, id),
            ProcessStep::Deadline(id) => self.reach_deadline(node, id),
            ProcessStep::Disk(id, request) => self.use_disk(node, id, request),
            ProcessStep::Control(call) => self.call_control(node, call),
            ProcessStep::TurnControl => self.turn_control(node),
            ProcessStep::ControlDeadline => self.reach_control_deadline(node),
            ProcessStep::Commit(writes) => self.commit(node, writes),
            ProcessStep::AskShard(id, question) => self.ask_shard(node, id, question),
            ProcessStep::ResumeStop => self.take_stop_step(node, true),
            ProcessStep::EndControl => self.end_control(node),
            ProcessStep::Watch => self.watch(node),
            ProcessStep::Act(id) => self.act(node, id),
            ProcessStep::Beat(id) => self.beat(node, id),
            ProcessStep::Read(id) => self.read(node, id),
            ProcessStep::Write(id) => self.write(node, id),
            ProcessStep::Crash if self.actions_left > 0 => self.crash(node),
            ProcessStep::Crash => {}
            ProcessStep::MemoryAlarm(raised) => {
                self.brokers[node].low_on_memory = raised;
                self.watch(node);
            }
            ProcessStep::Accept(stream) => self.accept(node, stream),
            ProcessStep::Receive(end) => self.receive(node, end),
            ProcessStep::Transmit(end) => self.transmit(end),
        }
        if self.brokers.is_running(node) {
            self.advance_stop(node);
        }
    }

    fn running(&self) -> Vec<NodeIndex> {
        self.members.iter().copied().filter(|&node| self.brokers.is_running(node)).collect()
    }

    /// A node at random, of those that would take a client.
    fn any_open_node(&mut self) -> Option<NodeIndex> {
        let open =
            Vec::from_iter(self.members.iter().copied().filter(|&node| self.brokers.takes_clients(node)));
        if open.len() > 1 { self.env.rng.choice(open) } else { open.first().copied() }
    }

    fn now(&self, node: NodeIndex) -> Now {
        self.machines[node].clock.read(self.env.now)
    }

    /// A random time within `longest` from now. A quarter of the draws are now itself, since a real shard
    /// does much on one reading of the clock.
    fn within(&mut self, longest: Duration) -> Time {
        let longest = longest.as_nanos() as u64;
        Time(self.env.now.0 + self.env.rng.u64(..longest + longest / 3).saturating_sub(longest / 3))
    }

    fn after(&mut self, longest: Duration, step: WorldStep) {
        let at = self.within(longest);
        self.schedule.add(at, step);
    }

    fn at(&mut self, node: NodeIndex, time: Time, step: ProcessStep) {
        self.schedule.add(time, WorldStep::Process(node, step));
    }

    fn later(&mut self, node: NodeIndex, longest: Duration, step: ProcessStep) {
        self.after(longest, WorldStep::Process(node, step));
    }

    fn soon(&mut self, node: NodeIndex, step: ProcessStep) {
        self.later(node, self.env.plan.hop, step);
    }
}
