use std::sync::Arc;

use postrider::admin::{MessageState, QueueInfo, Severity};
use postrider::{Consumer, Envelope, ErrorKind, Message, Status};
use tokio::sync::Semaphore;

use super::{Event, HOUR, Job, LEASE, attempt_recorder, event, job, jobs, recorder, staller};
use crate::{Fixture, Probe, eventually};

cases! {
    a_queue_is_listed_with_what_it_holds,
    a_live_worker_is_listed_until_it_stops,
    browsing_neither_consumes_nor_reorders,
    a_purge_deletes_one_state_of_one_queue,
    a_purge_frees_the_keys_of_what_it_deletes if unique,
    a_pause_holds_every_worker_until_it_is_ended,
    an_unbound_queue_gets_no_more if exchanges,
    a_deleted_queue_leaves_nothing if exchanges,
    the_diagnosis_finds_what_nobody_looks_after if exchanges,
}

async fn listed(fx: &Fixture) -> Vec<QueueInfo> {
    fx.bus.admin().overview().await.unwrap().queues.items
}

async fn a_queue_is_listed_with_what_it_holds(fx: Fixture) {
    let (consumer, started) = staller();
    let worker = fx.start(consumer.concurrency(1)).await;
    fx.publish(job(0)).await;
    started.next().await;
    worker.pause("jobs").unwrap();
    fx.bus.publish_all(&jobs(1..4)).await.unwrap();
    fx.bus.publish_all(&jobs(4..6)).delay(HOUR).await.unwrap();
    fx.bus.publish(&job(6)).to_queue("no}worker%7D").await.unwrap();
    let admin = fx.bus.admin();
    admin.add_dead_letters("jobs", &[Envelope::default()]).await.unwrap();

    let is_settled = |queue: &QueueInfo| {
        (queue.counts.ready, queue.workers) == (3, 1) && queue.counts.running != Some(0)
    };
    eventually("the counts", async || listed(&fx).await.iter().any(is_settled)).await;
    let queues = admin.overview().await.unwrap().queues;
    let names: Vec<_> = queues.items.iter().map(|queue| &*queue.name).collect();
    assert_eq!(names, ["jobs", "no}worker%7D"][..if queues.gap.is_some() { 1 } else { 2 }]);
    let QueueInfo { counts, paused, .. } = queues.items[0];
    assert_eq!((counts.running.unwrap_or(1), counts.dead, paused), (1, Some(1), false));
    if fx.bus.transport().capabilities().quiet_browsing {
        assert_eq!((counts.delayed, counts.running), (Some(2), Some(1)));
        let first = admin.browse("jobs", MessageState::Ready, 0, 1).await.unwrap().remove(0);
        assert_eq!(counts.oldest, Some(first.enqueued_at));
    }
    assert_eq!(admin.queue("no}worker%7D").await.unwrap().counts.ready, 1);
    assert_eq!(admin.queue("mistyped").await.unwrap().counts.oldest, None);
    assert_eq!(listed(&fx).await.len(), names.len(), "looking has created a queue");
}

async fn a_live_worker_is_listed_until_it_stops(fx: Fixture) {
    let (admin, (consumer, seen)) = (fx.second_bus().await.admin(), recorder::<Job>());
    let worker = fx
        .bus
        .worker("mailer")
        .host_id("web-1")
        .consumer(consumer.concurrency(3))
        .start()
        .await
        .unwrap();
    fx.publish(job(0)).await;
    seen.next().await;
    let has_acked = async || {
        admin.workers().await.unwrap().iter().any(|worker| worker.consumers[0].stats.acked == 1)
    };
    eventually("its next check-in", has_acked).await;
    let [found] = &admin.workers().await.unwrap()[..] else { panic!("not one worker") };
    assert_eq!(
        (&*found.name, &*found.host, found.process, found.is_ready),
        ("mailer", "web-1", std::process::id(), true)
    );
    let consumer = &found.consumers[0];
    assert_eq!(
        (&*consumer.queue, consumer.status, consumer.concurrency),
        ("jobs", Status::Consuming, 3)
    );
    worker.shutdown().await.unwrap();
    eventually("it to go", async || admin.workers().await.unwrap().is_empty()).await;
}

