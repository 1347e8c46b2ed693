//! Runs the core under a seeded scheduler, over a disk that misbehaves. A seed replays a run exactly.
//!
//! A seed gives a *plan*: which features and faults are on, and which queues there are. The *world* runs
//! the real shards and control under that plan. Its *clients* speak AMQP to them, check each frame as it
//! comes, and write a *history*, which the *oracle* judges at the end. A broken promise is a panic.

mod client;
pub mod disk;
mod history;
mod oracle;
mod plan;
pub mod rig;
mod trace;
mod world;

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use fastrand::Rng;
use leveret_core::types::Time;

use self::client::rogue::Rogue;
use self::history::{History, NodeIndex};
use self::plan::SeedPlan;
use self::trace::Trace;

/// How often each thing of note happened, which shows that a run tested something.
pub type Coverage = BTreeMap<&'static str, u64>;

/// Runs one seed. With `trace`, prints its plan and every frame and fault.
///
/// # Panics
/// If the broker does, or breaks a promise.
pub fn run(seed: u64, trace: bool) -> Coverage {
    world::run(Env::new(seed, if trace { Trace::Printed } else { Trace::Off })).coverage
}

/// As [`run`], with many clients and queues under a tight memory limit.
pub fn run_crowded(seed: u64, trace: bool) -> Coverage {
    let mut env = Env::new(seed, if trace { Trace::Printed } else { Trace::Off });
    env.plan.crowd(&mut env.rng);
    world::run(env).coverage
}

/// As [`run`], with several nodes and the faults of a cluster.
pub fn run_cluster(seed: u64, trace: bool) -> Coverage {
    world::run(Env::clustered(seed, if trace { Trace::Printed } else { Trace::Off })).coverage
}

/// As [`trace_hash`], for [`run_cluster`]. It covers each byte between the nodes too.
pub fn cluster_trace_hash(seed: u64) -> u64 {
    let env = world::run(Env::clustered(seed, Trace::Hashed(Default::default())));
    env.trace.digest().expect("the trace was hashed")
}

/// Runs one seed, and returns a hash of its whole trace: each step and its time, each fault, each byte on a
/// socket, and the files on the disk at each restart and at the end.
pub fn trace_hash(seed: u64) -> u64 {
    let env = world::run(Env::new(seed, Trace::Hashed(Default::default())));
    env.trace.digest().expect("the trace was hashed")
}

/// What a client that acts at random might send once it has logged in, if it listened to nothing.
pub fn rogue_traffic(seed: u64, acts: usize) -> Vec<u8> {
    let (mut env, mut rogue, mut bytes) = (Env::new(seed, Trace::Off), Rogue::default(), Vec::new());
    (0..acts).for_each(|_| rogue.act(&mut bytes, &mut env));
    bytes
}

/// What the world and its clients share: the plan, the source of randomness, the clock and the records.
struct Env {
    plan: SeedPlan,
    rng: Rng,
    now: Time,
    history: History,
    coverage: Coverage,
    trace: Trace,
}

impl Env {
    fn new(seed: u64, trace: Trace) -> Self {
        let mut rng = Rng::with_seed(seed);
        let plan = SeedPlan::draw(&mut rng);
        Self { plan, rng, now: Time(1), history: History::default(), coverage: Coverage::new(), trace }
    }

    fn clustered(seed: u64, trace: Trace) -> Self {
        let mut env = Self::new(seed, trace);
        env.plan.cluster(&mut env.rng);
        env
    }

    /// Whether what a client hears now may be the work of an outage. Its socket may have stalled since.
    fn may_hear_of_outage(&self) -> bool {
        self.now <= self.history.outages.end() + plan::LONGEST_STALL && self.history.outages.end() > Time(0)
    }

    /// The same for an outage that does not spare `node`.
    fn may_hear_of_outage_on(&self, node: NodeIndex) -> bool {
        let since = Time(self.now.0.saturating_sub(plan::LONGEST_STALL.as_nanos() as u64));
        self.history.outages.next_to_hit(node, since) <= self.now
    }

    /// Whether a client of `node` may hear now that an outage has kept it from this queue.
    fn may_hear_of_absence(&self, queue: plan::QueueIndex, node: NodeIndex) -> bool {
        match self.plan.queues[queue].is_replicated {
            true => self.may_hear_of_outage_on(node),
            false => self.may_hear_of_outage(),
        }
    }

    fn some_of(&mut self, longest: Duration) -> Duration {
        Duration::from_nanos(self.rng.u64(..=longest.as_nanos() as u64))
    }

    fn count(&mut self, event: &'static str) {
        *self.coverage.entry(event).or_default() += 1;
    }

    fn trace(&self, what: fmt::Arguments) {
        self.trace.line(self.now, what);
    }

    /// Takes `bytes` from what clients may publish, if there are that many left.
    fn spend(&mut self, bytes: usize) -> bool {
        let Some(left) = self.plan.volume.checked_sub(bytes) else { return false };
        self.plan.volume = left;
        true
    }

    fn one_in(&mut self, odds: u32) -> bool {
        self.rng.u32(..odds) == 0
    }

    /// True one time in `odds` if the plan has `feature`, and otherwise never.
    fn tries(&mut self, feature: plan::Feature, odds: u32) -> bool {
        self.plan.has(feature) && self.one_in(odds)
    }
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// Picks a place in `weights`, each with a chance in proportion to its weight.
fn pick_weighted(rng: &mut Rng, weights: &[u32]) -> usize {
    let mut roll = rng.u32(..weights.iter().sum::<u32>());
    for (place, &weight) in weights.iter().enumerate() {
        if roll < weight {
            return place;
        }
        roll -= weight;
    }
    unreachable!("the roll is below the sum of the weights")
}
