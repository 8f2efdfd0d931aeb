use std::sync::Arc;

use postrider::{Completion, Consumer, DeadReason, Delivery, Outcome};
use tokio::sync::Barrier;

use super::{Job, explode, job, jobs, millis, quickly};
use crate::{Fixture, Probe};

cases! {
    handlers_run_in_parallel_and_a_retry_reruns_only_the_failed,
    another_worker_reruns_only_the_failed_too,
    retry_outranks_defer_then_reject_then_ack,
    on_timeout_runs_in_place_of_on_complete_and_picks_the_outcome,
    a_hook_that_panics_or_hangs_loses_nothing,
    a_timeout_and_its_hook_touch_no_other_consumers_handler,
    a_deferral_gives_no_other_handler_more_attempts,
}

async fn handlers_run_in_parallel_and_a_retry_reruns_only_the_failed(fx: Fixture) {
    let (probe, seen) = Probe::pair();
    let both = Arc::new(Barrier::new(2));
    let handler = |name: &'static str, succeeds_on: u32| {
        let (probe, both) = (probe.clone(), both.clone());
        move |_: Job, delivery: Delivery| async move {
            if delivery.attempt() == 1 {
                both.wait().await;
            }
            probe.record(format!("{} {name}", delivery.attempt()));
            if delivery.attempt() < succeeds_on { Err("not yet") } else { Ok(()) }
        }
    };
    let (hook, completions) = Probe::pair();
    let consumer = Consumer::new()
        .retry(quickly(3))
        .handle("render", handler("render", 1))
        .handle("archive", handler("archive", 2))
        .on_complete(move |_: Job, done: Completion| async move {
            hook.record((done.errors().iter().map(ToString::to_string).collect(), done.is_final()));
        });
    let worker = fx.start(consumer).await;
    fx.publish(job(1)).await;
    assert_eq!(seen.sorted(3).await, ["1 archive", "1 render", "2 archive"]);
    let expected = [(String::from("archive: not yet"), false), (String::new(), true)];
    assert_eq!(completions.take(2).await, expected);
    fx.finish(worker, "jobs", 0).await;
    seen.assert_quiet();
}

async fn another_worker_reruns_only_the_failed_too(fx: Fixture) {
    let (probe, seen) = Probe::pair();
    let consumer = |worker: &'static str| {
        let (render, archive) = (probe.clone(), probe.clone());
        Consumer::new()
            .retry(quickly(1000))
            .handle("render", move |_: Job| async move { render.record((worker, "render")) })
            .handle("archive", move |_: Job| async move {
                archive.record((worker, "archive"));
                if worker == "first" { Outcome::Requeue } else { Outcome::Ack }
            })
    };
    let first = fx.start(consumer("first")).await;
    fx.publish(job(1)).await;
    assert_eq!(seen.sorted(2).await, [("first", "archive"), ("first", "render")]);
    first.shutdown().await.unwrap();
    assert!(seen.rest().iter().all(|(_, handler)| *handler == "archive"));
    let bus = fx.second_bus().await;
    let second = bus.worker("test").consumer(consumer("second")).start().await.unwrap();
    assert_eq!(seen.next().await, ("second", "archive"));
    fx.finish(second, "jobs", 0).await;
    seen.assert_quiet();
}

async fn retry_outranks_defer_then_reject_then_ack(fx: Fixture) {
    let (probe, seen) = Probe::pair();
    let script = Arc::new(parking_lot::Mutex::new(vec![Outcome::Ack, Outcome::Defer(millis(10))]));
    let wavering = move |_: Job, delivery: Delivery| async move {
        probe.record(delivery.attempt());
        if delivery.attempt() == 1 { Outcome::Requeue } else { script.lock().pop().unwrap() }
    };
    let consumer = Consumer::new()
        .retry(quickly(9))
        .handle("wavering", wavering)
        .handle("stubborn", |_: Job| async { Outcome::reject("never") });
    let worker = fx.start(consumer).await;
    fx.publish(job(1)).await;
    assert_eq!(seen.take(3).await, [1, 2, 2]);
    let letter = fx.dead_letters("jobs", 1).await.remove(0);
    let failure = letter.failure().unwrap();
    assert_eq!(
        (failure.reason, failure.handler.as_deref()),
        (DeadReason::Rejected, Some("stubborn"))
    );
    assert_eq!(letter.history.unwrap().succeeded, ["wavering"]);
    fx.finish(worker, "jobs", 1).await;
}

