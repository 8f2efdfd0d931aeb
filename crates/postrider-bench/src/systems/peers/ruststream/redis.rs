use anyhow::Result;
use async_trait::async_trait;
use ruststream::{Broker, OutgoingMessage, Transaction};
use ruststream_fred::stream::prelude::*;
use ruststream_fred::{ConnectedRedisBroker, RedisPublisher};

use super::{BATCH_SIZE, BATCH_WORKERS, Counting, WORKERS, handlers, publish, run_service};
use crate::clock::Shift;
use crate::order::Order;
use crate::servers::Place;
use crate::systems::System;
use crate::systems::peers::pending_in_stream;
use crate::tally::Tally;

handlers!(RedisStream::new("replaced when mounted"));

pub struct Stream {
    place: Place,
    publisher: RedisPublisher,
    _connection: ConnectedRedisBroker,
}

impl Stream {
    pub async fn connect(place: Place) -> Result<Self> {
        let connection = RedisBroker::standalone(&place.url).connect().await?;
        Ok(Self { place, publisher: connection.publisher(), _connection: connection })
    }

    fn source(&self) -> RedisStream {
        RedisStream::new(&self.place.name).group("bench").start_id(StreamStart::Beginning)
    }
}

#[async_trait]
impl System for Stream {
    async fn publish(&self, order: Order) -> Result<()> {
        publish(&self.publisher, &self.place.name, &order).await
    }

    async fn publish_batch(&self, orders: Vec<Order>) -> Result<()> {
        let mut batch = ruststream::OwnedTransactions::transaction(&self.publisher).await?;
        for order in &orders {
            let body = serde_json::to_vec(order)?;
            batch.publish(OutgoingMessage::new(&self.place.name, &body), None).await?;
        }
        Ok(batch.commit().await?)
    }

    async fn work(&self, shift: Shift) -> Result<()> {
        let handler = count.map_source(|_| self.source()).workers(WORKERS).pipeline();
        run_service!(RedisBroker::standalone(&self.place.url), handler, shift)
    }

    async fn work_in_batches(&self, shift: Shift) -> Result<()> {
        let handler = count_batch
            .map_source(|_| self.source())
            .batch(BATCH_SIZE)
            .workers(BATCH_WORKERS)
            .pipeline();
        run_service!(RedisBroker::standalone(&self.place.url), handler, shift)
    }

    async fn unsettled(&self) -> Result<u64> {
        pending_in_stream(&self.place)
    }
}
