//! Control is the one writer of the topology. It puts changes in order, and answers each only once it is
//! saved and every shard has it.
//!
//! Feed it with [`Control::handle`] and [`Control::submit`]. Then call [`Control::poll_commit`]; if that
//! gives writes, save them, all or none, and call [`Control::committed`]. Drain [`Control::poll_output`]
//! after any of these. In a cluster, also call [`Control::turn`] before each `poll_commit` and at
//! [`Control::next_deadline`], and carry the streams of [`Control::peers`].
//!
//! Changes that arrive before a commit starts form a *group*, which shares that commit and one new version
//! of the topology. For example, two channels bind at version 7:
//!
//! 1. Both changes are applied to the newest topology at once, so that later requests are checked against them.
//! 2. `poll_commit` closes the group as version 8, and hands out its writes.
//! 3. `committed` sends each shard an [`Update`], and each shard answers [`ControlRequest::Applied`].
//! 4. After the last of those, both channels get their replies. A client that has heard `bind-ok` therefore
//!    finds the binding on any connection.
//!
//! In a cluster, a change goes through the Raft log before step 1, and step 4 waits for the other nodes too.

mod cluster;
mod counts;
mod disk_room;
mod protocol;
mod sequencer;
mod start;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use self::cluster::Node;
pub use self::cluster::{ClusterSettings, ClusterStatus, MemberStatus, Operation};
use self::counts::{ConnectionCounts, Opening, Usage};
use self::disk_room::DiskRoom;
pub use self::protocol::{Call, Caller, ControlRequest, Notice, Update};
pub(crate) use self::protocol::{LeaseState, draining, no_majority};
use self::sequencer::{Requester, Sequencer};
pub use self::start::{Recovered, give_up_id, open_store};
use crate::budget::room_for_topology;
use crate::cluster::peer::Peers;
use crate::refusal;
use crate::topology::{Change, RecordWrite, Rejection, ReplicaRecord, Topology};
use crate::types::{ConnectionId, Now, ShardId, Time};

/// A limit so low that the memory alarm always stands must still let consumers declare their queues.
const LEAST_MAX_FOOTPRINT: u64 = 16 << 20;

#[derive(Debug)]
pub enum ControlOutput {
    /// The newest saved topology, for readers outside the shards. It comes before the shards' notices.
    Publish(Arc<Topology>),
    Notify(ShardId, Notice),
    /// The outcome of [`Control::submit`].
    Answer {
        submission: u64,
        result: Result<(), Rejection>,
    },
}

pub struct Control {
    sequencer: Sequencer,
    counts: ConnectionCounts,
    /// This node's part in its cluster, if it has one.
    node: Option<Box<Node>>,
    is_committing: bool,
    disk_room: DiskRoom,
    memory_limit: u64,
}

impl Control {
    /// Every shard starts with `topology` too.
    pub fn new(topology: Arc<Topology>, shards: usize) -> Self {
        Self::with(Sequencer::new(topology, shards, false), None)
    }

    /// `replica` is what was stored beside the topology, in order of key. A node that has yet to join has none.
    pub fn in_cluster(
        topology: Arc<Topology>,
        shards: usize,
        settings: ClusterSettings,
        replica: Vec<ReplicaRecord>,
        now: Now,
    ) -> Self {
        let mut sequencer = Sequencer::new(topology, shards, true);
        let node = Node::new(settings, replica, false, &mut sequencer, now);
        Self::with(sequencer, Some(Box::new(node)))
    }

    /// Control with no shards, for a node that [`open_store`] has turned down or whose topology is unreadable. It gets a
    /// new id and the cluster's topology, and then [must restart](Self::must_restart).
    pub fn rejoining(
        topology: Arc<Topology>,
        settings: ClusterSettings,
        replica: Vec<ReplicaRecord>,
        now: Now,
    ) -> Self {
        let mut sequencer = Sequencer::new(topology, 0, true);
        let node = Node::new(settings, replica, true, &mut sequencer, now);
        Self::with(sequencer, Some(Box::new(node)))
    }

