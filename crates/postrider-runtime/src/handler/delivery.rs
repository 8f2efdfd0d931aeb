use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use postrider_core::{Convention, DecodeError, Envelope, Headers, Message, UnixMillis, Value};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::{MessageType, States};
use crate::telemetry::context;
use crate::{Bus, Publish, PublishAll, Retry, request};

/// One attempt at one message: what came with it, and a way to publish what follows from it.
#[derive(Clone)]
pub struct Delivery(Arc<Inner>);

struct Inner {
    content: Content,
    timed_out: AtomicBool,
    on_timeout: Notify,
    /// Whether a handler has been told that the worker is stopping.
    warned: AtomicBool,
}

#[expect(clippy::large_enum_variant, reason = "a box would cost every message an allocation")]
enum Content {
    Own(Envelope, Arc<Scope>),
    ForkOf(Delivery),
}

/// What the deliveries of one subscription share.
#[derive(Clone, Default)]
pub(crate) struct Scope {
    pub bus: Option<Bus>,
    pub queue: String,
    pub retry: Retry,
    /// The messages that a handler replies to.
    pub requests: Vec<MessageType>,
    /// Whether the policy holds also while a caller waits, as it does if it is the queue's own.
    pub retries_requests: bool,
    pub states: Arc<States>,
    /// Fires when the worker starts to shut down, or the lease is lost.
    pub ending: CancellationToken,
}

impl Delivery {
    pub(crate) fn new(envelope: Envelope, scope: Arc<Scope>) -> Self {
        Self::of(Content::Own(envelope, scope))
    }

    fn of(content: Content) -> Self {
        let (timed_out, on_timeout, warned) = Default::default();
        Self(Arc::new(Inner { content, timed_out, on_timeout, warned }))
    }

    fn parts(&self) -> (&Envelope, &Arc<Scope>) {
        let mut content = &self.0.content;
        loop {
            match content {
                Content::Own(envelope, scope) => return (envelope, scope),
                Content::ForkOf(original) => content = &original.0.content,
            }
        }
    }

    fn scope(&self) -> &Arc<Scope> {
        self.parts().1
    }

    /// The message's id, which is the same on every attempt.
    pub fn message_id(&self) -> &str {
        self.envelope().message_id()
    }

    /// The message's correlation id.
    pub fn correlation_id(&self) -> Option<&str> {
        self.envelope().properties.correlation_id.as_deref()
    }

    /// Which attempt this is, from 1.
    pub fn attempt(&self) -> u32 {
        self.envelope().attempts().saturating_add(1)
    }

    /// Whether a failure now makes the message a dead letter. A rule for one
    /// [error type](Retry::on) can allow more or fewer attempts than this counts on.
    pub fn is_last_attempt(&self) -> bool {
        self.is_only_attempt() || self.scope().retry.is_last(self.attempt())
    }

    /// When the message was published.
    pub fn enqueued_at(&self) -> SystemTime {
        self.envelope().enqueued_at.into()
    }

    /// The subject that it was published with. Empty if it went straight to a queue.
    pub fn subject(&self) -> &str {
        &self.envelope().route.subject
    }

    /// The queue that it came from.
    pub fn queue(&self) -> &str {
        &self.scope().queue
    }

    /// All its headers, bound to a field or not.
    pub fn headers(&self) -> &Headers {
        &self.envelope().headers
    }

    /// The message as it was stored.
    pub fn envelope(&self) -> &Envelope {
        self.parts().0
    }

    /// Completes when the work should stop: the worker is shutting down, its lease is lost, or the
    /// handler has timed out.
    ///
    /// A handler that then returns an error because of a shutdown is not charged an attempt.
    pub async fn cancelled(&self) {
        let timeout = self.0.on_timeout.notified();
        if !self.is_cancelled() {
            self.scope().ending.run_until_cancelled(timeout).await;
            self.is_cancelled();
        }
    }

    /// Whether [`cancelled`](Self::cancelled) would complete at once.
    pub fn is_cancelled(&self) -> bool {
        let ending = self.scope().ending.is_cancelled();
        self.0.warned.fetch_or(ending, Ordering::Relaxed);
        ending || self.0.timed_out.load(Ordering::SeqCst)
    }

    /// Like [`Bus::publish`], and passes on this message's correlation id and trace.
    pub fn publish<M: Message>(&self, message: &M) -> Publish {
        self.follow([message])
    }

