//! Two handlers on each message, both hooks, a unique message and a health report. The transport and
//! the limits come from a file.
//!
//! `cargo run --example parallel -- examples/parallel/postrider.toml`

use std::time::Duration;

use postrider::prelude::*;
use postrider::{BoxError, Config, ErrorKind, Health};
use tokio::sync::mpsc;

#[derive(Message)]
#[message(queue = "reports", unique)]
struct BuildReport {
    customer: String,
    #[message(ignore_hash)]
    requested_by: String,
}

async fn render(report: BuildReport) {
    if report.customer == "slow" {
        std::future::pending::<()>().await;
    }
    println!("{}: rendered for {}", report.customer, report.requested_by);
}

async fn archive(report: BuildReport, delivery: Delivery) -> Result<(), &'static str> {
    if report.customer == "flaky" && delivery.attempt() == 1 {
        return Err("the archive is busy");
    }
    println!("{}: archived", report.customer);
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let path = std::env::args()
        .nth(1)
        .unwrap_or(concat!(env!("CARGO_MANIFEST_DIR"), "/parallel/postrider.toml").into());
    let bus = postrider::connect_with(&Config::load(path)?).await?;

    for (customer, requested_by) in
        [("acme", "sales"), ("acme", "support"), ("flaky", "sales"), ("slow", "sales")]
    {
        let report = BuildReport { customer: customer.into(), requested_by: requested_by.into() };
        match bus.publish(&report).await {
            Ok(receipt) if receipt.is_duplicate() => println!("{customer}: waiting already"),
            // RabbitMQ cannot tell what waits in a queue.
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                _ = bus.publish(&report).allow_duplicate().await?
            }
            published => _ = published?,
        }
    }

    let consumer = Consumer::new()
        .handle("render", render)
        .handle("archive", archive)
        .on_complete(|report: BuildReport, done: Completion| async move {
            let errors: Vec<_> = done.errors().iter().map(ToString::to_string).collect();
            println!("{}: complete, errors {errors:?}, final {}", report.customer, done.is_final());
        })
        .on_timeout(|report: BuildReport| async move {
            println!("{}: timed out", report.customer);
            Outcome::reject("it takes too long")
        });
    let (reporter, mut reports) = mpsc::unbounded_channel();
    let report = move |health: Health| async move { _ = reporter.send(health) };
    let worker =
        bus.worker("reports").consumer(consumer).on_health(Duration::from_millis(200), report);

    let all_done = async {
        while let Some(health) = reports.recv().await {
            let stats = health.consumers[0].stats;
            if stats.dead_lettered > 0 && stats.acked >= 2 && health.consumers[0].running == 0 {
                return println!("{health}");
            }
        }
    };
    Ok(worker.run_until(all_done).await?)
}
