//! Checks each message that a channel is sent, and records it in the history.

use leveret_wire::Method;
use leveret_wire::method::{BasicDeliver, BasicGetOk};

use super::{Arrival, ClientChannel, ClientConsumer, Purpose};
use crate::Env;
use crate::client::content::{Recognised, recognise};
use crate::history::{ConsumerId, Disposition, SeenDelivery, Settlement};

/// The prefetch of a quorum queue's consumer that asked for no limit.
const QUORUM_PREFETCH: u16 = 2000;

impl ClientChannel {
    pub fn receive_content(&mut self, method: Method, arrival: Arrival, env: &mut Env) {
        let message = recognise(arrival.properties, arrival.body, env);
        env.trace(format_args!("  which is message {}, returned {} times", message.id, message.returns));
        let (tag, redelivered, origin, consumer, queue, auto_ack) = match method {
            Method::BasicReturn(_) => return self.take_return(message.id, env),
            Method::BasicDeliver(BasicDeliver {
                consumer_tag,
                delivery_tag,
                redelivered,
                exchange,
                routing_key,
            }) => {
                let (consumer, &mut ClientConsumer { queue, auto_ack, .. }) = self.subscription(consumer_tag);
                (delivery_tag, redelivered, (exchange, routing_key), Some(consumer), queue, auto_ack)
            }
            Method::BasicGetOk(BasicGetOk { delivery_tag, redelivered, exchange, routing_key, .. }) => {
                let Purpose::Get { queue, auto_ack } = self.answered(method.id(), env) else {
                    unreachable!("only a get awaits get-ok")
                };
                (delivery_tag, redelivered, (exchange, routing_key), None, queue, auto_ack)
            }
            _ => unreachable!("{} has no content", method.id()),
        };
        let Recognised { id, returns, death } = message;
        let (exchange, key) = match death {
            Some(_) => ("amq.direct", env.plan.queues[queue].name.as_str()),
            None => env.history.messages[id].exchange_and_key(&env.plan),
        };
        assert_eq!(origin, (exchange.as_bytes(), key.as_bytes()), "message {id} has another's address");
        assert!(!self.probed, "message {id} waited in q{queue} for a wake-up that was lost");
        self.last_tag += 1;
        assert_eq!(tag, self.last_tag, "delivery tags must be consecutive");
        // A leader holds back what it has handed out until that is committed.
        let earliest = match env.plan.queues[queue].is_replicated {
            true => env.history.outages.earliest_start(arrival.earliest, env.plan.time_to_replicate()),
            false => arrival.earliest,
        };
        let delivery = SeenDelivery {
            message: id,
            queue,
            channel: self.id,
            consumer,
            auto_ack,
            earliest,
            seen: env.now,
            redelivered,
            returns,
            death,
            already_held: consumer.map_or(0, |consumer| self.subscriptions[&consumer].holding),
            settlement: None,
            in_refused_commit: false,
        };
        self.take(tag, delivery, env);
    }

    fn take(&mut self, tag: u64, mut delivery: SeenDelivery, env: &mut Env) {
        let id = env.history.deliveries.len();
        let recover = self.pending.iter_mut().find(|pending| matches!(pending.purpose, Purpose::Recover));
        if delivery.auto_ack {
            let (sent, handled) = (env.now, Some(env.now));
            delivery.settlement = Some(Settlement { outcome: Disposition::Ack, sent, handled });
        } else if let Some(recover) = recover {
            // A delivery that comes before `recover-ok` is among those that the recover requeues.
            delivery.settlement =
                Some(Settlement { outcome: Disposition::Requeue, sent: recover.sent, handled: None });
        } else {
            self.unacked.insert(tag, id);
            if let Some(consumer) = delivery.consumer {
                self.hold_within_prefetch(consumer, env);
            }
        }
        if env.plan.queues[delivery.queue].is_replicated {
            env.history.just_committed.push((delivery.message, delivery.queue));
        }
        env.history.deliveries.push(delivery);
        env.count("deliveries");
    }

    /// Counts one more unacked delivery, and checks the limits. The broker may not have heard of every ack yet,
    /// so its own count is at least the client's.
    fn hold_within_prefetch(&mut self, consumer: ConsumerId, env: &Env) {
        let subscription = self.subscriptions.get_mut(&consumer).expect("it was just delivered to");
        subscription.holding += 1;
        let ClientConsumer { holding, prefetch, queue, .. } = *subscription;
        let prefetch =
            if prefetch == 0 && env.plan.queues[queue].quorum { QUORUM_PREFETCH } else { prefetch };
        assert!(prefetch == 0 || holding <= prefetch.into(), "consumer {consumer} is over its prefetch");
        let shares = |subscription: &&ClientConsumer| !env.plan.queues[subscription.queue].quorum;
        if self.global_limit > 0
            && shares(&&self.subscriptions[&consumer])
            && !self.awaits(|purpose| matches!(purpose, Purpose::Qos { .. }))
        {
            let held: usize = self.subscriptions.values().filter(shares).map(|it| it.holding).sum();
            assert!(held <= self.global_limit.into(), "channel {} is over its global prefetch", self.id);
        }
    }
}
