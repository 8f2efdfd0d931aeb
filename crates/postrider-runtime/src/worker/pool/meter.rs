use std::time::Duration;

use tokio::time::Instant;

/// Timers fire late, and a start may make up for this much of that.
const SLACK: Duration = Duration::from_millis(5);

/// Spaces out the starts of a queue's messages.
pub(super) struct Meter {
    interval: Duration,
    next: Instant,
}

impl Meter {
    pub fn new((messages, period): (u32, Duration), now: Instant) -> Self {
        Self { interval: period / messages.max(1), next: now }
    }

    /// When the next may start.
    pub fn next(&self) -> Instant {
        self.next
    }

    pub fn charge(&mut self, messages: usize, now: Instant) {
        let from = self.next.max(now.checked_sub(SLACK).unwrap_or(now));
        self.next = from + self.interval * u32::try_from(messages).unwrap_or(u32::MAX);
    }

    /// How many may start from now until `horizon` has passed.
    pub fn allowance(&self, now: Instant, horizon: Duration) -> usize {
        let Some(time) = (now + horizon).checked_duration_since(self.next.max(now)) else {
            return 0;
        };
        usize::try_from(time.as_nanos() / self.interval.as_nanos().max(1) + 1).unwrap_or(usize::MAX)
    }
}
