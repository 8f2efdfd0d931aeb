use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

/// Remembers when the server could not be reached.
///
/// No worker could renew its lease then, so the first to get through must not take the others for
/// dead before they have had their turn.
#[derive(Debug, Default)]
pub struct Outage(Mutex<Vec<Span>>);

#[derive(Debug)]
struct Span {
    from: Instant,
    to: Instant,
    is_over: bool,
}

impl Span {
    fn is_recent(&self) -> bool {
        !self.is_over || self.to.elapsed() < Outage::RECOVERY
    }
}

impl Outage {
    /// A call that took this long was held up.
    const HELD_UP: Duration = Duration::from_millis(500);

    /// By now each living worker has tried to renew again.
    const RECOVERY: Duration = Duration::from_secs(3);

    /// Notes how a call to the server went.
    pub fn note(&self, started: Instant, got_through: bool) {
        let (now, mut spans) =
            (Instant::now(), self.0.lock().unwrap_or_else(PoisonError::into_inner));
        let ongoing = spans.pop_if(|span| !span.is_over).map(|span| span.from);
        if ongoing.is_some() || !got_through || now - started >= Self::HELD_UP {
            // A slow call must not cut short the recovery from a long outage before it.
            spans.retain(Span::is_recent);
            spans.push(Span { from: ongoing.unwrap_or(started), to: now, is_over: got_through });
        }
    }

    /// How long ago a lease must have run out before it may be ended.
    pub fn allowance(&self) -> Duration {
        let spans = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let from = spans.iter().filter(|span| span.is_recent()).map(|span| span.from).min();
        // A lease that ran out just before the first call failed may have been a victim too.
        from.map_or(Duration::ZERO, |from| from.elapsed() + Self::RECOVERY)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_allowance_reaches_back_to_the_first_failure() {
        let (outage, minute) = (Outage::default(), Duration::from_secs(60));
        outage.note(Instant::now(), true);
        assert_eq!(outage.allowance(), Duration::ZERO);
        outage.note(Instant::now() - minute, false);
        outage.note(Instant::now(), false);
        outage.note(Instant::now(), true);
        assert!(outage.allowance() > minute);
        outage.note(Instant::now() - Outage::HELD_UP, true);
        assert!(outage.allowance() > minute);
    }
}
