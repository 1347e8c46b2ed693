//! The Raft group that orders changes to the topology. Consensus is the `raft` crate's; this drives it, works round
//! its known faults, and keeps its state as records.
//!
//! Feed it with [`Group::tick`], [`Group::step`] and the proposals. Then call [`Group::poll_ready`], and apply what that
//! gives. If [`Group::must_save`], commit [`Group::take_writes`] and call [`Group::saved`] before the next poll.

mod entries;
mod log;
mod message;
mod node;
#[cfg(test)]
mod tests;

use raft::eraftpb::{ConfState, Message};
use raft::{Config, RawNode, SnapshotStatus, StateRole, Storage};

pub(crate) use self::entries::Entries;
use self::log::Log;
use self::message::{Kind, from_entry};
pub(crate) use self::message::{RaftMessage, Snapshot};
use self::node::may_lead;
pub(crate) use self::node::{StepError, conf_change, config, new_node, step};
use crate::topology::{
    AppliedState, EntryContent, LogEntry, RecordWrite, ReplicaRecord, RoleChange, Topology,
};
use crate::types::{NodeId, Random};

/// A follower campaigns after between this many ticks of silence and twice as many.
const ELECTION_TICKS: usize = 8;
const MAX_APPEND_BYTES: u64 = 256 << 10;
const MAX_APPENDS_IN_FLIGHT: usize = 32;
/// A learner that is within this many entries of the leader may vote.
const CAUGHT_UP_ENTRIES: u64 = 64;

/// What the group has decided since the last poll, in the order in which to apply it.
pub(crate) struct Decided {
    pub snapshot: Option<Box<Snapshot>>,
    pub entries: Vec<LogEntry>,
    /// The number and the index of each read that a majority has confirmed.
    pub reads: Vec<(u64, u64)>,
}

pub(crate) struct Group {
    node: RawNode<Log>,
    /// The records of the snapshot that `node` has accepted.
    incoming: Option<Box<Snapshot>>,
    /// The number of the `Ready` that waits for the disk, and the messages that wait with it.
    unsaved: Option<(u64, Vec<Message>)>,
    outbox: Vec<Message>,
    election_timeout: usize,
}

impl Group {
    /// A node that has just been admitted has no records, and waits for a snapshot.
    pub fn restore(id: NodeId, records: Vec<ReplicaRecord>) -> Self {
        Self::with_log(id, Log::restore(records))
    }

    /// The state that `applied` describes counts as the first entry, so every other node is sent a snapshot.
    pub fn found(id: NodeId, applied: AppliedState) -> Self {
        let mut log = Log::default();
        log.reset(applied, 1);
        Self::with_log(id, log)
    }

    /// Forgets the log, the term and the vote, to become part of another group. With an index of 0 it waits for a snapshot.
    pub fn start_over(&mut self, id: NodeId, applied: AppliedState) {
        let (mut log, term) = (std::mem::take(self.node.mut_store()), applied.index.min(1));
        log.set_hard_state(Default::default());
        log.reset(applied, term);
        *self = Self::with_log(id, log);
    }

    fn with_log(id: NodeId, log: Log) -> Self {
        let config = Config {
            election_tick: ELECTION_TICKS,
            heartbeat_tick: 1,
            applied: log.applied.index,
            max_size_per_msg: MAX_APPEND_BYTES,
            max_inflight_msgs: MAX_APPENDS_IN_FLIGHT,
            ..config(id)
        };
        let node = new_node(&config, log);
        Self { node, incoming: None, unsaved: None, outbox: Vec::new(), election_timeout: ELECTION_TICKS }
    }

    pub fn id(&self) -> NodeId {
        NodeId(self.node.raft.id)
    }

    pub fn term(&self) -> u64 {
        self.node.raft.term
    }

    pub fn leader(&self) -> Option<NodeId> {
        Some(NodeId(self.node.raft.leader_id)).filter(|id| id.0 != raft::INVALID_ID)
    }

    pub fn is_leader(&self) -> bool {
        self.node.raft.state == StateRole::Leader
    }

