//! An order and its message commit together, a relay forwards the message to a broker, and the
//! handler books it once however often it arrives.
//!
//! `cargo run --example outbox -- amqp://localhost`, or with no URL for a broker in memory.

use std::time::Duration;

use postrider::BoxError;
use postrider::prelude::*;
use postrider::sql::Transaction;
use sqlx::{Sqlite, SqlitePool};

#[derive(Message)]
#[message(exchange = "shop", subject = "order.placed")]
struct OrderPlaced {
    id: i64,
}

#[handler(concurrency = 1)]
async fn book(order: OrderPlaced, mut transaction: Transaction<Sqlite>) -> sqlx::Result<()> {
    sqlx::query("INSERT INTO ledger VALUES (?)").bind(order.id).execute(&mut *transaction).await?;
    println!("order {} is booked", order.id);
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let folder = tempfile::tempdir()?;
    let url = format!("sqlite://{}/shop.db", folder.path().display());
    let (database, pool) = (postrider::connect(&url).await?, SqlitePool::connect(&url).await?);
    sqlx::raw_sql("CREATE TABLE orders (id INTEGER); CREATE TABLE ledger (order_id INTEGER)")
        .execute(&pool)
        .await?;

    let broker = postrider::connect(std::env::args().nth(1).unwrap_or("memory://".into())).await?;
    let ledger = broker.worker("ledger").state(pool.clone()).state(database.inbox("ledger"));
    let ledger = ledger.auto_subscribe().start().await?;
    let relay = database.relay(&broker).start().await?;

    for (id, is_paid) in [(1, true), (2, false)] {
        let mut transaction = pool.begin().await?;
        sqlx::query("INSERT INTO orders VALUES (?)").bind(id).execute(&mut *transaction).await?;
        let receipt =
            database.outbox().publish(&OrderPlaced { id }).in_transaction(&mut transaction).await?;
        if is_paid {
            transaction.commit().await?;
            // A relay that dies at the wrong moment sends a message twice, as this does.
            broker.publish(&OrderPlaced { id }).message_id(receipt.message_id()).await?;
        } else {
            transaction.rollback().await?;
            println!("order {id} is rolled back, and so is its message");
        }
    }
    while ledger.stats().acked < 2 {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    println!("it arrived twice");
    relay.shutdown().await?;
    Ok(ledger.shutdown().await?)
}
