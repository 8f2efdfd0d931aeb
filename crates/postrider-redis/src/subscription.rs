use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use postrider_core::transport::{
    Action, Demand, Incoming, Lane, QueueSpec, Settlement, Subscription,
};
use postrider_core::{Error, ErrorKind, Result, UnixMillis, Uuid};
use redis::{Cmd, FromRedisValue, Value, cmd};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use crate::claims::Claims;
use crate::keys::{self, QueueKeys};
use crate::link::Node;
use crate::scripts::{CLOSE, RECEIVE, RENEW, SETTLE, SUBSCRIBE, Script};
use crate::transport::Shared;

/// One script takes no further settlement once it has this many, or this many bytes.
const MAX_SETTLEMENTS: usize = 8192;
const MAX_BYTES: usize = 8 << 20;

pub struct RedisSubscription {
    shared: Arc<Shared>,
    queue: QueueKeys,
    keys: Vec<String>,
    lease: String,
    length: u64,
    next_tag: AtomicU64,
    claims: Mutex<Claims>,
    /// When there may next be something to fetch, unless the bell rings first.
    outlook: Mutex<Instant>,
    bell: Arc<Notify>,
    /// The connection on which the lease was opened.
    node: Weak<Node>,
    /// In a cluster, the bindings can be lost with another node, so each renewal repeats them.
    rebind: Option<QueueSpec>,
}

impl RedisSubscription {
    pub async fn open(shared: Arc<Shared>, spec: &QueueSpec, length: Duration) -> Result<Self> {
        let queue = QueueKeys::new(&shared.settings.namespace, &spec.name);
        let mut subscription = Self {
            node: Weak::new(),
            rebind: (shared.is_cluster && !spec.bindings.is_empty()).then(|| spec.clone()),
            bell: shared.bells.listen(&queue.prefix)?,
            keys: queue.all(),
            queue,
            shared,
            lease: Uuid::now_v7().simple().to_string(),
            length: UnixMillis::count(length),
            next_tag: AtomicU64::new(0),
            claims: Mutex::default(),
            outlook: Mutex::new(Instant::now()),
        };
        let (call, consumer) = (subscription.call(&SUBSCRIBE), &subscription.shared.consumer);
        let ((), node) =
            consumer.call_on(&subscription.queue.prefix, &call, Some(&SUBSCRIBE)).await?;
        subscription.node = Arc::downgrade(&node);
        Ok(subscription)
    }

    fn call(&self, script: &Script) -> Cmd {
        let mut call = script.call(&self.keys);
        call.arg(&self.queue.prefix).arg(&self.lease).arg(self.length);
        call
    }

    async fn run<T: FromRedisValue>(&self, script: &Script, call: &Cmd) -> Result<T> {
        self.shared.consumer.call(&self.queue.prefix, call, Some(script)).await
    }

    fn allowance(&self) -> u64 {
        UnixMillis::count(self.shared.outage.allowance())
    }
}

#[async_trait]
impl Subscription for RedisSubscription {
    async fn wait(&self) -> Result<()> {
        let outlook = *self.outlook.lock();
        if outlook > Instant::now() {
            let _ = timeout_at(outlook, self.bell.notified()).await;
        }
        Ok(())
    }

    async fn receive(&self, demand: Demand) -> Result<Vec<Incoming>> {
        let mut tag = self.next_tag.fetch_add(demand.messages as u64, Ordering::Relaxed);
        let mut call = self.call(&RECEIVE);
        call.arg(self.allowance())
            .arg(demand.lane == Lane::Suspect)
            .arg(demand.messages)
            .arg(demand.bytes)
            .arg(tag);
        let ((outlook, claims), node): ((u64, Value), _) =
            self.shared.consumer.call_on(&self.queue.prefix, &call, Some(&RECEIVE)).await?;
        // The server may have gone back in time, and closing hands back whatever it holds open.
        if !self.node.ptr_eq(&Arc::downgrade(&node)) {
            return Err(Error::unavailable("the connection to Redis was made again"));
        }
        if demand.lane == Lane::Main {
            *self.outlook.lock() = Instant::now() + Duration::from_millis(outlook);
        }
        let mut messages = Vec::new();
        for claim in items(claims)? {
            let entries = items(claim)?;
            self.claims.lock().add(tag, entries.len());
            messages.reserve(entries.len());
            for entry in entries {
                let Value::BulkString(entry) = entry else { return Err(unexpected()) };
                let (lost, stored) = keys::read_entry(entry);
                messages.push(Incoming::from_stored(tag, lost, stored));
                tag += 1;
            }
        }
        Ok(messages)
    }

    async fn has_suspects(&self) -> Result<bool> {
        let mut call = cmd("EXISTS");
        self.shared
            .consumer
            .call(&self.queue.prefix, call.arg(self.queue.get("suspects")), None)
            .await
    }

    async fn settle(&self, batch: &mut Vec<Settlement>) -> Result<()> {
        while !batch.is_empty() {
            let mut bytes = 0;
            let fits = |settlement: &&Settlement| {
                let had_room = bytes < MAX_BYTES;
                if let Action::Retry(envelope, _) | Action::DeadLetter(envelope) =
                    &settlement.action
                {
                    bytes += envelope.size();
                }
                had_room
            };
            let count = batch.iter().take(MAX_SETTLEMENTS).take_while(fits).count();
            let changes = self.claims.lock().plan(&batch[..count]);
            let mut call = self.call(&SETTLE);
            changes.write(&mut call);
            self.run::<()>(&SETTLE, &call).await?;
            self.claims.lock().apply(changes);
            batch.drain(..count);
        }
        Ok(())
    }

    /// It also makes up for a wake-up that was lost.
    async fn renew(&self) -> Result<()> {
        let mut call = self.call(&RENEW);
        let outlook = self
            .shared
            .keeper
            .call(&self.queue.prefix, call.arg(self.allowance()), Some(&RENEW))
            .await?;
        let next = Instant::now() + Duration::from_millis(outlook);
        if next + Duration::from_millis(500) < *self.outlook.lock() {
            self.bell.notify_one();
        }
        if let Some(spec) = self.rebind.clone() {
            // Trouble on that node must not hold up the lease, and the next renewal tries again.
            let shared = self.shared.clone();
            tokio::spawn(async move { shared.bind(&shared.keeper, &[spec]).await });
        }
        Ok(())
    }

    async fn close(&self) -> Result<()> {
        while !self.run::<bool>(&CLOSE, &self.call(&CLOSE)).await? {}
        Ok(())
    }
}

fn items(value: Value) -> Result<Vec<Value>> {
    value.into_sequence().map_err(|_| unexpected())
}

fn unexpected() -> Error {
    Error::new(ErrorKind::Refused, "Redis gave an unexpected answer to a fetch")
}
