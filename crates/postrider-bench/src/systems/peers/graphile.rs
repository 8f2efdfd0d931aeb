use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use graphile_worker::{
    IntoTaskHandlerResult, JobSpec, LocalQueueConfig, TaskHandler, WorkerContext, WorkerOptions,
    WorkerUtils,
};
use sqlx::PgPool;

use crate::clock::Shift;
use crate::order::Order;
use crate::servers::{Place, Server};
use crate::systems::{CONCURRENCY, Connect, Contender, Role, System, bare_postgres, erased};
use crate::tally::Tally;

/// Two local queues drain faster, and one wakes sooner, so both are entered.
pub const CONTENDERS: &[Contender] = &[
    graphile("graphile", |place| erased(Graphile::connect(place, 1))).settings(
        "one local queue of 2,000, concurrency 64, completions batched for 1 ms, 20 connections, \
         ANALYZE before the drain, VACUUM before the latency",
    ),
    graphile("graphile-split", |place| erased(Graphile::connect(place, 2)))
        .settings("two local queues of 1,000, and otherwise as graphile"),
];

const fn graphile(name: &'static str, connect: Connect) -> Contender {
    Contender::new(name, Role::Peer, &[Server::Postgres], connect)
        .crates(&["graphile_worker"])
        .guarantees(
            "Worker recovery is off, as by default, so a crashed worker's jobs stay locked.",
        )
}

const FETCHED_AHEAD: usize = 2_000;
const SCHEMA: &str = "graphile_worker";

struct Graphile {
    pool: PgPool,
    jobs: WorkerUtils,
    local_queues: usize,
}

impl Graphile {
    async fn connect(place: Place, local_queues: usize) -> Result<Self> {
        let pool = bare_postgres::pool(&place, 20).await?;
        let jobs = WorkerUtils::new(pool.clone(), SCHEMA);
        jobs.migrate().await?;
        Ok(Self { pool, jobs, local_queues })
    }
}

#[async_trait]
impl System for Graphile {
    async fn publish(&self, order: Order) -> Result<()> {
        self.jobs.add_job(order, JobSpec::default()).await?;
        Ok(())
    }

    async fn publish_batch(&self, orders: Vec<Order>) -> Result<()> {
        let spec = JobSpec::default();
        let jobs: Vec<_> = orders.into_iter().map(|order| (order, &spec)).collect();
        self.jobs.add_jobs(&jobs).await?;
        Ok(())
    }

    async fn prepare_to_drain(&self) -> Result<()> {
        bare_postgres::analyze(&self.pool).await
    }

    async fn clear_after_drain(&self) -> Result<()> {
        sqlx::raw_sql("VACUUM ANALYZE").execute(&self.pool).await?;
        Ok(())
    }

    async fn work(&self, Shift { tally, stop }: Shift) -> Result<()> {
        let local_queues = LocalQueueConfig::default()
            .with_size(FETCHED_AHEAD / self.local_queues)
            .with_queue_count(self.local_queues);
        let options = WorkerOptions::default()
            .pg_pool(self.pool.clone())
            .schema(SCHEMA)
            .concurrency(CONCURRENCY)
            .local_queue(local_queues)
            .complete_job_batch_delay(Duration::from_millis(1))
            .listen_os_shutdown_signals(false)
            .shutdown_signal(stop.cancelled_owned())
            .add_extension(tally)
            .define_job::<Order>();
        Ok(options.init().await?.run().await?)
    }

    async fn unsettled(&self) -> Result<u64> {
        bare_postgres::count(&self.pool, "SELECT count(*) FROM graphile_worker.jobs").await
    }
}

impl TaskHandler for Order {
    const IDENTIFIER: &'static str = "order";

    async fn run(self, context: WorkerContext) -> impl IntoTaskHandlerResult {
        context
            .get_ext::<Tally>()
            .map(|tally| tally.record(self.id))
            .ok_or("the worker has no tally")
    }
}
