//! How a leader moves its group towards the members that the topology wants, and whom it would pass the lead to.

use std::time::Duration;

use crate::cluster::replicated::env::Env;
use crate::cluster::replicated::member::Group;
use crate::topology::RoleChange;
use crate::types::NodeId;

/// A member that is within this many entries of the leader may vote, or take over.
const CAUGHT_UP_ENTRIES: u64 = 64;
/// A leader whose disk has not synced for this long leaves the queue to another.
pub(super) const HUNG_DISK: Duration = Duration::from_secs(5);

pub(super) fn has_caught_up(node: NodeId, group: &Group, env: &Env) -> bool {
    let is_close =
        group.progress_of(node).is_some_and(|it| it.matched + CAUGHT_UP_ENTRIES >= group.applied());
    // A follower that has returned to an idle queue is sent no entry, and so is never taken out of probing.
    let has_all = group.progress_of(node).is_some_and(|it| it.matched == group.last_index());
    (has_all || is_close && group.is_replicating_to(node)) && env.is_sound(node)
}

/// The next single step. A member that is still there goes only when all the wanted ones vote, so the queue never has
/// fewer copies on the way.
pub(super) fn next_change(group: &Group, env: &Env) -> Option<RoleChange> {
    let (roles, wanted, topology) = (group.roles(), &env.replicas.wanted, &env.cx.shard.topology);
    let leaves_majority = |node| {
        let mut rest = roles.clone();
        rest.apply(RoleChange::Remove(node));
        rest.has_majority(|voter| env.is_sound(voter))
    };
    let is_complete = wanted.iter().all(|node| roles.voters.contains(node));
    let may_go = |&node: &NodeId| {
        (is_complete || roles.learners.contains(&node) || topology.is_former_member(node))
            && leaves_majority(node)
    };
    let unwanted = roles.members().filter(|node| !wanted.contains(node) && *node != env.local()).find(may_go);
    let caught_up = || roles.learners.iter().copied().find(|&node| has_caught_up(node, group, env));
    let missing = || wanted.iter().copied().find(|&node| !roles.has(node));
    (unwanted.map(RoleChange::Remove))
        .or_else(|| caught_up().map(RoleChange::Promote))
        .or_else(|| missing().map(RoleChange::AddLearner))
}

/// The voter that should take over, if this node should not go on leading and one can. A leader that has not
/// `settled` stays even if another node reaches more.
pub(super) fn successor(settled: bool, group: &Group, env: &Env) -> Option<NodeId> {
    let (local, wanted) = (env.local(), &env.replicas.wanted);
    let is_unfit =
        env.cx.shard.stopping || group.unsaved_for(env.now()).is_some_and(|wait| wait >= HUNG_DISK);
    let is_unwelcome = |node| env.is_draining(node) || !wanted.contains(&node);
    let is_better = |&node: &NodeId| {
        is_unfit
            || !is_unwelcome(node) && (is_unwelcome(local) || settled && env.shared.links.reaches_more(node))
    };
    let voters = group.roles().voters.iter().copied().filter(|&node| node != local).filter(is_better);
    let able = voters
        .filter(|&node| has_caught_up(node, group, env) && !env.shared.links.status_of(node).is_stopping);
    // Among equals the choice differs from queue to queue, so that one node does not inherit them all.
    able.min_by_key(|&node| {
        (is_unwelcome(node), (node.0 ^ env.queue().0).wrapping_mul(0x9e37_79b9_7f4a_7c15))
    })
}
