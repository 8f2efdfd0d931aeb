//! What a pool holds, and the rules for what it starts and what it asks for.

use std::collections::VecDeque;
use std::time::Duration;

use postrider_core::transport::Window;
use tokio::time::Instant;

use super::meter::Meter;
use super::pace::Pace;
use super::{Flow, Work};
use crate::worker::session::Claim;

/// Nothing is fetched while more than this many bytes wait for a slot.
pub(super) const MAX_WAITING_BYTES: usize = 8 << 20;

/// A message that has waited this long, beyond what the pace calls for, is handed back.
const MAX_WAIT: Duration = Duration::from_secs(1);

/// Under a rate limit, a message is fetched this long before its turn at most. It is longer than
/// the fetcher sleeps.
const BEFORE_TURN: Duration = Duration::from_millis(600);

/// A server that pushes may have one message on hand if its turn is this near.
const KEEP_ONE: Duration = Duration::from_secs(60);

pub(super) struct Stock {
    pub flow: Flow,
    pub pace: Pace,
    waiting: VecDeque<Claim>,
    waiting_bytes: usize,
    /// The messages that are running, and in how many runs.
    pub running: usize,
    pub runs: usize,
    meter: Option<Meter>,
}

impl Stock {
    pub fn new(flow: Flow) -> Self {
        let (now, (waiting, waiting_bytes, running, runs)) = (Instant::now(), Default::default());
        let meter = flow.rate_limit.map(|rate| Meter::new(rate, now));
        Self { flow, pace: Pace::new(now), waiting, waiting_bytes, running, runs, meter }
    }

    pub fn waiting(&self) -> &VecDeque<Claim> {
        &self.waiting
    }

    /// Whether a message may have to wait though a slot is free.
    pub fn is_gated(&self) -> bool {
        self.meter.is_some() || self.flow.batch.is_some()
    }

    pub fn add(&mut self, claims: Vec<Claim>) {
        self.waiting_bytes += claims.iter().map(Claim::size).sum::<usize>();
        self.waiting.extend(claims);
    }

    /// Takes out all but the first `keep`. Dropping them hands them back.
    pub fn surplus(&mut self, keep: usize) -> VecDeque<Claim> {
        let surplus = self.waiting.split_off(keep.min(self.waiting.len()));
        self.waiting_bytes -= surplus.iter().map(Claim::size).sum::<usize>();
        surplus
    }

    /// How many to keep, if the handlers have become too slow for the rest.
    pub fn worth_keeping(&self, now: Instant) -> Option<usize> {
        let waited = now.saturating_duration_since(self.waiting.front()?.fetched_at);
        (waited >= MAX_WAIT).then(|| self.lookahead() * 2 + self.startable())
    }

    /// When the next run may start, if any message waits. With `flush`, a batch waits for no more.
    pub fn ready_at(&self, now: Instant, flush: bool) -> Option<Instant> {
        let first = self.waiting.front()?;
        let filled = match self.flow.batch {
            Some((size, wait))
                if !flush
                    && self.waiting.len() < size
                    && self.waiting_bytes <= MAX_WAITING_BYTES =>
            {
                first.fetched_at + wait
            }
            _ => now,
        };
        Some(self.meter.as_ref().map_or(filled, |meter| filled.max(meter.next())))
    }

    pub fn start(&mut self, now: Instant) -> Option<Work> {
        let work = match self.flow.batch {
            None => Work::One(self.waiting.pop_front()?),
            Some((size, _)) => {
                Work::Batch(self.waiting.drain(..size.min(self.waiting.len())).collect())
            }
        };
        let claims = work.claims();
        self.waiting_bytes -= claims.iter().map(Claim::size).sum::<usize>();
        (self.running, self.runs) = (self.running + claims.len(), self.runs + 1);
        // Charging for those that reach no handler would let a backlog of them starve the rest.
        if let Some(meter) = &mut self.meter {
            meter.charge(claims.iter().filter(|claim| !claim.has_expired()).count(), now);
        }
        Some(work)
    }

    pub fn finish(&mut self, now: Instant, took: Duration, messages: usize) {
        (self.running, self.runs) = (self.running - messages, self.runs - 1);
        self.pace.record(now, took, messages);
    }

    pub fn lookahead(&self) -> usize {
        self.pace.lookahead(self.flow.concurrency * self.unit())
    }

    pub fn window(&self, now: Instant) -> Window {
        let allowance = self.allowance(now);
        let floor = self.meter.as_ref().map_or(1, |meter| meter.allowance(now, KEEP_ONE).min(1));
        let with = |more: usize| (self.running + more.min(allowance)).max(floor);
        Window::new(with(self.startable()), with(self.startable() + self.lookahead()))
    }

    /// How many messages to fetch now, if that is worth a trip.
    pub fn shortfall(&self, now: Instant) -> Option<usize> {
        let (allowance, lookahead) = (self.allowance(now), self.lookahead());
        let messages =
            (self.startable() + lookahead).min(allowance).saturating_sub(self.waiting.len());
        let is_worthwhile =
            messages >= lookahead.min(allowance) / 2 || self.waiting.len() < self.unit();
        (messages > 0 && is_worthwhile && self.waiting_bytes <= MAX_WAITING_BYTES)
            .then_some(messages)
    }

    /// How many messages make a full run.
    pub fn unit(&self) -> usize {
        self.flow.batch.map_or(1, |(size, _)| size)
    }

    /// How many messages the free slots could start on. Batches fill one after another.
    pub fn startable(&self) -> usize {
        let free = self.flow.concurrency.saturating_sub(self.runs);
        self.flow.batch.map_or(free, |(size, _)| size * free.min(1))
    }

    /// How many messages the rate limit lets start soon.
    fn allowance(&self, now: Instant) -> usize {
        let messages = self.meter.as_ref().map(|meter| meter.allowance(now, BEFORE_TURN));
        messages
            .and_then(|messages| messages.checked_next_multiple_of(self.unit()))
            .unwrap_or(usize::MAX)
    }
}
