//! Moving messages into runs, and from many runs into one, a step at a time.

use super::run::{Part, Run};
use super::wait::Wait;
use super::{MESSAGES_PER_STEP, Runs};
use crate::context::Context;
use crate::forward::{Loading, StoredMessage};
use crate::store::{LaneId, LaneRole, LaneSummary, Seq, Store};
use crate::types::QueueId;

/// How many runs are merged into one.
const FAN_IN: usize = 8;
/// A merge that has had to wait takes up to so many. No run is added while a tier has as many.
const MAX_FAN_IN: usize = 2 * FAN_IN;
/// Due messages are merged once there is one for each so many bytes of a step, which is usually 1,024 of them.
const STEP_BYTES_PER_DUE: usize = 1024;

/// Messages that wait in one of the owner's lanes and should move to a run, in the order of their numbers.
pub(crate) struct Excess<I> {
    pub priority: u8,
    pub lane: LaneId,
    pub seqs: I,
}

/// What one step came to.
#[derive(Debug, Default)]
pub(crate) struct Moved {
    /// Those of the excess that are in a run, and no longer in their lane.
    pub messages: Vec<StoredMessage>,
    pub has_more: bool,
}

/// Runs of one priority whose lengths are within a factor of [`FAN_IN`]. Each tier has one merge at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Tier {
    priority: u8,
    level: u32,
}

impl Tier {
    /// `None` if the run has nothing left to merge.
    fn of(run: &Run) -> Option<Self> {
        Some(Self { priority: run.priority(), level: run.len(Part::Waiting).checked_ilog(FAN_IN as u64)? })
    }
}

/// It moves one part of each of its sources, to the same part of a new run.
#[derive(Debug)]
pub(super) struct Merge {
    part: Part,
    priority: u8,
    /// `None` for due parts, which are merged whatever their lengths.
    tier: Option<Tier>,
    sources: Vec<LaneId>,
    target: Option<LaneId>,
}

impl Merge {
    /// Whether no other waiting messages may be added to `run`, or moved from it.
    fn has(&self, run: &Run) -> bool {
        self.target == Some(run.lane()) || self.part == Part::Waiting && self.sources.contains(&run.lane())
    }

    /// Lets go of a run that has been dropped, since another lane may be given its id.
    pub fn forget(&mut self, lane: LaneId) {
        self.sources.retain(|&source| source != lane);
        self.target.take_if(|target| *target == lane);
    }
}

impl Runs {
    /// Moves a batch of the `excess` here, and takes each merge a step further. Unless there is more to do at once,
    /// the `owner` is woken when there is.
    pub fn advance(
        &mut self,
        owner: QueueId,
        excess: Option<Excess<impl Iterator<Item = Seq>>>,
        shard: &mut Context,
        store: &mut Store,
    ) -> Moved {
        let mut moved = Moved::default();
        if store.is_disk_full() || shard.stopping {
            return moved;
        }
        let most_peers = self.most_peers();
        self.scattered = self.scattered.filter(|&priority| self.should_merge_due(priority, store));
        let wants_turn = most_peers >= FAN_IN || self.scattered.is_some() || !self.merges.is_empty();
        let has_turn = wants_turn && shard.disk_turns.merges.take(owner, shard.now.time);
        if has_turn {
            self.plan_merges();
            store.note_merging(owner);
        } else {
            shard.disk_turns.merges.end(owner);
        }
        let excess = excess.filter(|_| most_peers < MAX_FAN_IN);
        if excess.is_none() && !has_turn {
            return moved;
        }
        // What was fetched is used even in a congested store, since fetching it can be the very cause.
        let is_congested = store.is_congested();
        if !std::mem::take(&mut self.is_loading) && is_congested {
            shard.waiting_movers.insert(owner);
            return moved;
        }
        if let Some(excess) = excess {
            match self.take_in(excess, store) {
                Ok(messages) => moved = Moved { messages, has_more: true },
                Err(Loading) => self.is_loading = true,
            }
        }
        if has_turn {
            moved.has_more |= self.advance_merges(if is_congested { 1 } else { MESSAGES_PER_STEP }, store);
        }
        self.settle_taken(store);
        moved
    }

    /// The runs that are in no merge, by tier.
    fn idle_by_tier(&self) -> Vec<(Tier, LaneId)> {
        let idle = self.runs.iter().filter(|run| self.is_idle(run));
        let mut idle: Vec<_> = idle.filter_map(|run| Some((Tier::of(run)?, run.lane()))).collect();
        idle.sort_unstable();
        idle
    }

    /// The most idle runs that any tier has, or 0 if that is too few to matter.
    fn most_peers(&self) -> usize {
        if self.runs.len() < FAN_IN {
            return 0;
        }
        self.idle_by_tier().chunk_by(|one, other| one.0 == other.0).map(<[_]>::len).max().unwrap_or(0)
    }

    fn with_due(&self, priority: u8) -> impl Iterator<Item = &Run> {
        self.runs.iter().filter(move |run| run.priority() == priority && run.len(Part::Due) > 0)
    }

    fn should_merge_due(&self, priority: u8, store: &Store) -> bool {
        let due: u64 = self.with_due(priority).map(|run| run.len(Part::Due)).sum();
        !store.has_room_for_runs()
            && due >= (store.bytes_per_step() / STEP_BYTES_PER_DUE) as u64
            && self.with_due(priority).count() > 1
            && self.merges.iter().all(|merge| merge.part != Part::Due)
    }

