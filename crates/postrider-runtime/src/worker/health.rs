//! What a worker can tell of its own state.

use std::fmt;
use std::time::SystemTime;

use super::Stats;

/// A worker's state at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Health {
    /// The worker's name.
    pub worker: String,
    /// Its [host id](crate::WorkerBuilder::host_id).
    pub host: String,
    /// Each of its queues, by name.
    pub consumers: Vec<ConsumerHealth>,
}

/// The state of what a worker runs on one queue.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ConsumerHealth {
    /// The queue.
    pub queue: String,
    /// What the consumer is doing.
    pub status: Status,
    /// When it last asked the server for messages, and got an answer.
    pub last_fetch: Option<SystemTime>,
    /// How many messages or batches it may run at once.
    pub concurrency: usize,
    /// How many messages are running.
    pub running: usize,
    /// How many runs have outlived their timeouts. They block a thread, so nothing can stop them.
    pub stuck: usize,
    /// What it has done so far.
    pub stats: Stats,
    /// When something last went wrong, with a message or with the server, and what.
    pub last_error: Option<(SystemTime, String)>,
    /// How often its loop has died or stalled, and was started again.
    pub rescues: u64,
}

/// What a consumer is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Status {
    /// It is connected, and takes messages.
    Consuming,
    /// It is connected, and paused by [its program](crate::WorkerHandle::pause) or [an operator](crate::admin::Admin::pause).
    Paused,
    /// It has lost the server, and is trying again.
    Disconnected,
    /// Its loop has died or stalled, and no new one runs yet.
    Stalled,
    /// The worker is shutting down, or has.
    Stopped,
}

impl Health {
    /// Whether the process should be left running. It should not if a consumer's loop could not be
    /// rescued, or all of its slots are stuck. An outage of the server is no reason for a restart.
    pub fn is_live(&self) -> bool {
        self.consumers.iter().all(|consumer| {
            consumer.status != Status::Stalled && consumer.stuck < consumer.concurrency
        })
    }

    /// Whether the worker is live and each of its consumers is connected.
    pub fn is_ready(&self) -> bool {
        self.is_live() && self.consumers.iter().all(ConsumerHealth::is_connected)
    }
}

impl ConsumerHealth {
    /// Whether it has a subscription that works, as far as it knows.
    pub fn is_connected(&self) -> bool {
        matches!(self.status, Status::Consuming | Status::Paused)
    }
}

/// A line for the worker, and one for each consumer.
impl fmt::Display for Health {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let state = match (self.is_live(), self.is_ready()) {
            (true, true) => "ready",
            (true, false) => "live, not ready",
            (false, _) => "not live",
        };
        write!(f, "{} on {}: {state}", self.worker, self.host)?;
        for ConsumerHealth { queue, status, running, stuck, stats, last_error, rescues, .. } in
            &self.consumers
        {
            let Stats { acked, retried, dead_lettered, .. } = stats;
            write!(
                f,
                "\n  {queue}: {status:?}, {running} running, {stuck} stuck, {acked} acked, "
            )?;
            write!(f, "{retried} retried, {dead_lettered} dead, {rescues} rescues")?;
            last_error.iter().try_for_each(|(_, error)| write!(f, "; last error {error:?}"))?;
        }
        Ok(())
    }
}
