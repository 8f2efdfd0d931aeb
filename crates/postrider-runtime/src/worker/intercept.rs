//! Takes attempts through the bus's middleware.

use std::time::Duration;

use futures_util::future::{join, join_all};
use parking_lot::Mutex;
use postrider_core::DeadReason;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout_at};

use super::attempt::{self, Attempt, Ending, Fate, Ran};
use super::batch;
use super::context::QueueContext;
use crate::guard::guarded;
use crate::handler::Verdict;
use crate::middleware::{self, Handling};
use crate::{Delivery, HandlerError, IntoOutcome, Outcome};

/// How long a batch waits for the messages that are still in the middleware. Those may be waiting
/// for something that the others hold, so they then make a batch of their own.
const STRAGGLERS: Duration = Duration::from_secs(1);

pub(super) async fn one<'a>(queue: &'a QueueContext, delivery: &Delivery) -> Fate<'a> {
    around(queue, delivery, |changed| async move { attempt::run(queue, &changed).await }).await
}

/// Each message goes through on its own, and they are a batch again behind it.
pub(super) async fn batch<'a>(queue: &'a QueueContext, deliveries: &[Delivery]) -> Vec<Fate<'a>> {
    let (sender, mut arrivals) = mpsc::unbounded_channel();
    let mut passing = Vec::with_capacity(deliveries.len());
    for (place, delivery) in deliveries.iter().enumerate() {
        let sender = sender.clone();
        passing.push(around(queue, delivery, move |changed| async move {
            let (answer, fate) = oneshot::channel();
            let _ = { sender }.send((place, changed, answer));
            fate.await.unwrap_or(Fate::Unhandled)
        }));
    }
    drop(sender);
    let running = async {
        while let Some(first) = arrivals.recv().await {
            let (mut group, deadline) = (vec![first], Instant::now() + STRAGGLERS);
            while let Ok(Some(next)) = timeout_at(deadline, arrivals.recv()).await {
                group.push(next);
            }
            group.retain(|(.., answer)| !answer.is_closed());
            group.sort_by_key(|(place, ..)| *place);
            let (changed, answers): (Vec<_>, Vec<_>) =
                group.into_iter().map(|(_, changed, answer)| (changed, answer)).unzip();
            for (answer, fate) in
                answers.into_iter().zip(batch::run(&queue.plan.routes, &changed).await)
            {
                let _ = answer.send(fate);
            }
        }
    };
    join(join_all(passing), running).await.0
}

/// A middleware that passes on what the handlers said leaves their attempt as it is.
async fn around<'a, F: Future<Output = Fate<'a>> + Send>(
    queue: &'a QueueContext,
    delivery: &Delivery,
    handle: impl FnOnce(Delivery) -> F + Send,
) -> Fate<'a> {
    let inner = &Mutex::new(None);
    let core = Box::new(move |envelope| {
        Box::pin(async move {
            let fate = handle(delivery.with_envelope(envelope)).await;
            said(inner.lock().insert(fate))
        }) as _
    });
    let next = Handling { layers: &queue.worker.settings.bus.setup.middleware, delivery, core };
    let answer = guarded(queue.plan.longest_attempt, next.enter(delivery.envelope().clone())).await;
    let fate = inner.lock().take();
    let is_passed_on = match (&answer, fate.as_ref().map(said)) {
        (Ok(Ok(outcome)), Some(Ok(inner))) => *outcome == inner,
        (Ok(Err(_)), Some(Err(_))) => true,
        _ => false,
    };
    let mut attempt = match fate {
        Some(fate) if is_passed_on => return fate,
        Some(Fate::Ran(attempt)) => attempt,
        _ => Attempt::default(),
    };
    let ended = answer.map(|answer| match answer {
        Ok(outcome) => outcome.into_verdict(delivery),
        Err(error) => Verdict::of_error(&error, delivery),
    });
    attempt.overrule(Ran::new(middleware::NAME, ended, delivery));
    Fate::Ran(attempt)
}

/// A fate as middleware sees it.
fn said(fate: &Fate) -> Result<Outcome, HandlerError> {
    let error = |handler: &str, message| Err(HandlerError { handler: handler.into(), message });
    match fate {
        Fate::Unhandled => error("dispatch", "no handler takes this message".into()),
        Fate::Undecodable(cause) => error("dispatch", cause.to_string()),
        Fate::Ran(attempt) => match attempt.ending() {
            Ending::Done => Ok(Outcome::Ack),
            Ending::Deferred(wait) => Ok(Outcome::Defer(wait)),
            Ending::Dead(_, DeadReason::Rejected) => Ok(Outcome::Reject(attempt.error_text())),
            Ending::Dead(handler, _) | Ending::Retried(handler, _) => {
                error(handler, attempt.error_text())
            }
        },
    }
}
