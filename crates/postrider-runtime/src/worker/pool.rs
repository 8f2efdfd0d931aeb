//! The messages that a queue has fetched, and the slots that work through them.
//!
//! A slot is a task that takes one message after another until none waits. A busy queue thus
//! spawns nothing for each message, and an idle one has no slots.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use postrider_core::transport::{Demand, Lane};
use tokio::sync::Notify;
use tokio::time::Instant;

use super::dispatch::dispatch;
use super::pace::Pace;
use super::session::Claim;

/// The most that one fetch asks for.
const MAX_FETCH: usize = 4096;

/// Nothing is fetched while this many bytes wait for a slot, or for their settlement.
const MAX_BYTES: usize = 16 << 20;

/// A message that has waited this long, beyond what the pace calls for, is handed back.
const MAX_WAIT: Duration = Duration::from_secs(1);

const SLOW_FETCH: Duration = Duration::from_millis(50);

/// A slot whose handlers never wait lets other tasks run this often.
const TURN: Duration = Duration::from_micros(500);

pub(super) struct Pool {
    concurrency: usize,
    state: Mutex<State>,
    /// The weight of the results that the server has not confirmed.
    unsettled: AtomicUsize,
    /// Rung when there may be room for a fetch.
    pub room: Notify,
    /// Rung for all when a slot ends while the pool is paused.
    slot_ended: Notify,
}

struct State {
    waiting: VecDeque<Claim>,
    waiting_bytes: usize,
    slots: usize,
    running: usize,
    pauses: usize,
    stopped: bool,
    /// Whether the fetcher waits for `room`.
    is_full: bool,
    pace: Pace,
}

impl Pool {
    pub fn new(concurrency: usize) -> Self {
        let state = State {
            waiting: VecDeque::new(),
            waiting_bytes: 0,
            slots: 0,
            running: 0,
            pauses: 0,
            stopped: false,
            is_full: false,
            pace: Pace::new(Instant::now()),
        };
        let (unsettled, room, slot_ended) = Default::default();
        Self { concurrency, state: Mutex::new(state), unsettled, room, slot_ended }
    }

    /// How many messages the queue should hold, and what to fetch now if it is worth a trip.
    pub fn demand(&self) -> (usize, Option<Demand>) {
        let mut state = self.state.lock();
        state.pace.advance(Instant::now());
        let demand = self.demand_of(&state);
        state.is_full = demand.is_none();
        (self.concurrency + state.pace.lookahead(self.concurrency), demand)
    }

    /// Whether the queue holds messages, or has lately.
    pub fn is_busy(&self) -> bool {
        let state = self.state.lock();
        !state.waiting.is_empty() || state.pace.lookahead(self.concurrency) > 0
    }

    /// Adds fetched messages. Once the pool is stopped they are dropped, which hands them back.
    pub fn push(self: &Arc<Self>, claims: Vec<Claim>, fetch_took: Duration) {
        let mut state = self.state.lock();
        if state.waiting.is_empty() && !claims.is_empty() && fetch_took > SLOW_FETCH {
            state.pace.excuse(fetch_took);
        }
        if !state.stopped {
            state.waiting_bytes += claims.iter().map(Claim::size).sum::<usize>();
            state.waiting.extend(claims);
            self.fill_slots(state);
        }
    }

    /// Hands back what the handlers have become too slow for, so that other workers can take it.
    pub fn shed_surplus(&self) {
        let mut state = self.state.lock();
        let now = Instant::now();
        state.pace.advance(now);
        let keep = state.pace.lookahead(self.concurrency) * 2;
        let is_stale = |claim: &Claim| now.saturating_duration_since(claim.fetched_at) >= MAX_WAIT;
        if state.pauses == 0 && state.waiting.front().is_some_and(is_stale) {
            Self::hand_back(state, keep);
        }
    }

    /// Hands back every message that has not started.
    pub fn clear(&self) {
        Self::hand_back(self.state.lock(), 0);
    }

    /// Starts no further message, ever.
    pub fn stop(&self) {
        self.state.lock().stopped = true;
        self.clear();
    }

    /// Starts no message until the guard is dropped.
    pub fn pause(self: &Arc<Self>) -> Paused {
        self.state.lock().pauses += 1;
        Paused(self.clone())
    }

    /// Waits until no handler runs. The pool must be paused.
    pub async fn quiet(&self) {
        self.until(|state| state.running == 0).await;
    }

