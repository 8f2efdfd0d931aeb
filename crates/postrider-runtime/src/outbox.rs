//! Messages and effects that commit with the user's own transaction.

use std::any::Any;
use std::ops::DerefMut;
use std::time::Duration;

use postrider_core::transport::Transactions;
use postrider_core::{Error, ErrorKind, RawMessage, Result};

use crate::{Bus, Consumer, Delivery, Outcome, Publish, Retry, WorkerBuilder};

/// The queue in which an outbox's messages wait for the relay.
pub(crate) const OUTBOX_QUEUE: &str = "postrider-outbox";

impl Bus {
    /// A clone of this bus whose messages are meant for another one. They wait, with their routes,
    /// in the queue `postrider-outbox`, until a [relay](Self::relay) forwards them.
    #[must_use]
    pub fn outbox(&self) -> Self {
        Self { is_outbox: true, ..self.clone() }
    }

    /// A worker that forwards this bus's [outbox](Self::outbox) to `target`: at least once, with the
    /// same ids, and in no set order. Any number may run at once.
    ///
    /// It waits out an outage of the target for as long as that lasts. A message that the target
    /// refuses is retried by the default policy, and then becomes a dead letter of the outbox.
    pub fn relay(&self, target: &Bus) -> WorkerBuilder {
        let target = target.clone();
        let forward = move |_: RawMessage, delivery: Delivery| async move {
            match Publish::forward(&target, delivery.envelope()).await {
                Ok(_) => Ok(Outcome::Ack),
                Err(error)
                    if matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Closed) =>
                {
                    tracing::warn!(%error, "cannot relay a message; trying again");
                    Ok(Outcome::Defer(Duration::from_secs(1)))
                }
                Err(error) => Err(error),
            }
        };
        let consumer = Consumer::new().queue(OUTBOX_QUEUE).concurrency(512).retry(Retry::default());
        self.worker("relay").consumer(consumer.handle("forward", forward))
    }

    /// A record, in this bus's database, of the messages that have had the effect `name`.
    pub fn inbox(&self, name: impl Into<String>) -> Inbox {
        Inbox {
            bus: self.clone(),
            name: name.into(),
            keep_for: Duration::from_secs(30 * 24 * 3600),
        }
    }

    pub(crate) fn transactions(&self) -> Result<&dyn Transactions> {
        self.shared.transport.transactions().ok_or_else(|| {
            let cause = format!(
                "the {} transport cannot join a SQL transaction",
                self.shared.capabilities.name
            );
            Error::new(ErrorKind::Unsupported, cause)
        })
    }
}

/// Makes a handler's effect happen once, however often its message is delivered.
#[derive(Clone, Debug)]
pub struct Inbox {
    bus: Bus,
    name: String,
    keep_for: Duration,
}

impl Inbox {
    /// Sets how long a record is kept, which must outlast any redelivery. The default is 30 days.
    #[must_use]
    pub fn keep_for(mut self, time: Duration) -> Self {
        self.keep_for = time;
        self
    }

    /// Records the delivery's queue and message id in a sqlx transaction. Returns `false` if that
    /// has been committed before, and the handler should then do nothing.
    ///
    /// The record commits or rolls back with the handler's own writes and publishes. If another run
    /// of the same message has not done either yet, this waits for it.
    pub async fn admit(
        &self,
        delivery: &Delivery,
        transaction: &mut impl DerefMut<Target: Any + Send + Sized>,
    ) -> Result<bool> {
        postrider_syntax::name::check_label("inbox", &self.name).map_err(Error::invalid)?;
        let key = [&self.name, delivery.queue(), delivery.message_id()].join("\n");
        self.bus.transactions()?.record(&mut **transaction, &key, self.keep_for).await
    }
}
