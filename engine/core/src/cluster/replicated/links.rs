//! A shard's links for its replicated queues, and what they say of the other nodes' health.
//!
//! The shard dials every other node, and sends all its packets that way. The end that accepts a link sends only its
//! [`Status`]. A node is *sound* while its link is up, has missed no beats, and leads to a node that is ready. No group
//! ticks, so a change of that is what starts an election.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::cluster::codec::{FrameTag, Reader, Violation, put};
use crate::cluster::peer::{LinkId, Peers};
use crate::context::{Alarm, Context};
use crate::types::{ClockOffset, NodeId, Time, WallTime};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Status {
    /// Its cluster has vouched for it in this run, so its replicas take part.
    pub is_ready: bool,
    pub is_stopping: bool,
    pub alarm: Option<Alarm>,
    /// How many other nodes are sound for it.
    pub reaches: usize,
}

/// Nodes notice a death or a return at different moments, so one must reach more for this long before that counts.
const SETTLING: Duration = Duration::from_secs(1);

/// Counts the changes to a shard's links.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Epoch(u64);

#[derive(Debug, Default)]
struct Link {
    id: Option<LinkId>,
    dialled: WallTime,
    /// That of the other node, by its first status.
    clock: Option<ClockOffset>,
    /// Since when the other node has reached more nodes than this one, and whether that has come to count.
    reaches_more: Option<(Time, bool)>,
    /// The default until the other end has sent its own.
    status: Status,
    is_sound: bool,
    /// When it last became sound or ceased to be.
    changed: Epoch,
}

#[derive(Debug, Default)]
pub(super) struct Links {
    local: NodeId,
    by_node: BTreeMap<NodeId, Link>,
    /// Those that other nodes have dialled, each with the status that it was last sent.
    accepted: Vec<(LinkId, Option<Status>)>,
    epoch: Epoch,
    /// The topology version whose members are in `by_node`.
    version: Option<u64>,
    last_isolated: Time,
}

/// What the queues ask. This node is always sound.
impl Links {
    pub fn local(&self) -> NodeId {
        self.local
    }

    pub fn epoch(&self) -> Epoch {
        self.epoch
    }

    pub fn is_sound(&self, node: NodeId) -> bool {
        self.is_sound_since(node, self.epoch)
    }

    pub fn is_sound_since(&self, node: NodeId, epoch: Epoch) -> bool {
        node == self.local
            || self.by_node.get(&node).is_some_and(|link| link.is_sound && link.changed <= epoch)
    }

    /// The other nodes that are sound, and have not been so ever since `epoch`.
    pub fn returned_since(&self, epoch: Epoch) -> Vec<NodeId> {
        let returned = self.by_node.iter().filter(|(_, link)| link.is_sound && link.changed > epoch);
        returned.map(|(&node, _)| node).collect()
    }

    /// This one included.
    pub fn all_nodes(&self) -> Vec<NodeId> {
        self.by_node.keys().copied().chain([self.local]).collect()
    }

    /// This one included.
    pub fn sound_nodes(&self) -> Vec<NodeId> {
        let mut nodes = self.returned_since(Epoch::default());
        nodes.push(self.local);
        nodes
    }

    /// The link that packets for the node take. None of them is lost while this stays the same.
    pub fn link_to(&self, node: NodeId) -> Option<LinkId> {
        if node == self.local {
            return Some(LinkId(0));
        }
        self.by_node.get(&node).filter(|link| link.status.is_ready)?.id
    }

    pub fn clock_of(&self, node: NodeId) -> Option<ClockOffset> {
        self.by_node.get(&node)?.clock
    }

    /// Whether the node is the better place for a leader, because a partial partition keeps some clients from this one.
    pub fn reaches_more(&self, node: NodeId) -> bool {
        self.by_node.get(&node).is_some_and(|link| matches!(link.reaches_more, Some((_, true))))
    }

