mod check;
mod draft;
mod gather;
mod send;

use std::any::Any;
use std::fmt;
use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use postrider_core::codec::Codecs;
use postrider_core::{
    Cell, ColumnValue, Destination, Envelope, Error, ErrorKind, ErrorRoute, HeaderValue, Message,
    Operand, Result, Text,
};

pub(crate) use self::check::check_contents;
pub(crate) use self::draft::{Draft, new_id, start_anew};
pub(crate) use self::gather::{Cargo, Gatherer};
use self::send::{Exit, Transaction, no_bus};
use crate::{Bus, SqlTransaction};

/// A publish that has not been sent yet. Set its options, then await it.
///
/// It owns all that it needs, so it can be spawned. If it is dropped after its first poll, the
/// message may or may not be stored.
#[must_use = "a message is not published until this is awaited"]
pub struct Publish<T = Receipt> {
    bus: Option<Bus>,
    pub(crate) cargo: Cargo,
    pub(crate) drafts: Vec<Result<Draft>>,
    sending: Option<BoxFuture<'static, Vec<Result<Receipt>>>>,
    output: PhantomData<fn() -> T>,
}

/// A publish of several messages. Its options apply to each.
pub type PublishAll = Publish<Vec<Receipt>>;

/// Proof that the broker has stored a message, or has an equal one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Receipt {
    message_id: Text,
    is_duplicate: bool,
}

impl Receipt {
    /// The message's id.
    pub fn message_id(&self) -> &str {
        &self.message_id
    }

    /// Whether the message is unique and was skipped, as an equal one waits in each of its queues.
    pub fn is_duplicate(&self) -> bool {
        self.is_duplicate
    }
}

impl<T> Publish<T> {
    pub(crate) fn new<'a, M: Message>(
        bus: Option<&Bus>,
        messages: impl IntoIterator<Item = &'a M>,
    ) -> Self {
        let built_in = Codecs::new();
        let codecs = bus.map_or(&built_in, |bus| &bus.setup.codecs);
        Self::of(bus.cloned(), Draft::all(messages.into_iter(), codecs))
    }

    pub(crate) fn of(bus: Option<Bus>, drafts: Vec<Result<Draft>>) -> Self {
        Self { bus, cargo: Cargo::Messages, drafts, sending: None, output: PhantomData }
    }

    /// Sends it to this queue, in place of the type's route.
    pub fn to_queue(self, queue: impl Into<String>) -> Self {
        let queue = text(queue);
        self.edit(|draft| draft.set_destination(Destination::Queue(queue.clone())))
    }

    /// Sends it to this exchange, in place of the type's queue or exchange.
    pub fn to_exchange(self, exchange: impl Into<String>) -> Self {
        let exchange = text(exchange);
        self.edit(|draft| draft.set_destination(Destination::Exchange(exchange.clone())))
    }

    /// Sends it with this subject, in place of the type's.
    pub fn subject(self, subject: impl Into<String>) -> Self {
        let subject = text(subject);
        self.edit(|draft| draft.set_subject(subject.clone()))
    }

    /// Lets the publish succeed even if no binding matches it. The message is then dropped.
    pub fn allow_unrouted(self) -> Self {
        self.edit(|draft| draft.outgoing.allow_unrouted = true)
    }

    /// Stores a unique message even if an equal one waits. It keeps no later one out either.
    pub fn allow_duplicate(self) -> Self {
        self.edit(|draft| draft.fingerprinter = None)
    }

    /// Holds it back for at least this long, up to a year.
    pub fn delay(self, delay: Duration) -> Self {
        self.edit(|draft| draft.outgoing.delay = delay)
    }

    /// Has an [`ErrorReport`](crate::ErrorReport) published to this exchange, with this subject,
    /// each time that the message is requeued or rejected.
    pub fn on_error(self, exchange: impl Into<String>, subject: impl Into<String>) -> Self {
        let route = ErrorRoute { exchange: text(exchange), subject: text(subject) };
        self.stamp(|envelope| envelope.error_route = Some(Box::new(route.clone())))
    }

    /// Sets a header, in place of any field that is bound to it. `None` removes it.
    pub fn header(mut self, name: impl Into<String>, value: impl HeaderValue) -> Self {
        let name = text(name);
        // The messages of one publish are of one type.
        let Some(first) = self.drafts.iter().flatten().next() else { return self };
        match first.header_text(&value) {
            Ok(Some(value)) => self.stamp(|it| it.headers.insert(name.clone(), value.clone())),
            Ok(None) => self.stamp(|envelope| drop(envelope.headers.remove(&name))),
            Err(cause) => {
                let cause = format!("cannot write the header {name:?}: {cause}");
                self.drafts.fill(Err(Error::new(ErrorKind::Encode, cause)));
                self
            }
        }
    }

    /// Sets a dequeue column that need not be a field. `Column::named` filters on it.
    pub fn column<V: ColumnValue>(
        mut self,
        name: impl Into<String>,
        value: impl Operand<V>,
    ) -> Self {
        match Cell::new(text(name), false, &value) {
            Ok(cell) => self.edit(|draft| {
                draft.outgoing.envelope.set_column(cell.clone());
                draft.needs_columns = true;
            }),
            Err(error) => {
                self.drafts.fill(Err(error));
                self
            }
        }
    }

    /// Sets its priority: 0 to 9, higher first.
    pub fn priority(self, priority: u8) -> Self {
        self.stamp(|envelope| envelope.properties.priority = Some(priority))
    }

    /// Has it discarded if no handler has started on it this long after the publish.
    pub fn expiration(self, expiration: Duration) -> Self {
        self.stamp(|envelope| envelope.properties.expiration = Some(expiration))
    }

    /// Sets its correlation id.
    pub fn correlation_id(self, id: impl Into<String>) -> Self {
        let id = text(id);
        self.stamp(|envelope| envelope.properties.correlation_id = Some(id.clone()))
    }

    /// Sets how long it waits for a server that is away, in place of the bus's setting.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.bus = self.bus.map(|bus| bus.publish_timeout(timeout));
        self
    }

    /// Gives the message this correlation id, unless it has its own.
    pub(crate) fn caused_by(self, id: Option<&Text>) -> Self {
        self.stamp(|envelope| {
            let own = &mut envelope.properties.correlation_id;
            *own = own.take().or_else(|| id.cloned());
        })
    }

    fn edit(mut self, change: impl FnMut(&mut Draft)) -> Self {
        self.drafts.iter_mut().flatten().for_each(change);
        self
    }

    pub(crate) fn stamp(self, change: impl Fn(&mut Envelope)) -> Self {
        self.edit(|draft| change(&mut draft.outgoing.envelope))
    }

    fn poll_results(&mut self, context: &mut Context<'_>) -> Poll<Vec<Result<Receipt>>> {
        let sending = self.sending.get_or_insert_with(|| {
            let (bus, cargo, drafts) =
                (self.bus.take(), self.cargo, std::mem::take(&mut self.drafts));
            Box::pin(async move {
                match &bus {
                    Some(bus) => Exit { bus, cargo, transaction: None }.send(drafts).await,
                    None => vec![Err(no_bus()); drafts.len()],
                }
            })
        });
        sending.as_mut().poll(context)
    }

    async fn send_on(self, connection: &mut (dyn Any + Send)) -> Result<Vec<Result<Receipt>>> {
        let (bus, transaction) = (self.bus.ok_or_else(no_bus)?, Transaction::new(Ok(connection)));
        Ok(Exit { bus: &bus, cargo: self.cargo, transaction: Some(&transaction) }
            .send(self.drafts)
            .await)
    }
}

