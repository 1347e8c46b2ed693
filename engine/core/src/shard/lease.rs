//! A shard of a cluster routes only while its node holds a lease on the topology.
//!
//! The shard watches the clock itself. After a pause of the whole process it may read a socket before control has
//! run, and by then the cluster may have confirmed changes that this node lacks.

use std::time::Duration;

use super::Shard;
use crate::connection::Connection;
use crate::context::Alarm;
use crate::control::{ControlRequest, LeaseState, no_majority};
use crate::types::{Now, Time, WallTime};

const REPORT_SYNCED_EVERY: Duration = Duration::from_millis(50);

impl Shard {
    pub(super) fn handle_lease(&mut self, until: WallTime) {
        let was_held = self.lease_until.replace(until).is_some() && self.cx.shard.lease == LeaseState::Held;
        self.check_lease();
        if !was_held && self.cx.shard.lease == LeaseState::Held {
            self.cluster().replicated.handle_lease();
        }
        self.report_synced();
    }

    /// The other nodes remember this count, and can then tell if this one comes back without some of its journal. A count
    /// that is held back goes with the next renewal of the lease, and so needs no timer.
    pub(super) fn report_synced(&mut self) {
        let (batches, now, (reported, at)) =
            (self.cx.store.synced().batches(), self.cx.shard.now.time, self.reported_synced);
        if self.lease_until.is_some() && batches > reported && now.since(at) >= REPORT_SYNCED_EVERY {
            self.reported_synced = (batches, now);
            self.cx.shard.outbox.call(ControlRequest::Synced { shard: self.id, batches }, None);
        }
    }

    #[inline]
    pub(super) fn check_lease(&mut self) {
        if let Some(until) = self.lease_until {
            let state = LeaseState::at(self.cx.shard.now.wall, until);
            if state != self.cx.shard.lease {
                self.change_lease_state(state);
            }
        }
    }

    #[cold]
    fn change_lease_state(&mut self, state: LeaseState) {
        self.cx.shard.lease = state;
        self.update_alarm();
        match state {
            LeaseState::Held => {
                self.connections.wake_all().for_each(Connection::handle_lease_regained);
                // Dead letters and delayed messages have waited to be routed.
                self.hosted.wake_all().for_each(drop);
                self.closed_queues.wake_all().for_each(drop);
            }
            LeaseState::Lapsed => {}
            LeaseState::Lost => {
                for connection in self.connections.wake_all() {
                    connection.force_close(no_majority(), &mut self.cx.shard);
                }
            }
        }
    }

    /// Publishers are blocked for want of a lease just as they are for want of memory or disk.
    pub(super) fn update_alarm(&mut self) {
        let lacks_lease = self.cx.shard.lease != LeaseState::Held;
        self.cx.shard.alarm = self.resource_alarm.or(lacks_lease.then_some(Alarm::NoMajority));
        self.stalled.iter_mut().for_each(Vec::clear);
        self.connections.wake_all().for_each(|connection| connection.handle_alarm(&self.cx.shard));
    }

    pub(super) fn next_lease_check(&self, now: Now) -> Option<Time> {
        self.cx.shard.lease.ends_at(self.lease_until?).map(|end| now.time_of(end))
    }
}
