use std::time::Duration;

use tokio::time::Instant;

/// Lets something happen at most once in a period.
#[derive(Debug, Default)]
pub struct Throttle(Option<Instant>);

impl Throttle {
    /// Whether it is time: this is the first call, or `period` has passed since the last `true`.
    pub fn admits(&mut self, period: Duration) -> bool {
        let is_time = self.0.is_none_or(|last| last.elapsed() > period);
        is_time.then(|| self.0 = Some(Instant::now())).is_some()
    }
}
