//! Keeps a queue's pool supplied, through one session after another.

use std::sync::Arc;
use std::time::Duration;

use postrider_core::Result;
use tokio::time::{Instant, timeout};

use super::context::QueueContext;
use super::quarantine;
use super::session::Session;
use crate::backoff::{Backoff, CALL_TIMEOUT, within};

/// How often a queue that is not fetching asks for its filter, and looks for messages to hand back.
const REVIEW_EVERY: Duration = Duration::from_millis(500);

/// A session that lasted this long shows that the trouble before it is over.
const STEADY_AFTER: Duration = Duration::from_secs(5);

pub(super) async fn run(mut session: Arc<Session>) {
    let queue = session.queue.clone();
    let mut backoff = Backoff::default();
    loop {
        let opened = Instant::now();
        queue.worker.spawn_session_task(quarantine::watch(session.clone()));
        let ended = supply(&session).await;
        session.retire().await;
        drop(session);
        if opened.elapsed() > STEADY_AFTER {
            backoff = Backoff::default();
        }
        let again = async {
            match ended {
                Err(error) => backoff.after(&error, queue.name(), "fetch").await,
                Ok(()) => tokio::time::sleep(backoff.next_wait()).await,
            }
            reopen(&queue, &mut backoff).await
        };
        match queue.worker.stopping.run_until_cancelled(again).await {
            Some(next) => session = next,
            None => return,
        }
    }
}

/// Fetches until the session is to take no more.
async fn supply(session: &Arc<Session>) -> Result<()> {
    let pool = &session.queue.pool;
    // A `receive` is never interrupted: what it takes must be seen, to be handed back promptly.
    while let Some(waited) = session.retiring.run_until_cancelled(wait_for_work(session)).await {
        waited.inspect_err(|error| session.note_failure(error))?;
        if let (_, Some(demand)) = pool.demand()
            && session.may_fetch().await?
        {
            let started = Instant::now();
            pool.push(session.receive(demand).await?, started.elapsed());
        }
    }
    Ok(())
}

/// Waits until there is room for messages, and there may be some.
async fn wait_for_work(session: &Session) -> Result<()> {
    let pool = &session.queue.pool;
    loop {
        let (window, demand) = pool.demand();
        within(CALL_TIMEOUT, session.subscription.set_window(window)).await?;
        if !session.may_fetch().await? {
            pool.clear();
            tokio::time::sleep(REVIEW_EVERY).await;
            continue;
        }
        let is_busy = pool.is_busy() || session.queue.plan.filter.is_some();
        match demand {
            Some(_) if !is_busy => return session.subscription.wait().await,
            Some(_) => match timeout(REVIEW_EVERY, session.subscription.wait()).await {
                Ok(waited) => return waited,
                Err(_) => pool.shed_surplus(),
            },
            None => {
                let _ = timeout(REVIEW_EVERY, pool.room.notified()).await;
                pool.shed_surplus();
            }
        }
    }
}

/// The server may have come back empty, so the queue is declared again.
async fn reopen(queue: &Arc<QueueContext>, backoff: &mut Backoff) -> Arc<Session> {
    let transport = queue.worker.settings.bus.transport();
    loop {
        let attempt = async {
            transport.declare(std::slice::from_ref(&queue.plan.spec)).await?;
            Session::open(queue).await
        };
        match within(CALL_TIMEOUT, attempt).await {
            Ok(session) => {
                tracing::info!(queue = queue.name(), "consuming again");
                return session;
            }
            Err(error) => backoff.after(&error, queue.name(), "subscribe").await,
        }
    }
}
