//! The broker refuses a declaration that differs from what is there, so each order tells.

use postrider::{Consumer, Message, WorkerBuilder};
use postrider_conformance::{Fixture, recorder};
use serde_json::{Value, json};

use super::super::peer::{Peer, text};
use super::orchard::*;
use super::{items, read};

fn of<M: Message + std::fmt::Debug>() -> Consumer<M> {
    recorder().0
}

/// The worker that stands for the subscriber of this queue.
fn worker(fx: &Fixture, queue: &str) -> Option<WorkerBuilder> {
    let named = |name: &str| fx.bus.worker(name);
    let stock = || async { StockResponse { crates: 0 } };
    Some(match queue.replace("Orchard.Messages.", "").replace(", Orchard.Contracts", "").as_str() {
        "CratePicked_billing" => named("billing").consumer(of::<CratePicked>()),
        "Barn+DoorOpened" => named("any").consumer(of::<DoorOpened>().queue(queue)),
        "Parcel`1[[CratePicked]]_billing" => named("billing").consumer(of::<Parcel>()),
        "TreePruned_options" => {
            let limits = [
                ("x-max-priority", 10),
                ("x-expires", 600_000),
                ("x-max-length", 1000),
                ("x-max-length-bytes", 1 << 20),
            ];
            let consumer = of::<TreePruned>()
                .subject("north.*")
                .subject("*.pear")
                .queue_argument("x-single-active-consumer", true);
            named("options").consumer(
                limits
                    .into_iter()
                    .fold(consumer, |consumer, (name, limit)| consumer.queue_argument(name, limit)),
            )
        }
        "orchard.pruning" => named("any")
            .consumer(of::<TreePruned>().queue(queue).queue_argument("x-queue-type", "quorum")),
        "orchard.pressing_billing" => named("billing").consumer(of::<JuicePressed>()),
        "orchard.bottling" => named("any").consumer(of::<JuiceBottled>().queue(queue)),
        "orchard.frost_billing" => named("billing").consumer(of::<FrostWarning>()),
        "TreeWatered:Orchard.Contracts_billing" => named("billing").consumer(of::<LegacyWatered>()),
        "TreeWatered_irrigation" => {
            named("irrigation").consumer(of::<TreeWatered>().subject("north.*").subject("south.#"))
        }
        "orchard.washing" => named("any").consumer(of::<WashCrate>()),
        "PriceRequest" => {
            named("any").handler(|_: PriceRequest| async { Err::<PriceResponse, _>("none") })
        }
        "YieldRequest" => named("any").handler(move |_: YieldRequest| stock()),
        // These are a caller's.
        other if other.starts_with("easynetq.response.") => return None,
        other => named(
            other
                .strip_prefix("TreePruned_")
                .unwrap_or_else(|| panic!("no worker stands for {other}")),
        )
        .consumer(of::<TreePruned>()),
    })
}

/// The methods of each case that consumes, and its queue.
fn subscriptions() -> Vec<(Vec<Value>, String)> {
    let topology = read("topology");
    let cases = items(&topology["cases"]).iter().map(|case| items(&case["sent"]));
    cases
        .filter_map(|sent| {
            Some((
                sent.to_vec(),
                text(&sent.iter().find(|method| method["method"] == "basic.consume")?["queue"])
                    .into(),
            ))
        })
        .collect()
}

pub async fn we_first(fx: Fixture) {
    let peer = Peer::join(&fx).await;
    // Postrider creates no queue that deletes itself, with its messages.
    for (methods, queue) in subscriptions()
        .into_iter()
        .filter(|(methods, _)| methods.iter().all(|method| method["auto_delete"] != true))
    {
        let Some(worker) = worker(&fx, &queue) else { continue };
        worker.declare().await.unwrap();
        for method in &methods {
            peer.call(method, true).await;
            if method["method"] == "queue.bind" {
                let key =
                    text(&method["routing_key"]).replace('*', "one").replace('#', "any.at.all");
                peer.publish(
                    &json!({ "exchange": method["exchange"], "routing_key": key, "body": queue }),
                )
                .await;
                while peer.take(&queue).await["body"] != queue {}
            }
            peer.call(method, false).await;
        }
        let bindings: Vec<_> =
            methods.iter().filter(|method| method["method"] == "queue.bind").collect();
        if let Some(binding) = bindings
            .first()
            .filter(|_| bindings.iter().all(|binding| binding["routing_key"] != "#"))
        {
            while peer.poll(&queue).await.is_some() {}
            peer.publish(&json!({ "exchange": binding["exchange"], "routing_key": "bound.by.nobody", "body": "" })).await;
            assert_eq!(peer.poll(&queue).await, None, "{queue} has a binding too many");
        }
    }
}

pub async fn dotnet_first(fx: Fixture) {
    let peer = Peer::join(&fx).await;
    for (methods, queue) in subscriptions() {
        let Some(worker) = worker(&fx, &queue) else { continue };
        for method in &methods {
            peer.call(method, false).await;
        }
        let worker = worker.start().await.unwrap();
        assert_eq!(worker.health().consumers[0].queue, queue);
        for method in &methods {
            peer.call(method, false).await;
        }
        worker.shutdown().await.unwrap();
    }
}
