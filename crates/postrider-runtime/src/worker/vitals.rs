use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use parking_lot::{Mutex, MutexGuard};

use super::plan::QueuePlan;
use super::pool::Pool;
use super::{ConsumerHealth, Stats, Status};
use crate::Bus;
use crate::telemetry::meters::Consumed;

/// How much later than its timeouts a run may end without being stuck.
const STUCK_AFTER: Duration = Duration::from_secs(1);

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
                Status::Consuming if load.is_paused => Status::Paused,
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
