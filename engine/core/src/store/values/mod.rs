//! The plain values that every other part of the store works with.

mod bits;
mod change;
mod ids;
mod mark;
mod page;
mod replica;
mod sizes;

pub(super) use self::bits::{BLOCK_CAPACITY, Bits, Words};
pub(super) use self::change::LaneChange;
pub(super) use self::ids::{BlockId, Extent, LaneName, SegmentKey};
pub use self::ids::{LaneId, Seq, Ticket};
pub(crate) use self::ids::{LaneRole, SafePoint};
pub(super) use self::mark::PackedMark;
pub use self::mark::{Mark, MarkState};
pub(super) use self::page::{PAGE_BYTES, Page, Payload, SMALLEST_PAGE};
pub(super) use self::replica::Undo;
pub(crate) use self::replica::{HardState, LogEntry, LogPosition};
pub(super) use self::sizes::Sizes;
pub use self::sizes::{DIRECT_ALIGNMENT, StoreSettings};
