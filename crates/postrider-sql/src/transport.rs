use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use postrider_core::Result;
use postrider_core::transport::{
    Admin, Capabilities, Namespace, Outgoing, QueueSpec, Subscription, Transport, in_background,
};

use crate::dialect::{Argument, Connection, Dialect};
use crate::migrate::migrate;
use crate::publish::publish;
use crate::store::Store;
use crate::subscription::SqlSubscription;

/// All its work runs in the background. There no caller can cancel a statement, and no blocked
/// handler can leave a transaction open.
pub struct SqlTransport<D>(pub Arc<Store<D>>);

impl<D: Dialect> SqlTransport<D> {
    pub async fn open(database: D, namespace: Namespace) -> Result<Self> {
        migrate(&database).await?;
        let (bells, outage, router) = Default::default();
        Ok(Self(Arc::new(Store { database, namespace, bells, outage, router })))
    }
}

#[async_trait]
impl<D: Dialect> Transport for SqlTransport<D> {
    fn capabilities(&self) -> Capabilities {
        let mut capabilities = Capabilities::new(D::NAME);
        capabilities.durable = true;
        capabilities.timed_leases = true;
        capabilities.exchanges = true;
        capabilities.priorities = true;
        capabilities
    }

    async fn declare(&self, queues: &[QueueSpec]) -> Result<()> {
        let (store, queues) = (self.0.clone(), queues.to_vec());
        in_background(async move {
            let mut transaction = store.begin().await?;
            let result = bind::<D>(&mut transaction, &store.namespace, &queues).await;
            transaction.finish(result).await
        })
        .await
    }

    async fn publish(&self, batch: &[Outgoing]) -> Result<Vec<Result<()>>> {
        publish(&self.0, batch).await
    }

    async fn subscribe(&self, queue: &QueueSpec, lease: Duration) -> Result<Box<dyn Subscription>> {
        Ok(Box::new(SqlSubscription::open(self.0.clone(), &queue.name, lease).await?))
    }

    fn admin(&self) -> Option<&dyn Admin> {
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

/// A queue is no more than a name in its messages' rows, so only bindings are declared.
async fn bind<D: Dialect>(
    transaction: &mut D::Connection,
    namespace: &Namespace,
    queues: &[QueueSpec],
) -> Result<()> {
    for queue in queues {
        for binding in &queue.bindings {
            let (exchange, name) =
                (namespace.qualify(&binding.exchange), namespace.qualify(&queue.name));
            let arguments = [&*exchange, &binding.pattern, &name].map(Argument::Text);
            transaction.execute(D::SQL.bind, &arguments).await?;
        }
    }
    Ok(())
}
