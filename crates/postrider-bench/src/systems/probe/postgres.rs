use anyhow::Result;
use async_trait::async_trait;
use sqlx::{PgPool, query, query_as, raw_sql};

use super::{Body, Claim, Store};
use crate::servers::Place;
use crate::systems::bare_postgres;

const SCHEMA: &str = "
    CREATE TABLE probe (id bigserial PRIMARY KEY,
        claimed bool NOT NULL DEFAULT false, body bytea NOT NULL);
    CREATE INDEX ON probe (id) WHERE NOT claimed";
const CLAIM: &str = "UPDATE probe SET claimed = true WHERE id = ANY (ARRAY(
        SELECT id FROM probe WHERE NOT claimed ORDER BY id LIMIT $1 FOR UPDATE SKIP LOCKED))
    RETURNING id, body";

pub struct Table(PgPool);

impl Table {
    pub async fn open(place: Place) -> Result<Self> {
        let pool = bare_postgres::pool(&place, 4).await?;
        raw_sql(SCHEMA).execute(&pool).await?;
        Ok(Self(pool))
    }
}

#[async_trait]
impl Store for Table {
    async fn insert(&self, bodies: Vec<Body>) -> Result<()> {
        query("INSERT INTO probe (body) SELECT unnest($1)").bind(bodies).execute(&self.0).await?;
        Ok(())
    }

    async fn claim(&self, limit: usize) -> Result<Claim> {
        Ok(query_as(CLAIM).bind(limit as i64).fetch_all(&self.0).await?.into())
    }

    async fn ack(&self, ids: Vec<i64>) -> Result<()> {
        query("DELETE FROM probe WHERE id = ANY ($1)").bind(ids).execute(&self.0).await?;
        Ok(())
    }

    async fn length(&self) -> Result<u64> {
        bare_postgres::count(&self.0, "SELECT count(*) FROM probe").await
    }

    async fn prepare_to_drain(&self) -> Result<()> {
        bare_postgres::analyze(&self.0).await
    }
}
