//! What the nodes say to each other about one replicated queue.
//!
//! A frame is its tag, its sender's topology version, the queue's id and its generation, all little-endian. Then
//! comes a [`Packet`] in `postcard` form, and whatever bytes go with that. The order of variants and fields is part of
//! the protocol between nodes, so changing it needs a new version of that.
//!
//! A packet may be lost with its link, and may be overtaken by one on the next link.

use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::summary::Roles;
use crate::cluster::codec::{self, FrameTag, Reader, Violation};
use crate::cluster::consensus::RaftMessage;
use crate::link::{Holding, Outcome, PublisherKind, Subscription};
use crate::types::{ChannelId, ClockOffset, NodeId, QueueId};

/// Says which queue a frame is about.
#[derive(Clone, Copy, Debug)]
pub(super) struct Address {
    pub version: u64,
    pub queue: QueueId,
    pub generation: u32,
}

impl Address {
    const LEN: usize = 21;

    pub fn write(self, frame: &mut Vec<u8>) {
        frame.push(FrameTag::Packet as u8);
        frame.extend_from_slice(&self.version.to_le_bytes());
        frame.extend_from_slice(&self.queue.0.to_le_bytes());
        frame.extend_from_slice(&self.generation.to_le_bytes());
    }

    fn read(frame: &[u8]) -> Option<Self> {
        let (version, rest) = frame.get(1..)?.split_first_chunk()?;
        let (queue, rest) = rest.split_first_chunk()?;
        Some(Self {
            version: u64::from_le_bytes(*version),
            queue: QueueId(u64::from_le_bytes(*queue)),
            generation: u32::from_le_bytes(*rest.first_chunk()?),
        })
    }
}

/// A packet on its way to its queue's shard.
#[derive(Debug)]
pub(crate) struct Received {
    pub(super) from: NodeId,
    pub(super) address: Address,
    pub(super) frame: Vec<u8>,
}

impl Received {
    pub(super) fn new(from: NodeId, frame: Vec<u8>) -> Result<Self, Violation> {
        let address = Address::read(&frame).ok_or(Violation("it sent a packet for no queue"))?;
        Ok(Self { from, address, frame })
    }

    pub fn queue(&self) -> QueueId {
        self.address.queue
    }
}

/// Reads the packet of a frame that has an address, and leaves the reader at the bytes that go with it.
pub(super) fn open(frame: &[u8]) -> Result<(Packet, Reader<'_>), Violation> {
    let mut reader = Reader::new(&frame[Address::LEN..]);
    Ok((reader.read()?, reader))
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Packet {
    /// From member to member.
    Member(MemberPacket),
    /// From a leader to every node.
    Announce(Announcement),
    /// The sender no longer serves this term.
    Resign { term: u64 },
    /// From a stand-in to whoever may lead.
    Leader(LeaderPacket),
    /// With [`Event`]s. The packets of an attachment are numbered from 0, and the first has only [`Event::Done`].
    Events { attachment: Attachment, number: u64 },
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum MemberPacket {
    /// With the data of entries that have these terms and lengths. A leader needs no entry kept up to `compacted`, and
    /// the queue's `clock` is so far ahead of the sender's.
    Raft { message: RaftMessage, entries: Vec<(u64, u32)>, compacted: u64, clock: ClockOffset },
    /// Begins a transfer to a follower that the log cannot bring up to date.
    Survey(TransferId),
    /// With where the follower's lanes end.
    Ends(TransferId),
    /// With messages. The chunks of a transfer are numbered from 0.
    Chunk(TransferId, u64),
    /// So many bytes of chunks have been absorbed in all.
    Staged(TransferId, u64),
    /// With the outline of the lanes at this entry.
    Install { term: u64, index: u64, index_term: u64, summary: Vec<u8> },
    /// With the name of a block that the sender has found damaged.
    Fetch(u64),
    /// With the messages that the sender has of the block of that fetch.
    Fetched(u64),
    /// The sender no longer leads, and has chosen no successor.
    StepDown { term: u64 },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct TransferId {
    pub term: u64,
    pub serial: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Announcement {
    pub term: u64,
    /// Where the leader's log ends.
    pub last_index: u64,
    /// As committed.
    pub roles: Roles,
    /// The receiver's attachment, if the leader still serves it.
    pub attachment: Option<Attachment>,
    /// Nothing is handed out until the receiver has attached, or has said that it need not.
    pub is_awaited: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum LeaderPacket {
    /// Asks the leader to announce itself.
    WhoLeads,
    /// The sender holds nothing.
    Idle,
    /// Asks for an attachment. The sender has heard the outcome of its operations below `heard`.
    Hello { attachment: Attachment, heard: u64 },
    /// With [`Order`]s. The packets of an attachment are numbered from 0, and the first has a list of [`Resumed`] instead.
    Orders { attachment: Attachment, number: u64, heard: u64 },
}

/// Names one unbroken exchange of packets between a stand-in and a leader. A later one is greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Attachment {
    /// That of the stand-in's node.
    pub start: u64,
    pub serial: u64,
}

/// A stand-in's name for a holder, or for a request that has none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(super) struct ClientKey(pub u32);

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Resumed {
    pub client: ClientKey,
    pub channel: ChannelId,
    pub holding: Holding,
}

/// The first three are *operations*, which take effect exactly once. A publish takes a number for each of its messages,
/// and each of the others takes one.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Order {
    /// With messages. There is a kind if the publisher wants an answer.
    Publish(Option<PublisherKind>),
    Settle(ClientKey, Outcome, Vec<Range<u64>>),
    Release {
        client: ClientKey,
        crowded: bool,
        blameless: bool,
    },
    Request(ClientKey, ChannelId, Request),
    Refill(ClientKey, u64),
    /// Somebody waits for the operations so far to be committed.
    Flush,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Request {
    Count,
    Consume(Box<Subscription>),
    Cancel,
    Get { auto_ack: bool },
    Purge(Purge),
    Delete,
}

/// A stand-in numbers its purges, since one that ran twice would take later messages.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Purge {
    pub number: u64,
    /// The stand-in waits for none below this number.
    pub oldest: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Event<'a> {
    /// The operations below `next` are committed. Of their messages, these were refused.
    Done {
        next: u64,
        refused: Vec<Range<u64>>,
    },
    /// With messages, which are these runs of the queue's own names for them.
    Deliver {
        client: ClientKey,
        redelivered: bool,
        names: Vec<(u64, u32)>,
    },
    Answer(ClientKey, #[serde(borrow)] Reply<'a>),
    TimedOut(ClientKey, Duration),
    /// Consumers wait for room for deliveries, of which this client has some.
    Reclaim(ClientKey),
}

/// A consumer is named by its place in the order of the queue's consumers.
pub(super) type Reply<'a> = codec::Reply<'a, u64>;
