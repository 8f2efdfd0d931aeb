//! Values as .NET's invariant `TypeConverter`s have them. Each is translated from or to the text of
//! Postrider's own headers, so that the types of every time library are covered at once.

use std::fmt::Display;

use jiff::SignedDuration;
use jiff::civil::{Date, DateTime, Time};
use jiff::fmt::temporal::Pieces;
use jiff::tz::Offset;
use postrider_core::__private::HeaderForm;
use postrider_core::{HeaderValue, Text, Value};

const TICK_NANOS: i32 = 100;
const DAY: u64 = 86_400;

/// A time as its clock shows it, and that clock's offset if it is known.
type Moment = (DateTime, Option<Offset>);

/// Writes a bound field as .NET reads it.
pub fn to_header<T: HeaderValue>(value: &T) -> Result<Option<Text>, String> {
    value.to_header()?.map(|ours| translate(T::FORM, ours)).transpose()
}

pub(super) fn translate(form: HeaderForm, ours: Text) -> Result<Text, String> {
    Ok(match form {
        HeaderForm::Bool => if ours == "true" { "True" } else { "False" }.into(),
        HeaderForm::Float => write_float(&ours)?.into(),
        HeaderForm::Duration => write_time_span(ours.parse().map_err(text)?).into(),
        HeaderForm::Instant | HeaderForm::DateTime => write_moment(read_moment(&ours)?).into(),
        _ => ours,
    })
}

/// Reads a bound field as .NET writes it.
pub fn from_header<T: HeaderValue>(value: &Value) -> Result<T, String> {
    let (Some(theirs), false) = (value.as_str().map(str::trim), T::FORM == HeaderForm::Text) else {
        return T::from_header(value);
    };
    if let Some(none) = T::when_missing().filter(|_| theirs.is_empty()) {
        return Ok(none);
    }
    let ours = match T::FORM {
        HeaderForm::Integer => read_integer(theirs)?,
        HeaderForm::Duration => read_time_span(theirs)?.to_string(),
        HeaderForm::Instant => write_iso(
            read_moment(theirs).map(|(time, offset)| (time, offset.or(Some(Offset::UTC))))?,
        ),
        HeaderForm::DateTime => in_utc(read_moment(theirs)?)?.to_string(),
        HeaderForm::Date => read_moment(theirs)?.0.date().to_string(),
        HeaderForm::Enum => match theirs.parse() {
            Ok(number) => {
                return T::from_number(number)
                    .ok_or_else(|| format!("no variant has the number {number}"));
            }
            Err(_) => theirs.into(),
        },
        _ => theirs.into(),
    };
    T::from_header(&ours.into())
}

fn text(error: impl Display) -> String {
    error.to_string()
}

fn read_integer(theirs: &str) -> Result<String, String> {
    match ["0x", "0X", "#"].into_iter().find_map(|prefix| theirs.strip_prefix(prefix)) {
        Some(hexadecimal) => {
            u64::from_str_radix(hexadecimal, 16).map(|number| number.to_string()).map_err(text)
        }
        None => Ok(theirs.into()),
    }
}

fn write_float(ours: &str) -> Result<String, String> {
    let scientific = format!("{:e}", ours.parse::<f64>().map_err(text)?);
    let parts = scientific
        .split_once('e')
        .and_then(|(digits, power)| Some((digits, power.parse::<i32>().ok()?)));
    Ok(match parts {
        Some((digits, power @ (..-4 | 17..))) => format!("{digits}E{power:+03}"),
        _ => ours.replace("inf", "Infinity"),
    })
}

/// `[-][d.]hh:mm:ss[.fffffff]`. .NET refuses more digits.
pub fn write_time_span(span: SignedDuration) -> String {
    let (seconds, ticks) = (span.as_secs().unsigned_abs(), span.subsec_nanos().abs() / TICK_NANOS);
    let sign = if span.is_negative() { "-" } else { "" };
    let days = if seconds >= DAY { format!("{}.", seconds / DAY) } else { String::new() };
    let fraction = if ticks > 0 { format!(".{ticks:07}") } else { String::new() };
    format!(
        "{sign}{days}{:02}:{:02}:{:02}{fraction}",
        seconds % DAY / 3600,
        seconds % 3600 / 60,
        seconds % 60
    )
}

