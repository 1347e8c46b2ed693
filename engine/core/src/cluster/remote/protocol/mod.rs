//! What a stand-in and its session say to each other.
//!
//! A frame is its tag, its sender's topology version in 8 little-endian bytes, and then commands in `postcard` form. A command
//! that mentions queues, ranges or messages is followed by them. The order of variants and fields is part of the
//! protocol between nodes, so changing it needs a new version of that.
//!
//! Channels are named by their ids on the stand-in's node, and a holder by its [`Recipient`] there. The publishes that
//! want an answer are numbered one after another on their link.

mod inbox;
mod outgoing;

use std::borrow::Cow;
use std::ops::Range;

use serde::{Deserialize, Serialize};

pub(super) use self::inbox::Inbox;
pub(super) use self::outgoing::Outgoing;
use crate::cluster::codec::Reply;
use crate::context::Alarm;
use crate::link::{HolderEvent, Outcome, PublisherKind, Recipient, ReplyAddress, SubscriberId, Subscription};
use crate::types::{ChannelId, ConnectionId, QueueId};

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum ToSession<'a> {
    /// With `queues` ids, and then messages for each of them. `copies` also counts the queues on other nodes.
    Publish {
        queues: u32,
        copies: u32,
        receipt: Option<(PublisherKind, u64)>,
    },
    /// With one message.
    Reply {
        address: ReplyAddress,
        number: u64,
    },
    /// With `ranges` ranges of the holder's delivery numbers.
    Settle {
        holder: Recipient,
        outcome: Outcome,
        ranges: u32,
    },
    Refill {
        connection: ConnectionId,
        bytes: u64,
    },
    /// A channel has one at a time on a link.
    Request(ChannelId, Request<'a>),
    Release {
        holder: Recipient,
        crowded: bool,
        blameless: bool,
    },
    Borrow(Recipient, bool),
    Lend {
        holder: Recipient,
        slots: u16,
        keep: bool,
    },
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Request<'a> {
    Fence,
    Probe(ReplyAddress),
    Count(QueueId),
    Consume(QueueId, Cow<'a, Subscription>),
    Cancel(SubscriberId),
    Get { queue: QueueId, subscriber: SubscriberId, auto_ack: bool },
    Purge(QueueId),
    Delete { queue: QueueId, if_unused: bool, if_empty: bool },
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum ToStandIn<'a> {
    /// So many of the targets of each of these publishes are done with it.
    Stored {
        numbers: Range<u64>,
        targets: u32,
    },
    /// Comes before the `Stored` that covers it.
    Refused {
        number: u64,
        by: QueueId,
    },
    /// Nobody was waiting for this direct reply. It comes before the `Stored` that covers it.
    Unclaimed(u64),
    /// Bytes of publishes that have been absorbed: for a queue, or else of direct replies.
    Credit {
        queue: Option<QueueId>,
        bytes: u64,
    },
    /// While one stands, no credit comes.
    Alarm(Option<Alarm>),
    /// With messages.
    Deliver {
        to: Recipient,
        redelivered: bool,
    },
    Notify(Recipient, HolderEvent),
    Reclaim(ConnectionId),
    Answer(ChannelId, #[serde(borrow)] Response<'a>),
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Response<'a> {
    Fenced,
    Probed { is_live: bool },
    Gone,
    Queue(#[serde(borrow)] Reply<'a>),
}
