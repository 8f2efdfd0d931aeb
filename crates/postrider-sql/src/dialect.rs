//! What differs between databases.

use std::any::Any;
use std::ops::DerefMut;
use std::time::Duration;

use async_trait::async_trait;
use postrider_core::{ColumnKind, Error, Result};

use crate::admin::estimate::Sampling;
use crate::admin::settings::Setting;
use crate::query::{Query, Tables};
use crate::rows::Insertion;

/// One kind of database.
#[async_trait]
pub trait Dialect: Send + Sync + 'static {
    const SYNTAX: &Syntax;
    /// The driver's connection, which may also be one of the user's.
    type Connection: Connection + Any;
    type Held: DerefMut<Target = Self::Connection> + Send;

    async fn begin(&self, access: Access) -> Result<Self::Held>;

    /// Commits, or after a `failure` rolls back.
    async fn finish(&self, held: Self::Held, failure: Option<&Error>) -> Result<()>;

    /// Stores new rows, with ids that rise in their order.
    async fn insert(
        &self,
        tables: &Tables,
        connection: &mut Self::Connection,
        rows: Insertion<'_>,
    ) -> Result<()> {
        rows.as_values(tables, connection).await
    }

    /// Tells this and other processes that a commit may have given their workers something to do.
    fn announce(&self) {}

    /// Returns when anyone may have committed since the last call, or else after `limit`.
    async fn changed(&self, limit: Duration) -> Result<()>;

    async fn close(&self);
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
    /// A write that is one insertion of [plain](crate::rows::Stored::is_plain) rows, and no more.
    Insert,
    /// A write that must not wait for the pools that other calls use.
    Renewal,
    /// A write that may take long.
    Schema,
}

#[async_trait]
pub trait Connection: Send {
    type Row: Row;

    fn is_in_transaction(&self) -> bool;

