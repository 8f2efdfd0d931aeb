use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use bytes::Bytes;

use super::Headers;
use crate::Text;

/// A header's value. Postrider writes text; the other kinds come from other AMQP clients.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Value {
    /// Text.
    Text(Text),
    /// Bytes, or a string that is not UTF-8.
    Bytes(Bytes),
    /// True or false.
    Bool(bool),
    /// An integer of any width.
    Integer(i64),
    /// A floating-point number.
    Float(f64),
    /// The number `digits / 10^scale`.
    Decimal {
        /// The digits, without the point.
        digits: u32,
        /// How many of them follow the point.
        scale: u8,
    },
    /// A time, in seconds since 1970.
    Timestamp(u64),
    /// A list of values.
    Array(Vec<Value>),
    /// Named values.
    Table(Headers),
    /// No value. A field reads it as a missing header.
    Null,
}

impl Value {
    /// The value, if it is text or bytes that are UTF-8.
    pub fn as_str(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            Self::Bytes(bytes) => str::from_utf8(bytes).ok(),
            _ => None,
        }
    }

    /// The value as the text that Postrider would have written for it.
    pub fn to_text(&self) -> Result<Cow<'_, str>, String> {
        Ok(match self {
            Self::Text(_) | Self::Bytes(_) => self.as_str().ok_or("it is not UTF-8")?.into(),
            Self::Bool(yes) => yes.to_string().into(),
            Self::Integer(number) => number.to_string().into(),
            Self::Float(number) => number.to_string().into(),
            Self::Decimal { digits, scale: 0 } => digits.to_string().into(),
            Self::Decimal { digits, scale } => {
                let mut text = format!("{digits:0width$}", width = usize::from(*scale) + 1);
                text.insert(text.len() - usize::from(*scale), '.');
                text.into()
            }
            Self::Timestamp(seconds) => super::time::from_seconds(*seconds)?.to_string().into(),
            Self::Array(_) => return Err("it is an array".into()),
            Self::Table(_) => return Err("it is a table".into()),
            Self::Null => return Err("it is null".into()),
        })
    }

    /// The value for people to read: its text if it has one, and else JSON with bytes in base64.
    pub fn describe(&self) -> String {
        self.to_text().map_or_else(|_| self.to_json().to_string(), Cow::into_owned)
    }

    /// How deeply arrays and tables nest in it: 0 for any other value.
    pub fn depth(&self) -> usize {
        let deepest = match self {
            Self::Array(values) => values.iter().map(Self::depth).max(),
            Self::Table(headers) => headers.iter().map(|(_, value)| value.depth()).max(),
            _ => None,
        };
        deepest.map_or(0, |depth| depth + 1)
    }

    // As in an AMQP table, the largest form that a header takes.
    pub(super) fn size(&self) -> usize {
        match self {
            Self::Text(text) => 5 + text.len(),
            Self::Bytes(bytes) => 5 + bytes.len(),
            Self::Array(values) => 5 + values.iter().map(Self::size).sum::<usize>(),
            Self::Table(headers) => 5 + headers.size(),
            _ => 9,
        }
    }

    fn to_json(&self) -> serde_json::Value {
        match self {
            Self::Bytes(bytes) => BASE64_STANDARD.encode(bytes).into(),
            Self::Array(values) => values.iter().map(Self::to_json).collect(),
            Self::Table(headers) => headers.iter().map(|(k, value)| (k, value.to_json())).collect(),
            scalar => scalar.to_text().ok().into(),
        }
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::Text(text.into())
    }
}

impl From<Text> for Value {
    fn from(text: Text) -> Self {
        Self::Text(text)
    }
}
