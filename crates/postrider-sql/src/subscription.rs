use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use postrider_core::transport::{
    Action, Condition, Demand, Incoming, Lane, Settlement, Subscription, background,
};
use postrider_core::{ErrorKind, Result};
use tokio::time::{Instant, sleep_until};

use crate::claim::{claim, decode};
use crate::dialect::{Access, Connection, Dialect};
use crate::lease::Lease;
use crate::query::Argument::{Integer, Text};
use crate::rows::{READY_AT, ranks};
use crate::settle::Changes;
use crate::store::Store;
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

impl<D: Dialect> SqlSubscription<D> {
    pub async fn open(store: Arc<Store<D>>, queue: &str, length: Duration) -> Result<Self> {
        let lease = Arc::new(Lease::new(store.tables.namespace.qualify(queue), length));
        let (new, bell) = (lease.clone(), Arc::<Bell>::default());
        let opening = store.run(Access::Write, |store, connection| {
            Box::pin(async move { new.begin(store, connection).await })
        });
        opening.await?;
        bell.ring();
        watch::register(background()?, &store, lease.id, &lease.queue, &bell);
        store.database.announce();
        let (filter, rests_until) =
            (Mutex::new(Arc::new(Condition::Always(true))), Mutex::new(Instant::now()));
        Ok(Self { store, lease, bell, filter, rests_until })
    }

    async fn make(&self, changes: Changes) -> Result<()> {
        let (lease, is_news) = (self.lease.clone(), changes.makes_work());
        let making = self.store.run(Access::Write, |store, connection| {
            Box::pin(async move { changes.make(store, &lease, connection).await })
        });
        making.await?;
        if is_news {
            self.store.database.announce();
        }
        Ok(())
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
        let Err(error) = self.make(Changes::of(&*batch)).await else {
            batch.clear();
            return Ok(());
        };
        // A full database takes no copies, and the acks that would make room must not wait for them.
        let is_copy =
            |one: &Settlement| matches!(one.action, Action::Retry(..) | Action::DeadLetter(_));
        let is_mixed = batch.iter().any(is_copy) && !batch.iter().all(is_copy);
        if is_mixed && error.kind() != ErrorKind::LeaseLost {
            self.make(Changes::of(batch.iter().filter(|one| !is_copy(one)))).await?;
            batch.retain(is_copy);
        }
        Err(error)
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
