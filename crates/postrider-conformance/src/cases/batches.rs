use std::time::{Duration, Instant};

use postrider::{Batch, Completion, Consumer, DeadReason, Outcome, RawMessage};

use super::{Job, explode, job, jobs, millis, quickly};
use crate::tap::Tap;
use crate::{Fixture, Probe, eventually};

cases! {
    a_backlog_comes_in_full_batches,
    a_partial_batch_runs_when_its_wait_is_over,
    shutdown_flushes_a_partial_batch,
    a_dropped_worker_hands_a_partial_batch_back,
    a_handler_can_answer_for_each_message,
    an_answer_for_the_whole_batch_holds_for_each_message,
    one_undecodable_message_does_not_spoil_its_batch,
    joined_batch_handlers_rerun_only_what_failed,
    a_batch_of_large_messages_does_not_wait_to_fill,
}

/// Longer than any case waits.
const NEVER: Duration = Duration::from_secs(600);

fn ids(batch: &Batch<Job>) -> Vec<u32> {
    batch.iter().map(|job| job.id).collect()
}

/// A consumer that acks each batch, and the ids in those that it has seen.
fn batch_recorder(size: usize, wait: Duration) -> (Consumer<Job>, Probe<Vec<u32>>) {
    let (probe, seen) = Probe::pair();
    let record = move |batch: Batch<Job>| async move { probe.record(ids(&batch)) };
    (Consumer::new().batch_size(size).batch_wait(wait).handle("record", record), seen)
}

async fn a_backlog_comes_in_full_batches(fx: Fixture) {
    fx.bus.publish_all(&jobs(0..1000)).await.unwrap();
    let (consumer, seen) = batch_recorder(50, NEVER);
    let worker = fx.start(consumer).await;
    let batches = seen.take(20).await;
    assert!(batches.iter().all(|batch| batch.len() == 50));
    let mut all = batches.concat();
    all.sort_unstable();
    assert_eq!(all, Vec::from_iter(0..1000));
    fx.finish(worker, "jobs", 0).await;
}

async fn a_partial_batch_runs_when_its_wait_is_over(fx: Fixture) {
    fx.bus.publish_all(&jobs(0..2)).await.unwrap();
    // That is longer than a message may otherwise wait before it is handed back.
    let ((consumer, seen), started) = (batch_recorder(50, millis(2500)), Instant::now());
    let worker = fx.start(consumer).await;
    assert_eq!(seen.next().await, [0, 1]);
    assert!(started.elapsed() >= millis(2500));
    fx.finish(worker, "jobs", 0).await;
}

async fn shutdown_flushes_a_partial_batch(fx: Fixture) {
    for closes_the_bus in [false, true] {
        let ((bus, tap), (consumer, seen)) = (Tap::on(&fx.bus), batch_recorder(50, NEVER));
        let worker = bus.worker("test").consumer(consumer).start().await.unwrap();
        fx.bus.publish_all(&jobs(0..3)).await.unwrap();
        eventually("the fetch", async || tap.received() == 3).await;
        if closes_the_bus {
            bus.close().await;
        }
        fx.finish(worker, "jobs", 0).await;
        assert_eq!(seen.rest(), [[0, 1, 2]]);
    }
}

async fn a_dropped_worker_hands_a_partial_batch_back(fx: Fixture) {
    let ((bus, tap), (consumer, seen)) = (Tap::on(&fx.bus), batch_recorder(50, NEVER));
    let worker = bus.worker("test").consumer(consumer).start().await.unwrap();
    fx.bus.publish_all(&jobs(0..3)).await.unwrap();
    eventually("the fetch", async || tap.received() == 3).await;
    drop(worker);
    eventually("the hand-back", async || fx.counts("jobs").await.ready == 3).await;
    seen.assert_quiet();
}

