use std::time::Duration;

use postrider::rabbitex::{ErrorAction, Text};
use postrider::{Consumer, Message, Outcome, Retry};
use postrider_conformance::{Fixture, Probe, recorder};
use serde_json::{Value, json};

use super::peer::{Peer, text};

#[derive(Message, Debug, PartialEq)]
#[message(rabbitex, exchange = "library", subject = "loan.{shelf}")]
struct Loan {
    shelf: String,
    days: Option<u8>,
}

async fn from_java(peer: &Peer, subject: &str, body: Value) {
    let properties = json!({ "delivery_mode": 2, "timestamp": 1_700_000_000 });
    peer.publish(&json!({ "exchange": "library", "routing_key": subject, "properties": properties, "body": body.to_string() })).await;
}

async fn body_in(peer: &Peer, queue: &str) -> (String, Value) {
    let message = peer.take(queue).await;
    (text(&message["routing_key"]).into(), text(&message["body"]).parse().unwrap())
}

pub async fn both_ways(fx: Fixture) {
    let (peer, (loans, lent), (notes, noted)) =
        (Peer::join(&fx).await, recorder::<Loan>(), recorder::<Text>());
    let _worker = fx
        .bus
        .worker("desk")
        .consumer(loans)
        .consumer(notes.queue("notes").bind("library", "note"))
        .start()
        .await
        .unwrap();
    peer.subscribe("library", "topic", "loan.*", "desk.Loan").await;
    peer.subscribe("library", "topic", "note", "notes").await;
    from_java(&peer, "loan.a", json!({ "message": "{\"shelf\":\"a\",\"days\":3}", "messageType": "MESSAGE", "errorExchange": null })).await;
    from_java(&peer, "note", json!({ "message": "say \"é\"", "messageType": "MESSAGE" })).await;
    assert_eq!(
        (lent.next().await, noted.next().await),
        (Loan { shelf: "a".into(), days: Some(3) }, Text::new("say \"é\""))
    );
    from_java(
        &peer,
        "loan.a",
        json!({ "message": "{\"shelf\":\"a\",\"Days\":3}", "messageType": "MESSAGE" }),
    )
    .await;
    assert!(
        fx.dead_letters("desk.Loan", 1).await[0]
            .failure()
            .unwrap()
            .error
            .contains("`Days` must be spelled `days`")
    );

    from_java(
        &peer,
        "loan.a",
        json!({ "message": "{\"shelf\":\"a\"}", "messageType": "ERROR", "errorAction": "REJECT" }),
    )
    .await;
    assert!(
        fx.dead_letters("desk.Loan", 2).await[1]
            .failure()
            .unwrap()
            .error
            .contains("a consumer's error")
    );

    peer.subscribe("library", "topic", "#", "java").await;
    fx.bus
        .publish(&Loan { shelf: "b".into(), days: None })
        .on_error("errors", "loans")
        .await
        .unwrap();
    fx.bus.publish(&Text::new("hello")).to_exchange("library").subject("greeting").await.unwrap();
    let loan = json!({ "message": "{\"shelf\":\"b\",\"days\":null}", "messageType": "MESSAGE", "errorExchange": "errors", "errorSubject": "loans" });
    assert_eq!(body_in(&peer, "java").await, ("loan.b".into(), loan));
    assert_eq!(
        body_in(&peer, "java").await,
        ("greeting".into(), json!({ "message": "hello", "messageType": "MESSAGE" }))
    );
}

pub async fn error_route(fx: Fixture) {
    let (peer, (probe, seen)) = (Peer::join(&fx).await, Probe::pair());
    let fail = move |note: Text| async move {
        probe.record(note.error_action);
        if note.error_action.is_some() { Outcome::reject("an error") } else { Outcome::Requeue }
    };
    let consumer = Consumer::new()
        .queue("notes")
        .bind("library", "note")
        .retry(Retry::fixed(Duration::from_millis(200)).attempts(2));
    let worker = fx
        .bus
        .worker("desk")
        .consumer(consumer.handle("fail", fail))
        .consumer(recorder::<Loan>().0)
        .start()
        .await
        .unwrap();
    peer.subscribe("errors", "topic", "#", "alerts").await;
    let error = |message: &str, action: &str| json!({ "message": message, "messageType": "ERROR", "errorAction": action });

    let mut chained = error("old", "REJECT");
    chained["errorExchange"] = "errors".into();
    from_java(&peer, "note", chained).await;
    assert_eq!(seen.next().await, Some(ErrorAction::Reject));
    from_java(&peer, "note", json!({ "message": "late", "messageType": "MESSAGE", "errorExchange": "errors", "errorSubject": "desk" })).await;
    assert_eq!(body_in(&peer, "alerts").await, ("desk".into(), error("late", "REQUEUE")));
    assert_eq!(body_in(&peer, "alerts").await, ("desk".into(), error("late", "REJECT")));
    from_java(
        &peer,
        "loan.a",
        json!({ "message": "no JSON", "messageType": "MESSAGE", "errorExchange": "errors" }),
    )
    .await;
    assert_eq!(body_in(&peer, "alerts").await, (String::new(), error("no JSON", "REJECT")));
    worker.shutdown().await.unwrap();
    assert_eq!(peer.poll("alerts").await, None);
}
