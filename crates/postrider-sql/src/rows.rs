//! How a message is laid out in its row.
//!
//! What `_position` holds depends on `_state`, so that one index serves every query:
//!
//! | `_state` | | `_position` |
//! |---|---|---|
//! | 2 | ready | [`READY_AT`] plus `_rank`, which is 9 less the priority, or 100 in the suspect lane |
//! | 3 | delayed | when it is due |
//! | 4 | running | its lease |
//! | 5 | dead | when it died |

use std::collections::BTreeMap;
use std::time::Duration;

use postrider_core::transport::Lane;
use postrider_core::{Cell, ColumnSpec, Envelope, Fingerprint, Result, Value};

use crate::dialect::{Connection, Dialect};
use crate::query::{Argument, Query, Tables};
use crate::store::{Store, millis};
use crate::unique;

/// It is as wide as a time and as a lease's id. SQLite then changes a row's state in place, where it
/// would otherwise write the whole envelope again.
pub const READY_AT: i64 = 100_000_000_000;

const READY: i64 = 2;
const DELAYED: i64 = 3;
const DEAD: i64 = 5;

/// A statement of several rows has this many bytes or parameters at most. MySQL's packets are
/// limited, and so are everyone's parameters.
pub const MAX_BYTES: usize = 4 << 20;
const MAX_PARAMETERS: usize = 6144;

/// Up to this many rows always have parameters enough in one statement.
pub const FEW_ROWS: usize = 64;

/// The range of `_rank` in a lane. The lowest is delivered first.
pub fn ranks(lane: Lane) -> [i64; 2] {
    match lane {
        Lane::Main => [0, Envelope::TOP_RANK.into()],
        Lane::Suspect => [100, 100],
    }
}

/// A message that is ready to be written to a row.
pub struct Stored {
    rank: i64,
    /// How long until it is ready. `None` for a dead letter.
    delay: Option<Duration>,
    envelope: Vec<u8>,
    pub cells: Vec<Cell>,
    pub unique: Option<Fingerprint>,
    /// When it expires, and so no longer stands for an equal message.
    until: i64,
}

impl Stored {
    pub fn new(envelope: &Envelope, delay: Option<Duration>) -> Self {
        let rank = (Envelope::TOP_RANK - envelope.rank()).into();
        let until =
            envelope.expires_at().and_then(|until| until.0.try_into().ok()).unwrap_or(i64::MAX);
        Self {
            rank,
            delay,
            envelope: envelope.to_bytes(),
            cells: envelope.columns.clone(),
            unique: None,
            until,
        }
    }

    /// Whether it can be stored without asking the database anything first.
    pub fn is_plain(&self) -> bool {
        self.delay == Some(Duration::ZERO)
            && self.unique.is_none()
            && !self.cells.iter().any(|cell| cell.column.indexed)
    }

    pub fn size(&self) -> usize {
        self.envelope.len()
    }

    pub fn value(&self, column: &ColumnSpec) -> &Value {
        let cell = self.cells.iter().find(|cell| cell.column.name == column.name);
        cell.map_or(&Value::Null, |cell| &cell.value)
    }

    fn place(&self, now: i64) -> [i64; 2] {
        match self.delay {
            Some(Duration::ZERO) => [READY, READY_AT + self.rank],
            // The clock is rounded, so one more millisecond keeps a message from being early.
            Some(delay) => [DELAYED, now.saturating_add(millis(delay)).saturating_add(1)],
            None => [DEAD, now],
        }
    }
}

