//! A leader's end of a transfer. The store's `replicas/catch_up.rs` explains the whole.

use std::time::Duration;

use super::followers::PATIENCE;
use crate::cluster::codec::Violation;
use crate::cluster::replicated::env::Env;
use crate::cluster::replicated::member::Group;
use crate::cluster::replicated::packet::{MemberPacket, Packet, TransferId};
use crate::store::{CopyProgress, LaneEnds};
use crate::types::{NodeId, Time};

/// What all the transfers of one shard may send, so that they leave most of a disk and a link to clients.
const BYTES_PER_SECOND: f64 = (100 << 20) as f64;
/// A transfer whose follower has said nothing for this long makes way for others, and later starts again.
const TIMEOUT: Duration = Duration::from_secs(3);
/// A follower that has just come back cannot answer until its own link to the leader is up, so it is asked again.
const SURVEY_AGAIN: Duration = Duration::from_millis(200);
const CHUNKS_IN_FLIGHT: usize = 4;
/// Publishers may get this far ahead of a transfer before they are slowed.
const HEAD_START: u64 = 64 << 20;

#[derive(Debug)]
pub(super) struct Transfer {
    to: NodeId,
    id: TransferId,
    /// `None` until the follower has said where its lanes end.
    ends: Option<LaneEnds>,
    next_survey: Time,
    chunks: u64,
    sent: u64,
    staged: u64,
    heard: Time,
    /// When the rate next allows a chunk, if that is what it waits for.
    resumes: Option<Time>,
    proposed_before: u64,
}

impl Transfer {
    pub fn begin(to: NodeId, id: TransferId, proposed: u64, now: Time) -> Box<Self> {
        Box::new(Self {
            to,
            id,
            ends: None,
            next_survey: now,
            chunks: 0,
            sent: 0,
            staged: 0,
            heard: now,
            resumes: None,
            proposed_before: proposed,
        })
    }

    /// Asks the follower where its lanes end, if that is due.
    pub fn survey(&mut self, group: &mut Group, env: &mut Env) {
        if self.ends.is_none() && self.next_survey <= env.now() {
            // A follower takes a transfer only from a node that it knows to lead.
            group.send_heartbeats();
            group.process(env);
            env.send(self.to, &Packet::Member(MemberPacket::Survey(self.id)), []);
            self.next_survey = env.now() + SURVEY_AGAIN;
        }
    }

    pub fn handle(&mut self, packet: &MemberPacket, data: &[u8], now: Time) -> Result<(), Violation> {
        match *packet {
            MemberPacket::Ends(id) if id == self.id && self.ends.is_none() => {
                self.ends = Some(LaneEnds::decode(data).ok_or(Violation("it sent malformed ends of lanes"))?);
            }
            MemberPacket::Staged(id, bytes) if id == self.id => {
                self.staged = bytes.clamp(self.staged, self.sent)
            }
            _ => return Ok(()),
        }
        self.heard = now;
        Ok(())
    }

    pub fn has_timed_out(&self, now: Time) -> bool {
        self.heard + TIMEOUT <= now
    }

    pub fn next_deadline(&self) -> Time {
        if self.ends.is_none() { self.next_survey } else { self.resumes.unwrap_or(self.heard + TIMEOUT) }
    }

    /// Whether it would not end, or only after very long, unless publishers wait for it.
    pub fn is_falling_behind(&self, proposed: u64, now: Time) -> bool {
        2 * (proposed - self.proposed_before) > self.staged + HEAD_START && now < self.heard + PATIENCE
    }

    /// Sends what its window and the rate allow. Returns whether that included the outline, which ends it.
    pub fn advance(&mut self, env: &mut Env) -> bool {
        let (Some(ends), queue, now) = (&mut self.ends, env.queue(), env.now()) else { return false };
        let window = env.cx.store.bytes_per_step().max(CHUNKS_IN_FLIGHT);
        self.resumes = None;
        while self.sent - self.staged < window as u64 {
            if env.shared.next_chunk > now {
                self.resumes = Some(env.shared.next_chunk);
                break;
            }
            let (chunk, progress) = env.cx.store.copy_messages(queue, ends, window / CHUNKS_IN_FLIGHT);
            if !chunk.is_empty() {
                env.send(self.to, &Packet::Member(MemberPacket::Chunk(self.id, self.chunks)), [&chunk[..]]);
                self.chunks += 1;
                self.sent += chunk.len() as u64;
                env.shared.next_chunk = now + Duration::from_secs_f64(chunk.len() as f64 / BYTES_PER_SECOND);
                env.cx.shard.stats.replication.caught_up_bytes += chunk.len() as u64;
            }
            match progress {
                CopyProgress::More => {}
                CopyProgress::Loading => break,
                CopyProgress::Done => {
                    self.send_outline(env);
                    return true;
                }
            }
        }
        false
    }

    fn send_outline(&self, env: &mut Env) {
        let (store, mut outline) = (&env.cx.store, Vec::new());
        store.outline(env.queue()).encode(&mut outline);
        let applied = store.replica(env.queue()).expect("a leader has a replica").applied();
        let (index, index_term, summary) = (applied.index, applied.term, applied.summary.to_vec());
        let install = MemberPacket::Install { term: self.id.term, index, index_term, summary };
        env.send(self.to, &Packet::Member(install), [&outline[..]]);
    }
}
