//! Reaching the queues of other nodes.
//!
//! ```text
//!           the client's node                       the queue's home
//! channel <-- link --> stand-in <== peers ==> session <-- link --> queue
//! ```
//!
//! Every queue has an address on every node. For one that lives elsewhere, that names the shard whose [`stand_in`] passes
//! its commands on. The shard that accepts the stand-in's link opens a [`session`], which repeats them to the queue as a
//! channel would. So channels and queues keep all their rules, and only these two know that a link can be lost.
//!
//! That is for queues which live on one node. The shard's links also carry the packets of [`Replicated`] ones.

mod protocol;
mod session;
mod stand_in;

use std::collections::BTreeMap;

pub(crate) use self::session::Session;
use self::session::Sessions;
pub(crate) use self::stand_in::StandIns;
use super::codec::{FrameTag, Violation};
use super::peer::{Identity, LinkId, PeerEvent, Peers, Purpose};
use super::replicated::Replicated;
use crate::budget::MemoryUse;
use crate::context::{Context, Intake};
use crate::hosted::Hosted;
use crate::queue::QueueContext;
use crate::registry::Registry;
use crate::store::Store;
use crate::types::{NodeId, QueueId, ShardId, Time};

/// One shard's dealings with other nodes.
pub(crate) struct Remote {
    /// `None` until the node knows its ids. The stand-ins keep what they have to send until then.
    peers: Option<Peers>,
    pub stand_ins: StandIns,
    pub sessions: Sessions,
    pub replicated: Replicated,
    /// The node at the other end of each link that is up, and whether that has yet to get the session it may need.
    links: BTreeMap<LinkId, (NodeId, bool)>,
}

impl Remote {
    pub fn new(shard: ShardId) -> Box<Self> {
        Box::new(Self {
            peers: None,
            stand_ins: StandIns::default(),
            sessions: Sessions::new(shard),
            replicated: Replicated::new(),
            links: BTreeMap::new(),
        })
    }

    pub fn set_identity(&mut self, identity: Identity) {
        match &mut self.peers {
            Some(peers) => peers.set_identity(identity),
            None => self.peers = Some(Peers::new(Purpose::Shard, identity)),
        }
    }

    pub fn peers(&mut self) -> Option<&mut Peers> {
        self.peers.as_mut()
    }

    pub fn has_work(&self, intake: Intake, store: &Store) -> bool {
        self.peers.as_ref().is_some_and(|peers| peers.has_events() || self.replicated.has_work(intake, store))
    }

    /// Starts a turn, by making commands for this node's shards of what other nodes have sent.
    pub fn receive(&mut self, cx: &mut QueueContext) {
        let Some(mut peers) = self.peers.take() else { return };
        peers.handle_timeout(cx.shard.now.time);
        while let Some(event) = peers.poll_event() {
            self.handle_event(event, &mut peers, cx);
        }
        self.sessions.receive(&mut peers, &mut cx.shard);
        self.stand_ins.receive(&mut peers, cx);
        self.replicated.check(&mut peers, &cx.shard);
        self.peers = Some(peers);
    }

    fn handle_event(&mut self, event: PeerEvent, peers: &mut Peers, cx: &mut QueueContext) {
        match event {
            PeerEvent::Up { link, peer, dialled } => {
                self.links.insert(link, (peer.node.expect("shards link only between members"), !dialled));
                self.stand_ins.handle_up(link);
            }
            PeerEvent::Identified { .. } => {}
            PeerEvent::Frame { link, frame } => {
                if let Err(Violation(reason)) = self.handle_frame(link, frame, &mut cx.shard) {
                    peers.refuse(link, reason);
                }
            }
            PeerEvent::Down { link, .. } => {
                // A node that stops sends its last confirms just before it closes.
                self.sessions.receive(peers, &mut cx.shard);
                self.stand_ins.receive(peers, cx);
                self.sessions.handle_down(link, &mut cx.shard);
                self.stand_ins.handle_down(link, &mut cx.shard);
                self.replicated.handle_down(link);
                self.links.remove(&link);
            }
        }
    }

    fn handle_frame(&mut self, link: LinkId, frame: Vec<u8>, shard: &mut Context) -> Result<(), Violation> {
        let (node, lacks_session) = self.links.get_mut(&link).expect("frames come only while a link is up");
        let tag = FrameTag::of(&frame)?;
        if tag != FrameTag::Session {
            return self.replicated.handle_frame((link, *node), tag, frame, shard);
        }
        if std::mem::take(lacks_session) {
            self.sessions.open(link, *node);
        }
        if let Some(frame) = self.sessions.push_frame(link, frame, shard.now.time) {
            self.stand_ins.push_frame(link, frame, shard.now.time);
        }
        Ok(())
    }

    /// Runs the replicated queues that have work. The queues that this node leads are in `hosted`.
    pub fn advance(&mut self, intake: Intake, hosted: &mut Registry<QueueId, Hosted>, cx: &mut QueueContext) {
        if let Some(peers) = &mut self.peers {
            self.replicated.advance(intake, peers, hosted, cx);
        }
    }

    /// Ends a turn, by sending what it has produced for other nodes.
    pub fn flush(&mut self, shard: &mut Context) {
        let Self { peers: Some(peers), stand_ins, sessions, replicated, .. } = self else { return };
        sessions.flush(peers, shard);
        stand_ins.flush(peers, shard);
        let held =
            peers.held_bytes() + sessions.held_bytes() + stand_ins.held_bytes() + replicated.held_bytes();
        shard.budget.adjust(MemoryUse::Links, shard.budget.held(MemoryUse::Links), held);
    }

    pub fn next_deadline(&self) -> Option<Time> {
        let deadlines = [
            self.peers.as_ref()?.next_deadline(),
            self.sessions.next_deadline(),
            self.stand_ins.next_deadline(),
            self.replicated.next_deadline(),
        ];
        deadlines.into_iter().flatten().min()
    }

    /// How much it still keeps on behalf of connections.
    #[cfg(any(test, feature = "checks"))]
    pub fn waiting(&self) -> usize {
        self.sessions.waiting() + self.stand_ins.waiting() + self.replicated.waiting()
    }
}
