//! How a worker starts, and how it shuts down.

use std::sync::Arc;
use std::time::Duration;

use postrider_core::{Error, Result};
use tokio::time::{Instant, timeout, timeout_at};

use super::context::{QueueContext, Settings, WorkerContext};
use super::monitor::{self, Reporter};
use super::plan::QueuePlan;
use super::presence::Presence;
use super::session::Session;
use super::vitals::Vitals;
use super::{Worker, WorkerHandle};
use crate::Bus;
use crate::backoff::patiently;
use crate::handler::States;

/// How long cancelled handlers get to be dropped. One that blocks its thread cannot be.
const CANCEL_WITHIN: Duration = Duration::from_millis(500);

/// How long the last results get to reach the server. With the default grace period, a shutdown
/// stays inside the 30 seconds that most supervisors allow.
const CLOSE_WITHIN: Duration = Duration::from_secs(4);

pub(super) async fn declare(bus: &Bus, queues: &[QueuePlan]) -> Result<()> {
    if bus.shared.closing.is_cancelled() {
        return Err(Error::closed());
    }
    let specs: Vec<_> = queues.iter().map(|queue| queue.spec.clone()).collect();
    patiently(bus.publish_timeout, || bus.shared.transport.declare(&specs)).await
}

pub(super) async fn start(
    settings: Settings,
    states: States,
    plans: Vec<QueuePlan>,
    reporter: Option<Reporter>,
) -> Result<Worker> {
    let bus = settings.bus.clone();
    declare(&bus, &plans).await?;
    let consumers: Vec<_> = plans.iter().map(|plan| Arc::new(Vitals::new(plan, &bus))).collect();
    let (context, alarms) = WorkerContext::new(settings, states, consumers.clone());
    let context = Arc::new(context);
    let presence =
        Presence::new(context.clone(), plans.iter().map(|plan| plan.spec.clone()).collect());
    // From here on, an early return drops the worker, which closes what was opened.
    let supervisor = bus.shared.workers.spawn(supervise(context.clone(), presence.clone()));
    let worker = Worker { handle: WorkerHandle(context.clone()), supervisor };

    let mut sessions = Vec::new();
    for (plan, vitals) in plans.into_iter().zip(consumers) {
        let queue = Arc::new(QueueContext::new(context.clone(), plan, vitals));
        let session = patiently(bus.publish_timeout, || Session::open(&queue)).await?;
        patiently(bus.publish_timeout, || session.apply_filter()).await?;
        sessions.push(session);
    }
    presence.start().await?;
    for session in sessions {
        tracing::info!(worker = context.settings.name, queue = session.queue.name(), "consuming");
        monitor::start(session)?;
    }
    if let Some(reporter) = reporter {
        let reporting = monitor::report(context.clone(), reporter, alarms);
        tokio::spawn(context.stopping.clone().run_until_cancelled_owned(reporting));
    }
    Ok(worker)
}

async fn supervise(worker: Arc<WorkerContext>, presence: Arc<Presence>) -> Result<()> {
    let name = &worker.settings.name;
    worker.stopping.cancelled().await;
    worker.stop();

    worker.handlers.close();
    let grace = timeout(worker.settings.grace, worker.handlers.wait());
    if !matches!(worker.overdue.run_until_cancelled(grace).await, Some(Ok(()))) {
        if !worker.handlers.is_empty() {
            tracing::warn!(
                worker = name,
                "cancelling handlers; their messages go back to the queue"
            );
        }
        worker.overdue.cancel();
        let _ = timeout(CANCEL_WITHIN, worker.handlers.wait()).await;
    }

    worker.halt();
    worker.closing.cancel();
    let deadline = Instant::now() + CLOSE_WITHIN;
    worker.sessions.close();
    let (closed, ()) =
        tokio::join!(timeout_at(deadline, worker.sessions.wait()), presence.check_out());
    worker.reports.close();
    let _ = timeout_at(deadline, worker.reports.wait()).await;
    worker.abandoned.cancel();
    tracing::info!(worker = name, "stopped");
    closed.map_err(|_| {
        Error::unavailable(format!(
            "the worker {name:?} could not reach the server as it shut down; the messages that it \
             held come back when its lease ends"
        ))
    })
}
