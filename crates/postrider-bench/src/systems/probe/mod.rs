//! An untuned loop on the bare driver. Publishes gather while the last round trip is in flight, a
//! claim overlaps the decoding of the one before, and acks leave in batches.

mod mysql;
mod postgres;
mod rabbitmq;
mod redis;
mod sqlite;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Result, anyhow};
use async_trait::async_trait;
use tokio::sync::{mpsc, oneshot};

use super::{Connect, Contender, Role, System, erased};
use crate::clock::Shift;
use crate::order::Order;
use crate::servers::Server;

pub const CONTENDERS: &[Contender] = &[
    probe(&[Server::Redis], |place| erased(Probe::on(redis::Lists::open(place))))
        .crates(&["redis"])
        .settings("lists and Lua, claims of 256"),
    probe(&[Server::Postgres], |place| erased(Probe::on(postgres::Table::open(place))))
        .crates(&["sqlx"])
        .settings("SKIP LOCKED, claims of 256, ANALYZE before the drain"),
    probe(&[Server::Mysql], |place| erased(Probe::on(mysql::Table::open(place))))
        .crates(&["sqlx"])
        .settings("SKIP LOCKED, READ COMMITTED, claims of 256"),
    probe(&[Server::Sqlite], |place| erased(Probe::on(sqlite::Table::open(place))))
        .crates(&["sqlx"])
        .settings("WAL, synchronous FULL, one connection, claims of 256"),
    probe(&[Server::Rabbitmq], |place| erased(Probe::on(rabbitmq::Queue::open(place))))
        .crates(&["lapin"])
        .settings("quorum queue, confirms, prefetch 2,048, multiple acks"),
];

const fn probe(servers: &'static [Server], connect: Connect) -> Contender {
    Contender::new("probe", Role::Probe, servers, connect)
        .guarantees("Bodies alone, with no properties, routing, retries or leases.")
        .untimed(&["latency"])
}

/// Large bodies come in smaller claims, so that claiming and decoding still overlap.
const CLAIM_BYTES: usize = 4 << 20;
const CLAIMS_AHEAD: usize = 4;
const IDLE_POLL: Duration = Duration::from_millis(1);

type Body = Vec<u8>;

struct Claim {
    bodies: Vec<Body>,
    /// What the store needs to ack them.
    receipts: Vec<i64>,
}

#[async_trait]
trait Store: Send + Sync + 'static {
    const CLAIM: usize = 256;

    async fn insert(&self, bodies: Vec<Body>) -> Result<()>;
    async fn claim(&self, limit: usize) -> Result<Claim>;
    async fn ack(&self, receipts: Vec<i64>) -> Result<()>;
    async fn length(&self) -> Result<u64>;

    async fn prepare_to_drain(&self) -> Result<()> {
        Ok(())
    }
}

struct Probe<S> {
    store: Arc<S>,
    publishes: mpsc::UnboundedSender<Publish>,
    largest_body: AtomicUsize,
}

type Publish = (Body, oneshot::Sender<Result<(), String>>);

impl<S: Store> Probe<S> {
    async fn on(opening: impl Future<Output = Result<S>>) -> Result<Self> {
        let store = Arc::new(opening.await?);
        let (publishes, waiting) = mpsc::unbounded_channel();
        tokio::spawn(insert_gathered(store.clone(), waiting));
        Ok(Self { store, publishes, largest_body: AtomicUsize::new(1) })
    }

    fn encode(&self, order: &Order) -> Result<Body> {
        let body = serde_json::to_vec(order)?;
        self.largest_body.fetch_max(body.len(), Relaxed);
        Ok(body)
    }
}

#[async_trait]
impl<S: Store> System for Probe<S> {
    async fn publish(&self, order: Order) -> Result<()> {
        let (confirm, confirmed) = oneshot::channel();
        self.publishes.send((self.encode(&order)?, confirm))?;
        confirmed.await?.map_err(|error| anyhow!(error))
    }

    async fn publish_batch(&self, orders: Vec<Order>) -> Result<()> {
        let bodies = orders.iter().map(|order| self.encode(order)).collect::<Result<_>>()?;
        self.store.insert(bodies).await
    }

    async fn prepare_to_drain(&self) -> Result<()> {
        self.store.prepare_to_drain().await
    }

    async fn work(&self, Shift { tally, stop }: Shift) -> Result<()> {
        let limit = (CLAIM_BYTES / self.largest_body.load(Relaxed)).clamp(1, S::CLAIM);
        let (claimed, mut claims) = mpsc::channel::<Claim>(CLAIMS_AHEAD);
        let (decoded, mut receipts) = mpsc::channel(CLAIMS_AHEAD);
        let store = self.store.clone();
        let claiming = tokio::spawn(async move {
            while let Some(claim) =
                stop.run_until_cancelled(store.claim(limit)).await.transpose()?
            {
                if claim.bodies.is_empty() {
                    tokio::time::sleep(IDLE_POLL).await;
                } else {
                    claimed.send(claim).await?;
                }
            }
            anyhow::Ok(())
        });
        let decoding = tokio::spawn(async move {
            while let Some(claim) = claims.recv().await {
                for body in &claim.bodies {
                    tally.record(serde_json::from_slice::<Order>(body)?.id);
                }
                decoded.send(claim.receipts).await?;
            }
            anyhow::Ok(())
        });
        let mut gathered = Vec::new();
        while receipts.recv_many(&mut gathered, CLAIMS_AHEAD).await > 0 {
            self.store.ack(gathered.drain(..).flatten().collect()).await?;
        }
        decoding.await??;
        claiming.await?
    }

    async fn unsettled(&self) -> Result<u64> {
        self.store.length().await
    }
}

async fn insert_gathered(store: Arc<impl Store>, mut waiting: mpsc::UnboundedReceiver<Publish>) {
    let mut gathered = Vec::new();
    while waiting.recv_many(&mut gathered, 1024).await > 0 {
        let (bodies, confirms): (_, Vec<_>) = gathered.drain(..).unzip();
        let outcome = store.insert(bodies).await.map_err(|error| format!("{error:#}"));
        for confirm in confirms {
            confirm.send(outcome.clone()).ok();
        }
    }
}

impl From<Vec<(i64, Body)>> for Claim {
    fn from(rows: Vec<(i64, Body)>) -> Self {
        let (receipts, bodies) = rows.into_iter().unzip();
        Self { bodies, receipts }
    }
}
