use std::time::Duration;

use async_trait::async_trait;
use postrider_core::transport::{Admin, QueueCounts};
use postrider_core::{Envelope, Result};

use crate::error::convert;
use crate::message::Received;
use crate::names::{self, short};
use crate::transport::AmqpTransport;

#[async_trait]
impl Admin for AmqpTransport {
    /// AMQP tells neither how many messages are unacked, nor for whom the delayed ones are.
    async fn counts(&self, queue: &str) -> Result<QueueCounts> {
        let (queue, mut declarer) = (self.0.qualify(queue), self.0.declarer().await?);
        let mut depths = Vec::new();
        for name in [queue.clone(), names::suspects(&queue), names::dead(&queue)] {
            depths.push(declarer.depth(&name).await?.unwrap_or(0));
        }
        declarer.finish();
        Ok(QueueCounts {
            ready: depths[0] + depths[1],
            delayed: None,
            running: None,
            dead: depths[2],
        })
    }

    /// Takes the dead letters without acking them. Closing the channel puts them back, in order.
    async fn dead_letters(&self, queue: &str, skip: usize, limit: usize) -> Result<Vec<Envelope>> {
        let (dead, mut declarer) = (names::dead(&self.0.qualify(queue)), self.0.declarer().await?);
        let depth = declarer.depth(&dead).await?.unwrap_or(0);
        let channel = self.0.control.live().await?.channel().await?;
        let mut letters = Vec::new();
        let wanted = skip..skip.saturating_add(limit);
        for index in 0..depth as usize {
            let got = channel.basic_get(short(&dead), Default::default()).await.map_err(convert)?;
            let Some(got) = got else { break };
            let is_new = !got.redelivered;
            if wanted.contains(&index) {
                let letter =
                    Received::new(got.delivery).open(0, &queue.into(), &self.0.settings.namespace);
                letters.push(letter.envelope);
            }
            // What is put back goes behind what was put back before, so all that must be taken too.
            if index + 1 >= wanted.end && is_new {
                break;
            }
        }
        channel.close(200, short("browsed")).await.map_err(convert)?;
        // They return a moment after the close, and the caller's next look should find them.
        for _ in 0..200 {
            if declarer.depth(&dead).await?.unwrap_or(0) >= depth {
                break;
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        declarer.finish();
        Ok(letters)
    }
}
