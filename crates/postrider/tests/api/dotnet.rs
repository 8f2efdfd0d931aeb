//! Bodies and headers of EasyNetQ's messages.
#![cfg(feature = "amqp")]

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use jiff::civil::{DateTime, date};
use postrider::{Envelope, HeaderValue, Message, TestBus, easynetq};
use serde::{Deserialize, Serialize};

#[derive(HeaderValue, Debug, PartialEq)]
enum Speed {
    Slow = 1,
    Express = 4,
}

#[derive(Serialize, Deserialize, Debug, PartialEq)]
#[serde(rename_all = "PascalCase")]
struct Line {
    gift_note: Option<String>,
}

#[derive(Serialize, Deserialize, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Shelf(u8);

#[derive(Message, Debug, PartialEq)]
#[message(easynetq = "Shop.Shipment, Shop")]
struct Shipment {
    #[serde(with = "easynetq::decimal")]
    total: String,
    #[serde(with = "easynetq::decimal::option")]
    discount: Option<f64>,
    #[serde(with = "easynetq::time_span")]
    window: Option<Duration>,
    #[serde(with = "easynetq::date_time")]
    sent_at: SystemTime,
    #[serde(with = "easynetq::number")]
    speed: Speed,
    #[serde(with = "easynetq::base64")]
    label: Vec<u8>,
    #[serde(with = "easynetq::null_as_default")]
    lines: BTreeMap<Shelf, Vec<Line>>,
}

const SHIPMENT: &str = r#"{"Total":79228162514264337593543950.330,"Discount":null,"Window":"2.00:00:01.2500000","SentAt":"1970-01-01T00:01:00Z","Speed":4,"Label":"AP8=","Lines":{"1":[{"GiftNote":null}]}}"#;

fn decode(body: &str) -> Result<Shipment, String> {
    let mut envelope = Envelope::default();
    envelope.body = body.to_owned().into();
    Shipment::decode(&envelope).map_err(|error| error.to_string())
}

