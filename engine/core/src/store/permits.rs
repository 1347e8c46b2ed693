//! Knowing, after a crash, which messages may have been delivered.
//!
//! Each durable lane has a *delivery bound* in the journal, and hands out no durable message at or above
//! the bound that a restart would find. A restart flags what is below the bound as `redelivered`.
//!
//! Raising the bound rarely makes a delivery wait:
//!
//! - A message that goes straight to a consumer is in the same journal batch as the new bound, so no crash
//!   can keep the message and lose the bound.
//! - While a backlog drains, the bound is kept ahead by as many messages as were handed out lately, so it
//!   is synced before it is reached. Once deliveries stop, it is lowered to the last one.
//!
//! Say a lane has messages 0 to 9,999 on disk, and a consumer with a prefetch of 100 arrives. The bound
//! goes from 0 to 100, and those deliveries wait for one sync. Then 100 have been handed out lately, so the
//! next request, for 100 to 149, raises it to 250. If the consumer leaves after message 199, the bound is
//! soon 200, and a crash flags nothing from there on.
//!
//! A replicated lane's bound is in its log instead, and its leader holds each delivery until the bound is committed.
//!
//! A journal that has no room cannot raise a bound, yet consumers must go on draining. So bounds count
//! only while the shard's `bounds` file exists, and removing that needs no room. Without the file a
//! crash flags every message.

use std::ops::Range;
use std::time::Duration;

use super::disk::DiskJob;
use super::format::{FileName, ShardEpoch};
use super::journal::Journal;
use super::lanes::Lanes;
use super::space::DiskSpace;
use super::values::{LaneChange, LaneId, Seq, Ticket};
use crate::types::Time;

/// "Lately" is this period and the one before. A lane that hands out nothing for a whole one has stopped.
const PERIOD: Duration = Duration::from_millis(200);

/// Permits deliveries, and moves the bounds of a shard's lanes to suit.
#[derive(Debug)]
pub(super) struct Permits {
    writer: ShardEpoch,
    validity: BoundsValidity,
    /// The lanes that have handed out messages lately. Some may have been dropped since.
    active: Vec<LaneId>,
    period_ends: Option<Time>,
}

/// Whether a restart would believe the shard's bounds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum BoundsValidity {
    Valid,
    /// The `bounds` file is being removed.
    Voiding,
    Void,
}

impl Permits {
    pub fn new(writer: ShardEpoch) -> Self {
        Self { writer, validity: BoundsValidity::Void, active: Vec::new(), period_ends: None }
    }

    /// Takes note that the shard's `bounds` file exists.
    pub fn enable(&mut self) {
        self.validity = BoundsValidity::Valid;
    }

    #[inline]
    pub fn are_needed(&self) -> bool {
        self.validity != BoundsValidity::Void
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.period_ends
    }

    /// How many of `wanted` may be handed out or, if none may, the ticket to wait for.
    pub fn request(
        &mut self,
        id: LaneId,
        wanted: Range<Seq>,
        lanes: &mut Lanes,
        journal: &mut Journal,
    ) -> Result<u64, Ticket> {
        if let Some(raise) =
            lanes.bound_mut(id).plan_raise(&wanted, journal.synced(), journal.forming_number())
        {
            journal.apply_and_record(lanes, id, LaneChange::DeliveryBound(raise.to));
            if raise.needs_sync {
                lanes.bound_mut(id).await_raise(journal.ticket());
            }
        }
        self.note_active(id, lanes);
        lanes.bound_mut(id).permit(wanted)
    }

    #[inline]
    pub fn note_active(&mut self, id: LaneId, lanes: &mut Lanes) {
        let bound = lanes.bound_mut(id);
        if !bound.is_active() {
            bound.set_active(true);
            self.active.push(id);
        }
    }

    /// At the end of each period, returns the lanes that have stopped handing out messages, and whose bounds are to be
    /// lowered.
    #[inline]
    pub fn review(&mut self, now: Time, lanes: &mut Lanes, synced: Ticket) -> Vec<LaneId> {
        let is_over = self.period_ends.take_if(|end| *end <= now).is_some();
        let stopped = if is_over { self.end_period(lanes, synced) } else { Vec::new() };
        if self.period_ends.is_none() && !self.active.is_empty() {
            self.period_ends = Some(now + PERIOD);
        }
        stopped
    }

    fn end_period(&mut self, lanes: &mut Lanes, synced: Ticket) -> Vec<LaneId> {
        let (are_needed, mut stopped) = (self.are_needed(), Vec::new());
        self.active.retain(|&id| {
            if !lanes.get(id).is_some_and(|lane| lane.bound().is_active()) {
                return false;
            }
            let bound_counts = are_needed || lanes[id].is_replicated();
            let bound = lanes.bound_mut(id);
            if bound_counts && !bound.end_period(synced) {
                return true;
            }
            bound.set_active(false);
            stopped.extend(bound_counts.then_some(id));
            false
        });
        stopped
    }

    /// Gives up the bounds if a delivery may be waiting for a journal that has no room.
    #[inline]
    pub fn poll_void(&mut self, space: &DiskSpace) -> Option<DiskJob> {
        let is_stuck = space.journal_is_full() && !self.active.is_empty();
        if !is_stuck || self.validity != BoundsValidity::Valid {
            return None;
        }
        self.validity = BoundsValidity::Voiding;
        Some(DiskJob::VoidBounds(FileName::Bounds(self.writer)))
    }

    pub fn handle_voided(&mut self) {
        self.validity = BoundsValidity::Void;
    }
}
