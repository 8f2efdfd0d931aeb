//! `persist_results(false)` would be faster, but with it apalis sends no ack at all.

use std::time::Duration;

use anyhow::Result;
use apalis::prelude::{BackendExt, TaskSink, WorkerBuilder, WorkerBuilderExt, WorkerError};
use apalis_postgres::PostgresStorage;
use apalis_redis::RedisStorage;
use apalis_sqlite::SqliteStorage;
use apalis_sqlite::callback::HookCallbackListener;
use async_trait::async_trait;
use redis::AsyncTypedCommands;

use crate::clock::Shift;
use crate::order::Order;
use crate::servers::{Place, Server};
use crate::systems::{CONCURRENCY, Contender, Role, System, bare_postgres, erased};

pub const CONTENDERS: &[Contender] = &[
    Contender::new("apalis", Role::Peer, &[Server::Redis], |place| erased(OnRedis::connect(place)))
        .crates(&["apalis", "apalis-redis"])
        .settings(
            "concurrency 64, batch size 2,000, no task locks, no events, polling each \
         millisecond. Its worker fails on a backlog of 8,000, so the benchmark moves the backlog \
         to its ready list off the clock",
        )
        .guarantees("An ack deletes nothing: the job stays, with its result."),
    Contender::new("apalis", Role::Peer, &[Server::Postgres], |place| {
        erased(OnPostgres::connect(place))
    })
    .crates(&["apalis", "apalis-postgres"])
    .settings(
        "concurrency 64, batch size 2,000, no task locks, pubsub, 10 connections, \
         ANALYZE before the drain, an emptied table before the latency",
    )
    .guarantees("An ack deletes nothing: the row stays, with its result."),
    Contender::new("apalis", Role::Peer, &[Server::Sqlite], |place| {
        erased(OnSqlite::connect(place))
    })
    .crates(&["apalis", "apalis-sqlite"])
    .settings(
        "concurrency 64, batch size 2,000, no task locks, update hook. The benchmark drops its \
         index LIdx, with which its acks take quadratic time",
    )
    .guarantees("An ack deletes nothing. Its setup turns syncing off, on one connection."),
];

const FETCH: usize = 2_000;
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
            .backend($backend)
            .concurrency(CONCURRENCY)
            .build(count);
        Ok(worker.run_until(stopped).await?)
    }};
}

struct OnRedis {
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
        let config = apalis_redis::Config::default()
            .queue(&place.name)
            .batch_size(FETCH)
            .lock_tasks(false)
            .emit_events(false);
        let storage =
            RedisStorage::new(apalis_redis::connect(&*place.url).await?).with_config(config);
        Ok(Self { storage })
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

    /// A push always goes to the scheduled set, and a fetch moves all of that set with one Lua
    /// `unpack`, which fails at 8,000. This makes that move for it.
    async fn prepare_to_drain(&self) -> Result<()> {
        let (config, mut storage) = (self.storage.get_config(), self.storage.clone());
        let redis = storage.get_connection();
        let ids = redis.zrange(config.scheduled_jobs_set(), 0, -1).await?;
        redis.rpush(config.active_jobs_list(), ids).await?;
        redis.del(config.scheduled_jobs_set()).await?;
        Ok(())
    }

    async fn work(&self, shift: Shift) -> Result<()> {
        // Its pubsub is silent about scheduled jobs, so only polling finds them.
        run_worker!(self.storage.clone().poll_with_interval(Duration::from_millis(1)), shift)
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

    async fn clear_after_drain(&self) -> Result<()> {
        sqlx::raw_sql("TRUNCATE apalis.jobs").execute(self.storage.pool()).await?;
        bare_postgres::analyze(self.storage.pool()).await
    }

    async fn work(&self, shift: Shift) -> Result<()> {
        run_worker!(self.storage.clone().with_pubsub().poll_with_interval(POLL), shift)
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

    async fn work(&self, shift: Shift) -> Result<()> {
        // With this index, each ack visits every job that the worker has ever taken, and scans the
        // ack's list for each. The drain is then quadratic: 450 a second at a backlog of 7,000.
        sqlx::raw_sql("DROP INDEX IF EXISTS LIdx").execute(self.storage.pool()).await?;
        let backend = self.storage.clone().poll_with_stream(self.inserts.clone());
        run_worker!(backend.poll_with_interval(POLL), shift)
    }

    async fn unsettled(&self) -> Result<u64> {
        let count = sqlx::query_scalar("SELECT count(*) FROM Jobs WHERE status <> 'Done'");
        Ok(count.fetch_one(self.storage.pool()).await?)
    }
}
