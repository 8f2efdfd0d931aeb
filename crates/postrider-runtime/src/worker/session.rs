//! One subscription: its lease, the messages held under it, and their results.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use postrider_core::transport::{
    Action, Demand, Incoming, Lane, Settlement, Subscription, Window, background,
};
use postrider_core::{DecodeError, Error, ErrorKind, Result};
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::context::{QueueContext, Report};
use super::filter::AppliedFilter;
use super::stats::{Stats, Tally};
use crate::Delivery;
use crate::backoff::{Backoff, CALL_TIMEOUT, within};
use crate::guard::guarded;
use crate::handler::Scope;

/// What a result weighs against the pool's bound, besides any envelope in it.
const RESULT_WEIGHT: usize = 1024;

/// How soon results that the transport has put off are offered again.
const OFFER_AGAIN: Duration = Duration::from_millis(20);

const EXIT_WAIT: Duration = Duration::from_secs(2);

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

#[derive(Default)]
struct Ledger {
    /// The claims that have no result yet.
    held: usize,
    /// Whether the fetcher is done with the session.
    retired: bool,
    /// Whether results are still of use.
    ended: bool,
    results: Results,
}

/// Results on their way to the server, each with what follows once it is there.
#[derive(Default)]
struct Results {
    settlements: Vec<Settlement>,
    sequels: Vec<Sequel>,
}

struct Sequel {
    tag: u64,
    tally: Tally,
    weight: usize,
    report: Option<Box<Report>>,
    /// Dropping it tells whoever waits.
    _watcher: Option<oneshot::Sender<()>>,
}

/// What is to become of a message.
pub(super) struct Decision {
    pub action: Action,
    pub tally: Tally,
    pub report: Option<Box<Report>>,
}

impl Decision {
    pub fn new(action: Action, tally: Tally) -> Self {
        Self { action, tally, report: None }
    }
}

