//! Workers that are far away, idle or many.

use std::time::Duration;

use anyhow::Result;

use super::headline::{CONCURRENT, PUBLISHERS};
use super::steps::{BACKLOG, check_left, drain, fill};
use crate::clock::publish_each;
use crate::figure::{Baseline, Figure, Unit};
use crate::order::Order;
use crate::own_process::{processor_time, tcp_connections};
use crate::servers::{Server, behind_delaying_proxy, numbered_queue};
use crate::systems::{Postrider, counting};
use crate::tally::{Handled, Tally};
use crate::trial::Trial;
use crate::worker_process;

pub const IDLE_QUEUES: u64 = 200;

pub async fn distant(trial: Trial) -> Result<()> {
    let place = behind_delaying_proxy(&trial.place, Duration::from_millis(1))?;
    let system = Trial { place, ..trial.clone() }.connect().await?;
    let (concurrent, backlog) = (trial.scaled(CONCURRENT), trial.scaled(BACKLOG));
    let published = publish_each(&system, PUBLISHERS, 0..concurrent).await?;
    trial.record(Figure::rate("concurrent", published).of_headline(0.5))?;
    fill(&*system, concurrent..backlog).await?;
    trial.record(Figure::rate("drain", drain(&system, 0..backlog).await?).of_headline(0.5))
}

pub async fn idle(trial: Trial) -> Result<()> {
    const SETTLING: Duration = Duration::from_secs(2);
    let postrider = Postrider::connect(&trial.place).await?;
    let consumer =
        |queue| counting(&Tally::default(), |order: &Order| order.id).queue(numbered_queue(queue));
    let worker =
        (0..IDLE_QUEUES).map(consumer).fold(postrider.worker(), |worker, it| worker.consumer(it));
    let worker = worker.start().await?;
    tokio::time::sleep(SETTLING).await;

    // At full scale, long enough to include renewals of the leases.
    let (period, before) = (Duration::from_secs(trial.scaled(20)), processor_time()?);
    tokio::time::sleep(period).await;
    let percent = 100.0 * (processor_time()? - before).div_duration_f64(period);
    trial.record(Figure::new("processor", percent, Unit::PercentOfCore).at_most(1.0))?;
    if trial.place.server != Server::Sqlite {
        trial.record(
            Figure::new("connections", tcp_connections()? as f64, Unit::Connections).at_most(10.0),
        )?;
    }
    Ok(worker.shutdown().await?)
}

pub async fn processes(trial: Trial) -> Result<()> {
    let postrider = Postrider::for_row::<Order>(&trial).await?;
    let messages = trial.scaled(3 * BACKLOG);
    for processes in [1, 2, 4] {
        let ids = processes * messages..(processes + 1) * messages;
        fill(&postrider, ids.clone()).await?;
        let drained =
            worker_process::drain(&trial.place, processes as usize, Handled::of(ids)).await?;
        check_left(&postrider, 0).await?;
        let figure = Figure::rate(format!("drain by {processes}"), drained.timed);
        trial.record(if processes == 4 {
            figure.target(0.8, Baseline::Headline("drain".into()))
        } else {
            figure
        })?;
    }
    Ok(())
}
