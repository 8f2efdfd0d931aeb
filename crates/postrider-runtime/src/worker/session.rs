//! One subscription: its lease, the messages held under it, and their results.

use std::sync::Arc;

use parking_lot::Mutex;
use postrider_core::transport::{
    Action, Demand, Incoming, Lane, Settlement, Subscription, background,
};
use postrider_core::{DecodeError, Error, ErrorKind, Result};
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::context::{QueueContext, Report};
use super::stats::Tally;
use crate::Delivery;
use crate::backoff::{Backoff, CALL_TIMEOUT, within};
use crate::handler::Scope;

/// What a result weighs against the pool's bound, besides any envelope in it.
const RESULT_WEIGHT: usize = 1024;

pub(super) struct Session {
    pub queue: Arc<QueueContext>,
    pub subscription: Box<dyn Subscription>,
    /// Fires when nothing more is to be received: on shutdown, and after any failed call.
    pub retiring: CancellationToken,
    lost: CancellationToken,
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

/// Results that go to the server together, and what follows once they have.
#[derive(Default)]
struct Results {
    settlements: Vec<Settlement>,
    tallies: Vec<Tally>,
    reports: Vec<Report>,
    watchers: Vec<oneshot::Sender<()>>,
    weight: usize,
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
            states: worker.states.clone(),
            ending: worker.stopping.child_token(),
        };
        let session = Arc::new(Self {
            queue: queue.clone(),
            subscription,
            retiring: scope.ending.child_token(),
            lost: CancellationToken::new(),
            scope: Arc::new(scope),
            ledger: Mutex::default(),
            changed: Notify::new(),
        });
        let renewals =
            keeper.map(|keeper| AbortOnDropHandle::new(keeper.spawn(session.clone().renew())));
        let settler = session.clone();
        worker.spawn_session_task(async move {
            settler.lost.run_until_cancelled(settler.settle_until_done()).await;
            settler.end();
            settler.close().await;
            drop(renewals);
        });
        Ok(session)
    }

    pub async fn receive(self: &Arc<Self>, demand: Demand) -> Result<Vec<Claim>> {
        let received = within(CALL_TIMEOUT, self.subscription.receive(demand)).await;
        let messages = received.inspect_err(|error| self.note_failure(error))?;
        self.ledger.lock().held += messages.len();
        if demand.lane == Lane::Main && messages.iter().any(|message| message.lost > 0) {
            self.queue.suspicion.notify_one();
        }
        let fetched_at = Instant::now();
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
        let _ = within(CALL_TIMEOUT, self.subscription.set_window(0)).await;
        self.queue.pool.clear();
        self.ledger.lock().retired = true;
        self.changed.notify_one();
    }

    pub fn note_failure(&self, error: &Error) {
        self.retiring.cancel();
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
                    let waiting = backoff.after(&error, self.queue.name(), "renew the lease");
                    let _ = tokio::time::timeout(period / 2, waiting).await;
                }
            }
        }
    }

    async fn settle_until_done(&self) {
        let closing = &self.queue.worker.closing;
        loop {
            let is_closing = closing.is_cancelled();
            let (results, is_done) = {
                let mut ledger = self.ledger.lock();
                (std::mem::take(&mut ledger.results), ledger.retired && ledger.held == 0)
            };
            if !results.settlements.is_empty() {
                self.settle(results).await;
            } else if is_done || is_closing {
                return;
            } else {
                closing.run_until_cancelled(self.changed.notified()).await;
            }
        }
    }

    async fn settle(&self, results: Results) {
        let Results { mut settlements, tallies, reports, watchers, weight } = results;
        let _weighing = Weighing(self, weight);
        let isolates = settlements.iter().any(|settled| matches!(settled.action, Action::Isolate));
        let mut backoff = Backoff::default();
        while let Err(error) =
            within(CALL_TIMEOUT, self.subscription.settle(&mut settlements)).await
        {
            self.note_failure(&error);
            if self.lost.is_cancelled() {
                return;
            }
            backoff.after(&error, self.queue.name(), "settle").await;
        }
        let worker = &self.queue.worker;
        let mut stats = worker.stats.lock();
        tallies.into_iter().for_each(|tally| stats.count(tally));
        drop(stats);
        reports.into_iter().for_each(|report| worker.send_report(report));
        drop(watchers);
        if isolates {
            self.queue.suspicion.notify_one();
        }
    }

    /// Discards the results that come too late.
    fn end(&self) {
        let mut ledger = self.ledger.lock();
        ledger.ended = true;
        let late = std::mem::take(&mut ledger.results);
        drop(ledger);
        self.queue.pool.note_settled(late.weight);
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
        results.tallies.push(tally);
        results.reports.extend(report.map(|report| *report));
        results.watchers.extend(watcher);
        results.weight += weight;
        drop(ledger);
        if is_first {
            self.changed.notify_one();
        }
    }
}

/// Takes a batch's weight off the pool, however its settling ends.
struct Weighing<'a>(&'a Session, usize);

impl Drop for Weighing<'_> {
    fn drop(&mut self) {
        self.0.queue.pool.note_settled(self.1);
    }
}

impl Claim {
    pub fn queue(&self) -> &QueueContext {
        &self.session.queue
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
        let hand_back = || Decision::new(Action::Release, Tally::Nothing);
        let decision = self.decision.take().unwrap_or_else(hand_back);
        self.session.record(self.tag, decision, self.watcher.take());
    }
}
