use std::path::{Path, PathBuf};

use postrider::{
    Consumer, DeadReason, Delivery, Message, Poison, PoisonAction, PoisonToDirectory, RawMessage,
};

use super::{Event, Job, explode, job, millis, recorder};
use crate::{Fixture, Probe, eventually};

cases! {
    an_undecodable_message_is_kept_byte_for_byte_and_its_neighbours_run,
    a_missing_header_is_poison_that_names_it,
    a_poison_handler_removes_or_dead_letters,
    a_directory_keeps_each_poison_message_apart_whatever_its_id,
    a_directory_that_cannot_be_written_leaves_a_dead_letter,
    a_repaired_message_goes_to_its_own_queue_and_handlers_alone if exchanges,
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
    let record =
        move |_: Newer, delivery: Delivery| async move { probe.record(delivery.attempt()) };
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

fn entries(directory: &Path) -> Vec<PathBuf> {
    std::fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()).collect()
}

async fn a_directory_keeps_each_poison_message_apart_whatever_its_id(fx: Fixture) {
    let root = tempfile::tempdir().unwrap();
    let directory = root.path().join("new/poison");
    let worker = fx
        .bus
        .worker("test")
        .consumer(recorder::<Job>().0)
        .on_poison(PoisonToDirectory::new(&directory));
    let worker = worker.start().await.unwrap();
    let long = "é".repeat(127);
    let ids = [
        "../../escape",
        "/etc/escape",
        "..",
        "CON",
        "a\n\\b",
        &long,
        "same",
        "same",
        "same",
        "SAME",
    ];
    let raw = |(index, id): (u8, &str)| {
        let mut raw = RawMessage::bytes(vec![0xff, index])
            .header("binary", postrider::Value::Bytes(vec![0xfe].into()));
        raw.properties.message_id = Some(id.into());
        raw
    };
    let sent: Vec<_> = (0..).zip(ids).map(raw).collect();
    fx.bus.publish_all(&sent).to_queue("jobs").correlation_id("order-7").await.unwrap();
    eventually("the removals", async || worker.stats().removed == 10).await;
    fx.finish(worker, "jobs", 0).await;

    assert_eq!((entries(root.path()).len(), entries(&root.path().join("new")).len()), (1, 1));
    let mut kept: Vec<_> =
        entries(&directory).iter().map(|folder| PoisonToDirectory::read(folder).unwrap()).collect();
    kept.sort_by_key(|poison| poison.body().to_vec());
    assert_eq!(kept.len(), sent.len());
    for ((poison, sent), id) in kept.iter().zip(&sent).zip(ids) {
        assert_eq!((poison.message_id(), poison.correlation_id()), (id, Some("order-7")));
        assert_eq!((poison.body(), poison.headers()), (&sent.body[..], &sent.headers));
        assert!(poison.queue == "jobs" && poison.cause().contains("not UTF-8"), "{poison:?}");
    }
    #[cfg(unix)]
    for path in
        entries(&directory).iter().flat_map(|folder| entries(folder)).chain(entries(&directory))
    {
        assert_eq!(
            std::os::unix::fs::MetadataExt::mode(&path.metadata().unwrap()) & 0o077,
            0,
            "{path:?}"
        );
    }
    let folder = &entries(&directory)[0];
    std::fs::write(folder.join("message.json"), r#"{"version": 2}"#).unwrap();
    assert!(PoisonToDirectory::read(folder).unwrap_err().to_string().contains("version 2"));
}

async fn a_directory_that_cannot_be_written_leaves_a_dead_letter(fx: Fixture) {
    let file = tempfile::NamedTempFile::new().unwrap();
    let worker = fx.bus.worker("test").consumer(recorder::<Job>().0);
    let worker =
        worker.on_poison(PoisonToDirectory::new(file.path().join("poison"))).start().await.unwrap();
    fx.bus.publish(&RawMessage::text("broken")).to_queue("jobs").await.unwrap();
    let letter = fx.dead_letters("jobs", 1).await.remove(0);
    assert!(letter.body == "broken" && letter.failure().unwrap().error.contains("cannot write to"));
    fx.finish(worker, "jobs", 1).await;
}

async fn a_repaired_message_goes_to_its_own_queue_and_handlers_alone(fx: Fixture) {
    let (directory, (probe, seen)) = (tempfile::tempdir().unwrap(), Probe::pair());
    let consumer = |pattern: &'static str| {
        let probe = probe.clone();
        let record = move |event: Event, delivery: Delivery| async move {
            probe.record((
                pattern,
                event.kind,
                delivery.message_id().to_owned(),
                delivery.attempt(),
            ));
        };
        Consumer::new().subject(pattern).handle(pattern, record)
    };
    fx.bus.worker("other").consumer(consumer("#")).declare().await.unwrap();
    let worker = fx.bus.worker("test").consumer(consumer("*.paid")).consumer(consumer("*.sent"));
    let worker = worker.on_poison(PoisonToDirectory::new(directory.path())).start().await.unwrap();
    let broken = RawMessage::text("{").named("Event");
    fx.bus
        .publish(&broken)
        .to_exchange("events")
        .subject("event.paid")
        .message_id("m1")
        .await
        .unwrap();
    eventually("the removal", async || worker.stats().removed == 1).await;

    let folder = entries(directory.path()).remove(0);
    std::fs::write(folder.join("body"), r#"{"kind": "repaired"}"#).unwrap();
    let poison = PoisonToDirectory::read(folder).unwrap();
    fx.bus.republish(&poison.queue, &poison.envelope).await.unwrap();
    assert_eq!(seen.next().await, ("*.paid", "repaired".into(), "m1".into(), 1));
    fx.finish(worker, "test.Event", 0).await;
    assert_eq!(fx.counts("other.Event").await.ready, 1);
    seen.assert_quiet();
}
