use std::fmt;
use std::ops::Deref;
use std::time::Duration;

use postrider_memory::MemoryTransport;
use tokio::time::{Instant, sleep, timeout};

use crate::{Bus, Envelope, Failure, Message};

/// Past this, a message is taken to come back for ever. It is longer than the default policy retries.
const PATIENCE: Duration = Duration::from_secs(7 * 24 * 3600);

/// A bus in memory that remembers what happened on it. It derefs to its [`Bus`].
///
/// Its workers are real, and its messages are really encoded. With tokio's clock paused, delays,
/// retries and timeouts pass at once.
///
/// ```
/// # use postrider::prelude::*;
/// # #[derive(Message, Debug, PartialEq)] struct Charge { cents: u32 }
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> postrider::Result<()> {
/// let bus = postrider::TestBus::new();
/// let _worker = bus.worker("billing").handler(|_: Charge| async { Err::<(), _>("declined") }).start().await?;
/// bus.publish(&Charge { cents: 5 }).await?;
/// bus.idle().await;
/// assert_eq!(bus.retried::<Charge>().len(), 19);
/// assert_eq!(bus.dead_letters::<Charge>()[0].1.error, "declined");
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct TestBus {
    bus: Bus,
    broker: MemoryTransport,
}

impl TestBus {
    /// An empty bus.
    pub fn new() -> Self {
        let broker = MemoryTransport::recording();
        Self { bus: Bus::from_transport(broker.clone()), broker }
    }

    /// Changes the bus, to give it codecs, middleware or a configuration.
    #[must_use]
    pub fn with(mut self, change: impl FnOnce(Bus) -> Bus) -> Self {
        self.bus = change(self.bus);
        self
    }

    /// Waits until no message runs, and none is ready or delayed that a worker would take.
    ///
    /// To stop part of the way, sleep instead.
    ///
    /// # Panics
    /// If that takes more than a week on tokio's clock.
    pub async fn idle(&self) {
        let (deadline, mut was_idle) = (Instant::now() + PATIENCE, false);
        loop {
            // On a paused clock, this ends only when every other task waits.
            sleep(Duration::from_millis(1)).await;
            let is_idle = self.broker.is_idle();
            if std::mem::replace(&mut was_idle, is_idle) && is_idle {
                return;
            }
            if !is_idle {
                let _ = timeout(Duration::from_secs(1), self.broker.progress()).await;
            }
            assert!(
                Instant::now() < deadline,
                "the bus is still busy after a week; is a message deferred for ever?"
            );
        }
    }

    /// Each `M` that was published, by the test or by a handler, in order. Replies count too.
    ///
    /// # Panics
    /// This and the next two do if a message with the name of `M` cannot be decoded.
    #[track_caller]
    pub fn published<M: Message>(&self) -> Vec<M> {
        self.typed(self.broker.journal().published)
            .into_iter()
            .map(|(message, _)| message)
            .collect()
    }

    /// The `M` of each attempt that failed and was retried, in order.
    #[track_caller]
    pub fn retried<M: Message>(&self) -> Vec<M> {
        self.typed(self.broker.journal().retried).into_iter().map(|(message, _)| message).collect()
    }

    /// Each `M` that became a dead letter, in any queue, and why. Read poison as a
    /// [`RawMessage`](crate::RawMessage).
    #[track_caller]
    pub fn dead_letters<M: Message>(&self) -> Vec<(M, Failure)> {
        let letters = self.typed(self.broker.journal().dead).into_iter();
        letters
            .filter_map(|(message, envelope)| Some((message, envelope.failure()?.clone())))
            .collect()
    }

    /// Every message that was published, with its route, headers and properties.
    pub fn envelopes(&self) -> Vec<Envelope> {
        self.broker.journal().published
    }

    #[track_caller]
    fn typed<M: Message>(&self, envelopes: Vec<Envelope>) -> Vec<(M, Envelope)> {
        let mut messages = Vec::new();
        for envelope in envelopes
            .into_iter()
            .filter(|envelope| envelope.name.as_deref().map_or(M::is_untyped(), M::has_name))
        {
            match self.bus.decode(&envelope) {
                Ok(message) => messages.push((message, envelope)),
                Err(error) => {
                    panic!("a `{}` on the bus cannot be read: {error}\n{envelope:#?}", M::name())
                }
            }
        }
        messages
    }
}

impl Default for TestBus {
    fn default() -> Self {
        Self::new()
    }
}

impl Deref for TestBus {
    type Target = Bus;

    fn deref(&self) -> &Bus {
        &self.bus
    }
}

/// It shows all that has happened, for a failed assertion's message.
impl fmt::Debug for TestBus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.broker.journal().fmt(f)
    }
}
