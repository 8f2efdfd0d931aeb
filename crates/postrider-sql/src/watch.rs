//! Wakes idle subscriptions.
//!
//! A publish from this process rings them directly. For the rest (other processes, delays that
//! end, leases that run out), one task asks about all of them in one query whenever the database
//! has changed.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use postrider_core::transport::{Lane, Throttle};
use postrider_core::{ErrorKind, Result};
use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use crate::dialect::{Access, Connection, Dialect, Row};
use crate::query::Argument;
use crate::rows::{READY_AT, ranks};
use crate::store::Store;

/// The longest between two looks, in case the clock is set or a change goes unnoticed.
const LOOK_EVERY: Duration = Duration::from_secs(1);

/// How many looks follow each other with no rest, after one that was of use.
const QUICK_LOOKS: u8 = 4;

/// The longest that a busy subscription goes without seeing to delays and leases.
const UPKEEP_EVERY: Duration = Duration::from_millis(100);

/// What one subscription waits on.
#[derive(Default)]
pub struct Bell {
    rung: Notify,
    upkeep: Mutex<Throttle>,
}

impl Bell {
    pub fn ring(&self) {
        self.rung.notify_one();
    }

    pub async fn heard(&self) {
        self.rung.notified().await;
    }

    /// Whether it is time to see to delays and leases, which the caller then does.
    pub fn take_upkeep(&self) -> bool {
        self.upkeep.lock().admits(UPKEEP_EVERY)
    }
}

#[derive(Default)]
pub struct Bells(Mutex<Registered>);

#[derive(Default)]
struct Registered {
    /// By queue, each with its lease.
    bells: HashMap<String, Vec<(i64, Weak<Bell>)>>,
    is_watched: bool,
    /// Since the last look: whether this process has rung a bell itself, and whether someone has
    /// taken all that there was.
    has_rung: bool,
    has_caught_up: bool,
}

impl Bells {
    pub fn ring(&self, queue: &str) {
        let mut registered = self.0.lock();
        registered.has_rung |= registered.bells.contains_key(queue);
        let bells = registered.bells.get(queue).into_iter().flatten();
        bells.filter_map(|(_, bell)| bell.upgrade()).for_each(|bell| bell.ring());
    }

    pub fn note_caught_up(&self) {
        self.0.lock().has_caught_up = true;
    }

    /// Whether someone has just had messages from another process, and is waiting for more.
    fn take_eagerness(&self) -> bool {
        let mut registered = self.0.lock();
        std::mem::take(&mut registered.has_caught_up) & !std::mem::take(&mut registered.has_rung)
    }

    /// The bells whose subscriptions live. If there are none, the watcher is marked as gone.
    fn living(&self) -> Vec<(i64, Weak<Bell>)> {
        let mut registered = self.0.lock();
        registered.bells.retain(|_, bells| {
            bells.retain(|(_, bell)| bell.strong_count() > 0);
            !bells.is_empty()
        });
        registered.is_watched = !registered.bells.is_empty();
        registered.bells.values().flatten().cloned().collect()
    }
}

pub fn register<D: Dialect>(
    background: &Handle,
    store: &Arc<Store<D>>,
    lease: i64,
    queue: &str,
    bell: &Arc<Bell>,
) {
    let mut registered = store.bells.0.lock();
    registered.bells.entry(queue.into()).or_default().push((lease, Arc::downgrade(bell)));
    if !std::mem::replace(&mut registered.is_watched, true) {
        background.spawn(watch(store.clone()));
    }
}

async fn watch<D: Dialect>(store: Arc<Store<D>>) {
    let mut quick_looks = 0_u8;
    loop {
        quick_looks =
            if store.bells.take_eagerness() { QUICK_LOOKS } else { quick_looks.saturating_sub(1) };
        let bells = store.bells.living();
        if bells.is_empty() {
            return;
        }
        if let Err(error) = look(&store, &bells, quick_looks > 0).await {
            // The subscriptions find out for themselves, and the runtime logs it.
            bells.iter().filter_map(|(_, bell)| bell.upgrade()).for_each(|bell| bell.ring());
            if error.kind() == ErrorKind::Closed {
                return;
            }
            sleep(LOOK_EVERY).await;
        }
    }
}

/// Rings those that have something to take, and waits until that may have changed.
async fn look<D: Dialect>(
    store: &Arc<Store<D>>,
    bells: &[(i64, Weak<Bell>)],
    is_eager: bool,
) -> Result<()> {
    const OUTLOOK: &str = "SELECT id, \
        coalesce((SELECT min(_position) FROM {$messages} WHERE _queue = mine.queue AND _state = 2), -1), \
        coalesce((SELECT min(_position) FROM {$messages} WHERE _queue = mine.queue AND _state = 3) - {now}, 60000), \
        coalesce((SELECT min(expires_at) FROM {$leases} WHERE queue = mine.queue AND id <> mine.id) - {now}, 60000) \
        FROM {$leases} mine WHERE id ?1";
    let (leases, started): (Vec<_>, _) =
        (bells.iter().map(|(lease, _)| *lease).collect(), Instant::now());
    let asking = store.run(Access::Read, |store, connection| {
        Box::pin(
            async move { connection.fetch(store.query(OUTLOOK, &[Argument::Ids(&leases)])).await },
        )
    });
    let mut waits = HashMap::new();
    for row in asking.await? {
        let has_ready = (READY_AT..=READY_AT + ranks(Lane::Main)[1]).contains(&row.integer(1)?);
        let until_upkeep = u64::try_from(row.integer(2)?.min(row.integer(3)?)).unwrap_or(0);
        waits.insert(row.integer(0)?, (has_ready, Duration::from_millis(until_upkeep)));
    }
    let cost = started.elapsed();

    let mut next = LOOK_EVERY;
    for (lease, bell) in bells {
        // One whose lease is gone is rung too, to find that out.
        let (has_ready, until_upkeep) = waits.get(lease).copied().unwrap_or_default();
        let Some(bell) = bell.upgrade() else { continue };
        if until_upkeep.is_zero() {
            *bell.upkeep.lock() = Throttle::default();
        } else {
            next = next.min(until_upkeep);
        }
        if has_ready || until_upkeep.is_zero() {
            bell.ring();
        }
    }
    // On a busy database, this keeps the watching to a small share of a core.
    let rest = if is_eager {
        Duration::ZERO
    } else {
        (cost * 20).min(Duration::from_millis(50)).min(next)
    };
    if !rest.is_zero() {
        sleep(rest).await;
    }
    store.database.changed(next - rest).await
}
