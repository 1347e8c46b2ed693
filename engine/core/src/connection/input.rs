//! Splitting what a client sends into frames, and deciding when to stop reading.

use leveret_wire::method::*;
use leveret_wire::{Frame, FrameKind, Method};

use super::client::ChannelContext;
use super::fault::{CloseReason, Fault, decode_method};
use super::flow::ReadPause;
use super::handshake::{HandshakeStep, Login};
use super::heartbeat::Heartbeat;
use super::{Connection, Phase};
use crate::context::Context;
use crate::control::{Caller, ControlRequest, LeaseState, draining, no_majority};
use crate::refusal;
use crate::types::AmqpError;

impl Connection {
    /// Why the socket is not read, or `None` if it should be. [`super::flow`] has an example.
    #[inline]
    pub fn why_paused(&self, shard: &Context) -> Option<ReadPause> {
        if let Some(pause) = self.why_frames_wait(shard) {
            Some(pause)
        } else if self.client.has_hung_up() {
            Some(ReadPause::HungUp)
        } else if self.would_park_too_much(shard) {
            Some(ReadPause::Alarm)
        } else if self.client.partial.is_waiting() && self.client.alarm(shard).is_none() {
            // Under an alarm no body grows, and acks may be on their way, so nobody waits for a turn.
            Some(ReadPause::PartialBodies)
        } else {
            None
        }
    }

    /// Whether a blocked client has begun a frame for which there is no room behind the alarm.
    #[inline]
    fn would_park_too_much(&self, shard: &Context) -> bool {
        self.client.is_blocked()
            && matches!(self.phase, Phase::Open)
            && self.client.parked.is_full_with(self.reserved.blocked_frame(), shard)
    }

    /// Those reasons that also hold back the frames that have been read already.
    #[inline]
    pub(super) fn why_frames_wait(&self, shard: &Context) -> Option<ReadPause> {
        match self.phase {
            Phase::Open => {
                let behind =
                    if self.client.is_blocked() { ReadPause::Alarm } else { ReadPause::ParkedFrames };
                let parked = self.client.parked.is_full_with(0, shard).then_some(behind);
                self.client.why_stalled(shard).or(parked)
            }
            Phase::Admission => Some(ReadPause::Admission),
            // The client may be sending `connection.close` too. That is answered after the broker's own has gone out.
            Phase::ClosingChannels(CloseReason::Error(_)) | Phase::DeletingQueues(CloseReason::Error(_)) => {
                Some(ReadPause::Closing)
            }
            _ => None,
        }
    }

    /// Copies only what it cannot handle yet. `bytes` is the shard's one read buffer.
    pub fn handle_input(&mut self, mut bytes: &[u8], shard: &mut Context) {
        self.count_read(bytes.len(), shard);
        self.client.credit.start_read();
        if let Some(heartbeat) = &mut self.heartbeat {
            heartbeat.heard(shard.now.time);
        }
        if !self.input.is_empty() {
            // Twice, because the first call may only complete the frame's prefix, which tells its size.
            bytes = self.complete_first_frame(bytes);
            bytes = self.complete_first_frame(bytes);
            self.resume_input(shard);
        }
        if self.input.is_empty() {
            bytes = self.handle_frames(bytes, shard);
        }
        self.input.extend_from_slice(bytes);
    }

