//! Publishing and consuming at once, long enough for dead rows and logs to grow.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::task::JoinSet;

use super::steps::{ahead_of_peers, check_left, fill};
use crate::clock::{BATCH, RunningWorker, Shift, Timed};
use crate::figure::{Baseline, Figure};
use crate::systems::System;
use crate::tally::{Handled, Tally};
use crate::trial::Trial;

const PUBLISHERS: usize = 8;
/// Publishers wait at this backlog, so that they do not starve the worker.
const MOST_WAITING: u64 = 20_000;
const POLL: Duration = Duration::from_millis(2);

pub async fn run(trial: Trial) -> Result<()> {
    let system = trial.connect().await?;
    let (shift, consumer) = (Shift::default(), system.clone());
    let mut worker = RunningWorker::start(&shift, async move |shift| consumer.work(shift).await);
    let (published, end) = (Arc::new(AtomicU64::new(0)), Instant::now() + trial.size.duration);
    let publishers: JoinSet<_> = (0..PUBLISHERS)
        .map(|_| publish_until(end, system.clone(), published.clone(), shift.tally.clone()))
        .collect();

    let mut fifths = Vec::new();
    for _ in 0..5 {
        fifths.push(worker.during(watch(&shift.tally, trial.size.duration / 5)).await?);
    }
    publishers.join_all().await.into_iter().collect::<Result<()>>()?;
    let published = published.load(Relaxed);
    while shift.tally.handled().count < published {
        worker.during(watch(&shift.tally, POLL)).await?;
    }
    worker.finish(Handled::of(0..published)).await?;
    check_left(&*system, 0).await?;

    let whole = Timed {
        messages: fifths.iter().map(|fifth| fifth.messages).sum(),
        time: fifths.iter().map(|fifth| fifth.time).sum(),
    };
    trial.record(ahead_of_peers(Figure::rate("handled", whole), 2.0, &trial))?;
    trial.record(Figure::rate("first fifth", fifths[0]))?;
    trial.record(
        Figure::rate("last fifth", fifths[4]).target(0.8, Baseline::Step("first fifth".into())),
    )
}

async fn publish_until(
    end: Instant,
    system: Arc<dyn System>,
    published: Arc<AtomicU64>,
    tally: Tally,
) -> Result<()> {
    while Instant::now() < end {
        if published.load(Relaxed) > tally.handled().count + MOST_WAITING {
            tokio::time::sleep(POLL).await;
        } else {
            let first = published.fetch_add(BATCH, Relaxed);
            fill(&*system, first..first + BATCH).await?;
        }
    }
    Ok(())
}

/// What is handled in the next `period`.
async fn watch(tally: &Tally, period: Duration) -> Result<Timed> {
    let (started, before) = (Instant::now(), tally.handled().count);
    tokio::time::sleep(period).await;
    Ok(Timed::since(started, tally.handled().count - before))
}
