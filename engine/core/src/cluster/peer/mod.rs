//! Links to other nodes, over byte streams that someone else carries.
//!
//! Control and each shard own one [`Peers`]. The owner dials, sends frames and drains [`Peers::poll_event`]. The
//! transport, which is the engine or the simulator, drains [`Peers::poll_effect`] and moves the bytes. It has proved by
//! then that the other end knows the cluster's secret.
//!
//! Each end first says hello. A link is *up* once the other's hello has been accepted, and from then on its frames
//! arrive once and in order until it goes *down*, which is final.

mod backoff;
mod frames;
mod hello;
mod link;
#[cfg(test)]
mod tests;
mod traffic;
mod transport;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use self::backoff::Backoff;
pub use self::frames::MAX_FRAME;
use self::frames::{FrameKind, Spares};
use self::hello::Hello;
pub use self::hello::{Identity, MAX_NAME_BYTES, Purpose};
pub use self::link::DownCause;
use self::link::{Link, Stage};
pub use self::traffic::Traffic;
pub use self::transport::StreamEffect;
use crate::log::{PEERS, clip};
use crate::types::{ClusterId, NodeId, Time};

const BEAT_EVERY: Duration = Duration::from_millis(100);
const SUSPECT_AFTER: Duration = Duration::from_millis(600);
const DOWN_AFTER: Duration = Duration::from_secs(5);
/// How long a closed link's last frames may take to leave.
const LINGER: Duration = Duration::from_secs(1);

/// Names a link among those of one [`Peers`]. It is never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LinkId(pub u64);

#[derive(Debug, PartialEq, Eq)]
pub enum PeerEvent {
    Up {
        link: LinkId,
        peer: Identity,
        dialled: bool,
    },
    /// The peer has got a cluster or an id since the link came up.
    Identified {
        link: LinkId,
        peer: Identity,
    },
    /// The buffer may be given back with [`Peers::recycle`].
    Frame {
        link: LinkId,
        frame: Vec<u8>,
    },
    /// The last event of every link that was dialled or came up, however it ended.
    Down {
        link: LinkId,
        cause: DownCause,
    },
}

#[derive(Debug)]
pub struct Peers {
    purpose: Purpose,
    identity: Identity,
    links: BTreeMap<LinkId, Link>,
    last_link: u64,
    backoff: Backoff,
    events: VecDeque<PeerEvent>,
    effects: VecDeque<StreamEffect>,
    spares: Spares,
    /// What the links that have gone carried, by the peer's name.
    past_traffic: BTreeMap<Arc<str>, Traffic>,
    rival_cluster: Option<ClusterId>,
    next_beat: Time,
    next_deadline: Option<Time>,
}

impl Peers {
    pub fn new(purpose: Purpose, identity: Identity) -> Self {
        Self {
            purpose,
            identity,
            links: BTreeMap::new(),
            last_link: 0,
            backoff: Backoff::default(),
            events: VecDeque::new(),
            effects: VecDeque::new(),
            spares: Spares::default(),
            past_traffic: BTreeMap::new(),
            rival_cluster: None,
            next_beat: Time(0),
            next_deadline: None,
        }
    }

    pub fn purpose(&self) -> Purpose {
        self.purpose
    }

    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    /// Tells every peer of the change. Each link stays up if both ends would still accept the other's hello, and this
    /// node has not given up a cluster or an id that it had.
    pub fn set_identity(&mut self, identity: Identity) {
        if identity == self.identity {
            return;
        }
        self.identity = identity;
        for id in self.link_ids() {
            self.say_hello(id);
            let peer = self.peer(id);
            if let Some(Err(cause)) = peer.map(|peer| self.identity.accepts(peer, self.purpose)) {
                self.end(id, cause);
            }
        }
    }

    /// Makes one attempt to reach `address`, which is that of `node` if one is named. The attempt waits if earlier
    /// ones have failed, so the owner may dial again as soon as the link is down.
    pub fn dial(&mut self, address: &Arc<str>, node: Option<NodeId>, now: Time) -> LinkId {
        let at = now + self.backoff.delay(address, now);
        let id = self.open(Link::dialled(Arc::clone(address), node, at));
        if at == now {
            self.start_dial(id, now);
        }
        self.wake_by(at);
        id
    }

