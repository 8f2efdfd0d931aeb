mod diagnosis;
mod look;
pub mod management;
mod turn;

use std::collections::BTreeMap;

use async_trait::async_trait;
use postrider_core::transport::{
    Admin, Binding, DeadCursor, Finding, MessageState, Outgoing, QueueCounts, RECORD_LIFETIME,
};
use postrider_core::{Bytes, Envelope, Error, ErrorKind, Result};
use postrider_syntax::name::{check_exchange, check_queue};

use self::look::Look;
use self::turn::Turn;
use crate::broker::Broker;
use crate::delay::last_hop;
use crate::error::convert;
use crate::interop::easynetq::errors;
use crate::message::Message;
use crate::names::{self, SINK, WORKERS, short};
use crate::publish::Dispatch;
use crate::topology::{Declarer, Need, Shape, on_behalf_of};
use crate::transport::AmqpTransport;

#[async_trait]
impl Admin for AmqpTransport {
    /// The management API's counts are some seconds old, so it is asked only what AMQP cannot tell.
    async fn queues(&self) -> Result<Vec<(String, QueueCounts)>> {
        let listed = management::queues(&self.0.settings).await?;
        let (mut queues, mut declarer) = (Vec::new(), self.0.declarer().await?);
        for (stored, details) in &listed {
            let Some(name) =
                self.0.settings.namespace.strip(stored).filter(|name| check_queue(name).is_ok())
            else {
                continue;
            };
            if !details.exclusive {
                // No other connection may even look at an exclusive queue.
                let is_open = |part: &str| listed.get(part).is_some_and(|part| !part.exclusive);
                let mut counts = count(&mut declarer, &self.0, name, is_open).await?;
                counts.running = details.messages_unacknowledged;
                counts.oldest = details.oldest().filter(|_| counts.ready > 0);
                queues.push((name.into(), counts));
            }
        }
        declarer.finish();
        Ok(queues)
    }

    /// AMQP tells neither how many messages are unacked, nor for whom the delayed ones are.
    async fn counts(&self, queue: &str) -> Result<QueueCounts> {
        let mut declarer = self.0.declarer().await?;
        count(&mut declarer, &self.0, queue, |_| true).await.inspect(|_| declarer.finish())
    }

    async fn bindings(&self) -> Result<Vec<(String, Binding)>> {
        let namespace = &self.0.settings.namespace;
        let all = management::bindings(&self.0.settings).await?.into_iter();
        let ours = all.filter(|bound| bound.destination_type == "queue").filter_map(|bound| {
            let exchange =
                namespace.strip(&bound.source).filter(|name| check_exchange(name).is_ok())?;
            let queue =
                namespace.strip(&bound.destination).filter(|name| check_queue(name).is_ok())?;
            Some((
                queue.into(),
                Binding { exchange: exchange.into(), pattern: bound.routing_key.clone() },
            ))
        });
        Ok(ours.collect())
    }

    async fn unbind(&self, queue: &str, binding: &Binding) -> Result<()> {
        let (queue, exchange) = (self.0.qualify(queue), self.0.qualify(&binding.exchange));
        let (pattern, channel) =
            (short(&binding.pattern), self.0.control.live().await?.channel().await?);
        // The mirror goes first, as it must not promise a delayed message a binding that is gone.
        let mirror = short(&names::mirror(&exchange));
        channel
            .queue_unbind(short(SINK), mirror, pattern.clone(), on_behalf_of(&queue))
            .await
            .map_err(convert)?;
        channel
            .queue_unbind(short(&queue), short(&exchange), pattern, Default::default())
            .await
            .map_err(convert)
    }

    async fn waiting(
        &self,
        queue: &str,
        is_delayed: bool,
        skip: usize,
        limit: usize,
    ) -> Result<Vec<Envelope>> {
        if is_delayed {
            return Err(no_delayed());
        }
        if queue == errors::QUEUE {
            return Ok(Vec::new());
        }
        self.check_may_look(queue).await?;
        let mut look =
            Look::open(&self.0, queue, self.0.qualify(queue), skip.saturating_add(limit)).await?;
        let (mut messages, mut passed) = (Vec::new(), 0);
        while messages.len() < limit {
            let page = look.next().await?;
            if page.is_empty() {
                break;
            }
            let count = page.len();
            let wanted =
                page.into_iter().skip(skip.saturating_sub(passed)).take(limit - messages.len());
            messages.extend(wanted.map(|message| message.envelope));
            passed += count;
        }
        Box::new(look).close().await.map(|()| messages)
    }

    async fn dead_letters(&self, queue: &str) -> Result<Box<dyn DeadCursor>> {
        if queue == errors::QUEUE {
            self.check_may_look(queue).await?;
        }
        Ok(Box::new(Look::open(&self.0, queue, dead_queue(&self.0, queue), 32).await?))
    }

    async fn add_dead_letters(&self, queue: &str, letters: &[Envelope]) -> Result<()> {
        let (name, mut declarer) = (self.0.qualify(queue), self.0.declarer().await?);
        if queue == errors::QUEUE {
            return Err(Error::invalid(
                "EasyNetQ's error queue takes no imports; name the queue that the letters are for",
            ));
        }
        // Dead letters are listed with their queue.
        declarer
            .user_queue(&name, &Shape::new(letters.iter().any(|letter| letter.rank() > 0), None))
            .await?;
        declarer.finish();
        self.send_aside(names::dead(&name), letters.iter().map(Message::stored).collect()).await
    }

