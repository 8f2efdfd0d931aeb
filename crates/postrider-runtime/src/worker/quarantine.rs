//! Finds the message that kills its worker, without blaming those that were fetched with it.
//!
//! A message that was lost twice is moved to its queue's suspect lane. Suspects are taken one at a
//! time in the whole process, and run while the worker starts nothing else. So a suspect that is
//! lost again is very likely the cause, and after a few such losses it is poison.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use postrider_core::Result;
use postrider_core::transport::{Demand, Lane};
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout, timeout_at};

use super::dispatch::dispatch;
use super::pool::{Reserved, Work};
use super::session::{Claim, Session};
use crate::backoff::{CALL_TIMEOUT, within};

/// A message that was lost this often in the main lane is a suspect.
pub(super) const SUSPECT_AFTER: u32 = 2;

/// A suspect that was lost this often in the suspect lane is poison.
pub(super) const POISON_AFTER: u32 = 3;

/// The longest that the worker's other messages are held up at a time: once for running handlers
/// to end, and once more for suspects to run.
const HOLD_UP: Duration = Duration::from_secs(3);

/// How long a suspect is left alone, by how often it was lost as one. Most are innocent, and slow
/// ones should not run one after another; but the run that can make it poison has no company.
const ALONE_FOR: [Duration; POISON_AFTER as usize] =
    [Duration::from_millis(250), HOLD_UP, Duration::MAX];

static TRIAL: Mutex<()> = Mutex::const_new(());

pub(super) async fn watch(session: Arc<Session>) {
    let queue = &session.queue;
    while !session.retiring.is_cancelled() {
        let asked = within(CALL_TIMEOUT, async {
            Ok(session.may_fetch().await? && session.subscription.has_suspects().await?)
        });
        let tried = match session.retiring.run_until_cancelled(asked).await {
            Some(Ok(true)) => try_suspects(&session).await,
            Some(Err(error)) => Err(error),
            Some(Ok(false)) | None => Ok(false),
        };
        match tried {
            Ok(true) => {}
            Ok(false) => {
                // Another worker's suspects come back unannounced if it dies.
                let next = timeout(queue.worker.settings.lease / 3, queue.suspicion.notified());
                session.retiring.run_until_cancelled(next).await;
            }
            Err(error) => {
                tracing::debug!(queue = queue.name(), %error, "cannot look at the suspect lane");
                session.note_failure(&error);
            }
        }
    }
}

/// Runs suspects for a while. Returns whether there may be more.
async fn try_suspects(session: &Arc<Session>) -> Result<bool> {
    let (queue, worker) = (&session.queue, &session.queue.worker);
    let prepared = session.retiring.run_until_cancelled(async {
        let own_pause = queue.pool.suspend();
        let slot = queue.pool.reserve().await;
        drop(own_pause);
        let trial = TRIAL.lock().await;
        let pauses: Vec<_> = worker.consumers.iter().map(|vitals| vitals.pool.suspend()).collect();
        let _ =
            timeout(HOLD_UP, join_all(worker.consumers.iter().map(|vitals| vitals.pool.quiet())))
                .await;
        (slot, trial, pauses)
    });
    let Some((slot, trial, pauses)) = prepared.await else {
        return Ok(false);
    };
    let (mut slot, deadline) = (Some(slot), Instant::now() + HOLD_UP);
    while let Some(reserved) = slot.take() {
        let fetching = worker.handlers.token();
        if session.retiring.is_cancelled() {
            return Ok(false);
        }
        let Some(suspect) = session.receive(Demand::new(Lane::Suspect, 1, 1)).await?.pop() else {
            return Ok(false);
        };
        let alone_for = ALONE_FOR.get(suspect.lost as usize).copied().unwrap_or(HOLD_UP);
        if suspect.lost > 0 {
            let id = suspect.delivery.message_id();
            tracing::warn!(
                queue = queue.name(),
                id,
                "holding back other messages while a suspect runs"
            );
        }
        let running = worker.overdue.clone().run_until_cancelled_owned(run(suspect, reserved));
        let running = worker.handlers.spawn(running);
        drop(fetching);
        let _ = timeout(alone_for, running).await;
        if Instant::now() < deadline {
            slot = timeout_at(deadline, queue.pool.reserve()).await.ok();
        }
    }
    // The messages that were held up get a turn.
    drop((trial, pauses));
    session.retiring.run_until_cancelled(tokio::time::sleep(HOLD_UP / 3)).await;
    Ok(true)
}

/// A suspect is cleared only once the server knows, or the next one's crash would be its too.
async fn run(mut suspect: Claim, _slot: Reserved) {
    let settled = suspect.settled();
    let is_batch = suspect.queue().plan.flow.batch.is_some();
    dispatch(if is_batch { Work::Batch(vec![suspect]) } else { Work::One(suspect) }).await;
    let _ = settled.await;
}
