use std::time::{Duration, SystemTime};

use postrider::{
    Consumer, Delivery, DeliveryMode, Json, Message, Outcome, RawMessage, Uuid, Value,
};

use super::{HOUR, Job, job, quickly, recorder};
use crate::{Fixture, Probe};

cases! {
    headers_and_all_nine_properties_survive_a_delay_a_retry_and_death if priorities,
    defaults_are_filled_in_and_kept,
    a_delivery_passes_on_its_correlation_id,
    raw_bytes_and_headers_of_every_kind_arrive_unchanged,
    json_wraps_any_serde_type,
    higher_priority_goes_first if priorities,
}

async fn headers_and_all_nine_properties_survive_a_delay_a_retry_and_death(fx: Fixture) {
    #[derive(Message, Clone, Debug, PartialEq)]
    struct Full {
        amount: f64,
        #[header("tenant")]
        tenant: String,
        #[header("count")]
        count: u64,
        #[header("absent")]
        absent: Option<bool>,
        #[property(ContentType)]
        content_type: String,
        #[property(ContentEncoding)]
        content_encoding: String,
        #[property(ReplyTo)]
        reply_to: Option<String>,
        #[property(CorrelationId)]
        correlation_id: Uuid,
        #[property(MessageId)]
        message_id: String,
        #[property(Timestamp)]
        timestamp: SystemTime,
        #[property(Expiration)]
        expiration: Duration,
        #[property(Priority)]
        priority: u8,
        #[property(DeliveryMode)]
        delivery_mode: DeliveryMode,
    }
    let sent = Full {
        amount: 0.1 + 0.2,
        tenant: "Ærø \"north\"\r\n\0".into(),
        count: u64::MAX,
        absent: None,
        content_type: "application/vnd.full+json".into(),
        content_encoding: "utf-8".into(),
        reply_to: Some("replies".into()),
        correlation_id: Uuid::from_u128(42),
        message_id: "../chosen id".into(),
        timestamp: SystemTime::UNIX_EPOCH + Duration::from_secs(1_700_000_000),
        expiration: HOUR + Duration::from_millis(1),
        priority: 200,
        delivery_mode: DeliveryMode::Transient,
    };
    let (probe, seen) = Probe::pair();
    let fail = move |full: Full| async move {
        probe.record(full);
        Outcome::Requeue
    };
    let worker = fx.start(Consumer::new().retry(quickly(2)).handle("fail", fail)).await;
    fx.bus.publish(&sent).await.unwrap();
    let receipt = fx.bus.publish(&sent).delay(super::millis(50)).await.unwrap();
    assert_eq!(receipt.message_id(), sent.message_id);
    assert_eq!(seen.take(4).await, vec![sent.clone(); 4]);
    for letter in fx.dead_letters("Full", 2).await {
        assert_eq!(Full::decode(&letter).unwrap(), sent);
        assert_eq!(letter.body, r#"{"amount":0.30000000000000004}"#);
        assert_eq!(letter.headers.len(), 2, "{:?}", letter.headers);
    }
    fx.finish(worker, "Full", 2).await;
}

async fn defaults_are_filled_in_and_kept(fx: Fixture) {
    let (probe, seen) = Probe::pair();
    let fail_once = move |_: Job, delivery: Delivery| async move {
        probe.record(delivery.clone());
        if delivery.attempt() == 1 { Outcome::Requeue } else { Outcome::Ack }
    };
    let worker = fx.start(Consumer::new().retry(quickly(2)).handle("fail once", fail_once)).await;
    let before = fx.bus.transport().now();
    let receipt = fx.bus.publish(&job(1)).await.unwrap();
    let after = fx.bus.transport().now();
    assert_eq!(Uuid::parse_str(receipt.message_id()).unwrap().get_version_num(), 7);
    for delivery in seen.take(2).await {
        assert_eq!(
            (delivery.message_id(), delivery.correlation_id()),
            (receipt.message_id(), None)
        );
        assert!((SystemTime::from(before)..=after.into()).contains(&delivery.enqueued_at()));
        let envelope = delivery.envelope();
        assert_eq!(envelope.name.as_deref(), Some("Job"));
        assert_eq!(envelope.properties.delivery_mode, Some(DeliveryMode::Persistent));
        assert_eq!(envelope.properties.content_type.as_deref(), Some("application/json"));
        assert_eq!(envelope.properties.timestamp, Some(envelope.enqueued_at.0 / 1000));
        assert!(delivery.headers().is_empty(), "{:?}", delivery.headers());
    }
    fx.finish(worker, "jobs", 0).await;
}

async fn a_delivery_passes_on_its_correlation_id(fx: Fixture) {
    let (probe, seen) = Probe::pair();
    let relay = move |job: Job, delivery: Delivery| async move {
        probe.record((job.id, delivery.correlation_id().map(String::from)));
        if job.id == 1 {
            delivery.publish(&Job { id: 2 }).await?;
            delivery.publish(&Job { id: 3 }).correlation_id("own").await?;
        }
        postrider::Result::<()>::Ok(())
    };
    let worker = fx.start(Consumer::new().handle("relay", relay)).await;
    fx.bus.publish(&job(1)).correlation_id("order-7").await.unwrap();
    let expected =
        [(1, "order-7"), (2, "order-7"), (3, "own")].map(|(id, to)| (id, Some(to.into())));
    assert_eq!(seen.sorted(3).await, expected);
    fx.finish(worker, "jobs", 0).await;
}

async fn raw_bytes_and_headers_of_every_kind_arrive_unchanged(fx: Fixture) {
    let mut table = postrider::Headers::new();
    table.insert("inner", Value::Array(vec![Value::Null, "text".into()]));
    let values = [
        Value::Text("".into()),
        Value::Bytes(vec![0, 0xff].into()),
        Value::Bool(true),
        Value::Integer(i64::MIN),
        Value::Float(-0.5),
        Value::Decimal { digits: 1999, scale: 2 },
        Value::Timestamp(1_700_000_000),
        Value::Table(table),
        Value::Null,
    ];
    let mut sent = RawMessage::bytes((0..=255).collect::<Vec<u8>>()).named("Foreign");
    for (index, value) in values.into_iter().enumerate() {
        sent = sent.header(format!("h{index}"), value);
    }
    let (probe, seen) = Probe::pair();
    let fail = move |raw: RawMessage| async move {
        probe.record(raw);
        Outcome::Requeue
    };
    let worker =
        fx.start(Consumer::new().queue("raw").retry(quickly(2)).handle("fail", fail)).await;
    fx.bus.publish(&sent).to_queue("raw").await.unwrap();
    let mut copies = seen.take(2).await;
    copies.push(RawMessage::decode(&fx.dead_letters("raw", 1).await[0]).unwrap());
    for copy in copies {
        assert_eq!(
            (&copy.name, &copy.body, &copy.headers),
            (&sent.name, &sent.body, &sent.headers)
        );
        assert_eq!(copy.properties.content_type, None);
    }
    fx.finish(worker, "raw", 1).await;
}

async fn json_wraps_any_serde_type(fx: Fixture) {
    let ((typed, lists), (untyped, values)) =
        (recorder::<Json<Vec<u8>>>(), recorder::<Json<serde_json::Value>>());
    let worker = fx.bus.worker("test").consumer(typed).consumer(untyped.queue("jobs"));
    let worker = worker.start().await.unwrap();
    fx.publish(Json(vec![1_u8, 2])).await;
    fx.publish(job(3)).await;
    assert_eq!(lists.next().await.0, [1, 2]);
    assert_eq!(values.next().await.0, serde_json::json!({ "id": 3 }));
    fx.finish(worker, "Vec<u8>", 0).await;
}

async fn higher_priority_goes_first(fx: Fixture) {
    #[derive(Message, Debug)]
    struct Ranked {
        id: u8,
        #[property(Priority)]
        priority: u8,
    }
    let priorities = [0, 3, 9, 1, 200, 3, 8, 4, 5, 0];
    let sent: Vec<_> =
        (0..).zip(priorities).map(|(id, priority)| Ranked { id, priority }).collect();
    fx.bus.publish_all(&sent).await.unwrap();
    let (consumer, seen) = recorder::<Ranked>();
    let worker = fx.start(consumer.concurrency(1)).await;
    let order: Vec<_> = seen.take(10).await.iter().map(|ranked| ranked.id).collect();
    assert_eq!(order, [2, 4, 6, 8, 7, 1, 5, 3, 0, 9]);
    fx.finish(worker, "Ranked", 0).await;
}
