//! Runs the core on threads, sockets and files. Internal to Leveret.
//!
//! | Module | Job |
//! |---|---|
//! | `engine` | Starts and stops all the threads |
//! | `startup` | Reads the data directory, and finds out whether a member must rejoin its cluster |
//! | `config` | What the engine is started with, and why a start may fail |
//! | `net`, `tls` | Accept connections, and name the user of a client certificate |
//! | `cluster` | The thread that dials and accepts other nodes, and has them prove the secret |
//! | `shell` | A shard's thread: its executor, sockets and timer |
//! | `disk` | The data directory, and the threads that carry out each store's requests |
//! | `control` | The thread that writes the topology |
//! | `watchdog` | The thread that raises alarms and has memory released |
//! | `shared` | What all those threads can reach: the inboxes, the clock and the first failure |
//! | `handle`, `metrics` | How the server asks the shards for reports, and their Prometheus form |

mod cluster;
mod config;
pub mod control;
pub mod disk;
mod engine;
mod handle;
pub mod metrics;
mod net;
mod shared;
mod shell;
mod startup;
mod tls;
mod watchdog;

pub use cluster::{Calls, ClusterConfig};
pub use config::{EngineConfig, EngineError};
pub use engine::{Engine, choose_runtime};
pub use handle::{Handle, Pager, Stopped};
pub use net::descriptors;
pub use shared::ResourceUsage;
pub use shell::{Runtime, RuntimeChoice, prepare_process};
pub use tls::{LoginFrom, certificate_expiry};
pub use watchdog::available_memory;
