use anyhow::Result;
use async_trait::async_trait;
use chrono::{DateTime, Utc};
use ruststream_sqlx::prelude::*;
use sqlx::{QueryBuilder, SqlitePool};

use super::{BATCH_SIZE, Counting, POLL, WORKERS, handlers, run_service};
use crate::clock::Shift;
use crate::order::Order;
use crate::servers::Place;
use crate::systems::{System, bare_sqlite};
use crate::tally::Tally;

const SCHEMA: &str =
    "CREATE TABLE orders (id INTEGER PRIMARY KEY, leased_until TEXT, body BLOB NOT NULL)";

#[derive(Inbox, sqlx::FromRow)]
#[inbox(table = "orders")]
struct Row {
    #[field(id, generated)]
    id: i64,
    #[field(locked_until)]
    leased_until: Option<DateTime<Utc>>,
    #[field(payload)]
    body: Vec<u8>,
}

handlers!(InboxQueue::<Row>::new("orders").poll_interval(POLL));

pub struct Table(SqlitePool);

impl Table {
    pub async fn connect(place: Place) -> Result<Self> {
        // With one connection it can hang.
        let pool = bare_sqlite::synced_pool(&place, 2).await?;
        sqlx::raw_sql(SCHEMA).execute(&pool).await?;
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
        let mut insert = QueryBuilder::new("INSERT INTO orders (body) ");
        insert.push_values(bodies, |mut row, body| _ = row.push_bind(body));
        insert.build().execute(&self.0).await?;
        Ok(())
    }

    async fn work(&self, shift: Shift) -> Result<()> {
        run_service!(SqlxBroker::new(self.0.clone()), count.workers(WORKERS), shift)
    }

    async fn work_in_batches(&self, shift: Shift) -> Result<()> {
        run_service!(SqlxBroker::new(self.0.clone()), count_batch.batch(BATCH_SIZE), shift)
    }

    async fn unsettled(&self) -> Result<u64> {
        Ok(sqlx::query_scalar("SELECT count(*) FROM orders").fetch_one(&self.0).await?)
    }
}
