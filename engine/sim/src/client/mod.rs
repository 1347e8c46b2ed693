//! An AMQP client that does things at random, and checks all that it hears.

mod actions;
mod channel;
mod content;
pub mod rogue;

use std::collections::BTreeMap;

use leveret_core::types::Time;
use leveret_wire::method::*;
use leveret_wire::{ContentHeader, Frame, FrameKind, Method, PROTOCOL_HEADER, TableBuf, frame};

use self::actions::ACTIONS;
use self::channel::{Arrival, ClientChannel, PublishMode};
use self::rogue::Rogue;
use crate::history::NodeIndex;
use crate::plan::{Feature, Lifetime, QueueIndex, QueueSet};
use crate::{Env, pick, pick_weighted};

const MAX_CHANNELS: u16 = 3;
/// Enough for the last client to have a channel for each queue.
const MAX_DRAIN_CHANNELS: u16 = 16;
const MAX_REPLIES_DUE: usize = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Behaviour {
    Random,
    /// Acks whatever comes, and starts nothing.
    Acking,
    /// The same, and consumes from every queue.
    Draining,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum ClientPhase {
    Opening,
    Declaring,
    Open,
    Closing,
    Closed,
}

/// A message whose method has come, and whose header or body has not.
struct PartialContent {
    method: Vec<u8>,
    properties: Vec<u8>,
    body: Vec<u8>,
    size: usize,
    earliest: Time,
}

pub struct SimClient {
    pub behaviour: Behaviour,
    /// Sent, and not yet read by the broker.
    pub output: Vec<u8>,
    pub heartbeat: u16,
    /// The broker has been given a reason to close this connection.
    pub evicted: bool,
    node: NodeIndex,
    phase: ClientPhase,
    frame_max: usize,
    input: Vec<u8>,
    /// No queue handed out any of `input` before this.
    input_since: Time,
    partial: Option<PartialContent>,
    channels: BTreeMap<u16, ClientChannel>,
    /// Channels that both sides closed at once. Each number is unusable until the broker's `close-ok`.
    crossed: Vec<u16>,
    blocked: bool,
    /// How often this client takes each action: some clients mostly publish, and some hardly ever ack.
    weights: Vec<u32>,
    /// If there is a rogue, it sends and receives everything but the handshake, and `channels` stays empty.
    rogue: Option<Rogue>,
}

impl SimClient {
    pub fn connect(node: NodeIndex, behaviour: Behaviour, env: &mut Env) -> Self {
        let weights = ACTIONS.iter().map(|&(weight, feature, _)| {
            let allowed = feature.is_none_or(|feature| env.plan.has(feature));
            weight * pick(&mut env.rng, &[1, 4, 4, 12]) * u32::from(allowed)
        });
        let weights = weights.collect();
        let rogue = (behaviour == Behaviour::Random && env.tries(Feature::Rogues, 3)).then(Rogue::default);
        Self {
            weights,
            behaviour,
            output: PROTOCOL_HEADER.to_vec(),
            heartbeat: env.tries(Feature::Heartbeats, 2).into(),
            evicted: rogue.is_some(),
            rogue,
            node,
            phase: ClientPhase::Opening,
            frame_max: pick(&mut env.rng, &[8192, 131_072]),
            input: Vec::new(),
            input_since: env.now,
            partial: None,
            channels: BTreeMap::new(),
            crossed: Vec::new(),
            blocked: false,
        }
    }

    /// Whether the client has read the broker's `connection.close` or `close-ok`.
    pub fn is_closed(&self) -> bool {
        self.phase == ClientPhase::Closed
    }

    /// Takes one action at random. Returns false if the client has to wait for the broker instead.
    pub fn act(&mut self, env: &mut Env) -> bool {
        if self.phase != ClientPhase::Open || self.output.len() > 1 << 20 {
            return false;
        }
        if env.tries(Feature::Closes, 150) {
            self.close(env);
            return true;
        }
        if let Some(rogue) = &mut self.rogue {
            rogue.act(&mut self.output, env);
            return true;
        }
        let number = env.rng.u16(1..=MAX_CHANNELS).min(env.rng.u16(1..=MAX_CHANNELS));
        match self.channels.get_mut(&number) {
            None if self.crossed.contains(&number) => return false,
            None => drop(self.open_channel(number, env)),
            Some(channel) if channel.ending || channel.replies_due() > MAX_REPLIES_DUE => return false,
            Some(channel) => {
                let (_, _, action) = ACTIONS[pick_weighted(&mut env.rng, &self.weights)];
                action(channel, env);
            }
        }
        self.flush();
        true
    }

    fn open_channel(&mut self, number: u16, env: &mut Env) -> &mut ClientChannel {
        let mode = match () {
            () if env.tries(Feature::Transactions, 3) => PublishMode::Transactional,
            () if env.tries(Feature::Unconfirmed, 3) => PublishMode::Plain,
            () => PublishMode::Confirming,
        };
        self.channels.entry(number).or_insert(ClientChannel::open(
            self.node,
            number,
            self.frame_max,
            mode,
            env,
        ))
    }

    fn flush(&mut self) {
        self.channels.values_mut().for_each(|channel| self.output.append(&mut channel.output));
    }

    fn send(&mut self, channel: u16, method: &impl Encode) {
        self.flush();
        frame::write_method(&mut self.output, channel, method);
    }

    pub fn beat(&mut self) {
        if matches!(self.phase, ClientPhase::Declaring | ClientPhase::Open | ClientPhase::Closing) {
            self.output.extend_from_slice(&frame::HEARTBEAT);
        }
    }

    pub fn close(&mut self, env: &mut Env) {
        if self.phase == ClientPhase::Open {
            env.trace(format_args!("{} closes", self.name()));
            self.phase = ClientPhase::Closing;
            self.send(0, &ConnectionClose { reply_code: 200, ..ConnectionClose::default() });
        }
    }

    /// Closes a connection whose queues are known to be empty, so that no delivery can be lost with it.
    pub fn close_drained(&mut self, env: &mut Env) {
        for channel in self.channels.values() {
            env.history.channels[channel.id].took_from = QueueSet::default();
        }
        self.close(env);
    }

    pub fn ack_all(&mut self, env: &mut Env) {
        let is_open = matches!(self.phase, ClientPhase::Declaring | ClientPhase::Open);
        if is_open && self.behaviour != Behaviour::Random {
            self.channels.values_mut().filter(|it| !it.ending).for_each(|channel| channel.finish_work(env));
            self.flush();
        }
    }

    pub fn probe(&mut self, env: &mut Env) {
        self.channels.values_mut().for_each(|channel| channel.probe(env));
        self.flush();
    }

    pub fn assert_answered(&self) {
        if self.is_closed() {
            return;
        }
        assert_eq!(self.phase, ClientPhase::Open, "{} was never answered", self.name());
        assert!(self.crossed.is_empty(), "{} had no answer to a close that crossed", self.name());
        assert!(!self.blocked, "{} was never unblocked", self.name());
        self.channels.values().for_each(ClientChannel::assert_answered);
    }

    /// The broker has closed the socket, or is gone.
    pub fn end(self, env: &mut Env) {
        self.channels.values().for_each(|channel| channel.end(self.is_closed(), env));
    }

    pub fn name(&self) -> String {
        format!("the client with channels {:?}", Vec::from_iter(self.channels.values().map(|it| it.id)))
    }

    /// No queue handed out any of `bytes` before `earliest`. Returns whether any were more than heartbeats.
    pub fn receive(&mut self, bytes: &[u8], earliest: Time, env: &mut Env) -> bool {
        let mut input = std::mem::take(&mut self.input);
        if input.is_empty() {
            self.input_since = earliest;
        }
        input.extend_from_slice(bytes);
        let (mut rest, mut traffic) = (input.as_slice(), false);
        while let Some(frame) = Frame::parse(rest, self.frame_max - frame::OVERHEAD).expect("a bad frame") {
            rest = &rest[frame.encoded_len()..];
            traffic |= frame.kind != FrameKind::Heartbeat;
            self.receive_frame(frame, env);
            self.input_since = earliest;
        }
        input.drain(..input.len() - rest.len());
        self.input = input;
        self.ack_all(env);
        traffic
    }

    fn receive_frame(&mut self, frame: Frame, env: &mut Env) {
        if let Some(rogue) = self.rogue.as_mut().filter(|_| frame.channel != 0) {
            return rogue.hear(frame, &mut self.output);
        }
        match (frame.kind, &mut self.partial) {
            (FrameKind::Heartbeat, None) => return,
            (FrameKind::Method, None) => return self.receive_method(frame, env),
            (FrameKind::Header, Some(partial)) if partial.properties.is_empty() => {
                let header = ContentHeader::decode(frame.payload).expect("a bad content header");
                (partial.size, partial.properties) = (header.body_size as usize, header.properties.to_vec());
            }
            (FrameKind::Body, Some(partial)) => partial.body.extend_from_slice(frame.payload),
            (kind, _) => panic!("a {kind:?} frame is out of place"),
        }
        if let Some(whole) = self.partial.take_if(|partial| partial.body.len() >= partial.size) {
            let PartialContent { method, properties, body, earliest, .. } = &whole;
            let method = Method::decode(method).expect("it was decoded when it came");
            let channel = self.channels.get_mut(&frame.channel).expect("content on a closed channel");
            channel.receive_content(method, Arrival { properties, body, earliest: *earliest }, env);
        }
    }

    fn receive_method(&mut self, frame: Frame, env: &mut Env) {
        let method = Method::decode(frame.payload).expect("a bad method");
        if frame.channel == 0 {
            return self.receive_own(method, env);
        }
        let Some(channel) = self.channels.get_mut(&frame.channel) else {
            let crossed = self.crossed.extract_if(.., |number| *number == frame.channel).count();
            return assert!(crossed == 1 && method.id() == ChannelCloseOk::ID, "{method:?} after a close");
        };
        env.trace(format_args!("channel {} hears {method:?}", channel.id));
        match method {
            Method::BasicDeliver(_) | Method::BasicGetOk(_) | Method::BasicReturn(_) => {
                let (method, earliest) = (frame.payload.to_vec(), self.input_since);
                self.partial = Some(PartialContent {
                    method,
                    properties: Vec::new(),
                    body: Vec::new(),
                    size: 0,
                    earliest,
                });
            }
            Method::ChannelClose(close) => {
                channel.closed_by_broker(close, env);
                channel.end(true, env);
                self.crossed.extend(channel.asked_to_close.then_some(frame.channel));
                self.channels.remove(&frame.channel);
                if self.phase != ClientPhase::Closing {
                    self.send(frame.channel, &ChannelCloseOk {});
                }
                // A client whose declares have failed cannot count on the queues, so it starts again.
                if self.phase == ClientPhase::Declaring {
                    self.phase = ClientPhase::Open;
                    self.close(env);
                }
            }
            Method::ChannelCloseOk(_) => {
                channel.receive(method, env);
                channel.end(true, env);
                self.channels.remove(&frame.channel);
            }
            _ => {
                channel.receive(method, env);
                if self.phase == ClientPhase::Declaring
                    && self.channels.values().all(|it| it.replies_due() == 0)
                {
                    self.phase = ClientPhase::Open;
                }
            }
        }
    }

    fn receive_own(&mut self, method: Method, env: &mut Env) {
        match (self.phase, method) {
            (ClientPhase::Opening, Method::ConnectionStart(_)) => {
                let capabilities =
                    TableBuf::new().with("consumer_cancel_notify", true).with("connection.blocked", true);
                let properties = TableBuf::new().with("capabilities", &capabilities);
                let (client_properties, response) = (properties.as_table(), b"\0guest\0guest");
                self.send(
                    0,
                    &ConnectionStartOk { client_properties, mechanism: "PLAIN", response, locale: "" },
                );
            }
            (ClientPhase::Opening, Method::ConnectionTune(_)) => {
                let (frame_max, heartbeat) = (self.frame_max as u32, self.heartbeat);
                let channel_max =
                    if self.behaviour == Behaviour::Draining { MAX_DRAIN_CHANNELS } else { MAX_CHANNELS + 1 };
                self.send(0, &ConnectionTuneOk { channel_max, frame_max, heartbeat });
                let virtual_host = if self.rogue.is_some() { rogue::VHOST } else { "/" };
                self.send(0, &ConnectionOpen { virtual_host, ..ConnectionOpen::default() });
            }
            (ClientPhase::Opening, Method::ConnectionOpenOk(_)) if self.rogue.is_some() => {
                self.phase = ClientPhase::Open
            }
            (ClientPhase::Opening, Method::ConnectionOpenOk(_)) => self.set_up(env),
            (_, Method::ConnectionBlocked(_)) if !self.blocked => {
                self.blocked = true;
                env.count("blocked connections");
            }
            (_, Method::ConnectionUnblocked(_)) if self.blocked => self.blocked = false,
            (ClientPhase::Closing | ClientPhase::Closed, Method::ConnectionCloseOk(_)) => {
                self.phase = ClientPhase::Closed
            }
            (_, Method::ConnectionClose(close))
                if (self.evicted || env.may_hear_of_outage_on(self.node)) && close.reply_code == 320
                    || self.rogue.is_some() =>
            {
                self.phase = ClientPhase::Closed;
                self.send(0, &ConnectionCloseOk {});
            }
            (phase, _) => panic!("{} is {phase:?}, and hears {method:?}", self.name()),
        }
        env.trace(format_args!("{} hears {}", self.name(), method.id()));
    }

    fn set_up(&mut self, env: &mut Env) {
        self.phase = ClientPhase::Declaring;
        self.open_channel(1, env).declare_all(env);
        if self.behaviour == Behaviour::Draining {
            for queue in env.plan.queues_where(|queue| queue.lifetime != Lifetime::Exclusive).iter() {
                self.drain(queue, env);
            }
        }
        self.flush();
    }

    fn drain(&mut self, queue: QueueIndex, env: &mut Env) {
        // Acks wait behind the slow declares on their channel, which could run out a consumer timeout. So a queue
        // that has one gets a channel to itself.
        let channel = if env.plan.queues[queue].consumer_timeout.is_some() {
            let channel = self.open_channel(2 + queue as u16, env);
            channel.declare_all(env);
            channel
        } else {
            self.channels.get_mut(&1).expect("the first channel is open")
        };
        channel.qos(50, false, env);
        channel.declare(queue, env);
        channel.consume(queue, false, false, env);
        if env.plan.queues[queue].bound_late {
            channel.bind(queue, "amq.direct", false, env);
        }
    }
}
