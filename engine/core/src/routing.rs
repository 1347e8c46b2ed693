//! Routing: follows a message from its exchange, through bindings and alternate exchanges, to its queues.

use std::sync::Arc;
use std::time::Duration;

use leveret_wire::{Array, Properties, Value};
use rustc_hash::FxHashSet;

use crate::access::Session;
use crate::refusal;
use crate::topology::{
    BindingTarget, Exchange, MatchScratch, Name, QueueAddress, Resource, Right, Topology, Vhost,
};
use crate::types::{AmqpError, ConnectionId, ExchangeId, MAX_MILLIS, same_bytes};

/// A list of matches is searched for duplicates only once it is this long.
const LONG_LIST: usize = 4096;

/// The queues that one message reaches. It is reused for the next message, so that routing allocates nothing.
#[derive(Default)]
pub struct Route {
    /// The exchange that the publisher named.
    exchange: ExchangeId,
    /// The next publish is mostly from the same connection to the same exchange, and then needs no lookup or check.
    last_checked: Option<CheckedExchange>,
    queues: Vec<QueueAddress>,
    cacheable: bool,
    /// Exchanges that the message has reached and that are yet to route it.
    pending: Vec<Name>,
    /// The addresses in memory of the exchanges that have routed it, so that a cycle of bindings ends. Most
    /// messages pass through only one exchange, and never touch this.
    visited: FxHashSet<usize>,
    scratch: MatchScratch,
}

impl Route {
    /// Routes a client's publish, if it is allowed.
    pub fn resolve(
        &mut self,
        topology: &Topology,
        session: &Session,
        exchange: &[u8],
        routing_key: &[u8],
        properties: &Properties,
    ) -> Result<(), AmqpError> {
        self.resolve_input(topology, session, exchange, &RoutingInput::new(routing_key, properties))
    }

    /// The same, for a caller that needs the input too.
    #[inline]
    pub(crate) fn resolve_input(
        &mut self,
        topology: &Topology,
        session: &Session,
        exchange: &[u8],
        input: &RoutingInput,
    ) -> Result<(), AmqpError> {
        self.queues.clear();
        self.cacheable = false;
        let checked = match self.last_checked.take() {
            Some(checked) if checked.serves(topology, session, exchange) => checked,
            _ => CheckedExchange::new(topology, session, exchange)?,
        };
        let CheckedExchange { vhost, exchange, .. } = &checked;
        input.check()?;
        if exchange.is_topic() && vhost.has_topic_permissions() {
            for key in input.keys() {
                session.authorize_topic(vhost, Right::Write, &exchange.spec.name, key)?;
            }
        }
        self.exchange = exchange.id;
        self.follow(vhost, exchange, input);
        self.last_checked = Some(checked);
        Ok(())
    }

    /// Lets go of a topology that has been replaced.
    pub(crate) fn forget_topology(&mut self) {
        self.last_checked = None;
    }

    /// Routes a publish of the broker's own, with no checks. `released` says that the message has waited
    /// out its `x-delay`, so that no exchange delays it again.
    pub fn resolve_forwarded(
        &mut self,
        topology: &Topology,
        vhost: &str,
        exchange: &[u8],
        routing_key: &[u8],
        properties: &Properties,
        released: bool,
    ) {
        self.queues.clear();
        self.cacheable = false;
        if let Some(vhost) = topology.vhost(vhost)
            && let Some(exchange) = vhost.exchange(&String::from_utf8_lossy(exchange))
        {
            self.follow(
                vhost,
                exchange,
                &RoutingInput { released, ..RoutingInput::new(routing_key, properties) },
            );
        }
    }

    /// The exchange of the last publish that [`Route::resolve`] allowed.
    pub(crate) fn exchange(&self) -> ExchangeId {
        self.exchange
    }

    /// The queues, sorted and with no duplicates.
    pub fn queues(&self) -> &[QueueAddress] {
        &self.queues
    }

    /// Whether the answer depended only on the session, exchange, key and topology version. It then
    /// holds for any other message with no CC or BCC header.
    pub(crate) fn is_cacheable(&self) -> bool {
        self.cacheable
    }

    #[inline]
    fn follow(&mut self, vhost: &Vhost, first: &Exchange, input: &RoutingInput) {
        self.cacheable = !input.has_copy_keys();
        self.pass_through(vhost, first, input);
        if !self.pending.is_empty() {
            let identity = |exchange: &Exchange| std::ptr::from_ref(exchange).addr();
            self.visited.clear();
            self.visited.insert(identity(first));
            while let Some(name) = self.pending.pop() {
                if let Some(exchange) = vhost.exchange(&name)
                    && self.visited.insert(identity(exchange))
                {
                    self.pass_through(vhost, exchange, input);
                }
            }
        }
        if self.queues.len() > 1 {
            self.queues.sort_unstable();
            self.queues.dedup();
        }
    }

