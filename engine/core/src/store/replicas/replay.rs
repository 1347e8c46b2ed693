//! Rebuilding replicas from the records of a checkpoint and a journal.

use bytes::Bytes;

use super::Replica;
use crate::store::Store;
use crate::store::format::ReplicaRecord;
use crate::store::values::LogEntry;
use crate::types::QueueId;

/// The replica ignores all further records. No count of checkpoints comes to this.
const SUPERSEDED: u64 = u64::MAX;

impl Store {
    pub(in crate::store) fn replay_replica(&mut self, queue: QueueId, record: ReplicaRecord) {
        let Self { replicas, lanes, recovered, .. } = self;
        if let ReplicaRecord::Founded(applied) = record {
            replicas.by_queue.entry(queue).or_insert_with(|| {
                let mut replica = Replica::new(queue, applied);
                recovered.remove(&queue).into_iter().flatten().for_each(|id| replica.adopt(id, lanes));
                replica
            });
            return;
        }
        let Some(replica) = replicas.by_queue.get_mut(&queue).filter(|it| it.needs_checkpoint != SUPERSEDED)
        else {
            return;
        };
        match record {
            ReplicaRecord::Founded(_) => {}
            ReplicaRecord::HardState(hard_state) => {
                replica.hard_state = hard_state;
                replica.apply_through(hard_state.commit, lanes);
            }
            ReplicaRecord::Entry { index, .. } if index <= replica.applied.index => {}
            ReplicaRecord::Entry { index, term, data } => {
                // Only a repair leaves a gap. The node then joins anew, and this copy may be all that is left.
                if index > replica.last_index() + 1 {
                    replica.apply_through(u64::MAX, lanes);
                    replica.applied.index = index - 1;
                }
                replica.append(index, LogEntry { term, data: Bytes::copy_from_slice(data) });
            }
            ReplicaRecord::Undo(name, undo) => {
                replica.find_lane(name, lanes).into_iter().for_each(|id| lanes.undo(id, undo));
            }
            ReplicaRecord::Superseded => replica.needs_checkpoint = SUPERSEDED,
        }
    }

    /// Ends the replay. The replicas that are not `kept` leave their lanes as a restart would have found them.
    pub(in crate::store) fn finish_replicas(&mut self, kept: impl Fn(QueueId) -> bool) {
        self.replicas.by_queue.retain(|&queue, replica| {
            replica.needs_checkpoint = 0;
            if !kept(queue) {
                replica.apply_through(u64::MAX, &mut self.lanes);
                replica.lanes.iter().for_each(|&id| self.lanes.set_replicated(id, false));
                self.recovered.entry(queue).or_default().append(&mut replica.lanes);
            }
            kept(queue)
        });
    }
}
