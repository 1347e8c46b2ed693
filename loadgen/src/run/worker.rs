//! One thread of a run: a poll loop over its share of the connections.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::mpsc::{Receiver, Sender};
use std::time::Duration;

use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token, Waker};
use rustix::time::{Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};

use super::consumer::Consumer;
use super::context::{Context, Phase};
use super::measurements::Measurements;
use super::producer::Producer;
use super::session::{Client, Session};
use super::shared::Shared;
use crate::clock::{self, NEVER, Nanos, SECOND};

pub(super) const WAKER: Token = Token(usize::MAX);
const TIMER: Token = Token(usize::MAX - 1);
const CLOSE_TIMEOUT: Nanos = 5 * SECOND;

pub(super) enum Command {
    /// Begin the load, whose messages are due from `start` until `end`.
    Start {
        start: Nanos,
        end: Nanos,
    },
    Enter(Phase),
    Report(Sender<Measurements>),
}

struct ScheduledClient<'a> {
    client: Box<dyn Client<'a> + 'a>,
    /// The earliest entry that it has among the timers.
    wake_at: Nanos,
    is_ready: bool,
    awaits_room: bool,
}

pub(super) struct Worker<'a> {
    index: usize,
    poll: Poll,
    /// The poll's own timeout counts whole milliseconds.
    timer: OwnedFd,
    timer_set_for: Nanos,
    commands: Receiver<Command>,
    wakers: &'a [Waker],
    clients: Vec<ScheduledClient<'a>>,
    ready: Vec<usize>,
    awaiting_room: Vec<usize>,
    timers: BinaryHeap<Reverse<(Nanos, usize)>>,
    cx: Context<'a>,
}

impl<'a> Worker<'a> {
    pub fn new(
        index: usize,
        poll: Poll,
        commands: Receiver<Command>,
        wakers: &'a [Waker],
        shared: &'a Shared<'a>,
    ) -> io::Result<Self> {
        let timer = rustix::time::timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
        poll.registry().register(&mut SourceFd(&timer.as_raw_fd()), TIMER, Interest::READABLE)?;
        let scenario = shared.scenario;
        let cx = Context {
            shared,
            registry: poll.registry().try_clone()?,
            phase: Phase::Connecting,
            start: NEVER,
            end: NEVER,
            now: clock::now(),
            measured: Measurements::new(scenario),
            random: fastrand::Rng::with_seed(scenario.seed ^ (index as u64) << 32),
            connections: 0,
            awaits_room: false,
            made_room: false,
        };
        let slot = |client| ScheduledClient { client, wake_at: NEVER, is_ready: false, awaits_room: false };
        Ok(Self {
            index,
            poll,
            timer,
            timer_set_for: NEVER,
            commands,
            wakers,
            clients: clients(shared, index).into_iter().map(slot).collect(),
            ready: Vec::new(),
            awaiting_room: Vec::new(),
            timers: BinaryHeap::new(),
            cx,
        })
    }

    /// Returns what was measured since the last report.
    pub fn run(mut self) -> io::Result<Measurements> {
        let mut events = Events::with_capacity(1024);
        let mut give_up_at = NEVER;
        self.turn_all();
        while self.cx.phase != Phase::Closing || (self.cx.connections > 0 && self.cx.now < give_up_at) {
            self.wait(&mut events, give_up_at)?;
            let woke = clock::now();
            self.cx.now = woke;
            for event in &events {
                match event.token() {
                    WAKER => {
                        self.handle_commands();
                        self.wake_those_awaiting_room();
                    }
                    TIMER => self.timer_set_for = NEVER,
                    Token(client) => {
                        self.clients[client].client.notice(event);
                        self.mark_ready(client);
                    }
                }
            }
            self.fire_timers();
            if !self.ready.is_empty() {
                self.turn_ready();
                self.cx.measured.busy[self.index] += clock::now() - woke;
            }
            if self.cx.phase == Phase::Closing {
                give_up_at = give_up_at.min(woke + CLOSE_TIMEOUT);
            }
        }
        Ok(self.cx.measured)
    }

