#![no_main]

use leveret_fuzz::cluster::{self, Forgery, Script};

libfuzzer_sys::fuzz_target!(|forgeries: Vec<Forgery>| {
    cluster::check(Script::Replication, &forgeries);
});
