use std::collections::BTreeSet;
use std::time::Duration;

use postrider::{Consumer, Delivery, ErrorKind, Retry};
use tokio_util::sync::CancellationToken;

use super::{Job, attempt_recorder, job, jobs, millis, staller};
use crate::{Fixture, Probe, eventually, soon};

cases! {
    running_handlers_finish_and_the_rest_is_handed_back,
    an_overrunning_handler_is_cancelled_at_no_cost,
    a_handler_that_heeds_the_shutdown_spends_no_attempt,
    dropping_a_worker_stops_it,
    returning_from_main_is_no_crash,
    stopping_at_random_moments_loses_and_charges_nothing,
    closing_the_bus_stops_its_workers_and_refuses_publishes,
}

async fn running_handlers_finish_and_the_rest_is_handed_back(fx: Fixture) {
    let ((probe, seen), gate) = (Probe::pair(), CancellationToken::new());
    let opened = gate.clone();
    // The quick ones make the worker fetch ahead, so that it holds many when the slow ones block.
    let work = move |job: Job| async move {
        probe.record(job.id);
        if job.id >= 300 {
            opened.cancelled().await;
        }
    };
    fx.bus.publish_all(&jobs(0..600)).await.unwrap();
    let worker = fx.start(Consumer::new().concurrency(2).handle("work", work)).await;
    let mut ids = Vec::new();
    while ids.iter().filter(|id| **id >= 300).count() < 2 {
        ids.push(seen.next().await);
    }
    let shutdown = tokio::spawn(worker.shutdown());
    let unstarted = 600 - ids.len() as u64;
    eventually("the hand-back", async || fx.counts("jobs").await.ready == unstarted).await;
    assert!(!shutdown.is_finished());
    gate.cancel();
    soon("the shutdown", shutdown).await.unwrap().unwrap();
    seen.assert_quiet();

    let (consumer, rest) = attempt_recorder();
    let worker = fx.start(consumer).await;
    let expected: Vec<_> = (0..600).filter(|id| !ids.contains(id)).map(|id| (id, 1)).collect();
    assert_eq!(rest.sorted(expected.len()).await, expected);
    fx.finish(worker, "jobs", 0).await;
}

async fn an_overrunning_handler_is_cancelled_at_no_cost(fx: Fixture) {
    fx.publish(job(1)).await;
    // More often than it takes to be quarantined, if this counted as a crash.
    for _ in 0..7 {
        let (stalling, started) = staller();
        let worker =
            fx.bus.worker("test").consumer(stalling.retry(Retry::never())).grace(millis(20));
        soon("the shutdown", worker.run_until(started.next())).await.unwrap();
    }
    let (consumer, seen) = attempt_recorder();
    let worker = fx.start(consumer).await;
    assert_eq!(seen.next().await, (1, 1));
    fx.finish(worker, "jobs", 0).await;
}

async fn a_handler_that_heeds_the_shutdown_spends_no_attempt(fx: Fixture) {
    let (probe, started) = Probe::pair();
    let polite = move |_: Job, delivery: Delivery| async move {
        probe.record(delivery.is_cancelled());
        delivery.cancelled().await;
        Err::<(), _>("interrupted")
    };
    let worker = fx.start(Consumer::new().retry(Retry::never()).handle("polite", polite)).await;
    fx.publish(job(1)).await;
    assert!(!started.next().await);
    worker.shutdown().await.unwrap();
    let (consumer, seen) = attempt_recorder();
    let worker = fx.start(consumer).await;
    assert_eq!(seen.next().await, (1, 1));
    fx.finish(worker, "jobs", 0).await;
}

async fn dropping_a_worker_stops_it(fx: Fixture) {
    let (stalling, started) = staller();
    let worker = fx.bus.worker("test").consumer(stalling).lease(super::HOUR).start().await.unwrap();
    fx.publish(job(1)).await;
    started.next().await;
    drop(worker);
    fx.publish(job(2)).await;
    let (consumer, seen) = attempt_recorder();
    let worker = fx.start(consumer).await;
    assert_eq!(seen.sorted(2).await, [(1, 1), (2, 1)]);
    fx.finish(worker, "jobs", 0).await;
    started.assert_quiet();
}

async fn returning_from_main_is_no_crash(fx: Fixture) {
    fx.publish(job(1)).await;
    for _ in 0..7 {
        let ((stalling, started), twin) = (staller(), fx.clone());
        let main = move || {
            tokio::runtime::Runtime::new().unwrap().block_on(async {
                let worker = twin.second_bus().await.worker("test").consumer(stalling);
                let _worker = worker.lease(super::HOUR).start().await.unwrap();
                started.next().await
            })
        };
        assert_eq!(tokio::task::spawn_blocking(main).await.unwrap(), 1);
    }
    let (consumer, seen) = attempt_recorder();
    let worker = fx.start(consumer).await;
    assert_eq!(seen.next().await, (1, 1));
    fx.finish(worker, "jobs", 0).await;
}

async fn stopping_at_random_moments_loses_and_charges_nothing(fx: Fixture) {
    const JOBS: usize = 1500;
    fx.bus.publish_all(&jobs(0..JOBS as u32)).await.unwrap();
    let (probe, seen) = Probe::pair();
    let work = move |job: Job, delivery: Delivery| async move {
        tokio::time::sleep(millis(u64::from(job.id % 3))).await;
        probe.record((job.id, delivery.attempt()));
    };
    let mut random = fastrand::Rng::with_seed(7);
    for _ in 0..25 {
        let grace = if random.bool() { Duration::ZERO } else { super::HOUR };
        let stop = tokio::time::sleep(millis(random.u64(0..30)));
        soon("a run", fx.bus.worker("test").handler(work.clone()).grace(grace).run_until(stop))
            .await
            .unwrap();
    }
    let worker = fx.bus.worker("test").handler(work).start().await.unwrap();
    let runs = seen.take(JOBS).await;
    assert!(runs.iter().all(|(_, attempt)| *attempt == 1));
    assert_eq!(
        runs.iter().map(|(id, _)| id).collect::<BTreeSet<_>>().len(),
        JOBS,
        "some ran twice"
    );
    fx.finish(worker, "jobs", 0).await;
}

async fn closing_the_bus_stops_its_workers_and_refuses_publishes(fx: Fixture) {
    let (consumer, seen) = attempt_recorder();
    let running = tokio::spawn(
        fx.bus.worker("test").consumer(consumer).run_until(std::future::pending::<()>()),
    );
    fx.publish(job(1)).await;
    seen.next().await;
    soon("the close", fx.bus.close()).await;
    soon("the worker", running).await.unwrap().unwrap();
    let error = fx.bus.publish(&job(2)).await.unwrap_err();
    assert_eq!((error.kind(), error.is_outcome_unknown()), (ErrorKind::Closed, false));
}