async fn browsing_neither_consumes_nor_reorders(fx: Fixture) {
    fx.bus.publish_all(&jobs(0..50)).await.unwrap();
    fx.bus.publish(&job(51)).delay(HOUR * 2).await.unwrap();
    fx.bus.publish(&job(50)).delay(HOUR).await.unwrap();
    let ids =
        |page: Vec<Envelope>| Vec::from_iter(page.iter().map(|one| Job::decode(one).unwrap().id));
    let admin = fx.bus.admin();
    if fx.bus.transport().capabilities().quiet_browsing {
        for _ in 0..3 {
            assert_eq!(
                ids(admin.browse("jobs", MessageState::Ready, 47, 20).await.unwrap()),
                [47, 48, 49]
            );
        }
        assert_eq!(
            ids(admin.browse("jobs", MessageState::Delayed, 0, 20).await.unwrap()),
            [50, 51]
        );
    } else {
        for state in [MessageState::Ready, MessageState::Delayed] {
            assert_eq!(
                admin.browse("jobs", state, 0, 1).await.unwrap_err().kind(),
                ErrorKind::Unsupported
            );
        }
    }
    assert_eq!(
        ids(admin.allow_redelivery().browse("jobs", MessageState::Ready, 5, 3).await.unwrap()),
        [5, 6, 7]
    );

    let (consumer, seen) = attempt_recorder();
    let _worker = fx.start(consumer.concurrency(1)).await;
    assert_eq!(seen.take(50).await, Vec::from_iter((0..50).map(|id| (id, 1))));
}

async fn a_purge_deletes_one_state_of_one_queue(fx: Fixture) {
    let admin = fx.bus.admin();
    fx.bus.publish_all(&jobs(0..9000)).await.unwrap();
    fx.bus.publish(&job(0)).priority(3).await.unwrap();
    fx.bus.publish_all(&jobs(0..3)).delay(HOUR).await.unwrap();
    fx.bus.publish(&job(0)).to_queue("other").await.unwrap();
    admin.add_dead_letters("jobs", &[Envelope::default(), Envelope::default()]).await.unwrap();

    assert_eq!(admin.purge("jobs", MessageState::Ready).await.unwrap(), 9001);
    let left = fx.counts("jobs").await;
    assert_eq!((left.ready, left.delayed.unwrap_or(3), left.dead), (0, 3, Some(2)));
    assert_eq!(admin.purge("jobs", MessageState::Dead).await.unwrap(), 2);
    let delayed = admin.purge("jobs", MessageState::Delayed).await.map_err(|error| error.kind());
    assert_eq!(delayed, left.delayed.ok_or(ErrorKind::Unsupported));
    let left = fx.counts("jobs").await;
    assert_eq!(
        (left.delayed.unwrap_or(0), left.dead, fx.counts("other").await.ready),
        (0, Some(0), 1)
    );
    assert_eq!(admin.purge("mistyped", MessageState::Ready).await.unwrap(), 0);
}

async fn a_purge_frees_the_keys_of_what_it_deletes(fx: Fixture) {
    #[derive(Message)]
    #[message(queue = "jobs", unique)]
    struct Once(u32);

    let publish = async || {
        let [ready, expiring, delayed] = [0, 1, 2].map(|id| fx.bus.publish(&Once(id)));
        let receipts = [ready.await, expiring.expiration(HOUR).await, delayed.delay(HOUR).await];
        receipts.map(|receipt| receipt.unwrap().is_duplicate())
    };
    assert_eq!(publish().await, [false; 3]);
    fx.bus.admin().purge("jobs", MessageState::Ready).await.unwrap();
    assert_eq!(publish().await, [false, false, true]);
    fx.bus.admin().purge("jobs", MessageState::Delayed).await.unwrap();
    assert_eq!(publish().await, [true, true, false]);
}

async fn a_pause_holds_every_worker_until_it_is_ended(fx: Fixture) {
    let (admin, (probe, seen), gate) =
        (fx.second_bus().await.admin(), Probe::pair(), Arc::new(Semaphore::new(0)));
    let held = gate.clone();
    let consumer = Consumer::new().handle("work", move |job: Job| async move {
        probe.record(job.id);
        held.acquire().await.unwrap().forget();
    });
    let early =
        fx.bus.worker("test").lease(LEASE).consumer(consumer.clone()).start().await.unwrap();
    fx.publish(job(0)).await;
    seen.next().await;
    admin.pause("jobs").await.unwrap();
    admin.pause("jobs").await.unwrap();
    eventually("the pause", async || early.health().consumers[0].status == Status::Paused).await;
    fx.bus.publish_all(&jobs(1..4)).await.unwrap();
    let late = fx.start(consumer).await;
    assert_eq!(late.health().consumers[0].status, Status::Paused);
    early.resume("jobs").unwrap();
    assert_eq!(
        early.health().consumers[0].status,
        Status::Paused,
        "the program has ended the operator's pause"
    );
    gate.add_permits(4);
    eventually("the running handler", async || early.stats().acked == 1).await;
    assert!(admin.queue("jobs").await.unwrap().paused);
    seen.assert_quiet();

    admin.resume("jobs").await.unwrap();
    assert_eq!(seen.sorted(3).await, [1, 2, 3]);
    assert!(!admin.queue("jobs").await.unwrap().paused);
    early.shutdown().await.unwrap();
    fx.finish(late, "jobs", 0).await;
}

