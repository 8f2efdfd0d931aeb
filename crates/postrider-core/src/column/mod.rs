//! Dequeue columns: values that are stored beside a message, so that consumers can filter on them.

mod condition;
mod filter;

use std::time::SystemTime;

use jiff::civil;
use uuid::Uuid;

pub use self::condition::{Comparison, Condition, Piece};
pub use self::filter::{Column, Filter, Operand};
use crate::{Envelope, Error, ErrorKind, HeaderValue, Result, Text, Value, limits};

/// The type of a column in the database.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ColumnKind {
    /// A signed integer of 64 bits.
    Integer,
    /// A finite double.
    Float,
    /// True or false.
    Bool,
    /// Text, which compares byte by byte.
    Text,
    /// A UUID.
    Uuid,
    /// A date.
    Date,
    /// A time of day, to the microsecond.
    Time,
    /// A date and time, to the microsecond. One with a zone is stored in UTC.
    Timestamp,
}

/// A column's name and type.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ColumnSpec {
    /// Its name.
    pub name: Text,
    /// Its type.
    pub kind: ColumnKind,
    /// Whether it has an index.
    pub indexed: bool,
}

/// One message's value in one column.
#[derive(Clone, Debug, PartialEq)]
pub struct Cell {
    /// The column.
    pub column: ColumnSpec,
    /// Null, a number, a boolean or text. Ids, dates and times are text that sorts as they do.
    pub value: Value,
}

/// A type that can be a column. `#[derive(HeaderValue)]` makes a unit enum one, stored by name.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a column",
    note = "a column is an integer, a float, text, a bool, a `Uuid`, a date or time, a unit enum that derives `HeaderValue`, or an `Option` of these"
)]
pub trait ColumnValue: HeaderValue {
    /// Its type in the database.
    #[doc(hidden)]
    const KIND: ColumnKind;
    /// What filters compare it with: the type itself, less any `Option`.
    #[doc(hidden)]
    type Plain: ColumnValue;
}

macro_rules! columns {
    ($($(#[$condition:meta])? $kind:ident: $type:ty;)+) => {$(
        $(#[$condition])?
        #[diagnostic::do_not_recommend]
        impl ColumnValue for $type {
            const KIND: ColumnKind = ColumnKind::$kind;
            type Plain = Self;
        }
    )+};
}

columns! {
    Integer: i8; Integer: i16; Integer: i32; Integer: i64; Integer: isize;
    Integer: u8; Integer: u16; Integer: u32; Integer: u64; Integer: usize;
    Float: f32; Float: f64; Bool: bool; Text: String; Uuid: Uuid;
    Timestamp: SystemTime; Timestamp: jiff::Timestamp; Timestamp: civil::DateTime;
    Date: civil::Date; Time: civil::Time;
    #[cfg(feature = "chrono")] Timestamp: chrono::DateTime<chrono::Utc>;
    #[cfg(feature = "chrono")] Timestamp: chrono::DateTime<chrono::FixedOffset>;
    #[cfg(feature = "chrono")] Timestamp: chrono::NaiveDateTime;
    #[cfg(feature = "chrono")] Date: chrono::NaiveDate;
    #[cfg(feature = "chrono")] Time: chrono::NaiveTime;
    #[cfg(feature = "time")] Timestamp: time::OffsetDateTime;
    #[cfg(feature = "time")] Timestamp: time::UtcDateTime;
    #[cfg(feature = "time")] Timestamp: time::PrimitiveDateTime;
    #[cfg(feature = "time")] Date: time::Date;
    #[cfg(feature = "time")] Time: time::Time;
}

#[diagnostic::do_not_recommend]
impl<T: ColumnValue> ColumnValue for Option<T> {
    const KIND: ColumnKind = T::KIND;
    type Plain = T::Plain;
}

impl ColumnKind {
    /// Every kind. A kind is stored as its place here.
    pub const ALL: [Self; 8] = [
        Self::Integer,
        Self::Float,
        Self::Bool,
        Self::Text,
        Self::Uuid,
        Self::Date,
        Self::Time,
        Self::Timestamp,
    ];

    /// The value for a header's text, if every database can hold it.
    fn value(self, text: Result<Option<Text>, String>) -> Result<Value, String> {
        let Some(text) = text? else { return Ok(Value::Null) };
        let in_range =
            |date: civil::Date| (date.year() >= 1).then_some(date).ok_or("it is before the year 1");
        let clock = |time: civil::Time| {
            let micros = time.subsec_nanosecond() / 1000;
            format!("{:02}:{:02}:{:02}.{micros:06}", time.hour(), time.minute(), time.second())
        };
        let unreadable = |error: jiff::Error| error.to_string();
        Ok(match self {
            Self::Integer => {
                Value::Integer(text.parse().map_err(|_| "it does not fit 64 signed bits")?)
            }
            Self::Float => Value::Float(
                text.parse().ok().filter(|n: &f64| n.is_finite()).ok_or("it is not finite")?,
            ),
            Self::Bool => Value::Bool(text == "true"),
            Self::Text if text.len() > limits::COLUMN_BYTES || text.contains('\0') => {
                return Err(format!("text is at most {} bytes, with no NUL", limits::COLUMN_BYTES));
            }
            Self::Text | Self::Uuid => text.into(),
            Self::Date => in_range(text.parse().map_err(unreadable)?)?.to_string().into(),
            Self::Time => clock(text.parse().map_err(unreadable)?).into(),
            Self::Timestamp => {
                let in_utc = text.parse().map(|time| jiff::tz::Offset::UTC.to_datetime(time));
                let time = in_utc.or_else(|_| text.parse()).map_err(unreadable)?;
                format!("{} {}", in_range(time.date())?, clock(time.time())).into()
            }
        })
    }
}

impl ColumnSpec {
    /// Fails if the column with this name that is `stored` already has another type.
    pub fn check_kind(&self, stored: ColumnKind) -> Result<()> {
        let Self { name, kind, .. } = self;
        if stored != *kind {
            return Err(Error::invalid(format!(
                "the column `{name}` is {stored:?} in this database, and {kind:?} here; all message \
                 types share their columns, so give this one another name with `#[column(\"..\")]`"
            )));
        }
        Ok(())
    }
}

impl Cell {
    /// The cell for a value. It fails if the name is invalid, or the column cannot hold the value.
    pub fn new<T: ColumnValue>(name: Text, indexed: bool, value: &impl Operand<T>) -> Result<Self> {
        postrider_syntax::name::check_column(&name).map_err(Error::invalid)?;
        let value = T::KIND.value(value.text()).map_err(|cause| {
            Error::new(
                ErrorKind::Encode,
                format!("the column `{name}` cannot hold this value: {cause}"),
            )
        })?;
        Ok(Self { column: ColumnSpec { name, kind: T::KIND, indexed }, value })
    }
}

impl Envelope {
    /// The message's value in the column `name`, unless that is null.
    pub fn column(&self, name: &str) -> Option<&Value> {
        let cell = self.columns.iter().find(|cell| cell.column.name == name)?;
        Some(&cell.value).filter(|value| **value != Value::Null)
    }

    /// Sets a column, in place of any with the same name.
    pub fn set_column(&mut self, cell: Cell) {
        self.columns.retain(|old| old.column.name != cell.column.name);
        self.columns.push(cell);
    }
}
