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
use crate::systems::{CONCURRENCY, Contender, Role, System, bare_postgres, erased};
use crate::tally::Tally;

pub const CONTENDERS: &[Contender] =
    &[Contender::new("graphile", Role::Peer, &[Server::Postgres], |place| {
        erased(Graphile::connect(place))
    })
    .crates(&["graphile_worker"])
    .settings(
        "concurrency 64, local queue 500, completions batched for 1 ms, 20 connections, \
             ANALYZE before the drain",
    )
    .guarantees(
        "Its worker recovery is off, as by default: a crashed worker's jobs stay locked for hours.",
    )];

const SCHEMA: &str = "graphile_worker";

struct Graphile {
    pool: PgPool,
    jobs: WorkerUtils,
}

impl Graphile {
    async fn connect(place: Place) -> Result<Self> {
        let pool = bare_postgres::pool(&place, 20).await?;
        let jobs = WorkerUtils::new(pool.clone(), SCHEMA);
        jobs.migrate().await?;
        Ok(Self { pool, jobs })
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

    async fn work(&self, Shift { tally, stop }: Shift) -> Result<()> {
        let options = WorkerOptions::default()
            .pg_pool(self.pool.clone())
            .schema(SCHEMA)
            .concurrency(CONCURRENCY)
            .local_queue(LocalQueueConfig::default().with_size(500))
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
