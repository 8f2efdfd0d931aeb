use std::fmt;
use std::sync::Arc;

use postrider_core::{Error, Result};
use postrider_syntax::unknown;

use super::context::WorkerContext;
use super::plan::check_concurrency;
use super::pool::Holder;
use super::vitals::Vitals;
use super::{Health, Stats};

/// Looks at a running [`Worker`](super::Worker) and steers it. Clones are cheap, and dropping one
/// stops nothing.
#[derive(Clone)]
pub struct WorkerHandle(pub(super) Arc<WorkerContext>);

impl WorkerHandle {
    /// What this worker has done so far.
    pub fn stats(&self) -> Stats {
        self.0
            .consumers
            .iter()
            .map(|vitals| vitals.chart().stats)
            .fold(Stats::default(), Stats::plus)
    }

    /// The state of each consumer. It does not ask the server.
    pub fn health(&self) -> Health {
        self.0.health()
    }

    /// For a liveness probe: see [`Health::is_live`].
    pub fn is_live(&self) -> bool {
        self.health().is_live()
    }

    /// For a readiness probe: see [`Health::is_ready`].
    pub fn is_ready(&self) -> bool {
        self.health().is_ready()
    }

    /// Has this worker start no more of the queue's messages, and hand back those that it has
    /// fetched. Running ones go on. It fails if the worker has no such queue.
    pub fn pause(&self, queue: &str) -> Result<()> {
        self.consumer(queue).map(|vitals| _ = vitals.pool.set_paused(Holder::Program, true))
    }

    /// Ends a [pause](Self::pause).
    pub fn resume(&self, queue: &str) -> Result<()> {
        self.consumer(queue).map(|vitals| _ = vitals.pool.set_paused(Holder::Program, false))
    }

    /// Changes how many of the queue's messages or batches run at once. None is interrupted.
    pub fn set_concurrency(&self, queue: &str, concurrency: usize) -> Result<()> {
        check_concurrency(concurrency).map_err(Error::invalid)?;
        self.consumer(queue).map(|vitals| vitals.pool.set_concurrency(concurrency))
    }

    fn consumer(&self, queue: &str) -> Result<&Vitals> {
        let consumers = &self.0.consumers;
        consumers.iter().map(Arc::as_ref).find(|vitals| vitals.queue == queue).ok_or_else(|| {
            let names: Vec<_> = consumers.iter().map(|vitals| vitals.queue.as_str()).collect();
            Error::invalid(unknown("queue", queue, &names))
        })
    }
}

impl fmt::Debug for WorkerHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Worker").field("name", &self.0.settings.name).finish_non_exhaustive()
    }
}
