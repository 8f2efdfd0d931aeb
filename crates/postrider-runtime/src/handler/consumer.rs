use std::any::{TypeId, type_name};
use std::fmt;
use std::marker::PhantomData;
use std::time::Duration;

use postrider_core::transport::QueueArgument;
use postrider_core::{ColumnSpec, Description, Message, Text};

use super::{Callable, FilterSource, Handler, IntoFilter, LACKS_REPLY};
use crate::Retry;

/// Handlers for the message type `M`, with their queue and options, put together at run time.
///
/// A bad value makes the worker's `start` fail.
#[must_use]
pub struct Consumer<M> {
    spec: ConsumerSpec,
    message: PhantomData<fn(M)>,
}

impl<M: Message> Consumer<M> {
    /// A consumer on the queue that `M` implies, with no handler yet.
    pub fn new() -> Self {
        let message = MessageType {
            id: TypeId::of::<M>(),
            rust_name: type_name::<M>(),
            name: M::name(),
            description: M::DESCRIPTION,
            is_untyped: M::is_untyped(),
            columns: M::column_specs(),
        };
        let spec = ConsumerSpec { message, options: Options::default(), handlers: Vec::new() };
        Self { spec, message: PhantomData }
    }

    /// Reads from this queue.
    pub fn queue(mut self, queue: impl Into<String>) -> Self {
        self.spec.options.queue = Some(queue.into());
        self
    }

    /// Takes those of the exchange's messages whose subject matches the pattern. It can be
    /// repeated.
    pub fn bind(self, exchange: impl Into<String>, pattern: impl Into<String>) -> Self {
        self.binding(Some(exchange.into()), Some(pattern.into()))
    }

    /// Like [`bind`](Self::bind), on the exchange of `M`.
    pub fn subject(self, pattern: impl Into<String>) -> Self {
        self.binding(None, Some(pattern.into()))
    }

    /// Like [`bind`](Self::bind), for every subject that `M` can have.
    pub fn exchange(self, exchange: impl Into<String>) -> Self {
        self.binding(Some(exchange.into()), None)
    }

    /// Has RabbitMQ's queue created with this argument, and with none of Postrider's own. It is for a
    /// queue that another program declares too, which must find the arguments that it gives.
    pub fn queue_argument(
        mut self,
        name: impl Into<String>,
        value: impl Into<QueueArgument>,
    ) -> Self {
        self.spec.options.arguments.push((name.into(), value.into()));
        self
    }

    /// Sets how many of the queue's messages, or batches, are handled at once. The default is 16.
    pub fn concurrency(mut self, messages: usize) -> Self {
        self.spec.options.concurrency = Some(messages);
        self
    }

    /// Starts at most this many of the queue's messages in each `period`, evenly spaced. The limit
    /// is this worker's alone.
    pub fn rate_limit(mut self, messages: u32, period: Duration) -> Self {
        self.spec.options.rate_limit = Some((messages, period));
        self
    }

    /// Sets the most messages in a [`Batch`](crate::Batch). The default is 100.
    pub fn batch_size(mut self, messages: usize) -> Self {
        self.spec.options.batch_size = Some(messages);
        self
    }

    /// Sets how long a [`Batch`](crate::Batch) that is not full waits for more. The default is 1 second.
    pub fn batch_wait(mut self, wait: Duration) -> Self {
        self.spec.options.batch_wait = Some(wait);
        self
    }

    /// Sets how long each handler and hook may run before it is dropped. The default is 2 minutes.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.spec.options.timeout = Some(timeout);
        self
    }

    /// Sets the queue's retry policy.
    pub fn retry(mut self, policy: Retry) -> Self {
        self.spec.options.retry = Some(policy);
        self
    }

    /// Takes only the messages that the filter picks, and leaves the rest to other workers. It
    /// belongs to the queue, so each of this worker's handlers on that queue must have it.
    pub fn filter(mut self, filter: impl IntoFilter<M>) -> Self {
        self.spec.options.filter = Some(filter.into_source());
        self
    }

    /// Adds a handler. All run in parallel on each message, and a retry reruns only those that
    /// have not succeeded, which it knows by `name`. A `#[handler]` function brings its options.
    pub fn handle<A, H: Handler<M, A>>(self, name: impl Into<String>, handler: H) -> Self {
        const { assert!(!(M::DESCRIPTION.is_request && H::IS_SILENT), "{}", LACKS_REPLY) };
        self.with_handler(name.into(), handler.into_callable())
    }

    /// Adds a hook that runs after each attempt, when all handlers have ended. It may take a
    /// [`Completion`](crate::Completion). If it fails, so does the attempt.
    pub fn on_complete<A>(mut self, hook: impl Handler<M, A>) -> Self {
        self.spec.options.on_complete.push(hook.into_callable());
        self
    }

    /// Sets the hook that runs in place of `on_complete` when a handler has timed out. What it
    /// returns is taken as that handler's outcome.
    pub fn on_timeout<A>(mut self, hook: impl Handler<M, A>) -> Self {
        self.spec.options.on_timeout = vec![hook.into_callable()];
        self
    }

    #[doc(hidden)]
    pub fn into_spec(self) -> ConsumerSpec {
        self.spec
    }

    pub(super) fn with_handler(mut self, name: String, call: Callable) -> Self {
        self.spec.handlers.push(HandlerSpec { name, call });
        self
    }

    fn binding(mut self, exchange: Option<String>, pattern: Option<String>) -> Self {
        self.spec.options.bindings.push(BindingSpec { exchange, pattern });
        self
    }
}

impl<M: Message> Default for Consumer<M> {
    fn default() -> Self {
        Self::new()
    }
}

impl<M> Clone for Consumer<M> {
    fn clone(&self) -> Self {
        Self { spec: self.spec.clone(), message: PhantomData }
    }
}

impl<M> fmt::Debug for Consumer<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Consumer").field("message", &self.spec.message.name).finish_non_exhaustive()
    }
}

/// A [`Consumer`] with its type erased.
#[derive(Clone)]
pub struct ConsumerSpec {
    pub(crate) message: MessageType,
    pub(crate) options: Options,
    pub(crate) handlers: Vec<HandlerSpec>,
}

#[derive(Clone)]
pub(crate) struct MessageType {
    pub id: TypeId,
    pub rust_name: &'static str,
    pub name: Text,
    pub description: Description,
    pub is_untyped: bool,
    pub columns: Vec<ColumnSpec>,
}

impl MessageType {
    pub fn is_called(&self, name: &str) -> bool {
        self.name == name || self.description.is_also_called(name)
    }

    /// Its name and its aliases.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        [&*self.name].into_iter().chain(self.description.aliases.iter().copied())
    }
}

/// What the user set. Defaults are filled in when the worker makes its plan.
#[derive(Clone, Default)]
pub(crate) struct Options {
    pub queue: Option<String>,
    pub bindings: Vec<BindingSpec>,
    pub arguments: Vec<(String, QueueArgument)>,
    pub concurrency: Option<usize>,
    pub rate_limit: Option<(u32, Duration)>,
    pub batch_size: Option<usize>,
    pub batch_wait: Option<Duration>,
    pub timeout: Option<Duration>,
    pub retry: Option<Retry>,
    pub filter: Option<FilterSource>,
    pub on_complete: Vec<Callable>,
    pub on_timeout: Vec<Callable>,
}

/// What is `None` comes from the message type.
#[derive(Clone, Default)]
pub(crate) struct BindingSpec {
    pub exchange: Option<String>,
    pub pattern: Option<String>,
}

#[derive(Clone)]
pub(crate) struct HandlerSpec {
    pub name: String,
    pub call: Callable,
}
