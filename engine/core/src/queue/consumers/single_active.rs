//! Single active consumers: who gets the messages, and who is next.

use std::cmp::Reverse;

use super::Consumers;
use super::holder::{Holder, Role};
use crate::link::HolderKey;
use crate::queue::rules::Rules;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum ActiveConsumer {
    #[default]
    None,
    Serving(HolderKey),
    /// A consumer of higher priority is waiting. This one gets no more, and hands over once it has settled all.
    HandingOver(HolderKey),
}

/// The consumer of highest priority comes first, and among equals the one that subscribed first.
fn rank(holder: &Holder) -> (Reverse<i64>, u64) {
    (Reverse(holder.options().priority), holder.serial())
}

impl Consumers {
    /// Activates a consumer that has just joined as a standby, if there is no active one or it outranks that.
    pub(super) fn activate_if_first(&mut self, newcomer: HolderKey, rules: &Rules) {
        match self.active {
            ActiveConsumer::None => self.activate_next(),
            ActiveConsumer::Serving(active)
                if rules.priority_preempts && rank(&self[newcomer]) < rank(&self[active]) =>
            {
                self.holder_mut(active).role = Role::Standby;
                self.active = ActiveConsumer::HandingOver(active);
                self.hand_over_if_idle(active);
            }
            _ => {}
        }
    }

    #[inline]
    pub(super) fn hand_over_if_idle(&mut self, key: HolderKey) {
        if self.active == ActiveConsumer::HandingOver(key) && self[key].holds_nothing() {
            self.activate_next();
        }
    }

    pub(super) fn replace_if_active(&mut self, gone: HolderKey) {
        if matches!(self.active, ActiveConsumer::Serving(key) | ActiveConsumer::HandingOver(key) if key == gone)
        {
            self.activate_next();
        }
    }

    fn activate_next(&mut self) {
        let standbys = self.iter().filter(|(_, holder)| holder.role == Role::Standby);
        let next = standbys.min_by_key(|(_, holder)| rank(holder));
        self.active = next.map_or(ActiveConsumer::None, |(key, _)| ActiveConsumer::Serving(key));
        if let ActiveConsumer::Serving(key) = self.active {
            self.holder_mut(key).role = Role::Consumer;
            self.add_to_rotation(key);
        }
    }
}
