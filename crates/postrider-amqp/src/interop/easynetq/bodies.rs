//! Modules for `#[serde(with = "..")]`. Those for times and enums also take an `Option`.

use postrider_core::HeaderValue;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

use super::text;

fn write<S: Serializer>(
    value: &impl HeaderValue,
    serializer: S,
    translate: fn(&str) -> Result<String, String>,
) -> Result<S::Ok, S::Error> {
    let theirs = value.to_header().and_then(|ours| ours.as_deref().map(translate).transpose());
    theirs.map_err(ser::Error::custom)?.serialize(serializer)
}

fn read<'de, T: HeaderValue, D: Deserializer<'de>>(deserializer: D) -> Result<T, D::Error> {
    match Option::<String>::deserialize(deserializer)? {
        Some(theirs) => text::from_header(&theirs.into()).map_err(de::Error::custom),
        None => null(),
    }
}

fn null<T: HeaderValue, E: de::Error>() -> Result<T, E> {
    T::when_missing().ok_or_else(|| E::custom("it is null, and the field is no `Option`"))
}

/// A `TimeSpan`, such as `"1.02:03:04.5000000"`, as a duration of std, jiff, chrono or time.
pub mod time_span {
    use super::*;

    #[doc(hidden)]
    pub fn serialize<S: Serializer>(
        span: &impl HeaderValue,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        write(span, serializer, |ours| {
            ours.parse().map(text::write_time_span).map_err(|_| "it is no duration".into())
        })
    }

    #[doc(hidden)]
    pub fn deserialize<'de, T: HeaderValue, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<T, D::Error> {
        read(deserializer)
    }
}

/// A `DateTime` or `DateTimeOffset`, with or without a zone, as a time of std, jiff, chrono or time.
///
/// Where only one side has a zone, the other is taken for UTC.
pub mod date_time {
    use super::*;

    #[doc(hidden)]
    pub fn serialize<S: Serializer>(
        time: &impl HeaderValue,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        // With `+00:00`, a `DateTime` would become local time.
        write(time, serializer, |ours| {
            text::read_moment(ours).map(|moment| text::write_iso(moment).replace("+00:00", "Z"))
        })
    }

    #[doc(hidden)]
    pub fn deserialize<'de, T: HeaderValue, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<T, D::Error> {
        read(deserializer)
    }
}

/// An enum by its number, as a unit enum that derives `HeaderValue`, with .NET's discriminants.
pub mod number {
    use super::*;

    #[doc(hidden)]
    pub fn serialize<T: HeaderValue, S: Serializer>(
        variant: &T,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        match (variant.to_number(), T::FORM) {
            (number, postrider_core::__private::HeaderForm::Enum) => number.serialize(serializer),
            _ => Err(ser::Error::custom("it is no enum that derives `HeaderValue`")),
        }
    }

    #[doc(hidden)]
    pub fn deserialize<'de, T: HeaderValue, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<T, D::Error> {
        let Some(number) = Option::deserialize(deserializer)? else { return null() };
        T::from_number(number)
            .ok_or_else(|| de::Error::custom(format_args!("no variant has the number {number}")))
    }
}

/// A `decimal`, digit for digit, as a `String` or any type that reads and displays a number.
///
/// A field that may be null needs [`decimal::option`].
pub mod decimal {
    use std::fmt::Display;
    use std::str::FromStr;

    use serde_json::value::RawValue;

    use super::*;

    fn is_number(raw: &RawValue) -> bool {
        raw.get().starts_with(|first: char| first == '-' || first.is_ascii_digit())
    }

    fn parse<T: FromStr<Err: Display>, E: de::Error>(raw: &RawValue) -> Result<T, E> {
        if is_number(raw) {
            raw.get().parse().map_err(E::custom)
        } else {
            Err(E::custom("expected a number"))
        }
    }

    #[doc(hidden)]
    pub fn serialize<S: Serializer>(
        number: &impl Display,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        let raw = RawValue::from_string(number.to_string()).ok().filter(|raw| is_number(raw));
        raw.ok_or_else(|| ser::Error::custom("it is no number"))?.serialize(serializer)
    }

    #[doc(hidden)]
    pub fn deserialize<'de, T: FromStr<Err: Display>, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<T, D::Error> {
        parse(&Box::<RawValue>::deserialize(deserializer)?)
    }

    /// A `decimal?`, as an `Option`.
    pub mod option {
        use super::*;

        #[doc(hidden)]
        pub fn serialize<S: Serializer>(
            number: &Option<impl Display>,
            serializer: S,
        ) -> Result<S::Ok, S::Error> {
            match number {
                Some(number) => super::serialize(number, serializer),
                None => serializer.serialize_none(),
            }
        }

        #[doc(hidden)]
        pub fn deserialize<'de, T: FromStr<Err: Display>, D: Deserializer<'de>>(
            deserializer: D,
        ) -> Result<Option<T>, D::Error> {
            Option::<Box<RawValue>>::deserialize(deserializer)?.as_deref().map(parse).transpose()
        }
    }
}

/// A `byte[]`, in base64, as a `Vec<u8>` or `Bytes`. Null is read as no bytes.
pub mod base64 {
    use ::base64::prelude::{BASE64_STANDARD, Engine as _};

    use super::*;

    #[doc(hidden)]
    pub fn serialize<S: Serializer>(
        bytes: &impl AsRef<[u8]>,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        BASE64_STANDARD.encode(bytes).serialize(serializer)
    }

    #[doc(hidden)]
    pub fn deserialize<'de, T: From<Vec<u8>>, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<T, D::Error> {
        let text: String = super::null_as_default::deserialize(deserializer)?;
        BASE64_STANDARD.decode(text).map(T::from).map_err(de::Error::custom)
    }
}

/// A list, map or string that .NET may leave null, as an empty one.
pub mod null_as_default {
    use super::*;

    #[doc(hidden)]
    pub fn serialize<S: Serializer>(
        value: &impl Serialize,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        value.serialize(serializer)
    }

    #[doc(hidden)]
    pub fn deserialize<'de, T: Default + Deserialize<'de>, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<T, D::Error> {
        Ok(Option::deserialize(deserializer)?.unwrap_or_default())
    }
}
