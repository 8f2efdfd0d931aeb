use std::time::{Duration, SystemTime};

use postrider::{DeliveryMode, Message, Uuid};

use crate::{assert_says, encoded, with_body};

#[derive(Message, Debug, PartialEq, Default)]
struct Optional {
    #[property(ReplyTo)]
    reply_to: Option<String>,
    #[property(MessageId)]
    id: Option<Uuid>,
    #[property(Timestamp)]
    at: Option<SystemTime>,
    #[property(Expiration, default)]
    expiration: Duration,
    #[property(Priority)]
    priority: u8,
}

#[test]
fn what_is_unset_is_none_or_the_default() {
    assert_eq!(Optional::decode(&with_body("{}")).unwrap(), Optional::default());
    assert_eq!(encoded(&Optional::default()).properties.reply_to, None);
}

#[test]
fn a_property_that_is_missing_or_does_not_fit_is_named() {
    #[derive(Message, Debug)]
    struct Required {
        #[property(CorrelationId)]
        _id: Uuid,
        #[property(DeliveryMode)]
        _mode: DeliveryMode,
    }
    let mut envelope = with_body("{}");
    assert_says(Required::decode(&envelope).unwrap_err(), "CorrelationId: it is missing");
    envelope.properties.correlation_id = Some("order-7".into());
    assert_says(Required::decode(&envelope).unwrap_err(), "CorrelationId: \"order-7\"");
}

#[test]
fn a_timestamp_is_whole_seconds_since_1970() {
    let at = |time| Optional { at: Some(time), ..Optional::default() };
    let envelope = encoded(&at(SystemTime::UNIX_EPOCH + Duration::from_millis(5999)));
    assert_eq!(envelope.properties.timestamp, Some(5));
    let early = at(SystemTime::UNIX_EPOCH - Duration::from_secs(1));
    assert_says(early.encode(&mut Default::default()).unwrap_err(), "before 1970");
}
