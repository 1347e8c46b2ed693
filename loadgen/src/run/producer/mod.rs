//! A connection that publishes, on one or more channels.

mod confirms;
mod schedule;
mod writer;

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;

use leveret_wire::Method;
use leveret_wire::frame::write_method;
use leveret_wire::method::{BasicQos, ChannelOpen, ConfirmSelect, TxCommit, TxSelect};

use self::confirms::{Confirms, Pending};
use self::schedule::Schedule;
use self::writer::StreamWriter;
use super::context::{Context, Phase};
use super::session::{Disconnect, Role};
use super::shared::Shared;
use crate::Error;
use crate::client::Envelope;
use crate::clock::{NEVER, Nanos, nanos};
use crate::ledger::stamp::{Stamp, mix};
use crate::scenario::{Producers, Size};

/// The bytes that all producers together, and that one, may write in a turn.
const ALL_BUFFERS: usize = 32 << 20;
const ONE_BUFFER: (usize, usize) = (4 << 10, 128 << 10);

pub(super) struct Producer<'a> {
    channels: Vec<Channel<'a>>,
    /// The channel that goes first, which takes turns so that none fills every buffer.
    first: usize,
    buffer: usize,
    frame_max: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Publishing,
    Committing,
    /// A last round trip shows that the broker has read, and returned if need be, every message.
    Flushing,
    Finished,
}

struct Channel<'a> {
    number: u16,
    settings: &'a Producers,
    stage: Stage,
    writers: Vec<StreamWriter>,
    next_writer: usize,
    schedule: Option<Schedule<'a>>,
    /// How long after the run its own schedule starts.
    start_delay: Nanos,
    remaining: u64,
    confirms: Confirms,
    /// Returned messages whose confirm is still to come: it does not mean that a queue has them.
    unroutable: BTreeSet<(usize, u64)>,
    /// When the broker last answered, or was first given something to answer.
    last_answer: Nanos,
    /// Since when an answer has been awaited. Unlike `last_answer`, it outlasts the connection.
    stalled_since: Option<Nanos>,
    /// When the broker last held the channel up. Lateness from before then is not the generator's.
    held_until: Nanos,
}

impl<'a> Producer<'a> {
    pub fn new(shared: &'a Shared, index: usize) -> Self {
        let settings = &shared.scenario.producers;
        let arrivals = settings.arrivals.unwrap_or_default();
        let mut random = fastrand::Rng::with_seed(mix(shared.scenario.seed ^ index as u64));
        let channel = |number: u16| {
            let producer = index * usize::from(settings.channels) + usize::from(number - 1);
            let phase = producer as f64 / shared.scenario.producer_channels() as f64;
            Channel {
                number,
                settings,
                stage: Stage::Publishing,
                writers: shared
                    .layout
                    .streams_of(producer)
                    .map(|id| StreamWriter::new(id, number, shared))
                    .collect(),
                next_writer: 0,
                schedule: settings.rate.as_ref().map(|rate| Schedule::new(rate, arrivals, phase)),
                start_delay: random.u64(..=nanos(settings.random_start_delay)),
                remaining: settings.messages.unwrap_or(u64::MAX),
                confirms: Confirms::default(),
                unroutable: BTreeSet::new(),
                last_answer: 0,
                stalled_since: None,
                held_until: 0,
            }
        };
        Self {
            channels: (1..=settings.channels).map(channel).collect(),
            first: 0,
            buffer: (ALL_BUFFERS / settings.count).clamp(ONE_BUFFER.0, ONE_BUFFER.1),
            frame_max: 0,
        }
    }

    fn channel(&mut self, number: u16) -> Option<&mut Channel<'a>> {
        self.channels.get_mut(usize::from(number).wrapping_sub(1))
    }
}

impl Role for Producer<'_> {
    const WAITS_FOR_THE_SOCKET: bool = true;
    const PUBLISHES: bool = true;

    fn open(&mut self, out: &mut Vec<u8>, frame_max: usize, cx: &mut Context) -> usize {
        self.frame_max = frame_max;
        self.channels.iter_mut().map(|channel| channel.open(out, cx)).sum()
    }

    fn handle_method(&mut self, number: u16, method: Method, cx: &mut Context) -> Result<(), Error> {
        let Some(channel) = self.channel(number) else { return Ok(()) };
        match method {
            Method::BasicAck(ack) => channel.settle(ack.delivery_tag, ack.multiple, true, cx),
            Method::BasicNack(nack) => channel.settle(nack.delivery_tag, nack.multiple, false, cx),
            Method::TxCommitOk(_) => {
                channel.settle(0, true, true, cx);
                channel.stage = Stage::Publishing;
            }
            Method::BasicQosOk(_) => channel.finish(cx),
            _ => {}
        }
        Ok(())
    }

    fn handle_content(&mut self, number: u16, _: Envelope, body: &[u8], _: &mut Vec<u8>, cx: &mut Context) {
        cx.measured.counts.returned += 1;
        if let (Some(channel), Some(stamp)) = (self.channel(number), Stamp::decode(body, cx.now)) {
            channel.handle_return(stamp, cx);
        }
    }

    fn work(&mut self, out: &mut Vec<u8>, cx: &mut Context) -> Result<Nanos, Disconnect> {
        if cx.phase == Phase::Connecting {
            return Ok(NEVER);
        }
        // Bytes left from the last turn mean a full socket.
        let buffer = if out.is_empty() { self.buffer } else { 0 };
        self.first = (self.first + 1) % self.channels.len();
        let (before, from_first) = self.channels.split_at_mut(self.first);
        let mut next = NEVER;
        for channel in from_first.iter_mut().chain(before) {
            next = next.min(channel.work(out, buffer, self.frame_max, cx)?);
        }
        Ok(next)
    }

    fn handle_offline(&mut self, cx: &mut Context) {
        self.channels.iter_mut().for_each(|channel| channel.handle_offline(cx));
    }
}

