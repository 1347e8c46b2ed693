//! A node's part in a queue's Raft group.

mod election;
mod group;
mod staging;
mod tail;

use bytes::Bytes;
use raft::eraftpb::{Message, MessageType};

use self::election::Election;
pub(super) use self::group::Group;
use self::staging::Staging;
use super::env::Env;
use super::leader::Leader;
use super::packet::{Announcement, MemberPacket};
use super::summary::{Roles, Summary};
use crate::cluster::codec::Violation;
use crate::cluster::consensus::StepError;
use crate::control::ControlRequest;
use crate::store::{HardState, Replica};
use crate::types::{ClockOffset, NodeId, Time};

pub(super) struct Member {
    group: Group,
    election: Election,
    /// Present exactly while the group has this node for its leader.
    leader: Option<Box<Leader>>,
    staging: Option<Box<Staging>>,
    /// A leader has shown that this node has forgotten entries, so it takes no further part.
    has_lost_entries: bool,
}

/// Beginning and ending.
impl Member {
    /// Goes on with the replica that the store has, or founds one. `None` if this node has to wait for a leader's word.
    pub fn open(env: &mut Env) -> Option<Box<Self>> {
        let (queue, founders) = (env.queue(), &env.replicas.founders);
        let stored = env.cx.store.replica(queue);
        if let Some(replica) = stored.filter(|replica| is_current(replica, env)) {
            return (replica.applied().index > 0).then(|| Self::of(replica));
        }
        if !founders.contains(&env.local()) {
            return None;
        }
        let earlier =
            stored.and_then(|replica| Summary::decode(&replica.applied().summary)).unwrap_or_default();
        let roles = Roles { voters: founders.clone(), learners: Vec::new() };
        let summary = Summary { roles, change: None, sessions: earlier.sessions }.encode();
        let hard_state =
            HardState { term: 1, commit: 1, clock: env.cx.store.clock_of(queue), ..blank_state(env) };
        env.cx.store.found_replica(queue, hard_state, &summary);
        env.cx.store.replica(queue).map(Self::of)
    }

    /// For a node that a leader has begun to send its log to. Only now is a copy from an earlier life of no more use.
    pub fn join(env: &mut Env) -> Box<Self> {
        if !env.cx.store.replica(env.queue()).is_some_and(|replica| is_current(replica, env)) {
            Self::empty_replica(env);
        }
        Self::of(env.cx.store.replica(env.queue()).expect("it has just been made"))
    }

    /// Drops the messages and the log. The term and the vote stay, so that the node never founds this generation again.
    pub fn empty_replica(env: &mut Env) {
        let current = env.cx.store.replica(env.queue()).filter(|replica| is_current(replica, env));
        let hard_state = current.map_or(blank_state(env), |it| HardState { commit: 0, ..it.hard_state() });
        env.cx.store.empty_replica(env.def.address.id, hard_state);
    }

    /// For a node that is no member, and has heard from a leader that it is not wanted either.
    pub fn drop_outdated_copy(env: &mut Env) {
        let store = &env.cx.store;
        if store.has_any_of(env.queue())
            && !store.replica(env.queue()).is_some_and(|replica| is_current(replica, env))
        {
            Self::empty_replica(env);
        }
    }

    fn of(replica: &Replica) -> Box<Self> {
        let group = Group::open(replica);
        let election = Election::new(group.term());
        Box::new(Self { group, election, leader: None, staging: None, has_lost_entries: false })
    }

    /// Whether the group has committed this node's removal, and has not taken it back since.
    pub fn is_removed_by(&self, announcement: &Announcement, local: NodeId) -> bool {
        !announcement.roles.has(local)
            && announcement.term >= self.group.term()
            && (announcement.term, announcement.last_index) >= self.group.last_entry()
            && self.group.last_index() > 0
    }

    pub fn close(self, env: &mut Env) {
        self.leader.into_iter().for_each(|leader| leader.close(env));
    }

    pub fn into_leader(self) -> Option<Box<Leader>> {
        self.leader
    }
}

/// Takes on the queue's time, which is `ahead` of the leader's.
fn follow_clock(leader: NodeId, ahead: ClockOffset, env: &mut Env) {
    let saved = env.cx.store.replica(env.queue()).expect("a member has a replica").hard_state();
    let clock = env.shared.links.clock_of(leader).map_or(saved.clock, |leader| leader.plus(ahead));
    if clock != saved.clock {
        env.cx.store.save_hard_state(env.def.address.id, HardState { clock, ..saved });
    }
}

fn blank_state(env: &Env) -> HardState {
    HardState { node: env.local().0, generation: env.replicas.generation, ..HardState::default() }
}

/// Whether the replica is this member's, and not that of an earlier id of the node or an earlier generation.
fn is_current(replica: &Replica, env: &Env) -> bool {
    let HardState { node, generation, .. } = replica.hard_state();
    (node, generation) == (env.local().0, env.replicas.generation)
}

