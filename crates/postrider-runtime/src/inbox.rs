//! Effects that commit with the record of their message.

use std::any::Any;
use std::time::Duration;

use postrider_core::transport::Transactions;
use postrider_core::{Error, ErrorKind, Result};

use crate::{Bus, Delivery, SqlTransaction};

impl Bus {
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
                "the {} transport cannot join a SQL transaction, as a bus on that database can; its `outbox()` takes messages for this one",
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
        transaction: &mut impl SqlTransaction,
    ) -> Result<bool> {
        self.admit_for("", delivery, transaction.connection()).await
    }

    /// Each `handler` has records of its own.
    #[doc(hidden)]
    pub async fn admit_for(
        &self,
        handler: &str,
        delivery: &Delivery,
        connection: &mut (dyn Any + Send),
    ) -> Result<bool> {
        let key = [&self.name, handler, delivery.queue(), delivery.message_id()].join("\n");
        self.checked()?.record(connection, &key, self.keep_for).await
    }

    pub(crate) fn checked(&self) -> Result<&dyn Transactions> {
        postrider_syntax::name::check_label("inbox", &self.name).map_err(Error::invalid)?;
        self.bus.transactions()
    }
}
