use std::time::Instant;

use postrider::{Consumer, Outcome, Retry};

use super::{Event, HOUR, Job, event, job, jobs, millis, recorder};
use crate::{Fixture, Probe, eventually};

cases! {
    a_delay_is_never_early,
    a_short_delay_does_not_wait_behind_a_long_one,
    a_delayed_message_reaches_each_bound_queue if exchanges,
    many_messages_can_fall_due_at_once,
    an_idle_worker_is_woken_by_another_connection,
    an_expired_message_reaches_no_handler,
    a_message_can_expire_during_a_delay_or_a_retry,
    a_dead_letter_never_expires,
}

async fn a_delay_is_never_early(fx: Fixture) {
    let (probe, seen) = Probe::pair();
    let record = move |job: Job| async move { probe.record((job.id, Instant::now())) };
    let worker = fx.start(Consumer::new().handle("record", record)).await;
    let mut sent = std::collections::HashMap::new();
    for delay in [1, 130, 777, 1500] {
        sent.insert(delay, Instant::now());
        fx.bus.publish(&job(delay)).delay(millis(delay.into())).await.unwrap();
    }
    for (delay, arrived) in seen.take(4).await {
        let waited = arrived - sent[&delay];
        assert!(waited >= millis(delay.into()), "a delay of {delay} ms ended after {waited:?}");
    }
    fx.finish(worker, "jobs", 0).await;
}

async fn a_short_delay_does_not_wait_behind_a_long_one(fx: Fixture) {
    let (consumer, seen) = recorder::<Job>();
    let worker = fx.start(consumer).await;
    fx.bus.publish(&job(1)).delay(HOUR).await.unwrap();
    fx.bus.publish(&job(2)).delay(millis(100)).await.unwrap();
    assert_eq!(seen.next().await, job(2));
    worker.shutdown().await.unwrap();
    let left = fx.counts("jobs").await;
    assert_eq!((left.ready, left.delayed.unwrap_or(1)), (0, 1));
}

async fn a_delayed_message_reaches_each_bound_queue(fx: Fixture) {
    let (probe, seen) = Probe::pair();
    let record = move |_: Event, delivery: postrider::Delivery| async move {
        probe.record(format!("{} {}", delivery.queue(), delivery.subject()));
    };
    let consumer =
        |queue, pattern| Consumer::new().queue(queue).subject(pattern).handle("r", record.clone());
    let worker =
        fx.bus.worker("test").consumer(consumer("a", "#")).consumer(consumer("b", "*.late"));
    let worker = worker.consumer(consumer("c", "*.other")).start().await.unwrap();
    fx.bus.publish(&event("late")).delay(millis(200)).await.unwrap();
    assert_eq!(seen.sorted(2).await, ["a event.late", "b event.late"]);
    assert_eq!(worker.stats().deferred, 0);
    fx.finish(worker, "c", 0).await;
    seen.assert_quiet();
}

async fn many_messages_can_fall_due_at_once(fx: Fixture) {
    let (consumer, seen) = recorder::<Job>();
    let worker = fx.start(consumer).await;
    fx.bus.publish_all(&jobs(0..9000)).delay(millis(400)).await.unwrap();
    assert!(seen.sorted(9000).await == jobs(0..9000));
    fx.finish(worker, "jobs", 0).await;
}

async fn an_idle_worker_is_woken_by_another_connection(fx: Fixture) {
    let (consumer, seen) = recorder::<Job>();
    let worker = fx.bus.worker("test").consumer(consumer).lease(HOUR).start().await.unwrap();
    let other = fx.second_bus().await;
    for id in 0..20 {
        other.publish(&job(id)).delay(millis((id % 2 * 20).into())).await.unwrap();
        assert_eq!(seen.next().await, job(id));
    }
    fx.finish(worker, "jobs", 0).await;
}

/// Waits for the clock by which messages expire.
async fn let_pass(fx: &Fixture, wait: std::time::Duration) {
    let then = fx.bus.transport().now().plus(wait);
    eventually("the time to pass", async || fx.bus.transport().now() > then).await;
}

async fn an_expired_message_reaches_no_handler(fx: Fixture) {
    fx.bus.publish(&job(1)).expiration(millis(50)).await.unwrap();
    fx.bus.publish(&job(2)).expiration(HOUR).await.unwrap();
    let_pass(&fx, millis(50)).await;
    let (consumer, seen) = recorder::<Job>();
    let worker = fx.start(consumer.concurrency(1)).await;
    assert_eq!(seen.next().await, job(2));
    fx.finish(worker, "jobs", 0).await;
    seen.assert_quiet();
}

async fn a_message_can_expire_during_a_delay_or_a_retry(fx: Fixture) {
    let (probe, seen) = Probe::pair();
    let fail = move |job: Job, delivery: postrider::Delivery| async move {
        probe.record((job.id, delivery.attempt()));
        Outcome::Requeue
    };
    let worker =
        fx.start(Consumer::new().retry(Retry::fixed(millis(3100))).handle("fail", fail)).await;
    fx.bus.publish(&job(1)).expiration(millis(100)).delay(millis(300)).await.unwrap();
    fx.bus.publish(&job(2)).expiration(millis(3000)).await.unwrap();
    eventually("both to expire", async || worker.stats().expired == 2).await;
    fx.finish(worker, "jobs", 0).await;
    assert_eq!(seen.rest(), [(2, 1)]);
}

async fn a_dead_letter_never_expires(fx: Fixture) {
    let worker =
        fx.start(Consumer::new().handle("reject", |_: Job| async { Outcome::reject("no") })).await;
    fx.bus.publish(&job(1)).expiration(millis(3000)).await.unwrap();
    fx.dead_letters("jobs", 1).await;
    let_pass(&fx, millis(3300)).await;
    assert_eq!(fx.dead_letters("jobs", 1).await[0].properties.expiration, Some(millis(3000)));
    fx.finish(worker, "jobs", 1).await;
}
