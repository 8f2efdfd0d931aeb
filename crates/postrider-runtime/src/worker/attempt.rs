//! Runs a message's handlers and hooks once, and sums up how they ended.

use std::any::Any;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use postrider_core::limits::fit_error_text;
use postrider_core::{DeadReason, DecodeError};
use tokio_util::task::AbortOnDropHandle;

use super::routes::{Hook, PlannedHandler, TypeRoute};
use crate::handler::{Callable, Run, Verdict};
use crate::{Completion, Delivery, HandlerError};

/// What each handler that ran said.
pub(super) struct Attempt<'a> {
    results: Vec<Ran<'a>>,
}

struct Ran<'a> {
    name: &'a str,
    verdict: Verdict,
    timed_out: bool,
}

/// How an attempt ends. A failure names the handler that is to blame.
pub(super) enum Ending<'a> {
    Done,
    Deferred(Duration),
    Retried(&'a str, Duration),
    Dead(&'a str, DeadReason),
}

/// Fails, with no handler started, if the message cannot be decoded.
pub(super) async fn run<'a>(
    route: &'a TypeRoute,
    mut handlers: Vec<&'a PlannedHandler>,
    delivery: &Delivery,
) -> Result<Attempt<'a>, DecodeError> {
    let has_hooks = !route.on_complete.is_empty() || !route.on_timeout.is_empty();
    let matched: Vec<_> =
        handlers.iter().filter(|_| has_hooks).map(|handler| handler.index).collect();
    if let Some(history) = &delivery.envelope().history {
        handlers.retain(|handler| !history.succeeded.contains(&handler.name));
    }
    let results = match handlers[..] {
        [only] => {
            let ended = guarded(only.timeout, prepare(&only.call, delivery, None)?).await;
            vec![Ran::new(&only.name, ended, delivery)]
        }
        _ => Box::pin(run_in_parallel(&handlers, delivery)).await?,
    };
    let mut attempt = Attempt { results };
    if has_hooks {
        let ran: Vec<_> = handlers.iter().map(|handler| handler.index).collect();
        Box::pin(attempt.run_hooks(route, &matched, &ran, delivery)).await;
    }
    Ok(attempt)
}

/// Each handler has a delivery of its own, so that one's timeout cancels no other.
async fn run_in_parallel<'a>(
    handlers: &[&'a PlannedHandler],
    delivery: &Delivery,
) -> Result<Vec<Ran<'a>>, DecodeError> {
    let mut runs = Vec::with_capacity(handlers.len());
    for handler in handlers {
        let own = delivery.fork();
        runs.push((*handler, prepare(&handler.call, &own, None)?, own));
    }
    let ending = runs.into_iter().map(|(handler, run, own)| {
        let task = AbortOnDropHandle::new(tokio::spawn(guarded(handler.timeout, run)));
        async move {
            let ended = task.await.unwrap_or_else(|error| Err(Mishap::Panicked(error.to_string())));
            Ran::new(&handler.name, ended, &own)
        }
    });
    Ok(join_all(ending.collect::<Vec<_>>()).await)
}

/// Decoding runs the user's `Deserialize` and `FromStr`, which may panic.
fn prepare(
    call: &Callable,
    delivery: &Delivery,
    completion: Option<Completion>,
) -> Result<Run, DecodeError> {
    catch_unwind(AssertUnwindSafe(|| call.prepare(delivery, completion)))
        .unwrap_or_else(|panic| Err(DecodeError::new(format!("decoding {}", Mishap::from(panic)))))
}

impl<'a> Ran<'a> {
    fn new(name: &'a str, ended: Result<Verdict, Mishap>, delivery: &Delivery) -> Self {
        let timed_out = matches!(ended, Err(Mishap::TimedOut(_)));
        if timed_out {
            delivery.time_out();
        }
        let verdict = match ended {
            // It gave up because it was told that the worker is stopping.
            Ok(Verdict::Failed { .. }) if delivery.was_warned() => {
                Verdict::Deferred(Duration::ZERO)
            }
            Ok(verdict) => verdict,
            Err(mishap) => Verdict::failed(mishap.to_string(), &(), delivery),
        };
        Self { name, verdict, timed_out }
    }

    /// Takes the verdict of `on_timeout`. A failure still tells of the timeout.
    fn overrule(&mut self, mut chosen: Verdict) {
        if let (Some(timeout), Verdict::Failed { error, .. }) = (self.verdict.error(), &mut chosen)
        {
            *error = fit_error_text(format!("{timeout}; {error}"));
        }
        self.verdict = chosen;
    }
}

