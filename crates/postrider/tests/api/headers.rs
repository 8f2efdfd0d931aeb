use std::fmt::Debug;
use std::net::Ipv4Addr;
use std::time::{Duration, SystemTime};

use postrider::{HeaderValue, Message, Uuid, Value};

use crate::{assert_says, encoded, with_body};

#[track_caller]
fn check_text<T: HeaderValue + PartialEq + Debug>(value: T, text: &str) {
    assert_eq!(value.to_header(), Ok(Some(text.into())));
    assert_eq!(T::from_header(&text.into()), Ok(value));
}

#[derive(HeaderValue, Debug, PartialEq)]
enum Tier {
    Free,
    #[header("paid-plan")]
    Paid,
}

#[test]
fn values_are_written_as_text() {
    check_text(-5_i8, "-5");
    check_text(u128::MAX, "340282366920938463463374607431768211455");
    check_text(0.1_f32, "0.1");
    check_text(true, "true");
    check_text(Uuid::from_u128(10), "00000000-0000-0000-0000-00000000000a");
    check_text(Duration::from_millis(90_500), "PT1M30.5S");
    check_text(SystemTime::UNIX_EPOCH - Duration::from_millis(500), "1969-12-31T23:59:59.5Z");
    check_text(jiff::civil::date(2027, 1, 4), "2027-01-04");
    check_text(Tier::Free, "Free");
    check_text(Some(Tier::Paid), "paid-plan");
    assert!(Duration::MAX.to_header().is_err());
}

#[test]
fn values_are_read_from_any_type_that_fits() {
    let noon = SystemTime::UNIX_EPOCH + Duration::from_secs(43_200);
    let decimal = |digits, scale| Value::Decimal { digits, scale };
    assert_eq!(u8::from_header(&Value::Integer(7)), Ok(7));
    assert_eq!(u8::from_header(&Value::Float(7.0)), Ok(7));
    assert_eq!(u8::from_header(&decimal(700, 2)), Ok(7));
    assert_eq!(f64::from_header(&decimal(5, 3)), Ok(0.005));
    assert_eq!(String::from_header(&decimal(1990, 2)).unwrap(), "19.90");
    assert_eq!(String::from_header(&Value::Bytes("é".into())).unwrap(), "é");
    assert_eq!(bool::from_header(&"True".into()), Ok(true));
    assert_eq!(bool::from_header(&Value::Bool(false)), Ok(false));
    assert_eq!(Uuid::from_header(&Value::Bytes(vec![0; 16].into())), Ok(Uuid::nil()));
    assert_eq!(SystemTime::from_header(&Value::Timestamp(43_200)), Ok(noon));
    assert_eq!(SystemTime::from_header(&"1970-01-01T13:00:00+01:00".into()), Ok(noon));
    assert_eq!(Duration::from_header(&"2m".into()), Ok(Duration::from_secs(120)));
    assert_eq!(Tier::from_header(&"FREE".into()), Ok(Tier::Free));

    assert!(u8::from_header(&Value::Integer(256)).is_err());
    assert!(u8::from_header(&Value::Float(7.5)).is_err());
    assert!(String::from_header(&Value::Bytes(vec![0xff].into())).is_err());
    assert!(SystemTime::from_header(&Value::Timestamp(u64::MAX)).is_err());
    assert!(SystemTime::from_header(&"1970-01-01T13:00:00".into()).is_err(), "it has no zone");
    assert_says(Tier::from_header(&"gold".into()).unwrap_err(), "Free, paid-plan");
}

#[cfg(feature = "chrono")]
#[test]
fn chrono_types() {
    use chrono::{DateTime, NaiveDate, TimeDelta, Utc};
    let zoned = DateTime::parse_from_rfc3339("1969-06-01T08:00:00.25+05:30").unwrap();
    check_text(zoned, "1969-06-01T08:00:00.25+05:30");
    let read: DateTime<chrono::FixedOffset> =
        HeaderValue::from_header(&zoned.to_rfc3339().into()).unwrap();
    assert_eq!(read.offset(), zoned.offset());
    check_text(zoned.with_timezone(&Utc), "1969-06-01T02:30:00.25+00:00");
    check_text(zoned.naive_local(), "1969-06-01T08:00:00.25");
    check_text(zoned.time(), "08:00:00.25");
    check_text(NaiveDate::from_ymd_opt(2024, 2, 29).unwrap(), "2024-02-29");
    check_text(TimeDelta::milliseconds(-1500), "-PT1.5S");
    assert!(NaiveDate::MAX.to_header().is_err());
}

#[cfg(feature = "time")]
#[test]
fn time_types() {
    let instant = time::OffsetDateTime::from_unix_timestamp_nanos(86_400_250_000_000).unwrap();
    let zoned = instant.to_offset(time::UtcOffset::from_hms(-3, 0, 0).unwrap());
    check_text(zoned, "1970-01-01T21:00:00.25-03:00");
    check_text(time::UtcDateTime::from(instant), "1970-01-02T00:00:00.25Z");
    check_text(time::PrimitiveDateTime::new(zoned.date(), zoned.time()), "1970-01-01T21:00:00.25");
    check_text(instant.date(), "1970-01-02");
    check_text(time::Duration::milliseconds(-1500), "-PT1.5S");
}

#[cfg(feature = "jiff")]
#[test]
fn jiff_zoned_times() {
    let zoned = jiff::Timestamp::UNIX_EPOCH.to_zoned_datetime(jiff::tz::TimeZone::UTC);
    assert_eq!(HeaderValue::from_header(&Value::Timestamp(0)), Ok(zoned.clone()));
    check_text(zoned, "1970-01-01T00:00:00+00:00[UTC]");
}

mod commas {
    pub fn to_header(numbers: &[u8]) -> String {
        numbers.iter().map(u8::to_string).collect::<Vec<_>>().join(",")
    }

    pub fn from_header(text: &str) -> Result<Vec<u8>, std::num::ParseIntError> {
        text.split(',').map(str::parse).collect()
    }
}

fn nine() -> u8 {
    9
}

#[derive(Message, Debug, PartialEq)]
struct Request {
    #[header("x-peer", text)]
    peer: Ipv4Addr,
    #[header(text)]
    proxy: Option<Ipv4Addr>,
    #[header("hops", with = commas)]
    hops: Vec<u8>,
    #[header("extra", with = commas)]
    extra: Option<Vec<u8>>,
    #[header(default)]
    r#type: String,
    #[header("limit", default = nine)]
    limit: u8,
    #[header]
    #[serde(default = "nine")]
    depth: u8,
}

#[test]
fn fields_use_their_conversions_and_defaults() {
    let mut envelope = with_body("");
    envelope.headers.insert("x-peer", "127.0.0.1");
    envelope.headers.insert("hops", "1,2");
    envelope.headers.insert("limit", Value::Null);
    let request = Request::decode(&envelope).unwrap();
    let (peer, r#type) = (Ipv4Addr::LOCALHOST, String::new());
    assert_eq!(
        request,
        Request { peer, proxy: None, hops: vec![1, 2], extra: None, r#type, limit: 9, depth: 9 }
    );

    let written = encoded(&request).headers;
    let written: Vec<_> =
        written.iter().map(|(name, value)| format!("{name}={}", value.describe())).collect();
    assert_eq!(written, ["x-peer=127.0.0.1", "hops=1,2", "type=", "limit=9", "depth=9"]);

    envelope.headers.insert("extra", "1,x");
    assert_says(Request::decode(&envelope).unwrap_err(), "the header `extra` from \"1,x\"");
}
