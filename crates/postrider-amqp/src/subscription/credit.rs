//! Decides when the prefetch changes.
//!
//! A live consumer's prefetch is fixed, so a change means a new consumer, whose credit comes on top
//! of what the old ones hold. That is costly, and is done only when the window has moved far.

use std::time::{Duration, Instant};

use postrider_core::transport::Window;

use super::ledger::Ledger;

/// More than this gains nothing, unless the concurrency calls for it.
const MAX_PREFETCH: usize = 2048;

/// What the broker may push ahead of the handlers.
const MAX_BYTES: usize = 16 << 20;

/// A message that has been held this long is a slow one.
const SLOW: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Credit {
    /// That of the present consumer, or 0 if there is none.
    prefetch: usize,
    /// The last tag before the present consumer, and how many of its own are stuck.
    began_after: u64,
    stuck: usize,
    /// How many messages the runtime can run at once.
    least: usize,
    /// The slow messages of earlier consumers, which count against the window: how many are left,
    /// and the highest tag among them.
    inherited: (usize, u64),
    /// A moving mean of the messages' size.
    mean_bytes: usize,
    /// The largest body that was shed, and how many of the shed messages have yet to come back.
    largest_shed: usize,
    returning: usize,
    oversized_since: Option<Instant>,
}

impl Credit {
    pub fn note_arrival(&mut self, bytes: usize) {
        self.mean_bytes =
            if self.mean_bytes == 0 { bytes } else { (self.mean_bytes * 15 + bytes) / 16 };
        if self.returning == 1 {
            self.largest_shed = 0;
        }
        self.returning = self.returning.saturating_sub(1);
    }

    pub fn note_shed(&mut self, bytes: usize) {
        self.note_arrival(bytes);
        self.largest_shed = self.largest_shed.max(bytes);
    }

    /// They come back first, under a prefetch that suits them, so that none is shed twice.
    pub fn note_returned(&mut self, count: usize) {
        self.returning += count;
    }

    /// Returns whether the consumer may now need more credit.
    pub fn note_acks(&mut self, tags: &[u64]) -> bool {
        let freed = tags.iter().filter(|tag| **tag <= self.inherited.1).count();
        self.inherited.0 = self.inherited.0.saturating_sub(freed);
        freed > 0
    }

    pub fn note_stuck(&mut self, tag: u64) {
        self.stuck += usize::from(tag > self.began_after);
        self.note_acks(&[tag]);
    }

    /// Whether the broker can push nothing more until an ack.
    pub fn is_used_up(&self, ledger: &Ledger) -> bool {
        ledger.count_after(self.began_after) + ledger.shed.len() >= self.prefetch
    }

    /// Whether so many may come at once that their bytes have to be watched.
    pub fn is_ample(&self) -> bool {
        self.prefetch > self.least * 2 + 8
    }

    /// A prefetch counts messages, so one that suited small ones lets a flood of large ones in.
    pub fn has_room_for(&self, bytes: usize, ledger: &Ledger) -> bool {
        const MOST: usize = MAX_BYTES * 3;
        bytes <= MOST / MAX_PREFETCH
            || self.returning > 0
            || ledger.held_bytes + bytes <= MOST
            || ledger.waiting_bytes(self.least) + bytes <= MOST
            || ledger.waiting.len() <= self.least
    }

    /// How many messages the subscription should hold, for a runtime that wants `window`.
    pub fn limit(&mut self, window: Window) -> usize {
        self.least = window.least;
        window.most.min(MAX_PREFETCH.max(self.least * 2)).min(self.limit_by_bytes())
    }

    pub fn limit_by_bytes(&self) -> usize {
        self.least + MAX_BYTES / self.mean_bytes.max(self.largest_shed).max(1)
    }

    pub fn should_change(&mut self, limit: usize, ledger: &Ledger) -> bool {
        let present = self.prefetch + self.inherited.0;
        if !ledger.shed.is_empty() {
            return true;
        }
        if limit == 0 {
            return self.prefetch > 0 || !ledger.waiting.is_empty();
        }
        let is_short = present < self.least.min(limit) || limit >= present + present / 2 + 8;
        let is_oversized = self.prefetch > limit * 2 + 8;
        self.oversized_since =
            is_oversized.then(|| self.oversized_since.unwrap_or_else(Instant::now));
        let is_idle = ledger.len() == 0 && limit <= self.least;
        let stays_oversized =
            self.oversized_since.is_some_and(|since| is_idle || since.elapsed() > SLOW);
        let is_stuck = |first: &u64| ledger.older_than(SLOW).any(|tag| tag == *first);
        let is_hoarding = ledger.len() > limit && ledger.waiting.front().is_some_and(is_stuck);
        let is_flooded =
            is_oversized && self.prefetch.saturating_mul(self.mean_bytes) > MAX_BYTES * 8;
        is_short || stays_oversized || is_flooded || is_hoarding || self.stuck * 2 > self.prefetch
    }

    /// The prefetch for the next consumer, now that the last has been cancelled.
    pub fn renew(&mut self, limit: usize, at_least: usize, ledger: &Ledger) -> u16 {
        self.inherited = ledger.older_than(SLOW).fold((0, 0), |(count, _), tag| (count + 1, tag));
        self.prefetch = limit.saturating_sub(self.inherited.0).clamp(at_least, u16::MAX.into());
        (self.oversized_since, self.began_after, self.stuck) = (None, ledger.last_tag(), 0);
        self.prefetch as u16
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_prefetch_suits_what_was_shed_until_that_has_come_back() {
        let mut credit = Credit::default();
        (0..3).for_each(|_| credit.note_shed(MAX_BYTES / 2));
        (0..500).for_each(|_| credit.note_arrival(100));
        credit.note_returned(3);
        for _ in 0..3 {
            assert_eq!(credit.limit_by_bytes(), 2);
            credit.note_arrival(MAX_BYTES / 2);
        }
        (0..500).for_each(|_| credit.note_arrival(100));
        assert!(credit.limit_by_bytes() > MAX_PREFETCH);
    }
}
