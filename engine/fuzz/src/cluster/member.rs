//! The data directory of a cluster's member, with any damage to its Raft logs and the records around them.

use std::sync::LazyLock;
use std::time::Duration;

use arbitrary::Arbitrary;
use leveret_core::control::Operation;
use leveret_core::store::FileSystem;
use leveret_core::topology::{Change, ReplicaChange, TopologyRecord};
use leveret_sim::rig::cluster::{ClusterRig, Reach};
use leveret_sim::rig::shards::{QUEUE, ShardRig};
use leveret_wire::method::*;
use leveret_wire::{Properties, TableBuf};

use super::scripts::{Cluster, NODES, prefetch, quorum};
use super::{MEMORY_LIMIT, Rewrite};
use crate::recovery::{DirectoryImage, Edit, pick, read_files, write_files};

const STEP: Duration = Duration::from_millis(250);

#[derive(Arbitrary, Clone, Debug, Default)]
pub struct MemberCase {
    /// Whether a restart has put the replica in a checkpoint. Otherwise it is in the journal.
    pub has_restarted: bool,
    pub edits: Vec<MemberEdit>,
}

#[derive(Arbitrary, Clone, Debug)]
pub enum MemberEdit {
    File(Edit),
    /// Changes a record of `topology.redb`, or without a rewrite removes it.
    Record(u8, Option<Rewrite>),
}

#[derive(Clone)]
struct Directory {
    files: DirectoryImage,
    /// In JSON, as they are stored.
    records: Vec<Vec<u8>>,
}

/// The node either refuses to start, or can be forced to serve alone without a panic. Returns how many messages it
/// then delivers.
pub fn check(case: &MemberCase) -> usize {
    static DIRECTORIES: LazyLock<[Directory; 2]> = LazyLock::new(write_directories);
    let mut directory = DIRECTORIES[usize::from(case.has_restarted)].clone();
    case.edits.iter().for_each(|edit| _ = directory.edit(edit));
    crate::within_memory(MEMORY_LIMIT, || directory.start().map_or(0, force_and_drain))
}

impl Directory {
    fn of(node: &ShardRig) -> Self {
        let records = node.records.values().map(|record| serde_json::to_vec(record).unwrap()).collect();
        Self { files: read_files(&node.disk), records }
    }

    fn edit(&mut self, edit: &MemberEdit) -> Option<()> {
        match *edit {
            MemberEdit::File(ref edit) => edit.apply(&mut self.files),
            MemberEdit::Record(at, Some(rewrite)) => rewrite.apply(pick(self.records.iter_mut(), at)?),
            MemberEdit::Record(at, None) => {
                pick(0..self.records.len(), at).map(|at| _ = self.records.remove(at))
            }
        }
    }

    fn start(&self) -> Option<ShardRig> {
        let mut node = ShardRig::small(1);
        node.disk.list().unwrap().iter().for_each(|(name, _)| node.disk.remove(name).unwrap());
        write_files(&self.files, &node.disk);
        for record in &self.records {
            let record: TopologyRecord = serde_json::from_slice(record).ok()?;
            node.records.insert(record.key(), record);
        }
        node.start_member(ClusterRig::settings(0, NODES)).then_some(node)
    }
}

/// Those of a leader that has settles, marks and a retry, and entries that it could not commit.
fn write_directories() -> [Directory; 2] {
    let mut cluster = Cluster::new();
    cluster.form();
    cluster.declare("classic", &TableBuf::new());
    cluster.declare(QUEUE, &quorum());
    let consumer = cluster.consume(0, prefetch(2));
    cluster.publish(consumer, QUEUE, Properties::NONE, &[3; 6]);
    cluster.send(consumer, BasicAck { delivery_tag: 1, multiple: false });
    cluster.send(consumer, BasicReject { delivery_tag: 2, requeue: true });
    cluster.rig.set_reach(0, Reach::Silent);
    cluster.publish(consumer, QUEUE, Properties::NONE, &[3; 2]);
    cluster.send(consumer, BasicReject { delivery_tag: 3, requeue: true });
    cluster.rig.wait(STEP);
    let first = Directory::of(&cluster.rig.nodes[0]);
    let mut node = first.start().expect("the directory is sound");
    node.wait(STEP);
    [first, Directory::of(&node)]
}

fn force_and_drain(mut node: ShardRig) -> usize {
    let wait = |node: &mut ShardRig, steps| (0..steps).for_each(|_| node.wait(STEP));
    wait(&mut node, 1);
    node.control.operate(Operation::Force, 0);
    // The other nodes may hold leases for three seconds.
    wait(&mut node, 16);
    let topology = node.control.topology();
    if let Some(queue) = topology.queue_named("/", QUEUE) {
        let change = ReplicaChange::Force { founder: topology.local_node(), generation: 0 };
        node.control.submit(vec![Change::Replicas { queue: queue.address.id, change }], 0);
    }
    wait(&mut node, 4);
    let consumer = node.connect();
    node.publish(consumer, 1);
    node.send(consumer, BasicConsume { queue: QUEUE, no_ack: true, ..Default::default() });
    wait(&mut node, 8);
    node.deliveries(consumer).len()
}
