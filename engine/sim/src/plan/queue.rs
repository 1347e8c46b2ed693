//! The queues of a run, and the rules of each.

use std::time::Duration;

use fastrand::Rng;
use leveret_core::topology::Overflow;
use leveret_wire::{TableBuf, Value};

use super::{Feature, Focus, SeedPlan};
use crate::history::Publish;
use crate::pick;

/// A place in [`SeedPlan::queues`].
pub type QueueIndex = usize;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct QueueSet(u16);

impl QueueSet {
    pub fn insert(&mut self, queue: QueueIndex) {
        self.0 |= 1 << queue;
    }

    pub fn contains(self, queue: QueueIndex) -> bool {
        self.0 >> queue & 1 == 1
    }

    pub fn iter(self) -> impl Iterator<Item = QueueIndex> {
        (0..u16::BITS as usize).filter(move |&queue| self.contains(queue))
    }

    pub fn pick(self, rng: &mut Rng) -> Option<QueueIndex> {
        self.iter().nth(rng.usize(..self.0.count_ones().max(1) as usize))
    }
}

impl FromIterator<QueueIndex> for QueueSet {
    fn from_iter<I: IntoIterator<Item = QueueIndex>>(queues: I) -> Self {
        Self(queues.into_iter().fold(0, |set, queue| set | 1 << queue))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Lifetime {
    #[default]
    Durable,
    Transient,
    /// Durable, but clients delete and redeclare it.
    Deleted,
    AutoDelete,
    Exclusive,
    Expires(Duration),
}

#[derive(Debug, Default)]
pub struct QueuePlan {
    pub name: String,
    pub lifetime: Lifetime,
    /// It is not durable or its node may be removed, so it may go while clients on other nodes stay.
    pub goes_with_its_node: bool,
    pub quorum: bool,
    pub is_replicated: bool,
    /// It asks for five replicas instead of three.
    pub is_wide: bool,
    pub in_fanout: bool,
    /// No client takes a message from it before the last drain.
    pub unread: bool,
    /// The queue that takes its dead letters, and nothing else.
    pub dead_letters: Option<QueueIndex>,
    pub at_least_once: bool,
    /// The queue whose dead letters it takes.
    pub source: Option<QueueIndex>,
    /// It is bound only for the last drain, so that dead letters have no route until then.
    pub bound_late: bool,
    pub ttl: Option<Duration>,
    pub max_length: Option<u64>,
    pub max_bytes: Option<u64>,
    pub overflow: Overflow,
    pub max_priority: u8,
    pub delivery_limit: Option<u32>,
    /// The first delay, which doubles twice at most and is shortened by up to a half.
    pub retry: Option<Duration>,
    pub ack_deadline: Option<Duration>,
    pub poison_isolation: bool,
    pub max_unacked: Option<u64>,
    pub single_active: bool,
    pub consumer_timeout: Option<Duration>,
}

impl SeedPlan {
    pub(super) fn add_queue(&mut self, rng: &mut Rng) {
        use Feature::*;
        let mut dice = rng.fork();
        let mut has = |feature| self.has(feature) && dice.bool();
        let ticks = |rng: &mut Rng, least: u32| self.tick * rng.u32(least..=10);
        let index = self.queues.len();
        let in_focus = index == 0 && self.focus == Some(Focus::AtLeastOnce);
        let quorum = in_focus || self.has(OnlyQuorum) || has(Quorum);
        let lifetimes = [
            Lifetime::Deleted,
            Lifetime::Deleted,
            Lifetime::Expires(ticks(rng, 8)),
            Lifetime::Transient,
            Lifetime::AutoDelete,
            Lifetime::Exclusive,
        ];
        let overflows = [Overflow::DropHead, Overflow::RejectPublish, Overflow::RejectPublishDlx];
        let mut queue = QueuePlan {
            name: format!("q{index}"),
            quorum,
            in_fanout: self.has(Fanout) && rng.u8(..4) > 0,
            unread: has(Backlogs) && rng.bool(),
            dead_letters: (in_focus || has(DeadLetters) || has(DeadLetters)).then_some(index + 1),
            ttl: (has(Ttl) || in_focus && rng.bool()).then(|| ticks(rng, 0)),
            max_priority: if !quorum && has(Priorities) { rng.u8(1..6) } else { 0 },
            delivery_limit: has(DeliveryLimits).then(|| rng.u32(..4)),
            retry: has(Retries).then(|| ticks(rng, 1)),
            ack_deadline: has(AckDeadlines).then(|| ticks(rng, 1)),
            poison_isolation: has(PoisonIsolation),
            max_unacked: has(MaxUnacked).then(|| rng.u64(1..12)),
            single_active: has(SingleActive),
            consumer_timeout: has(ConsumerTimeouts).then(|| ticks(rng, 2)),
            ..QueuePlan::default()
        };
        if has(ShortLived) && !in_focus {
            queue.lifetime = pick(rng, &lifetimes[..if quorum { 3 } else { 6 }]);
        }
        if has(LengthLimits) {
            queue.overflow = pick(rng, &overflows[..if quorum { 2 } else { 3 }]);
            (queue.max_length, queue.max_bytes) =
                if rng.bool() { (Some(rng.u64(..30)), None) } else { (None, Some(rng.u64(..20_000))) };
        }
        queue.at_least_once = quorum && queue.dead_letters.is_some() && (in_focus || rng.u8(..3) > 0);
        if queue.at_least_once {
            queue.overflow = Overflow::RejectPublish;
        }
        let target = queue.dead_letters.map(|_| self.draw_target(index, queue.at_least_once, rng));
        self.queues.push(queue);
        self.queues.extend(target);
    }

    /// A queue for the dead letters of `source`. Only at-least-once promises anything if such a queue is full,
    /// unbound or missing, so only then can it be.
    fn draw_target(&self, source: QueueIndex, at_least_once: bool, rng: &mut Rng) -> QueuePlan {
        let mut target = QueuePlan {
            name: format!("q{}", source + 1),
            source: Some(source),
            quorum: self.has(Feature::OnlyQuorum) || self.has(Feature::Quorum) && rng.bool(),
            unread: self.has(Feature::Backlogs) && rng.u8(..4) == 0,
            overflow: Overflow::RejectPublish,
            ..QueuePlan::default()
        };
        if at_least_once {
            match rng.u8(..5) {
                0 => target.bound_late = true,
                1 => target.max_length = Some(rng.u64(5..30)),
                2 | 3 => (target.unread, target.max_length) = (true, Some(rng.u64(1..4))),
                _ => {}
            }
            if self.has(Feature::ShortLived) && rng.u8(..4) > 0 {
                target.lifetime = Lifetime::Deleted;
            }
        }
        target
    }
}

impl QueuePlan {
    /// Whether it is there for any connection that has declared it.
    pub fn is_stable(&self) -> bool {
        matches!(self.lifetime, Lifetime::Durable | Lifetime::Transient) && !self.goes_with_its_node
    }

    /// Whether it is still there, with its bindings, after any restart.
    pub fn is_permanent(&self) -> bool {
        self.lifetime == Lifetime::Durable && !self.goes_with_its_node
    }

    /// How many it wants, if it is replicated.
    pub fn replicas(&self) -> usize {
        if self.is_wide { 5 } else { 3 }
    }

    pub fn is_durable(&self) -> bool {
        !matches!(self.lifetime, Lifetime::Transient | Lifetime::Exclusive)
    }

    /// Whether it promises to keep this message over a restart.
    pub fn keeps(&self, publish: &Publish) -> bool {
        self.is_durable() && (self.quorum || publish.persistent)
    }

    pub fn ttl_of(&self, publish: &Publish) -> Option<Duration> {
        self.ttl.into_iter().chain(publish.expiration).min()
    }

    pub fn requeues_to_back(&self) -> bool {
        self.quorum && self.delivery_limit.is_none()
    }

    /// Whether it would refuse a body of this size even when empty.
    pub fn always_refuses(&self, size: usize) -> bool {
        self.refuses()
            && (self.max_length == Some(0) || self.max_bytes.is_some_and(|most| most <= size as u64))
    }

    pub fn is_limited(&self) -> bool {
        self.max_length.or(self.max_bytes).is_some()
    }

    pub fn refuses(&self) -> bool {
        self.is_limited() && self.overflow != Overflow::DropHead
    }

    pub fn counts_deliveries(&self) -> bool {
        self.quorum || self.delivery_limit.is_some()
    }

    /// Messages keep their order within a lane.
    pub fn lane(&self, priority: Option<u8>) -> u8 {
        let priority = priority.unwrap_or_default();
        if self.quorum { u8::from(priority > 4) } else { priority.min(self.max_priority) }
    }

    pub fn arguments(&self) -> TableBuf {
        let millis = |time: Option<Duration>| time.map(|time| Value::I64(time.as_millis() as i64));
        let number = |number: Option<u64>| number.map(|number| Value::I64(number as i64));
        let flag = |on: bool| on.then_some(Value::Bool(true));
        let dead_letters = self.dead_letters.map(|queue| format!("q{queue}"));
        let expires = if let Lifetime::Expires(after) = self.lifetime { Some(after) } else { None };
        let overflow = match self.overflow {
            Overflow::DropHead => None,
            Overflow::RejectPublish => Some("reject-publish".into()),
            Overflow::RejectPublishDlx => Some("reject-publish-dlx".into()),
        };
        let arguments = [
            ("x-queue-type", self.quorum.then_some("quorum".into())),
            ("x-quorum-initial-group-size", number(self.is_wide.then_some(5))),
            ("x-expires", millis(expires)),
            ("x-dead-letter-exchange", dead_letters.as_ref().map(|_| "amq.direct".into())),
            ("x-dead-letter-routing-key", dead_letters.as_deref().map(Value::from)),
            ("x-dead-letter-strategy", self.at_least_once.then_some("at-least-once".into())),
            ("x-message-ttl", millis(self.ttl)),
            ("x-max-length", number(self.max_length)),
            ("x-max-length-bytes", number(self.max_bytes)),
            ("x-overflow", overflow),
            ("x-max-priority", number((self.max_priority > 0).then_some(self.max_priority.into()))),
            (
                "x-delivery-limit",
                self.counts_deliveries().then(|| self.delivery_limit.map_or(-1, i64::from).into()),
            ),
            ("x-delayed-retry-min", millis(self.retry)),
            ("x-delayed-retry-max", millis(self.retry.map(|first| first * 4))),
            ("x-delayed-retry-jitter", self.retry.map(|_| Value::F64(0.5))),
            ("x-ack-deadline", millis(self.ack_deadline)),
            ("x-poison-isolation", flag(self.poison_isolation)),
            ("x-max-unacked", number(self.max_unacked)),
            ("x-single-active-consumer", flag(self.single_active)),
            ("x-consumer-timeout", millis(self.consumer_timeout)),
        ];
        arguments.into_iter().filter_map(|(key, value)| Some((key, value?))).collect()
    }
}
