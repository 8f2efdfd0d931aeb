//! Times and durations as headers. Times are RFC 3339 and durations ISO 8601.
//!
//! Each library's types are converted to jiff's, so that all share one text and one parser.

use std::fmt::Display;
use std::time::{Duration, SystemTime};

use jiff::{SignedDuration, Timestamp, civil};

use super::fields::parse;
use super::{HeaderForm, HeaderValue, Value};
use crate::Text;

/// A point in time, whichever library's type it is.
pub trait Instant: Sized {
    /// The same time as a jiff timestamp.
    fn to_jiff(&self) -> Result<Timestamp, String>;
    /// The same time as this type.
    fn from_jiff(timestamp: Timestamp) -> Result<Self, String>;
}

pub(crate) fn from_seconds(seconds: u64) -> Result<Timestamp, String> {
    Timestamp::from_second(i64::try_from(seconds).map_err(text)?).map_err(text)
}

fn text(error: impl Display) -> String {
    error.to_string()
}

fn timestamp(value: &Value) -> Result<Timestamp, String> {
    match value {
        Value::Integer(seconds) => Timestamp::from_second(*seconds).map_err(text),
        _ => parse(value),
    }
}

/// A date or a time of day. An AMQP timestamp gives its parts in UTC.
fn zoneless<T>(value: &Value) -> Result<T, String>
where
    T: std::str::FromStr<Err: Display> + From<civil::DateTime>,
{
    match value {
        Value::Timestamp(seconds) => {
            Ok(jiff::tz::Offset::UTC.to_datetime(from_seconds(*seconds)?).into())
        }
        _ => parse(value),
    }
}

/// Implements `HeaderValue` from an expression for the text and one for the value.
macro_rules! header {
    ($type:ty, $form:ident, |$this:ident| $write:expr, |$value:ident| $read:expr) => {
        impl HeaderValue for $type {
            const FORM: HeaderForm = HeaderForm::$form;

            fn to_header(&self) -> Result<Option<Text>, String> {
                let $this = self;
                Ok(Some(Text::display(&$write)))
            }

            fn from_header($value: &Value) -> Result<Self, String> {
                $read
            }
        }
    };
}

header!(Timestamp, Instant, |time| time, |value| timestamp(value));
header!(civil::DateTime, DateTime, |time| time, |value| zoneless(value));
header!(civil::Date, Date, |date| date, |value| zoneless(value));
header!(civil::Time, Time, |time| time, |value| zoneless(value));
header!(SignedDuration, Duration, |duration| duration, |value| parse(value));
header!(jiff::Span, Duration, |span| span, |value| parse(value));
#[cfg(feature = "jiff")]
header!(jiff::ZonedDateTime, Instant, |time| time, |value| parse(value).or_else(|cause| Ok(
    timestamp(value).map_err(|_| cause)?.to_zoned_datetime(jiff::tz::TimeZone::UTC)
)));

header!(SystemTime, Instant, |time| time.to_jiff()?, |value| Self::from_jiff(timestamp(value)?));
header!(
    Duration,
    Duration,
    |duration| SignedDuration::try_from(*duration).map_err(text)?,
    |value| Self::try_from(parse::<SignedDuration>(value)?).map_err(text)
);

impl Instant for Timestamp {
    fn to_jiff(&self) -> Result<Timestamp, String> {
        Ok(*self)
    }

    fn from_jiff(timestamp: Timestamp) -> Result<Self, String> {
        Ok(timestamp)
    }
}

impl Instant for SystemTime {
    fn to_jiff(&self) -> Result<Timestamp, String> {
        Timestamp::try_from(*self).map_err(text)
    }

    fn from_jiff(timestamp: Timestamp) -> Result<Self, String> {
        let distance = timestamp.as_duration().unsigned_abs();
        let time = if timestamp < Timestamp::UNIX_EPOCH {
            Self::UNIX_EPOCH.checked_sub(distance)
        } else {
            Self::UNIX_EPOCH.checked_add(distance)
        };
        time.ok_or_else(|| OUT_OF_RANGE.into())
    }
}

