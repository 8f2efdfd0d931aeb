//! An encoded message whose options may still change.

use std::sync::Arc;
use std::time::Duration;

use postrider_core::codec::Codecs;
use postrider_core::transport::{Layout, Outgoing};
use postrider_core::{
    Convention, DeliveryMode, Destination, Envelope, Error, Fingerprinter, HeaderValue, History,
    Message, Result, Route, Text, UnixMillis,
};
use uuid::{NoContext, Timestamp, Uuid};

use crate::{Bus, outbox};

#[derive(Clone)]
pub(crate) struct Draft {
    pub outgoing: Outgoing,
    /// Whether the type's subject can be used is known only once the route is final.
    subject: Result<Text>,
    subject_is_explicit: bool,
    pub needs_columns: bool,
    convention: Option<&'static dyn Convention>,
    pub fingerprinter: Option<Fingerprinter>,
}

impl Draft {
    /// A draft of each message.
    pub fn all<'a, M: Message>(
        messages: impl Iterator<Item = &'a M>,
        codecs: &Codecs,
    ) -> Vec<Result<Self>> {
        let (name, layout) =
            (M::name(), M::DESCRIPTION.convention.map(|theirs| Arc::new(theirs.layout())));
        messages.map(|message| Self::new(message, &name, layout.clone(), codecs)).collect()
    }

    fn new<M: Message>(
        message: &M,
        name: &Text,
        layout: Option<Arc<Layout>>,
        codecs: &Codecs,
    ) -> Result<Self> {
        let mut outgoing = Outgoing::default();
        outgoing.allow_unrouted = M::DESCRIPTION.allow_unrouted;
        outgoing.prioritized = M::DESCRIPTION.prioritized;
        let convention = M::DESCRIPTION.convention;
        outgoing.layout = layout;
        outgoing.envelope.name = Some(name.clone());
        outgoing.envelope.route.destination = message.destination();
        message.encode_with(&mut outgoing.envelope, codecs).map_err(|error| error.context(name))?;
        let subject = message.subject().map_err(|error| error.context(name));
        let fingerprinter = message.fingerprinter().map_err(|error| error.context(name))?;
        Ok(Self {
            outgoing,
            subject,
            subject_is_explicit: false,
            needs_columns: false,
            convention,
            fingerprinter,
        })
    }

    /// A stored message, for `queue` alone.
    pub fn again(queue: Text, envelope: &Envelope) -> Self {
        let mut outgoing = Outgoing::default();
        outgoing.envelope = envelope.clone();
        start_anew(&mut outgoing.envelope, UnixMillis::default());
        // In the outbox, a message's queue is where the relay is to send it.
        let keeps_route = queue == outbox::QUEUE
            || matches!(envelope.route.destination, Destination::Exchange(_));
        let way = Route { destination: Destination::Queue(queue), subject: Text::new() };
        if keeps_route {
            outgoing.detour = Some(Box::new(way));
        } else {
            outgoing.envelope.route = way;
        }
        Self::as_it_is(outgoing)
    }

    pub fn as_it_is(outgoing: Outgoing) -> Self {
        let subject = Ok(outgoing.envelope.route.subject.clone());
        Self {
            outgoing,
            subject,
            subject_is_explicit: false,
            needs_columns: false,
            convention: None,
            fingerprinter: None,
        }
    }

    pub fn set_destination(&mut self, destination: Destination) {
        self.outgoing.detour = None;
        self.outgoing.envelope.route.destination = destination;
    }

    pub fn set_subject(&mut self, subject: Text) {
        (self.subject, self.subject_is_explicit) = (Ok(subject), true);
    }

    /// What a header that is set without a field is, in the words of the type's convention.
    pub fn header_text<V: HeaderValue>(&self, value: &V) -> Result<Option<Text>, String> {
        match (value.to_header()?, self.convention) {
            (Some(ours), Some(theirs)) => theirs.header_text(V::FORM, ours).map(Some),
            (ours, _) => Ok(ours),
        }
    }

    /// Settles the route, and fills in the defaults.
    pub fn finish(self, bus: &Bus, now: UnixMillis) -> Result<Outgoing> {
        let mut outgoing = self.outgoing;
        let envelope = &mut outgoing.envelope;
        match &envelope.route.destination {
            Destination::Exchange(_) => envelope.route.subject = self.subject?,
            Destination::Queue(queue) if self.subject_is_explicit => {
                let cause =
                    format!("a subject needs an exchange, but this goes to queue {queue:?}");
                return Err(Error::invalid(cause));
            }
            Destination::Queue(_) => {}
        }
        let can = &bus.shared.capabilities;
        can.require("columns", self.needs_columns, can.columns)?;
        if let Some(fingerprinter) = self.fingerprinter {
            outgoing.unique = Some(fingerprinter.finish(envelope));
        }
        self.convention.iter().for_each(|convention| convention.seal(envelope));
        stamp(envelope, now);
        Ok(outgoing)
    }
}

/// Gives a message its attempts and its time again. The handlers that have succeeded stay so.
pub(crate) fn start_anew(envelope: &mut Envelope, now: UnixMillis) {
    if let Some(history) = &mut envelope.history {
        let succeeded = std::mem::take(&mut history.succeeded);
        **history = History::default();
        history.succeeded = succeeded;
    }
    envelope.enqueued_at = now;
}

/// A version 7 UUID with this very time in it, so that a transport need not send both.
pub(crate) fn new_id(now: UnixMillis) -> Text {
    let time = Timestamp::from_unix(NoContext, now.0 / 1000, (now.0 % 1000) as u32 * 1_000_000);
    Uuid::new_v7(time).into()
}

fn stamp(envelope: &mut Envelope, now: UnixMillis) {
    if envelope.enqueued_at == UnixMillis::default() {
        envelope.enqueued_at = now;
    }
    let properties = &mut envelope.properties;
    if properties.message_id.as_deref().is_none_or(str::is_empty) {
        properties.message_id = Some(new_id(now));
    }
    properties.timestamp.get_or_insert(now.0 / 1000);
    properties.delivery_mode.get_or_insert(DeliveryMode::Persistent);
    properties.expiration = properties.expiration.map(UnixMillis::count).map(Duration::from_millis);
}
