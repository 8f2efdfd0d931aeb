use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use anyhow::Result;
use async_trait::async_trait;
use sqlx::mysql::MySqlPoolOptions;
use sqlx::{AssertSqlSafe, Executor, MySqlPool, QueryBuilder, query_as, query_scalar, raw_sql};

use super::{Body, Claim, Store};
use crate::servers::Place;

const SCHEMA: &str = "CREATE TABLE probe (id bigint AUTO_INCREMENT PRIMARY KEY,
    claimed bool NOT NULL DEFAULT false, body longblob NOT NULL, KEY ready (claimed, id))";
const NO_GAP_LOCKS: &str = "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED";
const LOCK_READY: &str = "SELECT id, body FROM probe FORCE INDEX (ready)
    WHERE claimed = false AND id > ? ORDER BY id LIMIT ? FOR UPDATE SKIP LOCKED";

pub struct Table {
    pool: MySqlPool,
    /// Spares a claim the index entries that InnoDB has yet to purge. An empty claim resets it, to
    /// find rows that were committed out of order.
    last_claimed: AtomicI64,
}

impl Table {
    pub async fn open(place: Place) -> Result<Self> {
        let pool = MySqlPoolOptions::new()
            .min_connections(3)
            .test_before_acquire(false)
            .after_connect(|connection, _| {
                Box::pin(async { connection.execute(NO_GAP_LOCKS).await.map(drop) })
            })
            .connect(&place.url)
            .await?;
        raw_sql(SCHEMA).execute(&pool).await?;
        Ok(Self { pool, last_claimed: AtomicI64::new(0) })
    }
}

#[async_trait]
impl Store for Table {
    async fn insert(&self, bodies: Vec<Body>) -> Result<()> {
        let mut insert = QueryBuilder::new("INSERT INTO probe (body) ");
        insert.push_values(bodies, |mut row, body| _ = row.push_bind(body));
        insert.build().execute(&self.pool).await?;
        Ok(())
    }

    async fn claim(&self, limit: usize) -> Result<Claim> {
        let mut transaction = self.pool.begin().await?;
        let ready = query_as(LOCK_READY).bind(self.last_claimed.load(Relaxed)).bind(limit as u64);
        let claim = Claim::from(ready.fetch_all(&mut *transaction).await?);
        self.last_claimed.store(claim.receipts.last().copied().unwrap_or(0), Relaxed);
        if !claim.receipts.is_empty() {
            let mark = "UPDATE probe FORCE INDEX (PRIMARY) SET claimed = true";
            transaction.execute(on_rows(mark, &claim.receipts)).await?;
        }
        transaction.commit().await?;
        Ok(claim)
    }

    async fn ack(&self, ids: Vec<i64>) -> Result<()> {
        // A scan of a nearly empty table would wait for the rows that a claim has locked.
        self.pool.execute(on_rows("DELETE probe FROM probe FORCE INDEX (PRIMARY)", &ids)).await?;
        Ok(())
    }

    async fn length(&self) -> Result<u64> {
        Ok(query_scalar::<_, i64>("SELECT count(*) FROM probe").fetch_one(&self.pool).await? as u64)
    }
}

fn on_rows(statement: &str, ids: &[i64]) -> AssertSqlSafe<String> {
    let ids: Vec<_> = ids.iter().map(i64::to_string).collect();
    AssertSqlSafe(format!("{statement} WHERE id IN ({})", ids.join(",")))
}
