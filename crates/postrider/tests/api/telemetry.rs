//! Each test has a thread of its own, on which its worker's tasks run too.

use std::sync::{Arc, Mutex};

use metrics_exporter_prometheus::PrometheusBuilder;
use postrider::prelude::*;
use postrider::{RawMessage, TestBus};

#[derive(Message)]
#[message(queue = "orders")]
struct Order(u8);

#[derive(Message)]
#[message(queue = "receipts")]
struct Receipt {}

async fn bill(order: Order, delivery: Delivery) -> postrider::Result<Outcome> {
    delivery.publish(&Receipt {}).await?;
    Ok(if order.0 == 0 { Outcome::reject("empty") } else { Outcome::Ack })
}

#[tokio::test(start_paused = true)]
async fn results_are_counted_under_labels_that_no_message_chooses() {
    let recorder = PrometheusBuilder::new().build_recorder();
    let _recording = metrics::set_default_local_recorder(&recorder);
    let bus = TestBus::new();
    let _worker = bus.worker("shop").handler(bill).start().await.unwrap();
    bus.publish_all(&[Order(0), Order(1), Order(2)]).await.unwrap();
    bus.publish(&Order(3)).to_exchange("of-a-customer").await.unwrap_err();
    bus.idle().await;

    let shown = recorder.handle().render();
    let orders = r#"messaging_system="memory",messaging_destination_name="orders""#;
    for line in [
        format!(r#"messaging_client_consumed_messages{{{orders},outcome="acked"}} 2"#),
        format!(r#"messaging_client_consumed_messages{{{orders},outcome="dead_lettered"}} 1"#),
        format!("messaging_process_duration_count{{{orders}}} 3"),
        format!("postrider_message_age_count{{{orders}}} 3"),
        r#"messaging_client_sent_messages{messaging_system="memory",outcome="stored"} 6"#.into(),
        r#"messaging_client_sent_messages{messaging_system="memory",outcome="failed"} 1"#.into(),
    ] {
        assert!(shown.lines().any(|found| found == line), "{line} is not in {shown}");
    }
    assert!(!shown.contains("customer"));
}

#[tokio::test(start_paused = true)]
async fn a_trace_passes_through_a_service_that_records_none() {
    const PARENT: &str = "00-0123456789abcdef0123456789abcdef-0123456789abcdef-01";
    let (bus, seen) = (TestBus::new(), Arc::new(Mutex::new(None)));
    let slot = seen.clone();
    let note = move |raw: RawMessage| async move {
        *slot.lock().unwrap() = raw.headers.text("traceparent").map(String::from)
    };
    let _worker = bus
        .worker("shop")
        .handler(bill)
        .consumer(Consumer::new().queue("receipts").handle("note", note))
        .start()
        .await
        .unwrap();
    bus.publish(&Order(1)).header("traceparent", PARENT.to_owned()).await.unwrap();
    bus.idle().await;
    assert_eq!(seen.lock().unwrap().as_deref(), Some(PARENT));
}

#[cfg(feature = "opentelemetry")]
#[tokio::test(start_paused = true)]
async fn spans_follow_a_message_from_its_publish_through_its_handlers() {
    use opentelemetry::trace::{SpanKind, Status, TracerProvider};
    use opentelemetry_sdk::error::OTelSdkResult;
    use opentelemetry_sdk::trace::{SdkTracerProvider, SpanData, SpanExporter};
    use tracing_subscriber::prelude::*;

    #[derive(Clone, Debug, Default)]
    struct Spans(Arc<Mutex<Vec<SpanData>>>);

    impl SpanExporter for Spans {
        async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
            self.0.lock().unwrap().extend(batch);
            Ok(())
        }
    }

    let spans = Spans::default();
    let tracer =
        SdkTracerProvider::builder().with_simple_exporter(spans.clone()).build().tracer("test");
    // While there is only one subscriber, `tracing` turns a span off for good if another test's thread meets it first.
    let _second = tracing_subscriber::registry().set_default();
    let _recording = tracing_subscriber::registry()
        .with(tracing_opentelemetry::layer().with_tracer(tracer))
        .set_default();
    let bus = TestBus::new();
    let file = Consumer::new().batch_size(2).handle("file", |_: Batch<Receipt>| async {});
    let _worker = bus.worker("shop").handler(bill).consumer(file).start().await.unwrap();
    let receipt = bus.publish(&Order(0)).await.unwrap();
    bus.publish(&Receipt {}).await.unwrap();
    bus.idle().await;

    let spans = spans.0.lock().unwrap();
    let named = |name| spans.iter().filter(move |span| span.name == name);
    let [sent, handled, batch] = ["send orders", "process orders", "process receipts"]
        .map(|name| named(name).next().unwrap());
    let attribute = |span: &SpanData, key| {
        span.attributes.iter().find(|pair| pair.key.as_str() == key).unwrap().value.to_string()
    };
    assert_eq!((&sent.span_kind, &handled.span_kind), (&SpanKind::Producer, &SpanKind::Consumer));
    assert_eq!(
        (handled.parent_span_id, handled.span_context.trace_id()),
        (sent.span_context.span_id(), sent.span_context.trace_id())
    );
    assert!(
        named("send receipts").any(|span| span.parent_span_id == handled.span_context.span_id())
    );
    assert_eq!(
        [sent, handled].map(|span| attribute(span, "messaging.message.id")),
        [receipt.message_id(); 2]
    );
    assert_eq!(attribute(handled, "messaging.operation.type"), "process");
    std::assert_matches!((&sent.status, &handled.status), (Status::Unset, Status::Error { .. }));
    assert_eq!(
        (attribute(batch, "messaging.batch.message_count"), batch.links.len()),
        ("2".into(), 2)
    );
}
