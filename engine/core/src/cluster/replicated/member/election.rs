//! When a member that does not lead campaigns.
//!
//! It trusts its leader for as long as the link has been sound since it last heard from it, and needs no timer
//! meanwhile. Without a leader, the voters campaign one after another, in an order that differs from queue to queue.
//! Each first asks whether it would win, so a needless campaign unseats nobody, and prompts the leader to speak up.

use std::time::Duration;

use super::group::Group;
use crate::cluster::replicated::env::Env;
use crate::cluster::replicated::links::Epoch;
use crate::types::{NodeId, Time};

/// The time between two voters' campaigns.
const STAGGER: Duration = Duration::from_millis(50);
/// How long the first campaign is given. Each one after it is given twice as long, up to the longest.
const FIRST_WAIT: Duration = Duration::from_millis(100);
const LONGEST_WAIT: Duration = Duration::from_secs(2);
/// A real vote needs syncs, so it is given this many times as long.
const VOTE_FACTOR: u32 = 4;
/// How long the others leave a new queue to the node on which it was declared, and a draining node leaves any to them.
const DEFERENCE: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(super) struct Election {
    heard: Epoch,
    /// The term and the links' epoch when it last advanced.
    term: u64,
    epoch: Epoch,
    /// Each since it last had a leader.
    campaigns: u32,
    terms: u32,
    due: Option<Time>,
}

impl Election {
    pub fn new(term: u64) -> Self {
        Self { term, ..Self::default() }
    }

    pub fn note_leader_heard(&mut self, env: &Env) {
        self.heard = env.shared.links.epoch();
    }

    /// A candidate's log is behind this one, so it is no use waiting for that to win.
    pub fn hurry(&mut self, now: Time) {
        if self.campaigns == 0 {
            self.due = self.due.map(|due| due.min(now));
        }
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.due
    }

    pub fn check_leader(&self, group: &mut Group, env: &Env) {
        if group.leader().is_some_and(|leader| !env.shared.links.is_sound_since(leader, self.heard)) {
            group.forget_leader();
        }
    }

    pub fn advance(&mut self, group: &mut Group, env: &Env) {
        self.check_leader(group, env);
        let is_new_term = std::mem::replace(&mut self.term, group.term()) != group.term();
        let links_have_changed = std::mem::replace(&mut self.epoch, env.shared.links.epoch()) != self.epoch;
        let can_win = group.is_voter() && group.roles().has_majority(|node| env.is_sound(node));
        if group.leader().is_some() || !can_win || env.cx.shard.stopping {
            (self.due, self.campaigns, self.terms) = (None, 0, 0);
            return;
        }
        if links_have_changed && self.campaigns > 1 {
            (self.due, self.campaigns) = (None, 0);
        }
        let (now, delay) = (env.now(), delay(group, env));
        if is_new_term {
            // The campaigns that nobody heard say nothing of how long a vote takes.
            self.terms += 1;
            self.campaigns = self.campaigns.min(self.terms);
            self.due = Some(now + (self.wait() * VOTE_FACTOR).min(LONGEST_WAIT) + delay);
        }
        if *self.due.get_or_insert(now + delay) > now {
            return;
        }
        self.due = Some(now + self.wait() + delay);
        // While the last vote is being saved, another campaign could only spoil it.
        if group.unsaved_for(now).is_none() {
            group.campaign();
            self.campaigns += 1;
        }
    }

    fn wait(&self) -> Duration {
        (FIRST_WAIT * (1 << self.campaigns.min(8))).min(LONGEST_WAIT)
    }
}

/// How long this node lets the other voters go first.
fn delay(group: &Group, env: &Env) -> Duration {
    let (local, voters) = (env.local(), &group.roles().voters);
    let is_new = group.term() == 1;
    if is_new && env.def.home == local {
        return Duration::ZERO;
    }
    let can_lead = |&node: &NodeId| env.is_sound(node) && !env.shared.links.status_of(node).is_stopping;
    let candidates: Vec<_> = voters.iter().copied().filter(can_lead).collect();
    let place = candidates.iter().position(|&node| node == local).unwrap_or(0);
    let rank = (place + (env.queue().0 % candidates.len().max(1) as u64) as usize) % candidates.len().max(1);
    let defers = is_new && voters.contains(&env.def.home) || env.is_draining(local) && candidates.len() > 1;
    STAGGER * rank as u32 + if defers { DEFERENCE } else { Duration::ZERO }
}
