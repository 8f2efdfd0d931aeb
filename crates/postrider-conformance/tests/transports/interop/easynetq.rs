use std::time::Duration;

use postrider::admin::MessageState;
use postrider::{Consumer, Delivery, ErrorKind, Message, Outcome, RawMessage, Retry};
use postrider_conformance::{Fixture, Probe, eventually, recorder};
use serde_json::{Value, json};

use super::peer::{Peer, text};

const PLACED: &str = "Shop.Messages.OrderPlaced, Shop.Contracts";
const BILLING: &str = "Shop.Messages.OrderPlaced, Shop.Contracts_billing";
const QUOTE: &str = "Shop.Quote, Shop";
const PRICE: &str = "Shop.Price, Shop";
const RPC: &str = "easy_net_q_rpc";
pub const ERRORS: &str = "EasyNetQ_Default_Error_Queue";

#[derive(Message, Clone, Debug, PartialEq)]
#[message(easynetq = "Shop.Messages.OrderPlaced, Shop.Contracts")]
struct OrderPlaced {
    order_id: u32,
    #[header("gift")]
    is_gift: Option<bool>,
    #[property(Priority)]
    priority: Option<u8>,
}

#[derive(Message)]
#[message(easynetq = "Shop.Quote, Shop", reply = Price)]
struct Quote {
    item: String,
}

#[derive(Message, Debug, PartialEq)]
#[message(easynetq = "Shop.Price, Shop")]
struct Price {
    cents: u32,
}

fn order(order_id: u32) -> OrderPlaced {
    OrderPlaced { order_id, is_gift: None, priority: None }
}

fn from_dotnet(id: u32) -> Value {
    json!({ "exchange": PLACED, "routing_key": "eu.web", "properties": { "type": PLACED, "delivery_mode": 2 }, "body": format!("{{\"OrderId\":{id}}}") })
}

pub async fn shared_queue(fx: Fixture) {
    let (peer, (probe, seen)) = (Peer::join(&fx).await, Probe::pair());
    peer.subscribe(PLACED, "topic", "#", "audit").await;
    fx.bus
        .publish(&OrderPlaced { is_gift: Some(true), ..order(1) })
        .header("wait", Duration::from_secs(30))
        .delay(Duration::from_millis(200))
        .await
        .unwrap();
    let sent = peer.take("audit").await;
    assert_eq!(sent["headers"]["wait"]["value"], "00:00:30");
    assert_eq!(
        [&sent["properties"]["type"], &sent["body"], &sent["headers"]["gift"]],
        [&json!(PLACED), &json!("{\"OrderId\":1}"), &json!({ "type": "S", "value": "True" })]
    );

    let fail = move |order: OrderPlaced, delivery: Delivery| async move {
        probe.record((order, delivery.subject().to_owned()));
        Outcome::Requeue
    };
    let consumer = Consumer::new().retry(Retry::fixed(Duration::from_secs(2))).handle("fail", fail);
    let worker = fx.bus.worker("billing").consumer(consumer).start().await.unwrap();
    peer.subscribe(PLACED, "topic", "#", BILLING).await;
    peer.publish(&from_dotnet(2)).await;
    assert_eq!(seen.next().await, (order(2), "eu.web".into()));
    worker.shutdown().await.unwrap();

    // The retry is any subscriber's of that queue, and of no other.
    let retry = peer.take(BILLING).await;
    assert_eq!([&retry["properties"]["type"], &retry["body"]], [PLACED, "{\"OrderId\":2}"]);
    assert_eq!(peer.take("audit").await["body"], "{\"OrderId\":2}");
    assert_eq!(peer.poll("audit").await, None);
}

