use async_trait::async_trait;

use crate::{Envelope, Result};

/// Looks at queues without consuming from them.
#[async_trait]
pub trait Admin: Send + Sync {
    /// How many messages `queue` holds. A queue that does not exist holds none.
    async fn counts(&self, queue: &str) -> Result<QueueCounts>;

    /// Up to `limit` of the queue's dead letters, oldest first, after leaving out `skip`.
    async fn dead_letters(&self, queue: &str, skip: usize, limit: usize) -> Result<Vec<Envelope>>;
}

/// How many messages a queue holds. What a server cannot tell is `None`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct QueueCounts {
    /// Those that wait for a worker.
    pub ready: u64,
    /// Those that wait for their delay to pass.
    pub delayed: Option<u64>,
    /// Those that a worker holds.
    pub running: Option<u64>,
    /// Its dead letters.
    pub dead: u64,
}
