//! A valid data directory with any damage, including damage whose checksums have been made right.

mod directory;
mod edit;

use arbitrary::Arbitrary;
use leveret_core::store::StoreError;
use leveret_core::types::{MessageFlags, RecordBuf, WallTime};
use leveret_sim::rig::stores::StoreRig;

pub use self::directory::LastExit;
pub(crate) use self::directory::{DirectoryImage, read_files, write_files};
use self::directory::{PlacedLane, placement, sample};
pub(crate) use self::edit::pick;
pub use self::edit::{Edit, FileChange, Patch};

const MEMORY_LIMIT: u64 = 16 << 20;

#[derive(Arbitrary, Clone, Debug)]
pub struct RecoveryCase {
    pub last_exit: LastExit,
    /// For the restart: 1 more than this, modulo 3.
    pub shards: u8,
    pub edits: Vec<Edit>,
}

impl RecoveryCase {
    fn is_accident(&self) -> bool {
        self.edits.iter().all(Edit::is_accident)
    }
}

/// Either the store starts and works, or it names the damage and does so after one repair. Unless something was
/// forged, each message is as it was published. Returns what the first start came to.
pub fn check(case: &RecoveryCase) -> Result<(), StoreError> {
    let mut files = case.last_exit.files().clone();
    case.edits.iter().for_each(|edit| _ = edit.apply(&mut files));
    // A forged epoch can be so high that no other follows it, and so be past repair.
    let forged_manifest =
        !case.is_accident() && files.get("manifest") != case.last_exit.files().get("manifest");
    crate::within_memory(MEMORY_LIMIT, || {
        let rig = &mut directory::rig_with(&files);
        let outcome = start_and_drain(rig, case);
        match &outcome {
            Ok(()) | Err(StoreError::Newer { .. }) => {}
            Err(_) if forged_manifest => _ = rig.repair(1).and_then(|_| start_and_drain(rig, case)),
            Err(error) => {
                assert!(error.is_damage(), "{error}");
                assert_ne!(rig.repair(1).expect("a repair succeeds"), [], "{error}");
                assert_eq!(rig.repair(2), Ok(Vec::new()), "a second repair finds more");
                start_and_drain(rig, case).expect("a repaired store works");
            }
        }
        outcome
    })
}

fn start_and_drain(rig: &mut StoreRig, case: &RecoveryCase) -> Result<(), StoreError> {
    let shards = 1 + usize::from(case.shards % 3);
    rig.recover(&placement(shards), shards)?;
    let mut lanes = Vec::new();
    for (queue, shard) in placement(shards).map(|(queue, shard)| (queue, shard.index())) {
        for (_, id, summary) in rig.stores[shard].take_recovered(queue) {
            let lane = PlacedLane { queue, shard, id };
            assert_eq!(read_all(rig, lane, case.is_accident())?, summary.live);
            lanes.push(lane);
        }
    }
    for PlacedLane { shard, id, .. } in lanes {
        let (store, sample) = (&mut rig.stores[shard], sample(WallTime(1)));
        let last = store.append(id, RecordBuf::from(sample.message(&sample.body())).record());
        store.settle(id, 0..last + 1, 0);
        assert_eq!(store.next_live(id, 0), None);
    }
    rig.rest();
    rig.failure().map_or(Ok(()), Err)
}

/// Returns how many messages there are.
fn read_all(
    rig: &mut StoreRig,
    PlacedLane { queue, shard, id }: PlacedLane,
    genuine: bool,
) -> Result<u64, StoreError> {
    let (mut from, mut count) = (0, 0);
    while let Some(seq) = rig.stores[shard].next_live(id, from) {
        let message = rig.read(shard, queue, id, seq)?;
        if genuine && !message.flags.has(MessageFlags::LOST) {
            sample(message.published).assert_is(&message);
        }
        (from, count) = (seq + 1, count + 1);
    }
    Ok(count)
}
