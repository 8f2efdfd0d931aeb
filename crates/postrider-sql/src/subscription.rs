use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use postrider_core::transport::{
    Condition, Demand, Incoming, Lane, Settlement, Subscription, background,
};
use postrider_core::{Error, Result, Uuid};
use tokio::time::{Instant, sleep_until};

use crate::claim::{claim, decode};
use crate::dialect::{Access, Connection, Dialect};
use crate::query::Argument::{Ids, Integer, Text};
use crate::rows::{READY_AT, ranks};
use crate::settle::Changes;
use crate::store::{Store, millis};
use crate::watch::Bell;
use crate::{columns, filter, watch};

pub struct SqlSubscription<D> {
    store: Arc<Store<D>>,
    lease: Arc<Lease>,
    bell: Arc<Bell>,
    filter: Mutex<Arc<Condition>>,
    /// No fetch starts before this.
    rests_until: Mutex<Instant>,
}

/// One row of the table of leases. The messages that it covers have its id as their position.
pub struct Lease {
    pub id: i64,
    pub queue: String,
    length: i64,
}

impl<D: Dialect> SqlSubscription<D> {
    pub async fn open(store: Arc<Store<D>>, queue: &str, length: Duration) -> Result<Self> {
        // The end of a version 7 UUID is random. Its width is that of every other position.
        let id = (Uuid::now_v7().as_u64_pair().1 & ((1 << 47) - 1) | 1 << 40).cast_signed();
        let lease = Arc::new(Lease {
            id,
            queue: store.tables.namespace.qualify(queue),
            length: millis(length),
        });
        let (new, bell) = (lease.clone(), Arc::<Bell>::default());
        let opening = store.run(Access::Write, |store, connection| {
            Box::pin(async move {
                let sql =
                    "INSERT INTO {$leases} (id, queue, expires_at) VALUES (?1, ?2, {now} + ?3)";
                connection
                    .execute(
                        store.query(sql, &[Integer(new.id), Text(&new.queue), Integer(new.length)]),
                    )
                    .await
            })
        });
        opening.await?;
        bell.ring();
        watch::register(background()?, &store, id, &lease.queue, &bell);
        store.database.announce();
        let (filter, rests_until) =
            (Mutex::new(Arc::new(Condition::Always(true))), Mutex::new(Instant::now()));
        Ok(Self { store, lease, bell, filter, rests_until })
    }

    /// Whether a message that the condition picks is at `position` among the ready ones.
    async fn has_match(&self, condition: Arc<Condition>, position: i64) -> Result<bool> {
        let lease = self.lease.clone();
        let asking = self.store.run(Access::Read, move |store, connection| {
            Box::pin(async move {
                let sql = "SELECT _id FROM {$messages} WHERE _queue = ?1 AND _state = 2 AND _position = ?2 AND ";
                let mut query = store.query(sql, &[Text(&lease.queue), Integer(position)]);
                filter::write(&mut query, &condition);
                query.text(" LIMIT 1");
                Ok(!connection.fetch(query).await?.is_empty())
            })
        });
        asking.await
    }
}

#[async_trait]
impl<D: Dialect> Subscription for SqlSubscription<D> {
    async fn wait(&self) -> Result<()> {
        let rests_until = *self.rests_until.lock();
        if rests_until > Instant::now() {
            sleep_until(rests_until).await;
        }
        self.bell.heard().await;
        Ok(())
    }

    async fn receive(&self, demand: Demand) -> Result<Vec<Incoming>> {
        let (lease, condition, started) =
            (self.lease.clone(), self.filter.lock().clone(), Instant::now());
        let is_filtered = *condition != Condition::Always(true);
        let is_due = self.bell.take_upkeep();
        let claiming = self.store.run(Access::Write, move |store, connection| {
            Box::pin(
                async move { claim(store, &lease, connection, demand, &condition, is_due).await },
            )
        });
        let claimed = claiming.await?;
        if claimed.may_be_more || demand.lane == Lane::Suspect {
            self.bell.ring();
        } else if !claimed.rows.is_empty() {
            self.store.bells.note_caught_up();
        } else if is_filtered {
            // Messages for others keep the bell ringing, and each look may have to pass them all.
            *self.rests_until.lock() =
                Instant::now() + (started.elapsed() * 5).min(Duration::from_secs(5));
        }
        decode(&claimed.rows)
    }

    async fn has_suspects(&self) -> Result<bool> {
        let condition = self.filter.lock().clone();
        self.has_match(condition, READY_AT + ranks(Lane::Suspect)[0]).await
    }

    async fn set_filter(&self, condition: &Condition) -> Result<()> {
        for column in filter::columns(condition) {
            columns::ensure(&self.store, &column).await?;
        }
        let condition = Arc::new(condition.clone());
        if condition.parts().iter().any(|part| matches!(part, Condition::Sql(_))) {
            // No row is there, so the database only checks the clause.
            self.has_match(condition.clone(), -1).await?;
        }
        *self.filter.lock() = condition;
        self.bell.ring();
        Ok(())
    }

    async fn settle(&self, batch: &mut Vec<Settlement>) -> Result<()> {
        let (lease, changes) = (self.lease.clone(), Changes::of(batch));
        let is_news = changes.makes_work();
        let settling = self.store.run(Access::Write, |store, connection| {
            Box::pin(async move { changes.make(store, &lease, connection).await })
        });
        settling.await?;
        batch.clear();
        if is_news {
            self.store.database.announce();
        }
        Ok(())
    }

    async fn renew(&self) -> Result<()> {
        let lease = self.lease.clone();
        self.store
            .run(Access::Renewal, |store, connection| {
                Box::pin(async move { lease.renew(store, connection).await })
            })
            .await
    }

    async fn close(&self) -> Result<()> {
        let lease = self.lease.clone();
        let closing = self.store.run(Access::Renewal, |store, connection| {
            Box::pin(async move { lease.end(store, connection, lease.id, 0).await })
        });
        closing.await.map(|()| self.store.database.announce())
    }
}

impl Lease {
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
            let release = "UPDATE {$messages} {by_id} SET _state = 2, _position = {ready}, _lost = _lost + ?2 \
                WHERE _queue = ?3 AND _state = 4 AND _position = ?4 AND _id ?1";
            let arguments = [Ids(ids), Integer(losses), Text(&self.queue), Integer(id)];
            connection.execute(store.query(release, &arguments)).await?;
        }
        Ok(())
    }
}
