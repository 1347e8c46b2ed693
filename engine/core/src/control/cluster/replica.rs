//! A member's copy of the replicated state: it applies what the group has decided, and says what must be saved.
//!
//! An applied entry can be applied again from the log, so its writes usually wait for the next commit that the log
//! needs anyway. They are saved at once only if this node's store depends on them.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::entry::{Command, last_proposal};
use super::proposals::Proposals;
use crate::cluster::consensus::{Decided, Group, Snapshot};
use crate::control::sequencer::Sequencer;
use crate::refusal;
use crate::topology::{
    AppliedState, EntryContent, LogEntry, Member, MemberChange, RecordWrite, ReplicaRecord, Topology,
    TopologyRecord,
};
use crate::types::{ClusterId, NodeId, Time, WallTime};

/// How long applied changes may be in the log alone, so that the files of an idle node are up to date.
const SAVE_WITHIN: Duration = Duration::from_secs(1);

/// The least by which a forced node skips ahead, so that its versions are above any that the absent nodes have reached.
const SKIPPED_ENTRIES: u64 = 1 << 32;

/// Of two nodes, the one for which this is greater knows more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct LogEnd {
    era: u64,
    term: u64,
    index: u64,
}

pub(super) struct Replica {
    pub cluster: ClusterId,
    pub group: Group,
    era: u64,
    unsaved: Vec<RecordWrite>,
    save_by: Option<Time>,
    /// Whether the next poll begins a commit.
    is_commit_due: bool,
    is_committing: bool,
}

impl Replica {
    pub fn new(cluster: ClusterId, group: Group, era: u64) -> Self {
        Self {
            cluster,
            group,
            era,
            unsaved: Vec::new(),
            save_by: None,
            is_commit_due: false,
            is_committing: false,
        }
    }

    /// Makes this node's topology, with its queues, the state of a new cluster at index 1.
    pub fn found(
        cluster: ClusterId,
        founder: Member,
        awaited_voters: usize,
        sequencer: &mut Sequencer,
    ) -> Self {
        let id = founder.id;
        let records = sequencer.newest().founding_records(founder);
        let topology = sequencer.newest().replaced_by(records, cluster, id).expect("it was valid before");
        sequencer.replace(topology, 1);
        let awaited_voters = if awaited_voters > 1 { awaited_voters } else { 0 };
        let applied =
            AppliedState { index: 1, version: 1, voters: vec![id.0], awaited_voters, ..Default::default() };
        Self::new(cluster, Group::found(id, applied), 0)
    }

    /// The first commit of a run stores who the node is.
    pub fn begin_run(&mut self, start: u64) {
        self.put(ReplicaRecord::Identity { cluster: self.cluster, node: self.id() });
        self.put(ReplicaRecord::Start(start));
        self.put(ReplicaRecord::Era(self.era));
        self.save_at_once();
    }

    /// Begins a new era, in which this node is the only voter and its whole log counts as committed. A node that must
    /// give up its id is admitted as `successor`.
    pub fn force(
        &mut self,
        successor: Option<Member>,
        now: WallTime,
        proposals: &mut Proposals,
        sequencer: &mut Sequencer,
    ) -> Result<(), String> {
        self.group.unapplied().into_iter().try_for_each(|entry| self.apply(entry, proposals, sequencer))?;
        let mut applied = self.group.applied().clone();
        // The clock orders two eras that were begun without knowledge of each other.
        let index = (applied.index.max(applied.version).max(self.era) + SKIPPED_ENTRIES).max(now.0 / 1000);
        Command::Members(MemberChange::SkipIds(index + SKIPPED_ENTRIES)).apply(
            index,
            &mut applied,
            sequencer,
        );
        let mut id = self.id();
        if let Some(Member { name, address, start, .. }) = successor {
            let named = |topology: &Topology| topology.member_named(&name).map(|member| member.id);
            let admission = MemberChange::Admit {
                name: name.clone(),
                address,
                start,
                replaces: named(sequencer.newest()),
            };
            Command::Members(admission).apply(index, &mut applied, sequencer);
            let topology = sequencer.newest();
            id = named(topology).ok_or("this node is no longer a member of its cluster")?;
            let topology =
                topology.replaced_by(topology.records(), self.cluster, id).expect("it was valid before");
            sequencer.replace(topology, index);
        }
        let (voters, learners) = (vec![id.0], Vec::new());
        self.start_over(index, id, AppliedState { index, voters, learners, awaited_voters: 0, ..applied });
        Ok(())
    }

    /// Leaves this node's era for a later one, whose leader will send a snapshot.
    pub fn follow_era(&mut self, era: u64) {
        let applied = AppliedState { version: self.group.applied().version, ..AppliedState::default() };
        self.start_over(era, self.id(), applied);
    }

    fn start_over(&mut self, era: u64, id: NodeId, applied: AppliedState) {
        self.era = era;
        self.group.start_over(id, applied);
        self.put(ReplicaRecord::Era(era));
        self.save_at_once();
    }

    pub fn era(&self) -> u64 {
        self.era
    }

    pub fn log_end(&self) -> LogEnd {
        let (term, index) = self.group.log_end();
        LogEnd { era: self.era, term, index }
    }

