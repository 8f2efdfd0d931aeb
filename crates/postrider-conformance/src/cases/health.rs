use std::sync::{Arc, Barrier};
use std::time::SystemTime;

use postrider::{Consumer, Health, Outcome, Status};

use super::{HOUR, Job, attempt_recorder, explode, job, jobs, millis};
use crate::tap::{Line, Tap, Wedge};
use crate::{Fixture, Probe, eventually};

cases! {
    health_tells_what_a_consumer_does,
    an_outage_makes_a_worker_unready_but_leaves_it_live,
    a_handler_that_outlives_its_timeout_is_stuck,
    a_wedged_loop_is_diagnosed_rescued_and_reported,
    a_transport_that_panics_as_it_settles_loses_nothing,
    a_lost_wake_up_is_made_up_for_with_no_rescue,
    reports_come_on_schedule_whatever_the_callback_does,
}

async fn health_tells_what_a_consumer_does(fx: Fixture) {
    let work = |job: Job| async move {
        match job.id {
            0 => Outcome::Ack,
            1 => Outcome::reject("not this one"),
            _ => std::future::pending().await,
        }
    };
    let worker = fx
        .bus
        .worker("test")
        .host_id("web-7")
        .grace(millis(0))
        .consumer(Consumer::new().handle("work", work));
    let (worker, before) = (worker.start().await.unwrap(), SystemTime::now());
    fx.bus.publish_all(&jobs(0..4)).await.unwrap();
    eventually("all four", async || {
        let consumer = worker.health().consumers.remove(0);
        (consumer.stats.acked, consumer.stats.dead_lettered, consumer.running) == (1, 1, 2)
    })
    .await;
    let Health { host, consumers, .. } = worker.health();
    let consumer = &consumers[0];
    assert_eq!((&*consumer.queue, consumer.status, consumer.stuck), ("jobs", Status::Consuming, 0));
    assert_eq!(consumer.last_error.as_ref().unwrap().1, "work: not this one");
    assert!(consumer.last_fetch.unwrap() >= before && worker.is_live() && worker.is_ready());
    assert_eq!([&host, &fx.dead_letters("jobs", 1).await[0].failure().unwrap().host], ["web-7"; 2]);

    let handle = worker.handle();
    worker.shutdown().await.unwrap();
    assert_eq!((handle.health().consumers[0].status, handle.is_ready()), (Status::Stopped, false));
}

async fn an_outage_makes_a_worker_unready_but_leaves_it_live(fx: Fixture) {
    let (bus, tap) = Tap::on(&fx.bus);
    let worker = bus.worker("test").consumer(attempt_recorder().0).start().await.unwrap();
    tap.set(Line::Cut);
    eventually("the outage to show", async || !worker.is_ready()).await;
    let consumer = worker.health().consumers.remove(0);
    assert_eq!((consumer.status, worker.is_live()), (Status::Disconnected, true));
    assert!(consumer.last_error.unwrap().1.contains("the line is cut"));
    tap.set(Line::Open);
    eventually("the return", async || worker.is_ready()).await;
}

async fn a_handler_that_outlives_its_timeout_is_stuck(fx: Fixture) {
    let gate = Arc::new(Barrier::new(2));
    let held = gate.clone();
    let block = move |_: Job| async move { _ = tokio::task::block_in_place(|| held.wait()) };
    let worker =
        fx.start(Consumer::new().concurrency(1).timeout(millis(50)).handle("block", block)).await;
    fx.publish(job(1)).await;
    eventually("the diagnosis", async || worker.health().consumers[0].stuck == 1).await;
    let was_live = worker.is_live();
    gate.wait();
    assert!(!was_live);
    eventually("the recovery", async || worker.is_live()).await;
}

async fn a_wedged_loop_is_diagnosed_rescued_and_reported(fx: Fixture) {
    let ((bus, tap), (consumer, seen), (probe, reports)) =
        (Tap::on(&fx.bus), attempt_recorder(), Probe::pair());
    let worker = bus.worker("test").consumer(consumer).stall_after(millis(3000));
    let worker = worker
        .on_health(HOUR, move |health| async move { probe.record(health) })
        .start()
        .await
        .unwrap();
    for (number, wedge, cause) in [
        (1, Wedge::ReceiveHangs, "its loop stalled for 3s"),
        (2, Wedge::ReceivePanics, "its loop panicked: in the transport"),
    ] {
        // The loop has the message in its hands as it goes wrong.
        tap.wedge(wedge);
        fx.publish(job(number)).await;
        let report: Health = reports.next().await;
        let consumer = &report.consumers[0];
        assert_eq!(
            (consumer.status, consumer.rescues, report.is_live()),
            (Status::Stalled, number.into(), false)
        );
        assert_eq!(consumer.last_error.as_ref().unwrap().1, cause);
        assert_eq!(seen.next().await, (number, 1));
        assert!(worker.is_ready(), "{}", worker.health());
    }
    fx.finish(worker, "jobs", 0).await;
}

async fn a_transport_that_panics_as_it_settles_loses_nothing(fx: Fixture) {
    let ((bus, tap), (consumer, seen)) = (Tap::on(&fx.bus), attempt_recorder());
    let worker = bus.worker("test").consumer(consumer).start().await.unwrap();
    tap.wedge(Wedge::SettlePanics);
    fx.publish(job(1)).await;
    assert_eq!(seen.take(2).await, [(1, 1); 2]);
    fx.finish(worker, "jobs", 0).await;
}

async fn a_lost_wake_up_is_made_up_for_with_no_rescue(fx: Fixture) {
    let ((bus, tap), (consumer, seen)) = (Tap::on(&fx.bus), attempt_recorder());
    tap.wedge(Wedge::WaitHangs);
    let worker =
        bus.worker("test").consumer(consumer).stall_after(millis(3000)).start().await.unwrap();
    fx.publish(job(1)).await;
    assert_eq!((seen.next().await, worker.health().consumers[0].rescues), ((1, 1), 0));
    fx.finish(worker, "jobs", 0).await;
}

async fn reports_come_on_schedule_whatever_the_callback_does(fx: Fixture) {
    let (probe, reports) = Probe::pair();
    let callback = move |health: Health| async move {
        probe.record(health.is_ready());
        explode("in the callback")
    };
    let worker =
        fx.bus.worker("test").consumer(attempt_recorder().0).on_health(millis(20), callback);
    worker.run_until(async { assert_eq!(reports.take(3).await, [true; 3]) }).await.unwrap();
}
