//! Looks for a password in all that a process can be made to log, return and print.

use std::time::Duration;

use postrider::{Config, Consumer, Delivery};
use postrider_conformance::{Job, Probe, eventually, job};
use postrider_ledger::Line;

use crate::errand::Errand;
use crate::network::proxy_for;

/// What the password in each URL starts with.
const SECRET: &str = "s3cret";

pub async fn check(url: &str) {
    let told = Errand::start(&[], "tell", url).finish().await;
    let as_bytes = format!("{:?}", SECRET.as_bytes());
    let leaks =
        |line: &&str| line.contains(SECRET) || line.contains(as_bytes.trim_matches(['[', ']']));
    assert_eq!(Vec::from_iter(told.lines().filter(leaks)), [""; 0]);
    for sign in ["consuming again", "percent-encode", "(Denied)", "Bus {"] {
        assert!(told.contains(sign), "{sign:?} is not in what was searched");
    }

    // The outage lasts for thousands of tries, if they had no back-off. With it, the publisher, the
    // consumer and the worker's check-in each make about twenty, and a driver logs three lines a try.
    let outage = told.split("THE OUTAGE").nth(1).unwrap();
    let loud = Vec::from_iter(
        outage.lines().filter(|line| line.contains("WARN") || line.contains("ERROR")),
    );
    let ours = loud.iter().filter(|line| line.contains(" postrider_")).count();
    assert!((1..30).contains(&ours) && loud.len() < 400, "{loud:#?}");
}

/// Goes through wrong URLs, a wrong login, a message and an outage, with every library's log on.
pub async fn tell_all(url: &str) {
    tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE).init();
    let (proxy, url) = proxy_for(url).await;
    let (credentials, place) = url.rsplit_once('@').unwrap();
    for wrong in [
        url.replace(SECRET, &format!("{SECRET}!")),
        url.replace(SECRET, &format!("{SECRET}?")),
        url.replace(SECRET, &format!("{SECRET}%ff")),
        url.replacen("://", "s://", 1),
        url.replacen("://", ":/", 1),
        url.replacen("://", "://@", 1),
        format!("{credentials}@127.0.0.1:port"),
        format!("{url}&password={SECRET}"),
        format!("{url}&namespace=a&namespace={SECRET}"),
        format!("{}{SECRET}{place}", credentials.split(SECRET).next().unwrap()),
    ] {
        let error = postrider::connect(wrong).await.unwrap_err();
        println!("{error} {error:?}");
    }

    let mut config = Config::default();
    config.url = Some(url.clone());
    let bus = postrider::connect_with(&config).await.unwrap();
    let (probe, seen) = Probe::pair();
    let record = move |_: Job, delivery: Delivery| async move { probe.record(delivery) };
    let builder = bus.worker("test").consumer(Consumer::new().queue("told").handle("h", record));
    let publish = || bus.publish(&job(1)).to_queue("told");
    println!("{config:?} {bus:?} {builder:?} {:?} {:?}", bus.admin(), publish());
    let worker = builder.lease(Duration::from_secs(3)).start().await.unwrap();
    println!("{:?} {:?}", publish().await.unwrap(), seen.next().await);

    println!("THE OUTAGE");
    proxy.set(Line::Cut);
    println!("{:?}", publish().timeout(Duration::from_secs(3)).await.unwrap_err());
    println!("{:?}", postrider::connect(&url).await.unwrap_err());
    eventually("the outage to show", async || !worker.is_ready()).await;
    println!("{worker:?} {0} {0:?}\nTHE OUTAGE", worker.health());
    proxy.set(Line::Open);
    eventually("its end", async || worker.is_ready()).await;
    bus.close().await;
}
