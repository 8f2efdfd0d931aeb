//! What the tasks of one worker, and of one of its queues, share.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use postrider_core::ErrorRoute;
use tokio::sync::{Notify, Semaphore};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::Stats;
use super::plan::QueuePlan;
use super::pool::Pool;
use crate::handler::States;
use crate::poison::AnyPoisonHandler;
use crate::{Bus, ErrorReport, ReportedMessage};

/// The error reports that wait for the server may hold this many bytes. Further ones are dropped.
const REPORT_BYTES: usize = 32 << 20;

pub(super) struct Settings {
    pub bus: Bus,
    pub name: String,
    pub host: String,
    pub lease: Duration,
    pub grace: Duration,
    pub keep_unhandled_for: Duration,
    pub on_poison: Option<Box<dyn AnyPoisonHandler>>,
}

impl Settings {
    pub fn new(bus: Bus, name: String) -> Self {
        Self {
            bus,
            name,
            host: gethostname::gethostname().to_string_lossy().into(),
            lease: Duration::from_secs(30),
            grace: Duration::from_secs(25),
            keep_unhandled_for: Duration::from_secs(15 * 60),
            on_poison: None,
        }
    }
}

/// The four tokens are the steps of a shutdown, in order.
pub(super) struct WorkerContext {
    pub settings: Settings,
    pub states: Arc<States>,
    pub stats: Mutex<Stats>,
    pub pools: Vec<Arc<Pool>>,
    /// Nothing more is fetched or started.
    pub stopping: CancellationToken,
    /// Running handlers are cancelled.
    pub overdue: CancellationToken,
    /// Sessions close, whatever they still hold.
    pub closing: CancellationToken,
    /// What is left is given up.
    pub abandoned: CancellationToken,
    pub handlers: TaskTracker,
    pub sessions: TaskTracker,
    pub reports: TaskTracker,
    report_room: Arc<Semaphore>,
}

pub(super) struct QueueContext {
    pub worker: Arc<WorkerContext>,
    pub plan: QueuePlan,
    pub pool: Arc<Pool>,
    /// Rung when there is reason to look at the suspect lane.
    pub suspicion: Notify,
}

/// An error report that is ready to be sent.
pub(super) struct Report {
    pub content: ErrorReport,
    pub route: ErrorRoute,
}

impl WorkerContext {
    pub fn new(settings: Settings, states: States, pools: Vec<Arc<Pool>>) -> Self {
        Self {
            stopping: settings.bus.shared.closing.child_token(),
            settings,
            states: Arc::new(states),
            stats: Mutex::default(),
            pools,
            overdue: CancellationToken::new(),
            closing: CancellationToken::new(),
            abandoned: CancellationToken::new(),
            handlers: TaskTracker::new(),
            sessions: TaskTracker::new(),
            reports: TaskTracker::new(),
            report_room: Arc::new(Semaphore::new(REPORT_BYTES)),
        }
    }

    /// Begins the shutdown. It takes effect at once, even if handlers leave no thread for tasks.
    pub fn stop(&self) {
        self.stopping.cancel();
        self.pools.iter().for_each(|pool| pool.stop());
    }

    /// Runs a task that talks to the server, until it ends or the worker gives up on it.
    pub fn spawn_session_task(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.sessions.spawn(self.abandoned.clone().run_until_cancelled_owned(task));
    }

    /// Sends a report without holding anything up. It has no error route, so it causes no other.
    pub fn send_report(self: &Arc<Self>, Report { content, route }: Report) {
        let bytes = content.original.body_bytes.min(ReportedMessage::MAX_BODY_BYTES) + 2048;
        let weight = u32::try_from(bytes).unwrap_or(u32::MAX);
        let Ok(room) = self.report_room.clone().try_acquire_many_owned(weight) else {
            return self.report_failed(&"too many reports are waiting for the server");
        };
        let publish = self.settings.bus.publish(&content).to_exchange(route.exchange);
        let correlation_id = content.original.correlation_id.map(Into::into);
        let publish = publish.subject(route.subject).caused_by(correlation_id.as_ref());
        let worker = self.clone();
        self.reports.spawn(async move {
            match worker.abandoned.run_until_cancelled(publish).await {
                Some(Ok(_)) => {}
                Some(Err(error)) => worker.report_failed(&error),
                None => worker.report_failed(&"the worker shut down first"),
            }
            drop(room);
        });
    }

    fn report_failed(&self, error: &dyn std::fmt::Display) {
        self.stats.lock().reports_failed += 1;
        tracing::warn!(worker = self.settings.name, %error, "cannot send an error report");
    }
}

impl QueueContext {
    pub fn name(&self) -> &str {
        &self.plan.spec.name
    }
}
