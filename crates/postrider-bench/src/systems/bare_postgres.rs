//! PostgreSQL through sqlx alone.

use anyhow::Result;
use sqlx::PgPool;
use sqlx::postgres::PgPoolOptions;

use crate::servers::Place;

/// Opens them all before any clock runs, and spares each query the ping before it.
pub async fn pool(place: &Place, connections: u32) -> Result<PgPool> {
    let options = PgPoolOptions::new().min_connections(connections).max_connections(connections);
    Ok(options.test_before_acquire(false).connect(&place.url).await?)
}

/// Gives the planner the statistics that autovacuum would have gathered in time.
pub async fn analyze(pool: &PgPool) -> Result<()> {
    sqlx::raw_sql("ANALYZE").execute(pool).await?;
    Ok(())
}

pub async fn count(pool: &PgPool, query: &'static str) -> Result<u64> {
    Ok(sqlx::query_scalar::<_, i64>(query).fetch_one(pool).await? as u64)
}
