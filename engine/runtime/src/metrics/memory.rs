//! What the process's resident memory holds.

use std::fs;

use leveret_core::MemoryUse;
use leveret_core::report::ShardReport;

use crate::Handle;

/// In bytes. `unacked`, `topology` and part of `connections` are estimates.
#[derive(Clone, Copy, Debug, Default)]
pub struct MemoryBreakdown {
    pub connections: u64,
    pub letters: u64,
    pub messages: u64,
    pub partial_bodies: u64,
    /// The resident pages that come from files: the program and its libraries.
    pub program: u64,
    pub topology: u64,
    pub unacked: u64,
    /// The rest of resident memory.
    pub other: u64,
}

impl MemoryBreakdown {
    pub fn new(handle: &Handle, shards: &[ShardReport]) -> Self {
        let mut memory = Self {
            connections: shards.iter().map(|shard| shard.memory.of_clients()).sum(),
            messages: shards.iter().map(|shard| shard.store.memory_bytes).sum(),
            program: file_backed_bytes().unwrap_or(0),
            topology: handle.control().topology().footprint(),
            ..Self::default()
        };
        for purpose in MemoryUse::ALL {
            *memory.part_for(purpose) += shards.iter().map(|shard| shard.memory.of(purpose)).sum::<u64>();
        }
        memory.fitted_to(handle.resources().resident)
    }

    /// Budgets charge a large body to each queue and connection that shares it, though it is in memory once. So what
    /// they count beyond `resident` is taken off the uses that hold such bodies.
    fn fitted_to(mut self, resident: u64) -> Self {
        let counted: u64 = self.by_use().iter().map(|&(_, bytes)| bytes).sum();
        let mut excess = counted.saturating_sub(resident);
        for part in [&mut self.messages, &mut self.letters, &mut self.connections] {
            let shared = excess.min(*part);
            *part -= shared;
            excess -= shared;
        }
        Self { other: resident.saturating_sub(counted), ..self }
    }

    fn part_for(&mut self, purpose: MemoryUse) -> &mut u64 {
        match purpose {
            MemoryUse::Input
            | MemoryUse::ParkedFrames
            | MemoryUse::Replies
            | MemoryUse::SpareBuffers
            | MemoryUse::Links
            | MemoryUse::Deliveries => &mut self.connections,
            MemoryUse::PartialBodies => &mut self.partial_bodies,
            MemoryUse::Loads | MemoryUse::Waits | MemoryUse::Index => &mut self.messages,
            MemoryUse::Unacked => &mut self.unacked,
            MemoryUse::Letters | MemoryUse::LettersInFlight => &mut self.letters,
        }
    }

    pub(super) fn by_use(&self) -> [(&'static str, u64); 8] {
        [
            ("connections", self.connections),
            ("letters", self.letters),
            ("messages", self.messages),
            ("partial_bodies", self.partial_bodies),
            ("program", self.program),
            ("topology", self.topology),
            ("unacked", self.unacked),
            ("other", self.other),
        ]
    }
}

fn file_backed_bytes() -> Option<u64> {
    let pages: u64 = fs::read_to_string("/proc/self/statm").ok()?.split(' ').nth(2)?.parse().ok()?;
    Some(pages * rustix::param::page_size() as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_uses_add_up_to_resident_memory_however_often_a_body_is_shared() {
        for (counted, messages, other) in [(30, 30, 15), (4000, 45, 0)] {
            let memory =
                MemoryBreakdown { messages: counted, program: 15, ..Default::default() }.fitted_to(60);
            assert_eq!((memory.messages, memory.program, memory.other), (messages, 15, other));
        }
    }
}
