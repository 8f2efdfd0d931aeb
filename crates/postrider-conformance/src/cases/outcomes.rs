use std::fmt;
use std::time::Instant;

use postrider::{BoxError, Consumer, DeadReason, Delivery, Destination, Outcome, Retry};

use super::{Event, Job, attempt_recorder, event, explode, job, jobs, millis, quickly, recorder};
use crate::{Fixture, Probe, eventually};

cases! {
    an_acked_message_is_gone,
    each_kind_of_failure_is_retried,
    a_retry_waits_as_the_policy_says,
    a_retry_reaches_no_other_queue if exchanges,
    the_attempt_count_is_stored_with_the_message,
    a_policy_can_depend_on_the_error_type,
    a_message_out_of_attempts_is_dead_lettered_whole if exchanges,
    a_rejected_message_is_not_retried,
    dead_letters_can_be_browsed_by_pages,
    a_deferral_spends_no_attempt,
    a_timeout_drops_the_handler,
}

async fn an_acked_message_is_gone(fx: Fixture) {
    let (probe, seen) = Probe::pair();
    let (unit, outcome, result) = (probe.clone(), probe.clone(), probe);
    let consumer = Consumer::new()
        .handle("unit", move |job: Job| async move { unit.record(job.id) })
        .handle("outcome", move |job: Job| async move {
            outcome.record(job.id);
            Outcome::Ack
        })
        .handle("result", move |job: Job| async move {
            result.record(job.id);
            Ok::<_, String>(())
        });
    let worker = fx.start(consumer).await;
    fx.bus.publish_all(&jobs(0..2)).await.unwrap();
    assert_eq!(seen.sorted(6).await, [0, 0, 0, 1, 1, 1]);
    fx.finish(worker, "jobs", 0).await;
    seen.assert_quiet();
}

async fn each_kind_of_failure_is_retried(fx: Fixture) {
    let (probe, seen) = Probe::pair();
    let fail = move |_: Job, delivery: Delivery| async move {
        probe.record((delivery.attempt(), delivery.is_last_attempt()));
        match delivery.attempt() {
            1 => Err("an error"),
            2 => explode("a panic"),
            3 => std::future::pending().await,
            4 => Ok(Outcome::Requeue),
            _ => Ok(Outcome::Ack),
        }
    };
    let worker =
        fx.start(Consumer::new().retry(quickly(5)).timeout(millis(50)).handle("fail", fail)).await;
    fx.publish(job(1)).await;
    assert_eq!(seen.take(5).await, [(1, false), (2, false), (3, false), (4, false), (5, true)]);
    eventually("the ack", async || worker.stats().acked == 1).await;
    assert_eq!(worker.stats().retried, 4);
    fx.finish(worker, "jobs", 0).await;
}

async fn a_retry_waits_as_the_policy_says(fx: Fixture) {
    let (probe, seen) = Probe::pair();
    let fail = move |_: Job| async move {
        probe.record(Instant::now());
        Outcome::Requeue
    };
    let policy = Retry::exponential(millis(200), super::HOUR).attempts(3);
    let worker = fx.start(Consumer::new().retry(policy).handle("fail", fail)).await;
    fx.publish(job(1)).await;
    let times = seen.take(3).await;
    assert!(times[1] - times[0] >= millis(200) && times[2] - times[1] >= millis(400), "{times:?}");
    fx.finish(worker, "jobs", 1).await;
}

async fn a_retry_reaches_no_other_queue(fx: Fixture) {
    let (calm, seen) = recorder::<Event>();
    let calm = fx.bus.worker("calm").consumer(calm).start().await.unwrap();
    let fail =
        Consumer::new().retry(quickly(3)).handle("fail", |_: Event| async { Outcome::Requeue });
    let failing = fx.start(fail).await;
    fx.publish(event("once")).await;
    fx.dead_letters("test.Event", 1).await;
    assert_eq!(seen.next().await, event("once"));
    fx.finish(failing, "test.Event", 1).await;
    fx.finish(calm, "calm.Event", 0).await;
    seen.assert_quiet();
}

async fn the_attempt_count_is_stored_with_the_message(fx: Fixture) {
    let (probe, failed) = Probe::pair();
    // The first worker holds its result until it is being shut down, so it runs the job once.
    let (release, released) = tokio::sync::watch::channel(false);
    let fail = move |_: Job| async move {
        probe.record(());
        released.clone().wait_for(|go| *go).await.unwrap();
        Outcome::Requeue
    };
    let first = fx.start(Consumer::new().retry(quickly(5)).handle("fail", fail)).await;
    fx.publish(job(1)).await;
    failed.next().await;
    tokio::join!(biased; first.shutdown(), async { release.send(true) }).0.unwrap();

    let (consumer, seen) = attempt_recorder();
    let second = fx.second_bus().await.worker("test").consumer(consumer).start().await.unwrap();
    assert_eq!(seen.next().await, (1, 2));
    fx.finish(second, "jobs", 0).await;
}

