//! Where the clocks start and stop, for every system and row.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use tokio::task::{JoinHandle, JoinSet};
use tokio_util::sync::CancellationToken;

use crate::order::Order;
use crate::systems::System;
use crate::tally::{Handled, Tally};

pub const BATCH: u64 = 500;

pub const DEFINITION: &str = "A publishing clock runs from building the first message to the last \
    confirmation. A drain's runs from before the worker starts to its last handler call; that the \
    acks were stored is checked afterwards. Latency runs from before the publish to the handler.";

/// A number of messages, and how long they took.
#[derive(Clone, Copy)]
pub struct Timed {
    pub messages: u64,
    pub time: Duration,
}

/// What a worker is given: it records each message's id, and shuts down gracefully on `stop`.
#[derive(Clone, Debug, Default)]
pub struct Shift {
    pub tally: Tally,
    pub stop: CancellationToken,
}

pub struct RunningWorker {
    shift: Shift,
    task: JoinHandle<Result<()>>,
}

impl Timed {
    pub fn since(started: Instant, messages: u64) -> Self {
        Self { messages, time: started.elapsed() }
    }

    pub fn rate(self) -> f64 {
        self.messages as f64 / self.time.as_secs_f64()
    }
}

/// Each of `tasks` publishes its share of `ids`, awaiting each.
pub async fn publish_each(system: &Arc<dyn System>, tasks: u64, ids: Range<u64>) -> Result<Timed> {
    let started = Instant::now();
    let mut publishers = JoinSet::new();
    for task in 0..tasks {
        let (system, share) = (system.clone(), (ids.start + task..ids.end).step_by(tasks as usize));
        publishers.spawn(async move {
            for id in share {
                system.publish(Order::new(id)).await?;
            }
            anyhow::Ok(())
        });
    }
    publishers.join_all().await.into_iter().collect::<Result<()>>()?;
    Ok(Timed::since(started, ids.end - ids.start))
}

/// Has `publish` store `ids`, one batch after the other.
pub async fn publish_batches<F: Future<Output = Result<()>>>(
    ids: Range<u64>,
    batch: u64,
    mut publish: impl FnMut(Range<u64>) -> F,
) -> Result<Timed> {
    let started = Instant::now();
    for first in ids.clone().step_by(batch as usize) {
        publish(first..ids.end.min(first + batch)).await?;
    }
    Ok(Timed::since(started, ids.end - ids.start))
}

/// Runs a worker until it has handled as many as `expected`, and checks that they were those.
pub async fn drain<F>(expected: Handled, work: impl FnOnce(Shift) -> F) -> Result<Timed>
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    let shift = Shift::default();
    let last_call = shift.tally.reaching(expected.count);
    let started = Instant::now();
    let mut worker = RunningWorker::start(&shift, work);
    let time = worker.during(last_call).await? - started;
    worker.finish(expected).await?;
    Ok(Timed { messages: expected.count, time })
}

impl RunningWorker {
    pub fn start<F>(shift: &Shift, work: impl FnOnce(Shift) -> F) -> Self
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        Self { shift: shift.clone(), task: tokio::spawn(work(shift.clone())) }
    }

    /// Awaits `future`, unless the worker ends first.
    pub async fn during<T>(&mut self, future: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            output = future => output,
            ended = &mut self.task => {
                ended??;
                bail!("the worker stopped after {} messages", self.shift.tally.handled().count)
            }
        }
    }

    pub async fn stop(self) -> Result<Handled> {
        // Some systems drop the acks that are on their way when they shut down.
        tokio::time::sleep(Duration::from_millis(200)).await;
        self.shift.stop.cancel();
        self.task.await??;
        Ok(self.shift.tally.handled())
    }

    pub async fn finish(self, expected: Handled) -> Result<()> {
        self.stop().await?.check_is(expected)
    }
}
