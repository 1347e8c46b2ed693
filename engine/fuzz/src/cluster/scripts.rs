//! What the clients and the operator do meanwhile. They expect no answer, since a forgery may have cost them any.

use std::io::IoSlice;
use std::time::Duration;

use leveret_core::control::Operation;
use leveret_core::store::{File, FileSystem};
use leveret_core::topology::{Change, QueueAddress};
use leveret_core::types::{ConnectionId, Message};
use leveret_core::{Alarm, Event};
use leveret_sim::rig::cluster::{ClusterRig, Reach, Tamper};
use leveret_sim::rig::shards::{FRAME_MAX, QUEUE, ShardRig};
use leveret_wire::method::*;
use leveret_wire::{Properties, TableBuf, frame};
use serde_json::json;

use super::forgery::FILLER;

pub const NODES: usize = 3;
const MOMENT: Duration = Duration::from_millis(125);
const REPLIES: &str = "amq.rabbitmq.reply-to";
const PERSISTENT: Properties = Properties { delivery_mode: Some(Properties::PERSISTENT), ..Properties::NONE };

#[derive(Clone, Copy, Debug)]
pub enum Script {
    /// Forming, changes to the topology, quotas, a drain, a stop and a removal.
    Control,
    /// All that a client can do with a classic queue of another node.
    Remote,
    /// The same for a quorum queue, with a transfer, a damaged block, a handover and a failover.
    Replication,
}

/// What a run came to, by which a test can tell that the script still does its work.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Outcome {
    pub deliveries: usize,
    pub has_transferred: bool,
    pub has_mended: bool,
    /// As the first node sees them.
    pub members: usize,
}

impl Script {
    pub(super) fn run(self, tamper: Tamper) -> Outcome {
        let mut cluster = Cluster::new();
        match self {
            Self::Control => cluster.rig.tamper_with_control = Some(tamper),
            Self::Remote | Self::Replication => cluster.rig.tamper = Some(tamper),
        }
        cluster.form();
        match self {
            Self::Control => cluster.administer(),
            Self::Remote => cluster.use_classic_queue(),
            Self::Replication => cluster.use_quorum_queue(),
        }
        cluster.finish()
    }
}

#[derive(Clone, Copy)]
pub struct Client {
    node: usize,
    id: ConnectionId,
}

pub struct Cluster {
    pub rig: ClusterRig,
    clients: Vec<Client>,
}

impl Cluster {
    pub fn new() -> Self {
        Self { rig: ClusterRig::of((0..NODES).map(|_| ShardRig::small(1)).collect()), clients: Vec::new() }
    }

    pub fn form(&mut self) {
        for _ in 0..16 {
            if !self.rig.nodes.iter().all(|node| node.control.is_serving()) {
                self.rig.wait(MOMENT);
            }
        }
    }

    pub fn connect(&mut self, node: usize) -> Client {
        let client = Client { node, id: self.rig.nodes[node].connect() };
        self.clients.push(client);
        self.send(client, ConfirmSelect { nowait: true });
        client
    }

    pub fn send(&mut self, client: Client, method: impl Encode) {
        self.rig.nodes[client.node].send(client.id, method);
        self.rig.run();
    }

    /// The messages arrive in one read, and have bodies of these lengths.
    pub fn publish(&mut self, client: Client, key: &str, properties: Properties, lengths: &[usize]) {
        let (mut bytes, routing_key) = (Vec::new(), key.as_bytes());
        for &length in lengths {
            frame::write_method(
                &mut bytes,
                1,
                &BasicPublish { routing_key, mandatory: true, ..Default::default() },
            );
            frame::write_content(&mut bytes, 1, &properties.to_bytes(), &vec![FILLER; length], FRAME_MAX);
        }
        self.rig.nodes[client.node].send_bytes(client.id, &bytes);
        self.rig.run();
    }

    /// On the first node, which is then its home or its leader.
    pub fn declare(&mut self, queue: &str, arguments: &TableBuf) {
        let (client, arguments) = (self.connect(0), arguments.as_table());
        self.send(client, QueueDeclare { queue, durable: true, arguments, ..Default::default() });
        self.rig.wait(MOMENT);
    }

