mod counts;
mod dead;
pub mod estimate;
pub mod settings;
mod workers;

use async_trait::async_trait;
use postrider_core::transport::{
    Admin, Binding, DeadCursor, Finding, Incoming, MessageState, QueueCounts,
};
use postrider_core::{Bytes, Envelope, Result};

use crate::dialect::{Access, Connection, Dialect, Row};
use crate::query::Argument::{Ids, Integer, Text};
use crate::transport::SqlTransport;

/// The most rows that one transaction deletes, so that it holds up no worker for long.
const PURGE_ROWS: u64 = 8192;

#[async_trait]
impl<D: Dialect> Admin for SqlTransport<D> {
    async fn queues(&self) -> Result<Vec<(String, QueueCounts)>> {
        self.0.run(Access::Read, |store, connection| Box::pin(counts::all(store, connection))).await
    }

    async fn counts(&self, queue: &str) -> Result<QueueCounts> {
        let queue = self.stored(queue);
        let counting = self.0.run(Access::Read, |store, connection| {
            Box::pin(async move { counts::one(store, connection, &queue, false).await })
        });
        counting.await
    }

    async fn bindings(&self) -> Result<Vec<(String, Binding)>> {
        self.0
            .run(Access::Read, |store, connection| {
                Box::pin(crate::publish::bindings(store, connection))
            })
            .await
    }

    async fn unbind(&self, queue: &str, binding: &Binding) -> Result<()> {
        let sql = "DELETE FROM {$bindings} WHERE exchange = ?1 AND pattern = ?2 AND queue = ?3";
        self.write(
            sql,
            vec![self.stored(&binding.exchange), binding.pattern.clone(), self.stored(queue)],
        )
        .await
    }

    async fn waiting(
        &self,
        queue: &str,
        is_delayed: bool,
        skip: usize,
        limit: usize,
    ) -> Result<Vec<Envelope>> {
        let queue = self.stored(queue);
        let [limit, mut skip] = [limit, skip].map(|count| count.min(u32::MAX as usize) as i64);
        let conditions: &[_] = if is_delayed { &[DELAYED] } else { &[READY, DUE] };
        let reading = self.0.run(Access::Read, move |store, connection| {
            Box::pin(async move {
                let mut rows = Vec::new();
                // Each is one range of the index.
                for condition in conditions {
                    let range = |select| {
                        let mut query = store.query(select, &[]);
                        query.add(
                            " FROM {$messages} {by_place} WHERE _queue = ?1 AND ",
                            &[Text(&queue)],
                        );
                        query.add(condition, &[]);
                        query
                    };
                    let (mut page, more) = (range("SELECT _envelope"), limit - rows.len() as i64);
                    page.add(
                        " ORDER BY _position, _id LIMIT ?1 OFFSET ?2",
                        &[Integer(more), Integer(skip)],
                    );
                    rows.extend(connection.fetch(page).await?);
                    skip = match rows.is_empty() && skip > 0 && more > 0 {
                        true => (skip - connection.number(range("SELECT count(*)")).await?).max(0),
                        false => 0,
                    };
                }
                Ok(rows)
            })
        });
        let read = |bytes| Incoming::from_stored(0, 0, Bytes::copy_from_slice(bytes)).envelope;
        reading.await?.iter().map(|row| row.bytes(0).map(read)).collect()
    }

    async fn dead_letters(&self, queue: &str) -> Result<Box<dyn DeadCursor>> {
        Ok(Box::new(dead::Cursor::open(self.0.clone(), self.stored(queue)).await?))
    }

    async fn add_dead_letters(&self, queue: &str, letters: &[Envelope]) -> Result<()> {
        dead::add(&self.0, self.stored(queue), letters).await
    }

    async fn purge(&self, queue: &str, state: MessageState, most: u64) -> Result<u64> {
        const PICK: &str = "SELECT {row} FROM {$messages} {by_place} WHERE _queue = ?1 AND";
        const DELETE: &str = "DELETE {from_messages} {$messages} {by_id} WHERE ";
        let (queue, most) = (self.stored(queue), Integer(most.min(PURGE_ROWS).cast_signed()));
        let conditions: &[_] = match state {
            MessageState::Ready => &[READY, DUE],
            MessageState::Delayed => &[DELAYED],
            MessageState::Dead => &[DEAD],
        };
        let purging = self.0.run(Access::Write, move |store, connection| {
            Box::pin(async move {
                for condition in conditions {
                    let pick = format!(
                        "{PICK} {condition} ORDER BY _position, _id LIMIT ?2 {{lock_range}}"
                    );
                    let (arguments, mut ids) = ([Text(&queue), most], Vec::new());
                    if D::SYNTAX.takes_by_id {
                        ids = connection.numbers(store.query(&pick, &arguments)).await?;
                    }
                    let mut delete = store.query(DELETE, &[]);
                    match (D::SYNTAX.takes_by_id, &ids[..]) {
                        (true, []) => continue,
                        (true, ids) => delete.add("_id ?1 AND ", &[Ids(ids)]).add(condition, &[]),
                        (false, _) => {
                            delete.add("{row} = ANY(ARRAY(", &[]).add(&pick, &arguments).text("))")
                        }
                    };
                    if let deleted @ 1.. = connection.execute(delete).await? {
                        return Ok(deleted);
                    }
                }
                Ok(0)
            })
        });
        purging.await
    }

    async fn set_paused(&self, queue: &str, is_paused: bool) -> Result<()> {
        let sql = match is_paused {
            true => "{insert_new} {$paused} (queue) VALUES (?1) {if_new}",
            false => "DELETE FROM {$paused} WHERE queue = ?1",
        };
        self.write(sql, vec![self.stored(queue)]).await
    }

    async fn paused(&self, queues: &[String]) -> Result<Vec<bool>> {
        let paused = self
            .0
            .run(Access::Read, |store, connection| Box::pin(counts::paused(store, connection)))
            .await?;
        Ok(queues.iter().map(|queue| paused.contains(queue)).collect())
    }

    async fn check_in(&self, id: &str, record: &[u8]) -> Result<()> {
        workers::check_in(&self.0, self.stored(id), record.into()).await
    }

    async fn workers(&self) -> Result<Vec<Bytes>> {
        workers::records(&self.0).await
    }

    async fn diagnose(&self) -> Result<Vec<Finding>> {
        self.0
            .run(Access::Read, |store, connection| Box::pin(settings::check(store, connection)))
            .await
    }
}

const READY: &str = "_state = 2";
/// A message whose delay is over counts as ready, though no worker has moved it yet.
const DUE: &str = "_state = 3 AND _position <= {now}";
const DELAYED: &str = "_state = 3 AND _position > {now}";
const RUNNING: &str = "_state = 4";
const DEAD: &str = "_state = 5";

impl<D: Dialect> SqlTransport<D> {
    fn stored(&self, name: &str) -> String {
        self.0.tables.namespace.qualify(name)
    }

    async fn write(&self, sql: &'static str, texts: Vec<String>) -> Result<()> {
        let writing = self.0.run(Access::Write, move |store, connection| {
            Box::pin(async move {
                let arguments: Vec<_> = texts.iter().map(|text| Text(text)).collect();
                connection.execute(store.query(sql, &arguments)).await.map(drop)
            })
        });
        writing.await
    }
}
