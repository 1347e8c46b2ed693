//! Clients of queues that live on another node. Queues are declared on node 0, and so live there.

mod flow;
mod lost_links;
mod replicated;

use std::time::Duration;

use leveret_core::LeakCheck;
use leveret_sim::rig::cluster::{ClusterRig, Reach};

use super::*;

const HOME: usize = 0;
const PERSISTENT: Properties = Properties { delivery_mode: Some(Properties::PERSISTENT), ..Properties::NONE };
const SECOND: Duration = Duration::from_secs(1);

fn three_nodes() -> ClusterRig {
    ClusterRig::new(&[3, 2, 1], 1 << 30)
}

#[derive(Clone, Copy)]
struct Client {
    node: usize,
    id: ConnectionId,
}

impl Client {
    fn on(node: usize, rig: &mut ClusterRig) -> Self {
        let id = rig.nodes[node].connect();
        rig.run();
        rig.nodes[node].take_heard(id);
        Self { node, id }
    }

    fn confirming(node: usize, rig: &mut ClusterRig) -> Self {
        let client = Self::on(node, rig);
        client.send(ConfirmSelect { nowait: true }, rig);
        client
    }

    fn consuming(node: usize, queue: &str, rig: &mut ClusterRig) -> Self {
        let client = Self::on(node, rig);
        client.send(BasicConsume { queue, nowait: true, ..Default::default() }, rig);
        client
    }

    fn send(self, method: impl Encode, rig: &mut ClusterRig) {
        self.send_bytes(&encoded(method), rig);
    }

    fn send_bytes(self, bytes: &[u8], rig: &mut ClusterRig) {
        rig.nodes[self.node].send_bytes(self.id, bytes);
        rig.run();
    }

    fn publish(self, key: &str, count: usize, rig: &mut ClusterRig) {
        self.send_bytes(&publish(key, PERSISTENT, b"job").repeat(count), rig);
    }

    fn heard(self, rig: &mut ClusterRig) -> Heard {
        Heard::by(self.id, &mut rig.nodes[self.node])
    }

    fn methods(self, rig: &mut ClusterRig) -> Vec<String> {
        self.heard(rig).methods()
    }

    /// Whether each delivery since it last looked was flagged `redelivered`.
    fn flags(self, rig: &mut ClusterRig) -> Vec<bool> {
        rig.nodes[self.node].deliveries(self.id).iter().map(|delivery| delivery.redelivered).collect()
    }

    fn is_read(self, rig: &ClusterRig) -> bool {
        rig.nodes[self.node].shards[self.id.shard().index()]
            .socket(self.id)
            .is_some_and(|socket| socket.wants_input)
    }

    fn hang_up(self, rig: &mut ClusterRig) {
        rig.nodes[self.node].shards[self.id.shard().index()].handle_hangup(self.id);
        rig.run();
    }

    /// Sends a method that waits for the cluster to agree, and returns the answer.
    fn ask(self, method: impl Encode, rig: &mut ClusterRig) -> Heard {
        self.send(method, rig);
        rig.wait(SECOND / 4);
        self.heard(rig)
    }
}

fn declare(node: usize, queue: &str, arguments: &TableBuf, rig: &mut ClusterRig) {
    let client = Client::on(node, rig);
    let declare =
        QueueDeclare { queue, durable: true, arguments: arguments.as_table(), ..Default::default() };
    assert_eq!(client.ask(declare, rig).methods(), ["queue.declare-ok"]);
    client.hang_up(rig);
}

fn with_a_queue() -> ClusterRig {
    let mut rig = three_nodes();
    declare(HOME, QUEUE, &TableBuf::new(), &mut rig);
    rig
}

/// Binds each queue to `amq.fanout`, and returns the frames of a publish there.
fn fan_out_to(queues: &[&str], rig: &mut ClusterRig) -> Vec<u8> {
    let client = Client::on(HOME, rig);
    for queue in queues {
        let bind = QueueBind { queue, exchange: "amq.fanout", ..Default::default() };
        assert_eq!(client.ask(bind, rig).methods(), ["queue.bind-ok"]);
    }
    client.hang_up(rig);
    let mut bytes = encoded(BasicPublish { exchange: b"amq.fanout", ..Default::default() });
    frame::write_content(&mut bytes, 1, &PERSISTENT.to_bytes(), b"job", FRAME_MAX);
    bytes
}

