use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Binding, Incoming};
use crate::{Envelope, Result, UnixMillis};

/// What operators need of a server. Searching, grouping and editing are the runtime's.
///
/// A queue that does not exist holds nothing, and no call that only reads may create it.
#[async_trait]
pub trait Admin: Send + Sync {
    /// Each queue that the server has any trace of. It fails as
    /// [`Unsupported`](crate::ErrorKind::Unsupported) if the server cannot list them.
    async fn queues(&self) -> Result<Vec<(String, QueueCounts)>>;

    /// How many messages `queue` holds.
    async fn counts(&self, queue: &str) -> Result<QueueCounts>;

    /// Each binding, with its queue. It may be unsupported, as [`queues`](Self::queues) may.
    async fn bindings(&self) -> Result<Vec<(String, Binding)>>;

    /// Removes a binding, if it is there.
    async fn unbind(&self, queue: &str, binding: &Binding) -> Result<()>;

    /// Up to `limit` ready or delayed messages in the order of delivery, after leaving out `skip`.
    async fn waiting(
        &self,
        queue: &str,
        is_delayed: bool,
        skip: usize,
        limit: usize,
    ) -> Result<Vec<Envelope>>;

    /// Starts to go through the dead letters that the queue has now, oldest first.
    async fn dead_letters(&self, queue: &str) -> Result<Box<dyn DeadCursor>>;

    /// Adds dead letters to the queue, durably.
    async fn add_dead_letters(&self, queue: &str, letters: &[Envelope]) -> Result<()>;

    /// Deletes some of the queue's first `most` messages in this state, or all that it has in it.
    /// Returns how many, which is 0 only if there are none.
    async fn purge(&self, queue: &str, state: MessageState, most: u64) -> Result<u64>;

    /// Removes what is left of a queue that has been unbound, purged and resumed.
    async fn remove(&self, _queue: &str) -> Result<()> {
        Ok(())
    }

    /// Records whether workers are to leave the queue alone.
    async fn set_paused(&self, queue: &str, is_paused: bool) -> Result<()>;

    /// Whether each of these queues is paused. Workers ask on the [background](super::background)
    /// runtime, and must get an answer from a server that takes no more messages.
    async fn paused(&self, queues: &[String]) -> Result<Vec<bool>>;

    /// Keeps a worker's record for [`RECORD_LIFETIME`], in place of any with the same id. An empty
    /// one says that the worker has gone. It is called on the background runtime too.
    async fn check_in(&self, id: &str, record: &[u8]) -> Result<()>;

    /// The latest record of each worker.
    async fn workers(&self) -> Result<Vec<Bytes>>;

    /// What there is to say about the server's version and settings.
    async fn diagnose(&self) -> Result<Vec<Finding>>;
}

/// How long a worker's record is kept.
pub const RECORD_LIFETIME: Duration = Duration::from_secs(15);

/// One pass through a queue's dead letters. Dropping it loses none.
#[async_trait]
pub trait DeadCursor: Send + 'static {
    /// The next page, which is bounded in count and bytes. It is empty at the end.
    async fn next(&mut self) -> Result<Vec<Incoming>>;

    /// Removes letters of the latest page, by their tags. An envelope becomes ready in its letter's
    /// place: a fault may leave both, but never neither. Returns how many letters were still there.
    async fn remove(&mut self, letters: Vec<(u64, Option<Envelope>)>) -> Result<u64>;

    /// Leaves the remaining letters as they were.
    async fn close(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}

/// Where in its queue a message is, unless a worker holds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MessageState {
    /// It waits for a worker.
    Ready,
    /// It waits for its delay or its next attempt.
    Delayed,
    /// It is a dead letter.
    Dead,
}

/// How many messages a queue holds. What a server cannot tell is `None`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct QueueCounts {
    /// Those that wait for a worker.
    pub ready: u64,
    /// Those that wait for their delay to pass.
    pub delayed: Option<u64>,
    /// Those that a worker holds.
    pub running: Option<u64>,
    /// Its dead letters.
    pub dead: Option<u64>,
    /// When the oldest message at the head of the queue was published. `None` also if none is ready.
    pub oldest: Option<UnixMillis>,
    /// Whether the counts from [`ESTIMATED_FROM`](Self::ESTIMATED_FROM) on come from a sample. That
    /// is so only in a listing of all queues.
    pub is_estimate: bool,
}

impl QueueCounts {
    /// A smaller count is never an estimate.
    pub const ESTIMATED_FROM: u64 = 50_000;

    /// Those of a server that can tell them all.
    pub fn of_all([ready, delayed, running, dead]: [u64; 4], oldest: Option<UnixMillis>) -> Self {
        Self {
            ready,
            delayed: Some(delayed),
            running: Some(running),
            dead: Some(dead),
            oldest,
            is_estimate: false,
        }
    }

    /// Whether this one of the counts may come from a sample.
    pub fn is_rough(&self, count: u64) -> bool {
        self.is_estimate && count >= Self::ESTIMATED_FROM
    }

    /// How many messages are in this state.
    pub fn of(&self, state: MessageState) -> Option<u64> {
        match state {
            MessageState::Ready => Some(self.ready),
            MessageState::Delayed => self.delayed,
            MessageState::Dead => self.dead,
        }
    }
}

/// The result of one check of a server or of its queues.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// How much it matters.
    pub severity: Severity,
    /// What was found.
    pub text: String,
    /// What to do about it. It is empty if all is well.
    pub advice: String,
}

/// How much a [`Finding`] matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Severity {
    /// All is well.
    Fine,
    /// It deserves a look.
    Warning,
    /// Messages can be lost, or cannot be published.
    Problem,
}

impl Finding {
    /// Something that is as it should be.
    pub fn fine(text: impl Into<String>) -> Self {
        Self { severity: Severity::Fine, text: text.into(), advice: String::new() }
    }

    /// The same finding, with this severity and advice unless it `is_sound`.
    #[must_use]
    pub fn unless(self, is_sound: bool, severity: Severity, advice: &str) -> Self {
        if is_sound { self } else { Self { severity, advice: advice.into(), ..self } }
    }

    /// Something that deserves a look.
    pub fn warning(text: impl Into<String>, advice: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, text: text.into(), advice: advice.into() }
    }
}