    /// Adds to the next commit.
    pub fn write(&mut self, write: RecordWrite) {
        self.unsaved.push(write);
    }

    pub fn put(&mut self, record: ReplicaRecord) {
        self.write(RecordWrite::Put(TopologyRecord::Replica(record)));
    }

    pub fn remove(&mut self, record: ReplicaRecord) {
        self.write(RecordWrite::Remove(TopologyRecord::Replica(record)));
    }

    pub fn save_at_once(&mut self) {
        self.is_commit_due = true;
    }

    pub fn save_by(&mut self, time: Time) {
        self.save_by = Some(self.save_by.map_or(time, |earlier| earlier.min(time)));
    }

    pub fn id(&self) -> NodeId {
        self.group.id()
    }

    pub fn is_saving(&self) -> bool {
        self.is_commit_due || self.is_committing
    }

    /// Applies what the group decides next, and returns the reads that it confirmed, or `None` if it had nothing.
    pub fn advance(
        &mut self,
        proposals: &mut Proposals,
        sequencer: &mut Sequencer,
        now: Time,
    ) -> Result<Option<Vec<(u64, u64)>>, String> {
        self.is_commit_due |= self.save_by.is_some_and(|due| due <= now);
        if self.is_saving() {
            return Ok(None);
        }
        let Some(Decided { snapshot, entries, reads }) = self.group.poll_ready() else { return Ok(None) };
        if snapshot.is_some() || !entries.is_empty() {
            let before = sequencer.newest().clone();
            snapshot.map_or(Ok(()), |snapshot| self.install(*snapshot, proposals, sequencer))?;
            entries.into_iter().try_for_each(|entry| self.apply(entry, proposals, sequencer))?;
            log_members(&before, sequencer.newest());
            self.save_by(now + SAVE_WITHIN);
        }
        self.is_commit_due = self.group.must_save() || sequencer.affects_store();
        Ok(Some(reads))
    }

    fn install(
        &mut self,
        snapshot: Snapshot,
        proposals: &mut Proposals,
        sequencer: &mut Sequencer,
    ) -> Result<(), String> {
        let topology = sequencer.newest().replaced_by(snapshot.records, self.cluster, self.id());
        let topology =
            topology.map_err(|error| format!("the leader's topology is invalid: {}", error.detail))?;
        sequencer.replace(topology, snapshot.applied.version);
        let last = last_proposal(&snapshot.applied, self.id());
        if let Some(id) = proposals.open_id().filter(|&open| Some(open) <= last) {
            for requester in proposals.finish(id).flatten() {
                let error = refusal!(
                    ConnectionForced,
                    "this node fell behind its cluster, and missed the outcome of the request"
                );
                sequencer.answer(requester, Err(error.into()));
            }
        }
        Ok(())
    }

    fn apply(
        &mut self,
        entry: LogEntry,
        proposals: &mut Proposals,
        sequencer: &mut Sequencer,
    ) -> Result<(), String> {
        let LogEntry { index, content, .. } = entry;
        self.group.note_applied(index);
        match content {
            EntryContent::Role(change) => {
                self.group.apply_role(change);
                let applied = self.group.applied_mut();
                if applied.voters.len() >= applied.awaited_voters {
                    applied.awaited_voters = 0;
                }
            }
            EntryContent::Data(data) if data.is_empty() => {}
            EntryContent::Data(data) => {
                let command = Command::decode(&data).map_err(|error| {
                    format!("cannot read entry {index} of the cluster's log ({error}); run the same release on every node")
                })?;
                if let Some((id, results)) = command.apply(index, self.group.applied_mut(), sequencer) {
                    for (requester, result) in proposals.finish(id).zip(results) {
                        requester
                            .into_iter()
                            .for_each(|requester| sequencer.answer(requester, result.clone()));
                    }
                }
            }
        }
        Ok(())
    }

    /// Closes the sequencer's group, and returns all that is unsaved if a commit is due.
    pub fn take_writes(&mut self, sequencer: &mut Sequencer) -> Vec<RecordWrite> {
        self.unsaved.extend(sequencer.close_group());
        if !self.is_commit_due {
            return Vec::new();
        }
        (self.is_commit_due, self.is_committing, self.save_by) = (false, true, None);
        self.unsaved.extend(self.group.take_writes());
        std::mem::take(&mut self.unsaved)
    }

    pub fn saved(&mut self) {
        self.is_committing = false;
        self.group.saved();
    }
}

fn log_members(before: &Topology, after: &Topology) {
    let names = |topology: &Topology| -> BTreeMap<_, _> {
        topology.members().map(|member| (member.id, member.name.clone())).collect()
    };
    let (before, after) = (names(before), names(after));
    for (_, name) in before.iter().filter(|(id, _)| !after.contains_key(id)) {
        if after.values().any(|other| other == name) {
            tracing::warn!(node = &**name, "a node that had lost data has been given a new id");
        } else {
            tracing::warn!(node = &**name, "a node has been removed from the cluster");
        }
    }
    for (id, name) in after.iter().filter(|(id, _)| !before.contains_key(id)) {
        tracing::info!(node = &**name, id = id.0, "a node is a member of the cluster");
    }
}
