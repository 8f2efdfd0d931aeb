//! Gathers a session's results, and sees them through to the server.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use postrider_core::transport::{Action, Settlement, background};
use postrider_core::{Error, ErrorKind};
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::{Decision, Session};
use crate::backoff::{Backoff, CALL_TIMEOUT, within};
use crate::guard::guarded;
use crate::worker::context::{QueueContext, Report};
use crate::worker::stats::{Stats, Tally};

/// What a result weighs against the pool's bound, besides any envelope in it.
const RESULT_WEIGHT: usize = 1024;

/// How soon results that the transport has put off are offered again.
const OFFER_AGAIN: Duration = Duration::from_millis(20);

const EXIT_WAIT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Ledger {
    /// The claims that have no result yet.
    pub held: usize,
    /// Whether the fetcher is done with the session.
    pub retired: bool,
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

impl Session {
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

    pub(super) fn record(
        &self,
        tag: u64,
        decision: Decision,
        watcher: Option<oneshot::Sender<()>>,
    ) {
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
pub(super) struct Settler {
    session: Arc<Session>,
    pending: Results,
    is_done: bool,
}

impl Settler {
    pub fn new(session: Arc<Session>) -> Self {
        Self { session, pending: Results::default(), is_done: false }
    }

    pub async fn run(&mut self) {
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