    pub fn consume(&mut self, node: usize, qos: BasicQos) -> Client {
        let client = self.connect(node);
        self.send(client, qos);
        self.send(client, BasicConsume { queue: QUEUE, consumer_tag: "tag", ..Default::default() });
        client
    }

    fn hang_up(&mut self, client: Client) {
        self.rig.nodes[client.node].shards[0].handle_hangup(client.id);
        self.rig.run();
    }

    fn submit(&mut self, node: usize, changes: serde_json::Value) {
        let changes: Vec<Change> =
            serde_json::from_value(changes).expect("the script's changes are well formed");
        self.rig.nodes[node].control.submit(changes, 0);
        self.rig.run();
    }

    fn operate(&mut self, node: usize, operation: Operation) {
        self.rig.nodes[node].control.operate(operation, 0);
        self.rig.wait(MOMENT);
    }

    fn address(&self, node: usize) -> Option<QueueAddress> {
        Some(self.rig.nodes[node].control.topology().queue_named("/", QUEUE)?.address)
    }

    fn finish(mut self) -> Outcome {
        let mut outcome = Outcome::default();
        for client in std::mem::take(&mut self.clients) {
            outcome.deliveries += self.rig.nodes[client.node].deliveries(client.id).len();
            self.hang_up(client);
        }
        self.rig.wait(MOMENT);
        for node in &self.rig.nodes {
            let totals = node.shards[0].begin_report(node.now).replication;
            outcome.has_transferred |= totals.caught_up_bytes > 0;
            outcome.has_mended |= totals.mended_blocks > 0;
        }
        Outcome { members: self.rig.nodes[0].control.topology().members().count(), ..outcome }
    }
}

pub fn quorum() -> TableBuf {
    let retries = TableBuf::new().with("x-delayed-retry-type", "all").with("x-delayed-retry-min", 100);
    retries.with("x-queue-type", "quorum")
}

pub fn prefetch(prefetch_count: u16) -> BasicQos {
    BasicQos { prefetch_count, ..Default::default() }
}

/// The scripts.
impl Cluster {
    fn administer(&mut self) {
        self.declare(QUEUE, &quorum());
        let (client, delayed) = (self.connect(1), TableBuf::new().with("x-delayed-type", "topic"));
        let (exchange, kind, arguments) = ("later", "x-delayed-message", delayed.as_table());
        self.send(client, ExchangeDeclare { exchange, kind, durable: true, arguments, ..Default::default() });
        self.send(client, QueueDeclare { queue: "own", exclusive: true, ..Default::default() });
        self.send(client, QueueBind { queue: "own", exchange, routing_key: "a.#", ..Default::default() });
        self.submit(
            2,
            json!([
                {"SetVhostLimit": {"vhost": "/", "limit": "max-connections", "value": 9}},
                {"SetGlobalParameter": {"name": "cluster_name", "value": "fuzzed"}},
                {"Replicas": {"queue": self.address(2).map_or(0, |it| it.id.0), "change": {"Remove": 3}}},
            ]),
        );
        self.rig.wait(MOMENT);
        self.connect(2);
        self.publish(client, QUEUE, PERSISTENT, &[3]);
        self.send(client, BasicConsume { queue: QUEUE, ..Default::default() });
        self.operate(1, Operation::Drain { name: "node0".into(), is_draining: true });
        self.operate(2, Operation::Drain { name: "node0".into(), is_draining: false });
        self.hang_up(client);
        self.operate(0, Operation::Vacate("node2".into()));
        self.rig.nodes[2].control.begin_stop();
        self.rig.wait(MOMENT);
        self.operate(0, Operation::Remove("node2".into()));
    }

