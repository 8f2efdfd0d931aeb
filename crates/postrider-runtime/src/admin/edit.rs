use std::collections::BTreeMap;

use postrider_core::Envelope;
use serde::Deserialize;

/// A change that a person makes to a message, as the CLI and the dashboard offer it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Edit {
    /// A new body. In place of one that was not text, it is taken for plain JSON.
    pub body: Option<String>,
    /// The headers to set, and with `None`, to remove.
    pub headers: BTreeMap<String, Option<String>>,
}

impl Edit {
    /// Makes the change. Columns stay as they are, also those that came from the body.
    pub fn apply(&self, envelope: &mut Envelope) {
        if let Some(body) = &self.body {
            let properties = &mut envelope.properties;
            if str::from_utf8(&envelope.body).is_err() {
                properties.content_type = Some("application/json".into());
            }
            // Whatever the old body's character set or compression, the new one is UTF-8.
            properties.content_encoding = None;
            properties.content_type = properties
                .content_type
                .as_deref()
                .and_then(|full| full.split(';').next())
                .map(Into::into);
            envelope.body = body.clone().into();
        }
        for (name, value) in &self.headers {
            match value {
                Some(value) => envelope.headers.insert(&**name, &**value),
                None => drop(envelope.headers.remove(name)),
            }
        }
    }
}