    pub fn send(&mut self, link: LinkId, frame: &[u8]) {
        self.send_with(link, |buffer| buffer.extend_from_slice(frame));
    }

    /// Sends as one frame what `build` appends to the buffer. A link that is not yet up keeps the frame until it is
    /// connected. For one that is down, `build` is not called.
    pub fn send_with(&mut self, link: LinkId, build: impl FnOnce(&mut Vec<u8>)) {
        if !self.write(link, FrameKind::Data, build) {
            self.end(link, DownCause::Invalid("this node had a frame to send that is over the limit"));
        }
    }

    /// How many bytes of this link the transport has yet to take.
    pub fn unsent(&self, link: LinkId) -> usize {
        self.links.get(&link).map_or(0, |link| link.output.unsent().len())
    }

    /// The memory that all the links' buffers take.
    pub fn held_bytes(&self) -> usize {
        self.links.values().map(Link::held_bytes).sum::<usize>() + self.spares.held_bytes()
    }

    /// What was sent before still leaves, if it can soon. No more frames arrive.
    pub fn close(&mut self, link: LinkId) {
        self.forget_frames(link);
        self.end(link, DownCause::Closed);
    }

    /// Closes the link, and has both nodes log the reason.
    pub fn refuse(&mut self, link: LinkId, reason: &str) {
        self.forget_frames(link);
        self.end(link, DownCause::Refused(reason.into()));
    }

    /// Who is at the other end, while the link is up.
    pub fn peer(&self, link: LinkId) -> Option<&Identity> {
        self.links.get(&link).filter(|link| link.stage == Stage::Up)?.peer.as_ref()
    }

    /// Whether the link is not up, or has missed several beats.
    pub fn is_suspect(&self, link: LinkId, now: Time) -> bool {
        self.links.get(&link).is_none_or(|link| link.is_suspect(now))
    }

    /// Another cluster that has dialled this node as one of its members, since the last call.
    pub fn take_rival_cluster(&mut self) -> Option<ClusterId> {
        self.rival_cluster.take()
    }

    pub fn has_events(&self) -> bool {
        !self.events.is_empty()
    }

    pub fn poll_event(&mut self) -> Option<PeerEvent> {
        self.events.pop_front()
    }

    pub fn recycle(&mut self, frame: Vec<u8>) {
        self.spares.put(frame);
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.next_deadline
    }

    /// Dials, beats and judges silence. It costs one comparison when nothing is due.
    pub fn handle_timeout(&mut self, now: Time) {
        let Some(due) = self.next_deadline.take_if(|due| *due <= now) else { return };
        // While the owner's thread was held up, as by a slow sync, it could not have heard anyone.
        let held_up = now.since(due).saturating_sub(BEAT_EVERY);
        let is_beat_due = self.next_beat <= now;
        if is_beat_due {
            self.next_beat = now + BEAT_EVERY;
        }
        for id in self.link_ids() {
            let link = self.links.get_mut(&id).expect("a link is removed only in its own step");
            if let Stage::Waiting { until } = link.stage {
                if until <= now {
                    self.start_dial(id, now);
                } else {
                    self.wake_by(until);
                }
                continue;
            }
            link.heard = now.min(link.heard + held_up);
            let silence = now.since(link.heard);
            match link.stage {
                Stage::Closing if silence >= LINGER => self.close_stream(id),
                Stage::Closing => {}
                _ if silence >= DOWN_AFTER => self.end(id, DownCause::Silent),
                Stage::Up if is_beat_due && link.output.unsent().is_empty() => {
                    link.output.trim();
                    self.write(id, FrameKind::Beat, |_| {});
                }
                _ => {}
            }
        }
        if self.links.is_empty() {
            self.spares = Spares::default();
        } else {
            self.wake_by(self.next_beat);
        }
    }

