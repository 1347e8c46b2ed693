//! Puts accepted changes into groups, gives each group to the shards once it is saved, and holds answers until then.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use super::{Caller, ControlOutput, Notice, Update};
use crate::topology::{ChangeEffects, RecordWrite, Rejection, Topology, TopologyRecord};
use crate::types::ShardId;

/// Who is owed an answer: a caller on a shard, or whoever submitted changes under that number.
#[derive(Clone, Copy)]
pub(super) enum Requester {
    Shard(Caller),
    Submission(u64),
}

/// An answer that is held back until every shard has the topology on which it was based.
struct HeldAnswer {
    version: u64,
    requester: Requester,
    result: Result<(), Rejection>,
}

pub(super) struct Sequencer {
    /// Has every accepted change, and the version that its open group will have.
    newest: Topology,
    /// The newest topology that the shards have been sent.
    published: Arc<Topology>,
    /// The effects of the changes that no commit has taken yet.
    open_group: ChangeEffects,
    closed_group: Option<Update>,
    /// The version that each shard has applied.
    applied: Vec<u64>,
    /// The version that every other node has, or cannot route without.
    applied_elsewhere: u64,
    applied_everywhere: u64,
    held: VecDeque<HeldAnswer>,
    outputs: VecDeque<ControlOutput>,
}

impl Sequencer {
    pub fn new(topology: Arc<Topology>, shards: usize, has_other_nodes: bool) -> Self {
        Self {
            newest: Topology::clone(&topology),
            open_group: ChangeEffects::default(),
            closed_group: None,
            applied: vec![topology.version(); shards],
            applied_elsewhere: if has_other_nodes { 0 } else { u64::MAX },
            applied_everywhere: topology.version(),
            published: topology,
            held: VecDeque::new(),
            outputs: VecDeque::new(),
        }
    }

    pub fn newest(&self) -> &Topology {
        &self.newest
    }

    #[cfg(any(test, feature = "checks"))]
    pub fn published(&self) -> &Arc<Topology> {
        &self.published
    }

    /// The version that a broker that is alone gives its next change: all of a group share one.
    pub fn next_version(&self) -> u64 {
        self.newest.version() + u64::from(!self.open_group.changed)
    }

    /// Takes on the outcome of some changes to [`Self::newest`].
    pub fn accept(&mut self, topology: Topology, effects: ChangeEffects, version: u64) {
        if effects.changed {
            self.newest = topology;
            self.newest.set_version(version);
            self.open_group.merge(effects);
        }
    }

    /// Takes on a topology that was rebuilt from a snapshot, in which anything may have changed.
    pub fn replace(&mut self, topology: Topology, version: u64) {
        let (before, records) = (&self.newest, topology.records());
        let keys: BTreeSet<_> = records.iter().map(TopologyRecord::key).collect();
        let gone = before.records().into_iter().filter(|record| !keys.contains(&record.key()));
        let addresses = before.queues().map(|queue| queue.address);
        let mut effects = ChangeEffects::default();
        effects.writes =
            gone.map(RecordWrite::Remove).chain(records.into_iter().map(RecordWrite::Put)).collect();
        effects.configured = topology.queues().map(|queue| queue.address.id).collect();
        effects.removed = addresses.filter(|address| topology.queue(address.id).is_none()).collect();
        effects.removed_exchanges =
            before.vhosts().flat_map(|vhost| vhost.exchanges()).map(|it| it.id).collect();
        (effects.changed, effects.revoked) = (true, true);
        self.accept(topology, effects, version);
    }

    /// Whether the open group adds, changes or removes a queue whose messages this node's store keeps.
    pub fn affects_store(&self) -> bool {
        let configured = self.open_group.configured.iter().map(|&id| self.newest.queue(id));
        let removed = self.open_group.removed.iter().map(|queue| self.published.queue(queue.id));
        configured
            .chain(removed)
            .flatten()
            .any(|queue| queue.is_local && queue.durable || queue.replicas.is_some())
    }

    /// Closes the open group, and returns its writes. Call [`Self::publish`] before closing another.
    pub fn close_group(&mut self) -> Vec<RecordWrite> {
        if !self.open_group.changed {
            return Vec::new();
        }
        let ChangeEffects { writes, mut configured, mut removed, removed_exchanges, revoked, .. } =
            std::mem::take(&mut self.open_group);
        configured.sort_unstable();
        configured.dedup();
        // No shard hears of a queue that came and went within the group.
        removed.retain(|queue| self.published.queue(queue.id).is_some());
        let configured = configured.into_iter().filter_map(|id| self.newest.queue(id).cloned()).collect();
        let topology = Arc::new(self.newest.clone());
        self.closed_group = Some(Update { topology, configured, removed, removed_exchanges, revoked });
        writes
    }

    /// Sends the shards the group that was closed, if there was one.
    pub fn publish(&mut self) {
        let Some(update) = self.closed_group.take().map(Arc::new) else { return };
        self.published = update.topology.clone();
        self.outputs.push_back(ControlOutput::Publish(update.topology.clone()));
        self.broadcast(&Notice::Update(update));
    }

    /// Even a refusal, or a request that changed nothing, may rest on a change in the open group, and so waits for it.
    pub fn answer(&mut self, requester: Requester, result: Result<(), Rejection>) {
        self.held.push_back(HeldAnswer { version: self.newest.version(), requester, result });
        self.release_answers();
    }

    pub fn answer_at_once(&mut self, requester: Requester, result: Result<(), Rejection>) {
        self.outputs.push_back(match requester {
            Requester::Submission(submission) => ControlOutput::Answer { submission, result },
            Requester::Shard(to) => {
                let result = result.map_err(|rejection| rejection.error);
                ControlOutput::Notify(to.shard(), Notice::Reply { to, result })
            }
        });
    }

    /// Gives every answer that is held this in its place.
    pub fn refuse_held(&mut self, rejection: &Rejection) {
        while let Some(held) = self.held.pop_front() {
            self.answer_at_once(held.requester, Err(rejection.clone()));
        }
    }

    /// The version that all of this node's shards have.
    pub fn applied_here(&self) -> u64 {
        self.applied.iter().copied().min().unwrap_or(self.published.version())
    }

    pub fn applied_elsewhere(&self) -> u64 {
        self.applied_elsewhere
    }

    pub fn note_applied(&mut self, shard: ShardId, version: u64) {
        let applied = &mut self.applied[shard.index()];
        *applied = version.max(*applied);
        self.advance();
    }

    pub fn note_applied_elsewhere(&mut self, version: u64) {
        self.applied_elsewhere = version.max(self.applied_elsewhere);
        self.advance();
    }

    fn advance(&mut self) {
        let everywhere = self.applied_here().min(self.applied_elsewhere);
        if everywhere > self.applied_everywhere {
            self.applied_everywhere = everywhere;
            self.broadcast(&Notice::AppliedEverywhere(everywhere));
            self.release_answers();
        }
    }

    fn release_answers(&mut self) {
        while let Some(held) = self.held.pop_front_if(|held| held.version <= self.applied_everywhere) {
            self.answer_at_once(held.requester, held.result);
        }
    }

    pub fn broadcast(&mut self, notice: &Notice) {
        let shards = (0..).map(ShardId).take(self.applied.len());
        self.outputs.extend(shards.map(|shard| ControlOutput::Notify(shard, notice.clone())));
    }

    pub fn poll_output(&mut self) -> Option<ControlOutput> {
        self.outputs.pop_front()
    }
}
