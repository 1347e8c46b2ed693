//! What a shard says about itself, as plain data. Metrics, the management API and the live page all read these,
//! and those that the management API needs travel between the nodes of a cluster.

mod browse;
mod connection;
mod diagnosis;
mod queue;
mod replica;
mod shard;

pub(crate) use browse::Span;
pub use browse::{Browse, BrowseStep, BrowsedMessage, MessageHandle};
pub use connection::{ChannelReport, ConnectionReport, ConnectionState};
pub use diagnosis::{Advice, Bottleneck, Diagnosis};
pub use queue::{
    ConsumerReport, ConsumerState, HeldMessage, MessagePreview, Peek, PeekedMessage, QueueDetail,
    QueueReport, UnackedMessage, Window,
};
pub use replica::{LogEnd, ReplicaReport, ReplicationTotals};
pub use shard::{ChannelTotals, QueueTotals, ShardReport};