/// As in .NET, a lone number is days, and so is the first of three if it cannot be an hour.
pub fn read_time_span(theirs: &str) -> Result<SignedDuration, String> {
    let read = || {
        let unsigned = theirs.strip_prefix('-').unwrap_or(theirs);
        let parts: Vec<_> = unsigned.split(':').collect();
        let (days, hours) = parts[0].split_once('.').unwrap_or(("0", parts[0]));
        let (days, hours, minutes, seconds) = match parts[..] {
            [days] => (days, "0", "0", "0"),
            [days, hours, minutes] if days.parse::<u32>().is_ok_and(|days| days > 23) => {
                (days, hours, minutes, "0")
            }
            [_, minutes] => (days, hours, minutes, "0"),
            [_, minutes, seconds] => (days, hours, minutes, seconds),
            _ => return None,
        };
        let (seconds, fraction) = seconds.split_once('.').unwrap_or((seconds, "0"));
        let below = |digits: &str, limit| {
            digits
                .parse::<u32>()
                .ok()
                .filter(|number| *number < limit && !digits.starts_with('+'))
                .map(i64::from)
        };
        let whole = below(days, 10_675_200)? * DAY.cast_signed()
            + below(hours, 24)? * 3600
            + below(minutes, 60)? * 60
            + below(seconds, 60)?;
        let ticks =
            below(&format!("{fraction:0<7}"), 10_000_000).filter(|_| fraction.len() <= 7)?;
        let span = SignedDuration::new(whole, i32::try_from(ticks).ok()? * TICK_NANOS);
        Some(if unsigned == theirs { span } else { -span })
    };
    read().ok_or_else(|| "expected a TimeSpan, such as 1.02:03:04.5".into())
}

/// .NET's own text has no fraction of a second, so a time that has one is written as ISO 8601,
/// which it reads too. An instant keeps its offset: without it, .NET would take it for local time.
fn write_moment(moment @ (time, offset): Moment) -> String {
    let written = match time.time() {
        clock if clock.subsec_nanosecond() != 0 => return write_iso(moment),
        clock if clock == Time::midnight() => time.date().to_string(),
        _ => time.strftime("%m/%d/%Y %H:%M:%S").to_string(),
    };
    offset.map_or(written.clone(), |offset| format!("{written} {}", write_offset(offset)))
}

pub fn write_iso((time, offset): Moment) -> String {
    let written = format!("{time:.7}");
    let written = written.trim_end_matches('0').trim_end_matches('.');
    format!("{written}{}", offset.map(write_offset).unwrap_or_default())
}

fn write_offset(offset: Offset) -> String {
    let minutes = offset.seconds().abs() / 60;
    format!(
        "{}{:02}:{:02}",
        if offset.is_negative() { '-' } else { '+' },
        minutes / 60,
        minutes % 60
    )
}

/// The empty text is `MinValue`.
pub fn read_moment(theirs: &str) -> Result<Moment, String> {
    if theirs.is_empty() {
        return Ok((jiff::civil::date(1, 1, 1).into(), None));
    }
    if theirs.starts_with(char::is_alphabetic) {
        return jiff::fmt::rfc2822::parse(theirs)
            .map(|time| (time.datetime(), Some(time.offset())))
            .map_err(text);
    }
    let (rest, offset) = theirs
        .rsplit_once(' ')
        .filter(|(_, offset)| offset.starts_with(['+', '-']))
        .unwrap_or((theirs, ""));
    let (date, clock) = rest.split_once([' ', 'T', 't']).unwrap_or((rest, "00:00:00"));
    let date = if date.contains('/') {
        Date::strptime("%m/%d/%Y", date)
    } else {
        Date::strptime("%Y-%m-%d", date)
    };
    let iso = format!("{}T{clock}{offset}", date.map_err(text)?);
    let pieces = Pieces::parse(&iso).map_err(text)?;
    Ok((pieces.date().to_datetime(pieces.time().unwrap_or_default()), pieces.to_numeric_offset()))
}

fn in_utc((time, offset): Moment) -> Result<DateTime, String> {
    time.checked_sub(SignedDuration::from_secs(offset.map_or(0, Offset::seconds).into()))
        .map_err(text)
}
