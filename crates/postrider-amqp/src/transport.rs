use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use postrider_core::Result;
use postrider_core::transport::{
    Admin, Capabilities, Outgoing, Published, QueueSpec, ReplyQueue, Subscription, Transport,
    in_background,
};

use crate::broker::Broker;
use crate::publish::Dispatch;
use crate::replies::{self, AmqpReplyQueue};
use crate::subscription::AmqpSubscription;

pub struct AmqpTransport(pub Arc<Broker>);

#[async_trait]
impl Transport for AmqpTransport {
    fn capabilities(&self) -> Capabilities {
        let mut capabilities = Capabilities::new("amqp");
        capabilities.durable = true;
        capabilities.exchanges = true;
        capabilities.priorities = true;
        capabilities.replies = true;
        capabilities.queue_arguments = true;
        capabilities
    }

    async fn declare(&self, queues: &[QueueSpec]) -> Result<()> {
        let mut declarer = self.0.declarer().await?;
        declarer.levels_ahead().await?;
        declarer.quorum_queue(crate::names::WORKERS, &[]).await?;
        for queue in queues {
            declarer.worker_queue(queue).await?;
        }
        declarer.finish();
        Ok(())
    }

    async fn publish(&self, batch: &[Outgoing]) -> Result<Vec<Result<Published>>> {
        Ok(Dispatch::new(&self.0).await?.publish(batch).await)
    }

    async fn subscribe(&self, queue: &QueueSpec, lease: Duration) -> Result<Box<dyn Subscription>> {
        let opening = AmqpSubscription::open(self.0.clone(), queue.clone(), lease);
        Ok(Box::new(in_background(opening).await?))
    }

    async fn open_replies(&self, address: &str) -> Result<Box<dyn ReplyQueue>> {
        Ok(Box::new(in_background(AmqpReplyQueue::open(self.0.clone(), address.into())).await?))
    }

    async fn reply(&self, batch: &[Outgoing]) -> Result<()> {
        replies::reply(&self.0, batch).await
    }

    fn admin(&self) -> Option<&dyn Admin> {
        Some(self)
    }

    async fn close(&self) {
        self.0.close().await;
    }
}
