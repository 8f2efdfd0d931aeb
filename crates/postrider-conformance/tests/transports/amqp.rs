//! Living beside other clients on RabbitMQ.

use std::process::Command;
use std::time::{Duration, SystemTime};

use lapin::options::{ExchangeDeclareOptions, QueueDeclareOptions};
use lapin::types::{AMQPValue, FieldTable, ShortString};
use lapin::{BasicProperties, Channel, Connection, ExchangeKind};
use postrider::transport::Window;
use postrider::{
    Consumer, Delivery, DeliveryMode, ErrorKind, Message, Outcome, Retry, Uuid, Value,
};
use postrider_conformance::{Fixture, Job, Probe, Suite, Target, eventually, job, jobs, recorder};
use postrider_ledger::{Server, run};
use serde_json::json;

pub fn add_cases(suite: Suite, target: &Target) -> Suite {
    let with_pika = target.only_if(Server::can_use(&["pika"]));
    suite
        .case(&with_pika, "pika_reads_each_header_and_property_at_its_type", pika_reads)
        .case(&with_pika, "what_pika_sends_is_handled_retried_and_kept", pika_sends)
        .case(target, "headers_of_every_type_and_size_survive_a_retry", foreign_headers)
        .case(target, "queues_and_exchanges_of_others_are_used_as_they_are", foreign_topology)
        .case(target, "a_queue_that_would_ignore_priorities_is_a_named_clash", clash)
        .case(target, "a_refused_publish_fails_alone", refusals)
        .case(target, "a_deleted_queue_and_exchange_are_made_again", deleted_queue)
        .case(
            target,
            "a_delayed_message_for_other_clients_arrives_by_its_exchange",
            delayed_for_others,
        )
        .case(target, "a_high_priority_does_not_hold_up_a_delay", delayed_priorities)
        .case(target, "a_classic_queue_counts_lost_messages_too", classic_losses)
        .case(target, "a_full_queue_holds_up_no_other_delay", full_destination)
        .case(
            target,
            "another_client_can_reply_and_the_reply_queue_goes_with_its_caller",
            foreign_replier,
        )
        .case(target, "headers_of_a_newer_version_are_poison_and_are_kept", newer_version)
        .case(target, "a_stream_is_refused", stream)
        .heavy_case(target, "stopping_on_a_backlog_repeats_and_blames_nothing", clean_stops)
}

/// Another client on the fixture's broker.
pub struct Outsider {
    connection: Connection,
    channel: Channel,
    namespace: String,
}

fn server_url(fx: &Fixture) -> &str {
    fx.url.split('?').next().unwrap()
}

fn arguments<const N: usize>(entries: [(&str, AMQPValue); N]) -> FieldTable {
    std::collections::BTreeMap::from(entries.map(|(name, value)| (name.into(), value))).into()
}

impl Outsider {
    pub async fn join(fx: &Fixture) -> Self {
        let connection = Connection::connect(server_url(fx), Default::default()).await.unwrap();
        let channel = connection.create_channel().await.unwrap();
        channel.confirm_select(Default::default()).await.unwrap();
        Self { connection, channel, namespace: fx.namespace.clone() }
    }

    fn name(&self, name: &str) -> ShortString {
        format!("{}|{name}", self.namespace).into()
    }

    async fn queue(&self, name: &str, options: QueueDeclareOptions, arguments: FieldTable) {
        self.channel.queue_declare(self.name(name), options, arguments).await.unwrap();
    }

    async fn exchange(&self, name: &str, kind: ExchangeKind, internal: bool) {
        let options = ExchangeDeclareOptions { internal, ..Default::default() };
        self.channel.exchange_declare(self.name(name), kind, options, arguments([])).await.unwrap();
    }

    async fn send(&self, queue: &str, body: &str, properties: BasicProperties) {
        self.send_to(self.name(queue), body, properties).await;
    }

