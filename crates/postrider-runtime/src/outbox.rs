//! Messages that commit with the user's own transaction, and are then relayed to another bus.

use std::collections::BTreeMap;
use std::time::Duration;

use postrider_core::transport::{Layout, Outgoing, QueueArgument};
use postrider_core::{Destination, Envelope, ErrorKind, Fingerprint, RawMessage, Route, Text};
use serde::{Deserialize, Serialize};

use crate::publish::Draft;
use crate::{Bus, Consumer, Delivery, Outcome, Publish, Retry, WorkerBuilder};

/// The name of a relay's worker.
pub(crate) const RELAY: &str = "relay";

/// The queue in which an outbox's messages wait for the relay.
pub(crate) const QUEUE: &str = "postrider-outbox";

/// It holds a [`Note`].
pub(crate) const HEADER: &str = "postrider-outbox";

const VERSION: u32 = 1;

/// What a relay needs to know besides the envelope. `docs/formats.md` describes it.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Note {
    version: u32,
    allow_unrouted: bool,
    prioritized: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    arguments: Option<BTreeMap<String, QueueArgument>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    unique: Option<[u8; 16]>,
}

/// Sends a message to the outbox, with a note of how its publisher meant it.
pub(crate) fn divert(message: &mut Outgoing) {
    if message.detour.is_some() {
        return;
    }
    let note = Note {
        version: VERSION,
        allow_unrouted: message.allow_unrouted,
        prioritized: message.prioritized,
        arguments: message.layout.take().and_then(|layout| layout.arguments.clone()),
        unique: message.unique.take().map(|key| key.0),
    };
    // Strings and integers always serialise.
    message.envelope.headers.insert(HEADER, serde_json::to_string(&note).unwrap_or_default());
    let destination = Destination::Queue(Text::from_static(QUEUE));
    message.detour = Some(Box::new(Route { destination, subject: Text::new() }));
}

/// A message from the outbox, as its publisher meant it.
fn restore(envelope: &Envelope) -> Result<Draft, String> {
    let note: Note = serde_json::from_str(envelope.headers.text(HEADER).unwrap_or("{}"))
        .map_err(|error| format!("its header `{HEADER}` is unreadable: {error}"))?;
    if note.version > VERSION {
        return Err(format!(
            "its header `{HEADER}` is version {}, and this build reads {VERSION}",
            note.version
        ));
    }
    let mut message = Outgoing::default();
    message.envelope = envelope.clone();
    message.envelope.history = None;
    message.envelope.headers.remove(HEADER);
    (message.allow_unrouted, message.prioritized) = (note.allow_unrouted, note.prioritized);
    message.layout = note.arguments.map(|arguments| Layout::foreign(arguments).into());
    message.unique = note.unique.map(Fingerprint);
    Ok(Draft::as_it_is(message))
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
            let draft = restore(delivery.envelope()).map_err(postrider_core::Error::invalid);
            match <Publish>::of(Some(target), vec![draft]).await {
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
        let can = &self.shared.capabilities;
        let is_reversed = can.durable && self.transactions().is_err();
        let mistake = is_reversed.then(|| {
            format!("a bus on {} has no outbox; call `database.relay(&target)`", can.name)
        });
        self.without_middleware()
            .worker(RELAY)
            .consumer(consumer.handle("forward", forward))
            .refused(mistake)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_note_of_this_version_is_read_and_a_newer_one_is_refused() {
        let with = |note: &str| {
            let mut envelope = Envelope::default();
            envelope.headers.insert(HEADER, note);
            restore(&envelope).map(|draft| draft.outgoing)
        };
        let note = r#"{"version":1,"prioritized":true,"arguments":{"x-queue-type":"quorum"}}"#;
        let (read, quorum) = (with(note).unwrap(), ("x-queue-type".into(), "quorum".into()));
        assert_eq!((read.prioritized, read.layout), (true, Some(Layout::foreign([quorum]).into())));
        assert!(with(r#"{"version":2}"#).unwrap_err().contains("version 2"));
    }
}
