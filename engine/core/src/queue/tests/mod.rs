//! A queue alone. The test plays its shard and its channels, and reads what the queue sends them.

mod diagnosis;

use std::time::Duration;

use super::*;
use crate::budget::{Budget, MemoryUse};
use crate::forward::StoredMessage;
use crate::link::{Answer, Command, Outbox, Outcome, QueueRequest, SubscriberId, Subscription};
use crate::stats::{SeriesQuota, ShardStats};
use crate::store::StoreSettings;
use crate::topology::{
    DeadLetterTarget, Overflow, Policies, QueueAddress, QueueKind, QueueSettings, Retry, RetryType, Topology,
    TopologyRecord,
};
use crate::types::{
    Body, ChannelId, ConnectionId, DeathReason, ForwardCause, Message, MessageFlags, Now, Random, RecordBuf,
    RequeueCause, ShardId,
};

const SECOND: Duration = Duration::from_secs(1);
const NACK: Outcome = Outcome::Requeue(RequeueCause::Nack);
const REJECT: Outcome = Outcome::Requeue(RequeueCause::Reject);

struct Bench {
    queue: Queue,
    cx: QueueContext,
    /// The bodies delivered since the test last looked. A redelivery has a `*` after it.
    delivered: Vec<String>,
    answers: Vec<Answer>,
    /// Of the consumers that it adds.
    round_trip: Duration,
}

impl Bench {
    fn new(kind: QueueKind, settings: QueueSettings) -> Self {
        let topology = Arc::new(Topology::restore(TopologyRecord::initial([0; 4]), 1).unwrap());
        let (outbox, stats) = (Outbox::new(ShardId(0), 1), ShardStats::new(SeriesQuota::new(1)));
        let (rng, budget) = (Random::new([0; 32]), Budget::new(1 << 30));
        let mut cx = QueueContext {
            shard: Context::new(Now::default(), topology, outbox, stats, rng, budget, Default::default()),
            store: Store::new(StoreSettings { sync: true, memory_budget: 1 << 30 }),
            throttle: Throttle::new(&Budget::new(1 << 30)),
        };
        let def = QueueDef {
            home: crate::types::NodeId::FIRST,
            is_local: true,
            replicas: None,
            is_stored: true,
            address: QueueAddress { shard: ShardId(0), id: QueueId(1) },
            vhost: "/".into(),
            name: "jobs".into(),
            kind,
            durable: false,
            auto_delete: false,
            owner: None,
            arguments: Default::default(),
            policies: Policies::default(),
            settings: Arc::new(settings),
        };
        let queue = Queue::open(Arc::new(def), &mut cx);
        Self { queue, cx, delivered: Vec::new(), answers: Vec::new(), round_trip: Duration::ZERO }
    }

    /// Returns whether the queue took it.
    fn store(&mut self, body: &str, priority: u8, flags: MessageFlags) -> bool {
        let (published, body) = (self.cx.shard.now.wall, Body::Inline(body.as_bytes()));
        let message = Message { flags, priority, published, ..Message::plain(body) };
        let buffer = RecordBuf::from(message);
        let Some(admitted) = self.queue.admit(buffer.record(), published) else { return false };
        self.queue.make_ready(admitted, &mut self.cx);
        true
    }

    fn publish(&mut self, bodies: &str) {
        bodies.split(' ').for_each(|body| assert!(self.store(body, 0, MessageFlags::NONE)));
        self.advance();
    }

    fn ask(&mut self, request: QueueRequest) -> Answer {
        let channel = ChannelId { connection: ConnectionId::new(ShardId(0), 1), number: 1, generation: 1 };
        self.queue.handle_request(channel, request);
        self.advance();
        self.answers.pop().unwrap()
    }

    fn consume(&mut self, prefetch: u16) -> HolderKey {
        let subscription = Subscription {
            subscriber: SubscriberId(0),
            tag: "tag".into(),
            auto_ack: false,
            exclusive: false,
            prefetch,
            borrows: false,
            first_loan: 0,
            priority: 0,
            timeout: None,
            round_trip: self.round_trip,
        };
        let Answer::Subscribed(key) = self.ask(QueueRequest::Consume(Box::new(subscription))) else {
            panic!()
        };
        key
    }

    fn settle(&mut self, key: HolderKey, outcome: Outcome, numbers: &[u64]) {
        let ranges: Vec<_> = numbers.iter().map(|&number| number..number + 1).collect();
        self.queue.settle(key, outcome, &ranges, &mut self.cx);
        self.advance();
    }

