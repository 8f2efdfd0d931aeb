//! The headline workload: three ways to publish, a drain of what they left, and the latency.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::steps::{drain, fill};
use crate::clock::{RunningWorker, Shift, publish_each};
use crate::figure::Baseline::{BestPeer, BestPeerOnSameQueueType, Probe};
use crate::figure::Figure;
use crate::order::Order;
use crate::servers::Server::{self, Mysql, Postgres, Rabbitmq, Redis, Sqlite};
use crate::systems::System;
use crate::tally::Handled;
use crate::trial::Trial;

pub const PUBLISHERS: u64 = 64;
pub const CONCURRENT: u64 = 12_800;
const LONE: u64 = 2_000;
const BATCHED: u64 = 50_000;
pub const LATENCY_SAMPLES: u64 = 201;
pub const PAUSE_BETWEEN_SAMPLES: Duration = Duration::from_millis(5);

pub async fn run(trial: Trial) -> Result<()> {
    let system = trial.connect().await?;
    let record = |figure| trial.record(with_target(figure, trial.place.server));
    let lone = 0..trial.scaled(LONE);
    let concurrent = lone.end..lone.end + trial.scaled(CONCURRENT);
    let batched = concurrent.end..concurrent.end + trial.scaled(BATCHED);
    let backlog = 0..batched.end;

    record(Figure::rate("lone", publish_each(&system, 1, lone).await?))?;
    record(Figure::rate("concurrent", publish_each(&system, PUBLISHERS, concurrent).await?))?;
    record(Figure::rate("batch", fill(&*system, batched).await?))?;
    record(Figure::rate("drain", drain(&system, backlog.clone()).await?))?;
    if trial.contender()?.times("latency") {
        system.clear_after_drain().await?;
        let samples = backlog.end..backlog.end + trial.scaled(LATENCY_SAMPLES);
        record(Figure::time("latency", median_latency(system, samples).await?))?;
    }
    Ok(())
}

fn with_target(figure: Figure, server: Server) -> Figure {
    let (factor, baseline) = match (figure.step.as_str(), server) {
        ("latency", Mysql) => return figure,
        (_, Mysql) | ("drain", Sqlite) => (0.8, Probe),
        ("drain", Redis | Postgres) => (2.0, BestPeer),
        ("drain", Rabbitmq) => (1.5, BestPeer),
        ("batch", Redis) => (3.0, BestPeer),
        ("batch", Postgres) => (2.5, BestPeer),
        ("batch", Rabbitmq) => (1.8, BestPeer),
        ("batch" | "concurrent", Sqlite) | ("concurrent", Postgres) => (10.0, BestPeer),
        ("concurrent", Redis) => (1.2, BestPeer),
        (_, Rabbitmq) => (1.0, BestPeerOnSameQueueType),
        _ => (1.0, BestPeer),
    };
    figure.target(factor, baseline)
}

/// The first sample includes the worker's start, which the median ignores.
async fn median_latency(system: Arc<dyn System>, ids: Range<u64>) -> Result<Duration> {
    let (shift, consumer) = (Shift::default(), system.clone());
    let mut worker = RunningWorker::start(&shift, async move |shift| consumer.work(shift).await);
    let mut latencies = Vec::new();
    for (count, id) in (1..).zip(ids.clone()) {
        tokio::time::sleep(PAUSE_BETWEEN_SAMPLES).await;
        let arrival = shift.tally.reaching(count);
        let started = Instant::now();
        system.publish(Order::new(id)).await?;
        latencies.push(worker.during(arrival).await? - started);
    }
    worker.finish(Handled::of(ids)).await?;
    latencies.sort();
    Ok(latencies[latencies.len() / 2])
}
