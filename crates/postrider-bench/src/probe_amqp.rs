//! The most that lapin and the broker allow: a bare loop on a quorum queue, with confirms, and with
//! no routing, retries or headers.

use std::time::Instant;

use futures_util::StreamExt;
use futures_util::future::try_join_all;
use lapin::options::{BasicAckOptions, QueueDeclareOptions};
use lapin::types::{AMQPValue, FieldTable, ShortString};
use lapin::{BasicProperties, Channel, Connection};
use postrider::BoxError;

use crate::headline::{BATCH, BATCHED, CONCURRENT, LONE, TASKS, rate};
use crate::order::Order;
use crate::report::Run;

pub async fn run(url: &str) -> Result<Run, BoxError> {
    let connection = Connection::connect(url, Default::default()).await?;
    let channel = connection.create_channel().await?;
    channel.confirm_select(Default::default()).await?;
    let queue = ShortString::from(format!("probe-{}", postrider::Uuid::now_v7()));
    let mut arguments = FieldTable::default();
    arguments.insert("x-queue-type".into(), AMQPValue::LongString("quorum".into()));
    channel.queue_declare(queue.clone(), QueueDeclareOptions::durable(), arguments).await?;
    let run = vec![
        ("lone", publish(&channel, &queue, LONE, 1).await?),
        ("concurrent", publish(&channel, &queue, CONCURRENT, TASKS).await?),
        ("batch", publish(&channel, &queue, BATCHED, BATCH).await?),
        ("drain", drain(&channel, &queue, LONE + CONCURRENT + BATCHED).await?),
    ];
    channel.close(200, "done".into()).await?;
    connection.create_channel().await?.queue_delete(queue, Default::default()).await?;
    connection.close(200, "done".into()).await?;
    Ok(run)
}

async fn publish(
    channel: &Channel,
    queue: &ShortString,
    messages: usize,
    at_once: usize,
) -> Result<f64, BoxError> {
    let one = async |id| {
        let (body, persistent) = (
            serde_json::to_vec(&Order::new(id))?,
            BasicProperties::default().with_delivery_mode(2),
        );
        channel
            .basic_publish("".into(), queue.clone(), Default::default(), &body, persistent)
            .await?
            .await?;
        Ok::<_, BoxError>(())
    };
    let started = Instant::now();
    for first in (0..messages).step_by(at_once) {
        try_join_all((first..first + at_once).map(one)).await?;
    }
    Ok(rate(messages, started))
}

async fn drain(channel: &Channel, queue: &ShortString, messages: usize) -> Result<f64, BoxError> {
    let started = Instant::now();
    channel.basic_qos(2048, Default::default()).await?;
    let consumer = channel
        .basic_consume(queue.clone(), "".into(), Default::default(), Default::default())
        .await?;
    let mut chunks = consumer.take(messages).ready_chunks(1024);
    while let Some(chunk) = chunks.next().await {
        let mut last = 0;
        for delivery in chunk {
            let delivery = delivery?;
            std::hint::black_box(serde_json::from_slice::<Order>(&delivery.data)?);
            last = delivery.delivery_tag;
        }
        channel.basic_ack(last, BasicAckOptions { multiple: true }).await?;
    }
    Ok(rate(messages, started))
}
