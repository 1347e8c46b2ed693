//! What a member does while it leads.
//!
//! Once it has applied its whole log it begins to *serve*: it tells every node, and its [`Service`] opens the queue. It
//! stops serving when it hands the lead over, and resigns as soon as it cannot reach a majority.

mod client;
mod followers;
mod proposer;
mod roles;
mod service;
mod session;
mod transfer;

use std::time::Duration;

use self::followers::Followers;
pub(super) use self::followers::MAX_TRANSFERS;
#[cfg(feature = "checks")]
pub(super) use self::followers::tail_allowance;
pub(super) use self::service::Service;
pub(super) use self::session::Session;
use super::env::Env;
use super::links::Epoch;
use super::member::Group;
use super::packet::{Announcement, LeaderPacket, MemberPacket, Packet};
use super::summary::Roles;
use crate::cluster::codec::{Reader, Violation};
use crate::control::LeaseState;
use crate::types::{NodeId, Time};

/// A handover that takes longer is given up, and another is not tried for as long again.
const HANDOVER: Duration = Duration::from_secs(1);

/// Two nodes can each seem to the other to reach more. Each then serves for this long before it passes the lead back.
const SHORTEST_LEAD: Duration = Duration::from_secs(1);

pub(super) struct Leader {
    term: u64,
    followers: Followers,
    service: Option<Service>,
    /// The bytes of its entries so far.
    proposed: u64,
    /// The links and the roles, as every node has last been told of them.
    epoch: Epoch,
    announced: Roles,
    /// An operator wants this node to lead.
    requested: Option<NodeId>,
    handover_ends: Option<Time>,
    next_handover: Time,
    settles_at: Time,
    wakes_at: Option<Time>,
}

impl Leader {
    pub fn new(group: &Group, env: &mut Env) -> Box<Self> {
        tracing::debug!(term = group.term(), "this node now leads {}", env.def);
        env.cx.shard.stats.replication.elections += 1;
        Box::new(Self {
            term: group.term(),
            followers: Followers::default(),
            service: None,
            proposed: 0,
            epoch: env.shared.links.epoch(),
            announced: Roles::default(),
            requested: None,
            handover_ends: None,
            next_handover: Time::default(),
            settles_at: env.now() + SHORTEST_LEAD,
            // A sole voter has won without a packet, and none will come.
            wakes_at: Some(env.now()),
        })
    }

    pub fn term(&self) -> u64 {
        self.term
    }

    pub fn service(&self) -> Option<&Service> {
        self.service.as_ref()
    }

    pub fn service_mut(&mut self) -> Option<&mut Service> {
        self.service.as_mut()
    }

    pub fn into_service(self) -> Option<Service> {
        self.service
    }

    pub fn transfers(&self) -> usize {
        self.followers.transfers()
    }

    pub fn is_handing_over(&self) -> bool {
        self.handover_ends.is_some()
    }

    pub fn request_handover(&mut self, to: NodeId) {
        self.requested = Some(to);
    }

    pub fn close(mut self, env: &mut Env) {
        self.stop_serving(env);
    }

    fn stop_serving(&mut self, env: &mut Env) {
        if let Some(service) = self.service.take() {
            service.close(env);
            for node in env.shared.links.all_nodes() {
                env.send(node, &Packet::Resign { term: self.term }, []);
            }
        }
    }

    /// The members that this node cannot hear may still hear it, and would go on trusting it.
    fn step_down(&self, group: &mut Group, env: &mut Env) {
        let local = env.local();
        for node in group.roles().members().filter(|&node| node != local) {
            env.send(node, &Packet::Member(MemberPacket::StepDown { term: self.term }), []);
        }
        group.resign();
    }

    /// A member that campaigns has not heard from this leader, or has not heard that it was removed.
    pub fn note_candidate(&mut self, node: NodeId, group: &mut Group, env: &mut Env) {
        group.send_heartbeats();
        self.announce(node, group, env);
    }

    pub fn handle_member(
        &mut self,
        from: NodeId,
        packet: &MemberPacket,
        data: &[u8],
        env: &Env,
    ) -> Result<(), Violation> {
        self.followers.handle(from, packet, data, env.now())
    }

