//! One member of a queue's Raft group. Consensus is the `raft` crate's; this connects it to the store and the links.
//!
//! It is never ticked. Its owner decides when to campaign, to send heartbeats and to step down, none of which can affect
//! safety. Whatever is done to it takes effect at the next [`Group::process`].

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use raft::eraftpb::{EntryType, Message, MessageType, Snapshot};
use raft::{INVALID_ID, Progress, ProgressState, RawNode, Ready, SnapshotStatus, StateRole};

use super::tail::{Tail, role_change_of, summary_of, to_entry};
use crate::cluster::codec::{Violation, require};
use crate::cluster::consensus::{self, Entries, RaftMessage, StepError};
use crate::cluster::replicated::env::Env;
use crate::cluster::replicated::packet::{MemberPacket, Packet};
use crate::cluster::replicated::summary::{Roles, Summary};
use crate::store::{EntryParts, HardState, LogEntry, Outline, Replica, Ticket};
use crate::types::{NodeId, Time};

const MAX_APPEND_BYTES: u64 = 1 << 20;
const MAX_APPENDS_IN_FLIGHT: usize = 32;

/// A `Ready` that waits for the disk, with the messages that must not be sent before.
#[derive(Debug)]
struct Unsaved {
    number: u64,
    ticket: Ticket,
    since: Time,
    messages: Vec<Message>,
}

pub(in crate::cluster::replicated) struct Group {
    node: RawNode<Tail>,
    /// As applied.
    roles: Roles,
    applied: u64,
    unsaved: VecDeque<Unsaved>,
}

impl Group {
    pub fn open(replica: &Replica) -> Self {
        let roles = Summary::decode(&replica.applied().summary).unwrap_or_default().roles;
        let (id, applied) = (NodeId(replica.hard_state().node), replica.applied().index);
        let config = raft::Config {
            applied,
            max_size_per_msg: MAX_APPEND_BYTES,
            max_inflight_msgs: MAX_APPENDS_IN_FLIGHT,
            skip_bcast_commit: true,
            ..consensus::config(id)
        };
        let mut node = consensus::new_node(&config, Tail::of(replica, &roles));
        node.mut_store().forget_initial_state();
        Self { node, roles, applied, unsaved: VecDeque::new() }
    }

    pub fn term(&self) -> u64 {
        self.node.raft.term
    }

    pub fn leader(&self) -> Option<NodeId> {
        Some(NodeId(self.node.raft.leader_id)).filter(|id| id.0 != INVALID_ID)
    }

    pub fn is_leader(&self) -> bool {
        self.node.raft.state == StateRole::Leader
    }

    pub fn is_voter(&self) -> bool {
        self.node.raft.promotable()
    }

    pub fn roles(&self) -> &Roles {
        &self.roles
    }

    pub fn applied(&self) -> u64 {
        self.applied
    }

    pub fn last_index(&self) -> u64 {
        self.node.raft.raft_log.last_index()
    }

    /// The term and the index of its last entry, by which logs are compared.
    pub fn last_entry(&self) -> (u64, u64) {
        (self.node.raft.raft_log.last_term(), self.last_index())
    }

    pub fn tail(&self) -> &Entries {
        &self.node.store().entries
    }

    /// Drops the applied entries up to `index`.
    pub fn compact(&mut self, index: u64) {
        let (last, entries) = (index.min(self.applied), &mut self.node.mut_store().entries);
        while entries.pop_oldest_if(|entry| entry.index <= last).is_some() {}
    }

    /// Gives back the room that `raft` keeps for traffic.
    pub fn shrink(&mut self) {
        self.node.raft.raft_log.unstable.entries.shrink_to_fit();
        self.node.raft.maybe_free_inflight_buffers();
    }

    /// How long the oldest change has waited for the disk. `None` if none waits.
    pub fn unsaved_for(&self, now: Time) -> Option<Duration> {
        self.unsaved.front().map(|unsaved| now.since(unsaved.since))
    }

    pub fn campaign(&mut self) {
        _ = self.node.campaign();
    }

    /// Lets this node vote at once. A follower that knows of a leader ignores candidates.
    pub fn forget_leader(&mut self) {
        if !self.is_leader() {
            self.node.raft.leader_id = INVALID_ID;
        }
    }

