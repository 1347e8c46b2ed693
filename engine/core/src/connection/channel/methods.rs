//! Every method but a publish or an ack: starting it, and going on with it when its answer comes.

use leveret_wire::Method;
use leveret_wire::method::*;

use super::Channel;
use super::endpoint::Fences;
use super::pending::{Cancel, Consume, Declare, Delete, Get, Pending, Probe, Purge, RoutingChange};
use crate::connection::client::ChannelContext;
use crate::connection::fault::{CloseReason, Fault, Subject, decode_method};
use crate::link::{Answer, Outcome};
use crate::refusal;
use crate::types::{AmqpError, Record, RequeueCause};

impl Channel {
    pub(super) fn execute(&mut self, payload: &[u8], cx: &mut ChannelContext) -> Result<(), Fault> {
        let method = decode_method(payload)?;
        let outcome = |requeue, cause| if requeue { Outcome::Requeue(cause) } else { Outcome::Reject };
        let result = match method {
            Method::BasicNack(BasicNack { delivery_tag, multiple, requeue }) => {
                self.deliveries.settle(delivery_tag, multiple, outcome(requeue, RequeueCause::Nack), cx.shard)
            }
            Method::BasicReject(BasicReject { delivery_tag, requeue }) => {
                self.deliveries.settle(delivery_tag, false, outcome(requeue, RequeueCause::Reject), cx.shard)
            }
            _ => {
                // Any other method must find the acks before it done.
                self.deliveries.flush_settlements(cx.shard);
                self.endpoint.forget_deleted_queues(&cx.shard.topology);
                self.start(method, cx)
            }
        };
        result.map_err(|error| error.at(method.id()).about(Subject::of(&method)))
    }

    fn start(&mut self, method: Method, cx: &mut ChannelContext) -> Result<(), AmqpError> {
        let Self { endpoint, deliveries, publishing, pending, .. } = self;
        match method {
            Method::BasicGet(get) => {
                *pending = Some(Pending::Get(Get::start(get, endpoint, deliveries, cx)?))
            }
            Method::BasicConsume(consume) => {
                *pending = Consume::start(consume, endpoint, deliveries, cx)?.map(Pending::Consume);
            }
            Method::BasicCancel(cancel) => {
                *pending = Cancel::start(cancel, endpoint, deliveries, cx).map(Pending::Cancel);
            }
            Method::BasicQos(qos) => self.qos(qos, cx)?,
            Method::BasicRecoverAsync(BasicRecoverAsync { requeue }) => {
                deliveries.recover(requeue, cx.shard)?
            }
            Method::BasicRecover(BasicRecover { requeue }) => {
                deliveries.recover(requeue, cx.shard)?;
                endpoint.send(&BasicRecoverOk {}, cx);
            }

            Method::QueueDeclare(declare) if Probe::applies_to(declare.queue) => {
                *pending = Probe::start(declare, endpoint, cx)?.map(Pending::Probe);
            }
            Method::QueueDeclare(declare) => {
                *pending = Some(Pending::Declare(Declare::start(declare, endpoint, cx)?));
            }
            Method::QueuePurge(purge) => *pending = Some(Pending::Purge(Purge::start(purge, endpoint, cx)?)),
            Method::QueueDelete(delete) => {
                *pending = Delete::start(delete, endpoint, cx)?.map(Pending::Delete)
            }
            Method::QueueBind(_)
            | Method::QueueUnbind(_)
            | Method::ExchangeDeclare(_)
            | Method::ExchangeDelete(_)
            | Method::ExchangeBind(_)
            | Method::ExchangeUnbind(_) => {
                *pending = RoutingChange::start(method, endpoint, cx)?.map(Pending::RoutingChange);
            }

            Method::ConfirmSelect(ConfirmSelect { nowait }) => {
                publishing.select_confirms()?;
                endpoint.reply(&ConfirmSelectOk {}, nowait, cx);
            }
            Method::TxSelect(_) => {
                publishing.select_transactions()?;
                deliveries.select_transactions();
                endpoint.send(&TxSelectOk {}, cx);
            }
            Method::TxCommit(_) => {
                publishing.check_transactional()?;
                publishing.send_commit(cx);
                *pending = Some(Pending::Commit);
                self.finish_commit(cx);
            }
            Method::TxRollback(_) => {
                publishing.roll_back()?;
                deliveries.roll_back();
                endpoint.send(&TxRollbackOk {}, cx);
            }

            Method::ChannelClose(_) => self.close(CloseReason::Requested, cx),
            Method::ChannelFlow(ChannelFlow { active: true }) => {
                endpoint.send(&ChannelFlowOk { active: true }, cx)
            }
            Method::ChannelFlow(_) => return Err(refusal!(NotImplemented, "active=false")),
            Method::ChannelOpen(_) => return Err(refusal!(ChannelError, "second 'channel.open' seen")),
            Method::AccessRequest(_) => endpoint.send(&AccessRequestOk { ticket: 1 }, cx),
            _ => return Err(refusal!(CommandInvalid, "unimplemented method")),
        }
        Ok(())
    }

