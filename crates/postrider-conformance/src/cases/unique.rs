use std::collections::HashMap;

use postrider::{Consumer, Delivery, ErrorKind, Message, Outcome, Publish, Receipt, Retry};
use tokio::task::JoinSet;

use super::{HOUR, millis, quickly, recorder};
use crate::{Fixture, Probe, eventually};

cases! {
    uniqueness_is_unsupported_unless_the_transport_has_it,
    an_equal_message_is_skipped_while_one_waits if unique,
    a_batch_keeps_the_first_of_each if unique,
    of_racing_publishers_one_wins if unique,
    a_message_that_runs_keeps_none_out if unique,
    a_retry_is_never_skipped if unique,
    no_key_outlasts_an_ack_or_a_dead_letter if unique,
    a_message_that_has_expired_keeps_none_out if unique,
    each_queue_of_an_exchange_decides_for_itself if unique,
}

#[derive(Message, Clone, Debug, Default, PartialEq)]
#[message(queue = "jobs", unique)]
struct Build {
    id: u32,
    options: HashMap<String, u32>,
    #[header]
    tenant: Option<String>,
    #[message(ignore_hash)]
    requested_by: String,
    #[header]
    #[message(ignore_hash)]
    trace: u32,
}

/// Each has a map with an order of its own.
fn build(id: u32) -> Build {
    Build {
        id,
        options: (0..9).map(|option| (option.to_string(), option)).collect(),
        ..Build::default()
    }
}

async fn is_skipped(publish: Publish) -> bool {
    publish.await.unwrap().is_duplicate()
}

async fn uniqueness_is_unsupported_unless_the_transport_has_it(fx: Fixture) {
    let expected = (!fx.bus.transport().capabilities().unique).then_some(ErrorKind::Unsupported);
    assert_eq!(fx.bus.publish(&build(1)).await.err().map(|error| error.kind()), expected);
    assert!(!is_skipped(fx.bus.publish(&build(1)).allow_duplicate()).await);
}

async fn an_equal_message_is_skipped_while_one_waits(fx: Fixture) {
    let bus = fx.second_bus().await;
    assert!(!is_skipped(fx.bus.publish(&build(1))).await);
    assert!(!is_skipped(fx.bus.publish(&build(2)).delay(HOUR)).await);
    for (why, publish, is_equal) in [
        ("the same", bus.publish(&build(1)), true),
        ("like a delayed one", bus.publish(&build(2)), true),
        ("delayed", bus.publish(&build(1)).delay(HOUR), true),
        ("other properties", bus.publish(&build(1)).priority(5), true),
        ("an unbound header", bus.publish(&build(1)).header("other", 1), true),
        (
            "ignored fields",
            bus.publish(&Build { requested_by: "b".into(), trace: 2, ..build(1) }),
            true,
        ),
        ("another body", bus.publish(&build(3)), false),
        ("a bound header", bus.publish(&Build { tenant: Some("7".into()), ..build(1) }), false),
        ("that header set by hand", bus.publish(&build(1)).header("tenant", 7), true),
        ("another set by hand", bus.publish(&build(1)).header("tenant", 8), false),
        ("allowed", bus.publish(&build(1)).allow_duplicate(), false),
        ("another queue", bus.publish(&build(1)).to_queue("other"), false),
    ] {
        assert_eq!(is_skipped(publish).await, is_equal, "{why}");
    }
    let counts = fx.counts("jobs").await;
    assert_eq!((counts.ready, counts.delayed), (5, Some(1)));
}

async fn a_batch_keeps_the_first_of_each(fx: Fixture) {
    fx.publish(build(5)).await;
    let ids = (0..3000).map(|index| index % 1200);
    let receipts = fx.bus.publish_all(&ids.map(build).collect::<Vec<_>>()).await.unwrap();
    let skipped: Vec<_> = receipts.iter().map(Receipt::is_duplicate).collect();
    assert!(skipped == (0..3000).map(|index| index == 5 || index >= 1200).collect::<Vec<_>>());
    assert_eq!(fx.counts("jobs").await.ready, 1200);
}

