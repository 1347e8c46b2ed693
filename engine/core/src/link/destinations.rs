//! Where a routed message goes, shard by shard and, in a cluster, node by node.

use super::{Outbox, Receipt, Relay, RemoteReply, RemoteTarget, ReplyAddress, Targets};
use crate::routing::RoutingInput;
use crate::topology::{QueueAddress, Topology};
use crate::types::{ChannelId, Message, QueueId, ShardId, SplitRecord};

/// A body this small costs less to copy into a queue than a reference to it would.
const NEVER_SHARED_BELOW: usize = 128;

#[derive(Clone, Debug, Default)]
pub(crate) struct Destinations {
    groups: Vec<(ShardId, Targets)>,
    copies: usize,
    /// In a cluster, that of the topology by which they were grouped.
    version: u64,
}

impl Destinations {
    /// `queues` is sorted, so each shard's are together.
    #[inline]
    pub fn set(&mut self, queues: &[QueueAddress], topology: &Topology) {
        if topology.cluster_id().is_some() {
            self.regroup_by_node(queues, topology);
        } else {
            self.set_part(queues, queues.len() as u32);
        }
    }

    /// For queues that are all on this node, of the `copies` that the message has in the cluster.
    #[inline]
    pub fn set_part(&mut self, queues: &[QueueAddress], copies: u32) {
        if let ([only], [group @ (_, Targets::Queue(_))]) = (queues, &mut self.groups[..]) {
            *group = (only.shard, Targets::Queue(only.id));
        } else {
            self.regroup(queues, copies);
        }
    }

    fn regroup(&mut self, queues: &[QueueAddress], copies: u32) {
        // Different keys often lead to the same queues, and then their messages can share commands.
        if self.copies == queues.len() && self.queues().eq(queues.iter().map(|queue| queue.id)) {
            return;
        }
        self.groups.clear();
        self.copies = 0;
        for group in queues.chunk_by(|one, next| one.shard == next.shard) {
            self.push(group[0].shard, targets(group, None, copies));
        }
    }

    #[inline(never)]
    fn regroup_by_node(&mut self, queues: &[QueueAddress], topology: &Topology) {
        // The same queues make the same groups, until a replaced node's have a new home.
        let addresses = self.groups.iter().flat_map(|&(shard, ref targets)| {
            targets.queues().iter().map(move |&id| QueueAddress { shard, id })
        });
        let kept = addresses.filter(|address| queues.binary_search(address).is_ok()).count();
        let is_current = std::mem::replace(&mut self.version, topology.version()) == topology.version();
        if is_current && kept == queues.len() && kept == self.copies {
            return;
        }
        self.groups.clear();
        self.copies = 0;
        let place =
            |queue: &QueueAddress| (queue.shard, topology.queue(queue.id).and_then(|def| Relay::to(def)));
        if let [only] = queues {
            return self.push(only.shard, targets(queues, place(only).1, 1));
        }
        let mut queues = queues.to_vec();
        queues.sort_by_cached_key(place);
        for group in queues.chunk_by(|one, next| place(one) == place(next)) {
            let (shard, relay) = place(&group[0]);
            self.push(shard, targets(group, relay, queues.len() as u32));
        }
    }

    /// Adds the direct reply-to addresses among the keys of a message for the default exchange, and returns whether
    /// there were any. If the message has no other destination and nobody waits at its address, it goes back to
    /// `return_to`.
    #[inline]
    pub fn add_replies(
        &mut self,
        input: &RoutingInput,
        return_to: Option<ChannelId>,
        topology: &Topology,
        outbox: &Outbox,
    ) -> bool {
        if !input.key.starts_with(ReplyAddress::PREFIX.as_bytes()) && !input.has_copy_keys() {
            return false;
        }
        let addresses = ReplyAddress::among_keys(input.keys(), topology, outbox.shards());
        let bounce_to = return_to.filter(|_| self.copies + addresses.len() == 1);
        for &(node, address) in &addresses {
            match node {
                None => self.push(address.channel.shard(), Targets::Reply { address, bounce_to }),
                Some(node) => {
                    let reply = Box::new(RemoteReply { node, address, bounce_to });
                    self.push(outbox.home(), Targets::RemoteReply(reply));
                }
            }
        }
        !addresses.is_empty()
    }

    fn push(&mut self, shard: ShardId, targets: Targets) {
        self.copies += targets.len();
        self.groups.push((shard, targets));
    }

    #[inline]
    pub fn copies(&self) -> usize {
        self.copies
    }

    /// How many times a receipt will be answered with `Stored`.
    #[inline]
    pub fn answers(&self) -> u32 {
        self.groups.len() as u32
    }

    /// Whether the two share their lists of queues. It may miss lists that are only equal.
    pub fn is_same(&self, other: &Self) -> bool {
        self.groups.len() == other.groups.len()
            && self.groups.iter().zip(&other.groups).all(|((_, ours), (_, theirs))| ours.is_same(theirs))
    }

    pub fn queues(&self) -> impl Iterator<Item = QueueId> {
        self.groups.iter().flat_map(|(_, targets)| targets.queues()).copied()
    }

    pub fn groups(&self) -> &[(ShardId, Targets)] {
        &self.groups
    }

    /// One of its targets on other nodes for which publishers have to wait. A whole node comes before any queue.
    pub fn paused(&self, outbox: &Outbox) -> Option<RemoteTarget> {
        let remote = self.groups.iter().filter_map(|&(via, ref targets)| {
            let node = if let Relay::Node(node) = targets.relay()? { Some(node) } else { None };
            Some((RemoteTarget { via, node, queue: None }, targets.queues()))
        });
        let queues = remote.clone().flat_map(|(node, queues)| {
            queues.iter().map(move |&queue| RemoteTarget { queue: Some(queue), ..node })
        });
        remote.map(|(node, _)| node).chain(queues).find(|&target| outbox.pause_of(target).is_some())
    }

    pub fn shards(&self) -> impl Iterator<Item = ShardId> {
        self.groups.iter().map(|&(shard, _)| shard)
    }

    /// Whether a body of this size is better stored once than copied to each target.
    #[inline]
    pub fn shares(&self, body_len: usize) -> bool {
        body_len >= NEVER_SHARED_BELOW && body_len * self.copies >= Message::SHARE_FROM
    }

    /// Returns whether credit remains with each of the shards, and no target can be [paused](Self::paused).
    #[inline]
    pub fn send(&self, message: SplitRecord, receipt: Option<Receipt>, outbox: &mut Outbox) -> bool {
        let mut has_credit = !outbox.has_pauses();
        for (shard, targets) in &self.groups {
            has_credit &= outbox.publish(*shard, targets, message, receipt);
        }
        has_credit
    }
}

fn targets(group: &[QueueAddress], relay: Option<Relay>, copies: u32) -> Targets {
    let queues = || group.iter().map(|queue| queue.id).collect();
    match (relay, group) {
        (None, [only]) => Targets::Queue(only.id),
        (None, _) => Targets::Queues { queues: queues(), copies },
        (Some(Relay::Node(node)), _) => Targets::Remote { node, queues: queues(), copies },
        (Some(Relay::Leader(queue)), _) => Targets::Replicated(queue),
    }
}
