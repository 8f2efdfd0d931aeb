use postrider::codec::{Body, Codec, Encoding, Serialize};
use postrider::{BoxError, DeadReason, Envelope, ErrorKind, Message, RawMessage, TestBus};

use super::{assert_says, encoded};

#[derive(Message, Clone, Debug, PartialEq)]
#[message(queue = "notes")]
struct Note {
    text: String,
    #[property(ContentType)]
    content_type: String,
    #[property(ContentEncoding)]
    encoding: String,
}

fn note(text: &str, content_type: &str, encoding: &str) -> Note {
    Note { text: text.into(), content_type: content_type.into(), encoding: encoding.into() }
}

fn sent(body: &[u8], content_type: &str, encoding: &str) -> Envelope {
    let mut envelope = Envelope::default();
    envelope.body = body.to_vec().into();
    envelope.properties.content_type = Some(content_type.into());
    envelope.properties.content_encoding = Some(encoding.into());
    envelope
}

#[test]
fn the_properties_pick_the_bytes_on_both_sides() {
    for (content_type, encoding, start) in [
        ("application/msgpack", "", &b"\x81\xa4text\xa2\xc3\xa9"[..]),
        ("Application/X-MsgPack", "GZIP", b"\x1f\x8b"),
        ("application/json", "iso-8859-1", b"{\"text\":\"\xe9\"}"),
        ("application/json; charset=\"Windows-1252\"", "", b"{\"text\":\"\xe9\"}"),
        ("application/json; charset=utf-16le", "utf-16le", b"{\0\"\0t\0"),
        ("application/json", "utf-16be", b"\0{\0\""),
        ("text/plain", "utf-16, gzip", b"\x1f\x8b"),
    ] {
        let message = note("é", content_type, encoding);
        let envelope = encoded(&message);
        assert!(envelope.body.starts_with(start), "{content_type} {encoding}: {:?}", envelope.body);
        assert_eq!(Note::decode(&envelope).unwrap(), message);
    }
    let with_mark: Vec<_> =
        "\u{feff}{\"text\":\"é\"}".encode_utf16().flat_map(u16::to_be_bytes).collect();
    assert_eq!(Note::decode(&sent(&with_mark, "", "utf-16")).unwrap().text, "é");
}

#[test]
fn a_type_can_name_its_format() {
    #[derive(Message, Debug, PartialEq)]
    #[message(content_type = "application/msgpack", content_encoding = "gzip")]
    struct Reading {
        by_sensor: std::collections::BTreeMap<(u8, u8), f64>,
    }
    let reading = Reading { by_sensor: [((1, 2), f64::INFINITY)].into() };
    let envelope = encoded(&reading);
    assert_eq!(envelope.properties.content_encoding.as_deref(), Some("gzip"));
    assert_eq!(Reading::decode(&envelope).unwrap(), reading);
}

#[test]
fn a_body_that_does_not_fit_its_format_names_the_cause() {
    let bomb = encoded(&note(&" ".repeat(1 << 20), "", "gzip")).body.repeat(4096);
    let nested = [&b"\x81\xa5other"[..], &[0x91; 100_000]].concat();
    for (envelope, cause) in [
        (sent(&bomb, "", "gzip"), "larger than the limit"),
        (sent(b"{}", "", "gzip"), "gzip: "),
        (sent(&nested, "application/msgpack", ""), "depth limit"),
        (sent(b"\x81\xa4text\x01", "application/msgpack", ""), "text: "),
        (sent(b"\x81\xa4text\xa0\x00", "application/msgpack", ""), "after its end"),
        (sent(b"{\0}", "", "utf-16"), "no text in this character set"),
    ] {
        assert_says(Note::decode(&envelope).unwrap_err(), cause);
    }
    for (message, cause) in [
        (note("注", "", "latin1"), "this character set lacks"),
        (note(&" ".repeat(9 << 20), "", "gzip"), "too large"),
    ] {
        assert_says(message.encode(&mut Envelope::default()).unwrap_err(), cause);
    }
}

struct PrettyJson;

impl Codec for PrettyJson {
    fn encode(&self, body: &dyn Serialize) -> Result<Vec<u8>, BoxError> {
        Ok(serde_json::to_vec_pretty(body)?)
    }

    fn decode(&self, bytes: &[u8], body: Body<'_>) -> Result<(), BoxError> {
        body.read(&mut serde_json::Deserializer::from_slice(bytes))
    }
}

struct Reversed;

impl Encoding for Reversed {
    fn encode(&self, bytes: &[u8]) -> Result<Vec<u8>, BoxError> {
        Ok(bytes.iter().rev().copied().collect())
    }

    fn decode(&self, bytes: &[u8], _: usize) -> Result<Vec<u8>, BoxError> {
        self.encode(bytes)
    }
}

#[tokio::test(start_paused = true)]
async fn the_users_own_work_and_an_unknown_one_is_named() {
    let bus = TestBus::new()
        .with(|bus| bus.codec("text/Pretty", PrettyJson).encoding("reversed", Reversed));
    let worker = bus.worker("test").handler(|_: Note| async {}).start().await.unwrap();
    bus.publish(&note("a", "text/pretty", "reversed")).await.unwrap();
    assert_eq!(bus.envelopes()[0].body, "}\n\"a\" :\"txet\"  \n{");

    for (content_type, encoding, name) in [("text/xml", "", "text/xml"), ("", "zstd", "zstd")] {
        let error = bus.publish(&note("a", content_type, encoding)).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Encode);
        assert_says(error, name);
        let mut raw = RawMessage::bytes("{}");
        raw.properties = sent(b"", content_type, encoding).properties;
        bus.publish(&raw).to_queue("notes").await.unwrap();
        bus.idle().await;
        let (_, failure) = bus.dead_letters::<RawMessage>().pop().unwrap();
        assert_eq!(failure.reason, DeadReason::Undecodable);
        assert_says(failure.error, name);
    }
    assert_eq!(worker.stats().acked, 1);
}