    /// Adds what the frame at the start of `input` is known to lack. Returns the rest of `bytes`.
    fn complete_first_frame<'a>(&mut self, bytes: &'a [u8]) -> &'a [u8] {
        let missing = Frame::wanted(&self.input).saturating_sub(self.input.len());
        let (taken, rest) = bytes.split_at(missing.min(bytes.len()));
        self.input.extend_from_slice(taken);
        rest
    }

    /// Returns whether any of what was read earlier could be handled.
    pub(super) fn resume_input(&mut self, shard: &mut Context) -> bool {
        if self.input.is_empty() {
            return false;
        }
        let mut input = std::mem::take(&mut self.input);
        let left = self.handle_frames(&input, shard).len();
        let used = input.len() - left;
        input.drain(..used);
        self.input = input;
        used > 0
    }

    /// Returns what it could not handle yet.
    fn handle_frames<'a>(&mut self, mut bytes: &'a [u8], shard: &mut Context) -> &'a [u8] {
        if let Phase::Handshake(handshake) = &mut self.phase
            && handshake.awaits_protocol_header()
        {
            let Some((header, rest)) = bytes.split_first_chunk() else { return bytes };
            let step = handshake.handle_protocol_header(header, &self.peer, shard, &mut self.client);
            self.take_handshake_step(step, shard);
            bytes = rest;
        }
        while self.why_frames_wait(shard).is_none() {
            let frame = match Frame::parse(bytes, self.client.terms().frame_max) {
                Ok(Some(frame)) => frame,
                Ok(None) => break,
                Err(error) => {
                    self.fail(refusal!(FrameError, "{error}").into());
                    return &[];
                }
            };
            match (&self.phase, &self.login) {
                (Phase::Open, Some(Login { session, .. })) if frame.channel != 0 => {
                    let cx = &mut ChannelContext { client: &mut self.client, shard };
                    bytes = self.channels.accept(frame, bytes, session, cx);
                }
                _ => {
                    bytes = &bytes[frame.encoded_len()..];
                    self.handle_own_frame(frame, shard);
                }
            }
        }
        bytes
    }

    /// A frame on channel 0, or on any channel while the connection is not open.
    fn handle_own_frame(&mut self, frame: Frame, shard: &mut Context) {
        if frame.kind == FrameKind::Heartbeat && frame.channel == 0 {
            return;
        }
        match &mut self.phase {
            Phase::Handshake(handshake) => {
                let is_login = handshake.awaits_login() && !self.peer.is_in_process();
                let step = handshake.handle_frame(frame, &self.peer, shard, &mut self.client);
                if is_login {
                    shard.stats.count_login(matches!(step, HandshakeStep::Continue));
                }
                self.take_handshake_step(step, shard);
            }
            Phase::Open => {
                if let Err(fault) = self.handle_own_method(frame) {
                    self.fail(fault);
                }
            }
            _ => self.handle_while_closing(frame, shard),
        }
    }

    fn handle_own_method(&mut self, frame: Frame) -> Result<(), Fault> {
        if frame.kind != FrameKind::Method {
            return Err(refusal!(UnexpectedFrame, "type {} on channel 0", frame.kind as u8).into());
        }
        match decode_method(frame.payload)? {
            Method::ConnectionClose(_) => self.close(CloseReason::Requested),
            Method::ConnectionUpdateSecret(_) => self.client.output.method(0, &ConnectionUpdateSecretOk {}),
            other => {
                let error = refusal!(ChannelError, "unexpected method in connection state running");
                return Err(error.at(other.id()));
            }
        }
        Ok(())
    }

    fn take_handshake_step(&mut self, step: HandshakeStep, shard: &mut Context) {
        match step {
            HandshakeStep::Continue => {}
            HandshakeStep::Tuned { terms, heartbeat } => {
                self.client.agree(terms);
                self.heartbeat = (!heartbeat.is_zero()).then(|| Heartbeat::new(heartbeat, shard.now.time));
            }
            HandshakeStep::Opened(login) => self.seek_admission(login, shard),
            HandshakeStep::Close(reason) => self.close(reason),
        }
    }

    /// Control counts every connection, but only one that a limit applies to, or that comes while the node has no lease,
    /// waits for its answer. The management API's own connections are neither counted nor limited, so that an
    /// operator can act when clients fill a limit.
    fn seek_admission(&mut self, login: Login, shard: &mut Context) {
        let is_counted = !self.peer.is_in_process();
        if shard.lease == LeaseState::Lost {
            return self.fail(no_majority().at(ConnectionOpen::ID));
        }
        if is_counted && shard.topology.is_draining() {
            return self.fail(draining().at(ConnectionOpen::ID));
        }
        let most = shard.budget.max_connections();
        if is_counted && shard.connections() >= most {
            let error = refusal!(
                NotAllowed,
                "connection refused: the memory limit has room for {} connections",
                most * shard.outbox.shards()
            );
            return self.fail(error.at(ConnectionOpen::ID));
        }
        shard.stats.connections_opened += 1;
        let is_limited = is_counted
            && (login.session.has_connection_quota(&shard.topology) || shard.lease != LeaseState::Held);
        let caller = is_limited.then_some(Caller::OpeningConnection(self.client.id()));
        if is_counted {
            shard.outbox.call(ControlRequest::OpenConnection(login.session.clone()), caller);
        }
        self.login = Some(login);
        self.phase = Phase::Admission;
        if !is_limited {
            self.handle_admission(Ok(()));
        }
    }

    /// Control's answer on the connection limits. It is ignored if the connection has begun to close meanwhile.
    pub fn handle_admission(&mut self, result: Result<(), AmqpError>) {
        if !matches!(self.phase, Phase::Admission) {
            return;
        }
        if let Err(error) = result {
            return self.fail(error.at(ConnectionOpen::ID));
        }
        self.phase = Phase::Open;
        self.give_up_at = None;
        self.client.log.opened();
        self.client.output.method(0, &ConnectionOpenOk {});
    }
}