    pub fn applied(&self) -> &AppliedState {
        &self.node.store().applied
    }

    /// For what the entries lead to. The index and the roles are the group's own business.
    pub fn applied_mut(&mut self) -> &mut AppliedState {
        &mut self.node.mut_store().applied
    }

    /// The entries that have yet to be applied, whether or not they are committed.
    pub fn unapplied(&self) -> Vec<LogEntry> {
        self.node.store().unapplied()
    }

    /// The term and the index of the last entry.
    pub fn log_end(&self) -> (u64, u64) {
        (self.node.raft.raft_log.last_term(), self.node.raft.raft_log.last_index())
    }

    pub fn is_voter(&self, id: NodeId) -> bool {
        self.applied().voters.contains(&id.0)
    }

    /// Voters and learners.
    pub fn nodes(&self) -> impl Iterator<Item = NodeId> {
        self.applied().voters.iter().chain(&self.applied().learners).copied().map(NodeId)
    }

    /// Whether the leader has lately heard from the node, and it lacks little of the log.
    pub fn has_caught_up(&self, id: NodeId) -> bool {
        self.node.raft.prs().get(id.0).is_some_and(|progress| {
            let is_close = progress.matched + CAUGHT_UP_ENTRIES >= self.node.raft.raft_log.committed;
            progress.recent_active && progress.matched > 0 && is_close
        })
    }

    pub fn tick(&mut self, random: &mut Random) {
        let raft = &mut self.node.raft;
        if raft.election_elapsed == 0 {
            self.election_timeout = ELECTION_TICKS + (random.f64() * ELECTION_TICKS as f64) as usize;
        }
        // Left to itself, `raft` would draw this from the system's randomness, and no simulation would repeat.
        raft.set_randomized_election_timeout(self.election_timeout);
        if raft.state == StateRole::Leader || !raft.prs().is_singleton() || !raft.promotable() {
            self.node.tick();
        } else if may_lead(&self.node) {
            _ = self.node.campaign();
        }
    }

    /// Skips the fixed part of the election timeout. Pre-vote keeps this from unseating a leader that others hear.
    pub fn suspect_leader(&mut self) {
        let raft = &mut self.node.raft;
        if raft.state == StateRole::Follower {
            raft.election_elapsed = raft.election_elapsed.max(ELECTION_TICKS);
        }
    }

    /// The message must be [well formed](RaftMessage::is_well_formed).
    pub fn step(&mut self, from: NodeId, message: RaftMessage) -> Result<(), StepError> {
        let (message, snapshot) = message.decode(from, self.id());
        step(&mut self.node, message)?;
        let accepted = self.node.snap().map(|snapshot| snapshot.get_metadata().index);
        if let Some(snapshot) = snapshot.filter(|snapshot| Some(snapshot.applied.index) == accepted) {
            self.incoming = Some(snapshot);
        }
        Ok(())
    }

    /// Only a leader takes it, and even then it may be lost.
    pub fn propose(&mut self, data: String) {
        if self.is_leader() {
            _ = self.node.propose(Vec::new(), data.into_bytes());
        }
    }

    /// Does nothing until the last change has been applied, since two at once could split the majority.
    pub fn propose_role(&mut self, change: RoleChange) {
        if self.is_leader() && !self.node.raft.has_pending_conf() {
            let context = serde_json::to_vec(&change).expect("it is plain data");
            _ = self.node.propose_conf_change(context, conf_change(change));
        }
    }

    /// Asks a majority to confirm that this node still leads. No answer may come.
    pub fn read(&mut self, number: u64) {
        self.node.read_index(number.to_be_bytes().into());
    }

    /// Passes the lead to the one of `candidates` that has the most of the log. Returns false if this node does not
    /// lead, or none of them can.
    pub fn hand_over(&mut self, candidates: impl Iterator<Item = NodeId>) -> bool {
        let matched = |id: &NodeId| self.node.raft.prs().get(id.0).map(|progress| progress.matched);
        let best = candidates
            .filter(|&id| self.is_leader() && id != self.id() && self.is_voter(id))
            .max_by_key(matched);
        if let Some(best) = best.filter(|_| self.node.raft.lead_transferee.is_none()) {
            self.node.transfer_leader(best.0);
        }
        best.is_some()
    }

