//! One lane's delivery bound. The store's `permits` module explains what it is for.

use std::ops::Range;

use crate::store::values::{Seq, Ticket};

#[derive(Debug, Default)]
pub(in crate::store) struct DeliveryBound {
    /// No message from here on has been handed out.
    delivered: Seq,
    /// The bound that was journaled last.
    journaled: Seq,
    /// Messages below this may be handed out. It catches up with `journaled` when `pending_raise` is synced.
    permitted: Seq,
    pending_raise: Option<Ticket>,
    /// One past the lane's last durable message, and the journal batch that holds that message.
    durable_end: Seq,
    last_batch: u64,
    /// What `durable_end` was before that batch.
    earlier_end: Seq,
    /// How many messages were handed out in this period, and in the one before.
    this_period: u32,
    last_period: u32,
    /// Whether the lane is in the list of those that have handed out messages lately.
    is_active: bool,
}

/// A higher bound, which the caller must journal.
#[derive(Clone, Copy, Debug)]
pub(in crate::store) struct BoundRaise {
    pub to: Seq,
    /// Whether a crash could keep a message that the raise permits, and yet lose the raise.
    pub needs_sync: bool,
}

impl DeliveryBound {
    /// For a lane that a restart or a new leader finds, whose messages end at `end`.
    pub(super) fn resumed(bound: Seq, end: Seq) -> Self {
        Self {
            delivered: bound.min(end),
            journaled: bound,
            permitted: bound,
            durable_end: end,
            earlier_end: end,
            ..Self::default()
        }
    }

    pub(super) fn set(&mut self, bound: Seq) {
        if bound < self.journaled {
            // A lower bound permits nothing new, so it takes effect without a sync.
            self.permitted = bound;
            self.pending_raise = None;
        }
        self.journaled = bound;
    }

    pub fn delivered(&self) -> Seq {
        self.delivered
    }

    pub fn journaled(&self) -> Seq {
        self.journaled
    }

    #[inline]
    pub fn has_durable_from(&self, seq: Seq) -> bool {
        seq < self.durable_end
    }

    /// Notes that the journal's batch number `batch` holds the message `seq`.
    #[inline]
    pub fn note_journaled(&mut self, seq: Seq, batch: u64) {
        if batch != self.last_batch {
            self.earlier_end = self.durable_end;
            self.last_batch = batch;
        }
        self.durable_end = seq + 1;
    }

    #[inline]
    pub fn note_delivered(&mut self, seqs: Range<Seq>) {
        self.delivered = self.delivered.max(seqs.end);
        if self.is_active {
            self.this_period = self.this_period.saturating_add((seqs.end - seqs.start) as u32);
        }
    }

    /// Says how far to raise the bound, if that is needed to stay ahead of `wanted`. `forming` is the number
    /// of the journal batch that the raise would go in.
    #[inline]
    pub fn plan_raise(&mut self, wanted: &Range<Seq>, synced: Ticket, forming: u64) -> Option<BoundRaise> {
        if self.pending_raise.is_some_and(|ticket| ticket <= synced) {
            self.permitted = self.journaled;
            self.pending_raise = None;
        }
        // A crash that loses the forming batch can keep only the messages of earlier batches.
        let written_end = if self.last_batch == forming { self.earlier_end } else { self.durable_end };
        let needs_sync = written_end > self.permitted.max(wanted.start);
        if !needs_sync {
            // All that is wanted beyond `permitted` is in the forming batch, which no earlier raise can come after.
            self.pending_raise = None;
        }
        let to = self.raised_for(wanted).filter(|_| self.pending_raise.is_none())?;
        Some(BoundRaise { to, needs_sync })
    }

    /// A bound that is well ahead of `wanted`, unless the present one is.
    #[inline]
    pub fn raised_for(&self, wanted: &Range<Seq>) -> Option<Seq> {
        let lookahead = u64::from(self.this_period) + u64::from(self.last_period);
        (self.journaled < wanted.end + lookahead / 2).then_some(wanted.end + lookahead)
    }

    pub fn await_raise(&mut self, ticket: Ticket) {
        self.pending_raise = Some(ticket);
    }

    /// How many of `wanted` may be handed out or, if none may, the ticket to wait for.
    #[inline]
    pub fn permit(&mut self, wanted: Range<Seq>) -> Result<u64, Ticket> {
        match self.pending_raise {
            None => self.permitted = self.journaled,
            Some(ticket) if self.permitted <= wanted.start => return Err(ticket),
            Some(_) => {}
        }
        Ok(self.permitted.clamp(wanted.start, wanted.end) - wanted.start)
    }

    #[inline]
    pub fn is_active(&self) -> bool {
        self.is_active
    }

    #[inline]
    pub fn set_active(&mut self, is_active: bool) {
        self.is_active = is_active;
    }

    /// Starts a new period. Returns whether the lane has stopped, having handed out nothing in the last.
    pub fn end_period(&mut self, synced: Ticket) -> bool {
        // A slow sync is not a slow consumer, so time spent waiting for one does not shorten the lookahead.
        if self.pending_raise.is_some_and(|ticket| ticket > synced) {
            return false;
        }
        self.last_period = std::mem::take(&mut self.this_period);
        self.last_period == 0
    }
}
