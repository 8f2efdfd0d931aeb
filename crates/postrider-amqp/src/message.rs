//! Envelopes as AMQP messages.

use std::collections::BTreeMap;

use lapin::BasicProperties;
use lapin::types::{AMQPValue, FieldTable, ShortString};
use postrider_core::transport::Outgoing;
use postrider_core::{
    Bytes, DeliveryMode, Destination, Envelope, Properties, Text, UnixMillis, Uuid,
};
use postrider_syntax::name::is_reserved_header;

use crate::names::{header, short};
use crate::received::Received;
use crate::values::{self, number, text};

/// A header frame over 128 KiB kills the connection. Past this size there is no room left for the
/// history and for what the broker adds, so a copy carries the whole envelope as its body.
const MAX_HEADER_BYTES: usize = 80 << 10;

/// A message to publish, whose headers can still change.
pub struct Message {
    properties: BasicProperties,
    pub headers: FieldTable,
    pub body: Bytes,
}

impl Message {
    /// The message for a publish.
    pub fn new(outgoing: &Outgoing) -> Self {
        let is_direct = outgoing.delay.is_zero() && outgoing.detour.is_none();
        let envelope = &outgoing.envelope;
        let given = &envelope.properties;
        let string = |text: &Option<Text>| text.as_deref().map(short);
        // From 4.3 a quorum queue ranks no priority as 4, and more than 9 above 9.
        let priority = (given.priority.is_some() || outgoing.prioritized).then(|| envelope.rank());
        let expiration = given.expiration.filter(|_| is_direct);
        let properties = BasicProperties::default()
            .set(string(&envelope.name), BasicProperties::with_type)
            .set(string(&given.content_type), BasicProperties::with_content_type)
            .set(string(&given.content_encoding), BasicProperties::with_content_encoding)
            .set(string(&given.reply_to), BasicProperties::with_reply_to)
            .set(string(&given.correlation_id), BasicProperties::with_correlation_id)
            .set(string(&given.message_id), BasicProperties::with_message_id)
            .set(given.timestamp, BasicProperties::with_timestamp)
            .set(
                expiration.map(|time| short(&time.as_millis().to_string())),
                BasicProperties::with_expiration,
            )
            .set(priority, BasicProperties::with_priority)
            .with_delivery_mode(if given.delivery_mode == Some(DeliveryMode::Transient) {
                1
            } else {
                2
            });

        let headers = values::write_table(&envelope.headers);
        let mut message = Self { properties, headers, body: envelope.body.clone() };
        // Any header at all slows the broker down.
        if implied_time(given) != Some(envelope.enqueued_at.0) {
            message.set(header::ENQUEUED_AT, number(envelope.enqueued_at.0));
        }
        if priority != given.priority {
            message.set(
                header::PRIORITY,
                given.priority.map_or(AMQPValue::Void, |p| number(p.into())),
            );
        }
        if let Some(route) = &envelope.error_route {
            message.set(header::ERROR_EXCHANGE, text(&route.exchange));
            message.set(header::ERROR_SUBJECT, text(&route.subject));
        }
        if !is_direct {
            message.note_detour(envelope);
        }
        message.note_history(envelope);
        message
    }

    /// The message for an envelope that goes straight into a queue, whatever its route.
    pub fn stored(envelope: &Envelope) -> Self {
        let mut outgoing = Outgoing::default();
        (outgoing.envelope, outgoing.detour) = (envelope.clone(), Some(Box::default()));
        Self::new(&outgoing)
    }

