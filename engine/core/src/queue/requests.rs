//! The methods that a channel waits for: declare, consume, cancel, get, purge and delete.

use std::collections::VecDeque;

use super::backlog::HeadSummary;
use super::dispatch::HandOut;
use super::step::{Interrupt, Step};
use super::{Queue, QueueContext};
use crate::link::{Answer, HolderKey, Outbox, QueueRequest, Recipient, Subscription};
use crate::refusal;
use crate::store::Store;
use crate::types::{AmqpError, ChannelId, DeathReason};

/// A channel sends no other request while one waits, so their order matters only for fairness.
#[derive(Debug, Default)]
pub(super) struct Requests {
    waiting: VecDeque<(ChannelId, QueueRequest)>,
    /// How many at the front have been tried already.
    tried: usize,
}

impl Requests {
    pub fn withdraw(&mut self, channel: ChannelId) {
        if let Some(index) = self.waiting.iter().position(|&(from, _)| from == channel) {
            self.waiting.remove(index);
            self.tried -= usize::from(index < self.tried);
        }
    }

    /// Has each channel run its method again, to find that the queue is gone.
    pub fn close(&mut self, outbox: &mut Outbox) {
        self.waiting.drain(..).for_each(|(channel, _)| outbox.answer(channel, Answer::Gone));
        self.tried = 0;
    }
}

impl Queue {
    pub fn handle_request(&mut self, from: ChannelId, request: QueueRequest) {
        self.requests.waiting.push_back((from, request));
    }

    /// Returns whether there were any.
    #[inline]
    pub(super) fn serve_requests(&mut self, cx: &mut QueueContext) -> Result<bool, Interrupt> {
        let count = self.requests.waiting.len();
        self.serve_first(count, cx).map(|()| count > 0)
    }

    #[inline]
    pub(super) fn serve_retried_requests(&mut self, cx: &mut QueueContext) -> Result<(), Interrupt> {
        self.serve_first(self.requests.tried, cx)
    }

    /// Tries the first `count` requests. Those that must wait stay at the front.
    fn serve_first(&mut self, count: usize, cx: &mut QueueContext) -> Result<(), Interrupt> {
        let (mut outcome, mut postponed) = (Ok(()), 0);
        for _ in 0..count {
            let (from, request) = self.requests.waiting.pop_front().expect("only this loop removes requests");
            let Err((request, interrupt)) = self.serve_request(from, request, cx) else { continue };
            self.requests.waiting.push_back((from, request));
            postponed += 1;
            if interrupt == Some(Interrupt::StepUsedUp) {
                outcome = Err(Interrupt::StepUsedUp);
            }
        }
        // Those that must wait were put at the back, behind the ones that have yet to be tried.
        self.requests.waiting.rotate_right(postponed);
        self.requests.tried = postponed;
        outcome
    }

    /// Hands back a request that must wait, with what interrupted it unless it waits for the queue's deletion or drops.
    fn serve_request(
        &mut self,
        from: ChannelId,
        request: QueueRequest,
        cx: &mut QueueContext,
    ) -> Result<(), (QueueRequest, Option<Interrupt>)> {
        let answer = match request {
            QueueRequest::Cancel(key) => {
                self.unsubscribe(key, cx);
                Answer::Cancelled
            }
            _ if self.deleting => return Err((request, None)),
            QueueRequest::Get { .. } | QueueRequest::Count if self.owes_drops(cx) => {
                return Err((request, None));
            }
            QueueRequest::Get { holder: Some(key), auto_ack: false, .. }
                if !self.consumers[key].holds_nothing()
                    && !cx.throttle.allows_further_gets(&cx.shard.budget) =>
            {
                Answer::Error(refusal!(
                    PreconditionFailed,
                    "the memory limit has no room for more unacked messages"
                ))
            }
            QueueRequest::Get { subscriber, holder, auto_ack } => {
                let got = self.get(Recipient { channel: from, subscriber }, holder, auto_ack, cx);
                return got.map_err(|interrupt| (request, Some(interrupt)));
            }
            QueueRequest::Count => self.count(cx),
            QueueRequest::Consume(subscription) => {
                self.subscribe(from, *subscription, cx).unwrap_or_else(Answer::Error)
            }
            // Only its session knows whether an earlier leader has done it, so the answer just gives that its turn.
            QueueRequest::Purge if self.def.replicas.is_some() => Answer::Purged(0),
            QueueRequest::Purge => Answer::Purged(self.purge(&mut cx.store)),
            QueueRequest::Delete { if_unused, if_empty } => {
                self.delete(if_unused, if_empty, cx).unwrap_or_else(Answer::Error)
            }
        };
        cx.shard.outbox.answer(from, answer);
        Ok(())
    }

