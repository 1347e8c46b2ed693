//! Raft's messages as they cross a link. `protobuf` never parses a peer's bytes, since deep nesting can overflow its
//! stack, and only the kinds listed here can be sent, so no peer can propose or force a step that is local.

use raft::eraftpb::{Entry, EntryType, Message, MessageType};
use serde::{Deserialize, Serialize};

use super::log::describe_snapshot;
use crate::topology::{AppliedState, EntryContent, LogEntry, TopologyRecord, are_in_range};
use crate::types::NodeId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Kind {
    Append,
    AppendResponse,
    PreVote,
    PreVoteResponse,
    Vote,
    VoteResponse,
    Heartbeat,
    HeartbeatResponse,
    Snapshot,
    TimeoutNow,
}

const KINDS: [(Kind, MessageType); 10] = [
    (Kind::Append, MessageType::MsgAppend),
    (Kind::AppendResponse, MessageType::MsgAppendResponse),
    (Kind::PreVote, MessageType::MsgRequestPreVote),
    (Kind::PreVoteResponse, MessageType::MsgRequestPreVoteResponse),
    (Kind::Vote, MessageType::MsgRequestVote),
    (Kind::VoteResponse, MessageType::MsgRequestVoteResponse),
    (Kind::Heartbeat, MessageType::MsgHeartbeat),
    (Kind::HeartbeatResponse, MessageType::MsgHeartbeatResponse),
    (Kind::Snapshot, MessageType::MsgSnapshot),
    (Kind::TimeoutNow, MessageType::MsgTimeoutNow),
];

/// The link says who sends it, and to whom.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct RaftMessage {
    pub(super) kind: Kind,
    pub(super) term: u64,
    pub(super) index: u64,
    log_term: u64,
    pub(super) commit: u64,
    commit_term: u64,
    reject: bool,
    reject_hint: u64,
    context: Vec<u8>,
    entries: Vec<LogEntry>,
    pub(super) snapshot: Option<Box<Snapshot>>,
}

/// All that the log has led to, up to an entry of `term`.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Snapshot {
    pub term: u64,
    pub applied: AppliedState,
    pub records: Vec<TopologyRecord>,
}

impl RaftMessage {
    /// `None` for a kind that is never sent.
    pub fn encode(message: &Message) -> Option<Self> {
        let &(kind, _) = KINDS.iter().find(|(_, theirs)| *theirs == message.msg_type)?;
        let Message { term, index, log_term, commit, commit_term, reject, reject_hint, .. } = *message;
        let (context, entries) = (message.context.to_vec(), message.entries.iter().map(from_entry).collect());
        Some(Self {
            kind,
            term,
            index,
            log_term,
            commit,
            commit_term,
            reject,
            reject_hint,
            context,
            entries,
            snapshot: None,
        })
    }

    pub fn is_from_leader(&self) -> bool {
        matches!(self.kind, Kind::Append | Kind::Heartbeat)
    }

    /// Whether it keeps the rules on which `raft` relies without checking.
    pub fn is_well_formed(&self) -> bool {
        if !are_in_range([
            self.term,
            self.index,
            self.log_term,
            self.commit,
            self.commit_term,
            self.reject_hint,
        ]) {
            return false;
        }
        let mut entries = self.entries.iter().zip(self.index + 1..);
        let entries_follow =
            entries.all(|(entry, index)| entry.index == index && (1..=self.term).contains(&entry.term));
        let has_snapshot = self.snapshot.as_ref().is_some_and(|snapshot| snapshot.is_well_formed(self.term));
        // `raft` takes term 0 to match any entry that it lacks.
        let has_base = self.kind != Kind::Append || self.log_term > 0;
        has_base && entries_follow && has_snapshot == (self.kind == Kind::Snapshot)
    }

    pub fn decode(self, from: NodeId, to: NodeId) -> (Message, Option<Box<Snapshot>>) {
        let Self {
            kind,
            term,
            index,
            log_term,
            commit,
            commit_term,
            reject,
            reject_hint,
            context,
            entries,
            snapshot,
        } = self;
        let &(_, msg_type) = KINDS.iter().find(|(ours, _)| *ours == kind).expect("every kind is listed");
        let mut message = Message {
            msg_type,
            from: from.0,
            to: to.0,
            term,
            index,
            log_term,
            commit,
            commit_term,
            reject,
            reject_hint,
            context: context.into(),
            entries: entries.into_iter().map(to_entry).collect(),
            ..Message::default()
        };
        if let Some(snapshot) = &snapshot {
            message.set_snapshot(describe_snapshot(&snapshot.applied, snapshot.term));
        }
        (message, snapshot)
    }
}

impl Snapshot {
    fn is_well_formed(&self, leader_term: u64) -> bool {
        (1..=leader_term).contains(&self.term)
            && self.applied.is_well_formed()
            && self.applied.index >= self.applied.version.max(1)
            && !self.records.iter().any(|record| matches!(record, TopologyRecord::Replica(_)))
    }
}

/// A change of roles is kept in the entry's context, so that its `protobuf` form need never be read.
pub(super) fn to_entry(LogEntry { index, term, content }: LogEntry) -> Entry {
    let entry = Entry { index, term, ..Entry::default() };
    match content {
        EntryContent::Data(data) => Entry { data: data.into(), ..entry },
        EntryContent::Role(change) => {
            let context = serde_json::to_vec(&change).expect("it is plain data").into();
            Entry { entry_type: EntryType::EntryConfChange, context, ..entry }
        }
    }
}

pub(super) fn from_entry(entry: &Entry) -> LogEntry {
    let content = match entry.entry_type {
        EntryType::EntryNormal => EntryContent::Data(String::from_utf8_lossy(&entry.data).into()),
        _ => EntryContent::Role(serde_json::from_slice(&entry.context).expect("this node made the entry")),
    };
    LogEntry { index: entry.index, term: entry.term, content }
}