impl Channel<'_> {
    fn open(&mut self, out: &mut Vec<u8>, cx: &mut Context) -> usize {
        write_method(out, self.number, &ChannelOpen {});
        let mut replies = 1;
        if cx.phase != Phase::Connecting {
            let routes = self.writers.iter().map(|writer| writer.stream.route);
            routes.clone().for_each(|route| cx.shared.reopen_window(route));
            let queues = routes.flat_map(|route| cx.shared.layout.routes[route].queues.clone());
            // An exclusive queue belongs to its consumer's connection.
            let queues = queues.filter(|_| !cx.shared.scenario.queues.exclusive);
            replies += cx.shared.topology.declare(out, self.number, queues);
        }
        if self.settings.confirm.is_some() {
            write_method(out, self.number, &ConfirmSelect::default());
        } else if self.settings.transaction.is_some() {
            write_method(out, self.number, &TxSelect {});
        }
        replies + usize::from(self.awaits_answers())
    }

    fn awaits_answers(&self) -> bool {
        self.settings.confirm.is_some() || self.settings.transaction.is_some()
    }

    fn work(
        &mut self,
        out: &mut Vec<u8>,
        buffer: usize,
        frame_max: usize,
        cx: &mut Context,
    ) -> Result<Nanos, Error> {
        let mut next = NEVER;
        if self.stage == Stage::Publishing && self.remaining > 0 {
            next = self.publish(out, buffer, frame_max, cx);
        }
        if cx.phase > Phase::Load {
            self.count_unsent(cx);
        }
        if self.stage == Stage::Publishing {
            let open = self.confirms.len();
            if self.settings.transaction.is_some_and(|size| open == size || (open > 0 && self.remaining == 0))
            {
                write_method(out, self.number, &TxCommit {});
                (self.stage, self.last_answer, self.held_until) = (Stage::Committing, cx.now, NEVER);
                self.stalled_since.get_or_insert(cx.now);
            } else if self.remaining == 0 && open == 0 {
                write_method(out, self.number, &BasicQos::default());
                self.stage = Stage::Flushing;
            }
        }
        if self.stage == Stage::Committing || (self.settings.confirm.is_some() && self.confirms.len() > 0) {
            let deadline = self.last_answer + nanos(self.settings.confirm_timeout);
            if cx.now >= deadline {
                return Err(Error::Unconfirmed(self.settings.confirm_timeout));
            }
            next = next.min(deadline);
        }
        Ok(next)
    }

    /// Writes what is due and allowed, and returns when there will be more.
    fn publish(&mut self, out: &mut Vec<u8>, buffer: usize, frame_max: usize, cx: &mut Context) -> Nanos {
        let (shared, now) = (cx.shared, cx.now);
        let due = self.next_due(cx);
        if due > now {
            self.held_until = 0;
            return due;
        }
        let lag = now - due.max(self.held_until).min(now);
        let (size, _) = self.settings.size.at(now.saturating_sub(cx.start));
        for writer in &mut self.writers {
            if let Size::Fixed(size) = size {
                writer.prepare(size.get(), frame_max, shared);
            }
            writer.room = shared.reserve(writer.stream.route);
        }
        if self.confirms.len() == 0 {
            self.last_answer = now;
        }

        let window = self.settings.confirm.or(self.settings.transaction);
        let allowed =
            self.remaining.min(window.map_or(u64::MAX, |window| (window - self.confirms.len()) as u64));
        let (size_varies, has_own_bodies) = (!matches!(size, Size::Fixed(_)), !shared.bodies.is_empty());
        let (mut sent, mut due) = (0, due);
        while sent < allowed && due <= now && out.len() < buffer {
            let Some(index) = self.writer_with_room() else {
                cx.awaits_room = true;
                break;
            };
            let writer = &mut self.writers[index];
            if size_varies {
                writer.prepare(size.sample_bytes(&mut cx.random), frame_max, shared);
            }
            let sequence = if has_own_bodies {
                writer.write_own_body(out, due, shared)
            } else {
                writer.write(out, due, shared)
            };
            match window {
                Some(_) => self.confirms.push(Pending { writer: index, sequence, due }),
                None => _ = writer.accepted.all.insert(sequence..sequence + 1),
            }
            sent += 1;
            if let Some(schedule) = &mut self.schedule {
                schedule.advance(&mut cx.random);
                due = self.next_due(cx);
            }
        }

        self.writers.iter().for_each(|writer| shared.release(writer.stream.route, writer.room));
        if sent > 0 {
            self.remaining -= sent;
            cx.measured.counts.sent += sent;
            cx.measured.lag.record(lag, sent);
            self.stalled_since = self.stalled_since.or(self.settings.confirm.and(Some(now)));
        }
        let is_held = due <= now && (sent == allowed || cx.awaits_room || buffer == 0);
        self.held_until = if is_held { NEVER } else { self.held_until.min(now) };
        if is_held { NEVER } else { due }
    }

    #[inline]
    fn next_due(&self, cx: &Context) -> Nanos {
        let start = cx.start.saturating_add(self.start_delay);
        let due = self.schedule.as_ref().map_or(cx.now.max(start), |schedule| start + schedule.due());
        if due < cx.end { due } else { NEVER }
    }

    #[inline]
    fn writer_with_room(&mut self) -> Option<usize> {
        for _ in 0..self.writers.len() {
            let index = self.next_writer;
            self.next_writer = if index + 1 == self.writers.len() { 0 } else { index + 1 };
            if self.writers[index].room > 0 {
                return Some(index);
            }
        }
        None
    }

    /// Messages that were due but never sent have waited until now at least, and are timed so.
    fn count_unsent(&mut self, cx: &mut Context) {
        if let Some(schedule) = self.schedule.as_mut().filter(|_| self.remaining > 0) {
            let start = cx.start.saturating_add(self.start_delay);
            schedule.skip_to(cx.end.saturating_sub(start), |due, count| {
                let count = count.min(self.remaining);
                self.remaining -= count;
                cx.measured.counts.unsent += count;
                let waited = cx.now.saturating_sub(start + due);
                cx.measured.latency.record(waited, count);
                cx.measured.cut_short.record(waited, count * cx.shared.scenario.copies() as u64);
            });
        }
        self.remaining = 0;
    }

    fn settle(&mut self, tag: u64, multiple: bool, accepted: bool, cx: &mut Context) {
        self.last_answer = cx.now;
        self.confirms.settle(tag, multiple, |Pending { writer: index, sequence, due }| {
            let writer = &mut self.writers[index];
            let was_returned = !self.unroutable.is_empty() && self.unroutable.remove(&(index, sequence));
            if !accepted {
                cx.measured.counts.nacked += 1;
                return cx.shared.release(writer.stream.route, 1);
            }
            cx.measured.counts.confirmed += 1;
            cx.measured.confirm.record(cx.now.saturating_sub(due), 1);
            if !was_returned {
                writer.accepted.all.insert(sequence..sequence + 1);
            }
        });
        self.end_stall(cx);
        self.stalled_since = (self.confirms.len() > 0).then_some(cx.now);
    }

    fn end_stall(&mut self, cx: &mut Context) {
        let waited = self.stalled_since.take().and_then(|since| cx.now.checked_sub(since));
        cx.measured.longest_stall = cx.measured.longest_stall.max(waited);
    }

    fn handle_return(&mut self, stamp: Stamp, cx: &Context) {
        let awaits_answers = self.awaits_answers();
        let index = stamp.stream.wrapping_sub(self.writers[0].id) as usize;
        let Some(writer) = self.writers.get_mut(index) else { return };
        let sequence = writer.next.saturating_sub((writer.next as u32).wrapping_sub(stamp.sequence).into());
        cx.shared.release(writer.stream.route, 1);
        if awaits_answers {
            self.unroutable.insert((index, sequence));
        } else {
            writer.accepted.all.remove(sequence..sequence + 1);
        }
    }

    fn handle_offline(&mut self, cx: &mut Context) {
        if self.stage == Stage::Finished {
            return;
        }
        (self.stage, self.held_until) = (Stage::Publishing, NEVER);
        cx.measured.unconfirmed += self.confirms.len() as u64;
        self.confirms = Confirms::default();
        self.unroutable.clear();
        if !self.awaits_answers() {
            self.writers.iter_mut().for_each(|writer| writer.accepted.in_doubt = writer.accepted.all.clone());
        } else if cx.phase == Phase::Load && self.remaining > 0 {
            // The next message waits for a connection from when it falls due.
            self.stalled_since = self.stalled_since.or(Some(self.next_due(cx).max(cx.now)));
        }
        if cx.phase > Phase::Load {
            self.count_unsent(cx);
            self.finish(cx);
        }
    }

    fn finish(&mut self, cx: &mut Context) {
        self.stage = Stage::Finished;
        self.end_stall(cx);
        cx.measured.finished_sending = cx.now;
        for StreamWriter { stream, accepted, .. } in &mut self.writers {
            cx.shared.accepted[stream.route].lock()[stream.source as usize] = std::mem::take(accepted);
        }
        cx.shared.producers_finished.fetch_add(1, Relaxed);
    }
}
