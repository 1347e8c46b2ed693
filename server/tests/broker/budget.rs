//! However many clients there are, what they make the broker hold stays under the memory limit.

use std::thread;

use leveret_wire::TableBuf;
use leveret_wire::frame::{write_content, write_method};
use leveret_wire::method::{BasicConsume, BasicPublish, ChannelOpen, TxCommit, TxSelect};
use serde_json::{Value, json};

use crate::support::*;

/// The code of an unoptimized broker takes 48 MiB of this, which leaves 64 MiB for all else.
const LIMIT_MIB: u64 = 112;

fn start() -> Leveret {
    Leveret::start_with(&["--memory-limit", &format!("{LIMIT_MIB}MiB"), "--shards", "2", "--sync", "never"])
}

#[track_caller]
fn assert_stayed_under_the_limit(broker: &Leveret) {
    let peak = broker.peak_resident() >> 20;
    println!("the peak was {peak} MiB");
    assert!(peak < LIMIT_MIB);
}

/// The frames of one transient publish.
fn publish(exchange: &str, routing_key: &str, size: usize) -> Vec<u8> {
    let (mut frames, exchange, routing_key) = (Vec::new(), exchange.as_bytes(), routing_key.as_bytes());
    write_method(&mut frames, 1, &BasicPublish { exchange, routing_key, ..Default::default() });
    write_content(&mut frames, 1, &[0, 0], &vec![0; size], 128 << 10);
    frames
}

/// Declares so many queues, bound to `amq.fanout`, and returns their names.
fn fan_out(client: &mut Amqp, queues: usize) -> Vec<String> {
    let names: Vec<_> = (0..queues).map(|number| format!("q{number}")).collect();
    for name in &names {
        client.declare(name);
        client.bind(name, "amq.fanout", "");
    }
    names
}

fn flood_from_many_connections(size: usize, each: usize) {
    const PUBLISHERS: usize = 400;
    let broker = start();
    broker.amqp().declare_with("q", &TableBuf::new().with("x-max-length", 10));
    let burst = publish("", "q", size).repeat(each);
    let mut publishers: Vec<_> = (0..PUBLISHERS).map(|_| broker.amqp()).collect();
    thread::scope(|scope| {
        for publisher in &mut publishers {
            scope.spawn(|| publisher.try_write(&burst).unwrap());
        }
    });
    wait_until("every message to arrive", || {
        broker.api().get("/api/queues/%2F/q").json()["message_stats"]["publish"] == PUBLISHERS * each
    });
    assert_stayed_under_the_limit(&broker);
}

#[test]
fn many_busy_publishers_all_finish() {
    flood_from_many_connections(1000, 250);
}

#[test]
fn many_publishers_of_large_messages_all_finish() {
    flood_from_many_connections(300 << 10, 2);
}

#[test]
fn one_connection_drains_many_queues_of_large_messages() {
    let broker = start();
    let mut client = broker.amqp();
    let queues: Vec<_> = (0..60).map(|number| format!("q{number}")).collect();
    for queue in &queues {
        client.declare(queue);
        client.publish_all(queue, std::iter::repeat_n(vec![0; 2 << 20], 2));
    }
    let mut frames = Vec::new();
    for (channel, queue) in (2..).zip(&queues) {
        write_method(&mut frames, channel, &ChannelOpen {});
        write_method(&mut frames, channel, &BasicConsume { queue, no_ack: true, ..Default::default() });
    }
    client.try_write(&frames).unwrap();
    let mut socket = client.into_stream();
    let bodies = queues.len() as u64 * (4 << 20);
    let read = std::io::copy(&mut std::io::Read::take(&mut socket, bodies), &mut std::io::sink());
    assert_eq!(read.unwrap(), bodies);
    assert_stayed_under_the_limit(&broker);
}

/// Each consumer is offered more than its socket's buffers can take. Once they have gone, all is ready again.
fn stall_consumers(consumers: usize, size: usize, count: usize) {
    let broker = start();
    let mut publisher = broker.amqp();
    publisher.declare("q");
    let mut stalled: Vec<_> =
        (0..consumers).map(|_| Amqp::with_small_buffers(broker.address("amqp"))).collect();
    stalled.iter_mut().for_each(|consumer| consumer.consume("q", 0));
    let frames = publish("", "q", size);
    (0..count).for_each(|_| publisher.try_write(&frames).unwrap());
    assert!(publisher.ready("q") > 0, "the sockets took every message");
    drop(stalled);
    wait_until("the messages to come back", || publisher.ready("q") as usize == count);
    assert_stayed_under_the_limit(&broker);
}

#[test]
fn consumers_that_stop_reading_hold_little() {
    stall_consumers(300, 8 << 10, 20_000);
}

#[test]
fn consumers_that_stop_reading_large_messages_hold_a_bounded_sum() {
    stall_consumers(40, 4 << 20, 50);
}

#[test]
fn many_large_requests_over_http_all_finish() {
    let broker = start();
    broker.amqp().declare_with("q", &TableBuf::new().with("x-max-length", 1));
    let message = json!({"routing_key": "q", "payload": "x".repeat(2 << 20), "payload_encoding": "string"});
    let (api, body) = (broker.api(), message.to_string());
    thread::scope(|scope| {
        for _ in 0..24 {
            scope.spawn(|| {
                api.request("POST", "/api/exchanges/%2F/amq.default/publish", body.as_bytes()).expect(200)
            });
        }
    });
    assert_stayed_under_the_limit(&broker);
}

