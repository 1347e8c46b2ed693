//! A message, field by field. It travels and is stored as a [`Record`](super::Record).

use std::ops::{BitOr, Deref};
use std::sync::Arc;

use leveret_wire::Properties;

use super::WallTime;

/// A body that is stored once, however many queues and sockets hold it.
pub type SharedBody = Arc<Vec<u8>>;

#[derive(Clone, Copy, Debug)]
pub enum Body<'a> {
    Inline(&'a [u8]),
    Shared(&'a SharedBody),
}

impl Body<'_> {
    #[inline]
    pub(super) fn is_shared(self) -> bool {
        matches!(self, Self::Shared(_))
    }
}

impl Deref for Body<'_> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Inline(bytes) => bytes,
            Self::Shared(bytes) => bytes,
        }
    }
}

impl Message<'_> {
    pub(crate) fn repeated_if(self, is_repeated: bool) -> Self {
        if is_repeated { Self { flags: self.flags | MessageFlags::REPEATED, ..self } } else { self }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MessageFlags(pub(super) u8);

impl MessageFlags {
    pub const NONE: Self = Self(0);
    /// Survives a restart, in a durable queue. A quorum queue sets it whatever the `delivery_mode`.
    pub const PERSISTENT: Self = Self(1);
    /// Has a `BCC` header, which dead-lettering needs and consumers must not see.
    pub const BCC: Self = Self(2);
    /// Its `x-death` header is the broker's own, not one that a client copied.
    pub const DEAD_LETTERED: Self = Self(4);
    /// It was forwarded again after a restart, so a consumer may have seen an earlier copy.
    pub const REPEATED: Self = Self(8);
    /// It stands in for a message that was damaged on disk, and must be dropped.
    pub const LOST: Self = Self(16);

    pub(super) const EXPIRES: Self = Self(64);
    pub(super) const SHARED: Self = Self(128);

    /// Those that say something of the message itself, and not of how one node stores it.
    const PORTABLE: u8 = Self::PERSISTENT.0 | Self::BCC.0 | Self::DEAD_LETTERED.0 | Self::REPEATED.0;

    /// As they cross to another node.
    pub(crate) fn portable(self) -> u8 {
        self.0 & Self::PORTABLE
    }

    pub(crate) fn from_portable(bits: u8) -> Option<Self> {
        (bits & !Self::PORTABLE == 0).then_some(Self(bits))
    }

    #[inline]
    pub fn has(self, flag: Self) -> bool {
        self.0 & flag.0 != 0
    }

    #[inline]
    #[must_use]
    pub fn with(self, flag: Self, on: bool) -> Self {
        Self(if on { self.0 | flag.0 } else { self.0 & !flag.0 })
    }
}

impl BitOr for MessageFlags {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Message<'a> {
    pub flags: MessageFlags,
    pub priority: u8,
    /// When the broker read it, or dead-lettered it.
    pub published: WallTime,
    /// By its own `expiration` or, once in a queue, by the shorter of that and the queue's TTL.
    pub expires: Option<WallTime>,
    pub exchange: &'a [u8],
    pub routing_key: &'a [u8],
    /// Checked at publishing, and still encoded.
    pub properties: &'a [u8],
    pub body: Body<'a>,
}

impl<'a> Message<'a> {
    /// Bodies from this size on are shared; copying a smaller one is cheaper than counting references.
    pub const SHARE_FROM: usize = 4096;
    /// When a stand-in for a lost message says that it was published. It is never the oldest message of a queue.
    pub const LOST_PUBLISH_TIME: WallTime = WallTime(u64::MAX);

    /// A transient message with no address and no properties.
    #[cfg(test)]
    pub(crate) fn plain(body: Body<'a>) -> Self {
        Self {
            flags: MessageFlags::NONE,
            priority: 0,
            published: WallTime(0),
            expires: None,
            exchange: b"",
            routing_key: b"",
            properties: &[0, 0],
            body,
        }
    }

    pub fn decoded_properties(&self) -> Properties<'a> {
        Properties::decode(self.properties).expect("they were checked at publishing")
    }

    /// The same message as if it were published `now`, with all of its time to live ahead.
    #[must_use]
    pub fn republished(&self, now: WallTime) -> Self {
        let expires = self.expires.map(|expires| now + expires.since(self.published));
        Self { published: now, expires, ..*self }
    }
}
