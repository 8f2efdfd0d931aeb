//! The messages that a queue has fetched, and the slots that work through them.
//!
//! A slot is a task that takes one message or batch after another until none waits. A busy queue
//! thus spawns nothing for each message, and an idle one has no slots. Where a batch must fill or a
//! rate limit must pass, one slot is the lookout and waits for that.

mod meter;
mod pace;
mod stock;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use metrics::Histogram;
use parking_lot::{Mutex, MutexGuard};
use postrider_core::transport::{Demand, Lane, Window};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use self::stock::{MAX_WAITING_BYTES, Stock};
use super::dispatch::dispatch;
use super::session::Claim;

/// The most that one fetch asks for.
const MAX_FETCH: usize = 4096;

/// Nothing is fetched while this many bytes wait for their settlement.
const MAX_UNSETTLED: usize = 16 << 20;

const SLOW_FETCH: Duration = Duration::from_millis(50);

/// A slot whose handlers never wait lets other tasks run this often.
const TURN: Duration = Duration::from_micros(500);

/// This many slots are taken to keep a core at work.
const SLOTS_FOR_A_CORE: usize = 4;

/// How a queue's messages are started.
#[derive(Clone, Copy)]
pub(super) struct Flow {
    pub concurrency: usize,
    /// A batch's size, and how long it waits to fill.
    pub batch: Option<(usize, Duration)>,
    pub rate_limit: Option<(u32, Duration)>,
}

/// What a slot runs at once.
pub(super) enum Work {
    One(Claim),
    Batch(Vec<Claim>),
}

/// What a pool is doing.
pub(super) struct Load {
    pub concurrency: usize,
    pub running: usize,
    /// The runs that have gone on for longer than they may.
    pub stuck: usize,
    pub is_paused: bool,
}

pub(super) struct Pool {
    state: Mutex<State>,
    /// The weight of the results that the server has not confirmed.
    unsettled: AtomicUsize,
    /// Whether short runs had slots enough to fill every core, when the last messages came.
    is_crowded: AtomicBool,
    /// Rung when there may be room for a fetch, or the flow has changed.
    pub room: Notify,
    /// Rung for all when a slot ends while the pool is suspended.
    slot_ended: Notify,
    /// Rung when the lookout has to look again.
    news: Notify,
    durations: Histogram,
}

struct State {
    stock: Stock,
    slots: usize,
    has_lookout: bool,
    /// When the run in each seat began. A slot keeps its seat until it ends.
    seats: Vec<Option<Instant>>,
    free_seats: Vec<usize>,
    /// They make way for suspects.
    suspensions: usize,
    /// Whether each [`Holder`] has paused it.
    holders: [bool; 2],
    is_stopped: bool,
    /// Whether the fetcher waits for `room`.
    is_full: bool,
}

/// Who pauses a queue. Neither ends the other's pause.
#[derive(Clone, Copy)]
pub(super) enum Holder {
    Program,
    Operator,
}

struct Slot {
    seat: usize,
    is_lookout: bool,
    /// How many messages its last run had.
    messages: usize,
}

enum Step {
    Run(Work),
    WaitUntil(Instant),
    End,
}

impl Work {
    pub fn claims(&self) -> &[Claim] {
        match self {
            Self::One(claim) => std::slice::from_ref(claim),
            Self::Batch(claims) => claims,
        }
    }
}

impl Pool {
    pub fn new(flow: Flow, durations: Histogram) -> Self {
        let (slots, has_lookout, seats, free_seats, suspensions, holders, is_stopped, is_full) =
            Default::default();
        let stock = Stock::new(flow);
        let state = State {
            stock,
            slots,
            has_lookout,
            seats,
            free_seats,
            suspensions,
            holders,
            is_stopped,
            is_full,
        };
        let (unsettled, is_crowded, room, slot_ended, news) = Default::default();
        Self { state: Mutex::new(state), unsettled, is_crowded, room, slot_ended, news, durations }
    }

    /// How many messages the queue should hold, and what to fetch now if it is worth a trip.
    pub fn demand(&self) -> (Window, Option<Demand>) {
        let (mut state, now) = (self.state.lock(), Instant::now());
        state.stock.pace.advance(now);
        let demand = self.demand_of(&state, now);
        state.is_full = demand.is_none();
        (state.stock.window(now), demand)
    }

