//! The public API where it does not depend on the transport. One program, so that it links once.

mod bodies;
#[cfg(all(feature = "charsets", feature = "gzip", feature = "msgpack"))]
mod codecs;
mod compile_errors;
#[cfg(feature = "config")]
mod configuration;
mod connecting;
mod dotnet;
mod fingerprints;
mod headers;
mod properties;
mod round_trips;
mod routes;
mod start_up;
mod telemetry;
mod test_bus;
mod workers;

use postrider::{Envelope, Message};

/// The envelope that a value encodes to, before the bus fills in its defaults.
fn encoded<M: Message>(message: &M) -> Envelope {
    let mut envelope = Envelope::default();
    message.encode(&mut envelope).unwrap();
    envelope
}

fn with_body(json: &str) -> Envelope {
    let mut envelope = Envelope::default();
    envelope.body = json.to_owned().into();
    envelope
}

/// Checks the body that a value is written as, and that it reads back the same.
#[track_caller]
fn check_body<M: Message + PartialEq + std::fmt::Debug>(message: M, json: &str) {
    let envelope = encoded(&message);
    assert_eq!(str::from_utf8(&envelope.body), Ok(json));
    assert_eq!(M::decode(&envelope).unwrap(), message);
}

#[track_caller]
fn assert_says(error: impl std::fmt::Display, words: &str) {
    assert!(error.to_string().contains(words), "{words:?} is not in: {error}");
}

async fn memory() -> postrider::Bus {
    postrider::connect("memory://").await.unwrap()
}
