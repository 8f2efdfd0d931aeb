//! Postrider's in-process transport, for tests and for programs that need nothing kept.
//!
//! It keeps time by tokio's clock, so a test can pause that and skip over delays.

mod queue;
mod subscription;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use postrider_core::transport::{
    Admin, Capabilities, Outgoing, QueueCounts, QueueSpec, Router, Subscription, Transport,
};
use postrider_core::{Envelope, Result, UnixMillis};
use tokio::time::Instant;

use self::queue::SharedQueue;
use self::subscription::MemorySubscription;

/// A broker in this process. Clones share it; each [`new`](Self::new) one is separate.
#[derive(Clone)]
pub struct MemoryTransport {
    broker: Arc<Mutex<Broker>>,
    started: (Instant, UnixMillis),
}

#[derive(Default)]
struct Broker {
    router: Router,
    queues: Queues,
}

#[derive(Default)]
struct Queues(HashMap<String, Arc<SharedQueue>>);

impl Queues {
    fn declare(&mut self, name: &str) -> Arc<SharedQueue> {
        let known = self.0.get(name).cloned();
        known.unwrap_or_else(|| self.0.entry(name.into()).or_default().clone())
    }
}

impl MemoryTransport {
    /// An empty broker.
    pub fn new() -> Self {
        Self { broker: Arc::default(), started: (Instant::now(), UnixMillis::now()) }
    }

    fn existing(&self, name: &str) -> Arc<SharedQueue> {
        self.broker.lock().queues.0.get(name).cloned().unwrap_or_default()
    }
}

impl Default for MemoryTransport {
    fn default() -> Self {
        Self::new()
    }
}

#[async_trait]
impl Transport for MemoryTransport {
    fn capabilities(&self) -> Capabilities {
        let mut capabilities = Capabilities::new("memory");
        capabilities.exchanges = true;
        capabilities.priorities = true;
        capabilities.columns = true;
        capabilities
    }

    fn now(&self) -> UnixMillis {
        let (instant, time) = self.started;
        UnixMillis(time.0 + instant.elapsed().as_millis() as u64)
    }

    async fn declare(&self, queues: &[QueueSpec]) -> Result<()> {
        let router = &mut self.broker.lock().router;
        for QueueSpec { name, bindings, .. } in queues {
            bindings
                .iter()
                .for_each(|binding| router.bind(&binding.exchange, &binding.pattern, name));
        }
        Ok(())
    }

    async fn publish(&self, batch: &[Outgoing]) -> Result<Vec<Result<()>>> {
        let Broker { router, queues } = &mut *self.broker.lock();
        let store = |message: &Outgoing| {
            let names = router.queues(message.way());
            for name in &names {
                queues
                    .declare(name)
                    .change(|queue| queue.add(message.envelope.clone(), message.delay));
            }
            if names.is_empty() { message.unrouted() } else { Ok(()) }
        };
        Ok(batch.iter().map(store).collect())
    }

    async fn subscribe(&self, queue: &QueueSpec, _: Duration) -> Result<Box<dyn Subscription>> {
        Ok(Box::new(MemorySubscription::new(self.broker.lock().queues.declare(&queue.name))))
    }

    fn admin(&self) -> Option<&dyn Admin> {
        Some(self)
    }
}

#[async_trait]
impl Admin for MemoryTransport {
    async fn counts(&self, queue: &str) -> Result<QueueCounts> {
        Ok(self.existing(queue).lock().counts())
    }

    async fn dead_letters(&self, queue: &str, skip: usize, limit: usize) -> Result<Vec<Envelope>> {
        Ok(self.existing(queue).lock().dead.iter().skip(skip).take(limit).cloned().collect())
    }
}
