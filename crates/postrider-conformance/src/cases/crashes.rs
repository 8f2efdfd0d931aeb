use std::collections::BTreeSet;

use postrider::{Consumer, DeadReason, Poison, PoisonAction};

use super::{Job, LEASE, attempt_recorder, job, jobs, millis};
use crate::child::{self, Event, FATAL};
use crate::tap::Tap;
use crate::{Fixture, Probe, eventually, soon};

cases! {
    a_message_that_ends_the_process_is_quarantined_alone if durable,
    a_message_that_kills_its_worker_goes_to_the_poison_handler,
    a_killed_process_gives_up_all_its_messages if durable,
}

async fn a_message_that_ends_the_process_is_quarantined_alone(fx: Fixture) {
    // The others are slow, so they are running each time that the fatal one is.
    let mut batch = jobs(0..12);
    batch.insert(6, job(FATAL));
    fx.bus.publish_all(&batch).await.unwrap();

    let (events, seen) = Probe::pair();
    let (mut finished, mut crashes) = (BTreeSet::new(), 0);
    loop {
        let mut process = child::spawn(&fx, events.clone());
        let settled = eventually("the quarantine", async || {
            finished.extend(
                seen.rest().into_iter().filter(|event| matches!(event, Event::Finished(_))),
            );
            finished.len() == 12 && fx.counts("jobs").await.dead > Some(0)
        });
        tokio::select! {
            _ = process.wait() => crashes += 1,
            () = settled => break,
        }
        assert!(crashes <= 5, "the message was not quarantined");
    }
    let letter = fx.dead_letters("jobs", 1).await.remove(0);
    assert_eq!(letter.body, format!(r#"{{"id":{FATAL}}}"#));
    assert_eq!((letter.failure().unwrap().reason, letter.attempts()), (DeadReason::Crashed, 0));
}

async fn a_message_that_kills_its_worker_goes_to_the_poison_handler(fx: Fixture) {
    fx.bus.publish_all(&jobs(0..4)).await.unwrap();
    let ((handled, finished), (poisoned, poison)) = (Probe::pair(), Probe::pair());
    let (mut deaths, mut survivors) = (0, BTreeSet::new());
    let (survivor, poison) = loop {
        let ((bus, tap), (dying, died)) = (Tap::on(&fx.bus), Probe::pair());
        let (handled, poisoned) = (handled.clone(), poisoned.clone());
        let work = move |job: Job| async move {
            if job.id == 0 {
                tap.die();
                return dying.record(());
            }
            tokio::time::sleep(millis(50)).await;
            handled.record(job.id);
        };
        let on_poison = move |poison: Poison| async move {
            poisoned.record(poison);
            Ok(PoisonAction::Remove)
        };
        let worker = bus.worker("test").consumer(Consumer::new().handle("work", work));
        let worker = worker.on_poison(on_poison).lease(LEASE).start().await.unwrap();
        tokio::select! {
            () = died.next() => deaths += 1,
            poison = poison.next() => break (worker, poison),
        }
        assert!(deaths <= 5, "the message was not quarantined");
    };
    assert_eq!((poison.reason, poison.body()), (DeadReason::Crashed, &br#"{"id":0}"#[..]));
    eventually("the others", async || {
        survivors.extend(finished.rest());
        let left = fx.counts("jobs").await;
        survivors.len() == 3 && left.ready + left.running.unwrap_or(0) == 0
    })
    .await;
    assert_eq!(survivor.stats().dead_lettered, 0);
    fx.finish(survivor, "jobs", 0).await;
}

async fn a_killed_process_gives_up_all_its_messages(fx: Fixture) {
    let ids = FATAL + 1..FATAL + 101;
    fx.bus.publish_all(&jobs(ids.clone())).await.unwrap();
    let (events, seen) = Probe::pair();
    let mut process = child::spawn(&fx, events);
    seen.take(32).await;
    soon("the kill", process.kill()).await.unwrap();
    let (consumer, seen) = attempt_recorder();
    let heir = fx.start(consumer).await;
    assert_eq!(seen.sorted(100).await, ids.map(|id| (id, 1)).collect::<Vec<_>>());
    fx.finish(heir, "jobs", 0).await;
}
