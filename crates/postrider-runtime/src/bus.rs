use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use postrider_core::codec::{Codecs, Encoding};
use postrider_core::transport::{Capabilities, Transport};
use postrider_core::{DecodeError, Envelope, Message, Request, Result};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::admin::Admin;
use crate::middleware::AnyMiddleware;
use crate::publish::{Cargo, Draft, Gatherer, Publish, PublishAll};
use crate::request::{Callers, PendingReply};
use crate::telemetry::meters::Sent;
use crate::worker::WorkerBuilder;
use crate::{Config, Middleware};

/// A connection to a broker, through which messages are published and workers are started.
///
/// Clones are cheap and share the connection. Publishes from all of them travel together.
#[derive(Clone)]
pub struct Bus {
    pub(crate) shared: Arc<Shared>,
    pub(crate) setup: Arc<Setup>,
    pub(crate) publish_timeout: Duration,
    pub(crate) is_outbox: bool,
}

/// What can differ between the clones of a bus, and seldom does.
#[derive(Clone, Default)]
pub(crate) struct Setup {
    pub codecs: Codecs,
    pub middleware: Vec<Arc<dyn AnyMiddleware>>,
    pub config: Config,
}

pub(crate) struct Shared {
    pub transport: Arc<dyn Transport>,
    pub capabilities: Capabilities,
    pub gatherer: Arc<Gatherer>,
    /// A unique message may wait for a user's transaction that has its equal, and the others must not.
    pub unique_gatherer: Arc<Gatherer>,
    pub reply_gatherer: Arc<Gatherer>,
    pub callers: Callers,
    pub meters: OnceLock<Sent>,
    /// Tells this bus's workers that a queue was paused or resumed through it.
    pub steered: watch::Sender<()>,
    /// Tells the workers to shut down.
    pub closing: CancellationToken,
    pub workers: TaskTracker,
}

impl Bus {
    /// A bus on a transport of your own.
    pub fn from_transport(transport: impl Transport) -> Self {
        let transport: Arc<dyn Transport> = Arc::new(transport);
        let shared = Shared {
            capabilities: transport.capabilities(),
            gatherer: Gatherer::new(transport.clone(), Cargo::Messages),
            unique_gatherer: Gatherer::new(transport.clone(), Cargo::Messages),
            reply_gatherer: Gatherer::new(transport.clone(), Cargo::Replies),
            callers: Callers::default(),
            meters: OnceLock::new(),
            steered: watch::Sender::new(()),
            transport,
            closing: CancellationToken::new(),
            workers: TaskTracker::new(),
        };
        Self {
            shared: Arc::new(shared),
            setup: Arc::default(),
            publish_timeout: Duration::from_secs(30),
            is_outbox: false,
        }
    }

    /// Sets the largest body that this bus publishes and that its workers decode. The default is
    /// 8 MiB.
    #[must_use]
    pub fn max_body_bytes(mut self, bytes: usize) -> Self {
        Arc::make_mut(&mut self.setup).codecs.max_body_bytes = bytes;
        self
    }

    /// Adds the codec for the messages that have this `ContentType`. It needs the feature `codecs`.
    #[cfg(feature = "codecs")]
    #[must_use]
    pub fn codec(mut self, content_type: &str, codec: impl postrider_core::codec::Codec) -> Self {
        Arc::make_mut(&mut self.setup).codecs.add_codec(content_type, codec);
        self
    }

    /// Adds the encoding for the messages that have this name in their `ContentEncoding`.
    #[must_use]
    pub fn encoding(mut self, name: &str, encoding: impl Encoding) -> Self {
        Arc::make_mut(&mut self.setup).codecs.add_encoding(name, encoding);
        self
    }

    /// Adds a middleware, for this bus's publishes and for the workers that are then built on it.
    /// The first to be added is the outermost.
    #[must_use]
    pub fn middleware(mut self, middleware: impl Middleware) -> Self {
        Arc::make_mut(&mut self.setup).middleware.push(Arc::new(middleware));
        self
    }

