mod dead;

use std::collections::{BTreeSet, HashMap};

use async_trait::async_trait;
use postrider_core::transport::{
    Admin, Binding, DeadCursor, Finding, Incoming, MessageState, QueueCounts, RECORD_LIFETIME,
    in_background,
};
use postrider_core::{Bytes, Envelope, Result, UnixMillis};
use redis::{Cmd, FromRedisValue, cmd};

use crate::bindings::Bindings;
use crate::health;
use crate::keys::{self, QueueKeys};
use crate::scripts::{CHECK_IN, COUNTS, PAUSE, PURGE, Script, WAITING, WORKERS};
use crate::transport::{RedisTransport, Shared};

#[async_trait]
impl Admin for RedisTransport {
    async fn queues(&self) -> Result<Vec<(String, QueueCounts)>> {
        let namespace = &self.0.settings.namespace;
        let mut names = self.paused_queues().await?;
        for node in self.0.consumer.every_node().await? {
            let mut cursor = 0_u64;
            loop {
                let mut scan = cmd("SCAN");
                scan.arg(cursor)
                    .arg("MATCH")
                    .arg(QueueKeys::pattern(namespace))
                    .arg("COUNT")
                    .arg(4096);
                let found: Vec<Vec<u8>>;
                (cursor, found) = self.0.consumer.call_node(&node, &scan).await?;
                names.extend(found.iter().filter_map(|key| QueueKeys::queue_of(namespace, key)));
                if cursor == 0 {
                    break;
                }
            }
        }
        let mut queues = Vec::with_capacity(names.len());
        for name in names {
            let counts = self.counts(&name).await?;
            queues.push((name, counts));
        }
        Ok(queues)
    }

    async fn counts(&self, queue: &str) -> Result<QueueCounts> {
        let (ready, delayed, running, dead, heads): (_, _, _, _, Vec<Vec<u8>>) =
            self.0.on_queue(queue, &COUNTS, |_| {}).await?;
        let times = heads
            .into_iter()
            .filter_map(|head| Envelope::enqueued_at_of(&keys::read_entry(head).1));
        Ok(QueueCounts::of_all([ready, delayed, running, dead], times.min()))
    }

    async fn bindings(&self) -> Result<Vec<(String, Binding)>> {
        let key = keys::bindings(&self.0.settings.namespace);
        let fields: Vec<Vec<u8>> = self.0.consumer.call(&key, cmd("HKEYS").arg(&key), None).await?;
        Ok(fields.iter().filter_map(|field| Bindings::read_field(field)).collect())
    }

    async fn unbind(&self, queue: &str, binding: &Binding) -> Result<()> {
        let key = keys::bindings(&self.0.settings.namespace);
        self.0
            .consumer
            .call(&key, cmd("HDEL").arg(&key).arg(Bindings::field(binding, queue)), None)
            .await
    }

    async fn waiting(
        &self,
        queue: &str,
        is_delayed: bool,
        skip: usize,
        limit: usize,
    ) -> Result<Vec<Envelope>> {
        let mut messages = Vec::new();
        while messages.len() < limit {
            let (skip, most) = (
                skip.saturating_add(messages.len()).min(u32::MAX as usize),
                (limit - messages.len()).min(4096),
            );
            let entries: Vec<Vec<u8>> = self
                .0
                .on_queue(queue, &WAITING, |call| _ = call.arg(is_delayed).arg(skip).arg(most))
                .await?;
            if entries.is_empty() {
                break;
            }
            messages.extend(
                entries
                    .into_iter()
                    .map(|entry| Incoming::from_stored(0, 0, keys::read_entry(entry).1).envelope),
            );
        }
        Ok(messages)
    }

    async fn dead_letters(&self, queue: &str) -> Result<Box<dyn DeadCursor>> {
        Ok(Box::new(dead::Cursor::new(self.0.clone(), queue)))
    }

    async fn add_dead_letters(&self, queue: &str, letters: &[Envelope]) -> Result<()> {
        dead::add(&self.0, queue, letters).await
    }

    async fn purge(&self, queue: &str, state: MessageState, most: u64) -> Result<u64> {
        self.0.on_queue(queue, &PURGE, |call| _ = call.arg(format!("{state:?}")).arg(most)).await
    }

    async fn set_paused(&self, queue: &str, is_paused: bool) -> Result<()> {
        let key = keys::paused(&self.0.settings.namespace);
        let mut call = PAUSE.call(&[&key]);
        self.0.consumer.call(&key, call.arg(queue).arg(is_paused), Some(&PAUSE)).await
    }

    async fn paused(&self, queues: &[String]) -> Result<Vec<bool>> {
        let paused = self.paused_queues().await?;
        Ok(queues.iter().map(|queue| paused.contains(queue)).collect())
    }

    async fn check_in(&self, id: &str, record: &[u8]) -> Result<()> {
        let key = keys::workers(&self.0.settings.namespace);
        let mut call = CHECK_IN.call(&[&key]);
        call.arg(id).arg(record).arg(UnixMillis::count(RECORD_LIFETIME));
        self.aside(key, call, Some(&CHECK_IN)).await
    }

    async fn workers(&self) -> Result<Vec<Bytes>> {
        let key = keys::workers(&self.0.settings.namespace);
        let records: Vec<Vec<u8>> =
            self.0.consumer.call(&key, &WORKERS.call(&[&key]), Some(&WORKERS)).await?;
        Ok(records.into_iter().map(Bytes::from).collect())
    }

    async fn diagnose(&self) -> Result<Vec<Finding>> {
        let (link, mut findings) = (&self.0.consumer, Vec::new());
        for node in link.every_node().await? {
            let info: String = link.call_node(&node, &cmd("INFO")).await?;
            // Managed services often refuse this.
            let sync: Result<HashMap<String, String>> =
                link.call_node(&node, cmd("CONFIG").arg("GET").arg("appendfsync")).await;
            let sync = sync.ok().and_then(|mut settings| settings.remove("appendfsync"));
            findings.extend(health::findings(
                &node.place,
                &info,
                sync.as_deref(),
                &self.0.settings,
            ));
        }
        Ok(findings)
    }
}

impl RedisTransport {
    async fn paused_queues(&self) -> Result<BTreeSet<String>> {
        let key = keys::paused(&self.0.settings.namespace);
        let call = cmd("SMEMBERS").arg(&key).clone();
        self.aside(key, call, None).await
    }

    /// For what workers ask from the background, where no handler may be needed for an answer.
    async fn aside<T: FromRedisValue + Send + 'static>(
        &self,
        key: String,
        call: Cmd,
        script: Option<&'static Script>,
    ) -> Result<T> {
        let keeper = self.0.keeper.clone();
        in_background(async move { keeper.call(&key, &call, script).await }).await
    }
}

impl Shared {
    /// Runs a script on a queue's keys, with no lease.
    async fn on_queue<T: FromRedisValue>(
        &self,
        queue: &str,
        script: &Script,
        add_arguments: impl FnOnce(&mut Cmd),
    ) -> Result<T> {
        let keys = QueueKeys::new(&self.settings.namespace, queue);
        let mut call = script.call(&keys.all());
        add_arguments(call.arg(&keys.prefix).arg("").arg(0));
        self.consumer.call(&keys.prefix, &call, Some(script)).await
    }
}
