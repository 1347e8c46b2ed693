//! The targets' checks without a fuzzer: on their seeds, and on what fuzzing has found.

use arbitrary::{Arbitrary, Unstructured};
use leveret_core::types::Message;
use leveret_fuzz::cluster::member::{self, MemberCase};
use leveret_fuzz::cluster::{self, Outcome, Script};
use leveret_fuzz::recovery::{Edit, FileChange, LastExit, Patch, RecoveryCase};
use leveret_fuzz::{connection, frames, links, recovery, tables};

#[test]
fn every_seed_passes() {
    frames::seeds().iter().for_each(|seed| frames::check(seed));
    tables::seeds().iter().for_each(|seed| tables::check(seed));
    connection::seeds().iter().for_each(|seed| connection::check(seed));
}

#[test]
fn a_link_survives_a_change_to_any_byte_of_its_stream() {
    for seed in links::seeds() {
        for (at, flip) in (0..seed.len()).flat_map(|at| [0, 1, 0x10, 0xff].map(|flip| (at, flip))) {
            let mut stream = seed.clone();
            stream[at] ^= flip;
            links::check(&stream);
        }
    }
}

#[test]
fn an_undamaged_directory_starts() {
    for (shards, last_exit) in (0..).zip([LastExit::KilledEarly, LastExit::KilledLate, LastExit::Stopped]) {
        assert_eq!(recovery::check(&RecoveryCase { last_exit, shards, edits: Vec::new() }), Ok(()));
    }
}

#[test]
fn random_damage_is_refused_or_harmless() {
    for seed in 0..200 {
        let mut bytes = [0; 64];
        fastrand::Rng::with_seed(seed).fill(&mut bytes);
        _ = recovery::check(&RecoveryCase::arbitrary(&mut Unstructured::new(&bytes)).unwrap());
    }
}

fn assert_repairable(last_exit: LastExit, shards: u8, edits: Vec<Edit>) {
    assert!(
        recovery::check(&RecoveryCase { last_exit, shards, edits }).is_err_and(|error| error.is_damage())
    );
}

fn edit(last_exit: LastExit, name: &str, change: FileChange) -> Edit {
    let file = last_exit.files().keys().position(|file| file == name).unwrap();
    Edit { file: file as u8, change }
}

/// Forges the first frame that holds `landmark`, at `distance` bytes from there.
fn forge_near(last_exit: LastExit, landmark: &[u8], distance: isize, patch: Patch) -> Edit {
    let find = |bytes: &[u8]| bytes.windows(landmark.len()).position(|window| window == landmark);
    let (name, found) =
        last_exit.files().iter().find_map(|(name, bytes)| Some((name, find(bytes)?))).unwrap();
    let before = &last_exit.files()[name][..found];
    let frame_starts: Vec<_> = (0..found).filter(|&start| before[start..].starts_with(b"LVRT")).collect();
    let frame = frame_starts.len() - 1;
    let at = (found - frame_starts[frame]).strict_add_signed(distance);
    edit(last_exit, name, FileChange::Forge { frame: frame as u8, at: at as u16, patch })
}

#[test]
fn a_segment_named_for_epoch_0_is_not_taken_into_a_checkpoint() {
    let rename = edit(LastExit::Stopped, "segment-3-0-1", FileChange::Rename { part: 0, number: 0 });
    let remove = edit(LastExit::Stopped, "checkpoint-3-0", FileChange::Remove);
    assert_repairable(LastExit::Stopped, 0, vec![rename, remove]);
}

#[test]
fn a_record_that_misstates_the_length_of_its_large_body_is_damage() {
    let length_and_time = [&(Message::SHARE_FROM as u32).to_le_bytes()[..], &250_u64.to_le_bytes()].concat();
    let forge = forge_near(LastExit::KilledLate, &length_and_time, 0, Patch::U32(204));
    assert_repairable(LastExit::KilledLate, 2, vec![forge]);
}

#[test]
fn a_block_said_to_run_past_its_segment_is_damage_to_a_repair_too() {
    // In an index, a block's length comes just before its segment's epoch, shard and serial number.
    let segment = [&3_u64.to_le_bytes()[..], &0_u16.to_le_bytes(), &1_u64.to_le_bytes()].concat();
    let forge = forge_near(LastExit::Stopped, &segment, -4, Patch::U32(1 << 16));
    assert_repairable(LastExit::Stopped, 0, vec![forge]);
}

#[test]
fn the_scripts_of_a_cluster_do_their_work_when_nothing_is_forged() {
    // One message is published, and one node removed.
    assert_eq!(
        cluster::check(Script::Control, &[]),
        Outcome { deliveries: 1, members: 2, ..Outcome::default() }
    );
    assert!(cluster::check(Script::Remote, &[]).deliveries > 2);
    let Outcome { deliveries, has_transferred, has_mended, .. } = cluster::check(Script::Replication, &[]);
    assert!(deliveries > 20 && has_transferred && has_mended);
}

#[test]
fn a_members_undamaged_directory_has_all_that_it_had_stored() {
    for has_restarted in [false, true] {
        // Of eight messages one was acked, and the check publishes another.
        assert_eq!(member::check(&MemberCase { has_restarted, edits: Vec::new() }), 8);
    }
}
