//! How far a leader's followers have got: what that means for its tail, its heartbeats and its publishers.
//!
//! The tail keeps an entry until every sound follower has it. If that makes the tail too long, publishers wait for a
//! follower that is still making progress. One that is not, or is not sound, is left behind, and later gets a transfer.

use std::time::Duration;

use super::transfer::Transfer;
use crate::budget::{Budget, portion_of};
use crate::cluster::codec::Violation;
use crate::cluster::replicated::env::Env;
use crate::cluster::replicated::member::Group;
use crate::cluster::replicated::packet::{MemberPacket, TransferId};
use crate::types::{NodeId, Time};

/// The time between heartbeats, which are sent only while a follower has something to learn.
const HEARTBEAT: Duration = Duration::from_millis(100);
/// Publishers wait no longer than this for a follower that makes no progress.
pub(super) const PATIENCE: Duration = Duration::from_secs(1);
/// What all the tails of a shard may take: so many of the budget's parts, and no more than so many bytes.
const TAIL_PARTS: usize = 8;
const MAX_TAIL_BYTES: usize = 64 << 20;
/// How many transfers a shard carries out at once.
pub(in crate::cluster::replicated) const MAX_TRANSFERS: usize = 8;

#[derive(Debug)]
struct Follower {
    node: NodeId,
    /// The last entry that it has, or has been sent an outline of.
    position: u64,
    /// When it last moved on, or lacked nothing that was committed.
    progressed: Time,
    transfer: Option<Box<Transfer>>,
}

#[derive(Debug, Default)]
pub(super) struct Followers {
    all: Vec<Follower>,
    transfers_begun: u64,
    /// The applied index and the start of the tail at the last heartbeat that found every follower up to date.
    told: (u64, u64),
    next_heartbeat: Option<Time>,
    holds_publishers: bool,
}

impl Followers {
    pub fn holds_publishers(&self) -> bool {
        self.holds_publishers
    }

    pub fn transfers(&self) -> usize {
        self.all.iter().filter(|follower| follower.transfer.is_some()).count()
    }

    pub fn next_deadline(&self) -> Option<Time> {
        let transfers = self.all.iter().filter_map(|follower| follower.transfer.as_ref());
        transfers.map(|transfer| transfer.next_deadline()).chain(self.next_heartbeat).min()
    }

    /// The node's link is sound again, and may have lost anything.
    pub fn handle_return(&mut self, node: NodeId, group: &mut Group, now: Time) {
        if let Some(follower) = self.all.iter_mut().find(|follower| follower.node == node) {
            (follower.transfer, follower.progressed) = (None, now);
            group.probe(node);
            group.send_heartbeats();
            self.told = (0, 0);
        }
    }

    pub fn handle(
        &mut self,
        from: NodeId,
        packet: &MemberPacket,
        data: &[u8],
        now: Time,
    ) -> Result<(), Violation> {
        let follower = self.all.iter_mut().find(|follower| follower.node == from);
        follower
            .and_then(|it| it.transfer.as_mut())
            .map_or(Ok(()), |transfer| transfer.handle(packet, data, now))
    }

    /// `proposed` counts the bytes of this leader's entries.
    pub fn advance(&mut self, group: &mut Group, proposed: u64, env: &mut Env) {
        self.follow_roles(group, env);
        let (now, applied) = (env.now(), group.applied());
        let (mut keep_after, mut keep_for_quick, mut is_any_behind) = (applied, applied, false);
        self.holds_publishers = false;
        for index in 0..self.all.len() {
            let (node, compacted) = (self.all[index].node, group.tail().compacted().0);
            let Some(progress) = group.progress_of(node).filter(|_| env.is_sound(node)) else {
                self.all[index].transfer = None;
                continue;
            };
            let matched = progress.matched;
            if progress.next_idx > compacted {
                self.all[index].transfer = None;
            } else if !self.advance_transfer(index, group, proposed, env) {
                continue;
            }
            let follower = &mut self.all[index];
            if matched > follower.position {
                // No heartbeat so far can have told it that these entries are committed.
                self.told = (0, 0);
            }
            if matched > follower.position || matched >= applied {
                (follower.position, follower.progressed) = (matched, now);
            }
            is_any_behind |= matched < group.last_index();
            keep_after = keep_after.min(follower.position);
            if now < follower.progressed + PATIENCE {
                keep_for_quick = keep_for_quick.min(follower.position);
            }
        }
        group.compact(keep_after);
        if is_tail_too_long(group, env) {
            group.compact(keep_for_quick);
            // A follower keeps what it has not synced in memory, so one that is left behind is sent no more.
            let left_behind = self.all.iter().filter(|follower| follower.position < keep_for_quick);
            left_behind.for_each(|follower| group.probe(follower.node));
            self.holds_publishers |= is_tail_too_long(group, env);
        }
        self.beat(is_any_behind, group, now);
    }

    fn follow_roles(&mut self, group: &Group, env: &Env) {
        self.all.retain(|follower| group.roles().has(follower.node));
        for node in group.roles().members().filter(|&node| node != env.local()) {
            if self.all.iter().all(|follower| follower.node != node) {
                self.all.push(Follower { node, position: 0, progressed: env.now(), transfer: None });
            }
        }
    }

    /// For a follower that needs entries from before the tail. Returns whether it has now been sent an outline.
    fn advance_transfer(&mut self, index: usize, group: &mut Group, proposed: u64, env: &mut Env) -> bool {
        let follower = &mut self.all[index];
        if follower.transfer.take_if(|transfer| transfer.has_timed_out(env.now())).is_some() {
            env.shared.awaiting_transfer.insert(env.def.address.id);
            return false;
        }
        let Some(transfer) = &mut follower.transfer else {
            if env.shared.usage.transfers >= MAX_TRANSFERS {
                env.shared.awaiting_transfer.insert(env.def.address.id);
            } else {
                self.transfers_begun += 1;
                let id = TransferId { term: group.term(), serial: self.transfers_begun };
                follower
                    .transfer
                    .insert(Transfer::begin(follower.node, id, proposed, env.now()))
                    .survey(group, env);
            }
            return false;
        };
        transfer.survey(group, env);
        let is_done = transfer.advance(env);
        self.holds_publishers |= !is_done && transfer.is_falling_behind(proposed, env.now());
        if is_done {
            group.note_outline_sent(follower.node, group.applied());
            (follower.transfer, follower.position, follower.progressed) = (None, group.applied(), env.now());
        }
        is_done
    }

    /// Entries do not carry every commit, so the last one needs a heartbeat.
    fn beat(&mut self, is_any_behind: bool, group: &mut Group, now: Time) {
        let news = (group.applied(), group.tail().compacted().0);
        if self.next_heartbeat.take_if(|due| *due <= now).is_some() {
            group.send_heartbeats();
            self.told = if is_any_behind { (0, 0) } else { news };
        }
        if (is_any_behind || self.told != news) && !self.all.is_empty() {
            self.next_heartbeat.get_or_insert(now + HEARTBEAT);
        }
    }
}

pub(in crate::cluster::replicated) fn tail_allowance(budget: &Budget) -> usize {
    budget.ceiling(TAIL_PARTS).min(MAX_TAIL_BYTES)
}

/// Only applied entries count, since the stand-ins' windows bound the others.
fn is_tail_too_long(group: &Group, env: &Env) -> bool {
    let allowance = tail_allowance(&env.cx.shard.budget);
    group.tail().bytes_through(group.applied()) > portion_of(allowance.saturating_sub(env.shared.usage.tails))
}