    fn close_channel(&mut self, key: HolderKey) {
        self.queue.handle_command(
            key,
            HolderCommand::Release { crowded: false, blameless: false },
            &mut self.cx,
        );
        self.advance();
    }

    fn wait(&mut self, time: Duration) {
        self.cx.shard.now = self.cx.shard.now + time;
        self.advance();
    }

    fn advance(&mut self) {
        while self.queue.advance(&mut self.cx) {}
        assert_eq!(self.queue.check_invariants(&self.cx.store), self.cx.throttle.held());
        let Some(batch) = self.cx.shard.outbox.take_local(0) else { return };
        let mut messages = batch.messages.iter();
        for command in batch.commands {
            match command {
                Command::Deliver { count, redelivered, .. } => {
                    let bodies = messages.by_ref().take(count as usize).map(|record| record.body().to_vec());
                    let flag = if redelivered { "*" } else { "" };
                    self.delivered.extend(bodies.map(|body| String::from_utf8(body).unwrap() + flag));
                }
                Command::Answer(_, answer) => self.answers.push(answer),
                other => panic!("{other:?}"),
            }
        }
    }

    fn take_delivered(&mut self) -> String {
        std::mem::take(&mut self.delivered).join(" ")
    }

    /// What a new consumer with no prefetch gets.
    fn drain(&mut self) -> String {
        self.take_delivered();
        self.consume(0);
        self.take_delivered()
    }
}

fn limited_to(returns: u32) -> QueueSettings {
    QueueSettings { delivery_limit: Some(returns), ..QueueSettings::default() }
}

fn retrying(kind: RetryType) -> QueueSettings {
    let retry = Retry { kind, min: SECOND, max: SECOND, multiplier: 2.0, jitter: 0.0 };
    QueueSettings { retry: Some(retry), ..QueueSettings::default() }
}

#[test]
fn storing_a_message_delivers_nothing_until_the_queue_advances() {
    let mut bench = Bench::new(QueueKind::Classic, QueueSettings::default());
    bench.consume(0);
    bench.store("a", 0, MessageFlags::NONE);
    assert!(!bench.cx.shard.outbox.has_local());
    bench.advance();
    assert_eq!(bench.take_delivered(), "a");
}

/// The three orders are RabbitMQ's.
#[test]
fn each_type_has_its_own_place_for_a_nacked_message() {
    for (kind, settings, expected) in [
        (QueueKind::Classic, QueueSettings::default(), "1* 2* 3* 4 5 6"),
        (QueueKind::Quorum, limited_to(20), "3* 1* 2* 4 5 6"),
        (QueueKind::Quorum, QueueSettings::default(), "4 5 3* 1* 2* 6"),
    ] {
        let mut bench = Bench::new(kind, settings);
        let worker = bench.consume(3);
        bench.publish("1 2 3 4 5");
        bench.ask(QueueRequest::Cancel(worker));
        bench.settle(worker, NACK, &[2, 0, 1]);
        bench.publish("6");
        assert_eq!(bench.drain(), expected);
    }
}

/// The order is RabbitMQ's.
#[test]
fn a_nack_to_the_back_follows_the_high_priority_messages_that_were_there() {
    let mut bench = Bench::new(QueueKind::Quorum, QueueSettings::default());
    let publish_high = |bench: &mut Bench, bodies: &str| {
        bodies.split(' ').for_each(|body| assert!(bench.store(body, 7, MessageFlags::NONE)));
        bench.advance();
    };
    let worker = bench.consume(1);
    publish_high(&mut bench, "a0 a1 a2 a3 a4 a5 a6");
    bench.ask(QueueRequest::Cancel(worker));
    bench.settle(worker, NACK, &[0]);
    publish_high(&mut bench, "b0 b1 b2 b3");
    assert_eq!(bench.drain(), "a1 a2 a3 a4 a5 a6 b0 a0* b1 b2 b3");
}

#[test]
fn a_closed_channel_returns_to_the_front_even_with_no_delivery_limit() {
    let mut bench = Bench::new(QueueKind::Quorum, QueueSettings::default());
    let worker = bench.consume(1);
    bench.publish("1 2");
    bench.close_channel(worker);
    assert_eq!(bench.drain(), "1* 2");
}

