use postrider::{Consumer, Delivery, Outcome};
use tokio_util::sync::CancellationToken;

use super::{Job, LEASE, attempt_recorder, job, jobs, staller};
use crate::tap::{Line, Tap};
use crate::{Fixture, Probe, eventually, soon};

cases! {
    a_running_message_stays_on_the_server,
    a_dead_workers_messages_come_back_uncharged,
    a_handler_may_outlast_the_lease,
    leases_are_renewed_while_handlers_block_every_thread,
    a_stale_workers_late_result_changes_nothing if timed_leases,
}

async fn a_running_message_stays_on_the_server(fx: Fixture) {
    let (stalling, started) = staller();
    let _worker = fx.start(stalling).await;
    fx.publish(job(1)).await;
    started.next().await;
    let counts = fx.counts("jobs").await;
    assert_eq!((counts.ready, counts.running.unwrap_or(1)), (0, 1));
}

async fn a_dead_workers_messages_come_back_uncharged(fx: Fixture) {
    let ((bus, tap), (stalling, started)) = (Tap::on(&fx.bus), staller());
    let doomed = bus.worker("test").consumer(stalling.concurrency(50)).lease(LEASE);
    let _doomed = doomed.start().await.unwrap();
    fx.bus.publish_all(&jobs(0..50)).await.unwrap();
    started.take(50).await;
    // The heir is idle when the other dies, and nothing is published to wake it.
    let (consumer, seen) = attempt_recorder();
    let heir = fx.second_bus().await.worker("test").consumer(consumer).start().await.unwrap();
    tap.die();
    assert_eq!(seen.sorted(50).await, (0..50).map(|id| (id, 1)).collect::<Vec<_>>());
    fx.finish(heir, "jobs", 0).await;
}

async fn a_handler_may_outlast_the_lease(fx: Fixture) {
    let (probe, seen) = Probe::pair();
    let slow = move |_: Job| async move {
        probe.record("started");
        tokio::time::sleep(LEASE * 4).await;
        probe.record("finished");
    };
    let worker =
        |bus: &postrider::Bus| bus.worker("test").handler(slow.clone()).lease(LEASE).start();
    let (first, second) =
        (worker(&fx.bus).await.unwrap(), worker(&fx.second_bus().await).await.unwrap());
    fx.publish(job(1)).await;
    assert_eq!(seen.take(2).await, ["started", "finished"]);
    first.shutdown().await.unwrap();
    fx.finish(second, "jobs", 0).await;
    seen.assert_quiet();
}

async fn leases_are_renewed_while_handlers_block_every_thread(fx: Fixture) {
    let (probe, seen) = Probe::pair();
    let block = move |job: Job| async move {
        probe.record(job.id);
        if job.id == 0 {
            std::thread::sleep(LEASE * 4);
        }
    };
    fx.bus.publish_all(&jobs(0..4)).await.unwrap();
    // This worker, and its connection, are on a runtime with one thread.
    let stop = CancellationToken::new();
    let (stopped, twin) = (stop.clone().cancelled_owned(), fx.clone());
    let blocked = tokio::task::spawn_blocking(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async {
            let consumer = Consumer::new().concurrency(4).handle("block", block);
            twin.second_bus()
                .await
                .worker("test")
                .consumer(consumer)
                .lease(LEASE)
                .run_until(stopped)
                .await
        })
    });
    let mut ids = Vec::new();
    while !ids.contains(&0) {
        ids.push(seen.next().await);
    }
    let (consumer, stolen) = attempt_recorder();
    let rival = fx.start(consumer).await;
    eventually("all four", async || {
        ids.extend(seen.rest().into_iter().chain(stolen.rest().into_iter().map(|(id, _)| id)));
        ids.len() >= 4
    })
    .await;
    stop.cancel();
    soon("the blocked worker", blocked).await.unwrap().unwrap();
    fx.finish(rival, "jobs", 0).await;
    ids.sort_unstable();
    assert_eq!((ids, seen.rest(), stolen.rest()), (vec![0, 1, 2, 3], vec![], vec![]));
}

async fn a_stale_workers_late_result_changes_nothing(fx: Fixture) {
    let gated = |gate: CancellationToken, outcomes: [Outcome; 3]| {
        let (probe, started) = Probe::pair();
        let handler = move |job: Job, delivery: Delivery| async move {
            probe.record(delivery);
            gate.cancelled().await;
            outcomes[job.id as usize].clone()
        };
        (Consumer::new().handle("gated", handler), started)
    };
    let (late, on_time) = (CancellationToken::new(), CancellationToken::new());
    let (bus, tap) = Tap::on(&fx.bus);
    let (consumer, started) =
        gated(late.clone(), [Outcome::Ack, Outcome::reject("late"), Outcome::Requeue]);
    let stale = bus.worker("test").consumer(consumer).lease(LEASE).start().await.unwrap();
    fx.bus.publish_all(&jobs(0..3)).await.unwrap();
    let first_runs = started.take(3).await;
    tap.set(Line::Frozen);

    let (consumer, taken_over) = gated(on_time.clone(), [const { Outcome::Ack }; 3]);
    let heir = fx.start(consumer).await;
    taken_over.take(3).await;
    late.cancel();
    tap.set(Line::Open);
    soon("word of the lost lease", first_runs[0].cancelled()).await;
    stale.shutdown().await.unwrap();
    let counts = fx.counts("jobs").await;
    assert_eq!(
        (counts.ready, counts.delayed, counts.running, counts.dead.unwrap()),
        (0, Some(0), Some(3), 0)
    );
    on_time.cancel();
    fx.finish(heir, "jobs", 0).await;
}