    pub async fn send_to(&self, queue: ShortString, body: &str, properties: BasicProperties) {
        let sent = self.channel.basic_publish(
            "".into(),
            queue,
            Default::default(),
            body.as_bytes(),
            properties,
        );
        assert!(sent.await.unwrap().await.unwrap().is_ack());
    }

    pub async fn take(&self, queue: ShortString) -> lapin::message::Delivery {
        let mut taken = None;
        eventually("a message", async || {
            taken = self.channel.basic_get(queue.clone(), Default::default()).await.unwrap();
            taken.is_some()
        })
        .await;
        taken.unwrap().delivery
    }
}

fn pika(fx: &Fixture, action: &str, queue: &str) -> String {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/transports/outside_client.py");
    run(Command::new("/usr/bin/python3").args([script, action, server_url(fx), queue]))
}

/// A consumer that fails twice on each message, and the deliveries that it has seen.
fn failing<M: Message + std::fmt::Debug>() -> (Consumer<M>, Probe<(M, Delivery)>) {
    let (probe, seen) = Probe::pair();
    let fail = move |message: M, delivery: Delivery| async move {
        probe.record((message, delivery));
        Outcome::Requeue
    };
    (
        Consumer::new()
            .retry(Retry::fixed(Duration::from_millis(300)).attempts(2))
            .handle("fail", fail),
        seen,
    )
}

async fn pika_reads(fx: Fixture) {
    #[derive(Message)]
    #[message(queue = "out", name = "Shop.Order")]
    struct Order {
        id: u8,
        #[header]
        count: u32,
        #[header]
        tenant: String,
        #[property(ContentEncoding)]
        encoding: String,
        #[property(ReplyTo)]
        reply_to: String,
        #[property(CorrelationId)]
        correlation_id: Uuid,
        #[property(Timestamp)]
        at: SystemTime,
        #[property(Expiration)]
        expiration: Duration,
        #[property(Priority)]
        priority: u8,
        #[property(DeliveryMode)]
        mode: DeliveryMode,
    }
    let order = Order {
        id: 1,
        count: 7,
        tenant: "acme".into(),
        encoding: "utf-8".into(),
        reply_to: "answers".into(),
        correlation_id: Uuid::nil(),
        at: SystemTime::UNIX_EPOCH + Duration::from_secs(1_700_000_000),
        expiration: Duration::from_secs(3600),
        priority: 7,
        mode: DeliveryMode::Persistent,
    };
    fx.bus.publish(&order).message_id("m1").on_error("errors", "order.failed").await.unwrap();
    let mut seen: serde_json::Value =
        serde_json::from_str(&pika(&fx, "read", &format!("{}|out", fx.namespace))).unwrap();
    let enqueued_at =
        seen["headers"].as_object_mut().unwrap().remove("postrider-enqueued-at").unwrap();
    assert!(enqueued_at.as_str().unwrap().parse::<u64>().unwrap() > 1_700_000_000_000);
    let expected = json!({
        "body": r#"{"id":1}"#, "type": "'Shop.Order'", "message_id": "'m1'", "reply_to": "'answers'",
        "content_type": "'application/json'", "content_encoding": "'utf-8'",
        "correlation_id": "'00000000-0000-0000-0000-000000000000'", "timestamp": "1700000000",
        "expiration": "'3600000'", "priority": "7", "delivery_mode": "2",
        "headers": {
            "count": "'7'", "tenant": "'acme'",
            "postrider-error-exchange": "'errors'", "postrider-error-subject": "'order.failed'",
        },
    });
    assert_eq!(seen, expected);
}

