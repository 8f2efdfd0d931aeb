use std::time::Duration;

use postrider_core::{Error, Result, Uuid};

use crate::dialect::{Connection, Dialect};
use crate::query::Argument::{Ids, Integer, Text};
use crate::store::{Store, millis};

/// One row of the table of leases. The messages that it covers have its id as their position.
pub struct Lease {
    pub id: i64,
    pub queue: String,
    length: i64,
}

impl Lease {
    pub fn new(queue: String, length: Duration) -> Self {
        // The end of a version 7 UUID is random. Its width is that of every other position.
        let id = (Uuid::now_v7().as_u64_pair().1 & ((1 << 47) - 1) | 1 << 40).cast_signed();
        Self { id, queue, length: millis(length) }
    }

    pub async fn begin<D: Dialect>(
        &self,
        store: &Store<D>,
        connection: &mut D::Connection,
    ) -> Result<()> {
        let sql = "INSERT INTO {$leases} (id, queue, expires_at) VALUES (?1, ?2, {now} + ?3)";
        let arguments = [Integer(self.id), Text(&self.queue), Integer(self.length)];
        connection.execute(store.query(sql, &arguments)).await.map(drop)
    }

    /// A lease that has run out can be renewed, as long as nobody has ended it. This also locks it.
    pub async fn renew<D: Dialect>(
        &self,
        store: &Store<D>,
        connection: &mut D::Connection,
    ) -> Result<()> {
        let sql = "UPDATE {$leases} SET expires_at = {now} + ?2 WHERE id = ?1";
        match connection
            .execute(store.query(sql, &[Integer(self.id), Integer(self.length)]))
            .await?
        {
            0 => Err(Error::lease_lost()),
            _ => Ok(()),
        }
    }

    /// Ends a lease on this queue, and makes its messages ready with `losses` more.
    pub async fn end<D: Dialect>(
        &self,
        store: &Store<D>,
        connection: &mut D::Connection,
        id: i64,
        losses: i64,
    ) -> Result<()> {
        // This waits for a claim that is under way, so the next statement sees what that took.
        connection
            .execute(store.query("DELETE FROM {$leases} WHERE id = ?1", &[Integer(id)]))
            .await?;
        let held = "SELECT _id FROM {$messages} {by_place} WHERE _queue = ?2 AND _state = 4 AND _position = ?1";
        let held = connection.numbers(store.query(held, &[Integer(id), Text(&self.queue)])).await?;
        for ids in held.chunks(8192) {
            let release = "UPDATE {no_undo} {$messages} {by_id} SET _state = 2, _position = {ready}, _lost = _lost + ?2 \
                WHERE _queue = ?3 AND _state = 4 AND _position = ?4 AND _id ?1";
            let arguments = [Ids(ids), Integer(losses), Text(&self.queue), Integer(id)];
            connection.execute(store.query(release, &arguments)).await?;
        }
        Ok(())
    }
}
