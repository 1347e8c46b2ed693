//! Moving blocks between memory and segments, to keep within the memory budget and to take back disk space.

mod eviction;
mod loader;
mod spiller;

pub(super) use self::eviction::evict;
pub(super) use self::loader::{Loader, finish_load};
pub(super) use self::spiller::{SpillPoint, Spiller};
