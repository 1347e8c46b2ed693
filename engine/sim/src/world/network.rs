//! The byte streams between nodes.
//!
//! A stream is like a TCP connection: its bytes arrive in order or not at all, and a route that is cut holds them up
//! and loses none. Each end learns of a break in its own time, so one may still read what the other has given up on.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use leveret_core::cluster::peer::{LinkId, Peers, StreamEffect};
use leveret_core::types::{ShardId, Time};

use super::World;
use super::schedule::{ProcessStep, WorldStep};
use crate::history::{NodeIndex, Victims};
use crate::pick;

/// How much a stream takes in that cannot be delivered for now.
const BUFFER: usize = 64 << 10;
/// How long a packet that was lost may take to be sent again.
const RETRANSMIT: Duration = Duration::from_millis(500);
/// A stream that stalls for no longer, or breaks and can be dialled again as soon, costs no client its queue.
const UNNOTICED: Duration = Duration::from_millis(20);

pub type StreamId = u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct StreamEnd {
    stream: StreamId,
    dialled: bool,
}

impl StreamEnd {
    fn far(self) -> Self {
        Self { dialled: !self.dialled, ..self }
    }
}

/// Who on a node has links of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum LinkOwner {
    Control,
    Shard(ShardId),
}

struct Socket {
    node: NodeIndex,
    /// `None` until the stream is accepted, and once it is closed here.
    link: Option<(LinkOwner, LinkId)>,
    /// The dialler has yet to hear that it is connected.
    connecting: bool,
    on_the_way: Vec<u8>,
    received: Vec<u8>,
    /// Nothing follows what is on the way.
    ending: bool,
    /// Nothing follows what has been received.
    ended: bool,
    carry_due: bool,
    /// Nothing arrives before this.
    stalled_until: Time,
}

#[derive(Default)]
pub struct Network {
    sockets: BTreeMap<StreamEnd, Socket>,
    by_link: BTreeMap<(NodeIndex, LinkOwner, LinkId), StreamEnd>,
    last_stream: StreamId,
    /// When an end of a stream was last closed.
    last_break: Time,
    /// When a shard last sent more than a beat.
    last_packet: Time,
    /// Until when nothing gets from the first node to the second.
    cuts: BTreeMap<(NodeIndex, NodeIndex), Time>,
}

pub fn address_of(node: NodeIndex) -> Arc<str> {
    format!("node{node}:25672").into()
}

impl Network {
    pub fn cut(&mut self, from: NodeIndex, to: NodeIndex, until: Time) {
        let cut = self.cuts.entry((from, to)).or_default();
        *cut = until.max(*cut);
    }

    pub fn last_break(&self) -> Time {
        self.last_break
    }

    pub fn last_packet(&self) -> Time {
        self.last_packet
    }

    /// Whether packets get through in both directions, the lost ones included.
    pub fn connects(&self, one: NodeIndex, other: NodeIndex, now: Time) -> bool {
        self.cut_until(one, other).max(self.cut_until(other, one)) + RETRANSMIT <= now
    }

    pub fn has_stalled_stream(&self, now: Time) -> bool {
        self.sockets.values().any(|socket| now < socket.stalled_until)
    }

    fn cut_until(&self, from: NodeIndex, to: NodeIndex) -> Time {
        self.cuts.get(&(from, to)).copied().unwrap_or_default()
    }

    fn socket(&mut self, end: StreamEnd) -> &mut Socket {
        self.sockets.get_mut(&end).expect("both ends of a stream go together")
    }

    fn attach(&mut self, end: StreamEnd, owner: LinkOwner, link: LinkId) {
        let socket = self.socket(end);
        socket.link = Some((owner, link));
        let node = socket.node;
        self.by_link.insert((node, owner, link), end);
    }

    /// Forgets the stream too, if its other end is closed.
    fn detach(&mut self, end: StreamEnd) {
        let socket = self.socket(end);
        if let (node, Some((owner, link))) = (socket.node, socket.link.take()) {
            self.by_link.remove(&(node, owner, link));
        }
        if self.socket(end.far()).link.is_none() {
            self.sockets.retain(|other, _| other.stream != end.stream);
        }
    }
}

