//! Works out the way of each message, and sees to what it needs on the broker.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use postrider_core::transport::{Outgoing, Published, REPLY_PREFIX};
use postrider_core::{Destination, Error, ErrorKind, Result, Text};

use crate::broker::Broker;
use crate::link::Live;
use crate::message::Message;
use crate::names::{self, header};
use crate::send::{Fate, Parcel, send};
use crate::topology::{Need, Shape};
use crate::{delay, values};

/// One batch on its way out.
pub struct Dispatch<'a> {
    broker: &'a Broker,
    live: Arc<Live>,
    /// The answers so far, so that a batch asks for nothing twice.
    needs: HashMap<Need, Result<bool>>,
    probes: HashMap<(String, Text), bool>,
}

impl<'a> Dispatch<'a> {
    pub async fn new(broker: &'a Broker) -> Result<Self> {
        let live = broker.publisher.live().await?;
        Ok(Self { broker, live, needs: HashMap::new(), probes: HashMap::new() })
    }

    pub async fn publish(mut self, batch: &[Outgoing]) -> Vec<Result<Published>> {
        let mut parcels = Vec::with_capacity(batch.len());
        for outgoing in batch {
            parcels.push(self.pack(outgoing).await);
        }
        let judge = |(outgoing, fate): (&Outgoing, Result<Fate>)| match (
            fate?,
            &outgoing.way().destination,
        ) {
            (Fate::Stored, _) => Ok(Published::Stored),
            (Fate::Returned, Destination::Exchange(_)) if outgoing.delay.is_zero() => {
                outgoing.unrouted()
            }
            (Fate::Returned, _) => Err(self.vanished()),
        };
        let fates = self.send(parcels).await;
        let results = batch.iter().zip(fates).map(|(outgoing, fate)| match fate {
            Some(fate) => judge((outgoing, fate)),
            None => outgoing.unrouted(),
        });
        results.collect()
    }

    /// The fate of each parcel. Where there is none, there is no fate either.
    pub async fn send(&self, packed: Vec<Result<Option<Parcel>>>) -> Vec<Option<Result<Fate>>> {
        let mut parcels = Vec::with_capacity(packed.len());
        let mut set_aside = |parcel: Option<Parcel>| parcel.map(|parcel| parcels.push(parcel));
        let places: Vec<_> = packed.into_iter().map(|packed| packed.map(&mut set_aside)).collect();
        let mut fates = send(&self.live, parcels).await.into_iter();
        let fate = |place: Result<Option<()>>| match place {
            Ok(place) => place.and_then(|()| fates.next()),
            Err(error) => Some(Err(error)),
        };
        places.into_iter().map(fate).collect()
    }

    /// Puts the messages in the queue that `need` names. After an error, some may be there.
    pub async fn store(mut self, need: Need, queue: String, messages: Vec<Message>) -> Result<()> {
        let mut parcels = Vec::with_capacity(messages.len());
        for message in messages {
            parcels.push(
                self.pack_for_queue(need.clone(), queue.clone(), message, Duration::ZERO).await?,
            );
        }
        let fates = send(&self.live, parcels).await;
        let is_partial = fates.iter().any(Result::is_ok);
        let stored = fates
            .into_iter()
            .try_for_each(|fate| if fate? == Fate::Stored { Ok(()) } else { Err(self.vanished()) });
        stored.map_err(|error| if is_partial { error.with_unknown_outcome() } else { error })
    }

    /// The error for a message that came back from a queue which was there. The next try declares it.
    pub fn vanished(&self) -> Error {
        self.live.known.lock().clear();
        Error::unavailable("a queue has been deleted from RabbitMQ")
    }

    /// A parcel for the queue that `need` names, and for no other.
    pub async fn pack_for_queue(
        &mut self,
        need: Need,
        queue: String,
        mut message: Message,
        wait: Duration,
    ) -> Result<Parcel> {
        self.meets(need).await?;
        let mut exchange = String::new();
        if !wait.is_zero() {
            exchange = self.delay(&mut message, wait).await?;
            self.meets(Need::DelayToQueue(queue.clone())).await?;
        }
        Ok(Parcel { exchange, key: queue, mandatory: true, message })
    }

