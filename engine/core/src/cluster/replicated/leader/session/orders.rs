//! Carrying out what a stand-in sends.

use super::{Session, Stage};
use crate::cluster::codec::{Messages, Reader, Violation, require};
use crate::cluster::replicated::env::Env;
use crate::cluster::replicated::leader::client::Client;
use crate::cluster::replicated::leader::proposer::{Proposer, proposal};
use crate::cluster::replicated::member::Group;
use crate::cluster::replicated::packet::{Order, Resumed};
use crate::hosted::Hosted;
use crate::link::{HolderCommand, PublisherKind};
use crate::queue::Queue;
use crate::registry::Registry;
use crate::types::{Message, QueueId};

const KEPT_BYTES: usize = 256 << 10;
const NO_CLIENT: Violation = Violation("it named a client that it does not have");

impl Session {
    pub(in crate::cluster::replicated::leader) fn take_orders(
        &mut self,
        orders: Reader,
        is_open: bool,
        proposer: &mut Proposer,
        group: &mut Group,
        env: &mut Env,
    ) -> Result<(), Violation> {
        if !is_open {
            self.kept.push_back(orders.rest().into());
            return Ok(());
        }
        let outcome = match self.stage {
            Stage::Greeted => self.resume(orders, env),
            Stage::Attached | Stage::Ended => self.carry_out(orders, proposer, group, env),
        };
        outcome.inspect_err(|_| self.end(env.now()))
    }

    /// For a queue that has just been opened.
    pub(in crate::cluster::replicated::leader) fn carry_out_kept(
        &mut self,
        count: usize,
        proposer: &mut Proposer,
        group: &mut Group,
        env: &mut Env,
    ) {
        for _ in 0..count {
            let Some(packet) = self.kept.pop_front() else { break };
            if let Err(violation) = self.take_orders(Reader::new(&packet), true, proposer, group, env) {
                violation.log(self.node, &env.cx.shard.topology);
            }
        }
    }

    fn resume(&mut self, mut packet: Reader, env: &mut Env) -> Result<(), Violation> {
        let holders: Vec<Resumed> = packet.read()?;
        self.give_up_clients(env);
        (self.stage, self.gives_up_at) = (Stage::Attached, None);
        for Resumed { client: key, channel, holding } in holders {
            require(
                holding.is_well_formed() && !self.clients.contains_key(&key),
                "it resumed a malformed holder",
            )?;
            let client = self.clients.entry(key).or_insert(Client::new(self.node, key, channel, env));
            client.resume(holding, queue_in(env.hosted, env.def.address.id)?, env.cx);
        }
        Ok(())
    }

    fn carry_out(
        &mut self,
        mut orders: Reader,
        proposer: &mut Proposer,
        group: &mut Group,
        env: &mut Env,
    ) -> Result<(), Violation> {
        let id = env.queue();
        while !orders.is_empty() {
            let numbers = match orders.read()? {
                Order::Publish(kind) => self.publish(kind, orders.messages()?, proposer, env),
                Order::Settle(key, outcome, ranges) => {
                    let client = self.clients.get_mut(&key).ok_or(NO_CLIENT)?;
                    client.settle(outcome, &ranges, queue_in(env.hosted, id)?, env.cx)?;
                    1
                }
                Order::Release { client, crowded, blameless } => {
                    let client = self.clients.remove(&client).ok_or(NO_CLIENT)?;
                    client.release(HolderCommand::Release { crowded, blameless }, env);
                    1
                }
                Order::Request(key, channel, request) => {
                    let client =
                        self.clients.entry(key).or_insert_with(|| Client::new(self.node, key, channel, env));
                    client.ask(request, queue_in(env.hosted, id)?)?;
                    continue;
                }
                Order::Refill(key, bytes) => {
                    self.clients
                        .get_mut(&key)
                        .into_iter()
                        .for_each(|it| it.refill(bytes, &mut env.cx.shard.outbox));
                    continue;
                }
                Order::Flush => {
                    proposer.demand(env);
                    continue;
                }
            };
            let (record, index) = (proposer.record_mut(self.node), proposal(env).index());
            record.next += numbers;
            self.progress.pop_back_if(|(last, _)| *last == index);
            self.progress.push_back((index, record.next));
            proposer.propose_if_full(group, env);
        }
        Ok(())
    }

    /// Returns how many messages there were.
    fn publish(
        &mut self,
        kind: Option<PublisherKind>,
        messages: Messages,
        proposer: &mut Proposer,
        env: &mut Env,
    ) -> u64 {
        proposer.demand(env);
        let (records, record) = (&mut env.shared.records, proposer.record_mut(self.node));
        let shares = |len| len >= Message::SHARE_FROM;
        let now = env.cx.store.clock_of(env.def.address.id).apply(env.cx.shard.now);
        messages.for_each(now.wall, &mut env.shared.head, shares, |message| records.push_split(message));
        let hosted = env.hosted.wake(env.def.address.id).expect("the queue is open");
        hosted.publish(records.iter(), kind, env.cx, |offset, _| record.note_refused(record.next + offset));
        records.reset(KEPT_BYTES);
        if matches!(kind, Some(PublisherKind::Forwarder { .. })) {
            self.letters_end = record.next + u64::from(messages.len());
        }
        messages.len().into()
    }
}

fn queue_in(hosted: &mut Registry<QueueId, Hosted>, id: QueueId) -> Result<&mut Queue, Violation> {
    hosted
        .wake(id)
        .and_then(Hosted::as_queue_mut)
        .ok_or(Violation("it named the queue of a delayed exchange"))
}
