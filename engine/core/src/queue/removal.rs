//! The end of a queue. It asks control to remove it, closes once that is committed, sends the dead letters
//! that it still owes, and is then discarded.

use super::backlog::SettledRun;
use super::{Queue, QueueContext};
use crate::control::ControlRequest;
use crate::log::CLIENT_ERRORS;
use crate::store::Store;
use crate::topology::Topology;

impl Queue {
    pub(super) fn request_deletion(&mut self, cx: &mut QueueContext) {
        if !std::mem::replace(&mut self.deleting, true) {
            cx.shard.outbox.call(ControlRequest::DeleteQueue(self.def.address.id), None);
        }
    }

    /// A replicated queue that is deleted commits nothing more, and may have been deposed without knowing. So a later
    /// leader may have sent the same dead letters.
    pub fn doubt_uncommitted_letters(&mut self, store: &mut Store) {
        self.forwarder.doubt_uncommitted(self.def.address.id, store);
    }

    /// For a purge or a deletion, which drops the dead letters that wait for a target.
    pub fn count_abandoned_letters(&mut self) {
        if let letters @ 1.. = self.forwarder.retries() {
            self.stats.dropped += letters;
            let (vhost, queue) = (&*self.def.vhost, &*self.def.name);
            tracing::warn!(target: CLIENT_ERRORS, vhost, queue, letters, "dropping dead letters that no queue has taken yet");
        }
    }

    /// Tells its consumers and callers that it is gone.
    pub fn close(&mut self, cx: &mut QueueContext) {
        self.consumers.close(&mut cx.throttle, &mut cx.shard.outbox);
        cx.throttle.loads.finish(self.def.address.id, &mut cx.shard.budget);
        self.backlog.release_budget(&mut cx.shard.budget);
        self.overrun.hold_publishers(false, &mut cx.shard);
        self.requests.close(&mut cx.shard.outbox);
        cx.shard.stats.retire(std::mem::take(&mut self.stats), self.is_reported_as_quorum());
    }

    /// Whether a closed queue has dead letters on their way. They have nowhere to go once its vhost is gone.
    pub fn owes_dead_letters(&self, topology: &Topology) -> bool {
        !self.forwarder.is_at_rest() && topology.vhost(&self.def.vhost).is_some()
    }

    /// Drops all but the dead letters that a closed queue owes. On a full disk those need the room.
    pub fn drop_messages(&mut self, store: &mut Store) {
        let mut settled = SettledRun::default();
        for message in self.consumers.held_messages() {
            settled.push(message, &self.backlog, store);
        }
        settled.finish(&self.backlog, store);
        self.backlog.purge(store);
        self.forwarder.purge(store);
    }

    pub fn discard(self, cx: &mut QueueContext) {
        self.backlog.discard(&mut cx.shard.budget, &mut cx.store);
        self.forwarder.discard(&mut cx.shard.budget, &mut cx.store);
    }
}
