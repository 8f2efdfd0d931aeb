//! Messages that fail in two ways, until their causes are mended.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use postrider::{Consumer, Message, Outcome, Retry, Worker};
use postrider_conformance::{Fixture, Probe, eventually};

#[derive(Message, Debug, PartialEq)]
#[message(exchange = "orders", subject = "order.placed")]
pub struct OrderPlaced {
    pub id: u64,
    pub cents: i64,
    #[header("tenant")]
    pub tenant: String,
}

/// Too large for a double, so an edit that parsed the body in JavaScript would change it.
pub const FIRST_ID: u64 = 9_007_199_254_740_993;

pub struct Shop {
    pub worker: Worker,
    pub billed: Probe<OrderPlaced>,
    bank_is_up: Arc<AtomicBool>,
}

impl Shop {
    /// The first two in five have a wrong amount. The others find the bank down.
    pub async fn with_failures(fx: &Fixture, count: u64) -> Self {
        let ((probe, billed), bank_is_up) = (Probe::pair(), Arc::new(AtomicBool::new(false)));
        let is_up = bank_is_up.clone();
        let bill = move |order: OrderPlaced| async move {
            match order.cents {
                ..=0 => Ok(Outcome::reject(format!("cannot bill {} cents", order.cents))),
                1 => Ok(Outcome::Ack).inspect(|_| probe.record(order)),
                _ if is_up.load(Ordering::SeqCst) => {
                    Ok(Outcome::Ack).inspect(|_| probe.record(order))
                }
                _ => Err(format!("the bank answered HTTP 503 for order {}", order.id)),
            }
        };
        let consumer = Consumer::new().queue("billing").retry(Retry::never()).handle("bill", bill);
        let worker =
            fx.bus.worker("shop").host_id("web-1").consumer(consumer).start().await.unwrap();
        let order = |index: u64| OrderPlaced {
            id: FIRST_ID + index,
            cents: (100 + index as i64) * if index % 5 < 2 { -1 } else { 1 },
            tenant: "acme".into(),
        };
        fx.bus.publish_all(&Vec::from_iter((0..count).map(order))).await.unwrap();
        eventually("the dead letters", async || fx.counts("billing").await.dead == Some(count))
            .await;
        Self { worker, billed, bank_is_up }
    }

    pub fn mend_bank(&self) {
        self.bank_is_up.store(true, Ordering::SeqCst);
    }
}