pub async fn send(fx: Fixture) {
    #[derive(Message, Debug, PartialEq)]
    #[message(easynetq = "Shop.Packing+Start, Shop", queue = "packing")]
    struct Start {
        box_count: u8,
    }

    let (peer, folder) = (Peer::join(&fx).await, tempfile::tempdir().unwrap());
    fx.publish(Start { box_count: 1 }).await;
    let database =
        postrider::connect(format!("sqlite://{}/shop.db", folder.path().display())).await.unwrap();
    database.outbox().publish(&Start { box_count: 2 }).to_queue("relayed").await.unwrap();
    assert!(fx.bus.relay(&database).start().await.unwrap_err().to_string().contains("no outbox"));
    let relay = database.relay(&fx.bus).start().await.unwrap();
    eventually("the relay", async || relay.stats().acked == 1).await;
    for (queue, body) in [("packing", "{\"BoxCount\":1}"), ("relayed", "{\"BoxCount\":2}")] {
        peer.queue(queue).await;
        assert_eq!(peer.take(queue).await["body"], body);
    }

    let (consumer, seen) = recorder::<Start>();
    let _worker = fx.start(consumer).await;
    let properties = json!({ "type": "Shop.Packing+Start,shop, Version=2.0.0.0" });
    peer.publish(&json!({ "exchange": "", "routing_key": "packing", "properties": properties, "body": "{\"BoxCount\":3}" })).await;
    assert_eq!(seen.next().await, Start { box_count: 3 });
}

pub async fn responder(fx: Fixture) {
    let quote = |quote: Quote| async move {
        if quote.item == "tea" { Ok(Price { cents: 250 }) } else { Err("we have no coffee") }
    };
    let _worker = fx.bus.worker("prices").handler(quote).start().await.unwrap();
    let peer = Peer::join(&fx).await;
    peer.subscribe(RPC, "direct", QUOTE, QUOTE).await;
    peer.queue("caller").await;
    let ask = async |body: &str| {
        let properties = json!({ "type": QUOTE, "correlation_id": body, "reply_to": "caller", "expiration": "60000" });
        peer.publish(&json!({ "exchange": RPC, "routing_key": QUOTE, "properties": properties, "body": body })).await;
        let reply = peer.take("caller").await;
        assert_eq!(
            [&reply["properties"]["type"], &reply["properties"]["correlation_id"]],
            [PRICE, body]
        );
        reply
    };
    assert_eq!(ask("{\"Item\":\"tea\"}").await["body"], "{\"Cents\":250}");
    for (body, cause) in [
        ("{\"Item\":\"coffee\"}", "we have no coffee"),
        ("{\"item\":\"tea\"}", "`item` must be spelled `Item`"),
    ] {
        let fault = ask(body).await;
        assert_eq!(
            [&fault["body"], &fault["headers"]["IsFaulted"]],
            [&json!(""), &json!({ "type": "t", "value": true })]
        );
        assert!(text(&fault["headers"]["ExceptionMessage"]["value"]).contains(cause), "{fault}");
    }
    assert_eq!(
        fx.bus.request(&Quote { item: "tea".into() }).correlation_id("mine").await.unwrap(),
        Price { cents: 250 }
    );
}

pub async fn requester(fx: Fixture) {
    let (peer, quote) = (Peer::join(&fx).await, Quote { item: "tea".into() });
    assert_eq!(fx.bus.request(&quote).await.unwrap_err().kind(), ErrorKind::Unroutable);
    peer.subscribe(RPC, "direct", QUOTE, QUOTE).await;
    let answer = async |headers: Value, body: &str| {
        let request = peer.take(QUOTE).await;
        assert_eq!(
            [&request["properties"]["type"], &request["body"]],
            [QUOTE, "{\"Item\":\"tea\"}"]
        );
        assert_ne!(
            request["properties"]["correlation_id"], "mine",
            "a late reply could have that one"
        );
        let properties =
            json!({ "type": PRICE, "correlation_id": request["properties"]["correlation_id"] });
        peer.publish(&json!({ "exchange": RPC, "routing_key": request["properties"]["reply_to"], "properties": properties, "headers": headers, "body": body })).await;
    };
    let (reply, ()) = tokio::join!(
        fx.bus.request(&quote).to_queue(QUOTE).correlation_id("mine"),
        answer(Value::Null, "{\"Cents\":9}")
    );
    assert_eq!(reply.unwrap(), Price { cents: 9 });
    let fault = json!({ "IsFaulted": { "type": "t", "value": true }, "ExceptionMessage": { "type": "S", "value": "closed" } });
    let (reply, ()) = tokio::join!(fx.bus.request(&quote), answer(fault, ""));
    assert_eq!(reply.unwrap_err().to_string(), "the request failed: closed");
}

