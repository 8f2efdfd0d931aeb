//! Reads the values that are written as text.

use std::str::FromStr;
use std::time::Duration;

use postrider_syntax::time;
use serde::de::{Deserialize, Deserializer, Error};

/// A variable's number is text. The library would read that, but would also round 2.5 and count `true`.
pub fn count<'de, D: Deserializer<'de>, T: FromStr>(from: D) -> Result<Option<T>, D::Error> {
    let Some(value) = Option::<serde_json::Value>::deserialize(from)? else { return Ok(None) };
    let count = value.to_string().trim_matches(['"', ' ']).parse();
    count.map(Some).map_err(|_| D::Error::custom(format!("{value} is not a count")))
}

pub fn duration<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Duration>, D::Error> {
    read(from, time::duration)
}

pub fn rate<'de, D: Deserializer<'de>>(from: D) -> Result<Option<(u32, Duration)>, D::Error> {
    read(from, time::rate)
}

fn read<'de, D: Deserializer<'de>, T>(
    from: D,
    parse: fn(&str) -> Result<T, String>,
) -> Result<Option<T>, D::Error> {
    Option::<String>::deserialize(from)?
        .map(|text| parse(&text).map_err(D::Error::custom))
        .transpose()
}