async fn on_timeout_runs_in_place_of_on_complete_and_picks_the_outcome(fx: Fixture) {
    let ((timeouts, timed_out), (completions, completed)) = (Probe::pair(), Probe::pair());
    let consumer = Consumer::new()
        .timeout(millis(50))
        .retry(quickly(2))
        .handle("hang", |_: Job| std::future::pending::<()>())
        .on_complete(move |job: Job| async move { completions.record(job) })
        .on_timeout(move |job: Job, delivery: Delivery| async move {
            timeouts.record((job.id, delivery.attempt()));
            [Outcome::Ack, Outcome::reject("too slow"), Outcome::Requeue][job.id as usize].clone()
        });
    let worker = fx.start(consumer).await;
    fx.bus.publish_all(&jobs(0..3)).await.unwrap();
    assert_eq!(timed_out.sorted(4).await, [(0, 1), (1, 1), (2, 1), (2, 2)]);
    let letters = fx.dead_letters("jobs", 2).await;
    let reasons: Vec<_> = letters.iter().map(|letter| letter.failure().unwrap().reason).collect();
    assert!(reasons.contains(&DeadReason::Rejected) && reasons.contains(&DeadReason::Exhausted));
    fx.finish(worker, "jobs", 2).await;
    completed.assert_quiet();
}

async fn a_hook_that_panics_or_hangs_loses_nothing(fx: Fixture) {
    let (probe, seen) = Probe::pair();
    let hook = probe.clone();
    let consumer = Consumer::new()
        .timeout(millis(50))
        .retry(quickly(3))
        .handle("work", move |_: Job| async move { probe.record("work") })
        .on_complete(move |_: Job, delivery: Delivery| async move {
            match delivery.attempt() {
                1 => explode("in the hook"),
                2 => std::future::pending().await,
                _ => hook.record("hook"),
            }
        });
    let worker = fx.start(consumer).await;
    fx.publish(job(1)).await;
    assert_eq!(seen.take(2).await, ["work", "hook"]);
    fx.finish(worker, "jobs", 0).await;
}

async fn a_timeout_and_its_hook_touch_no_other_consumers_handler(fx: Fixture) {
    let (probe, seen) = Probe::pair();
    let hasty = Consumer::new()
        .timeout(millis(20))
        .handle("hasty", |_: Job| std::future::pending::<()>())
        .on_timeout(|_: Job| async { Outcome::Ack });
    let watch = move |_: Job, delivery: Delivery| async move {
        delivery.cancelled().await;
        probe.record("cancelled while it had time");
    };
    let patient = Consumer::new().timeout(millis(300)).retry(quickly(1)).handle("patient", watch);
    let worker = fx.bus.worker("test").consumer(hasty).consumer(patient).start().await.unwrap();
    fx.publish(job(1)).await;
    let letter = fx.dead_letters("jobs", 1).await.remove(0);
    assert_eq!(letter.failure().unwrap().handler.as_deref(), Some("patient"));
    assert_eq!(letter.history.unwrap().succeeded, ["hasty"]);
    fx.finish(worker, "jobs", 1).await;
    seen.assert_quiet();
}

async fn a_deferral_gives_no_other_handler_more_attempts(fx: Fixture) {
    let consumer = Consumer::new()
        .retry(quickly(2))
        .handle("defer", |_: Job| async { Outcome::Defer(millis(10)) })
        .handle("fail", |_: Job| async { Outcome::Requeue });
    let worker = fx.start(consumer).await;
    fx.publish(job(1)).await;
    assert_eq!(fx.dead_letters("jobs", 1).await[0].attempts(), 2);
    fx.finish(worker, "jobs", 1).await;
}
