//! A follower's end of a transfer. The store's `replicas/catch_up.rs` explains the whole.

use super::group::Group;
use crate::cluster::codec::{Violation, require};
use crate::cluster::replicated::env::Env;
use crate::cluster::replicated::packet::{MemberPacket, Packet, TransferId};
use crate::cluster::replicated::summary::Summary;
use crate::store::Outline;
use crate::types::NodeId;

#[derive(Debug)]
pub(super) struct Staging {
    leader: NodeId,
    id: TransferId,
    has_told_ends: bool,
    chunks: u64,
    bytes: u64,
    bytes_told: u64,
}

impl Staging {
    pub fn begin(leader: NodeId, id: TransferId) -> Box<Self> {
        Box::new(Self { leader, id, has_told_ends: false, chunks: 0, bytes: 0, bytes_told: 0 })
    }

    pub fn is_from(&self, leader: Option<NodeId>, term: u64) -> bool {
        (leader, term) == (Some(self.leader), self.id.term)
    }

    /// After a chunk that was lost it takes no more, and the leader starts again from where the lanes then end.
    pub fn stage(
        &mut self,
        id: TransferId,
        number: u64,
        chunk: &[u8],
        env: &mut Env,
    ) -> Result<(), Violation> {
        if (id, number) == (self.id, self.chunks) {
            require(env.cx.store.stage(env.def.address.id, chunk), "it sent a malformed chunk")?;
            self.chunks += 1;
            self.bytes += chunk.len() as u64;
        }
        Ok(())
    }

    /// What it has staged without having had room for it.
    #[cfg(feature = "checks")]
    pub fn excess(&self) -> u64 {
        self.bytes - self.bytes_told
    }

    /// Asks for more, once the store has room.
    pub fn advance(&mut self, env: &mut Env) {
        if !self.has_told_ends {
            self.tell_ends(env);
        }
        if self.bytes_told == self.bytes {
            return;
        }
        if env.cx.store.is_congested() {
            return env.shared.awaiting_store.insert(env.def.address.id);
        }
        self.bytes_told = self.bytes;
        env.send(self.leader, &Packet::Member(MemberPacket::Staged(self.id, self.bytes)), []);
    }

    /// This waits for room too, or each transfer that timed out and began again would add to what is staged. A full disk
    /// is no reason to wait, since the outline may be what makes room on it.
    fn tell_ends(&mut self, env: &mut Env) {
        if env.cx.store.is_congested() && !env.cx.store.is_disk_full() {
            return env.shared.awaiting_store.insert(env.def.address.id);
        }
        let mut ends = Vec::new();
        env.cx.store.lane_ends(env.queue()).encode(&mut ends);
        env.send(self.leader, &Packet::Member(MemberPacket::Ends(self.id)), [&ends[..]]);
        self.has_told_ends = true;
    }
}

/// Ends a transfer. `at` is the index and the term of the entry that `outline` describes.
pub(super) fn install(
    (leader, term): (NodeId, u64),
    at: (u64, u64),
    (summary, outline): (&[u8], &[u8]),
    group: &mut Group,
    env: &mut Env,
) -> Result<(), Violation> {
    const MALFORMED: Violation = Violation("it sent a malformed outline");
    let (summary, outline) = Summary::decode(summary).zip(Outline::decode(outline)).ok_or(MALFORMED)?;
    require((1..1 << 55).contains(&at.0) && (1..=term).contains(&at.1), MALFORMED.0)?;
    group.process(env);
    if group.has_passed(at.0, at.1) || env.cx.store.can_install(env.queue(), &outline) {
        group.install((leader, term), at, (&summary, &outline), env);
    } else {
        // Entries were applied meanwhile, which took back some of what was staged. The next transfer starts afresh.
        env.cx.store.discard_staged(env.def.address.id);
    }
    Ok(())
}
