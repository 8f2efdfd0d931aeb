//! A plain client that does on the wire what another framework does. Messages and methods are JSON.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use lapin::options::{BasicGetOptions, ExchangeDeclareOptions, QueueDeclareOptions};
use lapin::types::{AMQPValue, DecimalValue, FieldTable, ShortString};
use lapin::{BasicProperties, Channel, Connection, ExchangeKind};
use postrider_conformance::{Fixture, eventually};
use serde_json::{Map, Value, json};

pub struct Peer {
    _connection: Connection,
    channel: Channel,
    prefix: String,
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is no text"))
}

impl Peer {
    pub async fn join(fx: &Fixture) -> Self {
        let connection = Connection::connect(fx.url.split('?').next().unwrap(), Default::default())
            .await
            .unwrap();
        let channel = connection.create_channel().await.unwrap();
        channel.confirm_select(Default::default()).await.unwrap();
        Self { _connection: connection, channel, prefix: format!("{}|", fx.namespace) }
    }

    /// The broker's name for it. The default exchange and Postrider's reply queues have no namespace.
    pub fn name(&self, name: &str) -> String {
        if name.is_empty() || name.starts_with("postrider.") {
            name.into()
        } else {
            format!("{}{name}", self.prefix)
        }
    }

    fn short(&self, name: &Value) -> ShortString {
        self.name(text(name)).into()
    }

    /// Declares or binds. With `passive`, it only checks that the thing is there.
    pub async fn call(&self, method: &Value, passive: bool) {
        let ([durable, auto_delete], arguments) = (
            ["durable", "auto_delete"].map(|flag| method[flag] == true),
            table(&method["arguments"]),
        );
        let done = match text(&method["method"]) {
            "exchange.declare" => {
                let (kind, options) = (
                    ExchangeKind::Custom(text(&method["type"]).into()),
                    ExchangeDeclareOptions { passive, durable, auto_delete, ..Default::default() },
                );
                self.channel
                    .exchange_declare(self.short(&method["exchange"]), kind, options, arguments)
                    .await
            }
            "queue.declare" => {
                let options =
                    QueueDeclareOptions { passive, durable, auto_delete, ..Default::default() };
                self.channel
                    .queue_declare(self.short(&method["queue"]), options, arguments)
                    .await
                    .map(drop)
            }
            "queue.bind" if !passive => {
                let (queue, exchange) =
                    (self.short(&method["queue"]), self.short(&method["exchange"]));
                self.channel
                    .queue_bind(
                        queue,
                        exchange,
                        text(&method["routing_key"]).into(),
                        Default::default(),
                        arguments,
                    )
                    .await
            }
            _ => Ok(()),
        };
        done.unwrap_or_else(|error| panic!("{method}: {error}"));
    }

    pub async fn queue(&self, queue: &str) {
        self.call(&json!({ "method": "queue.declare", "queue": queue, "durable": true }), false)
            .await;
    }

    /// As both frameworks subscribe: all is durable, and has no arguments.
    pub async fn subscribe(&self, exchange: &str, kind: &str, key: &str, queue: &str) {
        self.queue(queue).await;
        self.call(&json!({ "method": "exchange.declare", "exchange": exchange, "type": kind, "durable": true }), false).await;
        self.call(&json!({ "method": "queue.bind", "queue": queue, "exchange": exchange, "routing_key": key }), false).await;
    }

    pub async fn publish(&self, message: &Value) {
        let mut properties = BasicProperties::default();
        for (name, value) in message["properties"].as_object().into_iter().flatten() {
            properties = match (&**name, value.as_u64()) {
                ("delivery_mode", Some(mode)) => properties.with_delivery_mode(mode as u8),
                ("priority", Some(priority)) => properties.with_priority(priority as u8),
                ("timestamp", Some(seconds)) => properties.with_timestamp(seconds),
                ("type", _) => properties.with_type(text(value).into()),
                ("correlation_id", _) => properties.with_correlation_id(text(value).into()),
                ("reply_to", _) => properties.with_reply_to(self.short(value)),
                ("expiration", _) => properties.with_expiration(text(value).into()),
                ("content_type", _) => properties.with_content_type(text(value).into()),
                ("content_encoding", _) => properties.with_content_encoding(text(value).into()),
                ("message_id", _) => properties.with_message_id(text(value).into()),
                ("app_id", _) => properties.with_app_id(text(value).into()),
                _ => panic!("the property {name} is unknown"),
            };
        }
        if message["headers"].is_object() {
            properties = properties.with_headers(table(&message["headers"]));
        }
        let key = if message["exchange"] == "" {
            self.short(&message["routing_key"])
        } else {
            text(&message["routing_key"]).into()
        };
        let body = text(&message["body"]).as_bytes();
        let sent = self.channel.basic_publish(
            self.short(&message["exchange"]),
            key,
            Default::default(),
            body,
            properties,
        );
        assert!(sent.await.unwrap().await.unwrap().is_ack());
    }

