//! Request and reply.

use std::time::Instant;

use anyhow::{Result, ensure};
use postrider::Message;

use super::headline::{LATENCY_SAMPLES, PAUSE_BETWEEN_SAMPLES};
use crate::figure::{Baseline, Figure};
use crate::order::Order;
use crate::systems::Postrider;
use crate::trial::Trial;

#[derive(Message)]
#[message(queue = "bench", reply = Order)]
struct Echo {
    order: Order,
}

/// It is timed as the latency is, with a pause before each sample; and then with none.
pub async fn run(trial: Trial) -> Result<()> {
    let postrider = Postrider::connect(&trial.place).await?;
    let worker = postrider.worker().handler(|echo: Echo| async { echo.order }).start().await?;
    for (step, pauses) in [("round trip", true), ("back to back", false)] {
        let mut times = Vec::new();
        for id in 0..trial.scaled(LATENCY_SAMPLES) {
            if pauses {
                tokio::time::sleep(PAUSE_BETWEEN_SAMPLES).await;
            }
            let started = Instant::now();
            let reply = postrider.bus.request(&Echo { order: Order::new(id) }).await?;
            times.push(started.elapsed());
            ensure!(reply.id == id, "the request {id} got the reply to {}", reply.id);
        }
        times.sort();
        trial.record(
            Figure::time(step, times[times.len() / 2])
                .target(2.5, Baseline::Headline("latency".into())),
        )?;
    }
    Ok(worker.shutdown().await?)
}
