//! A reply queue is no more than an address in the rows of its replies.
//!
//! Its caller deletes those that it has read, a little later and many at a time. Whoever replies
//! deletes those that have expired, which is how a dead caller's go.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use postrider_core::transport::{Incoming, Outgoing, ReplyQueue, background};
use postrider_core::{Destination, Envelope, Result, Text};
use tokio::time::sleep;

use crate::dialect::{Access, Connection, Dialect, Row};
use crate::query::Argument::{Bytes, Ids, Integer};
use crate::store::{Store, millis};
use crate::watch::{self, Bell};

const DELETE_AFTER: Duration = Duration::from_millis(100);
const SWEEP_EVERY: Duration = Duration::from_secs(1);
const ROWS_AT_ONCE: usize = 256;

pub struct SqlReplyQueue<D> {
    store: Arc<Store<D>>,
    address: Text,
    bell: Arc<Bell>,
    read: Arc<Mutex<Read>>,
}

/// The rows that have been read and are still there. Ids do not commit in order, so the highest
/// would not do.
#[derive(Default)]
struct Read {
    ids: Vec<i64>,
    is_deleting: bool,
}

impl<D: Dialect> SqlReplyQueue<D> {
    pub fn open(store: Arc<Store<D>>, address: &str) -> Result<Self> {
        let bell = Arc::<Bell>::default();
        // It has no lease, so it is rung whenever the database has changed.
        watch::register(background()?, &store, 0, address, &bell);
        Ok(Self { store, address: address.into(), bell, read: Arc::default() })
    }
}

#[async_trait]
impl<D: Dialect> ReplyQueue for SqlReplyQueue<D> {
    async fn receive(&mut self) -> Result<Vec<Envelope>> {
        self.bell.heard().await;
        let (address, mut known) = (self.address.clone(), self.read.lock().ids.clone());
        // Some databases have no empty list.
        known.push(0);
        let reading = self.store.run(Access::Read, move |store, connection| {
            Box::pin(async move {
                let sql = "SELECT id, envelope FROM {$replies} WHERE address = ?1 AND NOT (id ?2) LIMIT ?3";
                let arguments = [Bytes(address.as_bytes()), Ids(&known), Integer(ROWS_AT_ONCE as i64)];
                connection.fetch(store.query(sql, &arguments)).await
            })
        });
        let rows = reading.await?;
        if rows.len() == ROWS_AT_ONCE {
            self.bell.ring();
        }
        let (mut replies, mut read) = (Vec::new(), self.read.lock());
        for row in &rows {
            read.ids.push(row.integer(0)?);
            replies.push(Incoming::from_stored(0, 0, row.bytes(1)?.to_vec().into()).envelope);
        }
        if !rows.is_empty() {
            self.store.bells.note_caught_up();
            if !std::mem::replace(&mut read.is_deleting, true) {
                background()?.spawn(delete(
                    self.store.clone(),
                    self.address.clone(),
                    self.read.clone(),
                ));
            }
        }
        Ok(replies)
    }
}

async fn delete<D: Dialect>(store: Arc<Store<D>>, address: Text, read: Arc<Mutex<Read>>) {
    loop {
        sleep(DELETE_AFTER).await;
        let (address, ids) = (address.clone(), read.lock().ids.clone());
        let count = ids.len();
        let deleting = store.run(Access::Write, |store, connection| {
            Box::pin(async move {
                let sql = "DELETE FROM {$replies} WHERE address = ?1 AND id ?2";
                connection.execute(store.query(sql, &[Bytes(address.as_bytes()), Ids(&ids)])).await
            })
        });
        // If it fails they are read again, which does no harm, or else they expire.
        let _ = deleting.await;
        let mut read = read.lock();
        read.ids.drain(..count);
        read.is_deleting = !read.ids.is_empty();
        if !read.is_deleting {
            return;
        }
    }
}

pub async fn reply<D: Dialect>(store: &Arc<Store<D>>, batch: &[Outgoing]) -> Result<()> {
    let rows = batch.iter().map(|Outgoing { envelope, .. }| {
        let (Destination::Queue(address) | Destination::Exchange(address)) =
            &envelope.route.destination;
        (
            address.clone(),
            millis(envelope.properties.expiration.unwrap_or_default()),
            envelope.to_bytes(),
        )
    });
    let rows: Vec<_> = rows.collect();
    let inserting = store.run(Access::Write, |store, connection| {
        Box::pin(async move {
            for rows in rows.chunks(ROWS_AT_ONCE) {
                let mut query = store
                    .query("INSERT INTO {$replies} (address, expires_at, envelope) VALUES ", &[]);
                query.each(",", rows, |query, (address, keep_for, envelope)| {
                    query.add(
                        "(?1, {now} + ?2, ?3)",
                        &[Bytes(address.as_bytes()), Integer(*keep_for), Bytes(envelope)],
                    );
                });
                connection.execute(query).await?;
            }
            Ok(rows)
        })
    });
    inserting.await?.iter().for_each(|(address, ..)| store.bells.ring(address));
    store.database.announce();
    sweep_soon(store);
    Ok(())
}

/// Has expired replies deleted, for as long as there are any replies.
pub fn sweep_soon<D: Dialect>(store: &Arc<Store<D>>) {
    let (was_sweeping, _) = std::mem::replace(&mut *store.is_sweeping.lock(), (true, true));
    let (false, Ok(background)) = (was_sweeping, background()) else { return };
    let store = Arc::downgrade(store);
    background.spawn(async move {
        loop {
            sleep(SWEEP_EVERY).await;
            let Some(store) = store.upgrade() else { return };
            store.is_sweeping.lock().1 = false;
            // After an error, the next reply or the next worker to start sees to it.
            let are_left = sweep(&store).await.unwrap_or(false);
            let (is_sweeping, is_asked) = &mut *store.is_sweeping.lock();
            *is_sweeping = are_left || *is_asked;
            if !*is_sweeping {
                return;
            }
        }
    });
}

/// Returns whether there were any replies.
async fn sweep<D: Dialect>(store: &Arc<Store<D>>) -> Result<bool> {
    let looking = store.run(Access::Read, |store, connection| {
        let sql = "SELECT min(expires_at) - {now} FROM {$replies} HAVING count(*) > 0";
        Box::pin(connection.numbers(store.query(sql, &[])))
    });
    let Some(time_left) = looking.await?.pop() else { return Ok(false) };
    if time_left <= 0 {
        let deleting = store.run(Access::Write, |store, connection| {
            Box::pin(
                connection
                    .execute(store.query("DELETE FROM {$replies} WHERE expires_at <= {now}", &[])),
            )
        });
        deleting.await?;
    }
    Ok(true)
}
