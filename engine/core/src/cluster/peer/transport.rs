//! The side of [`Peers`] that faces the byte streams. A call about a link that has gone does nothing.

use std::sync::Arc;

use super::frames::FrameKind;
use super::hello::Hello;
use super::link::{DownCause, Link, Stage};
use super::{BEAT_EVERY, LinkId, PeerEvent, Peers, Purpose};
use crate::types::Time;

#[derive(Debug, PartialEq, Eq)]
pub enum StreamEffect {
    /// Connect to the [`Peers`] of the same purpose at this address: its control, or any one of its shards. Then call
    /// [`Peers::handle_connected`] or [`Peers::handle_closed`].
    Dial { link: LinkId, address: Arc<str> },
    /// [`Peers::output`] is no longer empty. This is not repeated until it has been emptied.
    Write(LinkId),
    /// The last effect of every stream, even of one that the transport has reported closed.
    Close(LinkId),
}

impl Peers {
    pub fn poll_effect(&mut self) -> Option<StreamEffect> {
        self.effects.pop_front()
    }

    pub fn has_effects(&self) -> bool {
        !self.effects.is_empty()
    }

    /// Takes on a stream that another node has dialled. `remote` serves only for the log.
    pub fn accept(&mut self, remote: &str, now: Time) -> LinkId {
        self.wake_by(now + BEAT_EVERY);
        self.open(Link::accepted(remote.into(), now))
    }

    pub fn handle_connected(&mut self, id: LinkId, now: Time) {
        if let Some(link) = self.links.get_mut(&id).filter(|link| link.stage == Stage::Dialling) {
            (link.stage, link.heard) = (Stage::Greeting, now);
            self.effects.push_back(StreamEffect::Write(id));
        }
    }

    /// The stream has ended, or could not be opened.
    pub fn handle_closed(&mut self, id: LinkId, reason: &str, now: Time) {
        if let Some(link) = self.links.get_mut(&id) {
            link.heard = now;
        }
        self.end(id, DownCause::Broken(reason.into()));
        self.close_stream(id);
    }

    /// What is to be written to the stream.
    pub fn output(&self, id: LinkId) -> &[u8] {
        self.links.get(&id).filter(|link| link.is_connected()).map_or(&[], |link| link.output.unsent())
    }

    pub fn handle_written(&mut self, id: LinkId, count: usize) {
        let Some(link) = self.links.get_mut(&id) else { return };
        link.output.advance(count);
        link.sent += count as u64;
        if link.stage == Stage::Closing && link.output.unsent().is_empty() {
            self.close_stream(id);
        }
    }

    pub fn handle_input(&mut self, id: LinkId, mut bytes: &[u8], now: Time) {
        while !bytes.is_empty()
            && let Some(link) = self.links.get_mut(&id)
            && matches!(link.stage, Stage::Greeting | Stage::Up)
        {
            let before = bytes.len();
            let read = link.input.read(&mut bytes, link.stage == Stage::Up, &mut self.spares);
            link.received += (before - bytes.len()) as u64;
            link.heard = now;
            let handled = read.and_then(|frame| match frame {
                Some((kind, frame)) => self.handle_frame(id, kind, frame, now),
                None => Ok(()),
            });
            if let Err(cause) = handled {
                self.end(id, cause);
            }
        }
    }

    fn handle_frame(
        &mut self,
        id: LinkId,
        kind: FrameKind,
        frame: Vec<u8>,
        now: Time,
    ) -> Result<(), DownCause> {
        match kind {
            FrameKind::Data => self.events.push_back(PeerEvent::Frame { link: id, frame }),
            FrameKind::Beat => {}
            FrameKind::Hello => self.handle_hello(id, Hello::decode(&frame)?, now)?,
            FrameKind::Refusal => {
                return Err(DownCause::RefusedByPeer(String::from_utf8_lossy(&frame).into()));
            }
        }
        Ok(())
    }

    fn handle_hello(&mut self, id: LinkId, hello: Hello, now: Time) -> Result<(), DownCause> {
        let link = self.links.get_mut(&id).expect("the frame came from this link");
        let Hello { purpose, from: peer, to } = hello;
        if purpose != self.purpose {
            return Err(DownCause::Invalid("it links control with a shard"));
        }
        let accepted = self.identity.accepts(&peer, purpose);
        if accepted == Err(DownCause::OtherCluster) && to.is_some() {
            self.rival_cluster = peer.cluster;
        }
        accepted?;
        for (wanted, found) in [(to, &self.identity), (link.expected, &peer)] {
            // Control talks to whoever answers, since a member that was wiped has to be admitted again.
            if purpose != Purpose::Control && wanted.is_some() && wanted != found.node {
                return Err(DownCause::WrongNode(Arc::clone(&found.name)));
            }
        }
        if link.peer.as_ref().is_some_and(|earlier| !peer.continues(earlier)) {
            return Err(DownCause::Broken("the other node has become a different member".into()));
        }
        self.events.push_back(match link.peer.replace(peer.clone()) {
            Some(_) => PeerEvent::Identified { link: id, peer },
            None => PeerEvent::Up { link: id, peer, dialled: link.is_dialled },
        });
        if link.stage == Stage::Greeting && link.is_dialled {
            self.backoff.record_up(&link.address, now);
        }
        link.stage = Stage::Up;
        Ok(())
    }
}