/// Inserts each message into its queue, in order. Their columns must exist.
pub async fn insert<D: Dialect>(
    store: &Store<D>,
    connection: &mut D::Connection,
    rows: &[Placed<'_>],
) -> Result<()> {
    if rows.is_empty() {
        return Ok(());
    }
    let needs_time = rows.iter().any(|row| row.message.delay != Some(Duration::ZERO));
    let now =
        if needs_time { connection.number(store.query("SELECT {now}", &[])).await? } else { 0 };
    let cells = rows.iter().flat_map(|row| &row.message.cells);
    let mut columns = BTreeMap::new();
    columns.extend(cells.map(|cell| (&*cell.column.name, &cell.column)));
    let has_keys = rows.iter().any(|row| row.key.is_some());
    let key_columns =
        [true, rows.iter().any(|row| row.message.until < i64::MAX), D::SYNTAX.indexes_key_starts]
            .map(|is_needed| is_needed && has_keys);
    // Order counts only within a queue and a rank, and what is claimed together should share pages.
    let mut rows = rows.to_vec();
    rows.sort_by_key(|row| (row.queue, row.message.rank));
    let insertion =
        Insertion { rows: &rows, columns: columns.into_values().collect(), now, key_columns };
    store.database.insert(&store.tables, connection, insertion).await
}

/// A message, and the queue that it goes to.
#[derive(Clone, Copy)]
pub struct Placed<'a> {
    pub queue: &'a str,
    pub message: &'a Stored,
    /// A unique message's key in that queue.
    pub key: Option<Fingerprint>,
}

/// Rows that are about to be inserted.
pub struct Insertion<'a> {
    pub rows: &'a [Placed<'a>],
    /// The dequeue columns that any of them has.
    pub columns: Vec<&'a ColumnSpec>,
    now: i64,
    /// Which of the columns for a unique key are written.
    key_columns: [bool; 3],
}

impl<'a> Insertion<'a> {
    /// Adds the names of the table's columns.
    pub fn names(&self, query: &mut Query) {
        query.text("_queue, _state, _position, _rank, _size, _envelope");
        for name in self.for_keys(["_unique", "_unique_until", "_unique_start"]) {
            query.text(", ").text(name);
        }
        for column in &self.columns {
            query.text(", ").name(&column.name);
        }
    }

    /// A row's values, in the order of those names.
    pub fn values(&self, row: &'a Placed<'a>) -> impl Iterator<Item = Argument<'a>> {
        let Placed { queue, message, key } = row;
        let key = [
            key.as_ref().map_or(Argument::NoBytes, |key| Argument::Bytes(&key.0)),
            Argument::Integer(message.until),
            Argument::Integer(key.map_or(0, unique::start)),
        ];
        let [state, position] = message.place(self.now);
        let numbers = [state, position, message.rank, message.envelope.len() as i64];
        let cells =
            self.columns.iter().map(|column| Argument::Cell(column.kind, message.value(column)));
        [Argument::Text(queue)]
            .into_iter()
            .chain(numbers.map(Argument::Integer))
            .chain([Argument::Bytes(&message.envelope)])
            .chain(self.for_keys(key))
            .chain(cells)
    }

    fn for_keys<T>(&self, all: [T; 3]) -> impl Iterator<Item = T> + use<T> {
        all.into_iter()
            .zip(self.key_columns)
            .filter_map(|(one, is_written)| is_written.then_some(one))
    }

    pub fn statement(&self, tables: &'a Tables, rows: &'a [Placed<'a>]) -> Query<'a> {
        // So few may have no transaction around them, and must then undo a failure themselves.
        let undo = if self.rows.len() > FEW_ROWS { "{no_undo}" } else { "" };
        let mut query = tables.query("INSERT ", &[]);
        query.add(undo, &[]).add(" INTO {$messages} (", &[]);
        self.names(&mut query);
        query.text(") VALUES ").each(",", rows, |query, row| {
            query
                .text("(")
                .each(",", self.values(row), |query, value| _ = query.bind(value))
                .text(")");
        });
        query
    }

    /// Inserts the rows with as few statements as will hold them.
    pub async fn as_values(
        &self,
        tables: &'a Tables,
        connection: &mut impl Connection,
    ) -> Result<()> {
        let mut rows = self.rows;
        while let [first, ..] = rows {
            let most =
                rows.len().min(MAX_PARAMETERS.div_ceil(self.values(first).count()).max(FEW_ROWS));
            let mut bytes = 0;
            let fitting = rows[..most].iter().take_while(|row| {
                bytes += row.message.size();
                bytes <= MAX_BYTES
            });
            let count = fitting.count().max(1);
            // Few different sizes keep the prepared statements few.
            let (these, later) =
                rows.split_at(if count > FEW_ROWS { count / FEW_ROWS * FEW_ROWS } else { count });
            connection.execute(self.statement(tables, these)).await?;
            rows = later;
        }
        Ok(())
    }
}
