//! The vocabulary that every other module shares.

mod causes;
mod error;
pub(crate) mod headers;
mod ids;
mod message;
mod original_address;
mod queue_status;
mod random;
mod ranges;
mod record;
mod ring;
mod schedule;
mod short_bytes;
mod tally;
mod time;
mod wait_list;

pub use causes::{DeathReason, ForwardCause, RequeueCause};
pub use error::AmqpError;
pub use ids::{ChannelId, ClusterId, ConnectionId, ExchangeId, MAX_SHARDS, NodeId, QueueId, ShardId};
pub use message::{Body, Message, MessageFlags, SharedBody};
pub use original_address::{History, OriginalAddress};
pub use queue_status::QueueStatus;
pub(crate) use random::Random;
pub(crate) use ranges::Coalesce;
pub use record::{Record, RecordBuf, RecordIter, RecordList};
pub(crate) use record::{RecordHead, SplitRecord};
pub(crate) use ring::Ring;
pub(crate) use schedule::Schedule;
pub(crate) use short_bytes::same_bytes;
pub(crate) use tally::Tally;
pub(crate) use time::ClockOffset;
pub(crate) use time::MAX_MILLIS;
pub use time::{Now, Time, WallTime};
pub(crate) use wait_list::WaitList;
