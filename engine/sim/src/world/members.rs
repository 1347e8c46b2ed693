//! Nodes that found a cluster, join it, are drained and leave it.

use std::sync::Arc;
use std::time::Duration;

use leveret_core::control::Operation;

use super::restart::name_of;
use super::schedule::WorldStep;
use super::{MAX_NODES, QUIET, World};
use crate::history::{NodeIndex, RestartCause, Victims};
use crate::pick;
use crate::plan::Feature::*;

/// How soon an operator asks again for a removal that has not happened.
const ASK_AGAIN: Duration = Duration::from_millis(500);
/// How long a node that has been removed is left running, if it does not give up by itself.
const LEFT_RUNNING: Duration = Duration::from_secs(2);

impl World {
    /// Starts the founders in any order. One of them may have run alone before, and hold messages.
    pub(super) fn form_cluster(&mut self) {
        let founders = 0..self.env.plan.nodes;
        let has_messages = self.env.tries(FounderWithMessages, 2);
        let has_data = has_messages || self.env.plan.has(Rogues) || self.env.rng.bool();
        let veteran = has_data.then(|| self.env.rng.usize(founders.clone()));
        for node in founders.clone() {
            let machine = self.new_machine(veteran == Some(node));
            self.machines.push(machine);
        }
        let running = veteran.filter(|_| has_messages);
        running.into_iter().for_each(|node| self.run_alone(node));

        self.members = founders.clone().collect();
        let spread = Duration::from_millis(pick(&mut self.env.rng, &[10, 300, 2000]));
        self.note_fault(spread, Victims::Several);
        for node in founders.filter(|&node| Some(node) != running) {
            self.after(spread, WorldStep::Start(node, RestartCause::CleanStop));
        }
        match running {
            // Its clients come back by themselves.
            Some(node) if self.env.rng.bool() => return self.begin_stop(node),
            Some(node) => return self.crash(node),
            None => {}
        }
        // Founding must survive a crash at any step too.
        while self.env.tries(Kills, 2) {
            let until = self.within(spread + ASK_AGAIN);
            while self.step_by(until) {}
            if let Some(node) = self.env.rng.choice(self.running()) {
                self.crash(node);
            }
        }
        self.wait_for_recovery();
        if let Some(node) = self.any_open_node().filter(|_| self.env.one_in(2)) {
            self.take_backup(node);
        }
        self.start_clients();
    }

    /// Spends a third of the run's actions on a broker that is in no cluster, without faults.
    fn run_alone(&mut self, node: NodeIndex) {
        self.env.count("founders with messages");
        self.members = vec![node];
        self.start_afresh(node);
        self.start_clients();
        let left = self.actions_left * 2 / 3;
        while self.actions_left > left && self.step_by(self.last_traffic + QUIET) {}
    }

    pub(super) fn is_clustered(&self) -> bool {
        self.members.len() > 1
    }

    pub(super) fn add_member(&mut self) {
        let node = self.machines.len();
        if node < MAX_NODES {
            self.env.count("joins");
            self.note_fault(Duration::ZERO, Victims::None);
            // A cluster of two has no copy to spare until the third node has caught up.
            if self.members.len() == 2 {
                self.recovery.all_copies_since = None;
            }
            let machine = self.new_machine(false);
            self.machines.push(machine);
            self.members.push(node);
            self.start(node, RestartCause::CleanStop);
        }
    }

    /// The node dies for good, and an operator then has the others forget it.
    pub(super) fn remove_member(&mut self, node: NodeIndex) {
        if self.can_lose(node) {
            self.env.count("removals");
            self.lose(node, RestartCause::Removal);
            self.members.retain(|&member| member != node);
            self.losses.fewest_members = self.losses.fewest_members.min(self.members.len());
        }
    }

    pub(super) fn ask_for_removal(&mut self, node: NodeIndex) {
        let name = name_of(node);
        let asked = self.any_open_node().filter(|&asked| self.brokers[asked].control.is_serving());
        if let Some(asked) = asked {
            if self.brokers[asked].control.topology().member_named(&name).is_none() {
                return self.after_removal(node);
            }
            self.operate(asked, Operation::Remove(name));
        }
        self.after(ASK_AGAIN, WorldStep::Remove(node));
    }

    /// Someone may start the node again by mistake, with the data that it had. One that had yet to join would simply do so.
    fn after_removal(&mut self, node: NodeIndex) {
        if self.env.rng.bool() && self.has_joined(node) {
            self.env.count("removed nodes that came back");
            self.start(node, RestartCause::Removal);
            self.after(LEFT_RUNNING, WorldStep::Retire(node));
        }
    }

    pub(super) fn drain_node(&mut self, node: NodeIndex, lasts: Duration) {
        if let Some(asked) = self.any_open_node() {
            self.env.count("drains");
            self.note_fault(lasts, Victims::One(node));
            self.operate(asked, Operation::Drain { name: name_of(node), is_draining: true });
        }
    }

    /// An operator asks again for as long as any node is seen to be draining.
    pub(super) fn end_drains(&mut self) {
        let Some(asked) = self.any_open_node() else { return };
        let topology = Arc::clone(self.brokers[asked].control.topology());
        for member in topology.members().filter(|member| member.is_draining) {
            self.operate(asked, Operation::Drain { name: member.name.clone(), is_draining: false });
        }
    }

    fn operate(&mut self, node: NodeIndex, operation: Operation) {
        self.brokers[node].control.operate(operation, 0);
        self.feed_control(node);
    }

    pub(super) fn retire(&mut self, node: NodeIndex) {
        if self.brokers.is_running(node) {
            self.end_process(node);
            self.drop_streams(node, None, false);
        }
    }
}