    pub fn poll_ready(&mut self) -> Option<Decided> {
        if self.unsaved.is_some() {
            return None;
        }
        // Only now, because `raft` panics if it hears that a snapshot is applied before that it is saved.
        self.node.advance_apply_to(self.applied().index);
        if !self.node.has_ready() {
            return None;
        }
        let mut ready = self.node.ready();
        let log = self.node.mut_store();
        let snapshot = self.incoming.take().filter(|_| !ready.snapshot().is_empty());
        let is_new_term = ready.hs().is_some_and(|state| state.term != log.hard_state().term);
        if let Some(snapshot) = &snapshot {
            log.reset(snapshot.applied.clone(), snapshot.term);
        }
        log.append(ready.take_entries());
        if let Some(state) = ready.hs() {
            log.set_hard_state(state.clone());
        }
        log.compact();

        let entries: Vec<_> = ready.take_committed_entries().iter().map(from_entry).collect();
        let number = |context: &[u8]| context.try_into().ok().map(u64::from_be_bytes);
        let reads =
            ready.read_states().iter().filter_map(|read| Some((number(&read.request_ctx)?, read.index)));
        let reads = reads.collect();
        let mut held = ready.take_persisted_messages();
        // A sole voter leads before its term is saved, and after a crash could lead that term again.
        if is_new_term { &mut held } else { &mut self.outbox }.extend(ready.take_messages());
        // Roles change when an entry is applied, so a restart must not forget that it was committed.
        let changes_roles = entries.iter().any(|entry| matches!(entry.content, EntryContent::Role(_)));
        let must_save = ready.must_sync() || changes_roles;
        self.unsaved = Some((ready.number(), held));
        self.node.advance_append_async(ready);
        if !must_save {
            self.saved();
        }
        Some(Decided { snapshot, entries, reads })
    }

    pub fn note_applied(&mut self, index: u64) {
        self.applied_mut().index = index;
    }

    pub fn apply_role(&mut self, change: RoleChange) {
        // A change that would leave no voter is refused, on every node alike.
        if let Ok(ConfState { mut voters, mut learners, .. }) =
            self.node.apply_conf_change(&conf_change(change))
        {
            voters.sort_unstable();
            learners.sort_unstable();
            let applied = self.applied_mut();
            (applied.voters, applied.learners) = (voters, learners);
        }
    }

    pub fn must_save(&self) -> bool {
        self.unsaved.is_some()
    }

    pub fn take_writes(&mut self) -> Vec<RecordWrite> {
        self.node.mut_store().take_writes()
    }

    pub fn saved(&mut self) {
        if let Some((number, held)) = self.unsaved.take() {
            self.node.on_persist_ready(number);
            self.outbox.extend(held);
        }
    }

    /// `topology` has all that has been applied. `send` returns whether there is a link to the node.
    pub fn send_messages(&mut self, topology: &Topology, mut send: impl FnMut(NodeId, RaftMessage) -> bool) {
        for message in std::mem::take(&mut self.outbox) {
            let Some(mut encoded) = RaftMessage::encode(&message) else { continue };
            let is_snapshot = encoded.kind == Kind::Snapshot;
            if is_snapshot {
                let applied = self.applied().clone();
                let term = self.node.store().term(applied.index).expect("only applied entries are dropped");
                encoded.snapshot = Some(Box::new(Snapshot { term, applied, records: topology.records() }));
            }
            let was_sent = send(NodeId(message.to), encoded);
            if is_snapshot {
                // If the link loses it, the next append is rejected, and another is sent.
                let status = if was_sent { SnapshotStatus::Finish } else { SnapshotStatus::Failure };
                self.node.report_snapshot(message.to, status);
            } else if !was_sent {
                self.node.report_unreachable(message.to);
            }
        }
    }
}