impl World {
    /// Carries out what the owner's links want of their streams.
    pub(super) fn serve_links(&mut self, node: NodeIndex, owner: LinkOwner) {
        while let Some(effect) = self.brokers[node].peers(owner).and_then(Peers::poll_effect) {
            let end_of = |link| self.network.by_link.get(&(node, owner, link)).copied();
            match effect {
                StreamEffect::Dial { link, address } => self.dial(node, owner, link, &address),
                StreamEffect::Write(link) => end_of(link).into_iter().for_each(|end| self.transmit(end)),
                StreamEffect::Close(link) => end_of(link).into_iter().for_each(|end| self.close_stream(end)),
            }
        }
    }

    fn dial(&mut self, node: NodeIndex, owner: LinkOwner, link: LinkId, address: &str) {
        let target =
            (0..self.machines.len()).find(|&node| *address_of(node) == *address).expect("an unknown address");
        self.network.last_stream += 1;
        let end = StreamEnd { stream: self.network.last_stream, dialled: true };
        for (end, node) in [(end, node), (end.far(), target)] {
            let socket = Socket {
                node,
                link: None,
                connecting: end.dialled,
                on_the_way: Vec::new(),
                received: Vec::new(),
                ending: false,
                ended: false,
                carry_due: false,
                stalled_until: Time(0),
            };
            self.network.sockets.insert(end, socket);
        }
        self.network.attach(end, owner, link);
        self.after(self.env.plan.hop, WorldStep::Knock(end.stream));
    }

    pub(super) fn knock(&mut self, stream: StreamId) {
        let end = StreamEnd { stream, dialled: true };
        let Some(from) = self.network.sockets.get(&end).map(|socket| socket.node) else { return };
        let to = self.network.socket(end.far()).node;
        // A handshake needs both directions.
        let cut = self.network.cut_until(from, to).max(self.network.cut_until(to, from));
        if self.env.now < cut {
            let again = cut + self.env.some_of(RETRANSMIT);
            self.schedule.add(again, WorldStep::Knock(stream));
        } else if self.brokers.is_running(to) {
            self.run_process(to, ProcessStep::Accept(stream));
        } else {
            self.end_stream(end);
        }
    }

    /// For a stream that was waiting to be accepted when its process ended.
    pub(super) fn refuse(&mut self, stream: StreamId) {
        self.end_stream(StreamEnd { stream, dialled: true });
    }

    pub(super) fn accept(&mut self, node: NodeIndex, stream: StreamId) {
        let end = StreamEnd { stream, dialled: false };
        let Some(dialler) = self.network.sockets.get(&end.far()) else { return };
        let (remote, now) = (address_of(dialler.node), self.now(node).time);
        let owner = match dialler.link {
            Some((LinkOwner::Shard(_), _)) if self.brokers[node].cores.is_empty() => {
                return self.end_stream(end.far());
            }
            Some((LinkOwner::Shard(_), _)) => LinkOwner::Shard(self.any_shard(node)),
            _ => LinkOwner::Control,
        };
        match self.feed_links(node, owner).map(|peers| peers.accept(&remote, now)) {
            Some(link) => {
                self.network.attach(end, owner, link);
                self.send_to(end.far());
            }
            None => self.end_stream(end.far()),
        }
    }

    /// Moves as much of a link's output into its stream as that has room for.
    pub(super) fn transmit(&mut self, end: StreamEnd) {
        let Some(&Socket { node, link: Some((owner, link)), .. }) = self.network.sockets.get(&end) else {
            return;
        };
        let far = &self.network.sockets[&end.far()];
        let flows = self.network.cut_until(node, far.node).max(far.stalled_until) <= self.env.now
            && far.received.is_empty();
        let room =
            if flows { usize::MAX } else { BUFFER.saturating_sub(far.on_the_way.len() + far.received.len()) };
        let Some(peers) = self.brokers[node].peers(owner) else { return };
        let output = peers.output(link);
        let bytes = &output[..output.len().min(room)];
        let (count, far) = (bytes.len(), self.network.socket(end.far()));
        if count == 0 {
            return;
        }
        self.env.trace.data(bytes);
        if !far.ending {
            far.on_the_way.extend_from_slice(bytes);
        }
        peers.handle_written(link, count);
        // An owner may be waiting for room to send more.
        if count > leveret_wire::frame::HEARTBEAT.len() {
            self.feed_links(node, owner);
            if owner != LinkOwner::Control {
                self.network.last_packet = self.env.now;
            }
        }
        self.send_to(end.far());
    }

