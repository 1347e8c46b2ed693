//! What shards say to each other.
//!
//! Commands between two shards arrive once and in order, in batches. A shard talks to itself the same
//! way, so a client cannot tell where a queue lives. Only message bytes need credit; every other command
//! is bounded by work that was already admitted.

mod batch;
mod command;
mod destinations;
mod holding;
mod outbox;
mod pause;
mod reply_address;
#[cfg(test)]
mod tests;

pub use batch::Batch;
pub(crate) use command::*;
pub(crate) use destinations::Destinations;
pub(crate) use holding::{Claim, HolderRole, Holding};
pub(crate) use outbox::{
    DELIVERY_OVERHEAD, DELIVERY_WINDOW, MIN_DELIVERY_WINDOW, Outbox, ShardSet, delivery_cost,
};
pub(crate) use pause::{Creditor, Pause, Relay, RemoteTarget};
pub(crate) use reply_address::ReplyAddress;
