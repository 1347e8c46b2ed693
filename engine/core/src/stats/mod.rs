//! What the message path records: plain integers, owned by one shard and read only by reports.

mod activity;
mod clients;
mod exchanges;
mod figures;
mod histogram;
mod meter;
mod outcomes;
mod quantiles;
mod queue;
mod series;
mod series_quota;
mod shard;

pub use clients::{ChannelCounts, Traffic, VhostFigures};
pub(crate) use clients::{ChannelStats, ConnectionStats, Gain, VhostStats};
pub use exchanges::ExchangeCounts;
pub(crate) use exchanges::ExchangeStats;
pub use figures::Figure;
pub use histogram::{ACK_BATCH_BOUNDS, Buckets, LATENCY_BOUNDS, Latency, LatencyBuckets, SIZE_BOUNDS};
pub use quantiles::Quantiles;
pub use queue::{QueueCounters, QueueRates, QueueStats};
pub use series::{Claim, QueueLatencies, SeriesReport};
pub use series_quota::SeriesQuota;
pub use shard::{Departed, ReplicationStats, ShardCounters, ShardRates, ShardStats};
