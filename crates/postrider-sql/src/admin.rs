use async_trait::async_trait;
use postrider_core::transport::{Admin, Incoming, QueueCounts};
use postrider_core::{Bytes, Envelope, Result};

use crate::dialect::{Access, Connection, Dialect, Row};
use crate::query::Argument::{Integer, Text};
use crate::transport::SqlTransport;

#[async_trait]
impl<D: Dialect> Admin for SqlTransport<D> {
    async fn counts(&self, queue: &str) -> Result<QueueCounts> {
        let queue = self.0.tables.namespace.qualify(queue);
        let counting = self.0.run(Access::Read, |store, connection| {
            Box::pin(async move {
                let states = ["2", "3 AND _position <= {now}", "3 AND _position > {now}", "4", "5"];
                let mut query = store.query("SELECT ", &[]);
                query.each(", ", states, |query, state| {
                    query.add(
                        "(SELECT count(*) FROM {$messages} WHERE _queue = ?1 AND _state = ",
                        &[Text(&queue)],
                    );
                    query.add(state, &[]).text(")");
                });
                connection.fetch(query).await
            })
        });
        let rows = counting.await?;
        let count =
            |column| rows.first().map_or(Ok(0), |row| row.integer(column).map(i64::unsigned_abs));
        let (delayed, running) = (Some(count(2)?), Some(count(3)?));
        Ok(QueueCounts { ready: count(0)? + count(1)?, delayed, running, dead: count(4)? })
    }

    async fn dead_letters(&self, queue: &str, skip: usize, limit: usize) -> Result<Vec<Envelope>> {
        let queue = self.0.tables.namespace.qualify(queue);
        let [limit, skip] = [limit, skip].map(|n| Integer(n.min(u32::MAX as usize) as i64));
        let reading = self.0.run(Access::Read, move |store, connection| {
            Box::pin(async move {
                let sql = "SELECT _envelope FROM {$messages} WHERE _queue = ?1 AND _state = 5 \
                    ORDER BY _position, _id LIMIT ?2 OFFSET ?3";
                connection.fetch(store.query(sql, &[Text(&queue), limit, skip])).await
            })
        });
        let read = |bytes| Incoming::from_stored(0, 0, Bytes::copy_from_slice(bytes)).envelope;
        reading.await?.iter().map(|row| row.bytes(0).map(read)).collect()
    }
}
