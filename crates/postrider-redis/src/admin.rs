use async_trait::async_trait;
use postrider_core::transport::{Admin, Incoming, QueueCounts};
use postrider_core::{Envelope, Result};
use redis::cmd;

use crate::keys::QueueKeys;
use crate::scripts::COUNTS;
use crate::transport::RedisTransport;

/// How many dead letters one command reads, so that a large page does not hold up the server.
const SLICE: usize = 64;

#[async_trait]
impl Admin for RedisTransport {
    async fn counts(&self, queue: &str) -> Result<QueueCounts> {
        let keys = QueueKeys::new(&self.0.settings.namespace, queue);
        let (ready, delayed, running, dead) =
            self.0.consumer.call(&keys.prefix, &COUNTS.call(&keys.all()), Some(&COUNTS)).await?;
        Ok(QueueCounts { ready, delayed: Some(delayed), running: Some(running), dead })
    }

    async fn dead_letters(&self, queue: &str, skip: usize, limit: usize) -> Result<Vec<Envelope>> {
        let keys = QueueKeys::new(&self.0.settings.namespace, queue);
        let end = skip.saturating_add(limit).min(u32::MAX as usize);
        let mut letters = Vec::new();
        for first in (skip..end).step_by(SLICE) {
            let mut call = cmd("LRANGE");
            call.arg(keys.get("dead")).arg(first).arg(end.min(first + SLICE) - 1);
            let entries: Vec<Vec<u8>> = self.0.consumer.call(&keys.prefix, &call, None).await?;
            if entries.is_empty() {
                break;
            }
            letters.extend(
                entries.into_iter().map(|entry| Incoming::from_stored(0, 0, entry.into()).envelope),
            );
        }
        Ok(letters)
    }
}
