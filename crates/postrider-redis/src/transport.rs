use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use postrider_core::transport::{
    Admin, Capabilities, Outage, Outgoing, Published, QueueSpec, ReplyQueue, Subscription,
    Transport,
};
use postrider_core::{Error, ErrorKind, Result, Uuid};

use crate::bells::Bells;
use crate::bindings::Bindings;
use crate::link::Link;
use crate::publish::{PartlyStored, publish};
use crate::replies::{self, RedisReplyQueue};
use crate::settings::Settings;
use crate::subscription::RedisSubscription;
use crate::{keys, scripts};

pub struct RedisTransport(pub Arc<Shared>);

pub struct Shared {
    pub settings: Arc<Settings>,
    pub outage: Arc<Outage>,
    /// For publishes alone, since waiting for replicas holds up a connection.
    pub publisher: Link,
    pub consumer: Link,
    /// For renewals and wake-ups. It is used only in the background, so no handler can block it.
    pub keeper: Arc<Link>,
    pub bells: Arc<Bells>,
    pub bindings: Mutex<Arc<Bindings>>,
    pub is_cluster: bool,
    pub partly_stored: PartlyStored,
}

impl RedisTransport {
    pub async fn open(settings: Settings, may_create: bool) -> Result<Self> {
        let (settings, outage) = (Arc::new(settings), Arc::default());
        let link = || Link::new(&settings, &outage);
        let (publisher, consumer, keeper) = (link(), link(), Arc::new(link()));
        let is_cluster = publisher.home().await?.is_cluster;
        if is_cluster {
            publisher.meet_cluster().await?;
        }
        check_layout(&publisher, may_create).await?;
        let (bells, bindings) = (Bells::new(settings.clone(), keeper.clone()), Mutex::default());
        Ok(Self(Arc::new(Shared {
            settings,
            outage,
            publisher,
            consumer,
            keeper,
            bells,
            bindings,
            is_cluster,
            partly_stored: PartlyStored::default(),
        })))
    }
}

impl Shared {
    pub async fn bind(&self, link: &Link, queues: &[QueueSpec]) -> Result<()> {
        let key = keys::bindings(&self.settings.namespace);
        let mut call = scripts::BIND.call(&[&key]);
        call.arg(Uuid::now_v7().to_string());
        for QueueSpec { name, bindings, .. } in queues {
            for binding in bindings {
                call.arg(Bindings::field(binding, name));
            }
        }
        link.call(&key, &call, Some(&scripts::BIND)).await
    }
}

async fn check_layout(link: &Link, may_create: bool) -> Result<()> {
    let mut call = scripts::LAYOUT.call(&[keys::LAYOUT]);
    let in_use: String = link
        .call(keys::LAYOUT, call.arg(keys::VERSION).arg(may_create), Some(&scripts::LAYOUT))
        .await?;
    if in_use != keys::VERSION.to_string() {
        let (key, ours) = (keys::LAYOUT, keys::VERSION);
        let cause = format!(
            "the key {key} says that the layout is version {in_use:?}, and this build knows only \
             version {ours}; upgrade Postrider"
        );
        return Err(Error::new(ErrorKind::Refused, cause));
    }
    Ok(())
}

#[async_trait]
impl Transport for RedisTransport {
    fn capabilities(&self) -> Capabilities {
        let mut capabilities = Capabilities::new("redis");
        capabilities.durable = true;
        capabilities.timed_leases = true;
        capabilities.exchanges = true;
        capabilities.priorities = true;
        capabilities.unique = true;
        capabilities.replies = true;
        capabilities.quiet_browsing = true;
        capabilities
    }

    /// A queue is no more than its keys, which come and go with its messages.
    async fn declare(&self, queues: &[QueueSpec]) -> Result<()> {
        check_layout(&self.0.consumer, true).await?;
        self.0.bind(&self.0.consumer, queues).await
    }

    async fn publish(&self, batch: &[Outgoing]) -> Result<Vec<Result<Published>>> {
        publish(&self.0, batch).await
    }

    async fn subscribe(&self, queue: &QueueSpec, lease: Duration) -> Result<Box<dyn Subscription>> {
        Ok(Box::new(RedisSubscription::open(self.0.clone(), queue, lease).await?))
    }

    async fn open_replies(&self, address: &str) -> Result<Box<dyn ReplyQueue>> {
        Ok(Box::new(RedisReplyQueue::open(self.0.clone(), address)?))
    }

    async fn reply(&self, batch: &[Outgoing]) -> Result<()> {
        replies::reply(&self.0, batch).await
    }

    fn admin(&self) -> Option<&dyn Admin> {
        Some(self)
    }

    async fn close(&self) {
        let Shared { publisher, consumer, keeper, .. } = &*self.0;
        [publisher, consumer, keeper].into_iter().for_each(Link::close);
    }
}
