//! Shards with nothing between them and no faults, for cases that are scripted.

use std::collections::BTreeMap;
use std::io::IoSlice;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use leveret_core::control::{self, ClusterSettings, Control, ControlOutput, Recovered};
use leveret_core::stats::SeriesQuota;
use leveret_core::store::{self, DiskRequest, Store, StoreSettings};
use leveret_core::topology::{RecordWrite, Topology, TopologyRecord};
use leveret_core::types::{ConnectionId, Now, ShardId};
use leveret_core::{Effect, Event, Peer, Shard, ShardConfig};
use leveret_wire::method::*;
use leveret_wire::{Frame, FrameKind, MethodId, PROTOCOL_HEADER, Properties, TableBuf, frame};

use crate::disk::SimDisk;

pub const FRAME_MAX: usize = 131_072;
/// Every case has one queue.
pub const QUEUE: &str = "jobs";

const AMPLE_MEMORY: Memory = Memory { limit: 1 << 30, store: 64 << 20 };
/// In a content header, they follow the class, the weight and the size of the body.
const PROPERTIES_AT: usize = 12;
const JOURNAL_LINGER: Duration = Duration::from_millis(100);

/// What each shard may use in all, and for its store.
#[derive(Clone, Copy)]
struct Memory {
    limit: u64,
    store: u64,
}

#[derive(Debug, Default)]
pub struct Delivery {
    pub tag: u64,
    pub redelivered: bool,
    pub properties: Vec<u8>,
    pub body: Vec<u8>,
}

pub struct ShardRig {
    pub shards: Vec<Shard>,
    pub control: Control,
    pub now: Now,
    pub disk: SimDisk,
    /// What control has saved, by key.
    pub records: BTreeMap<Vec<u8>, TopologyRecord>,
    /// If a case gives this, and sends no more at a time than a socket may read, the budgets are checked too.
    pub largest_message: Option<usize>,
    memory: Memory,
    /// While there is a list, disk requests wait in it, each with its shard.
    held_requests: Option<Vec<(usize, DiskRequest)>>,
    /// What each client has been sent, and has yet to look at.
    heard: BTreeMap<ConnectionId, Vec<u8>>,
}

impl ShardRig {
    pub fn new(shards: usize) -> Self {
        Self::with_memory_limit(shards, AMPLE_MEMORY.limit)
    }

    /// `memory_limit` is each shard's.
    pub fn with_memory_limit(shards: usize, memory_limit: u64) -> Self {
        Self::build(shards, Memory { limit: memory_limit, ..AMPLE_MEMORY }, 1 << 40)
    }

    pub fn on_disk(shards: usize, capacity: u64) -> Self {
        Self::build(shards, AMPLE_MEMORY, capacity)
    }

    /// One shard, whose store has its usual part of the limit.
    pub fn tight(memory_limit: u64) -> Self {
        Self::build(1, Memory { limit: memory_limit, store: memory_limit / 4 }, 1 << 40)
    }

    /// Its store has its usual part of a low limit.
    pub(super) fn for_cluster(shards: usize, memory_limit: u64) -> Self {
        let memory = Memory { limit: memory_limit, store: AMPLE_MEMORY.store.min(memory_limit / 4) };
        Self::build(shards, memory, 1 << 40)
    }

    /// A few messages fill its store's memory, and so go to segments.
    pub fn small(shards: usize) -> Self {
        Self::build(shards, Memory { limit: 64 << 20, store: 32 << 10 }, 64 << 20)
    }

    /// Makes an empty broker a node, whose links a [`ClusterRig`](super::cluster::ClusterRig) carries.
    pub(super) fn join(&mut self, settings: ClusterSettings) {
        let topology = Arc::clone(self.control.topology());
        self.control = Control::in_cluster(topology, self.shards.len(), settings, Vec::new(), self.now);
    }

    /// Starts a member from what [`Self::disk`] and [`Self::records`] hold. Returns false if they will not do.
    pub fn start_member(&mut self, settings: ClusterSettings) -> bool {
        let (shards, records) = (self.shards.len(), self.records.values().cloned());
        let replica = Vec::from_iter(records.clone().filter_map(|record| match record {
            TopologyRecord::Replica(record) => Some(record),
            _ => None,
        }));
        let Ok(topology) = Topology::restore(records, shards) else { return false };
        let opened = control::open_store(&self.disk, &topology, &replica, shards, self.store_settings(), 0);
        let Ok(Some(Recovered { stores, batches })) = opened else { return false };
        let settings = ClusterSettings { batches, ..settings };
        self.control = Control::in_cluster(topology.into(), shards, settings, replica, self.now);
        self.launch(stores);
        true
    }

    fn build(shards: usize, memory: Memory, capacity: u64) -> Self {
        let topology = Arc::new(Topology::restore(TopologyRecord::initial([0; 4]), shards).unwrap());
        let mut rig = Self {
            shards: Vec::new(),
            control: Control::new(topology, shards),
            now: Now::default(),
            disk: SimDisk::new(0, capacity),
            records: BTreeMap::new(),
            memory,
            largest_message: None,
            held_requests: None,
            heard: BTreeMap::new(),
        };
        rig.start(shards);
        rig
    }

