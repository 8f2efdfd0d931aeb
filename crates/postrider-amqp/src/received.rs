//! AMQP messages as envelopes.

use std::time::Duration;

use lapin::BasicProperties;
use lapin::types::{AMQPValue, ShortString};
use postrider_core::transport::{Incoming, Namespace};
use postrider_core::{
    Bytes, DecodeError, DeliveryMode, Destination, Envelope, ErrorRoute, History, Route, Text,
    UnixMillis, Uuid, Value,
};
use postrider_syntax::name::is_reserved_header;

use crate::message::implied_time;
use crate::names::header;
use crate::values;

/// A message as the broker delivered it.
pub struct Received {
    exchange: ShortString,
    routing_key: ShortString,
    redelivered: bool,
    pub properties: BasicProperties,
    body: Bytes,
}

impl Received {
    pub fn new(delivery: lapin::message::Delivery) -> Self {
        let lapin::message::Delivery {
            exchange, routing_key, redelivered, properties, data, ..
        } = delivery;
        Self { exchange, routing_key, redelivered, properties, body: data.into() }
    }

    /// One that was kept inside another.
    pub fn of(
        exchange: ShortString,
        routing_key: ShortString,
        properties: BasicProperties,
        body: Bytes,
    ) -> Self {
        Self { exchange, routing_key, redelivered: false, properties, body }
    }

    pub fn size(&self) -> usize {
        self.body.len() + 256
    }

    /// How often it was lost, counting this delivery's share and what earlier copies carried over.
    pub fn lost(&self) -> u32 {
        let now =
            if self.redelivered { self.number(header::DELIVERY_COUNT).unwrap_or(1) } else { 0 };
        self.number::<u32>(header::LOST).unwrap_or(0).saturating_add(now)
    }

    /// Whether it was lost in a queue that keeps no count, so that only a new copy can remember.
    pub fn is_uncounted(&self) -> bool {
        // A count on a first delivery was left by some other queue, and would hide later losses.
        self.redelivered == self.header(header::DELIVERY_COUNT).is_none()
    }

    /// The message as the runtime sees it. What another client left out is filled in.
    pub fn open(&self, tag: u64, queue: &Text, namespace: &Namespace) -> Incoming {
        if self.header(header::WRAPPED).is_some() {
            return Incoming::from_stored(tag, self.lost(), self.body.clone());
        }
        let sent = &self.properties;
        let string =
            |text: &Option<ShortString>| text.as_ref().map(|text| Text::from(text.as_str()));
        let mut envelope = Envelope::default();
        envelope.name = string(sent.kind());
        envelope.route = self.route(queue, namespace);
        envelope.body = self.body.clone();
        if let Some(headers) = sent.headers() {
            envelope.headers = values::read_table(headers, |name| !is_reserved_header(name));
        }
        let properties = &mut envelope.properties;
        properties.content_type = string(sent.content_type());
        properties.content_encoding = string(sent.content_encoding());
        properties.reply_to = string(sent.reply_to());
        properties.correlation_id = string(sent.correlation_id());
        let id = string(sent.message_id()).filter(|id| !id.is_empty());
        properties.message_id = id;
        properties.timestamp = *sent.timestamp();
        let expiration = sent.expiration().as_ref().and_then(|millis| millis.as_str().parse().ok());
        properties.expiration =
            expiration.or_else(|| self.number(header::EXPIRATION)).map(Duration::from_millis);
        properties.priority = match self.header(header::PRIORITY) {
            Some(_) => self.number(header::PRIORITY),
            None => *sent.priority(),
        };
        properties.delivery_mode = sent.delivery_mode().map(|mode| match mode {
            2 => DeliveryMode::Persistent,
            _ => DeliveryMode::Transient,
        });
        let enqueued_at = self.number(header::ENQUEUED_AT).or_else(|| implied_time(properties));
        properties.message_id.get_or_insert_with(|| Uuid::now_v7().into());
        envelope.enqueued_at = enqueued_at.map_or_else(UnixMillis::now, UnixMillis);
        envelope.error_route = self.text(header::ERROR_EXCHANGE).map(|exchange| {
            Box::new(ErrorRoute {
                exchange,
                subject: self.text(header::ERROR_SUBJECT).unwrap_or_default(),
            })
        });
        let history = self.text(header::HISTORY);
        envelope.history =
            history.and_then(|json| History::from_json(json.as_bytes()).ok()).map(Box::new);
        let mut incoming = Incoming::new(tag, self.lost(), envelope);
        let version = self.header(header::VERSION).map(|version| values::read(version).describe());
        incoming.damage = version.filter(|version| version != "1").map(|version| {
            DecodeError::new(format!("its headers are version {version:?}, and this build reads 1"))
        });
        incoming
    }

    fn route(&self, queue: &Text, namespace: &Namespace) -> Route {
        let arrived_by = self.exchange.as_str();
        let (destination, subject) =
            if arrived_by.is_empty() || arrived_by.starts_with("postrider.") {
                let exchange = self.text(header::EXCHANGE).map(Destination::Exchange);
                (
                    exchange.unwrap_or_else(|| Destination::Queue(queue.clone())),
                    self.text(header::SUBJECT),
                )
            } else {
                let exchange = namespace.strip(arrived_by).unwrap_or(arrived_by);
                (Destination::Exchange(exchange.into()), Some(self.routing_key.as_str().into()))
            };
        Route { destination, subject: subject.unwrap_or_default() }
    }

    pub fn header(&self, name: &str) -> Option<&AMQPValue> {
        self.properties.headers().as_ref()?.inner().get(name)
    }

    fn number<T: TryFrom<i64>>(&self, name: &str) -> Option<T> {
        match values::read(self.header(name)?) {
            Value::Integer(number) => number.try_into().ok(),
            _ => None,
        }
    }

    fn text(&self, name: &str) -> Option<Text> {
        values::read(self.header(name)?).as_str().map(Text::from)
    }
}
