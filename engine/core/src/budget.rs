//! A shard's part of the memory limit, and what holds how much of it.
//!
//! Each [`MemoryUse`] has a share. Whoever holds bytes for a use reserves them here, and takes on more only while the
//! share has room. A reservation never fails, since the bytes exist by then and a message may be larger than any share.
//!
//! One connection or link may take a [portion](Budget::portion) of the room that is left, so portions shrink as users
//! multiply. Of a share of 8 MiB the first user may take 1 MiB, the second 896 KiB, and the fortieth under 6 KiB.
//! However many there are, they do not pass the share together.
//!
//! Clients can make three uses pass their shares, since a message has to be whole in memory: deliveries, replies and
//! partial bodies. Each of those also has a [ceiling](Budget::ceiling), at which its users wait, and at which a client
//! that has [stalled](crate::progress) loses what it holds.
//!
//! The shares divide what is left after the topology, the clients and those overdrafts. Say that a shard's part is
//! 128 MiB and its part of the topology takes 32 MiB. Then every share, and the store's, is three quarters of its size.

/// Shares are counted in these parts of the limit. The store has 16 of them.
const PARTS: usize = 64;
/// How many portions make up the room that is left in a share.
const PORTIONS: usize = 8;
/// Whatever else takes memory, this many parts are shared out.
const SHARED_AT_LEAST: usize = 8;
/// Ceilings are parts of at least this much, so that they are far above what idle connections hold.
const AVAILABLE_AT_LEAST: usize = 1 << 20;

/// Allows for a connection with one channel, its task, and the least that each share lets it hold.
const ROOM_PER_CONNECTION: usize = 16 << 10;
/// A shard takes one channel, and one consumer, for each so many bytes of its part.
const PART_PER_CHANNEL: usize = 8 << 10;
const PART_PER_HOLDER: usize = 2 << 10;
/// However low the limit, a shard takes this many.
const CONNECTIONS_AT_LEAST: usize = 256;
const CHANNELS_OR_HOLDERS_AT_LEAST: usize = 4096;

/// The topology and the connections may each take half of `limit`, and five eighths together. Returns what is left for
/// one of them when the other has `taken` so much.
fn room_beside(taken: u64, limit: u64) -> u64 {
    (limit / 2).min((limit / 8 * 5).saturating_sub(taken))
}

/// How much of the broker's `limit` the topology may take beside so many connections.
pub(crate) fn room_for_topology(limit: u64, connections: usize) -> u64 {
    room_beside((connections * ROOM_PER_CONNECTION) as u64, limit)
}

/// How many clients of each kind a shard has.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct ClientCounts {
    pub connections: usize,
    pub channels: usize,
    pub holders: usize,
}

impl ClientCounts {
    /// What they take when idle, estimated from the growth of resident memory over thousands of each.
    #[inline]
    fn bytes(self) -> usize {
        self.connections * 3000 + self.channels * 1200 + self.holders * 700
    }
}

/// How much of the `room` in a share one user may take.
#[inline]
pub(crate) fn portion_of(room: usize) -> usize {
    room / PORTIONS
}

/// What a shard holds memory for, apart from its store's pages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemoryUse {
    /// Bytes that were read from a socket, and wait for their connection to go on.
    Input,
    /// Frames that wait behind a method or an alarm.
    ParkedFrames,
    /// Half-received frames and bodies, and uncommitted messages.
    PartialBodies,
    /// Output other than deliveries.
    Replies,
    /// Room in connections' buffers that is kept for the next read or write.
    SpareBuffers,
    /// Messages on their way from this shard's queues to any shard's sockets.
    Deliveries,
    /// Blocks that are being fetched from disk for consumers.
    Loads,
    /// The record of who holds which message.
    Unacked,
    /// The lists of dead letters and delayed messages that have yet to be sent to other queues.
    Letters,
    /// Those that have been sent, until their targets have stored them.
    LettersInFlight,
    /// The record of when each retry and delayed message is due, until it moves to disk.
    Waits,
    /// The buffers of links to other nodes. They have no share, since credit and windows bound them, and come out of
    /// all the others.
    Links,
    /// What the store and the runs keep in memory about messages on disk. It too comes out of all the shares.
    Index,
}

