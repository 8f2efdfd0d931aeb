//! The headline workload: three ways to publish, a drain of what they left, and the latency.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use postrider::{BoxError, Bus, Consumer, Message};
use tokio::sync::{Notify, mpsc};
use tokio::task::JoinSet;

use crate::order::Order;
use crate::report::Run;

pub const LONE: usize = 2_000;
pub const TASKS: usize = 64;
pub const CONCURRENT: usize = 12_800;
pub const BATCHED: usize = 50_000;
pub const BATCH: usize = 500;

pub async fn run(url: &str) -> Result<Run, BoxError> {
    let bus = postrider::connect(url).await?;
    bus.worker("bench").handler(|_: Order| async {}).declare().await?;
    let run = vec![
        ("lone", publish_each(&bus, 1, LONE).await?),
        ("concurrent", publish_each(&bus, TASKS, CONCURRENT).await?),
        ("batch", batch(&bus, BATCHED).await?),
        ("drain", drain(&bus, LONE + CONCURRENT + BATCHED).await?),
        ("latency µs", latency(&bus).await?.as_secs_f64() * 1e6),
    ];
    bus.close().await;
    Ok(run)
}

async fn publish_each(bus: &Bus, tasks: usize, messages: usize) -> Result<f64, BoxError> {
    let started = Instant::now();
    let mut running = JoinSet::new();
    for _ in 0..tasks {
        let bus = bus.clone();
        running.spawn(async move {
            for id in 0..messages / tasks {
                bus.publish(&Order::new(id)).await?;
            }
            postrider::Result::<()>::Ok(())
        });
    }
    running.join_all().await.into_iter().collect::<Result<(), _>>()?;
    Ok(rate(messages, started))
}

pub async fn batch(bus: &Bus, messages: usize) -> Result<f64, BoxError> {
    let started = Instant::now();
    for first in (0..messages).step_by(BATCH) {
        let orders: Vec<_> = (first..messages.min(first + BATCH)).map(Order::new).collect();
        bus.publish_all(&orders).await?;
    }
    Ok(rate(messages, started))
}

pub async fn drain(bus: &Bus, messages: usize) -> Result<f64, BoxError> {
    drain_with(bus, Consumer::<Order>::new(), messages, 0).await
}

/// The clock runs from before the worker starts until the server has the last ack.
pub async fn drain_with<M: Message>(
    bus: &Bus,
    consumer: Consumer<M>,
    messages: usize,
    others: usize,
) -> Result<f64, BoxError> {
    let progress = Arc::new((AtomicUsize::new(0), Notify::new()));
    let counted = progress.clone();
    let consumer = consumer.concurrency(TASKS).handle("count", move |_: M| async move {
        if counted.0.fetch_add(1, Ordering::Relaxed) + 1 == messages {
            counted.1.notify_one();
        }
    });
    let started = Instant::now();
    let worker = bus.worker("bench").consumer(consumer).start().await?;
    progress.1.notified().await;
    while worker.stats().acked < messages as u64 {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    let rate = rate(messages, started);
    worker.shutdown().await?;

    let (handled, left) = (progress.0.load(Ordering::Relaxed), bus.admin().counts("bench").await?);
    if handled != messages || left.ready + left.dead != others as u64 {
        return Err(format!("{handled} of {messages} were handled, and left are {left:?}").into());
    }
    Ok(rate)
}

async fn latency(bus: &Bus) -> Result<Duration, BoxError> {
    let (arrived, mut arrivals) = mpsc::unbounded_channel();
    let handler = move |_: Order| async move { arrived.send(Instant::now()) };
    let worker = bus.worker("bench").handler(handler).start().await?;
    let mut times = Vec::new();
    for id in 0..201 {
        tokio::time::sleep(Duration::from_millis(5)).await;
        let started = Instant::now();
        bus.publish(&Order::new(id)).await?;
        times.push(arrivals.recv().await.ok_or("the worker stopped")? - started);
    }
    worker.shutdown().await?;
    times.sort();
    Ok(times[times.len() / 2])
}

pub fn rate(messages: usize, started: Instant) -> f64 {
    messages as f64 / started.elapsed().as_secs_f64()
}
