//! Runs a message's handlers and hooks once, and sums up how they ended.

use std::time::Duration;

use futures_util::future::join_all;
use postrider_core::limits::fit_error_text;
use postrider_core::{DeadReason, DecodeError};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::context::QueueContext;
use super::routes::{Few, Hook, PlannedHandler, Routes, TypeRoute};
use crate::guard::{Mishap, guarded};
use crate::handler::{Call, Run, Verdict};
use crate::{Completion, Delivery, HandlerError};

/// What came of offering a message to the handlers.
pub(super) enum Fate<'a> {
    Ran(Attempt<'a>),
    /// No handler has started.
    Undecodable(DecodeError),
    Unhandled,
}

/// What each handler that ran said.
#[derive(Default)]
pub(super) struct Attempt<'a> {
    pub results: Few<Ran<'a>>,
}

pub(super) struct Ran<'a> {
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

/// Who is to run on a message.
pub(super) struct Cast<'a> {
    route: &'a TypeRoute,
    /// The handlers that want it and have not succeeded yet.
    pub handlers: Few<&'a PlannedHandler>,
    /// If there are hooks: all the handlers that want it.
    matched: Option<Vec<usize>>,
}

impl<'a> Cast<'a> {
    pub fn of(routes: &'a Routes, delivery: &Delivery) -> Option<Self> {
        let (route, mut handlers) = routes.find(delivery.envelope())?;
        let has_hooks = !route.on_complete.is_empty() || !route.on_timeout.is_empty();
        let matched = has_hooks.then(|| handlers.iter().map(|handler| handler.index).collect());
        if let Some(history) = &delivery.envelope().history {
            handlers.retain(|handler| !history.succeeded.contains(&handler.name));
        }
        Some(Self { route, handlers, matched })
    }

    pub fn has_hooks(&self) -> bool {
        self.matched.is_some()
    }

    /// Runs the hooks, on an attempt that has a result for each of the handlers.
    pub async fn run_hooks(&self, attempt: &mut Attempt<'a>, delivery: &Delivery) {
        if let Some(matched) = &self.matched {
            let ran: Vec<_> = self.handlers.iter().map(|handler| handler.index).collect();
            Box::pin(attempt.run_hooks(self.route, matched, &ran, delivery)).await;
        }
    }
}

pub(super) async fn run<'a>(queue: &'a QueueContext, delivery: &Delivery) -> Fate<'a> {
    let Some(cast) = Cast::of(&queue.plan.routes, delivery) else { return Fate::Unhandled };
    let results = match cast.handlers[..] {
        [only] => match only.prepare(delivery) {
            Ok(run) => {
                let ended = guarded(only.timeout, run).await;
                Ok(Few::from([Ran::new(&only.name, ended, delivery)]))
            }
            Err(error) => Err(error),
        },
        _ => Box::pin(run_joined(&cast.handlers, delivery, queue.pool.is_crowded())).await,
    };
    let mut attempt = match results {
        Ok(results) => Attempt { results },
        Err(error) => return Fate::Undecodable(error),
    };
    cast.run_hooks(&mut attempt, delivery).await;
    Fate::Ran(attempt)
}

/// Each handler has a delivery of its own, so that one's timeout cancels no other.
///
/// A task of its own would gain a handler nothing while other messages keep every core at work.
async fn run_joined<'a>(
    handlers: &[&'a PlannedHandler],
    delivery: &Delivery,
    is_crowded: bool,
) -> Result<Few<Ran<'a>>, DecodeError> {
    let mut runs = Few::new();
    for handler in handlers {
        let own = if runs.is_empty() { delivery.clone() } else { delivery.fork() };
        runs.push((*handler, handler.prepare(&own)?, own));
    }
    let ending = runs.into_iter().map(|(handler, run, own)| async move {
        let ended = match is_crowded {
            true => guarded(handler.timeout, run).await,
            false => in_parallel(handler.timeout, run).await,
        };
        Ran::new(&handler.name, ended, &own)
    });
    Ok(join_all(ending).await.into())
}

/// Starts a run in a task of its own, so that it can have a core of its own.
pub(super) fn in_parallel<T: Send + 'static>(
    timeout: Duration,
    run: Run<T>,
) -> impl Future<Output = Result<T, Mishap>> {
    let task = AbortOnDropHandle::new(tokio::spawn(guarded(timeout, run).in_current_span()));
    async { task.await.unwrap_or_else(|error| Err(Mishap::Panicked(error.to_string()))) }
}

impl PlannedHandler {
    fn prepare(&self, delivery: &Delivery) -> Result<Run, DecodeError> {
        let mut call = Call::new(delivery.clone());
        call.handler = self.call.takes_transaction().then(|| self.name.as_str().into());
        self.call.prepare(call)
    }
}

impl<'a> Ran<'a> {
    pub fn new(name: &'a str, ended: Result<Verdict, Mishap>, delivery: &Delivery) -> Self {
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

    /// Puts a middleware's verdict in place of what went wrong. What has succeeded stays so.
    pub fn overrule(&mut self, ran: Ran<'a>) {
        self.results.retain(|ran| matches!(ran.verdict, Verdict::Done));
        self.results.extend(Some(ran).filter(|ran| !matches!(ran.verdict, Verdict::Done)));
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
    let mut call = Call::new(delivery.clone());
    call.completion = Some(completion);
    let ended = match hook.call.prepare(call) {
        Ok(run) => guarded(hook.timeout, run).await,
        Err(error) => Ok(Verdict::failed(error.to_string(), &(), delivery)),
    };
    Ran::new(name, ended, delivery)
}
