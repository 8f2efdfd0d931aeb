//! Wakes idle subscriptions. One connection listens to the channels of all their queues.
//!
//! A script rings when a list stops being empty. In a cluster every node passes that on, so any
//! one of them can be listened to.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::StreamExt;
use parking_lot::Mutex;
use postrider_core::transport::background;
use postrider_core::{Error, ErrorKind, Result};
use redis::{Client, RedisResult};
use tokio::sync::Notify;
use tokio::time::{interval, sleep, timeout};

use crate::error::convert;
use crate::link::{CONNECT_TIMEOUT, Link, Node};
use crate::settings::Settings;

/// How often the connection is tested, and unused channels are left.
const PING_EVERY: Duration = Duration::from_secs(3);

/// How often the queues are polled while nothing can be heard.
const POLL_EVERY: Duration = Duration::from_millis(250);

pub struct Bells {
    settings: Arc<Settings>,
    link: Arc<Link>,
    registered: Mutex<Registered>,
    changed: Notify,
}

#[derive(Default)]
struct Registered {
    bells: HashMap<String, Vec<Weak<Notify>>>,
    is_heard: bool,
}

impl Bells {
    pub fn new(settings: Arc<Settings>, link: Arc<Link>) -> Arc<Self> {
        Arc::new(Self { settings, link, registered: Mutex::default(), changed: Notify::new() })
    }

    /// A bell that rings for the channel, for as long as it is kept.
    pub fn listen(self: &Arc<Self>, channel: &str) -> Result<Arc<Notify>> {
        let (keeper, bell) = (background()?, Arc::new(Notify::new()));
        let mut registered = self.registered.lock();
        registered.bells.entry(channel.into()).or_default().push(Arc::downgrade(&bell));
        if !std::mem::replace(&mut registered.is_heard, true) {
            keeper.spawn(self.clone().run());
        }
        self.changed.notify_one();
        Ok(bell)
    }

    fn ring(&self, channel: &str) {
        let registered = self.registered.lock();
        registered
            .bells
            .get(channel)
            .into_iter()
            .flatten()
            .filter_map(Weak::upgrade)
            .for_each(|bell| bell.notify_one());
    }

    /// The channels whose bells are kept. If there are none, the listener is marked as gone.
    fn wanted(&self) -> Option<HashSet<String>> {
        let mut registered = self.registered.lock();
        registered.bells.retain(|_, bells| {
            bells.retain(|bell| bell.strong_count() > 0);
            !bells.is_empty()
        });
        registered.is_heard = !registered.bells.is_empty();
        registered.is_heard.then(|| registered.bells.keys().cloned().collect())
    }

    async fn run(self: Arc<Self>) {
        loop {
            let heard = async {
                let node = self.link.home().await?;
                self.hear(&node).await.inspect_err(|error| {
                    if error.kind() == ErrorKind::Unavailable {
                        self.link.forget(&node);
                    }
                })
            };
            let Err(error) = heard.await else { return };
            // Each refusal is logged by the server, so a missing right is not asked for often.
            let is_denied = error.kind() == ErrorKind::Denied;
            if is_denied {
                warn_of_channels();
            }
            for _ in 0..if is_denied { 240 } else { 1 } {
                let Some(channels) = self.wanted() else { return };
                channels.iter().for_each(|channel| self.ring(channel));
                sleep(POLL_EVERY).await;
            }
        }
    }

    /// Returns `Ok` when no bell is left.
    async fn hear(&self, node: &Node) -> Result<()> {
        let info = self.settings.connection_info(&node.place, &self.settings.login)?;
        let (mut sink, mut messages) =
            promptly(async { Client::open(info)?.get_async_pubsub().await }).await?.split();
        let (mut joined, mut pings) = (HashSet::new(), interval(PING_EVERY));
        while let Some(wanted) = self.wanted() {
            for channel in joined.difference(&wanted) {
                promptly(sink.unsubscribe(channel)).await?;
            }
            for channel in wanted.difference(&joined) {
                promptly(sink.subscribe(channel)).await?;
                // It may have rung before this.
                self.ring(channel);
            }
            joined = wanted;
            loop {
                tokio::select! {
                    message = messages.next() => match message {
                        Some(message) => self.ring(message.get_channel_name()),
                        None => return Err(Error::unavailable("Redis closed the connection")),
                    },
                    () = self.changed.notified() => break,
                    _ = pings.tick() => break promptly(sink.ping::<redis::Value>()).await.map(drop)?,
                }
            }
        }
        Ok(())
    }
}

async fn promptly<T>(call: impl Future<Output = RedisResult<T>>) -> Result<T> {
    let answer = timeout(CONNECT_TIMEOUT, call)
        .await
        .map_err(|_| Error::unavailable("Redis does not answer"))?;
    answer.map_err(|error| convert(&error))
}

pub fn warn_of_channels() {
    static WARNED: std::sync::Once = std::sync::Once::new();
    WARNED.call_once(|| {
        tracing::warn!(
            "this Redis user may not use the channels `&postrider:*`, so idle workers wake late"
        );
    });
}
