//! Asking queues on behalf of remote channels, and passing back their answers.

use super::holder::{Holder, Role};
use super::proxies::ProxyIds;
use super::publishes::address_of;
use super::{Session, give_up};
use crate::cluster::codec::{Reply, Violation, require};
use crate::cluster::remote::protocol::{Request, Response, ToStandIn};
use crate::context::Context;
use crate::link::{
    Answer, Command, HolderCommand, HolderKey, Outbox, QueueRequest, Recipient, RemoteClient, SubscriberId,
    Subscription, delivery_cost,
};
use crate::topology::{QueueAddress, QueueKind};
use crate::types::{ChannelId, QueueId, Record, ShardId};

/// What a channel waits for.
#[derive(Clone, Copy, Debug)]
pub(super) enum Pending {
    /// So many shards have yet to answer.
    Fence(usize),
    /// A consume or a get, which makes a holder if there is none.
    Holder(SubscriberId, QueueAddress, Role),
    Cancel(SubscriberId),
    Other,
}

impl Pending {
    /// Whether a queue has yet to answer a request that names this subscriber's holder.
    pub fn names(self, id: SubscriberId) -> bool {
        matches!(self, Self::Holder(named, ..) | Self::Cancel(named) if named == id)
    }
}

impl Session {
    pub(super) fn request(
        &mut self,
        channel: ChannelId,
        request: Request,
        ids: &mut ProxyIds,
        shard: &mut Context,
    ) -> Result<(), Violation> {
        require(!self.pending.contains_key(&channel), "a channel of it asked before it had an answer")?;
        if shard.stopping {
            return Ok(());
        }
        let (queue, request, pending) = match request {
            Request::Fence => {
                self.used.insert(self.id.shard());
                let from = self.begin(channel, Pending::Fence(self.used.iter().count()), ids);
                self.used.iter().for_each(|to| shard.outbox.send(to, Command::Fence(from, None)));
                return Ok(());
            }
            Request::Probe(address) => {
                let (to, from) = (self.shard_for(address, shard), self.begin(channel, Pending::Other, ids));
                shard.outbox.send(to, Command::Probe { address, from, node: None });
                return Ok(());
            }
            Request::Count(queue) => (visible(queue, shard)?, QueueRequest::Count, Pending::Other),
            Request::Purge(queue) => (visible(queue, shard)?, QueueRequest::Purge, Pending::Other),
            Request::Delete { queue, if_unused, if_empty } => {
                (visible(queue, shard)?, QueueRequest::Delete { if_unused, if_empty }, Pending::Other)
            }
            Request::Consume(queue, subscription) => {
                let Subscription { subscriber, borrows, .. } = *subscription;
                let is_new = !self.holders.contains_key(&Recipient { channel, subscriber });
                require(is_new && subscription.is_well_formed(), "it asked for a malformed consumer")?;
                let queue = visible(queue, shard)?;
                let pending = Pending::Holder(subscriber, queue, Role::Consumer { borrows });
                (queue, QueueRequest::Consume(Box::new(subscription.into_owned())), pending)
            }
            Request::Cancel(subscriber) => {
                let holder = self.holder(Recipient { channel, subscriber })?;
                (holder.queue, QueueRequest::Cancel(holder.key), Pending::Cancel(subscriber))
            }
            Request::Get { queue, subscriber, auto_ack } => {
                let (known, role) =
                    (self.holders.get(&Recipient { channel, subscriber }), Role::Getter { auto_ack });
                let fits = known.is_none_or(|known| known.queue.id == queue && known.role() == role);
                require(fits, "it asked for a get in another holder's name")?;
                let queue = known.map_or_else(|| visible(queue, shard), |known| Ok(known.queue))?;
                let request =
                    QueueRequest::Get { subscriber, holder: known.map(|known| known.key), auto_ack };
                (queue, request, Pending::Holder(subscriber, queue, role))
            }
        };
        let from = self.begin(channel, pending, ids);
        self.used.insert(queue.shard);
        shard.outbox.send(queue.shard, Command::Request { queue: queue.id, from, request });
        Ok(())
    }

    /// Returns the channel's proxy.
    fn begin(&mut self, channel: ChannelId, pending: Pending, ids: &mut ProxyIds) -> ChannelId {
        self.pending.insert(channel, pending);
        self.proxies.acquire(channel, ids)
    }

    /// A `message` comes with the answer to a get.
    pub(super) fn handle_answer(
        &mut self,
        channel: ChannelId,
        answer: &Answer,
        message: Option<Record>,
        from: ShardId,
        shard: &mut Context,
    ) {
        let pending = self.pending.remove(&channel).expect("only a pending request is answered");
        if let Pending::Fence(due @ 2..) = pending {
            self.pending.insert(channel, Pending::Fence(due - 1));
            return;
        }
        if let (
            Pending::Holder(subscriber, queue, role),
            &(Answer::Subscribed(key) | Answer::Got { holder: key, .. }),
        ) = (pending, answer)
        {
            let holder = self.attach(Recipient { channel, subscriber }, queue, key, role, &mut shard.outbox);
            holder.note_delivered(message.is_some().into());
        }
        self.outgoing.push(&ToStandIn::Answer(channel, response(pending, answer)));
        if let Some(message) = message {
            self.outgoing.attach_messages(std::iter::once(message), shard.now.wall);
            self.proxies.spend(channel.connection, from, delivery_cost(message));
        }
        if self.link.is_none()
            && let Pending::Holder(subscriber, ..) | Pending::Cancel(subscriber) = pending
            && let Some(holder) = self.holders.remove(&Recipient { channel, subscriber })
        {
            give_up(&holder, channel, &mut self.proxies, &mut shard.outbox);
        }
        self.proxies.release(channel.connection);
    }

    fn attach(
        &mut self,
        recipient: Recipient,
        queue: QueueAddress,
        key: HolderKey,
        role: Role,
        outbox: &mut Outbox,
    ) -> &mut Holder {
        self.holders.entry(recipient).or_insert_with(|| {
            let (holder, connection) = (Holder::new(queue, key, role), recipient.channel.connection);
            self.proxies.retain(connection);
            holder.tell(HolderCommand::Attribute(RemoteClient { node: self.node, connection }), outbox);
            holder
        })
    }
}

/// The address of a queue that clients can name.
fn visible(queue: QueueId, shard: &Context) -> Result<QueueAddress, Violation> {
    let is_hidden = shard.topology.queue(queue).is_some_and(|queue| queue.kind == QueueKind::Delay);
    require(!is_hidden, "it named the queue of a delayed exchange")?;
    address_of(queue, shard)
}

fn response(pending: Pending, answer: &Answer) -> Response<'_> {
    match *answer {
        Answer::Fenced => Response::Fenced,
        Answer::Probed { is_live } => Response::Probed { is_live },
        Answer::Gone if matches!(pending, Pending::Cancel(_)) => Response::Queue(Reply::Cancelled),
        Answer::Gone => Response::Gone,
        _ => Response::Queue(Reply::of(answer, ())),
    }
}
