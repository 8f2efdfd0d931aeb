//! Typed messages through a durable queue, with no server: a header, a retry and a dead letter.
//!
//! `cargo run --example quickstart`

use std::time::Duration;

use postrider::prelude::*;

#[derive(Message)]
#[message(exchange = "orders", subject = "order.placed.{region}")]
struct OrderPlaced {
    id: u64,
    region: String,
    cents: i64,
    #[header("tenant")]
    tenant: String,
}

#[handler(subject = "order.placed.*", retry = Retry::fixed(Duration::from_millis(200)).attempts(3))]
async fn bill(order: OrderPlaced, delivery: Delivery) -> Result<Outcome, &'static str> {
    let OrderPlaced { id, cents, tenant, .. } = order;
    if cents < 0 {
        return Ok(Outcome::reject("the amount is negative"));
    }
    if id == 2 && delivery.attempt() == 1 {
        println!("order {id}: the bank is busy, so it will be retried");
        return Err("the bank is busy");
    }
    println!(
        "order {id}: billed {cents} cents to tenant {tenant} on attempt {}",
        delivery.attempt()
    );
    Ok(Outcome::Ack)
}

#[tokio::main]
async fn main() -> Result<(), postrider::BoxError> {
    let folder = tempfile::tempdir()?;
    let bus = postrider::connect(format!("sqlite://{}/bus.db", folder.path().display())).await?;
    let worker = bus.worker("billing").auto_subscribe().start().await?;

    for (id, cents) in [(1, 1999), (2, 450), (3, -5)] {
        bus.publish(&OrderPlaced { id, cents, region: "eu".into(), tenant: "acme".into() }).await?;
    }
    while worker.stats().acked + worker.stats().dead_lettered < 3 {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    worker.shutdown().await?;

    for letter in bus.admin().dead_letters("billing.OrderPlaced", 0, 10).await? {
        let order = OrderPlaced::decode(&letter)?;
        if let Some(failure) = letter.failure() {
            println!("order {}: dead letter ({}): {}", order.id, failure.reason, failure.error);
        }
    }
    bus.close().await;
    Ok(())
}
