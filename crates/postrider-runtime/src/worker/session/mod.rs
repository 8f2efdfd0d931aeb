//! One subscription: its lease, the messages held under it, and their results.

mod claim;
mod settle;

use std::sync::Arc;
use std::time::SystemTime;

use parking_lot::Mutex;
use postrider_core::transport::{Demand, Lane, Subscription, Window, background};
use postrider_core::{Error, ErrorKind, Result};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

pub(super) use self::claim::{Claim, Decision};
use self::settle::{Ledger, Settler};
use super::context::QueueContext;
use super::filter::AppliedFilter;
use crate::backoff::{Backoff, CALL_TIMEOUT, within};
use crate::handler::Scope;

pub(super) struct Session {
    pub queue: Arc<QueueContext>,
    pub subscription: Box<dyn Subscription>,
    /// Fires when nothing more is to be received: on shutdown, and after any failed call.
    pub retiring: CancellationToken,
    lost: CancellationToken,
    filter: AppliedFilter,
    scope: Arc<Scope>,
    ledger: Mutex<Ledger>,
    changed: Notify,
}

impl Session {
    pub async fn open(queue: &Arc<QueueContext>) -> Result<Arc<Self>> {
        let worker = &queue.worker;
        let bus = &worker.settings.bus;
        let keeper = bus.shared.capabilities.timed_leases.then(background).transpose()?;
        let subscription =
            bus.transport().subscribe(&queue.plan.spec, worker.settings.lease).await?;
        let scope = Scope {
            bus: Some(bus.clone()),
            queue: queue.name().into(),
            retry: queue.plan.retry.clone(),
            requests: queue.plan.routes.requests(),
            retries_requests: queue.plan.has_own_retry,
            states: worker.states.clone(),
            ending: worker.stopping.child_token(),
        };
        let session = Arc::new(Self {
            queue: queue.clone(),
            subscription,
            retiring: scope.ending.child_token(),
            lost: CancellationToken::new(),
            filter: AppliedFilter::default(),
            scope: Arc::new(scope),
            ledger: Mutex::default(),
            changed: Notify::new(),
        });
        *queue.session.lock() = Arc::downgrade(&session);
        let renewals =
            keeper.map(|keeper| AbortOnDropHandle::new(keeper.spawn(session.clone().renew())));
        let mut settler = Settler::new(session.clone());
        worker.spawn_session_task(async move {
            settler.run().await;
            drop(renewals);
        });
        Ok(session)
    }

    /// Returns whether the filter, as it is now, can match anything.
    pub async fn apply_filter(&self) -> Result<bool> {
        let Some(source) = &self.queue.plan.filter else { return Ok(true) };
        within(CALL_TIMEOUT, self.filter.refresh(source, &*self.subscription)).await
    }

    /// Like `apply_filter`, but one that has gone bad is logged and matches nothing until it heals.
    pub async fn may_fetch(&self) -> Result<bool> {
        if self.queue.pool.is_paused() {
            return Ok(false);
        }
        let was_logged = self.queue.plan.filter.is_some() && self.filter.has_failed();
        match self.apply_filter().await {
            Err(error)
                if !matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::LeaseLost) =>
            {
                if !was_logged {
                    tracing::error!(queue = self.queue.name(), %error, "fetching nothing");
                    self.queue.vitals.note_error(error.to_string());
                }
                Ok(false)
            }
            other => other,
        }
    }

    pub async fn receive(self: &Arc<Self>, demand: Demand) -> Result<Vec<Claim>> {
        let received = within(CALL_TIMEOUT, self.subscription.receive(demand)).await;
        let messages = received.inspect_err(|error| self.note_failure(error))?;
        self.ledger.lock().held += messages.len();
        self.queue.vitals.chart().last_fetch = Some(SystemTime::now());
        if demand.lane == Lane::Main && messages.iter().any(|message| message.lost > 0) {
            self.queue.suspicion.notify_one();
        }
        let (fetched_at, now) = (Instant::now(), self.queue.worker.settings.bus.transport().now());
        for message in &messages {
            self.queue.vitals.meters.note_age(|| now.since(message.envelope.enqueued_at));
        }
        Ok(messages.into_iter().map(|one| Claim::new(self, one, demand.lane, fetched_at)).collect())
    }

    /// Hands back what has not started, and lets the session close once the rest is settled.
    pub async fn retire(&self) {
        self.retiring.cancel();
        // Closing hands back the transport's buffer too, so a failure here only delays that.
        let _ = within(CALL_TIMEOUT, self.subscription.set_window(Window::CLOSED)).await;
        self.abandon();
    }

    /// Like `retire`, with no call to the transport.
    pub fn abandon(&self) {
        self.retiring.cancel();
        match self.queue.worker.stopping.is_cancelled() {
            true => self.queue.pool.stop(),
            false => self.queue.pool.clear(),
        }
        self.ledger.lock().retired = true;
        self.changed.notify_one();
    }

    pub fn note_failure(&self, error: &Error) {
        self.retiring.cancel();
        self.queue.vitals.note_error(error.to_string());
        if error.kind() == ErrorKind::LeaseLost && !self.lost.is_cancelled() {
            self.lost.cancel();
            self.scope.ending.cancel();
        }
    }

    async fn renew(self: Arc<Self>) {
        let period = self.queue.worker.settings.lease / 3;
        let mut backoff = Backoff::default();
        sleep(period).await;
        loop {
            match within(period, self.subscription.renew()).await {
                Ok(()) => {
                    backoff = Backoff::default();
                    sleep(period).await;
                }
                Err(error) if error.kind() == ErrorKind::LeaseLost => {
                    return self.note_failure(&error);
                }
                Err(error) => {
                    self.queue.vitals.note_error(format!("cannot renew the lease: {error}"));
                    let waiting = backoff.after(&error, self.queue.name(), "renew the lease");
                    let _ = timeout(period / 2, waiting).await;
                }
            }
        }
    }
}