#[test]
fn only_a_quorum_queue_caps_a_consumer_with_no_prefetch() {
    for (kind, expected) in [(QueueKind::Classic, 2500), (QueueKind::Quorum, 2000)] {
        let mut bench = Bench::new(kind, QueueSettings::default());
        bench.publish(&["m"; 2500].join(" "));
        bench.consume(0);
        assert_eq!(bench.delivered.len(), expected);
    }
}

#[test]
fn the_retry_type_says_which_returns_wait() {
    for (kind, at_once) in
        [(RetryType::All, ""), (RetryType::Failed, "nacked*"), (RetryType::Returned, "rejected* lost*")]
    {
        let mut bench = Bench::new(QueueKind::Classic, retrying(kind));
        let worker = bench.consume(3);
        bench.publish("nacked rejected lost");
        bench.ask(QueueRequest::Cancel(worker));
        bench.settle(worker, NACK, &[0]);
        bench.settle(worker, REJECT, &[1]);
        bench.close_channel(worker);
        assert_eq!(bench.drain(), at_once);
        bench.wait(SECOND);
        assert_eq!(bench.delivered.len() + at_once.split_whitespace().count(), 3);
    }
}

#[test]
fn drop_head_drops_a_message_that_waits_for_a_retry_before_a_younger_one() {
    for kind in [QueueKind::Classic, QueueKind::Quorum] {
        let mut bench = Bench::new(kind, QueueSettings { max_length: Some(3), ..retrying(RetryType::All) });
        let worker = bench.consume(2);
        bench.publish("1 2");
        bench.ask(QueueRequest::Cancel(worker));
        bench.settle(worker, NACK, &[1, 0]);
        bench.publish("3 4");
        bench.wait(SECOND);
        assert_eq!(bench.drain(), "2* 3 4");
        assert_eq!(bench.queue.stats.dead_lettered[DeathReason::Maxlen as usize], 1);
    }
}

#[test]
fn a_repeated_dead_letter_is_flagged_and_its_neighbours_are_not() {
    let mut bench = Bench::new(QueueKind::Classic, QueueSettings::default());
    for (body, flags) in [("1", MessageFlags::NONE), ("2", MessageFlags::REPEATED), ("3", MessageFlags::NONE)]
    {
        bench.store(body, 0, flags);
    }
    assert_eq!(bench.drain(), "1 2* 3");
}

#[test]
fn a_quorum_queue_serves_two_of_high_priority_for_each_older_normal_one() {
    let mut bench = Bench::new(QueueKind::Quorum, limited_to(20));
    for (body, priority) in [("n1", 0), ("n2", 4), ("h1", 5), ("h2", 9), ("h3", 9), ("h4", 9)] {
        bench.store(body, priority, MessageFlags::NONE);
    }
    assert_eq!(bench.drain(), "h1 h2 n1 h3 h4 n2");
}

/// Its dead letters have no route.
#[test]
fn the_older_of_two_priorities_is_the_first_to_arrive_whatever_their_times() {
    let mut bench = Bench::new(QueueKind::Quorum, QueueSettings::default());
    bench.wait(SECOND);
    ["a", "b", "c"].into_iter().for_each(|body| assert!(bench.store(body, 9, MessageFlags::NONE)));
    // Its time is from the clock of another node, or from before a long way here.
    bench.cx.shard.now.wall.0 /= 2;
    bench.publish("normal");
    bench.consume(0);
    assert_eq!(bench.delivered, ["a", "b", "c", "normal"]);
}

fn at_least_once(max_length: u64) -> QueueSettings {
    let target = DeadLetterTarget { exchange: "nowhere".into(), routing_key: None, at_least_once: true };
    let (overflow, dead_letter) = (Overflow::RejectPublish, Some(target));
    QueueSettings { max_length: Some(max_length), overflow, dead_letter, ..limited_to(20) }
}

#[test]
fn letters_that_would_pass_their_share_of_memory_wait_in_the_store_and_still_count() {
    const COUNT: u64 = 5000;
    let settings = QueueSettings { message_ttl: Some(SECOND), ..at_least_once(COUNT) };
    let mut bench = Bench::new(QueueKind::Quorum, settings);
    bench.cx.shard.budget = Budget::new(1 << 20);
    bench.publish(&["m"; COUNT as usize].join(" "));
    bench.wait(2 * SECOND);
    assert_eq!((bench.queue.backlog.ready(), bench.queue.forwarder.len()), (0, COUNT));
    assert!(bench.cx.shard.budget.has_room(MemoryUse::Letters));
    assert!(!bench.store("more", 0, MessageFlags::NONE));
    bench.ask(QueueRequest::Purge);
    assert_eq!((bench.queue.forwarder.len(), bench.cx.shard.budget.held(MemoryUse::Letters)), (0, 0));
}

