//! Decides what becomes of one message.

use std::time::Duration;

use postrider_core::limits::fit_error_text;
use postrider_core::transport::{Action, Lane};
use postrider_core::{DeadReason, Envelope, Failure, History, UnixMillis};
use postrider_syntax::quoted;

use super::attempt::{self, Attempt, Ending, guarded};
use super::context::{QueueContext, Report, Settings};
use super::plan::DEFAULT_TIMEOUT;
use super::quarantine::{POISON_AFTER, SUSPECT_AFTER};
use super::session::{Claim, Decision};
use super::stats::Tally;
use crate::{ErrorAction, ErrorReport, Poison, PoisonAction, ReportedMessage};

pub(super) async fn dispatch(claim: Claim) {
    let decision =
        Case { queue: claim.queue(), envelope: claim.delivery.envelope() }.decide(&claim).await;
    claim.decide(decision);
}

#[derive(Clone, Copy)]
struct Case<'a> {
    queue: &'a QueueContext,
    envelope: &'a Envelope,
}

/// Why an attempt failed.
struct Fault {
    error: String,
    handler: Option<String>,
}

impl<'a> Case<'a> {
    async fn decide(self, claim: &Claim) -> Decision {
        let Self { queue, envelope } = self;
        if envelope.expires_at().is_some_and(|deadline| deadline <= self.now()) {
            tracing::debug!(queue = queue.name(), id = envelope.message_id(), "message expired");
            return Decision::new(Action::Ack, Tally::Expired);
        }
        let (size, limit) = (envelope.body.len(), self.settings().bus.max_body_bytes);
        let (reason, cause) = match (claim.lane, claim.lost, &claim.damage) {
            (Lane::Main, SUSPECT_AFTER.., _) => {
                return Decision::new(Action::Isolate, Tally::Isolated);
            }
            (Lane::Suspect, POISON_AFTER.., _) => {
                let cause = format!("its worker died {} times while handling it alone", claim.lost);
                if claim.lost >= POISON_AFTER * 2 {
                    // By now it is the poison handler that dies.
                    return self.bury(self.history(), DeadReason::Crashed, Fault::of(cause));
                }
                (DeadReason::Crashed, cause)
            }
            (_, _, Some(damage)) => (DeadReason::Undecodable, damage.to_string()),
            _ if size > limit => {
                let cause =
                    format!("the body is too large: {size}, and the limit is {limit} bytes");
                (DeadReason::Undecodable, cause)
            }
            _ => {
                let Some((route, handlers)) = queue.plan.routes.find(envelope) else {
                    return self.unhandled();
                };
                match attempt::run(route, handlers, &claim.delivery).await {
                    Ok(attempt) => return self.conclude(attempt),
                    Err(undecodable) => (DeadReason::Undecodable, undecodable.to_string()),
                }
            }
        };
        Box::pin(self.poison(reason, cause)).await
    }

    fn conclude(self, attempt: Attempt) -> Decision {
        let ending = attempt.ending();
        let progress = || {
            let mut history = self.history();
            history.unhandled_since = None;
            history.succeeded.extend(attempt.succeeded().map(String::from));
            history
        };
        let charged = |culprit| {
            let mut history = progress();
            history.attempts = history.attempts.saturating_add(1);
            history.first_failed_at.get_or_insert_with(|| self.now());
            (history, Fault { error: attempt.error_text(), handler: Some(String::from(culprit)) })
        };
        match ending {
            Ending::Done => Decision::new(Action::Ack, Tally::Acked),
            Ending::Deferred(wait) => self.defer(progress(), wait),
            Ending::Retried(culprit, wait) => {
                let (history, fault) = charged(culprit);
                tracing::warn!(
                    queue = self.queue.name(),
                    id = self.envelope.message_id(),
                    handler = culprit,
                    attempt = history.attempts,
                    error = fault.error,
                    "attempt failed; retrying in {wait:.1?}",
                );
                let report = self.report(ErrorAction::Requeue, &fault);
                Decision {
                    action: Action::Retry(self.with(history), wait),
                    tally: Tally::Retried,
                    report,
                }
            }
            Ending::Dead(culprit, reason) => {
                let (history, fault) = charged(culprit);
                self.bury(history, reason, fault)
            }
        }
    }