async fn pika_sends(fx: Fixture) {
    #[derive(Message, Debug, PartialEq)]
    #[message(queue = "in")]
    struct Legacy {
        id: u8,
        #[header]
        text: String,
        #[header]
        count: u8,
        #[header]
        big: u64,
        #[header]
        flag: bool,
        #[header]
        price: f64,
        #[header]
        when: SystemTime,
        #[header]
        nothing: Option<u8>,
        #[property(ReplyTo)]
        reply_to: String,
        #[property(Timestamp)]
        at: SystemTime,
        #[property(Expiration)]
        expiration: Duration,
    }
    let time = |seconds| SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
    let expected = Legacy {
        id: 5,
        text: "héllo".into(),
        count: 7,
        big: 1 << 40,
        flag: true,
        price: 19.99,
        when: time(1_799_064_000),
        nothing: None,
        reply_to: "answers".into(),
        at: time(1_700_000_000),
        expiration: Duration::from_secs(3600),
    };
    let (consumer, seen) = failing::<Legacy>();
    let worker = fx.start(consumer).await;
    pika(&fx, "send", &format!("{}|in", fx.namespace));
    let runs = seen.take(2).await;
    let letter = fx.dead_letters("in", 1).await.remove(0);
    for (message, delivery) in &runs {
        assert_eq!((message, delivery.correlation_id()), (&expected, Some("id%FE")));
        assert_eq!(
            (delivery.message_id(), delivery.headers()),
            (letter.message_id(), &letter.headers)
        );
    }
    assert_eq!(letter.headers.get("raw"), Some(&Value::Bytes(vec![0, 0xff].into())));
    assert_eq!(
        (letter.headers.text("odd%FF"), letter.properties.priority),
        (Some("name"), Some(3))
    );
    fx.finish(worker, "in", 1).await;
}

