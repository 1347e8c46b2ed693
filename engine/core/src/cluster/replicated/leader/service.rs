//! A leader's queue, and the sessions through which every node's stand-in uses it.
//!
//! The queue is opened only when the nodes that may hold some of its messages have attached, so that those messages are
//! not handed out again. From then on it runs ahead of the commits, and the sessions hold back what it says.

use std::sync::Arc;
use std::time::Duration;

use super::proposer::Proposer;
use super::session::Session;
use crate::cluster::codec::{Reader, Violation};
use crate::cluster::replicated::env::{Env, Proxied, Proxies};
use crate::cluster::replicated::member::Group;
use crate::cluster::replicated::packet::{Attachment, LeaderPacket};
use crate::hosted::Hosted;
use crate::link::{Answer, Outbox};
use crate::queue::{Queue, QueueContext};
use crate::topology::RoleChange;
use crate::types::{NodeId, Record, Time};

/// How long a new leader waits for a sound node that has not begun to attach.
const GRACE: Duration = Duration::from_millis(500);
/// When a node has been cut off or has just started, its links come up one by one. For this long, it takes a node that it
/// cannot reach for one that it soon will.
const RELINKING: Duration = Duration::from_secs(1);

/// What a new leader waits for before it opens the queue.
struct Opening {
    awaited: Vec<NodeId>,
    /// Until then it waits even for the nodes that are not sound.
    relinking_ends: Time,
    grace_ends: Time,
}

pub(in crate::cluster::replicated) struct Service {
    proposer: Proposer,
    sessions: Vec<Session>,
    /// `None` once the queue is open.
    opening: Option<Opening>,
    /// The queue is to advance before the next entry is proposed, so that what follows from publishes shares their entry.
    is_deferred: bool,
    wakes_at: Option<Time>,
}

impl Service {
    pub(super) fn new(env: &mut Env) -> Self {
        env.cx.store.begin_leading(env.def.address.id);
        let proposer = Proposer::new(env);
        let awaited = proposer.records().iter().map(|record| record.node).collect();
        let relinking_ends = env.shared.links.last_isolated() + RELINKING;
        let opening =
            Some(Opening { awaited, relinking_ends, grace_ends: relinking_ends.max(env.now() + GRACE) });
        Self { proposer, sessions: Vec::new(), opening, is_deferred: false, wakes_at: None }
    }

    pub fn session_mut(&mut self, node: NodeId) -> Option<&mut Session> {
        self.sessions.iter_mut().find(|session| session.node() == node)
    }

    pub fn answer(
        &mut self,
        to: Proxied,
        answer: (&Answer, Option<Record>),
        queue: &mut Queue,
        proxies: &mut Proxies,
        cx: &mut QueueContext,
    ) {
        let session = self.sessions.iter_mut().find(|session| session.node() == to.node);
        session.expect("a proxy has a session").answer(
            to.client,
            answer,
            queue,
            &mut self.proposer,
            proxies,
            cx,
        );
    }

    pub(super) fn attachment_of(&self, node: NodeId) -> Option<Attachment> {
        self.sessions.iter().find(|session| session.node() == node)?.attachment()
    }

    pub(super) fn awaits(&self, node: NodeId) -> bool {
        self.opening.as_ref().is_some_and(|opening| opening.awaited.contains(&node))
    }

    /// Whether all that the queue has done is committed.
    pub fn is_idle(&self) -> bool {
        self.proposer.is_idle() && !self.is_deferred
    }

    pub(super) fn take_proposed_bytes(&mut self) -> u64 {
        self.proposer.take_proposed_bytes()
    }