    fn start(&mut self, shards: usize) {
        let status = |id| self.control.topology().queue_status(id);
        self.launch(
            store::recover(&self.disk, &status, shards, self.store_settings(), self.now.time.0).unwrap(),
        );
    }

    fn store_settings(&self) -> StoreSettings {
        StoreSettings { sync: true, memory_budget: self.memory.store }
    }

    fn launch(&mut self, stores: Vec<Store>) {
        let (topology, series_quota, shards) = (self.control.topology(), SeriesQuota::new(10), stores.len());
        let start = |(id, store)| {
            let config = ShardConfig {
                id: ShardId(id),
                shards,
                memory_limit: self.memory.limit,
                settings: Default::default(),
                series_quota: series_quota.clone(),
                seed: [id as u8; 32],
            };
            Shard::new(config, Arc::clone(topology), store, self.now)
        };
        self.shards = (0..).zip(stores).map(start).collect();
    }

    /// Cuts the power once the journals have had time to be written, and starts again with the same topology.
    pub fn crash(&mut self) {
        self.crash_and(|_| {});
    }

    /// A crash after which the store no longer knows which of its messages it has passed on.
    pub fn crash_and_salvage(&mut self) {
        self.crash_and(|rig| {
            store::salvage(&rig.disk, &|id| rig.control.topology().queue_status(id), 0).unwrap();
        });
    }

    fn crash_and(&mut self, while_down: impl FnOnce(&Self)) {
        self.wait(JOURNAL_LINGER);
        self.disk.lose_power();
        while_down(self);
        self.heard.clear();
        self.start(self.shards.len());
        self.run();
    }

    /// A socket on the last shard, which is not the queue's if there are several.
    pub fn open(&mut self, peer: Peer) -> ConnectionId {
        let id = self.shards.last_mut().unwrap().open_connection(peer, self.now);
        self.heard.insert(id, Vec::new());
        id
    }

    /// A client that has logged in and opened channel 1.
    pub fn connect(&mut self) -> ConnectionId {
        self.connect_with(ConnectionTuneOk { channel_max: 1, frame_max: FRAME_MAX as u32, heartbeat: 0 })
    }

