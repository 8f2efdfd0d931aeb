//! Any value is refused, or is read as something whose text reads back as the same.
#![no_main]

use postrider_core::{HeaderValue, Uuid, Value};

fn check<T: HeaderValue>(value: &Value) {
    let Ok(read) = T::from_header(value) else { return };
    let Ok(Some(text)) = read.to_header() else { return };
    let again = T::from_header(&text.clone().into());
    let name = std::any::type_name::<T>();
    assert_eq!(again.and_then(|again| again.to_header()), Ok(Some(text)), "{name} of {value:?}");
}

macro_rules! check_each {
    ($value:expr; $($type:ty),+) => { $(check::<$type>($value);)+ };
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((kind, rest)) = input.split_first() else { return };
    let number = rest.first_chunk().map_or(0, |bytes| u64::from_le_bytes(*bytes));
    let value = match kind {
        b'i' => Value::Integer(number.cast_signed()),
        b'f' => Value::Float(f64::from_bits(number)),
        b't' => Value::Timestamp(number),
        b'd' => Value::Decimal { digits: (number >> 8) as u32, scale: number as u8 },
        _ => Value::Bytes(rest.to_vec().into()),
    };
    check_each!(&value; String, char, bool, u8, i64, u128, f32, f64, Uuid);
    check_each!(&value; std::time::SystemTime, std::time::Duration);
    check_each!(&value; jiff::Timestamp, jiff::SignedDuration, jiff::Span, jiff::ZonedDateTime);
    check_each!(&value; jiff::civil::Date, jiff::civil::Time, jiff::civil::DateTime);
    check_each!(&value; chrono::DateTime<chrono::Utc>, chrono::DateTime<chrono::FixedOffset>);
    check_each!(&value; chrono::NaiveDate, chrono::NaiveTime, chrono::NaiveDateTime);
    check_each!(&value; chrono::TimeDelta, time::Duration, time::OffsetDateTime, time::UtcDateTime);
    check_each!(&value; time::Date, time::Time, time::PrimitiveDateTime);
});
