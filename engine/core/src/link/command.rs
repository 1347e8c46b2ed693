//! The commands in a batch.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Pause, Relay, RemoteTarget, ReplyAddress};
use crate::cluster::replicated::Received;
use crate::topology::QueueAddress;
use crate::types::{AmqpError, ChannelId, ConnectionId, MAX_MILLIS, NodeId, QueueId, RequeueCause};

/// A queue's name for one of its holders: a consumer, or a channel that uses `basic.get`.
/// It is valid until the channel releases it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct HolderKey(pub u32);

impl HolderKey {
    /// Marks the keys that stand-ins give out. Those stay valid when their queue is deleted or cannot be reached.
    const REMOTE: u32 = 1 << 31;

    pub fn remote(index: usize) -> Self {
        Self(index as u32 | Self::REMOTE)
    }

    #[inline]
    pub fn is_remote(self) -> bool {
        self.0 & Self::REMOTE != 0
    }

    pub fn remote_index(self) -> usize {
        (self.0 & !Self::REMOTE) as usize
    }
}

/// A channel's name for the same holder.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct SubscriberId(pub u32);

impl SubscriberId {
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// Where a holder's deliveries go.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Recipient {
    pub channel: ChannelId,
    pub subscriber: SubscriberId,
}

/// A command that mentions messages or ranges takes the next ones from its batch.
#[derive(Debug)]
pub(crate) enum Command {
    /// `count` messages for each target.
    Publish {
        targets: Targets,
        count: u32,
        receipt: Option<Receipt>,
    },
    /// The sender is done with these publishes: they are as safe as they will get, or were refused.
    Stored {
        publisher: Publisher,
        numbers: Range<u64>,
    },
    /// Comes before the `Stored` that covers it.
    Refused {
        publisher: Publisher,
        number: u64,
        by: QueueId,
    },
    /// As `Refused`, for each of these publishes and queues, whose node could not be reached.
    Unreachable {
        publisher: Publisher,
        numbers: Range<u64>,
        queues: Arc<[QueueId]>,
        may_have_arrived: bool,
    },
    /// Bytes of publishes that the sender has absorbed.
    Credit(u64),
    /// Publishers are to wait for this target, or with `None` to go on.
    Pause(RemoteTarget, Option<Pause>),

    /// `count` messages. Both ends number a holder's deliveries from 0, so the numbers need not travel.
    Deliver {
        to: Recipient,
        count: u32,
        redelivered: bool,
    },
    /// `ranges` ranges of delivery numbers.
    Settle {
        queue: QueueId,
        holder: HolderKey,
        outcome: Outcome,
        ranges: u32,
    },
    /// Bytes of deliveries that have left the broker, or never will.
    Refill {
        connection: ConnectionId,
        bytes: u64,
    },
    /// The sender has had to make its delivery windows smaller, so from here on it needs small refills too.
    SmallWindows,
    /// Consumers wait for room for deliveries, of which this connection holds some.
    Reclaim(ConnectionId),

    /// The channel does nothing else until it has the [`Answer`].
    Request {
        queue: QueueId,
        from: ChannelId,
        request: QueueRequest,
    },
    /// Answered once everything sent before it has been handled: by the shard, or by what it relays to.
    Fence(ChannelId, Option<Relay>),
    Holder {
        queue: QueueId,
        holder: HolderKey,
        command: HolderCommand,
    },
    /// Asks whether a direct reply-to address is live, here or on this other `node`.
    Probe {
        node: Option<NodeId>,
        address: ReplyAddress,
        from: ChannelId,
    },

    Answer(ChannelId, Answer),
    Notify(Recipient, HolderEvent),
    /// One message: a mandatory direct reply that nobody was waiting for. Comes before the `Stored` that covers
    /// the publish's `number`, if it has one.
    Bounce {
        to: ChannelId,
        number: Option<u64>,
    },

    /// From another node, by way of the shard that accepted its link.
    Packet(Box<Received>),
}

#[derive(Clone, Debug)]
pub(crate) enum Targets {
    Queue(QueueId),
    /// `copies` also counts the queues that the message has on other shards.
    Queues {
        queues: Arc<[QueueId]>,
        copies: u32,
    },
    Reply {
        address: ReplyAddress,
        bounce_to: Option<ChannelId>,
    },
    /// Queues of one other node, in order.
    Remote {
        node: NodeId,
        queues: Arc<[QueueId]>,
        copies: u32,
    },
    RemoteReply(Box<RemoteReply>),
    Replicated(QueueId),
}

#[derive(Clone, Debug)]
pub(crate) struct RemoteReply {
    pub node: NodeId,
    pub address: ReplyAddress,
    pub bounce_to: Option<ChannelId>,
}

impl Targets {
    pub fn len(&self) -> usize {
        if let Self::Queues { queues, .. } | Self::Remote { queues, .. } = self { queues.len() } else { 1 }
    }

    pub fn queues(&self) -> &[QueueId] {
        match self {
            Self::Queue(queue) | Self::Replicated(queue) => std::slice::from_ref(queue),
            Self::Queues { queues, .. } | Self::Remote { queues, .. } => queues,
            Self::Reply { .. } | Self::RemoteReply(_) => &[],
        }
    }

    /// `None` if their shard hosts them.
    #[inline]
    pub fn relay(&self) -> Option<Relay> {
        match self {
            Self::Remote { node, .. } => Some(Relay::Node(*node)),
            Self::RemoteReply(reply) => Some(Relay::Node(reply.node)),
            Self::Replicated(queue) => Some(Relay::Leader(*queue)),
            Self::Queue(_) | Self::Queues { .. } | Self::Reply { .. } => None,
        }
    }

