//! Moves struct fields into and out of headers, for generated code.

use std::fmt::Display;
use std::str::FromStr;

use postrider_syntax::quoted;

use super::Value;
use crate::{DecodeError, Envelope, Error, ErrorKind, Result, Text};

/// Sets the header `name` to what a field's conversion gave.
pub fn write_header(
    envelope: &mut Envelope,
    name: &'static str,
    text: Result<Option<impl Into<Text>>, String>,
) -> Result<()> {
    let text = text.map_err(|cause| {
        Error::new(ErrorKind::Encode, format!("cannot write the header `{name}`: {cause}"))
    })?;
    if let Some(text) = text {
        envelope.headers.insert(Text::from_static(name), text.into());
    }
    Ok(())
}

/// Reads the header `name` with `convert`, or asks `missing` if the message lacks it.
pub fn read_header<T>(
    envelope: &Envelope,
    name: &str,
    convert: impl FnOnce(&Value) -> Result<T, String>,
    missing: impl FnOnce() -> Option<T>,
) -> Result<T, DecodeError> {
    match envelope.headers.get(name) {
        None | Some(Value::Null) => {
            missing().ok_or_else(|| DecodeError::new(format!("the header `{name}` is missing")))
        }
        Some(value) => convert(value).map_err(|cause| {
            let shown = quoted(&value.describe());
            DecodeError::new(format!("cannot read the header `{name}` from {shown}: {cause}"))
        }),
    }
}

/// Calls `convert` on a field.
pub fn apply<T, R>(field: &T, convert: impl FnOnce(&T) -> R) -> R {
    convert(field)
}

/// Writes a field that is marked `text`.
pub fn display<T: Display>(value: &T) -> Text {
    Text::display(value)
}

/// Reads a field that is marked `text`.
pub fn parse<T: FromStr<Err: Display>>(value: &Value) -> Result<T, String> {
    parse_with(value, str::parse)
}

/// Reads a field with the `from_header` of the user's module.
pub fn parse_with<T, E: Display>(
    value: &Value,
    parse: impl FnOnce(&str) -> Result<T, E>,
) -> Result<T, String> {
    parse(&value.to_text()?).map_err(|error| error.to_string())
}

/// Finds which of a unit enum's `names` a header holds. An exact match wins over one in any case.
pub fn variant_index(value: &Value, names: &[&str]) -> Result<usize, String> {
    let text = value.to_text()?;
    let exact = names.iter().position(|name| *name == text);
    exact
        .or_else(|| names.iter().position(|name| name.eq_ignore_ascii_case(&text)))
        .ok_or_else(|| format!("expected one of: {}", names.join(", ")))
}