    /// `None` if the message is known to match no binding.
    async fn pack(&mut self, outgoing: &Outgoing) -> Result<Option<Parcel>> {
        let (route, is_direct) = (outgoing.way(), outgoing.delay.is_zero());
        let mut message = Message::new(outgoing);
        self.bind_reply_queue(outgoing).await?;
        let mut exchange = match &route.destination {
            Destination::Exchange(exchange) => self.broker.qualify(exchange),
            Destination::Queue(queue) => {
                let name = self.broker.qualify(queue);
                let need = Need::Queue(
                    name.clone(),
                    Shape::new(outgoing.prioritized, outgoing.layout.as_deref()),
                );
                return self.pack_for_queue(need, name, message, outgoing.delay).await.map(Some);
            }
        };
        if !self.meets(Need::Exchange(exchange.clone())).await? {
            return Ok(None);
        }
        if !is_direct {
            // Another framework's subscribers leave no trace in the mirror.
            if !outgoing.allow_unrouted
                && outgoing.layout.is_none()
                && !self.is_bound(&exchange, &route.subject).await?
            {
                let cause = format!(
                    "no Postrider worker is bound to {route}; a delayed message is routed when it \
                     is due, so if other clients consume it, say `allow_unrouted`"
                );
                return Err(Error::new(ErrorKind::Unroutable, cause));
            }
            message.set(header::DELAY_TO, values::text(&exchange));
            let last_hop = Need::DelayToExchange(exchange);
            exchange = self.delay(&mut message, outgoing.delay).await?;
            self.meets(last_hop).await?;
        }
        let mandatory = !(outgoing.allow_unrouted && is_direct);
        Ok(Some(Parcel { exchange, key: route.subject.to_string(), mandatory, message }))
    }

    async fn bind_reply_queue(&mut self, request: &Outgoing) -> Result<()> {
        let is_ours = |address: &&str| address.starts_with(REPLY_PREFIX);
        if let Some(exchange) = request.layout.as_ref().and_then(|layout| layout.reply_exchange)
            && let Some(address) = request.envelope.properties.reply_to.as_deref().filter(is_ours)
            && let exchange = self.broker.qualify(exchange)
            && self.meets(Need::Exchange(exchange.clone())).await?
        {
            self.meets(Need::ReplyThrough { exchange, address: address.into() }).await?;
        }
        Ok(())
    }

    async fn delay(&mut self, message: &mut Message, wait: Duration) -> Result<String> {
        let (exchange, levels) = delay::steer(message, wait);
        self.meets(levels).await.map(|_| exchange)
    }

    /// Asks the exchange's mirror, with an empty message.
    async fn is_bound(&mut self, exchange: &str, subject: &Text) -> Result<bool> {
        let probe = (names::mirror(exchange), subject.clone());
        if let Some(is_bound) = self.probes.get(&probe) {
            return Ok(*is_bound);
        }
        let mut is_bound = self.meets(Need::Exchange(probe.0.clone())).await?;
        if is_bound {
            let message = Message::new(&Outgoing::default());
            let parcel = Parcel {
                exchange: probe.0.clone(),
                key: subject.to_string(),
                mandatory: true,
                message,
            };
            let fate = send(&self.live, vec![parcel]).await.pop().transpose();
            // Whatever became of the probe, the message itself has not been sent.
            is_bound = fate.map_err(Error::with_known_outcome)? == Some(Fate::Stored);
        }
        self.probes.insert(probe, is_bound);
        Ok(is_bound)
    }

    async fn meets(&mut self, need: Need) -> Result<bool> {
        if let Some(answer) = self.needs.get(&need) {
            return answer.clone();
        }
        let answer = self.broker.ensure(&self.live, &need).await;
        self.needs.insert(need, answer.clone());
        answer
    }
}
