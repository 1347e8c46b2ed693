//! Small data directories, as the real store writes them.

use std::collections::BTreeMap;
use std::io::IoSlice;
use std::sync::LazyLock;
use std::time::Duration;

use arbitrary::Arbitrary;
use leveret_core::store::{File, FileSystem, LaneId, Mark, MarkState};
use leveret_core::types::{Message, QueueId, RecordBuf, ShardId, WallTime};
use leveret_sim::rig::SampleMessage;
use leveret_sim::rig::stores::StoreRig;

/// The store's sizes shrink with these two, so a few messages fill several blocks and segments.
const CAPACITY: u64 = 2 << 20;
const MEMORY_BUDGET: u64 = 8 << 10;
const QUEUES: [QueueId; 3] = [QueueId(1), QueueId(2), QueueId(3)];
const SHARDS: usize = 2;

pub type DirectoryImage = BTreeMap<String, Vec<u8>>;

/// How the broker that wrote a directory ended.
#[derive(Arbitrary, Clone, Copy, Debug)]
pub enum LastExit {
    /// In its first run, with everything in the journals.
    KilledEarly,
    /// In a later one, with checkpoints, segments and journals.
    KilledLate,
    Stopped,
}

impl LastExit {
    pub fn files(self) -> &'static DirectoryImage {
        static DIRECTORIES: LazyLock<[DirectoryImage; 3]> = LazyLock::new(write_directories);
        &DIRECTORIES[self as usize]
    }
}

pub fn rig_with(files: &DirectoryImage) -> StoreRig {
    let rig = StoreRig::new(1, CAPACITY, MEMORY_BUDGET);
    write_files(files, &rig.disk);
    rig
}

pub fn write_files(files: &DirectoryImage, disk: &impl FileSystem) {
    for (name, bytes) in files {
        disk.open(name, true).unwrap().write(0, &mut [IoSlice::new(bytes)]).unwrap();
    }
}

pub fn placement(shards: usize) -> [(QueueId, ShardId); 3] {
    QUEUES.map(|queue| (queue, ShardId((queue.0 as usize % shards) as u16)))
}

/// The message that was published at this time.
pub fn sample(WallTime(id): WallTime) -> SampleMessage {
    let len = if id % 100 == 50 { Message::SHARE_FROM } else { id as usize % 40 };
    SampleMessage { id, len, persistent: id % 11 != 0 }
}

#[derive(Clone, Copy)]
pub struct PlacedLane {
    pub queue: QueueId,
    pub shard: usize,
    pub id: LaneId,
}

fn write_directories() -> [DirectoryImage; 3] {
    let mut rig = rig_with(&DirectoryImage::new());
    rig.recover(&[], SHARDS).unwrap();
    work(&mut rig, 0, 30);
    let killed_early = read_files(&rig.disk);
    rig.recover(&placement(SHARDS), SHARDS).unwrap();
    work(&mut rig, 30, 150);
    rig.recover(&placement(SHARDS), SHARDS).unwrap();
    work(&mut rig, 240, 40);
    let killed_late = read_files(&rig.disk);
    rig.stop();
    [killed_early, killed_late, read_files(&rig.disk)]
}

/// Publishes `count` messages, and settles and marks some here and there.
fn work(rig: &mut StoreRig, first: u64, count: usize) {
    let mut lanes = Vec::new();
    for (queue, shard) in placement(SHARDS).map(|(queue, shard)| (queue, shard.index())) {
        let store = &mut rig.stores[shard];
        let found = store.take_recovered(queue).first().map(|&(_, id, _)| id);
        lanes.push(PlacedLane { queue, shard, id: found.unwrap_or_else(|| store.open_lane(queue, 0, true)) });
    }
    for (number, lane) in (first..).zip(lanes.iter().cycle()).take(count) {
        let (store, sample) = (&mut rig.stores[lane.shard], sample(WallTime(number)));
        let seq = store.append(lane.id, RecordBuf::from(sample.message(&sample.body())).record());
        match number % 14 {
            4 => store.settle(lane.id, seq..seq + 1, sample.len as u64 * u64::from(sample.persistent)),
            5 => {
                _ = store.set_mark(
                    lane.id,
                    seq,
                    Mark { returns: 1, suspect: true, state: MarkState::Due(WallTime(9)) },
                )
            }
            6 => rig.wait(Duration::from_millis(100)),
            _ => {}
        }
    }
    rig.stores.iter_mut().for_each(|store| _ = store.ticket());
    rig.finish_requests();
}

pub fn read_files(disk: &impl FileSystem) -> DirectoryImage {
    let read = |name: &str, len| disk.open(name, false).unwrap().read(0, len as usize).unwrap();
    disk.list().unwrap().into_iter().map(|(name, len)| (name.clone(), read(&name, len))).collect()
}
