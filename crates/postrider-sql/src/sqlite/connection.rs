use std::fmt::Write;

use async_trait::async_trait;
use postrider_core::{Error, ErrorKind, Result};
use sqlx::query::Query;
use sqlx::sqlite::{SqliteArguments, SqliteRow};
use sqlx::{AssertSqlSafe, Row as _, SqliteConnection};
use tokio::sync::OwnedMappedMutexGuard;

use crate::dialect::{Argument, Connection, Row};

/// The use of one of the file's two connections.
pub struct Held(pub OwnedMappedMutexGuard<Option<SqliteConnection>, SqliteConnection>);

#[async_trait]
impl Connection for Held {
    type Row = SqliteRow;

    async fn execute(&mut self, sql: &str, arguments: &[Argument<'_>]) -> Result<u64> {
        Ok(query(sql, arguments).execute(&mut *self.0).await.map_err(convert)?.rows_affected())
    }

    async fn fetch(&mut self, sql: &str, arguments: &[Argument<'_>]) -> Result<Vec<SqliteRow>> {
        query(sql, arguments).fetch_all(&mut *self.0).await.map_err(convert)
    }

    async fn finish<T: Send>(mut self, result: Result<T>) -> Result<T> {
        let result = match result {
            Ok(value) => self
                .execute("COMMIT", &[])
                .await
                .map(|_| value)
                .map_err(Error::with_unknown_outcome),
            Err(error) => Err(error),
        };
        if result.is_err() {
            // This fails only when SQLite has rolled back by itself.
            let _ = self.execute("ROLLBACK", &[]).await;
        }
        result
    }
}

// All SQL comes from `Statements`, and every value is bound.
fn query(sql: &str, arguments: &[Argument<'_>]) -> Query<'static, sqlx::Sqlite, SqliteArguments> {
    arguments.iter().fold(sqlx::query(AssertSqlSafe(sql)), |query, argument| match *argument {
        Argument::Integer(number) => query.bind(number),
        Argument::Text(text) => query.bind(text),
        Argument::Bytes(bytes) => query.bind(bytes),
        Argument::Ids(ids) => {
            let mut json = String::with_capacity(ids.len() * 10 + 2);
            // A slice of integers prints as a JSON array, and writing to a `String` does not fail.
            let _ = write!(json, "{ids:?}");
            query.bind(json)
        }
    })
}

impl Row for SqliteRow {
    fn integer(&self, column: usize) -> Result<i64> {
        self.try_get_unchecked(column).map_err(convert)
    }

    fn text(&self, column: usize) -> Result<&str> {
        self.try_get_unchecked(column).map_err(convert)
    }

    fn bytes(&self, column: usize) -> Result<&[u8]> {
        self.try_get_unchecked(column).map_err(convert)
    }
}

pub fn convert(error: sqlx::Error) -> Error {
    let Some(failure) = error.as_database_error() else {
        return Error::unavailable(format!("SQLite: {error}"));
    };
    let code = failure.code().and_then(|code| code.parse::<u32>().ok()).unwrap_or(0);
    let kind = match code & 0xff {
        // BUSY, LOCKED, NOMEM, IOERR, FULL, PROTOCOL
        5 | 6 | 7 | 10 | 13 | 15 => ErrorKind::Unavailable,
        // PERM, READONLY, CANTOPEN
        3 | 8 | 14 => ErrorKind::Denied,
        18 => ErrorKind::TooLarge,
        _ => ErrorKind::Refused,
    };
    Error::new(kind, format!("SQLite: {}", failure.message()))
}

/// Whether another connection holds a lock that this one needs.
pub fn is_locked(error: &Error) -> bool {
    error.kind() == ErrorKind::Unavailable && error.to_string().contains("locked")
}