    pub fn reach(&self) -> usize {
        self.by_node.values().filter(|link| link.is_sound).count()
    }

    /// When this node and the sound ones were last no majority of the cluster.
    pub fn last_isolated(&self) -> Time {
        self.last_isolated
    }

    /// Whether any other node has replicated queues, and so wants to know what this one can reach.
    pub fn is_watched(&self) -> bool {
        !self.accepted.is_empty()
    }

    /// The default for this node, and for one that is not sound.
    pub fn status_of(&self, node: NodeId) -> Status {
        self.by_node.get(&node).filter(|link| link.is_sound).map(|link| link.status).unwrap_or_default()
    }
}

/// Keeping them up.
impl Links {
    fn dialled(&mut self, id: LinkId) -> Option<&mut Link> {
        self.by_node.values_mut().find(|link| link.id == Some(id))
    }

    /// The end that has dialled sends an empty frame, to ask for the other's status.
    pub fn handle_status(&mut self, id: LinkId, frame: &[u8], now: WallTime) -> Result<(), Violation> {
        if let Some(link) = self.dialled(id) {
            let reading;
            (link.status, reading) = Reader::new(&frame[1..]).read()?;
            link.clock.get_or_insert(ClockOffset::least(reading, link.dialled..=now));
            self.epoch.0 += 1;
        } else if self.accepted.iter().all(|&(known, _)| known != id) {
            self.accepted.push((id, None));
        }
        Ok(())
    }

    pub fn handle_down(&mut self, id: LinkId) {
        self.accepted.retain(|&(known, _)| known != id);
        let next = Epoch(self.epoch.0 + 1);
        if let Some(link) = self.dialled(id) {
            let was_ready = link.status.is_ready;
            *link = Link { changed: next, ..Link::default() };
            // A node that stays away fails a dial several times a second, which is no news to any queue.
            self.epoch = if was_ready { next } else { self.epoch };
        }
    }

    /// Dials the members that have no link, and judges the others.
    pub fn check(&mut self, peers: &mut Peers, shard: &Context) {
        let (topology, now) = (&shard.topology, shard.now.time);
        if self.version.replace(topology.version()) != Some(topology.version()) {
            self.follow_members(peers, shard);
        }
        let reach = self.reach();
        if 2 * reach < self.by_node.len() {
            self.last_isolated = now;
        }
        for (&node, link) in &mut self.by_node {
            let id = *link.id.get_or_insert_with(|| {
                let id = peers.dial(&topology.member(node).expect("it is a member").address, Some(node), now);
                peers.send(id, &[FrameTag::Status as u8]);
                link.dialled = shard.now.wall;
                id
            });
            let is_sound = link.status.is_ready && !peers.is_suspect(id, now);
            if std::mem::replace(&mut link.is_sound, is_sound) != is_sound {
                self.epoch.0 += 1;
                link.changed = self.epoch;
            }
            let since = link.reaches_more.map_or(now, |(since, _)| since);
            let counts = since + SETTLING <= now;
            self.epoch.0 += u64::from(counts && link.reaches_more == Some((since, false)));
            link.reaches_more = (is_sound && link.status.reaches > reach).then_some((since, counts));
        }
    }

    fn follow_members(&mut self, peers: &mut Peers, shard: &Context) {
        self.local = shard.topology.local_node();
        for (_, link) in self.by_node.extract_if(.., |&node, _| shard.topology.member(node).is_none()) {
            link.id.into_iter().for_each(|id| peers.close(id));
            self.epoch.0 += 1;
        }
        for member in shard.topology.members().filter(|member| member.id != self.local) {
            self.by_node.entry(member.id).or_default();
        }
    }

    pub fn tell_status(&mut self, status: Status, now: WallTime, peers: &mut Peers) {
        for (id, told) in &mut self.accepted {
            if told.replace(status) != Some(status) {
                peers.send_with(*id, |frame| put(&(FrameTag::Status as u8, status, now), frame));
            }
        }
    }
}
