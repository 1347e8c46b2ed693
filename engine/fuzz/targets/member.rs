#![no_main]

use leveret_fuzz::cluster::member::{self, MemberCase};

libfuzzer_sys::fuzz_target!(|case: MemberCase| {
    member::check(&case);
});
