use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use postrider_core::transport::{
    Admin, Binding, Capabilities, Outgoing, Published, QueueSpec, ReplyQueue, Router, Subscription,
    Transport,
};
use postrider_core::{Bytes, ColumnKind, ColumnSpec, Result, Text, UnixMillis};
use tokio::time::Instant;

use crate::journal::{Journal, Recording};
use crate::queue::SharedQueue;
use crate::replies::ReplyQueues;
use crate::subscription::{MemorySubscription, Reader};

/// A broker in this process. Clones share it; each [`new`](Self::new) one is separate.
#[derive(Clone)]
pub struct MemoryTransport {
    pub(crate) broker: Arc<Mutex<Broker>>,
    started: (Instant, UnixMillis),
    recording: Recording,
}

#[derive(Default)]
pub(crate) struct Broker {
    pub router: Router,
    /// What the router was made of: each binding, with its queue.
    pub bindings: HashSet<(String, Binding)>,
    pub workers: HashMap<String, Bytes>,
    pub queues: Queues,
    columns: Columns,
    replies: ReplyQueues,
    readers: Vec<Weak<Reader>>,
}

#[derive(Default)]
pub(crate) struct Queues(pub HashMap<String, Arc<SharedQueue>>);

impl Queues {
    pub fn declare(&mut self, name: &str) -> Arc<SharedQueue> {
        let known = self.0.get(name).cloned();
        known.unwrap_or_else(|| self.0.entry(name.into()).or_default().clone())
    }
}

/// One name has one type, as in a database, so that a test here finds what would fail there.
#[derive(Default)]
struct Columns(HashMap<Text, ColumnKind>);

impl Columns {
    fn declare(&mut self, column: &ColumnSpec) -> Result<()> {
        column.check_kind(*self.0.entry(column.name.clone()).or_insert(column.kind))
    }
}

impl MemoryTransport {
    /// An empty broker.
    pub fn new() -> Self {
        Self {
            broker: Arc::default(),
            started: (Instant::now(), UnixMillis::now()),
            recording: None,
        }
    }

    /// An empty broker that keeps a [journal](Self::journal).
    pub fn recording() -> Self {
        Self { recording: Some(Arc::default()), ..Self::new() }
    }

    /// What has happened so far. It is empty unless the broker is [recording](Self::recording).
    pub fn journal(&self) -> Journal {
        self.recording.as_ref().map(|recorder| recorder.journal.lock().clone()).unwrap_or_default()
    }

    /// Whether no message runs, and no worker would take any that is ready or delayed.
    pub fn is_idle(&self) -> bool {
        let readers = self.broker.lock().readers.clone();
        !readers.iter().filter_map(Weak::upgrade).any(|reader| reader.has_work())
    }

    /// Completes when a [recording](Self::recording) broker may have become idle.
    pub async fn progress(&self) {
        match &self.recording {
            Some(recorder) => recorder.progress.notified().await,
            None => std::future::pending().await,
        }
    }

    pub(crate) fn existing(&self, name: &str) -> Arc<SharedQueue> {
        self.broker.lock().queues.0.get(name).cloned().unwrap_or_default()
    }

    fn note_published(&self, message: &Outgoing) {
        if let Some(recorder) = &self.recording {
            recorder.journal.lock().published.push(message.envelope.clone());
        }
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
        capabilities.unique = true;
        capabilities.replies = true;
        capabilities.quiet_browsing = true;
        capabilities
    }

    fn now(&self) -> UnixMillis {
        let (instant, time) = self.started;
        UnixMillis(time.0 + instant.elapsed().as_millis() as u64)
    }

    async fn declare(&self, queues: &[QueueSpec]) -> Result<()> {
        let Broker { router, bindings, columns, .. } = &mut *self.broker.lock();
        for queue in queues {
            queue.columns.iter().try_for_each(|column| columns.declare(column))?;
            for binding in &queue.bindings {
                router.bind(&binding.exchange, &binding.pattern, &queue.name);
                bindings.insert((queue.name.clone(), binding.clone()));
            }
        }
        Ok(())
    }

    async fn publish(&self, batch: &[Outgoing]) -> Result<Vec<Result<Published>>> {
        let (Broker { router, queues, columns, .. }, now) = (&mut *self.broker.lock(), self.now());
        let store = |message: &Outgoing| {
            message.envelope.columns.iter().try_for_each(|cell| columns.declare(&cell.column))?;
            let names = router.queues(message.way());
            let mut published =
                if names.is_empty() { message.unrouted()? } else { Published::Duplicate };
            for name in names {
                if queues.declare(name).change(|queue| queue.publish(message, now)) {
                    published = Published::Stored;
                }
            }
            if published == Published::Stored {
                self.note_published(message);
            }
            Ok(published)
        };
        Ok(batch.iter().map(store).collect())
    }

    async fn subscribe(&self, queue: &QueueSpec, _: Duration) -> Result<Box<dyn Subscription>> {
        let Broker { queues, readers, .. } = &mut *self.broker.lock();
        let subscription =
            MemorySubscription::new(queues.declare(&queue.name), self.recording.clone());
        readers.retain(|reader| reader.strong_count() > 0);
        readers.push(Arc::downgrade(&subscription.0));
        Ok(Box::new(subscription))
    }

    async fn open_replies(&self, address: &str) -> Result<Box<dyn ReplyQueue>> {
        Ok(Box::new(self.broker.lock().replies.open(address)))
    }

    async fn reply(&self, batch: &[Outgoing]) -> Result<()> {
        for reply in batch {
            self.note_published(reply);
            self.broker.lock().replies.send(&reply.envelope);
        }
        Ok(())
    }

    fn admin(&self) -> Option<&dyn Admin> {
        Some(self)
    }
}
