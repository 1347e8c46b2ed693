//! Following the budget, and taking memory back from clients that have stalled.
//!
//! Deliveries, replies and unfinished publishes leave memory only when their clients go on. So once one of those uses
//! is at its ceiling and others wait, the shard looks for stalled clients among its holders every second. One that does
//! not read is disconnected, which requeues its messages. One that does not finish its publishes has them refused,
//! and none of those was confirmed.
//!
//! The ceilings are for one shard and one use, and together they can still raise the memory alarm. If that stands for
//! as long as a stall, every use that is over its share is treated in the same way.

use std::time::Duration;

use super::Shard;
use crate::budget::{ClientCounts, MemoryUse};
use crate::connection::are_replies_at_ceiling;
use crate::context::{Alarm, Context};
use crate::link::Command;
use crate::progress::STALL_TIME;
use crate::store::Store;
use crate::types::Time;
use crate::waiting::BYTES_PER_RUN;

const PERIOD: Duration = Duration::from_secs(1);
/// The part of its usual memory that the store keeps.
const STORE_DURING_ALARM: f64 = 0.25;

#[derive(Debug, Default)]
pub(super) struct ReclaimTimer {
    not_before: Time,
    /// When the memory alarm that stands will have stood for too long.
    alarm_overdue_at: Option<Time>,
}

impl ReclaimTimer {
    pub fn handle_alarm(&mut self, alarm: Option<Alarm>, now: Time) {
        let overdue_at = self.alarm_overdue_at.unwrap_or(now + STALL_TIME);
        self.alarm_overdue_at = (alarm == Some(Alarm::Memory)).then_some(overdue_at);
    }
}

/// Stored messages are the one large use that can leave memory with no client's help. So they make way during a memory
/// alarm, which could otherwise stand until they were consumed.
pub(super) fn size_store(store: &mut Store, shard: &Context) {
    let during_alarm = if shard.alarm == Some(Alarm::Memory) { STORE_DURING_ALARM } else { 1.0 };
    store.scale_memory(shard.budget.shared_fraction() * during_alarm);
}

impl Shard {
    /// Sizes the shares to what the turn has left.
    #[inline]
    pub(super) fn rebalance(&mut self) {
        let (shard, throttle) = (&mut self.cx.shard, &mut self.cx.throttle);
        throttle.account(shard);
        let index = self.cx.store.index_size();
        let held = shard.budget.held(MemoryUse::Index);
        shard.budget.adjust(MemoryUse::Index, held, index.bytes + index.runs * BYTES_PER_RUN);
        let topology =
            shard.topology.footprint() as usize / shard.outbox.shards() + shard.stats.exchanges.footprint();
        let clients = ClientCounts {
            connections: shard.connections(),
            channels: shard.channels(),
            holders: throttle.holders()
                + self
                    .remote
                    .as_ref()
                    .map_or(0, |remote| remote.stand_ins.holders() + remote.replicated.holders()),
        };
        if shard.budget.rebalance(topology, clients) {
            size_store(&mut self.cx.store, shard);
            if !shard.budget.has_room(MemoryUse::Waits) {
                // Publishers are held back until some waits move to disk, which only their owners can start.
                self.hosted.wake_all().for_each(drop);
            }
        }
        throttle.follow(shard);
        let are_full = are_replies_at_ceiling(shard);
        if std::mem::replace(&mut shard.replies_are_full, are_full) && !are_full {
            shard.partial_bodies.handle_relief();
            self.pass_turn();
        }
    }

    /// Whether memory is to be taken back from deliveries, from replies and from partial bodies.
    #[inline]
    fn shortages(&self) -> [bool; 3] {
        let shard = &self.cx.shard;
        if shard.alarm == Some(Alarm::Memory) {
            MemoryUse::WITH_CEILINGS.map(|purpose| !shard.budget.has_room(purpose))
        } else {
            [
                self.cx.throttle.is_line_stuck(),
                shard.replies_are_full,
                shard.partial_bodies.is_stuck(&shard.budget),
            ]
        }
    }

    /// When [`Self::reclaim`] is due.
    #[inline]
    pub(super) fn next_reclaim(&self) -> Option<Time> {
        let ReclaimTimer { not_before, alarm_overdue_at } = self.reclaim_timer;
        self.shortages().contains(&true).then(|| not_before.max(alarm_overdue_at.unwrap_or_default()))
    }

    #[cold]
    pub(super) fn reclaim(&mut self) {
        let [deliveries, replies, publishes] = self.shortages();
        let shard = &mut self.cx.shard;
        self.reclaim_timer.not_before = shard.now.time + PERIOD;
        if deliveries {
            for connection in self.cx.throttle.connections() {
                shard.outbox.send(connection.shard(), Command::Reclaim(connection));
            }
        }
        if replies {
            self.connections.wake_all().for_each(|connection| connection.reclaim_replies(shard));
        }
        if publishes && shard.alarm == Some(Alarm::Memory) {
            self.connections.wake_all().for_each(|connection| connection.reclaim_blocked_publishes(shard));
        } else if publishes {
            self.connections.wake_all().for_each(|connection| connection.reclaim_stalled_publishes(shard));
        }
    }
}
