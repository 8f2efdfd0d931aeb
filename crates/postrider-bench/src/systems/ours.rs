//! Postrider, through its public API.

use anyhow::Result;
use async_trait::async_trait;
use postrider::{Batch, Bus, Consumer, Message, WorkerBuilder};
use url::Url;

use super::{CONCURRENCY, Contender, Role, System, erased};
use crate::clock::{BATCH, Shift};
use crate::order::{Order, QUEUE};
use crate::servers::{Place, Server};
use crate::tally::Tally;

pub const CONTENDERS: &[Contender] = &[
    Contender::new("postrider", Role::Postrider, EVERYWHERE, |place| {
        erased(async move { Postrider::declared(&place, &[]).await })
    })
    .crates(&["postrider"])
    .settings("concurrency 64, and no other option")
    .with_batch_handlers(),
    Contender::new("postrider-classic", Role::Variant, &[Server::Rabbitmq], |place| {
        erased(async move { Postrider::declared(&place, &[("queue_type", "classic")]).await })
    })
    .crates(&["postrider"])
    .settings("concurrency 64, queue_type=classic")
    .guarantees("The queue is not replicated.")
    .on_classic_queue(),
];

const EVERYWHERE: &[Server] = &[
    Server::Redis,
    Server::Postgres,
    Server::Mysql,
    Server::Sqlite,
    Server::Rabbitmq,
    Server::None,
];

#[derive(Clone)]
pub struct Postrider {
    pub bus: Bus,
}

impl Postrider {
    /// Declares no queue.
    pub async fn connect(place: &Place) -> Result<Self> {
        Self::connect_with(place, &[]).await
    }

    async fn connect_with(place: &Place, options: &[(&str, &str)]) -> Result<Self> {
        Ok(Self { bus: postrider::connect(Self::url(place, options)?).await? })
    }

    pub fn url(place: &Place, options: &[(&str, &str)]) -> Result<String> {
        if Server::SQL.contains(&place.server) {
            return Ok(place.url.clone());
        }
        let mut url = Url::parse(&place.url)?;
        url.query_pairs_mut().append_pair("namespace", &place.name).extend_pairs(options);
        Ok(url.into())
    }

    async fn declared(place: &Place, options: &[(&str, &str)]) -> Result<Self> {
        let postrider = Self::connect_with(place, options).await?;
        postrider.declare::<Order>().await?;
        Ok(postrider)
    }

    pub async fn declare<M: Message>(&self) -> Result<()> {
        Ok(self.worker().handler(|_: M| async {}).declare().await?)
    }

    pub fn worker(&self) -> WorkerBuilder {
        self.bus.worker("bench")
    }

    pub async fn held_in(&self, queue: &str) -> Result<u64> {
        let counts = self.bus.admin().counts(queue).await?;
        Ok(counts.ready
            + [counts.dead, counts.delayed, counts.running].iter().flatten().sum::<u64>())
    }
}

/// A consumer whose handler only counts.
pub fn counting<M: Message>(tally: &Tally, id: fn(&M) -> u64) -> Consumer<M> {
    let tally = tally.clone();
    let count = move |message: M| async move { tally.record(id(&message)) };
    Consumer::new().concurrency(CONCURRENCY).handle("count", count)
}

pub async fn run_worker(worker: WorkerBuilder, shift: Shift) -> Result<()> {
    Ok(worker.run_until(shift.stop.cancelled()).await?)
}

#[async_trait]
impl System for Postrider {
    async fn publish(&self, order: Order) -> Result<()> {
        self.bus.publish(&order).await?;
        Ok(())
    }

    async fn publish_batch(&self, orders: Vec<Order>) -> Result<()> {
        self.bus.publish_all(&orders).await?;
        Ok(())
    }

    async fn work(&self, shift: Shift) -> Result<()> {
        let consumer = counting(&shift.tally, |order: &Order| order.id);
        run_worker(self.worker().consumer(consumer), shift).await
    }

    async fn work_in_batches(&self, shift: Shift) -> Result<()> {
        let tally = shift.tally.clone();
        let count = move |orders: Batch<Order>| async move {
            orders.iter().for_each(|order| tally.record(order.id))
        };
        let consumer = Consumer::new().batch_size(BATCH as usize).handle("count", count);
        run_worker(self.worker().consumer(consumer), shift).await
    }

    async fn unsettled(&self) -> Result<u64> {
        self.held_in(QUEUE).await
    }
}
