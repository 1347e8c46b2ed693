//! What goes wrong on one node.

use std::time::Duration;

use leveret_core::store::StoreError;

use super::World;
use super::schedule::{ProcessStep, WorldStep};
use crate::history::{NodeIndex, RestartCause};
use crate::pick;
use crate::plan::Feature::{self, *};
use crate::plan::LONGEST_STALL;

/// A fault that is listed more than once is drawn more often.
#[rustfmt::skip]
const FAULTS: &[Feature] = &[
    Stalls, Stalls, Stalls, Disconnects, Disconnects, Evictions, Alarms, Alarms,
    Reports, Reports, Reports, Rogues, Rogues, Rogues,
    FullDisk, Kills, PowerLoss, FailedSyncs, BitFlips, CleanStops,
];

impl World {
    pub(super) fn inject_fault(&mut self, node: NodeIndex) {
        let (fault, tick) = (pick(&mut self.env.rng, FAULTS), self.env.plan.tick);
        let is_spared = self.sole_victim().is_some_and(|victim| victim != node);
        let victim = self
            .env
            .rng
            .choice(self.brokers[node].sockets.iter_mut().filter(|(_, it)| !it.broken).collect::<Vec<_>>());
        let Some((&id, socket)) = victim.filter(|_| self.env.plan.has(fault)) else { return };
        self.env.trace(format_args!("{fault:?}, near {}", socket.client.name()));
        // Each stop of a node starts an outage, and the oracle learns most between outages.
        let ends_process = matches!(fault, Kills | PowerLoss | FailedSyncs | CleanStops);
        if ends_process && self.env.plan.is_cluster() && (is_spared || self.env.rng.bool()) {
            return;
        }
        let rng = &mut self.env.rng;
        match fault {
            Stalls => {
                let pause = pick(rng, &[tick, tick * 10, LONGEST_STALL]);
                socket.write_stall = self.env.now + pause;
                if rng.bool() {
                    socket.read_stall = socket.write_stall;
                }
                socket.has_stalled = true;
                self.stalls_end = self.stalls_end.max(socket.write_stall);
            }
            Disconnects => {
                socket.broken = true;
                if rng.bool() {
                    socket.client.output.truncate(rng.usize(..=socket.client.output.len()));
                }
                self.env.count("disconnects");
                self.arm(node, id);
                self.after(tick, WorldStep::Connect);
            }
            Evictions => {
                socket.client.evicted = true;
                let now = self.now(node);
                self.feed(node, id.shard()).close_connection(id, "an operator's wish", now);
            }
            Alarms => {
                self.soon(node, ProcessStep::MemoryAlarm(true));
                let until = self.env.now + tick * self.env.rng.u32(1..20);
                self.at(node, until, ProcessStep::MemoryAlarm(false));
            }
            FullDisk => {
                self.machines[node].disk.fill(pick(rng, &[0, 5000, self.env.plan.disk_capacity / 8]));
                self.after(tick * 20 + Duration::from_secs(1), WorldStep::MakeRoom(node));
            }
            Kills | PowerLoss if rng.bool() => self.machines[node].disk.stop_after(rng.u64(..30)),
            Kills | PowerLoss => self.later(node, tick, ProcessStep::Crash),
            Reports => self.inspect(node),
            Rogues => self.after(self.env.plan.hop, WorldStep::Policy),
            FailedSyncs => self.machines[node].disk.fail_next_sync(),
            BitFlips => drop(self.machines[node].disk.flip_bit()),
            CleanStops if self.brokers[node].stop.is_none() => self.begin_stop(node),
            _ => {}
        }
    }

    /// A store cannot go on, so the broker exits.
    pub(super) fn fail(&mut self, node: NodeIndex, failure: &StoreError) {
        self.env.trace(format_args!("the store fails: {failure}"));
        let plan = &self.env.plan;
        let expected = match failure {
            StoreError::Io { action, .. } => *action == "sync" && plan.has(FailedSyncs),
            StoreError::Full { .. } => plan.has(FullDisk) && self.brokers[node].stop.is_some(),
            _ => self.may_be_damaged(node),
        };
        assert!(expected, "the store failed: {failure}");
        self.env.count("store failures");
        self.restart(
            node,
            if matches!(failure, StoreError::Io { .. } | StoreError::Full { .. }) {
                RestartCause::Crash
            } else if self.env.plan.is_cluster() {
                RestartCause::Damage
            } else {
                RestartCause::Repair
            },
        );
    }

    pub(super) fn crash(&mut self, node: NodeIndex) {
        self.env.count("crashes");
        self.restart(node, RestartCause::Crash);
    }
}
