//! What is to happen, in order of time.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use leveret_core::control::Call;
use leveret_core::store::DiskRequest;
use leveret_core::topology::RecordWrite;
use leveret_core::types::{ConnectionId, Now, ShardId, Time};
use leveret_core::{Event, Shard};
use slab::Slab;

use super::network::{StreamEnd, StreamId};
use crate::history::{NodeIndex, RestartCause};

pub enum WorldStep {
    Process(NodeIndex, ProcessStep),
    Connect,
    Policy,
    MakeRoom(NodeIndex),
    ClusterFault,
    LookForRecovery,
    /// An operator asks the cluster to forget the node.
    Remove(NodeIndex),
    /// An operator ends the process of a node that has been removed.
    Retire(NodeIndex),
    Start(NodeIndex, RestartCause),
    /// The node's pause is over.
    Resume(NodeIndex),
    /// The first packet of a stream reaches the node that was dialled, if it can.
    Knock(StreamId),
    /// What has been sent to this end of a stream reaches its node, if it can.
    Carry(StreamEnd),
}

/// A step of one process or of its clients. It waits while the process is paused, and is dropped if that ends.
pub enum ProcessStep {
    Arrive(ShardId, Event),
    Turn(ShardId),
    Deadline(ShardId),
    Disk(ShardId, DiskRequest),
    Control(Call),
    TurnControl,
    ControlDeadline,
    Commit(Vec<RecordWrite>),
    /// The watchdog looks at the stores.
    Watch,
    Act(ConnectionId),
    Beat(ConnectionId),
    Read(ConnectionId),
    Write(ConnectionId),
    AskShard(ShardId, fn(&mut Shard, Now) -> bool),
    ResumeStop,
    EndControl,
    Crash,
    MemoryAlarm(bool),
    Accept(StreamId),
    Receive(StreamEnd),
    /// The far end has made room for more of this end's output.
    Transmit(StreamEnd),
}

/// One end of a link within a node.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum LinkEnd {
    Shard(ShardId),
    Control,
    Watchdog,
}

#[derive(Default)]
pub struct StepQueue {
    /// Steps at the same time keep the order in which they were added.
    order: BinaryHeap<Reverse<(Time, u64, usize)>>,
    steps: Slab<WorldStep>,
    added: u64,
    /// When the last thing sent on each link arrives.
    links: BTreeMap<(NodeIndex, LinkEnd, LinkEnd), Time>,
}

impl StepQueue {
    pub fn add(&mut self, at: Time, step: WorldStep) {
        self.added += 1;
        self.order.push(Reverse((at, self.added, self.steps.insert(step))));
    }

    /// Adds a step that travels on a link. It arrives later than `at` if it would overtake an earlier one.
    pub fn send(&mut self, node: NodeIndex, (from, to): (LinkEnd, LinkEnd), at: Time, step: ProcessStep) {
        let last = self.links.entry((node, from, to));
        let arrives = *last.and_modify(|last| *last = at.max(*last)).or_insert(at);
        self.add(arrives, WorldStep::Process(node, step));
    }

    pub fn next_by(&mut self, limit: Time) -> Option<(Time, WorldStep)> {
        let &Reverse((at, _, key)) = self.order.peek().filter(|Reverse((at, ..))| *at <= limit)?;
        self.order.pop();
        Some((at, self.steps.remove(key)))
    }

    pub fn steps_of(&self, node: NodeIndex) -> impl Iterator<Item = &ProcessStep> {
        self.steps.iter().filter_map(move |(_, step)| match step {
            WorldStep::Process(owner, step) if *owner == node => Some(step),
            _ => None,
        })
    }

    pub fn take_steps_of(&mut self, node: NodeIndex) -> Vec<ProcessStep> {
        self.links.retain(|&(owner, ..), _| owner != node);
        let mut taken = Vec::new();
        self.order.retain(|&Reverse((.., key))| {
            let is_own = matches!(self.steps[key], WorldStep::Process(owner, _) if owner == node);
            if is_own && let WorldStep::Process(_, step) = self.steps.remove(key) {
                taken.push(step);
            }
            !is_own
        });
        taken
    }
}
