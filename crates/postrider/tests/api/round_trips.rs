//! Property tests. They are seeded, so that a failure repeats.

use std::time::{Duration, SystemTime};

use postrider::{
    DeliveryMode, Destination, Envelope, ErrorRoute, HeaderValue, Headers, History, Text,
    UnixMillis, Uuid, Value,
};
use proptest::collection::vec;
use proptest::option::of;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn text() -> impl Strategy<Value = Text> {
    prop_oneof![any::<String>(), Just("application/json".into())].prop_map(Text::from)
}

fn table(value: impl Strategy<Value = Value>) -> impl Strategy<Value = Headers> {
    vec((text(), value), 0..4).prop_map(Headers::from_entries)
}

fn value() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        text().prop_map(Value::Text),
        any::<Vec<u8>>().prop_map(|bytes| Value::Bytes(bytes.into())),
        any::<bool>().prop_map(Value::Bool),
        any::<i64>().prop_map(Value::Integer),
        any::<f64>().prop_map(Value::Float),
        any::<(u32, u8)>().prop_map(|(digits, scale)| Value::Decimal { digits, scale }),
        any::<u64>().prop_map(Value::Timestamp),
        Just(Value::Null),
    ];
    leaf.prop_recursive(3, 12, 3, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..3).prop_map(Value::Array),
            table(inner).prop_map(Value::Table)
        ]
    })
}

prop_compose! {
    fn envelope()(
        (name, destination, subject, to_exchange) in (of(text()), text(), text(), any::<bool>()),
        texts in proptest::array::uniform5(of(text())),
        (timestamp, expiration, priority, persistent) in any::<(Option<u64>, Option<u64>, Option<u8>, Option<bool>)>(),
        headers in table(value()),
        (body, enqueued_at) in any::<(Vec<u8>, u64)>(),
        error_route in of((text(), text())),
        history in of((any::<u32>(), vec(any::<String>(), 0..3))),
    ) -> Envelope {
        let mut envelope = Envelope::default();
        let kind = if to_exchange { Destination::Exchange } else { Destination::Queue };
        (envelope.name, envelope.route.destination, envelope.route.subject) = (name, kind(destination), subject);
        (envelope.headers, envelope.body, envelope.enqueued_at) = (headers, body.into(), UnixMillis(enqueued_at));
        let all = &mut envelope.properties;
        [all.content_type, all.content_encoding, all.reply_to, all.correlation_id, all.message_id] = texts;
        (all.timestamp, all.expiration, all.priority) = (timestamp, expiration.map(Duration::from_millis), priority);
        all.delivery_mode = persistent.map(|yes| if yes { DeliveryMode::Persistent } else { DeliveryMode::Transient });
        envelope.error_route = error_route.map(|(exchange, subject)| ErrorRoute { exchange, subject }.into());
        envelope.history = history.map(|parts| {
            let mut history = Box::<History>::default();
            (history.attempts, history.succeeded) = parts;
            history
        });
        envelope
    }
}

fn survives<T: HeaderValue + PartialEq>(value: T) -> bool {
    T::from_header(&value.to_header().unwrap().unwrap().into()).unwrap() == value
}

fn dotted(words: &'static [&'static str]) -> impl Strategy<Value = String> {
    vec(proptest::sample::select(words), 0..6).prop_map(|words| words.join("."))
}

fn naive_match(pattern: &[&str], subject: &[&str]) -> bool {
    match (pattern, subject) {
        ([], _) => subject.is_empty(),
        (["#", rest @ ..], _) => (0..=subject.len()).any(|n| naive_match(rest, &subject[n..])),
        ([wanted, rest @ ..], [word, more @ ..]) => {
            ["*", word].contains(wanted) && naive_match(rest, more)
        }
        (_, []) => false,
    }
}

fn split(text: &str) -> Vec<&str> {
    if text.is_empty() { Vec::new() } else { text.split('.').collect() }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2027), failure_persistence: None, ..ProptestConfig::with_cases(512) })]

    #[test]
    fn an_envelope_survives_storage(envelope in envelope()) {
        prop_assert_eq!(Envelope::from_bytes(envelope.to_bytes().into()), Ok(envelope));
    }

    #[test]
    fn a_cut_envelope_is_refused_and_a_changed_one_never_panics(
        envelope in envelope(), place: proptest::sample::Index, byte: u8,
    ) {
        let mut stored = envelope.to_bytes();
        let place = place.index(stored.len());
        prop_assert!(Envelope::from_bytes(stored[..place].to_vec().into()).is_err());
        stored[place] = byte;
        if let Ok(read) = Envelope::from_bytes(stored.into()) {
            prop_assert!(place > 0 || read == envelope, "another version was read as this one");
        }
    }

    #[test]
    fn header_values_survive_as_text(
        (text, letter, signed, unsigned, single, double) in any::<(String, char, i128, u64, f32, f64)>(),
        (id, seconds, nanos) in (any::<u128>(), 0..200_000_000_000_u64, 0..1_000_000_000_u32),
    ) {
        prop_assert!(survives(text) && survives(letter) && survives(signed) && survives(unsigned));
        prop_assert!(survives(single) && survives(double) && survives(Uuid::from_u128(id)));
        let span = Duration::new(seconds, nanos);
        prop_assert!(survives(span) && survives(SystemTime::UNIX_EPOCH + span));
        prop_assert!(survives(SystemTime::UNIX_EPOCH - span));
    }

    #[test]
    fn matching_agrees_with_a_naive_matcher(
        patterns in vec(dotted(&["a", "b", "", "*", "#", "#", "a*"]), 1..12),
        subject in dotted(&["a", "b", "", "*", "a*"]),
    ) {
        let patterns: Vec<_> = patterns.iter().map(String::as_str).collect();
        let naive = patterns.iter().copied().filter(|p| naive_match(&split(p), &split(&subject)));
        prop_assert_eq!(crate::routes::matching(&patterns, &subject), naive.collect::<Vec<_>>());
    }
}
