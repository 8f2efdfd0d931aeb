use std::time::Duration;

use postrider::{Consumer, DeadReason, ErrorKind, Outcome, RawMessage, limits};

use super::{Job, job, quickly, recorder};
use crate::{Fixture, Probe};

cases! {
    a_message_at_every_limit_survives_a_retry_and_death if exchanges,
    input_past_a_limit_is_refused_with_the_cause,
    a_body_past_the_workers_limit_is_poison,
    extreme_error_text_and_durations_are_cut_to_fit,
}

async fn a_message_at_every_limit_survives_a_retry_and_death(fx: Fixture) {
    let (name, subject) = ("n".repeat(limits::NAME_BYTES), "s".repeat(limits::SUBJECT_BYTES));
    let mut sent = RawMessage::bytes(vec![7; limits::BODY_BYTES]).named(&name).header(&name, "");
    let room = limits::HEADER_BYTES - sent.headers.size();
    sent = sent.header(&name, "v".repeat(room));
    let (probe, seen) = Probe::pair();
    let fail = move |raw: RawMessage| async move {
        probe.record(raw.body.len());
        Err::<(), _>("\u{1}".repeat(100_000))
    };
    let consumer = Consumer::new().queue(&name).bind(&name, &subject).retry(quickly(2));
    let worker = fx.start(consumer.handle(&name, fail)).await;
    let publish = fx.bus.publish(&sent).to_exchange(&name).subject(&subject);
    publish
        .message_id("i".repeat(limits::PROPERTY_BYTES))
        .expiration(limits::EXPIRATION)
        .await
        .unwrap();
    assert_eq!(seen.take(2).await, [limits::BODY_BYTES; 2]);
    let letter = fx.dead_letters(&name, 1).await.remove(0);
    assert!(letter.body == sent.body && letter.headers == sent.headers);
    fx.finish(worker, &name, 1).await;
    fx.bus.publish(&job(1)).delay(limits::DELAY).await.unwrap();
    assert_eq!(fx.counts("jobs").await.ready, 0);
}

async fn input_past_a_limit_is_refused_with_the_cause(fx: Fixture) {
    let plain = || fx.bus.publish(&job(1));
    let huge = RawMessage::bytes(vec![0; limits::BODY_BYTES + 1]);
    for (publish, kind, cause) in [
        (fx.bus.publish(&huge).to_queue("jobs"), ErrorKind::TooLarge, "the body"),
        (plain().header("h", "v".repeat(limits::HEADER_BYTES)), ErrorKind::TooLarge, "headers"),
        (plain().delay(limits::DELAY + Duration::from_secs(1)), ErrorKind::TooLarge, "the delay"),
        (plain().delay(Duration::MAX), ErrorKind::TooLarge, "one year"),
        (plain().expiration(Duration::MAX), ErrorKind::TooLarge, "the expiration"),
        (plain().message_id("i".repeat(256)), ErrorKind::TooLarge, "the message id"),
        (plain().to_queue("q".repeat(151)), ErrorKind::Invalid, "the limit is 150"),
        (plain().correlation_id("a\0"), ErrorKind::Invalid, "the correlation id holds a NUL"),
        (plain().to_queue(""), ErrorKind::Invalid, "empty"),
        (plain().to_exchange("e").subject("s".repeat(256)), ErrorKind::Invalid, "the limit is 255"),
        (plain().subject("s"), ErrorKind::Invalid, "needs an exchange"),
        (plain().on_error("", "s"), ErrorKind::Invalid, "exchange name"),
        (plain().header("CC", String::from("other")), ErrorKind::Invalid, "reserved"),
    ] {
        let error = publish.await.unwrap_err();
        assert_eq!((error.kind(), error.is_outcome_unknown()), (kind, false), "{error}");
        assert!(error.to_string().contains(cause), "{error}");
    }
    assert_eq!(fx.counts("jobs").await.ready, 0);
}

async fn a_body_past_the_workers_limit_is_poison(fx: Fixture) {
    let (consumer, seen) = recorder::<Job>();
    let strict = fx.bus.clone().max_body_bytes(10);
    let worker = strict.worker("test").consumer(consumer).start().await.unwrap();
    fx.bus.publish_all(&[job(1_000_000), job(1)]).await.unwrap();
    assert_eq!(seen.next().await, job(1));
    let letter = fx.dead_letters("jobs", 1).await.remove(0);
    let failure = letter.failure().unwrap();
    assert_eq!(failure.reason, DeadReason::Undecodable);
    assert!(failure.error.contains("the limit is 10 bytes"), "{}", failure.error);
    fx.finish(worker, "jobs", 1).await;
}

async fn extreme_error_text_and_durations_are_cut_to_fit(fx: Fixture) {
    let extreme = |job: Job| async move {
        match job.id {
            1 => Outcome::reject("\0é\u{1b}[2J".repeat(1_000_000)),
            _ => Outcome::Defer(Duration::MAX),
        }
    };
    let worker = fx.start(Consumer::new().timeout(Duration::MAX).handle("extreme", extreme)).await;
    fx.bus.publish_all(&[job(1), job(2)]).await.unwrap();
    let letter = fx.dead_letters("jobs", 1).await.remove(0);
    let error = &letter.failure().unwrap().error;
    assert!(error.starts_with("\0é") && error.ends_with('…'));
    assert!(error.len() <= limits::ERROR_TEXT_BYTES);
    crate::eventually("the deferral", async || worker.stats().deferred == 1).await;
    worker.shutdown().await.unwrap();
    let left = fx.counts("jobs").await;
    assert_eq!((left.ready, left.delayed.unwrap_or(1)), (0, 1));
}
