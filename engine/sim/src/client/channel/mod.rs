//! A client's channel: what it waits for, and whether each frame from the broker is in order.

mod deliveries;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use leveret_core::types::Time;
use leveret_wire::method::*;
use leveret_wire::{Method, MethodId, frame};

use crate::Env;
use crate::history::{
    ChannelIndex, ChannelSpan, ConsumerId, DeliveryId, Disposition, MessageIndex, NEVER, NodeIndex,
    PublishStatus, SeenDelivery, WipeId,
};
use crate::plan::{QueueIndex, QueueSet};

/// Part of the text with which the broker closes a channel whose commit a full queue refused.
pub const REFUSED_COMMIT: &str = "partial tx completion";
/// What may close a channel that needs a node which is away.
const OUTAGE_ERRORS: [&str; 2] = ["NOT_FOUND", REFUSED_COMMIT];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PublishMode {
    Plain,
    Confirming,
    Transactional,
}

/// Something that was sent, and that a reply will show to have been handled.
#[derive(Debug)]
struct SentMethod {
    /// `None` if it has no reply of its own.
    reply: Option<MethodId>,
    sent: Time,
    purpose: Purpose,
}

#[derive(Debug)]
pub enum Purpose {
    Other,
    Settle(Vec<DeliveryId>),
    Commit {
        published: Vec<MessageIndex>,
        settled: Vec<DeliveryId>,
    },
    Recover,
    Get {
        queue: QueueIndex,
        auto_ack: bool,
    },
    Consume(ConsumerId),
    Cancel(ConsumerId),
    Qos {
        global: u16,
    },
    Wipe(WipeId),
    /// Marks the place after the last binding of the non-durable exchange.
    NonDurableBindings,
    NewKey(QueueIndex, usize),
    /// A declare that must find nothing ready.
    Probe,
    /// A method for which the broker must close the channel.
    Mistake,
}

#[derive(Debug)]
pub struct ClientConsumer {
    pub queue: QueueIndex,
    pub auto_ack: bool,
    pub prefetch: u16,
    /// The broker may deliver to this consumer, as it may from `consume-ok` to `cancel-ok`.
    pub live: bool,
    pub cancelling: bool,
    pub holding: usize,
}

/// A message from the broker, with the method that it came under.
pub struct Arrival<'a> {
    pub properties: &'a [u8],
    pub body: &'a [u8],
    /// The earliest time at which a queue can have handed the message out.
    pub earliest: Time,
}

pub struct ClientChannel {
    pub id: ChannelIndex,
    pub number: u16,
    opened: Time,
    pub frame_max: usize,
    pub output: Vec<u8>,
    pub mode: PublishMode,
    /// The client has asked to close the channel or made a mistake on it, and sends no more.
    pub ending: bool,
    pub asked_to_close: bool,
    /// The broker may close the channel only with an error whose text contains one of these.
    pub expected_errors: BTreeSet<&'static str>,
    pending: VecDeque<SentMethod>,

    pub published: u64,
    pub unconfirmed: BTreeMap<u64, MessageIndex>,
    pub uncommitted: Vec<MessageIndex>,
    pub uncommitted_settlements: Vec<(u64, DeliveryId, Disposition)>,

    pub subscriptions: BTreeMap<ConsumerId, ClientConsumer>,
    last_tag: u64,
    pub unacked: BTreeMap<u64, DeliveryId>,
    /// The limits that the client last asked for.
    pub prefetch: u16,
    pub global_prefetch: u16,
    /// The global prefetch that the broker last agreed to.
    global_limit: u16,
    /// The broker was idle when the client probed its queues. So a delivery after that shows a lost wake-up.
    pub probed: bool,
}

impl ClientChannel {
    pub fn open(node: NodeIndex, number: u16, frame_max: usize, mode: PublishMode, env: &mut Env) -> Self {
        let mut channel = Self {
            id: env.history.channels.len(),
            number,
            opened: env.now,
            frame_max,
            output: Vec::new(),
            mode,
            ending: false,
            asked_to_close: false,
            expected_errors: BTreeSet::new(),
            pending: VecDeque::new(),
            published: 0,
            unconfirmed: BTreeMap::new(),
            uncommitted: Vec::new(),
            uncommitted_settlements: Vec::new(),
            subscriptions: BTreeMap::new(),
            last_tag: 0,
            unacked: BTreeMap::new(),
            prefetch: 0,
            global_prefetch: 0,
            global_limit: 0,
            probed: false,
        };
        env.history.channels.push(ChannelSpan {
            node,
            boot: env.history.boot(),
            open_at: env.now,
            ended: NEVER,
            took_from: QueueSet::default(),
            auto_acked_from: QueueSet::default(),
            left_holding: 0,
        });
        channel.call(ChannelOpen {}, ChannelOpenOk::ID, env);
        match mode {
            PublishMode::Plain => {}
            PublishMode::Confirming => channel.call(ConfirmSelect::default(), ConfirmSelectOk::ID, env),
            PublishMode::Transactional => channel.call(TxSelect {}, TxSelectOk::ID, env),
        }
        channel
    }

