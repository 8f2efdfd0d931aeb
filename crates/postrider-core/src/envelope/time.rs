use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

/// A time in milliseconds since 1970. Arithmetic on it saturates, since it may come from outside.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct UnixMillis(pub u64);

impl UnixMillis {
    /// The end of the year 9999, which every platform's `SystemTime` can hold.
    const LATEST: u64 = 253_402_300_799_999;

    /// The time on this machine's clock.
    pub fn now() -> Self {
        let elapsed = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self(u64::try_from(elapsed.as_millis()).unwrap_or(u64::MAX))
    }

    /// `duration` in milliseconds, rounded up so that nothing happens early.
    pub fn count(duration: Duration) -> u64 {
        u64::try_from(duration.as_nanos().div_ceil(1_000_000)).unwrap_or(u64::MAX)
    }

    /// The time that is `duration` later.
    #[must_use]
    pub fn plus(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(Self::count(duration)))
    }

    /// The time since `earlier`, or zero if that is later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0))
    }
}

impl From<UnixMillis> for SystemTime {
    fn from(time: UnixMillis) -> Self {
        Self::UNIX_EPOCH + Duration::from_millis(time.0.min(UnixMillis::LATEST))
    }
}