#[test]
fn gets_over_http_take_turns_and_their_payloads_come_whole() {
    const GETTERS: usize = 6;
    let (broker, payload) = (start(), "\0é€".repeat(10_000));
    broker.amqp().declare("q");
    broker.amqp().publish_all("q", std::iter::repeat_n(&payload, 2 * GETTERS));
    let (api, request) =
        (broker.api(), json!({"count": 2, "ackmode": "ack_requeue_false", "encoding": "auto"}));
    thread::scope(|scope| {
        for _ in 0..GETTERS {
            scope.spawn(|| {
                let got = api.post("/api/queues/%2F/q/get", request.clone()).json();
                assert!(got[0]["payload"] == payload && got[1]["payload"] == payload);
            });
        }
    });

    broker.amqp().publish_all("q", std::iter::repeat_n(vec![0xFF; 2 << 20], 3));
    let request = json!({"count": 3, "ackmode": "ack_requeue_false", "encoding": "auto"});
    let got = api.post("/api/queues/%2F/q/get", request).json();
    assert_eq!(got.as_array().unwrap().len(), 2, "a get stops at a thirty-second of the limit");
    assert!(got[1]["payload"] == "/".repeat((2 << 20) / 3 * 4) + "//8=");
}

#[test]
fn a_large_topology_leaves_less_memory_for_messages() {
    // The limit leaves room for the code of a debug build, so that no memory alarm moves the messages instead.
    let broker = Leveret::start_with(&["--memory-limit", "256MiB", "--shards", "1", "--sync", "never"]);
    let arguments = json!({"note": "x".repeat(100_000)});
    for first in (0..800).step_by(20) {
        let queue = |number| json!({"vhost": "/", "name": format!("large{number}"), "arguments": arguments});
        let queues = Value::from_iter((first..first + 20).map(queue));
        broker.api().post("/api/definitions", json!({"queues": queues})).expect(204);
    }
    let mut client = broker.amqp();
    for queue in fan_out(&mut client, 20) {
        client.publish_all(&queue, std::iter::repeat_n([0; 50_000], 42));
    }
    // They come to 42 MB, which a quarter of the whole limit would keep in memory.
    wait_until("messages to move to disk", || {
        broker.metrics().sum("leveret_memory_bytes", &[("use", "messages")]) < f64::from(35 << 20)
    });
}

#[test]
fn a_channel_or_a_consumer_for_which_there_is_no_memory_is_refused() {
    let broker = Leveret::start_with(&["--memory-limit", "16MiB", "--shards", "1"]);
    let mut client = broker.amqp();
    client.declare("q");
    let consume = BasicConsume { queue: "q", ..Default::default() };
    (0..8192).for_each(|_| _ = client.call(&consume));
    let refusal = client.try_call(&consume).unwrap_err();
    assert!(refusal.code == 406 && refusal.text.contains("no room for another consumer"), "{refusal:?}");

    let mut clients = [(); 4].map(|()| broker.amqp());
    for (client, channel) in (0..4).flat_map(|client| (2..=1024).map(move |channel| (client, channel))) {
        clients[client].try_send(channel, &ChannelOpen {}).unwrap();
        clients[client].try_reply().unwrap();
    }
    let refusal = Amqp::try_connect(broker.address("amqp"), "guest", "guest", "/").err().unwrap();
    assert!(refusal.code == 530 && refusal.text.contains("room for 4096 channels"), "{refusal:?}");
}

#[test]
fn a_small_transaction_to_a_wide_fanout_commits() {
    const MESSAGES: usize = 3000;
    let broker = start();
    let mut client = broker.amqp();
    let queues = fan_out(&mut client, 200);
    client.call(&TxSelect {});
    client.try_write(&publish("amq.fanout", "", 120).repeat(MESSAGES)).unwrap();
    client.call(&TxCommit {});
    queues.iter().for_each(|queue| assert_eq!(client.ready(queue) as usize, MESSAGES));
    assert_stayed_under_the_limit(&broker);
}

#[test]
fn a_blocked_publisher_is_shown_as_paused_and_its_hangup_is_noticed() {
    let broker = Leveret::start_with(&["--disk-free-limit", "1000000TiB"]);
    let connections = || broker.api().get("/api/connections").json();
    let mut publisher = broker.amqp();
    assert_eq!(connections()[0]["paused_by"], Value::Null);
    publisher.try_write(&publish("", "q", 1000).repeat(150)).unwrap();
    wait_until("the pause", || connections()[0]["paused_by"] == "alarm");
    drop(publisher);
    wait_until("the connection to go", || connections() == json!([]));
}

#[test]
fn a_connection_for_which_there_is_no_memory_is_refused() {
    let broker = Leveret::start_with(&["--memory-limit", "16MiB", "--shards", "1"]);
    let connect = || Amqp::try_connect(broker.address("amqp"), "guest", "guest", "/");
    let mut clients: Vec<_> = (0..512).map(|_| connect().unwrap()).collect();
    let refusal = connect().err().expect("half of the limit is taken");
    assert_eq!(refusal.code, 530);
    assert_contains(&refusal.text, "the memory limit has room for 512 connections");
    clients.pop().unwrap().close();
    connect().unwrap();
}
