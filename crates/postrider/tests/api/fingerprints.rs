use std::collections::HashMap;

use postrider::transport::Fingerprint;
use postrider::{Message, Text};

fn fingerprint<M: Message>(message: &M) -> Fingerprint {
    let mut envelope = super::encoded(message);
    envelope.name = Some(Text::from_static("Report"));
    message.fingerprinter().unwrap().unwrap().finish(&envelope)
}

/// The values were worked out by another program, from the manual's description. They are stored,
/// so they must never change.
#[test]
fn a_fingerprint_is_as_the_manual_describes_it() {
    #[derive(Message)]
    #[message(unique)]
    struct Report {
        rates: HashMap<char, Vec<f32>>,
        #[message(ignore_hash)]
        note: u8,
        customer: String,
        count: i16,
        #[header]
        tenant: u8,
        #[header]
        absent: Option<u8>,
    }
    let rates = HashMap::from([('b', vec![]), ('a', vec![1.5])]);
    let found = fingerprint(&Report {
        rates,
        note: 1,
        count: -300,
        customer: "a\"é".into(),
        tenant: 7,
        absent: None,
    });
    assert_eq!(u128::from_be_bytes(found.0), 0x6d48f63d53442555274226af2b096973);
    assert_eq!(
        u128::from_be_bytes(found.masked(Fingerprint::of(b"reports")).0),
        0xba00236b17d88ac78dba4daca099d689
    );
}

#[test]
fn bodies_that_differ_only_in_their_nesting_differ() {
    #[derive(Message)]
    #[message(unique)]
    struct Any(serde_json::Value);

    let bodies = [
        r#"{"a":{"b":1},"c":2}"#,
        r#"{"a":{"b":1,"c":2}}"#,
        r#"{"a":{"c":2},"b":1}"#,
        "[1,2]",
        "[2,1]",
        "[12]",
        "{}",
        "[{}]",
    ];
    let all = bodies.map(|json| fingerprint(&Any(json.parse().unwrap())));
    assert_eq!(std::collections::BTreeSet::from(all).len(), bodies.len());
}
