use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use futures_util::future::try_join_all;
use futures_util::{FutureExt, StreamExt};
use lapin::options::{BasicAckOptions, QueueDeclareOptions};
use lapin::types::{AMQPValue, FieldTable, ShortString};
use lapin::{BasicProperties, Channel, Connection, Consumer};
use tokio::sync::Mutex;

use super::{Body, Claim, Store};
use crate::servers::Place;
use crate::systems::bare_amqp;

const PREFETCH: u16 = 2048;
const PERSISTENT: u8 = 2;

pub struct Queue {
    place: Place,
    name: ShortString,
    publishing: Channel,
    consuming: Channel,
    /// Started by the first claim, so that nothing is fetched before the drain's clock runs.
    consumer: Mutex<Option<Consumer>>,
    _connection: Connection,
}

impl Queue {
    pub async fn open(place: Place) -> Result<Self> {
        let connection = bare_amqp::connect(&place).await?;
        let (publishing, consuming) =
            (connection.create_channel().await?, connection.create_channel().await?);
        publishing.confirm_select(Default::default()).await?;
        consuming.basic_qos(PREFETCH, Default::default()).await?;
        let name = ShortString::from(place.name.as_str());
        let mut arguments = FieldTable::default();
        arguments.insert("x-queue-type".into(), AMQPValue::LongString("quorum".into()));
        publishing.queue_declare(name.clone(), QueueDeclareOptions::durable(), arguments).await?;
        Ok(Self {
            place,
            name,
            publishing,
            consuming,
            consumer: Mutex::default(),
            _connection: connection,
        })
    }

    async fn publish(&self, body: &[u8]) -> Result<()> {
        let properties = BasicProperties::default().with_delivery_mode(PERSISTENT);
        let sent = self.publishing.basic_publish(
            "".into(),
            self.name.clone(),
            Default::default(),
            body,
            properties,
        );
        ensure!(sent.await?.await?.is_ack(), "the broker refused a message");
        Ok(())
    }

    async fn consume(&self) -> lapin::Result<Consumer> {
        self.consuming
            .basic_consume(self.name.clone(), "".into(), Default::default(), Default::default())
            .await
    }
}

#[async_trait]
impl Store for Queue {
    const CLAIM: usize = 1024;

    async fn insert(&self, bodies: Vec<Body>) -> Result<()> {
        try_join_all(bodies.iter().map(|body| self.publish(body))).await.map(drop)
    }

    async fn claim(&self, limit: usize) -> Result<Claim> {
        let mut slot = self.consumer.lock().await;
        let consumer = match &mut *slot {
            Some(consumer) => consumer,
            None => slot.insert(self.consume().await?),
        };
        let first = consumer.next().await.context("the broker cancelled the consumer")?;
        let arrived = std::iter::from_fn(|| consumer.next().now_or_never().flatten());
        let deliveries = std::iter::once(first).chain(arrived).take(limit);
        let rows = deliveries.map(|delivery| delivery.map(|it| (it.delivery_tag as i64, it.data)));
        Ok(rows.collect::<Result<Vec<_>, _>>()?.into())
    }

    async fn ack(&self, tags: Vec<i64>) -> Result<()> {
        let last = *tags.last().context("there is nothing to ack")?;
        Ok(self.consuming.basic_ack(last as u64, BasicAckOptions { multiple: true }).await?)
    }

    async fn length(&self) -> Result<u64> {
        // Closing the channel returns what it has not acked.
        if self.consuming.status().connected() {
            self.consuming.close(200, "done".into()).await?;
        }
        bare_amqp::queue_length(&self.place).await
    }
}