    pub async fn poll(&self, queue: &str) -> Option<Value> {
        let got = self
            .channel
            .basic_get(self.name(queue).into(), BasicGetOptions { no_ack: true })
            .await
            .unwrap()?
            .delivery;
        let (sent, string) =
            (&got.properties, |text: &Option<ShortString>| text.as_ref().map(ToString::to_string));
        let headers: Map<_, _> = sent
            .headers()
            .iter()
            .flatten()
            .map(|(name, value)| (name.to_string(), described(value)))
            .collect();
        Some(json!({
            "exchange": got.exchange.as_str().trim_start_matches(&self.prefix),
            "routing_key": got.routing_key.as_str().trim_start_matches(&self.prefix),
            "properties": {
                "type": string(sent.kind()), "correlation_id": string(sent.correlation_id()), "reply_to": string(sent.reply_to()),
                "expiration": string(sent.expiration()), "priority": sent.priority(), "delivery_mode": sent.delivery_mode(),
            },
            "headers": headers,
            "body": String::from_utf8(got.data).unwrap(),
        }))
    }

    pub async fn take(&self, queue: &str) -> Value {
        let mut taken = None;
        eventually(queue, async || {
            taken = self.poll(queue).await;
            taken.is_some()
        })
        .await;
        taken.unwrap()
    }
}

fn table(entries: &Value) -> FieldTable {
    let field = |field: &Value| {
        let (value, number) = (&field["value"], field["value"].as_i64().unwrap_or(0));
        let bytes = || {
            field["value_base64"].as_str().map_or_else(
                || text(value).into(),
                |encoded| BASE64_STANDARD.decode(encoded).unwrap(),
            )
        };
        match text(&field["type"]) {
            "S" => AMQPValue::LongString(bytes().into()),
            "x" => AMQPValue::ByteArray(bytes().into()),
            "t" => AMQPValue::Boolean(value == true),
            "B" => AMQPValue::ShortShortUInt(number as u8),
            "u" => AMQPValue::ShortUInt(number as u16),
            "I" => AMQPValue::LongInt(number as i32),
            "i" => AMQPValue::LongUInt(number as u32),
            "l" => AMQPValue::LongLongInt(number),
            "T" => AMQPValue::Timestamp(number as u64),
            "d" => AMQPValue::Double(value.as_f64().unwrap()),
            "D" => AMQPValue::DecimalValue(DecimalValue {
                scale: field["scale"].as_u64().unwrap() as u8,
                value: number as u32,
            }),
            "V" => AMQPValue::Void,
            other => panic!("the field type {other} is unknown"),
        }
    };
    let entries = entries
        .as_object()
        .into_iter()
        .flatten()
        .map(|(name, value)| (name.as_str().into(), field(value)));
    entries.collect::<std::collections::BTreeMap<_, _>>().into()
}

fn described(value: &AMQPValue) -> Value {
    match value {
        AMQPValue::LongString(bytes) => match str::from_utf8(bytes.as_bytes()) {
            Ok(text) => json!({ "type": "S", "value": text }),
            Err(_) => {
                json!({ "type": "S", "value_base64": BASE64_STANDARD.encode(bytes.as_bytes()) })
            }
        },
        AMQPValue::Boolean(yes) => json!({ "type": "t", "value": yes }),
        AMQPValue::LongInt(number) => json!({ "type": "I", "value": number }),
        AMQPValue::LongLongInt(number) => json!({ "type": "l", "value": number }),
        AMQPValue::Double(number) => json!({ "type": "d", "value": number }),
        AMQPValue::DecimalValue(number) => {
            json!({ "type": "D", "scale": number.scale, "value": number.value })
        }
        AMQPValue::Void => json!({ "type": "V", "value": null }),
        other => json!({ "type": format!("{other:?}") }),
    }
}
