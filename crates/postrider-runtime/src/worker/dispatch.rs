//! Decides what becomes of each message.

use std::time::Duration;

use futures_util::future::join_all;
use postrider_core::limits::fit_error_text;
use postrider_core::transport::{Action, Lane};
use postrider_core::{DeadReason, Envelope, Failure, History, UnixMillis};
use postrider_syntax::quoted;
use tracing::{Instrument, Span};

use super::attempt::{self, Attempt, Ending, Fate};
use super::context::{QueueContext, Report, Settings};
use super::plan::DEFAULT_TIMEOUT;
use super::pool::Work;
use super::quarantine::{POISON_AFTER, SUSPECT_AFTER};
use super::session::{Claim, Decision};
use super::stats::Tally;
use super::{batch, intercept};
use crate::guard::guarded;
use crate::telemetry::spans;
use crate::{Delivery, ErrorAction, ErrorReport, Poison, PoisonAction, ReportedMessage};

pub(super) fn dispatch(work: Work) -> impl Future<Output = ()> {
    let envelopes = work.claims().iter().map(|claim| claim.delivery.envelope());
    let span = work.claims().first().map_or_else(Span::none, |first| {
        spans::process(&first.queue().worker.settings.bus, first.queue().name(), envelopes)
    });
    dispatch_in_span(work).instrument(span)
}

async fn dispatch_in_span(work: Work) {
    let claim = match work {
        Work::One(claim) => claim,
        Work::Batch(claims) => return Box::pin(dispatch_batch(claims)).await,
    };
    let (case, queue, delivery) = (Case::of(&claim), claim.queue(), &claim.delivery);
    let ruling = match case.screen(&claim) {
        Some(ruling) => ruling,
        None if queue.has_middleware() => {
            case.rule(Box::pin(intercept::one(queue, delivery)).await)
        }
        None => case.rule(attempt::run(queue, delivery).await),
    };
    ruling.carry_out(claim).await;
}

async fn dispatch_batch(claims: Vec<Claim>) {
    let Some(queue) = claims.first().map(|claim| claim.queue().clone()) else { return };
    let (mut admitted, mut rulings) =
        (Vec::with_capacity(claims.len()), Vec::with_capacity(claims.len()));
    for claim in claims {
        match Case::of(&claim).screen(&claim) {
            Some(ruling) => rulings.push((ruling, claim)),
            None => admitted.push(claim),
        }
    }
    let deliveries: Vec<_> = admitted.iter().map(|claim| claim.delivery.clone()).collect();
    let fates = match queue.has_middleware() {
        true => intercept::batch(&queue, &deliveries).await,
        false => batch::run(&queue.plan.routes, &deliveries).await,
    };
    // A poison handler may be slow, so the other messages' results do not wait for it.
    for (fate, claim) in fates.into_iter().zip(admitted) {
        match Case::of(&claim).rule(fate) {
            Ruling::Decided(decision) => claim.decide(decision),
            poison => rulings.push((poison, claim)),
        }
    }
    join_all(
        rulings.into_iter().map(|(ruling, claim)| ruling.carry_out(claim)).collect::<Vec<_>>(),
    )
    .await;
}

enum Ruling {
    Decided(Decision),
    /// The poison handler has the last word.
    Poison(DeadReason, String),
}

impl Ruling {
    async fn carry_out(self, claim: Claim) {
        let decision = match self {
            Self::Decided(decision) => decision,
            Self::Poison(reason, cause) => Box::pin(Case::of(&claim).poison(reason, cause)).await,
        };
        claim.decide(decision);
    }
}

#[derive(Clone, Copy)]
struct Case<'a> {
    queue: &'a QueueContext,
    delivery: &'a Delivery,
    envelope: &'a Envelope,
}

/// Why an attempt failed.
struct Fault {
    error: String,
    handler: Option<String>,
}

impl<'a> Case<'a> {
    fn of(claim: &'a Claim) -> Self {
        Self {
            queue: claim.queue(),
            delivery: &claim.delivery,
            envelope: claim.delivery.envelope(),
        }
    }

    /// The ruling on a message that must not reach a handler.
    fn screen(self, claim: &Claim) -> Option<Ruling> {
        let Self { queue, envelope, .. } = self;
        if claim.has_expired() {
            tracing::debug!(queue = queue.name(), id = envelope.message_id(), "message expired");
            return Some(Ruling::Decided(Decision::new(Action::Ack, Tally::Expired)));
        }
        let (size, limit) = (envelope.body.len(), self.settings().bus.setup.codecs.max_body_bytes);
        Some(match (claim.lane, claim.lost, &claim.damage) {
            (Lane::Main, SUSPECT_AFTER.., _) => {
                Ruling::Decided(Decision::new(Action::Isolate, Tally::Isolated))
            }
            (Lane::Suspect, POISON_AFTER.., _) => {
                let cause = format!("its worker died {} times while handling it alone", claim.lost);
                if claim.lost < POISON_AFTER * 2 {
                    Ruling::Poison(DeadReason::Crashed, cause)
                } else {
                    // By now it is the poison handler that dies.
                    Ruling::Decided(self.bury(
                        self.history(),
                        DeadReason::Crashed,
                        Fault::of(cause),
                    ))
                }
            }
            (_, _, Some(damage)) => Ruling::Poison(DeadReason::Undecodable, damage.to_string()),
            _ if size > limit => {
                let cause =
                    format!("the body is too large: {size}, and the limit is {limit} bytes");
                Ruling::Poison(DeadReason::Undecodable, cause)
            }
            _ => return None,
        })
    }

    fn rule(self, fate: Fate) -> Ruling {
        match fate {
            Fate::Ran(attempt) => Ruling::Decided(self.conclude(attempt)),
            Fate::Unhandled => Ruling::Decided(self.unhandled()),
            Fate::Undecodable(cause) => Ruling::Poison(DeadReason::Undecodable, cause.to_string()),
        }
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
                    let report = self.give_up(&fault);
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
        let report = self.give_up(&fault);
        let Fault { error, handler } = fault;
        tracing::error!(queue, id, handler, %reason, error, "message dead-lettered");
        let Settings { name, host, .. } = self.settings();
        let failure = history.failure.insert(Failure::new(reason, error, self.now()));
        (failure.handler, failure.worker, failure.host) = (handler, name.clone(), host.clone());
        Decision {
            action: Action::DeadLetter(self.with(history)),
            tally: Tally::DeadLettered,
            report,
        }
    }

    /// Tells a caller that waits, and returns the report for the error route.
    fn give_up(self, fault: &Fault) -> Option<Box<Report>> {
        if let Some(refusal) = self.delivery.refusal(&fault.error) {
            self.queue.send_aside(refusal, fault.error.len());
        }
        self.report(ErrorAction::Reject, fault)
    }

    fn report(self, action: ErrorAction, fault: &Fault) -> Option<Box<Report>> {
        let handler = fault.handler.as_ref().map(|name| format!("{name}: ")).unwrap_or_default();
        spans::fail(&Span::current(), &action);
        self.queue.vitals.note_error(format!("{handler}{}", fault.error));
        let convention =
            self.queue.plan.routes.find(self.envelope).and_then(|(route, _)| route.convention());
        if let Some((route, report)) = convention
            .and_then(|convention| convention.report(self.envelope, action == ErrorAction::Reject))
        {
            return Some(Box::new(Report::Foreign(report, route)));
        }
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
        Some(Box::new(Report::Own(content, *route)))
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
