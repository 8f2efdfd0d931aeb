mod directory;

use futures_util::future::BoxFuture;
use postrider_core::{BoxError, DeadReason, Envelope, Headers};

pub use self::directory::PoisonToDirectory;

/// A message that no retry can help: it cannot be decoded, or handling it kills the process.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Poison {
    /// The queue that it was in.
    pub queue: String,
    /// Which of the two it is.
    pub reason: DeadReason,
    /// What is wrong with it.
    pub cause: String,
    /// The message, as it was stored.
    pub envelope: Envelope,
}

impl Poison {
    /// The message's id. It is empty if not even the envelope could be read.
    pub fn message_id(&self) -> &str {
        self.envelope.message_id()
    }

    /// The message's correlation id.
    pub fn correlation_id(&self) -> Option<&str> {
        self.envelope.properties.correlation_id.as_deref()
    }

    /// The body, byte for byte.
    pub fn body(&self) -> &[u8] {
        &self.envelope.body
    }

    /// The headers.
    pub fn headers(&self) -> &Headers {
        &self.envelope.headers
    }

    /// What is wrong with it.
    pub fn cause(&self) -> &str {
        &self.cause
    }
}

/// What becomes of a poison message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PoisonAction {
    /// The handler has taken care of it, so it is removed from the server.
    Remove,
    /// It is kept among the queue's dead letters.
    DeadLetter,
}

/// Decides what becomes of poison messages. A closure that takes a [`Poison`] is one.
///
/// If it fails, panics or takes more than two minutes, the message is dead-lettered.
pub trait PoisonHandler: Send + Sync + 'static {
    /// Looks at one poison message.
    fn handle(&self, poison: Poison)
    -> impl Future<Output = Result<PoisonAction, BoxError>> + Send;
}

impl<F, Fut> PoisonHandler for F
where
    F: FnOnce(Poison) -> Fut + Clone + Send + Sync + 'static,
    Fut: Future<Output = Result<PoisonAction, BoxError>> + Send,
{
    async fn handle(&self, poison: Poison) -> Result<PoisonAction, BoxError> {
        self.clone()(poison).await
    }
}

/// A [`PoisonHandler`] with its type erased.
pub(crate) trait AnyPoisonHandler: Send + Sync {
    fn call(&self, poison: Poison) -> BoxFuture<'_, Result<PoisonAction, BoxError>>;
}

impl<H: PoisonHandler> AnyPoisonHandler for H {
    fn call(&self, poison: Poison) -> BoxFuture<'_, Result<PoisonAction, BoxError>> {
        Box::pin(async move { self.handle(poison).await })
    }
}
