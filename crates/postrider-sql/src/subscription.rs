use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use postrider_core::transport::{Demand, Incoming, Lane, Settlement, Subscription, in_background};
use postrider_core::{Error, Result, Uuid};
use tokio::sync::Notify;

use crate::claim::{claim, decode};
use crate::dialect::Argument::{Integer, Text};
use crate::dialect::{Connection, Dialect};
use crate::settle::{Changes, settle};
use crate::store::{Store, millis};
use crate::watch;

pub struct SqlSubscription<D>(Arc<Lease<D>>);

/// One row of the table of leases. The messages that it covers have its id as their position.
pub struct Lease<D> {
    pub store: Arc<Store<D>>,
    pub id: i64,
    pub queue: String,
    length: i64,
    bell: Arc<Notify>,
}

impl<D: Dialect> SqlSubscription<D> {
    pub async fn open(store: Arc<Store<D>>, queue: &str, length: Duration) -> Result<Self> {
        // The last 62 bits of a version 7 UUID differ each time, and are random across processes.
        let id = (Uuid::now_v7().as_u64_pair().1 & (u64::MAX >> 2) | 1 << 62).cast_signed();
        let queue = store.namespace.qualify(queue);
        let lease =
            Arc::new(Lease { store, id, queue, length: millis(length), bell: Arc::default() });
        in_background(async move {
            let arguments = [Integer(lease.id), Text(&lease.queue), Integer(lease.length)];
            let mut transaction = lease.store.begin().await?;
            let result = transaction.execute(D::SQL.open_lease, &arguments).await;
            transaction.finish(result).await?;
            lease.bell.notify_one();
            watch::register(&lease.store, lease.id, &lease.queue, &lease.bell);
            Ok(Self(lease))
        })
        .await
    }
}

#[async_trait]
impl<D: Dialect> Subscription for SqlSubscription<D> {
    async fn wait(&self) -> Result<()> {
        self.0.bell.notified().await;
        Ok(())
    }

    async fn receive(&self, demand: Demand) -> Result<Vec<Incoming>> {
        let lease = self.0.clone();
        let claimed = in_background(async move {
            let mut transaction = lease.store.begin().await?;
            let result = claim(&lease, &mut transaction, demand).await;
            transaction.finish(result).await
        });
        let claimed = claimed.await?;
        if claimed.may_be_more || demand.lane == Lane::Suspect {
            self.0.bell.notify_one();
        }
        decode(&claimed.rows)
    }

    async fn has_suspects(&self) -> Result<bool> {
        let lease = self.0.clone();
        in_background(async move {
            let mut reader = lease.store.database.reader().await?;
            Ok(reader.number(D::SQL.has_suspects, &[Text(&lease.queue)]).await? != 0)
        })
        .await
    }

    async fn settle(&self, batch: &mut Vec<Settlement>) -> Result<()> {
        let (lease, changes) = (self.0.clone(), Changes::of(batch));
        in_background(async move {
            let mut transaction = lease.store.begin().await?;
            let result = settle(&lease, &mut transaction, &changes).await;
            transaction.finish(result).await
        })
        .await?;
        batch.clear();
        Ok(())
    }

    async fn renew(&self) -> Result<()> {
        let lease = self.0.clone();
        in_background(async move {
            let mut transaction = lease.store.begin().await?;
            let result = lease.renew(&mut transaction).await;
            transaction.finish(result).await
        })
        .await
    }

    async fn close(&self) -> Result<()> {
        let lease = self.0.clone();
        in_background(async move {
            let mut transaction = lease.store.begin().await?;
            let result = lease.end(&mut transaction, lease.id, 0).await;
            transaction.finish(result).await
        })
        .await
    }
}

impl<D: Dialect> Lease<D> {
    /// A lease that has run out can be renewed, as long as nobody has ended it.
    pub async fn renew(&self, transaction: &mut D::Connection) -> Result<()> {
        match transaction
            .execute(D::SQL.renew_lease, &[Integer(self.id), Integer(self.length)])
            .await?
        {
            0 => Err(Error::lease_lost()),
            _ => Ok(()),
        }
    }

    /// Ends a lease on this queue, and makes its messages ready with `losses` more.
    pub async fn end(&self, transaction: &mut D::Connection, id: i64, losses: i64) -> Result<()> {
        let arguments = [Integer(id), Text(&self.queue), Integer(losses)];
        transaction.execute(D::SQL.release_lease, &arguments).await?;
        transaction.execute(D::SQL.delete_lease, &[Integer(id)]).await.map(drop)
    }
}
