//! Every decision that the broker makes. Internal to Leveret.
//!
//! Nothing here does I/O, reads a clock or starts a thread: time and randomness are passed in, and
//! effects are handed out as plain data. The engine and the simulator drive the same code.

pub mod access;
mod budget;
pub mod cluster;
mod connection;
mod context;
pub mod control;
mod delay;
mod forward;
mod hosted;
mod link;
pub mod log;
mod partial_bodies;
pub mod planning;
mod progress;
mod queue;
mod registry;
pub mod report;
pub mod routing;
mod settings;
mod shard;
pub mod stats;
mod stop;
pub mod store;
pub mod topology;
mod turns;
pub mod types;
mod waiting;

pub use budget::{MemoryHeld, MemoryUse};
pub use connection::{Peer, WriteBuffer};
pub use context::Alarm;
pub use link::Batch;
pub use settings::ClientSettings;
pub use shard::{Effect, Event, Shard, ShardConfig, Socket};
pub use stop::{StopSequence, StopStep};
pub use types::MAX_SHARDS;
#[cfg(feature = "checks")]
pub use {
    cluster::replicated::{Promise, ReplicaContents, ReplicaState},
    shard::LeakCheck,
};
