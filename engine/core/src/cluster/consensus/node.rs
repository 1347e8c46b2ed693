//! How every group uses the `raft` crate, and works round its known faults.

use raft::eraftpb::{ConfChange, ConfChangeType, Message, MessageType};
use raft::{Config, RawNode, StateRole, Storage};

use crate::topology::RoleChange;
use crate::types::NodeId;

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum StepError {
    Malformed,
    /// The leader knows that this node stored entries which it no longer has.
    LostEntries,
}

/// A candidate first asks whether it would win, and a follower that knows of a leader ignores it.
pub(crate) fn config(id: NodeId) -> Config {
    Config { check_quorum: true, pre_vote: true, ..Config::new(id.0) }
}

pub(crate) fn new_node<S: Storage>(config: &Config, storage: S) -> RawNode<S> {
    let silent = slog::Logger::root(slog::Discard, slog::o!());
    RawNode::new(config, storage, &silent).expect("the settings are valid")
}

/// `raft` panics if it becomes the leader before its log is saved. A sole voter becomes that as soon as it campaigns.
pub(super) fn may_lead<S: Storage>(node: &RawNode<S>) -> bool {
    node.raft.raft_log.persisted == node.raft.raft_log.last_index()
}

/// For a message from another node, which was [well formed](super::RaftMessage::is_well_formed).
pub(crate) fn step<S: Storage>(node: &mut RawNode<S>, message: Message) -> Result<(), StepError> {
    let (raft, from) = (&node.raft, message.from);
    let (last_index, is_current) = (raft.raft_log.last_index(), message.term >= raft.term);
    // `raft` would panic at each of these.
    match message.msg_type {
        _ if from == raft.id || from == raft::INVALID_ID => return Err(StepError::Malformed),
        // It would take a message without a term for one of its own.
        _ if message.term == 0 => return Ok(()),
        MessageType::MsgHeartbeat if is_current && message.commit > last_index => {
            return Err(StepError::LostEntries);
        }
        MessageType::MsgAppendResponse
            if message.term == raft.term && raft.state == StateRole::Leader && message.index > last_index =>
        {
            return Err(StepError::Malformed);
        }
        MessageType::MsgRequestVoteResponse if raft.state == StateRole::Candidate && !may_lead(node) => {
            return Ok(());
        }
        MessageType::MsgTimeoutNow | MessageType::MsgRequestPreVoteResponse
            if raft.prs().is_singleton() && !may_lead(node) =>
        {
            return Ok(());
        }
        _ => {}
    }
    // The only error is for an answer from a node that has left the group.
    _ = node.step(message);
    // A late rejection can set this back, which would cost a needless snapshot.
    if let Some(progress) = node.raft.mut_prs().get_mut(from) {
        progress.next_idx = progress.next_idx.max(progress.matched + 1);
    }
    Ok(())
}

pub(crate) fn conf_change(change: RoleChange) -> ConfChange {
    let (change_type, NodeId(node_id)) = match change {
        RoleChange::AddLearner(id) => (ConfChangeType::AddLearnerNode, id),
        RoleChange::Promote(id) => (ConfChangeType::AddNode, id),
        RoleChange::Remove(id) => (ConfChangeType::RemoveNode, id),
    };
    ConfChange { change_type, node_id, ..ConfChange::default() }
}
