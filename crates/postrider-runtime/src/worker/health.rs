//! What a worker can tell of its own state.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use parking_lot::{Mutex, MutexGuard};

use super::Stats;
use super::plan::QueuePlan;
use super::pool::Pool;
use crate::Bus;
use crate::telemetry::meters::Consumed;

/// How much later than its timeouts a run may end without being stuck.
const STUCK_AFTER: Duration = Duration::from_secs(1);

/// A worker's state at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Health {
    /// The worker's name.
    pub worker: String,
    /// Its [host id](crate::WorkerBuilder::host_id).
    pub host: String,
    /// Each of its queues, by name.
    pub consumers: Vec<ConsumerHealth>,
}

/// The state of what a worker runs on one queue.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ConsumerHealth {
    /// The queue.
    pub queue: String,
    /// What the consumer is doing.
    pub status: Status,
    /// When it last asked the server for messages, and got an answer.
    pub last_fetch: Option<SystemTime>,
    /// How many messages or batches it may run at once.
    pub concurrency: usize,
    /// How many messages are running.
    pub running: usize,
    /// How many runs have outlived their timeouts. They block a thread, so nothing can stop them.
    pub stuck: usize,
    /// What it has done so far.
    pub stats: Stats,
    /// When something last went wrong, with a message or with the server, and what.
    pub last_error: Option<(SystemTime, String)>,
    /// How often its loop has died or stalled, and was started again.
    pub rescues: u64,
}

/// What a consumer is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Status {
    /// It is connected, and takes messages.
    Consuming,
    /// It is connected, and paused by [its program](crate::WorkerHandle::pause) or [an operator](crate::admin::Admin::pause).
    Paused,
    /// It has lost the server, and is trying again.
    Disconnected,
    /// Its loop has died or stalled, and no new one runs yet.
    Stalled,
    /// The worker is shutting down, or has.
    Stopped,
}

impl Health {
    /// Whether the process should be left running. It should not if a consumer's loop could not be
    /// rescued, or all of its slots are stuck. An outage of the server is no reason for a restart.
    pub fn is_live(&self) -> bool {
        self.consumers.iter().all(|consumer| {
            consumer.status != Status::Stalled && consumer.stuck < consumer.concurrency
        })
    }

    /// Whether the worker is live and each of its consumers is connected.
    pub fn is_ready(&self) -> bool {
        self.is_live() && self.consumers.iter().all(ConsumerHealth::is_connected)
    }
}

impl ConsumerHealth {
    /// Whether it has a subscription that works, as far as it knows.
    pub fn is_connected(&self) -> bool {
        matches!(self.status, Status::Consuming | Status::Paused)
    }
}

/// A line for the worker, and one for each consumer.
impl fmt::Display for Health {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let state = match (self.is_live(), self.is_ready()) {
            (true, true) => "ready",
            (true, false) => "live, not ready",
            (false, _) => "not live",
        };
        write!(f, "{} on {}: {state}", self.worker, self.host)?;
        for ConsumerHealth { queue, status, running, stuck, stats, last_error, rescues, .. } in
            &self.consumers
        {
            let Stats { acked, retried, dead_lettered, .. } = stats;
            write!(
                f,
                "\n  {queue}: {status:?}, {running} running, {stuck} stuck, {acked} acked, "
            )?;
            write!(f, "{retried} retried, {dead_lettered} dead, {rescues} rescues")?;
            last_error.iter().try_for_each(|(_, error)| write!(f, "; last error {error:?}"))?;
        }
        Ok(())
    }
}

/// What the tasks of one queue note down as they go.
pub(super) struct Vitals {
    pub queue: String,
    pub pool: Arc<Pool>,
    pub meters: Consumed,
    /// It rises for as long as the fetch loop turns.
    beats: AtomicU64,
    longest_attempt: Duration,
    chart: Mutex<Chart>,
}

pub(super) struct Chart {
    /// Never `Paused` or `Stopped`, which are known elsewhere.
    pub status: Status,
    pub last_fetch: Option<SystemTime>,
    pub stats: Stats,
    pub rescues: u64,
    last_error: Option<(SystemTime, String)>,
}

impl Vitals {
    pub fn new(plan: &QueuePlan, bus: &Bus) -> Self {
        let meters = Consumed::new(bus, &plan.spec.name);
        let (last_fetch, stats, rescues, last_error) = Default::default();
        Self {
            queue: plan.spec.name.clone(),
            pool: Arc::new(Pool::new(plan.flow, meters.durations.clone())),
            meters,
            beats: AtomicU64::new(0),
            longest_attempt: plan.longest_attempt,
            chart: Mutex::new(Chart {
                status: Status::Consuming,
                last_fetch,
                stats,
                rescues,
                last_error,
            }),
        }
    }

    pub fn beat(&self) {
        self.beats.fetch_add(1, Ordering::Relaxed);
    }

    pub fn beats(&self) -> u64 {
        self.beats.load(Ordering::Relaxed)
    }

    pub fn chart(&self) -> MutexGuard<'_, Chart> {
        self.chart.lock()
    }

    pub fn note_error(&self, error: String) {
        self.chart().last_error = Some((SystemTime::now(), error));
    }

    pub fn health(&self, is_stopping: bool) -> ConsumerHealth {
        let load = self.pool.load(self.longest_attempt.saturating_add(STUCK_AFTER));
        let chart = self.chart();
        ConsumerHealth {
            queue: self.queue.clone(),
            status: match chart.status {
                _ if is_stopping => Status::Stopped,
                Status::Consuming if load.is_held => Status::Paused,
                status => status,
            },
            last_fetch: chart.last_fetch,
            concurrency: load.concurrency,
            running: load.running,
            stuck: load.stuck,
            stats: chart.stats,
            last_error: chart.last_error.clone(),
            rescues: chart.rescues,
        }
    }
}