async fn foreign_headers(fx: Fixture) {
    let (outsider, (consumer, seen)) = (Outsider::join(&fx).await, failing::<Job>());
    let worker = fx.start(consumer).await;
    let typed = arguments([
        ("i8", AMQPValue::ShortShortInt(-1)),
        ("u8", AMQPValue::ShortShortUInt(2)),
        ("i16", AMQPValue::ShortInt(-3)),
        ("u16", AMQPValue::ShortUInt(4)),
        ("i32", AMQPValue::LongInt(-5)),
        ("u32", AMQPValue::LongUInt(6)),
        ("f32", AMQPValue::Float(0.1)),
        ("f64", AMQPValue::Double(0.2)),
        ("not utf-8", AMQPValue::LongString(vec![0xff].into())),
    ]);
    outsider
        .send("jobs", r#"{"id":1}"#, BasicProperties::default().with_headers(typed.clone()))
        .await;
    assert_eq!(seen.take(2).await[1].1.headers().get("f32"), Some(&Value::Float(0.1)));
    let kept = outsider.take(format!("postrider.dead.{}", outsider.name("jobs")).into()).await;
    for (name, value) in &typed {
        assert_eq!(kept.properties.headers().as_ref().unwrap().inner()[name], *value);
    }
    kept.ack(Default::default()).await.unwrap();

    // With the history added, these would no longer fit in a frame.
    let deep = (0..60).fold(AMQPValue::Void, |inner, _| AMQPValue::FieldArray(vec![inner].into()));
    let huge =
        arguments([("huge", AMQPValue::LongString("x".repeat(130_000).into())), ("deep", deep)]);
    outsider.send("jobs", r#"{"id":2}"#, BasicProperties::default().with_headers(huge)).await;
    assert!(seen.take(2).await.iter().all(|(message, _)| *message == job(2)));
    let letter = fx.dead_letters("jobs", 1).await.remove(0);
    assert_eq!((letter.headers.text("huge").unwrap().len(), letter.attempts()), (130_000, 2));
    fx.finish(worker, "jobs", 1).await;
}

async fn foreign_topology(fx: Fixture) {
    let outsider = Outsider::join(&fx).await;
    let (ttl, durable) = (AMQPValue::LongInt(3_600_000), QueueDeclareOptions::durable());
    outsider.queue("jobs", durable.auto_delete(), arguments([("x-message-ttl", ttl)])).await;
    outsider.exchange("theirs", ExchangeKind::Fanout, false).await;
    // A backlog makes the prefetch change, which must not set off the auto-delete.
    fx.bus.publish_all(&jobs(0..3000)).await.unwrap();
    let (probe, seen) = Probe::pair();
    let work = move |job: Job, delivery: Delivery| async move {
        if job.id == 3000 && delivery.attempt() == 1 {
            return Outcome::Requeue;
        }
        probe.record(job);
        Outcome::Ack
    };
    let worker = fx.start(Consumer::new().exchange("theirs").handle("work", work)).await;
    fx.bus.publish(&job(3000)).to_exchange("theirs").await.unwrap();
    assert!(seen.sorted(3001).await == jobs(0..3001));
    worker.shutdown().await.unwrap();
    outsider.connection.close(200, "done".into()).await.unwrap();
}

#[derive(Message, Debug)]
#[message(queue = "jobs")]
struct Ranked {
    #[property(Priority)]
    priority: u8,
}

async fn clash(fx: Fixture) {
    fx.publish(job(1)).await;
    let worker = fx.bus.worker("test").consumer(recorder::<Ranked>().0).start().await;
    for error in [worker.unwrap_err(), fx.bus.publish(&Ranked { priority: 1 }).await.unwrap_err()] {
        let text = error.to_string();
        assert!(text.contains("|jobs\" exists") && text.contains("drain and delete it"), "{text}");
    }
    let levels = arguments([("x-max-priority", AMQPValue::LongInt(10))]);
    Outsider::join(&fx).await.queue("theirs", QueueDeclareOptions::durable(), levels).await;
    fx.bus.publish(&Ranked { priority: 1 }).to_queue("theirs").await.unwrap();
}

async fn refusals(fx: Fixture) {
    let outsider = Outsider::join(&fx).await;
    let full = [
        ("x-max-length", AMQPValue::LongInt(0)),
        ("x-overflow", AMQPValue::LongString("reject-publish".into())),
    ];
    outsider.queue("full", QueueDeclareOptions::durable(), arguments(full)).await;
    outsider.exchange("internal", ExchangeKind::Topic, true).await;
    let publish = |id| match id {
        30 => fx.bus.publish(&job(id)).to_queue("full"),
        60 => fx.bus.publish(&job(id)).to_exchange("internal"),
        _ => fx.bus.publish(&job(id)),
    };
    let results = futures_util::future::join_all((0..90).map(publish)).await;
    let errors =
        results.iter().enumerate().filter_map(|(id, result)| Some((id, result.as_ref().err()?)));
    let errors: Vec<_> =
        errors.map(|(id, error)| (id, error.kind(), error.is_outcome_unknown())).collect();
    assert_eq!(errors, [(30, ErrorKind::Refused, true), (60, ErrorKind::Denied, false)]);
    assert_eq!(fx.counts("jobs").await.ready, 88);
}

async fn deleted_queue(fx: Fixture) {
    let (outsider, (consumer, seen)) = (Outsider::join(&fx).await, recorder::<Job>());
    let worker = fx.start(consumer.bind("work", "#")).await;
    let bus = fx.second_bus().await;
    for id in 0..2 {
        bus.publish(&job(id)).delay(Duration::from_millis(10)).await.unwrap();
        eventually("the binding", async || bus.publish(&job(id)).to_exchange("work").await.is_ok())
            .await;
        bus.publish(&job(id)).await.unwrap();
        assert_eq!(seen.take(3).await, [job(id); 3]);
        outsider.channel.exchange_delete(outsider.name("work"), Default::default()).await.unwrap();
        outsider.channel.queue_delete(outsider.name("jobs"), Default::default()).await.unwrap();
    }
    drop(worker);
}

async fn delayed_for_others(fx: Fixture) {
    let outsider = Outsider::join(&fx).await;
    outsider.queue("theirs", QueueDeclareOptions::durable(), arguments([])).await;
    outsider.exchange("news", ExchangeKind::Topic, false).await;
    let (queue, exchange) = (outsider.name("theirs"), outsider.name("news"));
    outsider
        .channel
        .queue_bind(queue.clone(), exchange, "a.*".into(), Default::default(), arguments([]))
        .await
        .unwrap();
    let publish = |id, subject| {
        fx.bus
            .publish(&job(id))
            .to_exchange("news")
            .subject(subject)
            .delay(Duration::from_millis(300))
    };
    assert!(publish(0, "a.b").await.unwrap_err().to_string().contains("say `allow_unrouted`"));
    // More than it takes to block a level, if those that match nothing had no way out.
    for _ in 0..40 {
        publish(1, "unbound").allow_unrouted().await.unwrap();
    }
    let sent = std::time::Instant::now();
    publish(2, "a.b").allow_unrouted().await.unwrap();
    let arrived = outsider.take(queue).await;
    assert_eq!((&arrived.data[..], arrived.routing_key.as_str()), (&br#"{"id":2}"#[..], "a.b"));
    assert!(sent.elapsed() >= Duration::from_millis(300));
}

async fn delayed_priorities(fx: Fixture) {
    let (consumer, seen) = recorder::<Ranked>();
    let worker = fx.start(consumer).await;
    // Both wait in the level of 4 seconds, which the high one enters 2 seconds later.
    fx.bus.publish(&Ranked { priority: 0 }).delay(Duration::from_millis(3900)).await.unwrap();
    fx.bus.publish(&Ranked { priority: 1 }).delay(Duration::from_millis(1900)).await.unwrap();
    assert_eq!(seen.next().await.priority, 1);
    fx.bus.publish(&Ranked { priority: 9 }).delay(Duration::from_millis(3900)).await.unwrap();
    fx.bus.publish(&Ranked { priority: 2 }).delay(Duration::from_millis(3300)).await.unwrap();
    let order: Vec<_> = seen.take(3).await.iter().map(|ranked| ranked.priority).collect();
    assert_eq!(order[0], 0, "{order:?}");
    fx.finish(worker, "jobs", 0).await;
}

async fn classic_losses(fx: Fixture) {
    let outsider = Outsider::join(&fx).await;
    fx.publish(Ranked { priority: 1 }).await;
    outsider
        .take(outsider.name("jobs"))
        .await
        .reject(lapin::options::BasicRejectOptions { requeue: true })
        .await
        .unwrap();
    let subscribe = async || {
        let spec = postrider::transport::QueueSpec::new("jobs");
        fx.bus.transport().subscribe(&spec, Duration::from_secs(30)).await.unwrap()
    };
    for expected in 1..=3 {
        let subscription = subscribe().await;
        subscription.set_window(Window::new(1, 1)).await.unwrap();
        let demand = postrider::transport::Demand::new(postrider::transport::Lane::Main, 1, 1);
        let mut lost = None;
        eventually("the message", async || {
            lost = subscription.receive(demand).await.unwrap().pop().map(|message| message.lost);
            lost.is_some()
        })
        .await;
        assert_eq!(lost, Some(expected));
    }
}

async fn full_destination(fx: Fixture) {
    let outsider = Outsider::join(&fx).await;
    let full = [
        ("x-max-length", AMQPValue::LongInt(1)),
        ("x-overflow", AMQPValue::LongString("reject-publish".into())),
    ];
    outsider.queue("full", QueueDeclareOptions::durable(), arguments(full)).await;
    let (consumer, seen) = recorder::<Job>();
    fx.bus
        .worker("test")
        .consumer(consumer.clone().queue("full").bind("work", "#"))
        .declare()
        .await
        .unwrap();
    let delayed = |ids| fx.bus.publish_all(&jobs(ids)).delay(Duration::from_millis(100));
    delayed(0..60).to_queue("full").await.unwrap();
    delayed(0..60).to_exchange("work").await.unwrap();
    let worker = fx.start(consumer).await;
    delayed(60..61).await.unwrap();
    assert_eq!(seen.next().await, job(60));
    fx.finish(worker, "jobs", 0).await;
}

async fn newer_version(fx: Fixture) {
    let (outsider, (consumer, seen)) = (Outsider::join(&fx).await, recorder::<Job>());
    let worker = fx.start(consumer).await;
    for version in [2, 1] {
        let headers = arguments([("postrider-version", AMQPValue::LongInt(version))]);
        let properties = BasicProperties::default().with_headers(headers);
        outsider.send("jobs", &format!(r#"{{"id":{version}}}"#), properties).await;
    }
    assert_eq!(seen.next().await, job(1));
    let letter = fx.dead_letters("jobs", 1).await.remove(0);
    assert!(letter.body == r#"{"id":2}"# && letter.failure().unwrap().error.contains("version"));
    fx.finish(worker, "jobs", 1).await;
}

async fn stream(fx: Fixture) {
    let stream = arguments([("x-queue-type", AMQPValue::LongString("stream".into()))]);
    Outsider::join(&fx).await.queue("jobs", QueueDeclareOptions::durable(), stream).await;
    let error = fx.bus.worker("test").consumer(recorder::<Job>().0).start().await.unwrap_err();
    assert!(error.to_string().contains("is a stream"), "{error}");
}

async fn clean_stops(fx: Fixture) {
    fx.bus.publish_all(&jobs(0..20_000)).await.unwrap();
    let (consumer, seen) = recorder::<Job>();
    let mut handled = Vec::new();
    for _ in 0..8 {
        let worker = fx.start(consumer.clone()).await;
        handled.extend(seen.take(600).await);
        worker.shutdown().await.unwrap();
        handled.extend(seen.rest());
    }
    let spec = postrider::transport::QueueSpec::new("jobs");
    let rest = fx.bus.transport().subscribe(&spec, Duration::from_secs(30)).await.unwrap();
    assert_eq!(handled.len() as u64 + fx.counts("jobs").await.ready, 20_000);
    rest.set_window(Window::new(20_000, 20_000)).await.unwrap();
    let demand =
        postrider::transport::Demand::new(postrider::transport::Lane::Main, 20_000, usize::MAX);
    let mut left = 20_000 - handled.len();
    while left > 0 {
        postrider_conformance::soon("the rest", rest.wait()).await.unwrap();
        let messages = rest.receive(demand).await.unwrap();
        assert!(messages.iter().all(|message| message.lost == 0));
        left -= messages.len();
    }
}

async fn foreign_replier(fx: Fixture) {
    let (outsider, caller) = (Outsider::join(&fx).await, fx.second_bus().await);
    let request = tokio::spawn(caller.request(&crate::server::Ping {}));
    eventually("the request", async || fx.counts("jobs").await.ready == 1).await;
    let got = outsider
        .channel
        .basic_get(outsider.name("jobs"), Default::default())
        .await
        .unwrap()
        .unwrap();
    let (address, id) = (
        got.properties.reply_to().clone().unwrap(),
        got.properties.correlation_id().clone().unwrap(),
    );
    let reply = BasicProperties::default().with_correlation_id(id);
    outsider
        .channel
        .basic_publish("".into(), address.clone(), Default::default(), br#"{"id":7}"#, reply)
        .await
        .unwrap();
    assert_eq!(request.await.unwrap().unwrap(), job(7));

    // The broker deletes a queue that is exclusive to a connection when that ends, however it does.
    let refusal = async || {
        let (channel, passive) = (
            outsider.connection.create_channel().await.unwrap(),
            QueueDeclareOptions::default().passive(),
        );
        channel
            .queue_declare(address.clone(), passive, arguments([]))
            .await
            .unwrap_err()
            .to_string()
    };
    assert!(refusal().await.contains("exclusive"));
    drop(caller);
    eventually("the queue to go", async || refusal().await.contains("NOT_FOUND")).await;
}
