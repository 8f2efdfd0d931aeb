//! EasyNetQ's error queue. Each of its messages is JSON that holds another, with its queue and error.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use lapin::BasicProperties;
use lapin::types::{AMQPValue, DecimalValue, ShortString};
use postrider_core::limits::fit_error_text;
use postrider_core::transport::Outgoing;
use postrider_core::{DeadReason, Destination, Envelope, Failure, UnixMillis};
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use super::text;
use crate::broker::Broker;
use crate::message::{Message, SetIfSome};
use crate::names::short;
use crate::received::Received;

pub const QUEUE: &str = "EasyNetQ_Default_Error_Queue";
const NAME: &str = "EasyNetQ.SystemMessages.Error, EasyNetQ";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Error {
    routing_key: String,
    exchange: String,
    queue: String,
    exception: String,
    message: String,
    #[serde(with = "super::date_time")]
    date_time: jiff::Timestamp,
    #[serde(with = "super::null_as_default")]
    basic_properties: Properties,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
struct Properties {
    #[serde(skip_serializing_if = "Option::is_none")]
    delivery_mode: Option<u8>,
    #[serde(skip_serializing_if = "Option::is_none")]
    priority: Option<u8>,
    #[serde(skip_serializing_if = "Option::is_none")]
    timestamp: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    headers: Option<BTreeMap<String, Header>>,
    content_type: Option<String>,
    content_encoding: Option<String>,
    correlation_id: Option<String>,
    reply_to: Option<String>,
    message_id: Option<String>,
    app_id: Option<String>,
    r#type: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    expiration: Option<String>,
}

/// A header's value, with EasyNetQ's number for its type.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Header {
    r#type: u8,
    value: Box<RawValue>,
}

/// The message for the error queue, unless `copy` has what that cannot hold, such as a binary body.
pub fn wrap(copy: Message, letter: &Envelope, queue: &str, broker: &Broker) -> Option<Message> {
    let (failure, (sent, body)) = (letter.failure()?, copy.into_parts());
    let string = |text: &Option<ShortString>| text.as_ref().map(ToString::to_string);
    let (exchange, routing_key) = match &letter.route.destination {
        Destination::Exchange(exchange) => {
            (broker.qualify(exchange), letter.route.subject.to_string())
        }
        Destination::Queue(_) => (String::new(), queue.into()),
    };
    let error = Error {
        routing_key,
        exchange,
        queue: queue.into(),
        exception: failure.error.clone(),
        message: String::from_utf8(body.to_vec()).ok()?,
        date_time: jiff::Timestamp::from_millisecond(failure.at.0.try_into().ok()?).ok()?,
        basic_properties: Properties {
            delivery_mode: *sent.delivery_mode(),
            priority: *sent.priority(),
            timestamp: *sent.timestamp(),
            headers: Some(write_table(sent.headers().iter().flatten())?),
            content_type: string(sent.content_type()),
            content_encoding: string(sent.content_encoding()),
            correlation_id: string(sent.correlation_id()),
            reply_to: string(sent.reply_to()),
            message_id: string(sent.message_id()),
            app_id: string(sent.app_id()),
            r#type: string(sent.kind()),
            expiration: letter
                .properties
                .expiration
                .and_then(|time| time.try_into().ok())
                .map(text::write_time_span),
        },
    };
    let mut outgoing = Outgoing::default();
    (outgoing.envelope.name, outgoing.envelope.body) =
        (Some(NAME.into()), serde_json::to_vec(&error).ok()?.into());
    Some(Message::new(&outgoing))
}

/// A message that was in the error queue.
pub struct Failed {
    /// As the broker knows it.
    pub queue: String,
    pub message: Received,
    pub failure: Failure,
}

