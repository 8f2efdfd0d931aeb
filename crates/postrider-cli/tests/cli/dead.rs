use postrider::{Consumer, Message, Outcome, PoisonToDirectory, RawMessage};
use postrider_conformance::{Fixture, Job, eventually, job, recorder};

use crate::command::{command, feed, json, run};
use crate::shop::{FIRST_ID, OrderPlaced, Shop};

pub async fn round_trip(fx: Fixture) {
    let shop = Shop::with_failures(&fx, 10).await;
    fx.bus
        .publish(&RawMessage::bytes(&b"\xff\x00"[..]).header("count", postrider::Value::Integer(7)))
        .to_queue("billing")
        .await
        .unwrap();
    let before = fx.dead_letters("billing", 11).await;
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("dead.jsonl");
    let file = path.to_str().unwrap();
    assert_eq!(json(&fx, &["dead", "export", "billing", "--file", file]).await["exported"], 11);
    run(&fx, &["dead", "export", "billing", "--file", file]).await.failed(1, "File exists");

    run(&fx, &["dead", "delete", "billing"]).await.failed(2, "say which");
    run(&fx, &["dead", "delete", "billing", "--search", "503"])
        .await
        .failed(2, "dead letters of billing for good?");
    assert_eq!(json(&fx, &["dead", "delete", "billing", "--all", "--yes"]).await["deleted"], 11);
    let saved = format!(
        "\u{feff}{}\r\n{{\"version\":2}}\r\n",
        std::fs::read_to_string(file).unwrap().replace('\n', "\r\n")
    );
    let imported = feed(&mut command(&fx, &["dead", "import", "-"]), saved.as_bytes()).await;
    imported.failed(1, "line 13: its format is version 2");
    assert_eq!(
        (&*imported.out, fx.dead_letters("billing", 11).await),
        ("11 dead letters imported.\n", before)
    );

    shop.mend_bank();
    assert_eq!(json(&fx, &["dead", "import", file, "--replay"]).await["imported"], 11);
    assert_eq!(shop.billed.take(6).await.len(), 6);
}

pub async fn poison_folder(fx: Fixture) {
    let (folder, (consumer, seen)) = (tempfile::tempdir().unwrap(), recorder::<Job>());
    let worker = fx
        .bus
        .worker("test")
        .consumer(consumer)
        .on_poison(PoisonToDirectory::new(folder.path()))
        .start()
        .await
        .unwrap();
    fx.bus
        .publish_all(&[RawMessage::text("{\"id\":-1}"), RawMessage::text("{")])
        .to_queue("jobs")
        .await
        .unwrap();
    eventually("the poison", async || worker.stats().removed == 2).await;

    assert_eq!(
        json(&fx, &["dead", "import", folder.path().to_str().unwrap()]).await["imported"],
        2
    );
    let letter = json(&fx, &["dead", "list", "--search", "\"id\":-1"]).await[0].take();
    assert_eq!(
        (&letter["failure"]["reason"], &letter["queue"]),
        (&"undecodable".into(), &"jobs".into())
    );
    json(&fx, &["dead", "replay", "--id", letter["id"].as_str().unwrap(), "--body", "{\"id\":1}"])
        .await;
    assert_eq!(seen.next().await, job(1));
}

pub async fn editing(fx: Fixture) {
    let shop = Shop::with_failures(&fx, 1).await;
    let letter = fx.dead_letters("billing", 1).await.remove(0);
    let id = letter.message_id();
    let shown = run(&fx, &["dead", "show", id]).await.out;
    assert!(
        ["cannot bill -100 cents", "shop on web-1", "tenant=acme"]
            .iter()
            .all(|fact| shown.contains(fact)),
        "{shown}"
    );
    let body = run(&fx, &["dead", "show", id, "--body"]).await.out;
    assert_eq!(body.as_bytes(), letter.body);

    let replay = async |body: &str| {
        feed(
            &mut command(
                &fx,
                &["dead", "replay", "--id", id, "--body-file", "-", "-H", "tenant=other"],
            ),
            body.as_bytes(),
        )
        .await
    };
    replay(&body.replace("-100", "")).await.failed(2, "not JSON");
    assert_eq!(replay(&body.replace("-100", "1")).await.out, "1 dead letter replayed.\n");
    assert_eq!(
        shop.billed.next().await,
        OrderPlaced { id: FIRST_ID, cents: 1, tenant: "other".into() }
    );
    replay(&body).await.failed(4, "no dead letter matches");
    run(&fx, &["dead", "show", id]).await.failed(4, "no dead letter has");
}

fn rejecter<M: Message>() -> Consumer<M> {
    Consumer::new().concurrency(1).handle("bill", |_: M| async { Outcome::reject("no stock") })
}

pub async fn namesakes(fx: Fixture) {
    for id in 0..2 {
        fx.bus.publish(&job(id)).message_id("same").await.unwrap();
    }
    let worker = fx.start(rejecter::<Job>()).await;
    let key = fx.bus.admin().describe(&fx.dead_letters("jobs", 2).await[1]).key;
    fx.finish(worker, "jobs", 2).await;
    let replay = async |how, whose| run(&fx, &["dead", "replay", how, whose, "--body", "{}"]).await;
    replay("--id", "same").await.failed(2, &format!("`--queue jobs --key {key}`"));
    assert_eq!(run(&fx, &["dead", "show", &key, "--body"]).await.out, r#"{"id":1}"#);
    assert_eq!(replay("--key", &key).await.out, "1 dead letter replayed.\n");
    assert_eq!(fx.dead_letters("jobs", 1).await[0].body, r#"{"id":0}"#);
}

pub async fn error_queue(fx: Fixture) {
    #[derive(Message, Debug, PartialEq)]
    #[message(easynetq = "Shop.Restock, Shop")]
    struct Restock {
        item_id: u32,
    }
    const ERRORS: &str = "EasyNetQ_Default_Error_Queue";

    let theirs = fx.on(&format!("{}&dead_letters=easynetq", fx.url)).await;
    let worker = theirs.start(rejecter::<Restock>()).await;
    fx.bus.publish_all(&[1, 2, 3].map(|item_id| Restock { item_id })).await.unwrap();
    fx.dead_letters(ERRORS, 3).await;
    worker.shutdown().await.unwrap();

    let unnamed = run(&fx, &["dead", "list"]).await;
    assert!(unnamed.out.contains("no stock") || unnamed.code == 2, "{unnamed:?}");
    let group = json(&fx, &["dead", "list", ERRORS]).await[0].take();
    assert_eq!((&group["pattern"], &group["count"]), (&"no stock".into(), &3.into()));
    let letter = json(&fx, &["dead", "list", ERRORS, "--messages"]).await[1].take();
    assert_eq!(letter["body"], r#"{"ItemId":2}"#);
    let (consumer, seen) = recorder::<Restock>();
    let _worker = theirs.start(consumer.concurrency(1)).await;
    let id = letter["id"].as_str().unwrap();
    json(&fx, &["dead", "replay", ERRORS, "--id", id, "--body", r#"{"ItemId":20}"#]).await;
    assert_eq!(seen.next().await, Restock { item_id: 20 });
    let rest =
        json(&fx, &["dead", "replay", ERRORS, "--group", group["id"].as_str().unwrap()]).await;
    assert_eq!(rest["replayed"], 2);
    assert_eq!(seen.take(2).await, [1, 3].map(|item_id| Restock { item_id }));
}