const OUT_OF_RANGE: &str = "it is out of range";

/// What `chrono` and `time` share: a time with an offset, and the parts of dates and times.
#[cfg(any(feature = "chrono", feature = "time"))]
mod parts {
    use jiff::tz::Offset;

    use super::*;

    pub fn with_offset(time: Timestamp, seconds_east: i32) -> Result<Text, String> {
        // RFC 3339 has no seconds in an offset, and rounding them would move the time.
        let offset = Offset::from_seconds(seconds_east - seconds_east % 60).map_err(text)?;
        Ok(Text::display(&time.display_with_offset(offset)))
    }

    /// The offset that the header's text has, or else 0.
    pub fn seconds_east(value: &Value) -> i32 {
        let pieces = value.as_str().and_then(|text| jiff::fmt::temporal::Pieces::parse(text).ok());
        pieces.and_then(|pieces| pieces.to_numeric_offset()).map_or(0, Offset::seconds)
    }

    pub fn date(year: i32, month: u32, day: u32) -> Result<civil::Date, String> {
        civil::Date::new(year.try_into().map_err(text)?, month as i8, day as i8).map_err(text)
    }

    pub fn time(hour: u32, minute: u32, second: u32, nanos: u32) -> Result<civil::Time, String> {
        civil::Time::new(hour as i8, minute as i8, second as i8, nanos as i32).map_err(text)
    }
}

#[cfg(feature = "chrono")]
mod chrono_types {
    use chrono::{
        DateTime, Datelike, FixedOffset, NaiveDate, NaiveDateTime, NaiveTime, TimeDelta, TimeZone,
        Timelike,
    };

    use super::*;

    impl<Zone: TimeZone> Instant for DateTime<Zone>
    where
        Self: From<DateTime<FixedOffset>>,
    {
        fn to_jiff(&self) -> Result<Timestamp, String> {
            let nanos = self.timestamp_subsec_nanos().min(999_999_999);
            Timestamp::new(self.timestamp(), nanos as i32).map_err(text)
        }

        fn from_jiff(timestamp: Timestamp) -> Result<Self, String> {
            let distance = delta(timestamp.as_duration())?;
            let time = DateTime::UNIX_EPOCH.checked_add_signed(distance).ok_or(OUT_OF_RANGE)?;
            Ok(time.fixed_offset().into())
        }
    }

    impl<Zone: TimeZone> HeaderValue for DateTime<Zone>
    where
        Self: From<DateTime<FixedOffset>>,
    {
        const FORM: HeaderForm = HeaderForm::Instant;

        fn to_header(&self) -> Result<Option<Text>, String> {
            let east = self.fixed_offset().offset().local_minus_utc();
            parts::with_offset(self.to_jiff()?, east).map(Some)
        }

        fn from_header(value: &Value) -> Result<Self, String> {
            let offset = FixedOffset::east_opt(parts::seconds_east(value)).ok_or(OUT_OF_RANGE)?;
            Ok(Self::from_jiff(timestamp(value)?)?.with_timezone(&offset).into())
        }
    }

    header!(NaiveDate, Date, |date| write_date(date)?, |value| read_date(zoneless(value)?));
    header!(NaiveTime, Time, |time| write_time(time)?, |value| read_time(zoneless(value)?));
    header!(
        NaiveDateTime,
        DateTime,
        |both| write_date(both)?.to_datetime(write_time(both)?),
        |value| {
            let both: civil::DateTime = zoneless(value)?;
            Ok(read_date(both.date())?.and_time(read_time(both.time())?))
        }
    );
    header!(
        TimeDelta,
        Duration,
        |span| SignedDuration::new(span.num_seconds(), span.subsec_nanos()),
        |value| delta(parse(value)?)
    );

    fn delta(duration: SignedDuration) -> Result<TimeDelta, String> {
        let nanos = TimeDelta::nanoseconds(duration.subsec_nanos().into());
        let seconds = TimeDelta::try_seconds(duration.as_secs());
        seconds.and_then(|seconds| seconds.checked_add(&nanos)).ok_or_else(|| OUT_OF_RANGE.into())
    }

