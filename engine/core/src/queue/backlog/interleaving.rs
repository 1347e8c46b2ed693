//! How a high and a normal lane take turns.

use crate::types::WallTime;

/// High goes before normal, except that every third message is the older of the two lanes' first ones.
/// So neither lane starves.
#[derive(Clone, Debug, Default)]
pub(super) struct Interleaving {
    taken: u8,
    last_published: WallTime,
}

impl Interleaving {
    /// The time of publishing to store with the next message.
    ///
    /// Those times decide which of two lanes' messages is older, so they must rise in the order of arrival. A message
    /// from another shard or node may bear an earlier time than the last, and those that were read together share one.
    #[inline]
    pub fn publish_time(&self, published: WallTime, changes_lane: bool) -> WallTime {
        published.max(WallTime(self.last_published.0 + u64::from(changes_lane)))
    }

    #[inline]
    pub fn note_published(&mut self, published: WallTime) {
        self.last_published = published;
    }

    #[inline]
    pub fn favours_the_older(&self) -> bool {
        self.taken == 2
    }

    #[inline]
    pub fn count(&mut self, taken: u64) {
        self.taken = ((u64::from(self.taken) + taken) % 3) as u8;
    }
}
