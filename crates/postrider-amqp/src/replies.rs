//! A reply queue is exclusive to its connection, so the broker deletes it with its caller.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::StreamExt;
use lapin::options::{BasicConsumeOptions, QueueDeclareOptions};
use lapin::{Channel, Consumer};
use postrider_core::transport::{Outgoing, ReplyQueue};
use postrider_core::{Destination, Envelope, Error, Result, Text};

use crate::broker::Broker;
use crate::error::convert;
use crate::message::Message;
use crate::names::short;
use crate::received::Received;
use crate::send::{Parcel, send};
use crate::values::{table, text};

/// How soon the queue of a frozen caller goes. It is a worker's default, so they share a connection.
const LEASE: Duration = Duration::from_secs(30);

pub struct AmqpReplyQueue {
    broker: Arc<Broker>,
    address: Text,
    consumer: Consumer,
    _channel: Channel,
}

impl AmqpReplyQueue {
    pub async fn open(broker: Arc<Broker>, address: Text) -> Result<Self> {
        let channel = broker.consumer(LEASE).live().await?.channel().await?;
        let private =
            QueueDeclareOptions { exclusive: true, auto_delete: true, ..Default::default() };
        let classic = table([("x-queue-type", text("classic"))]);
        channel.queue_declare(short(&address), private, classic).await.map_err(convert)?;
        let unacked = BasicConsumeOptions { no_ack: true, ..Default::default() };
        let consuming = channel.basic_consume(short(&address), short(""), unacked, table([]));
        Ok(Self { consumer: consuming.await.map_err(convert)?, broker, address, _channel: channel })
    }
}

#[async_trait]
impl ReplyQueue for AmqpReplyQueue {
    async fn receive(&mut self) -> Result<Vec<Envelope>> {
        let delivery =
            self.consumer.next().await.and_then(Result::ok).ok_or_else(Error::lease_lost)?;
        Ok(vec![
            Received::new(delivery)
                .open(0, &self.address, &self.broker.settings.namespace)
                .envelope,
        ])
    }
}

/// Only the connection that owns the queue may bind it.
pub async fn bind(broker: &Broker, exchange: &str, address: &str) -> Result<()> {
    let channel = broker.consumer(LEASE).live().await?.channel().await?;
    channel
        .queue_bind(short(address), short(exchange), short(address), Default::default(), table([]))
        .await
        .map_err(convert)
}

pub async fn reply(broker: &Broker, batch: &[Outgoing]) -> Result<()> {
    let parcels = batch.iter().map(|reply| {
        let (Destination::Queue(address) | Destination::Exchange(address)) =
            &reply.way().destination;
        Parcel {
            exchange: String::new(),
            key: address.to_string(),
            mandatory: false,
            message: Message::new(reply),
        }
    });
    let parcels = parcels.collect();
    let live = broker.publisher.live().await?;
    send(&live, parcels).await.into_iter().try_for_each(|fate| fate.map(drop))
}
