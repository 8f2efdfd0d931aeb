use postrider::transport::Router;
use postrider::{Destination, ErrorKind, Message, Route};
use postrider_syntax::subject;

use crate::{assert_says, memory};

#[derive(Message)]
#[message(exchange = "shop.{tenant}", subject = "order.v{version}.{region}")]
struct Order {
    region: String,
    version: u8,
    #[header]
    tenant: String,
}

#[tokio::test]
async fn placeholders_are_filled_from_fields() {
    let order = |region: &str| Order { region: region.into(), version: 2, tenant: "acme".into() };
    assert_eq!(order("eu").destination(), Destination::Exchange("shop.acme".into()));
    assert_eq!(order("eu").subject().unwrap(), "order.v2.eu");
    assert_eq!(Order::DESCRIPTION.pattern(), "order.*.*");

    let error = memory().await.publish(&order("eu.west")).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Encode);
    assert_says(error, "the field `region`");
}

/// The patterns that match a subject, by the router. The matcher must agree.
pub fn matching<'a>(patterns: &[&'a str], key: &str) -> Vec<&'a str> {
    let mut router = Router::default();
    for (index, pattern) in patterns.iter().enumerate() {
        router.bind("x", &subject::normalize(pattern), &index.to_string());
    }
    let route = Route { destination: Destination::Exchange("x".into()), subject: key.into() };
    let mut routed: Vec<usize> = router.queues(&route).iter().map(|q| q.parse().unwrap()).collect();
    routed.sort_unstable();
    let routed: Vec<_> = routed.into_iter().map(|index| patterns[index]).collect();
    let matched: Vec<_> = patterns.iter().copied().filter(|p| subject::matches(p, key)).collect();
    assert_eq!(routed, matched, "the router and the matcher disagree on {key:?}");
    routed
}

#[test]
fn hostile_patterns_are_matched_without_backtracking_for_ever() {
    let (pattern, key) = ("#.a.".repeat(60) + "b", "a.".repeat(126) + "c");
    assert!(matching(&[&pattern], &key).is_empty());
}
