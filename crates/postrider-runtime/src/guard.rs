//! Keeps the user's code from taking anything else down with it.

use std::any::Any;
use std::fmt;
use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt;

/// How the user's code can end other than by returning.
#[derive(Clone)]
pub(crate) enum Mishap {
    Panicked(String),
    TimedOut(Duration),
}

/// Runs the user's future, and drops it if it takes longer than `limit`.
pub(crate) async fn guarded<T>(limit: Duration, run: impl Future<Output = T>) -> Result<T, Mishap> {
    // The catch is outside the timeout, so that it covers the drop of the future too.
    let timed = async { tokio::time::timeout(limit, run).await };
    AssertUnwindSafe(timed).catch_unwind().await?.map_err(|_| Mishap::TimedOut(limit))
}

impl From<Box<dyn Any + Send>> for Mishap {
    fn from(panic: Box<dyn Any + Send>) -> Self {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or_else(|| panic.downcast_ref::<&str>().copied());
        Self::Panicked(text.unwrap_or("with a value that is not text").into())
    }
}

impl fmt::Display for Mishap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Panicked(text) => write!(f, "panicked: {text}"),
            Self::TimedOut(limit) => write!(f, "timed out after {limit:?}"),
        }
    }
}
