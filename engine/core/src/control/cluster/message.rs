//! What the control threads of a cluster say to each other. Each message is one frame of JSON.

use serde::{Deserialize, Serialize};

use super::forming::Applicant;
use super::progress::ProgressReport;
use super::replica::LogEnd;
use crate::cluster::consensus::RaftMessage;
use crate::control::counts::Usage;
use crate::topology::Name;
use crate::types::{ClusterId, NodeId};

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Message {
    /// A node that is no member says this on all its links, until it is one. Its hello has the rest.
    Join(Applicant),
    /// The answer of a member that cannot admit it.
    AskLeader {
        address: Name,
    },
    Admitted {
        cluster: ClusterId,
        node: NodeId,
    },
    /// The receiver can never be a member as it is, and stops with this reason.
    Excluded(String),

    /// Goes to every member whenever it changes.
    Progress(Announcement),
    /// The sender knows of no progress that the receiver's disk lacks, and of this many voters.
    Vouch {
        voters: usize,
    },
    /// The receiver has lost data or been replaced, and must rejoin under a new id.
    Outdated,

    Raft {
        era: u64,
        message: RaftMessage,
    },
    /// To the leader: an encoded entry for the log.
    Propose(String),

    /// To the leader. The answer repeats the request.
    Renew(Renewal),
    /// The node may route from the moment that all its shards have `version`.
    Lease {
        renewal: Renewal,
        version: u64,
    },
    /// To the leader: all of the sender's shards have this version.
    Applied(u64),
    /// From the leader: every node has this version, or cannot route without it.
    AppliedEverywhere(u64),
    /// To the leader: the sender routes no more.
    Release,
    Released,

    /// Asks for the counts of the users and vhosts with these names.
    Count {
        stamp: u64,
        names: Vec<Name>,
    },
    Counted {
        stamp: u64,
        usage: Usage,
    },
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Renewal {
    /// The run of the node that asks.
    pub start: u64,
    /// On that node's own clock, which is the only one that it is compared with.
    pub asked_at: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Announcement {
    pub report: ProgressReport,
    pub log_end: LogEnd,
}
