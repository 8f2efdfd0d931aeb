//! Messages of other shapes and sizes.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use postrider::{DeliveryMode, Message, Uuid};

use super::steps::{BACKLOG, drain};
use crate::clock::{Timed, publish_batches};
use crate::figure::{Baseline, Figure, Unit};
use crate::order::Order;
use crate::systems::{Postrider, counting};
use crate::tally::Handled;
use crate::trial::Trial;

const MEBIBYTE: u64 = 1 << 20;

#[derive(Message)]
#[message(queue = "bench")]
struct Annotated {
    order: Order,
    #[header]
    tenant: String,
    #[header]
    traceparent: String,
    #[header]
    locale: String,
    #[header]
    source: String,
    #[header]
    channel: String,
    #[header]
    account: u64,
    #[header]
    schema: u32,
    #[header]
    is_gift: bool,
    #[header]
    session: Uuid,
    #[header]
    placed_at: SystemTime,
    #[property(MessageId)]
    message_id: Uuid,
    #[property(CorrelationId)]
    correlation_id: String,
    #[property(ReplyTo)]
    reply_to: String,
    #[property(ContentType)]
    content_type: String,
    #[property(ContentEncoding)]
    content_encoding: String,
    #[property(Timestamp)]
    timestamp: SystemTime,
    #[property(Expiration)]
    expiration: Duration,
    #[property(Priority)]
    priority: u8,
    #[property(DeliveryMode)]
    delivery_mode: DeliveryMode,
}

#[derive(Message)]
#[message(queue = "bench")]
struct Ranked {
    order: Order,
    #[property(Priority)]
    priority: u8,
}

#[derive(Message)]
#[message(queue = "bench", unique)]
struct Unique {
    order: Order,
}

pub async fn unique(trial: Trial) -> Result<()> {
    batch_and_drain(&trial, 0.6, |id| Unique { order: Order::new(id) }, |message| message.order.id)
        .await
}

pub async fn headers(trial: Trial) -> Result<()> {
    batch_and_drain(&trial, 0.7, Annotated::new, |message| message.order.id).await
}

pub async fn priorities(trial: Trial) -> Result<()> {
    let ranked = |id| Ranked { order: Order::new(id), priority: (id % 10) as u8 };
    batch_and_drain(&trial, 0.6, ranked, |message| message.order.id).await
}

pub async fn large_bodies(trial: Trial, body_bytes: u64) -> Result<()> {
    const TOTAL_BYTES: u64 = 256 * MEBIBYTE;
    const BATCH_BYTES: u64 = 4 * MEBIBYTE;
    let system = trial.connect().await?;
    let ids = 0..trial.scaled(TOTAL_BYTES / body_bytes);
    let bare_bytes = serde_json::to_vec(&Order::new(0).with_note(String::new()))?.len();
    // Random, or PostgreSQL would compress it to nothing.
    let note: String = std::iter::repeat_with(fastrand::alphanumeric)
        .take(body_bytes as usize - bare_bytes)
        .collect();
    let record = |step, timed: Timed| {
        let rate = timed.rate() * body_bytes as f64 / MEBIBYTE as f64;
        trial.record(Figure::new(step, rate, Unit::MebibytesPerSecond).target(0.8, Baseline::Probe))
    };

    let published = publish_batches(ids.clone(), BATCH_BYTES / body_bytes, |ids| {
        system.publish_batch(ids.map(|id| Order::new(id).with_note(note.clone())).collect())
    });
    record("batch", published.await?)?;
    record("drain", drain(&system, ids).await?)
}

async fn batch_and_drain<M: Message>(
    trial: &Trial,
    share_of_headline: f64,
    message: fn(u64) -> M,
    id: fn(&M) -> u64,
) -> Result<()> {
    let postrider = Postrider::for_row::<M>(trial).await?;
    let ids = 0..trial.scaled(BACKLOG);
    let published = postrider.fill_with(ids.clone(), message).await?;
    trial.record(Figure::rate("batch", published).of_headline(share_of_headline))?;
    let drained = postrider.drain_with(Handled::of(ids), 0, |tally| counting(tally, id)).await?;
    trial.record(Figure::rate("drain", drained).of_headline(share_of_headline))
}

impl Annotated {
    fn new(id: u64) -> Self {
        let now = SystemTime::now();
        Self {
            order: Order::new(id),
            tenant: "northwind".into(),
            traceparent: format!("00-{id:032x}-{id:016x}-01"),
            locale: "en-GB".into(),
            source: "checkout".into(),
            channel: "web".into(),
            account: id % 9973,
            schema: 3,
            is_gift: id.is_multiple_of(7),
            session: Uuid::from_u128(id.into()),
            placed_at: now,
            message_id: Uuid::now_v7(),
            correlation_id: format!("cart-{id}"),
            reply_to: "receipts".into(),
            content_type: "application/json".into(),
            content_encoding: "utf-8".into(),
            timestamp: now,
            expiration: Duration::from_secs(3600),
            priority: 4,
            delivery_mode: DeliveryMode::Persistent,
        }
    }
}
