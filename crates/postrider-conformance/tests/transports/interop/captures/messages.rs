use postrider::{Consumer, Delivery, Message, Retry};
use postrider_conformance::{Fixture, Probe, eventually, recorder};
use serde_json::{Value, json};

use super::super::easynetq::ERRORS;
use super::super::peer::{Peer, text};
use super::orchard::*;
use super::{all, items, read};

const RPC: &str = "easy_net_q_rpc";

fn body(message: &Value) -> Value {
    text(&message["body"]).parse().unwrap()
}

pub async fn publishes(fx: Fixture) {
    let peer = Peer::join(&fx).await;
    for captured in all("publish-").into_iter().chain(all("send")) {
        macro_rules! by_type {
            ($($type:ty),+) => {
                match text(&captured["properties"]["type"]) {
                    $(name if <$type>::name() == name => there_and_back::<$type>(&fx, &peer, &captured).await,)+
                    other => panic!("no struct is called {other}"),
                }
            };
        }
        by_type!(
            CratePicked,
            LegacyPicked,
            Parcel,
            JuicePressed,
            HarvestReport,
            CrateLabelled,
            WashCrate
        );
    }
}

/// Has a handler take the message, and publishes what it got.
async fn there_and_back<M: Message + std::fmt::Debug>(fx: &Fixture, peer: &Peer, captured: &Value) {
    let (probe, seen) = Probe::pair();
    let worker = fx
        .start(Consumer::new().handle("record", move |message: M, delivery: Delivery| async move {
            probe.record((message, delivery))
        }))
        .await;
    peer.publish(captured).await;
    let (message, delivery) = seen.next().await;
    worker.shutdown().await.unwrap();
    let (got, given) = (&delivery.envelope().properties, &captured["properties"]);
    assert_eq!(
        (json!(got.correlation_id), json!(got.priority)),
        (given["correlation_id"].clone(), given["priority"].clone())
    );
    assert_eq!(json!(got.expiration.map(|time| time.as_millis().to_string())), given["expiration"]);
    assert_eq!(
        delivery.headers().len(),
        captured["headers"].as_object().map_or(0, |headers| headers.len())
    );

    let publish = fx.bus.publish(&message);
    if captured["exchange"] == "" { publish } else { publish.subject(delivery.subject()) }
        .await
        .unwrap();
    let ours = peer.take(delivery.queue()).await;
    for part in ["/exchange", "/routing_key", "/properties/type"] {
        assert_eq!(ours.pointer(part), captured.pointer(part), "{part} of {captured}");
    }
    assert_eq!(body(&ours), body(captured));
    if M::name() == CrateLabelled::name() {
        assert_eq!(ours["headers"], captured["headers"]);
    }
}

/// Whatever .NET handles in full, we do. Where it silently has defaults, we have poison.
pub async fn subscribers(fx: Fixture) {
    let (peer, (consumer, seen), accepts) =
        (Peer::join(&fx).await, recorder::<CratePicked>(), read("accepts"));
    let worker = fx
        .bus
        .worker("test")
        .keep_unhandled_for(Default::default())
        .consumer(consumer)
        .start()
        .await
        .unwrap();
    let expected = CratePicked { crate_id: "C-17".into(), count: 42 };
    for (index, case) in items(&accepts["subscriber"])
        .iter()
        .filter(|case| case["sent"]["exchange"] != "")
        .enumerate()
    {
        peer.publish(&case["sent"]).await;
        eventually("its result", async || {
            worker.stats().acked + worker.stats().dead_lettered > index as u64
        })
        .await;
        let handled = seen.rest();
        assert!(handled.iter().all(|message| *message == expected), "{case}");
        if case["outcome"] == "handled" {
            assert_eq!(handled.len() == 1, text(&case["handler_saw"]).contains("C-17"), "{case}");
        }
    }
}