fn ready_on(node: usize, queue: &str, rig: &mut ClusterRig) -> u32 {
    let client = Client::on(node, rig);
    let heard = client.ask(QueueDeclare { queue, passive: true, ..Default::default() }, rig);
    client.hang_up(rig);
    QueueDeclareOk::decode(heard.frames().next().unwrap().payload).unwrap().message_count
}

/// Once the `clients` have gone, no node may keep anything on their behalf.
fn assert_nothing_leaks(clients: &[Client], rig: &mut ClusterRig) {
    clients.iter().for_each(|client| client.hang_up(rig));
    rig.wait(2 * SECOND);
    for node in &rig.nodes {
        assert_eq!(
            node.shards.iter().map(|shard| shard.leak_check()).sum::<LeakCheck>(),
            LeakCheck::default()
        );
    }
}

#[test]
fn a_publish_to_queues_on_every_node_and_shard_is_confirmed_once_and_nacked_if_any_refuses() {
    let mut rig = three_nodes();
    let queues = ["a", "b", "c", "d", "e", "f", "short"];
    let short = TableBuf::new().with("x-max-length", 2).with("x-overflow", "reject-publish");
    for (queue, node) in queues.into_iter().zip([0, 0, 0, 1, 1, 2, 0]) {
        declare(node, queue, &if queue == "short" { short.clone() } else { TableBuf::new() }, &mut rig);
    }
    let message = fan_out_to(&queues, &mut rig);
    let publisher = Client::confirming(1, &mut rig);
    publisher.send_bytes(&message.repeat(3), &mut rig);
    assert_eq!(publisher.methods(&mut rig), ["ack up to 2", "basic.nack"]);
    assert_eq!(queues.map(|queue| ready_on(2, queue, &mut rig)), [3, 3, 3, 3, 3, 3, 2]);
    assert_nothing_leaks(&[publisher], &mut rig);
}

#[test]
fn a_channel_closes_only_once_the_other_node_has_its_publishes() {
    let mut rig = with_a_queue();
    let publisher = Client::on(1, &mut rig);
    publisher.publish(QUEUE, 1, &mut rig);
    rig.set_reach(HOME, Reach::Silent);
    publisher.publish(QUEUE, 1, &mut rig);
    assert!(publisher.ask(ChannelClose::default(), &mut rig).methods().is_empty());
    rig.set_reach(HOME, Reach::Sound);
    rig.run();
    assert_eq!(publisher.methods(&mut rig), ["channel.close-ok"]);
    assert_eq!(ready_on(HOME, QUEUE, &mut rig), 2);
}

#[test]
fn a_global_prefetch_is_shared_by_queues_on_different_nodes() {
    let mut rig = with_a_queue();
    declare(2, "other", &TableBuf::new(), &mut rig);
    let client = Client::on(1, &mut rig);
    client.send(BasicQos { prefetch_count: 3, global: true, ..Default::default() }, &mut rig);
    for queue in [QUEUE, "other"] {
        client.publish(queue, 4, &mut rig);
        client.send(BasicConsume { queue, ..Default::default() }, &mut rig);
    }
    for (last_tag, count) in [(3, 3), (6, 3), (8, 2)] {
        assert_eq!(client.flags(&mut rig).len(), count);
        client.send(BasicAck { delivery_tag: last_tag, multiple: true }, &mut rig);
    }
    assert_nothing_leaks(&[client], &mut rig);
}

#[test]
fn a_holder_is_reported_with_its_own_node_and_connection() {
    let mut rig = with_a_queue();
    let consumer = Client::consuming(1, QUEUE, &mut rig);
    let (node, now, mut holders) =
        (rig.nodes[1].control.topology().local_node(), rig.nodes[HOME].now, Vec::new());
    for shard in &mut rig.nodes[HOME].shards {
        shard.list_consumers(0, &mut holders, now);
    }
    let named: Vec<_> =
        holders.iter().map(|it| (it.node, it.channel.connection, it.channel.number)).collect();
    assert_eq!(named, [(Some(node), consumer.id, 1)]);
}