    /// Whether what the queue wants may change by itself.
    pub fn is_busy(&self) -> bool {
        let stock = &self.state.lock().stock;
        !stock.waiting().is_empty() || stock.lookahead() > 0
    }

    pub fn is_crowded(&self) -> bool {
        self.is_crowded.load(Ordering::Relaxed)
    }

    pub fn is_paused(&self) -> bool {
        self.state.lock().is_paused()
    }

    /// A run is stuck once it has taken longer than `limit`.
    pub fn load(&self, limit: Duration) -> Load {
        let state = self.state.lock();
        let State { stock, seats, .. } = &*state;
        let stuck = seats.iter().flatten().filter(|began| began.elapsed() > limit).count();
        Load {
            concurrency: stock.flow.concurrency,
            running: stock.running,
            stuck,
            is_paused: state.is_paused(),
        }
    }

    /// Adds fetched messages. If the pool takes none they are dropped, which hands them back.
    pub fn push(self: &Arc<Self>, claims: Vec<Claim>, fetch_took: Duration) {
        let mut state = self.state.lock();
        if state.stock.waiting().is_empty() && !claims.is_empty() && fetch_took > SLOW_FETCH {
            state.stock.pace.excuse(fetch_took);
        }
        if !state.is_stopped && !state.is_paused() {
            state.stock.add(claims);
            self.fill_slots(state);
        }
    }

    /// Hands back what the handlers have become too slow for, so that other workers can take it.
    pub fn shed_surplus(&self) {
        let (mut state, now) = (self.state.lock(), Instant::now());
        state.stock.pace.advance(now);
        if let Some(keep) = state.stock.worth_keeping(now).filter(|_| state.suspensions == 0) {
            self.hand_back(state, keep);
        }
    }

    /// Hands back every message that has not started.
    pub fn clear(&self) {
        self.hand_back(self.state.lock(), 0);
    }

    /// Starts no further message, ever, but for a batch that was filling.
    pub fn stop(&self) {
        let mut state = self.state.lock();
        if !std::mem::replace(&mut state.is_stopped, true) {
            let flushes = state.has_lookout && state.stock.flow.batch.is_some();
            let keep = if flushes { state.stock.unit() } else { 0 };
            self.hand_back(state, keep);
        }
    }

    /// Hands back what has not started and takes no more, or takes messages again. Returns whether
    /// the holder has changed its mind.
    pub fn set_paused(&self, holder: Holder, is_paused: bool) -> bool {
        let mut state = self.state.lock();
        let is_news =
            std::mem::replace(&mut state.holders[holder as usize], is_paused) != is_paused;
        if is_news {
            self.hand_back(state, if is_paused { 0 } else { usize::MAX });
            self.room.notify_one();
        }
        is_news
    }

    pub fn set_concurrency(self: &Arc<Self>, concurrency: usize) {
        self.change(|state| state.stock.flow.concurrency = concurrency);
    }

    /// Starts no message until the guard is dropped.
    pub fn suspend(self: &Arc<Self>) -> Suspended {
        self.state.lock().suspensions += 1;
        self.news.notify_one();
        Suspended(self.clone())
    }

    /// Waits until no handler runs. The pool must be suspended.
    pub async fn quiet(&self) {
        self.until(|state| state.stock.runs == 0).await;
    }

