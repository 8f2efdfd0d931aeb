//! Workers.
//!
//! For each queue, [`fetch`] takes messages from a [`session`] into a [`pool`], whose slots
//! [`dispatch`] them. The results go back to the session, which settles them in batches.

mod attempt;
mod builder;
mod context;
mod dispatch;
mod fetch;
mod filter;
mod lifecycle;
mod pace;
mod plan;
mod pool;
mod quarantine;
mod routes;
mod session;
mod signals;
mod stats;

use std::fmt;
use std::sync::Arc;

use postrider_core::{Error, Result};
use tokio::task::JoinHandle;

pub use self::builder::WorkerBuilder;
use self::context::WorkerContext;
pub use self::stats::Stats;

/// A running worker.
///
/// [`shutdown`](Self::shutdown) stops it gently. Dropping it stops it at once: running handlers
/// are cancelled, and their messages are handed back.
#[must_use = "dropping a worker stops it"]
pub struct Worker {
    context: Arc<WorkerContext>,
    supervisor: JoinHandle<Result<()>>,
}

impl Worker {
    /// Stops fetching, hands back the messages that have not started, lets running handlers finish
    /// within the grace period, and settles their results.
    ///
    /// It fails if the server could not be told. The messages then come back when the lease ends.
    pub async fn shutdown(mut self) -> Result<()> {
        self.context.stop();
        let ended = (&mut self.supervisor).await;
        ended
            .map_err(|error| Error::unavailable(format!("the worker stopped abruptly: {error}")))?
    }

    /// What this worker has done so far.
    pub fn stats(&self) -> Stats {
        *self.context.stats.lock()
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.context.stop();
        self.context.overdue.cancel();
    }
}

impl fmt::Debug for Worker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Worker").field("name", &self.context.settings.name).finish_non_exhaustive()
    }
}
