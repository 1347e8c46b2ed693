//! Quorum queues under a confirming load, through one fault after another.
//!
//! `LEVERET_FAULTS` sets the number of faults, and `LEVERET_FAULT_SEED` chooses them. The timing is the machine's own.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use fastrand::Rng;

use super::load::{Load, QUEUES};
use super::namespaces::{NODES, cut, reconnect, with_cluster};
use super::{leader_of, wait_for_replicas};
use crate::support::{Cluster, Leveret, Signal, free_addresses, overwrite, run};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    Stop,
    Kill,
    Freeze,
    CutOff,
    CannotReceive,
    CannotSend,
    CutFromOne,
    Wipe,
    FlipBits,
    RestoreOldCopy,
    KillAll,
}

const FAULTS: [Fault; 11] = {
    use Fault::*;
    [
        Stop,
        Kill,
        Freeze,
        CutOff,
        CannotReceive,
        CannotSend,
        CutFromOne,
        Wipe,
        FlipBits,
        RestoreOldCopy,
        KillAll,
    ]
};

fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |text| text.parse().expect("a whole number"))
}

#[test]
#[ignore = "needs user namespaces, iproute2 and nftables"]
fn no_fault_loses_a_confirmed_message_or_hides_a_duplicate() {
    with_cluster(|cluster| {
        let mut random = Rng::with_seed(setting("LEVERET_FAULT_SEED", 1));
        let load = Load::start(cluster);
        let mut round = Vec::new();
        for number in 1..=setting("LEVERET_FAULTS", FAULTS.len() as u64) {
            // Every kind comes once in each round.
            if round.is_empty() {
                round.extend(FAULTS);
                random.shuffle(&mut round);
            }
            let (fault, began) = (round.pop().unwrap(), Instant::now());
            // Leaders tend to gather on one node, which must not be left out.
            let leader = leader_of(&cluster[0], random.choice(QUEUES).unwrap());
            let node = (leader + random.choice([0, 0, 0, 0, 1, 2]).unwrap()) % NODES.len();
            let label = format!("fault {number}, {fault:?} on node {node}");
            println!("{label}");
            load.set_circumstances(label);

            fault.begin(cluster, node, &load, &mut random);
            thread::sleep(length(&mut random, number));
            // Otherwise the fault may end in the middle of an election.
            if fault.leaves_the_others_whole() && random.u8(..4) > 0 {
                load.wait_for_progress(others(node));
            }
            fault.end(cluster, node);
            cluster.wait_until_all_serve();
            wait_for_replicas(cluster, QUEUES.len());
            load.wait_for_progress(NODES);
            cluster.iter_mut().for_each(Leveret::assert_running);
            println!("    healed {:.1?} after it began", began.elapsed());
        }
        load.finish();
    });
}

#[test]
fn a_rolling_restart_loses_nothing_and_nacks_nothing() {
    let mut cluster = Cluster::prepare(&[]);
    for (node, address) in free_addresses::<3>().iter().enumerate() {
        cluster.set_flags(node, &["--amqp", &address.to_string()]);
    }
    cluster.start_all();
    let load = Load::start(&cluster);
    for node in NODES {
        load.wait_for_progress(NODES);
        load.set_circumstances(format!("the restart of node {node}"));
        cluster[node].stop();
        load.wait_for_progress(others(node));
        cluster[node].restart();
    }
    load.wait_for_progress(NODES);
    load.finish();
}

fn others(node: usize) -> [usize; 2] {
    [1, 2].map(|offset| (node + offset) % NODES.len())
}

/// After the first round, some outlast a link's 5 s of silence, or the 13 s after which a lone node closes its clients.
fn length(random: &mut Rng, number: u64) -> Duration {
    let kinds = if number <= FAULTS.len() as u64 { 16 } else { 20 };
    Duration::from_millis(match random.u8(..kinds) {
        ..16 => random.u64(..1500),
        16..19 => random.u64(2500..7000),
        _ => random.u64(12_000..17_000),
    })
}

impl Fault {
    fn begin(self, cluster: &mut Cluster, node: usize, load: &Load, random: &mut Rng) {
        let (copy, data) = (cluster[node].path("copy"), cluster[node].data_dir());
        match self {
            Self::Stop => cluster[node].stop(),
            Self::Kill => cluster[node].kill(),
            Self::Freeze => cluster[node].signal(Signal::STOP),
            Self::CutOff => others(node).into_iter().for_each(|other| cut_both_ways(node, other)),
            Self::CannotReceive => others(node).into_iter().for_each(|other| cut(other, node)),
            Self::CannotSend => others(node).into_iter().for_each(|other| cut(node, other)),
            Self::CutFromOne => cut_both_ways(node, random.choice(others(node)).unwrap()),
            Self::Wipe => {
                cluster[node].kill();
                fs::remove_dir_all(data).unwrap();
            }
            Self::FlipBits => {
                cluster[node].kill();
                flip_bits(&cluster[node], random);
            }
            Self::RestoreOldCopy => {
                // A copy that is kept is from many faults ago when it is next used.
                let keeps_copy = random.bool();
                if !copy.exists() {
                    cluster[node].kill();
                    copy_directory(&data, &copy);
                    cluster[node].restart();
                    load.wait_for_progress(NODES);
                }
                cluster[node].kill();
                fs::remove_dir_all(&data).unwrap();
                if keeps_copy { copy_directory(&copy, &data) } else { fs::rename(copy, data).unwrap() }
            }
            Self::KillAll => {
                cluster.iter().for_each(|broker| broker.signal(Signal::KILL));
                cluster.iter_mut().for_each(|broker| _ = broker.wait());
            }
        }
    }

    fn leaves_the_others_whole(self) -> bool {
        !matches!(self, Self::CutFromOne | Self::KillAll)
    }

    fn end(self, cluster: &mut Cluster, node: usize) {
        match self {
            Self::Stop | Self::Kill | Self::Wipe | Self::FlipBits | Self::RestoreOldCopy => {
                cluster[node].restart()
            }
            Self::Freeze => cluster[node].signal(Signal::CONT),
            Self::CutOff | Self::CannotReceive | Self::CannotSend | Self::CutFromOne => reconnect(),
            Self::KillAll => cluster.start_all(),
        }
    }
}

fn cut_both_ways(one: usize, other: usize) {
    cut(one, other);
    cut(other, one);
}

fn copy_directory(from: &Path, to: &Path) {
    run(Command::new("cp").arg("--archive").args([from, to])).success();
}

/// Harms the longest file of one kind, at bytes that are in use: a journal is made long before it is written.
fn flip_bits(broker: &Leveret, random: &mut Rng) {
    let longest = |prefix| Some(broker.files(prefix).into_iter().next()?.0);
    let mut files: Vec<PathBuf> =
        ["journal", "checkpoint", "segment"].into_iter().filter_map(longest).collect();
    files.push(broker.data_dir().join("topology.redb"));
    // The file and its contents vary from run to run, and must not change the faults that follow.
    let mut random = random.fork();
    let path = random.choice(files).unwrap();
    let bytes = fs::read(&path).unwrap();
    let written = bytes.iter().rposition(|&byte| byte != 0).unwrap_or(0);
    let places = std::iter::repeat_with(|| random.usize(..=written)).take(10_000);
    let places: Vec<_> = places.filter(|&at| bytes.get(at).is_some_and(|&byte| byte != 0)).take(3).collect();
    for &at in &places {
        overwrite(&path, at as u64, &[bytes[at] ^ (1 << random.u8(..8))]);
    }
    println!("    at {places:?} of {written} in {}", path.file_name().unwrap().display());
}
