//! Slow handlers show whether workers hoard messages that a newcomer could start.

use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::future::try_join_all;
use postrider::Consumer;
use tokio::sync::mpsc::{self, UnboundedSender};

use super::steps::{check_left, fill};
use crate::clock::{self, Shift};
use crate::figure::{Baseline, Figure};
use crate::order::Order;
use crate::systems::{Postrider, run_worker};
use crate::tally::Handled;
use crate::trial::Trial;

const WAIT: Duration = Duration::from_secs(1);
const AT_ONCE: usize = 16;
/// When each worker joins, in handler times.
const JOINS_AFTER: [u32; 3] = [0, 0, 2];

pub async fn run(trial: Trial) -> Result<()> {
    // Just enough messages to keep each worker full from when it joins until the same end.
    let rounds = trial.scaled(8).max(4) as u32;
    let worker_rounds: u32 = JOINS_AFTER.iter().map(|late| rounds - late).sum();
    let ids = 0..u64::from(worker_rounds) * AT_ONCE as u64;
    let postrider = Postrider::for_row::<Order>(&trial).await?;
    fill(&postrider, ids.clone()).await?;

    let (mut workers, mut logs) = (Vec::new(), Vec::new());
    for late in JOINS_AFTER {
        let (starts, log) = mpsc::unbounded_channel();
        workers.push((Postrider::connect(&trial.place).await?, WAIT * late, starts));
        logs.push(log);
    }
    let began = Instant::now();
    let drained = clock::drain(Handled::of(ids), async |shift| {
        let workers =
            workers.into_iter().map(|(bus, late, starts)| work(bus, late, starts, shift.clone()));
        try_join_all(workers).await.map(drop)
    })
    .await?;
    check_left(&postrider, 0).await?;

    let starts: Vec<Vec<_>> =
        logs.iter_mut().map(|log| std::iter::from_fn(|| log.try_recv().ok()).collect()).collect();
    let last_start = starts.iter().flatten().copied().max().unwrap_or(began);
    let idle_times = starts
        .iter()
        .zip(JOINS_AFTER)
        .map(|(starts, late)| longest_idle(began + WAIT * late, starts, last_start));
    let milliseconds = WAIT.as_secs_f64() * 1e3;
    trial.record(
        Figure::time("all done", drained.time)
            .target(1.2, Baseline::Ideal(milliseconds * f64::from(rounds))),
    )?;
    trial.record(
        Figure::time("longest idle", idle_times.max().unwrap_or_default()).at_most(milliseconds),
    )
}

async fn work(
    postrider: Postrider,
    late: Duration,
    starts: UnboundedSender<Instant>,
    shift: Shift,
) -> Result<()> {
    tokio::time::sleep(late).await;
    let tally = shift.tally.clone();
    let consumer =
        Consumer::new().concurrency(AT_ONCE).handle("wait", move |order: Order| async move {
            starts.send(Instant::now()).ok();
            tokio::time::sleep(WAIT).await;
            tally.record(order.id);
        });
    run_worker(postrider.worker().consumer(consumer), shift).await
}

/// The longest that a worker ran no handler while some message had yet to start.
fn longest_idle(joined: Instant, starts: &[Instant], last_start_of_any: Instant) -> Duration {
    let free_from = std::iter::once(joined).chain(starts.iter().map(|start| *start + WAIT));
    let next_start = starts.iter().copied().chain([last_start_of_any]);
    free_from.zip(next_start).map(|(free, next)| next - free).max().unwrap_or_default()
}
