use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use postrider_core::Result;
use postrider_core::transport::{
    Admin, Capabilities, Outgoing, Published, QueueSpec, ReplyQueue, Subscription, Transactions,
    Transport, in_background,
};

use crate::dialect::{Access, Connection, Dialect};
use crate::migrate::migrate;
use crate::query::{Argument, Tables};
use crate::replies::{self, SqlReplyQueue};
use crate::store::Store;
use crate::subscription::SqlSubscription;
use crate::{columns, publish};

pub struct SqlTransport<D>(pub Arc<Store<D>>);

impl<D: Dialect> SqlTransport<D> {
    pub async fn open(database: D, tables: Tables) -> Result<Self> {
        let (bells, outage, router, columns, new_keys, pruning, is_sweeping) = Default::default();
        let store = Arc::new(Store {
            database,
            tables,
            bells,
            outage,
            router,
            columns,
            new_keys,
            pruning,
            is_sweeping,
        });
        migrate(&store).await.map(|_| Self(store))
    }
}

#[async_trait]
impl<D: Dialect> Transport for SqlTransport<D> {
    fn capabilities(&self) -> Capabilities {
        let mut capabilities = Capabilities::new(D::SYNTAX.name);
        capabilities.durable = true;
        capabilities.timed_leases = true;
        capabilities.exchanges = true;
        capabilities.priorities = true;
        capabilities.columns = true;
        capabilities.unique = true;
        capabilities.replies = true;
        capabilities.quiet_browsing = true;
        capabilities
    }

    /// A queue is no more than a name in its messages' rows.
    async fn declare(&self, queues: &[QueueSpec]) -> Result<()> {
        // A worker declares again after trouble, which may have been that the tables were dropped.
        if migrate(&self.0).await? {
            self.0.columns.lock().clear();
        }
        for column in queues.iter().flat_map(|queue| &queue.columns) {
            columns::ensure(&self.0, column).await?;
        }
        // A caller and its replier may both have died.
        replies::sweep_soon(&self.0);
        let namespace = &self.0.tables.namespace;
        let mut bindings = Vec::new();
        for QueueSpec { name, bindings: wanted, .. } in queues {
            let rows = wanted.iter().map(|b| {
                [namespace.qualify(&b.exchange), b.pattern.clone(), namespace.qualify(name)]
            });
            bindings.extend(rows);
        }
        // In one order, two workers that start together cannot deadlock.
        bindings.sort();
        let binding = self.0.run(Access::Write, |store, connection| {
            Box::pin(async move {
                for names in &bindings {
                    let sql = "{insert_new} {$bindings} (exchange, pattern, queue) VALUES (?1, ?2, ?3) {if_new}";
                    connection.execute(store.query(sql, &names.each_ref().map(|name| Argument::Text(name)))).await?;
                }
                Ok(())
            })
        });
        binding.await
    }

    async fn publish(&self, batch: &[Outgoing]) -> Result<Vec<Result<Published>>> {
        publish::publish(&self.0, batch).await
    }

    async fn subscribe(&self, queue: &QueueSpec, lease: Duration) -> Result<Box<dyn Subscription>> {
        Ok(Box::new(SqlSubscription::open(self.0.clone(), &queue.name, lease).await?))
    }

    async fn open_replies(&self, address: &str) -> Result<Box<dyn ReplyQueue>> {
        Ok(Box::new(SqlReplyQueue::open(self.0.clone(), address)?))
    }

    async fn reply(&self, batch: &[Outgoing]) -> Result<()> {
        replies::reply(&self.0, batch).await
    }

    fn admin(&self) -> Option<&dyn Admin> {
        Some(self)
    }

    fn transactions(&self) -> Option<&dyn Transactions> {
        Some(self)
    }

    async fn close(&self) {
        let store = self.0.clone();
        let closing = async move {
            store.database.close().await;
            Ok(())
        };
        // If there is no background thread, nothing was opened.
        let _ = in_background(closing).await;
    }
}
