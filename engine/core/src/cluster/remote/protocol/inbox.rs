//! The frames that have arrived on a link, and reading them.

use std::collections::VecDeque;
use std::time::Duration;

use crate::cluster::codec::{Reader, Violation, require};
use crate::context::Context;
use crate::types::Time;

/// The tag and the topology version.
const HEADER_BYTES: usize = 1 + size_of::<u64>();
/// A node that stays behind for this long is cut off from the leader, and the link's users are better off knowing.
const LONGEST_WAIT: Duration = Duration::from_secs(5);

/// A frame waits here until this node has the topology that its sender had. So no publish arrives before its queue, and
/// no channel hears that a queue is gone while its own topology still has it.
#[derive(Debug, Default)]
pub struct Inbox {
    frames: VecDeque<(Vec<u8>, Time)>,
    bytes: usize,
}

impl Inbox {
    pub fn push(&mut self, frame: Vec<u8>, now: Time) {
        self.bytes += frame.capacity();
        self.frames.push_back((frame, now));
    }

    /// The next frame for [`Self::commands_of`], unless it has to wait.
    pub fn pop(&mut self, shard: &Context) -> Result<Option<Vec<u8>>, Violation> {
        let Some((frame, arrived)) = self.frames.front() else { return Ok(None) };
        let version =
            frame[1..].first_chunk().ok_or(Violation("it sent a frame with no topology version"))?;
        if u64::from_le_bytes(*version) > shard.topology.version() {
            let may_wait = shard.now.time < *arrived + LONGEST_WAIT;
            return require(may_wait, "this node has not caught up with its topology").map(|()| None);
        }
        self.bytes -= frame.capacity();
        Ok(self.frames.pop_front().map(|(frame, _)| frame))
    }

    pub fn commands_of(frame: &[u8]) -> Reader<'_> {
        Reader::new(&frame[HEADER_BYTES..])
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.frames.front().map(|&(_, arrived)| arrived + LONGEST_WAIT)
    }

    pub fn held_bytes(&self) -> usize {
        self.bytes
    }
}