/// What a message of the error queue holds, if it can be read whole.
pub fn unwrap(json: &[u8]) -> Option<Failed> {
    let error: Error = serde_json::from_slice(json).ok()?;
    let (given, string) =
        (error.basic_properties, |text: Option<String>| text.as_deref().map(short));
    let expiration = given.expiration.as_deref().map(text::read_time_span).transpose().ok()?;
    // Each look must find the same id, or the letter could not be picked by it.
    let id = given.message_id.unwrap_or_else(|| {
        postrider_core::Uuid::from_bytes(postrider_core::Fingerprint::of(json).0).to_string()
    });
    let properties = BasicProperties::default()
        .with_message_id(short(&id))
        .with_headers(read_table(given.headers.unwrap_or_default())?.into())
        .set(given.delivery_mode, BasicProperties::with_delivery_mode)
        .set(given.priority, BasicProperties::with_priority)
        .set(given.timestamp, BasicProperties::with_timestamp)
        .set(string(given.content_type), BasicProperties::with_content_type)
        .set(string(given.content_encoding), BasicProperties::with_content_encoding)
        .set(string(given.correlation_id), BasicProperties::with_correlation_id)
        .set(string(given.reply_to), BasicProperties::with_reply_to)
        .set(string(given.app_id), BasicProperties::with_app_id)
        .set(string(given.r#type), BasicProperties::with_type)
        .set(
            string(expiration.map(|time| time.as_millis().to_string())),
            BasicProperties::with_expiration,
        );
    let at = UnixMillis(error.date_time.as_millisecond().try_into().unwrap_or(0));
    let mut failure = Failure::new(DeadReason::Exhausted, fit_error_text(error.exception), at);
    (failure.worker, failure.host) = (error.queue.clone(), "EasyNetQ".into());
    let message = Received::of(
        short(&error.exchange),
        short(&error.routing_key),
        properties,
        error.message.into(),
    );
    Some(Failed { queue: error.queue, message, failure })
}

fn write_table<'a>(
    entries: impl Iterator<Item = (&'a ShortString, &'a AMQPValue)>,
) -> Option<BTreeMap<String, Header>> {
    entries.map(|(name, value)| Some((name.to_string(), write(value)?))).collect()
}

fn write(value: &AMQPValue) -> Option<Header> {
    let (r#type, value) = match value {
        AMQPValue::Void => (1, to_raw_value(&())),
        AMQPValue::Boolean(yes) => (2, to_raw_value(yes)),
        AMQPValue::ShortShortUInt(number) => (3, to_raw_value(number)),
        AMQPValue::ShortShortInt(number) => (4, to_raw_value(number)),
        AMQPValue::ShortInt(number) => (5, to_raw_value(number)),
        AMQPValue::ShortUInt(number) => (6, to_raw_value(number)),
        AMQPValue::LongInt(number) => (6, to_raw_value(number)),
        AMQPValue::LongUInt(number) => (7, to_raw_value(number)),
        AMQPValue::LongLongInt(number) => (8, to_raw_value(number)),
        AMQPValue::Float(number) if number.is_finite() => (9, to_raw_value(number)),
        AMQPValue::Double(number) if number.is_finite() => (10, to_raw_value(number)),
        AMQPValue::Float(_) | AMQPValue::Double(_) => return None,
        AMQPValue::DecimalValue(_) => {
            (11, RawValue::from_string(crate::values::read(value).describe()))
        }
        AMQPValue::Timestamp(seconds) => (12, to_raw_value(seconds)),
        AMQPValue::ShortString(text) => (13, to_raw_value(text.as_str())),
        AMQPValue::LongString(bytes) => {
            (14, to_raw_value(&BASE64_STANDARD.encode(bytes.as_bytes())))
        }
        AMQPValue::FieldArray(values) => {
            (15, to_raw_value(&values.into_iter().map(write).collect::<Option<Vec<_>>>()?))
        }
        AMQPValue::FieldTable(table) => (16, to_raw_value(&write_table(table.into_iter())?)),
        AMQPValue::ByteArray(bytes) => {
            (17, to_raw_value(&BASE64_STANDARD.encode(bytes.as_slice())))
        }
    };
    Some(Header { r#type, value: value.ok()? })
}

fn read_table(headers: BTreeMap<String, Header>) -> Option<BTreeMap<ShortString, AMQPValue>> {
    headers.into_iter().map(|(name, header)| Some((short(&name), read(&header)?))).collect()
}

fn read(Header { r#type, value }: &Header) -> Option<AMQPValue> {
    let json = value.get();
    // A raw value escapes serde_json's own limit on nesting.
    if matches!(r#type, 15 | 16) {
        serde_json::from_str::<serde_json::Value>(json).ok()?;
    }
    let string = || serde_json::from_str::<String>(json).ok();
    Some(match r#type {
        1 => AMQPValue::Void,
        2 => AMQPValue::Boolean(json.parse().ok()?),
        3 => AMQPValue::ShortShortUInt(json.parse().ok()?),
        4 => AMQPValue::ShortShortInt(json.parse().ok()?),
        5 => AMQPValue::ShortInt(json.parse().ok()?),
        6 => AMQPValue::LongInt(json.parse().ok()?),
        7 => AMQPValue::LongUInt(json.parse().ok()?),
        8 => AMQPValue::LongLongInt(json.parse().ok()?),
        9 => AMQPValue::Float(json.parse().ok().filter(|number: &f32| number.is_finite())?),
        10 => AMQPValue::Double(json.parse().ok().filter(|number: &f64| number.is_finite())?),
        11 => {
            let scale =
                json.split_once('.').map_or(0, |(_, fraction)| fraction.len()).try_into().ok()?;
            AMQPValue::DecimalValue(DecimalValue {
                scale,
                value: json.replace('.', "").parse().ok()?,
            })
        }
        12 => AMQPValue::Timestamp(json.parse().ok()?),
        13 => AMQPValue::LongString(string()?.into()),
        14 => AMQPValue::LongString(BASE64_STANDARD.decode(string()?).ok()?.into()),
        15 => AMQPValue::FieldArray(
            serde_json::from_str::<Vec<Header>>(json)
                .ok()?
                .iter()
                .map(read)
                .collect::<Option<Vec<_>>>()?
                .into(),
        ),
        16 => AMQPValue::FieldTable(read_table(serde_json::from_str(json).ok()?)?.into()),
        17 => AMQPValue::ByteArray(BASE64_STANDARD.decode(string()?).ok()?.into()),
        _ => return None,
    })
}