impl MemoryUse {
    pub const ALL: [Self; 13] = [
        Self::Input,
        Self::ParkedFrames,
        Self::PartialBodies,
        Self::Replies,
        Self::SpareBuffers,
        Self::Deliveries,
        Self::Loads,
        Self::Unacked,
        Self::Letters,
        Self::LettersInFlight,
        Self::Waits,
        Self::Links,
        Self::Index,
    ];

    pub(crate) const WITH_CEILINGS: [Self; 3] = [Self::Deliveries, Self::Replies, Self::PartialBodies];

    pub fn name(self) -> &'static str {
        match self {
            Self::Input => "input",
            Self::ParkedFrames => "parked_frames",
            Self::PartialBodies => "partial_bodies",
            Self::Replies => "replies",
            Self::SpareBuffers => "spare_buffers",
            Self::Deliveries => "deliveries",
            Self::Loads => "loads",
            Self::Unacked => "unacked",
            Self::Letters => "letters",
            Self::LettersInFlight => "letters_in_flight",
            Self::Waits => "waits",
            Self::Links => "links",
            Self::Index => "index",
        }
    }

    /// With the store's, these come to less than the level at which the memory alarm goes off.
    #[inline]
    fn parts(self) -> usize {
        match self {
            Self::Links | Self::Index => 0,
            Self::Input | Self::Replies | Self::SpareBuffers | Self::Waits => 1,
            Self::Loads | Self::Letters => 2,
            Self::LettersInFlight => 3,
            Self::ParkedFrames | Self::Deliveries => 4,
            Self::PartialBodies | Self::Unacked => 8,
        }
    }
}

/// The bytes that each use holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MemoryHeld {
    by_use: [usize; MemoryUse::ALL.len()],
    clients: usize,
}

impl MemoryHeld {
    pub fn of(&self, purpose: MemoryUse) -> u64 {
        self.by_use[purpose as usize] as u64
    }

    /// What connections, channels and consumers take apart from their buffers.
    pub fn of_clients(&self) -> u64 {
        self.clients as u64
    }
}

#[derive(Debug)]
pub(crate) struct Budget {
    limit: usize,
    /// The shard's part of the topology.
    topology: usize,
    /// What the topology and the clients leave of the limit.
    available: usize,
    /// What the overdrafts leave of that, rounded up to a whole part of the limit so that it seldom changes.
    shared: usize,
    held: MemoryHeld,
}

