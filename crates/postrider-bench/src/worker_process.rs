//! Postrider workers in processes of their own.

use std::process::Stdio;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use crate::clock::{RunningWorker, Shift, Timed};
use crate::own_process::{
    Subprocess, peak_resident_mebibytes, receive_from_parent, send_to_parent,
};
use crate::servers::Place;
use crate::systems::{Postrider, System};
use crate::tally::Handled;

/// How late the clock can stop.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(4);

pub struct Drained {
    pub timed: Timed,
    /// The highest among the processes.
    pub peak_mebibytes: f64,
}

#[derive(Serialize, Deserialize)]
enum Event {
    Connected,
    Progress(u64),
    Stopped { handled: Handled, peak_mebibytes: f64 },
}

/// Drains the queue with several processes. The clock starts once all have connected.
pub async fn drain(place: &Place, processes: usize, expected: Handled) -> Result<Drained> {
    let mut workers = Vec::new();
    for _ in 0..processes {
        let mut worker = Subprocess::spawn("worker", Stdio::inherit())?;
        worker.send(place).await?;
        next_event(&mut worker).await?;
        workers.push(worker);
    }
    let (total, done) = (AtomicU64::new(0), CancellationToken::new());
    let started = Instant::now();
    try_join_all(workers.iter_mut().map(async |worker| {
        worker.send(&"start").await?;
        while let Some(event) = done.run_until_cancelled(next_event(worker)).await {
            if let Event::Progress(more) = event?
                && total.fetch_add(more, Relaxed) + more >= expected.count
            {
                done.cancel();
            }
        }
        anyhow::Ok(())
    }))
    .await?;
    let timed = Timed::since(started, expected.count);

    let ends = try_join_all(workers.iter_mut().map(stop)).await?;
    ends.iter().map(|(handled, _)| *handled).sum::<Handled>().check_is(expected)?;
    Ok(Drained { timed, peak_mebibytes: ends.iter().map(|(_, peak)| *peak).fold(0.0, f64::max) })
}

/// The other end of [`drain`]. It stops when its input closes, so it never outlives its parent.
pub async fn serve() -> Result<()> {
    let place: Place = receive_from_parent().await?.context("no server was given")?;
    let postrider = Postrider::connect(&place).await?;
    send_to_parent(&Event::Connected)?;
    receive_from_parent::<String>().await?;

    let shift = Shift::default();
    let mut worker = RunningWorker::start(&shift, async move |shift| postrider.work(shift).await);
    let reporting = async {
        tokio::select! {
            closed = receive_from_parent::<String>() => closed.map(drop),
            failed = report_progress(&shift) => failed,
        }
    };
    if let Err(error) = worker.during(reporting).await {
        // Returning would wait for the thread that reads the input.
        eprintln!("{error:#}");
        std::process::exit(1);
    }
    let handled = worker.stop().await?;
    send_to_parent(&Event::Stopped {
        handled,
        peak_mebibytes: peak_resident_mebibytes(std::process::id())?,
    })
}

async fn report_progress(shift: &Shift) -> Result<()> {
    let mut reported = 0;
    loop {
        tokio::time::sleep(PROGRESS_INTERVAL).await;
        let count = shift.tally.handled().count;
        if count > reported {
            send_to_parent(&Event::Progress(count - reported))?;
            reported = count;
        }
    }
}

async fn next_event(worker: &mut Subprocess) -> Result<Event> {
    worker.receive().await?.context("a worker process ended early")
}

async fn stop(worker: &mut Subprocess) -> Result<(Handled, f64)> {
    worker.close_input();
    loop {
        if let Event::Stopped { handled, peak_mebibytes } = next_event(worker).await? {
            ensure!(worker.child.wait().await?.success(), "a worker process failed");
            return Ok((handled, peak_mebibytes));
        }
    }
}
