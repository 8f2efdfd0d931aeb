//! Any bytes are refused, or are an envelope that can be shown, and stored again unchanged.
#![no_main]

use postrider_core::Envelope;

libfuzzer_sys::fuzz_target!(|stored: &[u8]| {
    let Ok(envelope) = Envelope::from_bytes(stored.to_vec().into()) else { return };
    envelope.headers.iter().for_each(|(_, value)| drop(value.describe()));
    let _ = (envelope.size(), envelope.rank(), envelope.expires_at(), envelope.route.to_string());
    let _ = std::time::SystemTime::from(envelope.enqueued_at);
    let written = envelope.to_bytes();
    let again = Envelope::from_bytes(written.clone().into()).expect("what was written");
    assert_eq!(again.to_bytes(), written);
    // As text, a NaN is equal to itself.
    assert_eq!(format!("{again:?}"), format!("{envelope:?}"));
});
