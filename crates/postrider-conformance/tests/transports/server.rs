//! What the tests share that have a server of their own.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use postrider::{Bus, Consumer};
use postrider_conformance::{Job, Probe, eventually, job, recorder};
use postrider_ledger::{Server, run};

/// Makes `ca.pem`, and `server` and `client` as `.pem` and `.key`. The client's name is `client`.
pub fn make_certificates(folder: &Path) {
    let request = |name: &str, more: &str| {
        let arguments = format!(
            "req -x509 -days 2 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN={name} \
             -keyout {name}.key -out {name}.pem {more}"
        );
        run(Command::new("openssl").args(arguments.split_whitespace()).current_dir(folder));
    };
    request("ca", "");
    let leaf = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE \
        -addext subjectAltName=DNS:localhost,IP:127.0.0.1";
    request("server", leaf);
    request("client", leaf);
}

/// Publishes and consumes 10,000 messages, calling `fault` twice on the way, and checks that every
/// publish succeeds and is handled. One message in a hundred needs a retry.
pub async fn survive_two_faults(bus: &Bus, mut fault: impl FnMut(u32)) {
    const TASKS: u32 = 20;
    const EACH: u32 = 500;
    let (probe, seen) = Probe::pair();
    let work = move |job: Job, delivery: postrider::Delivery| async move {
        tokio::time::sleep(std::time::Duration::from_millis(2)).await;
        if job.id.is_multiple_of(100) && delivery.attempt() == 1 {
            return Err("once more");
        }
        probe.record(job.id);
        Ok(())
    };
    let worker = bus.worker("test").consumer(Consumer::new().handle("work", work));
    let worker = worker.lease(std::time::Duration::from_secs(6)).start().await.unwrap();
    let (allowed, allowance) = tokio::sync::watch::channel(EACH / 2);
    let publishers = (0..TASKS).map(|task| {
        let (bus, mut allowance) = (bus.clone(), allowance.clone());
        tokio::spawn(async move {
            for index in 0..EACH {
                allowance.wait_for(|allowed| index < *allowed).await.unwrap();
                let publish = bus.publish(&job(task * EACH + index));
                publish.timeout(std::time::Duration::from_secs(120)).await.unwrap();
            }
        })
    });
    let publishers: Vec<_> = publishers.collect();
    let mut handled = BTreeSet::new();
    // The publishers are held back just enough that each fault finds messages still to come.
    for (round, handled_before) in [(0, 2000), (1, 6500)] {
        while handled.len() < handled_before {
            handled.insert(seen.next().await);
        }
        allowed.send_modify(|allowed| *allowed += EACH / 4);
        fault(round);
    }
    for publisher in publishers {
        publisher.await.unwrap();
    }
    eventually("every message", async || {
        handled.extend(seen.rest());
        handled.len() == (TASKS * EACH) as usize
    })
    .await;
    assert_eq!(bus.admin().counts("jobs").await.unwrap().dead, Some(0));
    worker.shutdown().await.unwrap();
}

/// Kills the server under an idle worker, and starts it again with none of its data.
pub async fn comes_back_empty(server: &mut Server, url: &str) {
    let (bus, (consumer, seen)) = (postrider::connect(url).await.unwrap(), recorder::<Job>());
    let worker = bus.worker("test").consumer(consumer.queue("idle").bind("work", "#"));
    let worker = worker.start().await.unwrap();
    server.signal("kill");
    eventually("the outage to show", async || !worker.is_ready()).await;
    assert!(worker.is_live());
    std::fs::remove_dir_all(server.folder.join("data")).unwrap();
    server.start();
    eventually("the worker to be back", async || worker.is_ready()).await;
    bus.publish(&job(1)).to_exchange("work").await.unwrap();
    assert_eq!(seen.next().await, job(1));
}

#[derive(postrider::Message)]
#[message(queue = "jobs", reply = Job)]
pub struct Ping {}

/// Checks that a reply leaves nothing behind, whether its caller reads it or has died. `is_left`
/// looks on the server, and is given the reply queue's address.
pub async fn replies_vanish(bus: &Bus, is_left: impl AsyncFn(&str) -> bool) {
    let (probe, addresses) = Probe::pair();
    let answer = move |_: Ping, delivery: postrider::Delivery| async move {
        probe.record(delivery.envelope().properties.reply_to.clone().unwrap());
        job(1)
    };
    let _worker = bus.worker("test").handler(answer).start().await.unwrap();
    bus.request(&Ping {}).timeout(std::time::Duration::from_secs(3600)).await.unwrap();
    let address = addresses.next().await;
    eventually("the reply that was read to go", async || !is_left(&address).await).await;

    let (mut orphan, address) = (postrider::RawMessage::text("{}"), format!("{address}-dead"));
    orphan.properties.reply_to = Some(address.as_str().into());
    bus.publish(&orphan)
        .to_queue("jobs")
        .expiration(std::time::Duration::from_secs(4))
        .await
        .unwrap();
    eventually("the reply that nobody reads", async || is_left(&address).await).await;
    eventually("it to go too", async || !is_left(&address).await).await;
}
