use anyhow::Result;
use async_trait::async_trait;
use ruststream::{Broker, ConnectedBroker};
use ruststream_lapin::prelude::*;
use ruststream_lapin::{ConfirmsPublisher, ConnectedLapinBroker, LapinPublish};

use super::{BATCH_SIZE, BATCH_WORKERS, Counting, WORKERS, handlers, publish, run_service};
use crate::clock::Shift;
use crate::order::Order;
use crate::servers::Place;
use crate::systems::{System, bare_amqp};
use crate::tally::Tally;

handlers!(RabbitQuorumQueue::new("replaced when mounted"));

pub struct Queue {
    place: Place,
    publisher: ConfirmsPublisher,
    _connection: ConnectedLapinBroker,
}

impl Queue {
    pub async fn connect(place: Place) -> Result<Self> {
        // Subscribing is what declares the queue.
        let declaring = LapinBroker::new(&place.url).declare_topology(true).connect().await?;
        declaring.subscribe(source(&place)).await?;
        declaring.shutdown().await?;

        let connection = LapinBroker::new(&place.url).connect().await?;
        let publisher = connection.publisher(LapinPublish::default().persistent(true).confirms());
        Ok(Self { place, publisher, _connection: connection })
    }
}

fn source(place: &Place) -> RabbitQuorumQueue {
    RabbitQuorumQueue::new(&place.name).prefetch(nonzero!(2048))
}

#[async_trait]
impl System for Queue {
    async fn publish(&self, order: Order) -> Result<()> {
        publish(&self.publisher, &self.place.name, &order).await
    }

    async fn work(&self, shift: Shift) -> Result<()> {
        let handler = count.map_source(|_| source(&self.place)).workers(WORKERS);
        run_service!(LapinBroker::new(&self.place.url), handler, shift)
    }

    async fn work_in_batches(&self, shift: Shift) -> Result<()> {
        let handler = count_batch
            .map_source(|_| source(&self.place))
            .batch(BATCH_SIZE)
            .workers(BATCH_WORKERS);
        run_service!(LapinBroker::new(&self.place.url), handler, shift)
    }

    async fn unsettled(&self) -> Result<u64> {
        bare_amqp::queue_length(&self.place).await
    }
}