async fn a_policy_can_depend_on_the_error_type(fx: Fixture) {
    let fail = |job: Job| async move {
        Err::<(), BoxError>(if job.id == 1 { fmt::Error.into() } else { "passing".into() })
    };
    let policy = quickly(3).on::<fmt::Error>(Retry::never());
    let worker = fx.start(Consumer::new().retry(policy).handle("fail", fail)).await;
    fx.bus.publish_all(&jobs(1..3)).await.unwrap();
    let letters = fx.dead_letters("jobs", 2).await;
    let mut attempts: Vec<_> =
        letters.iter().map(|dead| (dead.body.clone(), dead.attempts())).collect();
    attempts.sort();
    assert_eq!(attempts, [(r#"{"id":1}"#.into(), 1), (r#"{"id":2}"#.into(), 3)]);
    fx.finish(worker, "jobs", 2).await;
}

async fn a_message_out_of_attempts_is_dead_lettered_whole(fx: Fixture) {
    let fail = |_: Event, delivery: Delivery| async move {
        Err::<(), _>(format!("no luck on attempt {}", delivery.attempt()))
    };
    let worker = fx.start(Consumer::new().retry(quickly(3)).handle("charge", fail)).await;
    let receipt = fx.bus.publish(&event("paid")).header("tenant", 7).await.unwrap();
    let letter = fx.dead_letters("test.Event", 1).await.remove(0);

    assert_eq!(
        (letter.message_id(), letter.name.as_deref()),
        (receipt.message_id(), Some("Event"))
    );
    assert_eq!(
        (&letter.body[..], letter.headers.text("tenant")),
        (&br#"{"kind":"paid"}"#[..], Some("7"))
    );
    assert_eq!(letter.route.destination, Destination::Exchange("events".into()));
    assert_eq!((&*letter.route.subject, letter.attempts()), ("event.paid", 3));
    let failure = letter.failure().unwrap();
    assert_eq!((failure.reason, &*failure.error), (DeadReason::Exhausted, "no luck on attempt 3"));
    assert_eq!((failure.handler.as_deref(), &*failure.worker), (Some("charge"), "test"));
    assert!(!failure.host.is_empty());
    let first_failed_at = letter.history.as_ref().unwrap().first_failed_at.unwrap();
    assert!(letter.enqueued_at <= first_failed_at && first_failed_at < failure.at);
    fx.finish(worker, "test.Event", 1).await;
}

async fn a_rejected_message_is_not_retried(fx: Fixture) {
    let reject = |_: Job| async { Outcome::reject("no such customer") };
    let worker = fx.start(Consumer::new().retry(quickly(5)).handle("reject", reject)).await;
    fx.publish(job(1)).await;
    eventually("the rejection", async || worker.stats().dead_lettered == 1).await;
    fx.finish(worker, "jobs", 1).await;
    let letter = fx.dead_letters("jobs", 1).await.remove(0);
    let failure = letter.failure().unwrap();
    assert_eq!((failure.reason, &*failure.error), (DeadReason::Rejected, "no such customer"));
    assert_eq!(letter.attempts(), 1);
}

async fn dead_letters_can_be_browsed_by_pages(fx: Fixture) {
    let reject = |job: Job| async move { Outcome::reject(job.id) };
    let worker = fx.start(Consumer::new().concurrency(1).handle("reject", reject)).await;
    fx.bus.publish_all(&jobs(0..5)).await.unwrap();
    fx.dead_letters("jobs", 5).await;
    // Looking twice shows that looking changes nothing.
    for (skip, limit, expected) in
        [(0, 2, "01"), (2, 2, "23"), (4, 2, "4"), (9, 2, ""), (0, 9, "01234")]
    {
        let page = fx.bus.admin().dead_letters("jobs", skip, limit).await.unwrap();
        let reasons: String = page.iter().map(|letter| &*letter.failure().unwrap().error).collect();
        assert_eq!(reasons, expected);
    }
    fx.finish(worker, "jobs", 5).await;
    assert_eq!(fx.bus.admin().dead_letters("unknown", 0, 9).await.unwrap(), []);
}

async fn a_deferral_spends_no_attempt(fx: Fixture) {
    let (probe, seen) = Probe::pair();
    let runs = std::sync::Arc::new(std::sync::atomic::AtomicU32::new(0));
    let defer = move |_: Job, delivery: Delivery| async move {
        probe.record((delivery.attempt(), Instant::now()));
        let run = runs.fetch_add(1, std::sync::atomic::Ordering::SeqCst);
        if run < 3 { Outcome::Defer(millis(100)) } else { Outcome::Ack }
    };
    let worker = fx.start(Consumer::new().retry(Retry::never()).handle("defer", defer)).await;
    fx.publish(job(1)).await;
    for pair in seen.take(4).await.windows(2) {
        assert_eq!(pair[1].0, 1);
        assert!(pair[1].1 - pair[0].1 >= millis(100));
    }
    fx.finish(worker, "jobs", 0).await;
}

async fn a_timeout_drops_the_handler(fx: Fixture) {
    struct Watched(Probe<&'static str>);
    impl Drop for Watched {
        fn drop(&mut self) {
            self.0.record("dropped");
        }
    }
    let (probe, seen) = Probe::pair();
    let hang = move |_: Job, delivery: Delivery| async move {
        let _watched = Watched(probe.clone());
        tokio::spawn(async move {
            delivery.cancelled().await;
            probe.record("cancelled");
        });
        std::future::pending::<()>().await;
    };
    let consumer = Consumer::new().retry(Retry::never()).timeout(millis(50)).handle("hang", hang);
    let worker = fx.start(consumer).await;
    fx.publish(job(1)).await;
    assert_eq!(seen.take(2).await, ["dropped", "cancelled"]);
    assert_eq!(
        fx.dead_letters("jobs", 1).await[0].failure().unwrap().error,
        "timed out after 50ms"
    );
    fx.finish(worker, "jobs", 1).await;
}
