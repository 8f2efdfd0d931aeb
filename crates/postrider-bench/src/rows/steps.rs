//! The steps that rows are made of.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use postrider::{Consumer, Message};

use crate::clock::{self, BATCH, Timed};
use crate::figure::{Baseline, Figure};
use crate::order::Order;
use crate::servers::Server;
use crate::systems::{Postrider, System, run_worker};
use crate::tally::{Handled, Tally};
use crate::trial::Trial;

/// What the headline's publishing leaves. Other rows drain as many, so that the rates compare.
pub const BACKLOG: u64 = 64_800;

/// Publishes orders in batches.
pub async fn fill(system: &dyn System, ids: Range<u64>) -> Result<Timed> {
    clock::publish_batches(ids, BATCH, |ids| system.publish_batch(ids.map(Order::new).collect()))
        .await
}

/// Drains `ids` with the counting handler, and checks that the queue is then empty.
pub async fn drain(system: &Arc<dyn System>, ids: Range<u64>) -> Result<Timed> {
    system.prepare_to_drain().await?;
    let worker = system.clone();
    let timed = clock::drain(Handled::of(ids), async move |shift| worker.work(shift).await).await?;
    check_left(&**system, 0).await?;
    Ok(timed)
}

pub async fn check_left(system: &dyn System, expected: u64) -> Result<()> {
    // RabbitMQ's counts trail the acks.
    let deadline = Instant::now() + Duration::from_secs(5);
    loop {
        let left = system.unsettled().await?;
        if left == expected {
            return Ok(());
        }
        ensure!(
            Instant::now() < deadline,
            "{left} messages are left on the server, not {expected}"
        );
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

/// No peer runs on MySQL, so there it adds no target.
pub fn ahead_of_peers(figure: Figure, factor: f64, trial: &Trial) -> Figure {
    if trial.place.server == Server::Mysql {
        figure
    } else {
        figure.target(factor, Baseline::BestPeer)
    }
}

impl Postrider {
    /// Connects, and declares the queue of `M`.
    pub async fn for_row<M: Message>(trial: &Trial) -> Result<Self> {
        let postrider = Self::connect(&trial.place).await?;
        postrider.declare::<M>().await?;
        Ok(postrider)
    }

    /// Publishes messages of any type in batches.
    pub async fn fill_with<M: Message>(
        &self,
        ids: Range<u64>,
        message: impl Fn(u64) -> M,
    ) -> Result<Timed> {
        clock::publish_batches(ids, BATCH, |ids| {
            let messages: Vec<_> = ids.map(&message).collect();
            let publishing = self.bus.publish_all(&messages);
            async { Ok(publishing.await.map(drop)?) }
        })
        .await
    }

    /// Drains with a consumer of the row's own, and checks that `left` messages remain.
    pub async fn drain_with<M: Message>(
        &self,
        expected: Handled,
        left: u64,
        consumer: impl FnOnce(&Tally) -> Consumer<M>,
    ) -> Result<Timed> {
        let timed = clock::drain(expected, |shift| {
            run_worker(self.worker().consumer(consumer(&shift.tally)), shift)
        })
        .await?;
        check_left(self, left).await?;
        Ok(timed)
    }
}
