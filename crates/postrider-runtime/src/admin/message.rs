use std::borrow::Cow;
use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use postrider_core::{Destination, Envelope, Failure, Fingerprint, Json, Text, UnixMillis};
use serde::Serialize;

use super::grouping::{Kind, short_hash};
use crate::Bus;

/// A message as people and scripts read it. [`Admin::describe`](super::Admin::describe) makes one.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct MessageInfo {
    /// Its id. One that has none gets a name made from its body.
    pub id: String,
    /// What tells it from other messages with its id: see [`with_keys`](super::DeadLetters::with_keys).
    pub key: String,
    /// Its name.
    pub name: Option<Text>,
    /// The exchange that it was published to, if it was to one.
    pub exchange: Option<Text>,
    /// Its subject there.
    pub subject: Text,
    /// When it was published.
    pub enqueued_at: UnixMillis,
    /// How many attempts it has used up.
    pub attempts: u32,
    /// Why it is a dead letter, if it is one.
    pub failure: Option<Failure>,
    /// The id of its [group](super::Group), if it has a failure.
    pub group: Option<String>,
    /// The properties that are set, as text.
    pub properties: BTreeMap<&'static str, String>,
    /// Its headers, as text.
    pub headers: BTreeMap<String, String>,
    /// Its dequeue columns, as text.
    pub columns: BTreeMap<String, String>,
    /// Its body as it is stored, if that is UTF-8.
    pub body: Option<String>,
    /// Its body as it is stored, if that is not UTF-8.
    pub body_base64: Option<String>,
    /// Such a body as JSON, if a codec can read it.
    pub decoded: Option<String>,
}

impl MessageInfo {
    pub(super) fn of(envelope: &Envelope, bus: &Bus) -> Self {
        let (given, body) = (&envelope.properties, str::from_utf8(&envelope.body).ok());
        let text = |text: &Option<Text>| text.as_deref().map(String::from);
        let properties = [
            ("content_type", text(&given.content_type)),
            ("content_encoding", text(&given.content_encoding)),
            ("correlation_id", text(&given.correlation_id)),
            ("reply_to", text(&given.reply_to)),
            ("priority", given.priority.map(|priority| priority.to_string())),
            ("expiration", given.expiration.map(|expiration| format!("{expiration:?}"))),
            ("timestamp", given.timestamp.map(|seconds| seconds.to_string())),
            ("delivery_mode", given.delivery_mode.map(|mode| format!("{mode:?}").to_lowercase())),
        ];
        Self {
            id: id_of(envelope).into(),
            key: key_of(envelope),
            name: envelope.name.clone(),
            exchange: match &envelope.route.destination {
                Destination::Exchange(exchange) => Some(exchange.clone()),
                Destination::Queue(_) => None,
            },
            subject: envelope.route.subject.clone(),
            enqueued_at: envelope.enqueued_at,
            attempts: envelope.attempts(),
            failure: envelope.failure().cloned(),
            group: envelope.failure().map(|_| Kind::of(envelope).id()),
            properties: properties
                .into_iter()
                .filter_map(|(name, value)| Some((name, value?)))
                .collect(),
            headers: envelope
                .headers
                .iter()
                .map(|(name, value)| (name.into(), value.describe()))
                .collect(),
            columns: envelope
                .columns
                .iter()
                .map(|cell| (cell.column.name.to_string(), cell.value.describe()))
                .collect(),
            body: body.map(String::from),
            body_base64: body.is_none().then(|| BASE64_STANDARD.encode(&envelope.body)),
            decoded: body.is_none().then(|| as_json(envelope, bus)).flatten(),
        }
    }
}

/// A letter whose stored bytes were damaged has no id, and must still be told from others.
pub(super) fn id_of(envelope: &Envelope) -> Cow<'_, str> {
    match envelope.message_id() {
        "" => format!("unnamed-{}", short_hash(Fingerprint::of(&envelope.body))).into(),
        id => id.into(),
    }
}

pub(super) fn key_of(envelope: &Envelope) -> String {
    let (headers, body) = (&envelope.headers, Fingerprint::of(&envelope.body));
    let parts = (envelope.message_id(), envelope.failure(), headers, body);
    short_hash(Fingerprint::of(format!("{parts:?}").as_bytes()))
}

pub(super) fn as_json(envelope: &Envelope, bus: &Bus) -> Option<String> {
    bus.decode::<Json<serde_json::Value>>(envelope).ok().map(|json| json.to_string())
}
