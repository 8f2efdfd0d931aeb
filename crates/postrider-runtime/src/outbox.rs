//! Messages and effects that commit with the user's own transaction.

use std::any::Any;
use std::ops::DerefMut;
use std::time::Duration;

use postrider_core::transport::{Layout, Outgoing, Transactions};
use postrider_core::{
    Destination, Envelope, Error, ErrorKind, Fingerprint, RawMessage, Result, Route, Text,
};

use crate::publish::Draft;
use crate::{Bus, Consumer, Delivery, Outcome, Publish, Retry, WorkerBuilder};

/// The name of a relay's worker.
pub(crate) const RELAY: &str = "relay";

/// The queue in which an outbox's messages wait for the relay.
pub(crate) const QUEUE: &str = "postrider-outbox";

/// What a relay needs to know besides the envelope: `u` to allow it unrouted, `p` if it is
/// prioritized, `f` if its queue is another framework's and `q` if that is a quorum queue, and after `=` a unique message's fingerprint.
pub(crate) const HEADER: &str = "postrider-outbox";

/// Sends a message to the outbox, with a note of how its publisher meant it.
pub(crate) fn divert(message: &mut Outgoing) {
    if message.detour.is_some() {
        return;
    }
    let arguments = message.layout.take().and_then(|layout| layout.arguments);
    let is_quorum = arguments.iter().flatten().any(|(_, kind)| *kind == "quorum".into());
    let flags = [
        (message.allow_unrouted, 'u'),
        (message.prioritized, 'p'),
        (arguments.is_some(), 'f'),
        (is_quorum, 'q'),
    ];
    let mut note: String =
        flags.into_iter().filter_map(|(is_set, flag)| is_set.then_some(flag)).collect();
    note.extend(message.unique.take().map(|key| format!("={:032x}", u128::from_be_bytes(key.0))));
    message.envelope.headers.insert(HEADER, note);
    let destination = Destination::Queue(Text::from_static(QUEUE));
    message.detour = Some(Box::new(Route { destination, subject: Text::new() }));
}

/// A message from the outbox, as its publisher meant it.
fn restore(envelope: &Envelope) -> Draft {
    let note = envelope.headers.text(HEADER).unwrap_or_default();
    let (flags, key) = note.split_once('=').unwrap_or((note, ""));
    let mut message = Outgoing::default();
    message.envelope = envelope.clone();
    message.envelope.history = None;
    message.envelope.headers.remove(HEADER);
    (message.allow_unrouted, message.prioritized) = (flags.contains('u'), flags.contains('p'));
    let quorum = flags.contains('q').then(|| ("x-queue-type".into(), "quorum".into()));
    message.layout = flags.contains('f').then(|| Layout::foreign(quorum).into());
    message.unique = u128::from_str_radix(key, 16).ok().map(|key| Fingerprint(key.to_be_bytes()));
    Draft::as_it_is(message)
}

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
        let target = target.without_middleware();
        let forward = move |_: RawMessage, delivery: Delivery| async move {
            match <Publish>::of(Some(target), vec![Ok(restore(delivery.envelope()))]).await {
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
        let consumer = Consumer::new().queue(QUEUE).concurrency(512).retry(Retry::default());
        self.without_middleware().worker(RELAY).consumer(consumer.handle("forward", forward))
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
        self.admit_for("", delivery, &mut **transaction).await
    }

    /// Each `handler` has records of its own.
    #[doc(hidden)]
    pub async fn admit_for(
        &self,
        handler: &str,
        delivery: &Delivery,
        connection: &mut (dyn Any + Send),
    ) -> Result<bool> {
        postrider_syntax::name::check_label("inbox", &self.name).map_err(Error::invalid)?;
        let key = [&self.name, handler, delivery.queue(), delivery.message_id()].join("\n");
        self.bus.transactions()?.record(connection, &key, self.keep_for).await
    }
}