    fn write_date(date: &impl Datelike) -> Result<civil::Date, String> {
        parts::date(date.year(), date.month(), date.day())
    }

    fn write_time(time: &impl Timelike) -> Result<civil::Time, String> {
        parts::time(time.hour(), time.minute(), time.second(), time.nanosecond())
    }

    fn read_date(date: civil::Date) -> Result<NaiveDate, String> {
        NaiveDate::from_ymd_opt(date.year().into(), date.month() as u32, date.day() as u32)
            .ok_or_else(|| OUT_OF_RANGE.into())
    }

    fn read_time(time: civil::Time) -> Result<NaiveTime, String> {
        Ok(NaiveTime::MIN + delta(time.duration_since(civil::Time::midnight()))?)
    }
}

#[cfg(feature = "time")]
mod time_types {
    use ::time::{Date, OffsetDateTime, PrimitiveDateTime, Time, UtcDateTime, UtcOffset};

    use super::*;

    impl Instant for OffsetDateTime {
        fn to_jiff(&self) -> Result<Timestamp, String> {
            Timestamp::from_nanosecond(self.unix_timestamp_nanos()).map_err(text)
        }

        fn from_jiff(timestamp: Timestamp) -> Result<Self, String> {
            Self::from_unix_timestamp_nanos(timestamp.as_nanosecond()).map_err(text)
        }
    }

    impl Instant for UtcDateTime {
        fn to_jiff(&self) -> Result<Timestamp, String> {
            OffsetDateTime::from(*self).to_jiff()
        }

        fn from_jiff(timestamp: Timestamp) -> Result<Self, String> {
            OffsetDateTime::from_jiff(timestamp).map(Self::from)
        }
    }

    header!(
        OffsetDateTime,
        Instant,
        |time| parts::with_offset(time.to_jiff()?, time.offset().whole_seconds())?,
        |value| {
            let offset = UtcOffset::from_whole_seconds(parts::seconds_east(value)).map_err(text)?;
            let time = Self::from_jiff(timestamp(value)?)?;
            time.checked_to_offset(offset).ok_or_else(|| OUT_OF_RANGE.into())
        }
    );
    header!(UtcDateTime, Instant, |time| time.to_jiff()?, |v| Self::from_jiff(timestamp(v)?));
    header!(Date, Date, |date| write_date(*date)?, |value| read_date(zoneless(value)?));
    header!(Time, Time, |time| write_time(*time)?, |value| Ok(read_time(zoneless(value)?)));
    header!(
        PrimitiveDateTime,
        DateTime,
        |both| write_date(both.date())?.to_datetime(write_time(both.time())?),
        |value| {
            let both: civil::DateTime = zoneless(value)?;
            Ok(read_date(both.date())?.with_time(read_time(both.time())))
        }
    );
    header!(
        ::time::Duration,
        Duration,
        |span| SignedDuration::new(span.whole_seconds(), span.subsec_nanoseconds()),
        |value| parse(value).map(duration)
    );

    fn duration(span: SignedDuration) -> ::time::Duration {
        ::time::Duration::new(span.as_secs(), span.subsec_nanos())
    }

    fn write_date(date: Date) -> Result<civil::Date, String> {
        parts::date(date.year(), u8::from(date.month()).into(), date.day().into())
    }

    fn write_time(time: Time) -> Result<civil::Time, String> {
        let (hour, minute, second, nanos) = time.as_hms_nano();
        parts::time(hour.into(), minute.into(), second.into(), nanos)
    }

    fn read_date(date: civil::Date) -> Result<Date, String> {
        Date::from_ordinal_date(date.year().into(), date.day_of_year() as u16).map_err(text)
    }

    fn read_time(time: civil::Time) -> Time {
        Time::MIDNIGHT + duration(time.duration_since(civil::Time::midnight()))
    }
}
