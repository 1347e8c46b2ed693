//! What makes a plan one for several nodes.
//!
//! An idle cluster beats and renews its leases, so a run costs more the longer it lasts. Most plans therefore have many
//! short faults, and only a few wait for each of the broker's timeouts.

use std::time::Duration;

use fastrand::Rng;

use super::Feature::{self, *};
use super::{CLUSTER_FEATURES, Lifetime, SeedPlan};
use crate::pick;

const NEW_KEYS: usize = 40;
/// Whatever ends a process.
const STOPS: [Feature; 4] = [Kills, PowerLoss, FailedSyncs, CleanStops];
/// How long a fault lasts at most, in milliseconds. Between them they pass each of a cluster's timeouts.
const FAULT_LENGTHS: [u64; 8] = [50, 400, 1000, 2500, 4000, 8000, 13_000, 22_000];
/// How far apart the nodes' clocks may be.
const CLOCK_ERROR: Duration = Duration::from_secs(2);

#[derive(Debug, Default)]
pub struct ClusterPlan {
    /// One action in so many is followed by a fault that only a cluster has.
    pub fault_odds: u32,
    fault_lengths: &'static [u64],
    /// How long a client waits in an outage, now and then, so that some of the run's actions are left for its end.
    pub outage_pace: Duration,
    /// All the faults of one outage hit the same node, so that clients of the others must hardly notice them.
    pub spares_majority: bool,
    /// The run waits no longer for silence than its own timers need, and its clients hang up once they have closed.
    pub is_brisk: bool,
}

impl ClusterPlan {
    pub fn draw_fault_length(&self, rng: &mut Rng) -> Duration {
        let longest = pick(rng, self.fault_lengths) * 1_000_000;
        Duration::from_nanos(rng.u64(longest / 2..=longest))
    }
}

impl SeedPlan {
    pub fn cluster(&mut self, rng: &mut Rng) {
        self.nodes = pick(rng, &[2, 3, 3, 3, 3, 3, 3, 3, 3, 3, 4, 5]);
        self.clients += 2;
        self.actions = rng.u32(100..500);
        self.store.sync = true;
        self.disk_delay = self.disk_delay.min(self.hop * 10);
        self.new_keys = (0..NEW_KEYS).map(|key| format!("key{key}")).collect();
        self.cluster = ClusterPlan {
            fault_odds: pick(rng, &[25, 50, 120]),
            fault_lengths: &FAULT_LENGTHS[..pick(rng, &[3, 3, 3, 4, 4, 4, 4, 5, 6, 8])],
            outage_pace: Duration::from_secs(pick(rng, &[1, 2, 4])),
            spares_majority: self.nodes > 2 && rng.u8(..3) == 0,
            is_brisk: rng.u8(..16) > 0,
        };
        self.features.retain(|feature| match feature {
            BitFlips => false,
            LargeBodies | Floods => rng.bool(),
            _ => true,
        });
        self.redraw_queues(rng);

        // An outage excuses much, so some runs have none.
        if rng.u8(..8) == 0 {
            self.features.retain(|feature| !STOPS.contains(feature));
            self.features.extend([NewKeys, ClockSkew].into_iter().filter(|_| rng.bool()));
            return;
        }
        let density = pick(rng, &[0.2, 0.5, 0.9]);
        self.features.extend(CLUSTER_FEATURES.iter().filter(|_| rng.f64() < density));
        self.features.retain(|feature| !matches!(feature, Removals | Damage) || rng.bool());
        let has_removals = self.has(Removals);
        for queue in &mut self.queues {
            queue.goes_with_its_node =
                queue.lifetime == Lifetime::Transient || has_removals && !queue.is_replicated;
        }
    }

    /// Most of a cluster's promises are about quorum queues, so most plans have some, and many have no other.
    fn redraw_queues(&mut self, rng: &mut Rng) {
        self.features
            .extend(pick::<&[_]>(rng, &[&[], &[Quorum], &[Quorum, OnlyQuorum], &[Quorum, OnlyQuorum]]));
        self.queues.clear();
        for _ in 0..rng.usize(1..=3) {
            self.add_queue(rng);
        }
        for queue in &mut self.queues {
            queue.is_replicated = queue.quorum;
            queue.is_wide = queue.quorum && rng.u8(..4) == 0;
        }
    }

    pub fn is_cluster(&self) -> bool {
        self.nodes > 1
    }

    /// How far the clock that judges a message's times may be from the one that set them.
    pub fn clock_error(&self) -> Duration {
        if self.has(ClockSkew) || self.has(ClockSteps) { CLOCK_ERROR } else { Duration::ZERO }
    }
}
