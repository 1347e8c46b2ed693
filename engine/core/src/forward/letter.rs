//! One message on its way to other queues, and what the store is told about it.

use crate::store::{LaneId, Mark, MarkState, SafePoint, Seq, Store};
use crate::topology::QueueDef;
use crate::types::{ForwardCause, Message, MessageFlags, QueueId, Record};

/// All that is needed to read, mark and settle a message.
#[derive(Clone, Copy, Debug)]
pub(crate) struct StoredMessage {
    pub lane: LaneId,
    pub seq: Seq,
    pub body_size: u32,
    pub is_persistent: bool,
}

impl StoredMessage {
    pub fn of(lane: LaneId, seq: Seq, record: Record) -> Self {
        Self { lane, seq, body_size: record.body_len() as u32, is_persistent: record.is_persistent() }
    }

    pub fn persistent_bytes(self) -> u64 {
        if self.is_persistent { self.body_size.into() } else { 0 }
    }

    pub fn settle(self, store: &mut Store) {
        store.settle(self.lane, self.seq..self.seq + 1, self.persistent_bytes());
    }
}

/// Which of its source's lanes has the message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stored {
    AsPublished,
    /// Its copy there is `current` until more is known about the letter than that says.
    InOverflow {
        current: bool,
    },
}

#[derive(Debug)]
pub(super) struct Letter {
    message: StoredMessage,
    stored: Stored,
    cause: ForwardCause,
    /// A target may have it unbeknown, having been sent it before a restart or over a link that was lost.
    is_repeated: bool,
    is_retry: bool,
    /// The targets that stored it while another refused it. A retry leaves them out.
    taken_by: Box<[QueueId]>,
}

impl Letter {
    pub fn new(message: StoredMessage, cause: ForwardCause) -> Self {
        Self {
            message,
            stored: Stored::AsPublished,
            cause,
            is_repeated: false,
            is_retry: false,
            taken_by: Box::default(),
        }
    }

    pub fn recovered(message: StoredMessage, stored: Stored, cause: ForwardCause, maybe_sent: bool) -> Self {
        Self { stored, is_repeated: maybe_sent, is_retry: true, ..Self::new(message, cause) }
    }

    /// A letter from the overflow lane, whose stored `properties` start with its [`Self::prefix`].
    pub fn checked_out(message: StoredMessage, properties: &[u8]) -> Self {
        let (cause, taken_by, _) = split_prefix(properties);
        let taken_by = taken_by.iter().map(|&id| QueueId(u64::from_le_bytes(id))).collect();
        Self {
            stored: Stored::InOverflow { current: true },
            is_retry: true,
            taken_by,
            ..Self::new(message, cause)
        }
    }

    /// Its cause and the targets that have it, as the overflow lane stores them.
    pub fn prefix(&self) -> Vec<u8> {
        let mut prefix = vec![self.cause.code()];
        prefix.extend((self.taken_by.len() as u32).to_le_bytes());
        prefix.extend(self.taken_by.iter().flat_map(|queue| queue.0.to_le_bytes()));
        prefix
    }

    /// `None` while the store fetches it. It is flagged as repeated if a target may have had it before a restart.
    pub fn read<'a>(&self, store: &'a mut Store) -> Option<Message<'a>> {
        let StoredMessage { lane, seq, .. } = self.message;
        let is_repeated = self.is_repeated || store.may_have_lost_mark(lane, seq);
        let message = store.read(lane, seq)?.message().repeated_if(is_repeated);
        Some(match self.stored {
            Stored::AsPublished => message,
            Stored::InOverflow { .. } if message.flags.has(MessageFlags::LOST) => message,
            Stored::InOverflow { .. } => {
                Message { properties: split_prefix(message.properties).2, ..message }
            }
        })
    }

    pub fn stored(&self) -> Stored {
        self.stored
    }

    pub fn message(&self) -> StoredMessage {
        self.message
    }

    pub fn cause(&self) -> ForwardCause {
        self.cause
    }

    pub fn is_retry(&self) -> bool {
        self.is_retry
    }

    /// Whether some target is known to have it.
    pub fn has_arrived(&self) -> bool {
        !self.taken_by.is_empty()
    }

    pub fn taken_by(&self) -> &[QueueId] {
        &self.taken_by
    }

    pub fn note_repeated(&mut self, is_repeated: bool) {
        if is_repeated && let Stored::InOverflow { current } = &mut self.stored {
            *current = false;
        }
        self.is_repeated |= is_repeated;
    }

    pub fn note_taken_by(&mut self, targets: Vec<QueueId>) {
        if let Stored::InOverflow { current } = &mut self.stored {
            *current &= targets.is_empty();
        }
        self.taken_by = self.taken_by.iter().copied().chain(targets).collect();
    }

    /// A delayed message was confirmed to its publisher, who cannot be told of a refusal any more.
    pub fn outlasts_refusal(&self, source: &QueueDef) -> bool {
        self.cause == ForwardCause::DelayEnded || source.settings.is_at_least_once()
    }

    /// A delayed message with no route is unroutable, like any publish.
    pub fn outlasts_no_route(&self, source: &QueueDef) -> bool {
        self.cause != ForwardCause::DelayEnded && source.settings.is_at_least_once()
    }

    /// Returns what must be safe before it is sent.
    pub fn mark_as_sent(&self, store: &mut Store) -> SafePoint {
        if self.mark(true, store) { store.safe_point(self.message.lane) } else { SafePoint::Now }
    }

    /// Ends a try that failed. If no target can have the message, a restart need not flag it.
    #[must_use]
    pub fn held_back(self, store: &mut Store) -> Self {
        if !self.is_repeated && !self.has_arrived() {
            self.mark(false, store);
        }
        Self { is_retry: true, ..self }
    }

    /// Returns whether the mark was journaled.
    fn mark(&self, maybe_sent: bool, store: &mut Store) -> bool {
        let StoredMessage { lane, seq, body_size, .. } = self.message;
        let state = MarkState::Forwarding { cause: self.cause, maybe_sent, body_size };
        store.set_mark(lane, seq, Mark { state, ..Mark::default() })
    }
}

/// Returns a letter's cause, the ids of the targets that have it, and its own properties.
fn split_prefix(properties: &[u8]) -> (ForwardCause, &[[u8; 8]], &[u8]) {
    let (&[cause, count @ ..], rest) = properties.split_first_chunk::<5>().expect("a prefix was stored");
    let (taken_by, properties) = rest.split_at(u32::from_le_bytes(count) as usize * size_of::<u64>());
    (ForwardCause::from_code(cause).expect("a known cause was stored"), taken_by.as_chunks().0, properties)
}
