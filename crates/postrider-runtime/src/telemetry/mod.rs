//! Spans and metrics, with OpenTelemetry's names for messaging.

pub mod context;
pub mod meters;
pub mod spans;

/// What `messaging.system` is for a transport.
fn system(bus: &crate::Bus) -> &'static str {
    match bus.shared.capabilities.name {
        "amqp" => "rabbitmq",
        other => other,
    }
}
