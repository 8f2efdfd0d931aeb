use std::collections::HashMap;

use async_trait::async_trait;
use postrider_core::transport::ReplyQueue;
use postrider_core::{Destination, Envelope, Error, Result};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

#[derive(Default)]
pub struct ReplyQueues(HashMap<String, UnboundedSender<Envelope>>);

pub struct MemoryReplyQueue(UnboundedReceiver<Envelope>);

impl ReplyQueues {
    pub fn open(&mut self, address: &str) -> MemoryReplyQueue {
        let (sender, receiver) = unbounded_channel();
        self.0.retain(|_, sender| !sender.is_closed());
        self.0.insert(address.into(), sender);
        MemoryReplyQueue(receiver)
    }

    pub fn send(&self, reply: &Envelope) {
        if let Destination::Queue(address) = &reply.route.destination
            && let Some(sender) = self.0.get(&**address)
        {
            // A caller that has gone needs no reply.
            let _ = sender.send(reply.clone());
        }
    }
}

#[async_trait]
impl ReplyQueue for MemoryReplyQueue {
    async fn receive(&mut self) -> Result<Vec<Envelope>> {
        Ok(vec![self.0.recv().await.ok_or_else(Error::lease_lost)?])
    }
}