/// A message that this worker holds. Dropped without a decision, it is handed back at no cost.
pub(super) struct Claim {
    pub delivery: Delivery,
    pub lane: Lane,
    pub lost: u32,
    pub damage: Option<DecodeError>,
    pub fetched_at: Instant,
    size: usize,
    tag: u64,
    session: Arc<Session>,
    decision: Option<Decision>,
    watcher: Option<oneshot::Sender<()>>,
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
        let mut settler =
            Settler { session: session.clone(), pending: Results::default(), is_done: false };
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
        if self.queue.pool.is_held() {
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
        let claims =
            messages.into_iter().map(|Incoming { tag, lost, envelope, damage, .. }| Claim {
                size: envelope.size(),
                delivery: Delivery::new(envelope, self.scope.clone()),
                lane: demand.lane,
                lost,
                damage,
                fetched_at,
                tag,
                session: self.clone(),
                decision: None,
                watcher: None,
            });
        Ok(claims.collect())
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

    /// `pending` holds what the server has not confirmed, also if this is cut short.
    async fn settle_until_done(&self, pending: &mut Results) {
        let closing = &self.queue.worker.closing;
        let mut backoff = Backoff::default();
        loop {
            let is_closing = closing.is_cancelled();
            let is_done = self.collect(pending);
            if pending.settlements.is_empty() {
                if is_done || is_closing {
                    return;
                }
                closing.run_until_cancelled(self.changed.notified()).await;
                continue;
            }
            let settled =
                within(CALL_TIMEOUT, self.subscription.settle(&mut pending.settlements)).await;
            self.follow_up(pending);
            match settled {
                Ok(()) if pending.settlements.is_empty() => backoff = Backoff::default(),
                // Some must wait, but new results need not wait with them.
                Ok(()) => drop(timeout(OFFER_AGAIN, self.changed.notified()).await),
                Err(error) => {
                    self.note_failure(&error);
                    if self.lost.is_cancelled() {
                        return;
                    }
                    backoff.after(&error, self.queue.name(), "settle").await;
                }
            }
        }
    }

    /// Moves the new results to `pending`. Returns whether there will be no more.
    fn collect(&self, pending: &mut Results) -> bool {
        let mut ledger = self.ledger.lock();
        pending.settlements.append(&mut ledger.results.settlements);
        pending.sequels.append(&mut ledger.results.sequels);
        ledger.retired && ledger.held == 0
    }

    /// Does what follows from the results that the server has taken.
    fn follow_up(&self, pending: &mut Results) {
        let QueueContext { vitals, pool, suspicion, .. } = &*self.queue;
        let left: HashSet<_> =
            pending.settlements.iter().map(|settlement| settlement.tag).collect();
        let (mut weight, mut reports) = (0, Vec::new());
        let mut settled = Stats::default();
        for sequel in pending.sequels.extract_if(.., |sequel| !left.contains(&sequel.tag)) {
            settled.count(sequel.tally);
            weight += sequel.weight;
            reports.extend(sequel.report);
            if matches!(sequel.tally, Tally::Isolated) {
                suspicion.notify_one();
            }
        }
        vitals.meters.count(settled);
        let mut chart = vitals.chart();
        chart.stats = chart.stats.plus(settled);
        drop(chart);
        pool.note_settled(weight);
        reports.into_iter().for_each(|report| self.queue.send_report(*report));
    }

    /// Discards the results that come too late.
    fn end(&self, mut late: Results) {
        self.ledger.lock().ended = true;
        self.collect(&mut late);
        self.queue.pool.note_settled(late.sequels.iter().map(|sequel| sequel.weight).sum());
        if self.lost.is_cancelled() {
            tracing::warn!(queue = self.queue.name(), "the lease was lost; its messages run again");
        }
    }

    async fn close(&self) {
        let mut backoff = Backoff::default();
        while let Err(error) = within(CALL_TIMEOUT, self.subscription.close()).await {
            if error.kind() == ErrorKind::LeaseLost || self.lost.is_cancelled() {
                return;
            }
            backoff.after(&error, self.queue.name(), "close the subscription").await;
        }
    }

    fn record(&self, tag: u64, decision: Decision, watcher: Option<oneshot::Sender<()>>) {
        let Decision { action, tally, report } = decision;
        let weight = match &action {
            Action::Retry(envelope, _) | Action::DeadLetter(envelope) => {
                RESULT_WEIGHT + envelope.size()
            }
            _ => RESULT_WEIGHT,
        };
        let mut ledger = self.ledger.lock();
        ledger.held -= 1;
        if ledger.ended {
            return;
        }
        self.queue.pool.note_unsettled(weight);
        let results = &mut ledger.results;
        let is_first = results.settlements.is_empty();
        results.settlements.push(Settlement { tag, action });
        results.sequels.push(Sequel { tag, tally, weight, report, _watcher: watcher });
        drop(ledger);
        if is_first {
            self.changed.notify_one();
        }
    }
}

/// The task that settles a session's results, and then closes it.
struct Settler {
    session: Arc<Session>,
    pending: Results,
    is_done: bool,
}

impl Settler {
    async fn run(&mut self) {
        let Self { session, pending, .. } = self;
        // If a transport panics, its subscription is given up as lost, and another is opened.
        let settling = session.lost.run_until_cancelled(session.settle_until_done(pending));
        if let Err(mishap) = guarded(Duration::MAX, settling).await {
            session.note_failure(&Error::new(ErrorKind::LeaseLost, format!("settling {mishap}")));
        }
        session.end(std::mem::take(pending));
        let _ = guarded(Duration::MAX, session.close()).await;
        self.is_done = true;
    }
}

// When `main` returns with a worker running, its runtime drops this task. That is no crash, so the
// rest of the work is done in the background, and the exit waits a moment for it.
impl Drop for Settler {
    fn drop(&mut self) {
        let worker = &self.session.queue.worker;
        if self.is_done || worker.abandoned.is_cancelled() {
            return;
        }
        let Ok(keeper) = background() else { return };
        worker.halt();
        worker.closing.cancel();
        let (session, pending) = (self.session.clone(), std::mem::take(&mut self.pending));
        let (finished, wait) = std::sync::mpsc::channel::<()>();
        keeper.spawn(worker.abandoned.clone().run_until_cancelled_owned(async move {
            Settler { session, pending, is_done: true }.run().await;
            drop(finished);
        }));
        if wait.recv_timeout(EXIT_WAIT) == Err(std::sync::mpsc::RecvTimeoutError::Timeout) {
            worker.abandoned.cancel();
        }
    }
}

impl Claim {
    pub fn queue(&self) -> &Arc<QueueContext> {
        &self.session.queue
    }

    pub fn has_expired(&self) -> bool {
        let now = || self.queue().worker.settings.bus.transport().now();
        self.delivery.envelope().expires_at().is_some_and(|deadline| deadline <= now())
    }

    pub fn size(&self) -> usize {
        self.size
    }

    /// Completes once the server has the message's result, or never will.
    pub fn settled(&mut self) -> oneshot::Receiver<()> {
        let (watcher, settled) = oneshot::channel();
        self.watcher = Some(watcher);
        settled
    }

    pub fn decide(mut self, decision: Decision) {
        self.decision = Some(decision);
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let hand_back = || Decision::new(Action::Release, Tally::Released);
        let decision = self.decision.take().unwrap_or_else(hand_back);
        self.session.record(self.tag, decision, self.watcher.take());
    }
}
