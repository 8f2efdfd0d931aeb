//! `persist_results(false)` would be faster, but with it apalis sends no ack at all.

use std::time::Duration;

use anyhow::Result;
use apalis::prelude::{
    BackendExt, BackendFactory, TaskSink, WorkerBuilder, WorkerBuilderExt, WorkerError,
};
use apalis_postgres::PostgresStorage;
use apalis_redis::RedisStorage;
use apalis_redis::factory::RedisStorageFactory;
use apalis_sqlite::SqliteStorage;
use apalis_sqlite::callback::HookCallbackListener;
use async_trait::async_trait;
use redis::AsyncTypedCommands;
use url::Url;

use crate::clock::Shift;
use crate::order::Order;
use crate::servers::{Place, Server};
use crate::systems::{CONCURRENCY, Contender, Role, System, bare_postgres, erased};

pub const CONTENDERS: &[Contender] = &[
    Contender::new("apalis", Role::Peer, &[Server::Redis], |place| erased(OnRedis::connect(place)))
        .crates(&["apalis", "apalis-redis"])
        .settings("concurrency 64, batch size 500, no task locks, pubsub")
        .guarantees("An ack deletes nothing: the job stays, with its result."),
    Contender::new("apalis", Role::Peer, &[Server::Postgres], |place| erased(OnPostgres::connect(place)))
        .crates(&["apalis", "apalis-postgres"])
        .settings("concurrency 64, batch size 500, no task locks, pubsub, 10 connections, ANALYZE before the drain")
        .guarantees("An ack deletes nothing: the row stays, with its result."),
    Contender::new("apalis", Role::Peer, &[Server::Sqlite], |place| erased(OnSqlite::connect(place)))
        .crates(&["apalis", "apalis-sqlite"])
        .settings("concurrency 64, batch size 500, no task locks, update hook, ANALYZE before the drain")
        .guarantees("An ack deletes nothing. Its setup turns syncing off on one of the pool's connections."),
];

const FETCH: usize = 500;
/// Behind the notifications, in case one is missed.
const POLL: Duration = Duration::from_millis(100);

/// A macro, because the bounds that a function would need fill a page.
macro_rules! run_worker {
    ($backend:expr, $shift:expr) => {{
        let Shift { tally, stop } = $shift;
        let count = move |order: Order| {
            tally.record(order.id);
            std::future::ready(())
        };
        let stopped = async move {
            stop.cancelled().await;
            Ok::<_, WorkerError>(())
        };
        let worker = WorkerBuilder::new(postrider::Uuid::now_v7().to_string())
            .backend($backend.poll_with_interval(POLL))
            .concurrency(CONCURRENCY)
            .build(count);
        Ok(worker.run_until(stopped).await?)
    }};
}

struct OnRedis {
    url: Url,
    storage: RedisStorage<Order>,
}

struct OnPostgres {
    storage: PostgresStorage<Order>,
}

struct OnSqlite {
    storage: SqliteStorage<Order>,
    inserts: HookCallbackListener,
}

impl OnRedis {
    async fn connect(place: Place) -> Result<Self> {
        let config =
            apalis_redis::Config::default().queue(&place.name).batch_size(FETCH).lock_tasks(false);
        let storage =
            RedisStorage::new(apalis_redis::connect(&*place.url).await?).with_config(config);
        let mut url = Url::parse(&place.url)?;
        url.query_pairs_mut().append_pair("protocol", "resp3");
        Ok(Self { url, storage })
    }
}

impl OnPostgres {
    async fn connect(place: Place) -> Result<Self> {
        let pool = bare_postgres::pool(&place, 10).await?;
        PostgresStorage::setup(&pool).await?;
        let config = apalis_postgres::Config::default().batch_size(FETCH).lock_tasks(false);
        Ok(Self { storage: PostgresStorage::new(&pool).with_config(config) })
    }
}

impl OnSqlite {
    async fn connect(place: Place) -> Result<Self> {
        let (pool, inserts) = SqliteStorage::connect_with_callback(&place.url)?;
        SqliteStorage::setup(&pool).await?;
        let config = apalis_sqlite::Config::default().batch_size(FETCH).lock_tasks(false);
        Ok(Self { storage: SqliteStorage::new(&pool).with_config(config), inserts })
    }
}

#[async_trait]
impl System for OnRedis {
    async fn publish(&self, order: Order) -> Result<()> {
        Ok(self.storage.clone().push(order).await?)
    }

    async fn publish_batch(&self, orders: Vec<Order>) -> Result<()> {
        Ok(self.storage.clone().push_bulk(orders).await?)
    }

    async fn work(&self, shift: Shift) -> Result<()> {
        let mut factory = RedisStorageFactory::new(redis::Client::open(self.url.as_str())?).await?;
        // Only the publisher's events are needed, to wake the worker.
        let config = self.storage.get_config().clone().emit_events(false);
        run_worker!(BackendFactory::<Order>::create_with_config(&mut factory, config)?, shift)
    }

    async fn unsettled(&self) -> Result<u64> {
        let (config, mut storage) = (self.storage.get_config(), self.storage.clone());
        let redis = storage.get_connection();
        Ok((redis.hlen(config.job_data_hash()).await? - redis.scard(config.done_jobs_set()).await?)
            as u64)
    }
}

#[async_trait]
impl System for OnPostgres {
    async fn publish(&self, order: Order) -> Result<()> {
        Ok(self.storage.clone().push(order).await?)
    }

    async fn publish_batch(&self, orders: Vec<Order>) -> Result<()> {
        Ok(self.storage.clone().push_bulk(orders).await?)
    }

    async fn prepare_to_drain(&self) -> Result<()> {
        bare_postgres::analyze(self.storage.pool()).await
    }

    async fn work(&self, shift: Shift) -> Result<()> {
        run_worker!(self.storage.clone().with_pubsub(), shift)
    }

    async fn unsettled(&self) -> Result<u64> {
        bare_postgres::count(
            self.storage.pool(),
            "SELECT count(*) FROM apalis.jobs WHERE status <> 'Done'",
        )
        .await
    }
}

#[async_trait]
impl System for OnSqlite {
    async fn publish(&self, order: Order) -> Result<()> {
        Ok(self.storage.clone().push(order).await?)
    }

    async fn publish_batch(&self, orders: Vec<Order>) -> Result<()> {
        Ok(self.storage.clone().push_bulk(orders).await?)
    }

    async fn prepare_to_drain(&self) -> Result<()> {
        if std::env::var("EXPERIMENT").is_ok() {
            sqlx::raw_sql(sqlx::AssertSqlSafe(std::env::var("EXPERIMENT")?))
                .execute(self.storage.pool())
                .await?;
        }
        Ok(())
    }

    async fn work(&self, shift: Shift) -> Result<()> {
        run_worker!(self.storage.clone().poll_with_stream(self.inserts.clone()), shift)
    }

    async fn unsettled(&self) -> Result<u64> {
        let count = sqlx::query_scalar("SELECT count(*) FROM Jobs WHERE status <> 'Done'");
        Ok(count.fetch_one(self.storage.pool()).await?)
    }
}
