//! Time, as it is passed in. Timers run on [`Time`]; whatever is stored uses [`WallTime`].

use std::ops::{Add, RangeInclusive};
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The longest that a TTL, a delay or a timeout may be: ten years, as in RabbitMQ.
pub(crate) const MAX_MILLIS: u64 = 315_360_000_000;

/// How long the broker has run, in nanoseconds. All shards share this clock. It never goes back, and it stands still
/// while the broker is paused, so a timeout measures only time in which a client could have been heard.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(pub u64);

/// Nanoseconds since the Unix epoch. It runs on through a pause and a restart, but ignores it when the system's
/// clock is set, so that no delay or TTL is cut short or drawn out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct WallTime(pub u64);

macro_rules! arithmetic {
    ($($clock:ident)*) => {$(
        impl $clock {
            /// Zero if `earlier` is in fact later.
            #[inline]
            pub fn since(self, earlier: Self) -> Duration {
                Duration::from_nanos(self.0.saturating_sub(earlier.0))
            }
        }

        /// Saturates, so a huge timeout means never.
        impl Add<Duration> for $clock {
            type Output = Self;

            #[inline]
            fn add(self, duration: Duration) -> Self {
                Self(self.0.saturating_add(duration.as_nanos().try_into().unwrap_or(u64::MAX)))
            }
        }
    )*};
}
arithmetic!(Time WallTime);

/// One moment on both clocks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Now {
    pub time: Time,
    pub wall: WallTime,
    /// How long the broker has been stopped or suspended since it started. `wall` includes that, and `time` does not.
    pub paused: Duration,
    /// How many nanoseconds the system's clock is ahead of `wall`, from having been set.
    pub skew: i64,
}

impl Now {
    /// When a timer should fire for something due at `wall`.
    pub fn time_of(self, wall: WallTime) -> Time {
        self.time + wall.since(self.wall)
    }

    /// The date and time to show to people and clients.
    pub fn system_time(self) -> WallTime {
        WallTime(self.wall.0.saturating_add_signed(self.skew))
    }

    /// Whether a pause has moved the two clocks apart since `earlier`.
    pub fn has_jumped_since(self, earlier: Self) -> bool {
        self.wall.0.wrapping_sub(self.time.0) != earlier.wall.0.wrapping_sub(earlier.time.0)
    }
}

/// How many nanoseconds another [`WallTime`] is ahead of this node's. A replicated queue keeps the time of its first
/// leader, so that its TTLs and delays outlast a change of leader even if the nodes' clocks disagree.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ClockOffset(pub i64);

impl ClockOffset {
    /// The least that explains the other clock's `reading`, which was taken at some moment `between` two of this one's.
    pub fn least(reading: WallTime, between: RangeInclusive<WallTime>) -> Self {
        let nearest = reading.min(*between.end()).max(*between.start());
        Self(reading.0.wrapping_sub(nearest.0) as i64)
    }

    pub fn plus(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }

    /// The same moment, by the other clock.
    #[inline]
    pub fn apply(self, now: Now) -> Now {
        Now { wall: WallTime(now.wall.0.saturating_add_signed(self.0)), ..now }
    }
}

impl Add<Duration> for Now {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self { time: self.time + duration, wall: self.wall + duration, ..self }
    }
}