    pub fn step(&mut self, message: Message) -> Result<(), StepError> {
        // A replica that was removed and emptied has forgotten its log, and a stale candidate may still count on it.
        let asks_for_vote =
            matches!(message.msg_type, MessageType::MsgRequestVote | MessageType::MsgRequestPreVote);
        if asks_for_vote && self.last_index() == 0 {
            return Ok(());
        }
        consensus::step(&mut self.node, message)
    }

    /// Whether the log has this entry or has committed a later one, so that no outline of it is needed.
    pub fn has_passed(&self, index: u64, term: u64) -> bool {
        let log = &self.node.raft.raft_log;
        index < log.committed || log.match_term(index, term)
    }

    /// Takes on the lanes of `leader` as they were at the entry `at`. The store must be able to install them, unless the
    /// log [has passed](Self::has_passed) that entry.
    pub fn install(
        &mut self,
        (leader, term): (NodeId, u64),
        at: (u64, u64),
        (summary, outline): (&Summary, &Outline),
        env: &mut Env,
    ) {
        let mut snapshot = Snapshot::default();
        let metadata = snapshot.mut_metadata();
        (metadata.index, metadata.term) = at;
        metadata.set_conf_state(summary.roles.conf_state());
        let (from, to, msg_type) = (leader.0, self.node.raft.id, MessageType::MsgSnapshot);
        let mut message = Message { msg_type, from, to, term, ..Message::default() };
        message.set_snapshot(snapshot);
        _ = self.node.step(message);
        if self.node.snap().is_some() {
            env.cx.store.install(env.def.address.id, at, &summary.encode(), outline);
            self.node.mut_store().entries = Entries::after(at.0, at.1);
            (self.applied, self.roles) = (at.0, summary.roles.clone());
        }
        self.process(env);
    }

    /// Saves, applies and sends all that it can.
    pub fn process(&mut self, env: &mut Env) {
        loop {
            self.release_saved(env);
            // `raft` panics if it hears that a snapshot is applied before that it is saved.
            let log = &self.node.raft.raft_log;
            if log.applied < self.applied.min(log.persisted) {
                self.node.advance_apply_to(self.applied.min(log.persisted));
            }
            if !self.node.has_ready() {
                return;
            }
            let ready = self.node.ready();
            self.handle_ready(ready, env);
        }
    }

    fn release_saved(&mut self, env: &mut Env) {
        let (queue, is_follower) = (env.queue(), !self.is_leader());
        while let Some(unsaved) = self.unsaved.front() {
            let store = &mut env.cx.store;
            if !store.has_saved(queue, unsaved.ticket) {
                return;
            }
            // An answer is what lets the leader send more. On a full disk, what it sends may be the acks that make room.
            if is_follower && store.is_congested() && !store.is_disk_full() {
                return env.shared.awaiting_store.insert(queue);
            }
            let Some(Unsaved { number, messages, .. }) = self.unsaved.pop_front() else { break };
            self.node.on_persist_ready(number);
            self.send(messages, env);
        }
        self.unsaved.shrink_to_fit();
    }

    fn handle_ready(&mut self, mut ready: Ready, env: &mut Env) {
        let (queue, store) = (env.queue(), &mut env.cx.store);
        for entry in ready.take_entries() {
            store.append_entry(queue, entry.index, LogEntry { term: entry.term, data: entry.data.clone() });
            let entries = &mut self.node.mut_store().entries;
            while entries.pop_newest_if(|newest| newest.index >= entry.index).is_some() {}
            entries.push(entry);
        }
        let saved = store.replica(queue).expect("a group has a replica").hard_state();
        if let Some(state) = ready.hs() {
            store.save_hard_state(
                queue,
                HardState { term: state.term, vote: state.vote, commit: state.commit, ..saved },
            );
        }
        let ticket = if ready.must_sync() { store.ticket() } else { Ticket::default() };
        let (committed, number) = (ready.take_committed_entries(), ready.number());
        let (mut messages, mut held) = (ready.take_messages(), ready.take_persisted_messages());
        // A sole voter leads before its term is saved, and after a crash could lead that term again.
        if self.roles.voters.len() == 1 && self.node.raft.raft_log.term(self.applied) != Ok(self.term()) {
            held.append(&mut messages);
        }
        self.node.advance_append_async(ready);
        self.unsaved.push_back(Unsaved { number, ticket, since: env.now(), messages: held });

        for entry in committed {
            env.cx.store.apply_entries(queue, entry.index);
            self.applied = entry.index;
            if entry.entry_type != EntryType::EntryNormal
                && let Some(change) = role_change_of(&entry.data)
                && self.node.apply_conf_change(&consensus::conf_change(change)).is_ok()
            {
                self.roles.apply(change);
            }
        }
        self.send(messages, env);
    }

