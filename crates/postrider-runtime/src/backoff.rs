use std::time::Duration;

pub(crate) use postrider_core::transport::CALL_TIMEOUT;
use postrider_core::{Error, ErrorKind, Result};
use tokio::time::{Instant, sleep, timeout};

/// The waits between tries at a server: short at first, then doubling up to two seconds.
#[derive(Default)]
pub(crate) struct Backoff {
    failures: u32,
}

impl Backoff {
    pub fn next_wait(&mut self) -> Duration {
        let ceiling = Duration::from_millis(32 << self.failures.min(6));
        self.failures = self.failures.saturating_add(1);
        ceiling.mul_f64(0.5 + fastrand::f64() / 2.0)
    }

    /// Logs the failure, ever more rarely as an outage goes on, and waits.
    pub async fn after(&mut self, error: &Error, queue: &str, doing: &str) {
        let wait = self.next_wait();
        if self.failures.is_power_of_two() || self.failures.is_multiple_of(32) {
            tracing::warn!(queue, %error, failures = self.failures, "cannot {doing}; trying again");
        }
        sleep(wait).await;
    }
}

/// Gives up on a transport call after `limit`, so that a frozen server hangs nothing.
pub(crate) async fn within<T>(limit: Duration, call: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(limit, call).await.unwrap_or_else(|_| {
        let cause = format!("the server did not answer within {limit:?}");
        Err(Error::unavailable(cause).with_unknown_outcome())
    })
}

/// Repeats a call while the server is unavailable, for up to `limit`.
pub(crate) async fn patiently<T, F: Future<Output = Result<T>>>(
    limit: Duration,
    mut call: impl FnMut() -> F,
) -> Result<T> {
    let (started, mut backoff) = (Instant::now(), Backoff::default());
    loop {
        match within(CALL_TIMEOUT, call()).await {
            Err(error) if error.kind() == ErrorKind::Unavailable && started.elapsed() < limit => {
                sleep(backoff.next_wait()).await;
            }
            result => return result,
        }
    }
}
