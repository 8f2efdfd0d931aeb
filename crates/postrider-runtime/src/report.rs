use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use postrider_core::__private::{SerializeBody, read_body, write_body};
use postrider_core::codec::Codecs;
use postrider_core::{
    DecodeError, DefaultRoute, Description, Destination, Envelope, Message, Properties, Result,
    Text,
};
use serde::{Deserialize, Serialize, Serializer};

/// Tells that a message failed. One is published for each requeue and each reject of a message
/// whose publisher called [`on_error`](crate::Publish::on_error).
///
/// Its handlers bind to the exchange `errors`, unless they name another.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ErrorReport {
    /// What was done with the message.
    pub action: ErrorAction,
    /// The error's text.
    pub reason: String,
    /// The attempt that failed, from 1.
    pub attempt: u32,
    /// The queue in which it failed.
    pub queue: String,
    /// The handler that failed, if one ran.
    pub handler: Option<String>,
    /// The worker's host.
    pub host: String,
    /// The message.
    pub original: ReportedMessage,
}

/// What was done with a message that failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorAction {
    /// It will be tried again.
    Requeue,
    /// It will not: it was rejected, its attempts are used up, or it is poison.
    Reject,
}

/// The message that an [`ErrorReport`] is about.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ReportedMessage {
    /// Its name.
    pub name: Option<String>,
    /// Its id.
    pub message_id: String,
    /// Its correlation id.
    pub correlation_id: Option<String>,
    /// The exchange that it was published to, unless it went straight to the queue.
    pub exchange: Option<String>,
    /// Its subject.
    pub subject: String,
    /// All its properties.
    pub properties: Properties,
    /// Its headers, as text.
    pub headers: BTreeMap<String, String>,
    /// The size of its body.
    pub body_bytes: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    body: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    body_base64: Option<String>,
}

impl ReportedMessage {
    /// The largest body that a report carries.
    pub const MAX_BODY_BYTES: usize = 256 << 10;

    /// The body, unless it is larger than [`Self::MAX_BODY_BYTES`].
    pub fn body(&self) -> Option<Vec<u8>> {
        let binary = || BASE64_STANDARD.decode(self.body_base64.as_ref()?).ok();
        self.body.clone().map(String::into_bytes).or_else(binary)
    }

    /// Decodes the message.
    pub fn decode<M: Message>(&self) -> Result<M, DecodeError> {
        let left_out = || DecodeError::new("the body was too large to be in the report");
        let mut envelope = Envelope::default();
        envelope.body = self.body().ok_or_else(left_out)?.into();
        envelope.name = self.name.as_deref().map(Text::from);
        envelope.properties = self.properties.clone();
        for (name, value) in &self.headers {
            envelope.headers.insert(name.as_str(), value.as_str());
        }
        M::decode(&envelope)
    }

    pub(crate) fn of(envelope: &Envelope) -> Self {
        let string = |text: &Option<Text>| text.as_deref().map(String::from);
        let body = Some(&envelope.body[..]).filter(|body| body.len() <= Self::MAX_BODY_BYTES);
        let text = body.and_then(|body| str::from_utf8(body).ok());
        Self {
            name: string(&envelope.name),
            message_id: envelope.message_id().into(),
            correlation_id: string(&envelope.properties.correlation_id),
            exchange: match &envelope.route.destination {
                Destination::Exchange(exchange) => Some(exchange.to_string()),
                Destination::Queue(_) => None,
            },
            subject: envelope.route.subject.to_string(),
            properties: envelope.properties.clone(),
            headers: envelope
                .headers
                .iter()
                .map(|(k, value)| (k.into(), value.describe()))
                .collect(),
            body_bytes: envelope.body.len(),
            body: text.map(String::from),
            body_base64: body.filter(|_| text.is_none()).map(|body| BASE64_STANDARD.encode(body)),
        }
    }
}

impl Message for ErrorReport {
    const DESCRIPTION: Description = Description {
        route: DefaultRoute::Exchange(Some("errors")),
        subject: "#",
        ..Description::DEFAULT
    };

    fn name() -> Text {
        Text::from_static("ErrorReport")
    }

    fn subject(&self) -> Result<Text> {
        Ok(Text::new())
    }

    fn encode_with(&self, envelope: &mut Envelope, codecs: &Codecs) -> Result<()> {
        write_body(envelope, codecs, self)
    }

    fn decode_with(envelope: &Envelope, codecs: &Codecs) -> Result<Self, DecodeError> {
        read_body(envelope, codecs)
    }
}

impl SerializeBody for ErrorReport {
    fn serialize_body<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.serialize(serializer)
    }
}
