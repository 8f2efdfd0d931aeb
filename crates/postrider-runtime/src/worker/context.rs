//! What the tasks of one worker, and of one of its queues, share.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use postrider_core::{ErrorRoute, RawMessage};
use tokio::runtime::Handle;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::{Notify, Semaphore};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::Health;
use super::plan::QueuePlan;
use super::pool::{Holder, Pool};
use super::session::Session;
use super::vitals::Vitals;
use crate::handler::States;
use crate::poison::AnyPoisonHandler;
use crate::{Bus, Config, ErrorReport, Publish, ReportedMessage};

/// The error reports that wait for the server may hold this many bytes. Further ones are dropped.
const REPORT_BYTES: usize = 32 << 20;

pub(super) struct Settings {
    pub bus: Bus,
    pub name: String,
    pub host: String,
    pub lease: Duration,
    pub grace: Duration,
    pub stall_after: Duration,
    pub keep_unhandled_for: Duration,
    pub on_poison: Option<Box<dyn AnyPoisonHandler>>,
}

impl Settings {
    pub fn new(bus: Bus, name: String) -> Self {
        let Config { host_id, lease, grace, .. } = &bus.setup.config;
        Self {
            name,
            host: host_id
                .clone()
                .unwrap_or_else(|| gethostname::gethostname().to_string_lossy().into()),
            lease: lease.unwrap_or(Duration::from_secs(30)),
            grace: grace.unwrap_or(Duration::from_secs(25)),
            stall_after: Duration::from_secs(60),
            keep_unhandled_for: Duration::from_secs(15 * 60),
            on_poison: None,
            bus,
        }
    }
}

/// The four tokens are the steps of a shutdown, in order.
pub(super) struct WorkerContext {
    pub settings: Settings,
    pub states: Arc<States>,
    pub consumers: Vec<Arc<Vitals>>,
    /// The one that it was started on.
    pub runtime: Handle,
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
    alarms: UnboundedSender<Health>,
}

pub(super) struct QueueContext {
    pub worker: Arc<WorkerContext>,
    pub plan: QueuePlan,
    pub pool: Arc<Pool>,
    pub vitals: Arc<Vitals>,
    /// The one that was opened last.
    pub session: Mutex<Weak<Session>>,
    /// Rung when there is reason to look at the suspect lane.
    pub suspicion: Notify,
}

/// An error report that is ready to be sent.
#[expect(clippy::large_enum_variant, reason = "it is held in a box")]
pub(super) enum Report {
    Own(ErrorReport, ErrorRoute),
    Foreign(RawMessage, ErrorRoute),
}

impl WorkerContext {
    /// Also returns where its alarms arrive.
    pub fn new(
        settings: Settings,
        states: States,
        consumers: Vec<Arc<Vitals>>,
    ) -> (Self, UnboundedReceiver<Health>) {
        let (alarms, raised) = unbounded_channel();
        let context = Self {
            stopping: settings.bus.shared.closing.child_token(),
            settings,
            states: Arc::new(states),
            consumers,
            runtime: Handle::current(),
            overdue: CancellationToken::new(),
            closing: CancellationToken::new(),
            abandoned: CancellationToken::new(),
            handlers: TaskTracker::new(),
            sessions: TaskTracker::new(),
            reports: TaskTracker::new(),
            report_room: Arc::new(Semaphore::new(REPORT_BYTES)),
            alarms,
        };
        (context, raised)
    }

    /// Begins the shutdown. It takes effect at once, even if handlers leave no thread for tasks.
    pub fn stop(&self) {
        self.stopping.cancel();
        self.consumers.iter().for_each(|vitals| vitals.pool.stop());
    }

    /// Like `stop`, but a batch that was filling is handed back too.
    pub fn halt(&self) {
        self.consumers.iter().for_each(|vitals| _ = vitals.pool.set_paused(Holder::Program, true));
        self.stop();
    }

    pub fn health(&self) -> Health {
        let Settings { name, host, .. } = &self.settings;
        let consumers =
            self.consumers.iter().map(|vitals| vitals.health(self.stopping.is_cancelled()));
        Health { worker: name.clone(), host: host.clone(), consumers: consumers.collect() }
    }

    /// Has the health as it is now reported, if anyone has asked for reports.
    pub fn raise_alarm(&self) {
        let _ = self.alarms.send(self.health());
    }

    /// Runs a task that talks to the server, until it ends or the worker gives up on it.
    pub fn spawn_session_task(
        &self,
        task: impl Future<Output = ()> + Send + 'static,
    ) -> JoinHandle<Option<()>> {
        self.sessions
            .spawn_on(self.abandoned.clone().run_until_cancelled_owned(task), &self.runtime)
    }
}

impl QueueContext {
    pub fn new(worker: Arc<WorkerContext>, plan: QueuePlan, vitals: Arc<Vitals>) -> Self {
        let (pool, (session, suspicion)) = (vitals.pool.clone(), Default::default());
        Self { worker, plan, pool, vitals, session, suspicion }
    }

    pub fn name(&self) -> &str {
        &self.plan.spec.name
    }

    pub fn has_middleware(&self) -> bool {
        !self.worker.settings.bus.setup.middleware.is_empty()
    }

    /// A report has no error route, so it causes no other.
    pub fn send_report(&self, report: Report) {
        let bus = &self.worker.settings.bus;
        let (publish, bytes, route) = match report {
            Report::Own(content, route) => {
                let correlation_id = content.original.correlation_id.as_deref().map(Into::into);
                let bytes = content.original.body_bytes.min(ReportedMessage::MAX_BODY_BYTES);
                (bus.publish(&content).caused_by(correlation_id.as_ref()), bytes, route)
            }
            Report::Foreign(content, route) => (bus.publish(&content), content.body.len(), route),
        };
        self.send_aside(publish.to_exchange(route.exchange).subject(route.subject), bytes);
    }

    /// Sends word of a failure, of about this many bytes, without holding anything up.
    pub fn send_aside(&self, publish: Publish, bytes: usize) {
        let vitals = self.vitals.clone();
        let failed = move |error: &dyn std::fmt::Display| {
            vitals.chart().stats.reports_failed += 1;
            tracing::warn!(queue = vitals.queue, %error, "cannot send an error report");
        };
        let weight = u32::try_from(bytes + 2048).unwrap_or(u32::MAX);
        let Ok(room) = self.worker.report_room.clone().try_acquire_many_owned(weight) else {
            return failed(&"too many reports are waiting for the server");
        };
        let sending = self.worker.abandoned.clone().run_until_cancelled_owned(publish);
        let sending = async move {
            match sending.await {
                Some(Ok(_)) => {}
                Some(Err(error)) => failed(&error),
                None => failed(&"the worker shut down first"),
            }
            drop(room);
        };
        self.worker.reports.spawn_on(sending, &self.worker.runtime);
    }
}