    #[inline]
    fn pass_through(&mut self, vhost: &Vhost, exchange: &Exchange, input: &RoutingInput) {
        let RoutingInput { key, properties, released, .. } = *input;
        if exchange.spec.name.is_empty() {
            let address = |key| Some(vhost.queue(str::from_utf8(key).ok()?)?.address);
            self.queues.extend(address(key));
            if input.has_copy_keys() {
                self.queues.extend(input.copies().filter_map(address));
            }
            return;
        }
        self.cacheable &= exchange.delay_queue().is_none() && exchange.index().depends_only_on_key();
        if let Some(delay_queue) = exchange.delay_queue()
            && !released
            && delay_of(properties).is_some()
        {
            self.queues.push(delay_queue);
            return;
        }
        let mut matched = false;
        exchange.index().for_each_match(
            key,
            input.copies(),
            properties,
            vhost,
            &mut self.scratch,
            |target| {
                matched = true;
                match target {
                    BindingTarget::Queue(address) => push_match(&mut self.queues, *address),
                    BindingTarget::Exchange(name) => push_match(&mut self.pending, name.clone()),
                }
            },
        );
        if !matched {
            self.pending.extend(exchange.alternate().cloned());
        }
    }
}

/// An exchange to which one connection may publish, under one version of the topology.
struct CheckedExchange {
    connection: ConnectionId,
    version: u64,
    vhost: Arc<Vhost>,
    exchange: Arc<Exchange>,
}

impl CheckedExchange {
    #[inline(never)]
    fn new(topology: &Topology, session: &Session, name: &[u8]) -> Result<Self, AmqpError> {
        let vhost = session.vhost_in(topology)?;
        let name = String::from_utf8_lossy(name);
        let resource = Resource::exchange(&session.vhost, &name);
        session.authorize(vhost, Right::Write, resource)?;
        let exchange = vhost.shared_exchange(&name).ok_or_else(|| resource.not_found())?;
        if exchange.spec.internal {
            return Err(refusal!(AccessRefused, "cannot publish to internal {resource}"));
        }
        let (vhost, exchange) = (Arc::clone(vhost), Arc::clone(exchange));
        Ok(Self { connection: session.connection, version: topology.version(), vhost, exchange })
    }

    #[inline]
    fn serves(&self, topology: &Topology, session: &Session, name: &[u8]) -> bool {
        (self.connection, self.version) == (session.connection, topology.version())
            && same_bytes(self.exchange.spec.name.as_bytes(), name)
    }
}

/// Drops duplicates before a long list grows, or many CC keys that match alike could fill memory.
#[inline]
fn push_match<T: Ord>(list: &mut Vec<T>, item: T) {
    if list.len() == list.capacity() && list.len() >= LONG_LIST {
        list.sort_unstable();
        list.dedup();
        list.reserve(list.len());
    }
    list.push(item);
}

/// What routing goes by, apart from the exchange.
pub(crate) struct RoutingInput<'a> {
    pub key: &'a [u8],
    pub properties: &'a Properties<'a>,
    /// The values of the CC and BCC headers.
    copies: [Option<Value<'a>>; 2],
    /// Whether the message has already waited out its `x-delay`.
    released: bool,
}

impl<'a> RoutingInput<'a> {
    const COPY_HEADERS: [&'static str; 2] = ["CC", "BCC"];

    #[inline(always)]
    pub fn new(key: &'a [u8], properties: &'a Properties) -> Self {
        let mut copies = [None; 2];
        for (name, value) in properties.headers.unwrap_or_default().iter() {
            if let Some(index) = Self::COPY_HEADERS.iter().position(|header| header.as_bytes() == name) {
                copies[index].get_or_insert(value);
            }
        }
        Self { key, properties, copies, released: false }
    }

    /// Whether there is a `CC` or `BCC` header, so that the route depends on more than the key.
    #[inline]
    pub fn has_copy_keys(&self) -> bool {
        self.copies.iter().any(Option::is_some)
    }

    #[inline]
    pub fn has_bcc(&self) -> bool {
        matches!(self.copies, [_, Some(_)])
    }

    #[inline]
    fn check(&self) -> Result<(), AmqpError> {
        for (name, value) in Self::COPY_HEADERS.iter().zip(&self.copies) {
            if let Some(value) = value.filter(|value| value.as_array().is_none()) {
                return Err(refusal!(
                    PreconditionFailed,
                    "invalid message: {{unacceptable_type_in_header,\"{name}\",{}}}",
                    value.type_name()
                ));
            }
        }
        Ok(())
    }

    /// The routing key, and then those of `CC` and `BCC`.
    pub fn keys(&self) -> impl Iterator<Item = &'a [u8]> {
        std::iter::once(self.key).chain(self.copies())
    }

    #[inline]
    fn copies(&self) -> impl Iterator<Item = &'a [u8]> {
        let lists = self.copies.iter().filter_map(|value| value.as_ref()?.as_array());
        lists.flat_map(Array::iter).filter_map(Value::as_bytes)
    }
}

/// A positive `x-delay` header: milliseconds, as a number or as its digits.
pub(crate) fn delay_of(properties: &Properties) -> Option<Duration> {
    let value = properties.headers?.get("x-delay")?;
    let millis = value.as_number().or_else(|| value.as_str()?.parse().ok())? as u64;
    (millis > 0).then(|| Duration::from_millis(millis.min(MAX_MILLIS)))
}
