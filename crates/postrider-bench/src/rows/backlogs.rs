//! Queues that hold a great deal.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use postrider::{Consumer, Message, Outcome};

use super::steps::{BACKLOG, check_left, fill};
use crate::clock::{BATCH, RunningWorker, Shift, Timed, publish_batches};
use crate::figure::{Figure, Unit};
use crate::order::Order;
use crate::servers::Server;
use crate::systems::{CONCURRENCY, Postrider, System, counting};
use crate::tally::Handled;
use crate::trial::Trial;
use crate::worker_process;

const MILLION: u64 = 1_000_000;

#[derive(Message)]
#[message(queue = "bench")]
struct Sharded {
    order: Order,
    #[column(index)]
    shard: u64,
}

pub async fn deep(trial: Trial) -> Result<()> {
    let postrider = Postrider::for_row::<Order>(&trial).await?;
    drain_beside(&trial, &postrider, 0, MILLION).await
}

pub async fn beside_delayed(trial: Trial) -> Result<()> {
    let postrider = Postrider::for_row::<Order>(&trial).await?;
    let (delayed, tomorrow) = (trial.scaled(MILLION), Instant::now() + Duration::from_secs(86_400));
    fill_due_at(&postrider, 0..delayed, tomorrow).await?;
    drain_beside(&trial, &postrider, delayed, BACKLOG).await
}

pub async fn beside_dead(trial: Trial) -> Result<()> {
    let postrider = Postrider::for_row::<Order>(&trial).await?;
    let dead = trial.scaled(MILLION);
    fill(&postrider, 0..dead).await?;
    let rejected = postrider.drain_with(Handled::of(0..dead), dead, |tally| {
        let tally = tally.clone();
        Consumer::new().concurrency(CONCURRENCY).handle("reject", move |order: Order| async move {
            tally.record(order.id);
            Outcome::reject("unwanted")
        })
    });
    trial.record(Figure::rate("reject", rejected.await?))?;
    drain_beside(&trial, &postrider, dead, BACKLOG).await
}

pub async fn filtered(trial: Trial) -> Result<()> {
    let postrider = Postrider::for_row::<Sharded>(&trial).await?;
    let ids = 0..trial.scaled(MILLION);
    postrider
        .fill_with(ids.clone(), |id| Sharded { order: Order::new(id), shard: id % 100 })
        .await?;
    let matching = Handled::of(ids.clone().step_by(100));
    let drained = postrider.drain_with(matching, ids.end - matching.count, |tally| {
        counting(tally, |sharded: &Sharded| sharded.order.id).filter(Sharded::columns().shard.eq(0))
    });
    trial.record(Figure::rate("drain", drained.await?).of_headline(0.5))
}

pub async fn falling_due(trial: Trial) -> Result<()> {
    let postrider = Postrider::for_row::<Order>(&trial).await?;
    let ids = 0..trial.scaled(100_000);
    let due = Instant::now() + time_to_publish_delayed(&postrider, ids.end).await?;

    let (shift, consumer) = (Shift::default(), postrider.clone());
    let last_call = shift.tally.reaching(ids.end);
    let mut worker = RunningWorker::start(&shift, async move |shift| consumer.work(shift).await);
    fill_due_at(&postrider, ids.clone(), due).await?;
    ensure!(Instant::now() < due, "the messages fell due before all were published");
    let drained = Timed { messages: ids.end, time: worker.during(last_call).await? - due };
    worker.finish(Handled::of(ids)).await?;
    check_left(&postrider, 0).await?;

    let first_call = shift.tally.first_at().context("no handler ran")?;
    // Servers keep whole milliseconds.
    ensure!(
        first_call + Duration::from_millis(2) >= due,
        "a message came {:?} early",
        due - first_call
    );
    trial.record(Figure::time("first", first_call - due).at_most(200.0))?;
    let drain = Figure::rate("drain", drained);
    trial.record(if trial.place.server == Server::Rabbitmq {
        drain
    } else {
        drain.of_headline(0.5)
    })
}

/// A generous estimate, from a rehearsal with a twentieth of them.
async fn time_to_publish_delayed(postrider: &Postrider, messages: u64) -> Result<Duration> {
    let ids = 0..messages.div_ceil(20);
    let rehearsal =
        fill_due_at(postrider, ids.clone(), Instant::now() + Duration::from_secs(1)).await?;
    postrider
        .drain_with(Handled::of(ids), 0, |tally| counting(tally, |order: &Order| order.id))
        .await?;
    Ok(rehearsal.time * 20 * 2 + Duration::from_secs(2))
}

async fn fill_due_at(postrider: &Postrider, ids: Range<u64>, due: Instant) -> Result<Timed> {
    publish_batches(ids, BATCH, |ids| {
        let orders: Vec<_> = ids.map(Order::new).collect();
        let publishing = postrider.bus.publish_all(&orders).delay(due - Instant::now());
        async { Ok(publishing.await.map(drop)?) }
    })
    .await
}

/// The worker is a process of its own, so that its peak memory is its own too.
async fn drain_beside(
    trial: &Trial,
    postrider: &Postrider,
    others: u64,
    messages: u64,
) -> Result<()> {
    let ids = others..others + trial.scaled(messages);
    fill(postrider, ids.clone()).await?;
    let drained = worker_process::drain(&trial.place, 1, Handled::of(ids)).await?;
    check_left(postrider, others).await?;
    trial.record(Figure::rate("drain", drained.timed).of_headline(0.8))?;
    trial.record(Figure::new("peak memory", drained.peak_mebibytes, Unit::Mebibytes).at_most(64.0))
}
