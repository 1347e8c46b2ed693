//! What the queue says to a session's clients, and holding that back until it is committed.

use super::{Session, Stage};
use crate::cluster::codec::{self, put};
use crate::cluster::replicated::env::{Env, Proxies};
use crate::cluster::replicated::leader::proposer::{Proposer, proposal};
use crate::cluster::replicated::packet::{ClientKey, Event, Packet, Reply};
use crate::context::Intake;
use crate::link::{Answer, DELIVERY_OVERHEAD, delivery_cost};
use crate::queue::{Queue, QueueContext};
use crate::types::{Record, RecordIter};

/// What must be committed before an event is sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Awaited {
    /// The entries up to this one. A backlog is thus delivered with no wait for the publishes that are going on.
    Entry(u64),
    /// All that the queue has done so far.
    Changes,
    /// A later entry, which shows that this node still led.
    NextEntry,
}

/// Each client has a proxy, or the queue could not have named it.
impl Session {
    pub fn deliver(
        &mut self,
        client: ClientKey,
        (count, redelivered): (u32, bool),
        messages: &mut RecordIter,
        queue: &Queue,
        cx: &QueueContext,
    ) {
        let (to, messages) =
            (self.clients.get_mut(&client).expect("it has a proxy"), messages.take(count as usize));
        let names = to.note_delivered(count, queue);
        if self.stage == Stage::Attached {
            // A redelivery also depends on its message's mark.
            let awaited = |&(first, len): &(u64, u32)| {
                let barrier =
                    queue.barrier_for(first + u64::from(len - 1), &cx.store).filter(|_| !redelivered);
                barrier.map_or(Awaited::Changes, Awaited::Entry)
            };
            self.awaited = names.iter().map(awaited).fold(self.awaited, Awaited::max);
            put(&Event::Deliver { client, redelivered, names }, &mut self.events);
            let (_, size) =
                codec::write_messages(messages, queue.now(&cx.shard).wall, usize::MAX, &mut self.events);
            to.spend(size + u64::from(count) * DELIVERY_OVERHEAD);
        } else {
            to.spend(messages.map(delivery_cost).sum());
        }
    }

    /// A `message` comes with the answer to a get.
    pub(in crate::cluster::replicated::leader) fn answer(
        &mut self,
        key: ClientKey,
        (answer, message): (&Answer, Option<Record>),
        queue: &mut Queue,
        proposer: &mut Proposer,
        proxies: &mut Proxies,
        cx: &mut QueueContext,
    ) {
        let client = self.clients.get_mut(&key).expect("it has a proxy");
        let holder = if let &(Answer::Subscribed(holder) | Answer::Got { holder, .. }) = answer {
            Some(holder)
        } else {
            None
        };
        client.note_answered(holder, queue, cx);
        client.spend(message.map_or(0, delivery_cost));
        let reply = match *answer {
            Answer::Subscribed(holder) => Reply::of(answer, queue.serial_of(holder)),
            Answer::Got { .. } => Reply::of(answer, client.note_delivered(1, queue)[0].0),
            Answer::Purged(_) => {
                // The purge runs here, so that its settles and its record are in one entry.
                let purge = client.take_purge().expect("the client has asked for a purge");
                Reply::Purged(proposer.record_mut(self.node).purge_once(purge, || queue.purge(&mut cx.store)))
            }
            _ => Reply::of(answer, 0),
        };
        if !client.has_holder()
            && let Some(client) = self.clients.remove(&key)
        {
            client.discard(proxies, &mut cx.shard.outbox);
        }
        if self.stage == Stage::Attached {
            // A message that is handed out needs no proof that this node still leads, any more than a delivery does.
            self.awaited =
                self.awaited.max(if message.is_some() { Awaited::Changes } else { Awaited::NextEntry });
            put(&Event::Answer(key, reply), &mut self.events);
            if message.is_some() {
                codec::write_messages(
                    message.into_iter(),
                    queue.now(&cx.shard).wall,
                    usize::MAX,
                    &mut self.events,
                );
            }
        }
    }

    pub fn tell(&mut self, event: &Event) {
        if self.stage == Stage::Attached {
            put(event, &mut self.events);
        }
    }
}

/// Holding back what is not committed.
impl Session {
    pub(in crate::cluster::replicated::leader) fn seal(&mut self, proposer: &mut Proposer, env: &Env) {
        if !self.events.is_empty() {
            let index = match std::mem::replace(&mut self.awaited, Awaited::Entry(0)) {
                Awaited::Entry(index) => index,
                Awaited::Changes => proposal(env).barrier(),
                Awaited::NextEntry => proposer.demand(env),
            };
            self.held.push_back((index, std::mem::take(&mut self.events)));
        }
    }

    pub(in crate::cluster::replicated::leader) fn release(
        &mut self,
        applied: u64,
        followers_keep_up: bool,
        proposer: &Proposer,
        env: &mut Env,
    ) {
        let mut parts = Vec::new();
        let is_committed = |&mut (index, _): &mut (u64, _)| index <= applied;
        if self.progress.front().is_some_and(|&(index, _)| index <= applied) && followers_keep_up {
            let (needed, waiters) = if self.told < self.letters_end {
                (Intake::Letters, &mut env.shared.awaiting_letter_room)
            } else {
                (Intake::Everything, &mut env.shared.awaiting_room)
            };
            if env.shared.intake >= needed {
                let done =
                    std::iter::from_fn(|| self.progress.pop_front_if(|&mut (index, _)| index <= applied));
                let next = done.last().map_or(self.told, |(_, next)| next);
                let refused = proposer
                    .record(self.node)
                    .refused_among(&(std::mem::replace(&mut self.told, next)..next));
                let mut event = Vec::new();
                put(&Event::Done { next, refused }, &mut event);
                parts.push(event);
            } else {
                waiters.insert(env.def.address.id);
            }
        }
        parts.extend(std::iter::from_fn(|| self.held.pop_front_if(is_committed)).map(|(_, events)| events));
        if !parts.is_empty() {
            let packet = Packet::Events { attachment: self.attachment, number: self.sent };
            env.send(self.node, &packet, parts.iter().map(Vec::as_slice));
            self.sent += 1;
        }
        if self.clients.is_empty() && self.held.is_empty() && self.progress.is_empty() {
            (self.clients, self.held, self.progress) = Default::default();
        }
    }
}
