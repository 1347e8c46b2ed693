//! Every size that the store works to. They shrink together on a small disk or under a small budget.

const MIB: u64 = 1 << 20;
/// A write that begins and ends at a multiple of this can bypass the page cache, and shares no page with another.
pub const DIRECT_ALIGNMENT: u64 = 4096;
/// Beyond this the kernel's page cache serves as well, and the cap keeps the search for cold pages short.
const MAX_MEMORY: u64 = 256 * MIB;

#[derive(Clone, Copy, Debug)]
pub struct StoreSettings {
    /// Whether a ticket waits for `fdatasync`, or only for the write.
    pub sync: bool,
    /// Bytes of messages that one shard may hold in memory.
    pub memory_budget: u64,
}

#[derive(Clone, Copy, Debug)]
pub(in crate::store) struct Sizes {
    pub sync: bool,
    /// All pages together.
    pub memory: usize,
    /// What `memory` is worked out from.
    memory_budget: u64,
    /// The pages of one lane, and what a checkpoint carries itself rather than leaving it to segments.
    pub lane: usize,
    /// A block takes no more messages once it is this large.
    pub block: usize,
    /// How far the journal may fall behind before publishers wait. Segments get half of it.
    pub backlog: usize,
    /// A segment takes no more blocks once it is this large.
    pub segment: u64,
    /// A journal that has grown this long calls for a checkpoint.
    pub journal: u64,
    /// How many blocks are visited in one step of work that visits them all.
    pub blocks_per_step: usize,
    /// Less space than this is not worth a write to get back.
    pub slack: u64,
    /// Free space that spilling leaves alone, so that settles and checkpoints can still be written.
    pub reserve: u64,
}

impl Sizes {
    pub fn new(settings: StoreSettings, disk_capacity: u64, shards: usize) -> Self {
        let segment = (disk_capacity / 128 / shards as u64).clamp(4096, 8 * MIB);
        let memory = settings.memory_budget.min(MAX_MEMORY);
        let lane = segment.min(memory / 2) as usize;
        Self {
            sync: settings.sync,
            memory: memory as usize,
            memory_budget: settings.memory_budget,
            lane,
            block: (lane / 16).min(256 << 10),
            backlog: lane,
            segment,
            journal: 8 * segment,
            blocks_per_step: (segment / 2048) as usize,
            slack: segment / 32,
            reserve: (disk_capacity / 8).min(128 * MIB),
        }
    }

    /// Leaves all pages together this `fraction` of the memory budget. No other size changes.
    pub fn scale_memory(&mut self, fraction: f64) {
        self.memory = ((self.memory_budget as f64 * fraction) as u64).min(MAX_MEMORY) as usize;
    }

    /// Once all pages together pass this, the coldest are evicted until [`Self::evict_down_to`] is left.
    pub fn evict_above(&self) -> usize {
        self.memory / 4 * 3
    }

    pub fn evict_down_to(&self) -> usize {
        self.memory / 8 * 5
    }

    /// The pages that take appends keep this much between them. Readers could otherwise push them all out at every
    /// eviction, which would leave a few messages in each block.
    pub fn kept_for_filling(&self) -> usize {
        self.memory / 4
    }

    /// Whether journal batches are laid out for quick syncs, at the price of some room: aligned for direct writes,
    /// and in space that has been written before.
    pub fn has_padded_journal(&self) -> bool {
        self.sync && self.slack >= DIRECT_ALIGNMENT
    }

    /// How much is loaded ahead of a reader.
    pub fn read_ahead(&self) -> usize {
        self.lane / 8
    }

    /// How much is copied for one write.
    #[inline]
    pub fn write(&self) -> usize {
        self.lane / 4
    }
}
