//! When a leader's changes become an entry.

use std::collections::VecDeque;
use std::time::Duration;

use crate::cluster::replicated::env::Env;
use crate::cluster::replicated::member::Group;
use crate::cluster::replicated::summary::{SessionRecord, Summary};
use crate::store::Proposal;
use crate::topology::RoleChange;
use crate::types::{NodeId, Time};

/// With this many entries uncommitted, the next goes on filling until it has this many bytes.
const MAX_IN_FLIGHT: usize = 4;
const FULL_BYTES: usize = 1 << 20;
/// How long changes wait for others when nobody waits for them, which is the case with acks.
const LINGER: Duration = Duration::from_millis(20);

#[derive(Debug)]
pub(super) struct Proposer {
    /// As the entry that is being filled will have it.
    summary: Summary,
    summary_has_changed: bool,
    /// Somebody waits for this entry, even if it is empty.
    demanded: u64,
    lingers_until: Option<Time>,
    /// The index of each uncommitted entry, and when it was proposed.
    in_flight: VecDeque<(u64, Time)>,
    proposed_bytes: u64,
}

pub(super) fn proposal<'a>(env: &'a Env) -> &'a Proposal {
    env.cx.store.proposal(env.queue()).expect("the store leads while the leader serves")
}

impl Proposer {
    pub fn new(env: &Env) -> Self {
        let replica = env.cx.store.replica(env.queue()).expect("a leader has a replica");
        let mut summary = Summary::decode(&replica.applied().summary).expect("a leader's log has a summary");
        summary.change = None;
        summary.sessions.retain(|session| !env.cx.shard.topology.is_former_member(session.node));
        Self {
            summary,
            summary_has_changed: false,
            demanded: 0,
            lingers_until: None,
            in_flight: VecDeque::new(),
            proposed_bytes: 0,
        }
    }

    pub fn records(&self) -> &[SessionRecord] {
        &self.summary.sessions
    }

    pub fn record(&self, node: NodeId) -> &SessionRecord {
        self.records().iter().find(|record| record.node == node).expect("a session has a record")
    }

    /// For a change that the next entry has to record.
    pub fn record_mut(&mut self, node: NodeId) -> &mut SessionRecord {
        self.summary_has_changed = true;
        self.summary.session_mut(node).expect("a session has a record")
    }

    pub fn note_heard(&mut self, node: NodeId, heard: u64) {
        self.summary.session_mut(node).into_iter().for_each(|record| record.note_heard(heard));
    }

    /// Makes sure of a record for this run of the node. Returns false if it has had a later one.
    pub fn open_record(&mut self, node: NodeId, start: u64) -> bool {
        match self.summary.session_mut(node) {
            Some(record) if record.start >= start => return record.start == start,
            Some(record) => *record = SessionRecord::new(node, start),
            None => self.summary.sessions.push(SessionRecord::new(node, start)),
        }
        true
    }

    /// Has the entry that is being filled proposed without lingering, and returns its index. Its commit shows that
    /// this node still led when it was proposed.
    pub fn demand(&mut self, env: &Env) -> u64 {
        self.demanded = proposal(env).index();
        self.demanded
    }

    pub fn take_proposed_bytes(&mut self) -> u64 {
        std::mem::take(&mut self.proposed_bytes)
    }

    pub fn is_idle(&self) -> bool {
        self.in_flight.is_empty() && self.lingers_until.is_none()
    }

    /// While the most entries are in flight, it is a commit that lets the next go.
    pub fn next_deadline(&self) -> Option<Time> {
        self.lingers_until.filter(|_| self.in_flight.len() < MAX_IN_FLIGHT)
    }

    pub fn propose_if_full(&mut self, group: &mut Group, env: &mut Env) {
        if proposal(env).len() >= FULL_BYTES {
            self.propose(group, env);
        }
    }

    pub fn propose_if_due(&mut self, group: &mut Group, env: &mut Env) {
        let (proposal, now) = (proposal(env), env.now());
        let is_awaited = self.demanded.max(proposal.barrier()) == proposal.index();
        if !is_awaited && proposal.is_empty() && !self.summary_has_changed {
            return;
        }
        let has_lingered = *self.lingers_until.get_or_insert(now + LINGER) <= now;
        if (is_awaited || has_lingered) && self.in_flight.len() < MAX_IN_FLIGHT
            || proposal.len() >= FULL_BYTES
        {
            self.propose(group, env);
        }
    }

    pub fn propose_role(&mut self, change: RoleChange, group: &mut Group, env: &mut Env) {
        self.summary.roles.apply(change);
        self.summary.change = Some(change);
        self.propose(group, env);
        self.summary.change = None;
    }

    pub fn propose(&mut self, group: &mut Group, env: &mut Env) {
        assert_eq!(
            proposal(env).index(),
            group.last_index() + 1,
            "every entry of a serving leader is a proposal"
        );
        let data = env.cx.store.finish_proposal(env.def.address.id, &self.summary.encode());
        self.proposed_bytes += data.len() as u64;
        group.propose(data);
        self.in_flight.push_back((group.last_index(), env.now()));
        (self.summary_has_changed, self.lingers_until) = (false, None);
    }

    pub fn note_applied(&mut self, applied: u64, env: &mut Env) {
        while let Some((_, proposed)) = self.in_flight.pop_front_if(|&mut (index, _)| index <= applied) {
            let latency = env.now().since(proposed);
            env.cx.shard.stats.replication.commit_latency.record(latency, 1);
        }
    }
}
