//! Handlers that do more than count.

use std::hint::black_box;
use std::time::{Duration, Instant};

use anyhow::Result;
use postrider::{Consumer, Delivery, Retry};

use super::steps::{BACKLOG, ahead_of_peers, check_left, fill};
use crate::clock::{self, Timed};
use crate::figure::{Baseline, Figure};
use crate::order::Order;
use crate::own_process::cores;
use crate::servers::Server;
use crate::systems::{CONCURRENCY, Postrider, counting};
use crate::tally::{Handled, Tally, scramble};
use crate::trial::Trial;

pub async fn waiting(trial: Trial) -> Result<()> {
    const WAIT: Duration = Duration::from_millis(10);
    const AT_ONCE: usize = 500;
    let drained = fill_and_drain(&trial, 2 * BACKLOG, |tally| {
        Consumer::new().concurrency(AT_ONCE).handle("wait", move |order: Order| async move {
            // tokio rounds a sleep up by half a millisecond or more; that is not our cost.
            tokio::time::sleep(WAIT - Duration::from_micros(500)).await;
            tally.record(order.id);
        })
    });
    let ideal = Baseline::HeadlineDrainUpTo(AT_ONCE as f64 / WAIT.as_secs_f64());
    trial.record(Figure::rate("drain", drained.await?).target(0.9, ideal))
}

pub async fn computing(trial: Trial) -> Result<()> {
    let rounds = rounds_in_a_millisecond();
    let drained = fill_and_drain(&trial, 2_000 * cores() as u64, |tally| {
        Consumer::new().concurrency(CONCURRENCY).handle("compute", move |order: Order| async move {
            compute(rounds);
            tally.record(order.id);
        })
    });
    let all_cores = Baseline::Ideal(1_000.0 * cores() as f64);
    trial.record(Figure::rate("drain", drained.await?).target(0.8, all_cores))
}

pub async fn failing(trial: Trial) -> Result<()> {
    // With the default policy, the clock would measure its pause.
    let at_once = Retry::fixed(Duration::from_millis(1)).attempts(2);
    let drained = fill_and_drain(&trial, BACKLOG, |tally| {
        let handler = move |order: Order, delivery: Delivery| async move {
            if order.id.is_multiple_of(10) && delivery.attempt() == 1 {
                return Err("the first attempt fails");
            }
            tally.record(order.id);
            Ok(())
        };
        Consumer::new().concurrency(CONCURRENCY).retry(at_once).handle("fail", handler)
    });
    trial.record(Figure::rate("drain", drained.await?).of_headline(0.5))
}

pub async fn joined(trial: Trial) -> Result<()> {
    let second_tally = Tally::default();
    let drained = fill_and_drain(&trial, BACKLOG, |tally| {
        let second_tally = second_tally.clone();
        counting(&tally, |order: &Order| order.id)
            .handle("second", move |order: Order| async move { second_tally.record(order.id) })
    })
    .await?;
    second_tally.handled().check_is(Handled::of(0..drained.messages))?;
    trial.record(Figure::rate("drain", drained).of_headline(0.6))
}

pub async fn batches(trial: Trial) -> Result<()> {
    // Whole batches, so that no system waits for the last one to fill.
    let ids = 0..trial.scaled(BACKLOG).next_multiple_of(clock::BATCH);
    let system = trial.connect().await?;
    fill(&*system, ids.clone()).await?;
    system.prepare_to_drain().await?;
    let worker = system.clone();
    let drained =
        clock::drain(Handled::of(ids), async move |shift| worker.work_in_batches(shift).await)
            .await?;
    check_left(&*system, 0).await?;
    let lead = if trial.place.server == Server::Rabbitmq { 1.5 } else { 2.0 };
    trial.record(ahead_of_peers(Figure::rate("drain", drained).of_headline(1.0), lead, &trial))
}

async fn fill_and_drain(
    trial: &Trial,
    messages: u64,
    consumer: impl FnOnce(Tally) -> Consumer<Order>,
) -> Result<Timed> {
    let postrider = Postrider::for_row::<Order>(trial).await?;
    let ids = 0..trial.scaled(messages);
    fill(&postrider, ids.clone()).await?;
    postrider.drain_with(Handled::of(ids), 0, |tally| consumer(tally.clone())).await
}

/// Handlers do a fixed amount of work: one that watched the clock would count time off the core.
fn rounds_in_a_millisecond() -> u64 {
    const ROUNDS: u64 = 200_000;
    let mut times = [(); 51].map(|()| {
        let started = Instant::now();
        compute(ROUNDS);
        started.elapsed()
    });
    times.sort();
    (ROUNDS as f64 / (times[times.len() / 2].as_secs_f64() * 1e3)) as u64
}

#[inline(never)]
fn compute(rounds: u64) {
    black_box((0..black_box(rounds)).fold(0, |state, _| scramble(state)));
}
