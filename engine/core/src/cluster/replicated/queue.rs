//! All that one node has of one replicated queue.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;

use super::env::{Env, Shared, Usage};
use super::leader::{Leader, Service};
use super::member::Member;
use super::mending::Mending;
use super::packet::{self, Announcement, LeaderPacket, MemberPacket, Packet, Received};
use super::stand_in::{Leadership, StandIn};
use super::summary::Roles;
use crate::cluster::codec::Violation;
use crate::link::Outbox;
use crate::report::{LogEnd, ReplicaReport};
use crate::store::{DamagedBlock, Replica, Store};
use crate::topology::QueueDef;
use crate::types::{NodeId, Time};

pub(super) struct ReplicatedQueue {
    def: Arc<QueueDef>,
    /// `None` until it has first advanced. The rest is about this generation.
    generation: Option<u32>,
    inbox: VecDeque<Received>,
    /// What the last announcement said. There is no leader once that one has resigned.
    term: u64,
    leader: Option<NodeId>,
    roles: Roles,
    /// This node was leading when it began to stop, and has not heard of a successor.
    awaits_successor: bool,
    member: Option<Box<Member>>,
    /// Each of these is made when it is first needed.
    stand_in: Option<Box<StandIn>>,
    mending: Option<Box<Mending>>,
    usage: Usage,
}

impl ReplicatedQueue {
    pub fn new(def: Arc<QueueDef>) -> Self {
        Self {
            def,
            generation: None,
            inbox: VecDeque::new(),
            term: 0,
            leader: None,
            roles: Roles::default(),
            awaits_successor: false,
            member: None,
            stand_in: None,
            mending: None,
            usage: Usage::default(),
        }
    }

    pub fn def(&self) -> &Arc<QueueDef> {
        &self.def
    }

    pub fn configure(&mut self, def: Arc<QueueDef>) {
        self.def = def;
    }

    pub fn stand_in(&mut self) -> &mut StandIn {
        self.stand_in.get_or_insert_default()
    }

    pub fn member(&self) -> Option<&Member> {
        self.member.as_deref()
    }

    pub fn leader_mut(&mut self) -> Option<&mut Leader> {
        Some(self.member.as_mut()?.leader_mut()?.0)
    }

    pub fn push(&mut self, packet: Received) {
        self.inbox.push_back(packet);
    }

    pub fn mend(&mut self, block: DamagedBlock, now: Time) {
        self.mending.get_or_insert_default().add(block, now);
    }

    /// `gives_up` says that the node is stopping, and can wait no longer.
    pub fn advance(&mut self, gives_up: bool, env: &mut Env) {
        if self.generation.replace(env.replicas.generation) != Some(env.replicas.generation) {
            self.member.take().into_iter().for_each(|member| member.close(env));
            (self.term, self.leader, self.roles) = Default::default();
            self.stand_in.iter_mut().for_each(|stand_in| stand_in.handle_new_generation());
            self.member = Member::open(env);
        }
        loop {
            while let Some(packet) = self.inbox.pop_front() {
                let from = packet.from;
                if let Err(violation) = self.handle(packet, env) {
                    violation.log(from, &env.cx.shard.topology);
                }
            }
            let leader = self.leadership();
            self.stand_in.iter_mut().for_each(|stand_in| stand_in.advance(leader, gives_up, env));
            // What the stand-in has sent to this node comes first, so that it can share the next entry.
            if let Some(member) = self.member.as_mut().filter(|_| env.shared.loopback.is_empty()) {
                member.advance(env);
                self.awaits_successor |=
                    env.cx.shard.stopping && member.leader().is_some_and(Leader::is_handing_over);
                self.mending.iter_mut().for_each(|mending| mending.advance(member.group(), env));
            }
            if env.shared.loopback.is_empty() {
                break;
            }
            self.inbox.append(&mut env.shared.loopback);
        }
        self.inbox.shrink_to_fit();
        let usage = self.measure();
        env.shared.usage.update(&mut self.usage, usage);
    }

    fn leadership(&self) -> Option<Leadership> {
        Some((self.leader?, self.term))
    }

    fn measure(&self) -> Usage {
        Usage {
            tails: self.member().map_or(0, |member| member.group().tail().bytes()),
            unanswered: self.stand_in.as_ref().map_or(0, |stand_in| stand_in.unanswered_bytes()),
            holders: self.stand_in.as_ref().map_or(0, |stand_in| stand_in.holders()),
            transfers: self.member().and_then(Member::leader).map_or(0, Leader::transfers),
        }
    }

    fn handle(
        &mut self,
        Received { from, address, mut frame }: Received,
        env: &mut Env,
    ) -> Result<(), Violation> {
        if address.generation != env.replicas.generation || env.cx.shard.topology.is_former_member(from) {
            return Ok(());
        }
        let (packet, rest) = packet::open(&frame)?;
        match packet {
            Packet::Member(packet) => {
                // Entries keep the frame, which must not keep more memory than they are counted for.
                let start = frame.len() - rest.rest().len();
                frame.shrink_to_fit();
                self.handle_member(from, packet, Bytes::from(frame).slice(start..), env)?;
            }
            Packet::Announce(announcement) => self.handle_announcement(from, announcement, env),
            Packet::Resign { term } => _ = self.leader.take_if(|leader| (*leader, term) == (from, self.term)),
            Packet::Leader(packet) => {
                if let Some((leader, group)) = self.member.as_mut().and_then(|member| member.leader_mut()) {
                    leader.handle(from, &packet, rest, group, env)?;
                }
            }
            Packet::Events { attachment, number } => {
                self.stand_in
                    .as_mut()
                    .map_or(Ok(()), |it| it.handle_events((attachment, number), rest, env))?;
            }
        }
        Ok(())
    }

