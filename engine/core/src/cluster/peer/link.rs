//! The state of one link, and the ways in which it can end.

use std::sync::Arc;

use super::frames::{FrameReader, FrameWriter};
use super::{DOWN_AFTER, Identity, SUSPECT_AFTER};
use crate::types::{NodeId, Time};

/// The texts are for the logs of both nodes.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DownCause {
    #[error("this node closed it")]
    Closed,
    /// The stream ended, or could not be opened.
    #[error("{0}")]
    Broken(String),
    #[error("nothing was heard for {} s", DOWN_AFTER.as_secs())]
    Silent,
    #[error("the address is this node's own")]
    Myself,
    #[error("two nodes have the name {0}; give each its own --node-name")]
    SameName(Arc<str>),
    #[error("the two nodes belong to different clusters")]
    OtherCluster,
    #[error("{0} is not, or is no longer, the member that was dialled at its address")]
    WrongNode(Arc<str>),
    #[error("{0} is not yet a member of a cluster")]
    NotMember(Arc<str>),
    #[error("the two nodes have no version of the protocol in common; run the same release on both")]
    OtherVersion,
    #[error("the link broke the protocol: {0}")]
    Invalid(&'static str),
    /// By this node's control or shard.
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    RefusedByPeer(String),
}

impl DownCause {
    /// Whether this node has found something wrong, which the other should hear of.
    pub(super) fn is_refusal(&self) -> bool {
        self.leaves_stream_open() && !matches!(self, Self::Closed | Self::Myself)
    }

    pub(super) fn leaves_stream_open(&self) -> bool {
        !matches!(self, Self::Broken(_) | Self::Silent | Self::RefusedByPeer(_))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    /// The dial is put off, since earlier ones failed.
    Waiting {
        until: Time,
    },
    Dialling,
    /// The stream is open, and the other's hello has yet to come.
    Greeting,
    Up,
    /// The link is down, and its last frames are being written.
    Closing,
}

#[derive(Debug)]
pub(super) struct Link {
    pub stage: Stage,
    pub address: Arc<str>,
    pub is_dialled: bool,
    /// The node that was dialled.
    pub expected: Option<NodeId>,
    pub peer: Option<Identity>,
    /// When the last byte came, or else when the present stage began.
    pub heard: Time,
    pub input: FrameReader,
    pub output: FrameWriter,
    pub sent: u64,
    pub received: u64,
}

impl Link {
    pub fn accepted(address: Arc<str>, now: Time) -> Self {
        Self {
            stage: Stage::Greeting,
            address,
            is_dialled: false,
            expected: None,
            peer: None,
            heard: now,
            input: FrameReader::default(),
            output: FrameWriter::default(),
            sent: 0,
            received: 0,
        }
    }

    pub fn dialled(address: Arc<str>, expected: Option<NodeId>, at: Time) -> Self {
        Self {
            stage: Stage::Waiting { until: at },
            is_dialled: true,
            expected,
            ..Self::accepted(address, at)
        }
    }

    pub fn is_connected(&self) -> bool {
        matches!(self.stage, Stage::Greeting | Stage::Up | Stage::Closing)
    }

    pub fn is_suspect(&self, now: Time) -> bool {
        self.stage != Stage::Up || now.since(self.heard) >= SUSPECT_AFTER
    }

    pub fn held_bytes(&self) -> usize {
        self.input.held_bytes() + self.output.held_bytes()
    }
}