    /// Starts the merges that are called for.
    fn plan_merges(&mut self) {
        if let Some(priority) = self.scattered.take() {
            let sources = self.with_due(priority).map(Run::lane).collect();
            self.merges.push(Merge { part: Part::Due, priority, tier: None, sources, target: None });
            self.last_recalled = None;
        }
        for peers in self.idle_by_tier().chunk_by(|one, other| one.0 == other.0) {
            let (priority, tier) = (peers[0].0.priority, Some(peers[0].0));
            if peers.len() >= FAN_IN && self.merges.iter().all(|merge| merge.tier != tier) {
                let sources = peers.iter().take(MAX_FAN_IN).map(|&(_, lane)| lane).collect();
                self.merges.push(Merge { part: Part::Waiting, priority, tier, sources, target: None });
            }
        }
    }

    /// Has each merge move up to `most` messages. Returns whether any of them need not wait for the store.
    fn advance_merges(&mut self, most: usize, store: &mut Store) -> bool {
        let mut has_more = false;
        for mut merge in std::mem::take(&mut self.merges) {
            let is_finished = self.merge(&mut merge, most, store);
            has_more |= is_finished.is_ok();
            if is_finished.is_err() {
                self.is_loading = true;
                self.fetch_sources(&merge, store);
            }
            if !matches!(is_finished, Ok(true)) {
                self.merges.push(merge);
            }
        }
        has_more
    }

    /// Asks for a step's worth of the blocks that `merge` needs next, so that it does not wait for them one by one.
    fn fetch_sources(&self, merge: &Merge, store: &mut Store) {
        let mut room = store.bytes_per_step();
        for run in self.runs.iter().filter(|run| merge.sources.contains(&run.lane())) {
            room -= run.prefetch(merge.part, room, store);
        }
    }

    fn is_idle(&self, run: &Run) -> bool {
        !self.merges.iter().any(|merge| merge.has(run))
    }

    /// Returns the index of a new run, which has the queue and priority of the lane `beside`.
    fn open_run(&mut self, priority: u8, beside: LaneId, store: &mut Store) -> usize {
        self.runs.push(Run::new(priority, store.open_beside(beside, LaneRole::Run), LaneSummary::default()));
        self.runs.len() - 1
    }

    /// Sorts as many of the first messages as are in memory, up to a step's worth, and moves them to one run.
    fn take_in(
        &mut self,
        Excess { priority, lane, seqs }: Excess<impl Iterator<Item = Seq>>,
        store: &mut Store,
    ) -> Result<Vec<StoredMessage>, Loading> {
        let (mut messages, mut copies, mut bytes) = (Vec::new(), Vec::new(), 0);
        for seq in seqs.take(MESSAGES_PER_STEP) {
            if !copies.is_empty()
                && (bytes >= store.bytes_per_step() || store.bytes_to_fetch(lane, seq).is_some())
            {
                break;
            }
            let wait = Wait::of(seq, store.mark(lane, seq));
            let is_in_doubt = store.may_have_lost_mark(lane, seq);
            let record = store.read(lane, seq).ok_or(Loading)?;
            bytes += record.size();
            messages.push(StoredMessage::of(lane, seq, record));
            copies.push((wait, wait.attach(record.message().repeated_if(is_in_doubt))));
        }
        copies.sort_unstable_by_key(|&(wait, _)| wait);
        let Some(&(first, _)) = copies.first() else { return Ok(messages) };

        let precedes = |run: &Run| run.priority() == priority && run.last().is_some_and(|last| last <= first);
        let earlier = self.runs.iter().enumerate().filter(|(_, run)| precedes(run) && self.is_idle(run));
        let closest = earlier.max_by_key(|(_, run)| run.last()).map(|(index, _)| index);
        let target = closest.unwrap_or_else(|| self.open_run(priority, lane, store));
        copies.iter().for_each(|(wait, copy)| self.runs[target].push(Part::Waiting, *wait, copy, store));
        messages.iter().for_each(|message| message.settle(store));
        Ok(messages)
    }

    /// Moves up to `most` messages. Returns whether the merge is finished.
    fn merge(&mut self, merge: &mut Merge, most: usize, store: &mut Store) -> Result<bool, Loading> {
        let mut target = self.runs.iter().position(|run| merge.target == Some(run.lane()));
        let sources = self.indices_where(|run| merge.sources.contains(&run.lane()));
        let mut bytes = 0;
        for _ in 0..most {
            let Some((source, wait)) = self.earliest(&sources, merge.part, store)? else {
                return Ok(true);
            };
            // Runs are counted one by one, so an earlier message may have become due since a later one moved.
            if merge.part == Part::Due && target.is_some_and(|target| self.runs[target].last() > Some(wait)) {
                return Ok(true);
            }
            let (wait, copy) = self.runs[source].take(merge.part, Wait::attach, store)?;
            let beside = self.runs[source].lane();
            let target = *target.get_or_insert_with(|| self.open_run(merge.priority, beside, store));
            merge.target = Some(self.runs[target].lane());
            self.runs[target].push(merge.part, wait, &copy, store);
            bytes += copy.record().size();
            if bytes >= store.bytes_per_step() {
                break;
            }
        }
        Ok(false)
    }
}
