//! A producer's or consumer's connection, made again whenever it ends, and to the next broker if its own has gone.

use std::sync::atomic::Ordering::Relaxed;

use leveret_wire::{Method, ReplyCode};
use mio::Token;

use super::context::{Context, Phase};
use crate::Error;
use crate::client::{Connection, Envelope, Event, Options};
use crate::clock::{self, MILLISECOND, NEVER, Nanos, nanos};

pub(super) const RETRY_DELAY: Nanos = 200 * MILLISECOND;
/// A message refused with one of these would be refused on a new connection too.
const LASTING_REFUSALS: [u16; 2] = [ReplyCode::AccessRefused as u16, ReplyCode::PreconditionFailed as u16];

/// What a session does with its connection.
pub(super) trait Role {
    /// Whether `work` holds back while `out` has bytes in it, and so needs a turn once they have gone.
    const WAITS_FOR_THE_SOCKET: bool;
    const PUBLISHES: bool;

    /// Writes the methods that set a new connection up, and returns how many replies they get.
    fn open(&mut self, out: &mut Vec<u8>, frame_max: usize, cx: &mut Context) -> usize;

    fn handle_method(&mut self, channel: u16, method: Method, cx: &mut Context) -> Result<(), Error>;

    fn handle_content(
        &mut self,
        channel: u16,
        envelope: Envelope,
        body: &[u8],
        out: &mut Vec<u8>,
        cx: &mut Context,
    );

    /// Does what is due, after each read and before each write. Returns when to do so again.
    fn work(&mut self, out: &mut Vec<u8>, cx: &mut Context) -> Result<Nanos, Disconnect>;

    /// Called when the connection ends, and at each change of phase until there is another.
    fn handle_offline(&mut self, cx: &mut Context);

    fn wants_input(&self) -> bool {
        true
    }

    fn restart_delay(&self) -> Nanos {
        RETRY_DELAY
    }
}

/// Why a connection ends.
pub(super) enum Disconnect {
    Closed,
    /// The scenario asked for it.
    Crash,
    Failed(Error),
}

impl From<Error> for Disconnect {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// A session of either role, as its worker sees it.
pub(super) trait Client<'a> {
    fn notice(&mut self, event: &mio::event::Event);

    /// Reads, works and writes once. Returns when to do so again, unless an event comes first.
    fn turn(&mut self, token: Token, cx: &mut Context<'a>) -> Nanos;
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Offline { retry_at: Nanos },
    Handshaking,
    SettingUp { replies: usize },
    Online,
    Closing,
}

pub(super) struct Session<'a, R> {
    role: R,
    /// The place among the run's endpoints of the one in use, or to be tried next.
    endpoint: usize,
    /// How many endpoints in a row have gone away or not answered.
    endpoints_tried: usize,
    options: Options,
    state: State,
    connection: Option<Connection<'a>>,
}

impl<'a, R: Role> Session<'a, R> {
    pub fn new(role: R, name: &str, endpoint: usize, scenario: &crate::Scenario) -> Self {
        let options = Options {
            name: format!("{} {name}", scenario.name),
            heartbeat_seconds: scenario.heartbeat.as_secs_f64().ceil() as u16,
            added_round_trip: nanos(scenario.network_delay),
            frame_max: scenario.frame_max,
            reads_stamp_header: scenario.producers.has_own_bodies(),
        };
        let state = State::Offline { retry_at: 0 };
        Self { role, endpoint, endpoints_tried: 0, options, state, connection: None }
    }

    fn exchange_frames(&mut self, token: Token, cx: &mut Context<'a>) -> Result<Nanos, Disconnect> {
        let Self { role, state, .. } = self;
        let connection = match &mut self.connection {
            Some(connection) => connection,
            offline => {
                *state = State::Handshaking;
                cx.connections += 1;
                offline.insert(Connection::connect(
                    &cx.shared.endpoints[self.endpoint],
                    &self.options,
                    &cx.registry,
                    token,
                    cx.now,
                )?)
            }
        };

        let mut closed = false;
        if !role.wants_input() {
            connection.skip_read(cx.now);
        } else if connection.read(cx.now)? {
            cx.now = clock::now();
            connection.dispatch(|event, out| {
                match (event, *state) {
                    (Event::Closed, _) => closed = true,
                    (_, State::Closing) => {}
                    (Event::Content(channel, envelope, body), _) => {
                        role.handle_content(channel, envelope, body, out, cx)
                    }
                    (Event::Opened { frame_max }, _) => {
                        *state = State::SettingUp { replies: role.open(out, frame_max, cx) };
                    }
                    (Event::Method(_, Method::ConnectionBlocked(blocked)), _) => {
                        cx.shared.warn(format!("the broker blocked publishers: {}", blocked.reason));
                    }
                    (Event::Method(0, _), _) => {}
                    (Event::Method(channel, method), _) => {
                        role.handle_method(channel, method, cx)?;
                        state.count_reply(cx);
                    }
                }
                Ok(())
            })?;
        }

        let was_backed_up = !connection.out.is_empty() && R::WAITS_FOR_THE_SOCKET;
        let mut next = NEVER;
        match (*state, cx.phase) {
            _ if closed => return Err(Disconnect::Closed),
            (State::Handshaking | State::SettingUp { .. }, Phase::Closing) => return Err(Disconnect::Closed),
            (State::Online | State::SettingUp { .. }, _) => next = role.work(&mut connection.out, cx)?,
            _ => {}
        }
        if *state == State::Online && cx.phase == Phase::Closing {
            connection.close();
            *state = State::Closing;
        }
        connection.flush(cx.now)?;
        if was_backed_up && connection.out.is_empty() {
            next = cx.now;
        }
        let next_read = if role.wants_input() { connection.next_read() } else { NEVER };
        Ok(next.min(next_read).min(connection.next_flush()))
    }

