//! The user's code around each publish and each attempt.

use std::fmt;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use postrider_core::{BoxError, Envelope, Error, ErrorKind, Result};

use crate::{Delivery, HandlerError, Outcome, Receipt};

/// Code that runs around each publish, around each attempt at a message, or both. It sees envelopes,
/// whose bodies are encoded. [`Bus::middleware`](crate::Bus::middleware) adds one.
pub trait Middleware: Send + Sync + 'static {
    /// Runs around the publish of one message, which has its id and route. Limits are checked after it.
    fn publish(
        &self,
        envelope: Envelope,
        next: Publishing<'_>,
    ) -> impl Future<Output = Result<Receipt, BoxError>> + Send {
        async { Ok(next.run(envelope).await?) }
    }

    /// Runs around one attempt: all of a message's handlers and hooks. What it returns is the
    /// attempt's outcome. Changes to the envelope last for this attempt, and are not stored.
    fn handle(
        &self,
        envelope: Envelope,
        next: Handling<'_>,
    ) -> impl Future<Output = Result<Outcome, BoxError>> + Send {
        async { Ok(next.run(envelope).await?) }
    }
}

pub(crate) type Layers = [Arc<dyn AnyMiddleware>];

/// What comes after the last middleware.
pub(crate) type Core<'a, T> = Box<dyn FnOnce(Envelope) -> BoxFuture<'a, T> + Send + 'a>;

/// The rest of a publish: further middleware, and then the broker.
pub struct Publishing<'a> {
    pub(crate) layers: &'a Layers,
    pub(crate) core: Core<'a, Result<Receipt>>,
}

impl Publishing<'_> {
    /// Publishes the envelope.
    pub async fn run(self, envelope: Envelope) -> Result<Receipt> {
        let Some((layer, layers)) = self.layers.split_first() else {
            return (self.core)(envelope).await;
        };
        let answer = layer.around_publish(envelope, Self { layers, ..self }).await;
        answer.map_err(|error| match error.downcast() {
            Ok(ours) => *ours,
            Err(error) => failed_publish(&error),
        })
    }
}

/// The rest of an attempt: further middleware, and then the handlers.
pub struct Handling<'a> {
    pub(crate) layers: &'a Layers,
    pub(crate) delivery: &'a Delivery,
    pub(crate) core: Core<'a, Result<Outcome, HandlerError>>,
}

impl Handling<'_> {
    /// The delivery as it came from the queue, before any middleware changed it.
    pub fn delivery(&self) -> &Delivery {
        self.delivery
    }

    /// Handles the envelope. It fails if the attempt does, or if the envelope cannot be decoded.
    pub async fn run(self, envelope: Envelope) -> Result<Outcome, HandlerError> {
        self.enter(envelope).await.map_err(|error| match error.downcast() {
            Ok(ours) => *ours,
            Err(error) => HandlerError { handler: NAME.into(), message: error.to_string() },
        })
    }

    pub(crate) async fn enter(self, envelope: Envelope) -> Result<Outcome, BoxError> {
        match self.layers.split_first() {
            Some((layer, layers)) => layer.around_attempt(envelope, Self { layers, ..self }).await,
            None => Ok((self.core)(envelope).await?),
        }
    }
}

/// What a middleware is called where a handler's name would be.
pub(crate) const NAME: &str = "middleware";

fn failed_publish(cause: &dyn fmt::Display) -> Error {
    Error::new(ErrorKind::Failed, format!("a middleware failed: {cause}"))
}

/// A [`Middleware`] with its type erased.
pub(crate) trait AnyMiddleware: Send + Sync {
    fn around_publish<'a>(
        &'a self,
        envelope: Envelope,
        next: Publishing<'a>,
    ) -> BoxFuture<'a, Result<Receipt, BoxError>>;
    fn around_attempt<'a>(
        &'a self,
        envelope: Envelope,
        next: Handling<'a>,
    ) -> BoxFuture<'a, Result<Outcome, BoxError>>;
}

impl<M: Middleware> AnyMiddleware for M {
    fn around_publish<'a>(
        &'a self,
        envelope: Envelope,
        next: Publishing<'a>,
    ) -> BoxFuture<'a, Result<Receipt, BoxError>> {
        Box::pin(self.publish(envelope, next))
    }

    fn around_attempt<'a>(
        &'a self,
        envelope: Envelope,
        next: Handling<'a>,
    ) -> BoxFuture<'a, Result<Outcome, BoxError>> {
        Box::pin(self.handle(envelope, next))
    }
}

impl fmt::Debug for Publishing<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Publishing").finish_non_exhaustive()
    }
}

impl fmt::Debug for Handling<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handling").field("delivery", self.delivery).finish_non_exhaustive()
    }
}