#[test]
fn an_at_least_once_letter_with_no_route_stays_and_counts_against_the_limit_until_a_purge() {
    let mut bench = Bench::new(QueueKind::Quorum, at_least_once(1));
    let worker = bench.consume(1);
    bench.publish("1");
    bench.settle(worker, Outcome::Reject, &[0]);
    bench.wait(10 * SECOND);
    assert_eq!(bench.take_delivered(), "1");
    assert!(!bench.store("2", 0, MessageFlags::NONE));
    assert!(matches!(bench.ask(QueueRequest::Purge), Answer::Purged(0)));
    assert!(bench.store("2", 0, MessageFlags::NONE));
}

#[test]
fn retries_that_are_due_together_go_out_in_the_order_in_which_they_are_stored() {
    let mut bench =
        Bench::new(QueueKind::Quorum, QueueSettings { delivery_limit: Some(20), ..retrying(RetryType::All) });
    let worker = bench.consume(3);
    bench.publish("1 2 3 4");
    bench.ask(QueueRequest::Cancel(worker));
    for number in [2, 0, 1] {
        bench.settle(worker, NACK, &[number]);
        bench.wait(SECOND / 10);
    }
    bench.wait(SECOND);
    assert_eq!(bench.drain(), "1* 2* 3* 4");
}

#[test]
fn overdue_deliveries_are_taken_back_in_steps() {
    let settings = QueueSettings { ack_deadline: Some(SECOND), ..QueueSettings::default() };
    let mut bench = Bench::new(QueueKind::Classic, settings);
    let worker = bench.consume(0);
    bench.publish(&["m"; 5000].join(" "));
    bench.ask(QueueRequest::Cancel(worker));
    bench.cx.shard.now = bench.cx.shard.now + SECOND;
    bench.queue.advance(&mut bench.cx);
    assert!((1..5000).contains(&bench.queue.consumers.unacked()));
    assert_eq!(bench.queue.next_deadline(&bench.cx.shard), Some(bench.cx.shard.now.time));
    bench.advance();
    assert_eq!(bench.queue.consumers.unacked(), 0);
}

/// A restart would take that lane for one of the queue's priorities, and deliver what is in it.
#[test]
fn a_classic_queue_moves_no_recovered_letters_to_an_overflow_lane() {
    let mut bench = Bench::new(QueueKind::Classic, QueueSettings::default());
    bench.cx.shard.budget = Budget::new(64 << 10);
    let Bench { queue, cx, .. } = &mut bench;
    let lane = cx.store.open_lane(QueueId(1), 0, false);
    let message = RecordBuf::from(Message {
        flags: MessageFlags::NONE,
        priority: 0,
        published: cx.shard.now.wall,
        expires: None,
        exchange: &[],
        routing_key: &[],
        properties: &[0, 0],
        body: Body::Inline(&[]),
    });
    for _ in 0..1000 {
        let seq = cx.store.append(lane, message.record());
        let stored = StoredMessage { lane, seq, body_size: 0, is_persistent: false };
        queue.forwarder.recover(stored, ForwardCause::Died(DeathReason::Expired), true);
    }
    while queue.advance(cx) {
        assert_eq!(queue.forwarder.check_invariants(&cx.store), 0, "letters are in an overflow lane");
    }
    assert_eq!(queue.forwarder.len(), 0);
}

#[test]
fn isolation_does_not_wait_for_the_ack_of_an_overdue_delivery() {
    let settings = QueueSettings { poison_isolation: true, ack_deadline: Some(SECOND), ..limited_to(9) };
    let mut bench = Bench::new(QueueKind::Classic, settings);
    let crashing = bench.consume(2);
    bench.publish("a b");
    bench.close_channel(crashing);
    bench.take_delivered();
    let forgetful = bench.consume(10);
    assert_eq!(bench.take_delivered(), "a*");

    bench.wait(SECOND);
    assert_eq!(bench.take_delivered(), "b*", "the other suspect goes out, and alone");
    bench.settle(forgetful, Outcome::Ack, &[1]);
    assert_eq!(bench.take_delivered(), "a*");
}
