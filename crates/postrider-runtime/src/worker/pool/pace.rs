use std::time::Duration;

use tokio::time::Instant;

/// A worker fetches ahead what its handlers get through in this time.
const HORIZON: Duration = Duration::from_millis(200);

const MAX_LOOKAHEAD: usize = 8192;

/// Measures how fast a queue's handlers are, to tell how many messages are worth fetching ahead.
pub(super) struct Pace {
    since: Instant,
    /// How many were finished since `since`, and in the horizon before it.
    finished: [usize; 2],
    /// A moving mean of the handlers' run time, in seconds.
    mean: Option<f64>,
}

impl Pace {
    pub fn new(now: Instant) -> Self {
        Self { since: now, finished: [0; 2], mean: None }
    }

    pub fn record(&mut self, now: Instant, took: Duration, messages: usize) {
        self.advance(now);
        self.finished[0] += messages;
        let took = took.as_secs_f64();
        self.mean = Some(self.mean.map_or(took, |mean| mean + (took - mean) / 16.0));
    }

    /// Leaves out a time in which the handlers had nothing to do because a fetch was slow. Counting
    /// it would make the next fetch smaller, when it should be larger.
    pub fn excuse(&mut self, time: Duration) {
        self.since = (self.since + time).min(Instant::now());
    }

    /// Forgets what was finished too long ago.
    pub fn advance(&mut self, now: Instant) {
        let age = now.saturating_duration_since(self.since);
        if age >= HORIZON {
            let before = if age < HORIZON * 2 { self.finished[0] } else { 0 };
            (self.since, self.finished) = (now, [0, before]);
        }
    }

    /// Whether the runs are so short that a task's start is a part of their cost.
    pub fn is_brisk(&self) -> bool {
        self.mean.is_some_and(|mean| mean < 0.001)
    }

    /// How many messages should wait, besides the `capacity` that can run at once.
    ///
    /// The count alone would overrate slow handlers that end together, and the run time alone
    /// those that are short of cores.
    pub fn lookahead(&self, capacity: usize) -> usize {
        let by_run_time = capacity as f64 * HORIZON.as_secs_f64() / self.mean.unwrap_or(f64::MAX);
        self.finished[0].max(self.finished[1]).min(by_run_time as usize).min(MAX_LOOKAHEAD)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(messages: usize, each: Duration) -> (Pace, Instant) {
        let now = Instant::now();
        let mut pace = Pace::new(now);
        (0..messages).for_each(|_| pace.record(now, each, 1));
        (pace, now)
    }

    #[test]
    fn quick_handlers_get_thousands_and_slow_ones_few() {
        assert_eq!(after(0, Duration::ZERO).0.lookahead(16), 0);
        assert_eq!(after(3000, Duration::from_micros(5)).0.lookahead(16), 3000);
        assert_eq!(after(99_000, Duration::ZERO).0.lookahead(16), MAX_LOOKAHEAD);
        assert_eq!(after(16, Duration::from_secs(1)).0.lookahead(16), 3);
        assert_eq!(after(16, Duration::from_secs(60)).0.lookahead(16), 0);
    }

    #[test]
    fn a_stall_wipes_out_the_lookahead() {
        let (mut pace, now) = after(3000, Duration::from_micros(5));
        pace.advance(now + HORIZON);
        assert_eq!(pace.lookahead(16), 3000);
        pace.advance(now + HORIZON * 2);
        assert_eq!(pace.lookahead(16), 0);
    }
}