impl Publish {
    /// Stores the message in a sqlx transaction on the bus's own database. It appears when that
    /// commits, and is gone if that rolls back.
    pub async fn in_transaction(self, transaction: &mut impl SqlTransaction) -> Result<Receipt> {
        the_one(self.send_on(transaction.connection()).await?)
    }

    /// Sets its id, in place of a new UUID.
    pub fn message_id(self, id: impl Into<String>) -> Self {
        let id = text(id);
        self.stamp(|envelope| envelope.properties.message_id = Some(id.clone()))
    }
}

impl PublishAll {
    /// Stores the messages in a sqlx transaction on the bus's own database. They appear when that
    /// commits, and are gone if that rolls back.
    pub async fn in_transaction(
        self,
        transaction: &mut impl SqlTransaction,
    ) -> Result<Vec<Receipt>> {
        all_or_the_failures(self.send_on(transaction.connection()).await?)
    }
}

impl Future for Publish {
    type Output = Result<Receipt>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.poll_results(context).map(the_one)
    }
}

impl Future for PublishAll {
    type Output = Result<Vec<Receipt>>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.poll_results(context).map(all_or_the_failures)
    }
}

fn the_one(mut results: Vec<Result<Receipt>>) -> Result<Receipt> {
    results.pop().unwrap_or_else(|| Err(Error::closed()))
}

fn all_or_the_failures(results: Vec<Result<Receipt>>) -> Result<Vec<Receipt>> {
    let total = results.len();
    let (mut receipts, mut failed) = (Vec::with_capacity(total), Vec::new());
    for (index, result) in results.into_iter().enumerate() {
        match result {
            Ok(receipt) => receipts.push(receipt),
            Err(error) => failed.push((index, error)),
        }
    }
    Error::of_batch(total, failed).map_or(Ok(receipts), Err)
}

impl<T> fmt::Debug for Publish<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Publish").field("started", &self.sending.is_some()).finish_non_exhaustive()
    }
}

fn text(text: impl Into<String>) -> Text {
    text.into().into()
}
