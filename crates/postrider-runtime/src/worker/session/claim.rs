use std::sync::Arc;

use postrider_core::DecodeError;
use postrider_core::transport::{Action, Incoming, Lane};
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::Session;
use crate::Delivery;
use crate::worker::context::{QueueContext, Report};
use crate::worker::stats::Tally;

/// What is to become of a message.
pub(in crate::worker) struct Decision {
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
pub(in crate::worker) struct Claim {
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

impl Claim {
    pub(super) fn new(
        session: &Arc<Session>,
        message: Incoming,
        lane: Lane,
        fetched_at: Instant,
    ) -> Self {
        let Incoming { tag, lost, envelope, damage, .. } = message;
        Self {
            size: envelope.size(),
            delivery: Delivery::new(envelope, session.scope.clone()),
            lane,
            lost,
            damage,
            fetched_at,
            tag,
            session: session.clone(),
            decision: None,
            watcher: None,
        }
    }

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
