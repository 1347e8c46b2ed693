//! The faults that only a cluster has. Each has its end set when it starts.

use std::time::Duration;

use leveret_core::types::Time;

use super::World;
use super::schedule::{ProcessStep, WorldStep};
use crate::history::{NodeIndex, RestartCause, Victims};
use crate::plan::Feature::{self, *};

/// A fault that is listed more than once is drawn more often.
#[rustfmt::skip]
const FAULTS: &[Feature] = &[
    Partitions, Partitions, OneWayPartitions, PartialPartitions, BrokenLinks, SlowLinks, Pauses, HungDisks,
    NodeCrashes, NodeCrashes, Blackouts, ClockSteps, Wipes, Damage, Rollbacks, Rollbacks, Rollbacks, Joins, Removals, Drains, Handovers,
];
/// The engine's clock takes a shorter gap for running time.
const SHORTEST_PAUSE: Duration = Duration::from_millis(250);

/// A process that has been stopped by a signal.
pub struct Pause {
    since: Time,
    until: Time,
    /// What came due meanwhile.
    pub held: Vec<ProcessStep>,
}

impl World {
    pub(super) fn draw_length(&mut self) -> Duration {
        self.env.plan.cluster.draw_fault_length(&mut self.env.rng)
    }

    /// The only node that the next fault may hit, if the plan leaves no choice.
    pub(super) fn sole_victim(&self) -> Option<NodeIndex> {
        match self.env.history.outages.victims(self.env.now) {
            Victims::One(node) if self.env.plan.cluster.spares_majority => Some(node),
            _ => None,
        }
    }

    /// Starts an outage, or draws out the one that is under way.
    pub(super) fn note_fault(&mut self, lasts: Duration, victims: Victims) {
        let can_spare = match victims {
            Victims::One(_) if self.env.history.outages.victims(self.env.now) == victims => true,
            Victims::One(_) => self.members.len() > 2 && self.recovery.all_copies_since.is_some(),
            Victims::None | Victims::Several => true,
        };
        let victims = if can_spare { victims } else { Victims::Several };
        self.env.history.outages.add(self.env.now, lasts, victims);
        self.progress.note_fault();
        self.await_recovery();
    }

    pub(super) fn inject_cluster_fault(&mut self) {
        let spares_majority = self.env.plan.cluster.spares_majority;
        let faults = FAULTS.iter().copied().filter(|&fault| self.env.plan.has(fault));
        let faults = faults
            .filter(|fault| !spares_majority || !matches!(fault, PartialPartitions | SlowLinks | Blackouts));
        let Some(fault) = self.env.rng.choice(Vec::from_iter(faults)) else { return };
        let (mut nodes, lasts) = (self.members.clone(), self.draw_length());
        self.env.rng.shuffle(&mut nodes);
        let leader = self.replicas.newest_leader.filter(|_| self.env.one_in(3));
        if let Some(victim) = self.sole_victim().or(leader) {
            let Some(place) = nodes.iter().position(|&node| node == victim) else { return };
            nodes.swap(0, place);
        }
        self.env.trace(format_args!("{fault:?} for {lasts:?}, of {nodes:?}"));
        let (node, most) = (nodes[0], if spares_majority { 1 } else { nodes.len() / 2 });
        let (minority, rest) = nodes.split_at(self.env.rng.usize(1..=most));
        let victims = if minority.len() == 1 { Victims::One(node) } else { Victims::Several };
        if self.recovery.all_copies_since.is_some() {
            self.take_backup(node);
        }
        match fault {
            Partitions => {
                self.cut(minority, rest, lasts);
                self.cut(rest, minority, lasts);
                self.note_fault(lasts, victims);
                self.env.count("partitions");
            }
            OneWayPartitions => {
                let (from, to) = if self.env.rng.bool() { (minority, rest) } else { (rest, minority) };
                self.cut(from, to, lasts);
                self.note_fault(lasts, victims);
                self.env.count("one-way partitions");
            }
            PartialPartitions => {
                self.cut(&[node], &rest[..1], lasts);
                self.cut(&rest[..1], &[node], lasts);
                self.note_fault(lasts, Victims::Several);
                self.env.count("partial partitions");
            }
            BrokenLinks | SlowLinks => self.disrupt_stream(fault == BrokenLinks),
            Pauses => self.pause(node, lasts),
            HungDisks => {
                self.machines[node].hung_until = self.machines[node].hung_until.max(self.env.now + lasts);
                self.note_fault(lasts, Victims::One(node));
                self.env.count("hung disks");
            }
            NodeCrashes if self.brokers.is_running(node) => {
                let cause = if self.env.rng.bool() { RestartCause::Crash } else { RestartCause::PowerCut };
                self.env.count("crashes");
                self.restart(node, cause);
            }
            NodeCrashes => {}
            Blackouts => {
                self.env.count("blackouts");
                self.running().into_iter().for_each(|node| self.restart(node, RestartCause::PowerCut));
            }
            ClockSteps => {
                self.machines[node].clock.set(self.env.some_of(self.env.plan.clock_error()));
                self.env.count("clock steps");
            }
            Wipes => self.wipe(node),
            Damage => self.damage(node),
            Rollbacks => self.roll_back(),
            Drains => self.drain_node(node, lasts),
            Handovers => self.move_leaders(node),
            Joins => self.add_member(),
            Removals => self.remove_member(node),
            _ => unreachable!("{fault:?} is not a cluster's fault"),
        }
    }

    pub(super) fn cut(&mut self, senders: &[NodeIndex], receivers: &[NodeIndex], lasts: Duration) {
        for &from in senders {
            receivers.iter().for_each(|&to| self.network.cut(from, to, self.env.now + lasts));
        }
    }

    fn pause(&mut self, node: NodeIndex, lasts: Duration) {
        if self.brokers.is_awake(node) {
            self.env.count("pauses");
            let (since, until) = (self.env.now, self.env.now + lasts);
            self.brokers[node].pause = Some(Pause { since, until, held: Vec::new() });
            self.schedule.add(until, WorldStep::Resume(node));
            self.note_fault(lasts, Victims::One(node));
        }
    }

    pub(super) fn resume(&mut self, node: NodeIndex) {
        // The process that was paused may have ended since.
        if !self.brokers.is_running(node) {
            return;
        }
        let Some(Pause { since, until, held }) =
            self.brokers[node].pause.take_if(|it| it.until <= self.env.now)
        else {
            return;
        };
        let lasts = until.since(since);
        self.env.trace(format_args!("node {node} resumes"));
        if lasts >= SHORTEST_PAUSE {
            self.machines[node].clock.add_pause(lasts);
        }
        held.into_iter().for_each(|step| self.run_process(node, step));
        if self.brokers.is_running(node) {
            self.reset_timers(node);
        }
    }
}
