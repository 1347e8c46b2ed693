//! What the protocols between the shards of different nodes have in common.

mod messages;
mod reply;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};

pub(super) use self::messages::{Messages, write_messages};
pub(super) use self::reply::Reply;
use crate::log::PEERS;
use crate::topology::Topology;
use crate::types::NodeId;

/// The first byte of a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum FrameTag {
    /// Between a stand-in and its session, for queues that live on one node.
    Session = 0,
    /// About one replicated queue.
    Packet = 1,
    /// About the node, for all its replicated queues.
    Status = 2,
}

impl FrameTag {
    pub fn of(frame: &[u8]) -> Result<Self, Violation> {
        let known = [Self::Session, Self::Packet, Self::Status]
            .into_iter()
            .find(|&tag| frame.first() == Some(&(tag as u8)));
        known.ok_or(Violation("it sent a frame of an unknown kind"))
    }
}

/// What the other node has done wrong. It costs that node a link or an attachment, and changes nothing else.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Violation(pub &'static str);

impl Violation {
    /// For one that is found after its frame has left the link's shard.
    pub fn log(self, by: NodeId, topology: &Topology) {
        let node = topology.member(by).map(|member| &*member.name);
        tracing::warn!(target: PEERS, node, reason = self.0, "ignoring a packet from another node");
    }
}

pub(super) fn require(holds: bool, otherwise: &'static str) -> Result<(), Violation> {
    if holds { Ok(()) } else { Err(Violation(otherwise)) }
}

/// Appends `item` in `postcard` form.
pub(super) fn put(item: &impl Serialize, bytes: &mut Vec<u8>) {
    postcard::to_io(item, bytes).expect("a vector takes any bytes");
}

/// What is left of a frame.
pub(super) struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn rest(&self) -> &'a [u8] {
        self.0
    }

    #[inline]
    pub fn read<T: Deserialize<'a>>(&mut self) -> Result<T, Violation> {
        let (item, rest) =
            postcard::take_from_bytes(self.0).map_err(|_| Violation("it sent a malformed command"))?;
        self.0 = rest;
        Ok(item)
    }

    pub fn messages(&mut self) -> Result<Messages<'a>, Violation> {
        Messages::read(&mut self.0)
    }

    pub fn one_message(&mut self) -> Result<Messages<'a>, Violation> {
        let messages = self.messages()?;
        require(messages.len() == 1, "it sent several messages in place of one").map(|()| messages)
    }
}
