//! Sockets, which read and write in pieces, stall and break.
//!
//! A socket asks its shard what is wanted only after its own I/O, or on an `Effect::Socket`.

use std::io::IoSlice;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use leveret_core::Peer;
use leveret_core::types::{ConnectionId, Time};

use super::World;
use super::schedule::{ProcessStep, WorldStep};
use crate::client::{Behaviour, SimClient};
use crate::history::NodeIndex;
use crate::pick;
use crate::plan::Feature;

const READ_BUFFER: usize = 64 << 10;

pub struct SimSocket {
    pub client: SimClient,
    /// The client has gone. The broker finds out by reading to the end, or by writing.
    pub broken: bool,
    /// The socket has stalled, perhaps for long enough that the broker closes it over missed heartbeats.
    pub has_stalled: bool,
    pub read_stall: Time,
    pub write_stall: Time,
    /// The longest that its client waits between actions.
    pace: Duration,
    wants_input: bool,
    /// Since when the broker has had something to write.
    backlog_since: Option<Time>,
    read_due: bool,
    write_due: bool,
    hung_up: bool,
}

impl World {
    pub(super) fn connect(&mut self, behaviour: Behaviour) {
        let Some(node) = self.any_open_node() else {
            if self.env.plan.is_cluster() {
                self.after(self.env.plan.cluster.outage_pace, WorldStep::Connect);
            }
            return;
        };
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, 5672));
        let peer = Peer { remote: address, local: address, tls: false, identity: None };
        let (now, shard) = (self.now(node), self.any_shard(node));
        let id = self.feed(node, shard).open_connection(peer, now);
        let (hop, tick) = (self.env.plan.hop, self.env.plan.tick);
        let socket = SimSocket {
            client: SimClient::connect(node, behaviour, &mut self.env),
            broken: false,
            has_stalled: false,
            read_stall: self.env.now,
            write_stall: self.env.now,
            pace: pick(&mut self.env.rng, &[hop, hop * 5, tick / 4]),
            wants_input: false,
            backlog_since: None,
            read_due: false,
            write_due: false,
            hung_up: false,
        };
        self.brokers[node].sockets.insert(id, socket);
        self.last_traffic = self.env.now;
        self.soon(node, ProcessStep::Act(id));
        self.soon(node, ProcessStep::Beat(id));
        self.look(node, id);
    }

    pub(super) fn act(&mut self, node: NodeIndex, id: ConnectionId) {
        let Some(socket) = self.brokers[node].sockets.get_mut(&id) else { return };
        if socket.broken || socket.client.behaviour != Behaviour::Random {
            return;
        }
        let acted = socket.client.act(&mut self.env);
        let pause = match acted {
            _ if self.env.now < self.env.history.outages.end() && self.env.one_in(8) => {
                self.env.plan.cluster.outage_pace
            }
            true => socket.pace,
            false => self.env.plan.tick,
        };
        self.later(node, pause, ProcessStep::Act(id));
        self.arm(node, id);
        if acted {
            self.last_traffic = self.env.now;
            self.actions_left = self.actions_left.saturating_sub(1);
            if self.is_clustered() == self.env.plan.is_cluster() && self.env.one_in(self.env.plan.fault_odds)
            {
                self.inject_fault(node);
            }
            // It comes while what the client has just done is on its way.
            if self.is_clustered() && self.env.one_in(self.env.plan.cluster.fault_odds) {
                self.after(self.env.plan.lag() / 2 + self.env.plan.disk_delay, WorldStep::ClusterFault);
            }
        }
    }

    pub(super) fn beat(&mut self, node: NodeIndex, id: ConnectionId) {
        if let Some(socket) =
            self.brokers[node].sockets.get_mut(&id).filter(|it| it.client.heartbeat > 0 && !it.broken)
        {
            socket.client.beat();
            self.at(node, self.env.now + Duration::from_millis(500), ProcessStep::Beat(id));
            self.arm(node, id);
        }
    }

    /// Asks the shard what it wants of the socket, and closes the socket if the connection is gone.
    pub(super) fn look(&mut self, node: NodeIndex, id: ConnectionId) {
        let broker = &mut self.brokers[node];
        let Some(socket) = broker.sockets.get_mut(&id) else { return };
        let Some(wanted) = broker.cores[id.shard().index()].shard.socket(id) else {
            let SimSocket { client, broken, has_stalled, .. } =
                self.brokers[node].sockets.remove(&id).expect("it was just there");
            self.env.trace(format_args!("the broker closes the socket of {}", client.name()));
            assert!(
                client.is_closed()
                    || client.evicted
                    || broken
                    || has_stalled
                    || self.env.may_hear_of_outage_on(node),
                "{} was cut off",
                client.name()
            );
            if client.behaviour == Behaviour::Random && !broken {
                self.after(self.env.plan.tick, WorldStep::Connect);
            }
            return client.end(&mut self.env);
        };
        socket.wants_input = wanted.wants_input;
        let output = broker.cores[id.shard().index()].shard.output(id);
        socket.backlog_since = output
            .is_some_and(|output| !output.is_empty())
            .then(|| socket.backlog_since.unwrap_or(self.env.now));
        self.arm(node, id);
    }

    /// Starts whatever I/O has become possible.
    pub(super) fn arm(&mut self, node: NodeIndex, id: ConnectionId) {
        let (read_at, write_at) = (self.within(self.env.plan.hop), self.within(self.env.plan.hop));
        let Some(socket) = self.brokers[node].sockets.get_mut(&id).filter(|socket| !socket.hung_up) else {
            return;
        };
        let hangs_up = self.env.plan.cluster.is_brisk && socket.client.is_closed();
        let readable = socket.broken || hangs_up || !socket.client.output.is_empty();
        if socket.wants_input && readable && !std::mem::replace(&mut socket.read_due, true) {
            self.schedule
                .add(read_at.max(socket.read_stall), WorldStep::Process(node, ProcessStep::Read(id)));
        }
        if socket.backlog_since.is_some() && !std::mem::replace(&mut socket.write_due, true) {
            self.schedule
                .add(write_at.max(socket.write_stall), WorldStep::Process(node, ProcessStep::Write(id)));
        }
    }

    /// The read goes ahead even if the shard has stopped wanting input, like a real one that is under way.
    pub(super) fn read(&mut self, node: NodeIndex, id: ConnectionId) {
        let wanted = self.brokers[node].cores[id.shard().index()].shard.socket(id);
        let limit = wanted.map_or(READ_BUFFER, |socket| socket.read_limit);
        let (now, most) = (self.now(node), self.piece(READ_BUFFER).min(limit));
        let Some(socket) = self.brokers[node].sockets.get_mut(&id).filter(|socket| !socket.hung_up) else {
            return;
        };
        socket.read_due = false;
        let output = &mut socket.client.output;
        if output.is_empty() {
            return self.hang_up(node, id);
        }
        let bytes: Vec<u8> = output.drain(..most.min(output.len())).collect();
        if bytes.len() > leveret_wire::frame::HEARTBEAT.len() {
            self.last_traffic = self.env.now;
        }
        self.env.trace.data(&bytes);
        self.feed(node, id.shard()).handle_input(id, &bytes, now);
        self.look(node, id);
    }

    pub(super) fn write(&mut self, node: NodeIndex, id: ConnectionId) {
        let (now, most) = (self.now(node), self.piece(4 * READ_BUFFER));
        let broker = &mut self.brokers[node];
        let Some(socket) = broker.sockets.get_mut(&id).filter(|socket| !socket.hung_up) else { return };
        socket.write_due = false;
        // The kernel may take a write or two before it learns that nobody will read them.
        if socket.broken && self.env.rng.bool() {
            return self.hang_up(node, id);
        }
        let Some(output) = broker.cores[id.shard().index()].shard.output(id) else {
            return self.look(node, id);
        };
        let mut slices = [IoSlice::new(&[]); 16];
        let (filled, mut bytes) = (output.fill(&mut slices), Vec::new());
        for slice in &slices[..filled] {
            bytes.extend_from_slice(&slice[..slice.len().min(most - bytes.len())]);
        }
        let waiting = socket.backlog_since.unwrap_or(self.env.now);
        let earliest = self.env.history.outages.earliest_start(waiting, self.env.plan.lag());
        if !socket.broken && socket.client.receive(&bytes, earliest, &mut self.env) {
            self.last_traffic = self.env.now;
        }
        self.check_durability();
        self.env.trace.data(&bytes);
        self.feed(node, id.shard()).handle_written(id, bytes.len(), now);
        self.look(node, id);
    }

    fn hang_up(&mut self, node: NodeIndex, id: ConnectionId) {
        self.brokers[node].sockets.entry(id).and_modify(|socket| socket.hung_up = true);
        self.feed(node, id.shard()).handle_hangup(id);
    }

    /// How much the next read or write may move.
    pub(super) fn piece(&mut self, most: usize) -> usize {
        if self.actions_left > 0 && self.env.tries(Feature::ShortIo, 2) {
            let most = pick(&mut self.env.rng, &[10, 200, 5000]);
            self.env.rng.usize(1..=most)
        } else {
            most
        }
    }
}
