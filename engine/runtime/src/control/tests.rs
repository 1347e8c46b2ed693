use std::fs;

use futures_lite::future::block_on;
use leveret_core::access;
use leveret_core::control::{Call, ControlRequest, Notice};
use leveret_core::topology::{Binding, Change, Destination, ExchangeSpec, QueueSpec, VhostInfo};
use leveret_core::types::ShardId;

use super::database::{FORMAT, FORMAT_TABLE};
use super::file::{FILE_NAME, LOG_NAME};
use super::*;

/// Shards that apply every update at once.
struct PromptShards(ControlHandle);

impl Surroundings for PromptShards {
    fn now(&self) -> Now {
        Now::default()
    }

    fn notify(&self, shard: ShardId, notice: Notice) {
        if let Notice::Update(update) = notice {
            let request = ControlRequest::Applied { shard, version: update.topology.version() };
            self.0.call(Call { request, reply_to: None });
        }
    }

    fn restart(&self) {
        unreachable!("only a node of a cluster restarts");
    }

    fn fail(&self, cause: String) {
        panic!("{cause}");
    }
}

fn start(dir: &Path) -> ControlThread {
    let opened = ControlThread::open(dir, 2, &Default::default()).unwrap();
    let shards = PromptShards(opened.handle());
    opened.spawn(u64::MAX, shards).unwrap()
}

fn declare(control: &ControlThread, name: &str, durable: bool) -> u64 {
    let queue = QueueSpec { name: name.into(), durable, ..QueueSpec::default() };
    block_on(control.handle.submit(vec![Change::DeclareQueue { vhost: "/".into(), queue }])).unwrap();
    control.handle.topology().queue_named("/", name).unwrap().address.id.0
}

fn declare_transient_exchange(control: &ControlThread, name: &str) {
    let exchange = ExchangeSpec { name: name.into(), kind: "fanout".into(), ..ExchangeSpec::default() };
    block_on(control.handle.submit(vec![Change::DeclareExchange { vhost: "/".into(), exchange }])).unwrap();
}

/// Which of the exchanges `a`, `b` and `c` a start would find, given these bytes of the two files.
fn exchanges_in(database: &[u8], log: &[u8]) -> String {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join(FILE_NAME), database).unwrap();
    fs::write(dir.path().join(LOG_NAME), log).unwrap();
    let topology = TopologyFile::read(dir.path(), &Default::default()).unwrap();
    ["a", "b", "c"].into_iter().filter(|name| topology.vhost("/").unwrap().exchange(name).is_some()).collect()
}

fn refusal(dir: &Path) -> String {
    ControlThread::open(dir, 1, &Default::default()).err().expect("the file is refused").to_string()
}

fn admits_guest(topology: &Topology) -> bool {
    access::log_in(topology, &Default::default(), Some(("guest", Some(b"guest"))), true).is_ok()
}

#[test]
fn a_new_broker_has_guest_and_writes_nothing() {
    let dir = tempfile::tempdir().unwrap();
    let control = start(dir.path());
    assert!(admits_guest(&control.handle.topology()));
    control.stop();
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 0);
}

#[test]
fn an_answered_change_survives_a_crash_and_no_id_is_reused() {
    let (dir, crashed) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let control = start(dir.path());
    let kept = declare(&control, "kept", true);
    let lost = declare(&control, "lost", false);
    fs::copy(dir.path().join(FILE_NAME), crashed.path().join(FILE_NAME)).unwrap();
    control.stop();

    let control = start(crashed.path());
    let topology = control.handle.topology();
    assert_eq!(topology.queues().map(|queue| queue.address.id.0).collect::<Vec<_>>(), [kept]);
    assert!(admits_guest(&topology));
    assert!(declare(&control, "lost", false) > lost);
    control.stop();
}

#[test]
fn a_transient_exchange_is_logged_and_the_next_commit_takes_it_in() {
    let dir = tempfile::tempdir().unwrap();
    let read = |name| fs::read(dir.path().join(name)).unwrap();
    let control = start(dir.path());
    declare(&control, "q", true);
    let before = read(FILE_NAME);
    ["a", "b", "c"].into_iter().for_each(|name| declare_transient_exchange(&control, name));
    assert!(read(FILE_NAME) == before, "the database was written, and so synced");

    let log = read(LOG_NAME);
    let lines: Vec<_> = log.split_inclusive(|&byte| byte == b'\n').collect();
    assert_eq!(exchanges_in(&before, &log), "abc");
    assert_eq!(exchanges_in(&before, &log[..log.len() - 5]), "ab");
    assert_eq!(exchanges_in(&before, &[lines[0], lines[2]].concat()), "a");

    let binding = Binding::new("a", Destination::Queue("q".into()), "", Default::default());
    let delete = Change::DeleteExchange { vhost: "/".into(), name: "b".into(), if_unused: false };
    block_on(control.handle.submit(vec![Change::Bind { vhost: "/".into(), binding }, delete])).unwrap();
    assert_eq!(exchanges_in(&read(FILE_NAME), b""), "ac");
    assert_eq!(exchanges_in(&read(FILE_NAME), &log), "ac", "a power cut can bring the old log back");

    declare_transient_exchange(&control, "b");
    control.stop();
    assert_eq!(exchanges_in(&read(FILE_NAME), b""), "abc");
    assert!(!dir.path().join(LOG_NAME).exists());
}

#[test]
fn a_stopped_thread_says_so() {
    let dir = tempfile::tempdir().unwrap();
    let control = start(dir.path());
    let handle = control.handle.clone();
    control.stop();
    let result = block_on(handle.submit(vec![Change::PutVhost(VhostInfo::new("late"))]));
    assert!(matches!(result, Err(ChangeError::Stopped)));
}

#[test]
fn a_newer_format_is_refused() {
    let dir = tempfile::tempdir().unwrap();
    let database = redb::Database::create(dir.path().join(FILE_NAME)).unwrap();
    let transaction = database.begin_write().unwrap();
    transaction.open_table(FORMAT_TABLE).unwrap().insert((), FORMAT + 1).unwrap();
    transaction.commit().unwrap();
    drop(database);
    assert!(refusal(dir.path()).ends_with("Run a newer Leveret"));
}

#[test]
fn a_damaged_file_is_refused_after_a_crash_as_after_a_stop() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join(FILE_NAME);
    let control = start(dir.path());
    declare(&control, "earlier", true);
    declare(&control, "needle", true);
    let crashed = fs::read(&path).unwrap();
    control.stop();
    for whole in [crashed, fs::read(&path).unwrap()] {
        let mut flipped = whole.clone();
        for at in (0..whole.len()).filter(|&at| whole[at..].starts_with(b"needle")) {
            flipped[at] ^= 1;
        }
        for damaged in [&flipped[..], &whole[..whole.len() / 2], &[]] {
            fs::write(&path, damaged).unwrap();
            assert!(TopologyFile::read(dir.path(), &Default::default()).is_err());
            assert!(refusal(dir.path()).contains(FILE_NAME));
        }
    }
}
