use std::sync::LazyLock;

use tokio::runtime::{Builder, Handle};

use crate::{Error, Result};

/// The runtime of a thread that never runs users' code, started on first use.
///
/// What must go on while handlers block every thread of the program's runtime belongs here:
/// renewing leases, heartbeats, and transactions that hold a lock.
pub fn background() -> Result<&'static Handle> {
    static HANDLE: LazyLock<std::io::Result<Handle>> = LazyLock::new(|| {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let handle = runtime.handle().clone();
        std::thread::Builder::new()
            .name("postrider".into())
            .spawn(move || runtime.block_on(std::future::pending::<()>()))?;
        Ok(handle)
    });
    HANDLE
        .as_ref()
        .map_err(|error| Error::unavailable(format!("cannot start a background thread: {error}")))
}

/// Runs `work` on the [`background`] runtime, to its end even if the caller stops waiting.
pub async fn in_background<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    background()?.spawn(work).await.unwrap_or_else(|error| {
        Err(Error::unavailable(format!("a background task failed: {error}")).with_unknown_outcome())
    })
}
