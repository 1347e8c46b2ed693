//! The shard's side of its links to other nodes.

use super::Shard;
use crate::cluster::peer::{Identity, Peers};
use crate::cluster::remote::{Remote, Session, StandIns};
use crate::cluster::replicated::StandIn;
use crate::context::Context;
use crate::link::{Pause, RemoteTarget};
use crate::queue::QueueContext;
use crate::types::{ConnectionId, NodeId, QueueId};

impl Shard {
    /// For whoever carries the links' streams. `None` until the node is a member of a cluster.
    #[inline]
    pub fn peers(&mut self) -> Option<&mut Peers> {
        self.remote.as_mut()?.peers()
    }

    pub(super) fn handle_identity(&mut self, identity: Identity) {
        self.cluster().set_identity(identity);
    }

    /// For what shows that the node is in a cluster.
    pub(super) fn cluster(&mut self) -> &mut Remote {
        self.remote.get_or_insert_with(|| Remote::new(self.id))
    }

    pub(super) fn advance_remote(&mut self) {
        let intake = self.intake();
        let Some(remote) = &mut self.remote else { return };
        remote.sessions.return_credit(&self.cx.shard);
        remote.advance(intake, &mut self.hosted, &mut self.cx);
        self.handle_damage();
    }

    /// `None` unless the queue is replicated.
    #[inline]
    pub(super) fn stand_in_for(&mut self, queue: QueueId) -> Option<(&mut StandIn, &mut Context)> {
        Some((self.remote.as_mut()?.replicated.stand_in(queue)?, &mut self.cx.shard))
    }

    /// Has a queue that this node leads pass the lead on, if `to` is up to date. Returns false if it does not lead it.
    pub fn hand_over(&mut self, queue: QueueId, to: NodeId) -> bool {
        self.remote.as_mut().is_some_and(|remote| remote.replicated.hand_over(queue, to))
    }

    /// Dead letters that a restart found may be routed to another node before this one can dial it.
    pub(super) fn stand_ins(&mut self) -> (&mut StandIns, &mut QueueContext) {
        (&mut self.remote.get_or_insert_with(|| Remote::new(self.id)).stand_ins, &mut self.cx)
    }

    pub(super) fn session(&mut self, id: ConnectionId) -> Option<&mut Session> {
        self.remote.as_mut()?.sessions.get(id)
    }

    /// Whatever has changed, the target's publishers go on, and find out with their next message.
    pub(super) fn handle_pause(&mut self, target: RemoteTarget, pause: Option<Pause>) {
        if self.cx.shard.outbox.set_pause(target, pause) == pause {
            return;
        }
        for id in self.paused.remove(&target).unwrap_or_default() {
            if let Some(connection) = self.connections.wake(id) {
                connection.handle_pause_ended(target, &self.cx.shard);
            }
        }
    }
}