    /// Takes a slot for a message that is run outside the pool. The pool must be paused.
    pub async fn reserve(self: &Arc<Self>) -> Reserved {
        self.until(|state| {
            let is_free = state.slots < self.concurrency;
            state.slots += usize::from(is_free);
            is_free
        })
        .await;
        Reserved(self.clone())
    }

    pub fn note_unsettled(&self, weight: usize) {
        self.unsettled.fetch_add(weight, Ordering::Relaxed);
    }

    pub fn note_settled(&self, weight: usize) {
        if self.unsettled.fetch_sub(weight, Ordering::Relaxed) >= MAX_BYTES {
            self.room.notify_one();
        }
    }

    async fn until(&self, mut holds: impl FnMut(&mut State) -> bool) {
        loop {
            let ended = self.slot_ended.notified();
            if holds(&mut self.state.lock()) {
                return;
            }
            ended.await;
        }
    }

    fn demand_of(&self, state: &State) -> Option<Demand> {
        let lookahead = state.pace.lookahead(self.concurrency);
        let held = state.waiting.len() + state.running;
        let messages = (self.concurrency + lookahead).saturating_sub(held);
        let is_worthwhile = messages > 0 && (messages >= lookahead / 2 || state.waiting.is_empty());
        let has_room = state.waiting_bytes <= MAX_BYTES / 2
            && self.unsettled.load(Ordering::Relaxed) < MAX_BYTES;
        (is_worthwhile && has_room && state.pauses == 0)
            .then(|| Demand::new(Lane::Main, messages.min(MAX_FETCH), MAX_BYTES / 2))
    }

    fn hand_back(mut state: MutexGuard<State>, keep: usize) {
        let keep = keep.min(state.waiting.len());
        let surplus = state.waiting.split_off(keep);
        state.waiting_bytes -= surplus.iter().map(Claim::size).sum::<usize>();
        drop(state);
        drop(surplus);
    }

    fn fill_slots(self: &Arc<Self>, mut state: MutexGuard<State>) {
        let Some(first) = state.waiting.front().filter(|_| state.pauses == 0) else { return };
        let worker = first.queue().worker.clone();
        let new = state.waiting.len().min(self.concurrency.saturating_sub(state.slots));
        state.slots += new;
        // The token makes a shutdown wait for the slots that are about to be spawned.
        let _spawning = worker.handlers.token();
        drop(state);
        for _ in 0..new {
            worker
                .handlers
                .spawn(worker.overdue.clone().run_until_cancelled_owned(self.clone().slot()));
        }
    }

    async fn slot(self: Arc<Self>) {
        let (mut started, mut took) = (Instant::now(), None);
        let mut turn_began = started;
        while let Some(claim) = self.next(started, took) {
            dispatch(claim).await;
            let ended = Instant::now();
            (took, started) = (Some(ended - started), ended);
            if ended - turn_began > TURN {
                tokio::task::yield_now().await;
                started = Instant::now();
                turn_began = started;
            }
        }
    }

    /// The next message for a slot whose last one `took` so long. `None` ends the slot.
    fn next(&self, now: Instant, took: Option<Duration>) -> Option<Claim> {
        let mut state = self.state.lock();
        if let Some(took) = took {
            state.running -= 1;
            state.pace.record(now, took);
        }
        let is_paused = state.pauses > 0;
        let claim = if is_paused { None } else { state.waiting.pop_front() };
        match &claim {
            Some(claim) => {
                state.running += 1;
                state.waiting_bytes -= claim.size();
            }
            None => state.slots -= 1,
        }
        let has_room_again = state.is_full && self.demand_of(&state).is_some();
        state.is_full &= !has_room_again;
        drop(state);
        if has_room_again {
            self.room.notify_one();
        }
        if is_paused {
            self.slot_ended.notify_waiters();
        }
        claim
    }

    fn resume(self: &Arc<Self>, change: impl FnOnce(&mut State)) {
        let mut state = self.state.lock();
        change(&mut state);
        // A guard can be dropped by a runtime that is shutting down, where nothing can be spawned.
        if tokio::runtime::Handle::try_current().is_ok() {
            self.fill_slots(state);
        }
        self.room.notify_one();
        self.slot_ended.notify_waiters();
    }
}

pub(super) struct Paused(Arc<Pool>);

impl Drop for Paused {
    fn drop(&mut self) {
        self.0.resume(|state| state.pauses -= 1);
    }
}

pub(super) struct Reserved(Arc<Pool>);

impl Drop for Reserved {
    fn drop(&mut self) {
        self.0.resume(|state| state.slots -= 1);
    }
}
