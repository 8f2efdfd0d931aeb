use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use parking_lot::Mutex;
use postrider_core::transport::{
    Action, Condition, Demand, Incoming, Lane, Settlement, Subscription, Window,
};
use postrider_core::{Envelope, Error, ErrorKind, Result};
use tokio::time::timeout_at;

use crate::journal::Recording;
use crate::queue::{Entry, Queue, SharedQueue};

/// Its lease lasts as long as it does.
pub struct MemorySubscription(pub Arc<Reader>);

pub struct Reader {
    queue: Arc<SharedQueue>,
    held: Mutex<HashMap<u64, Entry>>,
    filter: Mutex<Condition>,
    /// Whether the runtime has said that it wants no messages for now.
    is_paused: AtomicBool,
    is_closed: AtomicBool,
    recording: Recording,
}

impl MemorySubscription {
    pub fn new(queue: Arc<SharedQueue>, recording: Recording) -> Self {
        let (filter, (held, is_paused, is_closed)) =
            (Mutex::new(Condition::Always(true)), Default::default());
        Self(Arc::new(Reader { queue, held, filter, is_paused, is_closed, recording }))
    }
}

impl Reader {
    pub fn has_work(&self) -> bool {
        let queue = self.queue.lock();
        let (filter, is_paused) = (self.filter.lock(), self.is_paused.load(Ordering::Relaxed));
        queue.running > 0
            || !is_paused && queue.entries().any(|entry| filter.holds_for(&entry.envelope))
    }

    fn has_match(&self, queue: &mut Queue, lane: Lane) -> bool {
        let filter = self.filter.lock();
        queue.lane(lane).values().any(|entry| filter.holds_for(&entry.envelope))
    }

    fn give_back(&self, losses: u32) {
        self.queue.change(|queue| {
            for (_, entry) in self.held.lock().drain() {
                queue.running -= 1;
                queue.put(Entry { lost: entry.lost.saturating_add(losses), ..entry });
            }
        });
    }
}

#[async_trait]
impl Subscription for MemorySubscription {
    async fn wait(&self) -> Result<()> {
        let changed = self.0.queue.changed.notified();
        let next_due = {
            let mut queue = self.0.queue.lock();
            if self.0.has_match(&mut queue, Lane::Main) {
                return Ok(());
            }
            queue.next_due()
        };
        match next_due {
            Some(due) => drop(timeout_at(due, changed).await),
            None => changed.await,
        }
        Ok(())
    }

    async fn receive(&self, demand: Demand) -> Result<Vec<Incoming>> {
        let mut queue = self.0.queue.lock();
        if self.0.is_closed.load(Ordering::Relaxed) {
            return Err(Error::lease_lost());
        }
        let mut held = self.0.held.lock();
        let (mut taken, mut bytes) = (Vec::new(), 0);
        let filter = self.0.filter.lock();
        let mut matching =
            queue.lane(demand.lane).extract_if(.., |_, entry| filter.holds_for(&entry.envelope));
        while taken.len() < demand.messages && bytes < demand.bytes {
            let Some((_, entry)) = matching.next() else { break };
            bytes += entry.envelope.size();
            taken.push(entry);
        }
        drop(matching);
        let received = taken.into_iter().map(|entry| {
            queue.note_received(&entry);
            let message = Incoming::new(entry.number, entry.lost, Envelope::clone(&entry.envelope));
            held.insert(entry.number, entry);
            message
        });
        Ok(received.collect())
    }

    async fn has_suspects(&self) -> Result<bool> {
        Ok(self.0.has_match(&mut self.0.queue.lock(), Lane::Suspect))
    }

    async fn set_filter(&self, condition: &Condition) -> Result<()> {
        if condition.parts().iter().any(|part| matches!(part, Condition::Sql(_))) {
            return Err(Error::new(
                ErrorKind::Unsupported,
                "the memory transport cannot run `Filter::sql`",
            ));
        }
        self.0.queue.change(|_| self.0.filter.lock().clone_from(condition));
        Ok(())
    }

    async fn set_window(&self, window: Window) -> Result<()> {
        self.0.is_paused.store(window == Window::CLOSED, Ordering::Relaxed);
        Ok(())
    }

    async fn settle(&self, batch: &mut Vec<Settlement>) -> Result<()> {
        self.0.queue.change(|queue| {
            let mut held = self.0.held.lock();
            for Settlement { tag, action } in batch.drain(..) {
                let Some(entry) = held.remove(&tag) else { continue };
                queue.running -= 1;
                self.0
                    .recording
                    .iter()
                    .for_each(|recorder| recorder.note_settled(&entry.envelope, &action));
                match action {
                    Action::Ack => {}
                    Action::Release => queue.put(entry),
                    Action::Isolate => queue.put(Entry { lane: Lane::Suspect, lost: 0, ..entry }),
                    Action::Retry(envelope, delay) => queue.add(*envelope, delay, None),
                    Action::DeadLetter(envelope) => queue.bury(*envelope),
                }
            }
        });
        Ok(())
    }

    async fn close(&self) -> Result<()> {
        self.0.is_closed.store(true, Ordering::Relaxed);
        self.0.give_back(0);
        Ok(())
    }
}

impl Drop for MemorySubscription {
    fn drop(&mut self) {
        self.0.give_back(1);
    }
}
