//! Making messages, and recognising them. Every byte follows from the id, so damage shows.

use std::sync::LazyLock;

use leveret_wire::{ArrayBuf, Properties, TableBuf, Value};

use crate::history::{Addressing, ChannelIndex, Death, MessageIndex, Publish, PublishStatus};
use crate::plan::{Feature, QueueSet, SeedPlan};
use crate::{Env, pick};

pub const DELAYED_EXCHANGE: &str = "later";
pub const NON_DURABLE_EXCHANGE: &str = "events";
const MAX_BODY: usize = 700_000;
const ID_BYTES: usize = 8;
const NOISE_OFFSETS: usize = 4093;

static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut noise = vec![0; MAX_BODY + NOISE_OFFSETS];
    fastrand::Rng::with_seed(0).fill(&mut noise);
    noise
});

impl Publish {
    pub fn draw(channel: ChannelIndex, env: &mut Env) -> Self {
        let route = draw_route(env);
        let targets = match route {
            Addressing::Queue(to)
            | Addressing::Delayed(to, _)
            | Addressing::NonDurable(to)
            | Addressing::NewKey(to, _) => QueueSet::from_iter([to]),
            Addressing::Copied { to, copy, .. } => QueueSet::from_iter([to, copy]),
            Addressing::Fanout => env.plan.queues_where(|queue| queue.in_fanout),
            Addressing::Nowhere => QueueSet::default(),
        };
        // Only the lack of a return shows that a queue which comes and goes was there.
        let (mandatory, promised) = match route {
            Addressing::Queue(to) if !env.plan.queues[to].is_stable() => (true, targets),
            Addressing::Delayed(..) => (false, targets),
            _ => (env.rng.bool(), targets.iter().filter(|&to| env.plan.queues[to].is_stable()).collect()),
        };
        let largest = match env.tries(Feature::LargeBodies, 8) {
            true => pick(&mut env.rng, &[20_000, 200_000, MAX_BODY]),
            false => pick(&mut env.rng, &[16, 100, 100, 1000, 5000]),
        };
        Self {
            channel,
            sent: env.now,
            released: env.now,
            route,
            mandatory,
            size: if env.one_in(30) { 0 } else { env.rng.usize(ID_BYTES..=largest) },
            persistent: !env.tries(Feature::Transients, 3),
            priority: env.tries(Feature::Priorities, 2).then(|| env.rng.u8(..8)),
            expiration: env.tries(Feature::Expirations, 6).then(|| env.plan.tick * env.rng.u32(..6)),
            targets,
            promised,
            returned: false,
            status: PublishStatus::Unknown,
        }
    }

    pub fn exchange_and_key<'a>(&self, plan: &'a SeedPlan) -> (&'static str, &'a str) {
        match self.route {
            Addressing::Queue(to) | Addressing::Copied { to, .. } => ("", &plan.queues[to].name),
            Addressing::Delayed(to, _) => (DELAYED_EXCHANGE, &plan.queues[to].name),
            Addressing::NonDurable(to) => (NON_DURABLE_EXCHANGE, &plan.queues[to].name),
            Addressing::NewKey(_, key) => ("amq.direct", &plan.new_keys[key]),
            Addressing::Fanout => ("amq.fanout", "any"),
            Addressing::Nowhere => ("amq.direct", "nowhere"),
        }
    }

    pub fn body(&self, id: MessageIndex) -> Vec<u8> {
        if self.size == 0 { Vec::new() } else { [&(id as u64).to_be_bytes(), self.noise(id)].concat() }
    }

    fn noise(&self, id: MessageIndex) -> &'static [u8] {
        &NOISE[id % NOISE_OFFSETS..][..self.size.saturating_sub(ID_BYTES)]
    }

    pub fn properties(&self, id: MessageIndex, plan: &SeedPlan) -> Vec<u8> {
        let headers = match self.route {
            Addressing::Copied { copy, blind, .. } => {
                let keys = ArrayBuf::from_iter([plan.queues[copy].name.as_str().into()]);
                Some(TableBuf::new().with(if blind { "BCC" } else { "CC" }, &keys))
            }
            Addressing::Delayed(_, delay) => Some(TableBuf::new().with("x-delay", delay.as_millis() as i64)),
            _ => None,
        };
        let message_id = (self.size == 0).then(|| id.to_string());
        let expiration = self.expiration.map(|ttl| ttl.as_millis().to_string());
        let properties = Properties {
            headers: headers.as_ref().map(TableBuf::as_table),
            delivery_mode: self.persistent.then_some(Properties::PERSISTENT),
            priority: self.priority,
            expiration: expiration.as_deref().map(str::as_bytes),
            message_id: message_id.as_deref().map(str::as_bytes),
            ..Properties::default()
        };
        properties.to_bytes()
    }
}

