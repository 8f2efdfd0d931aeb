use postrider::{PoisonToDirectory, RawMessage};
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
