use postrider::{DeadReason, Message, Poison, PoisonAction, RawMessage};

use super::{Job, explode, job, millis, recorder};
use crate::{Fixture, Probe, eventually};

cases! {
    an_undecodable_message_is_kept_byte_for_byte_and_its_neighbours_run,
    a_missing_header_is_poison_that_names_it,
    a_poison_handler_removes_or_dead_letters,
    a_message_with_no_handler_waits_for_a_newer_worker,
    a_message_with_no_handler_is_dead_lettered_in_the_end,
}

#[derive(Message, Debug, PartialEq)]
#[message(queue = "jobs")]
struct Newer;

async fn an_undecodable_message_is_kept_byte_for_byte_and_its_neighbours_run(fx: Fixture) {
    let nested = "[".repeat(100_000);
    let bodies: [(&[u8], &str); 6] = [
        (b"", "EOF"),
        (b"{\"id\": 1", "EOF"),
        (b"\xff\x00\xfe", "not UTF-8"),
        (b"{\"id\": \"seven\"}", "id: invalid type"),
        (b"{}", "missing field `id`"),
        (nested.as_bytes(), "invalid type"),
    ];
    for (id, (body, _)) in (0..).zip(bodies) {
        fx.publish(job(id)).await;
        fx.bus
            .publish(&RawMessage::bytes(body.to_vec()).named("Job"))
            .to_queue("jobs")
            .await
            .unwrap();
    }
    let (consumer, seen) = recorder::<Job>();
    let worker = fx.start(consumer).await;
    assert_eq!(seen.sorted(6).await, super::jobs(0..6));
    let letters = fx.dead_letters("jobs", 6).await;
    for (body, cause) in bodies {
        let letter = letters.iter().find(|letter| letter.body == body).expect("the very bytes");
        let failure = letter.failure().unwrap();
        assert_eq!((failure.reason, letter.attempts()), (DeadReason::Undecodable, 0));
        assert!(failure.error.contains(cause), "{}", failure.error);
    }
    fx.finish(worker, "jobs", 6).await;
}

async fn a_missing_header_is_poison_that_names_it(fx: Fixture) {
    #[derive(Message, Debug)]
    #[message(queue = "jobs", name = "Job")]
    struct Demanding {
        #[header("tenant")]
        _tenant: u32,
    }
    let worker = fx.start(recorder::<Demanding>().0).await;
    fx.publish(job(1)).await;
    let letter = fx.dead_letters("jobs", 1).await.remove(0);
    assert_eq!(letter.failure().unwrap().error, "the header `tenant` is missing");
    fx.finish(worker, "jobs", 1).await;
}

async fn a_poison_handler_removes_or_dead_letters(fx: Fixture) {
    let (probe, seen) = Probe::pair();
    let on_poison = move |poison: Poison| async move {
        probe.record(poison.clone());
        match poison.body() {
            b"remove" => Ok(PoisonAction::Remove),
            b"keep" => Ok(PoisonAction::DeadLetter),
            b"fail" => Err("the disk is full".into()),
            _ => explode("in the poison handler"),
        }
    };
    let worker = fx.bus.worker("test").consumer(recorder::<Job>().0).on_poison(on_poison);
    let worker = worker.start().await.unwrap();
    for body in ["remove", "keep", "fail", "panic"] {
        let raw = RawMessage::text(body).header("origin", "legacy");
        let receipt = fx.bus.publish(&raw).to_queue("jobs").correlation_id("c").await.unwrap();
        let poison = seen.next().await;
        assert_eq!(
            (poison.message_id(), poison.correlation_id()),
            (receipt.message_id(), Some("c"))
        );
        assert_eq!((poison.body(), poison.headers()), (body.as_bytes(), &raw.headers));
        assert!(poison.cause().starts_with("cannot decode the body"), "{}", poison.cause());
    }
    let letters = fx.dead_letters("jobs", 3).await;
    let error = |body: &str| {
        &letters.iter().find(|letter| letter.body == body).expect(body).failure().unwrap().error
    };
    assert!(!error("keep").contains("poison handler"));
    assert!(error("fail").ends_with("the poison handler failed: the disk is full"));
    assert!(error("panic").contains("panicked"));
    fx.finish(worker, "jobs", 3).await;
    seen.assert_quiet();
}

async fn a_message_with_no_handler_waits_for_a_newer_worker(fx: Fixture) {
    let old = fx.start(recorder::<Job>().0).await;
    fx.publish(Newer).await;
    eventually("the deferral", async || old.stats().deferred > 0).await;
    old.shutdown().await.unwrap();

    let (probe, seen) = Probe::pair();
    let record = move |_: Newer, delivery: postrider::Delivery| async move {
        probe.record(delivery.attempt())
    };
    let new = fx.bus.worker("test").handler(record).start().await.unwrap();
    assert_eq!(seen.next().await, 1);
    fx.finish(new, "jobs", 0).await;
}

async fn a_message_with_no_handler_is_dead_lettered_in_the_end(fx: Fixture) {
    let worker =
        fx.bus.worker("test").consumer(recorder::<Job>().0).keep_unhandled_for(millis(300));
    let worker = worker.start().await.unwrap();
    fx.publish(Newer).await;
    let letter = fx.dead_letters("jobs", 1).await.remove(0);
    let failure = letter.failure().unwrap();
    assert_eq!(failure.reason, DeadReason::Unhandled);
    assert!(failure.error.contains("\"Newer\""), "{}", failure.error);
    assert!(failure.at.since(letter.enqueued_at) >= millis(300));
    fx.finish(worker, "jobs", 1).await;
}
