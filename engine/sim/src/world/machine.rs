//! What outlasts a node's process, and the clock of that process.

use std::collections::BTreeMap;
use std::time::Duration;

use leveret_core::topology::{RecordWrite, ReplicaRecord, TopologyRecord};
use leveret_core::types::{Now, Time, WallTime};

use crate::disk::SimDisk;

const EPOCH: u64 = 1_800_000_000_000_000_000;

pub struct Machine {
    pub disk: SimDisk,
    /// The topology file.
    records: BTreeMap<Vec<u8>, TopologyRecord>,
    /// A broker has run here outside a cluster.
    pub holds_data: bool,
    /// The topology file is unreadable, until a new one is written.
    pub has_lost_topology: bool,
    /// The disk starts no request before this.
    pub hung_until: Time,
    pub clock: NodeClock,
}

impl Machine {
    pub fn new(disk: SimDisk, records: impl IntoIterator<Item = TopologyRecord>) -> Self {
        let records = records.into_iter().map(|record| (record.key(), record)).collect();
        Self {
            disk,
            records,
            holds_data: false,
            has_lost_topology: false,
            hung_until: Time(0),
            clock: NodeClock::default(),
        }
    }

    /// A backup of its files.
    pub fn copy(&self) -> Self {
        Self { disk: self.disk.copy(), records: self.records.clone(), ..*self }
    }

    /// Puts these files in the place of its own.
    pub fn restore(&mut self, copy: Self) {
        (self.disk, self.records, self.holds_data) = (copy.disk, copy.records, copy.holds_data);
    }

    pub fn lose_topology(&mut self) {
        let initial = TopologyRecord::initial([0; 4]).into_iter();
        self.records = initial.map(|record| (record.key(), record)).collect();
        self.has_lost_topology = true;
    }

    pub fn replica_records(&self) -> Vec<ReplicaRecord> {
        let replica = self.records.values().filter_map(|record| match record {
            TopologyRecord::Replica(record) => Some(record.clone()),
            _ => None,
        });
        replica.collect()
    }

    pub fn records(&self) -> impl Iterator<Item = TopologyRecord> {
        self.records.values().cloned()
    }

    pub fn save(&mut self, writes: Vec<RecordWrite>) {
        self.has_lost_topology = false;
        for write in writes {
            match write {
                RecordWrite::Put(record) => self.records.insert(record.key(), record),
                RecordWrite::Remove(record) => self.records.remove(&record.key()),
            };
        }
    }
}

/// Turns the world's time into a node's. No two nodes of a cluster agree on either clock.
#[derive(Clone, Copy, Default)]
pub struct NodeClock {
    started: Time,
    paused: Duration,
    /// How far the machine's clock was ahead when the process started.
    ahead: Duration,
    /// How far it is ahead now.
    system_ahead: Duration,
}

impl NodeClock {
    pub fn ahead_by(ahead: Duration) -> Self {
        Self { ahead, system_ahead: ahead, ..Self::default() }
    }

    /// Sets the machine's clock. A process that runs sees that only as skew, and the next one starts from it.
    pub fn set(&mut self, ahead: Duration) {
        self.system_ahead = ahead;
    }

    pub fn restart(&mut self, at: Time) {
        (self.started, self.paused, self.ahead) = (at, Duration::ZERO, self.system_ahead);
    }

    pub fn add_pause(&mut self, pause: Duration) {
        self.paused += pause;
    }

    pub fn read(&self, world: Time) -> Now {
        let time = Time(0) + world.since(self.started + self.paused);
        let skew = self.system_ahead.as_nanos() as i64 - self.ahead.as_nanos() as i64;
        Now { time, wall: WallTime(EPOCH + world.0) + self.ahead, paused: self.paused, skew }
    }

    /// When the node's clock will show `time`, unless the node is paused before then.
    pub fn world_time(&self, time: Time) -> Time {
        self.started + self.paused + time.since(Time(0))
    }
}