    pub fn send(&mut self, method: impl Encode + std::fmt::Debug, env: &Env) {
        env.trace(format_args!("channel {} sends {method:?}", self.id));
        frame::write_method(&mut self.output, self.number, &method);
    }

    pub fn expect(&mut self, reply: Option<MethodId>, purpose: Purpose, env: &Env) {
        self.pending.push_back(SentMethod { reply, sent: env.now, purpose });
    }

    pub fn call(&mut self, method: impl Encode + std::fmt::Debug, reply: MethodId, env: &Env) {
        self.send(method, env);
        self.expect(Some(reply), Purpose::Other, env);
    }

    pub fn replies_due(&self) -> usize {
        self.pending.iter().filter(|pending| pending.reply.is_some()).count()
    }

    pub fn awaits(&self, is_it: impl Fn(&Purpose) -> bool) -> bool {
        self.pending.iter().any(|pending| is_it(&pending.purpose))
    }

    pub fn assert_answered(&self) {
        let Self { id, pending, unconfirmed, .. } = self;
        assert!(self.replies_due() == 0, "channel {id} was never answered: {pending:?}");
        assert!(unconfirmed.is_empty(), "channel {id} never had confirms for {unconfirmed:?}");
    }

    pub fn receive(&mut self, method: Method, env: &mut Env) {
        match method {
            Method::BasicAck(ack) => {
                self.confirm(ack.delivery_tag, ack.multiple, PublishStatus::Confirmed(env.now), env);
            }
            Method::BasicNack(nack) => {
                self.confirm(nack.delivery_tag, nack.multiple, PublishStatus::Nacked, env)
            }
            Method::BasicCancel(cancel) => {
                let node = env.history.channels[self.id].node;
                let subscription = self.subscription(cancel.consumer_tag.as_bytes()).1;
                let queue = subscription.queue;
                let has_reason = !env.plan.queues[queue].is_stable() || env.may_hear_of_absence(queue, node);
                assert!(has_reason, "cancelled for no reason");
                subscription.live = false;
                env.count("consumers cancelled by the broker");
            }
            Method::BasicGetEmpty(_) => drop(self.answered(BasicGetOk::ID, env)),
            Method::QueueDeclareOk(counts) => {
                if let Purpose::Probe = self.answered(method.id(), env) {
                    assert!(counts.message_count == 0, "a consumer with room is left waiting: {counts:?}");
                }
            }
            _ => drop(self.answered(method.id(), env)),
        }
    }

    fn subscription(&mut self, tag: &[u8]) -> (ConsumerId, &mut ClientConsumer) {
        let consumer = str::from_utf8(tag).ok().and_then(|tag| tag.parse().ok()).expect("an unknown tag");
        let subscription = self.subscriptions.get_mut(&consumer).filter(|subscription| subscription.live);
        (consumer, subscription.unwrap_or_else(|| panic!("consumer {consumer} is not consuming")))
    }

    fn confirm(&mut self, tag: u64, multiple: bool, status: PublishStatus, env: &mut Env) {
        assert!(self.unconfirmed.contains_key(&tag), "publish {tag} is not awaiting a confirm");
        for (_, id) in self.unconfirmed.extract_if(if multiple { 0 } else { tag }..=tag, |_, _| true) {
            record_status(id, status, env);
        }
    }

    fn take_return(&mut self, id: MessageIndex, env: &mut Env) {
        let publish = &mut env.history.messages[id];
        let routable = publish.targets.iter().any(|queue| env.plan.queues[queue].is_stable());
        assert!(
            publish.channel == self.id && publish.mandatory && !routable && !publish.returned,
            "message {id} should not have been returned: {publish:?}"
        );
        assert_eq!(publish.status, PublishStatus::Unknown, "the return of message {id} is out of turn");
        publish.returned = true;
        env.count("returns");
    }

    /// Takes a reply, which also shows that all that was sent before its request has been handled.
    fn answered(&mut self, reply: MethodId, env: &mut Env) -> Purpose {
        loop {
            let pending = self.pending.pop_front().unwrap_or_else(|| panic!("nothing asked for {reply}"));
            self.complete(&pending.purpose, env);
            if let Some(expected) = pending.reply {
                assert_eq!(reply, expected, "channel {} has the wrong reply", self.id);
                env.history.channels[self.id].open_at = pending.sent;
                return pending.purpose;
            }
        }
    }

