//! What the clients of other nodes see when a quorum queue's leader dies. Each queue begins on node `a`.

use std::time::Instant;

use leveret_wire::method::ExchangeDeclare;
use leveret_wire::{Properties, TableBuf};

use super::{leader_of, quorum, wait_for_replicas};
use crate::extensions::{HOUR, assert_waited, delivery_count, header};
use crate::support::{Amqp, Cluster, Delivery, Signal, persistent, wait_for, wait_until};

/// Declares `jobs`, which dead-letters into `dead`.
fn start_with(arguments: TableBuf) -> Cluster {
    let cluster = Cluster::start();
    let mut client = cluster[0].amqp();
    client.declare_with("dead", &quorum());
    let arguments = arguments.with("x-dead-letter-exchange", "").with("x-dead-letter-routing-key", "dead");
    client.declare_with("jobs", &arguments);
    wait_for_replicas(&cluster, 2);
    assert_eq!(leader_of(&cluster[1], "jobs"), 0);
    cluster
}

fn consumer(cluster: &Cluster, node: usize, queue: &str, prefetch: u16) -> Amqp {
    let mut client = cluster[node].amqp();
    client.consume(queue, prefetch);
    client
}

fn flagged(delivery: &Delivery) -> (&str, bool) {
    (delivery.text(), delivery.redelivered)
}

#[track_caller]
fn dead_letter(cluster: &Cluster) -> [String; 2] {
    let letter = consumer(cluster, 2, "dead", 1).delivery();
    [letter.text(), header(&letter, "x-last-death-reason").unwrap().as_str().unwrap()].map(String::from)
}

#[test]
fn a_consumer_keeps_its_tags_and_its_messages_and_its_acks_count() {
    for signal in [Signal::KILL, Signal::STOP, Signal::TERM] {
        let cluster = start_with(quorum());
        let (mut worker, mut publisher) = (consumer(&cluster, 1, "jobs", 3), cluster[2].amqp());
        publisher.publish_all("jobs", ["acked meanwhile", "acked after", "kept", "waiting"]);
        let [meanwhile, after, _] = [(); 3].map(|()| worker.delivery());

        cluster[0].signal(signal);
        worker.ack(meanwhile.tag);
        publisher.publish_all("jobs", ["new", "newer"]);
        let waiting = worker.delivery();
        assert_eq!((waiting.text(), waiting.tag), ("waiting", 4));
        assert_eq!(publisher.ready("jobs"), 2, "the prefetch is full, and nothing has returned");
        worker.ack(after.tag);
        assert_eq!(worker.delivery().text(), "new");

        worker.ack(waiting.tag);
        assert_eq!(worker.delivery().text(), "newer");
        worker.close();
        let mut left = cluster[2].amqp().drain("jobs");
        left.sort();
        assert_eq!(left, ["kept", "new", "newer"]);
    }
}

#[test]
fn publishes_that_were_under_way_are_stored_once_and_in_order() {
    let mut cluster = start_with(quorum());
    let mut publisher = cluster[1].amqp();
    let bodies: Vec<_> = (0..600).map(|number| number.to_string()).collect();
    for (number, body) in bodies.iter().enumerate() {
        publisher.try_publish("", "jobs", &persistent(), body.as_bytes()).unwrap();
        if number == 300 {
            publisher.try_notice().unwrap();
            cluster[0].kill();
        }
    }
    assert_eq!(publisher.try_confirms(), Ok(0));
    assert_eq!(publisher.ready("jobs"), 600);
    let mut worker = consumer(&cluster, 2, "jobs", 0);
    bodies.iter().for_each(|body| assert_eq!(worker.delivery().text(), body));
}

#[test]
fn what_the_leaders_own_clients_held_comes_again_flagged_and_is_not_charged() {
    let mut cluster = start_with(quorum().with("x-delivery-limit", 0));
    let mut lost = consumer(&cluster, 0, "jobs", 1);
    lost.publish("jobs", "held");
    assert_eq!(flagged(&lost.delivery()), ("held", false));
    let mut standby = consumer(&cluster, 1, "jobs", 1);
    cluster[0].kill();
    assert_eq!(flagged(&standby.delivery()), ("held", true));
}

#[test]
fn delivery_counts_carry_over() {
    let mut cluster = start_with(quorum().with("x-delivery-limit", 2));
    let mut worker = consumer(&cluster, 1, "jobs", 1);
    worker.publish("jobs", "poison");
    let first = worker.delivery();
    worker.nack(first.tag, true);
    let second = worker.delivery();

    cluster[0].kill();
    worker.nack(second.tag, true);
    let third = worker.delivery();
    assert_eq!([&first, &second, &third].map(delivery_count), [0, 1, 2]);
    worker.nack(third.tag, true);
    assert_eq!(dead_letter(&cluster), ["poison", "delivery_limit"]);
}

#[test]
fn a_retry_waits_as_long_as_it_would_have() {
    let mut cluster = start_with(quorum().with("x-delayed-retry-min", 3000));
    let mut worker = consumer(&cluster, 1, "jobs", 1);
    worker.publish("jobs", "flaky");
    let (flaky, failed) = (worker.delivery(), Instant::now());
    worker.nack(flaky.tag, true);
    worker.ready("jobs");

    cluster[0].kill();
    let again = worker.delivery();
    assert_eq!((flagged(&again), delivery_count(&again)), (("flaky", true), 1));
    assert_waited(failed, 3000);
}

