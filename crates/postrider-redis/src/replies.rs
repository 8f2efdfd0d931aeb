//! A reply queue is a list that expires with its last reply.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::try_join_all;
use postrider_core::transport::{Incoming, Namespace, Outgoing, ReplyQueue};
use postrider_core::{Destination, Envelope, Result, UnixMillis};
use redis::cmd;
use tokio::sync::Notify;

use crate::keys::QueueKeys;
use crate::scripts::REPLY;
use crate::transport::Shared;

/// A replier that may not use the channel rings no bell.
const POLL_EVERY: Duration = Duration::from_millis(500);

const MAX_FETCH: usize = 256;

pub struct RedisReplyQueue {
    shared: Arc<Shared>,
    keys: QueueKeys,
    bell: Arc<Notify>,
}

impl RedisReplyQueue {
    pub fn open(shared: Arc<Shared>, address: &str) -> Result<Self> {
        let keys = keys(address);
        Ok(Self { bell: shared.bells.listen(&keys.prefix)?, keys, shared })
    }
}

#[async_trait]
impl ReplyQueue for RedisReplyQueue {
    async fn receive(&mut self) -> Result<Vec<Envelope>> {
        let _ = tokio::time::timeout(POLL_EVERY, self.bell.notified()).await;
        let mut call = cmd("LPOP");
        call.arg(self.keys.get("replies")).arg(MAX_FETCH);
        let popped: Option<Vec<Vec<u8>>> =
            self.shared.consumer.call(&self.keys.prefix, &call, None).await?;
        let popped = popped.unwrap_or_default();
        if popped.len() == MAX_FETCH {
            self.bell.notify_one();
        }
        Ok(popped
            .into_iter()
            .map(|entry| Incoming::from_stored(0, 0, entry.into()).envelope)
            .collect())
    }
}

pub async fn reply(shared: &Shared, batch: &[Outgoing]) -> Result<()> {
    let mut sending = Vec::new();
    for replies in batch.chunk_by(|one, next| one.way() == next.way()) {
        let (Destination::Queue(address) | Destination::Exchange(address)) =
            &replies[0].way().destination;
        let keys = keys(address);
        let keep_for =
            replies.iter().filter_map(|reply| reply.envelope.properties.expiration).max();
        let mut call = REPLY.call(&[keys.get("replies")]);
        call.arg(&keys.prefix).arg(UnixMillis::count(keep_for.unwrap_or_default()));
        for reply in replies {
            call.arg(&reply.envelope.to_bytes()[..]);
        }
        sending.push(
            async move { shared.consumer.call::<()>(&keys.prefix, &call, Some(&REPLY)).await },
        );
    }
    try_join_all(sending).await.map(drop)
}

fn keys(address: &str) -> QueueKeys {
    QueueKeys::new(&Namespace::default(), address)
}
