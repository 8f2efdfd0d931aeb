//! Reads a queue by taking its messages unacked. Closing their channel puts them back, in order.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::StreamExt;
use lapin::Channel;
use lapin::options::BasicAckOptions;
use postrider_core::transport::{DeadCursor, Incoming};
use postrider_core::{Envelope, Error, ErrorKind, Result, Text};
use tokio::time::{Instant, sleep, timeout};

use super::turn::Turn;
use crate::broker::Broker;
use crate::error::convert;
use crate::interop::easynetq::errors::{self, Failed};
use crate::message::Message;
use crate::names::short;
use crate::publish::Dispatch;
use crate::received::Received;
use crate::send::in_order;
use crate::subscription::LAST_ACKS;
use crate::topology::{Need, Shape};
use crate::values::table;

const PAGE_BYTES: usize = 8 << 20;

/// A look takes up to this many messages that it has no use for, to keep them in their order.
const KEPT_IN_ORDER: u64 = 20_000;

/// After so long with no delivery, the queue is asked whether any is still to come.
const SILENCE: Duration = Duration::from_millis(200);

pub struct Look {
    broker: Arc<Broker>,
    /// The user's queue, and the one on the broker that is read.
    name: Text,
    source: String,
    _turn: Option<Turn>,
    /// How many of the messages that were there at the start are still to be taken.
    left: u64,
    /// How many will be there at the end.
    kept: u64,
    page_size: usize,
    /// One for each page: a channel with several consumers returns their messages in any order.
    channels: Vec<Channel>,
    /// They have no credit left, and stay to show others that some messages are held.
    consumers: Vec<lapin::Consumer>,
    page: HashMap<u64, Letter>,
    /// Whether the last message had never been delivered before.
    is_past_returns: bool,
    acked_at: Option<Instant>,
}

/// A message of the latest page.
struct Letter {
    message: Received,
    /// The queue that a replay is for. It is not known for what cannot be read in an error queue.
    home: Option<(String, Shape)>,
}

impl Look {
    pub async fn open(
        broker: &Arc<Broker>,
        name: &str,
        source: String,
        page_size: usize,
    ) -> Result<Self> {
        let (mut declarer, mut turn, mut depth) = (broker.declarer().await?, None, 0);
        if declarer.depth(&source).await?.is_some() {
            turn = Some(Turn::take(broker, &source).await?);
            depth = declarer.depth(&source).await?.unwrap_or(0);
            broker.looked_at.lock().insert(source.clone(), depth);
        }
        declarer.finish();
        let (broker, name, (channels, consumers, page, acked_at)) =
            (broker.clone(), name.into(), Default::default());
        let (left, kept, page_size) = (depth, depth, page_size.clamp(1, 1024));
        Ok(Self {
            broker,
            name,
            source,
            _turn: turn,
            left,
            kept,
            page_size,
            channels,
            consumers,
            page,
            is_past_returns: true,
            acked_at,
        })
    }

    async fn depth(&self) -> Result<u64> {
        let mut declarer = self.broker.declarer().await?;
        let depth = declarer.depth(&self.source).await?;
        declarer.finish();
        Ok(depth.unwrap_or(0))
    }

    /// Only its subscriber knows how an EasyNetQ queue is declared, and could not use one that differs.
    async fn check_homes(&self, queues: Vec<String>) -> Result<()> {
        let mut declarer = self.broker.declarer().await?;
        for queue in queues {
            if declarer.depth(&queue).await?.is_none() {
                let cause =
                    format!("the queue {queue:?} is gone; start its subscriber, and replay again");
                return Err(Error::new(ErrorKind::Refused, cause));
            }
        }
        declarer.finish();
        Ok(())
    }

    /// EasyNetQ's error queue holds the letters of all queues, each inside a message of its own.
    fn take_in(&mut self, tag: u64, delivery: lapin::message::Delivery) -> Incoming {
        let is_wrapped = self.name == errors::QUEUE;
        let failed = is_wrapped.then(|| errors::unwrap(&delivery.data)).flatten();
        let (letter, failure) = match failed {
            Some(Failed { queue, message, failure }) => {
                (Letter { message, home: Some((queue, Shape::plain())) }, Some(failure))
            }
            None => {
                let home =
                    (!is_wrapped).then(|| (self.broker.qualify(&self.name), Shape::default()));
                (Letter { message: Received::new(delivery), home }, None)
            }
        };
        let mut opened = self.open_message(tag, &letter.message);
        if let Some(failure) = failure.filter(|_| opened.envelope.failure().is_none()) {
            opened.envelope.history.get_or_insert_default().failure = Some(failure);
        }
        self.page.insert(tag, letter);
        opened
    }

    fn open_message(&self, tag: u64, message: &Received) -> Incoming {
        message.open(tag, &self.name, &self.broker.settings.namespace)
    }
}