    /// Returns how many messages it took. As in RabbitMQ, dead letters that were held back go too, but are not counted.
    pub fn purge(&mut self, store: &mut Store) -> u64 {
        self.count_abandoned_letters();
        self.forwarder.purge(store);
        let count = self.backlog.purge(store);
        self.stats.purged += count;
        count
    }

    fn count(&mut self, cx: &QueueContext) -> Answer {
        self.deadlines.note_used(cx.shard.now.time);
        let mut consumers = self.consumers.subscribed();
        if self.def.settings.single_active_consumer && !self.rules.counts_standbys {
            consumers = consumers.min(1);
        }
        Answer::Counts { messages: self.backlog.ready(), consumers }
    }

    fn subscribe(
        &mut self,
        channel: ChannelId,
        subscription: Subscription,
        cx: &mut QueueContext,
    ) -> Result<Answer, AmqpError> {
        if cx.throttle.holders() >= cx.shard.budget.max_holders() {
            return Err(refusal!(
                PreconditionFailed,
                "the memory limit has no room for another consumer of {}",
                self.def
            ));
        }
        let single_active = self.def.settings.single_active_consumer;
        let key =
            self.consumers.subscribe(channel, subscription, single_active, &self.rules, &mut cx.throttle);
        key.map(Answer::Subscribed).ok_or_else(|| refusal!(AccessRefused, "{} in exclusive use", self.def))
    }

    pub(super) fn unsubscribe(&mut self, key: HolderKey, cx: &mut QueueContext) {
        if !self.consumers.cancel(key) {
            return;
        }
        self.deadlines.note_used(cx.shard.now.time);
        if self.def.auto_delete && self.consumers.subscribed() == 0 && !cx.shard.stopping {
            self.request_deletion(cx);
        }
    }

    /// Sends the answer itself, since a message goes with it.
    fn get(
        &mut self,
        to: Recipient,
        holder: Option<HolderKey>,
        auto_ack: bool,
        cx: &mut QueueContext,
    ) -> Result<(), Interrupt> {
        self.deadlines.note_used(cx.shard.now.time);
        let takes_suspects = holder.is_none_or(|key| self.consumers[key].outstanding() == 0);
        let is_allowed = (auto_ack || self.unacked_room() > 0) && !cx.shard.stopping;
        let mut step = Step::default();
        while is_allowed && let Some(head) = self.backlog.head(takes_suspects, &mut cx.store)? {
            step.spend_one()?;
            if self.forwarder.is_backed_up(&cx.shard, &cx.store) {
                return Err(Interrupt::AwaitsForwarder);
            }
            let summary = self.backlog.summary_of(head, &mut cx.store)?;
            if summary.expires.is_some_and(|expires| expires <= self.now(&cx.shard).wall) {
                self.drop_head(head, summary, DeathReason::Expired, cx);
                continue;
            }
            // Whatever could interrupt the hand-out is ruled out first, or a new holder would be left behind.
            let (queue, seq) = (self.def.address.id, head.position.seq());
            if cx.throttle.is_crowded() && !cx.throttle.admits((queue, None), summary.size, true) {
                return Err(Interrupt::AwaitsRoom);
            }
            if !cx.throttle.loads.allows(queue, head.lane, seq, &cx.store, &mut cx.shard.budget) {
                return Err(Interrupt::AwaitsLoad);
            }
            let record = cx.store.read(head.lane, seq).ok_or(Interrupt::AwaitsLoad)?;
            if record.is_lost() {
                self.drop_head(head, HeadSummary { is_lost: true, ..summary }, DeathReason::Expired, cx);
                continue;
            }
            self.permit(head, 1, cx)?;
            let key = holder.unwrap_or_else(|| self.consumers.add_getter(to, auto_ack, &mut cx.throttle));
            return self.hand_out(head, key, HandOut::Get, cx).map(drop);
        }
        self.stats.get_empty += 1;
        cx.shard.outbox.answer(to.channel, Answer::Empty);
        Ok(())
    }

    fn delete(
        &mut self,
        if_unused: bool,
        if_empty: bool,
        cx: &mut QueueContext,
    ) -> Result<Answer, AmqpError> {
        let messages = self.backlog.ready() + self.backlog.waiting();
        if if_empty && messages > 0 {
            return Err(refusal!(PreconditionFailed, "{} not empty", self.def));
        }
        if if_unused && self.consumers.subscribed() > 0 {
            return Err(refusal!(PreconditionFailed, "{} in use", self.def));
        }
        // The channel asks control too. A replicated queue leaves it to that, so that its answer gets there first.
        if self.def.replicas.is_none() {
            self.request_deletion(cx);
        }
        Ok(Answer::Deleting { queue: self.def.address.id, messages })
    }
}