    /// Runs a statement that some databases cannot prepare.
    async fn command(&mut self, sql: &'static str) -> Result<()>;

    /// Returns how many rows were changed.
    async fn execute(&mut self, query: Query<'_>) -> Result<u64>;

    async fn fetch(&mut self, query: Query<'_>) -> Result<Vec<Self::Row>>;

    /// The first column of each row.
    async fn numbers(&mut self, query: Query<'_>) -> Result<Vec<i64>> {
        self.fetch(query).await?.iter().map(|row| row.integer(0)).collect()
    }

    /// The first column of the first row, or 0 if there is no row.
    async fn number(&mut self, query: Query<'_>) -> Result<i64> {
        Ok(self.numbers(query).await?.first().copied().unwrap_or(0))
    }
}

pub trait Row: Send + Sync + 'static {
    fn integer(&self, column: usize) -> Result<i64>;
    fn bytes(&self, column: usize) -> Result<&[u8]>;

    fn text(&self, column: usize) -> Result<&str> {
        Ok(str::from_utf8(self.bytes(column)?).unwrap_or_default())
    }
}

/// A database's SQL, where it differs from the others'. [`Query`] explains the templates.
pub struct Syntax {
    pub name: &'static str,
    /// The script at index `n` takes the schema from version `n` to the next.
    pub migrations: &'static [&'static str],
    /// What each `{fragment}` of a template stands for. One that is not here is empty.
    pub fragments: &'static [(&'static str, &'static str)],
    /// What goes around a name.
    pub quote: char,
    /// Whether parameters are `$1` and so on, and not `?`.
    pub numbers_parameters: bool,
    /// What goes around a list of ids that is bound as one value. With `None`, they are spelled out.
    pub id_list: Option<[&'static str; 2]>,
    pub column_type: fn(ColumnKind) -> &'static str,
    /// The kinds whose text must be cast to their type.
    pub casts: &'static [ColumnKind],
    /// schema or null, table → how many such tables there are
    pub has_table: &'static str,
    /// What keeps two processes from changing the schema at once, and what ends that.
    pub schema_lock: [Option<&'static str>; 2],
    /// Whether rows are found first and then taken by id. On MySQL, locking a range would also lock
    /// the row after it, which is the head of some other queue; on SQLite, it is quicker.
    pub takes_by_id: bool,
    /// What a transaction must run before it reads, if it is to write afterwards.
    pub write_lock: Option<&'static str>,
    /// What makes a change of the table give up soon if it has to wait, as all queues wait behind it.
    pub short_locks: Option<&'static str>,
    /// The most rows that are inserted by one statement which commits by itself.
    pub rows_without_transaction: usize,
    /// Whether unique keys are indexed by their [start](crate::unique::start) alone.
    pub indexes_key_starts: bool,
    /// Whether a list of keys can be bound as one value.
    pub has_arrays: bool,
    pub sampling: Sampling,
    pub settings: &'static [Setting],
    pub has_schemas: bool,
    pub has_partial_indexes: bool,
    pub has_transactional_ddl: bool,
    /// Whether work can be given up half way, by closing its connection.
    pub can_give_up: bool,
}

/// Implements `Connection` and `Row` for a sqlx driver. `$convert` converts its errors, and
/// `$ids` and `$keys` bind lists. `$spell_out` gives the text of a statement that must not be prepared.
macro_rules! driver {
    ($database:ty, $connection:ty, $row:ty, $convert:path, persistent: $persistent:literal, ids: $ids:expr, keys: $keys:expr $(, unprepared: $spell_out:path)?) => {
        const _: () = {
            use postrider_core::{ColumnKind, Result, Value};
            use sqlx::Database;
            use $crate::query::{Argument, Query};

            type Bound = sqlx::query::Query<'static, $database, <$database as Database>::Arguments>;

            // All SQL comes from our templates or the program's own clauses, and every value is bound.
            fn bound(query: Query<'_>) -> Bound {
                let unbound = sqlx::query(sqlx::AssertSqlSafe(query.sql))
                    .persistent($persistent && !query.is_one_off);
                query.arguments.into_iter().fold(unbound, |query, argument| match argument {
                    Argument::Integer(number) => query.bind(number),
                    Argument::Text(text) => query.bind(text),
                    Argument::Bytes(bytes) => query.bind(bytes),
                    Argument::NoBytes => query.bind(None::<&[u8]>),
                    Argument::Ids(ids) => query.bind($ids(ids)),
                    Argument::Keys(keys) => query.bind($keys(keys)),
                    Argument::Cell(_, Value::Integer(number)) => query.bind(*number),
                    Argument::Cell(_, Value::Float(number)) => query.bind(*number),
                    Argument::Cell(_, Value::Bool(yes)) => query.bind(*yes),
                    Argument::Cell(ColumnKind::Integer, _) => query.bind(None::<i64>),
                    Argument::Cell(ColumnKind::Float, _) => query.bind(None::<f64>),
                    Argument::Cell(ColumnKind::Bool, _) => query.bind(None::<bool>),
                    Argument::Cell(_, value) => query.bind(value.as_str()),
                })
            }

            #[async_trait::async_trait]
            impl $crate::dialect::Connection for $connection {
                type Row = $row;

                fn is_in_transaction(&self) -> bool {
                    sqlx::Connection::is_in_transaction(self)
                }

                async fn command(&mut self, sql: &'static str) -> Result<()> {
                    sqlx::Executor::execute(self, sqlx::raw_sql(sql))
                        .await
                        .map(drop)
                        .map_err($convert)
                }

                async fn execute(&mut self, query: Query<'_>) -> Result<u64> {
                    $(if let Some(sql) = $spell_out(self, &query) {
                        let done = sqlx::Executor::execute(self, sqlx::raw_sql(sqlx::AssertSqlSafe(sql)));
                        return Ok(done.await.map_err($convert)?.rows_affected());
                    })?
                    Ok(bound(query).execute(self).await.map_err($convert)?.rows_affected())
                }

                async fn fetch(&mut self, query: Query<'_>) -> Result<Vec<Self::Row>> {
                    $(if let Some(sql) = $spell_out(self, &query) {
                        let rows = sqlx::Executor::fetch_all(self, sqlx::raw_sql(sqlx::AssertSqlSafe(sql)));
                        return rows.await.map_err($convert);
                    })?
                    bound(query).fetch_all(self).await.map_err($convert)
                }
            }

            impl $crate::dialect::Row for $row {
                fn integer(&self, column: usize) -> Result<i64> {
                    sqlx::Row::try_get_unchecked(self, column).map_err($convert)
                }

                fn bytes(&self, column: usize) -> Result<&[u8]> {
                    sqlx::Row::try_get_unchecked(self, column).map_err($convert)
                }
            }
        };
    };
}

pub(crate) use driver;
