//! The search for the field at which a body goes wrong gets by on any bytes.
#![no_main]

use std::collections::BTreeMap;

use postrider_core::{Envelope, Json, Message};

type Body = BTreeMap<String, Vec<Option<(u8, String)>>>;

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    let mut envelope = Envelope::default();
    envelope.body = body.to_vec().into();
    let plain = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    let decoded = Json::<Body>::decode(&envelope).ok().map(|json| json.0);
    assert_eq!(decoded, serde_json::from_slice(plain).ok());
});
