//! Three nodes that serve their clients, while some of the frames between them are forged.
//!
//! Random bytes would hardly pass a decoder. So an input is a few changes to the frames of a real run, most of which
//! leave a frame well formed but senseless. Raft does not tolerate a member that lies, so a forgery may lose messages or
//! stall a queue. It must not make a node panic, spin or allocate without bound.

mod forgery;
pub mod member;
mod scripts;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::OnceLock;

use arbitrary::Arbitrary;

pub use self::forgery::{Number, Rewrite};
pub use self::scripts::{Outcome, Script};

const MEMORY_LIMIT: u64 = 64 << 20;
/// A frame's kind and the length of its payload.
const HEADER_LEN: usize = 5;
/// Of the frames that look alike, such as heartbeats, only so many are forged.
const ALIKE: usize = 2;

/// Here and below, a number that picks one of several things wraps round.
#[derive(Arbitrary, Clone, Debug)]
pub struct Forgery {
    pub frame: u16,
    pub change: FrameChange,
}

#[derive(Arbitrary, Clone, Debug)]
pub enum FrameChange {
    Rewrite(Vec<Rewrite>),
    /// Sends the frame as it is, and then a rewritten copy.
    Repeat(Vec<Rewrite>),
    /// Puts an earlier frame of any link before it.
    Replay(u16),
    Drop,
}

pub fn check(script: Script, forgeries: &[Forgery]) -> Outcome {
    let targets = targets(script);
    let changes =
        forgeries.iter().map(|it| (targets[usize::from(it.frame) % targets.len()], it.change.clone()));
    let mut forger = Forger { changes: changes.collect(), seen: Vec::new() };
    crate::within_memory(MEMORY_LIMIT, || script.run(Box::new(move |bytes| forger.pass(bytes))))
}

/// The numbers of the frames that are worth forging, in a run with no forgery.
fn targets(script: Script) -> &'static [usize] {
    static TARGETS: [OnceLock<Vec<usize>>; 3] = [const { OnceLock::new() }; 3];
    TARGETS[script as usize].get_or_init(|| {
        let forger = Rc::new(RefCell::new(Forger::default()));
        let shared = Rc::clone(&forger);
        script.run(Box::new(move |bytes| shared.borrow_mut().pass(bytes)));
        let (seen, mut counts) = (forger.take().seen, BTreeMap::<_, usize>::new());
        let is_rare = |&number: &usize| {
            let count = counts.entry(seen[number].looks()).or_default();
            *count += 1;
            *count <= ALIKE
        };
        (0..seen.len()).filter(is_rare).collect()
    })
}

#[derive(Clone)]
struct Frame {
    kind: u8,
    payload: Vec<u8>,
}

impl Frame {
    fn take(bytes: &mut &[u8]) -> Option<Self> {
        let (&[kind, length @ ..], rest) = bytes.split_first_chunk::<HEADER_LEN>()?;
        let (payload, rest) = rest.split_at(u32::from_le_bytes(length) as usize);
        *bytes = rest;
        Some(Self { kind, payload: payload.into() })
    }

    fn write(&self, bytes: &mut Vec<u8>) {
        bytes.push(self.kind);
        bytes.extend((self.payload.len() as u32).to_le_bytes());
        bytes.extend(&self.payload);
    }

    /// This is about the same for frames that differ only in their numbers.
    fn looks(&self) -> usize {
        self.payload.iter().filter(|byte| !byte.is_ascii_digit()).count()
    }

    fn rewritten(&self, rewrites: &[Rewrite]) -> Self {
        let mut copy = self.clone();
        rewrites.iter().for_each(|rewrite| _ = rewrite.apply(&mut copy.payload));
        copy
    }
}

#[derive(Default)]
struct Forger {
    /// By the frame's number among those of all links. Beats have none.
    changes: BTreeMap<usize, FrameChange>,
    seen: Vec<Frame>,
}

impl Forger {
    /// `bytes` are whole frames.
    fn pass(&mut self, bytes: &mut Vec<u8>) {
        let written = std::mem::take(bytes);
        let mut rest = &written[..];
        while let Some(frame) = Frame::take(&mut rest) {
            if frame.payload.is_empty() {
                frame.write(bytes);
                continue;
            }
            let change = self.changes.get(&self.seen.len());
            self.seen.push(frame.clone());
            let forged = match change {
                None => vec![frame],
                Some(FrameChange::Rewrite(rewrites)) => vec![frame.rewritten(rewrites)],
                Some(FrameChange::Repeat(rewrites)) => vec![frame.clone(), frame.rewritten(rewrites)],
                Some(&FrameChange::Replay(earlier)) => {
                    vec![self.seen[usize::from(earlier) % self.seen.len()].clone(), frame]
                }
                Some(FrameChange::Drop) => Vec::new(),
            };
            forged.iter().for_each(|frame| frame.write(bytes));
        }
    }
}
