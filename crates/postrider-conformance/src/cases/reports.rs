use postrider::{Consumer, ErrorAction, ErrorReport, Outcome, RawMessage, ReportedMessage, Retry};

use super::{Job, job, quickly, recorder};
use crate::{Fixture, eventually};

cases! {
    each_requeue_and_reject_is_reported if exchanges,
    a_report_carries_bodies_up_to_its_limit if exchanges,
    a_report_that_cannot_be_sent_holds_nothing_up if exchanges,
    a_report_that_fails_causes_no_other if exchanges,
}

async fn each_requeue_and_reject_is_reported(fx: Fixture) {
    let (listener, reports) = recorder::<ErrorReport>();
    let listener = listener.bind("errors", "jobs.*");
    let listener = fx.bus.worker("listener").consumer(listener).start().await.unwrap();
    let fail = |job: Job| async move { if job.id == 1 { Err("declined") } else { Ok(()) } };
    let worker = fx.start(Consumer::new().retry(quickly(2)).handle("charge", fail)).await;
    let publish = |id| fx.bus.publish(&job(id)).on_error("errors", "jobs.failed");
    publish(2).await.unwrap();
    let receipt = publish(1).header("tenant", 7).correlation_id("order-1").await.unwrap();

    let mut seen = reports.take(2).await;
    seen.sort_by_key(|report| report.attempt);
    for (report, expected) in seen.iter().zip([(ErrorAction::Requeue, 1), (ErrorAction::Reject, 2)])
    {
        assert_eq!((report.action, report.attempt), expected);
        assert_eq!((&*report.reason, &*report.queue), ("declined", "jobs"));
        assert_eq!(report.handler.as_deref(), Some("charge"));
        let original = &report.original;
        assert_eq!(
            (&*original.message_id, &*original.headers["tenant"]),
            (receipt.message_id(), "7")
        );
        assert_eq!(original.correlation_id.as_deref(), Some("order-1"));
        assert_eq!(original.decode::<Job>().unwrap(), job(1));
    }
    fx.finish(worker, "jobs", 1).await;
    fx.finish(listener, "listener.ErrorReport", 0).await;
    reports.assert_quiet();
}

async fn a_report_carries_bodies_up_to_its_limit(fx: Fixture) {
    let (listener, reports) = recorder::<ErrorReport>();
    let worker = fx.bus.worker("test").consumer(listener).consumer(recorder::<Job>().0);
    let worker = worker.start().await.unwrap();
    let limit = ReportedMessage::MAX_BODY_BYTES;
    for (size, is_carried) in [(limit, true), (limit + 1, false)] {
        let binary = RawMessage::bytes(vec![0xff; size]);
        fx.bus.publish(&binary).to_queue("jobs").on_error("errors", "").await.unwrap();
        let report = reports.next().await;
        assert_eq!((report.action, report.original.body_bytes), (ErrorAction::Reject, size));
        assert!(report.original.body() == is_carried.then(|| binary.body.to_vec()));
    }
    fx.finish(worker, "jobs", 2).await;
}

async fn a_report_that_cannot_be_sent_holds_nothing_up(fx: Fixture) {
    let fail =
        Consumer::new().retry(quickly(2)).handle("fail", |_: Job| async { Outcome::Requeue });
    let worker = fx.start(fail).await;
    fx.bus.publish(&job(1)).on_error("nobody", "listens").await.unwrap();
    fx.dead_letters("jobs", 1).await;
    eventually("the count of failed reports", async || worker.stats().reports_failed == 2).await;
    fx.finish(worker, "jobs", 1).await;
}

async fn a_report_that_fails_causes_no_other(fx: Fixture) {
    let listener = Consumer::new().retry(Retry::never());
    let listener = listener.handle("fail", |_: ErrorReport| async { Outcome::Requeue });
    let reject = Consumer::new().handle("reject", |_: Job| async { Outcome::reject("no") });
    let worker = fx.bus.worker("test").consumer(listener).consumer(reject).start().await.unwrap();
    fx.bus.publish(&job(1)).on_error("errors", "").await.unwrap();
    assert_eq!(fx.dead_letters("test.ErrorReport", 1).await[0].error_route, None);
    fx.finish(worker, "test.ErrorReport", 1).await;
}