    /// Puts the message off, for longer each time, in case a newer worker is on its way.
    fn unhandled(self) -> Decision {
        let mut history = self.history();
        let now = self.now();
        let waited = now.since(*history.unhandled_since.get_or_insert(now));
        let name = self.envelope.name.as_deref().map_or_else(|| "no type".into(), quoted);
        let cause =
            format!("no handler takes a message with {name}, sent to {}", self.envelope.route);
        let left = self.settings().keep_unhandled_for.saturating_sub(waited);
        if left.is_zero() {
            return self.bury(history, DeadReason::Unhandled, Fault::of(cause));
        }
        if waited.is_zero() {
            let (queue, id) = (self.queue.name(), self.envelope.message_id());
            tracing::warn!(queue, id, cause, "deferring a message");
        }
        self.defer(history, waited.clamp(Duration::from_secs(1), Duration::from_secs(60)).min(left))
    }

    async fn poison(self, reason: DeadReason, cause: String) -> Decision {
        let (queue, id) = (self.queue.name(), self.envelope.message_id());
        let mut fault = Fault::of(cause.clone());
        if let Some(handler) = &self.settings().on_poison {
            let poison =
                Poison { queue: queue.into(), reason, cause, envelope: self.envelope.clone() };
            let failure = match guarded(DEFAULT_TIMEOUT, handler.call(poison)).await {
                Ok(Ok(PoisonAction::Remove)) => {
                    tracing::warn!(queue, id, cause = fault.error, "poison message removed");
                    let report = self.report(ErrorAction::Reject, &fault);
                    return Decision { action: Action::Ack, tally: Tally::Removed, report };
                }
                Ok(Ok(PoisonAction::DeadLetter)) => None,
                Ok(Err(error)) => Some(error.to_string()),
                Err(mishap) => Some(mishap.to_string()),
            };
            if let Some(failure) = failure {
                fault = Fault::of(format!("{}; the poison handler failed: {failure}", fault.error));
            }
        }
        self.bury(self.history(), reason, fault)
    }

    fn defer(self, history: History, wait: Duration) -> Decision {
        Decision::new(Action::Retry(self.with(history), wait), Tally::Deferred)
    }

    fn bury(self, mut history: History, reason: DeadReason, fault: Fault) -> Decision {
        let (queue, id) = (self.queue.name(), self.envelope.message_id());
        let report = self.report(ErrorAction::Reject, &fault);
        let Fault { error, handler } = fault;
        tracing::error!(queue, id, handler, %reason, error, "message dead-lettered");
        let Settings { name, host, .. } = self.settings();
        let (worker, host, at) = (name.clone(), host.clone(), self.now());
        history.failure = Some(Failure { reason, error, handler, worker, host, at });
        Decision {
            action: Action::DeadLetter(self.with(history)),
            tally: Tally::DeadLettered,
            report,
        }
    }

    fn report(self, action: ErrorAction, fault: &Fault) -> Option<Box<Report>> {
        let route = self.envelope.error_route.clone()?;
        let content = ErrorReport {
            action,
            reason: fault.error.clone(),
            attempt: self.envelope.attempts().saturating_add(1),
            queue: self.queue.name().into(),
            handler: fault.handler.clone(),
            host: self.settings().host.clone(),
            original: ReportedMessage::of(self.envelope),
        };
        Some(Box::new(Report { content, route: *route }))
    }

    fn history(self) -> History {
        self.envelope.history.as_deref().cloned().unwrap_or_default()
    }

    fn with(self, history: History) -> Box<Envelope> {
        let mut envelope = Box::new(self.envelope.clone());
        envelope.history = Some(Box::new(history));
        envelope
    }

    fn settings(self) -> &'a Settings {
        &self.queue.worker.settings
    }

    fn now(self) -> UnixMillis {
        self.settings().bus.transport().now()
    }
}

impl Fault {
    fn of(cause: String) -> Self {
        Self { error: fit_error_text(cause), handler: None }
    }
}
