//! Processes as if on other hosts: many that start at once, and ones whose clock is wrong.

use std::time::{Duration, Instant};

use postrider::{Consumer, UnixMillis};
use postrider_conformance::{Fixture, Job, Probe, Suite, Target, job, recorder};
use postrider_ledger::Server;

use crate::errand::Errand;

const LEASE: Duration = Duration::from_secs(3);
const HALF_HOUR: Duration = Duration::from_secs(1800);

pub fn add_start_case(suite: Suite, target: &Target) -> Suite {
    suite.case(target, "many_processes_start_on_a_blank_server", blank_server)
}

pub fn add_clock_case(suite: Suite, target: &Target) -> Suite {
    let target = target.only_if(Server::can_use(&["faketime"]));
    suite
        .case(&target, "delays_and_leases_hold_on_a_clock_that_is_ahead", |fx| skewed(fx, "+1h"))
        .case(&target, "delays_and_leases_hold_on_a_clock_that_is_behind", |fx| skewed(fx, "-1h"))
}

async fn blank_server(fx: Fixture) {
    let folder = tempfile::tempdir().unwrap();
    let url = match fx.bus.transport().capabilities() {
        can if can.name == "sqlite" => format!("sqlite://{}/blank.db", folder.path().display()),
        can if can.columns => crate::sql::with_own_tables(&fx),
        _ => fx.url.clone(),
    };
    for errand in Vec::from_iter((0..8).map(|_| Errand::start(&[], "start", &url))) {
        errand.finish().await;
    }
    assert_eq!(fx.on(&url).await.counts("started").await.ready, 8);
}

pub async fn start_and_publish(url: &str) {
    let bus = postrider::connect(url).await.unwrap();
    let worker = bus.worker("test").consumer(recorder::<Job>().0.bind("work", "#"));
    let worker = worker.start().await.unwrap();
    bus.publish(&job(1)).to_queue("started").await.unwrap();
    worker.shutdown().await.unwrap();
}

/// Takes one job, holds it for good, and tells which it was.
async fn hold_one(bus: &postrider::Bus) -> (postrider::Worker, Probe<u32>) {
    let (probe, held) = Probe::pair();
    let hold = move |job: Job| async move {
        probe.record(job.id);
        std::future::pending::<()>().await;
    };
    let worker = bus.worker("test").consumer(Consumer::new().concurrency(1).handle("hold", hold));
    (worker.lease(LEASE).start().await.unwrap(), held)
}

async fn skewed(fx: Fixture, offset: &str) {
    let (_holder, held) = hold_one(&fx.bus).await;
    fx.publish(job(0)).await;
    held.next().await;
    fx.bus.publish(&job(1)).delay(HALF_HOUR).await.unwrap();

    let wrapper = ["faketime", "-m", "--exclude-monotonic", "-f", offset];
    let mut errand = Errand::start(&wrapper, "skewed", &fx.url);
    let its_time: u64 = errand.line().await.parse().unwrap();
    assert!(its_time.abs_diff(UnixMillis::now().0) > UnixMillis::count(HALF_HOUR));

    // If its lease did not hold, its job would come before this one.
    let (consumer, seen) = recorder::<Job>();
    let _rival = fx.start(consumer).await;
    fx.bus.publish(&job(3)).delay(LEASE * 2).await.unwrap();
    assert_eq!(seen.next().await, job(3));
}

/// It gets neither the job that is held nor the one that is delayed, but its own, and on time.
pub async fn work_by_a_wrong_clock(url: &str) {
    let bus = postrider::connect(url).await.unwrap();
    let ((_holder, held), sent) = (hold_one(&bus).await, Instant::now());
    bus.publish(&job(2)).delay(Duration::from_secs(1)).await.unwrap();
    assert_eq!(held.next().await, 2);
    assert!(sent.elapsed() >= Duration::from_secs(1));
    println!("{}", UnixMillis::now().0);
    std::future::pending().await
}