    /// Takes a slot for a message that is run outside the pool. The pool must be suspended.
    pub async fn reserve(self: &Arc<Self>) -> Reserved {
        self.until(|state| {
            let is_free = state.slots < state.stock.flow.concurrency;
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
        if self.unsettled.fetch_sub(weight, Ordering::Relaxed) >= MAX_UNSETTLED {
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

    fn demand_of(&self, state: &State, now: Instant) -> Option<Demand> {
        let is_open =
            state.suspensions == 0 && self.unsettled.load(Ordering::Relaxed) < MAX_UNSETTLED;
        let messages = state.stock.shortfall(now).filter(|_| is_open)?;
        Some(Demand::new(Lane::Main, messages.min(MAX_FETCH), MAX_WAITING_BYTES))
    }

    fn hand_back(&self, mut state: MutexGuard<State>, keep: usize) {
        let surplus = state.stock.surplus(keep);
        drop(state);
        drop(surplus);
        self.news.notify_one();
    }

    fn fill_slots(self: &Arc<Self>, mut state: MutexGuard<State>) {
        let Some(first) = state.stock.waiting().front().filter(|_| state.suspensions == 0) else {
            return;
        };
        if state.has_lookout {
            return self.news.notify_one();
        }
        let (worker, is_lookout) = (first.queue().worker.clone(), state.stock.is_gated());
        let wanted = if is_lookout { 1 } else { state.stock.waiting().len() };
        let new = wanted.min(state.stock.flow.concurrency.saturating_sub(state.slots));
        (state.slots, state.has_lookout) = (state.slots + new, is_lookout && new > 0);
        let cores = worker.runtime.metrics().num_workers();
        let is_crowded = state.slots >= cores * SLOTS_FOR_A_CORE && state.stock.pace.is_brisk();
        self.is_crowded.store(is_crowded, Ordering::Relaxed);
        let seats: Vec<_> = (0..new).map(|_| state.take_seat()).collect();
        // The token makes a shutdown wait for the slots that are about to be spawned.
        let _spawning = worker.handlers.token();
        drop(state);
        for seat in seats {
            let slot = self.clone().slot(Slot { seat, is_lookout, messages: 0 });
            worker
                .handlers
                .spawn_on(worker.overdue.clone().run_until_cancelled_owned(slot), &worker.runtime);
        }
    }

    async fn slot(self: Arc<Self>, mut slot: Slot) {
        let (mut now, mut took) = (Instant::now(), None);
        let mut turn_began = now;
        loop {
            match self.next(&mut slot, now, took.take()) {
                Step::Run(work) => dispatch(work).await,
                Step::WaitUntil(ready_at) => drop(timeout_at(ready_at, self.news.notified()).await),
                Step::End => return,
            }
            let ended = Instant::now();
            (took, now) = ((!slot.is_lookout).then(|| ended - now), ended);
            took.into_iter().for_each(|took| self.durations.record(took));
            if ended - turn_began > TURN {
                tokio::task::yield_now().await;
                now = Instant::now();
                turn_began = now;
            }
        }
    }

    /// What a slot is to do, whose last run `took` so long.
    fn next(self: &Arc<Self>, slot: &mut Slot, now: Instant, took: Option<Duration>) -> Step {
        let mut state = self.state.lock();
        if let Some(took) = took {
            state.stock.finish(now, took, slot.messages);
        }
        state.has_lookout &= !std::mem::take(&mut slot.is_lookout);
        let is_suspended = state.suspensions > 0;
        let may_run = !is_suspended && state.slots <= state.stock.flow.concurrency;
        let step = match state.stock.ready_at(now, state.is_stopped).filter(|_| may_run) {
            Some(ready_at) if ready_at <= now => {
                state.stock.start(now).map_or(Step::End, Step::Run)
            }
            Some(ready_at) if !state.has_lookout && !state.is_stopped => Step::WaitUntil(ready_at),
            _ => Step::End,
        };
        state.seats[slot.seat] = matches!(step, Step::Run(_)).then_some(now);
        match &step {
            Step::Run(work) => slot.messages = work.claims().len(),
            Step::WaitUntil(_) => (state.has_lookout, slot.is_lookout) = (true, true),
            Step::End => {
                state.slots -= 1;
                state.free_seats.push(slot.seat);
            }
        }
        let has_room_again = state.is_full && self.demand_of(&state, now).is_some();
        state.is_full &= !has_room_again;
        if state.stock.is_gated() && matches!(step, Step::Run(_)) {
            self.fill_slots(state);
        } else {
            drop(state);
        }
        if has_room_again {
            self.room.notify_one();
        }
        if is_suspended {
            self.slot_ended.notify_waiters();
        }
        step
    }

    fn change(self: &Arc<Self>, change: impl FnOnce(&mut State)) {
        let mut state = self.state.lock();
        change(&mut state);
        self.fill_slots(state);
        self.room.notify_one();
        self.slot_ended.notify_waiters();
    }
}

impl State {
    fn is_paused(&self) -> bool {
        self.holders.contains(&true)
    }

    fn take_seat(&mut self) -> usize {
        self.free_seats.pop().unwrap_or_else(|| {
            self.seats.push(None);
            self.seats.len() - 1
        })
    }
}

pub(super) struct Suspended(Arc<Pool>);

impl Drop for Suspended {
    fn drop(&mut self) {
        self.0.change(|state| state.suspensions -= 1);
    }
}

pub(super) struct Reserved(Arc<Pool>);

impl Drop for Reserved {
    fn drop(&mut self) {
        self.0.change(|state| state.slots -= 1);
    }
}
