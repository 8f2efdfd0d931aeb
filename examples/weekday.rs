//! A consumer that takes only today's reports, and pauses outside working hours.
//!
//! `cargo run --example weekday -- postgres://localhost/shop`, or with no URL for a broker in memory.
//! Here a day lasts two seconds, and the second half of it is night.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use postrider::prelude::*;

const DAYS: [&str; 3] = ["Monday", "Tuesday", "Wednesday"];

#[derive(Message)]
#[message(queue = "reports")]
struct BuildReport {
    customer: String,
    #[column(index)]
    day_of_week: usize,
}

/// The day of the week, and whether the office is open.
fn clock() -> (usize, bool) {
    static MONDAY_MORNING: LazyLock<Instant> = LazyLock::new(Instant::now);
    let half_days = MONDAY_MORNING.elapsed().as_secs() as usize;
    (half_days / 2 % DAYS.len(), half_days.is_multiple_of(2))
}

fn due_now() -> Filter<BuildReport> {
    match clock() {
        (today, true) => BuildReport::columns().day_of_week.eq(today),
        (_, false) => Filter::none(),
    }
}

#[handler(filter = due_now)]
async fn build(report: BuildReport) {
    println!("{}: the report for {}", DAYS[clock().0], report.customer);
}

#[tokio::main]
async fn main() -> postrider::Result<()> {
    let bus = postrider::connect(std::env::args().nth(1).unwrap_or("memory://".into())).await?;
    for (customer, day_of_week) in [("the mill", 2), ("the bakery", 0), ("the dairy", 1)] {
        bus.publish(&BuildReport { customer: customer.into(), day_of_week }).await?;
    }
    let worker = bus.worker("reports").auto_subscribe().start().await?;
    while worker.stats().acked < 3 {
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    worker.shutdown().await
}