    fn use_classic_queue(&mut self) {
        self.declare(QUEUE, &TableBuf::new().with("x-max-length", 6).with("x-overflow", "reject-publish"));
        let client = self.connect(1);
        self.publish(client, QUEUE, PERSISTENT, &[3, 3, Message::SHARE_FROM, 0, 5, 5, 5]);
        self.get_and_settle(client);
        let consumer = self.consume(2, BasicQos { global: true, ..prefetch(2) });
        self.settle_and_cancel(consumer);
        self.send(client, QueuePurge { queue: QUEUE, nowait: false });

        self.send(client, BasicConsume { queue: REPLIES, no_ack: true, ..Default::default() });
        let responder = self.consume(2, prefetch(0));
        let request =
            Properties { reply_to: Some(REPLIES.as_bytes()), expiration: Some(b"900"), ..PERSISTENT };
        self.publish(client, QUEUE, request, &[1]);
        if let Some(request) = self.rig.nodes[2].deliveries(responder.id).pop()
            && let Ok(Properties { reply_to: Some(address), .. }) = Properties::decode(&request.properties)
            && let Ok(address) = str::from_utf8(address)
        {
            self.publish(responder, address, Properties::NONE, &[1]);
            self.send(responder, QueueDeclare { queue: address, passive: true, ..Default::default() });
            self.send(client, ChannelClose::default());
            self.publish(responder, address, Properties::NONE, &[1]);
        }
        for alarm in [Some(Alarm::Memory), None] {
            let home = &mut self.rig.nodes[0];
            home.shards[0].handle(Event::Alarm(alarm), home.now);
            self.rig.wait(MOMENT);
        }
        self.send(consumer, QueueDelete { queue: QUEUE, if_unused: false, ..Default::default() });
    }

    fn use_quorum_queue(&mut self) {
        self.declare(QUEUE, &quorum().with("x-max-length", 24).with("x-overflow", "reject-publish"));
        let client = self.connect(1);
        self.publish(client, QUEUE, PERSISTENT, &[3, 3, 0]);
        self.publish(
            client,
            QUEUE,
            Properties { priority: Some(9), expiration: Some(b"900"), ..PERSISTENT },
            &[5],
        );
        self.get_and_settle(client);

        // The third node misses these, which leave the leader's tail and its store's memory.
        self.rig.set_reach(2, Reach::Refused);
        (0..6).for_each(|_| self.publish(client, QUEUE, PERSISTENT, &[Message::SHARE_FROM; 4]));
        self.rig.wait(MOMENT);
        self.damage_a_segment(0);
        self.rig.set_reach(2, Reach::Sound);
        self.rig.wait(3 * MOMENT);

        let consumer = self.consume(1, prefetch(3));
        let successor = self.rig.nodes[2].control.topology().local_node();
        self.address(0)
            .into_iter()
            .for_each(|it| _ = self.rig.nodes[0].shards[0].hand_over(it.id, successor));
        self.rig.run();
        self.settle_and_cancel(consumer);
        self.rig.set_reach(2, Reach::Refused);
        self.rig.wait(2 * MOMENT);
        self.consume(0, prefetch(0));
        self.rig.wait(MOMENT);
        self.send(client, QueuePurge { queue: QUEUE, nowait: false });
        self.send(client, QueueDelete { queue: QUEUE, ..Default::default() });
    }

    fn get_and_settle(&mut self, client: Client) {
        self.send(client, QueueDeclare { queue: QUEUE, passive: true, ..Default::default() });
        self.send(client, BasicGet { queue: QUEUE, no_ack: false });
        self.send(client, BasicGet { queue: QUEUE, no_ack: true });
        self.send(client, BasicReject { delivery_tag: 1, requeue: true });
    }

    fn settle_and_cancel(&mut self, consumer: Client) {
        self.send(consumer, BasicAck { delivery_tag: 2, multiple: false });
        self.send(consumer, BasicNack { delivery_tag: 0, multiple: true, requeue: true });
        self.send(consumer, BasicCancel { consumer_tag: "tag", nowait: false });
        self.send(consumer, BasicAck { delivery_tag: 0, multiple: true });
    }

    fn damage_a_segment(&mut self, node: usize) {
        let disk = &self.rig.nodes[node].disk;
        let names = disk.list().unwrap().into_iter().map(|(name, _)| name);
        for name in names.filter(|name| name.starts_with("segment")).take(1) {
            disk.open(&name, false).unwrap().write(1000, &mut [IoSlice::new(b"damage")]).unwrap();
        }
    }
}
