use bytes::Bytes;

use super::{DefaultRoute, Description, Message};
use crate::codec::Codecs;
use crate::{DecodeError, Envelope, Headers, Properties, Result, Text, Value};

/// Bytes or text with headers, for when there is no struct. Its handlers take every message of
/// their queue that has no typed handler.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct RawMessage {
    /// The name that it travels under. With none, it goes to a queue's only type.
    pub name: Option<Text>,
    /// Its broker properties.
    pub properties: Properties,
    /// Its headers.
    pub headers: Headers,
    /// Its body, which is never decoded.
    pub body: Bytes,
}

impl RawMessage {
    /// A message of these bytes, with no content type.
    pub fn bytes(body: impl Into<Bytes>) -> Self {
        Self { body: body.into(), ..Self::default() }
    }

    /// A message of this text, with the content type `text/plain`.
    pub fn text(body: impl Into<String>) -> Self {
        Self::bytes(body.into()).content_type("text/plain")
    }

    /// Sets the name that it travels under.
    #[must_use]
    pub fn named(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into().into());
        self
    }

    /// Sets the content type.
    #[must_use]
    pub fn content_type(mut self, content_type: impl Into<String>) -> Self {
        self.properties.content_type = Some(content_type.into().into());
        self
    }

    /// Sets a header.
    #[must_use]
    pub fn header(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.headers.insert(name.into(), value);
        self
    }

    /// The body, if it is UTF-8.
    pub fn as_text(&self) -> Option<&str> {
        str::from_utf8(&self.body).ok()
    }
}

impl Message for RawMessage {
    const DESCRIPTION: Description =
        Description { route: DefaultRoute::Open, ..Description::DEFAULT };

    fn name() -> Text {
        Text::from_static("RawMessage")
    }

    fn is_untyped() -> bool {
        true
    }

    fn encode_with(&self, envelope: &mut Envelope, _: &Codecs) -> Result<()> {
        Self {
            name: envelope.name,
            properties: envelope.properties,
            headers: envelope.headers,
            body: envelope.body,
        } = self.clone();
        Ok(())
    }

    fn decode_with(envelope: &Envelope, _: &Codecs) -> Result<Self, DecodeError> {
        let Envelope { name, properties, headers, body, .. } = envelope.clone();
        Ok(Self { name, properties, headers, body })
    }
}