    /// Returns false if the node needs to be told who leads, and whether it is attached.
    pub(super) fn handle(
        &mut self,
        from: NodeId,
        packet: &LeaderPacket,
        orders: Reader,
        group: &mut Group,
        env: &mut Env,
    ) -> Result<bool, Violation> {
        let Self { proposer, sessions, opening, .. } = self;
        let index = sessions.iter().position(|session| session.node() == from);
        let is_settled = match *packet {
            LeaderPacket::WhoLeads => return Ok(false),
            LeaderPacket::Idle => true,
            LeaderPacket::Hello { attachment, heard } => {
                if proposer.open_record(from, attachment.start) {
                    let index = index.unwrap_or_else(|| {
                        sessions.reserve_exact(1);
                        sessions.push(Session::new(from));
                        sessions.len() - 1
                    });
                    sessions[index].greet(attachment, heard, proposer, env);
                }
                false
            }
            LeaderPacket::Orders { attachment, number, heard } => {
                let Some(session) = index.map(|index| &mut sessions[index]) else { return Ok(false) };
                // A stalled link can bring a whole attachment late, when its operations have been done through another.
                let is_in_step = number > 0 || heard == proposer.record(from).next;
                if !session.accepts(attachment, number, is_in_step, env.now()) {
                    return Ok(false);
                }
                proposer.note_heard(from, heard);
                session.take_orders(orders, opening.is_none(), proposer, group, env)?;
                true
            }
        };
        if is_settled && let Some(Opening { awaited, .. }) = opening {
            awaited.retain(|&node| node != from);
        }
        Ok(true)
    }

    pub(super) fn advance(&mut self, group: &mut Group, env: &mut Env) {
        self.proposer.note_applied(group.applied(), env);
        self.sessions.retain_mut(|session| session.check(env));
        self.open_if_ready(group, env);
        if env.cx.shard.stopping {
            env.cx.store.lower_bounds(env.def.address.id);
        }
        self.sessions.iter_mut().for_each(|session| session.seal(&mut self.proposer, env));
        self.is_deferred = !self.is_deferred && env.hosted.is_woken(env.queue());
        if self.is_deferred {
            env.shared.deferred.push(env.def.address.id);
        } else {
            self.proposer.propose_if_due(group, env);
        }
    }

    fn open_if_ready(&mut self, group: &mut Group, env: &mut Env) {
        let Some(Opening { awaited, relinking_ends, grace_ends }) = &mut self.opening else { return };
        let now = env.now();
        let is_attaching =
            |node| self.sessions.iter().any(|session| session.node() == node && session.is_attaching());
        awaited.retain(|&node| {
            now < *relinking_ends || env.is_sound(node) && (now < *grace_ends || is_attaching(node))
        });
        self.wakes_at =
            [*relinking_ends, *grace_ends].into_iter().find(|&end| now < end && !awaited.is_empty());
        if !awaited.is_empty() {
            return;
        }
        self.opening = None;
        env.hosted.insert(env.def.address.id, Hosted::open(Arc::clone(env.def), env.cx));
        // Every holder has its messages back before any order can make the queue hand one out.
        for count in [1, usize::MAX] {
            self.sessions
                .iter_mut()
                .for_each(|session| session.carry_out_kept(count, &mut self.proposer, group, env));
        }
    }

    pub(super) fn propose_role(&mut self, change: RoleChange, group: &mut Group, env: &mut Env) {
        self.proposer.propose_role(change, group, env);
    }

    /// Puts all that the queue has done in the log, for the next leader to find.
    pub(super) fn propose_last(&mut self, group: &mut Group, env: &mut Env) {
        env.cx.store.lower_bounds(env.def.address.id);
        self.proposer.propose(group, env);
    }

    /// Sends what is committed. Stand-ins hear that their operations are done only while there is room for more.
    pub(super) fn release(&mut self, applied: u64, followers_keep_up: bool, env: &mut Env) {
        self.proposer.note_applied(applied, env);
        self.sessions
            .iter_mut()
            .for_each(|session| session.release(applied, followers_keep_up, &self.proposer, env));
    }

    pub(super) fn next_deadline(&self) -> Option<Time> {
        let sessions = self.sessions.iter().filter_map(Session::next_deadline);
        sessions.chain(self.wakes_at).chain(self.proposer.next_deadline()).min()
    }

    /// For a node that no longer leads. What the queue has not committed is taken back.
    pub(super) fn close(self, env: &mut Env) {
        self.drop_clients(&mut env.shared.proxies, &mut env.cx.shard.outbox);
        env.cx.store.stop_leading(env.def.address.id);
        if let Some(hosted) = env.hosted.remove(env.def.address.id) {
            hosted.discard(env.cx);
        }
    }

    /// For a queue that is about to close.
    pub fn drop_clients(self, proxies: &mut Proxies, outbox: &mut Outbox) {
        self.sessions.into_iter().for_each(|session| session.drop_clients(proxies, outbox));
    }
}
