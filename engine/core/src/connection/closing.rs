//! How a connection ends.
//!
//! Whatever the cause, its channels first finish the frames already read and hand back what they
//! hold, and its exclusive queues go. Only then is the client told, so it finds all that done.

use std::time::Duration;

use leveret_wire::method::{ConnectionClose, ConnectionCloseOk};
use leveret_wire::{Frame, FrameKind, MethodId};

use super::fault::{CloseReason, Fault};
use super::inbox::OnAlarm;
use super::{Connection, Phase};
use crate::context::Context;
use crate::control::{Caller, ControlRequest};
use crate::types::AmqpError;

/// How long a client may take to read the last bytes and answer them.
const LINGER: Duration = Duration::from_secs(10);
const LINGER_AT_SHUTDOWN: Duration = Duration::from_millis(500);

impl Connection {
    /// The socket has ended. Frames already read are still handled.
    pub fn handle_hangup(&mut self) {
        self.client.hang_up();
        self.heartbeat = None;
        self.channels.touch_all();
    }

    /// Closes the connection on the broker's own account.
    pub fn force_close(&mut self, error: AmqpError, shard: &mut Context) {
        match self.phase {
            Phase::Handshake(_) | Phase::Admission => self.close(CloseReason::Silent),
            // A close that the client asked for may be waiting behind publishes that an alarm holds. This drops them.
            Phase::Open | Phase::ClosingChannels(CloseReason::Requested) => {
                self.close(CloseReason::Error(error.into()));
            }
            Phase::ClosingChannels(_) | Phase::DeletingQueues(_) => {}
            Phase::Lingering { .. } | Phase::Finished => self.linger(shard),
        }
    }

    /// Closes it if its user or vhost has been deleted.
    pub fn check_session(&mut self, shard: &mut Context) {
        if let Some(login) = &self.login
            && let Err(error) = login.session.check_not_revoked(&shard.topology)
        {
            self.force_close(error, shard);
        }
    }

    /// The management API's own connections stay, so that a drained node can still be administered.
    pub fn handle_drain(&mut self, shard: &mut Context) {
        if !self.peer.is_in_process() {
            self.force_close(crate::control::draining(), shard);
        }
    }

    /// Closes it over a mistake of the client's, unless it is closing already.
    pub(super) fn fail(&mut self, fault: Fault) {
        if !self.has_begun_closing() {
            self.client.log.connection_failed(&fault);
            self.close(CloseReason::Error(fault));
        }
    }

    /// Gives up on the socket, with whatever is still to be read or written.
    pub(super) fn cut_off(&mut self, shard: &mut Context) {
        self.input.clear();
        self.handle_hangup();
        self.advance_closing(shard);
    }

    pub(super) fn close(&mut self, reason: CloseReason) {
        self.phase = Phase::ClosingChannels(reason);
        self.give_up_at = None;
        self.channels.touch_all();
    }

    fn has_begun_closing(&self) -> bool {
        !matches!(self.phase, Phase::Handshake(_) | Phase::Admission | Phase::Open)
    }

    /// `None` unless the channels are to close. Only a client that is waiting for `close-ok` outwaits an alarm.
    pub(super) fn on_alarm_while_closing(&self) -> Option<OnAlarm> {
        match self.phase {
            Phase::ClosingChannels(CloseReason::Requested) if !self.client.has_hung_up() => {
                Some(OnAlarm::Wait)
            }
            Phase::ClosingChannels(_) => Some(OnAlarm::DropPublishes),
            _ => None,
        }
    }

    /// Takes the next step towards the end, if one is due. Returns whether it took one.
    pub(super) fn advance_closing(&mut self, shard: &mut Context) -> bool {
        if let Some(fault) = self.client.take_fault() {
            self.fail(fault);
            return true;
        }
        let has_hung_up = self.client.has_hung_up();
        match self.phase {
            _ if has_hung_up && !self.has_begun_closing() && !self.has_input_to_wait_for(shard) => {
                self.close(CloseReason::Silent);
            }
            Phase::ClosingChannels(_) if self.channels.is_empty() => self.tell_control(shard),
            Phase::Lingering { .. } if has_hung_up => self.phase = Phase::Finished,
            _ => return false,
        }
        true
    }

    /// The frames that a dead client sent are worth waiting for credit, but not for an alarm to clear.
    fn has_input_to_wait_for(&self, shard: &Context) -> bool {
        !self.input.is_empty() && self.why_frames_wait(shard).is_some() && self.client.alarm(shard).is_none()
    }

    fn tell_control(&mut self, shard: &mut Context) {
        let Phase::ClosingChannels(reason) = std::mem::replace(&mut self.phase, Phase::Finished) else {
            unreachable!("control is told once the channels have closed")
        };
        if self.login.is_none() {
            return self.tell_client(reason, shard);
        }
        self.client.log.closed(&reason, shard.now.system_time().since(self.connected_at));
        shard.stats.connections_closed += 1;
        let id = self.client.id();
        if self.client.owns_queues() {
            self.phase = Phase::DeletingQueues(reason);
            shard.outbox.call(ControlRequest::CloseConnection(id), Some(Caller::ClosingConnection(id)));
        } else {
            shard.outbox.call(ControlRequest::CloseConnection(id), None);
            self.tell_client(reason, shard);
        }
    }

    /// Control has deleted its exclusive queues.
    pub fn handle_queues_deleted(&mut self, shard: &Context) {
        let Phase::DeletingQueues(reason) = std::mem::replace(&mut self.phase, Phase::Finished) else {
            unreachable!("only control's answer ends that phase")
        };
        self.tell_client(reason, shard);
    }

    fn tell_client(&mut self, reason: CloseReason, shard: &Context) {
        self.heartbeat = None;
        self.linger(shard);
        self.phase = match reason {
            CloseReason::Silent => Phase::Finished,
            CloseReason::Requested => {
                self.client.output.method(0, &ConnectionCloseOk {});
                // The client hangs up first: amqp091-go can report an early end of the socket as an error.
                Phase::Lingering { sent_close_ok: true }
            }
            CloseReason::Error(fault) => {
                fault.write_close(0, &mut self.client.output);
                Phase::Lingering { sent_close_ok: false }
            }
        };
    }

    /// Starts, or starts again, the time that the client has to read the last bytes and answer them.
    pub(super) fn linger(&mut self, shard: &Context) {
        let timeout = if shard.stopping { LINGER_AT_SHUTDOWN } else { LINGER };
        self.give_up_at = Some(shard.now.time + timeout);
    }

    /// Everything is discarded but the client's `connection.close` or `close-ok`.
    pub(super) fn handle_while_closing(&mut self, frame: Frame, shard: &Context) {
        if let Phase::Lingering { sent_close_ok } = self.phase
            && frame.channel == 0
            && frame.kind == FrameKind::Method
        {
            match MethodId::of(frame.payload) {
                // It is answered only once, or a client that never reads could grow its output for ever.
                Some(ConnectionClose::ID) if !sent_close_ok => {
                    self.tell_client(CloseReason::Requested, shard)
                }
                Some(ConnectionCloseOk::ID) => self.tell_client(CloseReason::Silent, shard),
                _ => {}
            }
        }
    }
}
