//! Header values, to AMQP's types and back.

use lapin::types::{AMQPValue, DecimalValue, FieldTable};
use postrider_core::{Bytes, Headers, Value};

use crate::names::short;

pub fn text(text: &str) -> AMQPValue {
    AMQPValue::LongString(text.into())
}

pub fn number(number: u64) -> AMQPValue {
    AMQPValue::LongLongInt(number.try_into().unwrap_or(i64::MAX))
}

pub fn table<'a>(entries: impl IntoIterator<Item = (&'a str, AMQPValue)>) -> FieldTable {
    let entries = entries.into_iter().map(|(name, value)| (short(name), value));
    entries.collect::<std::collections::BTreeMap<_, _>>().into()
}

pub fn write_table(headers: &Headers) -> FieldTable {
    table(headers.iter().map(|(name, value)| (name, write(value))))
}

fn write(value: &Value) -> AMQPValue {
    match value {
        Value::Text(string) => text(string),
        Value::Bytes(bytes) => AMQPValue::ByteArray(bytes[..].into()),
        Value::Bool(yes) => AMQPValue::Boolean(*yes),
        Value::Integer(number) => AMQPValue::LongLongInt(*number),
        Value::Float(number) if number.is_finite() => AMQPValue::Double(*number),
        Value::Decimal { digits, scale } => {
            AMQPValue::DecimalValue(DecimalValue { scale: *scale, value: *digits })
        }
        Value::Timestamp(seconds) => AMQPValue::Timestamp(*seconds),
        Value::Array(values) => {
            AMQPValue::FieldArray(values.iter().map(write).collect::<Vec<_>>().into())
        }
        Value::Table(headers) => AMQPValue::FieldTable(write_table(headers)),
        Value::Null => AMQPValue::Void,
        // Erlang has no NaN or infinity, and some brokers drop the connection over one.
        other => text(&other.describe()),
    }
}

/// The entries whose names pass `keep`.
pub fn read_table(table: &FieldTable, keep: impl Fn(&str) -> bool) -> Headers {
    let kept = table.into_iter().filter(|(name, _)| keep(name.as_str()));
    Headers::from_entries(kept.map(|(name, value)| (name.as_str().into(), read(value))).collect())
}

pub fn read(value: &AMQPValue) -> Value {
    match value {
        AMQPValue::LongString(string) => str::from_utf8(string.as_bytes())
            .map_or_else(|_| Value::Bytes(Bytes::copy_from_slice(string.as_bytes())), Value::from),
        AMQPValue::ShortString(string) => string.as_str().into(),
        AMQPValue::ByteArray(bytes) => Value::Bytes(Bytes::copy_from_slice(bytes.as_slice())),
        AMQPValue::Boolean(yes) => Value::Bool(*yes),
        AMQPValue::ShortShortInt(number) => Value::Integer((*number).into()),
        AMQPValue::ShortShortUInt(number) => Value::Integer((*number).into()),
        AMQPValue::ShortInt(number) => Value::Integer((*number).into()),
        AMQPValue::ShortUInt(number) => Value::Integer((*number).into()),
        AMQPValue::LongInt(number) => Value::Integer((*number).into()),
        AMQPValue::LongUInt(number) => Value::Integer((*number).into()),
        AMQPValue::LongLongInt(number) => Value::Integer(*number),
        // Through its text, 0.1 stays 0.1 and does not become 0.10000000149.
        AMQPValue::Float(number) => Value::Float(number.to_string().parse().unwrap_or(f64::NAN)),
        AMQPValue::Double(number) => Value::Float(*number),
        AMQPValue::DecimalValue(number) => {
            Value::Decimal { digits: number.value, scale: number.scale }
        }
        AMQPValue::Timestamp(seconds) => Value::Timestamp(*seconds),
        AMQPValue::FieldArray(values) => Value::Array(values.into_iter().map(read).collect()),
        AMQPValue::FieldTable(table) => Value::Table(read_table(table, |_| true)),
        AMQPValue::Void => Value::Null,
    }
}
