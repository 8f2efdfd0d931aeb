//! An encoded message whose options may still change, and the checks that it must pass to leave.

use std::time::Duration;

use postrider_core::transport::Outgoing;
use postrider_core::{
    DeliveryMode, Destination, Envelope, Error, ErrorKind, History, Message, Result, Route, Text,
    UnixMillis, limits,
};
use postrider_syntax::{name, subject};
use uuid::Uuid;

use crate::Bus;
use crate::outbox::OUTBOX_QUEUE;

/// What a relay needs to know besides the envelope: `u` to allow it unrouted, `p` if prioritized.
const OUTBOX_HEADER: &str = "postrider-outbox";

#[derive(Clone)]
pub(super) struct Draft {
    pub outgoing: Outgoing,
    /// Whether the type's subject can be used is known only once the route is final.
    subject: Result<Text>,
    subject_is_explicit: bool,
    pub needs_columns: bool,
}

impl Draft {
    pub fn new<M: Message>(message: &M, name: &Text) -> Result<Self> {
        let mut outgoing = Outgoing::default();
        outgoing.allow_unrouted = M::DESCRIPTION.allow_unrouted;
        outgoing.prioritized = M::DESCRIPTION.prioritized;
        outgoing.envelope.name = Some(name.clone());
        outgoing.envelope.route.destination = message.destination();
        message.encode(&mut outgoing.envelope).map_err(|error| error.context(name))?;
        let subject = message.subject().map_err(|error| error.context(name));
        Ok(Self { outgoing, subject, subject_is_explicit: false, needs_columns: false })
    }

    pub fn again(queue: Text, envelope: &Envelope) -> Self {
        let mut outgoing = Outgoing::default();
        outgoing.envelope = envelope.clone();
        outgoing.envelope.history = envelope.history.as_ref().map(|old| {
            let mut history = Box::<History>::default();
            history.succeeded.clone_from(&old.succeeded);
            history
        });
        // In the outbox, a message's queue is where the relay is to send it.
        let keeps_route =
            queue == OUTBOX_QUEUE || matches!(envelope.route.destination, Destination::Exchange(_));
        let way = Route { destination: Destination::Queue(queue), subject: Text::new() };
        if keeps_route {
            outgoing.detour = Some(Box::new(way));
        } else {
            outgoing.envelope.route = way;
        }
        outgoing.envelope.enqueued_at = UnixMillis::default();
        Self::as_it_is(outgoing)
    }

    /// A message from an outbox, as its publisher meant it.
    pub fn forward(envelope: &Envelope) -> Self {
        let mut outgoing = Outgoing::default();
        outgoing.envelope = envelope.clone();
        outgoing.envelope.history = None;
        let flags = outgoing.envelope.headers.remove(OUTBOX_HEADER);
        let has = |flag| {
            flags
                .as_ref()
                .and_then(|flags| flags.as_str())
                .is_some_and(|flags| flags.contains(flag))
        };
        (outgoing.allow_unrouted, outgoing.prioritized) = (has('u'), has('p'));
        Self::as_it_is(outgoing)
    }

    fn as_it_is(outgoing: Outgoing) -> Self {
        let subject = Ok(outgoing.envelope.route.subject.clone());
        Self { outgoing, subject, subject_is_explicit: false, needs_columns: false }
    }

    pub fn set_destination(&mut self, destination: Destination) {
        self.outgoing.detour = None;
        self.outgoing.envelope.route.destination = destination;
    }

    pub fn set_subject(&mut self, subject: Text) {
        (self.subject, self.subject_is_explicit) = (Ok(subject), true);
    }

    /// Fills in the defaults, and checks the message against the rules and limits.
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
        check_names(&outgoing).map_err(Error::invalid)?;
        check_sizes(&outgoing, bus.max_body_bytes)?;
        check_support(&outgoing.envelope, bus)?;
        let can = &bus.shared.capabilities;
        can.require("columns", self.needs_columns, can.columns)?;
        stamp(&mut outgoing.envelope, now);
        if bus.is_outbox && outgoing.detour.is_none() {
            let flags = [(outgoing.allow_unrouted, 'u'), (outgoing.prioritized, 'p')];
            let flags: String =
                flags.into_iter().filter_map(|(is_set, flag)| is_set.then_some(flag)).collect();
            outgoing.envelope.headers.insert(OUTBOX_HEADER, flags);
            let destination = Destination::Queue(Text::from_static(OUTBOX_QUEUE));
            outgoing.detour = Some(Box::new(Route { destination, subject: Text::new() }));
        }
        Ok(outgoing)
    }
}

