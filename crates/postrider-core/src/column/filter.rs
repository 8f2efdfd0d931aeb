use std::cmp::Ordering::{Equal, Greater, Less};
use std::fmt;
use std::marker::PhantomData;

use super::condition::{Comparison, Condition, Piece, pieces};
use super::{Cell, ColumnSpec, ColumnValue};
use crate::{Result, Text};

/// Picks which of a queue's messages a consumer takes. The others stay for other consumers.
///
/// Make one from `M::columns()`. A comparison with a null column is false, `ne` included.
#[must_use]
pub struct Filter<M>(Condition, PhantomData<fn(M)>);

/// A column of the message `M`, whose values have the type `T`.
pub struct Column<M, T> {
    name: Text,
    types: PhantomData<fn(M, T)>,
}

/// What a column of the type `T` can be compared with: a `T`, and for text also a `&str`.
#[diagnostic::on_unimplemented(message = "a column of `{T}` cannot be compared with `{Self}`")]
pub trait Operand<T> {
    #[doc(hidden)]
    fn text(&self) -> Result<Option<Text>, String>;
}

#[diagnostic::do_not_recommend]
impl<T: ColumnValue> Operand<T> for T {
    fn text(&self) -> Result<Option<Text>, String> {
        self.to_header()
    }
}

#[diagnostic::do_not_recommend]
impl Operand<String> for &str {
    fn text(&self) -> Result<Option<Text>, String> {
        Ok(Some((*self).into()))
    }
}

#[diagnostic::do_not_recommend]
impl Operand<String> for &String {
    fn text(&self) -> Result<Option<Text>, String> {
        Ok(Some(self.as_str().into()))
    }
}

impl<M> Filter<M> {
    /// Takes every message.
    pub fn all() -> Self {
        Self::of(Condition::Always(true))
    }

    /// Takes no message, and so pauses the consumer, with no query.
    pub fn none() -> Self {
        Self::of(Condition::Always(false))
    }

    /// A clause of your own, in the database's SQL, with `:name` for each [bound](Self::bind) value.
    pub fn sql(clause: impl AsRef<str>) -> Self {
        Self::of(Condition::Sql(pieces(clause.as_ref())))
    }

    /// Gives the parameter `:name` of a [clause](Self::sql) its value, which is never part of the SQL.
    pub fn bind<T: ColumnValue>(mut self, name: &str, value: impl Operand<T>) -> Self {
        let cell = match Cell::new("parameter".into(), false, &value) {
            Ok(cell) => cell,
            Err(error) => return Self::of(Condition::Invalid(format!("for `:{name}`, {error}"))),
        };
        let mut is_used = false;
        if let Condition::Sql(pieces) = &mut self.0 {
            for piece in pieces
                .iter_mut()
                .filter(|piece| matches!(piece, Piece::Parameter(n, _) if n == name))
            {
                (*piece, is_used) = (Piece::Parameter(name.into(), Some(cell.clone())), true);
            }
        }
        match self.0 {
            Condition::Invalid(_) => self,
            _ if is_used => self,
            _ => Self::of(Condition::Invalid(format!("the clause has no parameter `:{name}`"))),
        }
    }

    /// Takes what both take.
    pub fn and(self, other: Self) -> Self {
        Self::of(match (self.0, other.0) {
            (Condition::Always(false), _) | (_, Condition::Always(false)) => {
                Condition::Always(false)
            }
            (Condition::And(all), last) => Condition::And(all.into_iter().chain([last]).collect()),
            (first, last) => Condition::And(vec![first, last]),
        })
    }

    /// Takes what either takes.
    pub fn or(self, other: Self) -> Self {
        Self::of(match (self.0, other.0) {
            (Condition::Always(false), only) | (only, Condition::Always(false)) => only,
            (Condition::Or(any), last) => Condition::Or(any.into_iter().chain([last]).collect()),
            (first, last) => Condition::Or(vec![first, last]),
        })
    }

    /// Takes exactly what this leaves.
    #[expect(
        clippy::should_implement_trait,
        reason = "it reads best at the end of a chain, with no import"
    )]
    pub fn not(self) -> Self {
        Self::of(match self.0 {
            Condition::Always(holds) => Condition::Always(!holds),
            other => Condition::Not(other.into()),
        })
    }

    /// The filter as transports see it.
    pub fn into_condition(self) -> Condition {
        self.0
    }

    fn of(condition: Condition) -> Self {
        Self(condition, PhantomData)
    }
}

macro_rules! comparisons {
    ($($method:ident $sql:literal $holds:expr;)+) => {$(
        #[doc = concat!("The column is `", $sql, "` the value.")]
        pub fn $method(&self, value: impl Operand<T>) -> Filter<M> {
            self.filter(self.cell(&value).map(|cell| Condition::Compare(Comparison { sql: $sql, holds: &$holds }, cell)))
        }
    )+};
}

impl<M, T: ColumnValue> Column<M, T> {
    /// A column that is no field, but is set with `column` on a publish.
    pub fn named(name: impl Into<String>) -> Self {
        Self { name: name.into().into(), types: PhantomData }
    }

    comparisons! {
        eq "=" [Equal];
        ne "<>" [Less, Greater];
        lt "<" [Less];
        le "<=" [Less, Equal];
        gt ">" [Greater];
        ge ">=" [Greater, Equal];
    }

    /// The column is from `least` to `most`, both included.
    pub fn between(&self, least: impl Operand<T>, most: impl Operand<T>) -> Filter<M> {
        self.ge(least).and(self.le(most))
    }

    /// The column has one of the values.
    pub fn is_in(&self, values: impl IntoIterator<Item: Operand<T>>) -> Filter<M> {
        let values: Result<Vec<_>> =
            values.into_iter().map(|value| Ok(self.cell(&value)?.value)).collect();
        self.filter(values.map(|values| {
            if values.is_empty() {
                Condition::Always(false)
            } else {
                Condition::In(self.spec(), values)
            }
        }))
    }

    /// The column is `None`, or the message is older than the column.
    pub fn is_null(&self) -> Filter<M> {
        self.filter(Ok(Condition::IsNull(self.spec())))
    }

    fn spec(&self) -> ColumnSpec {
        ColumnSpec { name: self.name.clone(), kind: T::KIND, indexed: false }
    }

    fn cell(&self, value: &impl Operand<T>) -> Result<Cell> {
        Cell::new(self.name.clone(), false, value)
    }

    fn filter(&self, condition: Result<Condition>) -> Filter<M> {
        let named = postrider_syntax::name::check_column(&self.name);
        let condition = named.and_then(|()| condition.map_err(|error| error.to_string()));
        Filter::of(condition.unwrap_or_else(Condition::Invalid))
    }
}

impl<M> Clone for Filter<M> {
    fn clone(&self) -> Self {
        Self::of(self.0.clone())
    }
}

impl<M> fmt::Debug for Filter<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