async fn an_unbound_queue_gets_no_more(fx: Fixture) {
    let (admin, publisher) = (fx.bus.admin(), fx.second_bus().await);
    let bound = |queue: &str| recorder::<Event>().0.queue(queue).bind("events", "event.#.#");
    let worker =
        fx.bus.worker("test").consumer(bound("one")).consumer(bound("two")).start().await.unwrap();
    ["one", "two"].iter().for_each(|queue| worker.pause(queue).unwrap());
    let listed = async || {
        Vec::from_iter(
            admin
                .bindings()
                .await
                .unwrap()
                .items
                .into_iter()
                .map(|b| [b.exchange, b.pattern, b.queue].join(" ")),
        )
    };
    eventually("the bindings", async || {
        listed().await == ["events event.# one", "events event.# two"]
    })
    .await;
    publisher.publish(&event("a")).await.unwrap();

    admin.unbind("one", "events", "event.#.#").await.unwrap();
    admin.unbind("one", "events", "event.#").await.unwrap();
    publisher.publish(&event("b")).await.unwrap();
    publisher.publish(&event("c")).delay(HOUR).await.unwrap();
    assert_eq!([fx.counts("one").await.ready, fx.counts("two").await.ready], [1, 2]);
    admin.unbind("two", "events", "event.#").await.unwrap();
    for publish in [publisher.publish(&event("d")), publisher.publish(&event("e")).delay(HOUR)] {
        assert_eq!(publish.await.unwrap_err().kind(), ErrorKind::Unroutable);
    }
}

async fn a_deleted_queue_leaves_nothing(fx: Fixture) {
    let (admin, worker) = (fx.bus.admin(), fx.start(recorder::<Event>().0.queue("old")).await);
    admin.pause("old").await.unwrap();
    eventually("the worker", async || admin.queue("old").await.unwrap().workers == 1).await;
    assert_eq!(admin.delete_queue("old").await.unwrap_err().kind(), ErrorKind::Invalid);
    worker.shutdown().await.unwrap();
    fx.publish(event("a")).await;
    admin.add_dead_letters("old", &[Envelope::default()]).await.unwrap();

    eventually("the worker to go", async || admin.queue("old").await.unwrap().workers == 0).await;
    admin.delete_queue("old").await.unwrap();
    assert_eq!(listed(&fx).await, []);
    let left = admin.queue("old").await.unwrap();
    assert_eq!((left.counts.ready, left.counts.dead, left.paused), (0, Some(0), false));
    assert_eq!(fx.bus.publish(&event("b")).await.unwrap_err().kind(), ErrorKind::Unroutable);
}

async fn the_diagnosis_finds_what_nobody_looks_after(fx: Fixture) {
    let admin = fx.bus.admin();
    fx.bus.worker("gone").consumer(recorder::<Event>().0).declare().await.unwrap();
    fx.publish(event("a")).await;
    let _worker = fx.start(recorder::<Event>().0).await;
    eventually("the worker", async || admin.workers().await.unwrap().len() == 1).await;

    let findings = admin.diagnose().await.unwrap();
    let about = |text| {
        Vec::from_iter(
            findings.iter().filter(|found| found.text.contains(text)).map(|found| found.severity),
        )
    };
    assert_eq!(about("test.Event"), []);
    match admin.overview().await.unwrap().queues.gap {
        Some(_) => assert_eq!(about("only the queues of live workers"), [Severity::Warning]),
        None => assert_eq!(about("gone.Event"), [Severity::Warning; 2], "{findings:#?}"),
    }
    assert!(
        findings.iter().all(|found| found.advice.is_empty() == (found.severity == Severity::Fine))
    );
}
