//! Which shard a queue lives on. This is not stored, so a restart may use any number of shards.
//!
//! A queue of another node is given a shard too, on which its stand-in runs.

use imbl::OrdMap;

use super::{QueueAddress, QueueDef};
use crate::types::{NodeId, QueueId, ShardId};

/// Each class of queue is spread over the shards by itself, since they differ in what they cost a shard.
#[derive(Clone, Copy)]
enum Class {
    Local,
    Remote,
    Replicated,
}

impl Class {
    /// An exclusive queue of this node has none, since it goes where its owner is.
    fn of(queue: &QueueDef) -> Option<Self> {
        match queue {
            QueueDef { replicas: Some(_), .. } => Some(Self::Replicated),
            QueueDef { is_local: false, .. } => Some(Self::Remote),
            QueueDef { owner, .. } => owner.is_none().then_some(Self::Local),
        }
    }
}

#[derive(Clone)]
pub(super) struct Placement {
    /// For each shard, how many queues of each class it has.
    by_shard: Vec<[usize; 3]>,
    by_home: OrdMap<NodeId, usize>,
    replicas: OrdMap<NodeId, usize>,
    /// The queues that must stay where they are, while a topology is rebuilt under running shards.
    kept: OrdMap<QueueId, ShardId>,
}

impl Placement {
    pub fn new(shards: usize) -> Self {
        let by_shard = vec![[0; 3]; shards];
        Self { by_shard, by_home: OrdMap::new(), replicas: OrdMap::new(), kept: OrdMap::new() }
    }

    /// An empty placement that will put these queues where they are now.
    pub fn keeping(&self, queues: impl Iterator<Item = QueueAddress>) -> Self {
        let kept = queues.map(|QueueAddress { id, shard }| (id, shard)).collect();
        Self { kept, ..Self::new(self.by_shard.len()) }
    }

    pub fn forget_kept(&mut self) {
        self.kept.clear();
    }

    /// An exclusive queue goes to its owner's shard, and any other to the shard with the fewest.
    pub fn choose_shard(&self, queue: &QueueDef) -> ShardId {
        if let Some(owner) = queue.local_owner() {
            // In a cluster, the owner may be of an earlier run, which had more shards.
            return ShardId(owner.shard().0 % self.by_shard.len() as u16);
        }
        let emptiest = || {
            let (class, shards) = (Class::of(queue)?, (0..).map(ShardId).zip(&self.by_shard));
            shards.min_by_key(|(_, counts)| counts[class as usize]).map(|(shard, _)| shard)
        };
        self.kept.get(&queue.address.id).copied().or_else(emptiest).expect("there is at least one shard")
    }

    pub fn add(&mut self, queue: &QueueDef) {
        self.count(queue, |count| *count += 1);
    }

    pub fn remove(&mut self, queue: &QueueDef) {
        self.count(queue, |count| *count -= 1);
    }

    fn count(&mut self, queue: &QueueDef, adjust: fn(&mut usize)) {
        adjust(self.by_home.entry(queue.home).or_default());
        if let Some(class) = Class::of(queue) {
            adjust(&mut self.by_shard[queue.address.shard.index()][class as usize]);
        }
        for &node in queue.replicas.iter().flat_map(|replicas| &replicas.wanted) {
            adjust(self.replicas.entry(node).or_default());
        }
    }

    pub fn queues_on(&self, home: NodeId) -> usize {
        self.by_home.get(&home).copied().unwrap_or(0)
    }

    pub fn replicas_on(&self, node: NodeId) -> usize {
        self.replicas.get(&node).copied().unwrap_or(0)
    }
}
