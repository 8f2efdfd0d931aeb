//! Sees one caller's messages through to the server, trying again until their deadline.

use postrider_core::transport::Outgoing;
use postrider_core::{Error, ErrorKind, Result};
use tokio::time::{Instant, sleep};

use super::Receipt;
use super::draft::Draft;
use super::gather::{BATCH_BYTES, BATCH_MESSAGES};
use crate::Bus;
use crate::backoff::Backoff;

/// A result for each draft, in order.
pub(super) async fn all(bus: Option<Bus>, drafts: Vec<Result<Draft>>) -> Vec<Result<Receipt>> {
    let Some(bus) = bus else { return vec![Err(no_bus()); drafts.len()] };
    let total = drafts.len();
    let mut results = Vec::with_capacity(total);
    let mut drafts = drafts.into_iter();
    while drafts.len() > 0 {
        let chunk = Chunk::take(&mut drafts, &bus, &mut results);
        if let Err(outage) = chunk.deliver(&bus, &mut results).await {
            // The rest would each wait out the same outage.
            results.resize(total, Err(outage));
            break;
        }
    }
    results
}

/// Nothing is tried again here: an error has ended the user's transaction.
pub(super) async fn in_transaction(
    bus: Option<Bus>,
    drafts: Vec<Result<Draft>>,
    connection: &mut (dyn std::any::Any + Send),
) -> Result<Vec<Result<Receipt>>> {
    let bus = bus.ok_or_else(no_bus)?;
    let (mut results, mut drafts) = (Vec::with_capacity(drafts.len()), drafts.into_iter());
    while drafts.len() > 0 {
        let Chunk { messages, places } = Chunk::take(&mut drafts, &bus, &mut results);
        for (place, answer) in
            places.iter().zip(bus.transactions()?.publish(connection, &messages).await?)
        {
            if let Err(error) = answer {
                results[place.index] = Err(error);
            }
        }
    }
    Ok(results)
}

fn no_bus() -> Error {
    Error::invalid(
        "this `Delivery` was made for a test and has no bus; give it one with `with_bus`",
    )
}

/// Messages that leave together, and the place of each in the caller's results.
struct Chunk {
    messages: Vec<Outgoing>,
    places: Vec<Place>,
}

#[derive(Clone, Copy)]
struct Place {
    index: usize,
    /// Whether some try may have stored it, whatever a later one says.
    maybe_stored: bool,
}

impl Chunk {
    fn take(
        drafts: &mut impl ExactSizeIterator<Item = Result<Draft>>,
        bus: &Bus,
        results: &mut Vec<Result<Receipt>>,
    ) -> Self {
        let room = drafts.len().min(BATCH_MESSAGES);
        let mut chunk =
            Self { messages: Vec::with_capacity(room), places: Vec::with_capacity(room) };
        let (now, mut bytes) = (bus.shared.transport.now(), 0);
        for draft in drafts.take(room) {
            let index = results.len();
            results.push(draft.and_then(|draft| draft.finish(bus, now)).map(|message| {
                let message_id = message.envelope.properties.message_id.clone().unwrap_or_default();
                bytes += message.envelope.size();
                chunk.messages.push(message);
                chunk.places.push(Place { index, maybe_stored: false });
                Receipt { message_id }
            }));
            if bytes >= BATCH_BYTES {
                break;
            }
        }
        chunk
    }

    /// Puts an error in `results` for each message that fails. Fails if the deadline passed.
    async fn deliver(mut self, bus: &Bus, results: &mut [Result<Receipt>]) -> Result<()> {
        let (started, mut backoff) = (Instant::now(), Backoff::default());
        let left = || bus.publish_timeout.saturating_sub(started.elapsed());
        let mut cause = None;
        while !self.messages.is_empty() {
            if cause.is_some() {
                sleep(backoff.next_wait().min(left())).await;
                if left().is_zero() {
                    return Err(self.give_up(bus, cause, false, results));
                }
            }
            let sent = std::mem::take(&mut self.messages);
            match bus.shared.gatherer.send(sent, left()).await {
                Ok(answers) => cause = self.keep_unavailable(answers, results),
                Err(late) => return Err(self.give_up(bus, cause, late.was_sent, results)),
            }
        }
        Ok(())
    }

    /// Records the final answers, and keeps the messages that are worth another try.
    fn keep_unavailable(
        &mut self,
        (messages, answers): (Vec<Outgoing>, Vec<Result<()>>),
        results: &mut [Result<Receipt>],
    ) -> Option<Error> {
        let mut cause = None;
        let places = std::mem::take(&mut self.places);
        for ((message, mut place), answer) in messages.into_iter().zip(places).zip(answers) {
            let Err(error) = answer else { continue };
            place.maybe_stored |= error.is_outcome_unknown();
            if error.kind() == ErrorKind::Unavailable {
                self.messages.push(message);
                self.places.push(place);
                cause = Some(error);
            } else {
                results[place.index] = Err(place.qualify(error));
            }
        }
        cause
    }

    fn give_up(
        self,
        bus: &Bus,
        cause: Option<Error>,
        in_flight: bool,
        results: &mut [Result<Receipt>],
    ) -> Error {
        let cause = cause.map_or_else(|| "the server did not answer".into(), |e| e.to_string());
        let timeout = bus.publish_timeout;
        let error = Error::unavailable(format!("not confirmed within {timeout:?}: {cause}"));
        for mut place in self.places {
            place.maybe_stored |= in_flight;
            results[place.index] = Err(place.qualify(error.clone()));
        }
        error
    }
}

impl Place {
    fn qualify(self, error: Error) -> Error {
        if self.maybe_stored { error.with_unknown_outcome() } else { error }
    }
}
