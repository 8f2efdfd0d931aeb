use std::sync::Arc;
use std::time::Instant;

use postrider::{Batch, Consumer, Status};
use tokio::sync::Semaphore;

use super::{HOUR, Job, attempt_recorder, job, jobs, millis};
use crate::{Fixture, Probe, eventually};

cases! {
    a_rate_limit_spaces_out_the_starts,
    a_rate_limit_counts_each_message_of_a_batch,
    expired_messages_use_up_no_rate,
    a_limited_worker_leaves_the_backlog_to_others,
    a_paused_consumer_starts_nothing_and_holds_nothing,
    the_concurrency_can_change_while_it_runs,
}

async fn a_rate_limit_spaces_out_the_starts(fx: Fixture) {
    fx.bus.publish_all(&jobs(0..40)).await.unwrap();
    let ((probe, seen), started) = (Probe::pair(), Instant::now());
    let record = move |_: Job| async move { probe.record(started.elapsed()) };
    let worker =
        fx.start(Consumer::new().rate_limit(5, millis(200)).handle("record", record)).await;
    for (number, after) in (0..).zip(seen.sorted(40).await) {
        assert!(after >= millis(40) * number, "number {number} started after {after:?}");
    }
    fx.finish(worker, "jobs", 0).await;
}

async fn a_rate_limit_counts_each_message_of_a_batch(fx: Fixture) {
    fx.bus.publish_all(&jobs(0..30)).await.unwrap();
    let ((probe, seen), started) = (Probe::pair(), Instant::now());
    let record = move |batch: Batch<Job>| async move { probe.record(batch.len()) };
    let consumer = Consumer::new().batch_wait(millis(60_000)).rate_limit(10, millis(900));
    let worker = fx.start(consumer.handle("record", record)).await;
    assert_eq!(seen.take(3).await, [10; 3]);
    assert!(started.elapsed() >= millis(1800));
    fx.finish(worker, "jobs", 0).await;
}

async fn expired_messages_use_up_no_rate(fx: Fixture) {
    fx.bus.publish_all(&jobs(0..20)).expiration(millis(0)).await.unwrap();
    fx.publish(job(20)).await;
    let (consumer, seen) = attempt_recorder();
    let _worker = fx.start(consumer.rate_limit(1, HOUR)).await;
    assert_eq!(seen.next().await, (20, 1));
}

async fn a_limited_worker_leaves_the_backlog_to_others(fx: Fixture) {
    fx.bus.publish_all(&jobs(0..50)).await.unwrap();
    let (consumer, seen) = attempt_recorder();
    let limited = fx.start(consumer.clone().rate_limit(1, HOUR)).await;
    seen.next().await;
    let other = fx.start(consumer).await;
    assert!(seen.take(49).await.iter().all(|(_, attempt)| *attempt == 1));
    eventually("the ack", async || limited.stats().acked == 1).await;
    limited.shutdown().await.unwrap();
    fx.finish(other, "jobs", 0).await;
}

async fn a_paused_consumer_starts_nothing_and_holds_nothing(fx: Fixture) {
    let ((consumer, seen), (other, seen_by_other)) = (attempt_recorder(), attempt_recorder());
    let worker = fx.start(consumer).await;
    fx.publish(job(0)).await;
    seen.next().await;
    assert!(worker.pause("job").unwrap_err().to_string().contains("did you mean `jobs`"));
    worker.handle().pause("jobs").unwrap();
    assert_eq!((worker.health().consumers[0].status, worker.is_ready()), (Status::Paused, true));

    fx.bus.publish_all(&jobs(1..51)).await.unwrap();
    let other = fx.start(other).await;
    assert_eq!(seen_by_other.sorted(50).await, Vec::from_iter((1..51).map(|id| (id, 1))));
    other.shutdown().await.unwrap();
    fx.publish(job(99)).await;
    seen.assert_quiet();
    worker.resume("jobs").unwrap();
    assert_eq!(seen.next().await, (99, 1));
    fx.finish(worker, "jobs", 0).await;
}

async fn the_concurrency_can_change_while_it_runs(fx: Fixture) {
    fx.bus.publish_all(&jobs(0..20)).await.unwrap();
    let ((probe, started), gate) = (Probe::pair(), Arc::new(Semaphore::new(0)));
    let (held, running) = (gate.clone(), Arc::new(Semaphore::new(20)));
    let work = move |_: Job| async move {
        let _running = running.acquire().await.unwrap();
        probe.record(20 - running.available_permits());
        held.acquire().await.unwrap().forget();
    };
    let worker = fx.start(Consumer::new().concurrency(2).handle("work", work)).await;
    started.take(2).await;
    worker.set_concurrency("jobs", 5).unwrap();
    assert_eq!(started.sorted(3).await.pop(), Some(5));

    assert!(worker.set_concurrency("jobs", 0).is_err());
    worker.set_concurrency("jobs", 1).unwrap();
    assert_eq!(worker.health().consumers[0].running, 5);
    gate.add_permits(20);
    assert_eq!(started.take(15).await, [1; 15]);
    fx.finish(worker, "jobs", 0).await;
}
