use std::collections::BTreeSet;

use postrider::{Consumer, ErrorKind};
use tokio_util::sync::CancellationToken;

use super::{Job, job, jobs, millis, recorder};
use crate::tap::{Line, Tap};
use crate::{Fixture, Probe, eventually, soon};

cases! {
    a_worker_resumes_by_itself_and_settles_what_it_held,
    a_publish_waits_out_an_outage,
    a_publish_past_its_deadline_says_whether_it_may_have_arrived,
    publishes_cancelled_at_random_moments_harm_no_other,
}

async fn a_worker_resumes_by_itself_and_settles_what_it_held(fx: Fixture) {
    let ((bus, tap), (probe, seen), gate) =
        (Tap::on(&fx.bus), Probe::pair(), CancellationToken::new());
    let opened = gate.clone();
    let work = move |job: Job| async move {
        probe.record(job.id);
        opened.cancelled().await;
    };
    let worker =
        bus.worker("test").consumer(Consumer::new().handle("work", work)).start().await.unwrap();
    fx.publish(job(1)).await;
    assert_eq!(seen.next().await, 1);
    tap.set(Line::Cut);
    gate.cancel();
    fx.publish(job(2)).await;
    eventually("some failed calls", async || tap.refusals() > 5).await;
    tap.set(Line::Open);
    assert_eq!(seen.next().await, 2);
    fx.finish(worker, "jobs", 0).await;
    seen.assert_quiet();
}

async fn a_publish_waits_out_an_outage(fx: Fixture) {
    let (bus, tap) = Tap::on(&fx.bus);
    tap.set(Line::Cut);
    let publishing = tokio::spawn(bus.publish_all(&jobs(0..3)));
    eventually("a few tries", async || tap.refusals() > 2).await;
    tap.set(Line::Open);
    assert_eq!(soon("the publish", publishing).await.unwrap().unwrap().len(), 3);
    assert_eq!(fx.counts("jobs").await.ready, 3);
}

async fn a_publish_past_its_deadline_says_whether_it_may_have_arrived(fx: Fixture) {
    let (bus, tap) = Tap::on(&fx.bus);
    tap.set(Line::Cut);
    let error = bus.publish_all(&jobs(0..3)).timeout(millis(2000)).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable);
    assert!(error.to_string().contains("the line is cut"), "{error}");
    assert_eq!(error.failures().len(), 3);
    assert_eq!(fx.counts("jobs").await.ready, 0);

    // The first is in flight when its time runs out, and the second is still behind it.
    tap.set(Line::Frozen);
    let before = tap.publishes();
    let first = tokio::spawn(bus.publish(&job(1)).timeout(millis(3000)));
    eventually("the first to leave", async || tap.publishes() > before).await;
    assert!(!bus.publish(&job(2)).timeout(millis(50)).await.unwrap_err().is_outcome_unknown());
    assert!(first.await.unwrap().unwrap_err().is_outcome_unknown());
    tap.set(Line::Open);
    bus.publish(&job(3)).await.unwrap();
    assert_eq!(fx.counts("jobs").await.ready, 2);

    tap.set(Line::Deaf);
    let error = bus.publish_all(&jobs(0..2)).timeout(millis(2000)).await.unwrap_err();
    assert_eq!((error.failed_indices(), error.unknown_indices()), (vec![], vec![0, 1]));
}

async fn publishes_cancelled_at_random_moments_harm_no_other(fx: Fixture) {
    let mut random = fastrand::Rng::with_seed(3);
    let mut confirmed = BTreeSet::new();
    for id in (0..400).step_by(2) {
        let hasty = tokio::spawn(fx.bus.publish(&job(id)));
        for _ in 0..random.u32(0..200) {
            tokio::task::yield_now().await;
        }
        hasty.abort();
        fx.publish(job(id + 1)).await;
        confirmed.insert(job(id + 1));
    }
    let stored = fx.counts("jobs").await.ready as usize;
    let (consumer, seen) = recorder::<Job>();
    let worker = fx.start(consumer).await;
    let handled: BTreeSet<_> = seen.take(stored).await.into_iter().collect();
    assert!(handled.len() == stored && handled.is_superset(&confirmed));
    fx.finish(worker, "jobs", 0).await;
}