    /// Like [`Bus::publish_all`], and passes on this message's correlation id and trace.
    pub fn publish_all<'a, M: Message>(
        &self,
        messages: impl IntoIterator<Item = &'a M>,
    ) -> PublishAll {
        self.follow(messages)
    }

    fn follow<'a, M: Message, T>(&self, messages: impl IntoIterator<Item = &'a M>) -> Publish<T> {
        let id = self.envelope().properties.correlation_id.as_ref();
        let trace = context::inherited(self.headers());
        let publish = Publish::new(self.scope().bus.as_ref(), messages).caused_by(id);
        publish.stamp(|envelope| context::put(&trace, &mut envelope.headers))
    }

    /// The same delivery, with a timeout of its own.
    pub(crate) fn fork(&self) -> Self {
        Self::of(Content::ForkOf(self.clone()))
    }

    pub(crate) fn with_envelope(&self, envelope: Envelope) -> Self {
        Self::new(envelope, self.scope().clone())
    }

    pub(crate) fn decode<M: Message>(&self) -> Result<M, DecodeError> {
        match &self.scope().bus {
            Some(bus) => bus.decode(self.envelope()),
            None => M::decode(self.envelope()),
        }
    }

    /// The publish that answers this message, if it says where to.
    pub(crate) fn reply<R: Message>(&self, reply: &R) -> Option<Publish> {
        request::reply(self.scope().bus.as_ref()?, self.envelope(), self.convention(), reply)
    }

    /// The publish that tells a waiting caller that its request has failed for good.
    pub(crate) fn refusal(&self, error: &str) -> Option<Publish> {
        let bus = self.scope().bus.as_ref().filter(|_| self.has_caller())?;
        request::refusal(bus, self.envelope(), self.convention(), error)
    }

    /// Its type, if it is a request that a handler here replies to.
    fn request(&self) -> Option<&MessageType> {
        let name = self.envelope().name.as_deref();
        self.scope().requests.iter().find(|request| name.is_none_or(|name| request.is_called(name)))
    }

    fn convention(&self) -> Option<&'static dyn Convention> {
        self.request()?.description.convention
    }

    /// Whether it is a request whose reply goes to a caller that waits, and not to a queue that lasts.
    pub(crate) fn has_caller(&self) -> bool {
        let address =
            self.envelope().properties.reply_to.as_deref().filter(|_| self.request().is_some());
        address.is_some_and(|address| request::is_callers(address, self.convention()))
    }

    fn is_only_attempt(&self) -> bool {
        !self.scope().retries_requests && self.has_caller()
    }

    pub(crate) fn states(&self) -> &States {
        &self.scope().states
    }

    pub(crate) fn wait_after(&self, error: &dyn Any) -> Option<Duration> {
        self.scope().retry.wait_after(self.attempt(), error).filter(|_| !self.is_only_attempt())
    }

    pub(crate) fn time_out(&self) {
        self.0.timed_out.store(true, Ordering::SeqCst);
        self.0.on_timeout.notify_waiters();
    }

    pub(crate) fn was_warned(&self) -> bool {
        self.0.warned.load(Ordering::Relaxed)
    }
}

/// Deliveries for unit tests, which call a handler as the plain function that it is.
impl Delivery {
    /// The first attempt at a message with a new id, under the default retry policy.
    pub fn for_test() -> Self {
        let mut envelope = Envelope::default();
        envelope.enqueued_at = UnixMillis::now();
        envelope.properties.message_id = Some(uuid::Uuid::now_v7().to_string().into());
        Self::new(envelope, Arc::default())
    }

    /// Makes it attempt number `attempt` out of `attempts`.
    #[must_use]
    pub fn with_attempt(self, attempt: u32, attempts: u32) -> Self {
        self.changed(|envelope, scope| {
            envelope.history.get_or_insert_default().attempts = attempt.saturating_sub(1);
            scope.retry = Retry::default().attempts(attempts);
        })
    }

    /// Sets its subject.
    #[must_use]
    pub fn with_subject(self, subject: impl Into<String>) -> Self {
        self.changed(|envelope, _| envelope.route.subject = subject.into().into())
    }

    /// Sets its correlation id.
    #[must_use]
    pub fn with_correlation_id(self, id: impl Into<String>) -> Self {
        self.changed(|envelope, _| envelope.properties.correlation_id = Some(id.into().into()))
    }

    /// Sets a header.
    #[must_use]
    pub fn with_header(self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.changed(|envelope, _| envelope.headers.insert(name.into(), value))
    }

    /// Sets the bus that it publishes through. Without one, a publish fails.
    #[must_use]
    pub fn with_bus(self, bus: &Bus) -> Self {
        self.changed(|_, scope| scope.bus = Some(bus.clone()))
    }

    fn changed(self, change: impl FnOnce(&mut Envelope, &mut Scope)) -> Self {
        let (mut envelope, mut scope) = (self.envelope().clone(), Scope::clone(self.scope()));
        change(&mut envelope, &mut scope);
        Self::new(envelope, Arc::new(scope))
    }
}

impl fmt::Debug for Delivery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Delivery")
            .field("queue", &self.queue())
            .field("message_id", &self.message_id())
            .field("attempt", &self.attempt())
            .finish_non_exhaustive()
    }
}