#[test]
fn a_body_is_read_and_written_as_dotnet_has_it() {
    let shipment = decode(SHIPMENT).unwrap();
    assert_eq!(
        (shipment.window, &shipment.speed, &shipment.label[..]),
        (Some(Duration::from_millis(172_801_250)), &Speed::Express, &[0, 255][..])
    );
    assert_eq!(super::encoded(&shipment).body, SHIPMENT);
    assert_eq!(
        decode(&SHIPMENT.replace(":00Z", ":00")).unwrap().sent_at,
        SystemTime::UNIX_EPOCH + Duration::from_secs(60)
    );
    assert!(
        decode(&SHIPMENT.replace(r#"{"1":[{"GiftNote":null}]}"#, "null")).unwrap().lines.is_empty()
    );
}

#[test]
fn a_body_that_does_not_fit_names_its_field() {
    for (old, new, cause) in [
        ("GiftNote", "giftNote", "the key `giftNote` must be spelled `GiftNote`"),
        ("GiftNote", "gift_note", "the key `gift_note` must be spelled `GiftNote`"),
        (":4,", ":2,", "Speed: no variant has the number 2"),
        (":4,", ":null,", "Speed: it is null"),
        ("2.00:00:01.25", "-2.00:00:01.25", "Window: "),
        ("\"Discount\":null", "\"Discount\":\"1\"", "Discount: expected a number"),
    ] {
        let error = decode(&SHIPMENT.replace(old, new)).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn headers_are_text_that_dotnet_reads() {
    #[derive(Message, Debug, PartialEq)]
    #[message(easynetq = "Shop.Label, Shop")]
    struct Label {
        #[header]
        at: SystemTime,
        #[header]
        day: DateTime,
        #[header]
        exact: DateTime,
        #[header]
        wait: Duration,
        #[header]
        weight: f64,
        #[header]
        speed: Option<Speed>,
    }
    let (at, day) =
        (SystemTime::UNIX_EPOCH + Duration::from_secs(2_678_461), date(2027, 1, 4).into());
    let label = Label {
        at,
        day,
        exact: date(2027, 1, 4).at(1, 2, 3, 500_000_000),
        wait: Duration::from_secs(26 * 3600),
        weight: 2.5e-7,
        speed: Some(Speed::Slow),
    };
    let mut envelope = super::encoded(&label);
    let texts = ["at", "day", "exact", "wait", "weight", "speed"]
        .map(|name| envelope.headers.text(name).unwrap());
    assert_eq!(
        texts,
        [
            "02/01/1970 00:01:01 +00:00",
            "2027-01-04",
            "2027-01-04T01:02:03.5",
            "1.02:00:00",
            "2.5E-07",
            "Slow"
        ]
    );
    envelope.headers.insert("at", "02/01/1970 00:01:01");
    envelope.headers.insert("speed", " 1");
    assert_eq!(Label::decode(&envelope).unwrap(), label);
    envelope.headers.insert("speed", "");
    assert_eq!(Label::decode(&envelope).unwrap().speed, None);
    envelope.headers.remove("speed");
    envelope.headers.insert("Speed", "Slow");
    assert!(Label::decode(&envelope).unwrap_err().to_string().contains("must be spelled `speed`"));
}

#[tokio::test(start_paused = true)]
async fn such_messages_can_be_tested_with_no_broker() {
    let bus = TestBus::new();
    #[postrider::handler(worker = "post", subject = "any.*")]
    async fn ship(_: Shipment) {}

    let worker = bus.worker("post").handler(ship).start().await.unwrap();
    bus.publish(&decode(SHIPMENT).unwrap()).subject("any.topic").await.unwrap();
    bus.idle().await;
    assert_eq!(
        (&*worker.health().consumers[0].queue, worker.stats().acked),
        ("Shop.Shipment, Shop_post", 1)
    );
    let with_argument = postrider::Consumer::new()
        .queue_argument("x-max-length", 5)
        .handle("ship", |_: Shipment| async {});
    assert!(
        bus.worker("post")
            .consumer(with_argument)
            .declare()
            .await
            .unwrap_err()
            .to_string()
            .contains("queue arguments")
    );
}

#[test]
fn a_miscased_key_is_found_in_enums_and_flattened_types() {
    #[derive(serde::Serialize, serde::Deserialize, Debug)]
    #[serde(rename_all = "PascalCase")]
    struct Terms {
        coupon_code: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        gift_note: Option<String>,
    }
    #[derive(serde::Serialize, serde::Deserialize, Debug)]
    struct Flat {
        #[serde(flatten)]
        terms: Terms,
    }
    #[derive(serde::Serialize, serde::Deserialize, Debug)]
    enum Outer {
        Card(Terms),
    }
    #[derive(serde::Serialize, serde::Deserialize, Debug)]
    #[serde(tag = "Kind")]
    enum Inner {
        Card(Terms),
    }
    #[derive(Message, Debug)]
    #[message(easynetq = "Shop.Paid, Shop")]
    struct Paid {
        flat: Option<Vec<Flat>>,
        outer: Option<Outer>,
        inner: Option<Inner>,
        labels: Option<std::collections::BTreeMap<String, u8>>,
    }
    for shape in
        [r#"{"Flat":[{},{@}]}"#, r#"{"Outer":{"Card":{@}}}"#, r#"{"Inner":{"Kind":"Card",@}}"#]
    {
        let decode = |key: &str| {
            let mut envelope = postrider::Envelope::default();
            let body = shape.replace('@', &format!(r#""added_later":1,"{key}":"x","zed":2"#));
            envelope.body = body.replacen('{', r#"{"Labels":{"a_b":1,"aB":2},"#, 1).into();
            Paid::decode(&envelope).map(drop).map_err(|error| error.to_string())
        };
        assert_eq!(
            [decode("CouponCode"), decode("GiftNote"), decode("other")],
            [Ok(()), Ok(()), Ok(())]
        );
        for (key, field) in
            [("couponcode", "CouponCode"), ("giftNote", "GiftNote"), ("gift_note", "GiftNote")]
        {
            assert!(
                decode(key).unwrap_err().ends_with(&format!("`{key}` must be spelled `{field}`"))
            );
        }
    }
}
