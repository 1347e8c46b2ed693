//! Fetching a damaged block's messages from the other members, and answering their fetches.
//!
//! A follower asks until it has them, or they have been settled. A leader cannot wait for ever, since its consumers wait
//! with it. It drops the messages once every other member has said that it lacks them.

use std::time::Duration;

use super::env::Env;
use super::member::Group;
use super::packet::{MemberPacket, Packet};
use crate::store::DamagedBlock;
use crate::types::{NodeId, Time};

const RETRY: Duration = Duration::from_secs(1);
/// A member may lack a message only because it has yet to hear of the commit, so it is asked this many times.
const ROUNDS: u32 = 10;
/// A fetch that cannot be answered in this time is of a block that is damaged here too.
const LONGEST_LOAD: Duration = Duration::from_secs(5);

#[derive(Debug)]
struct Repair {
    serial: u64,
    block: DamagedBlock,
    rounds: u32,
    next_round: Time,
    lacking: Vec<NodeId>,
}

#[derive(Debug)]
struct Fetch {
    from: NodeId,
    serial: u64,
    block: Vec<u8>,
    until: Time,
}

#[derive(Debug, Default)]
pub(super) struct Mending {
    repairs: Vec<Repair>,
    begun: u64,
    fetches: Vec<Fetch>,
}

impl Mending {
    pub fn add(&mut self, block: DamagedBlock, now: Time) {
        self.begun += 1;
        self.repairs.push(Repair {
            serial: self.begun,
            block,
            rounds: 0,
            next_round: now,
            lacking: Vec::new(),
        });
    }

    pub fn handle_fetch(&mut self, from: NodeId, serial: u64, block: &[u8], now: Time) {
        if self.fetches.iter().all(|fetch| (fetch.from, fetch.serial) != (from, serial)) {
            self.fetches.push(Fetch { from, serial, block: block.into(), until: now + LONGEST_LOAD });
        }
    }

    pub fn handle_fetched(&mut self, from: NodeId, serial: u64, copy: &[u8], env: &mut Env) {
        let Some(index) = self.repairs.iter().position(|repair| repair.serial == serial) else { return };
        let repair = &mut self.repairs[index];
        if env.cx.store.mend(&repair.block, copy) {
            let damage = repair.block.damage();
            tracing::warn!(
                "{} is damaged at byte {}; the messages of {} that were there have been fetched from another node",
                damage.path,
                damage.bytes.start,
                env.def
            );
            env.cx.shard.stats.replication.mended_blocks += 1;
            self.repairs.swap_remove(index);
        } else if !repair.lacking.contains(&from) {
            repair.lacking.push(from);
        }
    }

    pub fn advance(&mut self, group: &Group, env: &mut Env) {
        let (queue, now, local) = (env.queue(), env.now(), env.local());
        self.fetches.retain(|fetch| {
            let copy =
                env.cx.store.copy_block(queue, &fetch.block).or_else(|| (fetch.until <= now).then(Vec::new));
            let Some(copy) = copy else { return true };
            env.send(fetch.from, &Packet::Member(MemberPacket::Fetched(fetch.serial)), [&copy[..]]);
            false
        });
        let others = group.roles().members().filter(|&node| node != local);
        for mut repair in Vec::from_iter(self.repairs.extract_if(.., |repair| repair.next_round <= now)) {
            let Some(block) = env.cx.store.describe_block(&repair.block) else { continue };
            let is_hopeless =
                others.clone().all(|node| repair.lacking.contains(&node) && repair.rounds >= ROUNDS);
            if is_hopeless && group.is_leader() {
                env.cx.store.give_up_on(repair.block);
                continue;
            }
            for node in others.clone() {
                env.send(node, &Packet::Member(MemberPacket::Fetch(repair.serial)), [&block[..]]);
            }
            (repair.rounds, repair.next_round) = (repair.rounds.saturating_add(1), now + RETRY);
            self.repairs.push(repair);
        }
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.repairs
            .iter()
            .map(|repair| repair.next_round)
            .chain(self.fetches.iter().map(|fetch| fetch.until))
            .min()
    }
}
