//! Wakes idle subscriptions.
//!
//! A publish from this process rings them directly. For the rest (other processes, delays that
//! end, leases that run out), one task asks about all of them in one query whenever the database
//! has changed.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use postrider_core::{ErrorKind, Result};
use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use crate::dialect::{Access, Connection, Dialect, Row};
use crate::query::Argument;
use crate::store::Store;

/// The longest between two looks, in case the clock is set or a change goes unnoticed.
const LOOK_EVERY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Bells(Mutex<Registered>);

#[derive(Default)]
struct Registered {
    /// By queue, each with its lease.
    bells: HashMap<String, Vec<(i64, Weak<Notify>)>>,
    is_watched: bool,
}

impl Bells {
    pub fn ring(&self, queue: &str) {
        let registered = self.0.lock();
        let bells = registered.bells.get(queue).into_iter().flatten();
        bells.filter_map(|(_, bell)| bell.upgrade()).for_each(|bell| bell.notify_one());
    }

    /// The bells whose subscriptions live. If there are none, the watcher is marked as gone.
    fn living(&self) -> HashMap<i64, Weak<Notify>> {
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
    bell: &Arc<Notify>,
) {
    let mut registered = store.bells.0.lock();
    registered.bells.entry(queue.into()).or_default().push((lease, Arc::downgrade(bell)));
    if !std::mem::replace(&mut registered.is_watched, true) {
        background.spawn(watch(store.clone()));
    }
}

async fn watch<D: Dialect>(store: Arc<Store<D>>) {
    loop {
        let bells = store.bells.living();
        if bells.is_empty() {
            return;
        }
        if let Err(error) = look(&store, &bells).await {
            // The subscriptions find out for themselves, and the runtime logs it.
            bells.values().filter_map(Weak::upgrade).for_each(|bell| bell.notify_one());
            if error.kind() == ErrorKind::Closed {
                return;
            }
            sleep(LOOK_EVERY).await;
        }
    }
}

/// Rings those that have something to take, and waits until that may have changed.
async fn look<D: Dialect>(store: &Arc<Store<D>>, bells: &HashMap<i64, Weak<Notify>>) -> Result<()> {
    const OUTLOOK: &str = "SELECT id, \
        coalesce((SELECT min(_position) FROM {$messages} WHERE _queue = mine.queue AND _state = 2), 100), \
        coalesce((SELECT min(_position) FROM {$messages} WHERE _queue = mine.queue AND _state = 3) - {now}, 60000), \
        coalesce((SELECT min(expires_at) FROM {$leases} WHERE queue = mine.queue AND id <> mine.id) - {now}, 60000) \
        FROM {$leases} mine WHERE id ?1";
    let (leases, started): (Vec<_>, _) = (bells.keys().copied().collect(), Instant::now());
    let asking = store.run(Access::Read, |store, connection| {
        Box::pin(
            async move { connection.fetch(store.query(OUTLOOK, &[Argument::Ids(&leases)])).await },
        )
    });
    let mut waits = HashMap::new();
    for row in asking.await? {
        let wait = if row.integer(1)? < 100 { 0 } else { row.integer(2)?.min(row.integer(3)?) };
        waits.insert(row.integer(0)?, u64::try_from(wait).unwrap_or(0));
    }
    let cost = started.elapsed();

    let mut next = LOOK_EVERY;
    for (lease, bell) in bells {
        // One whose lease is gone is rung too, to find that out.
        match waits.get(lease) {
            Some(&millis) if millis > 0 => next = next.min(Duration::from_millis(millis)),
            _ => bell.upgrade().iter().for_each(|bell| bell.notify_one()),
        }
    }
    // On a busy database, this keeps the watching to a small share of a core.
    let rest = (cost * 20).min(Duration::from_millis(50)).min(next);
    sleep(rest).await;
    store.database.changed(next - rest).await
}
