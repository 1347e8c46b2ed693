//! What the fuzz targets check: a module for each. `docs/testing.md` says how to run them.
//!
//! A module's `check` panics if an input breaks a promise. It needs no fuzzer, so tests call it too.

pub mod cluster;
pub mod connection;
pub mod frames;
pub mod links;
pub mod recovery;
pub mod tables;

/// Fails if `work` ever holds more than `limit` bytes.
///
/// libFuzzer sees allocations only through a sanitizer, so it would miss a huge one that is never touched.
fn within_memory<T>(limit: u64, work: impl FnOnce() -> T) -> T {
    let mut outcome = None;
    let peak = allocation_counter::measure(|| outcome = Some(work())).bytes_max;
    assert!(peak <= limit, "{peak} bytes were allocated at once");
    outcome.expect("the work has run")
}
