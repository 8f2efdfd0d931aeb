use postrider_core::{ColumnKind, Error, ErrorKind};
use sqlx::SqliteConnection;
use sqlx::sqlite::SqliteRow;

use crate::dialect::{Syntax, driver};

pub const SYNTAX: Syntax = Syntax {
    name: "sqlite",
    migrations: &[include_str!("schema_1.sql")],
    fragments: &[
        ("now", "CAST(round(unixepoch('subsec') * 1000) AS INTEGER)"),
        ("insert_new", "INSERT OR IGNORE INTO"),
        // A statement that may abort first copies each page that it changes. We undo the transaction.
        ("no_undo", "OR FAIL"),
        ("from_messages", "FROM"),
        ("row", "_id"),
        ("held_id", "_id"),
        ("by_id", "NOT INDEXED"),
        // sqlx hands over each row from another thread, so one long row is much quicker.
        ("joined", "SELECT coalesce(group_concat(_row || ' ' || _size, ' '), '') FROM ("),
        ("end_joined", ")"),
    ],
    // A name in double quotes that is no column would silently be a string.
    quote: '`',
    numbers_parameters: false,
    id_list: Some(["IN (SELECT value FROM json_each(", "))"]),
    column_type: |kind| match kind {
        ColumnKind::Integer | ColumnKind::Bool => "INTEGER",
        ColumnKind::Float => "REAL",
        _ => "TEXT",
    },
    casts: &[],
    has_table: "SELECT count(*) FROM sqlite_schema WHERE name = ?2",
    schema_lock: [None, None],
    takes_by_id: true,
    write_lock: Some("DELETE FROM {$schema} WHERE 0"),
    short_locks: None,
    rows_without_transaction: crate::rows::FEW_ROWS,
    indexes_key_starts: true,
    has_arrays: false,
    sampling: crate::admin::estimate::Sampling::Needless,
    settings: crate::admin::settings::SQLITE,
    has_schemas: false,
    has_partial_indexes: true,
    has_transactional_ddl: true,
    can_give_up: false,
};

// A slice of integers prints as a JSON array.
driver!(sqlx::Sqlite, SqliteConnection, SqliteRow, convert, persistent: true, ids: |ids: &[i64]| format!("{ids:?}"), keys: |_| 0);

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
    let advice = if code & 0xff == 5 {
        "; if by a transaction of the caller's, use `in_transaction`"
    } else {
        ""
    };
    Error::new(kind, format!("SQLite: {}{advice}", failure.message()))
}

/// Whether another connection holds a lock that this one needs.
pub fn is_locked(error: &Error) -> bool {
    error.kind() == ErrorKind::Unavailable && error.to_string().contains("locked")
}
