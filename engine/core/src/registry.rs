//! The connections or the queues of a shard, with which of them have work to do and when.
//!
//! A member is *woken* by a command or by its timer. The shard then takes each woken member in turn and runs it.

use std::collections::{BTreeSet, VecDeque};
use std::hash::Hash;

use rustc_hash::FxHashMap;
use slab::Slab;

use crate::types::Time;

struct Member<K, V> {
    key: K,
    value: Box<V>,
    is_woken: bool,
    timer: Option<Time>,
}

pub(crate) struct Registry<K, V> {
    /// A member keeps its index, so that a report can go through them a page at a time.
    members: Slab<Member<K, V>>,
    indices: FxHashMap<K, usize>,
    /// Those that have been woken since they last ran, in that order.
    woken: VecDeque<K>,
    timers: BTreeSet<(Time, K)>,
}

impl<K, V> Default for Registry<K, V> {
    fn default() -> Self {
        Self {
            members: Slab::new(),
            indices: FxHashMap::default(),
            woken: VecDeque::new(),
            timers: BTreeSet::new(),
        }
    }
}

impl<K: Copy + Ord + Hash, V> Registry<K, V> {
    pub fn len(&self) -> usize {
        self.members.len()
    }

    pub fn insert(&mut self, key: K, value: V) {
        let index = self.members.insert(Member { key, value: Box::new(value), is_woken: true, timer: None });
        assert!(self.indices.insert(key, index).is_none(), "a key has one member at a time");
        self.woken.push_back(key);
    }

    pub fn remove(&mut self, key: K) -> Option<V> {
        let member = self.members.remove(self.indices.remove(&key)?);
        if let Some(timer) = member.timer {
            self.timers.remove(&(timer, key));
        }
        Some(*member.value)
    }

    #[inline]
    pub fn get(&self, key: K) -> Option<&V> {
        Some(&self.members[*self.indices.get(&key)?].value)
    }

    /// This is the way to change a member, so that no change goes without a run.
    #[inline]
    pub fn wake(&mut self, key: K) -> Option<&mut V> {
        let member = &mut self.members[*self.indices.get(&key)?];
        if !std::mem::replace(&mut member.is_woken, true) {
            self.woken.push_back(key);
        }
        Some(&mut member.value)
    }

    pub fn wake_all(&mut self) -> impl Iterator<Item = &mut V> {
        self.members.iter_mut().map(|(_, member)| {
            if !std::mem::replace(&mut member.is_woken, true) {
                self.woken.push_back(member.key);
            }
            &mut *member.value
        })
    }

    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.members.iter().map(|(_, member)| &*member.value)
    }

    /// Visits members from index `from` on, until the costs that `visit` returns add up to `budget`.
    /// Returns the index to go on from, if any are left.
    pub fn page(
        &mut self,
        from: usize,
        mut budget: usize,
        mut visit: impl FnMut(&mut V) -> usize,
    ) -> Option<usize> {
        for index in from..self.members.capacity() {
            let Some(member) = self.members.get_mut(index) else { continue };
            if budget == 0 {
                return Some(index);
            }
            budget = budget.saturating_sub(visit(&mut member.value));
        }
        None
    }

    pub fn is_woken(&self, key: K) -> bool {
        self.indices.get(&key).is_some_and(|&index| self.members[index].is_woken)
    }

    pub fn woken(&self) -> usize {
        self.woken.len()
    }

    /// Takes the one that was woken first.
    pub fn next_woken(&mut self) -> Option<K> {
        self.woken.pop_front()
    }

    /// `work` returns when the member must run again, if nothing wakes it sooner.
    pub fn run(&mut self, key: K, work: impl FnOnce(&mut V) -> Option<Time>) {
        let Some(&index) = self.indices.get(&key) else { return };
        let member = &mut self.members[index];
        member.is_woken = false;
        // A timer is moved only to an earlier time. One that fires too soon finds nothing to do and is set
        // again, which costs less than moving it at every run.
        if let Some(deadline) = work(&mut member.value)
            && member.timer.is_none_or(|timer| deadline < timer)
        {
            if let Some(later) = member.timer.replace(deadline) {
                self.timers.remove(&(later, key));
            }
            self.timers.insert((deadline, key));
        }
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.timers.first().map(|&(deadline, _)| deadline)
    }

    /// Wakes one whose time has come.
    pub fn next_due(&mut self, now: Time) -> Option<&mut V> {
        self.next_deadline().filter(|&deadline| deadline <= now)?;
        let (_, key) = self.timers.pop_first()?;
        self.members[self.indices[&key]].timer = None;
        self.wake(key)
    }
}
