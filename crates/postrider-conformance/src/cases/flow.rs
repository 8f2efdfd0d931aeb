use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use postrider::Consumer;
use tokio::sync::Barrier;
use tokio::task::JoinSet;

use super::{Job, attempt_recorder, job, jobs, recorder, staller};
use crate::tap::{Line, Tap};
use crate::{Fixture, Probe, eventually};

cases! {
    the_concurrency_is_reached_and_never_passed,
    a_slow_worker_leaves_the_backlog_to_others,
    a_worker_that_turns_slow_hands_back_what_it_fetched_ahead,
    a_flooded_queue_does_not_starve_another,
    retries_do_not_starve_newer_messages,
    concurrent_publishes_leave_together,
}

async fn the_concurrency_is_reached_and_never_passed(fx: Fixture) {
    let (probe, seen) = Probe::pair();
    let shared = Arc::new((AtomicUsize::new(0), Barrier::new(5)));
    let work = move |_: Job| async move {
        let at_once = shared.0.fetch_add(1, Ordering::SeqCst) + 1;
        shared.1.wait().await;
        shared.0.fetch_sub(1, Ordering::SeqCst);
        probe.record(at_once);
    };
    fx.bus.publish_all(&jobs(0..500)).await.unwrap();
    let worker = fx.start(Consumer::new().concurrency(5).handle("work", work)).await;
    assert_eq!(seen.take(500).await.into_iter().max(), Some(5));
    fx.finish(worker, "jobs", 0).await;
}

async fn a_slow_worker_leaves_the_backlog_to_others(fx: Fixture) {
    fx.bus.publish_all(&jobs(0..100)).await.unwrap();
    let ((bus, tap), (stalling, started)) = (Tap::on(&fx.bus), staller());
    let _slow = bus.worker("test").consumer(stalling.concurrency(4)).start().await.unwrap();
    started.take(4).await;
    let (consumer, seen) = attempt_recorder();
    let _quick = fx.start(consumer).await;
    seen.take(96).await;
    assert!(tap.received() <= 8, "it took {}", tap.received());
}

async fn a_worker_that_turns_slow_hands_back_what_it_fetched_ahead(fx: Fixture) {
    fx.bus.publish_all(&jobs(0..3000)).await.unwrap();
    let ((probe, seen), (stalls, stalled)) = (Probe::pair(), Probe::pair());
    let quick = probe.clone();
    let turning = move |job: Job| async move {
        if job.id >= 2000 {
            stalls.record(());
            std::future::pending::<()>().await;
        }
        probe.record(job.id);
    };
    let _first = fx.start(Consumer::new().concurrency(2).handle("work", turning)).await;
    stalled.take(2).await;
    let record = move |job: Job| async move { quick.record(job.id) };
    let _second = fx.start(Consumer::new().handle("work", record)).await;
    let mut ids = seen.sorted(2998).await;
    ids.dedup();
    assert_eq!(ids.len(), 2998);
}

async fn a_flooded_queue_does_not_starve_another(fx: Fixture) {
    // Each message of the flood publishes two more, so it never runs dry by itself.
    let flood = |job: Job, delivery: postrider::Delivery| async move {
        let more = if job.id < 10 { vec![Job { id: job.id + 1 }; 2] } else { vec![job] };
        delivery.publish_all(&more).await.map(drop)
    };
    let (calm, seen) = recorder::<Job>();
    let worker = fx.bus.worker("test").handler(flood).consumer(calm.queue("calm"));
    let worker = worker.start().await.unwrap();
    fx.publish(job(0)).await;
    eventually("the flood", async || worker.stats().acked > 1000).await;
    fx.bus.publish(&job(7)).to_queue("calm").await.unwrap();
    assert_eq!(seen.next().await, job(7));
    worker.shutdown().await.unwrap();
}

async fn retries_do_not_starve_newer_messages(fx: Fixture) {
    let (probe, seen) = Probe::pair();
    let wait_for_last = move |job: Job| async move {
        if job.id < 50 {
            tokio::time::sleep(super::millis(20)).await;
            return postrider::Outcome::Defer(std::time::Duration::ZERO);
        }
        probe.record(job.id);
        postrider::Outcome::Ack
    };
    fx.bus.publish_all(&jobs(0..51)).await.unwrap();
    let worker = fx.start(Consumer::new().concurrency(1).handle("wait", wait_for_last)).await;
    assert_eq!(seen.next().await, 50);
    assert!(worker.stats().deferred <= 55, "{:?}", worker.stats());
}

async fn concurrent_publishes_leave_together(fx: Fixture) {
    let (bus, tap) = Tap::on(&fx.bus);
    tap.set(Line::Frozen);
    let mut publishes = JoinSet::new();
    publishes.spawn(bus.publish(&job(0)));
    eventually("the lone one to leave at once", async || tap.publishes() == 1).await;
    for id in 1..100 {
        let mut publish = bus.publish(&job(id));
        assert!(futures_util::FutureExt::now_or_never(&mut publish).is_none());
        publishes.spawn(publish);
    }
    tap.set(Line::Open);
    assert!(publishes.join_all().await.iter().all(Result::is_ok));
    assert_eq!((tap.publishes(), fx.counts("jobs").await.ready), (2, 100));
}
