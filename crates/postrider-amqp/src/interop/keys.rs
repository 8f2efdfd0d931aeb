//! Refuses a key that is spelled almost as a field is. serde would pass it over, and the field would
//! silently be `None` or its default.

use std::cell::Cell;

use postrider_core::__private::{Codecs, SerializeBody, read_body};
use postrider_core::{DecodeError, Envelope};
use serde::de::value::{BorrowedStrDeserializer, MapDeserializer, SeqDeserializer};
use serde::de::{self, DeserializeOwned, Deserializer, IntoDeserializer, Visitor};
use serde_json::{Error, Value};

use super::respell;

/// How the errors of this check start. The second reading may fail in other ways, which say nothing.
const MISSPELLED: &str = "the key ";

/// Compares the keys of a body with the fields of `B`, and then has `finish` make the message of it.
pub fn decode<B: DeserializeOwned, M: SerializeBody>(
    envelope: &Envelope,
    codecs: &Codecs,
    finish: impl Fn(B) -> Result<M, DecodeError>,
) -> Result<M, DecodeError> {
    let refuse = |cause| DecodeError::new(format!("cannot decode the body: {cause}"));
    let text = envelope.body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&envelope.body);
    let (json, has_hidden_fields) =
        (serde_json::from_slice(text).unwrap_or_default(), Cell::new(false));
    match B::deserialize(Checked(&json, &has_hidden_fields)).map_err(|error| error.to_string()) {
        Err(cause) if cause.starts_with(MISSPELLED) => return Err(refuse(cause)),
        Err(_) => has_hidden_fields.set(true),
        Ok(_) => {}
    }
    let message = finish(read_body(envelope, codecs)?)?;
    let understood = |json: &Value| {
        finish(B::deserialize(json).ok()?).ok()?.serialize_body(serde_json::value::Serializer).ok()
    };
    match has_hidden_fields.get().then(|| respell::lost_key(&json, understood)).flatten() {
        Some((key, field)) => Err(refuse(misspelled(&key, &field))),
        None => Ok(message),
    }
}

fn misspelled(key: &str, field: &str) -> String {
    format!("{MISSPELLED}`{key}` must be spelled `{field}`")
}

/// Fails if the header `name` is missing, and one that is spelled almost so is there.
pub fn check_header(envelope: &Envelope, name: &str) -> Result<(), DecodeError> {
    if envelope.headers.get(name).is_some() {
        return Ok(());
    }
    envelope.headers.iter().find(|(given, _)| are_alike(given, name)).map_or(
        Ok(()),
        |(given, _)| {
            Err(DecodeError::new(format!("the header `{given}` must be spelled `{name}`")))
        },
    )
}

/// The flag is set where a type takes a value without naming its fields, as enums and flattening do.
#[derive(Clone, Copy)]
struct Checked<'a>(&'a Value, &'a Cell<bool>);

pub(super) fn letters(name: &str) -> impl Iterator<Item = char> {
    name.chars().filter(|letter| *letter != '_').flat_map(char::to_lowercase)
}

pub(super) fn are_alike(one: &str, other: &str) -> bool {
    letters(one).eq(letters(other))
}

impl<'de> Checked<'de> {
    fn note_hidden_fields(self) {
        self.1.set(self.1.get() || self.0.is_object() || self.0.is_array());
    }

    fn visit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let inner = |value| Checked(value, self.1);
        match self.0 {
            Value::Array(items) => visitor.visit_seq(SeqDeserializer::new(items.iter().map(inner))),
            Value::Object(entries) => visitor.visit_map(MapDeserializer::new(
                entries.iter().map(|(key, value)| (Key(key), inner(value))),
            )),
            other => other.deserialize_any(visitor),
        }
    }
}

impl<'de> Deserializer<'de> for Checked<'de> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.note_hidden_fields();
        self.visit(visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        fields: &[&str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        for key in self
            .0
            .as_object()
            .into_iter()
            .flatten()
            .map(|(key, _)| key)
            .filter(|key| !fields.contains(&key.as_str()))
        {
            let is_meant = |field: &&&str| are_alike(field, key) && self.0.get(**field).is_none();
            if let Some(field) = fields.iter().find(is_meant) {
                return Err(de::Error::custom(misspelled(key, field)));
            }
        }
        self.visit(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.0.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        // By such a name, serde_json knows its own raw values.
        if name.starts_with('$') {
            self.0.deserialize_newtype_struct(name, visitor)
        } else {
            visitor.visit_newtype_struct(self)
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.note_hidden_fields();
        self.0.deserialize_enum(name, variants, visitor)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.visit(visitor)
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf unit unit_struct tuple
        tuple_struct map identifier
    }
}

impl<'de> IntoDeserializer<'de, Error> for Checked<'de> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

/// An object's key, which for a map may be a number or a boolean.
struct Key<'a>(&'a str);

impl<'de> Deserializer<'de> for Key<'de> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        serde_json::from_str::<Value>(self.0)?.deserialize_any(visitor)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_char<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_str(visitor)
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_borrowed_str(self.0)
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_str(visitor)
    }

    fn deserialize_identifier<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_str(visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        _: &[&str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_enum(BorrowedStrDeserializer::new(self.0))
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 bytes byte_buf option unit unit_struct
        seq tuple tuple_struct map struct ignored_any
    }
}

impl<'de> IntoDeserializer<'de, Error> for Key<'de> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}
