//! Waits for a flow's last messages, and decides what became of those that do not come.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use super::context::Phase;
use super::flow::{OUTAGE, QUIET, RunningFlow};
use super::shared::Shared;
use crate::client::Admin;
use crate::clock::{self, MILLISECOND, NEVER, Nanos, SECOND, nanos};
use crate::ledger::account::QueueAccount;

const WIDEN_AFTER: Nanos = 300 * MILLISECOND;
/// Someone who has asked to stop does not want to wait.
const DRAIN_WHEN_STOPPED: Nanos = 1500 * MILLISECOND;

/// What became of the messages that no consumer has.
#[derive(Default)]
pub(super) struct DrainResult {
    pub lost: u64,
    pub unaccounted: u64,
    /// The part of `unaccounted` that the consumers of another process may have finished.
    pub left_to_others: u64,
    /// Whether some producer never learned which of its messages the broker had taken.
    pub producers_cut_off: bool,
    pub failure: Option<String>,
    /// Empty unless the run is one of several instances.
    pub accounts: Vec<QueueAccount>,
}

/// The flow must have entered [`Phase::Drain`] at `began`.
pub(super) fn drain(flow: &mut RunningFlow, began: Nanos, stop: &AtomicBool) -> DrainResult {
    let shared = flow.shared;
    let mut deadline = began + nanos(shared.scenario.drain_time);
    let (mut quiet_since, mut widen_at) = (began, began + WIDEN_AFTER);
    loop {
        let now = clock::now();
        let disconnected_for = flow.disconnected_for(now);
        let producers_finished = shared.all_producers_finished();
        // Other instances may still be sending, or may have taken what this one sent.
        let has_all = match shared.scenario.has_instances() {
            true => shared.quiet_for(began, now) >= QUIET,
            false => shared.is_all_delivered(),
        };
        if producers_finished && (shared.all_consumers_finished() || has_all) {
            return give_up(shared, disconnected_for, "no consumer of this run was left to take them");
        }
        if stop.load(Relaxed) {
            deadline = deadline.min(now + DRAIN_WHEN_STOPPED);
        }
        if now >= deadline || disconnected_for >= OUTAGE {
            if !producers_finished {
                shared.warn("the broker had not taken every message when the drain ended".into());
            }
            let result = give_up(shared, disconnected_for, "the drain was cut short");
            return DrainResult { producers_cut_off: !producers_finished, ..result };
        }
        if now >= widen_at {
            flow.enter(Phase::WideDrain);
            widen_at = NEVER;
        }

        if disconnected_for > 0 || !producers_finished {
            quiet_since = now;
        } else if !shared.scenario.has_instances()
            && now.saturating_sub(quiet_since.max(shared.last_own_arrival.load(Relaxed))) >= QUIET
        {
            if let Some(result) = find_losses(shared) {
                return result;
            }
            quiet_since = clock::now();
        }
        clock::pause_since(began);
    }
}

/// Counts whatever is outstanding as unaccounted for, not as lost.
fn give_up(shared: &Shared, disconnected_for: Nanos, why: &str) -> DrainResult {
    let mut result = DrainResult::default();
    let mut owed = 0;
    for (queue, outstanding) in shared.outstanding().enumerate() {
        owed += outstanding.owed();
        result.unaccounted += outstanding.owed() + outstanding.in_doubt;
        if shared.topology.is_shared(queue) {
            result.left_to_others += outstanding.owed();
        }
    }
    if owed > 0 && shared.scenario.consumer_channels() > 0 && !shared.scenario.has_instances() {
        shared.warn(format!("{owed} messages are unaccounted for: {why}"));
    }
    warn_of_doubt(shared, result.unaccounted - owed);
    if disconnected_for >= SECOND && shared.connected.load(Relaxed) == 0 {
        let reason = Admin::with(shared.endpoints, |_| Ok(())).err();
        result.failure = reason.map(|error| format!("the broker went away during the run: {error}"));
    }
    result
}

/// Calls lost what has not come and is not in its queue. Returns nothing if more may yet come.
fn find_losses(shared: &Shared) -> Option<DrainResult> {
    let asked = clock::now();
    let owing: Vec<_> = shared.outstanding().enumerate().filter(|(_, queue)| queue.owed() > 0).collect();
    let states = Admin::with(shared.endpoints, |admin| {
        let find = |&(queue, _): &(usize, _)| shared.topology.find(admin, queue);
        owing.iter().map(find).collect::<Result<Vec<_>, _>>()
    });
    // A broker that was frozen answers as it thaws, with deliveries close behind.
    thread::sleep(shared.scenario.network_delay + Duration::from_millis(200));
    let states = states.ok().filter(|_| shared.last_own_arrival.load(Relaxed) < asked)?;
    let others_flow = shared.last_arrival.load(Relaxed) >= asked;

    let mut result = DrainResult::default();
    for (&(queue, outstanding), state) in owing.iter().zip(states) {
        let ready = state.unwrap_or_default().ready;
        if ready > 0 && others_flow {
            return None;
        }
        let expected = if shared.topology.is_shared(queue) {
            shared.warn("a queue has other consumers, so loss cannot be told".into());
            result.left_to_others += outstanding.owed();
            0
        } else if shared.topology.may_withhold_requeued(queue) {
            outstanding.missing
        } else {
            outstanding.owed()
        };
        let lost = expected.saturating_sub(ready);
        result.lost += lost;
        result.unaccounted += outstanding.owed() - lost;
    }
    if result.unaccounted > 0 {
        shared.warn(format!(
            "{} messages are unaccounted for: they are still queued, or were requeued to a queue \
             that may delay or dead-letter them",
            result.unaccounted
        ));
    }
    let in_doubt = shared.outstanding().map(|queue| queue.in_doubt).sum();
    warn_of_doubt(shared, in_doubt);
    result.unaccounted += in_doubt;
    Some(result)
}

fn warn_of_doubt(shared: &Shared, in_doubt: u64) {
    if in_doubt > 0 {
        shared.warn(format!(
            "{in_doubt} messages are unaccounted for: they went without confirms over a connection that broke"
        ));
    }
}

/// What this instance knows of each queue, with what the broker says is left there.
pub(super) fn close_accounts(shared: &Shared) -> Vec<QueueAccount> {
    let mut accounts = shared.accounts();
    let counted = Admin::with(shared.endpoints, |admin| {
        for (queue, account) in accounts.iter_mut().enumerate() {
            account.ready = Some(shared.topology.find(admin, queue)?.unwrap_or_default().ready);
        }
        Ok(())
    });
    if let Err(error) = counted {
        shared.warn(format!("the queues could not be counted at the end: {error}"));
    }
    accounts
}
