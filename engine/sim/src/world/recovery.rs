//! The end of an outage. It comes once the cluster has been whole for a while, and the cluster must be whole by the time
//! that an outage may last.

use std::time::Duration;

use leveret_core::types::{QueueId, Time};

use super::World;
use super::restart::name_of;
use super::schedule::WorldStep;

const LOOK_EVERY: Duration = Duration::from_millis(250);
/// Time for what was held up to go through: a lost packet, a forwarder's retry, or a consumer's claim on a new leader.
const SETTLES_WITHIN: Duration = Duration::from_millis(1500);
const ELECTS_WITHIN: Duration = Duration::from_secs(2);
/// The manual says that further members do not vote.
const MAX_VOTERS: usize = 5;

#[derive(Default)]
pub struct Recovery {
    /// `None` while some data may have fewer copies than the cluster wants, so that it could not survive a lost disk.
    pub all_copies_since: Option<Time>,
    /// Since when the nodes have been whole, and their queues too.
    linked_since: Option<Time>,
    whole_since: Option<Time>,
    /// The last queue that had been declared when the nodes became whole. Later ones may still be electing their first leaders.
    newest_queue: Option<QueueId>,
    look_due: bool,
}

impl World {
    pub(super) fn await_recovery(&mut self) {
        (self.recovery.linked_since, self.recovery.whole_since) = (None, None);
        self.look_again();
    }

    fn look_again(&mut self) {
        if !std::mem::replace(&mut self.recovery.look_due, true) {
            let at = (self.env.now + LOOK_EVERY).min(self.env.history.outages.end());
            self.schedule.add(at, WorldStep::LookForRecovery);
        }
    }

    pub(super) fn look_for_recovery(&mut self) {
        self.check_progress();
        let (now, outages) = (self.env.now, &self.env.history.outages);
        self.recovery.look_due = false;
        if now >= outages.end() {
            self.recovery.all_copies_since.get_or_insert(now);
            return self.assert_whole();
        }
        if now < outages.faults_end() {
            return self.await_recovery();
        }
        if self.find_flaw().is_some() {
            self.end_drains();
            return self.await_recovery();
        }
        let linked_since = self.network.last_break().max(*self.recovery.linked_since.get_or_insert(now));
        if self.recovery.linked_since == Some(now) {
            self.recovery.newest_queue = self.newest_queue();
        }
        let leaderless = self.find_leaderless(|queue| self.is_new(queue));
        assert!(
            leaderless.is_none() || now < linked_since + ELECTS_WITHIN,
            "no leader is elected: {leaderless:?}"
        );
        if leaderless.or_else(|| self.find_short_of_replicas(|queue| self.is_new(queue))).is_some() {
            self.recovery.whole_since = None;
            return self.look_again();
        }
        self.recovery.all_copies_since.get_or_insert(now);
        let since = *self.recovery.whole_since.get_or_insert(now);
        if since.max(self.network.last_break()) + SETTLES_WITHIN <= now && self.expose_backup(since) {
            self.env.trace(format_args!("the outage is over"));
            self.env.history.outages.close(now);
        } else {
            self.look_again();
        }
    }

    pub(super) fn wait_for_recovery(&mut self) {
        while self.step_by(self.env.history.outages.end()) {}
    }

    pub(super) fn assert_whole(&self) {
        if !self.is_clustered() {
            return;
        }
        if let Some(flaw) =
            self.find_flaw().or_else(|| self.find_short_of_replicas(|queue| self.is_new(queue)))
        {
            panic!("the cluster has not recovered: {flaw}");
        }
    }

    fn is_new(&self, queue: QueueId) -> bool {
        Some(queue) > self.recovery.newest_queue
    }

    /// In a whole cluster every node runs, holds its lease and reaches the same members, of whom enough vote.
    fn find_flaw(&self) -> Option<String> {
        let expected = Vec::from_iter(self.members.iter().map(|&node| (name_of(node), true)));
        self.members.iter().find_map(|&node| {
            if !self.brokers.is_awake(node) || self.brokers[node].stop.is_some() {
                return Some(format!("node {node} does not run"));
            }
            let status = self.brokers[node].control.cluster_status()?;
            let mut members = Vec::from_iter(
                status.members.iter().map(|it| (it.name.clone(), it.running && !it.is_draining)),
            );
            members.sort_unstable();
            let voters = status.members.iter().filter(|member| member.voter).count();
            let is_whole = status.serving && members == expected && voters == expected.len().min(MAX_VOTERS);
            (!is_whole).then(|| format!("node {node} says {status:?}"))
        })
    }
}