    fn go_offline(&mut self, reason: Disconnect, cx: &mut Context) -> Nanos {
        // The role first, so that what it held is in the ledger before the broker can redeliver it.
        self.role.handle_offline(cx);
        if let Some(mut connection) = self.connection.take() {
            // The last acks or a close-ok, if the socket will still take them.
            let _ = connection.flush(cx.now);
        }
        cx.connections -= 1;
        let was_online = matches!(self.state, State::Online | State::Closing);
        if was_online {
            cx.shared.connected.fetch_sub(1, Relaxed);
        }
        let has_untried = matches!(&reason, Disconnect::Failed(error) if error.is_outage())
            && self.move_on(was_online, cx.shared.endpoints.len());
        match reason {
            Disconnect::Failed(error) if cx.phase == Phase::Connecting && !has_untried => {
                drop(cx.shared.failure.set(error))
            }
            Disconnect::Failed(Error::Refused { code, text })
                if R::PUBLISHES && was_online && LASTING_REFUSALS.contains(&code) =>
            {
                cx.measured.counts.disconnects += 1;
                cx.shared.refusal.get_or_init(|| format!("the broker refused a message: {code} {text}"));
            }
            Disconnect::Failed(error) if cx.phase != Phase::Closing => {
                cx.measured.counts.disconnects += u64::from(was_online);
                cx.shared.warn(format!("a connection ended: {error}"));
            }
            Disconnect::Crash => cx.measured.counts.crashes += 1,
            Disconnect::Failed(_) | Disconnect::Closed => {}
        }
        let delay = if has_untried {
            0
        } else if was_online && cx.phase < Phase::Drain {
            self.role.restart_delay()
        } else {
            RETRY_DELAY
        };
        let retry_at = cx.now + delay;
        self.state = State::Offline { retry_at };
        retry_at
    }

    /// Turns to the next endpoint. Returns false each time that all of them have been tried.
    fn move_on(&mut self, was_online: bool, endpoints: usize) -> bool {
        self.endpoint = (self.endpoint + 1) % endpoints;
        self.endpoints_tried = if was_online { 1 } else { self.endpoints_tried + 1 };
        !self.endpoints_tried.is_multiple_of(endpoints)
    }
}

impl State {
    /// Nothing but replies and messages can come before the set-up is complete.
    fn count_reply(&mut self, cx: &Context) {
        match self {
            Self::SettingUp { replies: 1 } => {
                *self = Self::Online;
                cx.shared.connected.fetch_add(1, Relaxed);
            }
            Self::SettingUp { replies } => *replies -= 1,
            _ => {}
        }
    }
}

impl<'a, R: Role> Client<'a> for Session<'a, R> {
    fn notice(&mut self, event: &mio::event::Event) {
        if let Some(connection) = &mut self.connection {
            connection.notice(event);
        }
    }

    fn turn(&mut self, token: Token, cx: &mut Context<'a>) -> Nanos {
        cx.now = clock::now();
        if let State::Offline { retry_at } = &mut self.state {
            self.role.handle_offline(cx);
            match cx.phase {
                Phase::Closing => return NEVER,
                Phase::Connecting if cx.shared.connected.load(Relaxed) < cx.may_connect_after(token) => {
                    return cx.now + 20 * MILLISECOND;
                }
                Phase::Drain | Phase::WideDrain => *retry_at = (*retry_at).min(cx.now + RETRY_DELAY),
                _ => {}
            }
            if cx.now < *retry_at {
                return *retry_at;
            }
        }
        self.exchange_frames(token, cx).unwrap_or_else(|reason| self.go_offline(reason, cx))
    }
}