#[test]
fn an_ack_deadline_still_takes_a_message_back() {
    let mut cluster = start_with(quorum().with("x-ack-deadline", 2000));
    cluster[1].amqp().publish("jobs", "stuck");
    let began = Instant::now();
    let mut stuck = consumer(&cluster, 1, "jobs", 1);
    stuck.delivery();
    let mut standby = consumer(&cluster, 2, "jobs", 1);

    cluster[0].kill();
    let again = standby.delivery();
    assert_eq!((flagged(&again), delivery_count(&again)), (("stuck", true), 1));
    assert_waited(began, 2000);
}

#[test]
fn suspects_still_go_out_one_at_a_time() {
    let mut cluster = start_with(quorum().with("x-poison-isolation", true));
    let mut client = cluster[1].amqp();
    client.publish_all("jobs", ["a", "b"]);
    let mut crashing = consumer(&cluster, 1, "jobs", 2);
    _ = [(); 2].map(|()| crashing.delivery());
    drop(crashing);
    wait_until("the suspects to return", || client.ready("jobs") == 2);

    cluster[0].kill();
    let mut worker = consumer(&cluster, 2, "jobs", 10);
    for (suspect, left) in [("a", 1), ("b", 0)] {
        let delivery = worker.delivery();
        assert_eq!((delivery.text(), worker.ready("jobs")), (suspect, left));
        worker.ack(delivery.tag);
    }
}

#[test]
fn a_message_expires_when_it_would_have() {
    let mut cluster = start_with(quorum());
    let (mut publisher, began) = (cluster[1].amqp(), Instant::now());
    for (body, ttl) in [("brief", "2000"), ("lasting", "3600000")] {
        let properties = Properties { expiration: Some(ttl.as_bytes()), ..persistent() };
        publisher.try_publish("", "jobs", &properties, body.as_bytes()).unwrap();
    }
    assert_eq!(publisher.try_confirms(), Ok(0));

    cluster[0].kill();
    assert_eq!(dead_letter(&cluster), ["brief", "expired"]);
    assert_waited(began, 2000);
    assert_eq!(publisher.drain("jobs"), ["lasting"]);
}

#[test]
fn a_delayed_exchange_keeps_what_waits_in_it() {
    let mut cluster = start_with(quorum());
    let arguments = TableBuf::new().with("x-delayed-type", "fanout");
    let (exchange, kind, arguments) = ("later", "x-delayed-message", arguments.as_table());
    cluster[0].amqp().call(&ExchangeDeclare {
        exchange,
        kind,
        durable: true,
        arguments,
        ..Default::default()
    });
    let mut client = consumer(&cluster, 1, "jobs", 0);
    client.bind("jobs", "later", "");
    let mut schedule = |body: &str, delay: i64| {
        let headers = TableBuf::new().with("x-delay", delay);
        let properties = Properties { headers: Some(headers.as_table()), ..persistent() };
        client.try_publish("later", "", &properties, body.as_bytes()).unwrap();
        assert_eq!(client.try_confirms(), Ok(0));
    };
    let began = Instant::now();
    schedule("distant", HOUR);
    schedule("before", 2000);

    cluster[0].kill();
    schedule("after", 2500);
    assert_eq!(client.delivery().text(), "before");
    assert_waited(began, 2000);
    assert_eq!(client.delivery().text(), "after");
}

#[test]
fn a_dead_letter_that_waits_for_its_target_is_not_lost() {
    let safe = quorum().with("x-overflow", "reject-publish").with("x-dead-letter-strategy", "at-least-once");
    let mut cluster = start_with(safe);
    cluster[1].api().delete("/api/queues/%2F/dead").expect(204);
    let mut worker = consumer(&cluster, 1, "jobs", 1);
    worker.publish("jobs", "failed");
    let failed = worker.delivery();
    worker.nack(failed.tag, false);
    worker.ready("jobs");

    cluster[0].kill();
    worker.publish("jobs", "next");
    assert_eq!(worker.delivery().text(), "next");
    worker.declare_with("dead", &quorum());
    assert_eq!(dead_letter(&cluster), ["failed", "rejected"]);
}

#[test]
fn a_minority_confirms_and_delivers_nothing() {
    let mut cluster = start_with(quorum());
    let mut client = consumer(&cluster, 0, "jobs", 0);
    client.publish("jobs", "before");
    assert_eq!(client.delivery().text(), "before");

    cluster[1..].iter_mut().for_each(|node| node.kill());
    client.try_publish("", "jobs", &persistent(), b"alone").unwrap();
    assert_eq!(client.try_delivery().unwrap_err().code, 320);
    assert_eq!((client.unconfirmed().len(), client.nacked()), (1, 0));

    // The two that never had it go on without it.
    cluster[0].kill();
    cluster[1..].iter_mut().for_each(|node| node.spawn());
    cluster[1..].iter_mut().for_each(|node| node.wait_until_ready());
    cluster[1].amqp().publish("jobs", "after");
    cluster[0].restart();
    assert_eq!(cluster[0].amqp().drain("jobs"), ["before", "after"]);
}

#[test]
fn a_queue_without_a_majority_holds_up_only_its_own_publishers() {
    let mut cluster = start_with(quorum());
    cluster[0].amqp().declare_with("single", &quorum().with("x-quorum-initial-group-size", 1));
    let (mut waiting, mut other) = (cluster[1].amqp(), cluster[1].amqp());
    waiting.publish("single", "before");

    cluster[0].kill();
    waiting.try_publish("", "single", &persistent(), b"meanwhile").unwrap();
    other.publish_all("jobs", ["goes", "on"]);
    assert_eq!(other.drain("jobs"), ["goes", "on"]);

    cluster[0].restart();
    assert_eq!(waiting.try_confirms(), Ok(0));
    assert_eq!(wait_for("the queue", || other.get("single")).text(), "before");
    assert_eq!(other.drain("single"), ["meanwhile"]);
}
