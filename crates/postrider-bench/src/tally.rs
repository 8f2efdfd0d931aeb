//! What the handlers count, in constant memory.

use std::iter::Sum;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

#[derive(Clone, Debug, Default)]
pub struct Tally(Arc<Counters>);

#[derive(Debug, Default)]
struct Counters {
    count: AtomicU64,
    fingerprint: AtomicU64,
    goal: AtomicU64,
    first_at: OnceLock<Instant>,
    goal_reached_at: watch::Sender<Option<Instant>>,
}

/// A multiset of ids. The fingerprint shows a loss even when a duplicate makes up the count.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Handled {
    pub count: u64,
    fingerprint: u64,
}

impl Tally {
    /// The whole of a counting handler.
    pub fn record(&self, id: u64) {
        let counters = &*self.0;
        counters.fingerprint.fetch_add(scramble(id), Relaxed);
        let count = counters.count.fetch_add(1, Relaxed) + 1;
        if count == 1 {
            counters.first_at.get_or_init(Instant::now);
        }
        if count == counters.goal.load(Relaxed) {
            counters.goal_reached_at.send_replace(Some(Instant::now()));
        }
    }

    /// Resolves to the moment of the handler call that makes the count `goal`. Call it before that
    /// message can arrive.
    pub fn reaching(&self, goal: u64) -> impl Future<Output = Result<Instant>> + use<> {
        self.0.goal_reached_at.send_replace(None);
        self.0.goal.store(goal, Relaxed);
        let mut reached = self.0.goal_reached_at.subscribe();
        async move {
            loop {
                reached.changed().await?;
                if let Some(moment) = *reached.borrow_and_update() {
                    return Ok(moment);
                }
            }
        }
    }

    pub fn first_at(&self) -> Option<Instant> {
        self.0.first_at.get().copied()
    }

    pub fn handled(&self) -> Handled {
        Handled { count: self.0.count.load(Relaxed), fingerprint: self.0.fingerprint.load(Relaxed) }
    }
}

impl Handled {
    pub fn of(ids: impl IntoIterator<Item = u64>) -> Self {
        ids.into_iter().map(|id| Self { count: 1, fingerprint: scramble(id) }).sum()
    }

    pub fn check_is(self, expected: Self) -> Result<()> {
        ensure!(
            self == expected,
            "not each of {} messages was handled once: there were {} handler calls",
            expected.count,
            self.count
        );
        Ok(())
    }
}

impl Sum for Handled {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |sum, part| Self {
            count: sum.count + part.count,
            fingerprint: sum.fingerprint.wrapping_add(part.fingerprint),
        })
    }
}

/// Not linear, so that different sets of ids do not add up to the same.
pub fn scramble(id: u64) -> u64 {
    const ODD: u64 = 0x9E37_79B9_7F4A_7C15;
    let spread = id.wrapping_add(1).wrapping_mul(ODD);
    let spread = (spread ^ (spread >> 32)).wrapping_mul(ODD);
    spread ^ (spread >> 29)
}