    fn link_ids(&self) -> Vec<LinkId> {
        self.links.keys().copied().collect()
    }

    fn wake_by(&mut self, time: Time) {
        self.next_deadline = Some(self.next_deadline.map_or(time, |earlier| earlier.min(time)));
    }

    fn open(&mut self, link: Link) -> LinkId {
        self.last_link += 1;
        let id = LinkId(self.last_link);
        self.links.insert(id, link);
        self.say_hello(id);
        id
    }

    fn start_dial(&mut self, id: LinkId, now: Time) {
        let Some(link) = self.links.get_mut(&id) else { return };
        (link.stage, link.heard) = (Stage::Dialling, now);
        self.effects.push_back(StreamEffect::Dial { link: id, address: Arc::clone(&link.address) });
    }

    fn say_hello(&mut self, id: LinkId) {
        let Some(link) = self.links.get(&id) else { return };
        let hello = Hello { purpose: self.purpose, from: self.identity.clone(), to: link.expected };
        self.write(id, FrameKind::Hello, |buffer| hello.encode(buffer));
    }

    /// Returns false if the frame is too large, and so was not written.
    fn write(&mut self, id: LinkId, kind: FrameKind, build: impl FnOnce(&mut Vec<u8>)) -> bool {
        let Some(link) = self.links.get_mut(&id).filter(|link| link.stage != Stage::Closing) else {
            return true;
        };
        if link.output.unsent().is_empty() && link.is_connected() {
            self.effects.push_back(StreamEffect::Write(id));
        }
        link.output.append(kind, build)
    }

    fn forget_frames(&mut self, id: LinkId) {
        self.events.retain(|event| !matches!(event, PeerEvent::Frame { link, .. } if *link == id));
    }

    /// Takes the link down. Its stream stays open only while that may get its last frames out.
    fn end(&mut self, id: LinkId, cause: DownCause) {
        if cause.is_refusal() {
            let reason = cause.to_string();
            self.write(id, FrameKind::Refusal, |buffer| buffer.extend_from_slice(clip(&reason).as_bytes()));
        }
        let Some(link) = self.links.get_mut(&id).filter(|link| link.stage != Stage::Closing) else { return };
        // A node that dials again and again to the same effect says so only once.
        let is_news = !link.is_dialled || self.backoff.record(&link.address, &cause, link.heard);
        if is_news {
            log_end(link, self.purpose, &cause);
        }
        let lingers = link.is_connected() && cause.leaves_stream_open() && !link.output.unsent().is_empty();
        if link.is_dialled || link.peer.is_some() {
            self.events.push_back(PeerEvent::Down { link: id, cause });
        }
        if lingers {
            link.stage = Stage::Closing;
        } else {
            self.close_stream(id);
        }
    }

    fn close_stream(&mut self, id: LinkId) {
        let Some(link) = self.links.remove(&id) else { return };
        if !matches!(link.stage, Stage::Waiting { .. }) {
            self.effects.push_back(StreamEffect::Close(id));
        }
        self.keep_traffic(&link);
    }
}

fn log_end(link: &Link, purpose: Purpose, cause: &DownCause) {
    let (address, reason) = (&*link.address, &*cause.to_string());
    let node = link.peer.as_ref().map(|peer| &*peer.name);
    match cause {
        DownCause::Closed | DownCause::Myself => {}
        DownCause::RefusedByPeer(_) => {
            tracing::warn!(target: PEERS, address, node, reason, "another node refused a link");
        }
        _ if cause.is_refusal() => tracing::warn!(target: PEERS, address, node, reason, "refusing a link"),
        // Each node's control dials every other's, so those links alone report every loss, and only once.
        _ if purpose != Purpose::Control || !link.is_dialled => {
            tracing::debug!(address, node, reason, "a link is down");
        }
        _ if node.is_some() => {
            tracing::warn!(target: PEERS, address, node, reason, "lost the link to a node")
        }
        _ => tracing::warn!(target: PEERS, address, reason, "cannot reach a node"),
    }
}
