//! What a client does to queues and exchanges: declaring, binding, purging and deleting them.

use leveret_wire::TableBuf;
use leveret_wire::method::*;

use crate::Env;
use crate::client::channel::{ClientChannel, Purpose};
use crate::client::content::{DELAYED_EXCHANGE, NON_DURABLE_EXCHANGE};
use crate::history::Wipe;
use crate::plan::{Feature, Lifetime, QueueIndex, QueuePlan};

impl ClientChannel {
    /// Picks a queue at random. If it is one that comes and goes, this usually declares it first.
    pub(super) fn choose_queue(&mut self, env: &mut Env) -> QueueIndex {
        let queue = env.rng.usize(..env.plan.queues.len());
        if !env.plan.queues[queue].is_stable() {
            self.expect_error("NOT_FOUND - no queue");
            if env.plan.queues[queue].lifetime == Lifetime::Exclusive {
                self.expect_error("RESOURCE_LOCKED");
            }
            if !env.one_in(5) {
                self.declare(queue, env);
            }
        }
        queue
    }

    pub(super) fn declare_any(&mut self, env: &mut Env) {
        if env.tries(Feature::NewKeys, 2) {
            return self.bind_new_key(env);
        }
        let queue = self.choose_queue(env);
        self.declare(queue, env);
    }

    /// Once this is answered, clients on every node publish by the key.
    fn bind_new_key(&mut self, env: &mut Env) {
        let open = env.plan.queues_where(|it| it.is_permanent() && it.source.is_none());
        let key = env.history.keys_taken;
        let (Some(to), Some(routing_key)) = (open.pick(&mut env.rng), env.plan.new_keys.get(key)) else {
            return;
        };
        env.history.keys_taken += 1;
        let (queue, exchange) = (&env.plan.queues[to].name, "amq.direct");
        self.send(QueueBind { queue, exchange, routing_key, ..QueueBind::default() }, env);
        self.expect(Some(QueueBindOk::ID), Purpose::NewKey(to, key), env);
    }

    /// Declares the stable queues, as applications do on each new connection. A dead-letter queue comes before
    /// its source.
    pub fn declare_all(&mut self, env: &mut Env) {
        if env.plan.has(Feature::Delays) {
            let arguments = TableBuf::new().with("x-delayed-type", "direct");
            let declare = ExchangeDeclare {
                exchange: DELAYED_EXCHANGE,
                kind: "x-delayed-message",
                durable: true,
                arguments: arguments.as_table(),
                ..ExchangeDeclare::default()
            };
            self.call(declare, ExchangeDeclareOk::ID, env);
        }
        for queue in (0..env.plan.queues.len()).rev() {
            if env.plan.queues[queue].is_stable() {
                self.declare(queue, env);
            }
        }
        if env.plan.has(Feature::NonDurableExchange) && !env.history.has_non_durable_bindings(&env.plan) {
            self.declare_non_durable_exchange(env);
        }
        self.call(ChannelFlow { active: true }, ChannelFlowOk::ID, env);
    }

    /// Clients do this only until it is known to have worked, so later ones rely on it to outlast restarts.
    fn declare_non_durable_exchange(&mut self, env: &mut Env) {
        let declare =
            ExchangeDeclare { exchange: NON_DURABLE_EXCHANGE, kind: "direct", ..Default::default() };
        self.call(declare, ExchangeDeclareOk::ID, env);
        for queue in env.plan.queues_where(QueuePlan::is_permanent).iter() {
            self.bind(queue, NON_DURABLE_EXCHANGE, false, env);
        }
        self.expect(None, Purpose::NonDurableBindings, env);
    }

    pub fn declare(&mut self, index: QueueIndex, env: &mut Env) {
        let nowait = env.tries(Feature::NoWait, 2);
        let queue = &env.plan.queues[index];
        let arguments = queue.arguments();
        let declare = QueueDeclare {
            queue: &queue.name,
            passive: false,
            durable: queue.is_durable(),
            exclusive: queue.lifetime == Lifetime::Exclusive,
            auto_delete: queue.lifetime == Lifetime::AutoDelete,
            nowait,
            arguments: arguments.as_table(),
        };
        self.send(declare, env);
        self.expect((!nowait).then_some(QueueDeclareOk::ID), Purpose::Other, env);
        let bindings = [
            ("amq.fanout", queue.in_fanout),
            ("amq.direct", queue.source.is_some() && !queue.bound_late),
            (DELAYED_EXCHANGE, env.plan.has(Feature::Delays) && queue.is_stable()),
        ];
        for (exchange, _) in bindings.into_iter().filter(|&(_, bound)| bound) {
            self.bind(index, exchange, nowait, env);
        }
    }

    pub fn bind(&mut self, queue: QueueIndex, exchange: &str, nowait: bool, env: &Env) {
        let queue = &env.plan.queues[queue].name;
        self.send(QueueBind { queue, exchange, routing_key: queue, nowait, ..QueueBind::default() }, env);
        self.expect((!nowait).then_some(QueueBindOk::ID), Purpose::Other, env);
    }

    /// Checks that the queues that it consumes from have nothing more for it.
    pub fn probe(&mut self, env: &mut Env) {
        self.probed = true;
        let queues: Vec<_> =
            self.subscriptions.values().filter(|it| it.live && !it.cancelling).map(|it| it.queue).collect();
        for queue in queues {
            let queue = &env.plan.queues[queue].name;
            self.send(QueueDeclare { queue, passive: true, ..QueueDeclare::default() }, env);
            self.expect(Some(QueueDeclareOk::ID), Purpose::Probe, env);
        }
    }

    pub(super) fn purge(&mut self, env: &mut Env) {
        let (queue, nowait) = (self.choose_queue(env), env.tries(Feature::NoWait, 2));
        self.send(QueuePurge { queue: &env.plan.queues[queue].name, nowait }, env);
        let wipe = self.wipe(queue, false, env);
        self.expect((!nowait).then_some(QueuePurgeOk::ID), wipe, env);
    }

    pub(super) fn delete(&mut self, env: &mut Env) {
        let deleted = env.plan.queues_where(|queue| queue.lifetime == Lifetime::Deleted);
        let Some(queue) = deleted.pick(&mut env.rng) else { return };
        let nowait = env.tries(Feature::NoWait, 2);
        let [if_unused, if_empty] = [(); 2].map(|()| env.one_in(6) && !env.plan.queues[queue].quorum);
        for (asked, text) in [(if_unused, "in use"), (if_empty, "not empty")] {
            if asked {
                self.expect_error(text);
            }
        }
        self.send(QueueDelete { queue: &env.plan.queues[queue].name, if_unused, if_empty, nowait }, env);
        let wipe = self.wipe(queue, true, env);
        self.expect((!nowait).then_some(QueueDeleteOk::ID), wipe, env);
    }

    fn wipe(&self, queue: QueueIndex, deletes: bool, env: &mut Env) -> Purpose {
        env.history.wipes.push(Wipe { queue, deletes, channel: self.id, sent: env.now, done: None });
        Purpose::Wipe(env.history.wipes.len() - 1)
    }
}
