//! The control thread's part: its timer, its commits and its notices to the shards.

use leveret_core::Event;
use leveret_core::control::{Call, ControlOutput, ControlRequest};
use leveret_core::topology::RecordWrite;

use super::World;
use super::network::LinkOwner;
use super::schedule::{LinkEnd, ProcessStep};
use crate::history::NodeIndex;

impl World {
    pub(super) fn call_control(&mut self, node: NodeIndex, call: Call) {
        if !self.brokers[node].has_control_ended() {
            if let ControlRequest::Synced { .. } = call.request {
                self.losses.note_sync(node, self.env.now);
            }
            self.brokers[node].control.handle(call);
            self.run_control(node);
        }
    }

    pub(super) fn commit(&mut self, node: NodeIndex, writes: Vec<RecordWrite>) {
        self.last_disk_use = self.env.now;
        self.machines[node].save(writes);
        self.brokers[node].control.committed();
        self.run_control(node);
    }

    /// Schedules control's turn. More inputs may come before it.
    pub(super) fn feed_control(&mut self, node: NodeIndex) {
        if !std::mem::replace(&mut self.brokers[node].control_timer.turn_due, true) {
            self.soon(node, ProcessStep::TurnControl);
        }
    }

    pub(super) fn turn_control(&mut self, node: NodeIndex) {
        self.brokers[node].control_timer.turn_due = false;
        if !self.brokers[node].has_control_ended() {
            self.run_control(node);
        }
    }

    pub(super) fn reach_control_deadline(&mut self, node: NodeIndex) {
        let now = self.now(node).time;
        if self.brokers[node].control_timer.expire(now) {
            self.turn_control(node);
        }
    }

    pub(super) fn run_control(&mut self, node: NodeIndex) {
        let (now, control) = (self.now(node), &mut self.brokers[node].control);
        control.turn(now);
        if let Some(failure) = control.failure() {
            assert!(!self.members.contains(&node), "node {node} gives up: {failure}");
            return self.retire(node);
        }
        assert!(
            self.members.contains(&node) || !control.is_serving(),
            "node {node} serves after its removal"
        );
        if let Some(writes) = control.poll_commit() {
            self.later(node, self.env.plan.disk_delay, ProcessStep::Commit(writes));
        }
        while let Some(output) = self.brokers[node].control.poll_output() {
            match output {
                ControlOutput::Notify(to, notice) => {
                    self.send(node, LinkEnd::Control, to, Event::Control(notice))
                }
                ControlOutput::Publish(topology) => self.check_topology(node, &topology),
                _ => {}
            }
        }
        if self.brokers[node].control.must_restart() {
            return self.restart_to_rejoin(node);
        }
        self.check_id(node);
        self.serve_links(node, LinkOwner::Control);
        let broker = &mut self.brokers[node];
        broker.has_served |= broker.control.is_serving();
        if let Some(deadline) = broker.control_timer.bring_forward(broker.control.next_deadline()) {
            self.wake_at(node, deadline, ProcessStep::ControlDeadline);
        }
    }
}