    fn send_to(&mut self, end: StreamEnd) {
        if !std::mem::replace(&mut self.network.socket(end).carry_due, true) {
            self.after(self.env.plan.hop, WorldStep::Carry(end));
        }
    }

    pub(super) fn carry(&mut self, end: StreamEnd) {
        let Some(from) = self.network.sockets.get(&end.far()).map(|socket| socket.node) else { return };
        let socket = &self.network.sockets[&end];
        let held_until = self.network.cut_until(from, socket.node).max(socket.stalled_until);
        if self.env.now < held_until {
            let again = held_until + self.env.some_of(RETRANSMIT);
            return self.schedule.add(again, WorldStep::Carry(end));
        }
        let socket = self.network.socket(end);
        socket.carry_due = false;
        if socket.link.is_none() {
            // A machine answers a packet for a socket that it does not have with a reset.
            return self.end_stream(end.far());
        }
        socket.received.append(&mut socket.on_the_way);
        socket.ended = socket.ending;
        let node = socket.node;
        self.run_process(node, ProcessStep::Receive(end));
    }

    pub(super) fn receive(&mut self, node: NodeIndex, end: StreamEnd) {
        let now = self.now(node).time;
        let Some(socket) = self.network.sockets.get_mut(&end) else { return };
        let Some((owner, link)) = socket.link else { return };
        let (bytes, ended) = (std::mem::take(&mut socket.received), socket.ended);
        let connected = std::mem::take(&mut socket.connecting) && !ended;
        let first = self.piece(bytes.len()).min(bytes.len());
        let Some(peers) = self.brokers[node].peers(owner) else { return };
        if connected {
            peers.handle_connected(link, now);
        }
        peers.handle_input(link, &bytes[..first], now);
        peers.handle_input(link, &bytes[first..], now);
        if ended {
            peers.handle_closed(link, "the stream has ended", now);
        }
        if peers.has_events() || peers.has_effects() {
            self.feed_links(node, owner);
        }
        if let &Socket { node: sender, link: Some(_), .. } = &self.network.sockets[&end.far()] {
            self.run_process(sender, ProcessStep::Transmit(end.far()));
        }
    }

    /// Tells this end, after what is on its way, that the stream is over.
    fn end_stream(&mut self, end: StreamEnd) {
        if let Some(socket) = self.network.sockets.get_mut(&end) {
            socket.ending = true;
            self.send_to(end);
        }
    }

    fn close_stream(&mut self, end: StreamEnd) {
        self.network.last_break = self.env.now;
        self.network.detach(end);
        self.end_stream(end.far());
    }

    /// Ends a process's streams, or only those of its control. A machine that loses power tells nobody.
    pub(super) fn drop_streams(&mut self, node: NodeIndex, only: Option<LinkOwner>, silently: bool) {
        let links = self.network.by_link.iter();
        let own = links.filter(|((it, owner, _), _)| *it == node && only.is_none_or(|only| only == *owner));
        for end in Vec::from_iter(own.map(|(_, &end)| end)) {
            self.lose_tail(end.far());
            if silently { self.network.detach(end) } else { self.close_stream(end) }
        }
    }

    fn lose_tail(&mut self, end: StreamEnd) {
        let bytes = &mut self.network.socket(end).on_the_way;
        if self.env.rng.bool() {
            bytes.truncate(self.env.rng.usize(..=bytes.len()));
        }
    }

    /// Holds up one stream in either direction or both, and may break it.
    pub(super) fn disrupt_stream(&mut self, breaks: bool) {
        let streams = Vec::from_iter(self.network.by_link.values().copied());
        let Some(end) = self.env.rng.choice(streams) else { return };
        let mut longest = Duration::ZERO;
        for end in [end, end.far()] {
            let may_be_long = !self.env.plan.cluster.spares_majority && self.env.one_in(3);
            let stall = if may_be_long {
                self.draw_length()
            } else {
                pick(&mut self.env.rng, &[Duration::ZERO, UNNOTICED])
            };
            longest = longest.max(stall);
            let socket = self.network.socket(end);
            socket.stalled_until = socket.stalled_until.max(self.env.now + stall);
            if breaks {
                self.lose_tail(end);
                self.end_stream(end);
            }
        }
        self.env.trace(format_args!("stream {} is held up for {longest:?}; broken: {breaks}", end.stream));
        self.env.count(if breaks { "broken links" } else { "slow links" });
        self.note_fault(longest, if longest <= UNNOTICED { Victims::None } else { Victims::Several });
    }
}
