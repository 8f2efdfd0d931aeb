//! Sees one caller's messages through to the server, trying again until their deadline.

use std::any::Any;

use futures_util::future::join_all;
use postrider_core::transport::{Outgoing, Published};
use postrider_core::{Envelope, Error, ErrorKind, Result};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};
use tracing::Instrument;

use super::check::check;
use super::draft::Draft;
use super::gather::{BATCH_BYTES, BATCH_MESSAGES};
use super::{Cargo, Receipt};
use crate::backoff::Backoff;
use crate::middleware::Publishing;
use crate::telemetry::meters::Sent;
use crate::telemetry::spans;
use crate::{Bus, outbox};

/// The user's connection, which is in a transaction; or the error that has ended that.
pub(super) type Transaction<'a> = Mutex<Result<&'a mut (dyn Any + Send)>>;

/// How messages leave.
#[derive(Clone, Copy)]
pub(super) struct Exit<'a, 'b> {
    pub bus: &'a Bus,
    pub cargo: Cargo,
    pub transaction: Option<&'a Transaction<'b>>,
}

impl Exit<'_, '_> {
    /// A result for each draft, in order.
    pub async fn send(self, mut drafts: Vec<Result<Draft>>) -> Vec<Result<Receipt>> {
        let envelopes = drafts.iter_mut().flatten().map(|draft| &mut draft.outgoing.envelope);
        let (span, started) = (spans::send(self.bus, envelopes), Instant::now());
        let results = self.send_all(drafts).instrument(span.clone()).await;
        spans::sent(&span, &results);
        self.bus
            .shared
            .meters
            .get_or_init(|| Sent::new(self.bus))
            .note(&results, || started.elapsed());
        results
    }

    async fn send_all(self, drafts: Vec<Result<Draft>>) -> Vec<Result<Receipt>> {
        let total = drafts.len();
        let (mut results, mut drafts) = (Vec::with_capacity(total), drafts.into_iter());
        while drafts.len() > 0 {
            let sent = if self.bus.setup.middleware.is_empty() {
                self.store(&mut drafts, &mut results).await
            } else {
                Box::pin(self.pass_middleware(&mut drafts, &mut results)).await
            };
            if let Err(outage) = sent {
                // The rest would each wait out the same outage.
                results.resize(total, Err(outage));
                break;
            }
        }
        results
    }

    /// Each message goes through on its own, and they are gathered again behind it.
    async fn pass_middleware(
        self,
        drafts: &mut Drafts,
        results: &mut Vec<Result<Receipt>>,
    ) -> Result<()> {
        let now = self.bus.transport().now();
        let passing = drafts.take(BATCH_MESSAGES).map(|draft| async move {
            let mut draft = draft?;
            let fingerprinter = draft.fingerprinter.take();
            let mut outgoing = draft.finish(self.bus, now)?;
            let envelope = std::mem::take(&mut outgoing.envelope);
            let core = Box::new(move |envelope: Envelope| {
                // The middleware may have changed a header that counts.
                outgoing.unique =
                    fingerprinter.map(|fingerprinter| fingerprinter.finish(&envelope));
                outgoing.envelope = envelope;
                Box::pin(async move {
                    let (mut only, mut results) =
                        (vec![Ok(Draft::as_it_is(outgoing))].into_iter(), Vec::new());
                    let stored = self.store(&mut only, &mut results).await;
                    results.pop().unwrap_or_else(|| stored.and(Err(Error::closed())))
                }) as _
            });
            Publishing { layers: &self.bus.setup.middleware, core }.run(envelope).await
        });
        let passed = join_all(passing.collect::<Vec<_>>()).await;
        let outage = passed.last().and_then(|last| last.as_ref().err());
        let outage = outage
            .filter(|error| error.kind() == ErrorKind::Unavailable)
            .map(|error| error.clone().with_known_outcome());
        results.extend(passed);
        outage.map_or(Ok(()), Err)
    }

