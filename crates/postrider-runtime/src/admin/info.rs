//! What the admin view tells of queues, bindings and workers. It serialises as the CLI prints it.

use postrider_core::transport::{Binding, QueueCounts};
use postrider_core::{ErrorKind, Result, UnixMillis};
use serde::{Deserialize, Serialize};

use crate::{Stats, Status};

/// The queues and the workers at one moment.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Overview {
    /// The queues, by name.
    pub queues: Listing<QueueInfo>,
    /// The live workers, by name and host.
    pub workers: Vec<WorkerInfo>,
}

/// A list that the server may not be able to give whole.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Listing<T> {
    /// What is known.
    pub items: Vec<T>,
    /// Why there may be more than live workers tell of, and how to see it all.
    pub gap: Option<String>,
}

/// A queue at one moment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct QueueInfo {
    /// Its name.
    pub name: String,
    /// What it holds.
    #[serde(flatten)]
    pub counts: QueueCounts,
    /// Whether it is [paused](super::Admin::pause).
    pub paused: bool,
    /// How many live workers consume it.
    pub workers: usize,
}

/// A queue's wish for some of an exchange's messages.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[non_exhaustive]
pub struct BindingInfo {
    /// The exchange.
    pub exchange: String,
    /// The queue.
    pub queue: String,
    /// The pattern that subjects must match.
    pub pattern: String,
}

/// What a worker last said of itself. Its times are by its own clock.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct WorkerInfo {
    /// What tells it from others with its name and host.
    pub id: String,
    /// Its name.
    pub name: String,
    /// Its [host id](crate::WorkerBuilder::host_id).
    pub host: String,
    /// The id of its process.
    pub process: u32,
    /// When it started.
    pub started_at: UnixMillis,
    /// When it said this.
    pub seen_at: UnixMillis,
    /// See [`Health::is_live`](crate::Health::is_live).
    pub is_live: bool,
    /// See [`Health::is_ready`](crate::Health::is_ready).
    pub is_ready: bool,
    /// What it runs on each of its queues.
    pub consumers: Vec<ConsumerInfo>,
}

/// What a worker last said of one of its queues.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ConsumerInfo {
    /// The queue.
    pub queue: String,
    /// Each exchange and pattern that it wants bound.
    pub bindings: Vec<(String, String)>,
    /// What it is doing.
    pub status: Status,
    /// How many messages or batches it may run at once.
    pub concurrency: usize,
    /// How many messages are running.
    pub running: usize,
    /// How many runs have outlived their timeouts.
    pub stuck: usize,
    /// What it has done so far.
    pub stats: Stats,
    /// What last went wrong.
    pub last_error: Option<String>,
}

impl<T> Listing<T> {
    pub(super) fn of(listed: Result<Vec<T>>) -> Result<Self> {
        match listed {
            Ok(items) => Ok(Self { items, gap: None }),
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                Ok(Self { items: Vec::new(), gap: Some(error.to_string()) })
            }
            Err(error) => Err(error),
        }
    }
}

impl BindingInfo {
    pub(super) fn new(queue: String, Binding { exchange, pattern }: Binding) -> Self {
        Self { exchange, queue, pattern }
    }
}

impl WorkerInfo {
    pub(super) fn bindings(&self) -> impl Iterator<Item = BindingInfo> {
        self.consumers.iter().flat_map(|ConsumerInfo { queue, bindings, .. }| {
            bindings.iter().cloned().map(|(exchange, pattern)| BindingInfo {
                exchange,
                queue: queue.clone(),
                pattern,
            })
        })
    }
}