#[async_trait]
impl DeadCursor for Look {
    async fn next(&mut self) -> Result<Vec<Incoming>> {
        let wanted = u16::try_from(self.left.min(self.page_size as u64)).unwrap_or(u16::MAX);
        self.page.clear();
        if wanted == 0 {
            return Ok(Vec::new());
        }
        let channel =
            self.broker.control.live().await?.connection.create_channel().await.map_err(convert)?;
        self.channels.push(channel.clone());
        channel.basic_qos(wanted, Default::default()).await.map_err(convert)?;
        let consuming = channel.basic_consume(
            short(&self.source),
            short("look"),
            Default::default(),
            table([]),
        );
        let (mut consumer, mut messages, mut bytes) =
            (consuming.await.map_err(convert)?, Vec::new(), 0);
        let mut is_drained = false;
        while messages.len() < wanted.into() {
            let Ok(next) = timeout(SILENCE, consumer.next()).await else {
                // The first look may have been made while the rest was on its way.
                if std::mem::replace(&mut is_drained, self.depth().await? == 0) && is_drained {
                    self.left = 0;
                    break;
                }
                continue;
            };
            let delivery = next
                .ok_or_else(|| Error::unavailable("the queue was deleted"))?
                .map_err(convert)?;
            let tag = delivery.delivery_tag;
            (self.is_past_returns, is_drained) = (!delivery.redelivered, false);
            bytes += delivery.data.len() + 256;
            messages.push(self.take_in(tag, delivery));
        }
        self.consumers.push(consumer);
        self.left = self.left.saturating_sub(messages.len() as u64);
        self.page_size = (PAGE_BYTES * messages.len() / bytes.max(1)).clamp(1, self.page_size * 4);
        Ok(messages)
    }

    async fn remove(&mut self, letters: Vec<(u64, Option<Envelope>)>) -> Result<u64> {
        let (mut tags, mut copies) = (Vec::new(), HashMap::<_, Vec<_>>::new());
        for (tag, again) in letters {
            let Some(Letter { message, home }) = self.page.remove(&tag) else { continue };
            tags.push(tag);
            let Some(again) = again else { continue };
            let unreadable = || {
                Error::new(
                    ErrorKind::Refused,
                    "a message in the error queue is not in the form that EasyNetQ 8 gives it; replay the others by their group",
                )
            };
            let old = self.open_message(tag, &message).envelope;
            let is_alike = (&old.name, &old.headers, &old.properties)
                == (&again.name, &again.headers, &again.properties);
            let copy = if is_alike {
                Message::copy_of(&message, &again, 0)
            } else {
                Message::stored(&again)
            };
            copies.entry(home.ok_or_else(unreadable)?).or_default().push(copy);
        }
        if self.name == errors::QUEUE {
            self.check_homes(copies.keys().map(|(queue, _)| queue.clone()).collect()).await?;
        }
        for ((queue, shape), copies) in copies {
            Dispatch::new(&self.broker)
                .await?
                .store(Need::Queue(queue.clone(), shape), queue, copies)
                .await?;
        }
        let Some(channel) = self.channels.last() else { return Ok(0) };
        // An ack would give its consumer credit.
        channel.basic_cancel(short("look"), Default::default()).await.map_err(convert)?;
        let count = tags.len() as u64;
        let multiple = self.page.is_empty();
        if multiple {
            tags = tags.into_iter().max().into_iter().collect();
        }
        let acks: Vec<_> = tags
            .into_iter()
            .map(|tag| channel.basic_ack(tag, BasicAckOptions { multiple }))
            .collect();
        in_order(acks).await.into_iter().collect::<lapin::Result<()>>().map_err(convert)?;
        (self.kept, self.acked_at) = (self.kept.saturating_sub(count), Some(Instant::now()));
        self.broker.looked_at.lock().insert(self.source.clone(), self.kept);
        Ok(count)
    }

    async fn close(mut self: Box<Self>) -> Result<()> {
        // What is put back goes behind what was put back before, so all that must be taken too.
        let last = self.left.saturating_sub(KEPT_IN_ORDER);
        while !self.is_past_returns && self.left > last && !self.next().await?.is_empty() {}
        if let Some(acked_at) = self.acked_at {
            tokio::time::sleep_until(acked_at + LAST_ACKS).await;
        }
        for channel in &self.channels {
            channel.close(200, short("looked")).await.map_err(convert)?;
        }
        // They return a moment after the close, and the next look should find them. Where messages
        // also leave by themselves, the wait is short.
        let is_steady = self.source == super::dead_queue(&self.broker, &self.name);
        for _ in 0..if is_steady { 400 } else { 10 } {
            if self.channels.is_empty() || self.depth().await? >= self.kept {
                break;
            }
            sleep(Duration::from_millis(5)).await;
        }
        Ok(())
    }
}

impl Drop for Look {
    fn drop(&mut self) {
        self.broker.looked_at.lock().remove(&self.source);
    }
}
