//! Faults on the wire, made by a proxy in front of the real server.

use std::time::Duration;

use futures_util::FutureExt;
use postrider::transport::Address;
use postrider::{Consumer, Delivery, Envelope, Outcome};
use postrider_conformance::{
    Fixture, Job, Probe, Suite, Target, eventually, job, jobs, recorder, soon,
};
use postrider_ledger::{Line, Proxy};
use tokio_util::sync::CancellationToken;

const LEASE: Duration = Duration::from_secs(3);

pub fn add_cases(suite: Suite, target: &Target) -> Suite {
    suite
        .case(target, "half_open_connections_are_noticed_and_closed", half_open)
        .case(target, "results_from_before_a_cut_change_nothing", |fx| late(fx, Line::Cut))
        .case(target, "results_from_before_a_freeze_change_nothing", |fx| late(fx, Line::Frozen))
        .case(target, "a_publish_whose_answer_is_lost_has_an_unknown_outcome", lost_answer)
        .case(target, "a_replay_that_is_cut_after_its_copy_loses_nothing", cut_replay)
}

/// A proxy in front of the URL's server, and the URL that leads through it with no TLS.
pub async fn proxy_for(url: &str) -> (Proxy, String) {
    let address = Address::parse(url).unwrap();
    let (port, plain) = match address.scheme() {
        "amqp" => (5672, ""),
        "redis" => (6379, ""),
        "mysql" | "mariadb" => (3306, "ssl-mode=disabled"),
        _ => (5432, "sslmode=disable"),
    };
    let proxy = Proxy::start([address.server(port).unwrap().hosts[0].to_string()]).await;
    let host = address.location().rsplit('@').next().unwrap().split('/').next().unwrap();
    let url = url.replacen(host, &format!("127.0.0.1:{}", proxy.ports[0]), 1);
    (proxy, format!("{url}{}{plain}", if url.contains('?') { '&' } else { '?' }))
}

pub async fn through_proxy(fx: &Fixture) -> (Proxy, Fixture) {
    let (proxy, url) = proxy_for(&fx.url).await;
    (proxy, fx.on(&url).await)
}

async fn half_open(fx: Fixture) {
    let ((proxy, distant), (consumer, seen)) = (through_proxy(&fx).await, recorder::<Job>());
    let worker = distant.bus.worker("test").consumer(consumer).lease(LEASE).start().await.unwrap();
    distant.publish(job(0)).await;
    eventually("the ack", async || worker.stats().acked == 1).await;
    proxy.strand();
    // This is all that is published, and the worker is not told of it.
    fx.publish(job(1)).await;
    while seen.next().await != job(1) {}
    soon("the bus to close", distant.bus.close()).await;
    drop((worker, distant));
    eventually("its sockets to close", async || proxy.connections() == 0).await;
}

/// A worker that was away for longer than its lease has results for messages that another has now,
/// and meanwhile holds new ones, which may have the same tags.
async fn late(fx: Fixture, line: Line) {
    let gated = |gate: CancellationToken, outcomes: [Outcome; 3]| {
        let (probe, started) = Probe::pair();
        let handler = move |job: Job, delivery: Delivery| async move {
            probe.record((job.id, delivery));
            match outcomes.get(job.id as usize) {
                Some(outcome) => gate.cancelled().map(|()| outcome.clone()).await,
                None => std::future::pending().await,
            }
        };
        (Consumer::new().handle("gated", handler), started)
    };
    let ((proxy, distant), gate) = (through_proxy(&fx).await, CancellationToken::new());
    let (consumer, started) =
        gated(gate.clone(), [Outcome::Ack, Outcome::reject("late"), Outcome::Requeue]);
    let stale = distant.bus.worker("test").consumer(consumer).lease(LEASE).grace(Duration::ZERO);
    let stale = stale.start().await.unwrap();
    fx.bus.publish_all(&jobs(0..3)).await.unwrap();
    let first_runs = started.take(3).await;
    proxy.set(line);

    let (consumer, taken_over) = gated(CancellationToken::new(), [const { Outcome::Ack }; 3]);
    let heir = fx.bus.worker("test").consumer(consumer.concurrency(3)).grace(Duration::ZERO);
    let heir = heir.start().await.unwrap();
    taken_over.take(3).await;
    proxy.set(Line::Open);
    soon("word of the lost lease", first_runs[0].1.cancelled()).await;
    fx.bus.publish_all(&jobs(3..6)).await.unwrap();
    started.take(3).await;
    gate.cancel();
    eventually("the late results", async || stale.health().consumers[0].running == 3).await;
    stale.shutdown().await.unwrap();
    heir.shutdown().await.unwrap();

    let (probe, seen) = Probe::pair();
    let record = move |job: Job, delivery: Delivery| async move {
        probe.record((job.id, delivery.attempt()))
    };
    let last = fx.start(Consumer::new().handle("record", record)).await;
    assert_eq!(seen.sorted(6).await, Vec::from_iter((0..6).map(|id| (id, 1))));
    fx.finish(last, "jobs", 0).await;
}

/// The lease is so long that no heartbeat is missed.
pub async fn hanging_channel(fx: Fixture) {
    let ((proxy, distant), (probe, started)) = (through_proxy(&fx).await, Probe::pair());
    let stall = move |_: Job, delivery: Delivery| async move {
        probe.record(delivery.clone());
        delivery.cancelled().await;
    };
    let worker = distant.bus.worker("test").handler(stall).lease(Duration::from_secs(900));
    let worker = worker.start().await.unwrap();
    fx.publish(job(0)).await;
    let first_run = started.next().await;
    proxy.set(Line::Frozen);
    worker.pause("jobs").unwrap();
    soon("the channel to be given up", first_run.cancelled()).await;
    proxy.set(Line::Open);
    worker.resume("jobs").unwrap();
    started.next().await;
}

async fn lost_answer(fx: Fixture) {
    let (proxy, distant) = through_proxy(&fx).await;
    distant.publish(job(0)).await;
    proxy.cut_after("the message's id");
    let doomed = distant.bus.publish(&job(1)).message_id("the message's id");
    let error = doomed.timeout(Duration::from_secs(4)).await.unwrap_err();
    assert!(error.is_outcome_unknown(), "{error}");
    eventually("both", async || fx.counts("jobs").await.ready == 2).await;
}

async fn cut_replay(fx: Fixture) {
    let ((proxy, distant), (consumer, seen)) = (through_proxy(&fx).await, recorder::<Job>());
    fx.publish(job(0)).await;
    let reject = |_: Job| async { Outcome::reject("no") };
    let worker = fx.start(Consumer::new().handle("reject", reject)).await;
    fx.dead_letters("jobs", 1).await;
    fx.finish(worker, "jobs", 1).await;

    proxy.cut_after("the copy's last words");
    let mark = |letter: &mut Envelope| letter.headers.insert("mark", "the copy's last words");
    let _ = distant.bus.admin().dead("jobs").replay_edited(mark).await.unwrap_err();
    let _worker = fx.start(consumer).await;
    eventually("the message", async || {
        let _ = fx.bus.admin().dead("jobs").replay().await;
        !seen.rest().is_empty()
    })
    .await;
}
