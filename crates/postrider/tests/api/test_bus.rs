use std::time::Duration;

use postrider::prelude::*;
use postrider::{DeadReason, TestBus};
use tokio::time::Instant;

use super::assert_says;

#[derive(Message, Debug, PartialEq)]
struct Charge {
    cents: u32,
}

#[derive(Message, Debug, PartialEq)]
struct Charged {
    cents: u32,
    #[header]
    attempt: u32,
}

#[derive(Message, Debug, PartialEq)]
#[message(reply = Charged)]
struct Quote;

#[handler(worker = "billing", retry = Retry::fixed(Duration::from_secs(600)).attempts(3))]
async fn charge(Charge { cents }: Charge, delivery: Delivery) -> Result<(), postrider::BoxError> {
    if delivery.attempt() < cents {
        return Err("declined".into());
    }
    Ok(delivery.publish(&Charged { cents, attempt: delivery.attempt() }).await.map(drop)?)
}

#[handler(worker = "billing")]
async fn quote(_: Quote) -> Charged {
    Charged { cents: 9, attempt: 0 }
}

#[handler(worker = "ledger", batch_size = 2, batch_wait = "1m", rate_limit = "2/h", on_complete = booked, on_timeout = slow, timeout = "1s")]
async fn book(batch: Batch<Charged>) {
    tokio::time::sleep(Duration::from_secs(if batch.len() == 2 { 0 } else { 5 })).await;
}

async fn booked(charged: Charged, delivery: Delivery) -> postrider::Result<()> {
    delivery.publish(&Charge { cents: charged.cents }).await.map(drop)
}

async fn slow(_: Charged) -> Outcome {
    Outcome::reject("too slow")
}

#[tokio::test(start_paused = true)]
async fn it_tells_what_was_published_retried_and_dead_lettered() {
    let (bus, started) = (TestBus::new(), Instant::now());
    let _worker = bus.worker("billing").auto_subscribe().start().await.unwrap();
    bus.publish_all(&[1, 2, 4].map(|cents| Charge { cents })).await.unwrap();
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert_eq!(bus.published::<Charged>().len(), 1);

    bus.idle().await;
    assert_eq!(started.elapsed().as_secs(), 1200);
    assert_eq!(
        bus.published::<Charged>(),
        [Charged { cents: 1, attempt: 1 }, Charged { cents: 2, attempt: 2 }]
    );
    assert_eq!(bus.retried::<Charge>(), [2, 4, 4].map(|cents| Charge { cents }));
    let (letter, failure) = bus.dead_letters::<Charge>().remove(0);
    assert_eq!((letter.cents, failure.reason), (4, DeadReason::Exhausted));
    assert_eq!(bus.request(&Quote).await.unwrap().cents, 9);
}

#[tokio::test(start_paused = true)]
async fn an_annotated_batch_handler_has_its_options_and_hooks() {
    let (bus, started) = (TestBus::new(), Instant::now());
    bus.publish_all(&[1, 2, 3].map(|cents| Charged { cents, attempt: 1 })).await.unwrap();
    let _worker = bus.worker("ledger").handler(book).start().await.unwrap();
    bus.idle().await;
    assert_eq!(bus.published::<Charge>(), [1, 2].map(|cents| Charge { cents }));
    assert_eq!(bus.dead_letters::<Charged>()[0].1.error, "too slow");
    assert!((3600..3670).contains(&started.elapsed().as_secs()), "{:?}", started.elapsed());
    book([Charged { cents: 1, attempt: 1 }].into_iter().collect()).await;
}

#[tokio::test(start_paused = true)]
async fn messages_that_no_worker_would_take_leave_it_idle() {
    let bus = TestBus::new();
    let worker = bus.worker("billing").handler(charge).start().await.unwrap();
    worker.pause("Charge").unwrap();
    bus.publish(&Charge { cents: 1 }).await.unwrap();
    bus.idle().await;
    assert_eq!(bus.published::<Charged>(), []);
    worker.resume("Charge").unwrap();
    bus.idle().await;
    assert_eq!(bus.published::<Charged>().len(), 1);
}

#[tokio::test]
async fn a_batch_that_cannot_work_fails_the_start() {
    let (one, many) = (|_: Charge| async {}, |_: Batch<Charge>| async {});
    for (consumer, cause) in [
        (Consumer::new().handle("one", one).handle("many", many), "give `many` a queue of its own"),
        (Consumer::new().handle("one", one).batch_size(5), "no handler takes a `Batch`"),
        (Consumer::new().handle("many", many).batch_size(0), "the batch size is 0"),
        (Consumer::new().handle("many", many).batch_wait(Duration::MAX), "the limit is 600s"),
        (Consumer::new().handle("many", many).on_complete(many), "hooks run for each message"),
        (
            Consumer::new().handle("many", |_: Batch<Charge>, _: Delivery| async {}),
            "batch.deliveries()",
        ),
        (
            Consumer::new().handle("one", one).rate_limit(0, Duration::from_secs(1)),
            "at least 1 message",
        ),
    ] {
        assert_says(
            TestBus::new().worker("test").consumer(consumer).start().await.unwrap_err(),
            cause,
        );
    }
}
