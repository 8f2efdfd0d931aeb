use anyhow::Result;
use async_trait::async_trait;
use sqlx::{QueryBuilder, SqlitePool, query, query_as, query_scalar, raw_sql};

use super::{Body, Claim, Store};
use crate::servers::Place;
use crate::systems::bare_sqlite;

const SCHEMA: &str = "
    CREATE TABLE probe (id INTEGER PRIMARY KEY,
        claimed INTEGER NOT NULL DEFAULT 0, body BLOB NOT NULL);
    CREATE INDEX ready ON probe (id) WHERE claimed = 0";
const CLAIM: &str = "UPDATE probe SET claimed = 1
    WHERE id IN (SELECT id FROM probe WHERE claimed = 0 ORDER BY id LIMIT ?) RETURNING id, body";
const ACK: &str = "DELETE FROM probe WHERE id IN (SELECT value FROM json_each(?))";

pub struct Table(SqlitePool);

impl Table {
    pub async fn open(place: Place) -> Result<Self> {
        let pool = bare_sqlite::synced_pool(&place, 1).await?;
        raw_sql(SCHEMA).execute(&pool).await?;
        Ok(Self(pool))
    }
}

#[async_trait]
impl Store for Table {
    async fn insert(&self, bodies: Vec<Body>) -> Result<()> {
        let mut insert = QueryBuilder::new("INSERT INTO probe (body) ");
        insert.push_values(bodies, |mut row, body| _ = row.push_bind(body));
        insert.build().execute(&self.0).await?;
        Ok(())
    }

    async fn claim(&self, limit: usize) -> Result<Claim> {
        Ok(query_as(CLAIM).bind(limit as i64).fetch_all(&self.0).await?.into())
    }

    async fn ack(&self, ids: Vec<i64>) -> Result<()> {
        query(ACK).bind(serde_json::to_string(&ids)?).execute(&self.0).await?;
        Ok(())
    }

    async fn length(&self) -> Result<u64> {
        Ok(query_scalar("SELECT count(*) FROM probe").fetch_one(&self.0).await?)
    }
}
