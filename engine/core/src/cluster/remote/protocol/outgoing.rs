//! The frames that one end of a link is filling.

use std::time::Duration;

use serde::Serialize;

use crate::cluster::codec::{FrameTag, put, write_messages};
use crate::cluster::peer::{LinkId, Peers};
use crate::context::Context;
use crate::link::MIN_DELIVERY_WINDOW;
use crate::types::{Record, Time, WallTime};

/// A frame ends with the message that takes it to this size, so that the receiver can start on it sooner.
const FRAME_BYTES: usize = 128 << 10;
const KEPT_BYTES: usize = 2 * FRAME_BYTES;
/// Credit and refills wait for a frame that is sent anyway, until they come to this much or have waited this long.
/// The amount is less than any window.
const WORTH_A_FRAME: u64 = MIN_DELIVERY_WINDOW / 2;
const LONGEST_WAIT: Duration = Duration::from_millis(50);

#[derive(Debug, Default)]
pub struct Outgoing {
    bytes: Vec<u8>,
    /// Where each frame but the last ends.
    ends: Vec<usize>,
    /// The credit and the refills in `bytes`.
    returned: u64,
    due: Option<Time>,
}

impl Outgoing {
    /// Adds a command that leaves at the end of this turn.
    pub fn push(&mut self, command: &impl Serialize) {
        self.begin(command);
        self.due = Some(Time::default());
    }

    /// Adds a command that gives back so many `bytes` of a window, and may wait for others.
    pub fn give_back(&mut self, bytes: u64, command: &impl Serialize, now: Time) {
        self.begin(command);
        self.returned += bytes;
        let due = if self.returned >= WORTH_A_FRAME { now } else { now + LONGEST_WAIT };
        self.due = Some(self.due.map_or(due, |earlier| earlier.min(due)));
    }

    fn begin(&mut self, command: &impl Serialize) {
        if self.bytes.len() >= self.full() {
            self.ends.push(self.bytes.len());
        }
        self.attach(command);
    }

    fn full(&self) -> usize {
        self.ends.last().unwrap_or(&0) + FRAME_BYTES
    }

    /// Adds something that belongs to the last command.
    pub fn attach(&mut self, item: &impl Serialize) {
        put(item, &mut self.bytes);
    }

    /// Gives the last command as many of `records` as suit one frame, which is at least one. Returns how many, and the
    /// sum of their sizes.
    pub fn attach_messages<'a>(
        &mut self,
        records: impl Iterator<Item = Record<'a>>,
        now: WallTime,
    ) -> (u32, u64) {
        write_messages(records, now, self.full(), &mut self.bytes)
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    pub fn due(&self) -> Option<Time> {
        self.due
    }

    pub fn held_bytes(&self) -> usize {
        self.bytes.capacity()
    }

    pub fn send_if_due(&mut self, link: LinkId, peers: &mut Peers, shard: &Context) {
        if self.due.take_if(|due| *due <= shard.now.time).is_none() {
            return;
        }
        for commands in self.frames() {
            peers.send_with(link, |frame| {
                frame.push(FrameTag::Session as u8);
                frame.extend_from_slice(&shard.topology.version().to_le_bytes());
                frame.extend_from_slice(commands);
            });
        }
        self.returned = 0;
        self.ends.clear();
        self.bytes.clear();
        self.bytes.shrink_to(KEPT_BYTES);
    }

    /// The commands of each frame.
    fn frames(&self) -> impl Iterator<Item = &[u8]> {
        let ends = self.ends.iter().copied().chain([self.bytes.len()]);
        ends.scan(0, |start, end| Some(&self.bytes[std::mem::replace(start, end)..end]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::codec::Reader;
    use crate::cluster::remote::protocol::ToStandIn;
    use crate::types::{Body, Message, RecordBuf};

    #[test]
    fn a_long_run_is_cut_into_frames_of_whole_commands() {
        let message = RecordBuf::from(Message::plain(Body::Inline(&[0; 1000])));
        let (mut outgoing, mut left) = (Outgoing::default(), 1000);
        while left > 0 {
            outgoing.push(&ToStandIn::Unclaimed(0));
            left -=
                outgoing.attach_messages(std::iter::repeat_n(message.record(), left as usize), WallTime(0)).0;
        }
        let mut count = 0;
        for frame in outgoing.frames() {
            let mut reader = Reader::new(frame);
            assert_eq!(reader.read(), Ok(ToStandIn::Unclaimed(0)));
            count += reader.messages().unwrap().len();
            assert!(reader.is_empty() && frame.len() < 130 << 10);
        }
        assert_eq!(count, 1000);
    }
}