    /// Sends as many drafts as fit one batch. Fails if there is no use in sending more.
    async fn store(self, drafts: &mut Drafts, results: &mut Vec<Result<Receipt>>) -> Result<()> {
        let chunk = Chunk::take(drafts, self, results);
        let Some(transaction) = self.transaction else { return chunk.deliver(self, results).await };
        // Nothing is tried again here: an error has ended the user's transaction.
        let mut connection = transaction.lock().await;
        let answers = match (&mut *connection, self.bus.transactions()) {
            (Ok(connection), Ok(transactions)) => {
                transactions.publish(*connection, &chunk.messages).await
            }
            (Err(error), _) => Err(error.clone()),
            (_, Err(error)) => Err(error),
        };
        let ended = answers.as_ref().map(drop).map_err(Error::clone);
        if let Err(error) = &ended {
            *connection = Err(error.clone());
        }
        let answers = answers.unwrap_or_else(|error| vec![Err(error); chunk.places.len()]);
        chunk.places.iter().zip(answers).for_each(|(place, answer)| place.record(answer, results));
        ended
    }
}

type Drafts = std::vec::IntoIter<Result<Draft>>;

pub(super) fn no_bus() -> Error {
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
        drafts: &mut Drafts,
        Exit { bus, cargo, .. }: Exit,
        results: &mut Vec<Result<Receipt>>,
    ) -> Self {
        let room = drafts.len().min(BATCH_MESSAGES);
        let mut chunk =
            Self { messages: Vec::with_capacity(room), places: Vec::with_capacity(room) };
        let (now, mut bytes) = (bus.shared.transport.now(), 0);
        for draft in drafts.take(room) {
            let index = results.len();
            let checked = draft.and_then(|draft| {
                let mut message = draft.finish(bus, now)?;
                check(&message, cargo, bus)?;
                if bus.is_outbox && cargo == Cargo::Messages {
                    outbox::divert(&mut message);
                }
                Ok(message)
            });
            results.push(checked.map(|message| {
                let message_id = message.envelope.properties.message_id.clone().unwrap_or_default();
                bytes += message.envelope.size();
                chunk.messages.push(message);
                chunk.places.push(Place { index, maybe_stored: false });
                Receipt { message_id, is_duplicate: false }
            }));
            if bytes >= BATCH_BYTES {
                break;
            }
        }
        chunk
    }

    /// Puts an error in `results` for each message that fails. Fails if the deadline passed.
    async fn deliver(
        mut self,
        Exit { bus, cargo, .. }: Exit<'_, '_>,
        results: &mut [Result<Receipt>],
    ) -> Result<()> {
        let (started, mut backoff) = (Instant::now(), Backoff::default());
        let left = || bus.publish_timeout.saturating_sub(started.elapsed());
        let gatherer = match cargo {
            Cargo::Messages if self.messages.iter().any(|message| message.unique.is_some()) => {
                &bus.shared.unique_gatherer
            }
            Cargo::Messages => &bus.shared.gatherer,
            Cargo::Replies => &bus.shared.reply_gatherer,
        };
        let mut cause = None;
        while !self.messages.is_empty() {
            if cause.is_some() {
                sleep(backoff.next_wait().min(left())).await;
                if left().is_zero() {
                    return Err(self.give_up(bus, cause, false, results));
                }
            }
            let sent = std::mem::take(&mut self.messages);
            match gatherer.send(sent, left()).await {
                Ok(answers) => cause = self.keep_unavailable(answers, results),
                Err(late) => return Err(self.give_up(bus, cause, late.was_sent, results)),
            }
        }
        Ok(())
    }

    /// Records the final answers, and keeps the messages that are worth another try.
    fn keep_unavailable(
        &mut self,
        (messages, answers): (Vec<Outgoing>, Vec<Result<Published>>),
        results: &mut [Result<Receipt>],
    ) -> Option<Error> {
        let mut cause = None;
        let mut answered = std::mem::take(&mut self.places).into_iter().zip(answers);
        self.messages = messages;
        self.messages.retain(|_| match answered.next() {
            Some((mut place, Err(error))) if error.kind() == ErrorKind::Unavailable => {
                place.maybe_stored |= error.is_outcome_unknown();
                self.places.push(place);
                cause = Some(error);
                true
            }
            answer => {
                answer.into_iter().for_each(|(place, answer)| place.record(answer, results));
                false
            }
        });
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
            place.record(Err(error.clone()), results);
        }
        error
    }
}

impl Place {
    fn record(self, answer: Result<Published>, results: &mut [Result<Receipt>]) {
        match (answer, &mut results[self.index]) {
            (Ok(published), Ok(receipt)) => {
                receipt.is_duplicate = published == Published::Duplicate
            }
            (Err(error), result) => {
                *result = Err(if self.maybe_stored { error.with_unknown_outcome() } else { error })
            }
            (Ok(_), Err(_)) => {}
        }
    }
}
