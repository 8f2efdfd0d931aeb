use std::cmp::Ordering;

use super::{Cell, ColumnSpec};
use crate::{Envelope, Value};

/// A [`Filter`](super::Filter) as transports see it.
///
/// It is true or false for each message, and never unknown: a comparison with a null is false.
#[derive(Clone, Debug, PartialEq)]
pub enum Condition {
    /// True for all messages, or for none.
    Always(bool),
    /// The column compares so with the cell's value.
    Compare(Comparison, Cell),
    /// The column has one of these values. There is at least one.
    In(ColumnSpec, Vec<Value>),
    /// The column is null.
    IsNull(ColumnSpec),
    /// Each of these holds.
    And(Vec<Condition>),
    /// One of these holds.
    Or(Vec<Condition>),
    /// This does not hold.
    Not(Box<Condition>),
    /// The user's own SQL.
    Sql(Vec<Piece>),
    /// A filter that could not be built, and why.
    Invalid(String),
}

/// A part of the user's own SQL.
#[derive(Clone, Debug, PartialEq)]
pub enum Piece {
    /// SQL, as it was written.
    Text(String),
    /// A parameter's name, and its value once it is bound.
    Parameter(String, Option<Cell>),
}

/// How a column is compared with a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Comparison {
    /// The operator in SQL.
    pub sql: &'static str,
    /// The orderings for which it holds.
    pub(super) holds: &'static [Ordering],
}

impl Condition {
    /// This condition and all that are inside it.
    pub fn parts(&self) -> Vec<&Self> {
        let inner = match self {
            Self::And(inner) | Self::Or(inner) => &inner[..],
            Self::Not(inner) => std::slice::from_ref(&**inner),
            _ => &[],
        };
        [self].into_iter().chain(inner.iter().flat_map(Self::parts)).collect()
    }

    /// Why it cannot be used, if it cannot.
    pub fn fault(&self) -> Option<String> {
        self.parts().into_iter().find_map(|part| match part {
            Self::Invalid(cause) => Some(cause.clone()),
            Self::Sql(pieces) => pieces.iter().find_map(|piece| match piece {
                Piece::Parameter(name, None) => {
                    Some(format!("the parameter `:{name}` is not bound"))
                }
                _ => None,
            }),
            _ => None,
        })
    }

    /// Whether it holds for a message. The user's own SQL never does here.
    pub fn holds_for(&self, envelope: &Envelope) -> bool {
        let order =
            |column: &ColumnSpec, wanted: &Value| match (envelope.column(&column.name)?, wanted) {
                (Value::Integer(found), Value::Integer(wanted)) => found.partial_cmp(wanted),
                (Value::Float(found), Value::Float(wanted)) => found.partial_cmp(wanted),
                (Value::Bool(found), Value::Bool(wanted)) => found.partial_cmp(wanted),
                (Value::Text(found), Value::Text(wanted)) => found.partial_cmp(wanted),
                _ => None,
            };
        match self {
            Self::Always(holds) => *holds,
            Self::Compare(how, cell) => {
                order(&cell.column, &cell.value).is_some_and(|o| how.holds.contains(&o))
            }
            Self::In(column, values) => {
                values.iter().any(|value| order(column, value) == Some(Ordering::Equal))
            }
            Self::IsNull(column) => envelope.column(&column.name).is_none(),
            Self::And(all) => all.iter().all(|inner| inner.holds_for(envelope)),
            Self::Or(any) => any.iter().any(|inner| inner.holds_for(envelope)),
            Self::Not(inner) => !inner.holds_for(envelope),
            Self::Sql(_) | Self::Invalid(_) => false,
        }
    }
}

/// Cuts a clause at its `:name` parameters. Quoted text and PostgreSQL's `::` have none.
pub(super) fn pieces(mut clause: &str) -> Vec<Piece> {
    let mut pieces = Vec::new();
    while let Some(at) = clause.find(['\'', '"', '`', ':']) {
        let (mark, after) = (char::from(clause.as_bytes()[at]), &clause[at + 1..]);
        let name_end =
            after.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(after.len());
        if mark == ':' && after.starts_with(|c: char| c.is_ascii_alphabetic()) {
            pieces.extend([
                Piece::Text(clause[..at].into()),
                Piece::Parameter(after[..name_end].into(), None),
            ]);
            clause = &after[name_end..];
            continue;
        }
        let skipped = match mark {
            ':' => usize::from(after.starts_with(':')),
            quote => after.find(quote).map_or(after.len(), |end| end + 1),
        };
        let (text, rest) = clause.split_at(at + 1 + skipped);
        pieces.push(Piece::Text(text.into()));
        clause = rest;
    }
    pieces.push(Piece::Text(clause.into()));
    pieces
}
