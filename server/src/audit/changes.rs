//! The audit trail's line for each kind of change to the topology.

use std::sync::Arc;

use leveret_core::log::clip;
use leveret_core::topology::{Binding, Change, PasswordHash, Policy, PolicyKind, Topology, json};
use serde_json::json;

use super::{Actor, audit};

/// Logs changes that have been made to `before`.
pub fn record(actor: &Actor, changes: &[Change], before: &Topology) {
    actor.note_recorded();
    changes.iter().for_each(|change| record_one(actor, change, before));
}

/// What is to be logged if an import succeeds.
pub struct ImportTrail {
    changes: Vec<Change>,
    before: Arc<Topology>,
}

impl ImportTrail {
    /// An import may declare many thousands of queues, exchanges and bindings, so only its summary counts those.
    pub fn new(changes: &[Change], before: Arc<Topology>) -> Self {
        let has_own_line = |change: &&Change| {
            !matches!(
                change,
                Change::DeclareQueue { .. } | Change::DeclareExchange { .. } | Change::Bind { .. }
            )
        };
        Self { changes: changes.iter().filter(has_own_line).cloned().collect(), before }
    }

    pub fn record(self, actor: &Actor, summary: &str) {
        audit!(actor, "definitions imported", contents = summary);
        record(actor, &self.changes, &self.before);
    }
}

fn record_one(actor: &Actor, change: &Change, before: &Topology) {
    match change {
        Change::DeclareQueue { vhost, queue } => {
            audit!(actor, "queue declared", vhost = &**vhost, queue = &*queue.name);
        }
        Change::DeleteQueue(id) => {
            if let Some(queue) = before.queue(*id) {
                audit!(actor, "queue deleted", vhost = &*queue.vhost, queue = &*queue.name);
            }
        }
        Change::DeclareExchange { vhost, exchange } => {
            audit!(actor, "exchange declared", vhost = &**vhost, exchange = &*exchange.name);
        }
        Change::DeleteExchange { vhost, name, .. } => {
            audit!(actor, "exchange deleted", vhost = &**vhost, exchange = &**name);
        }
        Change::Bind { vhost, binding } => record_binding(actor, "binding added", vhost, binding),
        Change::Unbind { vhost, binding } => record_binding(actor, "binding deleted", vhost, binding),

        Change::PutVhost(info) => audit!(
            actor,
            if before.vhost(&info.name).is_some() { "vhost changed" } else { "vhost created" },
            vhost = &*info.name,
            default_queue_type = info.default_queue_type,
            protected = info.protected_from_deletion
        ),
        Change::DeleteVhost(name) => {
            let queues = before.vhost(name).map(|vhost| vhost.queues().len());
            audit!(actor, "vhost deleted", vhost = &**name, queues);
        }
        Change::SetVhostLimit { vhost, limit, value } => {
            let what = if value.is_some() { "vhost limit set" } else { "vhost limit cleared" };
            audit!(actor, what, vhost = &**vhost, limit = clip(limit), value);
        }

        Change::PutUser { name, password, tags } => record_user(actor, name, password, tags, before),
        Change::DeleteUser(name) => {
            if before.user(name).is_some() {
                audit!(actor, "user deleted", user = &**name);
            }
        }
        Change::SetUserLimit { user, limit, value } => {
            let what = if value.is_some() { "user limit set" } else { "user limit cleared" };
            audit!(actor, what, user = &**user, limit = clip(limit), value);
        }
        Change::SetPermission { vhost, user, permission } => audit!(
            actor,
            if permission.is_some() { "permissions set" } else { "permissions cleared" },
            vhost = &**vhost,
            user = &**user,
            configure = permission.as_ref().map(|rights| rights.configure.as_str()),
            write = permission.as_ref().map(|rights| rights.write.as_str()),
            read = permission.as_ref().map(|rights| rights.read.as_str())
        ),
        Change::SetTopicPermission { vhost, user, exchange, permission } => audit!(
            actor,
            if permission.is_some() { "topic permissions set" } else { "topic permissions cleared" },
            vhost = &**vhost,
            user = &**user,
            exchange = clip(exchange),
            write = permission.as_ref().map(|rights| &*rights.write),
            read = permission.as_ref().map(|rights| &*rights.read)
        ),

        Change::PutPolicy { vhost, policy } => record_policy(actor, vhost, policy),
        Change::DeletePolicy { vhost, kind, name } => {
            audit!(actor, format_args!("{} deleted", noun(*kind)), vhost = &**vhost, policy = clip(name));
        }

        // The values of parameters stay out, since a shovel's has its passwords.
        Change::PutParameter { vhost, parameter } => {
            let (component, name) = (clip(&parameter.component), clip(&parameter.name));
            audit!(actor, "parameter set", vhost = &**vhost, component, name);
        }
        Change::DeleteParameter { vhost, component, name } => {
            audit!(
                actor,
                "parameter deleted",
                vhost = &**vhost,
                component = clip(component),
                name = clip(name)
            );
        }
        // Control makes these itself, and logs them.
        Change::Members(_) | Change::Replicas { .. } => {}
        Change::SetGlobalParameter { name, value } => {
            let what = if value.is_some() { "global parameter set" } else { "global parameter deleted" };
            let cluster_name = value.as_ref().filter(|_| &**name == "cluster_name");
            audit!(
                actor,
                what,
                name = clip(name),
                value = cluster_name.and_then(|name| name.as_str()).map(clip)
            );
        }
    }
}

fn record_binding(actor: &Actor, what: &str, vhost: &str, binding: &Binding) {
    audit!(
        actor,
        what,
        vhost,
        source = &*binding.source,
        destination_type = binding.destination.kind(),
        destination = &**binding.destination.name(),
        routing_key = clip(&binding.key)
    );
}

fn record_user(actor: &Actor, user: &str, password: &PasswordHash, tags: &[String], before: &Topology) {
    let (old, hash) = (before.user(user), password.to_base64());
    let login = match old {
        _ if hash.is_empty() => "none",
        Some(old) if old.password.to_base64() == hash => "kept",
        _ => "set",
    };
    let what = if old.is_some() { "user changed" } else { "user created" };
    // A tag that grants rights must not be pushed out of the line by a long one, so each is clipped alone.
    let tags: Vec<_> = tags.iter().map(|tag| clip(tag)).collect();
    audit!(actor, what, user, tags = tags.join(","), credential = login);
}

fn record_policy(actor: &Actor, vhost: &str, policy: &Policy) {
    let (apply_to, definition) = (json!(policy.apply_to), json::from_table(policy.definition.as_table()));
    audit!(
        actor,
        format_args!("{} set", noun(policy.kind)),
        vhost,
        policy = clip(&policy.name),
        pattern = policy.pattern.as_str(),
        apply_to = apply_to.as_str(),
        priority = %policy.priority,
        definition = clip(&definition.to_string())
    );
}

fn noun(kind: PolicyKind) -> &'static str {
    match kind {
        PolicyKind::Regular => "policy",
        PolicyKind::Operator => "operator policy",
    }
}
