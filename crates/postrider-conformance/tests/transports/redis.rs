//! What is in Redis, seen and changed from outside.

use std::time::Duration;

use postrider::transport::{Action, Demand, Lane, QueueSpec, Settlement, Subscription};
use postrider::{
    Consumer, DeadReason, Delivery, ErrorKind, Outcome, PoisonToDirectory, RawMessage, Retry,
};
use postrider_conformance::{Fixture, Job, Probe, Suite, Target, eventually, job, jobs, recorder};
use redis::{Cmd, FromRedisValue, cmd};

pub fn add_cases(suite: Suite, target: &Target) -> Suite {
    suite
        .case(target, "a_drained_queue_leaves_no_key", no_leftovers)
        .case(target, "unique_messages_that_are_handled_or_expire_leave_no_key", no_unique_keys)
        .case(target, "replies_go_when_read_or_when_their_caller_is_gone", replies)
        .case(target, "a_corrupt_entry_is_poison_as_raw_bytes", corrupt_entries)
        .case(target, "a_key_of_another_type_is_named_and_nothing_is_lost", wrong_type)
        .case(target, "a_fetch_keeps_to_its_bytes", bounded_fetch)
        .case(target, "a_settlement_that_the_server_lost_erases_nothing", rollback)
}

/// Runs a command as another client would, following a cluster's redirection.
pub fn outside<T: FromRedisValue>(url: &str, command: &Cmd) -> T {
    let run = |url: &str| command.query(&mut redis::Client::open(url)?.get_connection()?);
    tokio::task::block_in_place(|| match run(url.split('?').next().unwrap()) {
        Err(error) if error.code() == Some("MOVED") => {
            run(&format!("redis://{}", error.redirect_node().unwrap().0)).unwrap()
        }
        answer => answer.unwrap(),
    })
}

fn key(fx: &Fixture, part: &str) -> String {
    format!("postrider:1:{{{}|jobs}}:{part}", fx.namespace)
}

async fn no_unique_keys(fx: Fixture) {
    #[derive(postrider::Message, Debug)]
    #[message(queue = "jobs", unique)]
    struct Build(u32);

    fx.bus.publish_all(&Vec::from_iter((0..1500).map(Build))).await.unwrap();
    fx.bus.publish(&Build(2000)).expiration(Duration::ZERO).await.unwrap();
    fx.bus.publish(&Build(2001)).delay(Duration::from_millis(10)).await.unwrap();
    let count = |command, part| outside::<usize>(&fx.url, cmd(command).arg(key(&fx, part)));
    let keys = || (count("SCARD", "unique"), count("HLEN", "unique:holders"));
    assert_eq!(keys(), (1502, 1));
    let (consumer, seen) = recorder::<Build>();
    let worker = fx.start(consumer).await;
    seen.take(1501).await;
    fx.finish(worker, "jobs", 0).await;
    assert_eq!(keys(), (0, 0));
}

async fn replies(fx: Fixture) {
    let exists = async |address: &str| {
        outside(&fx.url, cmd("EXISTS").arg(format!("postrider:1:{{{address}}}:replies")))
    };
    crate::server::replies_vanish(&fx.bus, exists).await;
}

async fn no_leftovers(fx: Fixture) {
    let (probe, seen) = Probe::pair();
    let fail_once = move |_: RawMessage, delivery: Delivery| async move {
        if delivery.attempt() == 1 {
            return Outcome::Requeue;
        }
        probe.record(());
        Outcome::Ack
    };
    let consumer = Consumer::new().queue("jobs").retry(Retry::fixed(Duration::from_millis(10)));
    let worker = fx.start(consumer.handle("fail once", fail_once)).await;
    let batch: Vec<_> = (0..200).map(|size| RawMessage::bytes(vec![0; size * 50])).collect();
    fx.bus
        .publish_all(&batch)
        .to_queue("jobs")
        .priority(3)
        .delay(Duration::from_millis(10))
        .await
        .unwrap();
    seen.take(200).await;
    fx.finish(worker, "jobs", 0).await;
    // A script reaches the right node of a cluster, and sees there what KEYS sees.
    let mut search = cmd("EVAL");
    search.arg("return redis.call('KEYS', KEYS[1])").arg(1).arg(key(&fx, "*"));
    assert_eq!(outside::<Vec<String>>(&fx.url, &search), Vec::<String>::new());
    fx.publish(job(1)).await;
    assert_eq!(outside::<Vec<String>>(&fx.url, &search), [key(&fx, "ready:0")]);
}