fn draw_route(env: &mut Env) -> Addressing {
    let open = env.plan.queues_where(|queue| queue.source.is_none());
    let [to, copy] = [(); 2].map(|()| open.pick(&mut env.rng).expect("there is a queue"));
    if let Some(&(to, key)) = env.history.keys_bound.last()
        && env.one_in(4)
    {
        Addressing::NewKey(to, key)
    } else if env.tries(Feature::Fanout, 3) {
        Addressing::Fanout
    } else if env.tries(Feature::Unroutable, 8) {
        Addressing::Nowhere
    } else if env.tries(Feature::CarbonCopies, 5) {
        Addressing::Copied { to, copy, blind: env.rng.bool() }
    } else if env.tries(Feature::Delays, 4) && env.plan.queues[to].is_stable() {
        Addressing::Delayed(to, env.plan.tick * env.rng.u32(1..20))
    } else if env.tries(Feature::NonDurableExchange, 3) && env.plan.queues[to].is_permanent() {
        Addressing::NonDurable(to)
    } else {
        Addressing::Queue(to)
    }
}

/// What a message from the broker says of itself.
pub struct Recognised {
    pub id: MessageIndex,
    pub returns: u32,
    pub death: Option<Death>,
}

/// Checks that this is a message that was published, unharmed.
pub fn recognise(properties: &[u8], body: &[u8], env: &Env) -> Recognised {
    let properties = Properties::decode(properties).expect("a message's properties are damaged");
    let id = match body.first_chunk() {
        Some(id) => Some(u64::from_be_bytes(*id) as usize),
        None => properties.message_id.and_then(|id| str::from_utf8(id).ok()?.parse().ok()),
    };
    let id = id.filter(|&id| id < env.history.messages.len()).expect("a message was invented");
    let publish = &env.history.messages[id];
    assert!(
        body.len() == publish.size && body.ends_with(publish.noise(id)),
        "the body of message {id} is damaged"
    );

    let header = |name: &str| properties.headers?.get(name);
    let death = header("x-first-death-reason").map(|reason| match reason.as_str() {
        Some("rejected") => Death::Rejected,
        Some("expired") => Death::Expired,
        Some("maxlen") => Death::Overflowed,
        Some("delivery_limit") => Death::OverDelivered,
        _ => panic!("message {id} died of {reason:?}"),
    });
    let sent = publish.properties(id, &env.plan);
    let sent = Properties::decode(&sent).expect("they were just encoded");
    let expiration = sent.expiration.filter(|_| death.is_none());
    assert_eq!(
        properties,
        Properties { headers: properties.headers, expiration, ..sent },
        "the properties of message {id} have changed"
    );
    let copied = sent.headers.and_then(|headers| headers.get("CC"));
    assert_eq!((header("CC"), header("BCC")), (copied, None), "the copy keys of message {id} are wrong");
    let returns = header("x-delivery-count").and_then(Value::as_integer).unwrap_or_default() as u32;
    Recognised { id, returns, death }
}
