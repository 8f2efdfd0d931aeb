use anyhow::Result;
use async_trait::async_trait;
use bullmq::options::RedisConnectionOptions;
use bullmq::types::RemoveOnFinish;
use bullmq::worker::CancellationToken;
use bullmq::{BulkJob, Job, Queue, QueueOptions, Worker, WorkerOptions};
use serde::Deserialize;

use crate::clock::Shift;
use crate::order::Order;
use crate::servers::{Place, Server};
use crate::systems::{CONCURRENCY, Contender, Role, System, erased};

pub const CONTENDERS: &[Contender] =
    &[Contender::new("bullmq", Role::Peer, &[Server::Redis], |place| {
        erased(BullMq::connect(place))
    })
    .crates(&["bullmq-official"])
    .settings("concurrency 64, remove on complete")
    .guarantees("Like ours, with a lock for each job. It also writes a stream of events.")];

const JOB_NAME: &str = "order";
const GRACE_MILLISECONDS: u64 = 30_000;

struct BullMq {
    name: String,
    connection: RedisConnectionOptions,
    queue: Queue,
}

impl BullMq {
    async fn connect(Place { url, name, .. }: Place) -> Result<Self> {
        let connection = RedisConnectionOptions { url, ..Default::default() };
        let queue =
            Queue::with_options(&name, QueueOptions::new().connection(connection.clone())).await?;
        Ok(Self { name, connection, queue })
    }
}

#[async_trait]
impl System for BullMq {
    async fn publish(&self, order: Order) -> Result<()> {
        self.queue.add(JOB_NAME, order).await?;
        Ok(())
    }

    async fn publish_batch(&self, orders: Vec<Order>) -> Result<()> {
        self.queue
            .add_bulk(orders.iter().map(|order| BulkJob::new(JOB_NAME, order)).collect())
            .await?;
        Ok(())
    }

    async fn work(&self, Shift { tally, stop }: Shift) -> Result<()> {
        let options = WorkerOptions {
            connection: self.connection.clone(),
            concurrency: CONCURRENCY,
            remove_on_complete: Some(RemoveOnFinish::Bool(true)),
            ..Default::default()
        };
        let count = move |job: Job, _: CancellationToken| {
            let tally = tally.clone();
            async move {
                tally.record(Order::deserialize(job.data())?.id);
                Ok::<_, bullmq::Error>(serde_json::Value::Null)
            }
        };
        let worker = Worker::with_options(&self.name, count, options).await?;
        stop.cancelled().await;
        Ok(worker.close(GRACE_MILLISECONDS).await?)
    }

    async fn unsettled(&self) -> Result<u64> {
        let counts = self.queue.get_job_counts().await?;
        Ok(counts.waiting + counts.active + counts.delayed + counts.failed)
    }
}
