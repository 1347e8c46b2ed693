//! What makes several nodes one broker. A node outside a cluster uses none of it.

pub mod balance;
mod codec;
pub(crate) mod consensus;
pub mod peer;
pub(crate) mod remote;
pub(crate) mod replicated;
