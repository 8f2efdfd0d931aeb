//! Keeps a worker in touch with its operators: it checks in, and heeds their pauses.

use std::sync::Arc;
use std::time::Duration;

use postrider_core::transport::{QueueSpec, RECORD_LIFETIME, background};
use postrider_core::{Error, Result, UnixMillis, Uuid};
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};

use super::context::WorkerContext;
use super::pool::Holder;
use crate::admin::{ConsumerInfo, WorkerInfo};
use crate::backoff::{CALL_TIMEOUT, patiently, within};

const LOOK_EVERY: Duration = Duration::from_secs(2);

/// RabbitMQ is asked about each queue, so a worker with very many asks less often.
const LOOK_FOR_A_QUEUE: Duration = Duration::from_millis(25);

/// A record that cannot be removed this soon is left to expire.
const CHECK_OUT_WITHIN: Duration = Duration::from_millis(500);

pub(super) struct Presence {
    worker: Arc<WorkerContext>,
    id: String,
    started_at: UnixMillis,
    queues: Vec<QueueSpec>,
    /// Held during a check-in, so that none comes after the check-out.
    has_checked_in: Mutex<bool>,
}

impl Presence {
    pub fn new(worker: Arc<WorkerContext>, queues: Vec<QueueSpec>) -> Arc<Self> {
        let (id, started_at) = (Uuid::now_v7().to_string(), UnixMillis::now());
        Arc::new(Self { worker, id, started_at, queues, has_checked_in: Mutex::default() })
    }

    /// When this returns, paused queues are held. It goes on in the background, where handlers that
    /// block their threads can be seen and paused.
    pub async fn start(self: &Arc<Self>) -> Result<()> {
        let bus = &self.worker.settings.bus;
        if bus.transport().admin().is_none() {
            return Ok(());
        }
        let (presence, mut steered) = (self.clone(), bus.shared.steered.subscribe());
        patiently(bus.publish_timeout, || self.heed_pauses()).await?;
        let period = LOOK_EVERY.max(LOOK_FOR_A_QUEUE * self.queues.len() as u32);
        background()?.spawn(self.worker.stopping.clone().run_until_cancelled_owned(async move {
            let mut has_failed = false;
            loop {
                let _ = timeout(period, steered.changed()).await;
                presence.note(
                    within(CALL_TIMEOUT, presence.heed_pauses()).await,
                    &mut has_failed,
                    "learn of pauses",
                );
            }
        }));
        background()?.spawn(self.clone().keep_checking_in());
        Ok(())
    }

    pub async fn check_out(&self) {
        let leaving = async {
            match (*self.has_checked_in.lock().await, self.worker.settings.bus.transport().admin())
            {
                (true, Some(admin)) => admin.check_in(&self.id, &[]).await,
                _ => Ok(()),
            }
        };
        let _ = timeout(CHECK_OUT_WITHIN, leaving).await;
    }

    async fn heed_pauses(&self) -> Result<()> {
        let admin = self.worker.settings.bus.transport().admin().ok_or_else(Error::closed)?;
        let names: Vec<_> = self.queues.iter().map(|queue| queue.name.clone()).collect();
        for (vitals, is_paused) in self.worker.consumers.iter().zip(admin.paused(&names).await?) {
            if vitals.pool.set_paused(Holder::Operator, is_paused) {
                tracing::info!(
                    queue = vitals.queue,
                    "an operator has {} the queue",
                    if is_paused { "paused" } else { "resumed" }
                );
            }
        }
        Ok(())
    }

    async fn keep_checking_in(self: Arc<Self>) {
        let Some(admin) = self.worker.settings.bus.transport().admin() else { return };
        let (stopping, mut has_failed) = (&self.worker.stopping, false);
        loop {
            let mut has_checked_in = self.has_checked_in.lock().await;
            if stopping.is_cancelled() {
                return;
            }
            *has_checked_in = true;
            // Numbers and strings always serialise.
            let record = serde_json::to_vec(&self.record()).unwrap_or_default();
            self.note(
                within(RECORD_LIFETIME, admin.check_in(&self.id, &record)).await,
                &mut has_failed,
                "check in",
            );
            drop(has_checked_in);
            stopping.run_until_cancelled(sleep(RECORD_LIFETIME / 3)).await;
        }
    }

    /// Logs the first of a run of failures.
    fn note(&self, result: Result<()>, has_failed: &mut bool, doing: &str) {
        if let (false, Err(error)) = (std::mem::replace(has_failed, result.is_err()), result) {
            tracing::warn!(worker = self.worker.settings.name, %error, "cannot {doing}; trying again");
        }
    }

    fn record(&self) -> WorkerInfo {
        let health = self.worker.health();
        let (is_live, is_ready) = (health.is_live(), health.is_ready());
        let consumers =
            health.consumers.into_iter().zip(&self.queues).map(|(consumer, spec)| ConsumerInfo {
                queue: consumer.queue,
                bindings: spec
                    .bindings
                    .iter()
                    .map(|bound| (bound.exchange.clone(), bound.pattern.clone()))
                    .collect(),
                status: consumer.status,
                concurrency: consumer.concurrency,
                running: consumer.running,
                stuck: consumer.stuck,
                stats: consumer.stats,
                last_error: consumer.last_error.map(|(_, error)| error),
            });
        WorkerInfo {
            id: self.id.clone(),
            name: health.worker,
            host: health.host,
            process: std::process::id(),
            started_at: self.started_at,
            seen_at: UnixMillis::now(),
            is_live,
            is_ready,
            consumers: consumers.collect(),
        }
    }
}
