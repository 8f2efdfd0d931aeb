use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use postrider_core::limits::{EXPIRATION, fit_error_text};
use postrider_core::{Envelope, Error, ErrorKind, HeaderValue, Message, Result};

use super::{Foreign, error_in};
use crate::handler::Scope;
use crate::middleware::Handling;
use crate::publish::new_id;
use crate::{Bus, Delivery, Outcome, Publish};

/// A request that has not been sent yet. Set its options, then await its reply.
///
/// If its handler fails, the error has the kind [`Failed`](ErrorKind::Failed) and that error's text.
#[must_use = "a request is not sent until this is awaited"]
pub struct PendingReply<R> {
    unsent: Option<(Bus, Publish)>,
    timeout: Duration,
    foreign: Foreign,
    waiting: Option<BoxFuture<'static, Result<R>>>,
}

impl<R: Message> PendingReply<R> {
    pub(crate) fn new<M: Message>(bus: &Bus, request: &M) -> Self {
        let unsent = Some((bus.clone(), bus.publish(request)));
        Self {
            unsent,
            timeout: Duration::from_secs(30),
            foreign: M::DESCRIPTION.convention,
            waiting: None,
        }
    }

    /// Sets how long it waits for the reply. The default is 30 seconds. The request expires then
    /// too, but a handler that has started on it runs to its end.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// Sends it to this queue, in place of the type's route.
    pub fn to_queue(self, queue: impl Into<String>) -> Self {
        self.with(|publish| publish.to_queue(queue))
    }

    /// Sends it to this exchange, in place of the type's queue or exchange.
    pub fn to_exchange(self, exchange: impl Into<String>) -> Self {
        self.with(|publish| publish.to_exchange(exchange))
    }

    /// Sends it with this subject, in place of the type's.
    pub fn subject(self, subject: impl Into<String>) -> Self {
        self.with(|publish| publish.subject(subject))
    }

    /// Sets a header, in place of any field that is bound to it. `None` removes it.
    pub fn header(self, name: impl Into<String>, value: impl HeaderValue) -> Self {
        self.with(|publish| publish.header(name, value))
    }

    /// Sets its priority: 0 to 9, higher first.
    pub fn priority(self, priority: u8) -> Self {
        self.with(|publish| publish.priority(priority))
    }

    /// Sets its correlation id, which is its message id by default. The reply has it too.
    pub fn correlation_id(self, id: impl Into<String>) -> Self {
        self.with(|publish| publish.correlation_id(id))
    }

    fn with(mut self, change: impl FnOnce(Publish) -> Publish) -> Self {
        self.unsent = self.unsent.map(|(bus, publish)| (bus, change(publish)));
        self
    }
}

impl<R: Message> Future for PendingReply<R> {
    type Output = Result<R>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<R>> {
        let (unsent, timeout, foreign) = (self.unsent.take(), self.timeout, self.foreign);
        let start = || {
            Box::pin(async move {
                let (bus, publish) = unsent.ok_or_else(Error::closed)?;
                let reply = exchange(&bus, publish, timeout, foreign).await?;
                let unfit = |cause| {
                    Error::new(
                        ErrorKind::Failed,
                        format!("the reply is no `{}`: {cause}", R::name()),
                    )
                };
                match reply.name.as_deref() {
                    Some(name) if !name.is_empty() && !R::has_name(name) => {
                        Err(unfit(format!("its type is {name:?}")))
                    }
                    _ => bus.decode(&reply).map_err(|error| unfit(error.to_string())),
                }
            }) as _
        };
        self.waiting.get_or_insert_with(start).as_mut().poll(context)
    }
}

/// Sends a request, and returns its reply.
async fn exchange(
    bus: &Bus,
    publish: Publish,
    timeout: Duration,
    foreign: Foreign,
) -> Result<Envelope> {
    let can = &bus.shared.capabilities;
    can.require("requests", true, can.replies)?;
    if bus.is_outbox {
        return Err(Error::invalid(
            "a request cannot go through an outbox, whose bus would never get the reply",
        ));
    }
    let (started, mut was_sent) = (bus.transport().now(), false);
    let exchanging = async {
        let own =
            publish.drafts.iter().flatten().next().map(|draft| &draft.outgoing.envelope.properties);
        let own_id = own.and_then(|own| own.message_id.clone());
        let id = own_id.filter(|id| !id.is_empty()).unwrap_or_else(|| new_id(started));
        // A foreign reply has only the correlation id. One that was used before could get a late reply.
        let correlation_id = foreign.map(|_| new_id(started));
        let known_by = correlation_id.as_ref().unwrap_or(&id);
        let mut ticket = bus.shared.callers.enter(bus, known_by.clone()).await?;
        let publish = publish.stamp(|Envelope { properties, enqueued_at, .. }| {
            // It expires when the caller gives up, however long the reply queue took to open.
            *enqueued_at = started;
            properties.message_id = Some(id.clone());
            let own = properties.correlation_id.take();
            properties.correlation_id = correlation_id.clone().or(own).or_else(|| Some(id.clone()));
            properties.reply_to = Some(ticket.address.clone());
            properties.expiration =
                Some(properties.expiration.map_or(timeout, |own| own.min(timeout)).min(EXPIRATION));
        });
        was_sent = true;
        publish.await?;
        (&mut ticket.reply).await.map_err(|_| match bus.shared.closing.is_cancelled() {
            true => Error::closed().with_unknown_outcome(),
            false => Error::unavailable("the connection was lost, and the reply queue with it")
                .with_unknown_outcome(),
        })
    };
    let reply = tokio::time::timeout(timeout, exchanging).await.unwrap_or_else(|_| {
        let error = Error::new(ErrorKind::TimedOut, format!("no reply came within {timeout:?}"));
        Err(if was_sent { error.with_unknown_outcome() } else { error })
    })?;
    if let Some(error) = error_in(&reply, foreign).map(fit_error_text) {
        return Err(Error::new(ErrorKind::Failed, format!("the request failed: {error}")));
    }
    pass_middleware(bus, reply).await
}

/// A reply has been through its replier's middleware, and ours may have to undo what that did.
async fn pass_middleware(bus: &Bus, reply: Envelope) -> Result<Envelope> {
    if bus.setup.middleware.is_empty() {
        return Ok(reply);
    }
    let scope = Scope { bus: Some(bus.clone()), ..Scope::default() };
    let (delivery, passed) = (Delivery::new(reply.clone(), Arc::new(scope)), Mutex::new(None));
    let core = Box::new(|envelope| {
        *passed.lock() = Some(envelope);
        Box::pin(async { Ok(Outcome::Ack) }) as _
    });
    let answer =
        Handling { layers: &bus.setup.middleware, delivery: &delivery, core }.enter(reply).await;
    let refuse =
        |cause| Error::new(ErrorKind::Failed, format!("a middleware refused the reply: {cause}"));
    match (answer, passed.into_inner()) {
        (Ok(Outcome::Ack), Some(reply)) => Ok(reply),
        (Ok(outcome), _) => Err(refuse(format!("{outcome:?}"))),
        (Err(error), _) => Err(refuse(error.to_string())),
    }
}

impl<R> fmt::Debug for PendingReply<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PendingReply").field("timeout", &self.timeout).finish_non_exhaustive()
    }
}
