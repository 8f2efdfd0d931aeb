use anyhow::Result;
use async_trait::async_trait;
use ruststream_sqlx::prelude::*;
use sqlx::PgPool;

use super::{BATCH_SIZE, BATCH_WORKERS, Counting, POLL, WORKERS, handlers, run_service};
use crate::clock::Shift;
use crate::order::Order;
use crate::servers::Place;
use crate::systems::{CONCURRENCY, System, bare_postgres};
use crate::tally::Tally;

#[derive(Inbox, sqlx::FromRow)]
#[inbox(table = "orders")]
struct Row {
    #[field(id, generated)]
    id: i64,
    #[field(payload)]
    body: Vec<u8>,
}

handlers!(InboxQueue::<Row>::new("orders").poll_interval(POLL));

pub struct Table(PgPool);

impl Table {
    pub async fn connect(place: Place) -> Result<Self> {
        let pool = bare_postgres::pool(&place, CONCURRENCY as u32 + 2).await?;
        sqlx::raw_sql("CREATE TABLE orders (id bigserial PRIMARY KEY, body bytea NOT NULL)")
            .execute(&pool)
            .await?;
        Ok(Self(pool))
    }
}

#[async_trait]
impl System for Table {
    async fn publish(&self, order: Order) -> Result<()> {
        self.publish_batch(vec![order]).await
    }

    async fn publish_batch(&self, orders: Vec<Order>) -> Result<()> {
        let bodies = orders.iter().map(serde_json::to_vec).collect::<Result<Vec<_>, _>>()?;
        sqlx::query("INSERT INTO orders (body) SELECT unnest($1)")
            .bind(bodies)
            .execute(&self.0)
            .await?;
        Ok(())
    }

    async fn prepare_to_drain(&self) -> Result<()> {
        bare_postgres::analyze(&self.0).await
    }

    async fn work(&self, shift: Shift) -> Result<()> {
        run_service!(SqlxBroker::new(self.0.clone()), count.workers(WORKERS), shift)
    }

    async fn work_in_batches(&self, shift: Shift) -> Result<()> {
        run_service!(
            SqlxBroker::new(self.0.clone()),
            count_batch.batch(BATCH_SIZE).workers(BATCH_WORKERS),
            shift
        )
    }

    async fn unsettled(&self) -> Result<u64> {
        bare_postgres::count(&self.0, "SELECT count(*) FROM orders").await
    }
}
