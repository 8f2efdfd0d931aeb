use std::collections::BTreeMap;
use std::marker::PhantomData;

use postrider::{ErrorKind, Json, Message};
use serde::{Deserialize, Serialize};

use crate::{assert_says, check_body, encoded, with_body};

#[derive(Serialize, Deserialize, Debug, PartialEq, Default)]
struct Address {
    city: String,
}

#[test]
fn serde_attributes_work_as_usual() {
    #[derive(Message, Debug, PartialEq)]
    #[serde(rename_all = "camelCase", tag = "kind")]
    struct Shipped {
        order_id: u64,
        #[serde(rename = "to", alias = "recipient")]
        r#for: String,
        #[serde(default, skip_serializing_if = "Self::is_unknown")]
        tracking_code: Option<String>,
        #[serde(flatten)]
        address: Address,
        #[serde(skip)]
        cache: u8,
        #[header("tenant")]
        tenant: String,
    }
    impl Shipped {
        fn is_unknown(code: &Option<String>) -> bool {
            code.is_none()
        }
    }
    let address = Address { city: "Oslo".into() };
    check_body(
        Shipped {
            order_id: 1,
            r#for: "a".into(),
            tracking_code: None,
            address,
            cache: 0,
            tenant: "t".into(),
        },
        r#"{"kind":"Shipped","orderId":1,"to":"a","city":"Oslo"}"#,
    );
}