    pub fn connect_with(&mut self, tune: ConnectionTuneOk) -> ConnectionId {
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, 5672));
        let id = self.open(Peer { remote: address, local: address, tls: false, identity: None });
        let mut bytes = PROTOCOL_HEADER.to_vec();
        let capabilities =
            TableBuf::new().with("connection.blocked", true).with("consumer_cancel_notify", true);
        let properties = TableBuf::new().with("capabilities", &capabilities);
        let (client_properties, mechanism) = (properties.as_table(), "ANONYMOUS");
        let start = ConnectionStartOk { client_properties, mechanism, ..Default::default() };
        frame::write_method(&mut bytes, 0, &start);
        frame::write_method(&mut bytes, 0, &tune);
        frame::write_method(&mut bytes, 0, &ConnectionOpen { virtual_host: "/", ..Default::default() });
        frame::write_method(&mut bytes, 1, &ChannelOpen {});
        self.send_bytes(id, &bytes);
        self.take_heard(id);
        id
    }

    pub fn declare(&mut self, id: ConnectionId, arguments: &TableBuf) {
        self.send(
            id,
            QueueDeclare {
                queue: QUEUE,
                durable: true,
                arguments: arguments.as_table(),
                ..Default::default()
            },
        );
        assert_eq!(self.count(id, QueueDeclareOk::ID), 1);
    }

    pub fn consume(&mut self, id: ConnectionId, prefetch_count: u16, arguments: &TableBuf) {
        self.send(id, BasicQos { prefetch_count, ..BasicQos::default() });
        self.send(id, BasicConsume { queue: QUEUE, arguments: arguments.as_table(), ..Default::default() });
    }

    pub fn publish(&mut self, id: ConnectionId, count: usize) {
        self.send_bytes(id, &publish(b"job", false).repeat(count));
    }

    pub fn send(&mut self, id: ConnectionId, method: impl Encode) {
        let mut bytes = Vec::new();
        frame::write_method(&mut bytes, 1, &method);
        self.send_bytes(id, &bytes);
    }

    pub fn send_bytes(&mut self, id: ConnectionId, bytes: &[u8]) {
        self.shards[id.shard().index()].handle_input(id, bytes, self.now);
        self.run();
    }

    /// How many of these a client has been sent since it last looked.
    pub fn count(&mut self, id: ConnectionId, method: MethodId) -> usize {
        let heard = self.heard.get_mut(&id).unwrap();
        let mut rest = heard.as_slice();
        let frames = std::iter::from_fn(|| {
            Frame::parse(rest, FRAME_MAX).unwrap().inspect(|frame| rest = &rest[frame.encoded_len()..])
        });
        let count = frames
            .filter(|it| it.kind == FrameKind::Method && MethodId::of(it.payload) == Some(method))
            .count();
        heard.clear();
        count
    }

    /// The deliveries that a client has been sent since it last looked.
    pub fn deliveries(&mut self, id: ConnectionId) -> Vec<Delivery> {
        let (heard, mut deliveries) = (self.take_heard(id), Vec::<Delivery>::new());
        let mut rest = heard.as_slice();
        while let Some(frame) = Frame::parse(rest, FRAME_MAX).unwrap() {
            rest = &rest[frame.encoded_len()..];
            match (frame.kind, deliveries.last_mut()) {
                (FrameKind::Header, Some(last)) => last.properties = frame.payload[PROPERTIES_AT..].to_vec(),
                (FrameKind::Body, Some(last)) => last.body.extend(frame.payload),
                _ => {
                    if let Ok(Method::BasicDeliver(it)) = Method::decode(frame.payload) {
                        let (tag, redelivered) = (it.delivery_tag, it.redelivered);
                        deliveries.push(Delivery { tag, redelivered, ..Delivery::default() });
                    }
                }
            }
        }
        deliveries
    }

    /// What a client has been sent since it last looked.
    pub fn take_heard(&mut self, id: ConnectionId) -> Vec<u8> {
        self.heard.get_mut(&id).map(std::mem::take).unwrap_or_default()
    }

    /// From now on, nothing is written to this client.
    pub fn stop_reading(&mut self, id: ConnectionId) {
        self.heard.remove(&id);
    }

    pub fn resume_reading(&mut self, id: ConnectionId) {
        self.heard.entry(id).or_default();
        self.write(id);
        self.run();
    }

    /// Keeps the disk from doing anything, or has it catch up.
    pub fn hold_disk(&mut self, holds: bool) {
        for (index, request) in
            std::mem::replace(&mut self.held_requests, holds.then(Vec::new)).into_iter().flatten()
        {
            self.shards[index].handle(Event::Disk(request.run(&self.disk)), self.now);
        }
    }

    pub fn wait(&mut self, time: Duration) {
        self.now = self.now + time;
        self.run();
    }

    pub fn run(&mut self) {
        while (0..self.shards.len()).fold(false, |busy, index| self.turn(index) | busy) {}
    }

    /// Returns whether anything came of it.
    pub fn turn(&mut self, index: usize) -> bool {
        let (now, mut busy) = (self.now, self.shards[index].turn(self.now));
        // The check takes time and may allocate, so benchmarks and allocation counts leave it out.
        if cfg!(debug_assertions) {
            allocation_counter::opt_out(|| self.shards[index].check_invariants());
        }
        if let Some(largest_message) = self.largest_message {
            self.shards[index].check_budget(FRAME_MAX, largest_message);
        }
        while let Some(effect) = self.shards[index].poll_effect() {
            busy |= !matches!(effect, Effect::Socket(_));
            match effect {
                Effect::Send(to, batch) => self.shards[to.index()].handle(Event::Batch(batch), now),
                Effect::Call(call) => self.control.handle(call),
                Effect::Socket(id) => busy |= self.write(id),
                Effect::Disk(request) if let Some(held) = &mut self.held_requests => {
                    held.push((index, request))
                }
                Effect::Disk(request) => {
                    let mut completion = None;
                    allocation_counter::opt_out(|| completion = Some(request.run(&self.disk)));
                    self.shards[index].handle(Event::Disk(completion.unwrap()), now);
                }
            }
        }
        self.control.turn(now);
        while let Some(writes) = self.control.poll_commit() {
            for write in writes {
                match write {
                    RecordWrite::Put(record) => self.records.insert(record.key(), record),
                    RecordWrite::Remove(record) => self.records.remove(&record.key()),
                };
            }
            self.control.committed();
            self.control.turn(now);
        }
        while let Some(output) = self.control.poll_output() {
            busy = true;
            if let ControlOutput::Notify(to, notice) = output {
                self.shards[to.index()].handle(Event::Control(notice), now);
            }
        }
        busy || self.shards[index].store().has_steps()
    }

    fn write(&mut self, id: ConnectionId) -> bool {
        let shard = &mut self.shards[id.shard().index()];
        let (Some(output), Some(heard)) = (shard.output(id), self.heard.get_mut(&id)) else { return false };
        let (mut slices, before) = ([IoSlice::new(&[]); 16], heard.len());
        let filled = output.fill(&mut slices);
        slices[..filled].iter().for_each(|slice| heard.extend_from_slice(slice));
        if filled > 0 {
            shard.handle_written(id, heard.len() - before, self.now);
        }
        filled > 0
    }
}

/// The frames of one publish to the queue.
pub fn publish(body: &[u8], persistent: bool) -> Vec<u8> {
    let mut bytes = Vec::new();
    let properties =
        Properties { delivery_mode: persistent.then_some(Properties::PERSISTENT), ..Default::default() };
    frame::write_method(&mut bytes, 1, &BasicPublish { routing_key: QUEUE.as_bytes(), ..Default::default() });
    frame::write_content(&mut bytes, 1, &properties.to_bytes(), body, FRAME_MAX);
    bytes
}