    /// Has the workers that are then built on it follow `config`. Its URL and namespace are not
    /// used here: they are for `connect_with`.
    #[must_use]
    pub fn configure(mut self, config: &Config) -> Self {
        Arc::make_mut(&mut self.setup).config = config.clone();
        self
    }

    /// Sets how long a publish, or a worker's start, waits for a server that is away. The default
    /// is 30 seconds.
    #[must_use]
    pub fn publish_timeout(mut self, timeout: Duration) -> Self {
        self.publish_timeout = timeout;
        self
    }

    /// Encodes `message` now, and sends it when awaited. `Ok` means that the broker has stored it.
    pub fn publish<M: Message>(&self, message: &M) -> Publish {
        Publish::new(Some(self), [message])
    }

    /// Encodes the messages now, and sends them in order when awaited.
    ///
    /// This is not atomic: one message can fail alone. The error then lists the
    /// [failed](postrider_core::Error::failed_indices) and the [unknown](postrider_core::Error::unknown_indices) ones.
    pub fn publish_all<'a, M: Message>(
        &self,
        messages: impl IntoIterator<Item = &'a M>,
    ) -> PublishAll {
        Publish::new(Some(self), messages)
    }

    /// Sends a poison message or a dead letter again, to `queue` and to no other.
    ///
    /// It keeps its id, headers, properties and original route. Its attempts and its expiration
    /// start anew, though handlers that had succeeded are not run again. The original is not removed,
    /// and no middleware runs.
    pub fn republish(&self, queue: impl Into<String>, envelope: &Envelope) -> Publish {
        Publish::of(
            Some(self.without_middleware()),
            vec![Ok(Draft::again(queue.into().into(), envelope))],
        )
    }

    /// Encodes a request now. Awaiting it sends it, and yields its handler's reply.
    pub fn request<M: Request>(&self, request: &M) -> PendingReply<M::Reply> {
        PendingReply::new(self, request)
    }

    /// Decodes a stored message, such as a dead letter, with this bus's codecs.
    pub fn decode<M: Message>(&self, envelope: &Envelope) -> Result<M, DecodeError> {
        M::decode_with(envelope, &self.setup.codecs)
    }

    /// Starts to build a worker. Workers with one name share their messages; for an exchange's
    /// messages, each name gets a copy.
    pub fn worker(&self, name: impl Into<String>) -> WorkerBuilder {
        WorkerBuilder::new(self.clone(), name.into())
    }

    /// The view for operators: queues, workers and dead letters.
    pub fn admin(&self) -> Admin {
        Admin::new(self.clone())
    }

    /// The transport underneath.
    pub fn transport(&self) -> &Arc<dyn Transport> {
        &self.shared.transport
    }

    /// Shuts down the bus's workers, lets publishes that are under way end, and disconnects.
    /// Later publishes, through any clone, fail.
    ///
    /// It waits for running handlers, so a handler must spawn it and not await it.
    pub async fn close(&self) {
        self.shared.closing.cancel();
        self.shared.workers.close();
        self.shared.workers.wait().await;
        let Shared { gatherer, unique_gatherer, reply_gatherer, .. } = &*self.shared;
        tokio::join!(gatherer.close(), unique_gatherer.close(), reply_gatherer.close());
        self.shared.transport.close().await;
    }

    /// For a message that has been through the middleware once, or is none of its business.
    pub(crate) fn without_middleware(&self) -> Self {
        let mut bare = self.clone();
        if !bare.setup.middleware.is_empty() {
            Arc::make_mut(&mut bare.setup).middleware.clear();
        }
        bare
    }
}

impl fmt::Debug for Bus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let transport = self.shared.capabilities.name;
        f.debug_struct("Bus").field("transport", &transport).finish_non_exhaustive()
    }
}
