use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Result, ensure};
use async_trait::async_trait;
use shove::rabbitmq::RabbitMqConfig;
use shove::redis::{RedisConfig, RedisMode};
use shove::{
    BatchConsumerOptions, BatchMessageHandler, Broker, ConsumerOptions, HasBatchConsumption,
    JsonCodec, MessageHandler, MessageMetadata, NotSequenced, Outcome, Publisher, QueueTopology,
    RabbitMq, Redis, Topic, TopologyBuilder,
};

use super::pending_in_stream;
use crate::clock::{BATCH, Shift};
use crate::order::Order;
use crate::servers::{Place, Server};
use crate::systems::{CONCURRENCY, Contender, Role, System, bare_amqp, erased};
use crate::tally::Tally;

pub const CONTENDERS: &[Contender] = &[
    Contender::new("shove", Role::Peer, &[Server::Redis], |place| {
        let config = RedisConfig::new(RedisMode::Standalone { url: place.url.clone() });
        erased(Shove::<Redis>::connect(place, config, CONCURRENCY as u16))
    })
    .crates(&["shove"])
    .settings("Streams, prefetch 64, concurrent processing")
    .guarantees("An ack deletes nothing: a sweep trims the stream later.")
    .with_batch_handlers(),
    Contender::new("shove", Role::Peer, &[Server::Rabbitmq], |place| {
        let config = RabbitMqConfig::new(&place.url);
        erased(Shove::<RabbitMq>::connect(place, config, 500))
    })
    .crates(&["shove"])
    .settings("classic queue, confirms, prefetch 500, concurrent processing")
    .guarantees("The queue is not replicated. The prefetch is also its concurrency.")
    .on_classic_queue()
    .with_batch_handlers(),
];

/// shove wants a static; a process runs one trial.
static TOPOLOGY: OnceLock<QueueTopology> = OnceLock::new();

struct Orders;

struct Shove<B: HasBatchConsumption> {
    place: Place,
    broker: Broker<B>,
    publisher: Publisher<B>,
    prefetch: u16,
}

impl<B: HasBatchConsumption> Shove<B> {
    async fn connect(place: Place, config: B::Config, prefetch: u16) -> Result<Self> {
        TOPOLOGY.get_or_init(|| TopologyBuilder::new(&place.name).build());
        let broker = Broker::<B>::new(config).await?;
        broker.topology().declare::<Orders>().await?;
        Ok(Self { publisher: broker.publisher().await?, place, broker, prefetch })
    }
}

#[async_trait]
impl<B: HasBatchConsumption> System for Shove<B> {
    async fn publish(&self, order: Order) -> Result<()> {
        Ok(self.publisher.publish::<Orders>(&order).await?)
    }

    async fn publish_batch(&self, orders: Vec<Order>) -> Result<()> {
        Ok(self.publisher.publish_batch::<Orders>(&orders).await?)
    }

    async fn work(&self, Shift { tally, stop }: Shift) -> Result<()> {
        let options = ConsumerOptions::new()
            .with_prefetch_count(self.prefetch)
            .with_concurrent_processing(true);
        let mut supervisor = self.broker.consumer_supervisor();
        supervisor.register::<Orders, _>(tally, options)?;
        let outcome =
            supervisor.run_until_timeout(stop.cancelled_owned(), Duration::from_secs(30)).await;
        ensure!(outcome.is_clean(), "its worker ended with {outcome:?}");
        Ok(())
    }

    async fn work_in_batches(&self, Shift { tally, stop }: Shift) -> Result<()> {
        let options =
            BatchConsumerOptions::new().with_max_batch_size(BATCH as usize).with_shutdown(stop);
        Ok(self.broker.batch_consumer().run::<Orders, _>(tally, (), options).await?)
    }

    async fn unsettled(&self) -> Result<u64> {
        match self.place.server {
            Server::Redis => pending_in_stream(&self.place),
            _ => bare_amqp::queue_length(&self.place).await,
        }
    }
}

impl Topic for Orders {
    type Message = Order;
    type Codec = JsonCodec;

    fn topology() -> &'static QueueTopology {
        TOPOLOGY.get().expect("connecting sets it")
    }
}

impl NotSequenced for Orders {}

impl MessageHandler<Orders> for Tally {
    type Context = ();

    async fn handle(&self, order: Order, _: MessageMetadata, _: &()) -> Outcome {
        self.record(order.id);
        Outcome::Ack
    }
}

impl BatchMessageHandler<Orders> for Tally {
    type Context = ();

    async fn handle_batch(&self, orders: Vec<(Order, MessageMetadata)>, _: &()) -> Outcome {
        orders.iter().for_each(|(order, _)| self.record(order.id));
        Outcome::Ack
    }
}
