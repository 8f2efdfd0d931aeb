use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use postrider_core::transport::{self, Capabilities, QueueCounts, Transport};
use postrider_core::{Envelope, Error, ErrorKind, Message, Result, limits};
use postrider_syntax::name::check_queue;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::backoff::patiently;
use crate::publish::{Gatherer, Publish, PublishAll};
use crate::worker::WorkerBuilder;

/// A connection to a broker, through which messages are published and workers are started.
///
/// Clones are cheap and share the connection. Publishes from all of them travel together.
#[derive(Clone)]
pub struct Bus {
    pub(crate) shared: Arc<Shared>,
    pub(crate) max_body_bytes: usize,
    pub(crate) publish_timeout: Duration,
    pub(crate) is_outbox: bool,
}

pub(crate) struct Shared {
    pub transport: Arc<dyn Transport>,
    pub capabilities: Capabilities,
    pub gatherer: Arc<Gatherer>,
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
            gatherer: Arc::new(Gatherer::new(transport.clone())),
            transport,
            closing: CancellationToken::new(),
            workers: TaskTracker::new(),
        };
        Self {
            shared: Arc::new(shared),
            max_body_bytes: limits::BODY_BYTES,
            publish_timeout: Duration::from_secs(30),
            is_outbox: false,
        }
    }

    /// Sets the largest body that this bus publishes and that its workers decode. The default is
    /// 8 MiB.
    #[must_use]
    pub fn max_body_bytes(mut self, bytes: usize) -> Self {
        self.max_body_bytes = bytes;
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
    /// [failed](Error::failed_indices) and the [unknown](Error::unknown_indices) ones.
    pub fn publish_all<'a, M: Message>(
        &self,
        messages: impl IntoIterator<Item = &'a M>,
    ) -> PublishAll {
        Publish::new(Some(self), messages)
    }

    /// Sends a poison message or a dead letter again, to `queue` and to no other.
    ///
    /// It keeps its id, headers, properties and original route. Its attempts and its expiration
    /// start anew, though handlers that had succeeded are not run again. The original is not removed.
    pub fn republish(&self, queue: impl Into<String>, envelope: &Envelope) -> Publish {
        Publish::again(self, queue.into(), envelope)
    }

    /// Starts to build a worker. Workers with one name share their messages; for an exchange's
    /// messages, each name gets a copy.
    pub fn worker(&self, name: impl Into<String>) -> WorkerBuilder {
        WorkerBuilder::new(self.clone(), name.into())
    }

    /// Looks at queues without consuming from them.
    pub fn admin(&self) -> Admin {
        Admin(self.clone())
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
        self.shared.gatherer.close().await;
        self.shared.transport.close().await;
    }
}

impl fmt::Debug for Bus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let transport = self.shared.capabilities.name;
        f.debug_struct("Bus").field("transport", &transport).finish_non_exhaustive()
    }
}

/// Looks at a bus's queues without consuming from them.
#[derive(Clone, Debug)]
pub struct Admin(Bus);

impl Admin {
    /// How many messages `queue` holds. A queue that does not exist holds none.
    pub async fn counts(&self, queue: &str) -> Result<QueueCounts> {
        let admin = self.of(queue)?;
        patiently(self.0.publish_timeout, || admin.counts(queue)).await
    }

    /// Up to `limit` of the queue's dead letters, oldest first, after leaving out `skip`.
    /// [`Envelope::failure`] tells why each is there.
    pub async fn dead_letters(
        &self,
        queue: &str,
        skip: usize,
        limit: usize,
    ) -> Result<Vec<Envelope>> {
        let admin = self.of(queue)?;
        patiently(self.0.publish_timeout, || admin.dead_letters(queue, skip, limit)).await
    }

    fn of(&self, queue: &str) -> Result<&dyn transport::Admin> {
        check_queue(queue).map_err(Error::invalid)?;
        let Shared { transport, capabilities, .. } = &*self.0.shared;
        transport.admin().ok_or_else(|| {
            let cause = format!("the {} transport has no admin view", capabilities.name);
            Error::new(ErrorKind::Unsupported, cause)
        })
    }
}
