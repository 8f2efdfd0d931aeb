use postrider::{Consumer, Delivery, ErrorKind, Message, RawMessage};

use super::{Event, Job, event, job, jobs, recorder};
use crate::{Fixture, Probe};

cases! {
    a_queue_keeps_messages_for_a_consumer_that_comes_later,
    a_message_with_no_route_has_a_queue_of_its_own,
    a_publish_that_matches_no_binding_is_an_error if exchanges,
    an_unroutable_message_fails_alone if exchanges,
    wildcards_follow_rabbitmqs_rule if exchanges,
    each_worker_name_gets_a_copy if exchanges,
    workers_with_one_name_compete,
    a_handler_gets_only_what_its_pattern_matches if exchanges,
    a_publish_can_override_the_route if exchanges,
    declare_binds_without_consuming if exchanges,
    types_share_a_queue_and_aliases_are_accepted,
    a_message_with_no_type_goes_to_the_only_type,
    odd_names_are_kept_apart,
    namespaces_are_kept_apart if exchanges,
}

async fn a_queue_keeps_messages_for_a_consumer_that_comes_later(fx: Fixture) {
    fx.bus.publish_all(&jobs(0..200)).await.unwrap();
    assert_eq!(fx.counts("jobs").await.ready, 200);
    let (consumer, seen) = recorder::<Job>();
    let worker = fx.start(consumer.concurrency(1)).await;
    assert_eq!(seen.take(200).await, jobs(0..200));
    fx.finish(worker, "jobs", 0).await;
}

async fn a_message_with_no_route_has_a_queue_of_its_own(fx: Fixture) {
    #[derive(Message, Debug, PartialEq)]
    struct Page<T> {
        item: T,
    }
    fx.publish(Page { item: 7_u8 }).await;
    fx.publish(Page { item: String::from("other") }).await;
    let (consumer, seen) = recorder::<Page<u8>>();
    let worker = fx.start(consumer).await;
    assert_eq!(seen.next().await, Page { item: 7 });
    fx.finish(worker, "Page<u8>", 0).await;
    assert_eq!(fx.counts("Page<String>").await.ready, 1);
}

async fn a_publish_that_matches_no_binding_is_an_error(fx: Fixture) {
    #[derive(Message)]
    #[message(exchange = "events", subject = "optional", allow_unrouted)]
    struct Optional;

    for bound in [false, true] {
        if bound {
            let consumer = recorder::<Event>().0.subject("event.wanted");
            fx.bus.worker("test").consumer(consumer).declare().await.unwrap();
        }
        for delay in [std::time::Duration::ZERO, super::HOUR] {
            let error = fx.bus.publish(&event("stray")).delay(delay).await.unwrap_err();
            assert_eq!((error.kind(), error.is_outcome_unknown()), (ErrorKind::Unroutable, false));
            let text = error.to_string();
            assert!(text.contains("\"events\"") && text.contains("\"event.stray\""), "{text}");
        }
        fx.publish(Optional).await;
    }
    assert_eq!(fx.counts("test.Event").await.ready, 0);
}

async fn an_unroutable_message_fails_alone(fx: Fixture) {
    let (consumer, seen) = recorder::<Event>();
    let worker = fx.start(consumer.subject("event.yes")).await;
    let events: Vec<_> = (0..300).map(|n| event(if n % 3 == 0 { "no" } else { "yes" })).collect();
    let error = fx.bus.publish_all(&events).await.unwrap_err();
    assert_eq!(error.failed_indices(), (0..300).step_by(3).collect::<Vec<_>>());
    assert!(error.unknown_indices().is_empty());
    assert_eq!(seen.take(200).await, vec![event("yes"); 200]);
    fx.finish(worker, "test.Event", 0).await;
    seen.assert_quiet();
}

