use postrider::Status;
use postrider_conformance::{Fixture, Job, eventually, job, jobs, recorder, soon};
use serde_json::{Value, json};

use crate::command::{command, json, line_with, run};
use crate::shop::{OrderPlaced, Shop};

pub async fn steering(fx: Fixture) {
    let worker = fx.start(recorder::<Job>().0).await;
    eventually("the worker", async || {
        json(&fx, &["workers"]).await[0]["consumers"][0]["queue"] == "jobs"
    })
    .await;
    json(&fx, &["pause", "jobs"]).await;
    eventually("the pause", async || worker.health().consumers[0].status == Status::Paused).await;
    fx.bus.publish_all(&jobs(0..3)).await.unwrap();
    eventually("the hand-back", async || fx.counts("jobs").await.ready == 3).await;

    let row = json(&fx, &["queues"]).await[0].take();
    assert_eq!(
        ["name", "ready", "dead", "paused"].map(|key| &row[key]),
        [&json!("jobs"), &json!(3), &json!(0), &json!(true)]
    );
    let is_known = fx.bus.transport().capabilities().quiet_browsing;
    assert_eq!(row["delayed"], if is_known { json!(0) } else { Value::Null });
    assert_eq!(run(&fx, &["queues"]).await.out.contains("unknown"), !is_known);
    assert_eq!(
        json(&fx, &["peek", "--queue", "jobs", "--skip", "1", "--redeliver"]).await[0]["body"],
        "{\"id\":1}"
    );
    assert!(run(&fx, &["doctor"]).await.out.contains("warning  the queue \"jobs\" is paused"));
    assert_ne!(run(&fx, &["pause", "jbos"]).await.code, 0);

    run(&fx, &["purge", "jobs"])
        .await
        .failed(2, "Delete all ready messages of jobs (now: 3)? There is no terminal");
    assert_eq!(json(&fx, &["purge", "jobs", "--yes"]).await["purged"], 3);
    json(&fx, &["resume", "jobs"]).await;
    eventually("the end of the pause", async || {
        worker.health().consumers[0].status == Status::Consuming
    })
    .await;
    fx.finish(worker, "jobs", 0).await;
}

pub async fn tail_of_an_exchange(fx: Fixture) {
    let shop = Shop::with_failures(&fx, 0).await;
    eventually("the binding", async || {
        json(&fx, &["bindings"]).await[0]["pattern"] == "order.placed"
    })
    .await;
    let mut tail =
        command(&fx, &["tail", "--exchange", "orders", "-n", "1", "--json"]).spawn().unwrap();
    line_with("Following", tail.stderr.as_mut().unwrap()).await;
    let order = OrderPlaced { id: 5, cents: 1, tenant: "acme".into() };
    assert!(
        fx.bus.publish(&order).subject("order.unknown").await.is_err(),
        "it has hidden that nobody is bound"
    );
    fx.bus.publish(&order).await.unwrap();

    let ended = soon("its end", tail.wait_with_output()).await.unwrap();
    assert!(ended.status.success(), "{ended:?}");
    let shown: Value = serde_json::from_slice(&ended.stdout).unwrap();
    assert_eq!(
        (&shown["body"], shop.billed.next().await),
        (&json!("{\"id\":5,\"cents\":1}"), order)
    );
    fx.bus.publish(&OrderPlaced { id: 6, cents: 1, tenant: "acme".into() }).await.unwrap();
    assert_eq!(fx.counts(shown["queue"].as_str().unwrap()).await.ready, 0);
    json(&fx, &["unbind", "billing", "--exchange", "orders", "--pattern", "order.placed", "-y"])
        .await;
    assert!(fx.bus.publish(&job(0)).to_exchange("orders").subject("order.placed").await.is_err());
}

pub async fn tail_of_a_queue(fx: Fixture) {
    fx.publish(job(0)).await;
    let mut tail = command(&fx, &["tail", "jobs", "-n", "2"]).spawn().unwrap();
    line_with("Following", tail.stderr.as_mut().unwrap()).await;
    fx.bus.publish_all(&jobs(1..3)).await.unwrap();
    let shown =
        String::from_utf8(soon("its end", tail.wait_with_output()).await.unwrap().stdout).unwrap();
    assert_eq!(
        Vec::from_iter(shown.lines().map(|line| line.rsplit("  ").next().unwrap())),
        ["{\"id\":1}", "{\"id\":2}"]
    );
    assert_eq!(fx.counts("jobs").await.ready, 3);
}