pub async fn requests(fx: Fixture) {
    let (peer, accepts) = (Peer::join(&fx).await, read("accepts"));
    let price = |request: PriceRequest| async move {
        if request.variety == "gala" {
            Ok(PriceResponse { price: "2.50".into(), currency: "EUR".into() })
        } else {
            Err("no price for Äpfel")
        }
    };
    let worker = fx
        .bus
        .worker("test")
        .handler(price)
        .handler(|_: LegacyRequest| async { LegacyResponse { crates: 8 } })
        .start()
        .await
        .unwrap();
    let ask = async |request: &Value| {
        let caller = text(&request["properties"]["reply_to"]);
        peer.queue(caller).await;
        // A loaded machine may take longer than the recorded caller would have waited.
        let mut patient = request.clone();
        patient["properties"]["expiration"] = "60000".into();
        peer.publish(&patient).await;
        let reply = peer.take(caller).await;
        assert_eq!(reply["properties"]["correlation_id"], request["properties"]["correlation_id"]);
        reply
    };
    let mut failing = read("rpc-request");
    failing["body"] = "{\"Variety\":\"other\"}".into();
    let legacy = items(&accepts["requester"])
        .iter()
        .find(|case| case["case"] == "UseLegacyConventions(): reply through the default exchange")
        .unwrap();
    for (request, theirs) in [
        (read("rpc-request"), read("rpc-reply")),
        (failing, read("rpc-reply-faulted")),
        (read("rpc-request-legacy"), legacy["sent"].clone()),
    ] {
        let ours = ask(&request).await;
        assert_eq!(
            [&ours["properties"]["type"], &ours["body"], &ours["exchange"]],
            [&theirs["properties"]["type"], &theirs["body"], &json!("")]
        );
        theirs["headers"]
            .as_object()
            .into_iter()
            .flatten()
            .for_each(|(name, value)| assert_eq!(&ours["headers"][name], value));
    }
    worker.shutdown().await.unwrap();

    let minimum = &items(&accepts["responder"])[0]["sent"];
    for mut reply in all("rpc-reply") {
        let answer = async {
            let ours = peer.take(&PriceRequest::name()).await;
            ["/exchange", "/routing_key", "/properties/type", "/body"]
                .into_iter()
                .for_each(|part| assert_eq!(ours.pointer(part), minimum.pointer(part)));
            assert_eq!(reply["exchange"], RPC);
            reply["routing_key"] = ours["properties"]["reply_to"].clone();
            reply["properties"]["correlation_id"] = ours["properties"]["correlation_id"].clone();
            peer.publish(&reply).await;
        };
        match tokio::join!(fx.bus.request(&PriceRequest { variety: "gala".into() }), answer).0 {
            Ok(response) => {
                assert_eq!((&*response.price, &reply["requester_saw"]), ("2.50", &Value::Null))
            }
            Err(error) => assert_eq!(
                error.to_string(),
                format!("the request failed: {}", text(&reply["requester_saw"]["message"]))
            ),
        }
    }
}

pub async fn replies(fx: Fixture) {
    let (peer, accepts, queue) = (Peer::join(&fx).await, read("accepts"), StockRequest::name());
    peer.subscribe(RPC, "direct", &queue, &queue).await;
    let is_read = |case: &&Value| {
        case["requester_saw"]["error"] != "TaskCanceledException"
            && !text(&case["case"]).contains("Legacy")
    };
    for case in items(&accepts["requester"]).iter().filter(is_read) {
        let answer = async {
            let (ours, mut reply) = (peer.take(&queue).await, case["sent"].clone());
            reply["routing_key"] = ours["properties"]["reply_to"].clone();
            reply["properties"]["correlation_id"] = ours["properties"]["correlation_id"].clone();
            peer.publish(&reply).await;
        };
        let (ours, theirs) =
            (tokio::join!(fx.bus.request(&StockRequest {}), answer).0, &case["requester_saw"]);
        match ours {
            Ok(response) => {
                assert_eq!(json!(response.crates), theirs["result"]["Crates"], "{case}")
            }
            Err(error) if theirs["error"].is_null() => {
                assert_ne!(theirs["result"]["Crates"], 8, "{case}: {error}")
            }
            Err(error) => {
                let cause = case["sent"]["headers"]["ExceptionMessage"]["value"]
                    .as_str()
                    .unwrap_or("the responder gave no cause");
                assert_eq!(error.to_string(), format!("the request failed: {cause}"));
            }
        }
    }
}

pub async fn responses(fx: Fixture) {
    let (peer, accepts) = (Peer::join(&fx).await, read("accepts"));
    let price =
        |_: PriceRequest| async { PriceResponse { price: "2.50".into(), currency: "EUR".into() } };
    let _worker = fx.bus.worker("test").handler(price).start().await.unwrap();
    for case in items(&accepts["responder"]).iter().filter(|case| case["reply"].is_object()) {
        let (sent, theirs) = (&case["sent"], &case["reply"]);
        let caller = text(&sent["properties"]["reply_to"]);
        peer.queue(caller).await;
        peer.publish(sent).await;
        let ours = peer.take(caller).await;
        assert_eq!(
            [&ours["body"], &ours["properties"]["type"]],
            [&theirs["body"], &theirs["properties"]["type"]]
        );
        if let given @ Value::String(_) = &sent["properties"]["correlation_id"] {
            assert_eq!(&ours["properties"]["correlation_id"], given);
        }
    }
}