impl Budget {
    /// `limit` is the shard's part of the broker's.
    pub fn new(limit: u64) -> Self {
        let limit = usize::try_from(limit).unwrap_or(usize::MAX);
        Self {
            limit,
            topology: 0,
            available: limit,
            shared: limit / PARTS * PARTS,
            held: MemoryHeld::default(),
        }
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    /// Sizes the shares anew. Returns whether they have changed.
    #[inline]
    pub fn rebalance(&mut self, topology: usize, clients: ClientCounts) -> bool {
        (self.topology, self.held.clients) = (topology, clients.bytes());
        self.available = self.limit.saturating_sub(topology + self.held.clients);
        let overdraft =
            |purpose: MemoryUse| self.held(purpose).saturating_sub(self.available / PARTS * purpose.parts());
        let overdrafts: usize = MemoryUse::WITH_CEILINGS
            .into_iter()
            .chain([MemoryUse::Links, MemoryUse::Index])
            .map(overdraft)
            .sum();
        let part = self.limit / PARTS;
        let parts = self.available.saturating_sub(overdrafts).div_ceil(part.max(1));
        let before = std::mem::replace(&mut self.shared, part * parts.clamp(SHARED_AT_LEAST, PARTS));
        self.shared != before
    }

    /// How much of the limit the shares divide.
    pub fn shared_fraction(&self) -> f64 {
        self.shared as f64 / self.limit as f64
    }

    pub fn max_connections(&self) -> usize {
        let room = room_beside(self.topology as u64, self.limit as u64) as usize;
        (room / ROOM_PER_CONNECTION).max(CONNECTIONS_AT_LEAST)
    }

    pub fn max_channels(&self) -> usize {
        (self.limit / PART_PER_CHANNEL).max(CHANNELS_OR_HOLDERS_AT_LEAST)
    }

    pub fn max_holders(&self) -> usize {
        (self.limit / PART_PER_HOLDER).max(CHANNELS_OR_HOLDERS_AT_LEAST)
    }

    /// So many 64ths of what the topology and the clients leave.
    #[inline]
    pub fn ceiling(&self, parts: usize) -> usize {
        self.available.max(self.limit / PARTS * SHARED_AT_LEAST).max(AVAILABLE_AT_LEAST) / PARTS * parts
    }

    /// It is never 0, so a use that holds nothing always has room.
    #[inline]
    pub fn share(&self, purpose: MemoryUse) -> usize {
        (self.shared / PARTS * purpose.parts()).max(1)
    }

    #[inline]
    pub fn held(&self, purpose: MemoryUse) -> usize {
        self.held.by_use[purpose as usize]
    }

    pub fn all_held(&self) -> MemoryHeld {
        self.held
    }

    #[inline]
    pub fn room(&self, purpose: MemoryUse) -> usize {
        self.share(purpose).saturating_sub(self.held(purpose))
    }

    #[inline]
    pub fn has_room(&self, purpose: MemoryUse) -> bool {
        self.room(purpose) > 0
    }

    /// How much one user may take. The caller adds the least that lets a user make progress.
    #[inline]
    pub fn portion(&self, purpose: MemoryUse) -> usize {
        portion_of(self.room(purpose))
    }

    #[inline]
    pub fn reserve(&mut self, purpose: MemoryUse, bytes: usize) {
        self.held.by_use[purpose as usize] += bytes;
    }

    #[inline]
    pub fn release(&mut self, purpose: MemoryUse, bytes: usize) {
        self.held.by_use[purpose as usize] -= bytes;
    }

    /// One user has gone from holding `before` bytes to holding `after`.
    #[inline]
    pub fn adjust(&mut self, purpose: MemoryUse, before: usize, after: usize) {
        self.reserve(purpose, after);
        self.release(purpose, before);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_number_of_portions_fit_in_a_share() {
        let mut budget = Budget::new(128 << 20);
        assert_eq!(budget.portion(MemoryUse::Deliveries), 1 << 20);
        for _ in 0..10_000 {
            budget.reserve(MemoryUse::Deliveries, budget.portion(MemoryUse::Deliveries));
        }
        assert!(budget.held(MemoryUse::Deliveries) <= 8 << 20);
        assert_eq!(budget.portion(MemoryUse::ParkedFrames), 1 << 20, "one use takes nothing from another");
    }

    #[test]
    fn the_topology_and_overdrafts_are_taken_out_of_every_share() {
        let mut budget = Budget::new(128 << 20);
        assert!(budget.rebalance(32 << 20, ClientCounts::default()));
        assert_eq!(budget.shared_fraction(), 0.75);
        assert_eq!(budget.share(MemoryUse::Unacked), 12 << 20);
        assert!(!budget.rebalance(32 << 20, ClientCounts::default()));

        budget.reserve(MemoryUse::Deliveries, (6 + 32) << 20);
        assert!(budget.rebalance(32 << 20, ClientCounts::default()));
        assert_eq!(budget.shared_fraction(), 0.5);
        assert_eq!(budget.ceiling(16), 24 << 20, "an overdraft lowers no ceiling");
    }

    #[test]
    fn the_topology_and_the_connections_leave_room_for_messages() {
        let mut budget = Budget::new(256 << 20);
        assert_eq!(budget.max_connections(), 8192);
        assert_eq!(room_for_topology(256 << 20, 8192), 32 << 20);
        budget.rebalance(room_for_topology(256 << 20, 0) as usize, ClientCounts::default());
        assert_eq!(budget.max_connections(), 2048);
    }

    #[test]
    fn the_shares_and_the_store_stay_below_the_memory_alarm() {
        let budget = Budget::new(6400);
        let shares: usize = MemoryUse::ALL.map(|purpose| budget.share(purpose)).iter().sum();
        assert!(shares + 6400 / 4 < 6400 * 80 / 100);
    }
}
