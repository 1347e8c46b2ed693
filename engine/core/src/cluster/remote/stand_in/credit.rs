//! A stand-in's credit with its node, for each queue and for all together.
//!
//! The stand-in sends whatever reaches it. When a window is spent, it has the node's shards pause those who publish
//! there. That word travels ahead of the shard's own credit, so no more than that credit can follow it.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use crate::budget::portion_of;
use crate::cluster::codec::Violation;
use crate::context::{Alarm, Context};
use crate::link::{Command, Pause, RemoteTarget};
use crate::types::{NodeId, QueueId};

/// In the budget's parts. A queue's window is a portion of what is left of it, and twice as much pauses all of them.
const ALLOWANCE: usize = 4;
const MIN_WINDOW: u64 = 4 << 10;
const MAX_WINDOW: u64 = 1 << 20;

/// A queue, or with `None` the whole node, to which direct replies are charged alone.
type Account = Option<QueueId>;

#[derive(Debug)]
pub(super) struct Credit {
    node: NodeId,
    /// Only for accounts that have spent something.
    spent: FxHashMap<Account, u64>,
    total: u64,
    paused: BTreeSet<Account>,
    /// The other node's.
    alarm: Option<Alarm>,
}

impl Credit {
    pub fn new(node: NodeId) -> Self {
        Self { node, spent: FxHashMap::default(), total: 0, paused: BTreeSet::new(), alarm: None }
    }

    pub fn has_paused_any(&self) -> bool {
        !self.paused.is_empty()
    }

    pub fn spend(&mut self, account: Account, bytes: u64, shard: &mut Context) {
        *self.spent.entry(account).or_default() += bytes;
        self.total += bytes;
        for account in [account, None] {
            if self.is_spent(account, shard) && self.paused.insert(account) {
                self.announce(account, Some(self.pause()), shard);
            }
        }
    }

    /// [`Self::resume`] should follow.
    pub fn add(&mut self, account: Account, bytes: u64) -> Result<(), Violation> {
        let left = self.spent.remove(&account).and_then(|spent| spent.checked_sub(bytes));
        let left = left.ok_or(Violation("it gave credit that was not spent"))?;
        if left > 0 {
            self.spent.insert(account, left);
        }
        self.total -= bytes;
        Ok(())
    }

    /// Under an alarm the whole node is paused, so that its publishers are told why.
    pub fn set_alarm(&mut self, alarm: Option<Alarm>, shard: &mut Context) {
        self.alarm = alarm;
        self.paused.insert(None);
        self.paused.iter().for_each(|&account| self.announce(account, Some(self.pause()), shard));
    }

    fn pause(&self) -> Pause {
        self.alarm.map_or(Pause::Credit, Pause::Alarm)
    }

    fn is_spent(&self, account: Account, shard: &Context) -> bool {
        let allowance = shard.budget.ceiling(ALLOWANCE) as u64;
        if account.is_none() {
            return self.total >= 2 * allowance || self.alarm.is_some();
        }
        let window = portion_of(allowance.saturating_sub(self.total) as usize) as u64;
        self.spent.get(&account).is_some_and(|&spent| spent >= window.clamp(MIN_WINDOW, MAX_WINDOW))
    }

    /// Lets the publishers go on that have credit again.
    pub fn resume(&mut self, shard: &mut Context) {
        let mut paused = std::mem::take(&mut self.paused);
        paused.retain(|&account| {
            let is_spent = self.is_spent(account, shard);
            if !is_spent {
                self.announce(account, None, shard);
            }
            is_spent
        });
        self.paused = paused;
    }

    /// For a link that is lost.
    pub fn reset(&mut self, shard: &mut Context) {
        self.paused.iter().for_each(|&account| self.announce(account, None, shard));
        *self = Self::new(self.node);
    }

    fn announce(&self, queue: Account, pause: Option<Pause>, shard: &mut Context) {
        let target = RemoteTarget { via: shard.outbox.home(), node: Some(self.node), queue };
        shard.outbox.broadcast(|| Command::Pause(target, pause));
    }
}
