//! A clean stop. The core's [`StopSequence`] decides each step, as it does for the engine.

use std::time::Duration;

use leveret_core::types::{Now, ShardId, Time};
use leveret_core::{Event, Shard, StopSequence, StopStep};

use super::World;
use super::network::LinkOwner;
use super::schedule::ProcessStep;
use crate::history::{NodeIndex, RestartCause, Victims};

/// How long the engine waits for the cluster to take note of a stop.
const LEAVE_WITHIN: Duration = Duration::from_secs(2);

pub struct Stopping {
    pub since: Time,
    sequence: StopSequence,
    awaits: Awaited,
    /// Control takes no more calls.
    pub control_ended: bool,
    /// A member's control is leaving its cluster, and gives that up at this time.
    leave_by: Option<Time>,
}

/// What must happen before the next step of the sequence.
enum Awaited {
    Answers {
        missing: usize,
        all_agreed: bool,
    },
    /// A [`ProcessStep::ResumeStop`].
    Timer,
    Control,
    Stores,
}

impl World {
    pub(super) fn begin_stop(&mut self, node: NodeIndex) {
        let since = self.env.now;
        if self.env.plan.is_cluster() {
            self.note_fault(Duration::ZERO, Victims::One(node));
        }
        let sequence = StopSequence::new(self.now(node).time);
        self.brokers[node].stop =
            Some(Stopping { since, sequence, awaits: Awaited::Timer, control_ended: false, leave_by: None });
        self.brokers[node].sockets.values_mut().for_each(|socket| socket.client.evicted = true);
        self.take_stop_step(node, true);
    }

    fn stopping(&mut self, node: NodeIndex) -> &mut Stopping {
        self.brokers[node].stop.as_mut().expect("the broker is stopping")
    }

    pub(super) fn take_stop_step(&mut self, node: NodeIndex, all_agreed: bool) {
        let now = self.env.now;
        // The run must not be taken for finished while the stop is still at work.
        self.last_traffic = now;
        let own_time = self.now(node).time;
        self.stopping(node).awaits = match self.stopping(node).sequence.next_step(all_agreed, own_time) {
            StopStep::AskShards(question) => {
                self.brokers[node].ids().for_each(|id| self.soon(node, ProcessStep::AskShard(id, question)));
                Awaited::Answers { missing: self.brokers[node].cores.len(), all_agreed: true }
            }
            StopStep::Sleep(pause) => {
                self.at(node, now + pause, ProcessStep::ResumeStop);
                Awaited::Timer
            }
            StopStep::StopControl => {
                // In the engine the request to stop is queued behind every call that has been sent.
                self.at(node, now + self.env.plan.hop, ProcessStep::EndControl);
                Awaited::Control
            }
            StopStep::AwaitStores => Awaited::Stores,
        };
    }

    pub(super) fn ask_shard(&mut self, node: NodeIndex, id: ShardId, question: fn(&mut Shard, Now) -> bool) {
        let now = self.now(node);
        let shard = self.feed(node, id);
        // The engine turns a shard before it puts a question.
        shard.turn(now);
        let agreed = question(shard, now);
        let Awaited::Answers { missing, all_agreed } = &mut self.stopping(node).awaits else {
            unreachable!("a question is answered before the next step")
        };
        *missing -= 1;
        *all_agreed &= agreed;
    }

    pub(super) fn end_control(&mut self, node: NodeIndex) {
        if self.env.plan.is_cluster() && self.stopping(node).leave_by.is_none() {
            let limit = self.env.now + LEAVE_WITHIN;
            self.stopping(node).leave_by = Some(limit);
            self.at(node, limit, ProcessStep::EndControl);
            self.brokers[node].control.begin_stop();
            return self.run_control(node);
        }
        self.stopping(node).control_ended = true;
        self.drop_streams(node, Some(LinkOwner::Control), false);
    }

    /// Takes the next step, if what the last one started has finished.
    pub(super) fn advance_stop(&mut self, node: NodeIndex) {
        let Some(stop) = &self.brokers[node].stop else { return };
        // Control stops only when its last commit is done, and the shards have been told of it.
        let is_controls = |step: &ProcessStep| {
            matches!(step, ProcessStep::Commit(_) | ProcessStep::Arrive(_, Event::Control(_)))
        };
        match stop.awaits {
            Awaited::Answers { missing: 0, all_agreed } => self.take_stop_step(node, all_agreed),
            Awaited::Control
                if !stop.control_ended
                    && stop.leave_by.is_some()
                    && self.brokers[node].control.has_stopped() =>
            {
                self.end_control(node);
                self.advance_stop(node);
            }
            Awaited::Control if stop.control_ended && !self.schedule.steps_of(node).any(is_controls) => {
                self.take_stop_step(node, true);
            }
            Awaited::Stores if self.brokers[node].shards().all(|shard| shard.store().is_stopped()) => {
                self.restart(node, RestartCause::CleanStop);
            }
            _ => {}
        }
    }
}
