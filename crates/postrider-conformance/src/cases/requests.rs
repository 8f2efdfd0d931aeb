use std::sync::Arc;

use postrider::{Consumer, Delivery, ErrorKind, Message, Outcome, RawMessage};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use super::{Job, explode, job, millis, quickly};
use crate::{Fixture, Probe, eventually};

cases! {
    each_caller_gets_its_own_reply if replies,
    a_failure_reaches_the_caller_at_once if replies,
    a_queues_own_policy_retries_a_request if replies,
    a_late_reply_is_dropped if replies,
    a_request_expires_with_its_timeout if replies,
    a_published_request_is_answered_where_it_says if replies,
    a_handler_that_only_watches_does_not_answer if replies,
    closing_the_bus_ends_the_wait if replies,
}

#[derive(Message, Debug)]
#[message(queue = "jobs", reply = Job)]
struct Double {
    number: u32,
}

fn doubler() -> Consumer<Double> {
    Consumer::new().handle("double", |Double { number }| async move {
        match number {
            13 => Err("an unlucky number"),
            14 => explode("in a replier"),
            _ => Ok(job(number * 2)),
        }
    })
}

async fn each_caller_gets_its_own_reply(fx: Fixture) {
    let worker = fx.start(doubler()).await;
    let (buses, mut calls) = ([fx.bus.clone(), fx.second_bus().await], JoinSet::new());
    for number in 100..700 {
        let mut request = buses[number as usize % 2].request(&Double { number });
        if number % 3 == 0 {
            request = request.correlation_id("one for many");
        }
        calls.spawn(async move { assert_eq!(request.await.unwrap(), job(number * 2)) });
    }
    calls.join_all().await;
    fx.finish(worker, "jobs", 0).await;
}

async fn a_failure_reaches_the_caller_at_once(fx: Fixture) {
    #[derive(Message)]
    #[message(name = "Double", queue = "jobs", reply = Job)]
    struct Outdated;

    #[derive(Message)]
    #[message(name = "Double", queue = "jobs", reply = Double)]
    struct Mistaken {
        number: u32,
    }

    let worker = fx.start(doubler()).await;
    for (error, cause) in [
        (fx.bus.request(&Double { number: 13 }).await.unwrap_err(), "an unlucky number"),
        (fx.bus.request(&Double { number: 14 }).await.unwrap_err(), "panicked: in a replier"),
        (fx.bus.request(&Outdated).await.unwrap_err(), "cannot decode the body"),
        (
            fx.bus.request(&Mistaken { number: 1 }).await.unwrap_err(),
            "is no `Double`: its type is \"Job\"",
        ),
    ] {
        assert!(
            error.kind() == ErrorKind::Failed && error.to_string().contains(cause),
            "{error:?}"
        );
    }
    assert!(fx.dead_letters("jobs", 3).await.iter().all(|letter| letter.attempts() <= 1));
    fx.finish(worker, "jobs", 3).await;
}

async fn a_queues_own_policy_retries_a_request(fx: Fixture) {
    let insist = |Double { number }, delivery: Delivery| async move {
        if delivery.attempt() == number {
            Ok(job(number))
        } else {
            Err(format!("attempt {}", delivery.attempt()))
        }
    };
    let _worker = fx.start(Consumer::new().retry(quickly(3)).handle("insist", insist)).await;
    assert_eq!(fx.bus.request(&Double { number: 3 }).await.unwrap(), job(3));
    let error = fx.bus.request(&Double { number: 4 }).await.unwrap_err();
    assert_eq!(error.to_string(), "the request failed: attempt 3");
}

async fn a_late_reply_is_dropped(fx: Fixture) {
    let ((probe, started), gate) = (Probe::pair(), Arc::new(Semaphore::new(0)));
    let held = gate.clone();
    let slow = move |Double { number }| async move {
        probe.record(());
        held.acquire().await.map(|_| job(number))
    };
    let worker = fx.start(Consumer::new().concurrency(1).handle("slow", slow)).await;
    // On a busy machine, a request can expire before it starts.
    eventually("one to start", async || {
        let error = fx.bus.request(&Double { number: 1 }).timeout(millis(500)).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::TimedOut);
        !started.rest().is_empty()
    })
    .await;
    gate.add_permits(1);
    assert_eq!(fx.bus.request(&Double { number: 2 }).await.unwrap(), job(2));
    worker.shutdown().await.unwrap();
}

async fn a_request_expires_with_its_timeout(fx: Fixture) {
    let (probe, seen) = Probe::pair();
    let record = move |Double { number }| async move {
        probe.record(number);
        job(number)
    };
    let worker = fx.bus.worker("test").handler(record.clone());
    worker.declare().await.unwrap();
    let error = fx.bus.request(&Double { number: 1 }).timeout(millis(1000)).await.unwrap_err();
    assert_eq!((error.kind(), error.is_outcome_unknown()), (ErrorKind::TimedOut, true));
    let worker = fx.start(Consumer::new().concurrency(1).handle("record", record)).await;
    fx.bus.request(&Double { number: 2 }).await.unwrap();
    assert_eq!(seen.rest(), [2]);
    fx.finish(worker, "jobs", 0).await;
}

async fn a_published_request_is_answered_where_it_says(fx: Fixture) {
    let (probe, seen) = Probe::pair();
    let record = move |job: Job, delivery: Delivery| async move {
        probe.record((job.id, delivery.correlation_id().map(String::from)));
    };
    let results = Consumer::new().queue("results").handle("record", record);
    let worker = fx.bus.worker("test").consumer(doubler()).consumer(results).start().await.unwrap();
    fx.publish(Double { number: 1 }).await;
    let mut request = RawMessage::text(r#"{"number":2}"#);
    request.properties.reply_to = Some("results".into());
    fx.bus.publish(&request).to_queue("jobs").correlation_id("mine").await.unwrap();
    assert_eq!(seen.next().await, (4, Some("mine".into())));

    // Nobody waits for this one, so it has the usual attempts.
    fx.publish(Double { number: 13 }).await;
    eventually("a retry", async || worker.stats().retried > 0).await;
    assert_eq!(worker.stats().dead_lettered, 0);
    seen.assert_quiet();
}

async fn a_handler_that_only_watches_does_not_answer(fx: Fixture) {
    let watching = Consumer::new()
        .queue("audit")
        .bind("sums", "#")
        .handle("watch", |_: Double| async { Outcome::reject("no") });
    let _watcher = fx.start(watching).await;
    let answering = || fx.bus.worker("test").consumer(doubler().bind("sums", "#"));
    answering().declare().await.unwrap();
    let request = tokio::spawn(fx.bus.request(&Double { number: 1 }).to_exchange("sums"));
    fx.dead_letters("audit", 1).await;
    let _worker = answering().start().await.unwrap();
    assert_eq!(request.await.unwrap().unwrap(), job(2));
}

async fn closing_the_bus_ends_the_wait(fx: Fixture) {
    let request = tokio::spawn(fx.bus.request(&Double { number: 1 }));
    eventually("the request", async || fx.counts("jobs").await.ready == 1).await;
    fx.bus.close().await;
    assert_eq!(request.await.unwrap().unwrap_err().kind(), ErrorKind::Closed);
    assert_eq!(fx.bus.request(&Double { number: 1 }).await.unwrap_err().kind(), ErrorKind::Closed);
}
