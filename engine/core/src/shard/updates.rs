//! What control tells a shard.

use std::sync::Arc;

use super::Shard;
use crate::connection::ChannelEvent;
use crate::control::{Caller, ControlRequest, Notice, Update};
use crate::hosted::Hosted;
use crate::link::Answer;
use crate::topology::{QueueDef, QueueKind};
use crate::types::AmqpError;

impl Shard {
    pub(super) fn handle_notice(&mut self, notice: Notice) {
        match notice {
            Notice::Update(update) => self.apply(&update),
            Notice::AppliedEverywhere(version) => self.cx.shard.note_applied_everywhere(version),
            Notice::Lease(until) => self.handle_lease(until),
            Notice::Identity(identity) => self.handle_identity(identity),
            Notice::Reply { to, result } => self.handle_reply(to, result),
        }
    }

    fn handle_reply(&mut self, to: Caller, result: Result<(), AmqpError>) {
        match to {
            Caller::Channel(channel) => {
                let answer = result.map_or_else(Answer::Error, |()| Answer::Applied);
                self.tell(channel, ChannelEvent::Answer(answer, None));
            }
            Caller::OpeningConnection(id) => {
                if let Some(connection) = self.connections.wake(id) {
                    connection.handle_admission(result);
                }
            }
            Caller::ClosingConnection(id) => {
                if let Some(connection) = self.connections.wake(id) {
                    connection.handle_queues_deleted(&self.cx.shard);
                }
            }
        }
    }

    fn apply(&mut self, update: &Update) {
        let before = std::mem::replace(&mut self.cx.shard.topology, Arc::clone(&update.topology));
        // An idle leader must notice that a member is being drained, or has gone.
        if let Some(remote) = self.remote.as_mut().filter(|_| !before.members().eq(update.topology.members()))
        {
            remote.replicated.wake_all();
        }
        self.cx.shard.route.forget_topology();
        for def in &update.configured {
            let created = self.configure_queue(def);
            self.cx.shard.stats.queues_created += u64::from(created);
        }
        update.removed.iter().for_each(|address| self.remove_queue(address.id));
        update.removed_exchanges.iter().for_each(|&id| self.cx.shard.stats.exchanges.forget(id));
        if update.topology.is_draining() {
            self.connections.wake_all().for_each(|connection| connection.handle_drain(&mut self.cx.shard));
        }
        if update.revoked {
            self.cx.shard.stats.vhosts.forget_deleted(&update.topology);
            self.connections.wake_all().for_each(|connection| connection.check_session(&mut self.cx.shard));
        }
        self.cx
            .shard
            .outbox
            .call(ControlRequest::Applied { shard: self.id, version: update.topology.version() }, None);
        self.remote.iter_mut().for_each(|remote| remote.replicated.route_early(&mut self.cx.shard));
        self.catch_up();
    }

    /// Starts to host `def` or changes its settings, if it lives here. Returns whether that made a new queue.
    pub(super) fn configure_queue(&mut self, def: &Arc<QueueDef>) -> bool {
        if def.address.shard != self.id {
            return false;
        }
        let is_replicated = def.replicas.is_some();
        if is_replicated && self.cluster().replicated.configure(def) {
            // A broker that founds a cluster has its queues open. Their messages become the first replicas.
            let Some(alone) = self.hosted.remove(def.address.id) else {
                return def.is_local && def.kind != QueueKind::Delay;
            };
            self.cx.store.keep_lanes(def.address.id);
            alone.discard(&mut self.cx);
        }
        if let Some(hosted) = self.hosted.wake(def.address.id) {
            if let Some(queue) = hosted.as_queue_mut() {
                queue.configure(Arc::clone(def), self.cx.shard.now.time);
            }
            return false;
        }
        if is_replicated || !def.is_local {
            return false;
        }
        let hosted = Hosted::open(Arc::clone(def), &mut self.cx);
        let is_queue = hosted.as_queue().is_some();
        self.hosted.insert(def.address.id, hosted);
        is_queue
    }
}
