//! How a queue names a message. It is never by address, so the store may page any message out.

use std::num::NonZeroU32;

use crate::store::Seq;
use crate::types::Record;

const SEQ_BITS: u32 = 55;

/// Names one of a queue's lanes. A greater one is served first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct LaneKey(u16);

impl LaneKey {
    const GREATEST: u16 = (1 << (u64::BITS - SEQ_BITS)) - 1;

    /// The lane that messages of this priority are published to.
    #[inline]
    pub fn main(priority: u8) -> Self {
        Self(u16::from(priority) << 1)
    }

    /// The lane for those that come back from waiting on disk.
    pub fn for_recalls(priority: u8) -> Self {
        Self(u16::from(priority) << 1 | 1)
    }

    #[inline]
    pub fn priority(self) -> u8 {
        (self.0 >> 1) as u8
    }

    pub fn is_main(self) -> bool {
        self == Self::main(self.priority())
    }
}

/// A lane and a number in it. Ordered as messages are served: by priority, then by age.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Position(u64);

impl Position {
    #[inline]
    pub fn new(lane: LaneKey, seq: Seq) -> Self {
        // The lane's bits are inverted, so that a greater lane sorts first.
        Self(u64::from(lane.0 ^ LaneKey::GREATEST) << SEQ_BITS | seq)
    }

    /// It as one number, for other nodes.
    #[inline]
    pub fn name(self) -> u64 {
        self.0
    }

    pub fn named(name: u64) -> Self {
        Self(name)
    }

    #[inline]
    pub fn lane(self) -> LaneKey {
        LaneKey((self.0 >> SEQ_BITS) as u16 ^ LaneKey::GREATEST)
    }

    #[inline]
    pub fn priority(self) -> u8 {
        self.lane().priority()
    }

    #[inline]
    pub fn seq(self) -> Seq {
        self.0 & ((1 << SEQ_BITS) - 1)
    }

    /// The number by which reports tell it from the other messages of its priority, whichever lane has them.
    pub fn reported_seq(self) -> Seq {
        const FIRST_RECALLED: Seq = 1 << 44;
        if self.lane().is_main() { self.seq() } else { FIRST_RECALLED + self.seq() }
    }

    /// The position `steps` further along the lane.
    #[inline]
    pub fn plus(self, steps: u64) -> Self {
        Self(self.0 + steps)
    }
}

/// All that is needed to settle or requeue a message without reading it.
///
/// Whole words with no padding, and a niche for the ring's `Option`: loose `bool`s made the compiler copy
/// it in overlapping pieces, which stalled every ack.
#[derive(Clone, Copy, Debug)]
pub(super) struct MessageRef {
    pub position: Position,
    pub body_size: u32,
    flags: NonZeroU32,
}

impl MessageRef {
    const PERSISTENT: u32 = 2;
    const REDELIVERED: u32 = 4;

    #[inline]
    pub fn of(position: Position, message: Record) -> Self {
        let flags = NonZeroU32::MIN | if message.is_persistent() { Self::PERSISTENT } else { 0 };
        Self { position, body_size: message.body_len() as u32, flags }
    }

    pub fn persistent(position: Position, body_size: u32) -> Self {
        Self { position, body_size, flags: NonZeroU32::MIN | Self::PERSISTENT }
    }

    /// Notes how its holder was sent it.
    #[inline]
    pub fn delivered(self, redelivered: bool) -> Self {
        Self { flags: self.flags | if redelivered { Self::REDELIVERED } else { 0 }, ..self }
    }

    pub fn was_redelivered(self) -> bool {
        self.flags.get() & Self::REDELIVERED != 0
    }

    #[inline]
    pub fn is_persistent(self) -> bool {
        self.flags.get() & Self::PERSISTENT != 0
    }

    #[inline]
    pub fn persistent_bytes(self) -> u64 {
        if self.is_persistent() { self.body_size.into() } else { 0 }
    }
}

/// What consecutive messages add up to.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct RunSize {
    pub count: u64,
    pub bytes: u64,
    pub persistent_bytes: u64,
}

impl RunSize {
    #[inline]
    #[must_use]
    pub fn with(self, message: MessageRef) -> Self {
        Self {
            count: self.count + 1,
            bytes: self.bytes + u64::from(message.body_size),
            persistent_bytes: self.persistent_bytes + message.persistent_bytes(),
        }
    }
}

impl From<MessageRef> for RunSize {
    fn from(message: MessageRef) -> Self {
        Self::default().with(message)
    }
}
