//! Refuses a key that is spelled almost as a field is. serde would pass it over, and the field would
//! silently be `None` or its default.

use postrider_core::codec::Codecs;
use postrider_core::{DecodeError, Envelope};
use serde::de::value::{BorrowedStrDeserializer, MapDeserializer, SeqDeserializer};
use serde::de::{self, DeserializeOwned, Deserializer, IntoDeserializer, Visitor};
use serde_json::{Error, Value};

/// How the errors of this check start. The second reading may fail in other ways, which say nothing.
const MISSPELLED: &str = "the key ";

/// Decodes a body, and then reads it again to compare its keys with the fields.
pub fn read_body<T: DeserializeOwned>(
    envelope: &Envelope,
    codecs: &Codecs,
) -> Result<T, DecodeError> {
    let json = envelope.body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&envelope.body);
    let checked = serde_json::from_slice(json).and_then(|json| T::deserialize(Checked(&json)));
    match checked.map_err(|error| error.to_string()) {
        Err(cause) if cause.starts_with(MISSPELLED) => {
            Err(DecodeError::new(format!("cannot decode the body: {cause}")))
        }
        _ => postrider_core::__private::read_body(envelope, codecs),
    }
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

#[derive(Clone, Copy)]
struct Checked<'a>(&'a Value);

fn are_alike(one: &str, other: &str) -> bool {
    let letters =
        |name| str::chars(name).filter(|letter| *letter != '_').flat_map(char::to_lowercase);
    letters(one).eq(letters(other))
}

impl<'de> Deserializer<'de> for Checked<'de> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.0 {
            Value::Array(items) => {
                visitor.visit_seq(SeqDeserializer::new(items.iter().map(Checked)))
            }
            Value::Object(entries) => visitor.visit_map(MapDeserializer::new(
                entries.iter().map(|(key, value)| (Key(key), Checked(value))),
            )),
            other => other.deserialize_any(visitor),
        }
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
                return Err(de::Error::custom(format_args!(
                    "{MISSPELLED}`{key}` must be spelled `{field}`"
                )));
            }
        }
        self.deserialize_any(visitor)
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
        self.0.deserialize_enum(name, variants, visitor)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf unit unit_struct seq tuple
        tuple_struct map identifier ignored_any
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