async fn a_handler_can_answer_for_each_message(fx: Fixture) {
    let (probe, seen) = Probe::pair();
    let answer = move |batch: Batch<Job>| async move {
        let answers = batch.with_deliveries().map(|(job, delivery)| {
            probe.record((job.id, delivery.attempt()));
            match (job.id, delivery.attempt()) {
                (1, 1) => Err("not yet"),
                (2, _) => Ok(Outcome::reject("never")),
                _ => Ok(Outcome::Ack),
            }
        });
        answers.collect::<Vec<_>>()
    };
    fx.bus.publish_all(&jobs(0..3)).await.unwrap();
    let worker = fx
        .start(Consumer::new().batch_wait(millis(50)).retry(quickly(3)).handle("answer", answer))
        .await;
    assert_eq!(seen.sorted(4).await, [(0, 1), (1, 1), (1, 2), (2, 1)]);
    assert_eq!(fx.bus.decode::<Job>(&fx.dead_letters("jobs", 1).await[0]).unwrap(), job(2));
    fx.finish(worker, "jobs", 1).await;
}

async fn an_answer_for_the_whole_batch_holds_for_each_message(fx: Fixture) {
    let fail = |batch: Batch<Job>| async move {
        match batch.deliveries()[0].attempt() {
            1 => Err("all of them"),
            2 => explode("in a batch"),
            3 => std::future::pending().await,
            _ => Ok(vec![(); 2]),
        }
    };
    let consumer = Consumer::new().batch_size(3).batch_wait(NEVER).timeout(millis(100));
    let worker = fx.start(consumer.retry(quickly(4)).handle("fail", fail)).await;
    fx.bus.publish_all(&jobs(0..3)).await.unwrap();
    for letter in fx.dead_letters("jobs", 3).await {
        let error = &letter.failure().unwrap().error;
        assert_eq!((letter.attempts(), &**error), (4, "the handler gave 2 answers for 3 messages"));
    }
    fx.finish(worker, "jobs", 3).await;
}

async fn one_undecodable_message_does_not_spoil_its_batch(fx: Fixture) {
    let bodies = [r#"{"id":0}"#, "{", r#"{"id":2}"#, r#"{"id":"3"}"#, r#"{"id":4}"#];
    fx.bus.publish_all(&bodies.map(RawMessage::text)).to_queue("jobs").await.unwrap();
    let reject_the_last = |batch: Batch<Job>| async move {
        assert_eq!(ids(&batch), [0, 2, 4]);
        vec![Outcome::Ack, Outcome::Ack, Outcome::reject("the last")]
    };
    let worker = fx
        .start(Consumer::new().batch_size(5).batch_wait(NEVER).handle("work", reject_the_last))
        .await;
    let letters = fx.dead_letters("jobs", 3).await;
    let reason = |body: &str| {
        letters.iter().find(|letter| letter.body == body).unwrap().failure().unwrap().reason
    };
    let expected = [DeadReason::Undecodable, DeadReason::Undecodable, DeadReason::Rejected];
    assert_eq!([bodies[1], bodies[3], bodies[4]].map(reason), expected);
    fx.finish(worker, "jobs", 3).await;
}

async fn joined_batch_handlers_rerun_only_what_failed(fx: Fixture) {
    let ((consumer, steady), (hook, completions)) = (batch_recorder(2, millis(200)), Probe::pair());
    let flaky = |batch: Batch<Job>| async move {
        let fails =
            batch.with_deliveries().map(|(job, delivery)| job.id == 1 && delivery.attempt() == 1);
        fails.map(|fails| if fails { Err("not yet") } else { Ok(()) }).collect::<Vec<_>>()
    };
    let consumer = consumer.retry(quickly(2)).handle("flaky", flaky).on_complete(
        move |job: Job, done: Completion| async move { hook.record((job.id, done.errors().len())) },
    );
    fx.bus.publish_all(&jobs(0..2)).await.unwrap();
    let worker = fx.start(consumer).await;
    assert_eq!(completions.sorted(3).await, [(0, 0), (1, 0), (1, 1)]);
    fx.finish(worker, "jobs", 0).await;
    assert_eq!(steady.rest().concat().len(), 2);
}

async fn a_batch_of_large_messages_does_not_wait_to_fill(fx: Fixture) {
    let (probe, seen) = Probe::pair();
    let count = move |batch: Batch<RawMessage>| async move { probe.record(batch.len()) };
    let _worker =
        fx.start(Consumer::new().queue("jobs").batch_wait(NEVER).handle("count", count)).await;
    fx.bus
        .publish_all(&vec![RawMessage::bytes(vec![7; 1 << 20]); 9])
        .to_queue("jobs")
        .await
        .unwrap();
    assert!((8..=9).contains(&seen.next().await));
}