#[test]
fn a_direct_reply_finds_its_requester_on_another_node_and_is_returned_once_that_has_gone() {
    let mut rig = with_a_queue();
    let (requester, responder) = (Client::on(1, &mut rig), Client::confirming(2, &mut rig));
    let replies = "amq.rabbitmq.reply-to";
    requester
        .send(BasicConsume { queue: replies, no_ack: true, nowait: true, ..Default::default() }, &mut rig);
    let properties = Properties { reply_to: Some(replies.as_bytes()), ..Default::default() };
    requester.send_bytes(&publish(QUEUE, properties, b"request"), &mut rig);
    let request = responder.ask(BasicGet { queue: QUEUE, no_ack: true }, &mut rig);
    let address = str::from_utf8(request.properties().reply_to.unwrap()).unwrap();

    responder.publish(address, 1, &mut rig);
    assert_eq!(
        (requester.methods(&mut rig), responder.methods(&mut rig)),
        (vec!["basic.deliver".into()], vec!["ack 1".into()])
    );
    rig.set_reach(1, Reach::Refused);
    responder.publish(address, 1, &mut rig);
    rig.wait(SECOND);
    assert_eq!(responder.methods(&mut rig), ["basic.return", "ack 2"]);
    rig.set_reach(1, Reach::Sound);
    requester.hang_up(&mut rig);
    responder.publish(address, 1, &mut rig);
    rig.wait(SECOND);
    assert_eq!(responder.methods(&mut rig), ["basic.return", "ack 3"]);
    assert_nothing_leaks(&[responder], &mut rig);
}

#[test]
fn a_node_that_has_yet_to_hear_of_a_queue_deletes_it_all_the_same() {
    let mut rig = three_nodes();
    let [declarer, publisher, deleter] = [0, 1, 2].map(|node| Client::confirming(node, &mut rig));
    rig.lagging = Some(deleter.node);
    declarer.send(QueueDeclare { queue: QUEUE, durable: true, ..Default::default() }, &mut rig);
    publisher.publish(QUEUE, 1, &mut rig);
    assert_eq!(publisher.methods(&mut rig), ["ack 1"]);
    assert!(deleter.ask(QueueDelete { queue: QUEUE, ..Default::default() }, &mut rig).methods().is_empty());

    rig.lagging = None;
    rig.wait(SECOND);
    let heard = deleter.heard(&mut rig);
    assert_eq!(QueueDeleteOk::decode(heard.frames().next().unwrap().payload).unwrap().message_count, 1);
    let again = deleter.ask(QueueDelete { queue: QUEUE, ..Default::default() }, &mut rig);
    assert_eq!(again.methods(), ["queue.delete-ok"]);
}

#[test]
fn a_local_random_exchange_picks_only_among_the_queues_of_the_publishers_node() {
    let (mut rig, exchange) = (three_nodes(), "nearby");
    let clients = [0, 1, 2].map(|node| Client::on(node, &mut rig));
    clients[0].ask(ExchangeDeclare { exchange, kind: "x-local-random", ..Default::default() }, &mut rig);
    for (node, queue) in [(0, "a"), (1, "b")] {
        declare(node, queue, &TableBuf::new(), &mut rig);
        clients[0].ask(QueueBind { queue, exchange, ..Default::default() }, &mut rig);
    }
    let mut message =
        encoded(BasicPublish { exchange: exchange.as_bytes(), mandatory: true, ..Default::default() });
    frame::write_content(&mut message, 1, &PERSISTENT.to_bytes(), b"job", FRAME_MAX);
    for (client, count) in clients.into_iter().zip([20, 10, 1]) {
        client.send_bytes(&message.repeat(count), &mut rig);
    }
    assert_eq!(["a", "b"].map(|queue| ready_on(2, queue, &mut rig)), [20, 10]);
    assert_eq!(clients[2].methods(&mut rig), ["basic.return"]);
}
