//! Control's links. Every node dials every other, and either of the two links between a pair serves both ways.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::message::{Announcement, Message};
use crate::cluster::peer::{DownCause, Identity, LinkId, PeerEvent, Peers, Purpose};
use crate::topology::Name;
use crate::types::{NodeId, Time};

#[expect(clippy::large_enum_variant, reason = "an event is handled at once, and never stored")]
pub(super) enum MeshEvent {
    /// With no link, the message is from this node itself.
    Message {
        link: Option<LinkId>,
        from: Identity,
        message: Message,
    },
    Down {
        link: LinkId,
        node: Option<NodeId>,
    },
}

pub(super) struct Mesh {
    pub peers: Peers,
    /// The link that is being dialled, or was, at each address.
    dialled: BTreeMap<Name, LinkId>,
    own_addresses: BTreeSet<Name>,
    up: BTreeMap<LinkId, Identity>,
    to_self: VecDeque<Message>,
    /// The last announcement, and the links that have carried it.
    announced: Option<(Announcement, BTreeSet<LinkId>)>,
}

impl Mesh {
    pub fn new(identity: Identity) -> Self {
        Self {
            own_addresses: [identity.address.clone()].into(),
            peers: Peers::new(Purpose::Control, identity),
            dialled: BTreeMap::new(),
            up: BTreeMap::new(),
            to_self: VecDeque::new(),
            announced: None,
        }
    }

    pub fn identity(&self) -> &Identity {
        self.peers.identity()
    }

    /// `member` is the one that is known to have the address, although any node may answer.
    pub fn keep_linked(&mut self, address: &Name, member: Option<NodeId>, now: Time) {
        if !self.is_own(address) && !self.dialled.contains_key(address) {
            self.dialled.insert(address.clone(), self.peers.dial(address, member, now));
        }
    }

    pub fn is_own(&self, address: &Name) -> bool {
        self.own_addresses.contains(address)
    }

    pub fn dialled_at(&self, address: &Name) -> Option<(LinkId, &Identity)> {
        let link = *self.dialled.get(address)?;
        Some((link, self.up.get(&link)?))
    }

    pub fn links(&self) -> impl DoubleEndedIterator<Item = (LinkId, &Identity)> {
        self.up.iter().map(|(&link, peer)| (link, peer))
    }

    /// The newest, since an older one may lead to a run of the node that has died without a word.
    pub fn link_to(&self, node: NodeId) -> Option<LinkId> {
        self.links().rev().find(|(_, peer)| peer.node == Some(node)).map(|(link, _)| link)
    }

    pub fn reaches(&self, node: NodeId) -> bool {
        self.identity().node == Some(node) || self.link_to(node).is_some()
    }

    /// Returns whether there was a way to the node.
    pub fn send(&mut self, node: NodeId, message: Message) -> bool {
        if self.identity().node == Some(node) {
            self.to_self.push_back(message);
            return true;
        }
        self.link_to(node).inspect(|&link| self.send_on(link, &message)).is_some()
    }

    /// Sends it to each node that has an id, unless that has been done on its present link.
    pub fn announce(&mut self, announcement: Announcement) {
        let last = self.announced.take().filter(|(last, _)| *last == announcement);
        let told = last.map(|(_, links)| links).unwrap_or_default();
        let links: BTreeSet<_> = self.links().filter_map(|(_, peer)| self.link_to(peer.node?)).collect();
        links.difference(&told).for_each(|&link| self.send_on(link, &Message::Progress(announcement)));
        self.announced = Some((announcement, links));
    }

    pub fn send_on(&mut self, link: LinkId, message: &Message) {
        self.peers.send_with(link, |frame| serde_json::to_writer(frame, message).expect("it is plain data"));
    }

    pub fn has_events(&self) -> bool {
        !self.to_self.is_empty() || self.peers.has_events()
    }

    pub fn poll_event(&mut self) -> Option<MeshEvent> {
        if let Some(message) = self.to_self.pop_front() {
            return Some(MeshEvent::Message { link: None, from: self.identity().clone(), message });
        }
        loop {
            match self.peers.poll_event()? {
                PeerEvent::Up { link, peer, .. } | PeerEvent::Identified { link, peer } => {
                    self.up.insert(link, peer);
                }
                PeerEvent::Frame { link, frame } => {
                    let decoded = serde_json::from_slice(&frame);
                    self.peers.recycle(frame);
                    match (decoded, self.up.get(&link)) {
                        (Ok(message), Some(from)) => {
                            return Some(MeshEvent::Message {
                                link: Some(link),
                                from: from.clone(),
                                message,
                            });
                        }
                        _ => self.refuse_as_malformed(link),
                    }
                }
                PeerEvent::Down { link, cause } => {
                    let addresses = self.dialled.extract_if(.., |_, dialled| *dialled == link);
                    let own = addresses.map(|(address, _)| address).filter(|_| cause == DownCause::Myself);
                    self.own_addresses.extend(own);
                    return Some(MeshEvent::Down {
                        link,
                        node: self.up.remove(&link).and_then(|peer| peer.node),
                    });
                }
            }
        }
    }

    pub fn refuse_as_malformed(&mut self, link: LinkId) {
        self.peers.refuse(link, "a message between the control threads was malformed");
    }
}
