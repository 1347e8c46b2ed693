//! A data directory of format version 1 stays readable.
//!
//! The files in `version-1` must never be made again. A broker on two shards loaded `definitions.json`, took the
//! "first" messages and was stopped, then took the "second" ones and was killed: that left `killed`. One more
//! start, message and stop left `stopped`. Between them they hold every kind of frame, journal entry, set,
//! place, flag and topology record that `docs/storage.md` specifies.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, SystemTime};

use serde_json::Value;

use crate::support::*;

/// When the first message was published, since the Unix epoch.
const WRITTEN: Duration = Duration::from_secs(1_798_274_697);
const ACKED: [u64; 3] = [1, 3, 4];

fn saved(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/broker/version-1").join(name)
}

fn start_on(name: &str) -> Leveret {
    let mut broker = Leveret::prepare(&["--shards", "3"]);
    run(Command::new("cp").arg("-R").arg(saved(name)).arg(broker.data_dir())).success();
    run(leveret().args(["verify", "--data-dir"]).arg(broker.data_dir())).success();
    let report = run(leveret().args(["repair", "--data-dir"]).arg(broker.data_dir())).success();
    assert_contains(&report, "nothing was changed");
    broker.restart();
    broker
}

#[test]
fn what_a_kill_left_is_read() {
    let broker = start_on("killed");
    wait_until("the outcome to be logged", || broker.log().contains("had format version 1"));
    assert!(!broker.log().contains("was clean"));
    check_definitions(&broker);
    check_backlog(&broker, 70, 70);
    check_messages(&broker);
    check_marks(&broker);
}

#[test]
fn what_a_clean_stop_left_is_read() {
    let broker = start_on("stopped");
    check_definitions(&broker);
    check_backlog(&broker, 71, 70);
    check_messages(&broker);
    check_marks(&broker);
}

fn check_definitions(broker: &Leveret) {
    let loaded: Value = serde_json::from_slice(&fs::read(saved("definitions.json")).unwrap()).unwrap();
    let exported = broker.api().get("/api/definitions").expect(200).json();
    for (section, entries) in loaded.as_object().unwrap() {
        for entry in entries.as_array().unwrap() {
            let has_it =
                |found: &Value| entry.as_object().unwrap().iter().all(|(key, value)| found[key] == *value);
            assert!(
                exported[section].as_array().unwrap().iter().any(has_it),
                "{entry} in {}",
                exported[section]
            );
        }
    }
    for user in ["sha256", "sha512", "md5"] {
        Amqp::try_connect(broker.address("amqp"), user, "secret", "shop").unwrap().close();
    }
    // With no record of the ids in use, this would be given that of a stored queue.
    assert_eq!(broker.amqp().declare("new"), 0);
}

fn check_backlog(broker: &Leveret, end: u64, flagged_below: u64) {
    let numbers = (0..end).filter(|number| !ACKED.contains(number));
    let expected: Vec<_> = numbers.map(|number| (number, number < flagged_below)).collect();
    let queue = broker.api().get("/api/queues/%2F/backlog").expect(200).json();
    assert_eq!(queue["message_bytes"], 600 * expected.len());

    let mut client = broker.amqp();
    let backlog = std::iter::from_fn(|| client.get("backlog"));
    assert_eq!(Vec::from_iter(backlog.map(|got| (number_of(&got.body), got.redelivered))), expected);
}

fn check_messages(broker: &Leveret) {
    let queue = broker.api().get("/api/queues/%2F/priorities").expect(200).json();
    let published =
        SystemTime::now() - Duration::from_secs_f64(queue["oldest_ready_age_seconds"].as_f64().unwrap());
    assert!(published.duration_since(SystemTime::UNIX_EPOCH).unwrap().abs_diff(WRITTEN) < DEADLINE);

    let mut client = broker.amqp();
    assert_eq!(client.drain("priorities"), ["first high", "second high", "first low", "second low"]);
    for run in ["first", "second"] {
        let delivery = client.get("mixed").unwrap();
        assert_eq!((&*delivery.exchange, &*delivery.routing_key), ("events", run));
        let headers = delivery.properties().headers.unwrap();
        assert_eq!(Vec::from_iter(headers.iter()), [(&b"run"[..], run.into())], "BCC stays hidden");
        assert!(delivery.body == numbered(7, 5000));
    }
    assert!(client.get("mixed").is_none(), "the transient and the expired are gone");
    client.try_publish("events", "third", &persistent(), b"still bound").unwrap();
    assert_eq!(client.drain("mixed"), ["still bound"]);

    // The count goes on only if the broker knows the header to be its own.
    let rejected = client.get("rejected").unwrap();
    client.nack(rejected.tag, false);
    let again = wait_for("the dead letter", || client.get("rejected"));
    let deaths = leveret_core::topology::json::from_table(again.properties().headers.unwrap());
    assert_eq!(deaths["x-death"][0]["count"], 2);
}

fn check_marks(broker: &Leveret) {
    let mut client = broker.amqp();
    for run in ["first", "second"] {
        let retry = wait_for("a retry", || client.get("retries"));
        let count =
            retry.properties().headers.and_then(|headers| headers.get("x-delivery-count")?.as_integer());
        assert_eq!((retry.text(), count), (run, Some(1)));
        assert_eq!(wait_for("a delayed message", || client.get("delayed")).text(), run);
    }

    let mut client = broker.amqp();
    client.consume("suspects", 10);
    let suspect = client.delivery();
    assert_eq!((suspect.text(), client.ready("suspects")), ("a", 1), "suspects go out one at a time");
    client.ack(suspect.tag);
    assert_eq!(client.delivery().text(), "b");
}