async fn corrupt_entries(fx: Fixture) {
    let garbage: [&[u8]; 4] = [b"", b"\x01\xff", b"not an envelope \xff", b"from the sorted set"];
    fx.publish(job(1)).await;
    outside::<()>(&fx.url, cmd("RPUSH").arg(key(&fx, "ready:0")).arg(&garbage[..3]));
    outside::<()>(&fx.url, cmd("ZADD").arg(key(&fx, "delayed")).arg(0).arg(garbage[3]));
    fx.publish(job(2)).await;
    let (directory, (consumer, seen)) = (tempfile::tempdir().unwrap(), recorder::<Job>());
    let worker = fx
        .bus
        .worker("test")
        .consumer(consumer)
        .on_poison(PoisonToDirectory::new(directory.path()));
    let worker = worker.start().await.unwrap();
    assert_eq!(seen.sorted(2).await, jobs(1..3));
    eventually("the removals", async || worker.stats().removed == 4).await;
    fx.finish(worker, "jobs", 0).await;

    let folders = std::fs::read_dir(directory.path()).unwrap();
    let kept: Vec<_> =
        folders.map(|folder| PoisonToDirectory::read(folder.unwrap().path()).unwrap()).collect();
    for bytes in garbage {
        let poison = kept.iter().find(|poison| poison.body() == bytes).expect("the very bytes");
        assert!(
            poison.reason == DeadReason::Undecodable && poison.cause().contains("stored envelope")
        );
    }
}

async fn wrong_type(fx: Fixture) {
    let (consumer, seen) = recorder::<Job>();
    let worker = || fx.bus.worker("test").consumer(consumer.clone());
    fx.publish(job(1)).await;
    for part in ["ready:5", "held"] {
        outside::<()>(&fx.url, cmd("SET").arg(key(&fx, part)).arg("somebody's"));
        let error = worker().start().await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Refused);
        assert!(error.to_string().contains(&format!("{} is a string", key(&fx, part))), "{error}");
        if part == "ready:5" {
            let (refused, stored) = tokio::join!(
                fx.bus.publish(&job(0)).priority(5),
                fx.bus.publish(&job(2)).to_queue("other")
            );
            assert!(refused.unwrap_err().to_string().contains("ready:5") && stored.is_ok());
        }
        outside::<()>(&fx.url, cmd("DEL").arg(key(&fx, part)));
    }
    let worker = worker().start().await.unwrap();
    assert_eq!(seen.next().await, job(1));
    fx.finish(worker, "jobs", 0).await;
    assert_eq!(fx.counts("other").await.ready, 1);
}

async fn subscribe(fx: &Fixture) -> Box<dyn Subscription> {
    fx.bus.transport().subscribe(&QueueSpec::new("jobs"), Duration::from_secs(30)).await.unwrap()
}

async fn bounded_fetch(fx: Fixture) {
    fx.bus
        .publish_all(&vec![RawMessage::bytes(vec![0; 100_000]); 50])
        .to_queue("jobs")
        .await
        .unwrap();
    let subscription = subscribe(&fx).await;
    assert_eq!(
        subscription.receive(Demand::new(Lane::Main, 4096, 1_000_000)).await.unwrap().len(),
        10
    );
    subscription.close().await.unwrap();
    assert_eq!(fx.counts("jobs").await.ready, 50);
}

async fn rollback(fx: Fixture) {
    fx.bus.publish_all(&jobs(0..2)).await.unwrap();
    let subscription = subscribe(&fx).await;
    let taken = subscription.receive(Demand::new(Lane::Main, 2, 1 << 20)).await.unwrap();
    let action = Action::DeadLetter(taken[0].envelope.clone().into());
    subscription.settle(&mut vec![Settlement { tag: taken[0].tag, action }]).await.unwrap();

    // A replica that missed that settlement looks like this.
    let claims: Vec<String> =
        outside(&fx.url, cmd("ZRANGE").arg(key(&fx, "claims")).arg(0).arg(-1));
    outside::<()>(
        &fx.url,
        cmd("HSET").arg(key(&fx, "held")).arg(format!("{}:marks", claims[0])).arg(".."),
    );
    outside::<()>(&fx.url, cmd("DEL").arg(key(&fx, "dead")));
    subscription
        .settle(&mut vec![Settlement { tag: taken[1].tag, action: Action::Ack }])
        .await
        .unwrap();
    subscription.close().await.unwrap();
    let (consumer, seen) = recorder::<Job>();
    let worker = fx.start(consumer).await;
    assert_eq!(seen.next().await, job(0));
    fx.finish(worker, "jobs", 0).await;
    seen.assert_quiet();
}