    pub(super) fn handle_answer(&mut self, answer: Answer, message: Option<Record>, cx: &mut ChannelContext) {
        let pending = self.pending.take().expect("only a pending method is answered");
        let method = pending.method();
        let subject = if matches!(answer, Answer::Error(_)) { pending.subject() } else { None };
        if let Err(error) = self.resume(pending, answer, message, cx) {
            self.fail(error.at(method).about(subject), cx);
        }
    }

    /// Replies to the client, or takes the method's next step and makes it pending again.
    fn resume(
        &mut self,
        waiting: Pending,
        answer: Answer,
        message: Option<Record>,
        cx: &mut ChannelContext,
    ) -> Result<(), AmqpError> {
        let Self { endpoint, deliveries, pending, .. } = self;
        match (waiting, answer) {
            (_, Answer::Error(error)) => return Err(error),
            (Pending::Open, Answer::Applied) => endpoint.send(&ChannelOpenOk {}, cx),
            (Pending::Close { reason, fences }, Answer::Fenced) => {
                self.continue_closing(reason, fences.after_an_answer(), cx);
            }
            (Pending::Qos(fences), Answer::Fenced) => self.continue_qos(fences.after_an_answer(), cx),
            (Pending::Get(get), answer) => {
                *pending = get.resume(answer, message, endpoint, deliveries, cx)?.map(Pending::Get);
            }
            (Pending::Consume(consume), answer) => {
                *pending = consume.resume(answer, endpoint, deliveries, cx)?.map(Pending::Consume);
            }
            (Pending::Cancel(cancel), answer) => {
                *pending = cancel.resume(answer, endpoint, deliveries, cx).map(Pending::Cancel);
            }
            (Pending::Declare(declare), answer) => {
                *pending = declare.resume(answer, endpoint, cx)?.map(Pending::Declare);
            }
            (Pending::Probe(probe), answer) => probe.finish(answer, endpoint, cx)?,
            (Pending::Purge(purge), answer) => {
                *pending = purge.resume(answer, endpoint, cx)?.map(Pending::Purge)
            }
            (Pending::Delete(delete), answer) => {
                *pending = delete.resume(answer, endpoint, cx)?.map(Pending::Delete);
            }
            (Pending::RoutingChange(change), Answer::Applied) => change.finish(endpoint, cx),
            (waiting, answer) => unreachable!("{answer:?} is no answer to {}", waiting.method()),
        }
        Ok(())
    }

    fn qos(&mut self, qos: BasicQos, cx: &mut ChannelContext) -> Result<(), AmqpError> {
        if qos.prefetch_size != 0 {
            return Err(refusal!(NotImplemented, "prefetch_size!=0 ({})", qos.prefetch_size));
        }
        let has_told_queues =
            self.deliveries.set_prefetch(qos.prefetch_count, qos.global, &mut cx.shard.outbox);
        if has_told_queues {
            // The limit holds from `qos-ok` on, so every queue must know of it by then.
            let fences = self.endpoint.fence(&mut cx.shard.outbox);
            self.continue_qos(fences, cx);
        } else {
            self.endpoint.send(&BasicQosOk {}, cx);
        }
        Ok(())
    }

    fn continue_qos(&mut self, fences: Fences, cx: &mut ChannelContext) {
        if fences.are_answered() {
            self.endpoint.send(&BasicQosOk {}, cx);
        } else {
            self.pending = Some(Pending::Qos(fences));
        }
    }

    /// Whether a commit waits for credit to send the rest of its messages.
    #[inline]
    pub fn has_commit_to_send(&self) -> bool {
        matches!(self.pending, Some(Pending::Commit)) && self.publishing.uncommitted() > 0
    }

    #[inline]
    pub fn continue_commit(&mut self, cx: &mut ChannelContext) {
        if self.has_commit_to_send() {
            self.publishing.send_commit(cx);
            self.finish_commit(cx);
        }
    }

    /// Ends a pending commit if all its messages are stored. Only then are its acks settled, so a crash never keeps
    /// the acks and loses the messages. As in RabbitMQ, a crash may keep some of the messages alone.
    pub(super) fn finish_commit(&mut self, cx: &mut ChannelContext) {
        if !matches!(self.pending, Some(Pending::Commit)) {
            return;
        }
        let Some(result) = self.publishing.poll_commit() else { return };
        self.pending = None;
        match result {
            Ok(()) => {
                self.deliveries.commit(cx.shard);
                self.endpoint.send(&TxCommitOk {}, cx);
            }
            Err(error) => {
                // The acks stood for work whose result is lost, so the close requeues their messages.
                self.deliveries.roll_back();
                self.fail(error.at(TxCommit::ID), cx);
            }
        }
    }
}