    async fn purge(&self, queue: &str, state: MessageState, _: u64) -> Result<u64> {
        let [queue, suspects, dead] = parts(&self.0, queue);
        let parts = match state {
            MessageState::Ready => vec![queue, suspects],
            MessageState::Delayed => return Err(no_delayed()),
            MessageState::Dead => vec![dead],
        };
        let mut purged = 0;
        for part in parts.into_iter().flatten() {
            // What someone is looking at would come back.
            let _turn = Turn::take(&self.0, &part).await?;
            purged += self.0.declarer().await?.purge(&part).await?;
        }
        Ok(purged)
    }

    async fn remove(&self, queue: &str) -> Result<()> {
        let (stored, channel) =
            (self.0.qualify(queue), self.0.control.live().await?.channel().await?);
        for part in parts(&self.0, queue)
            .into_iter()
            .flatten()
            .chain([names::pause(&stored), last_hop(&stored)])
        {
            channel.queue_delete(short(&part), Default::default()).await.map_err(convert)?;
        }
        Ok(())
    }

    async fn set_paused(&self, queue: &str, is_paused: bool) -> Result<()> {
        let (flag, mut declarer) = (names::pause(&self.0.qualify(queue)), self.0.declarer().await?);
        if !is_paused {
            return declarer.purge(&flag).await.map(drop);
        }
        if declarer.depth(&self.0.qualify(queue)).await?.is_none() {
            return Err(Error::invalid(format!("RabbitMQ has no queue {queue:?}")));
        }
        self.send_aside(flag, vec![Message::new(&Outgoing::default())]).await
    }

    async fn paused(&self, queues: &[String]) -> Result<Vec<bool>> {
        let (mut paused, mut declarer) = (Vec::new(), self.0.declarer().await?);
        for queue in queues {
            paused.push(
                declarer
                    .depth(&names::pause(&self.0.qualify(queue)))
                    .await?
                    .is_some_and(|depth| depth > 0),
            );
        }
        declarer.finish();
        Ok(paused)
    }

    async fn check_in(&self, id: &str, record: &[u8]) -> Result<()> {
        let mut note = Outgoing::default();
        note.envelope.properties.message_id = Some(self.0.qualify(id).into());
        note.envelope.properties.expiration = Some(RECORD_LIFETIME);
        note.envelope.body = Bytes::copy_from_slice(record);
        self.send_aside(WORKERS.into(), vec![Message::new(&note)]).await
    }

    async fn workers(&self) -> Result<Vec<Bytes>> {
        let (mut look, mut latest) =
            (Look::open(&self.0, "", WORKERS.into(), 1024).await?, BTreeMap::new());
        while let notes @ [_, ..] = &look.next().await?[..] {
            let notes = notes.iter().map(|note| &note.envelope);
            latest.extend(notes.filter_map(|note| {
                Some((
                    self.0.settings.namespace.strip(note.message_id())?.to_owned(),
                    note.body.clone(),
                ))
            }));
        }
        Box::new(look).close().await?;
        Ok(latest.into_values().filter(|record| !record.is_empty()).collect())
    }

    async fn diagnose(&self) -> Result<Vec<Finding>> {
        diagnosis::diagnose(&self.0).await
    }
}

impl AmqpTransport {
    async fn check_may_look(&self, queue: &str) -> Result<()> {
        let mut declarer = self.0.declarer().await?;
        if declarer.may_limit_deliveries(&self.0.qualify(queue)).await? {
            let cause = format!(
                "another program has declared {queue:?} with arguments of its own; each look counts \
                 as a delivery, and RabbitMQ may drop a message after 20"
            );
            return Err(Error::new(ErrorKind::Refused, cause));
        }
        declarer.finish();
        Ok(())
    }

    async fn send_aside(&self, queue: String, messages: Vec<Message>) -> Result<()> {
        Dispatch::new(&self.0).await?.store(Need::SideQueue(queue.clone()), queue, messages).await
    }
}

async fn count(
    declarer: &mut Declarer<'_>,
    broker: &Broker,
    queue: &str,
    may_ask: impl Fn(&str) -> bool,
) -> Result<QueueCounts> {
    let mut found = [(0, 0); 3];
    for (part, found) in parts(broker, queue).iter().zip(&mut found) {
        if let Some(part) = part.as_ref().filter(|part| may_ask(part)) {
            *found = declarer.depth_and_consumers(part).await?.unwrap_or_default();
        }
    }
    let ([(ready, _), (suspects, _), (dead, readers)], mut counts) =
        (found, QueueCounts::default());
    // Whoever reads dead letters holds some, and the broker does not say how many.
    let in_our_look = broker.looked_at.lock().get(&dead_queue(broker, queue)).copied();
    counts.dead = in_our_look.map(|kept| kept.max(dead)).or((readers == 0).then_some(dead));
    counts.ready = ready + suspects;
    Ok(counts)
}

/// Where a queue's ready, suspect and dead messages are, if it has such.
fn parts(broker: &Broker, queue: &str) -> [Option<String>; 3] {
    let waiting = |name| (queue != errors::QUEUE).then_some(name);
    [
        waiting(broker.qualify(queue)),
        waiting(names::suspects(&broker.qualify(queue))),
        Some(dead_queue(broker, queue)),
    ]
}

/// All that EasyNetQ's error queue holds is dead.
fn dead_queue(broker: &Broker, queue: &str) -> String {
    if queue == errors::QUEUE { broker.qualify(queue) } else { names::dead(&broker.qualify(queue)) }
}

fn no_delayed() -> Error {
    Error::new(
        ErrorKind::Unsupported,
        "RabbitMQ keeps the delayed messages of all queues together, out of reach",
    )
}
