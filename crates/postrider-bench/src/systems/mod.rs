//! The systems that are timed, behind the one trait that the shared workloads use.

mod bare_amqp;
mod bare_postgres;
mod bare_sqlite;
mod ours;
#[cfg(feature = "peers")]
mod peers;
mod probe;

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use async_trait::async_trait;
use futures_util::future::{BoxFuture, try_join_all};
use serde::{Deserialize, Serialize};

pub use self::ours::{Postrider, counting, run_worker};
use crate::clock::Shift;
use crate::order::Order;
use crate::servers::{Place, Server};

/// How many handlers a worker runs at once.
pub const CONCURRENCY: usize = 64;

/// A connection to one empty, declared queue.
#[async_trait]
pub trait System: Send + Sync {
    /// Returns once the server has confirmed the message.
    async fn publish(&self, order: Order) -> Result<()>;

    /// For a system with no call for batches, this publishes all of them at once.
    async fn publish_batch(&self, orders: Vec<Order>) -> Result<()> {
        try_join_all(orders.into_iter().map(|order| self.publish(order))).await.map(drop)
    }

    /// Runs off the clock, between filling the queue and draining it.
    async fn prepare_to_drain(&self) -> Result<()> {
        Ok(())
    }

    /// Runs off the clock before the latency is timed, for a system that the drain's remains slow.
    async fn clear_after_drain(&self) -> Result<()> {
        Ok(())
    }

    /// Runs one worker for the shift. Its handler takes a decoded [`Order`].
    async fn work(&self, shift: Shift) -> Result<()>;

    /// The same with a handler that takes a batch, for a [`Contender::with_batch_handlers`].
    async fn work_in_batches(&self, _shift: Shift) -> Result<()> {
        bail!("it has no batch handlers")
    }

    /// How many messages the server has no ack for, after the worker has stopped.
    async fn unsettled(&self) -> Result<u64>;
}

type Connect = fn(Place) -> BoxFuture<'static, Result<Arc<dyn System>>>;

/// A system with its settings on some servers.
pub struct Contender {
    pub name: &'static str,
    pub role: Role,
    pub servers: &'static [Server],
    pub connect: Connect,
    /// The crates whose versions are reported.
    pub crates: &'static [&'static str],
    pub settings: &'static str,
    /// Where they differ from Postrider's.
    pub guarantees: &'static str,
    pub uses_classic_queue: bool,
    pub has_batch_handlers: bool,
    untimed_steps: &'static [&'static str],
}

#[derive(Clone, Copy, PartialEq, PartialOrd, Eq, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Postrider,
    /// Postrider with an option set, for the targets that compare one queue type.
    Variant,
    Probe,
    Peer,
}

pub fn all() -> impl Iterator<Item = &'static Contender> {
    let contenders = ours::CONTENDERS.iter().chain(probe::CONTENDERS);
    #[cfg(feature = "peers")]
    let contenders = contenders.chain(peers::CONTENDERS.iter().copied().flatten());
    contenders
}

pub fn on(server: Server) -> impl Iterator<Item = &'static Contender> {
    all().filter(move |contender| contender.servers.contains(&server))
}

pub fn check_names(names: &[String]) -> Result<()> {
    for name in names {
        ensure!(
            all().any(|contender| contender.name == name),
            "this build has no system `{name}`: see `list`. Peers need `--features peers`"
        );
    }
    Ok(())
}

impl Contender {
    const fn new(
        name: &'static str,
        role: Role,
        servers: &'static [Server],
        connect: Connect,
    ) -> Self {
        Self {
            name,
            role,
            servers,
            connect,
            crates: &[],
            settings: "",
            guarantees: "",
            uses_classic_queue: false,
            has_batch_handlers: false,
            untimed_steps: &[],
        }
    }

    const fn crates(self, crates: &'static [&'static str]) -> Self {
        Self { crates, ..self }
    }

    const fn settings(self, settings: &'static str) -> Self {
        Self { settings, ..self }
    }

    const fn guarantees(self, guarantees: &'static str) -> Self {
        Self { guarantees, ..self }
    }

    const fn on_classic_queue(self) -> Self {
        Self { uses_classic_queue: true, ..self }
    }

    #[cfg_attr(not(feature = "peers"), allow(dead_code))]
    const fn with_batch_handlers(self) -> Self {
        Self { has_batch_handlers: true, ..self }
    }

    /// Names the steps whose figure would say nothing about the system.
    const fn untimed(self, untimed_steps: &'static [&'static str]) -> Self {
        Self { untimed_steps, ..self }
    }

    pub fn times(&self, step: &str) -> bool {
        !self.untimed_steps.contains(&step)
    }
}

fn erased(
    connecting: impl Future<Output = Result<impl System + 'static>> + Send + 'static,
) -> BoxFuture<'static, Result<Arc<dyn System>>> {
    Box::pin(async { Ok(Arc::new(connecting.await?) as _) })
}