pub async fn receives(fx: Fixture) {
    let (peer, accepts, (probe, seen)) = (Peer::join(&fx).await, read("accepts"), Probe::pair());
    let other = probe.clone();
    let wash =
        move |order: WashCrate| async move { probe.record(json!({ "CrateId": order.crate_id })) };
    let prune = move |order: TreePruned| async move { other.record(json!({ "Tree": order.tree })) };
    let worker = fx.bus.worker("test").keep_unhandled_for(Default::default()).handler(wash);
    let _worker = worker
        .consumer(Consumer::new().queue("orchard.washing").handle("prune", prune))
        .start()
        .await
        .unwrap();
    for case in items(&accepts["subscriber"]).iter().filter(|case| case["sent"]["exchange"] == "") {
        peer.publish(&case["sent"]).await;
        match case["handler_saw"].as_str() {
            Some(saw) => assert_eq!(seen.next().await, saw.parse::<Value>().unwrap()),
            None => drop(fx.dead_letters("orchard.washing", 1).await),
        }
    }
}

/// We read each header that .NET reads, and more of AMQP's types. None gives a wrong value or a silent default.
pub async fn headers(fx: Fixture) {
    let (peer, (consumer, seen), accepts) =
        (Peer::join(&fx).await, recorder::<Labels>(), read("accepts"));
    let worker = fx.start(consumer).await;
    for (index, case) in items(&accepts["metadata_headers"]).iter().enumerate() {
        let name = text(&case["header"]);
        let headers =
            if case["sent"].is_null() { json!({}) } else { json!({ name: case["sent"] }) };
        peer.publish(
            &json!({ "exchange": "", "routing_key": "labels", "headers": headers, "body": "{}" }),
        )
        .await;
        eventually("its result", async || {
            worker.stats().acked + worker.stats().dead_lettered > index as u64
        })
        .await;
        let Some(got) = seen.rest().pop() else {
            assert!(case["outcome"] != "handled" || name == "H_INT", "{case}");
            continue;
        };
        let is_right = match name {
            _ if case["sent"]["value"].is_null() => got == Labels::default(),
            "h_int" => got.h_int == Some(42) && case["sent"]["value"] != "many",
            "h_bool" => got.h_bool == Some(true),
            "h_string" => got.h_string.as_deref() == Some("Äpfel"),
            "h_datetime" => got.h_datetime.is_some_and(|time| time.timestamp() == 1_709_993_107),
            "h_datetimeoffset" => got.h_datetimeoffset == text(&case["handler_saw"]).parse().ok(),
            "h_enum" => got.h_enum == Some(Grade::ExtraFancy),
            _ => false,
        };
        assert!(is_right, "{got:?} from {case}");
    }
}

pub async fn errors(fx: Fixture) {
    let (peer, (probe, seen)) = (Peer::join(&fx).await, Probe::pair());
    let bus = postrider::connect(format!("{}&dead_letters=easynetq", fx.url)).await.unwrap();
    let fail = move |spoiled: CrateSpoiled| async move {
        probe.record(spoiled.crate_id);
        Err::<(), _>("still spoiled")
    };
    let _worker = bus
        .worker("billing")
        .consumer(Consumer::new().retry(Retry::never()).handle("fail", fail))
        .start()
        .await
        .unwrap();
    for mut captured in all("error-") {
        peer.subscribe(
            text(&captured["exchange"]),
            "direct",
            text(&captured["routing_key"]),
            ERRORS,
        )
        .await;
        captured["body"] = text(&captured["body"])
            .replace(
                "\"Orchard.Messages.CrateSpoiled, Orchard.Contracts_",
                &format!("\"{}", peer.name("Orchard.Messages.CrateSpoiled, Orchard.Contracts_")),
            )
            .into();
        peer.publish(&captured).await;
        let (theirs, letter) = (body(&captured), fx.dead_letters(ERRORS, 1).await.remove(0));
        assert!(
            letter
                .failure()
                .unwrap()
                .error
                .starts_with("System.InvalidOperationException: crate is spoiled")
        );
        assert_eq!(
            fx.bus.admin().dead(ERRORS).with_ids([letter.message_id()]).replay().await.unwrap(),
            1
        );
        assert_eq!(
            seen.next().await,
            text(&theirs["Message"]).parse::<Value>().unwrap()["CrateId"]
        );

        // It has failed again, so what we write can be compared with what .NET wrote.
        let written = peer.take(ERRORS).await;
        let ours = body(&written);
        assert_eq!(written["properties"]["type"], captured["properties"]["type"]);
        assert!(ours.as_object().unwrap().keys().eq(theirs.as_object().unwrap().keys()));
        ["RoutingKey", "Queue", "Message"]
            .into_iter()
            .for_each(|key| assert_eq!(ours[key], theirs[key]));
        for (name, value) in theirs["BasicProperties"].as_object().unwrap() {
            match value.as_object() {
                Some(headers) => headers.iter().for_each(|(header, value)| {
                    assert_eq!(&ours["BasicProperties"][name][header], value)
                }),
                None => assert_eq!(&ours["BasicProperties"][name], value),
            }
        }
    }
    bus.close().await;
}