async fn wildcards_follow_rabbitmqs_rule(fx: Fixture) {
    let subjects = ["", "x", "x.y", "x.y.z", "x..z", "x.", "X.y", "x*"];
    let expected: [(&str, &[&str]); 8] = [
        ("", &[""]),
        ("*", &["x", "x*"]),
        ("x*", &["x*"]),
        ("x.*", &["x.y", "x."]),
        ("x.#", &["x", "x.y", "x.y.z", "x..z", "x."]),
        ("*.*.z", &["x.y.z", "x..z"]),
        ("#.y.#", &["x.y", "x.y.z", "X.y"]),
        ("#.#", &subjects),
    ];
    let (probe, seen) = Probe::pair();
    let mut worker = fx.bus.worker("test");
    let mut wanted = Vec::new();
    for (index, (pattern, matched)) in expected.into_iter().enumerate() {
        let probe = probe.clone();
        let record = move |_: Job, delivery: Delivery| async move {
            probe.record((pattern, delivery.subject().to_owned()));
        };
        let consumer = Consumer::new().queue(format!("q{index}")).bind("words", pattern);
        worker = worker.consumer(consumer.handle("record", record));
        wanted.extend(matched.iter().map(|subject| (pattern, String::from(*subject))));
    }
    let worker = worker.start().await.unwrap();
    for subject in subjects {
        fx.bus.publish(&job(1)).to_exchange("words").subject(subject).await.unwrap();
    }
    wanted.sort();
    assert_eq!(seen.sorted(wanted.len()).await, wanted);
    assert_eq!(worker.stats().deferred, 0, "a queue got a subject that its pattern does not match");
    fx.finish(worker, "q0", 0).await;
    for index in 1..expected.len() {
        assert_eq!(fx.counts(&format!("q{index}")).await.ready, 0);
    }
    seen.assert_quiet();
}

async fn each_worker_name_gets_a_copy(fx: Fixture) {
    let ((billing, billed), (audit, audited)) = (recorder::<Event>(), recorder::<Event>());
    let billing = fx.bus.worker("billing").consumer(billing).start().await.unwrap();
    // Two bindings that both match still give one copy.
    let audit = audit.subject("event.*").subject("#");
    let audit = fx.second_bus().await.worker("audit").consumer(audit).start().await.unwrap();
    fx.publish(event("paid")).await;
    assert_eq!([billed.next().await, audited.next().await], [event("paid"), event("paid")]);
    fx.finish(billing, "billing.Event", 0).await;
    fx.finish(audit, "audit.Event", 0).await;
    audited.assert_quiet();
}

async fn workers_with_one_name_compete(fx: Fixture) {
    let (consumer, seen) = recorder::<Job>();
    let first = fx.start(consumer.clone()).await;
    let second = fx.second_bus().await.worker("test").consumer(consumer).start().await.unwrap();
    fx.bus.publish_all(&jobs(0..3000)).await.unwrap();
    assert_eq!(seen.sorted(3000).await, jobs(0..3000));
    second.shutdown().await.unwrap();
    fx.finish(first, "jobs", 0).await;
    seen.assert_quiet();
}

async fn a_handler_gets_only_what_its_pattern_matches(fx: Fixture) {
    let (probe, seen) = Probe::pair();
    let consumer = |name: &'static str, pattern| {
        let probe = probe.clone();
        let record =
            move |event: Event| async move { probe.record(format!("{name} {}", event.kind)) };
        Consumer::new().subject(pattern).handle(name, record)
    };
    let worker = fx.bus.worker("test").consumer(consumer("all", "#"));
    let worker = worker.consumer(consumer("paid", "*.paid")).start().await.unwrap();
    fx.bus.publish_all(&[event("paid"), event("sent")]).await.unwrap();
    assert_eq!(seen.sorted(3).await, ["all paid", "all sent", "paid paid"]);
    fx.finish(worker, "test.Event", 0).await;
    seen.assert_quiet();
}

async fn a_publish_can_override_the_route(fx: Fixture) {
    #[derive(Message)]
    #[message(queue = "mail.{language}")]
    struct Mail {
        language: String,
    }
    let (consumer, seen) = recorder::<Event>();
    let worker = fx.start(consumer.queue("chosen").bind("other", "plain")).await;
    // The type's subject could not hold this dot, but it is not used.
    fx.bus.publish(&event("a.1")).to_queue("chosen").await.unwrap();
    fx.bus.publish(&event("a.2")).to_exchange("other").subject("plain").await.unwrap();
    assert_eq!(seen.sorted(2).await, [event("a.1"), event("a.2")]);
    fx.finish(worker, "chosen", 0).await;

    fx.publish(Mail { language: "de".into() }).await;
    assert_eq!(fx.counts("mail.de").await.ready, 1);
}

