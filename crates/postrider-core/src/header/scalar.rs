//! Strings, numbers, ids and options as headers.

use std::borrow::Cow;
use std::num::NonZero;
use std::sync::Arc;

use uuid::Uuid;

use super::fields::parse;
use super::{HeaderForm, HeaderValue, Value};
use crate::Text;

macro_rules! displayed {
    ($form:ident, $write:expr, $read:expr => $($type:ty),+) => {$(
        impl HeaderValue for $type {
            const FORM: HeaderForm = HeaderForm::$form;

            fn to_header(&self) -> Result<Option<Text>, String> {
                Ok(Some($write(self)))
            }

            fn from_header(value: &Value) -> Result<Self, String> {
                $read(value)
            }
        }
    )+};
}

displayed!(Text, |text: &str| text.into(), string => String, Box<str>, Arc<str>, Cow<'static, str>, Text);
displayed!(Text, Text::display, parse => char);
displayed!(Integer, Text::display, number => i8, i16, i32, i64, i128, isize, u8, u16, u32, u64, u128, usize);
displayed!(Float, Text::display, number => f32, f64);
displayed!(Integer, Text::display, number => NonZero<u8>, NonZero<u16>, NonZero<u32>, NonZero<u64>, NonZero<usize>);
displayed!(Bool, Text::display, boolean => bool);
displayed!(Uuid, |id: &Uuid| Text::from(*id), uuid => Uuid);

fn string<T: From<String>>(value: &Value) -> Result<T, String> {
    Ok(value.to_text()?.into_owned().into())
}

fn number<T: std::str::FromStr<Err: std::fmt::Display>>(value: &Value) -> Result<T, String> {
    match value {
        Value::Timestamp(seconds) => parse(&seconds.to_string().into()),
        // 5.00 fits an integer, though its text does not.
        Value::Decimal { .. } => parse(value).or_else(|_| parse(&Value::Float(parse(value)?))),
        _ => parse(value),
    }
}

fn boolean(value: &Value) -> Result<bool, String> {
    match &*value.to_text()? {
        text if text == "1" || text.eq_ignore_ascii_case("true") => Ok(true),
        text if text == "0" || text.eq_ignore_ascii_case("false") => Ok(false),
        _ => Err("expected `true` or `false`".into()),
    }
}

fn uuid(value: &Value) -> Result<Uuid, String> {
    match value {
        Value::Bytes(bytes) => Uuid::from_slice(bytes).or_else(|_| parse(value)),
        _ => parse(value),
    }
}

impl<T: HeaderValue> HeaderValue for Option<T> {
    const FORM: HeaderForm = T::FORM;

    fn to_header(&self) -> Result<Option<Text>, String> {
        self.as_ref().map_or(Ok(None), T::to_header)
    }

    fn from_header(value: &Value) -> Result<Self, String> {
        T::from_header(value).map(Some)
    }

    fn when_missing() -> Option<Self> {
        Some(None)
    }

    fn to_number(&self) -> Option<i64> {
        self.as_ref()?.to_number()
    }

    fn from_number(number: i64) -> Option<Self> {
        T::from_number(number).map(Some)
    }
}