fn stamp(envelope: &mut Envelope, now: UnixMillis) {
    if envelope.enqueued_at == UnixMillis::default() {
        envelope.enqueued_at = now;
    }
    let properties = &mut envelope.properties;
    if properties.message_id.as_deref().is_none_or(str::is_empty) {
        let mut buffer = Uuid::encode_buffer();
        properties.message_id =
            Some((*Uuid::now_v7().hyphenated().encode_lower(&mut buffer)).into());
    }
    properties.timestamp.get_or_insert(now.0 / 1000);
    properties.delivery_mode.get_or_insert(DeliveryMode::Persistent);
    properties.expiration = properties.expiration.map(UnixMillis::count).map(Duration::from_millis);
}

fn check_names(outgoing: &Outgoing) -> Result<(), String> {
    let envelope = &outgoing.envelope;
    match &outgoing.way().destination {
        Destination::Queue(queue) => name::check_queue(queue)?,
        Destination::Exchange(exchange) => name::check_exchange(exchange)?,
    }
    subject::check("subject", &envelope.route.subject)?;
    if let Some(message) = &envelope.name {
        name::check_label("message", message)?;
    }
    if let Some(route) = &envelope.error_route {
        name::check_exchange(&route.exchange)?;
        subject::check("error subject", &route.subject)?;
    }
    // A dead letter of the outbox still has this header when it is sent again.
    let mut headers = envelope.headers.iter().filter(|(header, _)| *header != OUTBOX_HEADER);
    headers.try_for_each(|(header, _)| name::check_header(header))
}

fn check_sizes(outgoing: &Outgoing, max_body_bytes: usize) -> Result<()> {
    let Envelope { body, headers, properties, .. } = &outgoing.envelope;
    at_most("the body", body.len(), max_body_bytes, " bytes")?;
    let depth = headers.iter().map(|(_, value)| value.depth()).max().unwrap_or(0);
    at_most("the nesting of a header", depth, limits::HEADER_DEPTH, " levels")?;
    at_most("the size of the headers", headers.size(), limits::HEADER_BYTES, " bytes")?;
    for (property, text) in [
        ("the message id", &properties.message_id),
        ("the correlation id", &properties.correlation_id),
        ("the reply address", &properties.reply_to),
        ("the content type", &properties.content_type),
        ("the content encoding", &properties.content_encoding),
    ] {
        let text = text.as_deref().unwrap_or_default();
        at_most(property, text.len(), limits::PROPERTY_BYTES, " bytes")?;
        if text.contains('\0') {
            return Err(Error::invalid(format!("{property} holds a NUL character")));
        }
    }
    at_most("the delay", outgoing.delay, limits::DELAY, " (one year)")?;
    let expiration = properties.expiration.unwrap_or_default();
    at_most("the expiration", expiration, limits::EXPIRATION, " (ten years)")
}

fn at_most<T: PartialOrd + std::fmt::Debug>(
    what: &str,
    size: T,
    limit: T,
    unit: &str,
) -> Result<()> {
    if size > limit {
        let cause = format!("{what} is too large: {size:?}, and the limit is {limit:?}{unit}");
        return Err(Error::new(ErrorKind::TooLarge, cause));
    }
    Ok(())
}

fn check_support(envelope: &Envelope, bus: &Bus) -> Result<()> {
    let can = &bus.shared.capabilities;
    let to_exchange = matches!(envelope.route.destination, Destination::Exchange(_));
    can.require("exchanges", to_exchange || envelope.error_route.is_some(), can.exchanges)?;
    can.require("priorities", envelope.rank() > 0, can.priorities)
}