async fn declare_binds_without_consuming(fx: Fixture) {
    let (consumer, seen) = recorder::<Event>();
    for _ in 0..2 {
        fx.bus.worker("test").consumer(consumer.clone()).declare().await.unwrap();
    }
    fx.publish(event("early")).await;
    assert_eq!(fx.counts("test.Event").await.ready, 1);
    seen.assert_quiet();
    let worker = fx.start(consumer).await;
    assert_eq!(seen.next().await, event("early"));
    fx.finish(worker, "test.Event", 0).await;
}

async fn types_share_a_queue_and_aliases_are_accepted(fx: Fixture) {
    #[derive(Message, Debug, PartialEq)]
    #[message(queue = "jobs", name = "Chore", alias = "Errand")]
    struct Renamed {
        size: u8,
    }
    #[derive(Message)]
    #[message(queue = "jobs")]
    struct Errand {
        size: u8,
    }
    let ((first, seen_jobs), (second, chores)) = (recorder::<Job>(), recorder::<Renamed>());
    let worker = fx.bus.worker("test").consumer(first).consumer(second).start().await.unwrap();
    fx.publish(Errand { size: 1 }).await;
    assert_eq!(chores.next().await, Renamed { size: 1 });
    fx.publish(job(2)).await;
    fx.publish(Renamed { size: 3 }).await;
    assert_eq!((seen_jobs.next().await, chores.next().await), (job(2), Renamed { size: 3 }));
    fx.finish(worker, "jobs", 0).await;
}

async fn a_message_with_no_type_goes_to_the_only_type(fx: Fixture) {
    let (consumer, seen) = recorder::<Job>();
    let worker = fx.start(consumer).await;
    fx.bus.publish(&RawMessage::text(r#"{"id": 5}"#)).to_queue("jobs").await.unwrap();
    assert_eq!(seen.next().await, job(5));
    fx.finish(worker, "jobs", 0).await;
}

async fn odd_names_are_kept_apart(fx: Fixture) {
    let long = "n".repeat(149);
    let names = [
        "a",
        "A",
        "a.dead",
        "a:dead",
        "a:",
        "{a}",
        "a}",
        "a b",
        "a%20b",
        "a'; DROP TABLE x; --",
        "ä",
        "a\u{308}",
        "注文",
        "a*",
        "a..b",
        &format!("{long}1"),
        &format!("{long}2"),
    ];
    let (probe, seen) = Probe::pair();
    let mut worker = fx.bus.worker("test");
    for (id, name) in (0..).zip(names) {
        fx.bus.publish(&job(id)).to_queue(name).await.unwrap();
        let probe = probe.clone();
        // The second attempt shows that a retry finds its way back too.
        let record = move |job: Job, delivery: Delivery| async move {
            probe.record((job.id, id));
            if delivery.attempt() == 1 { Err("once more") } else { Ok(()) }
        };
        let consumer = Consumer::new().queue(name).retry(super::quickly(2));
        worker = worker.consumer(consumer.handle("record", record));
    }
    let worker = worker.start().await.unwrap();
    let expected: Vec<_> = (0..names.len() as u32).flat_map(|id| [(id, id); 2]).collect();
    assert_eq!(seen.sorted(expected.len()).await, expected);
    fx.finish(worker, "a", 0).await;
    seen.assert_quiet();
}

async fn namespaces_are_kept_apart(fx: Fixture) {
    let other = Fixture::open(fx.target.clone()).await;
    fx.bus.worker("test").consumer(recorder::<Event>().0).declare().await.unwrap();
    fx.publish(job(1)).await;
    assert_eq!(other.counts("jobs").await.ready, 0);
    assert_eq!(other.bus.publish(&event("x")).await.unwrap_err().kind(), ErrorKind::Unroutable);
    other.bus.close().await;
}
