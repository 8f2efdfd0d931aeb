//! Goes through dead letters by their place in the index. A replay is one transaction.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use postrider_core::transport::{DeadCursor, Incoming};
use postrider_core::{Bytes, Envelope, Result};

use crate::columns;
use crate::dialect::{Access, Connection, Dialect, Row};
use crate::query::Argument::{Ids, Integer, Text};
use crate::rows::{self, MAX_BYTES, Placed, Stored};
use crate::store::Store;

pub struct Cursor<D> {
    store: Arc<Store<D>>,
    queue: Arc<str>,
    /// The position and the id of the last letter before the latest page, and of its own last.
    before: [i64; 2],
    after: [i64; 2],
    /// When the newest letter died. One that is replayed and dies again comes later.
    last: i64,
}

impl<D: Dialect> Cursor<D> {
    pub async fn open(store: Arc<Store<D>>, queue: String) -> Result<Self> {
        let name = queue.clone();
        let asking = store.run(Access::Read, |store, connection| {
            Box::pin(async move {
                let sql = "SELECT coalesce(max(_position), -1) FROM {$messages} WHERE _queue = ?1 AND _state = 5";
                connection.number(store.query(sql, &[Text(&name)])).await
            })
        });
        let last = asking.await?;
        Ok(Self { store, queue: queue.into(), before: [0; 2], after: [0; 2], last })
    }
}

#[async_trait]
impl<D: Dialect> DeadCursor for Cursor<D> {
    async fn next(&mut self) -> Result<Vec<Incoming>> {
        let (queue, [position, id], last) = (self.queue.clone(), self.after, self.last);
        let reading = self.store.run(Access::Read, move |store, connection| {
            Box::pin(async move {
                let page = |column, most| {
                    let mut query = store.query("SELECT _position, _id, ", &[]);
                    query.text(column).add(
                        " FROM {$messages} {by_place} WHERE _queue = ?1 AND _state = 5 AND _position BETWEEN ?2 AND ?3 \
                         AND (_position > ?2 OR _id > ?4) ORDER BY _position, _id LIMIT ?5",
                        &[Text(&queue), Integer(position), Integer(last), Integer(id), Integer(most)],
                    );
                    query
                };
                let (mut count, mut bytes) = (0, 0);
                for row in connection.fetch(page("_size", 1024)).await? {
                    count += i64::from(bytes < MAX_BYTES as i64);
                    bytes += row.integer(2)?;
                }
                connection.fetch(page("_envelope", count)).await
            })
        });
        let mut letters = Vec::new();
        self.before = self.after;
        for row in reading.await? {
            self.after = [row.integer(0)?, row.integer(1)?];
            letters.push(Incoming::from_stored(
                self.after[1].cast_unsigned(),
                0,
                Bytes::copy_from_slice(row.bytes(2)?),
            ));
        }
        Ok(letters)
    }

    async fn remove(&mut self, letters: Vec<(u64, Option<Envelope>)>) -> Result<u64> {
        let (queue, span) = (self.queue.clone(), [self.before[0], self.after[0]].map(Integer));
        ensure_columns(
            &self.store,
            letters.iter().filter_map(|(_, again)| again.as_ref()).collect(),
        )
        .await?;
        let stored = |again: Envelope| Stored::new(&again, Some(Duration::ZERO));
        let letters: Vec<_> = letters
            .into_iter()
            .map(|(tag, again)| (tag.cast_signed(), again.map(stored)))
            .collect();
        let removing = self.store.run(Access::Write, move |store, connection| {
            Box::pin(async move {
                const THESE: &str = " {$messages} {by_id} WHERE _queue = ?1 AND _state = 5 AND _position BETWEEN ?2 AND ?3 AND _id ?4 ";
                let ids: Vec<_> = letters.iter().map(|(id, _)| *id).collect();
                let mut lock = store.query("SELECT _id FROM", &[]);
                lock.add(THESE, &[Text(&queue), span[0], span[1], Ids(&ids)]).add("{skip_locked}", &[]);
                let ids = connection.numbers(lock).await?;
                if ids.is_empty() {
                    return Ok(0);
                }
                let locked: HashSet<_> = ids.iter().collect();
                let mut copies = Vec::new();
                for (id, again) in &letters {
                    copies.extend(again.as_ref().filter(|_| locked.contains(id)).map(|message| Placed { queue: &queue, message, key: None }));
                }
                rows::insert(store, connection, &copies).await?;
                let mut delete = store.query("DELETE {from_messages}", &[]);
                delete.add(THESE, &[Text(&queue), span[0], span[1], Ids(&ids)]);
                connection.execute(delete).await
            })
        });
        let removed = removing.await?;
        self.store.bells.ring(&self.queue);
        self.store.database.announce();
        Ok(removed)
    }
}

pub async fn add<D: Dialect>(
    store: &Arc<Store<D>>,
    queue: String,
    letters: &[Envelope],
) -> Result<()> {
    ensure_columns(store, letters.iter().collect()).await?;
    let letters: Vec<_> = letters.iter().map(|letter| Stored::new(letter, None)).collect();
    let adding = store.run(Access::Write, |store, connection| {
        Box::pin(async move {
            let rows: Vec<_> = letters
                .iter()
                .map(|message| Placed { queue: &queue, message, key: None })
                .collect();
            rows::insert(store, connection, &rows).await
        })
    });
    adding.await
}

async fn ensure_columns<D: Dialect>(
    store: &Arc<Store<D>>,
    envelopes: Vec<&Envelope>,
) -> Result<()> {
    for envelope in envelopes {
        for cell in &envelope.columns {
            columns::ensure(store, &cell.column).await?;
        }
    }
    Ok(())
}
