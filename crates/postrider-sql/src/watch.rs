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
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use crate::dialect::{Argument, Connection, Dialect, Row};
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

/// Must be called in the background.
pub fn register<D: Dialect>(store: &Arc<Store<D>>, lease: i64, queue: &str, bell: &Arc<Notify>) {
    let mut registered = store.bells.0.lock();
    registered.bells.entry(queue.into()).or_default().push((lease, Arc::downgrade(bell)));
    if !std::mem::replace(&mut registered.is_watched, true) {
        tokio::spawn(watch(store.clone()));
    }
}

async fn watch<D: Dialect>(store: Arc<Store<D>>) {
    loop {
        let bells = store.bells.living();
        if bells.is_empty() {
            return;
        }
        if let Err(error) = look(&store.database, &bells).await {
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
async fn look<D: Dialect>(database: &D, bells: &HashMap<i64, Weak<Notify>>) -> Result<()> {
    let leases: Vec<_> = bells.keys().copied().collect();
    let mut reader = database.reader().await?;
    let started = Instant::now();
    let outlook = reader.fetch(D::SQL.outlook, &[Argument::Ids(&leases)]).await?;
    drop(reader);
    let cost = started.elapsed();

    let mut next = LOOK_EVERY;
    for row in outlook {
        match u64::try_from(row.integer(1)?) {
            Ok(millis @ 1..) => next = next.min(Duration::from_millis(millis)),
            _ => bells
                .get(&row.integer(0)?)
                .and_then(Weak::upgrade)
                .iter()
                .for_each(|b| b.notify_one()),
        }
    }
    // On a busy database, this keeps the watching to a small share of a core.
    let rest = (cost * 20).min(Duration::from_millis(50)).min(next);
    sleep(rest).await;
    database.changed(next - rest).await
}
