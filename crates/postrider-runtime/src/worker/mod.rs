//! Workers.
//!
//! For each queue, [`fetch`] takes messages from a [`session`] into a [`pool`], whose slots
//! [`dispatch`] them. The results go back to the session, which settles them in batches. A
//! [`monitor`] watches the fetching.

mod attempt;
mod batch;
mod builder;
mod context;
mod dispatch;
mod fetch;
mod filter;
mod handle;
mod health;
mod intercept;
mod lifecycle;
mod monitor;
mod plan;
mod pool;
mod presence;
mod quarantine;
mod routes;
mod session;
mod signals;
mod stats;
mod vitals;

use std::fmt;
use std::ops::Deref;

use postrider_core::{Error, Result};
use tokio::task::JoinHandle;

pub use self::builder::WorkerBuilder;
pub use self::handle::WorkerHandle;
pub use self::health::{ConsumerHealth, Health, Status};
use self::signals::StopSignals;
pub use self::stats::Stats;

/// A running worker. It has all the methods of its [`WorkerHandle`].
///
/// [`shutdown`](Self::shutdown) stops it gently. Dropping it stops it at once: running handlers
/// are cancelled, and their messages are handed back.
#[must_use = "dropping a worker stops it"]
pub struct Worker {
    handle: WorkerHandle,
    supervisor: JoinHandle<Result<()>>,
}

impl Worker {
    /// A handle that can be kept elsewhere, such as in the state of a health endpoint.
    pub fn handle(&self) -> WorkerHandle {
        self.handle.clone()
    }

    /// Goes on until SIGINT or SIGTERM, then shuts down. A second signal cuts the grace period short.
    pub async fn run(self) -> Result<()> {
        self.run_on(StopSignals::listen()?).await
    }

    /// Goes on until `stop` completes, then shuts down.
    pub async fn run_until(self, stop: impl Future) -> Result<()> {
        self.handle.0.stopping.run_until_cancelled(stop).await;
        self.shutdown().await
    }

    /// Stops fetching, hands back the messages that have not started, lets running handlers finish
    /// within the grace period, and settles their results. A batch that was filling runs first.
    ///
    /// It fails if the server could not be told. The messages then come back when the lease ends.
    pub async fn shutdown(mut self) -> Result<()> {
        self.handle.0.stop();
        let ended = (&mut self.supervisor).await;
        ended
            .map_err(|error| Error::unavailable(format!("the worker stopped abruptly: {error}")))?
    }

    async fn run_on(self, mut signals: StopSignals) -> Result<()> {
        self.handle.0.stopping.run_until_cancelled(signals.next()).await;
        let overdue = self.handle.0.overdue.clone();
        let impatience = async {
            signals.next().await;
            overdue.cancel();
            std::future::pending().await
        };
        tokio::select! {
            ended = self.shutdown() => ended,
            never = impatience => never,
        }
    }
}

impl Deref for Worker {
    type Target = WorkerHandle;

    fn deref(&self) -> &WorkerHandle {
        &self.handle
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.handle.0.halt();
        self.handle.0.overdue.cancel();
    }
}

impl fmt::Debug for Worker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.handle.fmt(f)
    }
}
