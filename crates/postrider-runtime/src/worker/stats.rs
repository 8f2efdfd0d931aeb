/// What a worker has done since it started. A message is counted once the server has been told.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Stats {
    /// Messages that were handled.
    pub acked: u64,
    /// Attempts that failed and will be repeated.
    pub retried: u64,
    /// Messages that were deferred, by a handler or for lack of one.
    pub deferred: u64,
    /// Messages that became dead letters.
    pub dead_lettered: u64,
    /// Poison messages that the poison handler removed.
    pub removed: u64,
    /// Messages that were discarded because they had expired.
    pub expired: u64,
    /// Error reports, and errors for the callers of requests, that could not be sent.
    pub reports_failed: u64,
}

/// The count that a settlement adds to.
#[derive(Clone, Copy)]
pub(super) enum Tally {
    Acked,
    Retried,
    Deferred,
    DeadLettered,
    Removed,
    Expired,
    Isolated,
    Released,
}

impl Stats {
    pub(super) fn plus(self, other: Self) -> Self {
        Self {
            acked: self.acked + other.acked,
            retried: self.retried + other.retried,
            deferred: self.deferred + other.deferred,
            dead_lettered: self.dead_lettered + other.dead_lettered,
            removed: self.removed + other.removed,
            expired: self.expired + other.expired,
            reports_failed: self.reports_failed + other.reports_failed,
        }
    }

    pub(super) fn count(&mut self, tally: Tally) {
        *match tally {
            Tally::Acked => &mut self.acked,
            Tally::Retried => &mut self.retried,
            Tally::Deferred => &mut self.deferred,
            Tally::DeadLettered => &mut self.dead_lettered,
            Tally::Removed => &mut self.removed,
            Tally::Expired => &mut self.expired,
            Tally::Isolated | Tally::Released => return,
        } += 1;
    }
}
