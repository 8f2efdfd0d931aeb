//! Starts a consumer's loop again if it dies or stalls, and reports on the worker's health.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use postrider_core::Result;
use postrider_core::transport::background;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::context::{QueueContext, WorkerContext};
use super::plan::DEFAULT_TIMEOUT;
use super::session::Session;
use super::{Health, Status, fetch};
use crate::backoff::Backoff;
use crate::guard::{Mishap, guarded};

/// How many looks in a row must find a loop where it was. Counting them, and not the time, blames no
/// loop for a pause of the whole process.
const LOOKS: u32 = 4;

pub(super) struct Reporter {
    pub every: Duration,
    pub callback: Box<dyn Fn(Health) -> BoxFuture<'static, ()> + Send + Sync>,
}

/// Starts the loop of a session's queue. It is watched from the background, which it cannot block.
pub(super) fn start(session: Arc<Session>) -> Result<()> {
    let (keeper, queue) = (background()?, session.queue.clone());
    let running = queue.worker.spawn_session_task(fetch::run(queue.clone(), Some(session)));
    keeper.spawn(queue.worker.stopping.clone().run_until_cancelled_owned(watch(queue, running)));
    Ok(())
}

async fn watch(queue: Arc<QueueContext>, mut running: JoinHandle<Option<()>>) {
    let (worker, vitals) = (&queue.worker, &queue.vitals);
    let mut backoff = Backoff::default();
    let mut left_behind: Option<JoinHandle<_>> = None;
    loop {
        let cause = tokio::select! {
            ended = &mut running => match ended.map_err(|error| error.try_into_panic()) {
                Err(Ok(panic)) => format!("its loop {}", Mishap::from(panic)),
                _ => return,
            },
            () = stall(&queue) => format!("its loop stalled for {:?}", worker.settings.stall_after),
        };
        tracing::error!(
            worker = worker.settings.name,
            queue = queue.name(),
            cause,
            "restarting a consumer"
        );
        running.abort();
        vitals.note_error(cause);
        vitals.chart().status = Status::Stalled;
        // A loop that blocks its thread cannot be ended, and more of them would take every thread.
        if let Some(earlier) = left_behind.take().filter(|earlier| !earlier.is_finished()) {
            worker.raise_alarm();
            let _ = earlier.await;
        }
        vitals.chart().rescues += 1;
        worker.raise_alarm();
        sleep(backoff.next_wait()).await;
        let next = worker.spawn_session_task(fetch::run(queue.clone(), None));
        left_behind = Some(std::mem::replace(&mut running, next));
    }
}

async fn stall(queue: &QueueContext) {
    let (mut beats, mut missed) = (queue.vitals.beats(), 0);
    while missed < LOOKS {
        sleep(queue.worker.settings.stall_after / LOOKS).await;
        let before = std::mem::replace(&mut beats, queue.vitals.beats());
        missed = if beats == before { missed + 1 } else { 0 };
    }
}

/// Calls back on schedule, and with each alarm at once.
pub(super) async fn report(
    worker: Arc<WorkerContext>,
    reporter: Reporter,
    mut alarms: UnboundedReceiver<Health>,
) {
    loop {
        let health = timeout(reporter.every, alarms.recv())
            .await
            .ok()
            .flatten()
            .unwrap_or_else(|| worker.health());
        if let Err(mishap) =
            guarded(DEFAULT_TIMEOUT, async { (reporter.callback)(health).await }).await
        {
            tracing::warn!(worker = worker.settings.name, "the health callback {mishap}");
        }
    }
}
