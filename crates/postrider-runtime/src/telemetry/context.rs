//! Carries W3C trace context in headers. Only the feature `opentelemetry` can tell a span's ids.

use postrider_core::{Headers, Value};
use tracing::Span;

const PARENT: &str = "traceparent";
const NAMES: [&str; 2] = [PARENT, "tracestate"];

/// What a message that is published through a delivery takes over from that, so that a trace is not
/// broken by a service that records none.
pub fn inherited(headers: &Headers) -> Vec<(&'static str, Value)> {
    if headers.get(PARENT).is_none() || !of(&Span::current()).is_empty() {
        return Vec::new();
    }
    NAMES.into_iter().filter_map(|name| Some((name, headers.get(name)?.clone()))).collect()
}

/// Sets these headers, unless the message is part of a trace already.
pub fn put(context: &[(&'static str, Value)], headers: &mut Headers) {
    if !context.is_empty() && headers.get(PARENT).is_none() {
        context.iter().for_each(|(name, value)| headers.insert(*name, value.clone()));
    }
}

/// The headers that make a span the parent of a message's delivery.
#[cfg(feature = "opentelemetry")]
pub fn of(span: &Span) -> Vec<(&'static str, Value)> {
    use opentelemetry::propagation::TextMapPropagator;
    use tracing_opentelemetry::OpenTelemetrySpanExt;

    let mut carrier = std::collections::HashMap::<String, String>::new();
    opentelemetry_sdk::propagation::TraceContextPropagator::new()
        .inject_context(&span.context(), &mut carrier);
    let entries = NAMES.into_iter().filter_map(|name| Some((name, carrier.remove(name)?)));
    entries
        .filter(|(_, value)| !value.is_empty())
        .map(|(name, value)| (name, value.into()))
        .collect()
}

#[cfg(not(feature = "opentelemetry"))]
pub fn of(_: &Span) -> Vec<(&'static str, Value)> {
    Vec::new()
}

/// Ties a span to the one that published a message: as its child, or with a link if it is one of many.
#[cfg(feature = "opentelemetry")]
pub fn adopt(span: &Span, headers: &Headers, is_one_of_many: bool) {
    use opentelemetry::propagation::TextMapPropagator;
    use opentelemetry::trace::TraceContextExt;
    use tracing_opentelemetry::OpenTelemetrySpanExt;

    let carrier: std::collections::HashMap<String, String> = NAMES
        .into_iter()
        .filter_map(|name| Some((name.into(), headers.text(name)?.into())))
        .collect();
    let propagator = opentelemetry_sdk::propagation::TraceContextPropagator::new();
    let context = propagator.extract_with_context(&opentelemetry::Context::new(), &carrier);
    match is_one_of_many {
        true => span.add_link(context.span().span_context().clone()),
        // This fails only if no layer records the span for OpenTelemetry.
        false => drop(span.set_parent(context)),
    }
}

#[cfg(not(feature = "opentelemetry"))]
pub fn adopt(_: &Span, _: &Headers, _: bool) {}