    fn wait(&mut self, events: &mut Events, at_most: Nanos) -> io::Result<()> {
        let sleeps = self.ready.is_empty() && !self.cx.shared.scenario.busy_poll;
        let wake_at = self.timers.peek().map_or(at_most, |&Reverse((at, _))| at.min(at_most));
        if sleeps && wake_at < self.timer_set_for {
            let delay = wake_at.saturating_sub(clock::now()).max(1);
            let it_value = Timespec { tv_sec: (delay / SECOND) as _, tv_nsec: (delay % SECOND) as _ };
            let once = Itimerspec { it_value, it_interval: Timespec::default() };
            rustix::time::timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &once)?;
            self.timer_set_for = wake_at;
        }
        match self.poll.poll(events, (!sleeps).then_some(Duration::ZERO)) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => Ok(()),
            result => result,
        }
    }

    fn handle_commands(&mut self) {
        while let Ok(command) = self.commands.try_recv() {
            let cx = &mut self.cx;
            match command {
                Command::Start { start, end } => (cx.phase, cx.start, cx.end) = (Phase::Load, start, end),
                Command::Enter(phase) => (cx.phase, cx.end) = (phase, cx.end.min(cx.now)),
                Command::Report(reply) => {
                    let _ = reply
                        .send(std::mem::replace(&mut cx.measured, Measurements::new(cx.shared.scenario)));
                    continue;
                }
            }
            self.turn_all();
        }
    }

    fn mark_ready(&mut self, client: usize) {
        if !std::mem::replace(&mut self.clients[client].is_ready, true) {
            self.ready.push(client);
        }
    }

    fn fire_timers(&mut self) {
        while let Some(&Reverse((at, client))) = self.timers.peek().filter(|timer| timer.0.0 <= self.cx.now) {
            self.timers.pop();
            if self.clients[client].wake_at == at {
                self.clients[client].wake_at = NEVER;
                self.mark_ready(client);
            }
        }
    }

    fn wake_those_awaiting_room(&mut self) {
        // The first takes all the room, so each has its turn at being first.
        if !self.awaiting_room.is_empty() {
            self.awaiting_room.rotate_left(1);
        }
        for index in 0..self.awaiting_room.len() {
            self.clients[self.awaiting_room[index]].awaits_room = false;
            self.mark_ready(self.awaiting_room[index]);
        }
        self.awaiting_room.clear();
    }

    fn turn_all(&mut self) {
        (0..self.clients.len()).for_each(|client| self.mark_ready(client));
        self.turn_ready();
    }

    fn turn_ready(&mut self) {
        let count = self.ready.len();
        for index in 0..count {
            self.turn(self.ready[index]);
        }
        self.ready.drain(..count);
        if std::mem::take(&mut self.cx.made_room) && self.cx.shared.scenario.max_in_flight.is_some() {
            self.wake_those_awaiting_room();
            for (_, waker) in self.wakers.iter().enumerate().filter(|(other, _)| *other != self.index) {
                let _ = waker.wake();
            }
        }
    }

    fn turn(&mut self, client: usize) {
        let slot = &mut self.clients[client];
        slot.is_ready = false;
        let next = slot.client.turn(Token(client), &mut self.cx);
        if std::mem::take(&mut self.cx.awaits_room) && !std::mem::replace(&mut slot.awaits_room, true) {
            self.awaiting_room.push(client);
        }
        if next <= self.cx.now {
            self.mark_ready(client);
        } else if next < slot.wake_at {
            slot.wake_at = next;
            self.timers.push(Reverse((next, client)));
        }
    }
}

/// Assigns the run's connections to its threads and endpoints, and returns those of one thread.
fn clients<'a>(shared: &'a Shared<'a>, thread: usize) -> Vec<Box<dyn Client<'a> + 'a>> {
    let scenario = shared.scenario;
    let mut endpoints = (0..).map(|n| (n % scenario.threads == thread).then_some(n % shared.endpoints.len()));
    let mut clients: Vec<Box<dyn Client>> = Vec::new();
    let mut first_channel = 0;
    for (group, settings) in scenario.consumers.iter().enumerate() {
        for number in 1..=settings.count {
            if let Some(endpoint) = endpoints.next().flatten() {
                let (role, name) = (
                    Consumer::new(shared, group, number - 1, first_channel),
                    format!("{}-{number}", settings.name),
                );
                clients.push(Box::new(Session::new(role, &name, endpoint, scenario)));
            }
            first_channel += usize::from(settings.channels);
        }
    }
    for index in 0..scenario.producers.count {
        if let Some(endpoint) = endpoints.next().flatten() {
            let (role, name) = (Producer::new(shared, index), format!("producer-{}", index + 1));
            clients.push(Box::new(Session::new(role, &name, endpoint, scenario)));
        }
    }
    clients
}