    fn with(sequencer: Sequencer, node: Option<Box<Node>>) -> Self {
        Self {
            sequencer,
            counts: ConnectionCounts::default(),
            node,
            is_committing: false,
            disk_room: DiskRoom(u64::MAX),
            memory_limit: u64::MAX,
        }
    }

    #[cfg(any(test, feature = "checks"))]
    pub fn topology(&self) -> &Arc<Topology> {
        self.sequencer.published()
    }

    /// Queues, exchanges and bindings may take up to half of the broker's memory limit. Any that exist beyond that stay.
    pub fn set_memory_limit(&mut self, bytes: u64) {
        self.memory_limit = bytes;
    }

    /// Until the next call, changes are refused if their records would take more than this of the disk.
    pub fn set_disk_room(&mut self, bytes: u64) {
        self.disk_room = DiskRoom(bytes);
        self.node.iter_mut().for_each(|node| node.set_disk_room(bytes > 0));
    }

    pub fn handle(&mut self, Call { request, reply_to }: Call) {
        let requester = reply_to.map(Requester::Shard);
        match request {
            ControlRequest::Change(change) => self.change(vec![change], requester),
            ControlRequest::DeleteQueue(id) => match &mut self.node {
                Some(node) => node.delete_queue(id, requester),
                None => self.change(vec![Change::DeleteQueue(id)], requester),
            },
            ControlRequest::OpenConnection(session) => self.open(Opening::Connection(session), requester),
            ControlRequest::CloseConnection(connection) => self.close_connection(connection, requester),
            ControlRequest::OpenChannel(connection) => self.open(Opening::Channel(connection), requester),
            ControlRequest::CloseChannel(connection) => {
                self.counts.close_channel(connection);
                self.answer(requester, Ok(()));
            }
            // Without a lease, only the log can tell what came before.
            ControlRequest::Sync if !self.is_serving() => self.change(Vec::new(), requester),
            ControlRequest::Sync => self.answer(requester, Ok(())),
            ControlRequest::SyncWithCluster => self.change(Vec::new(), requester),
            ControlRequest::LostData => {
                self.node.iter_mut().for_each(|node| node.note_lost_data(&mut self.sequencer))
            }
            ControlRequest::Synced { shard, batches } => {
                self.node.iter_mut().for_each(|node| node.note_synced(shard, batches))
            }
            ControlRequest::Applied { shard, version } => self.sequencer.note_applied(shard, version),
        }
    }

    /// Makes all of these changes or none, and answers with `submission`.
    pub fn submit(&mut self, changes: Vec<Change>, submission: u64) {
        self.change(changes, Some(Requester::Submission(submission)));
    }

    /// Closes the open group and returns its writes, unless a commit is under way. A group that has no writes,
    /// such as one that only declares transient queues, takes effect at once.
    pub fn poll_commit(&mut self) -> Option<Vec<RecordWrite>> {
        if self.is_committing {
            return None;
        }
        let writes = match &mut self.node {
            Some(node) => node.take_writes(&mut self.sequencer),
            None => self.sequencer.close_group(),
        };
        self.is_committing = !writes.is_empty();
        if !self.is_committing {
            self.sequencer.publish();
        }
        self.is_committing.then_some(writes)
    }

    pub fn committed(&mut self) {
        assert!(std::mem::take(&mut self.is_committing), "no commit was under way");
        self.sequencer.publish();
        self.node.iter_mut().for_each(|node| node.saved(&mut self.sequencer));
    }

    pub fn poll_output(&mut self) -> Option<ControlOutput> {
        self.sequencer.poll_output()
    }

    fn change(&mut self, changes: Vec<Change>, requester: Option<Requester>) {
        let max_footprint =
            room_for_topology(self.memory_limit, self.counts.total()).max(LEAST_MAX_FOOTPRINT);
        let newest = self.sequencer.newest();
        let result = if let Some(node) = &mut self.node {
            // The log decides the outcome, but only this node knows how full its disk is.
            let checked = self.disk_room.take_ahead(&changes, newest).map_err(Rejection::from);
            match checked.and_then(|()| node.change(changes, max_footprint, requester, newest)) {
                Ok(()) => return,
                refused => refused,
            }
        } else {
            let version = self.sequencer.next_version();
            newest.with_changes(changes, max_footprint).and_then(|(topology, effects)| {
                self.disk_room.take(&effects.writes)?;
                self.sequencer.accept(topology, effects, version);
                Ok(())
            })
        };
        self.answer(requester, result);
    }

