use async_trait::async_trait;
use postrider_core::transport::{Admin, Incoming, QueueCounts, in_background};
use postrider_core::{Bytes, Envelope, Result};

use crate::dialect::Argument::{Integer, Text};
use crate::dialect::{Connection, Dialect, Row};
use crate::transport::SqlTransport;

#[async_trait]
impl<D: Dialect> Admin for SqlTransport<D> {
    async fn counts(&self, queue: &str) -> Result<QueueCounts> {
        let (store, queue) = (self.0.clone(), self.0.namespace.qualify(queue));
        in_background(async move {
            let rows = store.database.reader().await?.fetch(D::SQL.counts, &[Text(&queue)]).await?;
            let count = |column| {
                rows.first().map_or(Ok(0), |row| row.integer(column).map(i64::unsigned_abs))
            };
            let (delayed, running) = (Some(count(1)?), Some(count(2)?));
            Ok(QueueCounts { ready: count(0)?, delayed, running, dead: count(3)? })
        })
        .await
    }

    async fn dead_letters(&self, queue: &str, skip: usize, limit: usize) -> Result<Vec<Envelope>> {
        let (store, queue) = (self.0.clone(), self.0.namespace.qualify(queue));
        in_background(async move {
            let [limit, skip] = [limit, skip].map(|n| Integer(n.try_into().unwrap_or(i64::MAX)));
            let mut reader = store.database.reader().await?;
            let rows = reader.fetch(D::SQL.dead_letters, &[Text(&queue), limit, skip]).await?;
            let read = |bytes| Incoming::from_stored(0, 0, Bytes::copy_from_slice(bytes)).envelope;
            rows.iter().map(|row| row.bytes(0).map(read)).collect()
        })
        .await
    }
}