async fn of_racing_publishers_one_wins(fx: Fixture) {
    let mut racing = JoinSet::new();
    for bus in [fx.bus.clone(), fx.second_bus().await, fx.second_bus().await, fx.second_bus().await]
    {
        racing.spawn(async move {
            let mut stored = Vec::new();
            for id in 0..60 {
                stored.extend((!is_skipped(bus.publish(&build(id))).await).then_some(id));
            }
            stored
        });
    }
    let mut stored = racing.join_all().await.concat();
    stored.sort_unstable();
    assert_eq!((stored, fx.counts("jobs").await.ready), ((0..60).collect(), 60));
}

async fn a_message_that_runs_keeps_none_out(fx: Fixture) {
    let (probe, started) = Probe::pair();
    let stall = move |_: Build| async move {
        probe.record(());
        std::future::pending::<()>().await;
    };
    let stalling = Consumer::new().concurrency(1).handle("stall", stall);
    let worker =
        fx.bus.worker("test").consumer(stalling.clone()).grace(millis(0)).start().await.unwrap();
    fx.publish(build(1)).await;
    started.next().await;
    assert!(!is_skipped(fx.bus.publish(&build(1))).await);

    // The first is handed back and received again, which must not free the second's key.
    worker.shutdown().await.unwrap();
    let _worker = fx.start(stalling).await;
    started.next().await;
    assert!(is_skipped(fx.bus.publish(&build(1))).await);
}

async fn a_retry_is_never_skipped(fx: Fixture) {
    let (probe, seen) = Probe::pair();
    let fail_once = move |build: Build, delivery: Delivery| async move {
        if delivery.attempt() == 1 {
            probe.record(is_skipped(delivery.publish(&build).delay(HOUR)).await);
            return Outcome::Requeue;
        }
        probe.record(is_skipped(delivery.publish(&build)).await);
        Outcome::Ack
    };
    let _worker = fx.start(Consumer::new().retry(quickly(2)).handle("fail once", fail_once)).await;
    fx.publish(build(1)).await;
    assert_eq!(seen.take(2).await, [false, true]);
}

async fn no_key_outlasts_an_ack_or_a_dead_letter(fx: Fixture) {
    let judge =
        |build: Build| async move { if build.id == 0 { Outcome::Ack } else { Outcome::Requeue } };
    let worker = fx.start(Consumer::new().retry(Retry::never()).handle("judge", judge)).await;
    fx.bus.publish_all(&[build(0), build(1)]).await.unwrap();
    eventually("both", async || (worker.stats().acked, worker.stats().dead_lettered) == (1, 1))
        .await;
    fx.finish(worker, "jobs", 1).await;
    for id in [0, 1] {
        assert!(!is_skipped(fx.bus.publish(&build(id))).await);
    }
}

async fn a_message_that_has_expired_keeps_none_out(fx: Fixture) {
    fx.bus.publish(&build(1)).expiration(millis(50)).await.unwrap();
    let second = Build { requested_by: "second".into(), ..build(1) };
    eventually("the expiry", async || !is_skipped(fx.bus.publish(&second)).await).await;
    assert!(is_skipped(fx.bus.publish(&build(1))).await);
    let (consumer, seen) = recorder::<Build>();
    let worker = fx.start(consumer).await;
    assert_eq!(seen.next().await, second);
    fx.finish(worker, "jobs", 0).await;
}

async fn each_queue_of_an_exchange_decides_for_itself(fx: Fixture) {
    let bind = |queue| {
        fx.bus
            .worker("test")
            .consumer(recorder::<Build>().0.queue(queue).bind("builds", "#"))
            .declare()
    };
    let publish = || fx.bus.publish(&build(1)).to_exchange("builds");
    bind("one").await.unwrap();
    assert!(!is_skipped(publish()).await);
    bind("other").await.unwrap();
    assert_eq!([is_skipped(publish()).await, is_skipped(publish()).await], [false, true]);
    assert_eq!([fx.counts("one").await.ready, fx.counts("other").await.ready], [1, 1]);
}