    fn open(&mut self, opening: Opening, requester: Option<Requester>) {
        match (&mut self.node, requester) {
            // A shard that waits for no reply saw no quota and has gone ahead, so it is too late to refuse.
            (_, None) => self.counts.count(opening),
            (Some(node), Some(requester)) => node.seek_admission(opening, requester),
            (None, Some(_)) => {
                let result = self.counts.admit(opening, self.sequencer.newest(), &Usage::default());
                self.answer(requester, result.map_err(Rejection::from));
            }
        }
    }

    fn close_connection(&mut self, connection: ConnectionId, requester: Option<Requester>) {
        self.counts.close_connection(connection);
        if let Some(node) = &mut self.node {
            return node.close_connection(connection, requester, &mut self.sequencer);
        }
        let topology = self.sequencer.newest();
        let deletions = topology.queues_owned_by(topology.local_node(), connection).map(Change::DeleteQueue);
        self.change(deletions.collect(), requester);
    }

    fn answer(&mut self, requester: Option<Requester>, result: Result<(), Rejection>) {
        let Some(requester) = requester else { return };
        // A commit that waits for room may take any time, and must not hold back the refusals that say why.
        if result.is_err() && self.is_committing && self.disk_room.0 == 0 {
            self.sequencer.answer_at_once(requester, result);
        } else {
            self.sequencer.answer(requester, result);
        }
    }
}

/// What only matters in a cluster.
impl Control {
    /// Acts on what the links have brought, on the time, and on the calls since the last turn.
    pub fn turn(&mut self, now: Now) {
        if let Some(node) = &mut self.node {
            node.turn(now, &mut self.sequencer, &mut self.counts);
        }
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.node.as_ref().map(|node| node.next_deadline())
    }

    pub fn peers(&mut self) -> Option<&mut Peers> {
        self.node.as_mut().map(|node| node.peers())
    }

    /// Whether the node held its lease at the last turn. A broker that is alone always serves.
    pub fn is_serving(&self) -> bool {
        self.node.as_ref().is_none_or(|node| node.is_serving())
    }

    /// Why the node cannot go on as a member, in which case the process must end.
    pub fn failure(&self) -> Option<&str> {
        self.node.as_ref()?.failure()
    }

    /// Whether the node has to start again from its disk, as after a crash, to go on with rejoining its cluster.
    pub fn must_restart(&self) -> bool {
        self.node.as_ref().is_some_and(|node| node.must_restart())
    }

    pub fn cluster_status(&self) -> Option<ClusterStatus> {
        self.node.as_ref().map(|node| node.status(self.sequencer.newest()))
    }

    /// Answers with `submission`.
    pub fn operate(&mut self, operation: Operation, submission: u64) {
        let planned = match &mut self.node {
            Some(node) => node.operate(operation, &mut self.sequencer),
            None => Err(refusal!(PreconditionFailed, "this broker is not part of a cluster")),
        };
        match planned {
            Ok(Some(change)) => self.submit(vec![change], submission),
            outcome => {
                let result = outcome.map(drop).map_err(Rejection::from);
                self.sequencer.answer_at_once(Requester::Submission(submission), result);
            }
        }
    }

    /// Begins to leave the cluster in good order, once the shards are at rest: the node deletes its transient queues,
    /// passes on the lead and gives up its lease, so that no other node waits for it.
    pub fn begin_stop(&mut self) {
        self.node.iter_mut().for_each(|node| node.begin_stop());
    }

    /// Whether [`Self::begin_stop`] has run its course. It may never, so allow it a second or two.
    pub fn has_stopped(&self) -> bool {
        self.node.as_ref().is_none_or(|node| node.has_stopped())
    }
}
