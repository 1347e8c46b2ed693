//! Runs a range of seeds. A seed that is run alone is traced.

use std::collections::BTreeSet;
use std::ops::Range;

use leveret_sim::Coverage;

/// Fails if any seed does, or if the `usual` seeds between them never meet one of `events`.
pub fn sweep(usual: Range<u64>, run: fn(u64, bool) -> Coverage, events: &[&str]) -> Coverage {
    let seeds = crate::seeds(usual.clone());
    let trace = seeds.end - seeds.start == 1;
    let (mut total, mut failed) = (Coverage::new(), Vec::new());
    for seed in seeds.clone() {
        match std::panic::catch_unwind(|| run(seed, trace)) {
            Ok(coverage) => coverage.into_iter().for_each(|(event, n)| *total.entry(event).or_default() += n),
            Err(_) => {
                eprintln!("replay that with LEVERET_SEEDS={seed}");
                failed.push(seed);
            }
        }
    }
    println!("{total:#?}");
    assert!(failed.is_empty(), "{} seeds failed: {failed:?}", failed.len());
    if seeds == usual {
        assert_met(events, &total);
    }
    total
}

pub fn assert_met(events: &[&str], met: &Coverage) {
    let missed: Vec<_> = events.iter().filter(|&event| met.get(event).is_none_or(|&n| n == 0)).collect();
    assert!(missed.is_empty(), "no seed met {missed:?}");
}

pub fn assert_replays(usual: Range<u64>, trace_hash: fn(u64) -> u64) {
    let mut hashes = BTreeSet::new();
    for seed in crate::seeds(usual) {
        let hash = trace_hash(seed);
        assert_eq!(hash, trace_hash(seed), "seed {seed} ran differently the second time");
        assert!(hashes.insert(hash), "seed {seed} has the trace of another seed");
    }
}
