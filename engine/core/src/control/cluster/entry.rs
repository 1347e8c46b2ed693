//! What an entry of the log holds, and how it is applied. Every node must come to the same outcome, so nothing here may
//! depend on a node's clock, settings or shards.

use serde::{Deserialize, Serialize};

use crate::control::sequencer::Sequencer;
use crate::topology::{AppliedState, Change, MemberChange, Origin, ProposalId, Rejection};
use crate::types::{ConnectionId, NodeId};

/// `R` is a [`Request`], which its proposer keeps encoded.
#[derive(Serialize, Deserialize)]
pub(super) enum Command<R = Request> {
    Proposal {
        id: ProposalId,
        requests: Vec<R>,
    },
    /// The leader's own, which needs no answer and does no harm if it is repeated.
    Members(MemberChange),
}

#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    /// Makes all or none. The limit on the topology's memory is that of the node that asks, and `absent` are the
    /// members that it cannot reach.
    Changes {
        changes: Vec<Change>,
        max_footprint: u64,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        absent: Vec<NodeId>,
    },
    /// Deletes the exclusive queues of one of the proposer's connections.
    CloseConnection(ConnectionId),
}

impl Request {
    /// For changes that add no queue, exchange or binding.
    pub fn unlimited(change: Change) -> Self {
        Self::Changes { changes: vec![change], max_footprint: u64::MAX, absent: Vec::new() }
    }
}

impl<R: Serialize> Command<R> {
    pub fn encode(&self) -> String {
        serde_json::to_string(self).expect("it is plain data")
    }
}

/// The outcome of each request of a proposal.
pub(super) type Outcomes = (ProposalId, Vec<Result<(), Rejection>>);

impl Command {
    pub fn decode(data: &str) -> serde_json::Result<Self> {
        serde_json::from_str(data)
    }

    /// A proposal has no outcomes if it has been applied before, or its node is no longer a member.
    pub fn apply(self, index: u64, state: &mut AppliedState, sequencer: &mut Sequencer) -> Option<Outcomes> {
        let outcomes = match self {
            Self::Members(change) => {
                _ = Request::unlimited(Change::Members(change)).apply(NodeId::FIRST, index, sequencer);
                None
            }
            Self::Proposal { id, requests } => {
                let is_repeat = last_proposal(state, id.node).is_some_and(|last| last >= id);
                if is_repeat || sequencer.newest().member(id.node).is_none() {
                    return None;
                }
                state.last_proposals.retain(|last| last.node != id.node);
                state.last_proposals.push(id);
                Some((
                    id,
                    requests.into_iter().map(|request| request.apply(id.node, index, sequencer)).collect(),
                ))
            }
        };
        state.last_proposals.retain(|last| sequencer.newest().member(last.node).is_some());
        state.version = sequencer.newest().version();
        outcomes
    }
}

pub(super) fn last_proposal(state: &AppliedState, node: NodeId) -> Option<ProposalId> {
    state.last_proposals.iter().copied().find(|last| last.node == node)
}

impl Request {
    fn apply(self, origin: NodeId, index: u64, sequencer: &mut Sequencer) -> Result<(), Rejection> {
        let newest = sequencer.newest();
        let (topology, effects) = match self {
            Self::Changes { changes, max_footprint, absent } => {
                newest.with_changes_from(Origin { node: origin, absent: &absent }, changes, max_footprint)
            }
            Self::CloseConnection(connection) => {
                let deletions = newest.queues_owned_by(origin, connection).map(Change::DeleteQueue);
                newest.with_changes_from(origin.into(), deletions, u64::MAX)
            }
        }?;
        sequencer.accept(topology, effects, index);
        Ok(())
    }
}
