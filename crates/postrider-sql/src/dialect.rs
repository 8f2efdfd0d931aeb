//! What differs between databases.

use std::time::Duration;

use async_trait::async_trait;
use postrider_core::Result;

/// One kind of database. Its futures are never dropped half way, as sqlx's are not safe to cancel.
#[async_trait]
pub trait Dialect: Send + Sync + 'static {
    const NAME: &str;
    const SQL: Statements;
    type Connection: Connection;

    /// A connection in a write transaction, which must be [finished](Connection::finish).
    async fn begin(&self) -> Result<Self::Connection>;

    /// A connection for reading, in no transaction.
    async fn reader(&self) -> Result<Self::Connection>;

    /// Returns when anyone may have committed since the last call, or else after `limit`.
    async fn changed(&self, limit: Duration) -> Result<()>;

    async fn close(&self);
}

#[async_trait]
pub trait Connection: Send {
    type Row: Row;

    /// Returns how many rows were changed.
    async fn execute(&mut self, sql: &str, arguments: &[Argument<'_>]) -> Result<u64>;

    async fn fetch(&mut self, sql: &str, arguments: &[Argument<'_>]) -> Result<Vec<Self::Row>>;

    /// Commits if `result` is `Ok`, and rolls back if not.
    async fn finish<T: Send>(self, result: Result<T>) -> Result<T>;

    /// The first column of the first row, or 0 if there is no row.
    async fn number(&mut self, sql: &str, arguments: &[Argument<'_>]) -> Result<i64> {
        self.fetch(sql, arguments).await?.first().map_or(Ok(0), |row| row.integer(0))
    }

    /// Runs `statement` over all the rows, followed each time by the `last` arguments.
    async fn execute_rows(
        &mut self,
        statement: &ManyRows,
        mut rows: &[[Argument<'_>; 5]],
        last: &[Argument<'_>],
    ) -> Result<()> {
        while !rows.is_empty() {
            // Few different sizes keep the prepared statements few.
            let count = if rows.len() <= 64 { rows.len() } else { rows.len().min(1024) / 64 * 64 };
            let (now, later) = rows.split_at(count);
            let values = vec![statement.row; count].join(",");
            let sql = [statement.before, &values, statement.after].concat();
            self.execute(&sql, &[now.as_flattened(), last].concat()).await?;
            rows = later;
        }
        Ok(())
    }
}

pub trait Row: Send + Sync {
    fn integer(&self, column: usize) -> Result<i64>;
    fn text(&self, column: usize) -> Result<&str>;
    fn bytes(&self, column: usize) -> Result<&[u8]>;
}

/// A bound value.
#[derive(Clone, Copy)]
pub enum Argument<'a> {
    Integer(i64),
    Text(&'a str),
    Bytes(&'a [u8]),
    /// A list of ids, as one value.
    Ids(&'a [i64]),
}

/// A statement that takes any number of rows of values.
pub struct ManyRows {
    pub before: &'static str,
    pub row: &'static str,
    pub after: &'static str,
}

/// A dialect's SQL. Each comment gives the arguments, then the result's columns. Times are
/// milliseconds since 1970 on the database's clock.
pub struct Statements {
    /// The script at index `n` takes the schema from version `n` to the next.
    pub migrations: &'static [&'static str],
    /// → whether the table of versions exists
    pub has_schema: &'static str,
    /// → version
    pub schema_version: &'static str,
    /// version
    pub set_schema_version: &'static str,
    /// → time
    pub now: &'static str,
    /// exchange, pattern, queue
    pub bind: &'static str,
    /// → a number that changes with the bindings
    pub bindings_version: &'static str,
    /// → exchange, pattern, queue
    pub bindings: &'static str,
    /// (queue, state, rank, position, envelope)…
    pub insert: ManyRows,
    /// lease, queue, length
    pub open_lease: &'static str,
    /// lease, length
    pub renew_lease: &'static str,
    /// lease
    pub delete_lease: &'static str,
    /// lease, queue, losses to add
    pub release_lease: &'static str,
    /// lease, queue, allowance → time, whether the lease exists, whether a message is due, another lease that
    /// has run out or else 0
    pub survey: &'static str,
    /// queue, time
    pub promote_due: &'static str,
    /// queue, lowest rank, highest rank, limit → `id size id size …`, in the order of delivery
    pub pick: &'static str,
    /// ids, lease
    pub take: &'static str,
    /// ids → id, rank, lost, envelope
    pub load: &'static str,
    /// ids, lease
    pub delete: &'static str,
    /// ids, lease
    pub release: &'static str,
    /// ids, lease
    pub isolate: &'static str,
    /// (id, state, rank, position, envelope)…, lease
    pub copy: ManyRows,
    /// queue → whether it has a suspect
    pub has_suspects: &'static str,
    /// leases → lease, milliseconds until its queue has something for it
    pub outlook: &'static str,
    /// queue → ready, delayed, running, dead
    pub counts: &'static str,
    /// queue, limit, skip → envelope
    pub dead_letters: &'static str,
}