    fn handle_member(
        &mut self,
        from: NodeId,
        packet: MemberPacket,
        data: Bytes,
        env: &mut Env,
    ) -> Result<(), Violation> {
        if self.member.is_none()
            && matches!(&packet, MemberPacket::Raft { message, .. } if message.is_from_leader())
        {
            self.member = Some(Member::join(env));
        }
        let Some(member) = &mut self.member else { return Ok(()) };
        match packet {
            MemberPacket::Fetch(serial) => {
                self.mending.get_or_insert_default().handle_fetch(from, serial, &data, env.now())
            }
            MemberPacket::Fetched(serial) => {
                self.mending.iter_mut().for_each(|it| it.handle_fetched(from, serial, &data, env))
            }
            packet => member.handle(from, packet, data, env)?,
        }
        Ok(())
    }

    fn handle_announcement(&mut self, from: NodeId, announcement: Announcement, env: &mut Env) {
        if announcement.term < self.term {
            return;
        }
        let local = env.local();
        if let Some(member) = self.member.take_if(|member| member.is_removed_by(&announcement, local)) {
            member.close(env);
            Member::empty_replica(env);
        } else if self.member.is_none()
            && !announcement.roles.has(local)
            && !env.replicas.wanted.contains(&local)
        {
            Member::drop_outdated_copy(env);
        }
        self.stand_in.iter_mut().for_each(|stand_in| stand_in.check_attachment(announcement.attachment));
        if announcement.is_awaited && !self.stand_in.as_ref().is_some_and(|stand_in| stand_in.is_in_use()) {
            env.send(from, &Packet::Leader(LeaderPacket::Idle), []);
        }
        (self.term, self.leader, self.roles) = (announcement.term, Some(from), announcement.roles);
        self.awaits_successor = false;
    }

    pub fn next_deadline(&self) -> Option<Time> {
        let member = self.member().and_then(Member::next_deadline);
        let mending =
            self.mending.as_ref().filter(|_| self.member.is_some()).and_then(|it| it.next_deadline());
        [member, mending, self.stand_in.as_ref().and_then(|it| it.next_deadline())]
            .into_iter()
            .flatten()
            .min()
    }

    /// Whether a stop would now cost no client anything.
    pub fn is_at_rest(&self) -> bool {
        let service = self.member().and_then(Member::leader).and_then(Leader::service);
        !self.awaits_successor
            && service.is_none_or(Service::is_idle)
            && self.stand_in.as_ref().is_none_or(|it| it.is_at_rest())
    }

    #[cfg(any(test, feature = "checks"))]
    pub fn is_in_use(&self) -> bool {
        self.stand_in.as_ref().is_some_and(|stand_in| stand_in.is_in_use())
    }

    #[cfg(feature = "checks")]
    pub fn unanswered_operations(&self) -> Option<std::ops::Range<u64>> {
        Some(self.stand_in.as_ref()?.unanswered_operations())
    }

    /// For a queue that has been deleted.
    pub fn close(mut self, shared: &mut Shared, outbox: &mut Outbox) {
        shared.usage.update(&mut self.usage, Usage::default());
        self.stand_in.into_iter().for_each(|stand_in| stand_in.close(self.def.address.id, outbox));
        if let Some(service) = self.member.and_then(|member| member.into_leader()?.into_service()) {
            service.drop_clients(&mut shared.proxies, outbox);
        }
    }

    pub fn report(&self, shared: &Shared, store: &Store) -> ReplicaReport {
        let group = self.member().map(Member::group);
        let roles =
            group.map(|group| group.roles()).filter(|_| self.roles.voters.is_empty()).unwrap_or(&self.roles);
        let leading = group.filter(|group| group.is_leader());
        let others = roles.members().filter(|&node| node != shared.links.local());
        let lag = others.filter_map(|node| {
            Some((node, leading?.applied().saturating_sub(leading?.progress_of(node)?.matched)))
        });
        ReplicaReport {
            queue: self.def.address.id,
            leader: self.leader.filter(|&leader| shared.links.is_sound(leader)),
            term: self.term,
            voters: roles.voters.clone(),
            learners: roles.learners.clone(),
            online: roles.members().filter(|&node| shared.links.is_sound(node)).collect(),
            applied: store.replica(self.def.address.id).map_or(0, |replica| replica.applied().index),
            log_end: store.replica(self.def.address.id).map(log_end).filter(|end| end.index > 0),
            lag: lag.collect(),
        }
    }
}

fn log_end(replica: &Replica) -> LogEnd {
    LogEnd {
        generation: replica.hard_state().generation,
        term: replica.unapplied().last().map_or(replica.applied().term, |entry| entry.term),
        index: replica.applied().index + replica.unapplied().count() as u64,
    }
}
