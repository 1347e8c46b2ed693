//! The Prometheus endpoints, and what is built on them.

mod bottlenecks;
mod dashboards;
mod figures;
mod outages;
mod prometheus;
mod replicas;
mod series;
mod views;
