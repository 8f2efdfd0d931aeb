//! Keeps a queue's pool supplied, through one session after another.

use std::sync::Arc;
use std::time::Duration;

use postrider_core::transport::Window;
use postrider_core::{Error, Result};
use tokio::time::{Instant, sleep, timeout};

use super::context::QueueContext;
use super::session::Session;
use super::{Status, quarantine};
use crate::backoff::{Backoff, CALL_TIMEOUT, within};

/// How often a queue that is not fetching asks for its filter, and looks for messages to hand back.
const REVIEW_EVERY: Duration = Duration::from_millis(500);

/// A session that lasted this long shows that the trouble before it is over.
const STEADY_AFTER: Duration = Duration::from_secs(5);

/// With no `first` session, it takes over from a loop that has died or stalled.
pub(super) async fn run(queue: Arc<QueueContext>, mut first: Option<Arc<Session>>) {
    let (mut backoff, stopping) = (Backoff::default(), &queue.worker.stopping);
    if first.is_none() {
        queue.vitals.chart().status = Status::Disconnected;
        let left = queue.session.lock().upgrade();
        if let Some(left) = left {
            left.abandon();
        }
    }
    loop {
        let session = match first.take() {
            Some(first) => Some(first),
            None => stopping.run_until_cancelled(reopen(&queue, &mut backoff)).await,
        };
        let (Some(session), opened) = (session, Instant::now()) else { return };
        queue.vitals.chart().status = Status::Consuming;
        queue.worker.spawn_session_task(quarantine::watch(session.clone()));
        let ended = supply(&session).await;
        queue.vitals.chart().status = Status::Disconnected;
        queue.vitals.beat();
        session.retire().await;
        drop(session);
        if opened.elapsed() > STEADY_AFTER {
            backoff = Backoff::default();
        }
        let resting = async {
            match ended {
                Err(error) => rest_after(&error, &queue, &mut backoff, "fetch").await,
                Ok(()) => sleep(backoff.next_wait()).await,
            }
        };
        stopping.run_until_cancelled(resting).await;
    }
}

/// Fetches until the session is to take no more.
async fn supply(session: &Arc<Session>) -> Result<()> {
    let QueueContext { pool, vitals, .. } = &*session.queue;
    // A `receive` is never interrupted: what it takes must be seen, to be handed back promptly.
    while let Some(waited) = session.retiring.run_until_cancelled(wait_for_work(session)).await {
        waited.inspect_err(|error| session.note_failure(error))?;
        if let (_, Some(demand)) = pool.demand()
            && session.may_fetch().await?
        {
            vitals.beat();
            let started = Instant::now();
            pool.push(session.receive(demand).await?, started.elapsed());
        }
    }
    Ok(())
}

/// Waits until there is room for messages, and there may be some.
async fn wait_for_work(session: &Session) -> Result<()> {
    let QueueContext { pool, vitals, plan, worker, .. } = &*session.queue;
    let (stall_after, since) = (worker.settings.stall_after, Instant::now());
    loop {
        vitals.beat();
        let may_fetch = session.may_fetch().await?;
        let (window, demand) = if may_fetch { pool.demand() } else { (Window::CLOSED, None) };
        vitals.beat();
        within(CALL_TIMEOUT, session.subscription.set_window(window)).await?;
        if !may_fetch {
            pool.clear();
        }
        let is_idle = demand.is_some() && !pool.is_busy() && plan.filter.is_none();
        let review = if is_idle { stall_after / 2 } else { REVIEW_EVERY.min(stall_after / 2) };
        tokio::select! {
            biased;
            waited = session.subscription.wait(), if demand.is_some() => return waited,
            _ = timeout(review, pool.room.notified()) => pool.shed_surplus(),
        }
        // A wake-up that got lost looks like an empty queue, so that is checked now and then.
        if demand.is_some() && since.elapsed() >= stall_after {
            return Ok(());
        }
    }
}

/// The server may have come back empty, so the queue is declared again.
async fn reopen(queue: &Arc<QueueContext>, backoff: &mut Backoff) -> Arc<Session> {
    let transport = queue.worker.settings.bus.transport();
    loop {
        queue.vitals.beat();
        let attempt = async {
            transport.declare(std::slice::from_ref(&queue.plan.spec)).await?;
            Session::open(queue).await
        };
        match within(CALL_TIMEOUT, attempt).await {
            Ok(session) => {
                tracing::info!(queue = queue.name(), "consuming again");
                return session;
            }
            Err(error) => rest_after(&error, queue, backoff, "subscribe").await,
        }
    }
}

async fn rest_after(error: &Error, queue: &QueueContext, backoff: &mut Backoff, doing: &str) {
    queue.vitals.note_error(format!("cannot {doing}: {error}"));
    queue.vitals.beat();
    backoff.after(error, queue.name(), doing).await;
}