    pub fn handle(
        &mut self,
        from: NodeId,
        packet: &LeaderPacket,
        orders: Reader,
        group: &mut Group,
        env: &mut Env,
    ) -> Result<(), Violation> {
        let Some(service) = &mut self.service else { return Ok(()) };
        if !service.handle(from, packet, orders, group, env)? {
            self.announce(from, group, env);
        }
        Ok(())
    }

    fn announce(&self, to: NodeId, group: &Group, env: &mut Env) {
        let Some(service) = &self.service else { return };
        let announcement = Announcement {
            term: self.term,
            last_index: group.last_index(),
            roles: group.roles().clone(),
            attachment: service.attachment_of(to),
            is_awaited: service.awaits(to),
        };
        env.send(to, &Packet::Announce(announcement), []);
    }

    pub fn advance(&mut self, group: &mut Group, env: &mut Env) {
        if !group.is_voter() || !group.roles().has_majority(|node| env.is_sound(node)) {
            return self.step_down(group, env);
        }
        self.advance_handover(group, env);
        if self.service.is_none() && !self.is_handing_over() && group.applied() == group.last_index() {
            self.service = Some(Service::new(env));
            self.announced = Roles::default();
        }
        if let Some(service) = &mut self.service {
            service.advance(group, env);
            // Without a lease, the topology may be too old to say who is wanted.
            if !group.is_changing_roles()
                && env.cx.shard.lease == LeaseState::Held
                && let Some(change) = roles::next_change(group, env)
            {
                service.propose_role(change, group, env);
            }
            self.proposed += service.take_proposed_bytes();
            group.process(env);
        }
        self.spread_news(group, env);
        self.followers.advance(group, self.proposed, env);
        if let Some(service) = &mut self.service {
            service.release(group.applied(), !self.followers.holds_publishers(), env);
        }
        let now = env.now();
        let hung = group.unsaved_for(now).and_then(|waited| roles::HUNG_DISK.checked_sub(waited));
        let dues = [self.next_handover, self.settles_at].into_iter().chain(hung.map(|left| now + left));
        self.wakes_at = dues.filter(|&due| due > now).min();
    }

    /// Tells the nodes that have come back who leads, and every node of new roles.
    fn spread_news(&mut self, group: &mut Group, env: &mut Env) {
        let links = &env.shared.links;
        let since = std::mem::replace(&mut self.epoch, links.epoch());
        let mut uninformed = if since == self.epoch { Vec::new() } else { links.returned_since(since) };
        uninformed.iter().for_each(|&node| self.followers.handle_return(node, group, env.now()));
        if self.service.is_some() && self.announced != *group.roles() {
            self.announced = group.roles().clone();
            uninformed = links.sound_nodes();
        }
        uninformed.into_iter().for_each(|node| self.announce(node, group, env));
    }

    fn advance_handover(&mut self, group: &mut Group, env: &mut Env) {
        let now = env.now();
        if self.handover_ends.take_if(|end| *end <= now).is_some() {
            group.abort_handover();
            self.next_handover = now + HANDOVER;
        }
        if self.is_handing_over() || now < self.next_handover {
            return;
        }
        let is_able =
            |node: &NodeId| group.roles().voters.contains(node) && roles::has_caught_up(*node, group, env);
        let requested = self.requested.take().filter(|node| *node != env.local() && is_able(node));
        let Some(successor) = roles::successor(self.settles_at <= now, group, env).or(requested) else {
            return;
        };
        // `raft` takes no proposal during a handover, so the queue closes first.
        self.service.iter_mut().for_each(|service| service.propose_last(group, env));
        self.stop_serving(env);
        group.begin_handover(successor);
        self.handover_ends = Some(now + HANDOVER);
    }

    pub fn next_deadline(&self) -> Option<Time> {
        let service = self.service.as_ref().and_then(Service::next_deadline);
        [service, self.followers.next_deadline(), self.handover_ends, self.wakes_at]
            .into_iter()
            .flatten()
            .min()
    }
}