    /// The message that takes the place of a received one, with the history of `envelope`.
    ///
    /// It is made from what was received, so that another client's headers keep their exact types.
    pub fn copy_of(received: &Received, envelope: &Envelope, lost: u32) -> Self {
        let old = &received.properties;
        let properties = BasicProperties::default()
            .set(old.kind().clone(), BasicProperties::with_type)
            .set(old.content_type().clone(), BasicProperties::with_content_type)
            .set(old.content_encoding().clone(), BasicProperties::with_content_encoding)
            .set(old.reply_to().clone(), BasicProperties::with_reply_to)
            .set(old.correlation_id().clone(), BasicProperties::with_correlation_id)
            .set(old.app_id().clone(), BasicProperties::with_app_id)
            .set(*old.timestamp(), BasicProperties::with_timestamp)
            .set(*old.priority(), BasicProperties::with_priority)
            .set(*old.delivery_mode(), BasicProperties::with_delivery_mode)
            .with_message_id(short(envelope.message_id()));
        let mut message =
            Self { properties, headers: FieldTable::default(), body: envelope.body.clone() };
        let headers = FieldTable::from(headers_to_keep(old));
        let size = values::read_table(&headers, |name| name != header::HISTORY).size();
        if received.header(header::WRAPPED).is_some() || size > MAX_HEADER_BYTES {
            message.body = envelope.to_bytes().into();
            message.set(header::WRAPPED, AMQPValue::Boolean(true));
        } else {
            message.headers = headers;
            message.set(header::ENQUEUED_AT, number(envelope.enqueued_at.0));
            message.note_detour(envelope);
            message.note_history(envelope);
        }
        if lost > 0 {
            message.set(header::LOST, number(lost.into()));
        }
        message
    }

    pub fn set(&mut self, name: &str, value: AMQPValue) {
        self.headers.insert(short(name), value);
    }

    pub fn priority(&self) -> u8 {
        self.properties.priority().unwrap_or(0)
    }

    pub fn into_parts(self) -> (BasicProperties, Bytes) {
        let headers = Some(self.headers).filter(|headers| !headers.inner().is_empty());
        (self.properties.set(headers, BasicProperties::with_headers), self.body)
    }

    fn note_history(&mut self, envelope: &Envelope) {
        if let Some(history) = &envelope.history {
            self.set(header::HISTORY, text(&history.to_json()));
        }
    }

    /// A detour loses the route, and a real expiration would cut a delay short or drop a dead letter.
    fn note_detour(&mut self, envelope: &Envelope) {
        if let Destination::Exchange(exchange) = &envelope.route.destination {
            self.set(header::EXCHANGE, text(exchange));
            self.set(header::SUBJECT, text(&envelope.route.subject));
        }
        if let Some(expiration) = envelope.properties.expiration {
            self.set(header::EXPIRATION, number(UnixMillis::count(expiration)));
        }
    }
}

/// When a message that does not say so was published: at its timestamp, to the millisecond of its id
/// if that is a UUID from the same second.
pub fn implied_time(properties: &Properties) -> Option<u64> {
    // Another client's timestamp can mean anything, so no message may expire by it.
    let stamped = properties.timestamp.filter(|_| properties.expiration.is_none())?;
    let id = properties.message_id.as_deref().and_then(|id| Uuid::try_parse(id).ok());
    let exact = id
        .and_then(|id| id.get_timestamp())
        .map(|time| time.to_unix())
        .filter(|(seconds, _)| *seconds == stamped);
    Some(
        stamped
            .saturating_mul(1000)
            .saturating_add(exact.map_or(0, |(_, nanos)| u64::from(nanos / 1_000_000))),
    )
}

/// The broker's own headers would jam a delay level, `CC` would send copies to other queues, and a
/// user id that is not ours would close the channel.
fn headers_to_keep(properties: &BasicProperties) -> BTreeMap<ShortString, AMQPValue> {
    let renamed = properties.headers().iter().flatten().filter_map(|(name, value)| {
        let name = match name.as_str() {
            "CC" => header::CC,
            header::LOST => return None,
            name if name.starts_with(header::DELAY) => return None,
            name if is_reserved_header(name) && !name.starts_with("postrider-") => return None,
            name => name,
        };
        Some((short(name), value.clone()))
    });
    let user =
        properties.user_id().iter().map(|user| (short(header::USER_ID), text(user.as_str())));
    renamed.chain(user).collect()
}

pub trait SetIfSome: Sized {
    fn set<T>(self, value: Option<T>, with: impl FnOnce(Self, T) -> Self) -> Self {
        match value {
            Some(value) => with(self, value),
            None => self,
        }
    }
}

impl SetIfSome for BasicProperties {}
