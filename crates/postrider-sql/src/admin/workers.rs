//! The records of live workers.

use std::sync::Arc;

use postrider_core::transport::RECORD_LIFETIME;
use postrider_core::{Bytes, Result};

use crate::dialect::{Access, Connection, Dialect, Row};
use crate::query::Argument::{self, Integer, Text};
use crate::store::{Store, millis};

/// It also deletes a few records of workers that have died.
pub async fn check_in<D: Dialect>(
    store: &Arc<Store<D>>,
    id: String,
    record: Vec<u8>,
) -> Result<()> {
    let writing = store.run(Access::Write, |store, connection| {
        Box::pin(async move {
            let old = "SELECT id FROM {$workers} WHERE id = ?1 OR expires_at < {now} ORDER BY expires_at DESC LIMIT 8";
            for row in connection.fetch(store.query(old, &[Text(&id)])).await? {
                connection.execute(store.query("DELETE FROM {$workers} WHERE id = ?1", &[Text(row.text(0)?)])).await?;
            }
            if !record.is_empty() {
                let new = "INSERT INTO {$workers} (id, expires_at, record) VALUES (?1, {now} + ?2, ?3)";
                let arguments = [Text(&id), Integer(millis(RECORD_LIFETIME)), Argument::Bytes(&record)];
                connection.execute(store.query(new, &arguments)).await?;
            }
            Ok(())
        })
    });
    writing.await
}

pub async fn records<D: Dialect>(store: &Arc<Store<D>>) -> Result<Vec<Bytes>> {
    let reading = store.run(Access::Read, |store, connection| {
        connection
            .fetch(store.query("SELECT id, record FROM {$workers} WHERE expires_at >= {now}", &[]))
    });
    let mut records = Vec::new();
    for row in reading.await? {
        if store.tables.namespace.strip(row.text(0)?).is_some() {
            records.push(Bytes::copy_from_slice(row.bytes(1)?));
        }
    }
    Ok(records)
}
