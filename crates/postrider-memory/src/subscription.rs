use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use postrider_core::transport::{
    Action, Condition, Demand, Incoming, Lane, Settlement, Subscription,
};
use postrider_core::{Envelope, Error, ErrorKind, Result};
use tokio::time::timeout_at;

use crate::queue::{Entry, Queue, SharedQueue};

/// Its lease lasts as long as it does.
pub struct MemorySubscription {
    queue: Arc<SharedQueue>,
    held: Mutex<HashMap<u64, Entry>>,
    filter: Mutex<Condition>,
}

impl MemorySubscription {
    pub fn new(queue: Arc<SharedQueue>) -> Self {
        Self { queue, held: Mutex::default(), filter: Mutex::new(Condition::Always(true)) }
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
        let changed = self.queue.changed.notified();
        let next_due = {
            let mut queue = self.queue.lock();
            if self.has_match(&mut queue, Lane::Main) {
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
        let mut queue = self.queue.lock();
        let mut held = self.held.lock();
        let (mut taken, mut bytes) = (Vec::new(), 0);
        let filter = self.filter.lock();
        let mut matching =
            queue.lane(demand.lane).extract_if(.., |_, entry| filter.holds_for(&entry.envelope));
        while taken.len() < demand.messages && bytes < demand.bytes {
            let Some((_, entry)) = matching.next() else { break };
            bytes += entry.envelope.size();
            taken.push(Incoming::new(entry.number, entry.lost, Envelope::clone(&entry.envelope)));
            held.insert(entry.number, entry);
        }
        drop(matching);
        queue.running += taken.len() as u64;
        Ok(taken)
    }

    async fn has_suspects(&self) -> Result<bool> {
        Ok(self.has_match(&mut self.queue.lock(), Lane::Suspect))
    }

    async fn set_filter(&self, condition: &Condition) -> Result<()> {
        if condition.parts().iter().any(|part| matches!(part, Condition::Sql(_))) {
            return Err(Error::new(
                ErrorKind::Unsupported,
                "the memory transport cannot run `Filter::sql`",
            ));
        }
        self.queue.change(|_| self.filter.lock().clone_from(condition));
        Ok(())
    }

    async fn settle(&self, batch: &mut Vec<Settlement>) -> Result<()> {
        self.queue.change(|queue| {
            let mut held = self.held.lock();
            for Settlement { tag, action } in batch.drain(..) {
                let Some(entry) = held.remove(&tag) else { continue };
                queue.running -= 1;
                match action {
                    Action::Ack => {}
                    Action::Release => queue.put(entry),
                    Action::Isolate => queue.put(Entry { lane: Lane::Suspect, lost: 0, ..entry }),
                    Action::Retry(envelope, delay) => queue.add(*envelope, delay),
                    Action::DeadLetter(envelope) => queue.dead.push(*envelope),
                }
            }
        });
        Ok(())
    }

    async fn close(&self) -> Result<()> {
        self.give_back(0);
        Ok(())
    }
}

impl Drop for MemorySubscription {
    fn drop(&mut self) {
        self.give_back(1);
    }
}
