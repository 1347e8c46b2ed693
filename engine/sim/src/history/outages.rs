//! When a cluster was not whole.
//!
//! An *outage* lasts from a fault of a node or of the network until the cluster has recovered from it. Outside one, a
//! cluster owes its clients all that a single node does. Within one, nothing bounds how long a frame takes, and a
//! consumer may lose what it holds.
//!
//! An outage *spares* a node if all its faults hit one other node, and the rest are a majority. The clients of a spared
//! node lose nothing of a replicated queue but time.

use std::time::Duration;

use leveret_core::types::Time;

use super::{NEVER, RestartCause};

/// A place in the world's list of nodes.
pub type NodeIndex = usize;

/// How long after a fault's end the cluster must be whole. It allows for a dial that has just been lost, the longest
/// wait before the next, an election, and the replacing of a member.
const RECOVERY: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
pub struct Outages {
    /// In order, and apart from each other.
    spans: Vec<Outage>,
    faults_end: Time,
    pub stops: Vec<NodeStop>,
}

#[derive(Debug)]
struct Outage {
    start: Time,
    end: Time,
    victims: Victims,
}

/// The nodes that a fault hits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Victims {
    None,
    One(NodeIndex),
    /// Too many for any node to be spared.
    Several,
}

impl Victims {
    fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::None, only) | (only, Self::None) => only,
            _ if self == other => self,
            _ => Self::Several,
        }
    }

    fn spare(self, node: NodeIndex) -> bool {
        self != Self::Several && self != Self::One(node)
    }
}

/// The end of one node's process, in a cluster.
#[derive(Debug)]
pub struct NodeStop {
    pub node: NodeIndex,
    /// When the node crashed, or was told to stop.
    pub at: Time,
    pub ended: Time,
    pub cause: RestartCause,
}

impl Outages {
    pub fn add(&mut self, from: Time, lasting: Duration, victims: Victims) {
        self.faults_end = self.faults_end.max(from + lasting);
        let end = self.faults_end + RECOVERY;
        match self.spans.last_mut().filter(|last| from <= last.end) {
            Some(last) => (last.end, last.victims) = (end, last.victims.and(victims)),
            None => self.spans.push(Outage { start: from, end, victims }),
        }
    }

    /// Ends the last outage before its time is up, since the cluster has recovered.
    pub fn close(&mut self, at: Time) {
        self.spans.last_mut().expect("there is an outage").end = at;
    }

    pub fn faults_end(&self) -> Time {
        self.faults_end
    }

    /// When the last outage is over, at the latest.
    pub fn end(&self) -> Time {
        self.spans.last().map_or(Time(0), |last| last.end)
    }

    /// Those of the outage that is under way.
    pub fn victims(&self, now: Time) -> Victims {
        self.not_over_by(now).next().map_or(Victims::None, |span| span.victims)
    }

    fn not_over_by(&self, time: Time) -> impl Iterator<Item = &Outage> {
        self.spans.iter().filter(move |span| time <= span.end)
    }

    pub fn overlap(&self, from: Time, to: Time) -> bool {
        self.next_start(from) <= to && from <= self.end()
    }

    /// The start of the first outage that is not over by `time`.
    pub fn next_start(&self, time: Time) -> Time {
        self.not_over_by(time).next().map_or(NEVER, |span| span.start)
    }

    /// The same, of those that do not spare `node`.
    pub fn next_to_hit(&self, node: NodeIndex, time: Time) -> Time {
        self.not_over_by(time).find(|span| !span.victims.spare(node)).map_or(NEVER, |span| span.start)
    }

    /// When something that began at `from`, and `takes` so long at most in a whole cluster, has surely ended.
    pub fn surely_done(&self, from: Time, takes: Duration) -> Time {
        let spans = self.not_over_by(from);
        spans.fold(from + takes, |due, span| if span.start <= due { span.end + takes } else { due })
    }

    /// The earliest that something can have begun which ended at `end`, and `takes` so long at most in a whole cluster.
    pub fn earliest_start(&self, end: Time, takes: Duration) -> Time {
        let before = |time: Time| Time(time.0.saturating_sub(takes.as_nanos() as u64));
        let spans = self.spans.iter().rev().filter(|span| span.start <= end);
        spans.fold(before(end), |start, span| if start <= span.end { before(span.start) } else { start })
    }

    /// The stops that may have come after `time`.
    pub fn stops_since(&self, time: Time) -> impl Iterator<Item = &NodeStop> {
        self.stops.iter().filter(move |stop| time <= stop.ended)
    }
}