impl Member {
    pub fn group(&self) -> &Group {
        &self.group
    }

    pub fn leader(&self) -> Option<&Leader> {
        self.leader.as_deref()
    }

    #[cfg(feature = "checks")]
    pub fn staged_excess(&self) -> u64 {
        self.staging.as_ref().map_or(0, |staging| staging.excess())
    }

    pub fn leader_mut(&mut self) -> Option<(&mut Leader, &mut Group)> {
        Some((self.leader.as_mut()?, &mut self.group))
    }

    pub fn handle(
        &mut self,
        from: NodeId,
        packet: MemberPacket,
        data: Bytes,
        env: &mut Env,
    ) -> Result<(), Violation> {
        if self.has_lost_entries {
            return Ok(());
        }
        let is_from_leader =
            |term| (self.group.leader(), self.group.term()) == (Some(from), term) && self.leader.is_none();
        match packet {
            MemberPacket::Raft { message, entries, compacted, clock } => {
                let (message, term) =
                    (group::decode_message(message, (from, env.local()), &entries, data)?, self.group.term());
                let is_current = message.term >= term;
                self.step(message, env)?;
                if is_current && self.group.leader() == Some(from) {
                    self.election.note_leader_heard(env);
                    follow_clock(from, clock, env);
                    self.group.process(env);
                    self.group.compact(compacted);
                }
            }
            MemberPacket::StepDown { term } if is_from_leader(term) => self.group.forget_leader(),
            MemberPacket::Survey(id) if is_from_leader(id.term) => {
                self.staging = Some(Staging::begin(from, id));
            }
            MemberPacket::Chunk(id, number) if is_from_leader(id.term) => {
                self.staging.as_mut().map_or(Ok(()), |staging| staging.stage(id, number, &data, env))?;
            }
            MemberPacket::Install { term, index, index_term, summary } if is_from_leader(term) => {
                self.staging = None;
                staging::install((from, term), (index, index_term), (&summary, &data), &mut self.group, env)?;
            }
            packet => self
                .leader
                .as_mut()
                .map_or(Ok(()), |leader| leader.handle_member(from, &packet, &data, env))?,
        }
        Ok(())
    }

    fn step(&mut self, message: Message, env: &mut Env) -> Result<(), Violation> {
        let from = NodeId(message.from);
        if matches!(message.msg_type, MessageType::MsgRequestVote | MessageType::MsgRequestPreVote) {
            self.election.check_leader(&mut self.group, env);
            if let Some(leader) = &mut self.leader {
                leader.note_candidate(from, &mut self.group, env);
            } else if self.group.leader() == Some(from) {
                self.group.forget_leader();
            } else if (message.log_term, message.index) < self.group.last_entry() {
                self.election.hurry(env.now());
            }
        }
        // A heartbeat from before this replica was emptied shows nothing.
        let was_emptied = self.group.last_index() == 0 && self.group.term() == message.term;
        match self.group.step(message) {
            Err(StepError::Malformed) => return Err(Violation("it sent a malformed Raft message")),
            Err(StepError::LostEntries) if !was_emptied => {
                tracing::error!("this node has forgotten entries of {} that it had stored", env.def);
                self.has_lost_entries = true;
                self.group.resign();
                env.cx.shard.outbox.call(ControlRequest::LostData, None);
            }
            Ok(()) | Err(StepError::LostEntries) => {}
        }
        self.follow_role(env);
        Ok(())
    }

    /// This must come between losing the lead and applying any entry, since the lanes then take another leader's changes.
    fn follow_role(&mut self, env: &mut Env) {
        let term = self.group.is_leader().then(|| self.group.term());
        if let Some(deposed) = self.leader.take_if(|leader| Some(leader.term()) != term) {
            deposed.close(env);
        }
        if term.is_some() && self.leader.is_none() {
            self.leader = Some(Leader::new(&self.group, env));
            self.election = Election::new(self.group.term());
        }
    }

    pub fn advance(&mut self, env: &mut Env) {
        if self.has_lost_entries {
            return;
        }
        self.group.process(env);
        if let Some(leader) = &mut self.leader {
            leader.advance(&mut self.group, env);
            self.follow_role(env);
        }
        if self.leader.is_none() {
            self.election.advance(&mut self.group, env);
            self.follow_role(env);
        }
        self.group.process(env);
        if self.group.tail().bytes() == 0 {
            self.group.shrink();
        }
        self.staging.take_if(|staging| !staging.is_from(self.group.leader(), self.group.term()));
        self.staging.iter_mut().for_each(|staging| staging.advance(env));
    }

    pub fn next_deadline(&self) -> Option<Time> {
        match &self.leader {
            _ if self.has_lost_entries => None,
            Some(leader) => leader.next_deadline(),
            None => self.election.next_deadline(),
        }
    }
}