    /// Whether two publishes can share a command. It compares lists by address, so it may miss equal ones.
    #[inline]
    pub fn is_same(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Queue(ours), Self::Queue(theirs)) | (Self::Replicated(ours), Self::Replicated(theirs)) => {
                ours == theirs
            }
            (Self::Queues { queues: ours, .. }, Self::Queues { queues: theirs, .. })
            | (Self::Remote { queues: ours, .. }, Self::Remote { queues: theirs, .. }) => {
                Arc::ptr_eq(ours, theirs)
            }
            _ => false,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Publisher {
    Channel(ChannelId),
    /// It passes on dead letters or delayed messages, and `retries` those that are refused or else drops them.
    Forwarder {
        source: QueueAddress,
        retries: bool,
    },
    /// It acts for a publisher on another node. One answer to it speaks for so many `targets`.
    Session {
        session: ConnectionId,
        kind: PublisherKind,
        targets: u32,
    },
}

/// All that a queue needs to know of a publisher.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum PublisherKind {
    Channel,
    Forwarder { retries: bool },
}

impl Publisher {
    #[inline]
    pub fn kind(self) -> PublisherKind {
        match self {
            Self::Channel(_) => PublisherKind::Channel,
            Self::Forwarder { retries, .. } => PublisherKind::Forwarder { retries },
            Self::Session { kind, .. } => kind,
        }
    }

    #[inline]
    pub fn is_forwarder(self) -> bool {
        self.kind() != PublisherKind::Channel
    }

    pub fn retries(self) -> bool {
        self.kind() == PublisherKind::Forwarder { retries: true }
    }
}

/// Asks to be told of a publish's fate. The messages of one command have consecutive numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Receipt {
    pub publisher: Publisher,
    pub number: u64,
}

impl Receipt {
    /// The receipt of the message that is `offset` further on in the same command.
    #[inline]
    pub fn plus(self, offset: u64) -> Self {
        Self { number: self.number + offset, ..self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Outcome {
    Ack,
    Requeue(RequeueCause),
    Reject,
}

#[derive(Debug)]
pub(crate) enum QueueRequest {
    /// A declare also counts as use, for `x-expires`.
    Count,
    Consume(Box<Subscription>),
    Cancel(HolderKey),
    /// With no holder yet, the queue makes one if it has a message.
    Get {
        subscriber: SubscriberId,
        holder: Option<HolderKey>,
        auto_ack: bool,
    },
    Purge,
    Delete {
        if_unused: bool,
        if_empty: bool,
    },
}

impl QueueRequest {
    pub fn holder(&self) -> Option<HolderKey> {
        match *self {
            Self::Cancel(holder) => Some(holder),
            Self::Get { holder, .. } => holder,
            Self::Count | Self::Consume(_) | Self::Purge | Self::Delete { .. } => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Subscription {
    pub subscriber: SubscriberId,
    pub tag: Arc<str>,
    pub auto_ack: bool,
    pub exclusive: bool,
    /// 0 for no limit.
    pub prefetch: u16,
    /// Whether each delivery also needs a slot of the channel's global prefetch.
    pub borrows: bool,
    /// The slots that it starts with, and may keep.
    pub first_loan: u16,
    pub priority: i64,
    pub timeout: Option<Duration>,
    /// To its client and back, for the advice on its prefetch.
    pub round_trip: Duration,
}

impl Subscription {
    /// For one from another node. A queue adds up its consumers' round trips, which must not overflow.
    pub fn is_well_formed(&self) -> bool {
        self.tag.len() <= u8::MAX.into() && self.round_trip <= Duration::from_millis(MAX_MILLIS)
    }
}

#[derive(Debug)]
pub(crate) enum Answer {
    /// The shard has handled all that the channel sent before the fence.
    Fenced,
    /// Control has carried out the request, and every shard has the topology that results.
    Applied,
    /// The queue delivers no more to that consumer.
    Cancelled,
    Counts {
        messages: u64,
        consumers: u32,
    },
    Subscribed(HolderKey),
    /// With one message.
    Got {
        holder: HolderKey,
        redelivered: bool,
        remaining: u64,
    },
    Empty,
    Purged(u64),
    /// The queue takes no more requests, and waits for control to remove it.
    Deleting {
        queue: QueueId,
        messages: u64,
    },
    /// The queue is no more, and the channel's topology says so by now: run the method again.
    Gone,
    /// Whether anybody waits at that direct reply-to address.
    Probed {
        is_live: bool,
    },
    Error(AmqpError),
}

/// From a channel to the queue of one of its holders.
#[derive(Clone, Copy, Debug)]
pub(crate) enum HolderCommand {
    /// Requeue what it holds, and forget it. `crowded` says that its channel held more than one message.
    /// `blameless`: the channel could not frame a delivery, so none counts as returned.
    Release { crowded: bool, blameless: bool },
    /// Hand back any borrowed slots, and from now on need them or not.
    Borrow(bool),
    /// Slots of global prefetch. Unless it may `keep` them, unused ones go straight back.
    Lend { slots: u32, keep: bool },
    /// Its channel is a proxy, and reports should name this client.
    Attribute(RemoteClient),
}

/// A connection of another node, by its id there.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RemoteClient {
    pub node: NodeId,
    pub connection: ConnectionId,
}

/// From a queue to the channel of one of its holders.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum HolderEvent {
    /// Also when the queue's node cannot be reached.
    QueueDeleted,
    TimedOut(Duration),
    /// It has messages for this many slots of global prefetch.
    Wants(u32),
    Repays(u32),
}
