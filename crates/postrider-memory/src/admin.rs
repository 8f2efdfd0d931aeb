use std::sync::Arc;

use async_trait::async_trait;
use postrider_core::transport::{
    Admin, Binding, DeadCursor, Finding, Incoming, MessageState, QueueCounts, Router,
};
use postrider_core::{Bytes, Envelope, Result};

use crate::queue::SharedQueue;
use crate::transport::{Broker, MemoryTransport};

const PAGE: usize = 256;

#[async_trait]
impl Admin for MemoryTransport {
    async fn queues(&self) -> Result<Vec<(String, QueueCounts)>> {
        let queues = &self.broker.lock().queues.0;
        Ok(queues.iter().map(|(name, queue)| (name.clone(), queue.lock().counts())).collect())
    }

    async fn counts(&self, queue: &str) -> Result<QueueCounts> {
        Ok(self.existing(queue).lock().counts())
    }

    async fn bindings(&self) -> Result<Vec<(String, Binding)>> {
        Ok(self.broker.lock().bindings.iter().cloned().collect())
    }

    async fn unbind(&self, queue: &str, binding: &Binding) -> Result<()> {
        let Broker { router, bindings, .. } = &mut *self.broker.lock();
        bindings.remove(&(queue.into(), binding.clone()));
        *router = Router::default();
        bindings.iter().for_each(|(queue, left)| router.bind(&left.exchange, &left.pattern, queue));
        Ok(())
    }

    async fn waiting(
        &self,
        queue: &str,
        is_delayed: bool,
        skip: usize,
        limit: usize,
    ) -> Result<Vec<Envelope>> {
        let queue = self.existing(queue);
        let queue = queue.lock();
        let ready = queue.counts().ready as usize;
        let (first, count) = if is_delayed { (ready, usize::MAX) } else { (0, ready) };
        let entries = queue.entries().skip(first).take(count).skip(skip).take(limit);
        Ok(entries.map(|entry| Envelope::clone(&entry.envelope)).collect())
    }

    async fn dead_letters(&self, queue: &str) -> Result<Box<dyn DeadCursor>> {
        let queue = self.existing(queue);
        let last = queue.lock().dead.keys().next_back().copied().unwrap_or(0);
        Ok(Box::new(Cursor { queue, after: 0, last }))
    }

    async fn add_dead_letters(&self, queue: &str, letters: &[Envelope]) -> Result<()> {
        let queue = self.broker.lock().queues.declare(queue);
        letters.iter().for_each(|letter| queue.lock().bury(letter.clone()));
        Ok(())
    }

    async fn purge(&self, queue: &str, state: MessageState, _: u64) -> Result<u64> {
        Ok(self.existing(queue).change(|queue| queue.purge(state)))
    }

    /// A queue that a worker still has must stay the one that publishes reach.
    async fn remove(&self, queue: &str) -> Result<()> {
        self.broker
            .lock()
            .queues
            .0
            .retain(|name, left| name != queue || Arc::strong_count(left) > 1);
        Ok(())
    }

    async fn set_paused(&self, queue: &str, is_paused: bool) -> Result<()> {
        self.broker.lock().queues.declare(queue).lock().is_paused = is_paused;
        Ok(())
    }

    async fn paused(&self, queues: &[String]) -> Result<Vec<bool>> {
        Ok(queues.iter().map(|queue| self.existing(queue).lock().is_paused).collect())
    }

    /// A worker cannot die without its broker, so no record has to expire.
    async fn check_in(&self, id: &str, record: &[u8]) -> Result<()> {
        let workers = &mut self.broker.lock().workers;
        match record {
            [] => workers.remove(id),
            _ => workers.insert(id.into(), Bytes::copy_from_slice(record)),
        };
        Ok(())
    }

    async fn workers(&self) -> Result<Vec<Bytes>> {
        Ok(self.broker.lock().workers.values().cloned().collect())
    }

    async fn diagnose(&self) -> Result<Vec<Finding>> {
        Ok(vec![Finding::warning(
            "messages are kept in this process's memory",
            "use memory:// only in tests",
        )])
    }
}

struct Cursor {
    queue: Arc<SharedQueue>,
    after: u64,
    last: u64,
}

#[async_trait]
impl DeadCursor for Cursor {
    async fn next(&mut self) -> Result<Vec<Incoming>> {
        let queue = self.queue.lock();
        let letters = queue.dead.range(self.after + 1..).take_while(|(tag, _)| **tag <= self.last);
        let page: Vec<_> = letters
            .take(PAGE)
            .map(|(tag, letter)| Incoming::new(*tag, 0, letter.clone()))
            .collect();
        self.after = page.last().map_or(self.last, |letter| letter.tag);
        Ok(page)
    }

    async fn remove(&mut self, letters: Vec<(u64, Option<Envelope>)>) -> Result<u64> {
        Ok(self.queue.change(|queue| {
            let mut removed = 0;
            for (tag, again) in letters {
                if queue.dead.remove(&tag).is_some() {
                    again.into_iter().for_each(|again| queue.add(again, Default::default(), None));
                    removed += 1;
                }
            }
            removed
        }))
    }
}
