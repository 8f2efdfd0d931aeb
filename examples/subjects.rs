//! Wildcard patterns, the three outcomes, and an error exchange.
//!
//! `cargo run --example subjects -- amqp://localhost`, or with no URL for a broker in memory.

use std::time::Duration;

use postrider::prelude::*;
use postrider::{ErrorKind, ErrorReport};

#[derive(Message)]
#[message(exchange = "sensors", subject = "sensor.{room}.{kind}")]
struct Reading {
    room: String,
    kind: String,
    value: i32,
}

// `*` is exactly one word.
#[handler(queue = "plant.cellar", subject = "sensor.cellar.*")]
async fn cellar(reading: Reading, delivery: Delivery) -> Outcome {
    if reading.value < 0 {
        println!("cellar: reject {}", delivery.subject());
        return Outcome::reject(format!("the reading {} is impossible", reading.value));
    }
    println!("cellar: ack {}", delivery.subject());
    Outcome::Ack
}

// `#` is any number of words. The retry comes back to this queue alone.
#[handler(queue = "plant.alerts", subject = "#.smoke", retry = Retry::fixed(Duration::from_millis(200)))]
async fn alerts(_: Reading, delivery: Delivery) -> Outcome {
    if delivery.attempt() == 1 {
        println!("alerts: requeue {}", delivery.subject());
        return Outcome::Requeue;
    }
    println!("alerts: ack {} on attempt {}", delivery.subject(), delivery.attempt());
    Outcome::Ack
}

#[handler(exchange = "sensor-errors", subject = "#")]
async fn errors(report: ErrorReport) {
    println!("errors: {:?} in {}: {}", report.action, report.queue, report.reason);
}

#[tokio::main]
async fn main() -> postrider::Result<()> {
    let bus = postrider::connect(std::env::args().nth(1).unwrap_or("memory://".into())).await?;
    let worker = bus.worker("plant").auto_subscribe().start().await?;

    for (room, kind, value) in [
        ("cellar", "heat", 12),
        ("cellar", "smoke", 3),
        ("cellar", "damp", -1),
        ("attic", "heat", 30),
    ] {
        let reading = Reading { room: room.into(), kind: kind.into(), value };
        match bus.publish(&reading).on_error("sensor-errors", room).await {
            Err(error) if error.kind() == ErrorKind::Unroutable => {
                println!("nobody is bound to sensor.{room}.{kind}");
            }
            other => drop(other?),
        }
    }
    // Three readings are acked, and two reports.
    while worker.stats().acked < 5 {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    worker.shutdown().await?;
    bus.close().await;
    Ok(())
}