    fn send(&mut self, messages: Vec<Message>, env: &mut Env) {
        for mut message in messages {
            #[cfg(feature = "checks")]
            env.note_promise(&message);
            let (to, data) = (NodeId(message.to), message.take_entries());
            if !env.is_sound(to) {
                self.node.report_unreachable(to.0);
            } else if let Some(message) = RaftMessage::encode(&message) {
                let entries = data.iter().map(|entry| (entry.term, entry.data.len() as u32)).collect();
                let (compacted, clock) = (self.tail().compacted().0, env.cx.store.clock_of(env.queue()));
                let packet = MemberPacket::Raft { message, entries, compacted, clock };
                env.send(to, &Packet::Member(packet), data.iter().map(|entry| &entry.data[..]));
            }
        }
    }
}

/// What only a leader does.
impl Group {
    /// The entry must be the next of the store's proposals.
    pub fn propose(&mut self, data: Bytes) {
        let (index, raft) = (self.last_index() + 1, &mut self.node.raft);
        let entry = to_entry(0, 0, data);
        assert!(
            raft.state == StateRole::Leader && raft.lead_transferee.is_none(),
            "only a serving leader proposes"
        );
        // This does what a `MsgPropose` would, except that that insists on `protobuf` in a change of roles.
        if entry.entry_type != EntryType::EntryNormal {
            assert!(!raft.has_pending_conf(), "roles change one at a time");
            raft.pending_conf_index = index;
        }
        assert!(raft.append_entry(&mut [entry]), "uncommitted entries have no limit");
        raft.bcast_append();
    }

    pub fn is_changing_roles(&self) -> bool {
        self.node.raft.has_pending_conf()
    }

    pub fn progress_of(&self, node: NodeId) -> Option<&Progress> {
        self.node.raft.prs().get(node.0)
    }

    /// Whether the node is being sent entries as they come.
    pub fn is_replicating_to(&self, node: NodeId) -> bool {
        self.progress_of(node).is_some_and(|progress| progress.state == ProgressState::Replicate)
    }

    pub fn send_heartbeats(&mut self) {
        self.node.ping();
    }

    /// What the node has been sent may have been lost.
    pub fn probe(&mut self, node: NodeId) {
        self.node.report_unreachable(node.0);
    }

    /// The node has been sent an outline of the entry at `index`. If that is lost, it will reject the next entry.
    pub fn note_outline_sent(&mut self, node: NodeId, index: u64) {
        if let Some(progress) = self.node.raft.mut_prs().get_mut(node.0) {
            progress.become_snapshot(index);
            self.node.report_snapshot(node.0, SnapshotStatus::Finish);
        }
    }

    pub fn begin_handover(&mut self, to: NodeId) {
        self.node.transfer_leader(to.0);
    }

    pub fn abort_handover(&mut self) {
        self.node.raft.abort_leader_transfer();
    }

    pub fn resign(&mut self) {
        self.node.raft.become_follower(self.term(), INVALID_ID);
    }
}

/// The message that a packet stands for. `data` has the data of its `entries`.
pub(super) fn decode_message(
    message: RaftMessage,
    (from, to): (NodeId, NodeId),
    entries: &[(u64, u32)],
    mut data: Bytes,
) -> Result<Message, Violation> {
    const MALFORMED: &str = "it sent a malformed Raft message";
    require(message.is_well_formed(), MALFORMED)?;
    let (mut message, snapshot) = message.decode(from, to);
    require(snapshot.is_none() && message.entries.is_empty(), MALFORMED)?;
    for (index, &(term, len)) in (message.index + 1..).zip(entries) {
        require((1..=message.term).contains(&term) && len as usize <= data.len(), MALFORMED)?;
        let data = data.split_to(len as usize);
        require(
            EntryParts::is_well_formed(&data) && (data.is_empty() || summary_of(&data).is_some()),
            MALFORMED,
        )?;
        message.entries.push(to_entry(index, term, data));
    }
    Ok(message)
}