#[test]
fn a_container_default_is_the_users_own() {
    #[derive(Message, Debug, PartialEq)]
    #[serde(default, deny_unknown_fields)]
    struct Settings {
        retries: u8,
        #[header]
        zone: Option<String>,
    }
    impl Default for Settings {
        fn default() -> Self {
            Self { retries: 3, zone: Some("unused".into()) }
        }
    }
    assert_eq!(Settings::decode(&with_body("{}")).unwrap(), Settings { retries: 3, zone: None });
    assert_says(
        Settings::decode(&with_body(r#"{"zone":"a"}"#)).unwrap_err(),
        "unknown field `zone`",
    );
}

#[test]
fn the_user_may_derive_serde_too() {
    #[derive(Message, Serialize, Deserialize, Debug, PartialEq)]
    struct Both {
        id: u8,
        #[header]
        tenant: u8,
    }
    let both = Both { id: 1, tenant: 2 };
    assert_eq!(serde_json::to_string(&both).unwrap(), r#"{"id":1,"tenant":2}"#);
    check_body(both, r#"{"id":1}"#);
}

#[test]
fn every_shape_of_struct_is_a_message() {
    #[derive(Message, Debug, PartialEq)]
    struct Ping;
    #[derive(Message, Debug, PartialEq)]
    struct Id(u64);
    #[derive(Message, Debug, PartialEq)]
    struct Pair(u8, String);
    #[derive(Message, Debug, PartialEq)]
    #[serde(transparent)]
    struct Lines {
        lines: Vec<u8>,
        #[header]
        page: u8,
    }
    check_body(Ping, "{}");
    check_body(Id(7), "7");
    check_body(Pair(1, "a".into()), r#"[1,"a"]"#);
    check_body(Lines { lines: vec![1], page: 2 }, "[1]");
    assert_eq!(["", " null\n"].map(|body| Ping::decode(&with_body(body))), [Ok(Ping), Ok(Ping)]);
}

#[test]
fn a_type_can_use_its_own_serde_impls() {
    #[derive(Message, Serialize, Deserialize, Debug, PartialEq)]
    #[message(serde)]
    #[serde(tag = "op")]
    enum Command {
        Pay { cents: u32 },
    }
    #[derive(Message, Serialize, Deserialize, Debug, PartialEq, Clone)]
    #[message(serde)]
    #[serde(try_from = "u8", into = "u8")]
    struct Even {
        number: u8,
        #[header]
        origin: Option<String>,
    }
    impl TryFrom<u8> for Even {
        type Error = &'static str;
        fn try_from(number: u8) -> Result<Self, Self::Error> {
            if number.is_multiple_of(2) { Ok(Self { number, origin: None }) } else { Err("odd") }
        }
    }
    impl From<Even> for u8 {
        fn from(even: Even) -> u8 {
            even.number
        }
    }
    check_body(Command::Pay { cents: 5 }, r#"{"op":"Pay","cents":5}"#);
    check_body(Even { number: 2, origin: Some("here".into()) }, "2");
    assert_says(Even::decode(&with_body("3")).unwrap_err(), "odd");
}

#[test]
fn a_generic_message_is_named_with_its_parameters() {
    #[derive(Message, Debug, PartialEq)]
    struct Page<T: serde::de::DeserializeOwned, H, Tag, const N: usize>
    where
        T: std::fmt::Debug,
    {
        items: Vec<T>,
        #[header]
        cursor: H,
        #[serde(skip)]
        tag: PhantomData<Tag>,
    }
    #[derive(Debug, PartialEq)]
    struct NotSerde;
    type Mine = Page<BTreeMap<String, Address>, u8, NotSerde, 3>;
    assert_eq!(Mine::name(), "Page<BTreeMap<String,Address>,u8,NotSerde,3>");
    check_body(Mine { items: vec![], cursor: 1, tag: PhantomData }, r#"{"items":[]}"#);
    assert_eq!(Json::<(Address, [Option<u8>; 2])>::name(), "(Address,[Option<u8>;2])");
}

#[test]
fn a_float_that_json_cannot_hold_is_an_error_that_names_the_field() {
    #[derive(Message)]
    struct Quote {
        prices: BTreeMap<String, Vec<Option<f32>>>,
    }
    for bad in [f32::NAN, f32::INFINITY, f32::NEG_INFINITY] {
        let quote = Quote { prices: [("gold".into(), vec![None, Some(bad)])].into() };
        let error = quote.encode(&mut Default::default()).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Encode);
        assert_says(error, "prices.gold[1]");
    }
    assert_says(Json(f64::NAN).encode(&mut Default::default()).unwrap_err(), "NaN");
}

#[test]
fn a_decode_error_names_the_field_and_the_users_type() {
    #[derive(Message, Debug)]
    struct Parcel {
        _to: Address,
    }
    let error = |json| Parcel::decode(&with_body(json)).unwrap_err();
    assert_says(error(r#"{"_to":{"city":5}}"#), "_to.city: invalid type");
    assert_says(error("5"), "expected struct Parcel");
    assert_says(error(r#"{"_to":{"city":""}} x"#), "trailing characters");
    assert!(Parcel::decode(&with_body("\u{feff}{\"_to\":{\"city\":\"\"}}\r\n")).is_ok());
}

#[test]
fn a_content_type_with_no_codec_is_refused_on_both_sides() {
    #[derive(Message, Debug)]
    struct Labelled {
        id: u8,
        #[property(ContentType)]
        content_type: String,
    }
    let labelled = |content_type: &str| Labelled { id: 1, content_type: content_type.into() };
    assert_says(labelled("text/xml").encode(&mut Default::default()).unwrap_err(), "text/xml");
    let mut envelope = encoded(&labelled("Application/JSON; charset=utf-8"));
    envelope.properties.content_encoding = Some("br".into());
    assert_says(Labelled::decode(&envelope).unwrap_err(), "\"br\"");
}

#[test]
fn generated_code_survives_shadowed_names_and_macros() {
    #![allow(dead_code)]
    struct Option;
    struct Result;
    struct String;
    macro_rules! message {
        ($name:ident, $queue:literal, $ty:ty) => {
            #[derive(Message, Debug, PartialEq)]
            #[message(queue = $queue)]
            struct $name {
                id: u8,
                #[header("ip", text)]
                ip: $ty,
            }
        };
    }
    message!(Made, "made.{id}", std::option::Option<std::net::IpAddr>);
    check_body(Made { id: 1, ip: None }, r#"{"id":1}"#);
}

#[test]
fn an_error_has_the_path_of_its_value() {
    #[derive(Message, Debug)]
    struct Cart {
        lines: Vec<Line>,
    }
    #[derive(serde::Serialize, serde::Deserialize, Debug)]
    struct Line {
        sku: String,
        cents: f64,
    }
    for (line, start) in [
        (r#"{"sku":7,"cents":1}"#, "lines[1].sku: invalid type"),
        (r#"{"cents":1,"sku":-12.5e3}"#, "lines[1].sku: invalid type"),
        (r#"{"sku":null}"#, "lines[1].sku: invalid type"),
        ("{\n \"sku\": \"é\",\r\n \"cents\": \"a,b\"\n}", "lines[1].cents: invalid type"),
        (r#"{"sku":["a"]}"#, "lines[1].sku: invalid type"),
        (r#"{"sku": {"a":1}}"#, "lines[1].sku: invalid type"),
        (r#"{"cents":12}"#, "lines[1]: missing field `sku`"),
    ] {
        let json = format!(r#"{{"lines":[{{"sku":"a","cents":1}},{line}]}}"#);
        assert_says(Cart::decode(&with_body(&json)).unwrap_err(), &format!("the body: {start}"));
    }
    let cart = Cart { lines: vec![Line { sku: "a".into(), cents: f64::NAN }] };
    assert_says(
        cart.encode(&mut postrider::Envelope::default()).unwrap_err(),
        "the body: lines[0].cents: ",
    );
}
