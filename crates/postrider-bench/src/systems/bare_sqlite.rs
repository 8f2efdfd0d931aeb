//! SQLite through sqlx alone.

use anyhow::Result;
use sqlx::SqlitePool;
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteSynchronous};

use crate::servers::Place;

/// As durable as Postrider. Few connections are best: writers that meet at SQLite's lock sleep.
pub async fn synced_pool(place: &Place, connections: u32) -> Result<SqlitePool> {
    let options: SqliteConnectOptions = place.url.parse()?;
    let options = options.journal_mode(SqliteJournalMode::Wal).synchronous(SqliteSynchronous::Full);
    let pool = SqlitePoolOptions::new().max_connections(connections).test_before_acquire(false);
    Ok(pool.connect_with(options).await?)
}