impl<'a> Attempt<'a> {
    /// A retry outranks a deferral, then a rejection, then an ack.
    pub fn ending(&self) -> Ending<'a> {
        let endings = self.results.iter().map(|Ran { name, verdict, .. }| match *verdict {
            Verdict::Done => Ending::Done,
            Verdict::Deferred(wait) => Ending::Deferred(wait),
            Verdict::Rejected(_) => Ending::Dead(name, DeadReason::Rejected),
            Verdict::Failed { wait: None, .. } => Ending::Dead(name, DeadReason::Exhausted),
            Verdict::Failed { wait: Some(wait), .. } => Ending::Retried(name, wait),
        });
        let rank = |ending: &Ending| match *ending {
            Ending::Done => (0, Duration::ZERO),
            Ending::Dead(_, DeadReason::Rejected) => (1, Duration::ZERO),
            Ending::Deferred(wait) => (2, wait),
            // Put off for another's sake, it would run past its attempts.
            Ending::Dead(..) => (3, Duration::ZERO),
            Ending::Retried(_, wait) => (4, wait),
        };
        // Of equals the last wins, and the first handler should be the one that is named.
        endings.rev().max_by_key(rank).unwrap_or(Ending::Done)
    }

    pub fn succeeded(&self) -> impl Iterator<Item = &'a str> {
        self.results.iter().filter(|ran| matches!(ran.verdict, Verdict::Done)).map(|ran| ran.name)
    }

    /// The one error, or each with its handler's name.
    pub fn error_text(&self) -> String {
        match &self.errors()[..] {
            [only] => only.message.clone(),
            several => fit_error_text(
                several.iter().map(ToString::to_string).collect::<Vec<_>>().join("; "),
            ),
        }
    }

    fn errors(&self) -> Vec<HandlerError> {
        let errors = self.results.iter().filter_map(|Ran { name, verdict, .. }| {
            Some(HandlerError { handler: (*name).into(), message: verdict.error()?.into() })
        });
        errors.collect()
    }

    /// `matched` are the handlers that want the message, and `ran` those behind the results.
    async fn run_hooks(
        &mut self,
        route: &TypeRoute,
        matched: &[usize],
        ran: &[usize],
        delivery: &Delivery,
    ) {
        let mut replaced = Vec::new();
        for hook in &route.on_timeout {
            let is_its = |place: &usize| {
                self.results[*place].timed_out && hook.owners.contains(&ran[*place])
            };
            let places: Vec<_> = (0..ran.len()).filter(is_its).collect();
            if !places.is_empty() {
                let chosen =
                    run_hook("on_timeout", hook, delivery, self.completion()).await.verdict;
                places.into_iter().for_each(|place| self.results[place].overrule(chosen.clone()));
                replaced.extend(&hook.owners);
            }
        }
        let completion = self.completion();
        for hook in &route.on_complete {
            let owns =
                |handlers: &[usize]| hook.owners.iter().any(|owner| handlers.contains(owner));
            if owns(matched) && !owns(&replaced) {
                let ran = run_hook("on_complete", hook, delivery, completion.clone()).await;
                // A hook that succeeds leaves no trace, since it runs again on each attempt.
                if !matches!(ran.verdict, Verdict::Done) {
                    self.results.push(ran);
                }
            }
        }
    }

    fn completion(&self) -> Completion {
        let is_final = matches!(self.ending(), Ending::Done | Ending::Dead(..));
        Completion { errors: self.errors(), is_final }
    }
}

async fn run_hook(
    name: &'static str,
    hook: &Hook,
    delivery: &Delivery,
    completion: Completion,
) -> Ran<'static> {
    let delivery = &delivery.fork();
    let ended = match prepare(&hook.call, delivery, Some(completion)) {
        Ok(run) => guarded(hook.timeout, run).await,
        Err(error) => Ok(Verdict::failed(error.to_string(), &(), delivery)),
    };
    Ran::new(name, ended, delivery)
}

/// How the user's code can end other than by returning.
pub(super) enum Mishap {
    Panicked(String),
    TimedOut(Duration),
}

/// Runs the user's future, and drops it if it takes longer than `limit`.
pub(super) async fn guarded<T>(limit: Duration, run: impl Future<Output = T>) -> Result<T, Mishap> {
    // The catch is outside the timeout, so that it covers the drop of the future too.
    let timed = async { tokio::time::timeout(limit, run).await };
    AssertUnwindSafe(timed).catch_unwind().await?.map_err(|_| Mishap::TimedOut(limit))
}

impl From<Box<dyn Any + Send>> for Mishap {
    fn from(panic: Box<dyn Any + Send>) -> Self {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or_else(|| panic.downcast_ref::<&str>().copied());
        Self::Panicked(text.unwrap_or("with a value that is not text").into())
    }
}

impl fmt::Display for Mishap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Panicked(text) => write!(f, "panicked: {text}"),
            Self::TimedOut(limit) => write!(f, "timed out after {limit:?}"),
        }
    }
}