pub async fn error_queue(fx: Fixture) {
    let (peer, bus) = (
        Peer::join(&fx).await,
        postrider::connect(format!("{}&dead_letters=easynetq", fx.url)).await.unwrap(),
    );
    let reject = |order: OrderPlaced| async move {
        Outcome::reject(format!("no customer for order {}", order.order_id))
    };
    let worker = bus
        .worker("billing")
        .consumer(Consumer::new().concurrency(1).handle("bill", reject))
        .start()
        .await
        .unwrap();
    peer.queue(ERRORS).await;
    peer.subscribe(PLACED, "topic", "#", "audit").await;
    for id in 0..3 {
        let mut message = from_dotnet(id);
        message["headers"] =
            json!({ "shelf": { "type": "I", "value": 7 }, "note": { "type": "S", "value": "é" } });
        peer.publish(&message).await;
    }
    bus.publish(&RawMessage::bytes(&b"\xff"[..])).to_queue(BILLING).await.unwrap();
    assert_eq!(fx.dead_letters(BILLING, 1).await[0].body, &b"\xff"[..], "JSON cannot hold it");
    eventually("the errors", async || fx.counts(ERRORS).await.dead == Some(3)).await;
    worker.shutdown().await.unwrap();

    let written = peer.take(ERRORS).await;
    let error: Value = text(&written["body"]).parse().unwrap();
    assert_eq!(written["properties"]["type"], "EasyNetQ.SystemMessages.Error, EasyNetQ");
    assert_eq!(
        ["Exchange", "RoutingKey", "Queue", "Exception", "Message"].map(|key| text(&error[key])),
        [
            &*peer.name(PLACED),
            "eu.web",
            &peer.name(BILLING),
            "no customer for order 0",
            "{\"OrderId\":0}"
        ]
    );
    let properties = &error["BasicProperties"];
    assert_eq!(
        [&properties["Type"], &properties["Headers"]["shelf"], &properties["Headers"]["note"]],
        [
            &json!(PLACED),
            &json!({ "Type": 6, "Value": 7 }),
            &json!({ "Type": 14, "Value": "w6k=" })
        ]
    );

    peer.publish(&json!({ "exchange": "", "routing_key": ERRORS, "body": "no envelope" })).await;
    let (admin, letters) = (fx.bus.admin(), fx.bus.admin().dead(ERRORS));
    assert_eq!(
        (fx.counts(ERRORS).await.ready, admin.purge(ERRORS, MessageState::Ready).await.unwrap()),
        (0, 0)
    );
    let group = letters.groups().await.unwrap().groups.remove(0);
    assert_eq!(
        (&*group.pattern, group.handler.as_deref(), group.count),
        ("no customer for order #", Some("bill"), 2)
    );
    assert_eq!(letters.replay().await.unwrap_err().kind(), ErrorKind::Refused);
    let letters = letters.in_group(group.id);
    admin.delete_queue(BILLING).await.unwrap();
    assert!(letters.replay().await.unwrap_err().to_string().contains("start its subscriber"));
    peer.queue(BILLING).await;
    assert_eq!(letters.replay().await.unwrap(), 2);
    let again = peer.take(BILLING).await;
    assert_eq!(
        [&again["properties"]["type"], &again["headers"]["shelf"]],
        [&json!(PLACED), &json!({ "type": "I", "value": 7 })]
    );
    assert_eq!(
        [
            fx.counts(ERRORS).await.dead.unwrap(),
            fx.counts(BILLING).await.ready,
            fx.counts("audit").await.ready
        ],
        [1, 1, 3]
    );
    bus.close().await;
}
