//! Messages that cannot be decoded: moved to folders, repaired and sent again, or dropped.
//!
//! `cargo run --example poison -- redis://localhost`, or with no URL for a broker in memory.

use std::time::Duration;

use postrider::prelude::*;
use postrider::{BoxError, Poison, PoisonAction, PoisonHandler, RawMessage};

#[derive(Message)]
#[message(queue = "payments")]
struct Payment {
    cents: u32,
}

#[handler]
async fn pay(payment: Payment) {
    println!("paid {} cents", payment.cents);
}

/// Drops empty messages, and keeps the others in folders.
struct KeepUnlessEmpty(PoisonToDirectory);

impl PoisonHandler for KeepUnlessEmpty {
    async fn handle(&self, poison: Poison) -> Result<PoisonAction, BoxError> {
        if poison.body().is_empty() {
            println!("dropped an empty message");
            return Ok(PoisonAction::Remove);
        }
        self.0.handle(poison).await
    }
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let directory = tempfile::tempdir()?;
    let bus = postrider::connect(std::env::args().nth(1).unwrap_or("memory://".into())).await?;
    let on_poison = KeepUnlessEmpty(PoisonToDirectory::new(directory.path()));
    let worker = bus.worker("payments").auto_subscribe().on_poison(on_poison).start().await?;

    for body in ["", r#"{"cents": "12"}"#] {
        let raw = RawMessage::text(body).header("origin", "the old shop");
        bus.publish(&raw).to_queue("payments").correlation_id("order-7").await?;
    }
    while worker.stats().removed < 2 {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }

    for entry in std::fs::read_dir(directory.path())? {
        let folder = entry?.path();
        println!(
            "{}:\n{}",
            folder.display(),
            std::fs::read_to_string(folder.join("message.json"))?
        );
        std::fs::write(folder.join("body"), r#"{"cents": 12}"#)?;
        let repaired = PoisonToDirectory::read(&folder)?;
        bus.republish(&repaired.queue, &repaired.envelope).await?;
    }
    while worker.stats().acked < 1 {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    worker.shutdown().await?;
    bus.close().await;
    Ok(())
}
