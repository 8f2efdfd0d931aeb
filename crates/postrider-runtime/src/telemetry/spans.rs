//! A span for each publish, and for each run on a delivery or a batch.

use postrider_core::{Destination, Envelope, Error};
use tracing::field::{Empty, debug};
use tracing::level_filters::LevelFilter;
use tracing::{Span, info_span};

use super::{context, system};
use crate::Bus;

const TARGET: &str = "postrider::messaging";

/// sqlx turns on tracing's `log` feature, with which a span that nobody wants still fills its fields.
fn is_unwanted() -> bool {
    LevelFilter::current() < LevelFilter::INFO
}

/// The span of a publish. Its messages are given its context.
pub fn send<'a>(bus: &Bus, messages: impl Iterator<Item = &'a mut Envelope>) -> Span {
    if is_unwanted() {
        return Span::none();
    }
    let span = info_span!(
        target: TARGET, "send",
        otel.name = Empty, otel.kind = "producer", otel.status_code = Empty, "error.type" = Empty,
        messaging.system = system(bus), "messaging.operation.type" = "send", messaging.operation.name = "send",
        messaging.destination.name = Empty, messaging.message.id = Empty, messaging.batch.message_count = Empty,
    );
    if span.is_disabled() {
        return span;
    }
    let mut messages = messages.peekable();
    if let Some(first) = messages.peek() {
        let (Destination::Queue(name) | Destination::Exchange(name)) = &first.route.destination;
        span.record("otel.name", format!("send {name}"))
            .record("messaging.destination.name", &**name);
    }
    // Asking for its context starts the span, so it must have its name by then.
    let (context, mut count) = (context::of(&span), 0);
    for envelope in messages {
        context::put(&context, &mut envelope.headers);
        count += 1;
    }
    if count > 1 {
        span.record("messaging.batch.message_count", count);
    }
    span
}

/// The span of a run on these messages.
pub fn process<'a>(
    bus: &Bus,
    queue: &str,
    messages: impl ExactSizeIterator<Item = &'a Envelope> + Clone,
) -> Span {
    if is_unwanted() {
        return Span::none();
    }
    let only = || messages.clone().next().filter(|_| messages.len() == 1);
    let span = info_span!(
        target: TARGET, parent: None, "process",
        otel.name = format!("process {queue}"), otel.kind = "consumer", otel.status_code = Empty, "error.type" = Empty,
        messaging.system = system(bus), "messaging.operation.type" = "process", messaging.operation.name = "process",
        messaging.destination.name = queue,
        messaging.message.id = only().map(Envelope::message_id),
        messaging.message.conversation_id = only().and_then(|only| only.properties.correlation_id.as_deref()),
        messaging.batch.message_count = (messages.len() > 1).then_some(messages.len()),
        messaging.postrider.attempt = only().map(|only| only.attempts().saturating_add(1)),
    );
    if !span.is_disabled() {
        messages
            .clone()
            .for_each(|envelope| context::adopt(&span, &envelope.headers, messages.len() > 1));
    }
    span
}

/// Marks a span as failed, with a word for how.
pub fn fail(span: &Span, kind: &dyn std::fmt::Debug) {
    span.record("otel.status_code", "error").record("error.type", debug(kind));
}

/// Notes how a publish has ended.
pub fn sent(span: &Span, results: &[Result<crate::Receipt, Error>]) {
    if span.is_disabled() {
        return;
    }
    if let [Ok(only)] = results {
        span.record("messaging.message.id", only.message_id());
    }
    results
        .iter()
        .find_map(|result| result.as_ref().err())
        .into_iter()
        .for_each(|error| fail(span, &error.kind()));
}
