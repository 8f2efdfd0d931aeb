//! What the parts of a SQL transport share, and how a message is laid out in its row.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use postrider_core::transport::{Lane, Namespace, Outage, Router};
use postrider_core::{Envelope, Result, UnixMillis};

use crate::dialect::{Argument, Connection, Dialect};
use crate::watch::Bells;

pub struct Store<D> {
    pub database: D,
    pub namespace: Namespace,
    pub bells: Bells,
    pub outage: Outage,
    /// The bindings, and their version.
    pub router: Mutex<Option<(i64, Arc<Router>)>>,
}

impl<D: Dialect> Store<D> {
    /// A write transaction, which must be finished.
    pub async fn begin(&self) -> Result<D::Connection> {
        let started = Instant::now();
        let begun = self.database.begin().await;
        self.outage.note(started, begun.is_ok());
        begun
    }
}

/// The values of the column `state`, which the SQL has as literals.
const READY: i64 = 2;
const DELAYED: i64 = 3;
const DEAD: i64 = 5;

/// The range of the column `rank` in a lane. The lowest is delivered first.
pub fn ranks(lane: Lane) -> [i64; 2] {
    match lane {
        Lane::Main => [0, Envelope::TOP_RANK.into()],
        Lane::Suspect => [100, 100],
    }
}

/// A message that is ready to be written to a row.
pub struct Stored {
    rank: i64,
    /// How long until it is ready. `None` for a dead letter.
    delay: Option<Duration>,
    envelope: Vec<u8>,
}

impl Stored {
    pub fn new(envelope: &Envelope, delay: Option<Duration>) -> Self {
        let rank = (Envelope::TOP_RANK - envelope.rank()).into();
        Self { rank, delay, envelope: envelope.to_bytes() }
    }

    pub fn is_ready(&self) -> bool {
        self.delay == Some(Duration::ZERO)
    }

    /// `key`, then the values of `state`, `rank`, `position` and `envelope`.
    pub fn row<'a>(&'a self, key: Argument<'a>, now: i64) -> [Argument<'a>; 5] {
        let (state, position) = match self.delay {
            Some(Duration::ZERO) => (READY, self.rank),
            // The clock rounds down, so one more millisecond keeps a message from being early.
            Some(delay) => (DELAYED, now.saturating_add(millis(delay)).saturating_add(1)),
            None => (DEAD, now),
        };
        let [state, rank, position] = [state, self.rank, position].map(Argument::Integer);
        [key, state, rank, position, Argument::Bytes(&self.envelope)]
    }
}

pub fn millis(duration: Duration) -> i64 {
    i64::try_from(UnixMillis::count(duration)).unwrap_or(i64::MAX)
}

/// The database's time, if any of the messages needs it.
pub async fn now_for<'a, D: Dialect>(
    connection: &mut D::Connection,
    messages: impl IntoIterator<Item = &'a Stored>,
) -> Result<i64> {
    let all_ready = messages.into_iter().all(Stored::is_ready);
    if all_ready { Ok(0) } else { connection.number(D::SQL.now, &[]).await }
}