    fn complete(&mut self, purpose: &Purpose, env: &mut Env) {
        let mut set_live =
            |consumer, live| _ = self.subscriptions.entry(consumer).and_modify(|it| it.live = live);
        match purpose {
            Purpose::Other | Purpose::Recover | Purpose::Get { .. } | Purpose::Probe => {}
            Purpose::Settle(settled) => note_handled(settled, env),
            Purpose::Commit { published, settled } => {
                published.iter().for_each(|&id| record_status(id, PublishStatus::Confirmed(env.now), env));
                note_handled(settled, env);
                env.count("commits");
            }
            &Purpose::Consume(consumer) => set_live(consumer, true),
            &Purpose::Cancel(consumer) => set_live(consumer, false),
            &Purpose::Qos { global } => self.global_limit = global,
            &Purpose::Wipe(wipe) => env.history.wipes[wipe].done = Some(env.now),
            Purpose::NonDurableBindings if env.history.has_non_durable_bindings(&env.plan) => {}
            Purpose::NonDurableBindings => {
                env.history.non_durable_bound = Some((env.now, env.history.boot()))
            }
            &Purpose::NewKey(queue, key) => env.history.keys_bound.push((queue, key)),
            Purpose::Mistake => panic!("channel {} made a mistake and was not closed", self.id),
        }
    }

    pub fn closed_by_broker(&self, close: ChannelClose, env: &mut Env) {
        let text = close.reply_text;
        let overdue = |delivery: &SeenDelivery| {
            let timeout = env.plan.queues[delivery.queue].consumer_timeout;
            delivery.channel == self.id
                && !delivery.auto_ack
                && timeout.is_some_and(|timeout| delivery.earliest + timeout <= env.now)
        };
        if text.contains("timed out") && env.history.deliveries.iter().rev().any(overdue) {
            return env.count("consumer timeouts");
        }
        let node = env.history.channels[self.id].node;
        let is_away = (0..env.plan.queues.len()).any(|queue| env.may_hear_of_absence(queue, node))
            && OUTAGE_ERRORS.iter().any(|it| text.contains(it));
        assert!(
            is_away || self.expected_errors.iter().any(|it| text.contains(it)),
            "channel {} was closed: {text}",
            self.id
        );
        env.count("channel errors");
        if text.contains(REFUSED_COMMIT) {
            self.void_commits(env);
        }
    }

    /// A refused commit settles nothing, and the commits that were sent after it never ran.
    fn void_commits(&self, env: &mut Env) {
        for sent in &self.pending {
            let Purpose::Commit { settled, .. } = &sent.purpose else { continue };
            for &id in settled {
                let delivery = &mut env.history.deliveries[id];
                (delivery.settlement, delivery.in_refused_commit) = (None, true);
            }
        }
    }

    /// Records the end of the channel. `told` means that the client read the broker's close or `close-ok`, and so
    /// has seen every delivery before it.
    pub fn end(&self, told: bool, env: &mut Env) {
        let span = &mut env.history.channels[self.id];
        span.ended = env.now;
        span.left_holding = if self.mode == PublishMode::Transactional { 0 } else { self.unacked.len() };
        if told && !env.history.outages.overlap(self.opened, env.now) {
            span.auto_acked_from = QueueSet::default();
        }
    }
}

fn note_handled(settled: &[DeliveryId], env: &mut Env) {
    for &id in settled {
        env.history.deliveries[id].settlement.as_mut().expect("it was settled").handled = Some(env.now);
    }
}

fn record_status(id: MessageIndex, status: PublishStatus, env: &mut Env) {
    // A link may break after a queue has stored the message, so this nack says only that nobody knows. A message for a
    // replicated queue is sent again instead.
    if status == PublishStatus::Nacked
        && env.may_hear_of_outage()
        && !env.history.messages[id].is_replicated(&env.plan)
    {
        return env.count("nacks in an outage");
    }
    let publish = &mut env.history.messages[id];
    publish.status = status;
    let unroutable = publish.mandatory && publish.targets == QueueSet::default();
    assert!(publish.returned || !unroutable, "message {id} was confirmed, and not returned first");
    if status == PublishStatus::Nacked {
        let refusable = publish.targets.iter().any(|queue| env.plan.queues[queue].refuses());
        assert!(refusable && !publish.is_delayed(), "message {id} was nacked");
    }
    if matches!(status, PublishStatus::Confirmed(_)) && !publish.returned {
        let replicated = publish.promised.iter().filter(|&queue| env.plan.queues[queue].is_replicated);
        env.history.just_committed.extend(replicated.map(|queue| (id, queue)));
    }
    env.count(if status == PublishStatus::Nacked { "nacked publishes" } else { "confirms" });
}
