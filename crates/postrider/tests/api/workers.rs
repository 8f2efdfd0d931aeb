use std::time::Duration;

use postrider::DeadReason;
use postrider::prelude::*;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::{Instant, sleep};

use crate::{assert_says, memory};

type Log = UnboundedSender<String>;

#[derive(Message)]
#[message(exchange = "orders", subject = "order.placed.{region}")]
struct Placed {
    region: String,
}

fn placed(region: &str) -> Placed {
    Placed { region: region.into() }
}

mod billing {
    use super::*;

    #[handler(worker = "shop", subject = "order.placed.eu", subject = "*.*.uk")]
    pub async fn handle(order: Placed, State(log): State<Log>, delivery: Delivery) {
        log.send(format!("billing {} {}", order.region, delivery.attempt())).unwrap();
    }
}

mod shipping {
    use super::*;

    #[handler(worker = "shop", on_complete = done)]
    pub async fn handle(order: Placed, log: State<Log>) {
        log.send(format!("shipping {}", order.region)).unwrap();
    }

    async fn done(order: Placed, done: Completion, log: State<Log>) {
        log.send(format!("done {} {}", order.region, done.is_final())).unwrap();
    }
}

#[handler(worker = "slow", queue = "slow", timeout = "5s", retry = Retry::never())]
async fn dawdle(_: Placed) {
    std::future::pending().await
}

/// With paused time, a sleep ends only when every other task is idle.
async fn idle(log: &mut UnboundedReceiver<String>) -> Vec<String> {
    sleep(Duration::from_millis(1)).await;
    let mut lines: Vec<_> = std::iter::from_fn(|| log.try_recv().ok()).collect();
    lines.sort();
    lines
}

#[tokio::test(start_paused = true)]
async fn auto_subscribe_finds_handlers_in_other_modules() {
    let (bus, (log, mut lines)) = (memory().await, unbounded_channel::<String>());
    // Listing a handler that is found anyway does not make it run twice.
    let worker = bus.worker("shop").state(log).handler(billing::handle).auto_subscribe();
    let _worker = worker.start().await.unwrap();
    bus.publish_all(&[placed("uk"), placed("us")]).await.unwrap();
    let expected = ["billing uk 1", "done uk true", "done us true", "shipping uk", "shipping us"];
    assert_eq!(idle(&mut lines).await, expected);
    assert_eq!(bus.admin().counts("slow").await.unwrap().running, Some(0));
}

#[tokio::test(start_paused = true)]
async fn a_handlers_options_hold_in_a_consumer() {
    let bus = memory().await;
    let _worker =
        bus.worker("slow").consumer(Consumer::new().handle("h", dawdle)).start().await.unwrap();
    bus.publish(&placed("eu")).await.unwrap();
    sleep(Duration::from_secs(6)).await;
    let letters = bus.admin().dead_letters("slow", 0, 9).await.unwrap();
    assert_eq!(letters[0].failure().unwrap().error, "timed out after 5s");
}

#[tokio::test]
async fn a_handler_is_a_plain_function() {
    let (log, mut lines) = unbounded_channel();
    let delivery = Delivery::for_test().with_attempt(3, 3).with_correlation_id("c");
    assert!(delivery.is_last_attempt());
    tokio::spawn(billing::handle(placed("eu"), State(log), delivery.clone())).await.unwrap();
    assert_eq!(lines.recv().await.unwrap(), "billing eu 3");

    assert_says(delivery.publish(&placed("eu")).await.unwrap_err(), "with_bus");
    let bus = memory().await;
    delivery.with_bus(&bus).publish(&placed("eu")).to_queue("q").await.unwrap();
    assert_eq!(bus.admin().counts("q").await.unwrap().ready, 1);
}

#[tokio::test(start_paused = true)]
async fn the_defaults_are_twenty_attempts_two_minutes_and_sixteen_at_once() {
    let (bus, (log, mut lines)) = (memory().await, unbounded_channel());
    let hang = move |_: Placed| async move {
        log.send(String::new()).unwrap();
        std::future::pending::<()>().await
    };
    let _worker = bus.worker("w").handler(hang).start().await.unwrap();
    bus.publish_all(&(0..17).map(|_| placed("eu")).collect::<Vec<_>>()).await.unwrap();
    sleep(Duration::from_secs(119)).await;
    assert_eq!(idle(&mut lines).await.len(), 16);

    sleep(Duration::from_secs(12 * 3600)).await;
    let letters = bus.admin().dead_letters("w.Placed", 0, 99).await.unwrap();
    assert_eq!(letters.len(), 17);
    assert_eq!(
        (letters[0].attempts(), &*letters[0].failure().unwrap().error),
        (20, "timed out after 120s")
    );
}

#[tokio::test(start_paused = true)]
async fn a_message_with_no_handler_is_kept_for_fifteen_minutes() {
    let bus = memory().await;
    let _worker = bus.worker("w").handler(|_: Placed| async {}).start().await.unwrap();
    bus.publish(&postrider::Json(1)).to_queue("w.Placed").await.unwrap();
    sleep(Duration::from_secs(15 * 60 - 1)).await;
    assert_eq!(bus.admin().counts("w.Placed").await.unwrap().dead, Some(0));
    sleep(Duration::from_secs(2)).await;
    let letters = bus.admin().dead_letters("w.Placed", 0, 9).await.unwrap();
    assert_eq!(letters[0].failure().unwrap().reason, DeadReason::Unhandled);
}

#[tokio::test(start_paused = true)]
async fn the_grace_period_is_twenty_five_seconds() {
    let bus = memory().await;
    let worker =
        bus.worker("w").handler(|_: Placed| std::future::pending::<()>()).start().await.unwrap();
    bus.publish(&placed("eu")).await.unwrap();
    sleep(Duration::from_secs(1)).await;
    let asked = Instant::now();
    worker.shutdown().await.unwrap();
    assert_eq!(asked.elapsed().as_secs(), 25);
}

#[tokio::test(start_paused = true)]
async fn handlers_may_return_errors_that_are_not_send_or_never_return() {
    let bus = memory().await;
    let consumer = Consumer::new()
        .retry(Retry::never())
        .handle("boxed", |_: Placed| async {
            Err::<(), Box<dyn std::error::Error>>("boxed".into())
        })
        .handle("chain", |_: Placed| async { Err::<(), _>(anyhow::anyhow!("root").context("top")) })
        .handle("never", |_: Placed| async { panic!("at {}", 1) });
    let _worker = bus.worker("w").consumer(consumer).start().await.unwrap();
    bus.publish(&placed("eu")).await.unwrap();
    sleep(Duration::from_secs(1)).await;
    let letters = bus.admin().dead_letters("w.Placed", 0, 9).await.unwrap();
    assert_eq!(
        letters[0].failure().unwrap().error,
        "boxed: boxed; chain: top: root; never: panicked: at 1"
    );
}
